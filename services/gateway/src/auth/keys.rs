//! The keys that tokens are checked with. Each has one algorithm, so a token never chooses how it is checked.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use jsonwebtoken::jwk::{AlgorithmParameters, EllipticCurve, Jwk, PublicKeyUse};
use jsonwebtoken::{Algorithm, AlgorithmFamily, DecodingKey, Header};
use parking_lot::RwLock;
use serde_json::Value;
use weir_core::settings::Auth;
use weir_core::{Code, Result};

use super::invalid;

/// Tokens with unknown keys can't make Weir ask the issuer more often than this.
const FETCH_PAUSE: Duration = Duration::from_secs(1);
const FETCH_TIMEOUT: Duration = Duration::from_secs(3);

pub(super) struct Key {
    id: Option<String>,
    pub(super) algorithm: Algorithm,
    pub(super) public: DecodingKey,
}

pub(super) struct Keys {
    current: RwLock<Vec<Arc<Key>>>,
    generation: AtomicU64,
    issuer: Option<Issuer>,
}

struct Issuer {
    url: reqwest::Url,
    client: reqwest::Client,
    algorithm: Option<Algorithm>,
    refresh: Duration,
    /// When the last fetch began, and the last set that arrived.
    fetched: tokio::sync::Mutex<(Option<Instant>, Value)>,
}

fn algorithm(auth: &Auth) -> Result<Option<Algorithm>> {
    auth.algorithm
        .as_ref()
        .map(|name| name.parse().map_err(|_| invalid(format!("unknown algorithm {name}"))))
        .transpose()
}

pub(super) fn secret_algorithm(auth: &Auth) -> Result<Algorithm> {
    let chosen = Some(algorithm(auth)?.unwrap_or(Algorithm::HS256));
    let fits = |chosen: &Algorithm| AlgorithmFamily::Hmac.algorithms().contains(chosen);
    chosen.filter(fits).ok_or_else(|| invalid("a secret takes HS256, HS384 or HS512"))
}

impl Issuer {
    /// `None` for a key that is not for signatures, or not public.
    fn key(&self, jwk: &Value) -> Option<Arc<Key>> {
        let jwk: Jwk = serde_json::from_value(jwk.clone()).ok()?;
        let usual = match &jwk.algorithm {
            AlgorithmParameters::RSA(_) => Algorithm::RS256,
            AlgorithmParameters::EllipticCurve(key) if key.curve == EllipticCurve::P384 => Algorithm::ES384,
            AlgorithmParameters::EllipticCurve(_) => Algorithm::ES256,
            AlgorithmParameters::OctetKeyPair(_) => Algorithm::EdDSA,
            _ => return None,
        };
        let own = jwk.common.key_algorithm.map(Algorithm::try_from).transpose().ok()?;
        let (algorithm, public) =
            (self.algorithm.or(own).unwrap_or(usual), DecodingKey::from_jwk(&jwk).ok()?);
        let fits =
            own.is_none_or(|own| own == algorithm) && public.family().algorithms().contains(&algorithm);
        (fits && jwk.common.public_key_use != Some(PublicKeyUse::Encryption))
            .then(|| Arc::new(Key { id: jwk.common.key_id, algorithm, public }))
    }

    async fn download(&self) -> reqwest::Result<Value> {
        #[derive(serde::Deserialize)]
        struct KeySet {
            keys: Vec<Value>,
        }

        Ok(self
            .client
            .get(self.url.clone())
            .send()
            .await?
            .error_for_status()?
            .json::<KeySet>()
            .await?
            .keys
            .into())
    }
}

impl Keys {
    pub(super) fn new(auth: &Auth) -> Result<Self> {
        let (keys, issuer) = match (&auth.secret, &auth.jwks_url) {
            (Some(secret), None) => {
                let public = DecodingKey::from_secret(secret.reveal().as_bytes())
                    .map_err(|_| invalid("the secret is empty"))?;
                (vec![Arc::new(Key { id: None, algorithm: secret_algorithm(auth)?, public })], None)
            }
            (None, Some(_)) if auth.issuer.is_none() || auth.audience.is_none() => {
                return Err(invalid("jwks_url needs issuer and audience")
                    .with_hint("without them, a token for any other service would pass"));
            }
            (None, Some(url)) => {
                let issuer = Issuer {
                    url: url.reveal().parse().map_err(|_| invalid("jwks_url is not a URL"))?,
                    client: reqwest::Client::builder().timeout(FETCH_TIMEOUT).build().map_err(invalid)?,
                    algorithm: algorithm(auth)?,
                    refresh: auth.jwks_refresh.max(FETCH_PAUSE),
                    fetched: Default::default(),
                };
                (Vec::new(), Some(issuer))
            }
            _ => return Err(invalid("set either secret or jwks_url")),
        };
        Ok(Self { current: RwLock::new(keys), generation: 0.into(), issuer })
    }

    /// Rises when the keys change.
    pub(super) fn generation(&self) -> u64 {
        self.generation.load(Ordering::Acquire)
    }

    /// The keys that may have signed a token. If there are none, the issuer may have a new one.
    pub(super) async fn matching(&self, header: &Header) -> Result<Vec<Arc<Key>>> {
        let fits = |key: &&Arc<Key>| {
            key.algorithm == header.alg && (key.id.is_none() || header.kid.is_none() || key.id == header.kid)
        };
        let known = || self.current.read().iter().filter(fits).cloned().collect::<Vec<_>>();
        let is_public = !AlgorithmFamily::Hmac.algorithms().contains(&header.alg);
        if let Some(issuer) = self.issuer.as_ref().filter(|_| is_public && known().is_empty()) {
            self.fetch(issuer).await;
            if self.generation() == 0 {
                return Err(Code::Unavailable.error("the keys of auth.jwks_url have not arrived yet"));
            }
        }
        Ok(known())
    }

    /// The known keys stay if it fails.
    async fn fetch(&self, issuer: &Issuer) {
        let asked = Instant::now();
        let mut fetched = issuer.fetched.lock().await;
        match fetched.0 {
            Some(began) if began > asked => return,
            Some(began) => tokio::time::sleep_until((began + FETCH_PAUSE).into()).await,
            None => {}
        }
        fetched.0 = Some(Instant::now());
        match issuer.download().await {
            Ok(set) if set == fetched.1 => {}
            Ok(set) => {
                *self.current.write() =
                    set.as_array().into_iter().flatten().filter_map(|jwk| issuer.key(jwk)).collect();
                self.generation.fetch_add(1, Ordering::Release);
                fetched.1 = set;
            }
            Err(error) => tracing::warn!("auth.jwks_url gave no keys: {}", error.without_url()),
        }
    }

    pub(super) async fn keep_fresh(&self) {
        while let Some(issuer) = &self.issuer {
            self.fetch(issuer).await;
            tokio::time::sleep(issuer.refresh).await;
        }
    }
}
