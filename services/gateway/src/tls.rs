//! TLS for the two client ports.

use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use axum::serve::Listener;
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::crypto::aws_lc_rs;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::server::TlsStream;
use tonic::transport::{Identity, ServerTlsConfig};
use weir_core::settings::Tls;
use weir_core::{Code, Error, Result};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);

pub(crate) struct Certificate {
    identity: Identity,
    acceptor: TlsAcceptor,
}

impl Certificate {
    pub(crate) fn read(tls: &Tls, project: &Path) -> Result<Self> {
        let invalid = |file: &Path, why: &dyn std::fmt::Display| -> Error {
            Code::InvalidSettings.error(format!("tls: {}: {why}", file.display()))
        };
        let read = |file: &Path| std::fs::read(project.join(file)).map_err(|error| invalid(file, &error));
        let (cert, key) = (read(&tls.cert)?, read(&tls.key)?);
        let chain = CertificateDer::pem_slice_iter(&cert)
            .collect::<Result<_, _>>()
            .map_err(|_| invalid(&tls.cert, &"it is not PEM"))?;
        let private = PrivateKeyDer::from_pem_slice(&key)
            .map_err(|_| invalid(&tls.key, &"it holds no private key in PEM"))?;
        let config = ServerConfig::builder_with_provider(aws_lc_rs::default_provider().into())
            .with_safe_default_protocol_versions()
            .map_err(|error| invalid(&tls.cert, &error))?
            .with_no_client_auth()
            .with_single_cert(chain, private)
            .map_err(|error| invalid(&tls.cert, &error))?;
        Ok(Self { identity: Identity::from_pem(cert, key), acceptor: Arc::new(config).into() })
    }

    pub(crate) fn for_flight(&self) -> ServerTlsConfig {
        ServerTlsConfig::new().identity(self.identity.clone()).timeout(HANDSHAKE_TIMEOUT)
    }

    pub(crate) fn secure<L: Listener>(&self, plain: L) -> Secured<L> {
        Secured { plain, acceptor: self.acceptor.clone(), handshakes: JoinSet::new() }
    }
}

/// Each handshake is a task of its own, so that a silent client holds up no other.
pub(crate) struct Secured<L: Listener> {
    plain: L,
    acceptor: TlsAcceptor,
    handshakes: JoinSet<Option<(TlsStream<L::Io>, SocketAddr)>>,
}

impl<L: Listener<Addr = SocketAddr>> Listener for Secured<L> {
    type Io = TlsStream<L::Io>;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Self::Io, SocketAddr) {
        loop {
            tokio::select! {
                (socket, address) = self.plain.accept() => {
                    let handshake = tokio::time::timeout(HANDSHAKE_TIMEOUT, self.acceptor.accept(socket));
                    self.handshakes.spawn(async move { Some((handshake.await.ok()?.ok()?, address)) });
                }
                Some(ended) = self.handshakes.join_next() => if let Ok(Some(secured)) = ended {
                    return secured;
                },
            }
        }
    }

    fn local_addr(&self) -> std::io::Result<SocketAddr> {
        self.plain.local_addr()
    }
}
