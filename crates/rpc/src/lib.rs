//! Each service's trait over Arrow Flight: a client that implements it, and a server that exposes it.

mod client;
mod connectors;
mod guard;
mod ml;
mod planner;
mod replicas;
mod server;
mod stages;
mod storage;
mod tls;
pub mod wire;

use std::time::Duration;

pub use crate::client::Peer;
pub use crate::connectors::{ConnectorsClient, ConnectorsServer};
pub use crate::ml::{MlClient, MlServer};
pub use crate::planner::{PlannerClient, PlannerServer};
pub use crate::server::{Service, grpc_server, serve};
pub use crate::stages::WorkersClient;
pub use crate::storage::{StorageClient, StorageServer};

/// A single row can be larger than gRPC's usual 4 MB.
pub const MAX_MESSAGE_BYTES: usize = 1 << 30;
const LAST_MESSAGE: &[u8] = b"last";
const SECRET_HEADER: &str = "weir-cluster-secret-bin";
/// Pings find a client that vanished without closing its socket.
const PING_INTERVAL: Duration = Duration::from_secs(30);
/// Room for a few batches in flight on each stream, and for many streams that are read slowly.
const STREAM_WINDOW_BYTES: u32 = 4 << 20;
const CONNECTION_WINDOW_BYTES: u32 = 1 << 30;
