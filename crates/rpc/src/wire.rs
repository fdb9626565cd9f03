//! The conversions between wire and domain types that several services need.

use std::time::Duration;

use arrow::array::RecordBatch;
use arrow::datatypes::Schema;
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;
use bytes::Bytes;
use prost::Message;
use weir_core::connectors::TableKind;
use weir_core::names::{Name, TableName};
use weir_core::planner::{Query, TableListing};
use weir_core::{Arguments, Code, Params, Result};
use weir_formats::flight::{schema_bytes, schema_from_bytes};
use weir_proto as proto;

pub fn decode<M: Message + Default>(bytes: Bytes) -> Result<M> {
    M::decode(bytes).map_err(|error| Code::BadRequest.error(error))
}

pub(crate) fn required<T>(field: Option<T>) -> Result<T> {
    field.ok_or_else(|| Code::BadRequest.error("a message between services lacks a field"))
}

pub fn json_out(value: &impl serde::Serialize) -> Result<proto::Json> {
    Ok(proto::Json { text: serde_json::to_string(value).map_err(|error| Code::Internal.error(error))? })
}

pub(crate) fn json_in<T: serde::de::DeserializeOwned>(json: proto::Json) -> Result<T> {
    serde_json::from_str(&json.text).map_err(|error| Code::BadRequest.error(error))
}

pub fn batches_out(schema: &Schema, batches: &[RecordBatch]) -> Result<Bytes> {
    let mut writer = StreamWriter::try_new(Vec::new(), schema)?;
    batches.iter().try_for_each(|batch| writer.write(batch))?;
    Ok(writer.into_inner()?.into())
}

pub fn batch_in(bytes: &[u8]) -> Result<RecordBatch> {
    let reader = StreamReader::try_new(bytes, None)?;
    Ok(arrow::compute::concat_batches(&reader.schema(), &reader.collect::<Result<Vec<_>, _>>()?)?)
}

pub fn query_out(query: Query) -> Result<proto::Query> {
    let (row, json_params) = match query.params {
        Arguments::Json(json) => {
            (Params::default().to_row()?, Some(proto::Json { text: json.as_ref().into() }))
        }
        Arguments::Typed(params) => (params.to_row()?, None),
    };
    Ok(proto::Query {
        id: query.id,
        caller: Some(json_out(&query.caller)?),
        text: query.text,
        file: query.file,
        language: query.language.name().into(),
        params: if row.num_columns() == 0 { Bytes::new() } else { batches_out(&row.schema(), &[row])? },
        json_params,
        timeout_ms: query.timeout.map(|timeout| timeout.as_millis() as u64),
        endpoint: query.endpoint.as_ref().map(json_out).transpose()?,
        tracking: Some(json_out(&query.tracking)?),
    })
}

pub fn query_in(query: proto::Query) -> Result<Query> {
    Ok(Query {
        id: query.id,
        caller: json_in(required(query.caller)?)?,
        text: query.text,
        file: query.file,
        language: query.language.parse()?,
        params: match query.json_params {
            Some(json) => Arguments::Json(json.text.into()),
            None if query.params.is_empty() => Arguments::default(),
            None => Arguments::Typed(Params::from_row(&batch_in(&query.params)?, 0)?),
        },
        timeout: query.timeout_ms.map(Duration::from_millis),
        endpoint: query.endpoint.map(json_in).transpose()?,
        tracking: json_in(required(query.tracking)?)?,
    })
}

pub(crate) fn name_out(name: &Name) -> proto::Name {
    proto::Name { text: name.text.clone(), quoted: name.quoted }
}

pub(crate) fn name_in(name: proto::Name) -> Name {
    Name { text: name.text, quoted: name.quoted }
}

pub(crate) fn table_name_out(name: TableName) -> Option<proto::TableName> {
    Some(proto::TableName { connection: name.connection, schema: name.schema, name: name.name })
}

pub(crate) fn table_name_in(name: Option<proto::TableName>) -> Result<TableName> {
    required(name).map(|name| TableName::new(name.connection, name.schema, name.name))
}

pub(crate) fn listing_out(table: TableListing) -> Result<proto::TableEntry> {
    Ok(proto::TableEntry {
        name: table_name_out(table.name),
        view: table.kind == TableKind::View,
        columns: table.columns.as_deref().map(schema_bytes).transpose()?,
    })
}

pub(crate) fn listing_in(table: proto::TableEntry) -> Result<TableListing> {
    Ok(TableListing {
        name: table_name_in(table.name)?,
        kind: if table.view { TableKind::View } else { TableKind::Table },
        columns: table.columns.map(schema_from_bytes).transpose()?,
    })
}
