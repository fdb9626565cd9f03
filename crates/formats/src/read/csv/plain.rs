//! The spellings that programs write, read without the search through all the others.

use chrono::{NaiveDate, NaiveTime};

#[derive(Clone, Copy)]
pub(super) struct Number {
    /// Without the point.
    pub(super) digits: i64,
    pub(super) whole: usize,
    pub(super) places: usize,
    starts_with_zero: bool,
}

/// Up to 17 digits, with at most a minus and a point.
#[inline]
pub(super) fn number(text: &[u8]) -> Option<Number> {
    let unsigned = text.strip_prefix(b"-").unwrap_or(text);
    let (mut digits, mut whole) = (0i64, unsigned.len());
    for (index, byte) in unsigned.iter().enumerate() {
        match byte.wrapping_sub(b'0') {
            digit @ 0..=9 => digits = digits.wrapping_mul(10).wrapping_add(digit.into()),
            _ if *byte == b'.' && whole == unsigned.len() && index + 1 < whole => whole = index,
            _ => return None,
        }
    }
    let (places, starts_with_zero) = (unsigned.len().saturating_sub(whole + 1), *unsigned.first()? == b'0');
    let digits = if unsigned.len() < text.len() { digits.wrapping_neg() } else { digits };
    (whole > 0 && whole + places <= 17 && (whole == 1 || !starts_with_zero)).then_some(Number {
        digits,
        whole,
        places,
        starts_with_zero,
    })
}

#[inline]
pub(super) fn double(text: &[u8]) -> Option<f64> {
    const POWERS: [f64; 15] =
        [1e0, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14];
    let Number { digits, whole, places, .. } = number(text)?;
    // Both are doubles exactly, so their quotient is the nearest one.
    if whole + places <= 15 && digits != 0 {
        Some(digits as f64 / POWERS[places])
    } else {
        str::from_utf8(text).ok()?.parse().ok()
    }
}

#[inline]
fn unsigned(digits: &[u8]) -> Option<u32> {
    digits.iter().try_fold(0, |sum, digit| digit.is_ascii_digit().then(|| sum * 10 + u32::from(digit - b'0')))
}

#[inline]
fn day(text: &[u8]) -> Option<NaiveDate> {
    let [year @ .., b'-', m, mm, b'-', d, dd] = text else { return None };
    let year = unsigned(Some(year).filter(|year| year.len() == 4)?)?;
    NaiveDate::from_ymd_opt(year as i32, unsigned(&[*m, *mm])?, unsigned(&[*d, *dd])?)
}

/// In days since 1970.
#[inline]
pub(super) fn date(text: &[u8]) -> Option<i32> {
    Some(day(text)?.to_epoch_days())
}

/// In microseconds since 1970, and whether it ends in `Z`.
pub(super) fn timestamp(text: &[u8]) -> Option<(i64, bool)> {
    let local = text.strip_suffix(b"Z").unwrap_or(text);
    let (day, [b' ' | b'T', h, hh, b':', m, mm, b':', s, ss, rest @ ..]) = local.split_at_checked(10)? else {
        return None;
    };
    let micros = match rest {
        [] => 0,
        [b'.', digits @ ..] if (1..=6).contains(&digits.len()) => {
            unsigned(digits)? * 10u32.pow(6 - digits.len() as u32)
        }
        _ => return None,
    };
    let time = NaiveTime::from_hms_micro_opt(
        unsigned(&[*h, *hh])?,
        unsigned(&[*m, *mm])?,
        unsigned(&[*s, *ss])?,
        micros,
    )?;
    Some((
        i64::from(date(day)?) * 86_400_000_000 + (time - NaiveTime::MIN).num_microseconds()?,
        local.len() < text.len(),
    ))
}

pub(super) const FORMS: usize = 3 + 18 * 18;

/// Texts of one form say the same about their column's type.
#[inline]
pub(super) fn form(text: &[u8]) -> Option<usize> {
    match text.get(4) {
        Some(b'-') if text.len() == 10 => day(text).map(|_| 0),
        Some(b'-') => timestamp(text).map(|(_, zoned)| 1 + usize::from(zoned)),
        _ => number(text)
            .map(|number| 3 + 18 * (number.whole - usize::from(number.starts_with_zero)) + number.places),
    }
}
