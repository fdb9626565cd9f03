//! Joins of two subtrees in the same source.

use datafusion::common::NullEquality;
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{Expr, Join, JoinType};
use weir_core::connectors::Dialect;

use super::condition::Pushed;
use super::expression::Writer;
use super::select::From;
use super::{Aliases, Reason, Remote, Select};

/// So few pairs of rows that even a nested loop is quick.
const FEW_PAIRS: f64 = 1e6;
/// MySQL joins at most 61 tables, and SQLite 64.
const MAX_TABLES: usize = 60;

pub(super) fn fold(
    join: &Join,
    left: &Remote,
    right: &Remote,
    matches: f64,
    aliases: &mut Aliases,
) -> Result<Select, Reason> {
    use JoinType::*;
    if left.select.connection != right.select.connection {
        return Err("the other side is not in the same source".into());
    }
    match join.join_type {
        _ if left.select.session.joins_as_written.load(std::sync::atomic::Ordering::Relaxed) => {
            return Err("a hint sets how to join".into());
        }
        _ if join.on.is_empty() => return Err("without an equality, it could multiply the rows".into()),
        _ if join.null_aware || join.null_equality == NullEquality::NullEqualsNull => {
            return Err("a source would compare NULLs row by row".into());
        }
        Full => return Err("a full join moves no fewer rows".into()),
        LeftMark | RightMark => return Err("a subquery under OR is not pushed to sources".into()),
        _ => {}
    }
    let swapped = matches!(join.join_type, Right | RightSemi | RightAnti);
    let kind = if swapped { join.join_type.swap() } else { join.join_type };
    let (outer, inner) = if swapped { (right, left) } else { (left, right) };
    let schema = outer.schema.join(&inner.schema).map_err(|error| error.to_string())?;

    let (outer_rows, inner_rows) = (outer.estimate.rows, inner.estimate.rows);
    let mut select = outer.select.clone().fenced(aliases);
    let mut inner = inner.select.clone().fenced(aliases);
    // DataFusion takes no subquery in an ON.
    let has_subquery =
        inner.conditions.iter().any(|sql| sql.trim_start_matches("NOT ").starts_with("EXISTS"));
    if kind == Left && inner.terms.iter().any(|term| !term.is_column)
        || has_subquery && inner.dialect == Dialect::Weir
    {
        inner = inner.nest(aliases);
    }
    for stored in inner.terms.iter_mut().filter_map(|term| term.stored.as_mut()) {
        stored.nullable |= kind == Left;
    }
    let outer_width = select.terms.len();
    select.terms.append(&mut inner.terms);
    let writer = select.writer(&schema);

    let keys: Vec<_> = join.on.iter().map(|(l, r)| if swapped { (r, l) } else { (l, r) }).collect();
    let equalities: Vec<_> =
        keys.iter().map(|(outer, inner)| (*outer).clone().eq((*inner).clone())).collect();
    let mut on = Vec::new();
    for condition in equalities.iter().chain(join.filter.iter().flat_map(split_conjunction)) {
        match writer.condition(condition) {
            Pushed::Exact(sql) => on.push(sql),
            Pushed::Superset(_, reason) | Pushed::Local(reason) => return Err(reason),
        }
    }
    if outer_rows * inner_rows > FEW_PAIRS
        && !keys.iter().any(|(outer, inner)| finds_quickly(&writer, outer, inner, kind))
    {
        return Err(format!("{} has no index for it", select.dialect.name()));
    }
    if matches!(kind, Inner | Left)
        && keys.len() == 1
        && matches > FEW_PAIRS.max(4.0 * (outer_rows + inner_rows))
    {
        return Err("it would multiply the rows".into());
    }

    // The inner side's own conditions must hold before the join, or an outer join would lose rows.
    on.append(&mut inner.conditions);
    let on = on.join(" AND ");
    if let Inner | Left = kind {
        let keyword = if kind == Left { "LEFT JOIN" } else { "JOIN" };
        let inner = if matches!(inner.from, From::Join(_)) {
            format!("({})", inner.from)
        } else {
            inner.from.to_string()
        };
        let from = format!("{} {keyword} {inner} ON {on}", select.from);
        if from.matches(" JOIN ").count() >= MAX_TABLES {
            return Err("it joins too many tables for one statement".into());
        }
        select.from = From::Join(from);
        select.terms.rotate_left(if swapped { outer_width } else { 0 });
    } else {
        let not = if kind == LeftAnti { "NOT " } else { "" };
        select.conditions.push(format!("{not}EXISTS (SELECT 1 FROM {} WHERE {on})", inner.from));
        select.terms.truncate(outer_width);
        select.from = select.from.whole();
    }
    Ok(select)
}

/// MariaDB and SQLite have no hash join. SQLite makes an index for a join, but not for a subquery.
fn finds_quickly(writer: &Writer, outer: &Expr, inner: &Expr, kind: JoinType) -> bool {
    let bare = |key| {
        writer
            .column(key)
            .is_some_and(|term| term.exact == term.stored.as_ref().map(|stored| stored.sql.clone()))
    };
    let comparable =
        bare(outer) && bare(inner) || writer.index_test(&outer.clone().eq(inner.clone())).is_some();
    let indexed = |key| writer.stored(key).is_some_and(|stored| stored.indexed);
    match writer.dialect {
        Dialect::Sqlite => comparable && (indexed(inner) || matches!(kind, JoinType::Inner | JoinType::Left)),
        Dialect::MySql => comparable && (indexed(inner) || kind == JoinType::Inner && indexed(outer)),
        _ => true,
    }
}
