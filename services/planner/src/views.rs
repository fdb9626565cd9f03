//! Views: made and expanded.

use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::catalog::view::ViewTable;
use datafusion::logical_expr::LogicalPlan;
use datafusion::sql::sqlparser::ast::{CreateView, Statement};
use weir_catalog::{Commit, Content, Object};
use weir_core::connectors::TableKind;
use weir_core::names::TableName;
use weir_core::{Code, Error, Params, Result};

use crate::session::Session;
use crate::sql::{Parameters, rename};
use crate::writes::{Command, already_exists};

const MAX_VIEW_DEPTH: usize = 32;

impl Session {
    pub(crate) async fn expand_view(
        self: &Arc<Self>,
        name: &TableName,
        text: &str,
        outer: &[TableName],
    ) -> Result<Arc<dyn TableProvider>> {
        if outer.contains(name) {
            return Err(Code::InvalidQuery.error(format!("the view {} reads itself", name.name)));
        }
        if outer.len() == MAX_VIEW_DEPTH {
            return Err(Code::TooComplex.error(format!("views nest more than {MAX_VIEW_DEPTH} deep")));
        }
        self.count_expansion()?;
        let Statement::CreateView(definition) = weir_engine::parse(text)? else {
            return Err(Code::Internal.error(format!("the catalog's entry for {name} is not a view")));
        };
        // A place in the view's text would point at nothing in the caller's.
        let plan = self.plan_view(definition, &[outer, std::slice::from_ref(name)].concat()).await;
        let plan =
            plan.map_err(|error| Error { span: None, ..error }.within(format!("view {}", name.name)))?;
        Ok(Arc::new(ViewTable::new(plan, None)))
    }

    async fn plan_view(self: &Arc<Self>, view: CreateView, views: &[TableName]) -> Result<LogicalPlan> {
        let plan = self.plan_query(view.query, &mut Parameters::bound(&Params::default()), views).await?;
        let columns = plan.schema().fields().len();
        match view.columns.len() {
            0 => Ok(plan),
            names if names == columns => {
                rename(plan, view.columns.into_iter().map(|column| column.name.value).collect())
            }
            names => Err(Code::InvalidQuery
                .error(format!("the view names {names} columns and its query has {columns}"))),
        }
    }

    pub(crate) async fn create_view(self: &Arc<Self>, create: CreateView, text: &str) -> Result<Command> {
        if create.materialized {
            return Err(Code::Unsupported
                .error("MATERIALIZED VIEW is not supported")
                .with_hint("use CREATE TABLE AS"));
        }
        let target = self.target_of(&create.name, Some(create.temporary)).await?;
        self.require_whole_target(&target, "make a view of that name")?;
        match &target.object {
            Some(_) if create.if_not_exists => return Ok(Command::nothing()),
            Some(old) if !create.or_replace || old.kind() != TableKind::View => {
                return Err(already_exists(old));
            }
            _ => {}
        }
        if !create.temporary && self.default_schema().await? != weir_core::names::HOME_SCHEMA {
            for (_, name) in
                weir_engine::table_references(&create.query).into_iter().filter(|(_, name)| name.0.len() == 1)
            {
                if let Some(table) =
                    self.find(&self.address(&crate::tables::name_parts(&name)).await?, true).await?
                {
                    let error = Code::InvalidQuery
                        .error(format!("in a view, {name} would mean a table of root, whatever USE says"));
                    return Err(error.with_hint(format!("write {}", table.short_name())));
                }
            }
        }
        self.analyze(self.plan_view(create, std::slice::from_ref(&target.name)).await?)?;
        let new = Object::new(target.name.clone(), Content::View(text.trim().into()), target.expires());
        let commit = Commit { old: target.object.clone(), new: Some(new), ..Commit::default() };
        let catalog = self.services.catalog.clone();
        Ok(Command::silent(target, async move { catalog.commit(commit).await.map(drop) }))
    }
}
