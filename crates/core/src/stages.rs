//! The workers, as the places where the stages of a large query run.

use async_trait::async_trait;
use datafusion_distributed::ChannelResolver;
use url::Url;

#[async_trait]
pub trait Workers: ChannelResolver + Send + Sync {
    /// Those that answer now, always in the same order.
    async fn addresses(&self) -> Vec<Url>;
}
