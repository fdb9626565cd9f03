//! Sends spans to a collector by OTLP.

use std::env::var;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use opentelemetry_http::{HttpClient, HttpError};
use opentelemetry_otlp::{Protocol, SpanExporter, WithExportConfig, WithHttpConfig};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::trace::SdkTracerProvider;
use tokio::runtime::Handle;

use crate::{Code, Result};

/// `None` if no collector is named.
pub(super) fn exporter() -> Result<Option<SpanExporter>> {
    let setting = |name| {
        let value =
            var(format!("OTEL_EXPORTER_OTLP_TRACES_{name}")).or(var(format!("OTEL_EXPORTER_OTLP_{name}")));
        value.ok().filter(|value| !value.is_empty())
    };
    let Some(endpoint) = setting("ENDPOINT") else { return Ok(None) };
    let is_grpc = setting("PROTOCOL").map_or(endpoint.contains(":4317"), |protocol| protocol == "grpc");
    let built = if is_grpc {
        SpanExporter::builder().with_tonic().build()
    } else {
        let client = Client(reqwest::Client::new(), Handle::current());
        SpanExporter::builder()
            .with_http()
            .with_protocol(Protocol::HttpBinary)
            .with_http_client(client)
            .build()
    };
    // The library's message would quote the address, which may hold a password.
    built.map(Some).map_err(|_| Code::InvalidSettings.error("the OTEL_EXPORTER_OTLP variables are not valid"))
}

pub(super) fn provider(service: String, exporter: Option<SpanExporter>) -> SdkTracerProvider {
    let resource = Resource::builder().with_service_name(var("OTEL_SERVICE_NAME").unwrap_or(service));
    let builder = SdkTracerProvider::builder().with_resource(resource.build());
    exporter.into_iter().fold(builder, |builder, exporter| builder.with_batch_exporter(exporter)).build()
}

/// The exporter calls it from a thread that has no runtime.
#[derive(Debug)]
struct Client(reqwest::Client, Handle);

#[async_trait]
impl HttpClient for Client {
    async fn send_bytes(&self, request: http::Request<Bytes>) -> Result<http::Response<Bytes>, HttpError> {
        let request = reqwest::RequestBuilder::from_parts(self.0.clone(), request.try_into()?);
        let send = async move {
            let reply = request.timeout(Duration::from_secs(10)).send().await?;
            Ok(http::Response::builder().status(reply.status()).body(reply.bytes().await?)?)
        };
        self.1.spawn(send).await?
    }
}
