//! How people spell numbers and dates, and the type that a column of such texts has.

use std::borrow::Cow;

use arrow::datatypes::{DataType, Schema, TimeUnit};
use chrono::{Month, NaiveDate, NaiveTime, Timelike};
use weir_core::names::Name;
use weir_core::types;

/// American is 1,234.5 and month/day/year. European is 1.234,5 and day/month/year.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Convention {
    American,
    European,
}

use Convention::{American, European};

/// What all the values so far can be, under each convention.
#[derive(Debug, Clone, Default)]
pub struct Guess {
    kinds: [Kind; 2],
    /// A value that both conventions read, but differently.
    two_readings: Option<String>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq)]
enum Kind {
    #[default]
    Missing,
    Boolean,
    Number(Digits),
    Date,
    Timestamp {
        zoned: bool,
        nanoseconds: bool,
    },
    Time,
    Text,
}

#[derive(Debug, Clone, Copy, Default, PartialEq)]
struct Digits {
    whole: usize,
    places: usize,
    beyond_bigint: bool,
    beyond_double: bool,
    /// Has an exponent, or is NaN or an infinity.
    only_double: bool,
}

impl Guess {
    pub(super) fn text() -> Self {
        Self { kinds: [Kind::Text; 2], two_readings: None }
    }

    pub(super) fn is_text(&self) -> bool {
        matches!(self.kinds, [Kind::Text, Kind::Text])
    }

    /// Adds the values that `other` has seen.
    pub(super) fn merge(&mut self, other: Self) {
        self.kinds = [0, 1].map(|index| self.kinds[index].join(other.kinds[index]));
        self.two_readings = self.two_readings.take().or(other.two_readings);
    }

    /// What the values are under one convention.
    pub(super) fn settled(&self, convention: Convention) -> Self {
        Self { kinds: [self.kinds[convention as usize]; 2], two_readings: None }
    }

    pub fn add(&mut self, text: &str) {
        if self.is_text() {
            return;
        }
        let text = text.trim();
        let american = read(text, American);
        let conventional = text.bytes().any(|byte| matches!(byte, b'.' | b',' | b'/' | b'-'));
        let european =
            if conventional && self.kinds[1] != Kind::Text { read(text, European) } else { american.clone() };
        if self.two_readings.is_none()
            && american.0 != Kind::Text
            && european.0 != Kind::Text
            && american != european
        {
            self.two_readings = Some(text.to_owned());
        }
        self.kinds = [self.kinds[0].join(american.0), self.kinds[1].join(european.0)];
    }

    /// Adds a value that must already be in its standard form, as in JSON or a folder's name.
    pub fn add_standard(&mut self, text: &str, may_be_number: bool) {
        let (kind, standard) = read(text, American);
        let fits = standard == text && kind != Kind::Missing && (may_be_number || kind.is_temporal());
        self.kinds = [self.kinds[0].join(if fits { kind } else { Kind::Text }), Kind::Text];
    }

    pub fn standard_type(&self) -> DataType {
        self.data_type(American)
    }

    /// The convention that the values prove.
    pub(super) fn convention(&self) -> Option<Convention> {
        match self.kinds.map(|kind| kind == Kind::Text) {
            [false, true] => Some(American),
            [true, false] => Some(European),
            _ => None,
        }
    }

    pub(super) fn ambiguous_value(&self) -> Option<&str> {
        self.two_readings.as_deref().filter(|_| !self.kinds.contains(&Kind::Text))
    }

    pub(super) fn is_number(&self) -> bool {
        self.kinds.iter().any(|kind| matches!(kind, Kind::Number(_)))
    }

    /// The type in which the values reach a column of type `wanted` unchanged.
    pub(super) fn type_for(&self, wanted: Option<&DataType>, convention: Convention) -> DataType {
        match (wanted, self.kinds[convention as usize]) {
            (Some(text), _) if text.is_string() => DataType::Utf8,
            (Some(decimal), Kind::Number(Digits { whole, places, only_double: false, .. }))
                if decimal.is_decimal() && whole + places <= 76 =>
            {
                types::decimal((whole + places).max(1) as u8, places as i8)
            }
            _ => self.data_type(convention),
        }
    }

    fn data_type(&self, convention: Convention) -> DataType {
        match self.kinds[convention as usize] {
            Kind::Missing | Kind::Text => DataType::Utf8,
            Kind::Boolean => DataType::Boolean,
            Kind::Date => DataType::Date32,
            Kind::Time => types::TIME,
            Kind::Timestamp { zoned, nanoseconds } => DataType::Timestamp(
                if nanoseconds { TimeUnit::Nanosecond } else { TimeUnit::Microsecond },
                zoned.then(|| "UTC".into()),
            ),
            Kind::Number(digits) => match digits {
                Digits { places: 0, only_double: false, beyond_bigint: false, .. } => DataType::Int64,
                Digits { beyond_double: false, .. } => DataType::Float64,
                Digits { only_double: false, whole, places, .. } if whole + places <= 76 => {
                    types::decimal(if whole + places <= 38 { 38 } else { 76 }, places as i8)
                }
                _ => DataType::Utf8,
            },
        }
    }
}

pub(super) fn known_type<'a>(known: &'a Schema, name: &str) -> Option<&'a DataType> {
    let found =
        Name::unquoted(name).pick(known.fields().iter().map(|field| field.name().as_str())).ok()??;
    Some(known.field_with_name(found).ok()?.data_type())
}

impl Kind {
    fn is_temporal(self) -> bool {
        matches!(self, Self::Date | Self::Timestamp { .. })
    }

    fn join(self, other: Self) -> Self {
        match (self, other) {
            (Self::Missing, kind) | (kind, Self::Missing) => kind,
            (Self::Number(a), Self::Number(b)) => Self::Number(Digits {
                whole: a.whole.max(b.whole),
                places: a.places.max(b.places),
                beyond_bigint: a.beyond_bigint | b.beyond_bigint,
                beyond_double: a.beyond_double | b.beyond_double,
                only_double: a.only_double | b.only_double,
            }),
            (Self::Date, time @ Self::Timestamp { .. }) | (time @ Self::Timestamp { .. }, Self::Date) => time,
            (Self::Timestamp { zoned, nanoseconds: a }, Self::Timestamp { zoned: other, nanoseconds: b })
                if zoned == other =>
            {
                Self::Timestamp { zoned, nanoseconds: a | b }
            }
            (a, b) if a == b => a,
            _ => Self::Text,
        }
    }
}

/// The text that Arrow parses as `data_type`: empty for a missing value, `None` if there is no such text.
pub(super) fn standard_form<'a>(
    text: &'a str,
    data_type: &DataType,
    convention: Convention,
) -> Option<Cow<'a, str>> {
    let (kind, standard) = read(text.trim(), convention);
    (kind != Kind::Text || !data_type.is_primitive()).then_some(standard)
}

type Reading<'a> = (Kind, Cow<'a, str>);

fn read(text: &str, convention: Convention) -> Reading<'_> {
    number(text, convention)
        .or_else(|| negative(text, convention))
        .or_else(|| word(text))
        .or_else(|| temporal(text, convention))
        .unwrap_or((Kind::Text, text.into()))
}

/// With a typeset minus or, as in accounts, `(1.50)` or `1.50-`. A bare `(1)` may be a label.
fn negative(text: &str, convention: Convention) -> Option<Reading<'_>> {
    let in_accounts = || text.strip_suffix('-').or_else(|| text.strip_prefix('(')?.strip_suffix(')'));
    let digits = text.strip_prefix('−').or_else(|| in_accounts().filter(|digits| !all_digits(digits)))?;
    let (kind, standard) = number(digits, convention).filter(|_| !digits.starts_with('-'))?;
    Some((kind, format!("-{standard}").into()))
}

fn word(text: &str) -> Option<Reading<'_>> {
    let is = |words: &[&str]| words.iter().any(|word| word.eq_ignore_ascii_case(text));
    if is(&["", "null", "na", "n/a", "\\N"])
        || is(&["#n/a", "#div/0!", "#value!", "#ref!", "#name?", "#num!"])
    {
        Some((Kind::Missing, "".into()))
    } else if is(&["true", "false"]) {
        Some((Kind::Boolean, text.into()))
    } else {
        let special = Kind::Number(Digits { only_double: true, ..Digits::default() });
        is(&["nan", "inf", "-inf", "infinity", "-infinity"]).then_some((special, text.into()))
    }
}

fn all_digits(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_digit())
}

/// A leading zero or plus marks a code or a telephone number, which must stay text.
fn number(text: &str, convention: Convention) -> Option<Reading<'_>> {
    let (point, grouping) = if convention == American { ('.', ',') } else { (',', '.') };
    let unsigned = text.strip_prefix('-').unwrap_or(text);
    let (mantissa, exponent) =
        unsigned.split_once(['e', 'E']).map_or((unsigned, None), |(m, e)| (m, Some(e)));
    let (whole, fraction) = mantissa.split_once(point).unwrap_or((mantissa, ""));
    let leading_zero = whole.len() > 1 && whole.starts_with('0');
    if leading_zero
        || !all_digits(fraction)
        || (fraction.is_empty() && (whole.is_empty() || whole != mantissa))
    {
        return None;
    }
    let is_separator = |letter| letter == grouping || matches!(letter, '\u{a0}' | '\u{202f}' | '\'');
    let grouped = !all_digits(whole);
    if grouped {
        let mut groups = whole.split(is_separator);
        let first = groups.next().filter(|first| (1..=3).contains(&first.len()) && all_digits(first));
        // Four groups with points are an IP address.
        if first.is_none()
            || !groups.all(|group| group.len() == 3 && all_digits(group))
            || (fraction.is_empty() && whole.matches('.').count() == 3)
        {
            return None;
        }
    }
    let standard: Cow<str> = if grouped || (convention == European && !fraction.is_empty()) {
        text.chars().filter(|letter| !is_separator(*letter)).map(|l| if l == ',' { '.' } else { l }).collect()
    } else {
        text.into()
    };
    if exponent.is_some() && !standard.parse::<f64>().is_ok_and(f64::is_finite) {
        return None;
    }
    let whole_digits = whole.bytes().filter(u8::is_ascii_digit).count();
    // A program prints a double with up to 17 digits, but only 15 digits of an integer are safe.
    let beyond_double = if fraction.is_empty() || whole_digits > 15 {
        whole_digits > 15
    } else if whole == "0" {
        fraction.trim_matches('0').len() > 17
    } else {
        whole_digits + fraction.trim_end_matches('0').len() > 17
    };
    let digits = Digits {
        whole: whole_digits,
        places: fraction.len(),
        beyond_bigint: whole_digits > 18 && standard.parse::<i64>().is_err(),
        beyond_double: beyond_double && exponent.is_none(),
        only_double: exponent.is_some(),
    };
    Some((Kind::Number(digits), standard))
}

fn temporal(text: &str, convention: Convention) -> Option<Reading<'_>> {
    let Some(colon) = text.find(':') else {
        return Some((Kind::Date, date(text, convention)?));
    };
    let Some(split) = text[..colon].rfind([' ', 'T']) else {
        return time(text).filter(|(_, nanoseconds)| !nanoseconds).map(|(time, _)| (Kind::Time, time));
    };
    let (day, rest) = (date(text[..split].trim_end_matches([' ', ',']), convention)?, &text[split + 1..]);
    let (clock, zone) = rest.split_at(rest.find(['Z', '+', '-']).unwrap_or(rest.len()));
    let offset = zone.get(1..).unwrap_or_default().replace(':', "");
    if !(zone.is_empty() || zone == "Z" || (matches!(offset.len(), 2 | 4) && all_digits(&offset))) {
        return None;
    }
    let (clock, nanoseconds) = time(clock.trim_end())?;
    let standard = match (&day, &clock) {
        (Cow::Borrowed(day), Cow::Borrowed(clock))
            if day.len() + 1 + clock.len() + zone.len() == text.len() =>
        {
            text.into()
        }
        _ => format!("{day}T{clock}{zone}").into(),
    };
    Some((Kind::Timestamp { zoned: !zone.is_empty(), nanoseconds }, standard))
}

fn date(text: &str, convention: Convention) -> Option<Cow<'_, str>> {
    let mut parts = text.split(['-', '/', '.', ' ', ',']).filter(|part| !part.is_empty());
    let (Some(a), Some(b), Some(c), None) = (parts.next(), parts.next(), parts.next(), parts.next()) else {
        return None;
    };
    let named = |part: &str| part.parse::<Month>().ok().map(|month| month.number_from_month());
    let day_first =
        named(b).is_some() || (named(a).is_none() && (convention == European || text.contains('.')));
    let (year, month, day) = match (a.len(), c.len()) {
        (4, ..=2) if all_digits(a) => (a, b, c),
        (_, 4) if day_first => (c, b, a),
        (_, 4) => (c, a, b),
        // As spreadsheets save them: 3-Apr-26 and 3/4/26. With other marks, it could be a version or start with the year.
        (..=2, 2) if named(b).is_some() || text.contains('/') => {
            if day_first {
                (c, b, a)
            } else {
                (c, a, b)
            }
        }
        _ => return None,
    };
    let small = |part: &str| part.parse::<u32>().ok().filter(|_| part.len() <= 2 && all_digits(part));
    let year = small(year)
        .map_or(year.parse().ok(), |short| Some(short as i32 + if short < 69 { 2000 } else { 1900 }));
    let date = NaiveDate::from_ymd_opt(year?, small(month).or_else(|| named(month))?, small(day)?)?;
    let iso = text.len() == 10
        && a.len() == 4
        && all_digits(b)
        && text.as_bytes()[4] == b'-'
        && text.as_bytes()[7] == b'-';
    Some(if iso { text.into() } else { date.to_string().into() })
}

/// Also tells whether the time is finer than microseconds.
fn time(text: &str) -> Option<(Cow<'_, str>, bool)> {
    const FORMATS: [&str; 4] = ["%H:%M:%S%.f", "%H:%M", "%I:%M:%S %p", "%I:%M %p"];
    let (format, time) = (0..)
        .zip(FORMATS)
        .find_map(|(n, format)| Some((n, NaiveTime::parse_from_str(text, format).ok()?)))?;
    let iso = format == 0 && text.len() >= 8 && text.as_bytes()[2] == b':' && text.as_bytes()[5] == b':';
    Some((if iso { text.into() } else { time.to_string().into() }, time.nanosecond() % 1000 != 0))
}
