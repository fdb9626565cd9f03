//! The front door: REST and Flight SQL, both thin over the planner.

mod flight;
mod request;
mod rest;

use std::sync::Arc;

use tokio::net::TcpListener;
use weir_core::Result;
use weir_core::planner::Planner;
use weir_core::settings::Settings;

pub use crate::rest::serve_probes;

pub struct Gateway {
    planner: Arc<dyn Planner>,
    body_limit: usize,
    upload_limit: usize,
}

impl Gateway {
    pub fn new(settings: &Settings, planner: Arc<dyn Planner>) -> Arc<Self> {
        Arc::new(Self {
            planner,
            body_limit: settings.limits.body_size.0,
            upload_limit: settings.limits.upload_size.0,
        })
    }

    pub async fn serve(self: Arc<Self>, http: TcpListener, flight: TcpListener) -> Result<()> {
        let flight = weir_rpc::flight_server(flight::FlightSql::new(self.clone()), flight, self.body_limit);
        tokio::try_join!(rest::serve(self, http), flight).map(drop)
    }
}
