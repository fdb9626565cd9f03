//! What is refused before planning: a plan too large to build, and what DataFusion would run as a write.

use std::collections::HashMap;
use std::ops::ControlFlow;

use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::logical_expr::LogicalPlan;
use datafusion::sql::planner::object_name_to_table_reference;
use datafusion::sql::sqlparser::ast::{
    ObjectName, Query, Select, SetExpr, Spanned, Statement, TableFactor, Visit, Visitor,
};
use weir_core::{Code, Error, Result};
use weir_engine::{Scope, span_of};

/// CTEs and views are copied to where they are used, so a short text can make a huge plan.
const MAX_TABLES: usize = 5000;
const MAX_JOINS: usize = 256;

pub(super) fn check(statement: &Statement, scope: &Scope) -> Result<()> {
    let mut limits = Limits { scope, ctes: HashMap::new(), bodies: HashMap::new(), tables: vec![0] };
    statement.visit(&mut limits).break_value().map_or(Ok(()), Err)
}

struct Limits<'a> {
    scope: &'a Scope<'a>,
    /// How many tables each CTE expands to.
    ctes: HashMap<String, usize>,
    bodies: HashMap<*const Query, String>,
    /// A count for each query that is being visited.
    tables: Vec<usize>,
}

impl Limits<'_> {
    fn add(&mut self, tables: usize) -> ControlFlow<Error> {
        match self.tables.last_mut().map(|total| {
            *total += tables;
            *total
        }) {
            Some(..=MAX_TABLES) => ControlFlow::Continue(()),
            _ => ControlFlow::Break(
                Code::TooComplex.error(format!("the query expands to more than {MAX_TABLES} tables")),
            ),
        }
    }

    fn size_of(&self, name: &ObjectName) -> Option<usize> {
        let reference = object_name_to_table_reference(name.clone(), false).ok()?;
        let cte = self.ctes.get(reference.table()).filter(|_| reference.schema().is_none()).copied();
        cte.or_else(|| {
            Some(leaves(self.scope.tables.get(&reference)?.as_ref().ok()?.get_logical_plan()?.as_ref()))
        })
    }
}

fn leaves(plan: &LogicalPlan) -> usize {
    let mut count = 0;
    let _ = plan.apply_with_subqueries(|node| {
        count += usize::from(node.inputs().is_empty());
        Ok(TreeNodeRecursion::Continue)
    });
    count
}

fn unsupported(what: &str, place: &impl Spanned) -> ControlFlow<Error> {
    ControlFlow::Break(Code::Unsupported.error(format!("{what} is not supported")).at(span_of(place.span())))
}

impl Visitor for Limits<'_> {
    type Break = Error;

    fn pre_visit_query(&mut self, query: &Query) -> ControlFlow<Error> {
        let ctes = query.with.iter().flat_map(|with| &with.cte_tables);
        self.bodies.extend(ctes.map(|cte| (&raw const *cte.query, cte.alias.name.value.clone())));
        self.tables.push(0);
        match *query.body {
            SetExpr::Insert(_) | SetExpr::Update(_) | SetExpr::Delete(_) | SetExpr::Merge(_) => {
                unsupported("a write inside a query", query)
            }
            _ => ControlFlow::Continue(()),
        }
    }

    fn post_visit_query(&mut self, query: &Query) -> ControlFlow<Error> {
        let tables = self.tables.pop().unwrap_or(0).max(1);
        let Some(name) = self.bodies.remove(&std::ptr::from_ref(query)) else { return self.add(tables) };
        let size = self.ctes.entry(name).or_default();
        *size = tables.max(*size);
        ControlFlow::Continue(())
    }

    fn pre_visit_select(&mut self, select: &Select) -> ControlFlow<Error> {
        if select.from.iter().map(|table| 1 + table.joins.len()).sum::<usize>() > MAX_JOINS {
            return ControlFlow::Break(
                Code::TooComplex.error(format!("a SELECT joins more than {MAX_JOINS} tables")),
            );
        }
        select.into.as_ref().map_or(ControlFlow::Continue(()), |into| unsupported("SELECT INTO", into))
    }

    fn pre_visit_table_factor(&mut self, table: &TableFactor) -> ControlFlow<Error> {
        match table {
            TableFactor::Table { name, .. } => self.add(self.size_of(name).unwrap_or(1)),
            _ => ControlFlow::Continue(()),
        }
    }
}
