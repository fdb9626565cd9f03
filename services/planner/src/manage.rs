//! Uploads, and the table calls that answer with a document.

use std::sync::Arc;

use base64::Engine;
use futures::future::try_join_all;
use serde_json::{Value, json};
use weir_catalog::{Content, Object};
use weir_core::connectors::{Dialect, TableKind};
use weir_core::names::Name;
use weir_core::planner::{Load, Request};
use weir_core::storage::{Action, Mode, Written};
use weir_core::{Code, Error, Params, Result, Rows};

use crate::home::Target;
use crate::session::{Purpose, Session};
use crate::sql::Parameters;
use crate::statement::Planned;
use crate::tables::not_found;
use crate::writes::already_exists;

impl Session {
    async fn load_target(&self, load: &Load) -> Result<Target> {
        self.require_ad_hoc()?;
        let creates = load.temporary || matches!(load.mode, Mode::Create | Mode::Replace);
        self.target(&load.table, creates.then_some(load.temporary)).await
    }

    pub(crate) async fn load(self: &Arc<Self>, load: Load, rows: Rows) -> Result<Written> {
        let target = self.load_target(&load).await?;
        if load.must_exist {
            target.existing()?;
        }
        match &target.object {
            Some(old) if load.mode == Mode::Create => Err(already_exists(old)),
            _ => self.write(target, load.mode, load.layout, rows).await,
        }
    }

    async fn whole_target(&self, path: &[Name], what: &str) -> Result<Target> {
        let target = self.target(path, None).await?;
        self.require_whole_target(&target, what).map(|()| target)
    }

    async fn describe_table(&self, table: &Object) -> Result<Value> {
        self.require_read(table)?;
        let mut described = match &table.content {
            Content::Files(files) => {
                // Files that are gone leave it without columns. A query of it gets the reason.
                let columns = self
                    .trusted()
                    .open_files(table, files)
                    .await
                    .map_or(json!([]), |rows| weir_core::types::columns_json(&rows.schema()));
                json!({"name": table.short_name(), "columns": columns, "keys": [], "partition_by": [], "version": table.version, "location": files.location, "persist": files.persist})
            }
            _ => self.services.storage.act(&table.name, Action::Describe).await?,
        };
        if let Some(facts) = described.as_object_mut().filter(|_| self.is_policed(table)) {
            facts.retain(|fact, _| !["rows", "files", "location"].contains(&fact.as_str()));
        }
        Ok(described)
    }

    pub(crate) async fn manage(self: &Arc<Self>, request: Request) -> Result<Value> {
        let storage = &self.services.storage;
        match request {
            Request::Connections => Ok(json!(self.visible_connections().await?)),
            Request::Scripts => Ok(json!(self.check_scripts().await?)),
            Request::Materializations => Ok(json!(self.materializations().await?)),
            Request::Policies => Ok(json!(self.check_policies().await?)),
            Request::Endpoints => Ok(json!(self.endpoints())),
            Request::CheckLoad(load) => {
                self.fork(Purpose::Describe).load_target(&load).await.map(|_| Value::Null)
            }
            Request::Models => self.report_models().await,
            Request::Model(name) => self.report_model(&name).await,
            Request::ImportModel { name, file, columns } => {
                let file = base64::engine::general_purpose::STANDARD
                    .decode(file)
                    .map_err(|error| Code::BadRequest.error(error))?;
                self.import_model(&name, file.into(), columns).await
            }
            Request::Job(id) => self.job(&id).await,
            Request::CancelJob(id) => self.cancel_job(&id).await,
            Request::Queries => Ok(json!(self.queries())),
            Request::CancelQuery(id) => Ok(json!(self.cancel_query(&id))),
            Request::Registrable => {
                self.require_admin("list the folders that could be registered")?;
                storage.registrable().await
            }
            Request::Tables => {
                let mut tables = self.visible_objects().await?;
                tables.retain(|object| object.kind() == TableKind::Table);
                let mut described =
                    try_join_all(tables.iter().map(|table| self.describe_table(table))).await?;
                described
                    .iter_mut()
                    .filter_map(Value::as_object_mut)
                    .for_each(|table| drop(table.shift_remove("files")));
                Ok(json!({"tables": described}))
            }
            Request::Table(path, Action::Describe) => {
                let address = self.home_address(&path).await?;
                self.describe_table(&self.existing(&address, true).await.map_err(not_found)?).await
            }
            Request::Table(path, Action::Drop) => {
                let object =
                    self.whole_target(&path, "drop it").await?.existing().map_err(not_found)?.clone();
                self.drop_all(vec![object.name.clone()])
                    .await
                    .map(|()| json!({"dropped": object.short_name()}))
            }
            Request::Table(path, action) => {
                if matches!(action, Action::Register { .. } | Action::Refresh) {
                    self.require_admin("register files as a table")?;
                }
                let target = self.whole_target(&path, "compact or export it").await?;
                if let (Action::Refresh, Some(Content::Files(files))) =
                    (&action, target.object.as_ref().map(|table| table.content.clone()))
                {
                    let address = (&target.name).into();
                    self.commit_files(target, files).await?;
                    return self.describe_table(&self.existing(&address, false).await?).await;
                }
                storage.act(&target.name, action).await.map_err(not_found)
            }
            Request::Attach { name, query, materialize, replace } => {
                self.require_ad_hoc()?;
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
