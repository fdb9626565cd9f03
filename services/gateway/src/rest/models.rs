//! `/v1/models`.

use base64::Engine;
use serde::Deserialize;
use serde_json::json;
use utoipa::IntoParams;
use weir_core::ml::MAX_MODEL_BYTES;
use weir_core::planner::Request;
use weir_core::storage::Layout;

use super::Reply;
use super::call::{self, Call};
use crate::audit::Event;
use crate::request::QueryRequest;

pub(super) async fn list(call: Call) -> Reply {
    call::json(call.manage(Event::new("models", None), Request::Models).await?)
}

pub(super) async fn describe(mut call: Call) -> Reply {
    let name: String = call.path().await?;
    call::json(call.manage(Event::new("describe model", Some(&name)), Request::Model(name.clone())).await?)
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
pub(super) struct Import {
    /// The names of the model's inputs, in order, with commas between them.
    training_columns: Option<String>,
    /// Without effect: the file says what it is.
    #[serde(rename = "format")]
    _format: Option<String>,
}

pub(super) async fn import(mut call: Call) -> Reply {
    let (name, options): (String, Import) = (call.path().await?, call.options()?);
    let file = base64::engine::general_purpose::STANDARD.encode(call.bytes_within(MAX_MODEL_BYTES).await?);
    let request = Request::ImportModel {
        name: name.clone(),
        file,
        columns: options.training_columns.as_deref().map(Layout::names),
    };
    call::json(call.manage(Event::new("import model", Some(&name)), request).await?)
}

pub(super) async fn predict(mut call: Call) -> Reply {
    let name: String = call.path().await?;
    let request =
        QueryRequest::from_call(&call.bytes().await?, |options| json!({"predict": [name, options]}))?;
    call.answer_request(request).await
}
