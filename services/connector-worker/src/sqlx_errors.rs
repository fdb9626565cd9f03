//! What the errors of sqlx mean.

use weir_core::{Code, Error};

/// Turns a driver's error into ours. The drivers never quote a password.
pub(crate) fn failure(error: sqlx::Error) -> Error {
    match error {
        // SQLSTATE class 22 is about values, such as an overflow.
        sqlx::Error::Database(error) if error.code().is_some_and(|state| state.starts_with("22")) => {
            Code::InvalidValue.error(error.message())
        }
        sqlx::Error::Database(error) if error.is_unique_violation() => {
            Code::DuplicateKey.error(error.message())
        }
        sqlx::Error::Database(error) if error.code().is_some_and(|state| state.starts_with("23")) => {
            Code::InvalidValue.error(error.message())
        }
        sqlx::Error::Database(error) => Code::SourceError.error(error.message()),
        sqlx::Error::Io(error) if error.kind() == std::io::ErrorKind::UnexpectedEof => {
            Code::SourceUnavailable.error("the server closed the connection")
        }
        sqlx::Error::Io(error) => Code::SourceUnavailable.error(error),
        other => Code::SourceError.error(other),
    }
}

/// For a text that a user wrote, in which a fault is the caller's and not the source's.
pub(crate) fn native_failure(error: sqlx::Error) -> Error {
    match &error {
        sqlx::Error::Database(refusal) if refusal.code().is_some_and(|state| state == "25006") => {
            Code::ReadOnly.error(refusal.message())
        }
        sqlx::Error::Database(refusal) => Code::InvalidQuery.error(refusal.message()),
        _ => failure(error),
    }
}

/// A comment that keeps a text out of sqlx's cache of statements, whose types may be out of date.
pub(crate) fn uncached(sql: &str) -> sqlx::SqlStr {
    sqlx::SqlSafeStr::into_sql_str(sqlx::AssertSqlSafe(format!("/* {} */ {sql}", uuid::Uuid::new_v4())))
}
