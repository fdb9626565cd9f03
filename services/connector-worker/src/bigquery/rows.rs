//! BigQuery's types, and its rows of JSON as Arrow.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, BinaryArray, ListArray, RecordBatch, StringArray, StructArray, TimestampMicrosecondArray,
};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::{DataType, Field, FieldRef, Fields, SchemaRef};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;
use weir_core::connectors::Column;
use weir_core::{Result, types};

use crate::decode::{OUT_OF_RANGE, WRONG_WIDTH, misfit};

pub(super) fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

fn data_type(field: &Value) -> DataType {
    let own = match field["type"].as_str().unwrap_or_default() {
        "INTEGER" | "INT64" => DataType::Int64,
        "FLOAT" | "FLOAT64" => DataType::Float64,
        "BOOLEAN" | "BOOL" => DataType::Boolean,
        "NUMERIC" => types::decimal(38, 9),
        "BIGNUMERIC" => types::decimal(76, 38),
        "BYTES" => DataType::Binary,
        "DATE" => DataType::Date32,
        "TIME" => types::TIME,
        "DATETIME" => types::TIMESTAMP,
        "TIMESTAMP" => types::instant(),
        "RECORD" | "STRUCT" => DataType::Struct(
            items(&field["fields"])
                .iter()
                .map(|inner| Field::new(inner["name"].as_str().unwrap_or_default(), data_type(inner), true))
                .collect(),
        ),
        _ => DataType::Utf8,
    };
    if field["mode"] == "REPEATED" { DataType::new_list(own, true) } else { own }
}

pub(super) fn columns(schema: &Value) -> Vec<Column> {
    let column = |field: &Value| {
        let (name, own) = (field["name"].as_str().unwrap_or_default(), data_type(field));
        // Without a collation, it compares text by code points.
        let is_plain_text = own.is_string()
            && field["type"] == "STRING"
            && field["collation"].as_str().is_none_or(str::is_empty);
        let is_exact = is_plain_text || own.is_integer() || own.is_decimal() || own.is_temporal();
        Column {
            json: own.is_string() && field["type"] == "JSON",
            ..if is_exact { Column::plain(name, own) } else { Column::opaque(name, own) }
        }
    };
    items(&schema["fields"]).iter().map(column).collect()
}

/// A row, like a struct, is `{"f": [{"v": value}, ...]}`, and every plain value is a text.
pub(super) fn batch(rows: &[Value], schema: &SchemaRef) -> Result<RecordBatch> {
    Ok(RecordBatch::try_new(schema.clone(), members(&rows.iter().collect::<Vec<_>>(), schema.fields())?)?)
}

fn members(records: &[&Value], fields: &Fields) -> Result<Vec<ArrayRef>> {
    let member = |(index, field)| {
        array(&records.iter().map(|record| &record["f"][index]["v"]).collect::<Vec<_>>(), field)
    };
    fields.iter().enumerate().map(member).collect()
}

fn array(values: &[&Value], field: &FieldRef) -> Result<ArrayRef> {
    let (texts, unreadable) =
        (values.iter().map(|value| value.as_str()), |why| misfit(field.name(), field.data_type(), why));
    Ok(match field.data_type() {
        DataType::Struct(fields) => {
            let nulls = values.iter().map(|value| !value.is_null()).collect();
            Arc::new(StructArray::try_new_with_length(
                fields.clone(),
                members(values, fields)?,
                Some(nulls),
                values.len(),
            )?)
        }
        DataType::List(item) => {
            let all: Vec<_> = values.iter().flat_map(|list| items(list)).map(|item| &item["v"]).collect();
            let offsets = OffsetBuffer::from_lengths(values.iter().map(|list| items(list).len()));
            Arc::new(ListArray::try_new(item.clone(), offsets, array(&all, item)?, None)?)
        }
        DataType::Binary => {
            let bytes = texts.map(|text| text.map(|text| BASE64_STANDARD.decode(text)).transpose());
            Arc::new(bytes.collect::<Result<BinaryArray, _>>().map_err(|_| unreadable(WRONG_WIDTH))?)
        }
        DataType::Timestamp(_, Some(zone)) => {
            let micros = texts.map(|text| text.map(str::parse::<i64>).transpose());
            Arc::new(
                micros
                    .collect::<Result<TimestampMicrosecondArray, _>>()
                    .map_err(|_| unreadable(OUT_OF_RANGE))?
                    .with_timezone(zone.clone()),
            )
        }
        _ => weir_engine::cast_losslessly(&(Arc::new(texts.collect::<StringArray>()) as ArrayRef), field, 0)?,
    })
}
