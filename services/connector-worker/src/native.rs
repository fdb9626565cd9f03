//! Checks a user's text for the sources that have no session that only reads, or no way to prepare one statement.

use weir_core::connectors::Dialect;
use weir_core::{Code, Result};
use weir_mql::{Kind, Syntax, Token};

const WRITES: &[&str] = &["INSERT", "UPDATE", "DELETE", "MERGE", "INTO"];
/// There, nothing has to stand between two statements. All of these are reserved words.
const IN_SQL_SERVER: &[&str] = &[
    "ALTER",
    "BACKUP",
    "BEGIN",
    "CHECKPOINT",
    "COMMIT",
    "CREATE",
    "DBCC",
    "DECLARE",
    "DENY",
    "DROP",
    "EXEC",
    "EXECUTE",
    "GRANT",
    "KILL",
    "OPENDATASOURCE",
    "OPENQUERY",
    "OPENROWSET",
    "RECONFIGURE",
    "RESTORE",
    "REVERT",
    "REVOKE",
    "ROLLBACK",
    "SET",
    "SETUSER",
    "SHUTDOWN",
    "TRIGGER",
    "TRUNCATE",
    "UPDATETEXT",
    "USE",
    "WRITETEXT",
];

pub(crate) fn require_query(dialect: Dialect, sql: &str) -> Result<()> {
    let mut tokens = weir_mql::tokens(sql, Syntax::of_kind(dialect.name()))
        .map_err(|error| Code::SyntaxError.error(error.message))?;
    tokens.retain(|token| !token.is_blank());
    let refusal =
        |what: &str| Code::ReadOnly.error(format!("a fragment must be one query, and this one has {what}"));
    if let Some(first) =
        tokens.first().filter(|first| !first.is_any(&["SELECT", "WITH", "VALUES", "TABLE", "("]))
    {
        return Err(refusal(&format!("{} at its start", first.text)));
    }
    let may_be_sql_server = matches!(dialect, Dialect::SqlServer | Dialect::Odbc);
    // SQL Server reads `1DELETE` as two words.
    let hides_word = |token: &Token| {
        let digits = token.text.strip_prefix("0x").map_or("0123456789eE", |_| "0123456789abcdefABCDEFx");
        token.kind == Kind::Word
            && token.text.starts_with(|first: char| first.is_ascii_digit())
            && !token.text.chars().all(|letter| digits.contains(letter))
    };
    let is_refused = |token: &&Token| {
        token.is(";")
            || token.is_any(WRITES)
            || may_be_sql_server && (token.is_any(IN_SQL_SERVER) || hides_word(token))
    };
    tokens
        .iter()
        .find(is_refused)
        .map_or(Ok(()), |token| Err(refusal(&token.text).with_hint("if that is a name, put it in quotes")))
}

/// Gives one backslash on a server where a backslash escapes, and else two.
pub(crate) const BACKSLASH_PROBE: &str = r"SELECT '\\' AS probe";

/// A value that was quoted by the wrong rule could end its string early. `probe` is the server's answer.
pub(crate) fn require_known_backslashes(dialect: Dialect, probe: Option<&str>) -> Result<()> {
    if probe == Some(if dialect == Dialect::Redshift { r"\" } else { r"\\" }) {
        return Ok(());
    }
    Err(Code::Unsupported
        .error("this server has its own rule for backslashes, so it gets no text that holds one"))
}
