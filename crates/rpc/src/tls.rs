//! Mutual TLS between the services.

use std::path::PathBuf;

use tonic::transport::{Certificate, ClientTlsConfig, Identity, ServerTlsConfig};
use weir_core::settings::Settings;
use weir_core::{Code, Result};

pub(crate) fn between_services(settings: &Settings) -> Result<Option<(ClientTlsConfig, ServerTlsConfig)>> {
    let read = |file: &PathBuf| {
        std::fs::read(settings.project.join(file))
            .map_err(|error| Code::InvalidSettings.error(format!("cluster: {}: {error}", file.display())))
    };
    match (&settings.cluster.ca, &settings.cluster.cert, &settings.cluster.key) {
        (None, None, None) => Ok(None),
        (Some(ca), Some(cert), Some(key)) => {
            let (authority, own) =
                (Certificate::from_pem(read(ca)?), Identity::from_pem(read(cert)?, read(key)?));
            let client = ClientTlsConfig::new().ca_certificate(authority.clone()).identity(own.clone());
            let server = ServerTlsConfig::new().client_ca_root(authority).identity(own);
            tonic::transport::Server::builder().tls_config(server.clone()).map_err(|_| {
                Code::InvalidSettings.error("cluster.ca, cluster.cert and cluster.key must be PEM files, and the key the certificate's")
            })?;
            Ok(Some((client, server)))
        }
        _ => Err(Code::InvalidSettings.error("cluster.ca, cluster.cert and cluster.key go together")),
    }
}
