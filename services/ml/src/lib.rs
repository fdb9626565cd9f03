//! Trains, imports, keeps and runs models. What they are called, and who may use them, is the planner's business.

mod features;
mod forest;
mod import;
mod model;
mod onnx;
mod shelf;
mod train;

use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use weir_core::ml::{Card, Ml, Predictor, Trained, Training};
use weir_core::settings::Settings;
use weir_core::{Result, Rows, runtime};
use weir_engine::Engine;

use crate::shelf::Shelf;
use crate::train::Budget;

pub struct Models {
    engine: Arc<Engine>,
    shelf: Shelf,
}

impl Models {
    pub fn new(settings: &Settings, engine: Arc<Engine>) -> Result<Self> {
        Ok(Self { engine, shelf: Shelf::new(settings)? })
    }
}

#[async_trait]
impl Ml for Models {
    async fn train(&self, training: Training, rows: Rows) -> Result<Trained> {
        let (budget, _cancel_on_drop) = Budget::new(&self.engine);
        let candidates = train::candidates(&training)?;
        let table = budget.collect(rows).await?;
        let fit = runtime::run_blocking(move || train::train(&training, &candidates, table, &budget));
        let (model, scores) = weir_core::telemetry::Step::new("ml train").run(fit).await?;
        Ok(Trained { card: self.shelf.put(model).await?, scores })
    }

    async fn import(&self, file: Bytes, columns: Option<Vec<String>>) -> Result<Card> {
        self.shelf.put(runtime::run_blocking(move || import::read(&file, columns)).await?).await
    }

    async fn export(&self, file: &str) -> Result<Bytes> {
        self.shelf.bytes(file).await
    }

    async fn open(&self, file: &str) -> Result<Arc<dyn Predictor>> {
        Ok(self.shelf.get(file).await?)
    }

    async fn remove(&self, file: &str) -> Result<()> {
        self.shelf.remove(file).await
    }
}
