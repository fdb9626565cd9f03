//! The SQL that a source speaks.

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Dialect {
    Postgres,
    MySql,
    Sqlite,
    /// Files in another process, which reads them with the same engine.
    Weir,
    SqlServer,
    Oracle,
    Redshift,
    BigQuery,
    /// Standard SQL, for a server of any make.
    FlightSql,
    /// The same, with ODBC's spelling of dates.
    Odbc,
}

use Dialect::*;

impl Dialect {
    pub fn name(self) -> &'static str {
        match self {
            Postgres => "postgres",
            MySql => "mysql",
            Sqlite => "sqlite",
            Weir => "weir",
            SqlServer => "sqlserver",
            Oracle => "oracle",
            Redshift => "redshift",
            BigQuery => "bigquery",
            FlightSql => "flightsql",
            Odbc => "odbc",
        }
    }

    /// For a kind of connection, as the catalog names it.
    pub fn of_kind(kind: &str) -> Self {
        let databases = [Postgres, MySql, Sqlite, SqlServer, Oracle, Redshift, BigQuery, FlightSql, Odbc];
        databases.into_iter().find(|dialect| dialect.name() == kind).unwrap_or(Weir)
    }

    /// Whether it gets only comparisons of columns, simple aggregates and limits. More is sent only to the databases
    /// that random queries are run against.
    pub fn is_basic(self) -> bool {
        !matches!(self, Postgres | MySql | Sqlite | Weir)
    }

    pub fn quote_name(self, name: &str) -> String {
        match self {
            MySql => format!("`{}`", name.replace('`', "``")),
            BigQuery => format!("`{}`", name.replace('\\', "\\\\").replace('`', "\\`")),
            SqlServer => format!("[{}]", name.replace(']', "]]")),
            _ => format!("\"{}\"", name.replace('"', "\"\"")),
        }
    }

    /// Leaves out the parts that are empty.
    pub fn quote_path(self, parts: impl IntoIterator<Item = impl AsRef<str>>) -> String {
        let parts = parts.into_iter().filter(|part| !part.as_ref().is_empty());
        parts.map(|part| self.quote_name(part.as_ref())).collect::<Vec<_>>().join(".")
    }

    /// What stands between a table and its alias.
    pub fn before_alias(self) -> &'static str {
        if self == Oracle { " " } else { " AS " }
    }

    /// A table of one row.
    pub fn one_row(self) -> &'static str {
        if self == Oracle { "dual" } else { "(SELECT 1 AS one) AS one_row" }
    }
}
