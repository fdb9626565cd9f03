//! Values as JSON.

use std::io::Write;

use super::{MAX_DEPTH, Str, Value};
use crate::error::raise;
use crate::{Error, Result};

/// How a value is written.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Style {
    Result,
    /// As Python's `json.dumps`, with spaces and in ASCII.
    Python,
}

impl Value {
    pub fn write_json(&self, out: &mut Vec<u8>) -> Result<()> {
        self.write_styled(Style::Result, out)
    }

    pub(crate) fn write_styled(&self, style: Style, out: &mut Vec<u8>) -> Result<()> {
        let gap: &[u8] = if style == Style::Python { b" " } else { b"" };
        let separate = |index: usize, out: &mut Vec<u8>| {
            out.extend((index > 0).then_some(b",".iter().chain(gap)).into_iter().flatten())
        };
        match self {
            Self::None | Self::Absent | Self::Failed(_) => out.extend(b"null"),
            Self::Bool(truth) => drop(write!(out, "{truth}")),
            Self::Float(number) if number.is_nan() => out.extend(b"\"NaN\""),
            Self::Float(number) if number.is_infinite() => {
                string(if *number < 0.0 { "-Infinity" } else { "Infinity" }, style, out);
            }
            Self::Int(number) => drop(serde_json::to_writer(out, number)),
            Self::Float(number) => drop(serde_json::to_writer(out, number)),
            Self::Decimal(number) => drop(write!(out, "{number}")),
            Self::Str(text) => string(text, style, out),
            Self::DateTime(moment, utc) => drop(write!(out, "\"{moment:?}{}\"", if *utc { "Z" } else { "" })),
            Self::Delta(length) => drop(write!(out, "\"{}\"", chrono::TimeDelta::microseconds(*length))),
            Self::Date(_) | Self::Time(_) | Self::Bytes(_) | Self::Element(_) => {
                string(&self.to_string(), style, out)
            }
            Self::Function(_) => {
                return Err(raise!(Type, "a function can't be a part of the result")
                    .with_hint("call it, with ( and )"));
            }
            _ if let Some(entries) = self.entries() => {
                out.push(b'{');
                for (index, (key, value)) in entries.iter().enumerate() {
                    separate(index, out);
                    string(&key.as_json_key(), style, out);
                    out.extend(b":".iter().chain(gap));
                    value.write_styled(style, out)?;
                }
                out.push(b'}');
            }
            _ => {
                const MAX_WRITTEN_RANGE: usize = 10_000_000;
                if matches!(self, Self::Range(range) if range.length() > MAX_WRITTEN_RANGE) {
                    return Err(raise!(TooLarge, "{self} is too long to be one value"));
                }
                out.push(b'[');
                for (index, item) in self.items()?.enumerate() {
                    separate(index, out);
                    item.write_styled(style, out)?;
                }
                out.push(b']');
                if out.len() > crate::eval::MAX_BYTES {
                    return Err(crate::eval::too_large());
                }
            }
        }
        Ok(())
    }

    pub fn as_json_key(&self) -> Str {
        match self {
            Self::Str(text) => text.clone(),
            Self::None => "null".into(),
            Self::Bool(truth) => ecow::eco_format!("{truth}"),
            other => ecow::eco_format!("{other}"),
        }
    }
}

pub(super) fn too_deep() -> Error {
    raise!(TooComplex, "a value nests more than {MAX_DEPTH} deep")
}

fn string(text: &str, style: Style, out: &mut Vec<u8>) {
    if style == Style::Result || text.is_ascii() {
        return drop(serde_json::to_writer(out, text));
    }
    for unit in serde_json::Value::from(text).to_string().encode_utf16() {
        if unit < 128 { out.push(unit as u8) } else { drop(write!(out, "\\u{unit:04x}")) }
    }
}
