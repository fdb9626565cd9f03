//! Uploads, and the table calls that answer with a document.

use std::sync::Arc;

use futures::future::try_join_all;
use serde_json::{Value, json};
use weir_core::connectors::{Dialect, TableKind};
use weir_core::planner::{Load, Request};
use weir_core::storage::{Action, Mode, Written};
use weir_core::{Code, Error, Params, Result, Rows};

use crate::session::Session;
use crate::sql::Parameters;
use crate::statement::Planned;
use crate::tables::unknown_table;
use crate::writes::already_exists;

impl Session {
    pub(crate) async fn load(&self, load: Load, rows: Rows) -> Result<Written> {
        let creates = load.temporary || matches!(load.mode, Mode::Create | Mode::Replace);
        let target = self.target(&load.table, creates.then_some(load.temporary)).await?;
        if load.must_exist {
            target.existing()?;
        }
        match &target.object {
            Some(old) if load.mode == Mode::Create => Err(already_exists(old)),
            _ => self.write(target, load.mode, load.layout, rows).await,
        }
    }

    pub(crate) async fn manage(self: &Arc<Self>, request: Request) -> Result<Value> {
        let storage = &self.services.storage;
        // Here the table is in the path, and not in a query.
        let not_found = |error: Error| {
            if error.code == Code::UnknownTable { Error { code: Code::NotFound, ..error } } else { error }
        };
        match request {
            Request::Connections => Ok(json!(self.connections().await?)),
            Request::Scripts => Ok(json!(self.check_scripts().await?)),
            Request::Registrable => storage.registrable().await,
            Request::Tables => {
                let mut tables = self.visible_objects().await?;
                tables.retain(|object| object.kind() == TableKind::Table);
                let mut described =
                    try_join_all(tables.iter().map(|table| storage.act(&table.name, Action::Describe)))
                        .await?;
                described
                    .iter_mut()
                    .filter_map(Value::as_object_mut)
                    .for_each(|table| drop(table.shift_remove("files")));
                Ok(json!({"tables": described}))
            }
            Request::Table(path, Action::Describe) => {
                let address = self.home_address(&path).await?;
                let table =
                    self.find(&address, true).await?.ok_or_else(|| not_found(unknown_table(&address)))?;
                storage.act(&table.name, Action::Describe).await
            }
            Request::Table(path, Action::Drop) => {
                let object = self.target(&path, None).await?.existing().map_err(not_found)?.clone();
                self.drop_all(vec![object.name.clone()])
                    .await
                    .map(|()| json!({"dropped": object.short_name()}))
            }
            Request::Table(path, action) => {
                let target = self.target(&path, None).await?;
                storage.act(&target.name, action).await.map_err(not_found)
            }
            Request::Attach { name, query, materialize, replace } => {
                let (kind, replace) =
                    (if materialize { "TABLE" } else { "VIEW" }, if replace { "OR REPLACE " } else { "" });
                // Alone, the text must be one query, so it can't reach out of its place below.
                let datafusion::sql::sqlparser::ast::Statement::Query(_) = weir_engine::parse(&query)? else {
                    return Err(Code::InvalidQuery.error("only a query can be attached"));
                };
                let create = format!(
                    "CREATE {replace}TEMPORARY {kind} {} AS {query}",
                    Dialect::Weir.quote_name(&name.text)
                );
                let planned = self.plan_sql(&create, &mut Parameters::bound(&Params::default())).await;
                if let Planned::Command(command) = planned.map_err(|error| Error { span: None, ..error })? {
                    self.in_time(command.run()).await?;
                }
                Ok(json!({"table": name.text}))
            }
        }
    }
}
