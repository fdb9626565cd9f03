//! The one writer of values for each dialect.

use arrow::datatypes::DataType;
use arrow::temporal_conversions::{date32_to_datetime, time64us_to_time, timestamp_us_to_datetime};
use chrono::{Datelike, NaiveDateTime};
use datafusion::common::ScalarValue;
use weir_core::connectors::Dialect::{self, MySql, Postgres, Sqlite, Weir};
use weir_core::types::sql_name;

use super::Reason;
use super::expression::postgres_type;

pub(super) fn literal(dialect: Dialect, value: &ScalarValue) -> Result<String, Reason> {
    write(dialect, value).ok_or_else(|| {
        format!("{} has no exact form of this {} value", dialect.name(), sql_name(&value.data_type()))
    })
}

fn write(dialect: Dialect, value: &ScalarValue) -> Option<String> {
    let data_type = value.data_type();
    if dialect == Weir {
        return weir(value, &data_type);
    }
    let typed = |text: &str| Some(format!("CAST({text} AS {})", postgres_type(&data_type)?));
    if value.is_null() {
        let readable =
            postgres_type(&data_type).is_some() && data_type != DataType::Float32 || data_type.is_integer();
        return if dialect == Postgres { typed("NULL") } else { readable.then(|| "NULL".into()) };
    }
    if let Some(Some(text)) = value.try_as_str() {
        return plain_text(dialect, text)
            .map(|sql| if dialect == MySql { format!("_binary{sql}") } else { sql });
    }
    let signed = |digits: String| if digits.starts_with('-') { format!("({digits})") } else { digits };
    match (value, dialect) {
        (ScalarValue::Boolean(Some(truth)), _) => Some(if *truth { "(1 = 1)" } else { "(1 = 0)" }.into()),
        (ScalarValue::UInt64(_), Sqlite | Postgres) => None,
        _ if data_type.is_integer() => Some(signed(value.to_string())),
        // With a point, it is a decimal in the source too.
        (_, Postgres | MySql) if data_type.is_decimal() => {
            let digits = as_text(value)?;
            let digits = if digits.contains('.') { digits } else { digits + ".0" };
            (dialect == Postgres || (digits.len() <= 65 && digits.split_once('.')?.1.len() <= 30))
                .then(|| signed(digits))
        }
        (ScalarValue::Float32(Some(float)), Postgres) if float.is_finite() => typed(&format!("'{float:e}'")),
        (ScalarValue::Float64(Some(float)), Postgres) if float.is_finite() => typed(&format!("'{float:e}'")),
        (ScalarValue::Float64(Some(float)), MySql) if float.is_finite() => Some(signed(format!("{float:e}"))),
        // SQLite's parser can miss the last bit of a long number.
        (ScalarValue::Float64(Some(float)), Sqlite) if float.is_finite() && float.to_string().len() <= 15 => {
            Some(signed(format!("{float:e}")))
        }
        (ScalarValue::Binary(Some(bytes)), _) => {
            let hex: String = bytes.iter().map(|byte| format!("{byte:02x}")).collect();
            Some(match dialect {
                Postgres => typed(&format!("'\\x{hex}'"))?,
                MySql => format!("_binary X'{hex}'"),
                _ => format!("X'{hex}'"),
            })
        }
        (ScalarValue::Date32(Some(days)), _) => {
            dated(dialect, "DATE", date32_to_datetime(*days)?, "%Y-%m-%d")
        }
        (ScalarValue::TimestampMicrosecond(Some(micros), zone), _) => {
            // Every session is in UTC.
            let keyword = if zone.is_some() && dialect == Postgres { "TIMESTAMPTZ" } else { "TIMESTAMP" };
            dated(dialect, keyword, timestamp_us_to_datetime(*micros)?, "%Y-%m-%d %H:%M:%S%.6f")
        }
        (ScalarValue::Time64Microsecond(Some(micros)), Postgres) => {
            Some(format!("TIME '{}'", time64us_to_time(*micros)?))
        }
        _ => None,
    }
}

/// Text in the connection's own collation. Postgres and SQLite end a statement at a NUL.
pub(super) fn plain_text(dialect: Dialect, text: &str) -> Option<String> {
    (!text.contains('\0')).then(|| dialect.quote_text(text))
}

fn as_text(value: &ScalarValue) -> Option<String> {
    Some(value.cast_to(&DataType::Utf8).ok()?.try_as_str()??.to_owned())
}

/// The first and the last year stay local: Postgres's infinities read as dates in them.
fn dated(dialect: Dialect, keyword: &str, moment: NaiveDateTime, format: &str) -> Option<String> {
    let text = (2..9999).contains(&moment.year()).then(|| moment.format(format))?;
    Some(if dialect == Sqlite { format!("'{text}'") } else { format!("{keyword} '{text}'") })
}

/// Goes by way of text, and only if that gives the very same value back.
fn weir(value: &ScalarValue, data_type: &DataType) -> Option<String> {
    let text = if value.is_null() { None } else { Some(as_text(value)?) };
    if data_type.is_nested() || ScalarValue::Utf8(text.clone()).cast_to(data_type).ok()? != *value {
        return None;
    }
    Some(match (data_type, text) {
        (DataType::Utf8, Some(text)) => Weir.quote_text(&text),
        (DataType::Int64, Some(text)) if !text.starts_with('-') => text,
        (_, text) => {
            let sql = text.map_or("NULL".into(), |text| Weir.quote_text(&text));
            format!("arrow_cast({sql}, {})", Weir.quote_text(&data_type.to_string()))
        }
    })
}

/// A LIKE pattern as a literal, which for SQLite is one of GLOB, since its LIKE ignores letter case.
pub(super) fn like_pattern(dialect: Dialect, pattern: &str) -> Result<String, Reason> {
    let mut glob = String::new();
    let mut letters = pattern.chars();
    while let Some(letter) = letters.next() {
        match letter {
            '_' if dialect == MySql => {
                return Err("in mysql, _ would match one byte or ignore letter case".into());
            }
            '_' => glob.push('?'),
            '%' => glob.push('*'),
            '*' | '?' | '[' => glob.extend(['[', letter, ']']),
            '\\' => glob.push(
                letters
                    .next()
                    .filter(|next| "%_\\".contains(*next))
                    .ok_or("sources differ on a lone backslash in a pattern")?,
            ),
            other => glob.push(other),
        }
    }
    literal(dialect, &ScalarValue::from(if dialect == Sqlite { glob.as_str() } else { pattern }))
}
