//! JSON, both ways. Reading builds only the parts that a query goes on to use.

use std::io::Write;

use jiter::{Jiter, JiterResult, NumberAny, NumberInt, Peek};

use super::{Decimal, Dict, MAX_DEPTH, Str, Value};
use crate::error::raise;
use crate::{Error, Result};

/// The parts of a document that will be read. An array passes the demand on to its items.
#[derive(Debug, Clone)]
pub enum Demand {
    All,
    Keys(Vec<(Str, Demand)>),
    /// Only what a descendant step with this label finds.
    Descendants(Str),
}

/// How a value is written.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Style {
    Result,
    /// As Python's `json.dumps`, with spaces and in ASCII.
    Python,
}

impl Value {
    pub fn from_json(text: &str, demand: &Demand) -> Result<Self> {
        let mut reader = Reader { json: Jiter::new(text.as_bytes()), too_deep: false };
        let value = reader.json.peek().and_then(|peek| reader.value(peek, demand, 0));
        match value.and_then(|value| reader.json.finish().map(|()| value)) {
            _ if reader.too_deep => Err(too_deep()),
            Ok(value) => Ok(value),
            Err(error) => Err(raise!(Value, "{} is not JSON: {error}", Self::from(text).brief())),
        }
    }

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

struct Reader<'a> {
    json: Jiter<'a>,
    too_deep: bool,
}

impl Reader<'_> {
    fn value(&mut self, peek: Peek, demand: &Demand, depth: usize) -> JiterResult<Value> {
        Ok(match (peek, demand) {
            (Peek::Array | Peek::Object, _) if depth == MAX_DEPTH => self.give_up(peek)?,
            (Peek::Array | Peek::Object, Demand::Descendants(label)) => {
                let mut found = Vec::new();
                self.descend(peek, label, depth, &mut found).map(|()| found.into())?
            }
            (Peek::Array, _) => {
                let (mut items, mut next) = (Vec::new(), self.json.known_array()?);
                while let Some(peek) = next {
                    items.push(self.value(peek, demand, depth + 1)?);
                    next = self.json.array_step()?;
                }
                items.into()
            }
            (Peek::Object, _) => self.object(demand, depth + 1)?.into(),
            (Peek::String, _) => self.json.known_str()?.into(),
            (Peek::Null, _) => self.json.known_null().map(|()| Value::None)?,
            (Peek::True | Peek::False, _) => self.json.known_bool(peek)?.into(),
            _ => self.number(peek)?,
        })
    }

    fn give_up(&mut self, peek: Peek) -> JiterResult<Value> {
        self.too_deep = true;
        self.json.known_skip(peek).map(|()| Value::None)
    }

    /// An integer that is too large for 64 bits keeps its digits as a decimal.
    fn number(&mut self, peek: Peek) -> JiterResult<Value> {
        let digits = self.json.known_number_bytes(peek)?;
        Ok(match NumberAny::from_bytes(digits, false) {
            Ok(NumberAny::Int(NumberInt::Int(number))) => Value::Int(number),
            Ok(NumberAny::Float(number)) => Value::Float(number),
            _ => {
                let text = String::from_utf8_lossy(digits);
                let exact =
                    text.parse().ok().map(Value::Int).or_else(|| Decimal::parse(&text).map(Value::from));
                exact.unwrap_or_else(|| Value::Float(text.parse().unwrap_or(f64::INFINITY)))
            }
        })
    }

    fn object(&mut self, demand: &Demand, depth: usize) -> JiterResult<Dict> {
        let wanted = |key: &str| match demand {
            Demand::Keys(keys) => {
                keys.iter().find(|(known, _)| known == key).map(|(key, inner)| (key.clone(), inner))
            }
            _ => Some((key.into(), demand)),
        };
        let (mut entries, mut next) = (Dict::default(), self.json.known_object()?.map(wanted));
        while let Some(member) = next {
            match member {
                Some((key, demand)) => {
                    let peek = self.json.peek()?;
                    entries.insert(Value::Str(key), self.value(peek, demand, depth)?);
                }
                None => self.json.next_skip()?,
            }
            next = self.json.next_key()?.map(wanted);
        }
        Ok(entries)
    }

    /// Gathers an object `{label: value}` for each outermost match.
    fn descend(&mut self, peek: Peek, label: &Str, depth: usize, found: &mut Vec<Value>) -> JiterResult<()> {
        match peek {
            Peek::Array | Peek::Object if depth == MAX_DEPTH => drop(self.give_up(peek)?),
            Peek::Array => {
                let mut next = self.json.known_array()?;
                while let Some(peek) = next {
                    self.descend(peek, label, depth + 1, found)?;
                    next = self.json.array_step()?;
                }
            }
            Peek::Object => {
                let mut next = self.json.known_object()?.map(|key| label == key);
                while let Some(matches) = next {
                    let peek = self.json.peek()?;
                    if matches {
                        let value = self.value(peek, &Demand::All, depth + 1)?;
                        found.push(Dict::from_iter([(label.clone().into(), value)]).into());
                    } else {
                        self.descend(peek, label, depth + 1, found)?;
                    }
                    next = self.json.next_key()?.map(|key| label == key);
                }
            }
            _ => self.json.known_skip(peek)?,
        }
        Ok(())
    }
}
