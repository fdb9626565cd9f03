//! The table calls select, load and pivot. Each becomes SQL, and then the same plan as any query.

mod load;
mod pivot;

use std::sync::Arc;

use arrow::datatypes::Schema;
use datafusion::logical_expr::LogicalPlan;
use datafusion::sql::sqlparser::ast::Statement;
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::tokenizer::{Token, Tokenizer};
use serde::Deserialize;
use weir_core::connectors::Dialect;
use weir_core::names::Name;
use weir_core::planner::Refresh;
use weir_core::{Code, Error, Result};

use crate::session::Session;
use crate::sql::Parameters;
use crate::statement::Planned;

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Call {
    Select(String, Clauses),
    Load(Clauses),
    Pivot(String, pivot::Options),
    Refresh(Refresh),
    /// Of a job, by its id: the rows after an offset, up to a limit.
    Results(String, u64, u64),
    Predict(String, crate::models::Request),
}

/// One text, or a list of them.
#[derive(Default, Deserialize)]
#[serde(from = "OneOrMany")]
struct Items(Vec<String>);

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a text or a list of texts")]
enum OneOrMany {
    Nothing,
    One(String),
    Many(Vec<String>),
}

impl From<OneOrMany> for Items {
    fn from(items: OneOrMany) -> Self {
        Self(match items {
            OneOrMany::Nothing => Vec::new(),
            OneOrMany::One(item) => vec![item],
            OneOrMany::Many(items) => items,
        })
    }
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Clauses {
    columns: Items,
    r#where: Option<String>,
    group_by: Items,
    having: Option<String>,
    order_by: Items,
    limit: Option<u64>,
    offset: Option<u64>,
    distinct: bool,
    /// For load: what the tables are joined on, and what stands between a table and its field.
    #[serde(alias = "on")]
    keys: Items,
    sep: Option<String>,
}

fn quote(name: &str) -> String {
    Dialect::Weir.quote_name(name)
}

/// A piece of SQL that stays in its place: it closes what it opens, and a comment in it ends with it.
fn piece(clause: &str, text: &str) -> Result<String> {
    let invalid = |why: &dyn std::fmt::Display| Code::SyntaxError.error(format!("{clause}: {why}"));
    let mut depth = 0u32;
    for token in Tokenizer::new(&GenericDialect {}, text).tokenize().map_err(|error| invalid(&error))? {
        depth = match token {
            Token::LParen => Some(depth + 1),
            Token::RParen => depth.checked_sub(1),
            Token::SemiColon => None,
            _ => Some(depth),
        }
        .ok_or_else(|| invalid(&format!("unexpected {token}")))?;
    }
    if depth > 0 { Err(invalid(&"a bracket is never closed")) } else { Ok(format!("{text}\n")) }
}

/// An item that is a column's name is that column, whatever characters it has. Any other is SQL.
fn list(clause: &str, items: &[String], columns: &Schema) -> Result<String> {
    let item =
        |item: &String| if columns.index_of(item).is_ok() { Ok(quote(item)) } else { piece(clause, item) };
    Ok(items.iter().map(item).collect::<Result<Vec<_>>>()?.join(", "))
}

impl Clauses {
    fn sql(&self, columns: &str, from: &str, schema: &Schema) -> Result<String> {
        let mut sql = format!("SELECT {}{columns} FROM {from}", if self.distinct { "DISTINCT " } else { "" });
        let condition = |clause, text: &Option<String>| {
            text.as_deref()
                .filter(|text| !text.trim().is_empty())
                .map_or(Ok(String::new()), |text| piece(clause, text).map(|text| format!("({text})")))
        };
        let count = |count: Option<u64>| count.map(|count| count.to_string()).unwrap_or_default();
        for (keyword, text) in [
            ("WHERE", condition("where", &self.r#where)?),
            ("GROUP BY", list("group_by", &self.group_by.0, schema)?),
            ("HAVING", condition("having", &self.having)?),
            ("ORDER BY", list("order_by", &self.order_by.0, schema)?),
            ("LIMIT", count(self.limit)),
            ("OFFSET", count(self.offset)),
        ] {
            sql.extend((!text.is_empty()).then(|| format!(" {keyword} {text}")));
        }
        Ok(sql)
    }
}

/// A table of a call.
struct Found {
    /// Its name in SQL.
    sql: String,
    schema: Arc<Schema>,
    keys: Vec<String>,
}

impl Session {
    pub(crate) async fn plan_call(
        self: &Arc<Self>,
        json: &str,
        parameters: &mut Parameters<'_>,
    ) -> Result<Planned> {
        let call: serde_json::Value =
            serde_json::from_str(json).map_err(|error| Code::BadRequest.error(error))?;
        let plan = match Call::deserialize(call).map_err(|error| Code::BadRequest.error(error))? {
            Call::Select(table, clauses) => {
                let table = self.find_for_call(&table).await?;
                let columns = if clauses.columns.0.is_empty() {
                    "*".into()
                } else {
                    list("columns", &clauses.columns.0, &table.schema)?
                };
                self.plan_text(&clauses.sql(&columns, &table.sql, &table.schema)?, parameters).await
            }
            Call::Refresh(request) => {
                return self.refresh(request, parameters.given().clone()).await.map(Planned::Progress);
            }
            Call::Results(job, offset, limit) => {
                return self.job_rows(&job, offset, limit).await.map(Planned::Progress);
            }
            Call::Predict(model, request) => {
                return self.predict_rows(&model, request).await.map(Planned::Progress);
            }
            Call::Load(clauses) => self.plan_text(&self.load_sql(&clauses).await?, parameters).await,
            Call::Pivot(table, options) => {
                self.plan_pivot(self.find_for_call(&table).await?, options, parameters).await
            }
        };
        // The caller never saw the text that a place would point into.
        plan.map(Planned::Query).map_err(|error| Error { span: None, ..error })
    }

    pub(crate) async fn plan_text(
        self: &Arc<Self>,
        sql: &str,
        parameters: &mut Parameters<'_>,
    ) -> Result<LogicalPlan> {
        match weir_engine::parse(sql)? {
            Statement::Query(query) => self.plan_query(query, parameters, &[]).await,
            _ => Err(Code::SyntaxError.error("the call is not a query")),
        }
    }

    async fn find_for_call(self: &Arc<Self>, table: &str) -> Result<Found> {
        let mut parts = Name::path(table);
        let address = self.address(&parts).await?;
        let mut keys = Vec::new();
        if address.connection.is_none() {
            let object = self.existing(&address, true).await.map_err(crate::tables::not_found)?;
            keys = object.definition().map(|definition| definition.keys.clone()).unwrap_or_default();
            let name = self.shown_name(&object);
            parts = [name.connection, name.schema, name.name].map(Name::exact).into();
        }
        let sql = parts.iter().map(|part| quote(&part.text)).collect::<Vec<_>>().join(".");
        Ok(Found { sql, schema: self.table_at(address, &[]).await?.schema(), keys })
    }
}
