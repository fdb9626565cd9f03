//! Both passes over JSON: a row on each line, one array of rows, or one document as a single row.

use std::borrow::Cow;
use std::collections::HashMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Fields, Schema, SchemaRef};
use arrow::json::ReaderBuilder;
use serde::de::{Deserializer, Error as _, MapAccess, Visitor};
use serde_json::value::{RawValue, to_raw_value};
use weir_core::{BATCH_ROWS, Code, Result, runtime, shape};

use super::spelling::{Convention, Guess, known_type};
use super::{Batches, Input, Options, unreadable};

pub(super) const MAX_DEPTH: usize = 32;
pub(super) const MAX_KEYS: usize = 10_000;
/// The column of rows that are not objects.
const VALUE: &str = "value";

/// What all the values at one place in the records have in common.
#[derive(Default)]
pub(super) enum Shape {
    #[default]
    Null,
    Scalar(Guess),
    List(Box<Shape>),
    Object(HashMap<String, (usize, Shape)>),
    /// Objects, arrays and plain values together, which are kept as their JSON.
    Mixed,
}

impl Shape {
    fn add(&mut self, json: &str, depth: usize) -> serde_json::Result<()> {
        let first = json.bytes().next();
        if depth > MAX_DEPTH {
            return Err(serde_json::Error::custom(format!("values nest more than {MAX_DEPTH} deep")));
        }
        match (&mut *self, first) {
            (_, Some(b'n')) | (Self::Mixed, _) => {}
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
                if members.len() > MAX_KEYS {
                    *self = Self::Mixed;
                }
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
            _ => *self = Self::Mixed,
        }
        Ok(())
    }

    /// A struct can't be without fields.
    fn is_kept_as_json(&self) -> bool {
        matches!(self, Self::Mixed) || matches!(self, Self::Object(members) if members.is_empty())
    }

    fn holds_json(&self) -> bool {
        match self {
            Self::List(item) => item.is_kept_as_json() || item.holds_json(),
            Self::Object(members) => {
                members.values().any(|(_, shape)| shape.is_kept_as_json() || shape.holds_json())
            }
            _ => false,
        }
    }

    /// `value`, with a text in the place of each part that is kept as JSON.
    fn quoted(&self, value: Box<RawValue>) -> serde_json::Result<Box<RawValue>> {
        match (self, value.get().bytes().next()) {
            (_, Some(b'n')) => Ok(value),
            _ if self.is_kept_as_json() => to_raw_value(value.get()),
            (Self::List(item), Some(b'[')) => {
                let items: Vec<Box<RawValue>> = serde_json::from_str(value.get())?;
                to_raw_value(&items.into_iter().map(|own| item.quoted(own)).collect::<Result<Vec<_>, _>>()?)
            }
            (Self::Object(shapes), Some(b'{')) => {
                let members: HashMap<String, Box<RawValue>> = serde_json::from_str(value.get())?;
                let member =
                    |(name, own): (String, _)| Some(shapes.get(&name)?.1.quoted(own).map(|own| (name, own)));
                to_raw_value(&members.into_iter().filter_map(member).collect::<Result<HashMap<_, _>, _>>()?)
            }
            _ => Ok(value),
        }
    }

    pub(super) fn fields(&self, known: &Schema) -> Fields {
        let members = match self {
            Self::Null => return Fields::empty(),
            Self::Object(members) => members,
            other => return vec![other.field(VALUE, known)].into(),
        };
        let mut members: Vec<_> = members.iter().collect();
        members.sort_by_key(|(_, (position, _))| *position);
        members.into_iter().map(|(name, (_, shape))| shape.field(name, known)).collect()
    }

    fn field(&self, name: &str, known: &Schema) -> Field {
        let field = Field::new(name, self.data_type(known_type(known, name)), true);
        if self.is_kept_as_json() { field.with_metadata([shape::json_entry()].into()) } else { field }
    }

    fn data_type(&self, wanted: Option<&DataType>) -> DataType {
        match self {
            _ if self.is_kept_as_json() => DataType::Utf8,
            Self::Null | Self::Mixed => DataType::Utf8,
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
                None if position > MAX_KEYS => continue,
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

fn each_row(
    input: &Input,
    options: &Options,
    mut visit: impl FnMut(Box<RawValue>) -> serde_json::Result<()>,
) -> Result<usize> {
    let mut rows = 0;
    for row in serde_json::Deserializer::from_reader(objects(input, options)?).into_iter() {
        rows += 1;
        let outcome =
            row.map_err(|error| error.to_string()).and_then(|row| visit(row).map_err(|error| cause(&error)));
        outcome.map_err(|what| Code::InvalidValue.error(format!("row {rows}: {what}")))?;
    }
    Ok(rows)
}

pub(super) fn survey(inputs: &[Input], options: &Options) -> Result<(Shape, usize)> {
    let (mut shape, mut rows) = (Shape::Null, 0);
    for input in inputs {
        let add = |row: Box<RawValue>| {
            let is_object = row.get().starts_with('{');
            if !matches!(shape, Shape::Null) && is_object != matches!(shape, Shape::Object(_)) {
                return Err(serde_json::Error::custom("expected all rows to be objects, or none"));
            }
            shape.add(row.get(), 0)?;
            match shape {
                Shape::Mixed if is_object => {
                    Err(serde_json::Error::custom(format!("more than {MAX_KEYS} keys")))
                }
                _ => Ok(()),
            }
        };
        rows += each_row(input, options, add).map_err(input.blame())?;
    }
    Ok((shape, rows))
}

pub(super) fn read(input: Input, options: Options, shape: Arc<Shape>, columns: SchemaRef) -> Batches {
    runtime::produce_blocking(move |output| {
        let reader = ReaderBuilder::new(columns).with_batch_size(BATCH_ROWS).with_coerce_primitive(true);
        let are_objects = matches!(*shape, Shape::Object(_));
        let input = if are_objects && !shape.holds_json() {
            input
        } else {
            input.converted(|out| {
                let write = |row| {
                    let row = shape.quoted(row)?;
                    if are_objects { writeln!(out, "{row}") } else { writeln!(out, r#"{{"{VALUE}":{row}}}"#) }
                        .map_err(serde_json::Error::io)
                };
                each_row(&input, &options, write).map(drop)
            })?
        };
        reader.build(objects(&input, &options)?)?.try_for_each(|batch| output.blocking_send(batch?))
    })
}

/// The part of a document that the option `records` names.
pub(super) fn member(input: &Input, options: &Options) -> Result<Input> {
    let text = io::read_to_string(input.text(options)?).map_err(unreadable)?;
    let mut part = text.as_str();
    for name in options.records.iter().flat_map(|path| path.split('.')) {
        let members: HashMap<String, &RawValue> = serde_json::from_str(part).map_err(unreadable)?;
        let unknown = || Code::InvalidQuery.error(format!("the document has no member {name}"));
        part = members
            .get(name)
            .ok_or_else(|| unknown().suggest(name, members.keys().map(String::as_str)))?
            .get();
    }
    input.converted(|out| out.write_all(part.as_bytes()).map_err(unreadable))
}

fn objects(input: &Input, options: &Options) -> Result<impl BufRead + use<>> {
    let mut text = input.text(options)?;
    let mut start = Vec::new();
    text.by_ref().take(4096).read_to_end(&mut start).map_err(unreadable)?;
    let (array, file) = (start.trim_ascii_start().starts_with(b"["), io::Cursor::new(start).chain(text));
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
