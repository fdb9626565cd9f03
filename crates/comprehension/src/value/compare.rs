//! Equality, order and hashing.

use std::cmp::Ordering;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use chrono::{DateTime, NaiveDate, NaiveDateTime};

use super::arithmetic::mismatch;
use super::{Decimal, Function, Value};
use crate::Result;
use crate::error::raise;
use crate::syntax::Comparison::{self, *};

/// An ISO 8601 date, or date and time. One with an offset becomes an instant.
pub fn parse_moment(text: &str) -> Option<Value> {
    if let Ok(day) = NaiveDate::parse_from_str(text, "%Y-%m-%d") {
        return Some(Value::Date(day));
    }
    let text = text.replacen(' ', "T", 1);
    ["%Y-%m-%dT%H:%M:%S%.f", "%Y-%m-%dT%H:%M"].into_iter().find_map(|pattern| {
        let instant = || DateTime::parse_from_str(&text, &format!("{pattern}%#z")).ok();
        let local =
            NaiveDateTime::parse_from_str(&text, pattern).ok().map(|moment| Value::DateTime(moment, false));
        local.or_else(|| Some(Value::DateTime(instant()?.naive_utc(), true)))
    })
}

/// Exact, also where the integer has no float.
fn integer_against(integer: i64, float: f64) -> Option<Ordering> {
    let rough = (integer as f64).partial_cmp(&float)?;
    Some(rough.then_with(|| i128::from(integer).cmp(&(float as i128))))
}

impl Value {
    pub fn as_moment(&self) -> Option<NaiveDateTime> {
        match self {
            Self::Date(day) => Some((*day).into()),
            Self::DateTime(moment, _) => Some(*moment),
            _ => None,
        }
    }

    /// The order of two plain values. The outer `None` says that their kinds differ, and the inner that one is NaN.
    fn scalar_order(&self, other: &Self) -> Option<Option<Ordering>> {
        use Value::*;
        Some(Some(match (self, other) {
            (Int(a), Int(b)) | (Delta(a), Delta(b)) => a.cmp(b),
            (Str(a), Str(b)) => a.cmp(b),
            (Float(a), Float(b)) => return Some(a.partial_cmp(b)),
            (Int(_) | Bool(_), Float(b)) => return Some(integer_against(self.as_int()?, *b)),
            // The float counts as the decimal that it prints as, so that a column's 0.05 equals 0.05.
            (Decimal(a), Float(b)) => match a.to_float().partial_cmp(b) {
                Some(Ordering::Equal) => {
                    self::Decimal::of_float(*b).map_or(Ordering::Equal, |b| a.compare(b))
                }
                order => return Some(order),
            },
            (Float(_), Int(_) | Bool(_) | Decimal(_)) => {
                return Some(other.scalar_order(self)?.map(Ordering::reverse));
            }
            (Int(_) | Bool(_) | Decimal(_), _) => self.as_decimal()?.compare(other.as_decimal()?),
            (Date(_) | DateTime(..), _) => self.as_moment()?.cmp(&other.as_moment()?),
            (Time(a), Time(b)) => a.cmp(b),
            (Bytes(a), Bytes(b)) => a.cmp(b),
            _ => return Option::None,
        }))
    }

    /// `None` where neither is less, as with NaN.
    pub(crate) fn order(&self, other: &Self) -> Result<Option<Ordering>> {
        match (self, other) {
            (Self::List(a), Self::List(b)) | (Self::Tuple(a, _), Self::Tuple(b, _)) => a
                .iter()
                .zip(b.iter())
                .find(|(a, b)| a != b)
                .map_or(Ok(Some(a.len().cmp(&b.len()))), |(a, b)| a.order(b)),
            (Self::Set(a), Self::Set(b)) => {
                Ok((a.is_subset(b) || a.is_superset(b)).then(|| a.len().cmp(&b.len())))
            }
            _ => self.scalar_order(other).ok_or_else(|| mismatch("ordering", self, other)),
        }
    }

    /// A text beside a date is read as one, since JSON parameters have no dates.
    pub(crate) fn beside(&self, other: &Self) -> Option<Self> {
        match (self, other) {
            (Self::Str(text), Self::Date(_) | Self::DateTime(..)) => parse_moment(text),
            _ => None,
        }
    }

    /// `==`, which unlike the equality of keys holds no NaN equal.
    pub(crate) fn equals(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Float(a), Self::Float(b)) => a == b,
            (Self::Str(_), Self::Date(_) | Self::DateTime(..)) => self.beside(other).as_ref() == Some(other),
            (Self::Date(_) | Self::DateTime(..), Self::Str(_)) => other.equals(self),
            _ => self == other,
        }
    }

    pub(crate) fn compare(&self, test: Comparison, other: &Self) -> Result<bool> {
        let order = || {
            self.beside(other).as_ref().unwrap_or(self).order(other.beside(self).as_ref().unwrap_or(other))
        };
        Ok(match test {
            Equal | NotEqual => self.equals(other) == (test == Equal),
            Is | IsNot => (self.type_name() == other.type_name() && self == other) == (test == Is),
            In | NotIn => other.contains(self)? == (test == In),
            Less => order()?.is_some_and(Ordering::is_lt),
            LessOrEqual => order()?.is_some_and(Ordering::is_le),
            Greater => order()?.is_some_and(Ordering::is_gt),
            GreaterOrEqual => order()?.is_some_and(Ordering::is_ge),
        })
    }

    /// As a key of a dict or an item of a set.
    pub(crate) fn hashable(self) -> Result<Self> {
        fn is_hashable(value: &Value) -> bool {
            match value {
                Value::List(_) | Value::Dict(_) => false,
                Value::Tuple(items, names) => {
                    names.as_ref().is_some_and(|n| n.is_row()) || items.iter().all(is_hashable)
                }
                _ => true,
            }
        }
        if is_hashable(&self) {
            return Ok(self);
        }
        Err(raise!(Type, "{} is not hashable", self.described())
            .with_hint("turn a list into a key with tuple(x)"))
    }
}

/// The equality of keys and items.
impl PartialEq for Value {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::None, Self::None) => true,
            (Self::Str(a), Self::Str(b)) => a == b,
            (Self::Float(a), Self::Float(b)) => a == b || (a.is_nan() && b.is_nan()),
            (Self::List(a), Self::List(b)) | (Self::Tuple(a, _), Self::Tuple(b, _)) => a[..] == b[..],
            (Self::Dict(a), Self::Dict(b)) => ***a == ***b,
            (Self::Set(a), Self::Set(b)) => ***a == ***b,
            (Self::Range(a), Self::Range(b)) => a == b,
            (Self::Element(a), Self::Element(b)) => a.source() == b.source(),
            (Self::Function(Function::Builtin(a)), Self::Function(Function::Builtin(b))) => a.name == b.name,
            (Self::Function(Function::Closure(a)), Self::Function(Function::Closure(b))) => Arc::ptr_eq(a, b),
            _ => self.scalar_order(other) == Some(Some(Ordering::Equal)),
        }
    }
}

impl Eq for Value {}

impl Hash for Value {
    fn hash<H: Hasher>(&self, state: &mut H) {
        match self {
            Self::Str(text) => text.hash(state),
            Self::Int(number) | Self::Delta(number) => number.hash(state),
            Self::Float(_) | Self::Decimal(_) | Self::Bool(_) => match (self.whole(), self.as_float()) {
                (Some(whole), _) => whole.hash(state),
                (_, float) => float.filter(|float| !float.is_nan()).map(f64::to_bits).hash(state),
            },
            Self::Date(_) | Self::DateTime(..) => self.as_moment().hash(state),
            Self::List(items) | Self::Tuple(items, _) => items.hash(state),
            Self::None => {}
            other => other.key().hash(state),
        }
    }
}
