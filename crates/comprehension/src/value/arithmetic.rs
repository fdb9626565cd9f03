//! Python's operators. Integers have 64 bits, and overflow is an error.

use chrono::TimeDelta;

use super::{Decimal, Set, Value, format};
use crate::error::{overflow, raise};
use crate::eval::Meter;
use crate::syntax::Operator::{self, *};
use crate::{Error, Result};

pub(crate) const DAY: i64 = 86_400_000_000;

/// `None` for a divisor of zero, and on overflow.
#[inline]
pub fn floor_divide(left: i64, right: i64) -> Option<i64> {
    Some(left.checked_div(right)? - i64::from(left % right != 0 && (left < 0) != (right < 0)))
}

/// The remainder has the divisor's sign. `None` for a divisor of zero.
#[inline]
pub fn floor_modulo(left: i64, right: i64) -> Option<i64> {
    let rest = (right != 0).then(|| left.wrapping_rem(right))?;
    Some(if rest != 0 && (rest < 0) != (right < 0) { rest + right } else { rest })
}

impl Value {
    /// `+` on numbers and times.
    pub fn plus(&self, other: &Self) -> Result<Self> {
        scalars(Add, self, other)
    }

    pub fn as_int(&self) -> Option<i64> {
        match self {
            Self::Int(number) => Some(*number),
            Self::Bool(truth) => Some((*truth).into()),
            _ => None,
        }
    }

    pub fn as_decimal(&self) -> Option<Decimal> {
        if let Self::Decimal(number) = self { Some(*number) } else { self.as_int().map(Decimal::from) }
    }

    pub fn as_float(&self) -> Option<f64> {
        match self {
            Self::Float(number) => Some(*number),
            Self::Decimal(number) => Some(number.to_float()),
            other => other.as_int().map(|number| number as f64),
        }
    }
}

pub(crate) fn negate(value: &Value) -> Result<Value> {
    match value {
        Value::Float(number) => Ok(Value::Float(-number)),
        Value::Decimal(number) => Decimal::new(-number.unscaled(), number.scale().into()).map(Value::from),
        Value::Delta(length) => length.checked_neg().map(Value::Delta).ok_or_else(overflow),
        other => {
            let number =
                other.as_int().ok_or_else(|| raise!(Type, "- does not apply to {}", other.described()))?;
            number.checked_neg().map(Value::Int).ok_or_else(overflow)
        }
    }
}

pub(crate) fn binary(operator: Operator, left: &Value, right: &Value, meter: &mut Meter) -> Result<Value> {
    let is_sequence = |value: &Value| {
        matches!(value, Value::Str(_) | Value::List(_) | Value::Tuple(..) | Value::Dict(_) | Value::Set(_))
    };
    if (is_sequence(left) || is_sequence(right))
        && let Some(result) = sequences(operator, left, right, meter)?
    {
        return Ok(result);
    }
    scalars(operator, left, right)
}

fn scalars(operator: Operator, left: &Value, right: &Value) -> Result<Value> {
    let outcome = if let (Some(a), Some(b)) = (left.as_int(), right.as_int()) {
        match (left, right, operator) {
            (Value::Bool(_), Value::Bool(_), BitAnd | BitOr | BitXor) => {
                integers(operator, a, b).map(|bit| bit.map(|bit| bit.is_true().into()))
            }
            _ => integers(operator, a, b),
        }
    } else if let (Some(a), Some(b), false) =
        (left.as_decimal(), right.as_decimal(), matches!(operator, Divide | Power))
    {
        decimals(operator, a, b)
    } else if let (Some(a), Some(b)) = (left.as_float(), right.as_float()) {
        floats(operator, a, b)
    } else {
        times(operator, left, right)
    };
    let symbol = operator.symbol();
    match outcome {
        Ok(Some(result)) => Ok(result),
        Ok(None) => Err(mismatch(symbol, left, right)),
        Err(mut error) => {
            error.0.message += &format!(", in {} {symbol} {}", left.brief(), right.brief());
            Err(error)
        }
    }
}

pub(super) fn mismatch(symbol: &str, left: &Value, right: &Value) -> Error {
    let error = raise!(Type, "{symbol} does not apply to {} and {}", left.described(), right.described());
    error.with_hint(match (left, right) {
        (Value::None, _) | (_, Value::None) => "test for None first, or give a default with (x or 0)",
        (Value::List(_), _) | (_, Value::List(_)) => {
            "a list needs sum, len or a for; after group by, each other variable is one"
        }
        _ => "convert one of them, with str, int or float",
    })
}

fn by_zero() -> Error {
    raise!(ZeroDivision, "division by zero")
}

fn integers(operator: Operator, a: i64, b: i64) -> Result<Option<Value>> {
    let result = match operator {
        Add => a.checked_add(b),
        Subtract => a.checked_sub(b),
        Multiply => a.checked_mul(b),
        Divide => return floats(operator, a as f64, b as f64),
        Power if b < 0 => return floats(operator, a as f64, b as f64),
        FloorDivide | Modulo if b == 0 => return Err(by_zero()),
        FloorDivide => floor_divide(a, b),
        Modulo => floor_modulo(a, b),
        // Past 64, only whether the exponent is odd matters to a base that does not overflow.
        Power => a.checked_pow(b.min(64 + b % 2) as u32),
        BitAnd => Some(a & b),
        BitOr => Some(a | b),
        BitXor => Some(a ^ b),
        ShiftLeft | ShiftRight if b < 0 => return Err(raise!(Value, "the shift is negative")),
        ShiftLeft => i64::try_from(i128::from(a) << b.min(64)).ok(),
        ShiftRight => Some(a >> b.min(63)),
    };
    result
        .map(|number| Some(Value::Int(number)))
        .ok_or_else(|| raise!(Overflow, "the integer does not fit in 64 bits"))
}

/// As in Python, `//` and `%` on decimals cut toward zero.
fn decimals(operator: Operator, a: Decimal, b: Decimal) -> Result<Option<Value>> {
    let (unscaled, scale) = if operator == Multiply {
        (a.unscaled().checked_mul(b.unscaled()), i32::from(a.scale()) + i32::from(b.scale()))
    } else {
        let (a, b, scale) = a.aligned(b)?;
        match operator {
            Add => (a.checked_add(b), scale),
            Subtract => (a.checked_sub(b), scale),
            FloorDivide | Modulo if b == 0 => return Err(by_zero()),
            FloorDivide => (a.checked_div(b), 0),
            Modulo => (a.checked_rem(b), scale),
            _ => return Ok(None),
        }
    };
    Ok(Some(Decimal::new(unscaled.ok_or_else(overflow)?, scale)?.into()))
}

fn floats(operator: Operator, a: f64, b: f64) -> Result<Option<Value>> {
    let wraps = || a % b != 0.0 && (a % b < 0.0) != (b < 0.0);
    Ok(Some(Value::Float(match operator {
        Add => a + b,
        Subtract => a - b,
        Multiply => a * b,
        Divide | FloorDivide | Modulo if b == 0.0 => return Err(by_zero()),
        Divide => a / b,
        FloorDivide => ((a - a % b) / b - f64::from(wraps())).round(),
        Modulo if wraps() => a % b + b,
        Modulo => (a % b).copysign(b),
        Power if a == 0.0 && b < 0.0 => return Err(by_zero()),
        Power => match a.powf(b) {
            result if result.is_finite() || !a.is_finite() || !b.is_finite() => result,
            result if result.is_nan() => return Err(raise!(Value, "the result is not a real number")),
            _ => return Err(overflow()),
        },
        _ => return Ok(None),
    })))
}

fn sequences(operator: Operator, left: &Value, right: &Value, meter: &mut Meter) -> Result<Option<Value>> {
    use Value::{Dict, List, Str, Tuple};
    if operator == Multiply {
        let Some((sequence, count)) = right.as_int().map(|n| (left, n)).or(left.as_int().map(|n| (right, n)))
        else {
            return Ok(None);
        };
        let count = if sequence.is_true() { count.max(0) as usize } else { 0 };
        return Ok(Some(match sequence {
            Str(text) => {
                meter.expect(text.len().saturating_mul(count)).map(|()| text.repeat(count).into())?
            }
            List(items) | Tuple(items, _) => {
                meter.expect(items.iter().map(Value::weight).sum::<usize>().saturating_mul(count))?;
                sequence.with_items(items.iter().cycle().take(items.len() * count).cloned().collect())
            }
            _ => return Ok(None),
        }));
    }
    meter.expect(left.weight().saturating_add(right.weight()))?;
    Ok(Some(match (left, operator, right) {
        (Str(a), Add, Str(b)) => {
            let mut text = a.clone();
            text.push_str(b);
            text.into()
        }
        (Str(template), Modulo, values) => format::percent(template, values, meter)?.into(),
        (List(a), Add, List(b)) | (Tuple(a, _), Add, Tuple(b, _)) => {
            left.with_items([&a[..], &b[..]].concat())
        }
        (Dict(a), BitOr, Dict(b)) => a
            .iter()
            .chain(b.iter())
            .map(|(key, value)| (key.clone(), value.clone()))
            .collect::<super::Dict>()
            .into(),
        (Value::Set(a), _, Value::Set(b)) => {
            let (a, b): (&Set, &Set) = (a, b);
            match operator {
                BitOr => a | b,
                BitAnd => a & b,
                BitXor => a ^ b,
                Subtract => a - b,
                _ => return Ok(None),
            }
            .into()
        }
        _ => return Ok(None),
    }))
}

fn times(operator: Operator, left: &Value, right: &Value) -> Result<Option<Value>> {
    use Value::{Date, DateTime, Delta};
    let signed = |length: i64| if operator == Add { length } else { length.saturating_neg() };
    let scaled =
        |length: f64| (length.abs() < i64::MAX as f64).then(|| Delta(length.round_ties_even() as i64));
    let result = match (left, operator, right) {
        (Delta(_), Add, Date(_) | DateTime(..)) | (Value::Int(_) | Value::Float(_), Multiply, Delta(_)) => {
            return times(operator, right, left);
        }
        (Date(day), Add | Subtract, Delta(length)) => {
            day.checked_add_signed(TimeDelta::days(signed(length.div_euclid(DAY)))).map(Date)
        }
        (DateTime(moment, utc), Add | Subtract, Delta(length)) => moment
            .checked_add_signed(TimeDelta::microseconds(signed(*length)))
            .map(|later| DateTime(later, *utc)),
        (Date(_) | DateTime(..), Subtract, Date(_) | DateTime(..)) => {
            left.as_moment().zip(right.as_moment()).and_then(|(a, b)| (a - b).num_microseconds()).map(Delta)
        }
        (Delta(a), Divide | FloorDivide, Delta(b)) => return integers(operator, *a, *b),
        (Delta(a), Add | Subtract | Modulo, Delta(b)) | (Delta(a), Multiply | FloorDivide, Value::Int(b)) => {
            integers(operator, *a, *b)?.and_then(|length| length.as_int()).map(Delta)
        }
        (Delta(length), Multiply | Divide, factor) if let Some(factor) = factor.as_float() => {
            floats(operator, *length as f64, factor)?.and_then(|length| scaled(length.as_float()?))
        }
        _ => return Ok(None),
    };
    result.map(Some).ok_or_else(overflow)
}
