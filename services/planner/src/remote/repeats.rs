//! A fragment that a plan has several times is read once.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::sql::sqlparser::dialect::{GenericDialect, MySqlDialect, PostgreSqlDialect};
use datafusion::sql::sqlparser::tokenizer::{Token, Tokenizer};
use weir_core::connectors::Dialect;

use super::FragmentExec;

/// A larger result is not held in memory, and each copy of its fragment reads it.
pub(crate) const MAX_SHARED_ROWS: f64 = 250_000.0;
pub(super) const MAX_SHARED_BYTES: usize = 64 << 20;

/// `None` inside once the rows have turned out to be too many.
pub(super) type Shared = Arc<tokio::sync::OnceCell<Option<Vec<RecordBatch>>>>;

pub(crate) fn share_repeats(fragments: &[&FragmentExec]) {
    let mut alike: HashMap<_, Vec<_>> = HashMap::new();
    for fragment in fragments {
        if let Some((select, estimate)) =
            fragment.written.as_ref().filter(|(_, known)| known.rows <= MAX_SHARED_ROWS)
        {
            alike.entry(estimate.signature).or_default().push((select.dialect, *fragment));
        }
    }
    let mut same: HashMap<_, Vec<_>> = HashMap::new();
    for (dialect, fragment) in alike.into_values().filter(|alike| alike.len() > 1).flatten() {
        if let Some(tokens) = with_aliases_renumbered(dialect, &fragment.report.sql) {
            same.entry((&fragment.report.connection, tokens)).or_default().push(fragment);
        }
    }
    for copies in same.into_values().filter(|copies| copies.len() > 1) {
        let shared = Shared::default();
        copies.into_iter().for_each(|copy| _ = copy.shared.set(shared.clone()));
    }
}

/// Every name that is not one of our own aliases is quoted.
fn with_aliases_renumbered(dialect: Dialect, sql: &str) -> Option<Vec<Token>> {
    let mut tokens = match dialect {
        Dialect::MySql => Tokenizer::new(&MySqlDialect {}, sql).tokenize(),
        Dialect::Postgres => Tokenizer::new(&PostgreSqlDialect {}, sql).tokenize(),
        Dialect::Sqlite | Dialect::Weir => Tokenizer::new(&GenericDialect {}, sql).tokenize(),
        _ => return None,
    }
    .ok()?;
    let mut numbers = HashMap::new();
    for token in &mut tokens {
        if let Token::Word(word) = token
            && word.quote_style.is_none()
            && let Some(number) = word.value.strip_prefix('t').and_then(|number| number.parse::<usize>().ok())
        {
            let next = numbers.len();
            word.value = format!("t{}", numbers.entry(number).or_insert(next));
        }
    }
    Some(tokens)
}
