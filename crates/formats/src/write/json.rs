//! Rows as JSON objects.

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::datatypes::{DataType, Field, FieldRef, Fields};
use weir_core::shape::{self, Row};
use weir_core::{Code, Result, types};

use super::Numbers;
use super::scalar::{Append, Scalar, scalar};

/// Each row between `before` and `after`. With `keyed`, a row is a key and its value.
pub(super) fn rows(
    batch: &RecordBatch,
    numbers: Numbers,
    [before, after]: [&[u8]; 2],
    keyed: bool,
) -> Result<Vec<u8>> {
    let columns = unwrapped(batch.columns())?;
    let schema = batch.schema_ref();
    let object = match (&schema.fields()[..], &columns[..], Row::of(schema.metadata())) {
        ([key, field], [keys, values], _) if keyed => {
            entry(member(key, keys, Numbers::Number)?, member(field, values, numbers)?)
        }
        ([field], [column], Row::Value) => member(field, column, numbers)?,
        (_, _, row) => record(schema.fields(), &columns, row, numbers)?,
    };
    let mut out = Vec::new();
    for row in 0..batch.num_rows() {
        out.extend(before);
        object(row, &mut out)?;
        out.extend(after);
        if row == 0 {
            out.reserve(out.len().min(1024) * batch.num_rows() * 9 / 8);
        }
    }
    Ok(out)
}

/// Gives dictionaries and the rarer kinds of list the layouts that the writers know.
pub(super) fn unwrapped(columns: &[ArrayRef]) -> Result<Vec<ArrayRef>> {
    let unwrap = |column: &ArrayRef| match column.data_type() {
        DataType::Utf8View | DataType::LargeUtf8 => Ok(column.clone()),
        other => Ok(arrow::compute::cast(column, &types::plain(other))?),
    };
    columns.iter().map(unwrap).collect()
}

fn record<'a>(fields: &Fields, columns: &'a [ArrayRef], row: Row, numbers: Numbers) -> Result<Append<'a>> {
    let [open, close] = if row == Row::Array { *b"[]" } else { *b"{}" };
    let mut members = Vec::new();
    for (field, column) in fields.iter().zip(columns) {
        let mut key = if members.is_empty() { vec![] } else { vec![b','] };
        if row != Row::Array {
            string(field.name(), &mut key);
            key.push(b':');
        }
        members.push((key, field.clone(), member(field, column, numbers)?));
    }
    Ok(Box::new(move |row, out| {
        out.push(open);
        for (key, field, value) in &members {
            out.extend_from_slice(key);
            value(row, out).map_err(|error| error.within(format!("column {}", field.name())))?;
        }
        out.push(close);
        Ok(())
    }))
}

fn entry<'a>(keys: Append<'a>, values: Append<'a>) -> Append<'a> {
    Box::new(move |index, out| {
        let mut key = Vec::new();
        keys(index, &mut key)?;
        if key.starts_with(b"\"") {
            out.extend(key)
        } else {
            string(&String::from_utf8_lossy(&key), out)
        }
        out.push(b':');
        values(index, out)
    })
}

pub(super) fn member<'a>(field: &Field, array: &'a dyn Array, numbers: Numbers) -> Result<Append<'a>> {
    let exact = |append, fits: fn(&[u8]) -> bool| match numbers {
        Numbers::Auto => quoted_unless(append, fits),
        Numbers::String => quoted(append),
        Numbers::Number => append,
    };
    let present: Append = match scalar(array)? {
        Scalar::Text(text) if shape::is_computed_json(field) => Box::new(move |row, out| {
            embed(text(row).as_bytes(), numbers, out);
            Ok(())
        }),
        Scalar::Text(text) => Box::new(move |row, out| {
            string(text(row), out);
            Ok(())
        }),
        Scalar::Boolean(append) => append,
        Scalar::Integer(append) => exact(append, integer_fits_a_double),
        Scalar::Decimal(append) => exact(append, decimal_fits_a_double),
        Scalar::Float(append) => quoted_unless(append, |text| text.last().is_some_and(u8::is_ascii_digit)),
        Scalar::Token(append) => quoted(append),
        Scalar::Nested => nested(field, array, numbers)?,
    };
    let Some(nulls) = array.logical_nulls().filter(|nulls| nulls.null_count() > 0) else {
        return Ok(present);
    };
    Ok(Box::new(move |row, out| {
        if nulls.is_valid(row) {
            return present(row, out);
        }
        out.extend(b"null");
        Ok(())
    }))
}

fn nested<'a>(field: &Field, array: &'a dyn Array, numbers: Numbers) -> Result<Append<'a>> {
    Ok(match array.data_type() {
        DataType::Struct(fields) => {
            record(fields, array.as_struct().columns(), Row::of(field.metadata()), numbers)?
        }
        DataType::FixedSizeList(item, size) => {
            let (size, item) = (*size as usize, member(item, array.as_fixed_size_list().values(), numbers)?);
            sequence(*b"[]", move |row| row * size..(row + 1) * size, item)
        }
        DataType::Map(..) => {
            let map = array.as_map();
            let values = member(&map.entries().fields()[1], map.values(), numbers)?;
            sequence(
                *b"{}",
                between(map.value_offsets()),
                entry(member(&map.entries().fields()[0], map.keys(), Numbers::Number)?, values),
            )
        }
        DataType::Union(fields, _) => {
            let union = array.as_union();
            let variant = |(id, field): (i8, &FieldRef)| Ok((id, member(field, union.child(id), numbers)?));
            let variants = fields.iter().map(variant).collect::<Result<Vec<_>>>()?;
            Box::new(move |row, out| {
                let mut chosen = variants.iter().filter(|(id, _)| *id == union.type_id(row));
                chosen.try_for_each(|(_, append)| append(union.value_offset(row), out))
            })
        }
        DataType::List(item) => {
            let list = array.as_list::<i32>();
            sequence(*b"[]", between(list.value_offsets()), member(item, list.values(), numbers)?)
        }
        other => return Err(Code::Unsupported.error(format!("{other} has no JSON form"))),
    })
}

fn between(offsets: &[i32]) -> impl Fn(usize) -> std::ops::Range<usize> {
    |row| offsets[row] as usize..offsets[row + 1] as usize
}

fn sequence<'a>(
    brackets: [u8; 2],
    items: impl Fn(usize) -> std::ops::Range<usize> + 'a,
    item: Append<'a>,
) -> Append<'a> {
    Box::new(move |row, out| {
        out.push(brackets[0]);
        for index in items(row) {
            item(index, out)?;
            out.push(b',');
        }
        out.pop_if(|last| *last == b',');
        out.push(brackets[1]);
        Ok(())
    })
}

fn string(text: &str, out: &mut Vec<u8>) {
    // A fold, unlike `any`, is vectorised.
    if text.bytes().fold(false, |found, byte| found | (byte < b' ') | (byte == b'"') | (byte == b'\\')) {
        let _ = serde_json::to_writer(out, text);
    } else {
        out.push(b'"');
        out.extend_from_slice(text.as_bytes());
        out.push(b'"');
    }
}

/// Copies a value that is JSON already, and quotes its numbers as those of a column are.
fn embed(mut json: &[u8], numbers: Numbers, out: &mut Vec<u8>) {
    let mut in_string = false;
    while let Some(first) = json.first() {
        let is_number = !in_string && matches!(first, b'-' | b'0'..=b'9');
        let length = match first {
            _ if is_number => json.iter().take_while(|byte| b"+-.eE0123456789".contains(byte)).count(),
            b'\\' => json.len().min(2),
            _ => 1,
        };
        let (token, rest) = json.split_at(length);
        let is_float = || token.iter().any(|byte| b".e".contains(byte));
        let prints_back = || {
            serde_json::from_slice::<f64>(token)
                .is_ok_and(|float| serde_json::to_vec(&float).is_ok_and(|text| text == token))
        };
        let bare = match numbers {
            _ if !is_number => true,
            Numbers::Auto => decimal_fits_a_double(token) || (is_float() && prints_back()),
            Numbers::String => is_float() && prints_back(),
            Numbers::Number => true,
        };
        out.extend((!bare).then_some(b'"').iter().chain(token).chain(&(!bare).then_some(b'"')));
        (json, in_string) = (rest, in_string != (*first == b'"'));
    }
}

fn quoted(append: Append<'_>) -> Append<'_> {
    Box::new(move |row, out| {
        out.push(b'"');
        append(row, out)?;
        out.push(b'"');
        Ok(())
    })
}

fn quoted_unless<'a>(append: Append<'a>, bare: impl Fn(&[u8]) -> bool + 'a) -> Append<'a> {
    Box::new(move |row, out| {
        let start = out.len();
        append(row, out)?;
        if !bare(&out[start..]) {
            out.insert(start, b'"');
            out.push(b'"');
        }
        Ok(())
    })
}

fn integer_fits_a_double(text: &[u8]) -> bool {
    const LIMIT: &[u8] = b"9007199254740992";
    let digits = text.strip_prefix(b"-").unwrap_or(text);
    (digits.len(), digits) <= (LIMIT.len(), LIMIT)
}

fn decimal_fits_a_double(text: &[u8]) -> bool {
    if text.len() <= 15 || !text.contains(&b'.') {
        return integer_fits_a_double(text);
    }
    let zero_after_point = text.iter().rev().take_while(|digit| **digit == b'0').count();
    let digits = text[..text.len() - zero_after_point].iter().filter(|byte| byte.is_ascii_digit());
    digits.skip_while(|digit| **digit == b'0').count() <= 15
}
