//! Numbers, `math` and `statistics`.

use std::cmp::Ordering;

use super::collections::counts;
use super::{ANY, Args, BOOL, Entry, FLOAT, INT, STR};
use crate::error::{overflow, raise};
use crate::syntax::Operator;
use crate::value::{self, Decimal};
use crate::{Evaluator, Result, Type, Value};

fn same_number(args: &[Type]) -> Type {
    if args[0].is_number() { args[0].clone() } else { Type::Any }
}

pub(super) const ALL: &[Entry] = &[
    ("int(x?, base?)", INT, int),
    ("float(x?)", FLOAT, |_, a| match a.given(0) {
        None => Ok(Value::Float(0.0)),
        Some(Value::Str(text)) => {
            digits(text).and_then(|text| text.parse().ok()).map(Value::Float).ok_or_else(|| a.invalid(0))
        }
        Some(_) => a.float(0).map(Value::Float),
    }),
    ("Decimal(x)", ANY, |_, a| {
        let exact = match &a[0] {
            Value::Str(text) => digits(text).and_then(|text| Decimal::parse(&text)),
            Value::Float(number) => Decimal::of_float(*number),
            other => Some(other.as_decimal().ok_or_else(|| a.wrong(0, "a number or text"))?),
        };
        exact.map(Value::from).ok_or_else(|| a.invalid(0))
    }),
    ("abs(x)", same_number, |_, a| match &a[0] {
        Value::Float(number) => Ok(number.abs().into()),
        Value::Delta(length) => Ok(Value::Delta(length.saturating_abs())),
        number if a.float(0)? < 0.0 => value::negate(number),
        number => Ok(number.as_int().map_or_else(|| number.clone(), Value::Int)),
    }),
    (
        "round(x, ndigits?)",
        |args| match args {
            [_] => Type::Int,
            [Type::Int | Type::Float, Type::Int] => args[0].clone(),
            _ => Type::Any,
        },
        round,
    ),
    ("pow(x, y)", ANY, |e, a| value::binary(Operator::Power, &a[0], &a[1], &mut e.meter)),
    (
        "divmod(x, y)",
        |args| {
            let part = |operator| Type::binary(operator, &args[0], &args[1]);
            Type::tuple(vec![part(Operator::FloorDivide), part(Operator::Modulo)], None)
        },
        |e, a| {
            let parts = [Operator::FloorDivide, Operator::Modulo]
                .map(|operator| value::binary(operator, &a[0], &a[1], &mut e.meter));
            Ok(Value::tuple(parts.into_iter().collect::<Result<_>>()?, None))
        },
    ),
    ("hex(x)", STR, |e, a| value::format(&a[0], "#x", &mut e.meter).map(Value::from)),
    ("oct(x)", STR, |e, a| value::format(&a[0], "#o", &mut e.meter).map(Value::from)),
    ("bin(x)", STR, |e, a| value::format(&a[0], "#b", &mut e.meter).map(Value::from)),
    ("float.is_integer(self)", BOOL, |_, a| Ok((a.float(0)?.fract() == 0.0).into())),
    ("math.floor(x)", INT, |_, a| whole(a, f64::floor, |rest| rest.min(0))),
    ("math.ceil(x)", INT, |_, a| whole(a, f64::ceil, |rest| rest.max(0))),
    ("math.trunc(x)", INT, |_, a| whole(a, f64::trunc, |_| 0)),
    ("math.sqrt(x)", FLOAT, |_, a| real(a, f64::sqrt)),
    ("math.exp(x)", FLOAT, |_, a| real(a, f64::exp)),
    ("math.log2(x)", FLOAT, |_, a| real(a, f64::log2)),
    ("math.log10(x)", FLOAT, |_, a| real(a, f64::log10)),
    ("math.log1p(x)", FLOAT, |_, a| real(a, f64::ln_1p)),
    ("math.log(x, base?)", FLOAT, |_, a| {
        let base = a.optional(1, Args::float)?;
        real(a, |x| base.map_or(x.ln(), |base| x.ln() / base.ln()))
    }),
    ("math.sin(x)", FLOAT, |_, a| real(a, f64::sin)),
    ("math.cos(x)", FLOAT, |_, a| real(a, f64::cos)),
    ("math.tan(x)", FLOAT, |_, a| real(a, f64::tan)),
    ("math.asin(x)", FLOAT, |_, a| real(a, f64::asin)),
    ("math.acos(x)", FLOAT, |_, a| real(a, f64::acos)),
    ("math.atan(x)", FLOAT, |_, a| real(a, f64::atan)),
    ("math.sinh(x)", FLOAT, |_, a| real(a, f64::sinh)),
    ("math.cosh(x)", FLOAT, |_, a| real(a, f64::cosh)),
    ("math.tanh(x)", FLOAT, |_, a| real(a, f64::tanh)),
    ("math.degrees(x)", FLOAT, |_, a| real(a, f64::to_degrees)),
    ("math.radians(x)", FLOAT, |_, a| real(a, f64::to_radians)),
    ("math.fabs(x)", FLOAT, |_, a| real(a, f64::abs)),
    ("math.atan2(y, x)", FLOAT, |_, a| Ok(a.float(0)?.atan2(a.float(1)?).into())),
    ("math.hypot(x, y)", FLOAT, |_, a| Ok(a.float(0)?.hypot(a.float(1)?).into())),
    ("math.copysign(x, y)", FLOAT, |_, a| Ok(a.float(0)?.copysign(a.float(1)?).into())),
    ("math.fmod(x, y)", FLOAT, |_, a| a.float(1).and_then(|y| real(a, |x| x % y))),
    ("math.pow(x, y)", FLOAT, |e, a| {
        value::binary(Operator::Power, &a.float(0)?.into(), &a[1], &mut e.meter)
    }),
    ("math.isnan(x)", BOOL, |_, a| Ok(a.float(0)?.is_nan().into())),
    ("math.isinf(x)", BOOL, |_, a| Ok(a.float(0)?.is_infinite().into())),
    ("math.isfinite(x)", BOOL, |_, a| Ok(a.float(0)?.is_finite().into())),
    ("math.isclose(a, b, rel_tol?, abs_tol?)", BOOL, |_, a| {
        let (x, y) = (a.float(0)?, a.float(1)?);
        let relative = a.optional(2, Args::float)?.unwrap_or(1e-9) * x.abs().max(y.abs());
        let allowed = relative.max(a.optional(3, Args::float)?.unwrap_or(0.0));
        Ok((x == y || ((x - y).is_finite() && (x - y).abs() <= allowed)).into())
    }),
    ("math.gcd(a, b)", INT, |_, a| {
        let (mut x, mut y) = (a.int(0)?.unsigned_abs(), a.int(1)?.unsigned_abs());
        while y != 0 {
            (x, y) = (y, x % y);
        }
        i64::try_from(x).map(Value::Int).map_err(|_| overflow())
    }),
    ("math.isqrt(n)", INT, |_, a| a.int(0)?.checked_isqrt().map(Value::Int).ok_or_else(|| a.invalid(0))),
    ("math.factorial(n)", INT, |_, a| match a.int(0)? {
        ..0 => Err(a.invalid(0)),
        n => (1..=n).try_fold(1, i64::checked_mul).map(Value::Int).ok_or_else(overflow),
    }),
    ("math.prod(items)", ANY, |e, a| {
        let factors = e.meter.list(&a[0])?;
        factors.iter().try_fold(Value::Int(1), |product, item| {
            value::binary(Operator::Multiply, &product, item, &mut e.meter)
        })
    }),
    ("math.fsum(items)", FLOAT, |e, a| Ok(careful_sum(sample(e, a, 0)?.into_iter()).into())),
    ("statistics.mean(items)", FLOAT, |e, a| Ok(mean(&sample(e, a, 1)?).into())),
    ("statistics.fmean(items)", FLOAT, |e, a| Ok(mean(&sample(e, a, 1)?).into())),
    ("statistics.variance(items)", FLOAT, |e, a| variance(e, a, 1).map(Value::from)),
    ("statistics.pvariance(items)", FLOAT, |e, a| variance(e, a, 0).map(Value::from)),
    ("statistics.stdev(items)", FLOAT, |e, a| Ok(variance(e, a, 1)?.sqrt().into())),
    ("statistics.pstdev(items)", FLOAT, |e, a| Ok(variance(e, a, 0)?.sqrt().into())),
    ("statistics.median(items)", FLOAT, |e, a| {
        let mut numbers = sample(e, a, 1)?;
        numbers.sort_unstable_by(f64::total_cmp);
        Ok(numbers[(numbers.len() - 1) / 2].midpoint(numbers[numbers.len() / 2]).into())
    }),
    (
        "statistics.mode(items)",
        |args| args[0].item(),
        |e, a| {
            let most = counts(e, a)?.into_iter().rev().max_by_key(|(_, count)| count.as_int());
            most.map(|(item, _)| item).ok_or_else(|| a.invalid(0))
        },
    ),
];

/// Without the spaces around it, and the underscores between its digits.
fn digits(text: &str) -> Option<std::borrow::Cow<'_, str>> {
    let text = text.trim();
    if !text.contains('_') {
        return Some(text.into());
    }
    let is_digit = |letter: char| letter.is_ascii_hexdigit();
    let is_inside =
        |(at, _): (usize, &str)| text[..at].ends_with(is_digit) && text[at + 1..].starts_with(is_digit);
    text.match_indices('_').all(is_inside).then(|| text.replace('_', "").into())
}

fn int(_: &mut Evaluator, args: Args) -> Result<Value> {
    let Some(Value::Str(text)) = args.given(0) else {
        return if args.given(0).is_none() { Ok(Value::Int(0)) } else { whole(args, f64::trunc, |_| 0) };
    };
    let (base, prefix) = match args.optional(1, Args::int)?.unwrap_or(10) {
        2 => (2, "0b"),
        8 => (8, "0o"),
        16 => (16, "0x"),
        base @ 3..=36 => (base as u32, ""),
        _ => return Err(args.invalid(1)),
    };
    let text = digits(text).ok_or_else(|| args.invalid(0))?;
    i64::from_str_radix(text.strip_prefix(prefix).unwrap_or(&text), base).map(Value::Int).map_err(|error| {
        use std::num::IntErrorKind::{NegOverflow, PosOverflow};
        if matches!(error.kind(), PosOverflow | NegOverflow) { too_wide(&args[0]) } else { args.invalid(0) }
    })
}

fn too_wide(number: &Value) -> crate::Error {
    raise!(Overflow, "{} does not fit in an integer of 64 bits", number.brief())
}

/// `carry` takes the sign of a decimal's fraction, and gives what to add to its whole part.
fn whole(args: Args, of_float: fn(f64) -> f64, carry: fn(i128) -> i128) -> Result<Value> {
    let rounded = match args[0].as_decimal() {
        Some(exact) => {
            let (kept, fraction) = exact.split(exact.scale().into());
            kept + carry(fraction.signum())
        }
        None if args.float(0)?.is_nan() => return Err(args.invalid(0)),
        None => of_float(args.float(0)?) as i128,
    };
    i64::try_from(rounded).map(Value::Int).map_err(|_| too_wide(&args[0]))
}

fn round(_: &mut Evaluator, args: Args) -> Result<Value> {
    let places = args.optional(1, Args::int)?.map(|places| places.clamp(-400, 400) as i32);
    let as_int =
        |exact: Decimal| Value::from(exact).whole().map(Value::Int).ok_or_else(|| too_wide(&args[0]));
    match (&args[0], args[0].as_decimal(), places) {
        (Value::Decimal(exact), _, Some(places)) => exact.round(places).map(Value::from),
        (_, Some(exact), places) => as_int(exact.round(places.unwrap_or(0).min(0))?),
        (_, None, None) => whole(args, f64::round_ties_even, |_| 0),
        (_, None, Some(places)) => Ok(round_float(args.float(0)?, places).into()),
    }
}

/// Rounds the float's exact value, so 2.675, which is a little less than that, goes down.
fn round_float(number: f64, places: i32) -> f64 {
    let unit = 10f64.powi(places.abs());
    if places < 0 {
        return if unit.is_finite() { (number / unit).round_ties_even() * unit } else { 0.0 };
    }
    let scaled = number * unit;
    if places <= 15 && scaled.abs() < 1e12 && (scaled.abs().fract() - 0.5).abs() > 1e-3 {
        return scaled.round() / unit;
    }
    format!("{number:.0$}", places as usize).parse().unwrap_or(number)
}

fn real(args: Args, function: impl Fn(f64) -> f64) -> Result<Value> {
    let argument = args.float(0)?;
    match function(argument) {
        f64::INFINITY if argument.is_finite() => Err(overflow()),
        result if !result.is_finite() && argument.is_finite() => Err(args.invalid(0)),
        result => Ok(result.into()),
    }
}

/// At least `fewest` numbers.
fn sample(evaluator: &mut Evaluator, args: Args, fewest: usize) -> Result<Vec<f64>> {
    let skips_none = evaluator.meter.host.has_sql_nulls();
    let number = |item: Value| {
        item.as_float()
            .ok_or_else(|| raise!(Type, "{} needs numbers, not {}", args.of.name, item.described()))
    };
    let items = evaluator.meter.list(&args[0])?.into_iter().filter(|item| !(skips_none && item.is_none()));
    let numbers = items.map(number).collect::<Result<Vec<_>>>()?;
    match numbers.len().cmp(&fewest) {
        Ordering::Less => Err(raise!(Value, "{} needs at least {fewest} numbers", args.of.name)),
        _ => Ok(numbers),
    }
}

/// Neumaier's sum, which carries along what each addition loses.
fn careful_sum(numbers: impl Iterator<Item = f64>) -> f64 {
    let (total, lost) = numbers.fold((0f64, 0.0), |(total, lost), number| {
        let (large, small) = if total.abs() >= number.abs() { (total, number) } else { (number, total) };
        (total + number, lost + (large - (total + number) + small))
    });
    if total.is_finite() { total + lost } else { total }
}

fn mean(numbers: &[f64]) -> f64 {
    careful_sum(numbers.iter().copied()) / numbers.len() as f64
}

fn variance(evaluator: &mut Evaluator, args: Args, correction: usize) -> Result<f64> {
    let numbers = sample(evaluator, args, 1 + correction)?;
    let centre = mean(&numbers);
    Ok(careful_sum(numbers.iter().map(|number| (number - centre).powi(2)))
        / (numbers.len() - correction) as f64)
}
