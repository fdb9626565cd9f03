//! The kinds of write, from rows to a commit.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{Array, AsArray, RecordBatch};
use arrow::compute::filter_record_batch;
use arrow::datatypes::{Int64Type, Schema, UInt32Type};
use futures::StreamExt;
use parking_lot::Mutex;
use weir_catalog::{Content, Object};
use weir_core::storage::{Definition, Layout, Mode, Write, Written, check_name};
use weir_core::{Code, Result, Rows};

use weir_engine::conform;

use crate::conform::{check_definition, column_names, match_columns, stored_field};
use crate::transaction::{Transaction, redefined};
use crate::upsert::OnMatch;
use crate::warehouse::Warehouse;

impl Warehouse {
    pub(crate) async fn write(self: &Arc<Self>, write: Write, rows: Rows) -> Result<Written> {
        let name = &write.table.name;
        let (mut transaction, (rows, updated)) = match (self.catalog.object(&write.table).await?, write.mode)
        {
            (Some(_), Mode::Create) => {
                return Err(Code::AlreadyExists.error(format!("{name} already exists")));
            }
            (None, Mode::Insert | Mode::Edit { .. }) => {
                return Err(Code::UnknownTable.error(format!("unknown table {name}")));
            }
            (old @ None, _) | (old, Mode::Replace) => self.create(old, &write, rows).await?,
            (Some(table), Mode::Edit { version }) if table.version == version => {
                self.edit(table, rows).await?
            }
            (_, Mode::Edit { .. }) => {
                return Err(Code::Conflict.error(format!("another write changed {name} in the meantime")));
            }
            (Some(table), mode) => self.load(table, mode, &write.layout, rows).await?,
        };
        transaction.note = write.note;
        transaction.add_origins(write.origins);
        let table = transaction.commit().await?;
        Ok(Written { table: table.short_name(), rows, updated, version: table.version })
    }

    async fn create(
        self: &Arc<Self>,
        old: Option<Object>,
        write: &Write,
        rows: Rows,
    ) -> Result<(Transaction, (u64, u64))> {
        check_name(&write.table.name)?;
        let folder = match &old {
            Some(old) if !matches!(old.content, Content::Files(_)) => old.definition()?.folder.clone(),
            _ => self.free_folder(&write.table).await?,
        };
        let definition = new_definition(&rows.schema, &write.layout, folder)?;
        let new = match &old {
            Some(old) => Object { expires: write.expires, ..redefined(old, definition) },
            None => Object::new(write.table.clone(), Content::Table(definition), write.expires),
        };
        let mut transaction = Transaction::anew(self, old, new).await?;
        let sources = (0..rows.schema.fields().len()).map(Some).collect();
        let counts = transaction.add(rows, sources, false).await?;
        Ok((transaction, counts))
    }

    pub(crate) async fn load(
        self: &Arc<Self>,
        table: Object,
        mode: Mode,
        layout: &Layout,
        rows: Rows,
    ) -> Result<(Transaction, (u64, u64))> {
        let definition = extended(table.definition()?, &rows.schema, layout)?;
        let (sources, _) = match_columns(&definition.columns, &rows.schema)?;
        let may_lack = |name| {
            mode == Mode::Insert || (mode == Mode::Load { partial: true } && !definition.keys.contains(name))
        };
        let mut columns = definition.columns.fields().iter().zip(&sources);
        // No rows and no columns, as in an empty JSON array, lack nothing.
        if let Some((field, _)) = columns.find(|(field, source)| {
            source.is_none() && !may_lack(field.name()) && !rows.schema.fields().is_empty()
        }) {
            let error = Code::InvalidValue.error(format!("the rows lack the column {}", field.name()));
            return Err(if mode == (Mode::Load { partial: false }) {
                error.with_hint("to keep its values, ask for a partial update")
            } else {
                error
            });
        }
        let mut transaction = self.with_definition(table, definition).await?;
        let counts = transaction.add(rows, sources, mode != Mode::Insert).await?;
        Ok((transaction, counts))
    }

    async fn edit(self: &Arc<Self>, table: Object, edits: Rows) -> Result<(Transaction, (u64, u64))> {
        let mut transaction = Transaction::change(self, table).await?;
        let (shape, sizes) = (transaction.shape(), transaction.files.iter().map(|file| file.rows).collect());
        let removals = Arc::new(Mutex::new(Removals { sizes, marks: HashMap::new(), edits: 0 }));
        let (seen, schema) = (removals.clone(), shape.schema.clone());
        let added = edits.cast(shape.definition.edit_schema()).batches.map(move |batch| {
            let batch = batch?;
            seen.lock().mark(&batch)?;
            let rows = RecordBatch::try_new(schema.clone(), batch.columns()[3..].to_vec())?;
            Ok(filter_record_batch(&rows, batch.column(2).as_boolean())?)
        });
        let added = Rows::new(shape.schema.clone(), added);
        let take_marks = || std::mem::take(&mut removals.lock().marks);
        if shape.keys.is_empty() {
            transaction.append(added).await?;
            transaction.remove(take_marks()).await?;
        } else {
            // The old rows go first, so that their keys are free.
            let sorted = transaction.sort(added).await?;
            transaction.remove(take_marks()).await?;
            transaction.upsert(sorted, OnMatch::Refuse).await?;
        }
        let edits = removals.lock().edits;
        Ok((transaction, (edits, 0)))
    }
}

impl Transaction {
    /// `sources` gives, for each of the table's columns, the one of `rows` that fills it.
    pub(crate) async fn add(
        &mut self,
        rows: Rows,
        sources: Vec<Option<usize>>,
        replace: bool,
    ) -> Result<(u64, u64)> {
        let on_match = if replace {
            OnMatch::Replace(sources.iter().map(Option::is_some).collect())
        } else {
            OnMatch::Refuse
        };
        let rows = conform(rows, self.shape().schema.clone(), sources);
        if self.shape().keys.is_empty() {
            return Ok((self.append(rows).await?, 0));
        }
        let sorted = self.sort(rows).await?;
        self.upsert(sorted, on_match).await
    }
}

pub(crate) fn new_definition(incoming: &Schema, layout: &Layout, folder: String) -> Result<Definition> {
    let field = |field: &Arc<arrow::datatypes::Field>| {
        stored_field(&field.as_ref().clone().with_nullable(!layout.not_null.contains(field.name())))
    };
    let mut definition = Definition {
        columns: Schema::new(incoming.fields().iter().map(field).collect::<Vec<_>>()).into(),
        keys: Vec::new(),
        partition_by: Vec::new(),
        compression: layout.compression.unwrap_or_default(),
        folder,
        registered: None,
        origins: Default::default(),
    };
    definition.keys = column_names(&definition, layout.keys.as_deref().unwrap_or_default())?;
    definition.partition_by = column_names(&definition, layout.partition_by.as_deref().unwrap_or_default())?;
    check_definition(&definition).map(|()| definition)
}

/// The table as a load needs it: with the new columns, and with the keys and partitions that it had none of.
pub(crate) fn extended(old: &Definition, incoming: &Schema, layout: &Layout) -> Result<Definition> {
    let (_, new_columns) = match_columns(&old.columns, incoming)?;
    let columns =
        Schema::new(old.columns.fields().iter().cloned().chain(new_columns).collect::<Vec<_>>()).into();
    let mut new = Definition {
        columns,
        compression: layout.compression.unwrap_or(old.compression),
        registered: None,
        ..old.clone()
    };
    let settle = |what, old: &Vec<String>, asked: &Option<Vec<String>>| {
        let asked = column_names(&new, asked.as_deref().unwrap_or_default())?;
        let same = asked.len() == old.len() && asked.iter().all(|name| old.contains(name));
        match (old.is_empty(), asked.is_empty() || same) {
            (true, _) => Ok(asked),
            (_, true) => Ok(old.clone()),
            _ => Err(Code::InvalidQuery.error(format!(
                "the table's {what} {}, and not {}",
                old.join(", "),
                asked.join(", ")
            ))),
        }
    };
    (new.keys, new.partition_by) = (
        settle("keys are", &old.keys, &layout.keys)?,
        settle("partitions are by", &old.partition_by, &layout.partition_by)?,
    );
    check_definition(&new).map(|()| new)
}

struct Removals {
    /// The rows in each file.
    sizes: Vec<usize>,
    marks: HashMap<usize, Vec<bool>>,
    edits: u64,
}

impl Removals {
    fn mark(&mut self, edits: &RecordBatch) -> Result<()> {
        self.edits += edits.num_rows() as u64;
        let (files, rows) =
            (edits.column(0).as_primitive::<UInt32Type>(), edits.column(1).as_primitive::<Int64Type>());
        for index in (0..files.len()).filter(|index| files.is_valid(*index)) {
            let file = files.value(index) as usize;
            let marks = self
                .marks
                .entry(file)
                .or_insert_with(|| vec![false; self.sizes.get(file).copied().unwrap_or(0)]);
            let mark = marks
                .get_mut(rows.value(index) as usize)
                .ok_or_else(|| Code::Internal.error("an edit names no row"))?;
            if std::mem::replace(mark, true) {
                return Err(
                    Code::InvalidValue.error("a row of the table matches more than one row of the source")
                );
            }
        }
        Ok(())
    }
}
