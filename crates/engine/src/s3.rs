//! Opens an S3 bucket.

use std::sync::Arc;
use std::time::Duration;

use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey};
use object_store::path::Path;
use object_store::{ObjectStore, RetryConfig};
use serde::Deserialize;
use weir_core::settings::Secret;
use weir_core::{Code, Result};

/// What is not given here comes from the usual `AWS_` environment variables.
#[derive(Debug, Clone, Default, Deserialize)]
pub struct S3Options {
    pub endpoint: Option<Secret>,
    pub region: Option<Secret>,
    pub access_key_id: Option<Secret>,
    pub secret_access_key: Option<Secret>,
    pub session_token: Option<Secret>,
}

/// `location` is what follows `s3://`. Returns the bucket and the prefix in it.
pub fn open_s3(location: &str, options: &S3Options) -> Result<(Arc<dyn ObjectStore>, Path)> {
    let (bucket, prefix) = location.split_once('/').unwrap_or((location, ""));
    let retry =
        RetryConfig { max_retries: 3, retry_timeout: Duration::from_secs(15), ..RetryConfig::default() };
    let mut builder =
        AmazonS3Builder::from_env().with_bucket_name(bucket).with_retry(retry).with_allow_http(true);
    for (key, value) in [
        (AmazonS3ConfigKey::Endpoint, &options.endpoint),
        (AmazonS3ConfigKey::Region, &options.region),
        (AmazonS3ConfigKey::AccessKeyId, &options.access_key_id),
        (AmazonS3ConfigKey::SecretAccessKey, &options.secret_access_key),
        (AmazonS3ConfigKey::Token, &options.session_token),
    ] {
        if let Some(value) = value {
            builder =
                builder.with_config(key, weir_core::settings::expand(value.reveal(), |_, value| value)?);
        }
    }
    let store = builder.build().map_err(|error| Code::InvalidSettings.error(error))?;
    Ok((Arc::new(store), Path::parse(prefix).map_err(|error| Code::InvalidSettings.error(error))?))
}
