//! The values that a source reads exactly as Weir does.

use arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::ScalarValue;
use weir_core::connectors::Dialect::{self, MySql, Postgres, Sqlite, Weir};
use weir_core::literal::{as_text, postgres_type};
use weir_core::types::sql_name;

use super::Reason;

pub(super) fn literal(dialect: Dialect, value: &ScalarValue) -> Result<String, Reason> {
    let data_type = value.data_type();
    if !is_exact(dialect, value, &data_type) {
        return Err(format!("{} has no exact form of this {} value", dialect.name(), sql_name(&data_type)));
    }
    let sql = dialect.literal(value).map_err(|error| error.detail)?;
    Ok(if dialect == MySql && data_type.is_string() && !value.is_null() {
        format!("_binary{sql}")
    } else {
        sql
    })
}

fn is_exact(dialect: Dialect, value: &ScalarValue, data_type: &DataType) -> bool {
    let text = || as_text(value).unwrap_or_default();
    match (data_type, dialect) {
        (_, Weir) => true,
        (_, Postgres) if postgres_type(data_type).is_none() => false,
        // The first and the last year stay local: Postgres's infinities read as dates in them.
        (DataType::Date32 | DataType::Timestamp(TimeUnit::Microsecond, _), _) => {
            // Oracle's calendar is the Julian one before that.
            let first = if dialect == Dialect::Oracle { "1583-" } else { "0002-" };
            value.is_null() && !dialect.is_basic()
                || text().get(..5).is_some_and(|year| (first.."9998-").contains(&year) && year.ends_with('-'))
        }
        (_, Postgres) => true,
        _ if dialect.is_basic() => super::basic::is_exact(dialect, value),
        // SQLite's parser can miss the last bit of a long number.
        (DataType::Float64, _) => dialect == MySql || text().len() <= 15,
        (DataType::Decimal128(_, scale) | DataType::Decimal256(_, scale), _) => {
            dialect == MySql && *scale <= 30 && text().len() <= 65
        }
        _ => {
            data_type.is_integer()
                || data_type.is_string()
                || matches!(data_type, DataType::Boolean | DataType::Binary)
        }
    }
}

/// Text in the connection's own collation.
pub(super) fn plain_text(dialect: Dialect, text: &str) -> Option<String> {
    let value = text.into();
    dialect.literal(&value).ok().filter(|_| !dialect.is_basic() || super::basic::is_exact(dialect, &value))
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
