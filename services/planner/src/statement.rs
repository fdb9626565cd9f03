//! Decides what a statement is. What is not listed here never reaches DataFusion.

use std::sync::Arc;

use datafusion::logical_expr::LogicalPlan;
use datafusion::sql::sqlparser::ast::{DescribeAlias, ObjectType, Statement};
use weir_core::planner::{Language, Query};
use weir_core::{Code, Error, Result, Rows};

use crate::session::Session;
use crate::sql::Parameters;
use crate::writes::Command;
use crate::{show, tables};

pub(crate) enum Planned {
    Query(LogicalPlan),
    Explain {
        plan: LogicalPlan,
        analyze: bool,
    },
    Command(Command),
    /// Work that starts when its rows are read, and reports in them.
    Progress(Rows),
}

impl Session {
    pub(crate) async fn plan(
        self: &Arc<Self>,
        query: &Query,
        parameters: &mut Parameters<'_>,
    ) -> Result<Planned> {
        let (mut text, mut file, mut language) = (query.text.clone(), query.file.clone(), query.language);
        if let Some(path) = query.file.as_deref().filter(|_| text.is_empty()) {
            let (saved, found) = self.read_saved(path, None)?;
            (text, language, file) = (saved, Language::of_file(&found)?, Some(found));
        }
        match language {
            Language::Sql => Box::pin(self.plan_sql(&text, parameters))
                .await
                .map_err(|error| file.iter().fold(error, Error::within)),
            Language::Mql => Box::pin(self.plan_script(text, file, parameters)).await,
            Language::TableCall => Box::pin(self.plan_call(&text, parameters)).await,
        }
    }

    pub(crate) async fn plan_sql(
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
            other => match self.show(&other).await? {
                Some(plan) => Planned::Query(plan),
                None => Planned::Command(Box::pin(self.command(other, text, parameters)).await?),
            },
        })
    }

    async fn command(
        self: &Arc<Self>,
        statement: Statement,
        text: &str,
        parameters: &mut Parameters<'_>,
    ) -> Result<Command> {
        match statement {
            Statement::CreateView(create) => self.create_view(create, text).await,
            Statement::CreateTable(create) => self.create_table(create, parameters).await,
            Statement::AlterTable(alter) => self.alter_table(alter).await,
            Statement::Insert(insert) => self.insert(insert, parameters).await,
            Statement::Update(_) | Statement::Delete(_) | Statement::Merge(_) => {
                self.edit(statement, parameters).await
            }
            Statement::Truncate(truncate) => self.truncate(truncate).await,
            Statement::CreateSchema { schema_name, if_not_exists, .. } => {
                self.create_schema(&schema_name, if_not_exists).await
            }
            Statement::AlterSchema(alter) => self.alter_schema(alter).await,
            Statement::Drop { object_type: ObjectType::Schema, names, if_exists, cascade, .. } => {
                self.drop_schemas(&names, if_exists, cascade).await
            }
            Statement::Drop {
                object_type: kind @ (ObjectType::Table | ObjectType::View),
                names,
                if_exists,
                ..
            } => self.drop_objects(&names, kind, if_exists).await,
            other => Err(tables::refusal(self, &other).await),
        }
    }
}
