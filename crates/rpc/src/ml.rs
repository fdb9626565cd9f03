//! The ml service over Flight.

use std::sync::Arc;

use arrow::array::RecordBatch;
use async_trait::async_trait;
use bytes::Bytes;
use prost::Message;
use weir_core::ml::{Card, Ml, Predictor, Trained, Training};
use weir_core::{Code, Result, Rows};
use weir_proto::ml_call::{Call, Import, Predict};
use weir_proto::{self as proto, Blob};

use crate::wire::{self, json_in, json_out, required};
use crate::{Peer, Service};

#[derive(Clone)]
pub struct MlClient(pub Arc<Peer>);

impl MlClient {
    async fn call<Reply: Message + Default>(&self, call: Call) -> Result<Reply> {
        self.0.call(proto::MlCall { call: Some(call) }).await
    }
}

struct RemoteModel(MlClient, String);

impl Predictor for RemoteModel {
    fn predict(&self, inputs: &RecordBatch, with_probabilities: bool) -> Result<RecordBatch> {
        let rows = wire::batches_out(inputs.schema_ref(), std::slice::from_ref(inputs))?;
        let call =
            self.0.call::<Blob>(Call::Predict(Predict { file: self.1.clone(), rows, with_probabilities }));
        wire::batch_in(
            &tokio::task::block_in_place(|| tokio::runtime::Handle::current().block_on(call))?.bytes,
        )
    }
}

#[async_trait]
impl Ml for MlClient {
    async fn train(&self, training: Training, rows: Rows) -> Result<Trained> {
        json_in(self.0.upload(proto::MlUpload { train: Some(json_out(&training)?) }, rows).await?)
    }

    async fn import(&self, file: Bytes, columns: Option<Vec<String>>) -> Result<Card> {
        json_in(self.call(Call::Import(Import { file, columns: Some(json_out(&columns)?) })).await?)
    }

    async fn export(&self, file: &str) -> Result<Bytes> {
        Ok(self.call::<Blob>(Call::Export(file.into())).await?.bytes)
    }

    async fn open(&self, file: &str) -> Result<Arc<dyn Predictor>> {
        Ok(Arc::new(RemoteModel(self.clone(), file.into())))
    }

    async fn remove(&self, file: &str) -> Result<()> {
        self.call(Call::Remove(file.into())).await
    }
}

pub struct MlServer(pub Arc<dyn Ml>);

#[async_trait]
impl Service for MlServer {
    async fn stream(&self, _: Bytes) -> Result<Rows> {
        Err(Code::NotImplemented.error("the ml service streams nothing"))
    }

    async fn upload(&self, call: Bytes, rows: Rows) -> Result<Vec<u8>> {
        let training = json_in(required(wire::decode::<proto::MlUpload>(call)?.train)?)?;
        Ok(json_out(&self.0.train(training, rows).await?)?.encode_to_vec())
    }

    async fn call(&self, call: Bytes) -> Result<Vec<u8>> {
        Ok(match required(wire::decode::<proto::MlCall>(call)?.call)? {
            Call::Import(Import { file, columns }) => {
                json_out(&self.0.import(file, json_in(required(columns)?)?).await?)?.encode_to_vec()
            }
            Call::Export(file) => Blob { bytes: self.0.export(&file).await? }.encode_to_vec(),
            Call::Remove(file) => self.0.remove(&file).await.map(|()| Vec::new())?,
            Call::Predict(Predict { file, rows, with_probabilities }) => {
                let outputs =
                    self.0.open(&file).await?.predict(&wire::batch_in(&rows)?, with_probabilities)?;
                Blob { bytes: wire::batches_out(&outputs.schema(), &[outputs])? }.encode_to_vec()
            }
        })
    }
}
