//! Universal Binary JSON, in which XGBoost saves by default. Numbers are big-endian.

use serde_json::{Map, Value};
use weir_core::Result;

use crate::model::corrupt;

const MAX_DEPTH: usize = 32;

pub(super) fn read(mut bytes: &[u8]) -> Result<Value> {
    tagged(&mut bytes, 0).ok_or_else(|| corrupt("its binary JSON is malformed or cut off"))
}

fn take<const N: usize>(bytes: &mut &[u8]) -> Option<[u8; N]> {
    bytes.split_off(..N)?.try_into().ok()
}

fn eat(bytes: &mut &[u8], mark: u8) -> bool {
    bytes.strip_prefix(&[mark]).map(|rest| *bytes = rest).is_some()
}

fn tagged(bytes: &mut &[u8], depth: usize) -> Option<Value> {
    value(*bytes.split_off_first()?, bytes, depth)
}

/// Nothing is longer than what is left.
fn length(bytes: &mut &[u8]) -> Option<usize> {
    bytes.first().filter(|tag| b"iUIlL".contains(tag))?;
    Some(tagged(bytes, 0)?.as_u64()? as usize).filter(|length| *length <= bytes.len())
}

fn text(bytes: &mut &[u8]) -> Option<String> {
    let length = length(bytes)?;
    String::from_utf8(bytes.split_off(..length)?.into()).ok()
}

fn value(tag: u8, bytes: &mut &[u8], depth: usize) -> Option<Value> {
    Some(match tag {
        b'Z' => Value::Null,
        b'T' | b'F' => (tag == b'T').into(),
        b'i' => i8::from_be_bytes(take(bytes)?).into(),
        b'U' => u8::from_be_bytes(take(bytes)?).into(),
        b'I' => i16::from_be_bytes(take(bytes)?).into(),
        b'l' => i32::from_be_bytes(take(bytes)?).into(),
        b'L' => i64::from_be_bytes(take(bytes)?).into(),
        b'd' => f64::from(f32::from_be_bytes(take(bytes)?)).into(),
        b'D' => f64::from_be_bytes(take(bytes)?).into(),
        b'S' => text(bytes)?.into(),
        b'[' if depth < MAX_DEPTH => {
            let common = if eat(bytes, b'$') {
                Some(*bytes.split_off_first().filter(|tag| b"iUIlLdD".contains(tag))?)
            } else {
                None
            };
            let (count, mut items) = (if eat(bytes, b'#') { Some(length(bytes)?) } else { None }, Vec::new());
            while count.map_or_else(|| !eat(bytes, b']'), |count| items.len() < count) {
                items.push(value(common.or_else(|| bytes.split_off_first().copied())?, bytes, depth + 1)?);
            }
            items.into()
        }
        b'{' if depth < MAX_DEPTH => {
            let mut members = Map::new();
            while !eat(bytes, b'}') {
                members.insert(text(bytes)?, tagged(bytes, depth + 1)?);
            }
            members.into()
        }
        _ => return None,
    })
}
