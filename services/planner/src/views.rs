//! Views: made, dropped and expanded.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use datafusion::catalog::TableProvider;
use datafusion::catalog::view::ViewTable;
use datafusion::logical_expr::LogicalPlan;
use datafusion::sql::sqlparser::ast::{CreateView, ObjectName, Spanned, Statement};
use weir_catalog::View;
use weir_core::names::{HOME_CONNECTION, HOME_SCHEMA, TableName};
use weir_core::{Code, Error, Params, Result};
use weir_engine::span_of;

use crate::session::Session;
use crate::sql::{Parameters, rename};
use crate::tables::{Address, read_only};

const MAX_VIEW_DEPTH: usize = 32;
/// Views that each read two others multiply.
const MAX_EXPANSIONS: usize = 10_000;

pub(crate) enum ViewCommand {
    Create { view: View, replace: bool, if_not_exists: bool },
    Drop(Vec<View>),
}

impl ViewCommand {
    pub(crate) async fn run(self, session: &Session) -> Result<()> {
        let catalog = &session.services.catalog;
        match self {
            Self::Create { view, replace, if_not_exists } => {
                if !catalog.put_view(&view, replace).await? && !if_not_exists {
                    let error = Code::AlreadyExists.error(format!("the view {} already exists", view.name));
                    return Err(error.with_hint("use CREATE OR REPLACE VIEW"));
                }
            }
            Self::Drop(views) => {
                for view in &views {
                    catalog.drop_view(view).await?;
                }
            }
        }
        Ok(())
    }
}

pub(crate) fn view_name(view: &View) -> TableName {
    TableName::new(HOME_CONNECTION, &view.schema, &view.name)
}

impl Session {
    pub(crate) async fn find_view(&self, address: &Address) -> Result<Option<View>> {
        let mut views = self.services.catalog.views().await?;
        views.retain(|view| address.schema.as_ref().is_none_or(|schema| schema.matches(&view.schema)));
        let name = address.name.pick(views.iter().map(|view| view.name.as_str()))?.map(String::from);
        Ok(views.into_iter().find(|view| Some(&view.name) == name.as_ref()))
    }

    pub(crate) async fn expand_view(
        self: &Arc<Self>,
        view: &View,
        outer: &[TableName],
    ) -> Result<Arc<dyn TableProvider>> {
        let name = view_name(view);
        if outer.contains(&name) {
            return Err(Code::InvalidQuery.error(format!("the view {} reads itself", view.name)));
        }
        if outer.len() == MAX_VIEW_DEPTH {
            return Err(Code::TooComplex.error(format!("views nest more than {MAX_VIEW_DEPTH} deep")));
        }
        if self.views_expanded.fetch_add(1, Ordering::Relaxed) >= MAX_EXPANSIONS {
            return Err(Code::TooComplex.error(format!("the query expands more than {MAX_EXPANSIONS} views")));
        }
        let Statement::CreateView(definition) = weir_engine::parse(&view.definition)? else {
            return Err(Code::Internal.error(format!("the catalog's entry for {name} is not a view")));
        };
        // A place in the view's text would point at nothing in the caller's.
        let plan = self.plan_view(definition, &[outer, &[name]].concat()).await;
        let plan =
            plan.map_err(|error| Error { span: None, ..error }.within(format!("view {}", view.name)))?;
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

    async fn home_address(&self, name: &ObjectName) -> Result<Address> {
        let address = self.address(name).await;
        let checked = address.and_then(|address| match (&address.connection, &address.schema) {
            (Some(connection), _) => {
                Err(read_only(connection).with_hint("a view lives in Weir: give it a name without a prefix"))
            }
            (_, Some(schema)) if !schema.matches(HOME_SCHEMA) => {
                Err(Code::InvalidQuery.error(format!("unknown schema {schema}")))
            }
            _ => Ok(address),
        });
        checked.map_err(|error| error.at(span_of(name.span())))
    }

    pub(crate) async fn plan_create_view(
        self: &Arc<Self>,
        create: CreateView,
        text: &str,
    ) -> Result<ViewCommand> {
        if create.materialized || create.temporary {
            return Err(Code::Unsupported.error("a view can't be MATERIALIZED or TEMPORARY"));
        }
        let address = self.home_address(&create.name).await?;
        let name = self.find_view(&address).await?.map_or(address.name.text, |existing| existing.name);
        let view = View { schema: HOME_SCHEMA.into(), name, definition: text.trim().into() };
        let (replace, if_not_exists) = (create.or_replace, create.if_not_exists);
        self.analyze(self.plan_view(create, &[view_name(&view)]).await?)?;
        Ok(ViewCommand::Create { view, replace, if_not_exists })
    }

    pub(crate) async fn plan_drop_views(&self, names: &[ObjectName], if_exists: bool) -> Result<ViewCommand> {
        let mut views = Vec::new();
        for name in names {
            match self.find_view(&self.home_address(name).await?).await? {
                Some(view) => views.push(view),
                None if if_exists => {}
                None => {
                    return Err(Code::UnknownTable
                        .error(format!("unknown view {name}"))
                        .at(span_of(name.span())));
                }
            }
        }
        Ok(ViewCommand::Drop(views))
    }
}
