//! Python's `str` and `repr`.

use std::fmt::{self, Display, Formatter, Write};

use chrono::{NaiveTime, Timelike};

use super::arithmetic::DAY;
use super::{Function, Value};

/// How much of a value an error shows.
const BRIEF_BYTES: usize = 60;

pub(crate) struct Repr<'a>(&'a Value);

/// Ends the writing once it is full, so that a brief text of a large value is quick.
struct Brief(String);

impl Write for Brief {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        let fits = &text[..text.floor_char_boundary(BRIEF_BYTES - self.0.len())];
        self.0 += fits;
        if fits.len() < text.len() { Err(fmt::Error) } else { Ok(()) }
    }
}

impl Value {
    pub(crate) fn repr(&self) -> Repr<'_> {
        Repr(self)
    }

    pub fn brief(&self) -> String {
        let mut text = Brief(String::new());
        if write!(text, "{}", self.repr()).is_err() { text.0 + "..." } else { text.0 }
    }

    /// Its type and value, for an error.
    pub fn described(&self) -> String {
        if self.is_none() { "None".into() } else { format!("{} {}", self.type_name(), self.brief()) }
    }
}

impl Display for Value {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Str(text) => f.write_str(text),
            Self::Element(element) => f.write_str(element.source()),
            other => other.repr().fmt(f),
        }
    }
}

impl Display for Repr<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let plain = |f: &mut Formatter, item: &Value| item.repr().fmt(f);
        match self.0 {
            Value::None | Value::Absent | Value::Failed(_) => f.write_str("None"),
            Value::Bool(truth) => f.write_str(if *truth { "True" } else { "False" }),
            Value::Int(number) => write!(f, "{number}"),
            Value::Float(number) => float(*number, f),
            Value::Decimal(number) => write!(f, "{number}"),
            Value::Str(text) => quoted(text, f),
            Value::Bytes(bytes) => write!(f, "b'{}'", bytes.escape_ascii()),
            Value::Date(day) => write!(f, "{day}"),
            Value::Time(time) => clock(*time, 2, f),
            Value::DateTime(moment, utc) => {
                write!(f, "{} ", moment.date())?;
                clock(moment.time(), 2, f)?;
                f.write_str(if *utc { "+00:00" } else { "" })
            }
            Value::Delta(length) => {
                match length.div_euclid(DAY) {
                    0 => {}
                    days => write!(f, "{days} day{}, ", if days.abs() == 1 { "" } else { "s" })?,
                }
                clock(NaiveTime::MIN + chrono::TimeDelta::microseconds(length.rem_euclid(DAY)), 1, f)
            }
            Value::List(items) => listed(f, ["[", "]"], items.iter(), plain),
            Value::Tuple(items, _) => {
                listed(f, ["(", if items.len() == 1 { ",)" } else { ")" }], items.iter(), plain)
            }
            Value::Set(items) if items.is_empty() => f.write_str("set()"),
            Value::Set(items) => listed(f, ["{", "}"], items.iter(), plain),
            Value::Dict(entries) => listed(f, ["{", "}"], entries.iter(), |f, (key, value)| {
                write!(f, "{}: {}", key.repr(), value.repr())
            }),
            Value::Range(range) if range.step == 1 => write!(f, "range({}, {})", range.start, range.stop),
            Value::Range(range) => write!(f, "range({}, {}, {})", range.start, range.stop, range.step),
            Value::Element(element) => write!(f, "<Element '{}'>", element.tag),
            Value::Function(Function::Builtin(builtin)) => write!(f, "<class '{}'>", builtin.name),
            Value::Function(Function::External(function)) => f.write_str(function.name()),
            Value::Function(Function::Closure(_)) => f.write_str("<lambda>"),
        }
    }
}

fn listed<T>(
    f: &mut Formatter,
    [open, close]: [&str; 2],
    items: impl Iterator<Item = T>,
    write: impl Fn(&mut Formatter, T) -> fmt::Result,
) -> fmt::Result {
    f.write_str(open)?;
    for (index, item) in items.enumerate() {
        f.write_str(if index > 0 { ", " } else { "" })?;
        write(f, item)?;
    }
    f.write_str(close)
}

fn clock(time: NaiveTime, hour_digits: usize, f: &mut Formatter) -> fmt::Result {
    write!(f, "{:0hour_digits$}:{:02}:{:02}", time.hour(), time.minute(), time.second())?;
    if time.nanosecond() >= 1000 { write!(f, ".{:06}", time.nanosecond() / 1000) } else { Ok(()) }
}

fn float(number: f64, f: &mut Formatter) -> fmt::Result {
    if number.is_nan() { f.write_str("nan") } else { f.write_str(&python_exponent(&format!("{number:?}"))) }
}

/// `1e-7` as `1e-07`.
pub(super) fn python_exponent(text: &str) -> String {
    match text.split_once('e').and_then(|(digits, exponent)| Some((digits, exponent.parse::<i32>().ok()?))) {
        Some((digits, exponent)) => format!("{digits}e{exponent:+03}"),
        None => text.into(),
    }
}

fn quoted(text: &str, f: &mut Formatter) -> fmt::Result {
    let quote = if text.contains('\'') && !text.contains('"') { '"' } else { '\'' };
    f.write_char(quote)?;
    for letter in text.chars() {
        match letter {
            '\n' | '\r' | '\t' | '\\' => write!(f, "{}", letter.escape_default())?,
            _ if letter == quote => write!(f, "\\{quote}")?,
            _ if letter.is_control() => write!(f, "\\x{:02x}", letter as u32)?,
            _ => f.write_char(letter)?,
        }
    }
    f.write_char(quote)
}
