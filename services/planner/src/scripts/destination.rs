//! The table that a script's `@output` names: how it is read, and how it is written.

use std::sync::Arc;

use arrow::array::{BooleanArray, RecordBatch};
use arrow::compute::{cast, filter_record_batch};
use arrow::datatypes::DataType;
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder};
use futures::future::try_join_all;
use futures::{SinkExt, StreamExt};
use weir_core::connectors::Output;
use weir_core::names::{HOME_ALIAS, HOME_CONNECTION, HOME_SCHEMA, Name};
use weir_core::{Code, Result, Rows, stable_hash};
use weir_mql::{Fragment, Item, OutputMode, Position, matches_pattern};

use super::Source;
use super::files::matching;
use crate::session::Session;
use crate::tables::Address;

#[derive(Clone)]
pub(super) struct Destination {
    /// As it is shown, and in lower case as it is remembered.
    pub(super) label: String,
    /// None for a stored table, and several for shards.
    pub(super) connections: Vec<String>,
    pub(super) schema: Option<Name>,
    pub(super) name: Name,
    pub(super) mode: OutputMode,
    shard_by: Option<String>,
}

impl Destination {
    pub(super) fn key(&self) -> String {
        self.label.to_lowercase()
    }

    fn addresses(&self) -> Vec<Address> {
        let connections =
            self.connections.iter().cloned().map(Some).chain(self.connections.is_empty().then_some(None));
        // A caller's temporary table never stands in for it.
        let schema = self.schema.clone().or(self.connections.is_empty().then(|| Name::exact(HOME_SCHEMA)));
        connections
            .map(|connection| Address { connection, schema: schema.clone(), name: self.name.clone() })
            .collect()
    }

    /// Whether a fragment of `source` reads this table.
    pub(super) fn is_read_by(&self, fragment: &Fragment, source: &Source) -> bool {
        let ours = |name: &str| match &self.connections[..] {
            [] => [HOME_CONNECTION, HOME_ALIAS].iter().any(|home| home.eq_ignore_ascii_case(name)),
            connections => connections.iter().any(|connection| matches_pattern(name, connection)),
        };
        let tokens: Vec<_> =
            fragment.items.iter().map(Item::place).filter(|token| !token.is_blank()).collect();
        let names_it = |index: usize| {
            let qualifiers: Vec<_> = tokens[..index]
                .rchunks_exact(2)
                .map_while(|pair| pair[0].name().filter(|_| pair[1].is(".")))
                .collect();
            let schema = self.schema.as_ref().map_or(HOME_SCHEMA, |schema| &schema.text);
            tokens[..index - 2 * qualifiers.len()]
                .last()
                .is_some_and(|before| before.is_any(&["FROM", "JOIN", ","]))
                && match qualifiers.last() {
                    Some(first) if fragment.syntax == weir_mql::Syntax::Weir => {
                        ours(first) || (self.connections.is_empty() && first.eq_ignore_ascii_case(schema))
                    }
                    _ => ours(&fragment.connection),
                }
        };
        let own_file = |path: &str| {
            source.file.as_deref().and_then(|file| file.rsplit('/').next())
                == Some(path.trim_start_matches("./"))
        };
        (0..tokens.len()).any(|index| {
            tokens[index].name().is_some_and(|name| name.eq_ignore_ascii_case(&self.name.text))
                && names_it(index)
        }) || fragment.items.iter().any(|item| matches!(item, Item::Reference { path, .. } if own_file(path)))
    }

    /// Whether the script asks its own output where to go on from.
    pub(super) fn has_watermark(&self, fragment: &Fragment, source: &Source) -> bool {
        fragment.items.iter().enumerate().any(|(index, item)| match item {
            Item::Nested { fragment: inner, .. } => {
                (matches!(fragment.position(index), Position::Value | Position::List { .. })
                    && self.is_read_by(inner, source))
                    || self.has_watermark(inner, source)
            }
            _ => false,
        })
    }
}

impl Session {
    pub(super) async fn destination(&self, source: &Source) -> Result<Option<Destination>> {
        let Some(output) = &source.script.output else { return Ok(None) };
        let parts: Vec<_> =
            output.table.iter().map(|(text, quoted)| Name { text: text.clone(), quoted: *quoted }).collect();
        let resolve = async {
            let (connections, first, schema, name) = match &parts[..] {
                [pattern, schema @ .., name] if output.shard_by.is_some() && schema.len() < 2 => {
                    let shards: Vec<_> = matching(&pattern.text, &self.connections().await?)
                        .iter()
                        .map(|shard| shard.name.clone())
                        .collect();
                    if shards.is_empty() {
                        return Err(Code::UnknownConnection.error(format!("no connection matches {pattern}")));
                    }
                    (shards, pattern.text.clone(), schema.first().cloned(), name.clone())
                }
                _ => {
                    let Address { connection, schema, name } = self.address(&parts).await?;
                    let schema = schema.filter(|schema| connection.is_some() || !schema.matches(HOME_SCHEMA));
                    (
                        connection.clone().into_iter().collect(),
                        connection.unwrap_or(HOME_CONNECTION.into()),
                        schema,
                        name,
                    )
                }
            };
            let label = [first]
                .into_iter()
                .chain(schema.iter().chain([&name]).map(Name::to_string))
                .collect::<Vec<_>>()
                .join(".");
            let destination = Destination {
                label,
                connections,
                schema,
                name,
                mode: output.mode.clone(),
                shard_by: output.shard_by.clone(),
            };
            if matches!(output.mode, OutputMode::Replace(_))
                && destination.has_watermark(&source.script.body, source)
            {
                return Err(Code::InvalidQuery
                    .error("DROP would keep only the rows after the watermark")
                    .with_hint("remove DROP"));
            }
            Ok(Some(destination))
        };
        resolve.await.map_err(source.blame(output.offset))
    }

    pub(super) async fn require_destination(&self, destination: &Destination) -> Result<()> {
        try_join_all(destination.addresses().iter().map(|address| self.require_output(address)))
            .await
            .map(drop)
    }

    /// `None` if the table, or one of its shards, does not exist.
    pub(super) async fn read_output(
        self: &Arc<Self>,
        destination: &Destination,
    ) -> Result<Option<LogicalPlan>> {
        let tables = match try_join_all(
            destination.addresses().into_iter().map(|address| self.table_at(address, &[])),
        )
        .await
        {
            Err(error) if error.code == Code::UnknownTable => return Ok(None),
            tables => tables?,
        };
        let scan = |table| {
            LogicalPlanBuilder::scan(
                datafusion::common::TableReference::bare(&*destination.name.text),
                provider_as_source(table),
                None,
            )?
            .build()
        };
        Ok(Some(concatenated(tables.into_iter().map(scan).collect::<Result<_, _>>()?)?))
    }

    /// Writes to one source, or to each shard its share.
    pub(super) async fn write_sources(&self, destination: &Destination, rows: Rows) -> Result<u64> {
        let (replace, keys) = match &destination.mode {
            OutputMode::Append => (false, Vec::new()),
            OutputMode::Replace(keys) => (true, keys.clone()),
            OutputMode::Upsert(keys) => (false, keys.clone()),
        };
        let write = |(connection, rows): (&String, Rows)| {
            let (schema, name) = (destination.schema.clone(), destination.name.clone());
            self.services.connectors.write(
                Output { connection: connection.clone(), schema, name, replace, keys: keys.clone() },
                rows,
            )
        };
        let (shares, deal) = match &destination.shard_by {
            Some(column) => split(rows, column, destination.connections.len())
                .map(|(shares, deal)| (shares, Some(deal)))?,
            None => (vec![rows], None),
        };
        let deal = async { futures::future::OptionFuture::from(deal).await.unwrap_or(Ok(())) };
        let (counts, ()) =
            futures::try_join!(try_join_all(destination.connections.iter().zip(shares).map(write)), deal)?;
        Ok(counts.into_iter().sum())
    }
}

pub(super) fn concatenated(plans: Vec<LogicalPlan>) -> Result<LogicalPlan> {
    let mut plans = plans.into_iter();
    let first = plans.next().ok_or_else(|| Code::Internal.error("nothing to read"))?;
    Ok(plans.try_fold(LogicalPlanBuilder::from(first), LogicalPlanBuilder::union)?.build()?)
}

/// Part of the format of sharded tables: another function would send a key to another shard.
fn shard_of(text: &str, shards: usize) -> usize {
    (stable_hash(text) % shards as u64) as usize
}

/// The shares, and the work that fills them. A row goes by the hash of its value's text, so that the type is no matter.
fn split(
    mut rows: Rows,
    column: &str,
    shards: usize,
) -> Result<(Vec<Rows>, impl Future<Output = Result<()>> + use<>)> {
    let found =
        Name::unquoted(column).pick(rows.schema.fields().iter().map(|field| field.name().as_str()))?;
    let index = rows.schema.index_of(found.ok_or_else(|| {
        Code::UnknownColumn.error(format!("the rows have no column {column} to shard by"))
    })?)?;
    let (mut senders, receivers): (Vec<_>, Vec<_>) =
        (0..shards).map(|_| futures::channel::mpsc::channel::<Option<RecordBatch>>(2)).unzip();
    // A share ends only with its mark, so that no shard commits when the rows fail.
    let share = |receiver: futures::channel::mpsc::Receiver<_>| {
        let batches = receiver
            .chain(futures::stream::pending())
            .scan((), |(), batch: Option<_>| std::future::ready(batch.map(Ok)));
        Rows::new(rows.schema.clone(), batches)
    };
    let shares = receivers.into_iter().map(share).collect();
    let deal = async move {
        while let Some(batch) = rows.batches.next().await.transpose()? {
            let texts = cast(batch.column(index), &DataType::Utf8)?;
            let texts = arrow::array::AsArray::as_string::<i32>(&texts);
            let homes: Vec<_> = texts.iter().map(|text| shard_of(text.unwrap_or_default(), shards)).collect();
            for (shard, sender) in senders.iter_mut().enumerate() {
                let own = BooleanArray::from(homes.iter().map(|home| *home == shard).collect::<Vec<_>>());
                // A shard that has failed reports its own error.
                let _ = sender.send(Some(filter_record_batch(&batch, &own)?)).await;
            }
        }
        for sender in &mut senders {
            let _ = sender.send(None).await;
        }
        Ok(())
    };
    Ok((shares, deal))
}
