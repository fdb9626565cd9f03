//! The storage service over Flight.

use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use prost::Message;
use serde_json::Value;
use weir_core::connectors::{Fragment, Table};
use weir_core::names::TableName;
use weir_core::storage::{Action, ResultPart, SnapshotId, Storage, Write, Written};
use weir_core::{Result, Rows};
use weir_proto as proto;
use weir_proto::storage_call::Call;
use weir_proto::storage_stream::Call as Stream;
use weir_proto::storage_upload::Call as Upload;

use crate::connectors::{fragment_in, fragment_out, table_in, table_out};
use crate::wire::{self, json_in, json_out, required};
use crate::{Peer, Service};

pub struct StorageClient(pub Peer);

impl StorageClient {
    async fn call<Reply: Message + Default>(&self, call: Call) -> Result<Reply> {
        self.0.call(proto::StorageCall { call: Some(call) }).await
    }
}

#[async_trait]
impl Storage for StorageClient {
    async fn open(&self, snapshot: &SnapshotId) -> Result<Table> {
        table_in(self.call(Call::Open(json_out(snapshot)?)).await?)
    }

    async fn scan(&self, fragment: Fragment) -> Result<Rows> {
        self.0.stream(proto::StorageStream { call: Some(Stream::Scan(fragment_out(fragment)?)) }).await
    }

    async fn write(&self, write: Write, rows: Rows) -> Result<Written> {
        json_in(
            self.0
                .upload(proto::StorageUpload { call: Some(Upload::Write(json_out(&write)?)) }, rows)
                .await?,
        )
    }

    async fn act(&self, table: &TableName, action: Action) -> Result<Value> {
        json_in(self.call(Call::Act(json_out(&(table, action))?)).await?)
    }

    async fn registrable(&self) -> Result<Value> {
        json_in(self.call(Call::Registrable(true)).await?)
    }

    async fn keep_result(&self, part: &ResultPart, rows: Rows) -> Result<()> {
        json_in(
            self.0
                .upload(proto::StorageUpload { call: Some(Upload::KeepResult(json_out(part)?)) }, rows)
                .await?,
        )
    }

    async fn read_result(&self, part: &ResultPart) -> Result<Rows> {
        self.0.stream(proto::StorageStream { call: Some(Stream::ReadResult(json_out(part)?)) }).await
    }

    async fn drop_result(&self, job: &str) -> Result<()> {
        json_in(self.call(Call::DropResult(job.into())).await?)
    }
}

pub struct StorageServer(pub Arc<dyn Storage>);

#[async_trait]
impl Service for StorageServer {
    async fn stream(&self, call: Bytes) -> Result<Rows> {
        match required(wire::decode::<proto::StorageStream>(call)?.call)? {
            Stream::Scan(fragment) => self.0.scan(fragment_in(Some(fragment))?).await,
            Stream::ReadResult(part) => self.0.read_result(&json_in(part)?).await,
        }
    }

    async fn upload(&self, call: Bytes, rows: Rows) -> Result<Vec<u8>> {
        let reply = match required(wire::decode::<proto::StorageUpload>(call)?.call)? {
            Upload::Write(write) => json_out(&self.0.write(json_in(write)?, rows).await?),
            Upload::KeepResult(part) => json_out(&self.0.keep_result(&json_in(part)?, rows).await?),
        };
        Ok(reply?.encode_to_vec())
    }

    async fn call(&self, call: Bytes) -> Result<Vec<u8>> {
        Ok(match required(wire::decode::<proto::StorageCall>(call)?.call)? {
            Call::Open(snapshot) => table_out(self.0.open(&json_in(snapshot)?).await?)?.encode_to_vec(),
            Call::Act(json) => {
                let (table, action) = json_in(json)?;
                json_out(&self.0.act(&table, action).await?)?.encode_to_vec()
            }
            Call::DropResult(job) => json_out(&self.0.drop_result(&job).await?)?.encode_to_vec(),
            Call::Registrable(_) => json_out(&self.0.registrable().await?)?.encode_to_vec(),
        })
    }
}
