//! A SQL query to a logical plan.

mod columns;
mod letter_case;
mod limits;
mod parameters;

use std::sync::Arc;

use datafusion::logical_expr::LogicalPlan;
use datafusion::sql::sqlparser::ast::{Query, Statement};
use futures::future::join_all;
use weir_core::Result;
use weir_core::names::TableName;
use weir_engine::{Scope, table_references};

pub(crate) use self::columns::rename;
pub(crate) use self::parameters::Parameters;
use crate::session::Session;

impl Session {
    /// `views` are those being expanded, outermost first.
    pub(crate) async fn plan_query(
        self: &Arc<Self>,
        query: Box<Query>,
        parameters: &mut Parameters<'_>,
        views: &[TableName],
    ) -> Result<LogicalPlan> {
        let titles = columns::titles(&query);
        let mut statement = Statement::Query(query);
        parameters.number(&mut statement)?;
        letter_case::match_ctes(&mut statement);

        let mut scope = Scope::new(&self.state);
        let references = table_references(&statement);
        let tables = join_all(references.iter().map(|(_, name)| self.table(name, views))).await;
        scope.tables.extend(references.into_iter().map(|(reference, _)| reference).zip(tables));

        limits::check(&statement, &scope)?;
        letter_case::match_known_names(&mut statement, &scope);
        columns::separate_repeats(&mut statement);
        let plan = loop {
            match scope.plan(statement.clone(), parameters.types()) {
                Ok(plan) => break plan,
                Err(error) if letter_case::repair(&mut statement, &error)? => {}
                Err(error) => return Err(self.suggest_table(error.into()).await),
            }
        };
        titles.apply(parameters.bind(plan)?)
    }
}
