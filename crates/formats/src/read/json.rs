//! Both passes over JSON: one object on each line, or one array of objects.

use std::borrow::Cow;
use std::collections::HashMap;
use std::io::{self, BufRead, BufReader, Read};

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Field, Fields, Schema, SchemaRef};
use arrow::json::ReaderBuilder;
use serde::de::{Deserializer, Error as _, MapAccess, Visitor};
use serde_json::value::RawValue;
use weir_core::{BATCH_ROWS, Code, Result};

use super::spelling::{Convention, Guess, known_type};
use super::{skip_byte_order_mark, unreadable};

const MAX_DEPTH: usize = 32;
const MAX_KEYS: usize = 10_000;

/// What all the values at one place in the records have in common.
#[derive(Default)]
pub enum Shape {
    #[default]
    Null,
    Scalar(Guess),
    List(Box<Shape>),
    Object(HashMap<String, (usize, Shape)>),
}

impl Shape {
    fn add(&mut self, json: &str, depth: usize) -> serde_json::Result<()> {
        let first = json.bytes().next();
        if depth > MAX_DEPTH {
            return Err(serde_json::Error::custom(format!("values nest more than {MAX_DEPTH} deep")));
        }
        match (&mut *self, first) {
            (_, Some(b'n')) => {}
            (Self::Null, _) => {
                *self = match first {
                    Some(b'{') => Self::Object(HashMap::new()),
                    Some(b'[') => Self::List(Box::default()),
                    _ => Self::Scalar(Guess::default()),
                };
                self.add(json, depth)?;
            }
            (Self::Object(members), Some(b'{')) => {
                serde_json::Deserializer::from_str(json).deserialize_map(Members { members, depth })?;
            }
            (Self::List(item), Some(b'[')) => {
                serde_json::from_str::<Vec<&RawValue>>(json)?
                    .iter()
                    .try_for_each(|v| item.add(v.get(), depth + 1))?;
            }
            (Self::Scalar(guess), Some(b'"')) => guess.add_standard(&json[1..json.len() - 1], false),
            (Self::Scalar(guess), first) if !matches!(first, Some(b'{' | b'[')) => {
                guess.add_standard(json, true)
            }
            _ => {
                return Err(serde_json::Error::custom(
                    "the values are a mix of objects, arrays and plain values",
                ));
            }
        }
        Ok(())
    }

    pub(super) fn fields(&self, known: &Schema) -> Fields {
        let Self::Object(members) = self else { return Fields::empty() };
        let mut members: Vec<_> = members.iter().collect();
        members.sort_by_key(|(_, (position, _))| *position);
        members
            .into_iter()
            .map(|(name, (_, shape))| Field::new(name, shape.data_type(known_type(known, name)), true))
            .collect()
    }

    fn data_type(&self, wanted: Option<&DataType>) -> DataType {
        match self {
            Self::Null => DataType::Utf8,
            Self::Scalar(guess) => guess.type_for(wanted, Convention::American),
            Self::List(item) => DataType::new_list(item.data_type(None), true),
            Self::Object(_) => DataType::Struct(self.fields(&Schema::empty())),
        }
    }
}

struct Members<'a> {
    members: &'a mut HashMap<String, (usize, Shape)>,
    depth: usize,
}

#[derive(serde::Deserialize)]
struct Key<'a>(#[serde(borrow)] Cow<'a, str>);

impl<'de> Visitor<'de> for Members<'_> {
    type Value = ();

    fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        while let Some((Key(key), value)) = map.next_entry::<Key, &RawValue>()? {
            let position = self.members.len();
            let (_, shape) = match self.members.get_mut(key.as_ref()) {
                Some(member) => member,
                None if position == MAX_KEYS => {
                    return Err(A::Error::custom(format!("more than {MAX_KEYS} keys")));
                }
                None => self.members.entry(key.to_string()).or_insert((position, Shape::Null)),
            };
            shape
                .add(value.get(), self.depth + 1)
                .map_err(|e| A::Error::custom(format!("{key}: {}", cause(&e))))?;
        }
        Ok(())
    }
}

/// The message without its place, which would count from the start of an inner value.
fn cause(error: &serde_json::Error) -> String {
    let message = error.to_string();
    message.rsplit_once(" at line ").map_or(message.as_str(), |(cause, _)| cause).to_owned()
}

pub(super) fn survey(shape: &mut Shape, file: impl BufRead) -> Result<usize> {
    let mut rows = 0;
    for record in serde_json::Deserializer::from_reader(objects(file)?).into_iter::<Box<RawValue>>() {
        rows += 1;
        let invalid = |what: String| Code::InvalidValue.error(format!("row {rows}: {what}"));
        let record = record.map_err(|error| invalid(error.to_string()))?;
        if !record.get().starts_with('{') {
            return Err(invalid("expected an object".into()));
        }
        shape.add(record.get(), 0).map_err(|error| invalid(cause(&error)))?;
    }
    Ok(rows)
}

pub(super) fn read(
    file: impl BufRead,
    schema: &SchemaRef,
    mut emit: impl FnMut(RecordBatch) -> Result<()>,
) -> Result<()> {
    let reader = ReaderBuilder::new(schema.clone()).with_batch_size(BATCH_ROWS).with_coerce_primitive(true);
    reader.build(objects(file)?)?.try_for_each(|batch| emit(batch?))
}

fn objects<R: BufRead>(mut file: R) -> Result<BufReader<Unwrapped<R>>> {
    skip_byte_order_mark(&mut file)?;
    let array = file.fill_buf().map_err(unreadable)?.trim_ascii_start().starts_with(b"[");
    Ok(BufReader::with_capacity(
        64 << 10,
        Unwrapped { file, array, depth: 0, in_string: false, escaped: false },
    ))
}

/// Blanks the brackets and commas of an outer array, so that its items stream like lines.
struct Unwrapped<R> {
    file: R,
    array: bool,
    depth: usize,
    in_string: bool,
    escaped: bool,
}

impl<R: Read> Read for Unwrapped<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.file.read(buffer)?;
        if !self.array {
            return Ok(count);
        }
        if count == 0 && self.depth > 0 {
            return Err(io::Error::other("the array is never closed"));
        }
        for byte in &mut buffer[..count] {
            let before = self.depth;
            match *byte {
                _ if self.escaped => self.escaped = false,
                b'"' => self.in_string = !self.in_string,
                other if self.in_string => self.escaped = other == b'\\',
                b'[' | b'{' => self.depth += 1,
                b']' | b'}' => self.depth = self.depth.saturating_sub(1),
                _ => {}
            }
            if !self.in_string && matches!((*byte, before), (b'[', 0) | (b',' | b']', 1)) {
                *byte = b' ';
            }
        }
        Ok(count)
    }
}
