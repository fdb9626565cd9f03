//! A SQL query to a logical plan.

mod columns;
mod letter_case;
mod parameters;

use std::ops::ControlFlow;
use std::sync::Arc;

use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::logical_expr::LogicalPlan;
use datafusion::sql::sqlparser::ast::{
    Query, Select, SetExpr, Spanned, Statement, TableFactor, Visit, Visitor,
};
use futures::future::join_all;
use weir_core::names::TableName;
use weir_core::{Code, Error, Result};
use weir_engine::{Scope, span_of, table_references};

pub(crate) use self::columns::rename;
pub(crate) use self::parameters::Parameters;
use crate::session::Session;

/// CTEs and views are copied to where they are used, so a short text can make a huge plan.
const MAX_PLAN_NODES: usize = 20_000;
const MAX_JOINS: usize = 256;

impl Session {
    /// `views` are those being expanded, outermost first.
    pub(crate) async fn plan_query(
        self: &Arc<Self>,
        query: Box<Query>,
        parameters: &mut Parameters<'_>,
        views: &[TableName],
    ) -> Result<LogicalPlan> {
        if let ControlFlow::Break(refusal) = query.visit(&mut Refusals) {
            return Err(refusal);
        }
        let titles = columns::titles(&query);
        let mut statement = Statement::Query(query);
        parameters.number(&mut statement)?;
        letter_case::match_ctes(&mut statement);

        let mut scope = Scope::new(&self.state);
        let references = table_references(&statement);
        let tables = join_all(references.iter().map(|(_, name)| self.table(name, views))).await;
        scope.tables.extend(references.into_iter().map(|(reference, _)| reference).zip(tables));

        letter_case::match_known_names(&mut statement, &scope);
        columns::separate_repeats(&mut statement);
        let plan = loop {
            match scope.plan(statement.clone(), parameters.types()) {
                Ok(plan) => break plan,
                Err(error) if letter_case::repair(&mut statement, &error)? => {}
                Err(error) => return Err(self.suggest_table(error.into()).await),
            }
        };
        check_size(&plan)?;
        titles.apply(parameters.bind(plan)?)
    }
}

fn check_size(plan: &LogicalPlan) -> Result<()> {
    let mut nodes = 0;
    plan.apply_with_subqueries(|_| {
        nodes += 1;
        Ok(if nodes > MAX_PLAN_NODES { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue })
    })?;
    if nodes > MAX_PLAN_NODES {
        return Err(
            Code::TooComplex.error(format!("the query expands to more than {MAX_PLAN_NODES} operations"))
        );
    }
    Ok(())
}

/// Finds what DataFusion would run as a write, or ignore in silence.
struct Refusals;

impl Visitor for Refusals {
    type Break = Error;

    fn pre_visit_query(&mut self, query: &Query) -> ControlFlow<Error> {
        match *query.body {
            SetExpr::Insert(_) | SetExpr::Update(_) | SetExpr::Delete(_) | SetExpr::Merge(_) => {
                ControlFlow::Break(Code::Unsupported.error("a query can't hold a write"))
            }
            _ => ControlFlow::Continue(()),
        }
    }

    fn pre_visit_select(&mut self, select: &Select) -> ControlFlow<Error> {
        let joins: usize = select.from.iter().map(|table| 1 + table.joins.len()).sum();
        if joins > MAX_JOINS {
            return ControlFlow::Break(
                Code::TooComplex.error(format!("a SELECT joins more than {MAX_JOINS} tables")),
            );
        }
        match &select.into {
            Some(into) => ControlFlow::Break(
                Code::Unsupported.error("SELECT INTO is not supported").at(span_of(into.span())),
            ),
            None => ControlFlow::Continue(()),
        }
    }

    fn pre_visit_table_factor(&mut self, table: &TableFactor) -> ControlFlow<Error> {
        match table {
            TableFactor::Table { sample: Some(_), .. } | TableFactor::Derived { sample: Some(_), .. } => {
                ControlFlow::Break(
                    Code::Unsupported.error("TABLESAMPLE is not supported").at(span_of(table.span())),
                )
            }
            _ => ControlFlow::Continue(()),
        }
    }
}
