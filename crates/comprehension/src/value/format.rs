//! Format specifications, for f-strings, `format`, `str.format` and `%`.

use std::fmt::Write;
use std::sync::LazyLock;

use regex::{Captures, Regex};

use super::Value;
use super::text::python_exponent;
use crate::Result;
use crate::error::raise;
use crate::eval::Meter;

const MAX_PRECISION: usize = 1000;

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("the pattern is valid")
}

static SPEC: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"^(?s:(.)?([<>^=]))?([-+ ])?(#)?(0)?([0-9]+)?([,_])?(?:\.([0-9]+))?([a-zA-Z%])?$")
});
static FIELD: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"\{\{|\}\}|\{([^{}:!]*)(?:!([rs]))?(?::([^{}]*))?\}|[{}]"));
static PERCENT: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"%(?:\(([^)]*)\))?([-+ 0#]*)([0-9]*)(\.[0-9]+)?(?s:(.))?"));

fn part<'a>(found: &Captures<'a>, group: usize) -> &'a str {
    found.get(group).map_or("", |part| part.as_str())
}

pub(crate) fn format(value: &Value, spec: &str, meter: &mut Meter) -> Result<String> {
    if spec.is_empty() {
        return Ok(value.to_string());
    }
    if let Value::Date(_) | Value::DateTime(..) | Value::Time(_) = value {
        return strftime(value, spec, meter);
    }
    let invalid =
        || raise!(Value, "the format {} does not fit {}", Value::from(spec).brief(), value.described());
    let found = SPEC.captures(spec).ok_or_else(invalid)?;
    let [fill, align, sign, prefixed, zero, width, separator, precision, kind] =
        std::array::from_fn(|group| part(&found, group + 1));
    let count = |digits: &str| (!digits.is_empty()).then(|| digits.parse().unwrap_or(usize::MAX));
    let (width, precision) = (count(width).unwrap_or(0), count(precision));
    meter.expect(width.saturating_mul(4))?;
    let (lead, body, usual) = match value {
        Value::Str(text) if matches!(kind, "" | "s") && sign.is_empty() && separator.is_empty() => {
            (String::new(), text.chars().take(precision.unwrap_or(usize::MAX)).collect(), "<")
        }
        Value::Str(_) => return Err(invalid()),
        _ if value.as_float().is_none() => return Err(raise!(Type, "{} takes no format", value.described())),
        _ => {
            let fits = precision.is_none_or(|precision| precision <= MAX_PRECISION);
            let text = fits.then(|| number(value, kind, precision)).flatten().ok_or_else(invalid)?;
            let (sign, digits) =
                text.strip_prefix('-').map_or((sign.trim_matches('-'), &*text), |rest| ("-", rest));
            let prefix = if prefixed.is_empty() || !"bxXo".contains(kind) || kind.is_empty() {
                "".into()
            } else {
                format!("0{kind}")
            };
            (format!("{sign}{prefix}"), grouped(digits, separator), if zero.is_empty() { ">" } else { "=" })
        }
    };
    let fill = [fill, zero, " "].into_iter().find(|fill| !fill.is_empty()).unwrap_or_default();
    let padding = width.saturating_sub(lead.len() + body.chars().count());
    let [before, inside, after] = match if align.is_empty() { usual } else { align } {
        "<" => [0, 0, padding],
        "^" => [padding / 2, 0, padding.div_ceil(2)],
        "=" => [0, padding, 0],
        _ => [padding, 0, 0],
    };
    Ok([fill.repeat(before), lead, fill.repeat(inside), body, fill.repeat(after)].concat())
}

fn number(value: &Value, kind: &str, precision: Option<usize>) -> Option<String> {
    let (float, places) = (value.as_float()?, precision.unwrap_or(6));
    let radix = |write: fn(u64) -> String| {
        let whole = value.as_int().filter(|_| precision.is_none())?;
        Some(if whole < 0 { "-" } else { "" }.to_owned() + &write(whole.unsigned_abs()))
    };
    let text = match (kind.to_ascii_lowercase().as_str(), value) {
        ("d" | "n", _) => radix(|whole| whole.to_string())?,
        ("x", _) => radix(|whole| format!("{whole:x}"))?,
        ("o", _) => radix(|whole| format!("{whole:o}"))?,
        ("b", _) => radix(|whole| format!("{whole:b}"))?,
        ("", Value::Int(_) | Value::Bool(_)) => radix(|whole| whole.to_string())?,
        ("", _) if precision.is_none() => value.to_string(),
        ("" | "f" | "e" | "g", _) if !float.is_finite() => value.to_string(),
        ("f", Value::Decimal(exact)) => {
            exact.round(precision.map_or(exact.scale().into(), |p| p as i32)).ok()?.to_string()
        }
        ("f", _) => format!("{float:.places$}"),
        ("%", _) => format!("{:.places$}%", float * 100.0),
        ("e", _) => python_exponent(&format!("{float:.places$e}")),
        ("g" | "", _) => general(float, places.max(1), kind.is_empty())?,
        _ => return None,
    };
    Some(if kind.starts_with(char::is_uppercase) { text.to_uppercase() } else { text })
}

/// With this many significant digits, and an exponent only for a very large or small number.
fn general(number: f64, digits: usize, keeps_point: bool) -> Option<String> {
    let trim = |text: &str| {
        if text.contains('.') { text.trim_end_matches('0').trim_end_matches('.') } else { text }.to_owned()
    };
    let scientific = format!("{number:.0$e}", digits - 1);
    let (mantissa, exponent) = scientific.split_once('e')?;
    let exponent: i32 = exponent.parse().ok()?;
    if !(-4..digits as i32 - i32::from(keeps_point)).contains(&exponent) {
        return Some(python_exponent(&format!("{}e{exponent}", trim(mantissa))));
    }
    let text = trim(&format!("{number:.0$}", (digits as i32 - 1 - exponent) as usize));
    Some(if keeps_point && !text.contains('.') { text + ".0" } else { text })
}

fn grouped(text: &str, separator: &str) -> String {
    let (whole, rest) = text.split_at(text.find(|digit: char| !digit.is_ascii_digit()).unwrap_or(text.len()));
    let groups: Vec<_> = whole.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).collect();
    groups.join(separator) + rest
}

/// Replaces each match of `fields`.
fn fill(
    template: &str,
    fields: &Regex,
    meter: &mut Meter,
    mut write: impl FnMut(&Captures, &mut Meter) -> Result<String>,
) -> Result<String> {
    let (mut text, mut copied) = (String::new(), 0);
    for found in fields.captures_iter(template) {
        text += &template[copied..found.get_match().start()];
        text += &write(&found, meter)?;
        copied = found.get_match().end();
        meter.expect(text.len())?;
    }
    Ok(text + &template[copied..])
}

/// `str.format`, from a list of positional values and a dict of named ones.
pub(crate) fn interpolate(
    template: &str,
    values: &Value,
    named: &Value,
    meter: &mut Meter,
) -> Result<String> {
    let mut next = 0..;
    fill(template, &FIELD, meter, |found, meter| {
        let value = match (part(found, 0), part(found, 1)) {
            (brace @ ("{{" | "}}"), _) => return Ok(brace[1..].into()),
            (brace @ ("{" | "}"), _) => return Err(raise!(Value, "the format has a single {brace}")),
            (_, "") => values.index(&Value::Int(next.next().unwrap_or_default()))?,
            (_, name) => {
                name.parse().map_or_else(|_| named.index(&name.into()), |at| values.index(&Value::Int(at)))?
            }
        };
        format(&converted(value, part(found, 2)), part(found, 3), meter)
    })
}

fn converted(value: Value, conversion: &str) -> Value {
    match conversion {
        "r" => value.repr().to_string().into(),
        "s" => value.to_string().into(),
        _ => value,
    }
}

pub(super) fn percent(template: &str, values: &Value, meter: &mut Meter) -> Result<String> {
    let mut unused =
        if let Value::Tuple(items, _) = values { items.iter() } else { std::slice::from_ref(values).iter() };
    let text = fill(template, &PERCENT, meter, |found, meter| {
        let [name, flags, width, precision, kind] = std::array::from_fn(|group| part(found, group + 1));
        let value = match (kind, name) {
            ("%", _) => return Ok("%".into()),
            ("", _) => return Err(raise!(Value, "the format ends in %")),
            (_, "") => unused.next().cloned().ok_or_else(|| raise!(Type, "the format needs more values"))?,
            _ => values.index(&name.into())?,
        };
        let (value, kind) = match (kind, value.as_float()) {
            ("s" | "r", _) => (converted(value, kind), "s"),
            (_, None) => return Err(raise!(Type, "%{kind} needs a number, not {}", value.described())),
            ("d" | "i", Some(float)) => (Value::Int(value.as_int().unwrap_or(float as i64)), "d"),
            _ => (value, kind),
        };
        let flag = |flag| if flags.contains(flag) && kind != "s" { flag } else { "" };
        let align = if flags.contains('-') {
            "<"
        } else if flag("0").is_empty() {
            ">"
        } else {
            "0="
        };
        let sign = if flag("+").is_empty() { flag(" ") } else { "+" };
        format(&value, &[align, sign, flag("#"), width, precision, kind].concat(), meter)
    })?;
    if unused.next().is_some() && !matches!(values, Value::Dict(_)) {
        return Err(raise!(Type, "the format has no place for all of {}", values.brief()));
    }
    Ok(text)
}

pub(crate) fn strftime(value: &Value, pattern: &str, meter: &mut Meter) -> Result<String> {
    meter.expect(pattern.len() * 16)?;
    let moment = match value {
        Value::Time(time) => chrono::NaiveDate::default().and_time(*time),
        other => other.as_moment().unwrap_or_default(),
    };
    let mut text = String::new();
    match write!(text, "{}", moment.and_utc().format(&pattern.replace("%f", "%6f"))) {
        Ok(()) => Ok(text),
        Err(_) => Err(raise!(Value, "{} is not a format for dates", Value::from(pattern).brief())),
    }
}
