//! Dates, times and their differences. Every instant is in UTC.

use chrono::format::{Parsed, StrftimeItems};
use chrono::{DateTime, Datelike, NaiveDate, NaiveDateTime, NaiveTime, Timelike};

use super::{ANY, Args, Entry, FLOAT, INT, Returns, STR};
use crate::error::{overflow, raise};
use crate::value::{self, Names, parse_moment};
use crate::{Evaluator, Result, Type, Value};

const DATE: Returns = |_| Type::Date;

pub(super) const ALL: &[Entry] = &[
    ("date(year, month?, day?)", DATE, |_, a| match a.given(1) {
        None => moment(&iso(a)?, a).map(|moment| Value::Date(moment.date())),
        _ => day(a, [a.int(0)?, a.int(1)?, a.int(2)?]).map(Value::Date),
    }),
    (
        "time(hour?, minute?, second?, microsecond?)",
        |_| Type::Time,
        |_, a| clock(a, 0, NaiveTime::MIN).map(Value::Time),
    ),
    (
        "datetime(year, month, day, hour?, minute?, second?, microsecond?, tzinfo?)",
        |args| Type::DateTime(args.len() > 7),
        |_, a| {
            let moment = day(a, [a.int(0)?, a.int(1)?, a.int(2)?])?.and_time(clock(a, 3, NaiveTime::MIN)?);
            Ok(Value::DateTime(moment, a[7].is_true()))
        },
    ),
    (
        "timedelta(days?, seconds?, microseconds?, milliseconds?, minutes?, hours?, weeks?)",
        |_| Type::Delta,
        timedelta,
    ),
    ("date.today()", DATE, |e, _| Ok(Value::Date(e.meter.host.now().date()))),
    ("datetime.today()", |_| Type::DateTime(false), |e, _| Ok(Value::DateTime(e.meter.host.now(), false))),
    ("datetime.utcnow()", |_| Type::DateTime(false), |e, _| Ok(Value::DateTime(e.meter.host.now(), false))),
    (
        "datetime.now(tz?)",
        |args| Type::DateTime(!args.is_empty()),
        |e, a| Ok(Value::DateTime(e.meter.host.now(), a[0].is_true())),
    ),
    ("date.fromisoformat(text)", DATE, |_, a| {
        Some(iso(a)?).filter(|day| matches!(day, Value::Date(_))).ok_or_else(|| a.invalid(0))
    }),
    ("datetime.fromisoformat(text)", ANY, |_, a| match iso(a)? {
        Value::Date(day) => Ok(Value::DateTime(day.into(), false)),
        moment => Ok(moment),
    }),
    ("datetime.strptime(text, format)", ANY, strptime),
    (
        "datetime.fromtimestamp(seconds, tz?)",
        |args| Type::DateTime(args.len() > 1),
        |_, a| {
            let instant = DateTime::from_timestamp_micros((a.float(0)? * 1e6).round() as i64)
                .ok_or_else(|| a.invalid(0))?;
            Ok(Value::DateTime(instant.naive_utc(), a[1].is_true()))
        },
    ),
    ("datetime.date(self)", DATE, |_, a| Ok(Value::Date(own(a)?.date()))),
    ("datetime.time(self)", |_| Type::Time, |_, a| Ok(Value::Time(own(a)?.time()))),
    (
        "datetime.timestamp(self)",
        FLOAT,
        |_, a| Ok((own(a)?.and_utc().timestamp_micros() as f64 / 1e6).into()),
    ),
    ("date.weekday(self)", INT, |_, a| Ok(Value::Int(own(a)?.weekday().num_days_from_monday().into()))),
    ("date.isoweekday(self)", INT, |_, a| Ok(Value::Int(own(a)?.weekday().number_from_monday().into()))),
    ("date.toordinal(self)", INT, |_, a| Ok(Value::Int(own(a)?.num_days_from_ce().into()))),
    (
        "date.isocalendar(self)",
        |_| Type::Tuple(vec![Type::Int; 3], Some(calendar_names())),
        |_, a| {
            let (week, weekday) = (own(a)?.iso_week(), own(a)?.weekday().number_from_monday());
            let parts = [week.year().into(), week.week().into(), weekday.into()];
            Ok(Value::tuple(parts.map(Value::Int).into(), Some(calendar_names())))
        },
    ),
    ("date.isoformat(self)", STR, |_, a| Ok(a[0].to_string().replace(' ', "T").into())),
    ("time.isoformat(self)", STR, |_, a| Ok(a[0].to_string().into())),
    ("date.strftime(self, format)", STR, |e, a| {
        value::strftime(&a[0], a.text(1)?, &mut e.meter).map(Value::from)
    }),
    ("time.strftime(self, format)", STR, |e, a| {
        value::strftime(&a[0], a.text(1)?, &mut e.meter).map(Value::from)
    }),
    (
        "date.replace(self, year?, month?, day?, hour?, minute?, second?, microsecond?)",
        |args| args[0].clone(),
        |_, a| {
            let old = own(a)?;
            let part = |position, old: i64| a.optional(position, Args::int).map(|new| new.unwrap_or(old));
            let day = day(
                a,
                [part(1, old.year().into())?, part(2, old.month().into())?, part(3, old.day().into())?],
            )?;
            match a[0] {
                Value::DateTime(_, utc) => Ok(Value::DateTime(day.and_time(clock(a, 4, old.time())?), utc)),
                _ => Ok(Value::Date(day)),
            }
        },
    ),
    ("timedelta.total_seconds(self)", FLOAT, |_, a| match a[0] {
        Value::Delta(length) => Ok((length as f64 / 1e6).into()),
        _ => Err(a.wrong(0, "a timedelta")),
    }),
];

fn calendar_names() -> Names {
    Names::of_tuple(["year", "week", "weekday"].map(Into::into).into())
}

fn moment(value: &Value, args: Args) -> Result<NaiveDateTime> {
    value.as_moment().ok_or_else(|| args.wrong(0, "a date"))
}

fn own(args: Args) -> Result<NaiveDateTime> {
    moment(&args[0], args)
}

/// A file's column of ISO dates is already read as dates, so those pass.
fn iso(args: Args) -> Result<Value> {
    if args[0].as_moment().is_some() {
        Ok(args[0].clone())
    } else {
        parse_moment(args.text(0)?).ok_or_else(|| args.invalid(0))
    }
}

fn day(args: Args, [year, month, day]: [i64; 3]) -> Result<NaiveDate> {
    let date =
        || NaiveDate::from_ymd_opt(year.try_into().ok()?, month.try_into().ok()?, day.try_into().ok()?);
    let found = date().filter(|_| (1..=9999).contains(&year));
    found.ok_or_else(|| raise!(Value, "{} found no day {year}-{month}-{day}", args.of.name))
}

/// The four arguments from `first` on, with the parts of `old` for those left out.
fn clock(args: Args, first: usize, old: NaiveTime) -> Result<NaiveTime> {
    let mut parts = [old.hour(), old.minute(), old.second(), old.nanosecond() / 1000];
    for (position, (part, limit)) in (first..).zip(parts.iter_mut().zip([24, 60, 60, 1_000_000])) {
        if let Some(new) = args.optional(position, Args::int)? {
            *part =
                u32::try_from(new).ok().filter(|new| *new < limit).ok_or_else(|| args.invalid(position))?;
        }
    }
    Ok(NaiveTime::from_hms_micro_opt(parts[0], parts[1], parts[2], parts[3]).unwrap_or_default())
}

fn timedelta(_: &mut Evaluator, args: Args) -> Result<Value> {
    const SECOND: i64 = 1_000_000;
    let units = [86_400 * SECOND, SECOND, 1, 1000, 60 * SECOND, 3600 * SECOND, 7 * 86_400 * SECOND];
    let mut total = 0i128;
    for (position, unit) in units.into_iter().enumerate() {
        let rough = (args.optional(position, Args::float)?.unwrap_or(0.0) * unit as f64).round_ties_even();
        total = total.saturating_add(
            args[position].as_int().map_or(rough as i128, |count| i128::from(count) * i128::from(unit)),
        );
    }
    i64::try_from(total).map(Value::Delta).map_err(|_| overflow())
}

fn strptime(_: &mut Evaluator, args: Args) -> Result<Value> {
    let (text, format, mut parsed) = (args.text(0)?, args.text(1)?.replace(".%f", "%.f"), Parsed::new());
    let mut read = || {
        chrono::format::parse(&mut parsed, text, StrftimeItems::new(&format)).ok()?;
        // Setting a part that the text has given changes nothing.
        if parsed.to_naive_date().is_err() {
            let _ = (
                parsed.set_month(1),
                parsed.set_day(1),
                parsed.year_mod_100().is_none().then(|| parsed.set_year(1900)),
            );
        }
        let _ = (
            parsed.hour_mod_12().is_none().then(|| parsed.set_hour(0)),
            parsed.set_ampm(false),
            parsed.set_minute(0),
        );
        Some(match parsed.offset() {
            Some(_) => Value::DateTime(parsed.to_datetime().ok()?.naive_utc(), true),
            None => Value::DateTime(parsed.to_naive_datetime_with_offset(0).ok()?, false),
        })
    };
    read().ok_or_else(|| {
        args[0].advise(raise!(Value, "{} does not fit the format {}", args[0].brief(), args[1].brief()))
    })
}
