//! Rows as JSON objects.

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::datatypes::{DataType, Fields};
use weir_core::{Result, types};

use super::Numbers;
use super::scalar::{Append, Scalar, scalar};

/// Each row as an object between `before` and `after`.
pub(super) fn objects(batch: &RecordBatch, numbers: Numbers, before: &[u8], after: &[u8]) -> Result<Vec<u8>> {
    let columns = unwrapped(batch.columns())?;
    let object = object(batch.schema_ref().fields(), &columns, numbers)?;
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

fn object<'a>(fields: &Fields, columns: &'a [ArrayRef], numbers: Numbers) -> Result<Append<'a>> {
    let mut members = Vec::new();
    for (field, column) in fields.iter().zip(columns) {
        let mut key = if members.is_empty() { vec![] } else { vec![b','] };
        string(field.name(), &mut key);
        key.push(b':');
        members.push((key, field.clone(), value(column, numbers)?));
    }
    Ok(Box::new(move |row, out| {
        out.push(b'{');
        for (key, field, value) in &members {
            out.extend_from_slice(key);
            value(row, out).map_err(|error| error.within(format!("column {}", field.name())))?;
        }
        out.push(b'}');
        Ok(())
    }))
}

pub(super) fn value(array: &dyn Array, numbers: Numbers) -> Result<Append<'_>> {
    let exact = |append, fits: fn(&[u8]) -> bool| match numbers {
        Numbers::Auto => quoted_unless(append, fits),
        Numbers::String => quoted(append),
        Numbers::Number => append,
    };
    let present: Append = match scalar(array)? {
        Scalar::Text(text) => Box::new(move |row, out| {
            string(text(row), out);
            Ok(())
        }),
        Scalar::Boolean(append) => append,
        Scalar::Integer(append) => exact(append, integer_fits_a_double),
        Scalar::Decimal(append) => exact(append, decimal_fits_a_double),
        Scalar::Float(append) => quoted_unless(append, |text| text.last().is_some_and(u8::is_ascii_digit)),
        Scalar::Token(append) => quoted(append),
        Scalar::Nested => nested(array, numbers)?,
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

fn nested(array: &dyn Array, numbers: Numbers) -> Result<Append<'_>> {
    Ok(match array.data_type() {
        DataType::Struct(fields) => object(fields, array.as_struct().columns(), numbers)?,
        DataType::FixedSizeList(_, size) => {
            let (size, item) = (*size as usize, value(array.as_fixed_size_list().values(), numbers)?);
            sequence(*b"[]", move |row| row * size..(row + 1) * size, item)
        }
        DataType::Map(..) => {
            let map = array.as_map();
            let (keys, values) = (value(map.keys(), Numbers::Number)?, value(map.values(), numbers)?);
            let entry = move |index, out: &mut Vec<u8>| {
                let mut key = Vec::new();
                keys(index, &mut key)?;
                if key.starts_with(b"\"") {
                    out.extend(key)
                } else {
                    string(&String::from_utf8_lossy(&key), out)
                }
                out.push(b':');
                values(index, out)
            };
            sequence(*b"{}", between(map.value_offsets()), Box::new(entry))
        }
        DataType::Union(fields, _) => {
            let union = array.as_union();
            let variant = |(id, _)| Ok((id, value(union.child(id), numbers)?));
            let variants = fields.iter().map(variant).collect::<Result<Vec<_>>>()?;
            Box::new(move |row, out| {
                let mut chosen = variants.iter().filter(|(id, _)| *id == union.type_id(row));
                chosen.try_for_each(|(_, append)| append(union.value_offset(row), out))
            })
        }
        _ => {
            let unsupported =
                || weir_core::Code::Unsupported.error(format!("{} has no JSON form", array.data_type()));
            let list = array.as_list_opt::<i32>().ok_or_else(unsupported)?;
            sequence(*b"[]", between(list.value_offsets()), value(list.values(), numbers)?)
        }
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
