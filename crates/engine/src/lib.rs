//! DataFusion, set up with Weir's rules. Every service that plans or runs a query does so through here,
//! which is why an answer does not depend on where it is computed.

mod comparisons;
mod hive;
mod hot;
mod lossless;
mod memory;
mod pacing;
mod parquet;
mod parse;
mod predict;
pub mod rules;
mod s3;
mod same_names;
mod scope;
mod shorthand;
mod storage_root;
mod streamed;
mod through;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use datafusion::catalog::TableProvider;
use datafusion::datasource::provider_as_source;
use datafusion::execution::memory_pool::GreedyMemoryPool;
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::execution::runtime_env::{RuntimeEnv, RuntimeEnvBuilder};
use datafusion::execution::{FunctionRegistry, SessionState, SessionStateBuilder, SessionStateDefaults};
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder};
use datafusion::physical_plan::{ExecutionPlan, execute_stream};
use datafusion::physical_planner::{DefaultPhysicalPlanner, PhysicalPlanner};
use datafusion::prelude::SessionConfig;
use object_store::ObjectStore;
use weir_core::connectors::{Fragment, Share, Table};
use weir_core::settings::Settings;
use weir_core::{Result, Rows};

pub use crate::hive::{Folder, Partitions, partition_folder};
pub use crate::hot::HotScan;
pub use crate::lossless::{cast_losslessly, conform};
pub use crate::parquet::ParquetTable;
use crate::parse::parse_trusted;
pub use crate::parse::{parse, parse_with, settle, span_of};
pub use crate::predict::Predict;
pub use crate::s3::{S3Options, open_s3};
pub use crate::scope::{Scope, table_references};
pub use crate::storage_root::StorageRoot;
pub use crate::streamed::sort_on_disk;
pub use crate::through::Through;

/// Holds the process's memory budget and file caches.
pub struct Engine {
    state: SessionState,
    without_physical_rules: SessionState,
    stores: AtomicUsize,
    query_memory: usize,
}

impl Engine {
    pub fn new(settings: &Settings) -> Result<Self> {
        let mut config = SessionConfig::new().with_create_default_catalog_and_schema(false);
        config.set_extension(Arc::new(hot::HotColumns::new(settings.column_cache_bytes())));
        let options = config.options_mut();
        options.execution.time_zone = Some("UTC".into());
        options.execution.enable_ansi_mode = true;
        // The check refuses plans whose only fault is that a later step knows more about NULLs.
        options.execution.skip_physical_aggregate_schema_check = true;
        // An array with this many of its places taken is still quicker to fill and to probe than a hash table.
        options.execution.perfect_hash_join_min_key_density = 0.04;
        options.sql_parser.parse_float_as_decimal = true;
        options.sql_parser.enable_ident_normalization = false;
        options.sql_parser.collect_spans = true;

        // Left alone, the first merge of spilled runs would take all the memory that the others need.
        let for_each_core = settings.limits.query_memory() / weir_core::runtime::threads();
        options.execution.sort_spill_reservation_bytes = (for_each_core / 32).min(10 << 20);
        let runtime = RuntimeEnvBuilder::new()
            .with_memory_pool(Arc::new(GreedyMemoryPool::new(settings.limits.memory.0)))
            .with_max_spill_merge_fan_in((for_each_core >> 25).clamp(2, 64))
            .build_arc()?;
        let mut planners = vec![Arc::new(rules::Arithmetic) as _];
        planners.extend(SessionStateDefaults::default_expr_planners());
        let mut state = SessionStateBuilder::new()
            .with_config(config)
            .with_runtime_env(runtime)
            .with_default_features()
            .with_expr_planners(planners)
            .with_analyzer_rules(rules::analyzer_rules())
            .with_physical_optimizer_rules(same_names::guarded_rules())
            .with_physical_optimizer_rule(Arc::new(comparisons::CompareFirst))
            .with_physical_optimizer_rule(Arc::new(pacing::PaceJoins))
            .build();
        datafusion_functions_json::register_all(&mut state)?;
        state.register_udf(rules::now())?;
        state.register_udaf(rules::avg())?;
        for (name, series) in state.table_functions().clone() {
            state.register_udtf(&name, rules::series::in_any_unit(&series));
        }
        let mut without_physical_rules = SessionStateBuilder::new_from_existing(state.clone())
            .with_physical_optimizer_rules(Vec::new())
            .build();
        without_physical_rules.mark_start_execution();
        Ok(Self {
            state,
            without_physical_rules,
            stores: AtomicUsize::new(0),
            query_memory: settings.limits.query_memory(),
        })
    }

    pub fn state(&self) -> &SessionState {
        &self.state
    }

    /// For plans that are optimised already, and so no longer ask for the time.
    pub fn without_physical_rules(&self) -> &SessionState {
        &self.without_physical_rules
    }

    /// A session for one query. Its clock starts now.
    pub fn session(&self) -> SessionState {
        let mut state = self.state.clone();
        state.mark_start_execution();
        state
    }

    /// The same caches and stores, with one query's share of the memory.
    pub fn query_runtime(&self) -> Arc<RuntimeEnv> {
        let process = self.state.runtime_env();
        let memory_pool = Arc::new(memory::Share::of(process.memory_pool.clone(), self.query_memory));
        Arc::new(RuntimeEnv { memory_pool, ..process.as_ref().clone() })
    }

    /// Makes `store` readable by plans, under a URL of its own.
    pub fn register_store(&self, store: Arc<dyn ObjectStore>) -> Result<ObjectStoreUrl> {
        let url = ObjectStoreUrl::parse(format!("store://{}", self.stores.fetch_add(1, Ordering::Relaxed)))?;
        self.state.runtime_env().register_object_store(url.as_ref(), store);
        Ok(url)
    }

    /// Runs a fragment that a planner in another process wrote. `table` finds a table by its schema and name.
    pub async fn run_fragment<F: Future<Output = Result<Table>>>(
        &self,
        fragment: &Fragment,
        table: impl Fn(String, String) -> F,
    ) -> Result<Rows> {
        let statement = parse_trusted(&fragment.sql)?;
        let mut scope = Scope::new(&self.state);
        for reference in table_references(&statement).into_iter().map(|(reference, _)| reference) {
            let found =
                table(reference.schema().unwrap_or_default().into(), reference.table().into()).await?;
            scope.tables.extend(found.provider.map(|provider| (reference, Ok(provider))));
        }
        let plan = scope.plan(statement, Vec::new())?;
        Ok(self.run(&plan, fragment.share.clone()).await?.cast(fragment.schema.clone()).holding(plan))
    }

    pub async fn read(&self, table: Arc<dyn TableProvider>) -> Result<Rows> {
        let plan = LogicalPlanBuilder::scan("table", provider_as_source(table), None)?.build()?;
        Ok(self.run(&plan, None).await?.holding(plan))
    }

    /// A table finds its `share` among the session's extensions.
    async fn run(&self, plan: &LogicalPlan, share: Option<Share>) -> Result<Rows> {
        let mut session = self.session();
        share.into_iter().for_each(|share| session.config_mut().set_extension(Arc::new(share)));
        let plan =
            physical_plan(&DefaultPhysicalPlanner::default(), &session.optimize(plan)?, &session).await?;
        Ok(execute_stream(plan, session.task_ctx())?.into())
    }
}

/// DataFusion can lose track of a sort key, and then refuses its own merge of partitions. One partition needs none.
pub async fn physical_plan(
    planner: &DefaultPhysicalPlanner,
    optimized: &LogicalPlan,
    state: &SessionState,
) -> Result<Arc<dyn ExecutionPlan>> {
    match planner.create_physical_plan(optimized, state).await {
        Err(error) if error.message().contains("does not satisfy order requirements") => {
            let mut state = state.clone();
            state.config_mut().options_mut().execution.target_partitions = 1;
            Ok(planner.create_physical_plan(optimized, &state).await?)
        }
        planned => Ok(planned?),
    }
}
