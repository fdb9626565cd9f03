//! Values as bytes, without loss, for the columns of a plan that have no static type. They are never stored.

use std::sync::Arc;

use chrono::{DateTime, Datelike, NaiveDate, NaiveTime, TimeDelta};

use super::{Decimal, Dict, Element, Names, Range, Set, Str, Value};
use crate::Result;
use crate::error::raise;

impl Value {
    pub fn pack(&self, out: &mut Vec<u8>) -> Result<()> {
        let mut tagged = |tag: u8, number: i64| {
            out.push(tag);
            out.extend(number.to_le_bytes());
        };
        match self {
            Self::None | Self::Absent | Self::Failed(_) => tagged(b'N', 0),
            Self::Bool(truth) => tagged(b'b', (*truth).into()),
            Self::Int(number) => tagged(b'i', *number),
            Self::Float(number) => tagged(b'f', number.to_bits() as i64),
            Self::Decimal(number) => {
                tagged(b'n', number.scale().into());
                out.extend(number.unscaled().to_le_bytes());
            }
            Self::Str(text) => pack_bytes(b's', text.as_bytes(), out),
            Self::Bytes(bytes) => pack_bytes(b'y', bytes, out),
            Self::Element(element) => pack_bytes(b'x', element.source().as_bytes(), out),
            Self::Date(day) => tagged(b'd', day.num_days_from_ce().into()),
            Self::DateTime(moment, utc) => {
                tagged(if *utc { b'Z' } else { b'T' }, moment.and_utc().timestamp_micros())
            }
            Self::Time(time) => tagged(b't', (*time - NaiveTime::MIN).num_microseconds().unwrap_or_default()),
            Self::Delta(length) => tagged(b'P', *length),
            Self::Range(range) => {
                [range.start, range.stop, range.step].into_iter().for_each(|part| tagged(b'r', part))
            }
            Self::List(items) => pack_all(b'[', items.len(), items.iter(), out)?,
            Self::Set(items) => pack_all(b'<', items.len(), items.iter(), out)?,
            Self::Dict(entries) => {
                pack_all(b'{', entries.len(), entries.iter().flat_map(<[_; 2]>::from), out)?
            }
            Self::Tuple(items, None) => pack_all(b'(', items.len(), items.iter(), out)?,
            Self::Tuple(items, Some(names)) => {
                pack_all(if names.is_row() { b'R' } else { b'F' }, items.len(), items.iter(), out)?;
                names.iter().for_each(|name| pack_bytes(b's', name.as_bytes(), out));
            }
            Self::Function(_) => return Err(raise!(Type, "a function can't be a part of a row")),
        }
        Ok(())
    }

    /// `None` if the bytes are not from [`Self::pack`].
    pub fn unpack(mut bytes: &[u8]) -> Option<Self> {
        next(&mut bytes)
    }
}

fn pack_bytes(tag: u8, bytes: &[u8], out: &mut Vec<u8>) {
    out.push(tag);
    out.extend((bytes.len() as i64).to_le_bytes());
    out.extend_from_slice(bytes);
}

fn pack_all<'a>(
    tag: u8,
    count: usize,
    mut items: impl Iterator<Item = &'a Value>,
    out: &mut Vec<u8>,
) -> Result<()> {
    out.push(tag);
    out.extend((count as i64).to_le_bytes());
    items.try_for_each(|item| item.pack(out))
}

fn head(bytes: &mut &[u8]) -> Option<(u8, i64)> {
    Some((*bytes.split_off_first()?, i64::from_le_bytes(bytes.split_off(..8)?.try_into().ok()?)))
}

fn next(bytes: &mut &[u8]) -> Option<Value> {
    let (tag, number) = head(bytes)?;
    let count = number as usize;
    let items = |bytes: &mut &[u8]| (0..count).map(|_| next(bytes)).collect::<Option<Vec<_>>>();
    let text =
        |bytes: &mut &[u8], length: usize| str::from_utf8(bytes.split_off(..length)?).ok().map(Str::from);
    Some(match tag {
        b'N' => Value::None,
        b'b' => Value::Bool(number != 0),
        b'i' => Value::Int(number),
        b'f' => Value::Float(f64::from_bits(number as u64)),
        b'n' => Decimal::new(i128::from_le_bytes(bytes.split_off(..16)?.try_into().ok()?), number as i32)
            .ok()?
            .into(),
        b's' => text(bytes, count)?.into(),
        b'y' => Value::Bytes(bytes.split_off(..count)?.into()),
        b'x' => Element::parse(&text(bytes, count)?).ok()?,
        b'd' => Value::Date(NaiveDate::from_num_days_from_ce_opt(number as i32)?),
        b'T' | b'Z' => Value::DateTime(DateTime::from_timestamp_micros(number)?.naive_utc(), tag == b'Z'),
        b't' => Value::Time(NaiveTime::MIN + TimeDelta::microseconds(number)),
        b'P' => Value::Delta(number),
        b'r' => Value::Range(Arc::new(Range { start: number, stop: head(bytes)?.1, step: head(bytes)?.1 })),
        b'[' => items(bytes)?.into(),
        b'<' => Set::from_iter(items(bytes)?).into(),
        b'{' => (0..count).map(|_| Some((next(bytes)?, next(bytes)?))).collect::<Option<Dict>>()?.into(),
        b'(' => Value::tuple(items(bytes)?, None),
        _ => {
            let fields = items(bytes)?;
            let names = (0..count).map(|_| head(bytes).and_then(|(_, length)| text(bytes, length as usize)));
            let names = names.collect::<Option<_>>()?;
            Value::tuple(
                fields,
                Some(if tag == b'R' { Names::of_row(names) } else { Names::of_tuple(names) }),
            )
        }
    })
}
