//! Conditions of WHERE and ON. Only whether they are true matters there, which allows two things that a value
//! does not: leaving a part to Weir, and adding a comparison that lets the source use an index.

use datafusion::common::ScalarValue;
use datafusion::logical_expr::{BinaryExpr, Expr, Operator};
use weir_core::connectors::Lookup;

use super::Reason;
use super::basic::MAX_LIST;
use super::expression::{Writer, within_limits};
use super::literal::{literal, plain_text};
use super::select::Stored;

pub(super) enum Pushed {
    Exact(String),
    /// Keeps at least the right rows. Weir checks them again.
    Superset(String, Reason),
    Local(Reason),
}

use Pushed::{Exact, Local, Superset};

/// A comparison of bare columns.
pub(super) struct IndexTest {
    sql: String,
    exact: bool,
}

impl Writer<'_> {
    pub(super) fn condition(&self, expr: &Expr) -> Pushed {
        if let Expr::BinaryExpr(BinaryExpr { left, op: op @ (Operator::And | Operator::Or), right }) = expr {
            let both = |left, right| format!("({left} {op} {right})");
            return match (self.condition(left), self.condition(right)) {
                (Exact(left), Exact(right)) => within_limits(both(left, right)).map_or_else(Local, Exact),
                (Superset(left, why), Exact(right) | Superset(right, _))
                | (Exact(left), Superset(right, why)) => {
                    within_limits(both(left, right)).map_or_else(Local, |sql| Superset(sql, why))
                }
                (Local(why), Exact(sql) | Superset(sql, _)) | (Exact(sql) | Superset(sql, _), Local(why))
                    if *op == Operator::And =>
                {
                    Superset(sql, why)
                }
                (Local(why), _) | (_, Local(why)) => Local(why),
            };
        }
        match (self.index_test(expr), self.value(expr)) {
            (Some(IndexTest { sql, exact: true }), _) | (None, Ok(sql)) => Exact(sql),
            (Some(index), Ok(sql)) => Exact(format!("({} AND {sql})", index.sql)),
            (Some(index), Err(reason)) if self.dialect.is_basic() => Superset(index.sql, reason),
            (_, Err(reason)) => Local(reason),
        }
    }

    pub(super) fn stored(&self, expr: &Expr) -> Option<&Stored> {
        self.column(expr)?.stored.as_ref()
    }

    pub(super) fn index_test(&self, expr: &Expr) -> Option<IndexTest> {
        match expr {
            Expr::InList(list) if self.dialect.is_basic() && list.list.len() > MAX_LIST => None,
            Expr::InList(list) if !list.negated => against_values(self, &list.expr, Operator::Eq, &list.list),
            Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq, right })
                if right.as_literal().is_none() && !self.dialect.is_basic() =>
            {
                let (left, right) = (self.stored(left)?, self.stored(right)?);
                let usable =
                    left.lookup == right.lookup && !matches!(left.lookup, Lookup::None | Lookup::Text);
                usable.then(|| IndexTest {
                    sql: format!("{} = {}", left.sql, right.sql),
                    exact: left.lookup == Lookup::Uuid,
                })
            }
            Expr::BinaryExpr(BinaryExpr { left, op, right }) => {
                against_values(self, left, *op, std::slice::from_ref(right))
            }
            _ => None,
        }
    }
}

fn against_values(writer: &Writer, column: &Expr, op: Operator, values: &[Expr]) -> Option<IndexTest> {
    let stored = writer.stored(column)?;
    let is_range = matches!(op, Operator::Lt | Operator::LtEq | Operator::Gt | Operator::GtEq);
    if op != Operator::Eq && !(is_range && stored.lookup == Lookup::Superset) {
        return None;
    }
    let write = |value: &ScalarValue| {
        let text = |usable: &dyn Fn(&str) -> bool| {
            plain_text(writer.dialect, value.try_as_str()?.filter(|text| usable(text))?)
        };
        match &stored.lookup {
            Lookup::None => None,
            Lookup::Superset => literal(writer.dialect, value).ok(),
            Lookup::Text => text(&|text| !text.ends_with(' ')),
            Lookup::Uuid => text(&is_canonical_uuid),
            // MySQL refuses a character that the column's character set lacks.
            Lookup::Collation(name) => {
                text(&|text| text.is_ascii() || name == "utf8" || name.starts_with("utf8mb4"))
            }
        }
    };
    let values = values.iter().map(|value| write(value.as_literal()?)).collect::<Option<Vec<_>>>()?;
    let sql = match &values[..] {
        [value] => format!("{} {op} {value}", stored.sql),
        _ => format!("{} IN ({})", stored.sql, values.join(", ")),
    };
    Some(IndexTest { sql, exact: matches!(stored.lookup, Lookup::Text | Lookup::Uuid) })
}

fn is_canonical_uuid(text: &str) -> bool {
    let fits = |(index, byte)| {
        if [8, 13, 18, 23].contains(&index) {
            byte == b'-'
        } else {
            matches!(byte, b'0'..=b'9' | b'a'..=b'f')
        }
    };
    text.len() == 36 && text.bytes().enumerate().all(fits)
}
