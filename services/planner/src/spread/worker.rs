//! The session in which a worker runs one task of a stage. It has the planner's options and functions, and its own
//! share of the worker's memory.

use std::sync::Arc;

use datafusion::execution::{FunctionRegistry, SessionState, SessionStateBuilder};
use datafusion::logical_expr::{AggregateUDF, ScalarUDF};
use datafusion_distributed::{ChannelResolver, DistributedExt, Worker, WorkerQueryContext};
use weir_core::{Code, Error, Result};
use weir_engine::rules::Checked;

use super::codec::{Codec, Functions, Recipe};
use crate::Services;
use crate::functions::{Callable, Origin};
use crate::run::CancelOnDrop;
use crate::session::{Purpose, Session, own_caller};

pub(crate) fn worker(services: Arc<Services>) -> Worker {
    Worker::from_session_builder(move |task: WorkerQueryContext| {
        // The planner has checked the caller's rights, and its policies are part of the plan.
        let session = Session::new(services.clone(), own_caller(), Purpose::Run);
        async move { Ok(session.state_for(task).await?) }
    })
}

/// The gateway runs a read again after such an error.
fn out_of_step(what: &str) -> Error {
    Code::Unavailable.error(format!("cluster.workers: {what}"))
}

impl Session {
    async fn state_for(self: Arc<Self>, mut task: WorkerQueryContext) -> Result<SessionState> {
        let mut config = task.builder.config().take().unwrap_or_default();
        let (own, options) = (self.state.config_options(), config.options_mut());
        (options.execution, options.optimizer) = (own.execution.clone(), own.optimizer.clone());
        options.catalog = own.catalog.clone();
        config.set_extension(Arc::new(CancelOnDrop(self.clone())));
        config.set_distributed_user_codec(Codec(Some(self.clone())));
        if let Some(workers) = self.services.workers.get() {
            config
                .set_distributed_channel_resolver(workers.clone() as Arc<dyn ChannelResolver + Send + Sync>);
        }
        let builder = SessionStateBuilder::new_from_existing(self.state.clone());
        let mut state = builder.with_config(config).with_runtime_env(self.runtime.clone()).build();

        let functions =
            Functions::of(&task.headers).ok_or_else(|| out_of_step("the planner is of another version"))?;
        let changed = || out_of_step("a function changed while the query started");
        for (name, recipe) in functions.recipes {
            let function: ScalarUDF = match recipe {
                Recipe::BuiltIn => continue,
                Recipe::Arithmetic => Checked::named(&name).ok_or_else(changed)?,
                Recipe::Python(function) => function.into(),
                Recipe::User(Origin::Model { name, version, with_probabilities }) => {
                    self.model(&name, Some(version)).await?.function(&self, with_probabilities).await?.into()
                }
                Recipe::User(Origin::Function) => {
                    match self.function(&name, &[]).await?.ok_or_else(changed)? {
                        Callable::Scalar(function) => function.into(),
                        Callable::Aggregate(function) => {
                            state.register_udaf(AggregateUDF::from(*function).into())?;
                            continue;
                        }
                    }
                }
            };
            state.register_udf(function.into())?;
        }
        let is_same =
            self.function_texts.lock().iter().all(|(name, text)| functions.texts.get(name) == Some(text));
        if is_same { Ok(state) } else { Err(changed()) }
    }
}
