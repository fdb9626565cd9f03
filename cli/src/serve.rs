//! `weir serve`.

use std::net::SocketAddr;
use std::sync::Arc;

use clap::{Args, ValueEnum};
use tokio::net::TcpListener;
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
enum Role {
    All,
    Gateway,
    Planner,
    ConnectorWorker,
    Storage,
    Ml,
}

pub(crate) async fn run(settings: Settings, Options { role, addresses }: Options) -> Result<()> {
    let Wired { service, chores } = match role {
        Role::All | Role::Gateway => {
            let planner =
                if role == Role::All { wiring::embedded(&settings)? } else { wiring::gateway(&settings)? };
            let gateway = Gateway::new(&settings, planner.service)?;
            let ports = Ports::for_clients(&addresses, &settings).await?;
            return tokio::try_join!(ports.serve(gateway), planner.chores).map(drop);
        }
        Role::Planner => wiring::planner(&settings)?,
        Role::ConnectorWorker => wiring::worker(&settings)?,
        Role::Storage => wiring::storage(&settings)?,
        Role::Ml => wiring::ml(&settings)?,
    };
    let has_secret = settings.cluster.secret.as_ref().is_some_and(|secret| !secret.reveal().is_empty());
    let ports = Ports::open(&addresses, (!has_secret).then_some("cluster.secret is not set"), false).await?;
    tokio::try_join!(
        weir_rpc::serve(service, ports.flight, &settings),
        weir_gateway::serve_probes(ports.http),
        chores
    )
    .map(drop)
}

pub(crate) struct Ports {
    http: TcpListener,
    flight: TcpListener,
}

impl Ports {
    pub(crate) async fn for_clients(addresses: &Addresses, settings: &Settings) -> Result<Self> {
        let only_loopback = settings
            .auth
            .is_none()
            .then_some("the gateway has no authentication, since weir.toml has no [auth]");
        Self::open(addresses, only_loopback, settings.tls.is_some()).await
    }

    pub(crate) async fn serve(self, gateway: Arc<Gateway>) -> Result<()> {
        gateway.serve(self.http, self.flight).await
    }

    /// `only_loopback` is the reason for that rule, where it holds.
    async fn open(addresses: &Addresses, only_loopback: Option<&str>, has_tls: bool) -> Result<Self> {
        let ports = Self {
            http: bind(&addresses.http, only_loopback).await?,
            flight: bind(&addresses.flight, only_loopback).await?,
        };
        let (http, flight) = ports.addresses()?;
        let (web, grpc) = if has_tls { ("https", "grpc+tls") } else { ("http", "grpc") };
        tracing::info!("listening on {web}://{http} and {grpc}://{flight}");
        Ok(ports)
    }

    pub(crate) fn addresses(&self) -> Result<(SocketAddr, SocketAddr)> {
        Ok((self.http.local_addr().map_err(io_failure)?, self.flight.local_addr().map_err(io_failure)?))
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
