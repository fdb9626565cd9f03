//! Decides what a statement is. What is not listed here never reaches DataFusion.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use datafusion::logical_expr::LogicalPlan;
use datafusion::sql::sqlparser::ast::{DescribeAlias, ObjectName, ObjectType, Statement as Sql};
use weir_catalog::RoutineKind;
use weir_core::planner::{Language, Query};
use weir_core::{Code, Error, Result, Rows};

use crate::comprehension::Lowered;
use crate::session::Session;
use crate::sql::Parameters;
use crate::syntax::Extension;
use crate::writes::Command;
use crate::{show, tables};

pub(crate) enum Planned {
    Query(LogicalPlan),
    Comprehension(Box<Lowered>),
    Explain {
        query: Box<Planned>,
        analyze: bool,
    },
    Command(Command),
    /// Rows that come from no plan, such as the report of a refresh, which starts when they are read.
    Progress(Rows),
}

pub(crate) struct Statement {
    pub(crate) planned: Planned,
    /// In the order in which a client binds them.
    pub(crate) parameters: SchemaRef,
    pub(crate) all_bound: bool,
}

impl Session {
    /// With `open`, a parameter may lack its value, as in a statement that is only being prepared.
    pub(crate) async fn plan(self: &Arc<Self>, query: &Query, open: bool) -> Result<Statement> {
        let Query { text, file, language, params, .. } = self.with_saved_text(query)?;
        if language == Language::Comprehension {
            return Box::pin(self.plan_comprehension(text, file, &params, open)).await;
        }
        let given = params.typed()?;
        let parameters = &mut if open { Parameters::open(&given) } else { Parameters::bound(&given) };
        let planned = match language {
            Language::Mql => Box::pin(self.plan_script(text, file, parameters)).await,
            Language::TableCall => Box::pin(self.plan_call(&text, parameters)).await,
            _ => Box::pin(self.plan_sql(&text, parameters))
                .await
                .map_err(|error| file.iter().fold(error, Error::within)),
        }?;
        Ok(Statement { planned, parameters: parameters.schema(), all_bound: parameters.all_bound() })
    }

    pub(crate) async fn plan_sql(
        self: &Arc<Self>,
        text: &str,
        parameters: &mut Parameters<'_>,
    ) -> Result<Planned> {
        if let Some(extension) = Extension::parse(text)? {
            return Box::pin(self.plan_extension(extension, text, parameters)).await;
        }
        Ok(match weir_engine::parse(text)? {
            Sql::Query(query) => Planned::Query(self.plan_query(query, parameters, &[]).await?),
            Sql::Explain { describe_alias, analyze, statement, .. } => {
                let Sql::Query(query) = *statement else {
                    return Err(Code::Unsupported.error("only a query can be explained or described"));
                };
                let plan = self.plan_query(query, parameters, &[]).await?;
                match describe_alias {
                    DescribeAlias::Explain => {
                        Planned::Explain { query: Planned::Query(plan).into(), analyze }
                    }
                    _ => Planned::Query(show::columns(self.analyze(plan)?.schema().as_arrow())?),
                }
            }
            other => match self.show(&other).await? {
                Some(plan) => Planned::Query(plan),
                None => Planned::Command(Box::pin(self.command(other, text, parameters)).await?),
            },
        })
    }

    async fn plan_extension(
        self: &Arc<Self>,
        extension: Extension,
        text: &str,
        parameters: &mut Parameters<'_>,
    ) -> Result<Planned> {
        let dotted = |name: &ObjectName| {
            tables::name_parts(name).into_iter().map(|part| part.text).collect::<Vec<_>>().join(".")
        };
        if !matches!(extension, Extension::Analyze(..) | Extension::ShowModels | Extension::DescribeModel(_))
        {
            self.require_no_endpoint()?;
        }
        self.reads.note_uncacheable();
        Ok(Planned::Command(match extension {
            Extension::Analyze(table, columns) => {
                return self.analyze_table(&table, &columns, parameters).await.map(Planned::Query);
            }
            Extension::ShowModels => return self.show_models().await.map(Planned::Query),
            Extension::DescribeModel(name) => {
                return self.describe_model(&dotted(&name)).await.map(Planned::Query);
            }
            Extension::CreateModel { name, if_taken, is_experiment, options, query } => {
                return self
                    .create_model((&dotted(&name), if_taken), is_experiment, options, query, parameters)
                    .await;
            }
            Extension::ExportModel(name, options) => self.export_model(&dotted(&name), options).await?,
            Extension::CreateFunction(function, if_taken) => {
                self.create_function(*function, if_taken, text).await?
            }
            Extension::CreateFileTable { name, if_taken, options } => {
                self.create_file_table(&name, if_taken, options).await?
            }
            Extension::Use(schema) => self.use_schema(&schema).await?,
            Extension::Drop { kind, name, if_exists } => {
                let (session, name) = (self.clone(), dotted(&name));
                Command::silent((), async move {
                    let existed = if kind == RoutineKind::Model {
                        session.drop_model(&name).await?
                    } else {
                        session.drop_function(&name).await?
                    };
                    if existed || if_exists {
                        Ok(())
                    } else {
                        Err(Code::NotFound.error(format!("unknown {} {name}", kind.name())))
                    }
                })
            }
        }))
    }

    async fn command(
        self: &Arc<Self>,
        statement: Sql,
        text: &str,
        parameters: &mut Parameters<'_>,
    ) -> Result<Command> {
        self.require_no_endpoint()?;
        match statement {
            Sql::CreateView(create) => self.create_view(create, text).await,
            Sql::CreateTable(create) => self.create_table(create, parameters).await,
            Sql::AlterTable(alter) => self.alter_table(alter).await,
            Sql::Insert(insert) => self.insert(insert, parameters).await,
            Sql::Update(_) | Sql::Delete(_) | Sql::Merge(_) => self.edit(statement, parameters).await,
            Sql::Truncate(truncate) => self.truncate(truncate).await,
            Sql::CreateSchema { schema_name, if_not_exists, .. } => {
                self.create_schema(&schema_name, if_not_exists).await
            }
            Sql::AlterSchema(alter) => self.alter_schema(alter).await,
            Sql::Drop { object_type: ObjectType::Schema, names, if_exists, cascade, .. } => {
                self.drop_schemas(&names, if_exists, cascade).await
            }
            Sql::Drop {
                object_type: kind @ (ObjectType::Table | ObjectType::View),
                names,
                if_exists,
                ..
            } => self.drop_objects(&names, kind, if_exists).await,
            other => Err(tables::refusal(self, &other).await),
        }
    }
}
