//! Row filters and column masks, as a view that stands in a table's place in the plan.

use std::borrow::Cow;
use std::ops::ControlFlow;
use std::sync::Arc;

use arrow::datatypes::{Field, SchemaRef};
use async_trait::async_trait;
use datafusion::catalog::view::ViewTable;
use datafusion::catalog::{Session as DataFusionSession, TableProvider};
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{ScalarValue, TableReference};
use datafusion::logical_expr::{Expr, LogicalPlan, TableType};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::sql::sqlparser::ast::{self, Spanned, Statement, visit_expressions_mut};
use weir_core::access::Policy;
use weir_core::connectors::{Column, Dialect};
use weir_core::names::{Name, TableName};
use weir_core::{Code, Error, Params, Result};

use super::Barrier;
use crate::remote::{SourceTable, columns_of};
use crate::session::Session;
use crate::sql::Parameters;

const UNFILTERED: &str = "weir:unfiltered";

/// One role's policies on a table, which all hold.
pub(super) struct Restriction<'a>(pub(super) Vec<&'a Policy>);

impl Restriction<'_> {
    fn rows(&self) -> String {
        let conditions: Vec<_> = self
            .0
            .iter()
            .filter_map(|policy| policy.rows.as_ref())
            .map(|rows| format!("({rows}\n)"))
            .collect();
        if conditions.is_empty() { "TRUE".into() } else { format!("({})", conditions.join(" AND ")) }
    }

    fn masks(&self) -> impl Iterator<Item = (&String, &String)> {
        self.0.iter().flat_map(|policy| &policy.mask)
    }

    fn mask(&self, column: &str) -> Option<&String> {
        self.masks().find(|(name, _)| Name::unquoted(*name).matches(column)).map(|(_, sql)| sql)
    }

    pub(super) fn has_masks(&self) -> bool {
        self.masks().next().is_some()
    }
}

/// A value shows where a role that does not mask it shows its row.
fn column_sql(name: &str, roles: &[&Restriction]) -> String {
    let column = Dialect::Weir.quote_name(name);
    let mut choices: Vec<_> = roles.iter().map(|role| (role.mask(name), role.rows())).collect();
    choices.sort_by_key(|(mask, _)| mask.is_some());
    // The rows that no other role shows are the last one's.
    let Some(((last, _), others)) = choices.split_last().filter(|((last, _), _)| last.is_some()) else {
        return column;
    };
    let value = |mask: &Option<&String>| match mask {
        // This gives it the column's type.
        Some(mask) if mask.trim().eq_ignore_ascii_case("null") => {
            format!("CASE WHEN FALSE THEN {column} END")
        }
        _ => format!("({}\n)", mask.unwrap_or(&column)),
    };
    let branches: String = others
        .iter()
        .filter(|(mask, _)| mask != last)
        .map(|(mask, rows)| format!("WHEN {rows} THEN {} ", value(mask)))
        .collect();
    if branches.is_empty() {
        format!("{} AS {column}", value(last))
    } else {
        format!("CASE {branches}ELSE {} END AS {column}", value(last))
    }
}

/// Makes each `claim('name')` a parameter, so that its value never passes through text.
fn bind_claims(statement: &mut Statement, value_of: impl Fn(&str) -> Result<ScalarValue>) -> Result<Params> {
    let mut values = Vec::new();
    let outcome = visit_expressions_mut(statement, |expr| {
        let ast::Expr::Function(call) = expr else { return ControlFlow::Continue(()) };
        if !call.name.to_string().eq_ignore_ascii_case("claim") {
            return ControlFlow::Continue(());
        }
        let (argument, name) = (call.args.to_string(), format!("claim{}", values.len()));
        let claim = argument.strip_prefix("('").and_then(|rest| rest.strip_suffix("')"));
        match claim
            .ok_or_else(|| Code::InvalidQuery.error("claim takes a name in quotes"))
            .and_then(&value_of)
        {
            Ok(value) => values.push((name.clone(), value)),
            Err(error) => return ControlFlow::Break(error),
        }
        *expr = ast::Expr::Value(ast::Value::Placeholder(format!("${name}")).with_span(call.name.span()));
        ControlFlow::Continue(())
    });
    outcome.break_value().map_or_else(|| Ok(values.into_iter().collect()), Err)
}

impl Session {
    /// The rows that any of the roles shows. A role whose policy needs a claim that the token lacks shows none.
    pub(super) async fn police(
        self: &Arc<Self>,
        name: &TableName,
        table: Arc<dyn TableProvider>,
        roles: &[Restriction<'_>],
    ) -> Result<Arc<dyn TableProvider>> {
        self.reads.note_policy();
        let claims =
            self.caller.identity.as_ref().map(|identity| identity.claims.clone()).unwrap_or_default();
        let has_claims = |role: &&Restriction| {
            role.0.iter().flat_map(|policy| policy.claims()).all(|name| claims.contains_key(name))
        };
        let value_of = |name: &str| {
            let unread = || Code::InvalidQuery.error(format!("the claim {name} can't be read"));
            Params::value_of(
                &serde_json::value::to_raw_value(claims.get(name).ok_or_else(unread)?)
                    .map_err(|_| unread())?,
            )
        };
        let roles: Vec<_> = roles.iter().filter(has_claims).collect();
        let plan = self.plan_policy(name, table.clone(), &roles, value_of).await?;
        let as_shown = |column: Column| match roles.iter().any(|role| role.mask(&column.name).is_some()) {
            true => plan
                .schema()
                .field_with_unqualified_name(&column.name)
                .map(|field| Column::plain(column.name, field.data_type().clone())),
            false => Ok(column),
        };
        let columns = columns_of(table.as_ref()).into_iter().map(as_shown).collect::<Result<_, _>>()?;
        Ok(Arc::new(PolicedTable { view: ViewTable::new(plan, None), columns }))
    }

    pub(super) async fn try_policy(
        self: &Arc<Self>,
        name: &TableName,
        table: Arc<dyn TableProvider>,
        policy: &Policy,
    ) -> Result<()> {
        let plan =
            self.plan_policy(name, table, &[&Restriction(vec![policy])], |_| Ok(ScalarValue::Null)).await?;
        self.analyze(plan).map(drop)
    }

    async fn plan_policy(
        self: &Arc<Self>,
        name: &TableName,
        table: Arc<dyn TableProvider>,
        roles: &[&Restriction<'_>],
        value_of: impl Fn(&str) -> Result<ScalarValue>,
    ) -> Result<LogicalPlan> {
        let schema = table.schema();
        let is_column =
            |name: &String| schema.fields().iter().any(|field| Name::unquoted(name).matches(field.name()));
        let columns: Vec<_> =
            schema.fields().iter().map(|field: &Arc<Field>| column_sql(field.name(), roles)).collect();
        let rows = roles
            .iter()
            .map(|role| role.rows())
            .reduce(|a, b| format!("{a} OR {b}"))
            .unwrap_or("FALSE".into());
        let alias = Dialect::Weir.quote_name(name.name.split('.').next().unwrap_or_default());
        let sql = format!("SELECT {} FROM \"{UNFILTERED}\" AS {alias} WHERE {rows}", columns.join(", "));
        // In SQLite, even a plain comparison fails on a value of the wrong type.
        let open =
            table.downcast_ref::<SourceTable>().is_none_or(|source| source.table.dialect != Dialect::Sqlite);
        let planned = async {
            if let Some((unknown, _)) =
                roles.iter().flat_map(|role| role.masks()).find(|(name, _)| !is_column(name))
            {
                return Err(Code::UnknownColumn.error(format!("there is no column {unknown} to mask")));
            }
            let mut statement = weir_engine::parse(&sql)?;
            let claims = bind_claims(&mut statement, value_of)?;
            let Statement::Query(query) = statement else {
                return Err(Code::SyntaxError.error("it is not a condition"));
            };
            // A table that a policy looks something up in needs no grant.
            let given = vec![(TableReference::bare(UNFILTERED), table)];
            self.trusted().plan_query_with(query, &mut Parameters::bound(&claims), &[], given).await
        };
        let plan = planned.await.map_err(|error| {
            Error { span: None, hint: None, ..error }
                .within(format!("the policy on {}.{}", name.connection, name.name))
        })?;
        let fence = |node: LogicalPlan| match node {
            LogicalPlan::Filter(_) if rows != "TRUE" => {
                Ok(Transformed::new(Barrier::plan(node, open), true, TreeNodeRecursion::Stop))
            }
            other => Ok(Transformed::no(other)),
        };
        Ok(plan.transform_down(fence)?.data)
    }
}

/// A view that still knows which of its columns hold JSON, and which no NULL.
#[derive(Debug)]
pub(crate) struct PolicedTable {
    view: ViewTable,
    pub(crate) columns: Vec<Column>,
}

#[async_trait]
impl TableProvider for PolicedTable {
    fn schema(&self) -> SchemaRef {
        self.view.schema()
    }

    fn table_type(&self) -> TableType {
        TableType::View
    }

    fn get_logical_plan(&self) -> Option<Cow<'_, LogicalPlan>> {
        self.view.get_logical_plan()
    }

    async fn scan(
        &self,
        _: &dyn DataFusionSession,
        _: Option<&Vec<usize>>,
        _: &[Expr],
        _: Option<usize>,
    ) -> datafusion::common::Result<Arc<dyn ExecutionPlan>> {
        datafusion::common::internal_err!("a policy's plan takes the place of its table")
    }
}
