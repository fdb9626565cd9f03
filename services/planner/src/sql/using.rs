//! Spells out USING and NATURAL joins with ON. DataFusion would take the shared column from the left side even where
//! that side has no row, and refuse it in WHERE.
//!
//! That needs the columns of each table in a FROM, so planning stops at such a FROM, and is tried again.

use std::convert::Infallible;
use std::ops::ControlFlow;

use datafusion::common::Column;
use datafusion::logical_expr::planner::{RelationPlanner, RelationPlannerContext, RelationPlanning};
use datafusion::sql::sqlparser::ast::{
    BinaryOperator, ExcludeSelectItem, Expr, Ident, Join, JoinConstraint, JoinOperator, OrderBy, OrderByKind,
    Query, Select, SelectItem, SetExpr, Spanned, Statement, TableAlias, TableFactor, TableWithJoins,
    VisitMut, VisitorMut, WildcardAdditionalOptions,
};
use parking_lot::Mutex;
use weir_core::names::Name;
use weir_core::{Code, Result};
use weir_engine::{parse_with, span_of};

use crate::tables::{name_of, name_parts};

const MARK: &str = "·using ";

/// The number of the SELECT at which planning stopped, and its tables' columns, with a marked one before each table's.
#[derive(Debug, Default)]
pub(super) struct Usings(Mutex<Option<(usize, Vec<Column>)>>);

/// A column as a name without a table, or `*`, finds it.
#[derive(Clone)]
struct Visible {
    name: String,
    value: Expr,
    is_shared: bool,
}

/// The join's condition, if it has the columns of both sides.
fn constraint(join: &mut Join) -> Option<&mut JoinConstraint> {
    use JoinOperator::*;
    match &mut join.join_operator {
        Join(on) | Inner(on) | Left(on) | LeftOuter(on) | Right(on) | RightOuter(on) | FullOuter(on) => {
            Some(on)
        }
        _ => None,
    }
}

fn has_using(from: &mut TableWithJoins) -> bool {
    let nested = |table: &mut TableFactor| match table {
        TableFactor::NestedJoin { table_with_joins, alias: None } => has_using(table_with_joins),
        _ => false,
    };
    nested(&mut from.relation)
        || from.joins.iter_mut().any(|join| {
            nested(&mut join.relation)
                || matches!(constraint(join), Some(JoinConstraint::Using(_) | JoinConstraint::Natural))
        })
}

fn tables(from: &TableWithJoins) -> Vec<&TableFactor> {
    let all = std::iter::once(&from.relation).chain(from.joins.iter().map(|join| &join.relation));
    all.flat_map(|table| match table {
        TableFactor::NestedJoin { table_with_joins, alias: None } => tables(table_with_joins),
        table => vec![table],
    })
    .collect()
}

/// Numbers the SELECTs that have such a join, from the inside out.
fn each_select(statement: &mut Statement, change: impl FnMut(usize, &mut Select, Option<&mut OrderBy>)) {
    struct Selects<F>(usize, F);

    impl<F: FnMut(usize, &mut Select, Option<&mut OrderBy>)> Selects<F> {
        fn body(&mut self, body: &mut SetExpr, order: Option<&mut OrderBy>) {
            if let SetExpr::SetOperation { left, right, .. } = body {
                [left, right].into_iter().for_each(|side| self.body(side, None));
            } else if let SetExpr::Select(select) = body
                && select.from.iter_mut().any(has_using)
            {
                self.0 += 1;
                self.1(self.0, select, order);
            }
        }
    }

    impl<F: FnMut(usize, &mut Select, Option<&mut OrderBy>)> VisitorMut for Selects<F> {
        type Break = Infallible;

        fn post_visit_query(&mut self, query: &mut Query) -> ControlFlow<Infallible> {
            self.body(&mut query.body, query.order_by.as_mut());
            ControlFlow::Continue(())
        }
    }

    let _ = statement.visit(&mut Selects(0, change));
}

impl Usings {
    /// The statement, with each such FROM as a marked cross join of its tables.
    pub(super) fn marked(mut statement: Statement) -> Result<Statement> {
        let mut outcome = Ok(());
        each_select(&mut statement, |number, select, _| {
            let mut mark = || {
                let mut all = Vec::new();
                for (index, table) in select.from.iter().flat_map(tables).enumerate() {
                    let divider = format!("(SELECT 1 AS \"{MARK}\") AS \"{MARK}{index}\"");
                    all.extend([parse_with(&divider, |parser| parser.parse_table_factor())?, table.clone()]);
                }
                let cross = |relation| Join {
                    relation,
                    global: false,
                    join_operator: JoinOperator::CrossJoin(JoinConstraint::None),
                };
                let joined =
                    TableWithJoins { relation: all.remove(0), joins: all.into_iter().map(cross).collect() };
                let alias = TableAlias {
                    explicit: true,
                    name: Ident::new(format!("{MARK}{number}")),
                    columns: vec![],
                    at: None,
                };
                let relation =
                    TableFactor::NestedJoin { table_with_joins: joined.into(), alias: Some(alias) };
                select.from = vec![TableWithJoins { relation, joins: Vec::new() }];
                Ok(())
            };
            outcome = std::mem::replace(&mut outcome, Ok(())).and(mark());
        });
        outcome.map(|()| statement)
    }

    /// Returns whether planning had stopped for a FROM.
    pub(super) fn spell_out(&self, statement: &mut Statement) -> Result<bool> {
        let Some((wanted, columns)) = self.0.lock().take() else { return Ok(false) };
        let mut outcome = Ok(false);
        each_select(statement, |number, select, order| {
            if number == wanted {
                outcome = rewrite(select, order, &mut columns.split(|column| column.name == MARK).skip(1))
                    .map(|()| true);
            }
        });
        outcome
    }
}

impl RelationPlanner for Usings {
    fn plan_relation(
        &self,
        mut relation: TableFactor,
        context: &mut dyn RelationPlannerContext,
    ) -> datafusion::common::Result<RelationPlanning> {
        let number = |alias: &TableAlias| alias.name.value.strip_prefix(MARK)?.parse().ok();
        if let TableFactor::NestedJoin { alias, .. } = &mut relation
            && let Some(number) =
                alias.as_ref().filter(|alias| alias.name.quote_style.is_none()).and_then(number)
        {
            *alias = None;
            let columns = context.plan(relation)?.schema().columns();
            *self.0.lock() = Some((number, columns));
            return Err(Code::Internal.error("a join waits for its columns").into());
        }
        Ok(RelationPlanning::Original(relation.into()))
    }
}

type Columns<'a> = dyn Iterator<Item = &'a [Column]> + 'a;

fn quoted(name: &str) -> Ident {
    Ident::with_quote('"', name)
}

fn position(columns: &[Visible], name: &Name) -> Option<usize> {
    let exact = name.pick(columns.iter().map(|column| column.name.as_str())).ok()??;
    let mut found = columns.iter().enumerate().filter(|(_, column)| column.name == exact);
    found.next().filter(|_| found.next().is_none()).map(|(index, _)| index)
}

fn of_table(table: &mut TableFactor, columns: &mut Columns) -> Result<Vec<Visible>> {
    if let TableFactor::NestedJoin { table_with_joins, alias: None } = table {
        return of_joins(table_with_joins, columns);
    }
    let visible = |column: &Column| {
        let table = column.relation.iter().flat_map(|table| table.to_vec()).map(|part| quoted(&part));
        let value = match table.chain([quoted(&column.name)]).collect::<Vec<_>>() {
            parts if parts.len() > 1 => Expr::CompoundIdentifier(parts),
            _ => Expr::Identifier(quoted(&column.name)),
        };
        Visible { name: column.name.clone(), value, is_shared: false }
    };
    Ok(columns.next().unwrap_or_default().iter().map(visible).collect())
}

fn of_joins(from: &mut TableWithJoins, columns: &mut Columns) -> Result<Vec<Visible>> {
    use JoinOperator::*;
    let mut left = of_table(&mut from.relation, columns)?;
    for join in &mut from.joins {
        let (mut right, place, kind) =
            (of_table(&mut join.relation, columns)?, join.relation.span(), join.join_operator.clone());
        match (constraint(join), &kind) {
            (Some(JoinConstraint::On(condition)), _) => use_shared(condition, &[&left[..], &right].concat()),
            (Some(on @ (JoinConstraint::Using(_) | JoinConstraint::Natural)), _) => {
                let names: Vec<_> = match &*on {
                    JoinConstraint::Using(names) => names.iter().flat_map(name_parts).collect(),
                    _ => {
                        let all = right.iter().map(|column| Name::unquoted(&column.name));
                        all.filter(|name| left.iter().any(|column| name.matches(&column.name))).collect()
                    }
                };
                let mut equalities = Vec::new();
                for name in names {
                    let (Some(ours), Some(theirs)) = (position(&left, &name), position(&right, &name)) else {
                        let error = Code::UnknownColumn
                            .error(format!("each side of the join must have one column {name}"));
                        return Err(error.at(span_of(place)));
                    };
                    let (shared, theirs) = (&mut left[ours], right.remove(theirs).value);
                    equalities.push(binary(shared.value.clone(), BinaryOperator::Eq, theirs.clone()));
                    match kind {
                        Right(_) | RightOuter(_) => shared.value = theirs,
                        FullOuter(_) => shared.value = coalesce(&shared.value, theirs)?,
                        _ => {}
                    }
                    shared.is_shared = true;
                }
                let all = equalities.into_iter().reduce(|all, next| binary(all, BinaryOperator::And, next));
                *on = JoinConstraint::On(
                    all.unwrap_or(Expr::value(datafusion::sql::sqlparser::ast::Value::Boolean(true))),
                );
            }
            (_, Semi(_) | LeftSemi(_) | Anti(_) | LeftAnti(_)) => right.clear(),
            (_, RightSemi(_) | RightAnti(_)) => left.clear(),
            _ => {}
        }
        left.append(&mut right);
    }
    Ok(left)
}

fn binary(left: Expr, op: BinaryOperator, right: Expr) -> Expr {
    Expr::BinaryOp { left: left.into(), op, right: right.into() }
}

fn coalesce(first: &Expr, second: Expr) -> Result<Expr> {
    parse_with(&format!("coalesce({first}, {second})"), |parser| parser.parse_expr())
}

fn shared<'a>(columns: &'a [Visible], name: &Ident) -> Option<&'a Visible> {
    Some(&columns[position(columns, &name_of(name))?]).filter(|column| column.is_shared)
}

/// Not in subqueries, whose own tables come first.
fn use_shared(tree: &mut impl VisitMut, columns: &[Visible]) {
    struct Names<'a>(&'a [Visible], usize);

    impl VisitorMut for Names<'_> {
        type Break = Infallible;

        fn pre_visit_query(&mut self, _: &mut Query) -> ControlFlow<Infallible> {
            self.1 += 1;
            ControlFlow::Continue(())
        }

        fn post_visit_query(&mut self, _: &mut Query) -> ControlFlow<Infallible> {
            self.1 -= 1;
            ControlFlow::Continue(())
        }

        fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Infallible> {
            if let (Expr::Identifier(name), 0) = (&*expr, self.1)
                && let Some(column) = shared(self.0, name)
            {
                *expr = column.value.clone();
            }
            ControlFlow::Continue(())
        }
    }

    let _ = tree.visit(&mut Names(columns, 0));
}

fn item(name: &str, value: Expr) -> SelectItem {
    match &value {
        Expr::CompoundIdentifier(parts) if parts.last().is_some_and(|last| last.value == name) => {
            SelectItem::UnnamedExpr(value)
        }
        _ => SelectItem::ExprWithAlias { expr: value, alias: quoted(name) },
    }
}

fn wildcard(options: WildcardAdditionalOptions, columns: &[Visible]) -> Result<Vec<SelectItem>> {
    if options.opt_ilike.is_some() || options.opt_rename.is_some() {
        return Err(Code::Unsupported.error("* takes only EXCLUDE, EXCEPT and REPLACE"));
    }
    let excluded = match options.opt_exclude {
        Some(ExcludeSelectItem::Single(name)) => vec![name],
        Some(ExcludeSelectItem::Multiple(names)) => names,
        None => Vec::new(),
    };
    let excepted = options
        .opt_except
        .into_iter()
        .flat_map(|all| [vec![all.first_element], all.additional_elements].concat());
    let left_out: Vec<_> = excluded
        .iter()
        .filter_map(|name| name_parts(name).pop())
        .chain(excepted.map(|name| name_of(&name)))
        .collect();
    if let Some(name) = left_out.iter().find(|name| !columns.iter().any(|column| name.matches(&column.name)))
    {
        return Err(Code::UnknownColumn.error(format!("unknown column {name}")));
    }
    let replaced = options.opt_replace.map(|all| all.items).unwrap_or_default();
    let value = |column: &Visible| {
        let new = replaced.iter().find(|new| name_of(&new.column_name).matches(&column.name));
        item(&column.name, new.map_or(&column.value, |new| &new.expr).clone())
    };
    Ok(columns
        .iter()
        .filter(|column| !left_out.iter().any(|name| name.matches(&column.name)))
        .map(value)
        .collect())
}

fn rewrite(select: &mut Select, order: Option<&mut OrderBy>, columns: &mut Columns) -> Result<()> {
    let columns =
        select.from.iter_mut().map(|from| of_joins(from, columns)).collect::<Result<Vec<_>>>()?.concat();
    for old in std::mem::take(&mut select.projection) {
        match old {
            SelectItem::Wildcard(options) => select.projection.extend(wildcard(options, &columns)?),
            SelectItem::UnnamedExpr(Expr::Identifier(name)) if let Some(column) = shared(&columns, &name) => {
                select.projection.push(item(&column.name, column.value.clone()))
            }
            other => select.projection.push(other),
        }
    }
    let from = std::mem::take(&mut select.from);
    use_shared(select, &columns);
    select.from = from;

    // Alone, a name in ORDER BY is first of all one of the result's.
    let is_alias = |name: &Ident| {
        let has_it = |item: &SelectItem| matches!(item, SelectItem::ExprWithAlias { alias, .. } if name_of(name).matches(&alias.value));
        select.projection.iter().any(has_it)
    };
    if let Some(OrderBy { kind: OrderByKind::Expressions(keys), .. }) = order {
        let keys =
            keys.iter_mut().filter(|key| !matches!(&key.expr, Expr::Identifier(name) if is_alias(name)));
        keys.for_each(|key| use_shared(key, &columns));
    }
    Ok(())
}
