//! ANALYZE TABLE: a row of statistics for each column, from one pass.

use std::sync::Arc;

use arrow::datatypes::FieldRef;
use datafusion::logical_expr::LogicalPlan;
use datafusion::sql::sqlparser::ast::{Ident, ObjectName};
use weir_core::connectors::Dialect;
use weir_core::{Code, Result, types};

use crate::session::Session;
use crate::sql::Parameters;
use crate::tables::name_of;

/// Each with its type, and its SQL for the column `@`. Those from `mean` on are for numbers.
const STATISTICS: [(&str, &str, &str); 10] = [
    ("count", "BIGINT", "count(@)"),
    ("nulls", "BIGINT", "count(*) - count(@)"),
    ("distinct", "BIGINT", "count(DISTINCT @)"),
    ("min", "TEXT", "min(@)"),
    ("max", "TEXT", "max(@)"),
    ("mean", "DOUBLE", "avg(CAST(@ AS DOUBLE))"),
    ("std", "DOUBLE", "stddev(CAST(@ AS DOUBLE))"),
    ("p25", "DOUBLE", "approx_percentile_cont(CAST(@ AS DOUBLE), 0.25e0)"),
    ("p50", "DOUBLE", "approx_percentile_cont(CAST(@ AS DOUBLE), 0.5e0)"),
    ("p75", "DOUBLE", "approx_percentile_cont(CAST(@ AS DOUBLE), 0.75e0)"),
];

impl Session {
    pub(crate) async fn analyze_table(
        self: &Arc<Self>,
        table: &ObjectName,
        wanted: &[Ident],
        parameters: &mut Parameters<'_>,
    ) -> Result<LogicalPlan> {
        let schema = self.table(table, &[]).await?.schema();
        let names = || schema.fields().iter().map(|field| field.name().as_str());
        let find = |name: &Ident| {
            let unknown =
                || Code::UnknownColumn.error(format!("unknown column {name}")).suggest(&name.value, names());
            Ok(schema.fields()[schema.index_of(name_of(name).pick(names())?.ok_or_else(unknown)?)?].clone())
        };
        let fields = if wanted.is_empty() {
            schema.fields().to_vec()
        } else {
            wanted.iter().map(find).collect::<Result<_>>()?
        };
        let list = |title: &str, item: &dyn Fn(&FieldRef) -> String| {
            format!("[{}] AS \"{title}\"", fields.iter().map(item).collect::<Vec<_>>().join(", "))
        };
        let mut lists = vec![
            list("column_name", &|field| Dialect::Weir.quote_text(field.name())),
            list("data_type", &|field| Dialect::Weir.quote_text(&types::sql_name(field.data_type()))),
        ];
        lists.extend(STATISTICS.iter().enumerate().map(|(index, (title, sql_type, sql))| {
            list(title, &|field| {
                let kind = field.data_type();
                let applies = index < 2
                    || kind.is_numeric()
                    || (index < 5
                        && (kind.is_string()
                            || kind.is_temporal()
                            || *kind == arrow::datatypes::DataType::Boolean));
                format!(
                    "CAST({} AS {sql_type})",
                    if applies {
                        sql.replace('@', &Dialect::Weir.quote_name(field.name()))
                    } else {
                        "NULL".into()
                    }
                )
            })
        }));
        let titles = ["column_name", "data_type"].into_iter().chain(STATISTICS.map(|(title, ..)| title));
        let columns: Vec<_> = titles.map(|title| format!("unnest(\"{title}\") AS \"{title}\"")).collect();
        let table: Vec<_> = crate::tables::name_parts(table)
            .iter()
            .map(|part| if part.quoted { Dialect::Weir.quote_name(&part.text) } else { part.text.clone() })
            .collect();
        self.plan_text(
            &format!(
                "SELECT {} FROM (SELECT {} FROM {})",
                columns.join(", "),
                lists.join(", "),
                table.join(".")
            ),
            parameters,
        )
        .await
    }
}
