//! Rows as Flight messages and errors as gRPC statuses, both ways.

use arrow::datatypes::{Schema, SchemaRef};
use arrow::ipc::writer::IpcWriteOptions;
use arrow_flight::decode::{DecodedPayload, FlightDataDecoder};
use arrow_flight::encode::FlightDataEncoderBuilder;
use arrow_flight::error::FlightError;
use arrow_flight::{FlightData, IpcMessage, SchemaAsIpc};
use bytes::Bytes;
use futures::stream::BoxStream;
use futures::{Stream, StreamExt, TryStreamExt, future};
use tonic::Status;
use weir_core::{Code, Error, Result, Rows, runtime, types};

/// Holds the whole error as JSON, so that it crosses a hop unchanged.
const ERROR_KEY: &str = "weir-error-bin";
/// gRPC clients refuse trailers of more than 8 KB.
const MAX_DETAIL_BYTES: usize = 1000;

/// Encodes on the compute runtime.
pub fn encode(rows: Rows) -> BoxStream<'static, Result<FlightData, Status>> {
    runtime::offload(messages(rows)).map_err(status).boxed()
}

pub fn messages(rows: Rows) -> impl Stream<Item = Result<FlightData>> {
    let schema = types::plain_schema(&rows.schema);
    let batches =
        rows.cast(schema.clone()).batches.map_err(|error| FlightError::ExternalError(Box::new(error)));
    FlightDataEncoderBuilder::new().with_schema(schema).build(batches).map_err(flight_error)
}

pub async fn decode(
    messages: impl Stream<Item = Result<FlightData, Status>> + Send + 'static,
) -> Result<Rows> {
    let mut payloads = FlightDataDecoder::new(messages.map_err(FlightError::from))
        .map_ok(|message| message.payload)
        .map_err(flight_error)
        .try_filter(|payload| future::ready(!matches!(payload, DecodedPayload::None)));
    let schema = match payloads.try_next().await? {
        Some(DecodedPayload::Schema(schema)) => schema,
        _ => Schema::empty().into(),
    };
    let batches = payloads.and_then(|payload| {
        future::ready(match payload {
            DecodedPayload::RecordBatch(batch) => Ok(batch),
            _ => Err(Code::BadRequest.error("the stream changes its schema")),
        })
    });
    Ok(Rows::new(schema, batches))
}

pub fn schema_bytes(schema: &Schema) -> Result<Bytes> {
    Ok(IpcMessage::try_from(SchemaAsIpc::new(schema, &IpcWriteOptions::default()))?.0)
}

pub fn schema_from_bytes(bytes: Bytes) -> Result<SchemaRef> {
    Ok(Schema::try_from(IpcMessage(bytes))?.into())
}

pub fn status(mut error: Error) -> Status {
    use tonic::Code::*;
    let code = match error.code.http_status() {
        _ if matches!(error.code, Code::OutOfMemory | Code::StorageFull | Code::TooManyRequests) => {
            ResourceExhausted
        }
        401 => Unauthenticated,
        403 => PermissionDenied,
        404 => NotFound,
        409 if error.code == Code::Conflict => Aborted,
        409 => AlreadyExists,
        499 => Cancelled,
        400..=498 => InvalidArgument,
        501 => Unimplemented,
        502 | 503 => Unavailable,
        504 => DeadlineExceeded,
        _ => Internal,
    };
    for text in std::iter::once(&mut error.detail).chain(&mut error.hint) {
        text.truncate(text.floor_char_boundary(MAX_DETAIL_BYTES));
    }
    let mut status = Status::new(code, error.to_string());
    let json = serde_json::to_vec(&error).unwrap_or_default();
    status.metadata_mut().insert_bin(ERROR_KEY, tonic::metadata::MetadataValue::from_bytes(&json));
    status
}

/// The error that [`status`] wrote, or else the failure of the transport.
pub fn status_error(status: Status) -> Error {
    let json = status.metadata().get_bin(ERROR_KEY).and_then(|value| value.to_bytes().ok());
    json.and_then(|json| serde_json::from_slice(&json).ok())
        .unwrap_or_else(|| Code::Unavailable.error(format!("a Flight call failed: {}", status.message())))
}

pub fn flight_error(error: FlightError) -> Error {
    match error {
        FlightError::Tonic(status) => status_error(*status),
        FlightError::Arrow(error) => error.into(),
        FlightError::ExternalError(error) => {
            error.downcast().map_or_else(|e| Code::Internal.error(e), |e| *e)
        }
        other => Code::BadRequest.error(other),
    }
}
