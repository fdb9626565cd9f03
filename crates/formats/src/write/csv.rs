//! Rows as CSV. NULL is an empty field and the empty text is `""`.

use arrow::array::{Array, RecordBatch};
use arrow::datatypes::{Field, Schema};
use weir_core::Result;

use super::scalar::{Append, Scalar, scalar};
use super::{Numbers, json};

pub(super) type Escape = fn(&[u8], &mut Vec<u8>);

pub(super) fn header(schema: &Schema, escape: Escape) -> Vec<u8> {
    let mut out = Vec::new();
    for column in schema.fields() {
        escape(column.name().as_bytes(), &mut out);
        out.push(b',');
    }
    out.pop();
    out.push(b'\n');
    out
}

pub(super) fn lines(batch: &RecordBatch, escape: Escape) -> Result<Vec<u8>> {
    let arrays = json::unwrapped(batch.columns())?;
    let columns = batch.schema_ref().fields().iter().zip(&arrays);
    let columns = columns.map(|(column, array)| Ok((array.logical_nulls(), value(column, array, escape)?)));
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
pub(super) fn value<'a>(column: &Field, array: &'a dyn Array, escape: Escape) -> Result<Append<'a>> {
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

/// Such a text is quoted, which is how the reader knows it for one.
fn looks_typed(text: &[u8]) -> bool {
    let is_word = || {
        [&b"true"[..], b"false", b"null", b"na", b"n/a", b"nan"]
            .iter()
            .any(|word| word.eq_ignore_ascii_case(text))
    };
    let digits = text.strip_prefix(b"-").unwrap_or(text);
    let is_number = || digits.iter().all(|byte| matches!(byte, b'0'..=b'9' | b'.' | b'e' | b'E' | b' '));
    if digits.first().is_none_or(|first| matches!(first, b'0'..=b'9' | b'.' | b' ')) {
        is_number()
    } else {
        text.len() <= 5 && is_word()
    }
}

pub(super) fn field(text: &[u8], out: &mut Vec<u8>) {
    if looks_typed(text) || text.iter().any(|byte| matches!(byte, b',' | b'"' | b'\n' | b'\r')) {
        quote(text, out);
    } else {
        out.extend_from_slice(text);
    }
}

/// A spreadsheet may also split at a semicolon or a tab, so every text is quoted.
pub(super) fn inert_field(text: &[u8], out: &mut Vec<u8>) {
    let starts_formula = |first: &u8| b"=+-@".contains(first);
    let mut inert = Vec::with_capacity(text.len() + 1);
    for piece in text.split_inclusive(|byte| b";\t\r\n".contains(byte)) {
        inert.extend(piece.trim_ascii_start().first().is_some_and(starts_formula).then_some(b'\''));
        inert.extend_from_slice(piece);
    }
    quote(&inert, out);
}

fn quote(text: &[u8], out: &mut Vec<u8>) {
    out.push(b'"');
    for piece in text.split_inclusive(|byte| *byte == b'"') {
        out.extend_from_slice(piece);
        out.extend(piece.last().filter(|last| **last == b'"'));
    }
    out.push(b'"');
}
