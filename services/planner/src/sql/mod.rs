//! A SQL query to a logical plan.

mod columns;
mod letter_case;
mod limits;
mod parameters;
mod sample;
mod using;

use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::common::TableReference;
use datafusion::logical_expr::LogicalPlan;
use datafusion::sql::sqlparser::ast::{Query, Statement};
use futures::future::join_all;
use weir_core::Result;
use weir_core::names::TableName;
use weir_engine::{Scope, table_references};

pub(crate) use self::columns::rename;
pub(crate) use self::parameters::Parameters;
use self::using::Usings;
use crate::pivot::Pivots;
use crate::session::Session;

/// Tables that a statement reads by names which no connection resolves.
pub(crate) type Given = Vec<(TableReference, Arc<dyn TableProvider>)>;

impl Session {
    /// `views` are those being expanded, outermost first.
    pub(crate) async fn plan_query(
        self: &Arc<Self>,
        query: Box<Query>,
        parameters: &mut Parameters<'_>,
        views: &[TableName],
    ) -> Result<LogicalPlan> {
        self.plan_query_with(query, parameters, views, Given::new()).await
    }

    pub(crate) async fn plan_query_with(
        self: &Arc<Self>,
        query: Box<Query>,
        parameters: &mut Parameters<'_>,
        views: &[TableName],
        given: Given,
    ) -> Result<LogicalPlan> {
        let titles = columns::titles(&query);
        let mut statement = Statement::Query(query);
        parameters.number(&mut statement)?;
        titles.apply(self.plan_numbered(statement, parameters, views, given).await?)
    }

    /// Plans a query whose parameters already have their slots.
    pub(crate) async fn plan_numbered(
        self: &Arc<Self>,
        mut statement: Statement,
        parameters: &mut Parameters<'_>,
        views: &[TableName],
        given: Given,
    ) -> Result<LogicalPlan> {
        let called = crate::functions::called_names(&statement);
        self.note_volatile_calls(&called);
        letter_case::match_ctes(&mut statement);
        let mut scope = Scope::new(&self.state);
        scope.tables.extend(given.into_iter().map(|(name, table)| (name, Ok(table))));
        let mut references = table_references(&statement);
        references.retain(|(reference, _)| !scope.tables.contains_key(reference));
        let tables = join_all(references.iter().map(|(_, name)| self.table(name, views))).await;
        scope.tables.extend(references.into_iter().map(|(reference, _)| reference).zip(tables));
        let (pivots, usings) = (Arc::new(Pivots::default()), Arc::new(Usings::default()));
        let predictions = Arc::new(self.predictions(&statement).await?);
        scope.relation_planners =
            vec![Arc::new(sample::Samples(self.reads.clone())), predictions, pivots.clone(), usings.clone()];
        self.add_functions(&mut scope, called, views).await?;

        limits::check(&statement, &scope)?;
        letter_case::match_known_names(&mut statement, &scope);
        columns::separate_repeats(&mut statement);
        loop {
            match scope.plan(Usings::marked(statement.clone())?, parameters.types()) {
                Ok(plan) => return parameters.bind(plan),
                Err(_) if usings.spell_out(&mut statement)? => columns::separate_repeats(&mut statement),
                Err(_) if pivots.look_up_headings(self, parameters).await? => {}
                Err(error) if letter_case::repair(&mut statement, &error)? => {}
                Err(error) => return Err(self.suggest_table(error.into()).await),
            }
        }
    }
}
