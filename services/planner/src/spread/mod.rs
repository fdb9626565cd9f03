//! Spreads a large query over the workers, with datafusion-distributed.
//!
//! It gets only the largest subtrees that can travel, one by one. So what can't, such as a recursive query, an operator
//! that needs a scalar subquery's value or the comprehensions' evaluator, stays in the planner and reads from them.

mod codec;
mod worker;

use std::sync::Arc;
use std::sync::atomic::Ordering;

use async_trait::async_trait;
use datafusion::catalog::Session as DataFusionSession;
use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::execution::context::QueryPlanner;
use datafusion::execution::{SessionStateBuilder, TaskContext};
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_expr::expressions::UnKnownColumn;
use datafusion::physical_plan::recursive_query::RecursiveQueryExec;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties, Partitioning};
use datafusion::prelude::SessionConfig;
use datafusion_distributed::{
    ChannelResolver, DesiredTaskCountEvent, DesiredTaskCountEventResponse, DistributedExec, DistributedExt,
    DistributedLeafExec, DistributedMetricsFormat, RouteTasksEvent, RouteTasksEventResponse,
    ScaleUpLeafNodeEvent, ScaleUpLeafNodeEventResponse, SessionStateBuilderExt, WorkerResolver,
    rewrite_distributed_plan_with_metrics,
};
use futures::future::{BoxFuture, try_join_all};
use futures::{StreamExt, TryStreamExt};
use url::Url;
use weir_core::stages::Workers;
use weir_engine::Through;

use self::codec::Codec;
pub(crate) use self::worker::worker;
use crate::access::BarrierExec;
use crate::keys::with_children;
use crate::remote::{FragmentExec, fragments};
use crate::session::Session;

type Plan = Arc<dyn ExecutionPlan>;

/// The workers that one query has.
#[derive(Clone)]
pub(crate) struct Spread {
    /// A table that has so many is divided.
    pub(crate) rows: u64,
    workers: Arc<dyn Workers>,
    addresses: Vec<Url>,
}

impl Session {
    /// `None` for a query that is better off on one node.
    pub(crate) async fn spread_for(&self, plan: &LogicalPlan) -> Option<Spread> {
        let rows = self.services.settings.cluster.spread_rows();
        let workers = self.services.workers.get().filter(|_| self.services.estimator.is_large(plan, rows))?;
        let addresses = Some(workers.addresses().await).filter(|addresses| addresses.len() > 1)?;
        Some(Spread { rows, workers: workers.clone(), addresses })
    }
}

impl Spread {
    /// For the planning of the operators.
    pub(crate) fn prepare(&self, config: &mut SessionConfig) {
        config.set_extension(Arc::new(self.clone()));
        // With one partition there are no exchanges, and only at those can a plan be cut.
        config.options_mut().execution.target_partitions = config.target_partitions().max(2);
    }

    pub(crate) async fn apply(&self, plan: Plan, session: &Session) -> Result<Plan> {
        self.descend(plan, session, true).await
    }

    fn descend<'a>(&'a self, plan: Plan, session: &'a Session, is_root: bool) -> BoxFuture<'a, Result<Plan>> {
        Box::pin(async move {
            if plan.is::<RecursiveQueryExec>() || fragments(&plan).iter().all(|leaf| leaf.division.is_none())
            {
                return Ok(plan);
            }
            // The stages give one partition, from which several sorted ones can't be had again.
            let is_one = is_root || plan.output_partitioning().partition_count() == 1;
            if (is_one || plan.output_ordering().is_none())
                && let Some(spread) = self.as_stages(&plan, session).await?
            {
                return if is_one { Ok(spread) } else { partitioned_as(&plan, spread) };
            }
            let inputs = plan.children().into_iter().map(|input| self.descend(input.clone(), session, false));
            with_children(plan.clone(), try_join_all(inputs).await?)
        })
    }

    async fn as_stages(&self, plan: &Plan, session: &Session) -> Result<Option<Plan>> {
        // It has done its work once the optimiser is through.
        let without_barrier = |node: Plan| match node.children()[..] {
            [input] if node.is::<BarrierExec>() => Ok(Transformed::yes(input.clone())),
            _ => Ok(Transformed::no(node)),
        };
        let plan = plan.clone().transform_up(without_barrier)?.data;
        let Some(headers) = codec::headers_for(&plan, session) else { return Ok(None) };
        let addresses = self.addresses.clone();
        // The same share goes to the same worker each time, which may have its columns at hand.
        let route = move |stage: RouteTasksEvent| {
            let own = addresses.get(..stage.task_count).filter(|own| own.len() == addresses.len())?;
            Some(Ok(RouteTasksEventResponse::new(own.to_vec())))
        };
        let state = SessionStateBuilder::new()
            .with_config(session.state.config().clone())
            .with_runtime_env(session.runtime.clone())
            .with_query_planner(Arc::new(Planned(plan)))
            .with_distributed_planner()
            .with_distributed_worker_resolver(self.clone())
            .with_distributed_channel_resolver(self.workers.clone() as Arc<dyn ChannelResolver + Send + Sync>)
            .with_distributed_user_codec(Codec(None))
            .with_distributed_desired_task_count_handler(wanted_tasks)
            .with_distributed_scale_up_leaf_node_handler(share_out)
            .with_distributed_route_tasks_handler(route)
            .with_distributed_passthrough_headers(headers)?
            .with_distributed_metrics_collection(session.is_measured.load(Ordering::Relaxed))?
            .build();
        let staged = state.query_planner().create_physical_plan(&LogicalPlan::default(), &state).await?;
        let context: Arc<TaskContext> = state.task_ctx();
        let run = move |staged: Plan, partition, _| {
            let context = context.clone();
            futures::stream::once(async move { staged.execute(partition, context) }).try_flatten().boxed()
        };
        Ok(staged.is::<DistributedExec>().then(|| Through::plan("Spread", staged, run)))
    }
}

/// `spread`, in the partitions that the operator above `plan` counts on.
fn partitioned_as(plan: &Plan, spread: Plan) -> Result<Plan> {
    let partitioning = match plan.output_partitioning() {
        hashed @ Partitioning::Hash(keys, _) if !keys.iter().any(|key| key.is::<UnKnownColumn>()) => {
            hashed.clone()
        }
        other => Partitioning::RoundRobinBatch(other.partition_count()),
    };
    Ok(Arc::new(RepartitionExec::try_new(spread, partitioning)?))
}

fn wanted_tasks(event: DesiredTaskCountEvent) -> Option<Result<DesiredTaskCountEventResponse>> {
    let division = event.plan.downcast_ref::<FragmentExec>()?.division.as_ref()?;
    Some(Ok(DesiredTaskCountEventResponse::desired(division.wanted_tasks)))
}

fn share_out(event: ScaleUpLeafNodeEvent) -> Option<Result<ScaleUpLeafNodeEventResponse>> {
    let fragment = event.plan.downcast_ref::<FragmentExec>()?;
    let division = fragment.division.as_ref()?;
    let own =
        |task| Arc::new(fragment.clone().divided(Some(division.for_task(task, event.task_count)))) as Plan;
    let leaf = DistributedLeafExec::try_new(event.plan.clone(), (0..event.task_count).map(own));
    Some(leaf.map(|leaf| ScaleUpLeafNodeEventResponse::new(Arc::new(leaf))))
}

/// For a plan that has run: the same, with what the workers measured.
pub(crate) fn with_metrics(plan: Plan) -> BoxFuture<'static, Result<Plan>> {
    Box::pin(async move {
        if plan.is::<DistributedExec>() {
            return rewrite_distributed_plan_with_metrics(plan, DistributedMetricsFormat::Aggregated).await;
        }
        let inputs = try_join_all(plan.children().into_iter().cloned().map(with_metrics)).await?;
        with_children(plan, inputs)
    })
}

/// The fragments that workers run, and so count the rows of.
pub(crate) fn sent_fragments(plan: &Plan) -> Vec<&FragmentExec> {
    match plan.is::<DistributedExec>() {
        true => fragments(plan),
        false => plan.children().into_iter().flat_map(sent_fragments).collect(),
    }
}

impl WorkerResolver for Spread {
    fn get_urls(&self) -> Result<Vec<Url>> {
        Ok(self.addresses.clone())
    }
}

/// The library plans only from a logical plan, by asking this first.
#[derive(Debug)]
struct Planned(Plan);

#[async_trait]
impl QueryPlanner for Planned {
    async fn create_physical_plan(&self, _: &LogicalPlan, _: &dyn DataFusionSession) -> Result<Plan> {
        Ok(self.0.clone())
    }
}
