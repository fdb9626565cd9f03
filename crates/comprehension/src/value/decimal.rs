//! Exact decimals of up to 38 digits, as database columns hold them.

use std::cmp::Ordering;
use std::fmt;

use crate::Result;
use crate::error::overflow;

const LIMIT: i128 = 10i128.pow(38);

/// Packed, so that it makes a value no larger than a string does.
#[derive(Debug, Clone, Copy)]
#[repr(Rust, packed)]
pub struct Decimal {
    unscaled: i128,
    scale: u8,
}

fn times_ten(number: i128, power: u32) -> Option<i128> {
    if number == 0 { Some(0) } else { number.checked_mul(10i128.checked_pow(power)?) }
}

impl Decimal {
    pub const MAX_SCALE: u8 = 76;

    pub fn new(unscaled: i128, scale: i32) -> Result<Self> {
        let unscaled =
            times_ten(unscaled, scale.min(0).unsigned_abs()).filter(|n| (1 - LIMIT..LIMIT).contains(n));
        let scale = u8::try_from(scale.max(0)).ok().filter(|scale| *scale <= Self::MAX_SCALE);
        unscaled.zip(scale).map(|(unscaled, scale)| Self { unscaled, scale }).ok_or_else(overflow)
    }

    pub fn unscaled(self) -> i128 {
        self.unscaled
    }

    pub fn scale(self) -> u8 {
        self.scale
    }

    pub fn parse(text: &str) -> Option<Self> {
        let (digits, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
        let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
        let scale = i32::try_from(fraction.len()).ok()?.checked_sub(exponent.parse().ok()?)?;
        let unscaled =
            [whole, fraction].concat().parse().ok().filter(|_| !fraction.starts_with(['+', '-']))?;
        Self::new(unscaled, scale).ok()
    }

    /// The decimal that a float prints as.
    pub fn of_float(float: f64) -> Option<Self> {
        Self::parse(&format!("{float:e}"))
    }

    pub fn to_float(self) -> f64 {
        if self.unscaled().unsigned_abs() < 1 << 53 && self.scale <= 22 {
            return self.unscaled as f64 / 10i128.pow(self.scale.into()) as f64;
        }
        self.to_string().parse().unwrap_or_default()
    }

    /// Both at the larger of their scales.
    pub(crate) fn aligned(self, other: Self) -> Result<(i128, i128, i32)> {
        let scale = self.scale.max(other.scale);
        let widen =
            |number: Self| times_ten(number.unscaled, (scale - number.scale).into()).ok_or_else(overflow);
        Ok((widen(self)?, widen(other)?, scale.into()))
    }

    pub(crate) fn compare(self, other: Self) -> Ordering {
        match self.aligned(other) {
            Ok((left, right, _)) => left.cmp(&right),
            // The one that can't be widened is the larger in size.
            Err(_) if self.scale < other.scale => self.unscaled().cmp(&0),
            Err(_) => 0.cmp(&other.unscaled()),
        }
    }

    /// What is left without the last `digits` digits, and those digits.
    pub(crate) fn split(self, digits: u32) -> (i128, i128) {
        10i128
            .checked_pow(digits)
            .map_or((0, self.unscaled), |unit| (self.unscaled / unit, self.unscaled % unit))
    }

    /// A half goes to the even digit.
    pub fn round(self, places: i32) -> Result<Self> {
        let dropped = i32::from(self.scale) - places;
        if dropped <= 0 {
            return Self::new(times_ten(self.unscaled, dropped.unsigned_abs()).ok_or_else(overflow)?, places);
        }
        let (kept, rest) = self.split(dropped.unsigned_abs());
        let half = times_ten(5, dropped.unsigned_abs() - 1).unwrap_or(i128::MAX);
        let away = rest.abs() > half || (rest.abs() == half && kept % 2 != 0);
        Self::new(kept + if away { rest.signum() } else { 0 }, places)
    }
}

impl From<i64> for Decimal {
    fn from(number: i64) -> Self {
        Self { unscaled: number.into(), scale: 0 }
    }
}

impl fmt::Display for Decimal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let scale = usize::from(self.scale);
        let digits = format!("{:0>1$}", self.unscaled().unsigned_abs(), scale + 1);
        let (whole, fraction) = digits.split_at(digits.len() - scale);
        let (sign, point) = (if self.unscaled() < 0 { "-" } else { "" }, if scale > 0 { "." } else { "" });
        write!(f, "{sign}{whole}{point}{fraction}")
    }
}
