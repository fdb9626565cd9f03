//! Values as bytes that are equal, and sort, as the values do. They let a plan join, group and sort dynamic values.

use super::{Decimal, Value};

const END: u8 = 0;
const NONE: u8 = u8::MAX;

impl Value {
    /// A number's value, if that is an integer of 64 bits.
    pub fn whole(&self) -> Option<i64> {
        match self {
            Self::Float(number) if number.fract() == 0.0 => i64::try_from(*number as i128).ok(),
            Self::Decimal(number) => match number.split(number.scale().into()) {
                (whole, 0) => i64::try_from(whole).ok(),
                _ => None,
            },
            other => other.as_int(),
        }
    }

    pub(crate) fn key(&self) -> Vec<u8> {
        let mut key = Vec::new();
        self.write_key(&mut key);
        key
    }

    /// None sorts last, as in SQL.
    pub fn write_key(&self, out: &mut Vec<u8>) {
        match self {
            Self::Bool(_) | Self::Int(_) | Self::Float(_) | Self::Decimal(_) => {
                // The nearest float, and then how far the number is from it.
                let near = self.as_float().unwrap_or_default();
                let rest = match (self.whole(), self) {
                    (Some(whole), _) => (i128::from(whole) - near as i128) as f64,
                    (_, Self::Decimal(exact)) => distance(*exact, near).unwrap_or_default(),
                    _ => 0.0,
                };
                out.push(1);
                write_float(near, out);
                write_float(rest, out);
            }
            Self::Str(text) => write_bytes(2, text.as_bytes(), out),
            Self::Bytes(bytes) => write_bytes(3, bytes, out),
            Self::Date(_) | Self::DateTime(..) => {
                write_integer(
                    4,
                    self.as_moment().map_or(0, |moment| moment.and_utc().timestamp_micros()),
                    out,
                );
            }
            Self::Delta(length) => write_integer(5, *length, out),
            Self::Time(time) => write_bytes(6, time.to_string().as_bytes(), out),
            Self::List(items) | Self::Tuple(items, _) => {
                out.push(if let Self::List(_) = self { 7 } else { 8 });
                items.iter().for_each(|item| item.write_key(out));
                out.push(END);
            }
            Self::Set(items) => write_unordered(9, items.iter().map(Self::key), out),
            Self::Dict(entries) => {
                write_unordered(
                    10,
                    entries.iter().map(|(key, value)| [key.key(), value.key()].concat()),
                    out,
                );
            }
            Self::Range(_) | Self::Element(_) | Self::Function(_) => {
                write_bytes(11, self.to_string().as_bytes(), out)
            }
            Self::None | Self::Absent | Self::Failed(_) => out.push(NONE),
        }
    }
}

fn distance(exact: Decimal, near: f64) -> Option<f64> {
    let (exact, near, scale) = exact.aligned(Decimal::of_float(near)?).ok()?;
    Some(Decimal::new(exact - near, scale).ok()?.to_float())
}

fn write_float(number: f64, out: &mut Vec<u8>) {
    let bits = if number.is_nan() { f64::NAN.abs() } else { number + 0.0 }.to_bits();
    out.extend(if bits >> 63 == 1 { !bits } else { bits | 1 << 63 }.to_be_bytes());
}

fn write_integer(kind: u8, number: i64, out: &mut Vec<u8>) {
    out.push(kind);
    out.extend((number ^ i64::MIN).to_be_bytes());
}

fn write_bytes(kind: u8, bytes: &[u8], out: &mut Vec<u8>) {
    out.push(kind);
    for piece in bytes.split_inclusive(|byte| *byte == END) {
        out.extend(piece);
        out.extend(piece.ends_with(&[END]).then_some(1));
    }
    out.extend([END, END]);
}

fn write_unordered(kind: u8, keys: impl Iterator<Item = Vec<u8>>, out: &mut Vec<u8>) {
    let mut keys: Vec<_> = keys.collect();
    keys.sort_unstable();
    out.push(kind);
    out.extend(keys.concat());
    out.push(END);
}
