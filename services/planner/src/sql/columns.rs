//! The names of a result's columns: an expression is named by its text, and a repeated name is numbered.

use std::collections::HashMap;
use std::convert::Infallible;
use std::ops::ControlFlow;

use datafusion::logical_expr::{self, LogicalPlan, LogicalPlanBuilder};
use datafusion::sql::sqlparser::ast::{
    Expr, Ident, Query, Select, SelectItem, SetExpr, Statement, VisitMut, VisitorMut,
};
use weir_core::Result;
use weir_core::names::number_repeats;

/// Ends the visible part of an alias that only keeps two columns apart.
const HIDDEN: char = '\u{1}';

/// The texts of the outermost SELECT's items. A wildcard's width is not known yet, so they count from both ends.
pub(super) struct Titles {
    from_start: Vec<Option<String>>,
    from_end: Vec<Option<String>>,
}

fn is_wildcard(item: &SelectItem) -> bool {
    matches!(item, SelectItem::Wildcard(_) | SelectItem::QualifiedWildcard(..))
}

fn column_name(expr: &Expr) -> Option<&str> {
    match expr {
        Expr::Identifier(name) => Some(&name.value),
        Expr::CompoundIdentifier(parts) => parts.last().map(|name| name.value.as_str()),
        Expr::Nested(inner) => column_name(inner),
        _ => None,
    }
}

pub(super) fn titles(query: &Query) -> Titles {
    let mut body = query.body.as_ref();
    let items = loop {
        body = match body {
            SetExpr::Select(select) => break &select.projection[..],
            SetExpr::Query(query) => &query.body,
            SetExpr::SetOperation { left, .. } => left,
            _ => break &[],
        };
    };
    let title = |item: &SelectItem| match item {
        SelectItem::UnnamedExpr(expr) if column_name(expr).is_none() => Some(expr.to_string()),
        _ => None,
    };
    // Unnesting a struct gives several columns too.
    let is_one_column = |item: &&SelectItem| {
        !is_wildcard(item) && !title(item).is_some_and(|text| text.to_lowercase().starts_with("unnest("))
    };
    Titles {
        from_start: items.iter().take_while(is_one_column).map(title).collect(),
        from_end: items.iter().rev().take_while(is_one_column).map(title).collect(),
    }
}

impl Titles {
    pub(super) fn apply(self, plan: LogicalPlan) -> Result<LogicalPlan> {
        let visible = |name: &String| name.split(HIDDEN).next().unwrap_or_default().to_owned();
        let mut names: Vec<_> = plan.schema().fields().iter().map(|field| visible(field.name())).collect();
        let retitle =
            |(name, title): (&mut String, Option<String>)| *name = title.unwrap_or_else(|| name.clone());
        names.iter_mut().zip(self.from_start).for_each(retitle);
        names.iter_mut().rev().zip(self.from_end).for_each(retitle);
        rename(plan, names)
    }
}

pub(crate) fn rename(plan: LogicalPlan, names: Vec<String>) -> Result<LogicalPlan> {
    let names = number_repeats(names);
    if plan.schema().fields().iter().map(|field| field.name()).eq(&names) {
        return Ok(plan);
    }
    let columns = plan.schema().columns().into_iter().zip(names);
    let columns = columns.map(|(column, name)| logical_expr::Expr::Column(column).alias(name));
    Ok(LogicalPlanBuilder::from(plan).project(columns.collect::<Vec<_>>())?.build()?)
}

/// DataFusion refuses a SELECT in which two columns have one name.
pub(super) fn separate_repeats(statement: &mut Statement) {
    let _ = statement.visit(&mut Repeats { depth: 0 });
}

struct Repeats {
    depth: usize,
}

impl VisitorMut for Repeats {
    type Break = Infallible;

    fn pre_visit_query(&mut self, _: &mut Query) -> ControlFlow<Infallible> {
        self.depth += 1;
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, _: &mut Query) -> ControlFlow<Infallible> {
        self.depth -= 1;
        ControlFlow::Continue(())
    }

    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<Infallible> {
        // Only in the outermost SELECT can a column lose its name unseen.
        let beside_wildcard = self.depth == 1 && select.projection.iter().any(is_wildcard);
        let mut qualifiers: HashMap<String, Vec<Option<String>>> = HashMap::new();
        for (position, item) in select.projection.iter_mut().enumerate() {
            let (expr, name, is_column) = match &*item {
                SelectItem::ExprWithAlias { expr, alias } => (expr, alias.value.clone(), false),
                SelectItem::UnnamedExpr(expr) => match column_name(expr) {
                    Some(name) => (expr, name.to_owned(), true),
                    None => (expr, expr.to_string(), false),
                },
                _ => continue,
            };
            // `a.id` and `b.id` are different names.
            let qualified =
                (is_column && matches!(expr, Expr::CompoundIdentifier(_))).then(|| expr.to_string());
            let earlier = qualifiers.entry(name.clone()).or_default();
            let clashes =
                earlier.iter().any(|other| other.is_none() || qualified.is_none() || *other == qualified);
            earlier.push(qualified);
            if clashes || (is_column && beside_wildcard) {
                let alias = Ident::with_quote('"', format!("{name}{HIDDEN}{position}"));
                *item = SelectItem::ExprWithAlias { expr: expr.clone(), alias };
            }
        }
        ControlFlow::Continue(())
    }
}
