//! A request whose caller is known. Every route but the probes takes one.

use std::sync::Arc;

use axum::Json;
use axum::body::Body;
use axum::extract::{FromRequest, FromRequestParts, Path, Query, Request};
use axum::http::header;
use axum::http::request::Parts;
use axum::response::IntoResponse;
use bytes::Bytes;
use futures::TryStreamExt;
use serde::de::DeserializeOwned;
use serde_json::Value;
use utoipa::IntoParams;
use weir_core::planner::{self, Caller};
use weir_core::{Code, Result, runtime};

use super::Reply;
use super::problem::Problem;
use crate::Gateway;
use crate::audit::Event;

pub(super) struct Call {
    pub(super) gateway: Arc<Gateway>,
    pub(super) caller: Caller,
    pub(super) head: Parts,
    /// In a lock only because a body can't be shared between threads.
    body: parking_lot::Mutex<Body>,
}

impl FromRequest<Arc<Gateway>> for Call {
    type Rejection = Problem;

    async fn from_request(request: Request, gateway: &Arc<Gateway>) -> Result<Self, Problem> {
        let (head, body) = request.into_parts();
        Ok(Self {
            caller: gateway.caller(&head.headers).await?,
            gateway: gateway.clone(),
            head,
            body: body.into(),
        })
    }
}

pub(super) fn json(document: impl serde::Serialize) -> Reply {
    Ok(Json(document).into_response())
}

impl Call {
    pub(super) async fn path<T: DeserializeOwned + Send>(&mut self) -> Result<T> {
        Path::from_request_parts(&mut self.head, &())
            .await
            .map(|Path(parts)| parts)
            .map_err(|error| Code::BadRequest.error(error))
    }

    pub(super) fn options<T: DeserializeOwned>(&self) -> Result<T> {
        Query::try_from_uri(&self.head.uri)
            .map(|Query(options)| options)
            .map_err(|error| Code::BadRequest.error(error))
    }

    /// From the parameters that are not `Others`.
    pub(super) fn options_besides<Others: IntoParams, T: DeserializeOwned>(&self) -> Result<T> {
        let others = Others::into_params(|| None);
        let pairs = self.head.uri.query().unwrap_or_default().split('&');
        let own: Vec<_> = pairs
            .filter(|pair| others.iter().all(|other| pair.split('=').next() != Some(&other.name)))
            .collect();
        let uri = format!("/?{}", own.join("&")).parse().map_err(|error| Code::BadRequest.error(error))?;
        Query::try_from_uri(&uri).map(|Query(options)| options).map_err(|error| Code::BadRequest.error(error))
    }

    pub(super) fn header(&self, name: header::HeaderName) -> &str {
        self.head.headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
    }

    pub(super) fn content_type(&self) -> &str {
        self.header(header::CONTENT_TYPE).split(';').next().unwrap_or_default().trim()
    }

    pub(super) fn take_body(&mut self) -> Body {
        std::mem::take(self.body.get_mut())
    }

    pub(super) async fn bytes(&mut self) -> Result<Bytes> {
        let hint = |error: weir_core::Error| {
            if error.code == Code::TooLarge {
                error.with_hint("the limit is limits.body_size")
            } else {
                error
            }
        };
        self.bytes_within(self.gateway.body_limit()).await.map_err(hint)
    }

    /// A body that is over the limit is read on for a while, or the client would see a reset instead of the reason.
    pub(super) async fn bytes_within(&mut self, limit: usize) -> Result<Bytes> {
        let mut chunks = self.take_body().into_data_stream().map_err(|error| Code::BadRequest.error(error));
        let (mut bytes, mut size) = (Vec::new(), 0);
        while size <= limit.saturating_mul(16)
            && let Some(chunk) = chunks.try_next().await?
        {
            size += chunk.len();
            if size <= limit {
                bytes.extend_from_slice(&chunk);
            }
        }
        if size > limit {
            return Err(Code::TooLarge.error(format!("the request's body is larger than {limit} bytes")));
        }
        Ok(bytes.into())
    }

    /// Takes no turn, so that jobs and queries can be watched and stopped on a server that is full.
    pub(super) async fn manage_at_once(&self, request: planner::Request) -> Result<Value> {
        let (planner, caller) = (self.gateway.planner.clone(), self.caller.clone());
        runtime::run(async move { planner.manage(caller, request).await }).await
    }

    pub(super) async fn manage(&self, event: Event<'_>, request: planner::Request) -> Result<Value> {
        self.gateway
            .ask(&self.caller, event, async |planner, caller| planner.manage(caller, request).await)
            .await
    }
}
