//! Changes to a table's columns, keys or partitions. Each writes all rows again, so that every file has the
//! table's columns and other tools can read the folder as it is.

use std::sync::Arc;

use arrow::datatypes::Schema;
use weir_catalog::Object;
use weir_core::names::Name;
use weir_core::storage::{Alteration, Definition};
use weir_core::{Code, Result};

use crate::conform::{check_definition, column_names, stored_field};
use crate::transaction::{Transaction, redefined};
use crate::warehouse::Warehouse;

impl Warehouse {
    /// A transaction on the table as `definition` has it, which may add columns at the end.
    pub(crate) async fn with_definition(
        self: &Arc<Self>,
        table: Object,
        definition: Definition,
    ) -> Result<Transaction> {
        let old = table.definition()?;
        if *old == definition {
            return Transaction::change(self, table).await;
        }
        let sources = (0..definition.columns.fields().len())
            .map(|index| (index < old.columns.fields().len()).then_some(index))
            .collect();
        self.rewrite(table, definition, sources).await
    }

    async fn rewrite(
        self: &Arc<Self>,
        table: Object,
        definition: Definition,
        sources: Vec<Option<usize>>,
    ) -> Result<Transaction> {
        let rows = self.engine.read(self.provider(&table.snapshot(false)).await?).await?;
        let mut transaction =
            Transaction::anew(self, Some(table.clone()), redefined(&table, definition)).await?;
        transaction.add(rows, sources, false).await?;
        Ok(transaction)
    }

    pub(crate) async fn alter(
        self: &Arc<Self>,
        table: Object,
        alterations: Vec<Alteration>,
    ) -> Result<Object> {
        let mut new = Definition { registered: None, ..table.definition()?.clone() };
        let mut sources: Vec<_> = (0..new.columns.fields().len()).map(Some).collect();
        for alteration in alterations {
            let mut fields = new.columns.fields().to_vec();
            match alteration {
                Alteration::Add(field) => {
                    fields.push(stored_field(&field));
                    sources.push(None);
                }
                Alteration::Drop(name) if new.keys.contains(&name) || new.partition_by.contains(&name) => {
                    return Err(Code::InvalidQuery
                        .error(format!("the column {name} is a key or a partition, and can't be dropped")));
                }
                Alteration::Drop(name) => {
                    let index = new.column(&Name::exact(name))?;
                    fields.remove(index);
                    sources.remove(index);
                }
                Alteration::Change(name, field) => {
                    fields[new.column(&Name::exact(&name))?] = stored_field(&field);
                    let uses = new.keys.iter_mut().chain(&mut new.partition_by);
                    uses.filter(|used| **used == name).for_each(|used| used.clone_from(field.name()));
                }
                Alteration::SetKeys(keys) => new.keys = column_names(&new, &keys)?,
            }
            new.columns = Schema::new(fields).into();
            check_definition(&new)?;
        }
        self.rewrite(table, new, sources).await?.commit().await
    }
}
