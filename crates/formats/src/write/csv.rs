//! Rows as CSV. NULL is an empty field and the empty text is `""`.

use arrow::array::{Array, RecordBatch};
use arrow::datatypes::{Field, Schema};
use weir_core::Result;

use super::scalar::{Append, Scalar, scalar};
use super::{Numbers, json};

pub(super) fn header(schema: &Schema) -> Vec<u8> {
    let mut out = Vec::new();
    for column in schema.fields() {
        field(column.name().as_bytes(), &mut out);
        out.push(b',');
    }
    out.pop();
    out.push(b'\n');
    out
}

pub(super) fn lines(batch: &RecordBatch) -> Result<Vec<u8>> {
    let arrays = json::unwrapped(batch.columns())?;
    let columns = batch.schema_ref().fields().iter().zip(&arrays);
    let columns = columns.map(|(column, array)| Ok((array.logical_nulls(), value(column, array, field)?)));
    let columns = columns.collect::<Result<Vec<_>>>()?;
    let mut out = Vec::new();
    for row in 0..batch.num_rows() {
        for (nulls, append) in &columns {
            if nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)) {
                append(row, &mut out)?;
            }
            out.push(b',');
        }
        out.pop_if(|last| *last == b',');
        out.push(b'\n');
    }
    Ok(out)
}

/// A value as bare text, with `escape` applied where it may hold any character. A nested value is JSON.
pub(super) fn value<'a>(
    column: &Field,
    array: &'a dyn Array,
    escape: fn(&[u8], &mut Vec<u8>),
) -> Result<Append<'a>> {
    Ok(match scalar(array)? {
        // A dynamic value that is a string is written as that string.
        Scalar::Text(json) if weir_core::shape::is_computed_json(column) => Box::new(move |row, out| {
            let text = serde_json::from_str::<String>(json(row));
            escape(text.as_deref().unwrap_or(json(row)).as_bytes(), out);
            Ok(())
        }),
        Scalar::Text(text) => Box::new(move |row, out| {
            escape(text(row).as_bytes(), out);
            Ok(())
        }),
        Scalar::Nested => {
            let append = json::member(column, array, Numbers::Number)?;
            Box::new(move |row, out| {
                let mut json = Vec::new();
                append(row, &mut json).map(|()| escape(&json, out))
            })
        }
        Scalar::Boolean(append)
        | Scalar::Integer(append)
        | Scalar::Decimal(append)
        | Scalar::Float(append)
        | Scalar::Token(append) => append,
    })
}

fn field(text: &[u8], out: &mut Vec<u8>) {
    if !text.is_empty() && !text.iter().any(|byte| matches!(byte, b',' | b'"' | b'\n' | b'\r')) {
        return out.extend_from_slice(text);
    }
    out.push(b'"');
    for piece in text.split_inclusive(|byte| *byte == b'"') {
        out.extend_from_slice(piece);
        out.extend(piece.last().filter(|last| **last == b'"'));
    }
    out.push(b'"');
}
