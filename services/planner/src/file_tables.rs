//! `CREATE TABLE ... WITH (location = ...)`: a table that reads files where they are or, with `persist`, from memory.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::catalog::view::ViewTable;
use datafusion::catalog::{MemTable, TableProvider};
use datafusion::datasource::provider_as_source;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder, cast, ident};
use datafusion::sql::sqlparser::ast::ObjectName;
use futures::TryStreamExt;
use parking_lot::Mutex;
use serde_json::{Map, Value, json};
use tokio::sync::OnceCell;
use weir_catalog::{Commit, Content, Object, new_id};
use weir_core::connectors::{FILE_TABLES, FileTable, TableKind};
use weir_core::footprint::Dependency;
use weir_core::names::Name;
use weir_core::{Code, Result, runtime, types};

use crate::Services;
use crate::home::Target;
use crate::remote::SourceTable;
use crate::session::Session;
use crate::syntax::{IfTaken, Options};
use crate::writes::{Command, already_exists};

type Held = (Arc<dyn TableProvider>, MemoryReservation);

/// The tables that this process holds in memory, by their commits.
pub(crate) struct Persisted {
    /// Another process may have read the files at another time.
    pub(crate) process: String,
    tables: Mutex<HashMap<String, Arc<OnceCell<Held>>>>,
}

impl Persisted {
    pub(crate) fn new() -> Self {
        Self { process: new_id(), tables: Mutex::default() }
    }
}

impl Services {
    /// Frees the tables that have been dropped, replaced or refreshed, by any process.
    pub(crate) async fn free_persisted(&self) -> Result<()> {
        let held: Vec<_> = self.persisted.tables.lock().keys().cloned().collect();
        if !held.is_empty() {
            let objects = self.catalog.objects().await?;
            self.persisted.tables.lock().retain(|commit, _| {
                !held.contains(commit) || objects.iter().any(|object| object.commit == *commit)
            });
        }
        Ok(())
    }
}

fn file_table(mut options: Options) -> Result<FileTable> {
    options.pass_over(&["blocksize"])?;
    let location = options.require("location")?;
    let format = options.take::<String>("format")?;
    let mut reading = Map::new();
    for name in ["sep", "delimiter", "separator"] {
        reading.extend(
            options
                .take::<String>(name)?
                .map(|separator| ("separator".into(), separator.replace("\\t", "\t").into())),
        );
    }
    // pandas says 0 for a header in the first row, and None for none.
    let header = options.unread.get("header").map(|header| !header.is_null() && *header != false);
    options
        .take::<Value>("header")?
        .filter(|row| row.as_u64() > Some(0))
        .map_or(Ok(()), |_| Err(Code::Unsupported.error("header takes true or false")))?;
    reading.extend(header.map(|header| ("header".into(), header.into())));
    for (name, own) in [
        ("day_first", "day_first"),
        ("dayfirst", "day_first"),
        ("decimal_comma", "decimal_comma"),
        ("skip_totals", "skip_totals"),
    ] {
        reading.extend(options.take::<bool>(name)?.map(|value| (own.into(), value.into())));
    }
    for (name, own) in
        [("encoding", "encoding"), ("sheet", "sheet"), ("sheet_name", "sheet"), ("records", "records")]
    {
        reading.extend(options.take::<String>(name)?.map(|value| (own.into(), value.into())));
    }
    let (parse_dates, persist) =
        (options.names("parse_dates")?.unwrap_or_default(), options.take("persist")?.unwrap_or(false));
    options.finish().map(|()| FileTable { location, format, options: reading.into(), parse_dates, persist })
}

fn scan(table: Arc<dyn TableProvider>) -> Result<LogicalPlan> {
    Ok(LogicalPlanBuilder::scan("files", provider_as_source(table), None)?.build()?)
}

impl Session {
    async fn read_files(self: &Arc<Self>, table: &FileTable) -> Result<Arc<dyn TableProvider>> {
        let name = Name::exact(json!(table).to_string());
        self.note_source(FILE_TABLES, &name.text).await;
        let rows =
            SourceTable::provider(self, self.services.connectors.table(FILE_TABLES, None, &name).await?);
        if table.parse_dates.is_empty() {
            return Ok(rows);
        }
        let schema = rows.schema();
        let names = || schema.fields().iter().map(|field| field.name().as_str());
        let find = |name: &String| {
            Name::unquoted(name).pick(names())?.ok_or_else(|| {
                Code::UnknownColumn
                    .error(format!("parse_dates: unknown column {name}"))
                    .suggest(name, names())
            })
        };
        let dates = table.parse_dates.iter().map(find).collect::<Result<Vec<_>>>()?;
        let column = |field: &arrow::datatypes::FieldRef| match field.data_type() {
            _ if !dates.contains(&field.name().as_str()) => Ok(ident(field.name())),
            DataType::Timestamp(..) => Ok(ident(field.name())),
            number if number.is_numeric() => {
                Err(Code::InvalidValue.error(format!("parse_dates: {} holds numbers", field.name())))
            }
            _ => Ok(cast(ident(field.name()), types::TIMESTAMP).alias(field.name())),
        };
        let columns = schema.fields().iter().map(column).collect::<Result<Vec<_>>>()?;
        Ok(Arc::new(ViewTable::new(LogicalPlanBuilder::from(scan(rows)?).project(columns)?.build()?, None)))
    }

    async fn hold(&self, table: &FileTable) -> Result<Held> {
        let session = Self::new(self.services.clone(), Default::default(), crate::session::Purpose::Run);
        let mut rows = session.run(scan(session.read_files(table).await?)?).await?;
        let memory = MemoryConsumer::new("persisted table").register(&self.state.runtime_env().memory_pool);
        let mut batches = Vec::new();
        while let Some(batch) = rows.batches.try_next().await? {
            memory.try_grow(weir_core::size_of(&batch))?;
            batches.push(batch);
        }
        let mut parts: Vec<_> =
            batches.chunks(batches.len().div_ceil(runtime::threads()).max(1)).map(Vec::from).collect();
        parts.resize(parts.len().max(1), Vec::new());
        Ok((Arc::new(MemTable::try_new(rows.schema, parts)?), memory))
    }

    pub(crate) async fn open_files(
        self: &Arc<Self>,
        object: &Object,
        table: &FileTable,
    ) -> Result<Arc<dyn TableProvider>> {
        if !table.persist {
            return self.read_files(table).await;
        }
        let persisted = &self.services.persisted;
        self.reads.note_state(Dependency::Process, &persisted.process);
        let slot = persisted.tables.lock().entry(object.commit.clone()).or_default().clone();
        Ok(slot.get_or_try_init(|| Box::pin(self.hold(table))).await?.0.clone())
    }

    /// The files are read first, so that what is there stays if they can't be.
    pub(crate) async fn commit_files(self: &Arc<Self>, target: Target, table: FileTable) -> Result<()> {
        let held = if table.persist {
            Some(self.hold(&table).await?)
        } else {
            self.read_files(&table).await.map(|_| None)?
        };
        let (services, mut old) = (&self.services, target.object.clone());
        if old.take_if(|old| old.definition().is_ok()).is_some() {
            services.storage.act(&target.name, weir_core::storage::Action::Drop).await?;
        }
        let new = Some(Object::new(target.name.clone(), Content::Files(table), None));
        if let (Some(new), Some(held)) =
            (services.catalog.commit(Commit { old, new, ..Commit::default() }).await?, held)
        {
            services.persisted.tables.lock().insert(new.commit, OnceCell::from(held).into());
        }
        services.free_persisted().await
    }

    pub(crate) async fn create_file_table(
        self: &Arc<Self>,
        name: &ObjectName,
        if_taken: IfTaken,
        options: Options,
    ) -> Result<Command> {
        self.require_admin("name a location")?;
        let (table, target, session) =
            (file_table(options)?, self.target_of(name, Some(false)).await?, self.clone());
        match &target.object {
            _ if target.expires().is_some() => {
                Err(Code::Unsupported.error("a table with a location can't be temporary"))
            }
            Some(_) if if_taken == IfTaken::Keep => Ok(Command::nothing()),
            Some(old) if if_taken == IfTaken::Fail || old.kind() != TableKind::Table => {
                Err(already_exists(old))
            }
            _ => Ok(Command::silent((), async move { session.commit_files(target, table).await })),
        }
    }
}
