//! The front door: REST and Flight SQL, both thin over the planner. It says who is calling, whether there is room
//! for the call, and whether its answer is already known.

mod admission;
mod answer;
mod audit;
mod auth;
mod cache;
mod calls;
mod flight;
mod request;
mod rest;
mod retry;
mod tls;

use std::sync::Arc;

use arrow_flight::flight_service_server::FlightServiceServer;
use futures::future::OptionFuture;
use tokio::net::TcpListener;
use tonic::service::Routes;
use weir_core::Result;
use weir_core::drain::Drain;
use weir_core::planner::Planner;
use weir_core::settings::Settings;

use crate::admission::Admission;
use crate::audit::Audit;
use crate::auth::Authenticator;
pub use crate::auth::mint_token;
use crate::cache::Cache;
pub use crate::rest::serve_probes;
use crate::tls::Certificate;

pub struct Gateway {
    planner: Arc<dyn Planner>,
    settings: Settings,
    auth: Option<Authenticator>,
    admission: Admission,
    audit: Option<Audit>,
    cache: Option<Arc<Cache>>,
    certificate: Option<Certificate>,
}

impl Gateway {
    pub fn new(settings: &Settings, planner: Arc<dyn Planner>) -> Result<Arc<Self>> {
        rest::cors(settings)?;
        Ok(Arc::new(Self {
            auth: settings.auth.as_ref().map(|auth| Authenticator::new(auth, &settings.roles)).transpose()?,
            admission: Admission::new(settings),
            audit: Audit::open(settings)?,
            cache: settings.cache.enabled.then(|| Cache::new(settings, planner.clone())).transpose()?,
            certificate: settings
                .tls
                .as_ref()
                .map(|tls| Certificate::read(tls, &settings.project))
                .transpose()?,
            settings: settings.clone(),
            planner,
        }))
    }

    pub async fn serve(self: Arc<Self>, http: TcpListener, flight: TcpListener, drain: Drain) -> Result<()> {
        if self.auth.is_none() && !self.settings.roles.is_empty() {
            tracing::warn!("the roles have no effect, because there is no [auth]");
        }
        let (service, tls) =
            (flight::FlightSql::new(self.clone()), self.certificate.as_ref().map(Certificate::for_flight));
        let service = FlightServiceServer::new(service).max_decoding_message_size(self.body_limit());
        let flight = weir_rpc::grpc_server(Routes::new(service), flight, tls, drain.clone());
        let keys = OptionFuture::from(self.auth.as_ref().map(Authenticator::keep_keys_fresh));
        let audit = OptionFuture::from(self.audit.as_ref().map(Audit::keep_writing));
        let chores = async { tokio::join!(keys, audit, std::future::pending::<()>()) };
        let served = futures::future::try_join(rest::serve(self.clone(), http, drain), flight);
        tokio::select! { outcome = served => outcome.map(drop), _ = chores => Ok(()) }
    }

    fn body_limit(&self) -> usize {
        self.settings.limits.body_size.0
    }
}
