//! Reaching into values: items, slices, fields and iteration.

use std::sync::Arc;

use chrono::{Datelike, Timelike};

use super::arithmetic::DAY;
use super::{Demand, Element, Function, Str, Value};
use crate::error::{overflow, raise};
use crate::eval::MAX_RANGE;
use crate::{Error, Exception, Result};

#[derive(Debug, PartialEq)]
pub struct Range {
    pub start: i64,
    pub stop: i64,
    pub step: i64,
}

impl Range {
    pub fn length(&self) -> usize {
        let span = (i128::from(self.stop) - i128::from(self.start)) * i128::from(self.step.signum());
        (span.max(0) as u128).div_ceil(self.step.unsigned_abs().into()).min(i64::MAX as u128) as usize
    }

    fn at(&self, position: usize) -> Value {
        Value::Int(self.start.wrapping_add(self.step.wrapping_mul(position as i64)))
    }
}

/// The items of a value, in order.
pub struct Items {
    source: Value,
    /// For a text, in bytes.
    position: usize,
}

impl Iterator for Items {
    type Item = Value;

    #[inline]
    fn next(&mut self) -> Option<Value> {
        let position = self.position;
        self.position += 1;
        match &self.source {
            Value::List(items) | Value::Tuple(items, _) => items.get(position).cloned(),
            Value::Range(range) => {
                let item = i128::from(range.start) + i128::from(range.step) * position as i128;
                let inside = if range.step > 0 { item < range.stop.into() } else { item > range.stop.into() };
                inside.then_some(Value::Int(item as i64))
            }
            Value::Dict(entries) => entries.get_index(position).map(|(key, _)| key.clone()),
            Value::Set(items) => items.get_index(position).cloned(),
            Value::Element(element) => element.children.get(position).cloned(),
            Value::Bytes(bytes) => bytes.get(position).map(|byte| Value::Int((*byte).into())),
            Value::Str(text) => {
                let letter = text.get(position..)?.chars().next()?;
                self.position = position + letter.len_utf8();
                Some(Value::Str(letter.into()))
            }
            _ => None,
        }
    }
}

impl Value {
    pub fn length(&self) -> Option<usize> {
        Some(match self {
            Self::Str(text) => text.chars().count(),
            Self::Bytes(bytes) => bytes.len(),
            Self::List(items) | Self::Tuple(items, _) => items.len(),
            Self::Dict(entries) => entries.len(),
            Self::Set(items) => items.len(),
            Self::Range(range) => range.length(),
            Self::Element(element) => element.children.len(),
            _ => return None,
        })
    }

    pub fn items(&self) -> Result<Items> {
        match self.length() {
            None => Err(raise!(Type, "{} is not iterable", self.described())
                .with_hint("a for needs a list or a table")),
            Some(length) if length > MAX_RANGE => Err(raise!(
                TooLarge,
                "{self} has more than the {MAX_RANGE} items that a query may go through"
            )),
            Some(_) => Ok(Items { source: self.clone(), position: 0 }),
        }
    }

    /// A sequence of the same kind.
    pub(crate) fn with_items(&self, items: Vec<Self>) -> Self {
        if let Self::Tuple(..) = self { Self::tuple(items, None) } else { items.into() }
    }

    /// The keys and values of a dict, a row or a named tuple.
    pub fn entries(&self) -> Option<Vec<(Self, Self)>> {
        Some(match self {
            Self::Dict(entries) => entries.iter().map(|(key, value)| (key.clone(), value.clone())).collect(),
            Self::Tuple(items, Some(names)) => {
                names.iter().cloned().map(Self::Str).zip(items.iter().cloned()).collect()
            }
            _ => return None,
        })
    }

    #[inline]
    pub(crate) fn field(&self, name: &Str) -> Option<&Self> {
        // Comparing a few keys is quicker than hashing one.
        const FEW: usize = 8;
        match self {
            Self::Dict(entries) if entries.len() <= FEW => entries
                .iter()
                .find(|(key, _)| matches!(key, Self::Str(key) if key == name))
                .map(|(_, value)| value),
            Self::Dict(entries) => entries.get(&Self::Str(name.clone())),
            Self::Tuple(items, Some(names)) => items.get(names.position(name)?),
            _ => None,
        }
    }

    /// A field, as paths and patterns see it: in a row, NULL stands for a missing key.
    pub(crate) fn member(&self, name: &Str) -> Option<&Self> {
        self.field(name).filter(|value| !(value.is_none() && self.is_row()))
    }

    pub(crate) fn is_row(&self) -> bool {
        matches!(self, Self::Tuple(_, Some(names)) if names.is_row())
    }

    /// What a text holds, if that is a JSON object or array, or XML.
    pub(crate) fn document(&self, demand: &Demand) -> Option<Self> {
        let Self::Str(text) = self else { return None };
        match text.trim_ascii_start().bytes().next()? {
            b'{' | b'[' => Self::from_json(text, demand).ok(),
            b'<' => Element::parse(text).ok(),
            _ => None,
        }
    }

    pub(crate) fn contains(&self, item: &Self) -> Result<bool> {
        Ok(match (self, item) {
            (Self::Str(text), Self::Str(part)) => text.contains(part.as_str()),
            (Self::Str(_), _) => {
                return Err(raise!(Type, "only text can be in a text, not {}", item.described()));
            }
            (Self::Dict(entries), _) => entries.contains_key(item),
            (Self::Set(items), Self::Date(_) | Self::DateTime(..)) => {
                items.contains(item) || items.contains(&Self::from(item.to_string()))
            }
            (Self::Set(items), _) => items.contains(item),
            (_, Self::Str(name)) if self.is_row() => self.member(name).is_some(),
            (Self::Range(range), _) => item.whole().is_some_and(|number| {
                let (distance, step) = (i128::from(number) - i128::from(range.start), i128::from(range.step));
                distance % step == 0 && (0..range.length() as i128).contains(&(distance / step))
            }),
            (Self::List(items) | Self::Tuple(items, _), _) => items.iter().any(|known| known.equals(item)),
            _ => self.items()?.any(|known| known == *item),
        })
    }

    pub(crate) fn index(&self, key: &Self) -> Result<Self> {
        let missing = || self.no_field(Exception::Key, key);
        match (self, key) {
            (Self::Dict(_) | Self::Tuple(_, Some(_)), Self::Str(name)) => {
                return self.field(name).cloned().ok_or_else(missing);
            }
            (Self::Dict(entries), _) => return entries.get(key).cloned().ok_or_else(missing),
            (Self::Str(_), Self::Str(_)) if let Some(document) = self.document(&Demand::All) => {
                return document.index(key);
            }
            _ => {}
        }
        let length = self.length().filter(|_| !matches!(self, Self::Set(_)));
        let (Some(length), Some(index)) = (length, key.as_int()) else {
            let error = raise!(Type, "{} can't be indexed by {}", self.described(), key.described());
            return Err(self.advise(error));
        };
        let position = usize::try_from(if index < 0 { index + length as i64 } else { index }).ok();
        let item = position.filter(|position| *position < length).and_then(|position| match self {
            Self::Range(range) => Some(range.at(position)),
            Self::Str(text) => text.chars().nth(position).map(|letter| Self::Str(letter.into())),
            _ => Items { source: self.clone(), position }.next(),
        });
        item.ok_or_else(|| raise!(Index, "the index {index} is out of range for {}", self.described()))
    }

    pub(crate) fn slice(&self, bounds: [&Self; 3]) -> Result<Self> {
        let number = |bound: &Self| match bound {
            Self::None => Ok(None),
            other => other
                .as_int()
                .map(Some)
                .ok_or_else(|| raise!(Type, "a slice can't end at {}", other.described())),
        };
        let (start, stop, step) = (number(bounds[0])?, number(bounds[1])?, number(bounds[2])?.unwrap_or(1));
        if step == 0 {
            return Err(raise!(Value, "a slice's step can't be zero"));
        }
        let length = self.length().unwrap_or_default() as i64;
        let (low, high) = if step > 0 { (0, length) } else { (-1, length - 1) };
        let place = |index: i64| if index < 0 { index + length } else { index }.clamp(low, high);
        let (first, last) = if step > 0 { (low, high) } else { (high, low) };
        let chosen = Range { start: start.map_or(first, place), stop: stop.map_or(last, place), step };
        let positions = (0..chosen.length() as i64).map(|count| (chosen.start + count * step) as usize);
        Ok(match self {
            Self::List(items) | Self::Tuple(items, _) => {
                self.with_items(positions.map(|at| items[at].clone()).collect())
            }
            Self::Str(text) if step == 1 && text.is_ascii() => {
                text[chosen.start as usize..][..chosen.length()].into()
            }
            Self::Str(text) if step > 0 => {
                let letters = text.chars().skip(chosen.start as usize).step_by(step as usize);
                letters.take(chosen.length()).collect::<Str>().into()
            }
            Self::Str(text) => {
                let letters = text.chars().rev().skip((high - chosen.start) as usize);
                letters.step_by(step.unsigned_abs() as usize).take(chosen.length()).collect::<Str>().into()
            }
            Self::Bytes(bytes) => Self::Bytes(positions.map(|at| bytes[at]).collect()),
            Self::Range(range) => {
                let at = |position: i64| range.step.checked_mul(position)?.checked_add(range.start);
                let parts = at(chosen.start).zip(at(chosen.stop)).zip(range.step.checked_mul(step));
                let ((start, stop), step) = parts.ok_or_else(overflow)?;
                Self::Range(Arc::new(Range { start, stop, step }))
            }
            _ => return Err(self.advise(raise!(Type, "{} can't be sliced", self.described()))),
        })
    }

    pub(crate) fn attribute(&self, name: &Str) -> Result<Self> {
        if let Some(value) = self.field(name) {
            return Ok(value.clone());
        }
        let number = |part: u32| Self::Int(part.into());
        let time = if let Self::DateTime(moment, _) = self { Some(moment.time()) } else { None };
        let time = if let Self::Time(time) = self { Some(*time) } else { time };
        let found = match (self, name.as_str()) {
            (Self::Str(_), _) if let Some(document) = self.document(&Demand::All) => {
                return document.attribute(name);
            }
            (Self::Element(element), _) => element.attribute(name),
            (Self::Delta(length), "days") => Some(length.div_euclid(DAY).into()),
            (Self::Delta(length), "seconds") => Some((length.rem_euclid(DAY) / 1_000_000).into()),
            (Self::Delta(length), "microseconds") => Some(length.rem_euclid(1_000_000).into()),
            (Self::Function(Function::Builtin(builtin)), "__name__") => Some(builtin.name.into()),
            (_, "year") => self.as_moment().map(|moment| Self::Int(moment.year().into())),
            (_, "month") => self.as_moment().map(|moment| number(moment.month())),
            (_, "day") => self.as_moment().map(|moment| number(moment.day())),
            (_, "hour") => time.map(|time| number(time.hour())),
            (_, "minute") => time.map(|time| number(time.minute())),
            (_, "second") => time.map(|time| number(time.second())),
            (_, "microsecond") => time.map(|time| number(time.nanosecond() / 1000)),
            _ => None,
        };
        found.ok_or_else(|| self.no_field(Exception::Attribute, &Self::Str(name.clone())))
    }

    fn no_field(&self, exception: Exception, key: &Self) -> Error {
        let error = self.advise(exception.error(format!("{} has no {}", self.described(), key.brief())));
        let text = |key: &Self| if let Self::Str(text) = key { Some(text.clone()) } else { None };
        match (self, key) {
            (Self::Dict(entries), Self::Str(name)) => {
                error.suggest(name, entries.keys().take(100).filter_map(text))
            }
            (Self::Tuple(_, Some(names)), Self::Str(name)) => error.suggest(name, names.iter().cloned()),
            _ => error,
        }
    }

    /// Adds the hint for the usual reason that this value is not what was expected.
    pub(crate) fn advise(&self, error: Error) -> Error {
        error.with_hint(match self {
            Self::None => "test for None first, as in (x.name if x else None)",
            Self::List(_) => "go through a list with for; after group by, each other variable is a list",
            Self::Dict(_) => "use .get(key) for a key that may be missing",
            _ => "catch bad data with try ... except ...",
        })
    }
}
