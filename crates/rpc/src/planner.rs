//! The planner over Flight.

use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use prost::Message;
use weir_core::footprint::Dependency;
use weir_core::planner::{
    Caller, CatalogFilter, ConnectionListing, Description, Explanation, Load, Planner, Query, Request,
};
use weir_core::storage::Written;
use weir_core::{Result, Rows};
use weir_formats::flight::{schema_bytes, schema_from_bytes};
use weir_proto as proto;
use weir_proto::planner_call::Call;

use crate::wire::{self, json_in, json_out, query_in, query_out, required};
use crate::{Peer, Service};

pub struct PlannerClient(pub Peer);

impl PlannerClient {
    async fn call<Reply: Message + Default>(&self, call: Call) -> Result<Reply> {
        self.0.call(proto::PlannerCall { call: Some(call) }).await
    }
}

#[async_trait]
impl Planner for PlannerClient {
    async fn execute(&self, query: Query) -> Result<Rows> {
        self.0.stream(proto::PlannerStream { execute: Some(query_out(query)?) }).await
    }

    async fn describe(&self, query: Query) -> Result<Description> {
        let reply: proto::Description = self.call(Call::Describe(query_out(query)?)).await?;
        Ok(Description {
            columns: schema_from_bytes(reply.columns)?,
            parameters: schema_from_bytes(reply.parameters)?,
            writes: reply.writes,
        })
    }

    async fn explain(&self, query: Query, analyze: bool) -> Result<Explanation> {
        let call = if analyze { Call::Analyze } else { Call::Explain };
        json_in(self.call(call(query_out(query)?)).await?)
    }

    async fn catalog(&self, caller: Caller, filter: CatalogFilter) -> Result<Vec<ConnectionListing>> {
        let (CatalogFilter { connection, schema, table, with_columns }, caller) =
            (filter, Some(json_out(&caller)?));
        let reply: proto::Catalog = self
            .call(Call::Catalog(proto::CatalogFilter { connection, schema, table, with_columns, caller }))
            .await?;
        reply.entries.into_iter().map(entry_in).collect()
    }

    async fn load(&self, caller: Caller, load: Load, rows: Rows) -> Result<Written> {
        json_in(self.0.upload(proto::PlannerUpload { load: Some(json_out(&(caller, load))?) }, rows).await?)
    }

    async fn manage(&self, caller: Caller, request: Request) -> Result<serde_json::Value> {
        let is_for_all = matches!(request, Request::Queries | Request::CancelQuery(_));
        let call = Call::Manage(json_out(&(caller, request))?);
        if !is_for_all {
            return json_in(self.call(call).await?);
        }
        let replies = self.0.call_each(proto::PlannerCall { call: Some(call) }).await?;
        let lists = replies.into_iter().map(json_in).collect::<Result<Vec<Vec<serde_json::Value>>>>()?;
        Ok(lists.concat().into())
    }

    async fn submit(&self, query: Query) -> Result<serde_json::Value> {
        json_in(self.call(Call::Submit(query_out(query)?)).await?)
    }

    async fn states(&self, dependencies: &[Dependency]) -> Result<Vec<String>> {
        json_in(self.call(Call::States(json_out(&dependencies)?)).await?)
    }
}

pub struct PlannerServer(pub Arc<dyn Planner>);

#[async_trait]
impl Service for PlannerServer {
    async fn stream(&self, call: Bytes) -> Result<Rows> {
        self.0.execute(query_in(required(wire::decode::<proto::PlannerStream>(call)?.execute)?)?).await
    }

    async fn upload(&self, call: Bytes, rows: Rows) -> Result<Vec<u8>> {
        let (caller, load) = json_in(required(wire::decode::<proto::PlannerUpload>(call)?.load)?)?;
        Ok(json_out(&self.0.load(caller, load, rows).await?)?.encode_to_vec())
    }

    async fn call(&self, call: Bytes) -> Result<Vec<u8>> {
        Ok(match required(wire::decode::<proto::PlannerCall>(call)?.call)? {
            Call::Describe(query) => {
                let Description { columns, parameters, writes } = self.0.describe(query_in(query)?).await?;
                let (columns, parameters) = (schema_bytes(&columns)?, schema_bytes(&parameters)?);
                proto::Description { columns, parameters, writes }.encode_to_vec()
            }
            Call::Explain(query) => {
                json_out(&self.0.explain(query_in(query)?, false).await?)?.encode_to_vec()
            }
            Call::Analyze(query) => json_out(&self.0.explain(query_in(query)?, true).await?)?.encode_to_vec(),
            Call::Submit(query) => json_out(&self.0.submit(query_in(query)?).await?)?.encode_to_vec(),
            Call::States(json) => json_out(&self.0.states(&json_in::<Vec<_>>(json)?).await?)?.encode_to_vec(),
            Call::Manage(json) => {
                let (caller, request) = json_in(json)?;
                json_out(&self.0.manage(caller, request).await?)?.encode_to_vec()
            }
            Call::Catalog(proto::CatalogFilter { connection, schema, table, with_columns, caller }) => {
                let listings = self
                    .0
                    .catalog(
                        json_in(required(caller)?)?,
                        CatalogFilter { connection, schema, table, with_columns },
                    )
                    .await?;
                proto::Catalog { entries: listings.into_iter().map(entry_out).collect::<Result<_>>()? }
                    .encode_to_vec()
            }
        })
    }
}

fn entry_out(listing: ConnectionListing) -> Result<proto::catalog::Entry> {
    Ok(proto::catalog::Entry {
        connection: Some(proto::Connection { name: listing.name, kind: listing.kind }),
        schemas: listing.schemas,
        error: listing.tables.as_ref().err().map(json_out).transpose()?,
        tables: listing
            .tables
            .unwrap_or_default()
            .into_iter()
            .map(wire::listing_out)
            .collect::<Result<_>>()?,
    })
}

fn entry_in(entry: proto::catalog::Entry) -> Result<ConnectionListing> {
    let proto::Connection { name, kind } = required(entry.connection)?;
    let tables = match entry.error {
        Some(json) => Err(json_in(json)?),
        None => entry.tables.into_iter().map(wire::listing_in).collect(),
    };
    Ok(ConnectionListing { name, kind, schemas: entry.schemas, tables })
}
