//! Decides what a SQL statement is. What is not listed here never reaches DataFusion.

use std::sync::Arc;

use arrow::datatypes::{Schema, SchemaRef};
use datafusion::logical_expr::LogicalPlan;
use datafusion::sql::sqlparser::ast::{DescribeAlias, ObjectType, Statement};
use weir_core::{Code, Result, Rows};

use crate::session::Session;
use crate::sql::Parameters;
use crate::views::ViewCommand;
use crate::{show, tables};

pub(crate) enum Planned {
    Query(LogicalPlan),
    Explain { plan: LogicalPlan, analyze: bool },
    Command(Command),
}

/// A statement that changes something. Planning it changes nothing.
pub(crate) enum Command {
    View(ViewCommand),
}

impl Command {
    pub(crate) fn schema(&self) -> SchemaRef {
        Schema::empty().into()
    }

    pub(crate) async fn run(self, session: &Session) -> Result<Rows> {
        let schema = self.schema();
        match self {
            Self::View(command) => command.run(session).await?,
        }
        Ok(Rows::new(schema, futures::stream::empty()))
    }
}

impl Session {
    pub(crate) async fn plan(
        self: &Arc<Self>,
        text: &str,
        parameters: &mut Parameters<'_>,
    ) -> Result<Planned> {
        Ok(match weir_engine::parse(text)? {
            Statement::Query(query) => Planned::Query(self.plan_query(query, parameters, &[]).await?),
            Statement::Explain { describe_alias, analyze, statement, .. } => {
                let Statement::Query(query) = *statement else {
                    return Err(Code::Unsupported.error("only a query can be explained or described"));
                };
                let plan = self.plan_query(query, parameters, &[]).await?;
                match describe_alias {
                    DescribeAlias::Explain => Planned::Explain { plan, analyze },
                    _ => Planned::Query(show::columns(self.analyze(plan)?.schema().as_arrow())?),
                }
            }
            Statement::CreateView(view) => {
                Planned::Command(Command::View(self.plan_create_view(view, text).await?))
            }
            Statement::Drop { object_type: ObjectType::View, if_exists, names, .. } => {
                Planned::Command(Command::View(self.plan_drop_views(&names, if_exists).await?))
            }
            other => match self.show(&other).await? {
                Some(plan) => Planned::Query(plan),
                None => return Err(tables::refusal(self, &other).await),
            },
        })
    }
}
