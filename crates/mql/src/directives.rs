//! `@output(...)` and `@cache(...)`.

use std::time::Duration;

use chrono::{DateTime, NaiveDate, NaiveDateTime};

use crate::{Result, error};

#[derive(Debug, Clone, PartialEq)]
pub struct Output {
    /// The parts of the table's name, and whether each was quoted. The first may be a pattern.
    pub table: Vec<(String, bool)>,
    pub mode: OutputMode,
    /// The column that spreads the rows over several connections.
    pub shard_by: Option<String>,
    pub offset: usize,
}

#[derive(Debug, Clone, PartialEq)]
pub enum OutputMode {
    Append,
    /// With the new table's keys, if it is to have any.
    Replace(Vec<String>),
    Upsert(Vec<String>),
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Policy {
    pub max_age: Option<Duration>,
    /// In milliseconds since 1970.
    pub last: Option<i64>,
}

fn unquote(name: &str) -> String {
    name.trim().trim_matches('"').into()
}

impl Output {
    pub(crate) fn parse(arguments: &str, offset: usize) -> Result<Self> {
        let mut arguments = arguments.split(',').map(str::trim);
        let name = arguments.next().unwrap_or_default();
        let table: Vec<_> =
            name.split('.').map(|part| (unquote(part), part.trim().starts_with('"'))).collect();
        if table.iter().any(|(part, _)| part.is_empty()) {
            return Err(error(offset, "@output needs a table, such as @output(weir.totals)"));
        }
        let (mut replace, mut keys, mut shard_by, mut in_keys) = (false, Vec::new(), None, false);
        for argument in arguments {
            let (option, value) = argument
                .split_once('=')
                .map_or((argument, None), |(option, value)| (option.trim(), Some(value)));
            match (option.to_uppercase().as_str(), value) {
                ("DROP", None) => replace = true,
                ("KEYS", Some(key)) => keys.push(unquote(key)),
                ("BY", Some(column)) => shard_by = Some(unquote(column)),
                (_, None) if in_keys && !option.is_empty() => keys.push(unquote(option)),
                _ => {
                    return Err(error(
                        offset,
                        format!("@output takes DROP, KEYS=a,b and BY=column, not \"{argument}\""),
                    ));
                }
            }
            in_keys = option.eq_ignore_ascii_case("KEYS") || (in_keys && value.is_none());
        }
        match (table[0].0.contains('*'), &shard_by) {
            (true, None) => return Err(error(offset, "an output to several connections needs BY=column")),
            (false, Some(_)) => {
                return Err(error(
                    offset,
                    "BY needs an output to several connections, such as shard-*.table",
                ));
            }
            (_, Some(column))
                if !keys.is_empty() && !keys.iter().any(|key| key.eq_ignore_ascii_case(column)) =>
            {
                return Err(error(offset, "BY must be one of the KEYS, or a key could be in two shards"));
            }
            _ => {}
        }
        let mode = match (replace, keys.is_empty()) {
            (true, _) => OutputMode::Replace(keys),
            (false, true) => OutputMode::Append,
            (false, false) => OutputMode::Upsert(keys),
        };
        Ok(Self { table, mode, shard_by, offset })
    }
}

impl Policy {
    pub(crate) fn parse(arguments: &str, offset: usize) -> Result<Self> {
        let mut policy = Self::default();
        for argument in arguments.split(',').map(str::trim) {
            let invalid =
                |expected: &str| error(offset, format!("expected {expected}, found \"{argument}\""));
            let (option, value) = argument.split_once('=').unwrap_or_default();
            match option.trim().to_uppercase().as_str() {
                "MAX_AGE" => {
                    policy.max_age = Some(
                        age(value.trim())
                            .ok_or_else(|| invalid("an age in S, M, H, D or W, such as MAX_AGE=24H"))?,
                    )
                }
                "LAST" => {
                    policy.last = Some(
                        moment(value.trim())
                            .ok_or_else(|| invalid("a time such as LAST=2026-01-02T15:04"))?,
                    )
                }
                _ => return Err(invalid("MAX_AGE= or LAST=")),
            }
        }
        Ok(policy)
    }
}

fn age(text: &str) -> Option<Duration> {
    let (count, unit) = text.split_at(text.find(char::is_alphabetic)?);
    let seconds = match unit.to_uppercase().as_str() {
        "S" => 1.0,
        "M" => 60.0,
        "H" => 3600.0,
        "D" => 86_400.0,
        "W" => 604_800.0,
        _ => return None,
    };
    Duration::try_from_secs_f64(count.trim().parse::<f64>().ok()? * seconds).ok()
}

/// Without a zone, it is UTC.
fn moment(text: &str) -> Option<i64> {
    const FORMATS: [&str; 4] =
        ["%Y-%m-%dT%I:%M%p", "%Y-%m-%dT%I:%M:%S%p", "%Y-%m-%dT%H:%M:%S%.f", "%Y-%m-%dT%H:%M"];
    let text = text.replacen(' ', "T", 1).replace(' ', "");
    let zoned = DateTime::parse_from_rfc3339(&text).ok().map(|moment| moment.naive_utc());
    let local = || FORMATS.iter().find_map(|format| NaiveDateTime::parse_from_str(&text, format).ok());
    let day = || text.parse::<NaiveDate>().ok().map(NaiveDateTime::from);
    Some(zoned.or_else(local).or_else(day)?.and_utc().timestamp_millis())
}
