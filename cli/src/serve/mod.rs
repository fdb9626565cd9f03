//! `weir serve`.

mod lifecycle;

use std::cell::RefCell;
use std::net::SocketAddr;

use clap::{Args, ValueEnum};
use futures::future::{BoxFuture, try_join};
use futures::{FutureExt, TryFutureExt};
use tokio::net::TcpListener;
use weir_core::drain::Drain;
use weir_core::settings::Settings;
use weir_core::{Code, Result};
use weir_gateway::Gateway;

use crate::io_failure;
use crate::wiring::{self, Wired};

#[derive(Args)]
pub(crate) struct Options {
    /// Which services this process runs
    #[arg(long, value_enum, default_value_t = Role::All)]
    role: Role,
    #[command(flatten)]
    addresses: Addresses,
}

impl Options {
    /// In traces.
    pub(crate) fn service_name(&self) -> String {
        let role = self.role.to_possible_value().filter(|_| self.role != Role::All);
        role.map_or("weir".into(), |role| format!("weir-{}", role.get_name()))
    }
}

#[derive(Args)]
pub(crate) struct Addresses {
    /// Where to serve REST or, for an inner role, the probes
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:8080")]
    http: String,
    /// Where to serve Flight SQL or, for an inner role, its peers
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:50051")]
    flight: String,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(crate) enum Role {
    All,
    Gateway,
    Planner,
    ConnectorWorker,
    Storage,
    Ml,
}

pub(crate) async fn run(settings: Settings, Options { role, addresses }: Options) -> Result<()> {
    serve(settings, role, &addresses, |_, _| {}).await
}

/// `greet` gets the addresses of REST and of Flight, once they are served.
pub(crate) async fn serve(
    settings: Settings,
    role: Role,
    addresses: &Addresses,
    greet: impl FnOnce(SocketAddr, SocketAddr),
) -> Result<()> {
    let (only_loopback, has_tls) = match role {
        Role::All | Role::Gateway => {
            let reason = "the gateway has no authentication, since weir.toml has no [auth]";
            (settings.auth.is_none().then_some(reason), settings.tls.is_some())
        }
        _ => ((!settings.cluster.has_secret()).then_some("cluster.secret is not set"), false),
    };
    let (http, flight) =
        (bind(&addresses.http, only_loopback).await?, bind(&addresses.flight, only_loopback).await?);
    let (web, grpc) = (http.local_addr().map_err(io_failure)?, flight.local_addr().map_err(io_failure)?);
    let announce = || {
        let (web_scheme, grpc_scheme) = if has_tls { ("https", "grpc+tls") } else { ("http", "grpc") };
        tracing::info!("listening on {web_scheme}://{web} and {grpc_scheme}://{grpc}");
        greet(web, grpc);
    };
    let own_port = match &settings.metrics.listen {
        Some(address) => Some(bind(address, None).await?),
        None => None,
    };
    let metrics = async {
        let Some(listener) = own_port else { return std::future::pending().await };
        weir_gateway::serve_probes(listener, Drain::default()).await
    };
    let ports =
        Ports(Some([http.into_std().map_err(io_failure)?, flight.into_std().map_err(io_failure)?]).into());
    tokio::select! { outcome = lifecycle::run(settings, role, &ports, announce) => outcome, outcome = metrics => outcome }
}

/// Makes the role's services. They run until they are drained.
fn start(
    settings: &Settings,
    role: Role,
    ports: &Ports,
    drain: &Drain,
) -> Result<BoxFuture<'static, Result<()>>> {
    let ([http, flight], drain) = (ports.listeners()?, drain.clone());
    let with_chores = |serving: BoxFuture<'static, Result<()>>, chores| {
        Ok(async {
            tokio::select! { outcome = serving => outcome, outcome = chores => outcome }
        }
        .boxed())
    };
    let Wired { service, chores } = match role {
        Role::All | Role::Gateway => {
            let planner =
                if role == Role::All { wiring::embedded(settings)? } else { wiring::gateway(settings)? };
            let gateway = Gateway::new(settings, planner.service)?;
            return with_chores(gateway.serve(http, flight, drain).boxed(), planner.chores);
        }
        Role::Planner => wiring::planner(settings)?,
        Role::ConnectorWorker => wiring::worker(settings)?,
        Role::Storage => wiring::storage(settings)?,
        Role::Ml => wiring::ml(settings)?,
    };
    let peers = weir_rpc::serve(service, flight, settings, drain.clone())?;
    with_chores(try_join(peers, weir_gateway::serve_probes(http, drain)).map_ok(drop).boxed(), chores)
}

/// The sockets of HTTP and Flight, which outlive a reload.
struct Ports(RefCell<Option<[std::net::TcpListener; 2]>>);

impl Ports {
    fn listeners(&self) -> Result<[TcpListener; 2]> {
        let sockets = self.0.borrow();
        let [http, flight] = sockets.as_ref().ok_or_else(|| io_failure("the ports are closed"))?;
        let share = |socket: &std::net::TcpListener| {
            socket.try_clone().and_then(TcpListener::from_std).map_err(io_failure)
        };
        Ok([share(http)?, share(flight)?])
    }

    fn close(&self) {
        self.0.take();
    }
}

async fn bind(address: &str, only_loopback: Option<&str>) -> Result<TcpListener> {
    let refusal = |why: &dyn std::fmt::Display| {
        Code::InvalidSettings.error(format!("can't listen on {address}: {why}"))
    };
    let resolved: Vec<_> = tokio::net::lookup_host(address).await.map_err(|error| refusal(&error))?.collect();
    if let Some(why) = only_loopback.filter(|_| resolved.iter().any(|address| !address.ip().is_loopback())) {
        return Err(refusal(&why).with_hint("use a loopback address, such as 127.0.0.1"));
    }
    TcpListener::bind(&resolved[..]).await.map_err(|error| refusal(&error))
}
