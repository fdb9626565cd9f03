//! The replicas of a role: every address that its names have, and which of them answer.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use tokio::runtime::Handle;
use tonic::transport::{Channel, ClientTlsConfig, Endpoint};
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_client::HealthClient;
use weir_core::{Code, Result};

use crate::{CONNECTION_WINDOW_BYTES, STREAM_WINDOW_BYTES};

const LOOK_UP_INTERVAL: Duration = Duration::from_secs(2);
/// With the timeout, a frozen replica's calls fail within six seconds.
const PING_INTERVAL: Duration = Duration::from_secs(1);
const PING_TIMEOUT: Duration = Duration::from_secs(5);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
const PROBE_INTERVAL: Duration = Duration::from_millis(500);

pub(crate) struct Replica {
    pub(crate) address: SocketAddr,
    /// The `host:port` that it was found by, which its certificate must fit.
    pub(crate) name: String,
    pub(crate) channel: Channel,
    is_down: AtomicBool,
    network: Handle,
}

impl Replica {
    fn is_down(&self) -> bool {
        self.is_down.load(Ordering::Relaxed)
    }

    /// It gets no calls until it answers a probe, unless all are down.
    pub(crate) fn note_lost(self: &Arc<Self>) {
        if self.is_down.swap(true, Ordering::Relaxed) {
            return;
        }
        let watched = Arc::downgrade(self);
        self.network.spawn(async move {
            loop {
                tokio::time::sleep(PROBE_INTERVAL).await;
                let Some(replica) = watched.upgrade() else { return };
                if HealthClient::new(replica.channel.clone())
                    .check(HealthCheckRequest::default())
                    .await
                    .is_ok()
                {
                    return replica.is_down.store(false, Ordering::Relaxed);
                }
            }
        });
    }
}

/// One `host:port` of the setting.
struct Name {
    text: String,
    tls: Option<ClientTlsConfig>,
    /// The runtime that serves sockets. On the one that computes, a ping could be answered late.
    network: Handle,
    found: parking_lot::Mutex<Vec<Arc<Replica>>>,
    looked_up: Arc<tokio::sync::Mutex<Option<Instant>>>,
}

impl Name {
    /// Only the first look-up is waited for. One that fails leaves the replicas as they were.
    async fn replicas(self: &Arc<Self>) -> Vec<Arc<Replica>> {
        if self.found.lock().is_empty() {
            let mut looked_up = self.looked_up.lock().await;
            if looked_up.is_none_or(|last| last.elapsed() > PROBE_INTERVAL) {
                self.look_up().await;
                *looked_up = Some(Instant::now());
            }
        } else if let Ok(mut looked_up) = self.looked_up.clone().try_lock_owned()
            && looked_up.is_none_or(|last| last.elapsed() > LOOK_UP_INTERVAL)
        {
            let name = self.clone();
            self.network.spawn(async move {
                name.look_up().await;
                *looked_up = Some(Instant::now());
            });
        }
        self.found.lock().clone()
    }

    async fn look_up(&self) {
        let Ok(addresses) = tokio::net::lookup_host(&self.text).await else { return };
        let mut found = self.found.lock();
        let replica = |address| {
            found.iter().find(|known| known.address == address).cloned().or_else(|| self.connect(address))
        };
        let mut replicas: Vec<_> = addresses.filter_map(replica).collect();
        replicas.sort_by_key(|replica| replica.address);
        *found = replicas;
    }

    fn connect(&self, address: SocketAddr) -> Option<Arc<Replica>> {
        let scheme = if self.tls.is_some() { "https" } else { "http" };
        let endpoint = Endpoint::from_shared(format!("{scheme}://{address}"))
            .and_then(|endpoint| self.tls.iter().cloned().try_fold(endpoint, Endpoint::tls_config))
            .inspect_err(|error| tracing::error!("can't reach {}: {error}", self.text))
            .ok()?;
        let _on_network = self.network.enter();
        let channel = endpoint
            .connect_timeout(CONNECT_TIMEOUT)
            .http2_keep_alive_interval(PING_INTERVAL)
            .keep_alive_timeout(PING_TIMEOUT)
            .initial_stream_window_size(STREAM_WINDOW_BYTES)
            .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
            .max_frame_size(1 << 20)
            .connect_lazy();
        Some(Arc::new(Replica {
            address,
            name: self.text.clone(),
            channel,
            is_down: false.into(),
            network: self.network.clone(),
        }))
    }
}

pub(crate) struct Replicas {
    role: &'static str,
    names: Vec<Arc<Name>>,
    next: AtomicUsize,
    tls: Option<ClientTlsConfig>,
    network: Handle,
    /// Those that only another service knows of.
    strangers: parking_lot::Mutex<Vec<Arc<Replica>>>,
}

impl Replicas {
    pub(crate) fn new(
        role: &'static str,
        addresses: Option<&str>,
        tls: Option<ClientTlsConfig>,
    ) -> Result<Self> {
        let mut replicas = Self {
            role,
            names: Vec::new(),
            next: 0.into(),
            tls,
            network: Handle::current(),
            strangers: Default::default(),
        };
        let names = addresses.into_iter().flat_map(|list| list.split(','));
        replicas.names = names.map(|text| replicas.name(text.trim())).collect::<Result<_>>()?;
        Ok(replicas)
    }

    fn name(&self, text: &str) -> Result<Arc<Name>> {
        let (host, _) = (text.rsplit_once(':').filter(|(_, port)| port.parse::<u16>().is_ok()))
            .ok_or_else(|| Code::InvalidSettings.error(format!("cluster.{} must be host:port", self.role)))?;
        let host = host.trim_matches(['[', ']']);
        Ok(Arc::new(Name {
            text: text.into(),
            tls: self.tls.clone().map(|tls| tls.domain_name(host).timeout(CONNECT_TIMEOUT)),
            network: self.network.clone(),
            found: Default::default(),
            looked_up: Arc::default(),
        }))
    }

    /// The one at this address, even if this process has not found it yet.
    pub(crate) fn at(&self, address: SocketAddr, name: &str) -> Option<Arc<Replica>> {
        let among = |all: &[Arc<Replica>]| all.iter().find(|replica| replica.address == address).cloned();
        if let Some(known) = self.names.iter().find_map(|name| among(&name.found.lock())) {
            return Some(known);
        }
        let mut strangers = self.strangers.lock();
        strangers.retain(|replica| !replica.is_down());
        among(&strangers)
            .or_else(|| self.name(name).ok()?.connect(address).inspect(|new| strangers.push(new.clone())))
    }

    async fn all(&self) -> Vec<Arc<Replica>> {
        let mut all = Vec::new();
        for name in &self.names {
            all.extend(name.replicas().await);
        }
        all
    }

    pub(crate) async fn up(&self) -> Vec<Arc<Replica>> {
        self.all().await.into_iter().filter(|replica| !replica.is_down()).collect()
    }

    /// In the order in which the next call is to try them.
    pub(crate) async fn in_turn(&self) -> Result<Vec<Arc<Replica>>> {
        if self.names.is_empty() {
            return Err(
                Code::InvalidSettings.error(format!("this needs cluster.{}, which is not set", self.role))
            );
        }
        let (down, mut up): (Vec<_>, Vec<_>) =
            self.all().await.into_iter().partition(|replica| replica.is_down());
        let first = self.next.fetch_add(1, Ordering::Relaxed).checked_rem(up.len()).unwrap_or(0);
        up.rotate_left(first);
        Ok([up, down].concat())
    }
}
