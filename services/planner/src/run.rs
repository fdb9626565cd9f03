//! The steps from a plan to its rows.

use std::sync::Arc;

use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::joins::HashJoinExec;
use datafusion::physical_plan::{ExecutionPlan, execute_stream};
use futures::{StreamExt, stream};
use weir_core::footprint::Tracking;
use weir_core::planner::Query;
use weir_core::{Code, Result, Rows, types};

use crate::compile::Joins;
use crate::explain;
use crate::remote::{self, FragmentExec};
use crate::session::Session;
use crate::statement::Planned;
use crate::writes::Command;

const MAX_SHORTCUT_BYTES: usize = 64 << 20;

pub(crate) struct CancelOnDrop(pub(crate) Arc<Session>);

impl Drop for CancelOnDrop {
    fn drop(&mut self) {
        self.0.evaluators.lock().clear();
    }
}

impl Session {
    pub(crate) async fn execute(self: &Arc<Self>, query: &Query) -> Result<Rows> {
        let evaluators = CancelOnDrop(self.clone());
        let planned = self.in_time(self.plan(query, false)).await?.planned;
        if !matches!(planned, Planned::Query(_) | Planned::Comprehension(_)) {
            self.reads.note_uncacheable();
        }
        let mut rows = match planned {
            Planned::Query(plan) => self.stream_in_time(self.in_time(self.run(plan)).await?),
            Planned::Comprehension(lowered) => {
                self.stream_in_time(self.in_time(self.run_lowered(*lowered)).await?)
            }
            Planned::Explain { query, analyze } => {
                explain::rows(self.in_time(self.explain(*query, analyze)).await?)?
            }
            // Each build has a time limit of its own.
            Planned::Command(build @ Command::Building(_)) => build.run().await?,
            Planned::Command(command) => self.in_time(command.run()).await?,
            Planned::Progress(rows) => rows,
        };
        if query.tracking != Tracking::Off {
            self.reads.footprint().attach(&mut rows);
        }
        Ok(rows.holding(evaluators))
    }

    pub(crate) async fn run(self: &Arc<Self>, plan: LogicalPlan) -> Result<Rows> {
        let plan = self.analyze(plan)?;
        let schema = types::all_nullable(plan.schema().as_arrow());
        let plan = self.optimize(plan)?;
        let Some((shortcut, needed)) = self.shortcut(&plan)? else {
            return Ok(self.run_whole(plan).await?.cast(schema));
        };
        let (session, shortcut) = (self.clone(), self.compile(shortcut, Joins::Hashed).await?);
        let target = schema.clone();
        let answer = async move {
            let rows = match session.try_shortcut(shortcut, needed).await? {
                Some(rows) => rows,
                None => session.run_whole(plan).await?,
            };
            Ok::<_, weir_core::Error>(rows.cast(target).batches)
        };
        Ok(Rows::new(schema, futures::TryStreamExt::try_flatten(stream::once(answer))))
    }

    pub(crate) async fn try_shortcut(
        &self,
        plan: Arc<dyn ExecutionPlan>,
        needed: usize,
    ) -> Result<Option<Rows>> {
        let batches = match self.rows_of(plan.clone())?.collect_within(MAX_SHORTCUT_BYTES).await {
            Err(error) if error.code == Code::OutOfMemory => None,
            other => other?,
        };
        let enough =
            batches.filter(|batches| batches.iter().map(|batch| batch.num_rows()).sum::<usize>() >= needed);
        Ok(enough.map(|batches| Rows::new(plan.schema(), stream::iter(batches).map(Ok))))
    }

    /// A hash join can't spill. If one runs out of memory before the first row, the plan starts again without any.
    async fn run_whole(self: &Arc<Self>, plan: LogicalPlan) -> Result<Rows> {
        let hashed = self.compile(plan.clone(), Joins::Hashed).await?;
        if !has_hash_join(&hashed) {
            return self.rows_of(hashed);
        }
        let schema = hashed.schema();
        let (session, mut batches) = (self.clone(), self.rows_of(hashed)?.batches.fuse());
        let batches = async_stream::try_stream! {
            match batches.next().await {
                Some(Err(error)) if error.code == Code::OutOfMemory => {
                    drop(batches);
                    batches = session.rows_of(session.compile(plan, Joins::Sorted).await?)?.batches.fuse();
                }
                Some(first) => yield first?,
                None => {}
            }
            for await batch in batches {
                yield batch?;
            }
        };
        Ok(Rows::new(schema, batches))
    }

    pub(crate) fn rows_of(&self, plan: Arc<dyn ExecutionPlan>) -> Result<Rows> {
        remote::fragments(&plan).into_iter().for_each(FragmentExec::start_if_native);
        let rows = Rows::from(execute_stream(plan, self.task_context())?);
        // In a task of its own, a user's function that is in a long loop can't keep the reader from giving up.
        Ok(if self.evaluators.lock().is_empty() {
            rows
        } else {
            Rows::new(rows.schema, weir_core::runtime::offload(rows.batches))
        })
    }
}

fn has_hash_join(plan: &Arc<dyn ExecutionPlan>) -> bool {
    plan.is::<HashJoinExec>() || plan.children().into_iter().any(has_hash_join)
}
