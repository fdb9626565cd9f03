//! Access tokens for Google's APIs, from the JSON of a service account or of a user's login.

use std::time::{Duration, Instant};

use jsonwebtoken::{Algorithm, EncodingKey, Header};
use serde::Deserialize;
use serde_json::{Value, json};
use weir_core::{Code, Result};

use crate::config::{Config, resolved};
use crate::connector::Context;
use crate::files::web_failure;

const TOKEN_URL: &str = "https://oauth2.googleapis.com/token";
const SCOPE: &str = "https://www.googleapis.com/auth/bigquery";

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Account {
    ServiceAccount { client_email: String, private_key: String, token_uri: Option<String> },
    AuthorizedUser { client_id: String, client_secret: String, refresh_token: String },
}

pub(super) struct Tokens {
    account: Option<Account>,
    /// With its end, unless it was given.
    current: tokio::sync::Mutex<Option<(String, Option<Instant>)>>,
}

impl Tokens {
    pub(super) fn new(config: &Config, context: &Context) -> Result<Self> {
        let invalid =
            |what: &dyn std::fmt::Display| Code::InvalidSettings.error(format!("credentials: {what}"));
        let token = config.token.as_deref().map(resolved).transpose()?;
        let usual = || {
            std::env::var("GOOGLE_APPLICATION_CREDENTIALS")
                .ok()
                .filter(|_| token.is_none() && config.s3.endpoint.is_none())
        };
        let json = match config.credentials.as_deref().map(resolved).transpose()?.or_else(usual) {
            Some(path) if !path.trim_start().starts_with('{') => {
                let path = context.project.join(path).canonicalize().map_err(|error| invalid(&error))?;
                let mut folders =
                    context.folders.iter().chain([&context.project]).flat_map(|folder| folder.canonicalize());
                if folders.any(|folder| path.starts_with(folder)) {
                    return Err(invalid(&"a query could read the file there")
                        .with_hint("keep it outside the project and its file connections"));
                }
                Some(std::fs::read_to_string(path).map_err(|error| invalid(&error))?)
            }
            json => json,
        };
        // The parser's own message could quote the key.
        let account = json
            .map(|json| serde_json::from_str(&json))
            .transpose()
            .map_err(|_| invalid(&"expected the JSON of a service account or a user"))?;
        if account.is_none() && token.is_none() && config.s3.endpoint.is_none() {
            return Err(invalid(&"there are none")
                .with_hint("set the option credentials, or GOOGLE_APPLICATION_CREDENTIALS"));
        }
        Ok(Self { account, current: token.map(|token| (token, None)).into() })
    }

    pub(super) async fn get(&self, client: &reqwest::Client) -> Result<Option<String>> {
        let mut current = self.current.lock().await;
        let is_current = current.as_ref().is_some_and(|(_, end)| end.is_none_or(|end| end > Instant::now()));
        if let Some(account) = self.account.as_ref().filter(|_| !is_current) {
            let reply: Value = account
                .request(client)?
                .send()
                .await
                .map_err(web_failure)?
                .json()
                .await
                .map_err(web_failure)?;
            let refused = || {
                Code::SourceUnavailable.error(format!("Google refused the credentials: {}", reply["error"]))
            };
            let life = Duration::from_secs(reply["expires_in"].as_u64().unwrap_or(0).min(86_400) / 2);
            *current = Some((
                reply["access_token"].as_str().ok_or_else(refused)?.into(),
                Some(Instant::now() + life),
            ));
        }
        Ok(current.as_ref().map(|(token, _)| token.clone()))
    }
}

impl Account {
    fn request(&self, client: &reqwest::Client) -> Result<reqwest::RequestBuilder> {
        Ok(match self {
            Self::AuthorizedUser { client_id, client_secret, refresh_token } => client.post(TOKEN_URL).form(&json!({
                "grant_type": "refresh_token", "client_id": client_id, "client_secret": client_secret, "refresh_token": refresh_token,
            })),
            Self::ServiceAccount { client_email, private_key, token_uri } => {
                let (url, now) = (token_uri.as_deref().unwrap_or(TOKEN_URL), chrono::Utc::now().timestamp());
                let claims = json!({"iss": client_email, "scope": SCOPE, "aud": url, "iat": now, "exp": now + 3600});
                let signed = EncodingKey::from_rsa_pem(private_key.as_bytes()).and_then(|key| jsonwebtoken::encode(&Header::new(Algorithm::RS256), &claims, &key));
                let assertion = signed.map_err(|_| Code::InvalidSettings.error("credentials: the private key is not valid"))?;
                client.post(url).form(&[("grant_type", "urn:ietf:params:oauth:grant-type:jwt-bearer"), ("assertion", &assertion)])
            }
        })
    }
}
