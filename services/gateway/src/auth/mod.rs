//! Bearer tokens: who one stands for, and making one.

mod keys;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use axum::http::HeaderValue;
use jsonwebtoken::errors::ErrorKind;
use jsonwebtoken::{EncodingKey, Header, Validation, get_current_timestamp};
use serde_json::{Map, Value, json};
use weir_core::access::{Identity, Role};
use weir_core::settings::{Auth, Settings};
use weir_core::{Code, Error, Result};

use self::keys::{Keys, secret_algorithm};

/// Of verified tokens, whose signatures are not checked again.
const REMEMBERED_BYTES: u64 = 16 << 20;

pub(crate) struct Authenticator {
    keys: Keys,
    validation: Validation,
    roles: BTreeMap<String, Role>,
    verified: moka::sync::Cache<String, Verified>,
}

#[derive(Clone)]
struct Verified {
    identity: Arc<Identity>,
    last_second: u64,
    /// A key that has been withdrawn takes its tokens with it.
    key_generation: u64,
}

fn refused(why: impl std::fmt::Display) -> Error {
    Code::Unauthenticated.error(why)
}

fn invalid(why: impl std::fmt::Display) -> Error {
    Code::InvalidSettings.error(why).within("auth")
}

pub(crate) fn bearer(authorization: Option<&HeaderValue>) -> Result<&str> {
    let parts = authorization.and_then(|value| value.to_str().ok()?.split_once(' '));
    let token =
        parts.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")).map(|(_, token)| token.trim());
    token.ok_or_else(|| refused("the request has no token").with_hint("send Authorization: Bearer <token>"))
}

fn reason(error: jsonwebtoken::errors::Error) -> Error {
    match error.kind() {
        ErrorKind::ExpiredSignature => refused("the token has expired"),
        ErrorKind::ImmatureSignature => refused("the token is not valid yet"),
        ErrorKind::InvalidAudience => refused("the token's aud is not auth.audience"),
        ErrorKind::InvalidIssuer => refused("the token's iss is not auth.issuer"),
        ErrorKind::MissingRequiredClaim(name) | ErrorKind::InvalidClaimFormat(name) => {
            refused(format!("the token has no valid {name} claim"))
        }
        ErrorKind::InvalidSignature => refused("the token's signature is wrong"),
        _ => refused("the token is not a signed JWT"),
    }
}

impl Authenticator {
    pub(crate) fn new(auth: &Auth, roles: &BTreeMap<String, Role>) -> Result<Self> {
        let mut validation = Validation::default();
        (validation.leeway, validation.validate_nbf) = (auth.leeway.as_secs().min(86_400), true);
        validation.iss = auth.issuer.clone().map(|issuer| [issuer].into());
        validation.aud = auth.audience.clone().map(|audience| [audience].into());
        validation.required_spec_claims.extend(
            auth.issuer.iter().map(|_| "iss".into()).chain(auth.audience.iter().map(|_| "aud".into())),
        );
        let verified = moka::sync::Cache::builder()
            .max_capacity(REMEMBERED_BYTES)
            .weigher(|token: &String, _| token.len() as u32 * 2 + 256);
        Ok(Self { keys: Keys::new(auth)?, validation, roles: roles.clone(), verified: verified.build() })
    }

    pub(crate) async fn keep_keys_fresh(&self) {
        self.keys.keep_fresh().await;
    }

    pub(crate) async fn identify(&self, token: &str) -> Result<Arc<Identity>> {
        let holds = |known: &Verified| {
            known.last_second >= get_current_timestamp() && known.key_generation == self.keys.generation()
        };
        match self.verified.get(token).filter(holds) {
            Some(known) => Ok(known.identity),
            None => Box::pin(self.verify(token)).await,
        }
    }

    async fn verify(&self, token: &str) -> Result<Arc<Identity>> {
        let key_generation = self.keys.generation();
        let mut outcome = Err(refused("the token's key or algorithm is not one that this server accepts"));
        for key in self.keys.matching(&jsonwebtoken::decode_header(token).map_err(reason)?).await? {
            let validation = Validation { algorithms: vec![key.algorithm], ..self.validation.clone() };
            let decoded = jsonwebtoken::decode::<Map<String, Value>>(token, &key.public, &validation);
            let is_another_keys =
                decoded.as_ref().is_err_and(|error| *error.kind() == ErrorKind::InvalidSignature);
            outcome = decoded.map(|decoded| decoded.claims).map_err(reason);
            if !is_another_keys {
                break;
            }
        }
        let claims = outcome?;
        let last_second = (claims.get("exp").and_then(Value::as_f64).unwrap_or_default() as u64)
            .saturating_add(self.validation.leeway);
        let identity = Arc::new(self.identity(&claims));
        self.verified
            .insert(token.into(), Verified { identity: identity.clone(), last_second, key_generation });
        Ok(identity)
    }

    fn identity(&self, all: &Map<String, Value>) -> Identity {
        let named = |name: &&String| match all.get("roles") {
            Some(Value::Array(names)) => names.iter().any(|other| other == *name),
            Some(Value::String(names)) => {
                names == *name || names.split([' ', ',']).any(|other| other == *name)
            }
            _ => false,
        };
        let roles: Vec<_> = self.roles.keys().filter(named).cloned().collect();
        let read =
            roles.iter().flat_map(|name| &self.roles[name].policies).flat_map(|policy| policy.claims());
        let claims = read
            .filter_map(|name| Some((name.into(), all.get(name).filter(|value| !value.is_null())?.clone())))
            .collect();
        let subject = all
            .get("sub")
            .map(|sub| sub.as_str().map_or_else(|| sub.to_string(), String::from))
            .unwrap_or_default();
        // Tokens without a subject are one caller only if nothing else tells them apart.
        let others = all
            .iter()
            .filter(|(name, _)| subject.is_empty() && !["exp", "iat", "nbf", "jti"].contains(&name.as_str()));
        let owner = blake3::hash(
            json!([subject, roles, claims, others.collect::<BTreeMap<_, _>>()]).to_string().as_bytes(),
        );
        Identity { subject, owner: owner.to_hex()[..32].into(), roles, claims }
    }
}

/// Signs `claims` with `auth.secret`, and adds those that a gateway with these settings requires.
pub fn mint_token(settings: &Settings, claims: Map<String, Value>, lifetime: Duration) -> Result<String> {
    let with_secret = settings.auth.as_ref().and_then(|auth| Some((auth, auth.secret.as_ref()?)));
    let (auth, secret) = with_secret.ok_or_else(|| invalid("a token can be made only with auth.secret"))?;
    let now = get_current_timestamp();
    let required = [
        ("iss", json!(auth.issuer)),
        ("aud", json!(auth.audience)),
        ("iat", json!(now)),
        ("exp", json!(now.saturating_add(lifetime.as_secs()))),
    ];
    let all: Map<_, _> = required
        .into_iter()
        .filter(|(_, value)| !value.is_null())
        .map(|(name, value)| (name.into(), value))
        .chain(claims)
        .collect();
    let key =
        EncodingKey::from_secret(secret.reveal().as_bytes()).map_err(|_| invalid("the secret is empty"))?;
    jsonwebtoken::encode(&Header::new(secret_algorithm(auth)?), &all, &key).map_err(invalid)
}
