//! How a server stops without losing a request.

use tokio_util::sync::CancellationToken;

#[derive(Clone, Default)]
pub struct Drain {
    /// From here on the probes say so, and calls are still taken while the balancers notice.
    pub unready: CancellationToken,
    /// From here on no connection is taken. The server ends once its calls have.
    pub closed: CancellationToken,
}
