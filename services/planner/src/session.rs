//! One query's run: its steps from plan to rows, and its time limit.

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::datasource::source_as_provider;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::optimizer::Optimizer;
use datafusion::physical_plan::{ExecutionPlan, execute_stream};
use datafusion::physical_planner::{DefaultPhysicalPlanner, PhysicalPlanner};
use futures::TryStreamExt;
use parking_lot::Mutex;
use weir_core::connectors::Table;
use weir_core::planner::Caller;
use weir_core::{Code, Error, Result, Rows, types};

use crate::comprehension::FramesPlanner;
use crate::remote::{self, FragmentExec};
use crate::{Services, pushdown};

const MAX_EXPANSIONS: usize = 10_000;

/// Below this, handing rows to other threads takes longer than the work on them.
const SMALL_ROWS: usize = 64 * 1024;

/// These copy a projection's expressions into those above it, also the ones that must be computed only once.
const INLINING_RULES: [&str; 3] =
    ["eliminate_outer_join", "extract_leaf_expressions", "push_down_leaf_projections"];

#[derive(PartialEq)]
pub(crate) enum Purpose {
    Run,
    /// Of a script's output, which may take longer than a query.
    Build,
    /// Planning alone, which takes no lock.
    Describe,
}

pub(crate) struct Session {
    pub(crate) services: Arc<Services>,
    pub(crate) state: SessionState,
    pub(crate) caller: Caller,
    pub(crate) purpose: Purpose,
    /// The stored tables that the query reads: each in one version, which stays readable until the query ends.
    pub(crate) stored: tokio::sync::Mutex<HashMap<String, Table>>,
    /// Set by a join hint: the joins run here, with their sides as they stand in the plan.
    pub(crate) joins_as_written: AtomicBool,
    expansions: AtomicUsize,
    limit: Duration,
    /// Counts only while the client waits for us, so that one that reads slowly is not cut off.
    time_left: Mutex<Duration>,
    /// The connections that have a request open, for the error to name.
    waiting_for: Mutex<Vec<String>>,
}

impl std::fmt::Debug for Session {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Session")
    }
}

impl Session {
    pub(crate) fn new(
        services: Arc<Services>,
        caller: Caller,
        purpose: Purpose,
        timeout: Option<Duration>,
    ) -> Arc<Self> {
        let limits = &services.settings.limits;
        let limit = timeout.unwrap_or(Duration::MAX).min(if purpose == Purpose::Build {
            limits.build_timeout
        } else {
            limits.query_timeout
        });
        let state = services.engine.session();
        Arc::new(Self {
            services,
            state,
            caller,
            purpose,
            stored: Default::default(),
            joins_as_written: false.into(),
            expansions: 0.into(),
            limit,
            time_left: Mutex::new(limit),
            waiting_for: Mutex::default(),
        })
    }

    /// Another session for the same caller, which sees the tables as they are now.
    pub(crate) fn fork(&self, purpose: Purpose) -> Arc<Self> {
        Self::new(self.services.clone(), self.caller.clone(), purpose, None)
    }

    /// Views and scripts that each read two others multiply.
    pub(crate) fn count_expansion(&self) -> Result<()> {
        if self.expansions.fetch_add(1, Ordering::Relaxed) >= MAX_EXPANSIONS {
            return Err(Code::TooComplex
                .error(format!("the query expands more than {MAX_EXPANSIONS} views or scripts")));
        }
        Ok(())
    }

    /// Settles the types. The result has the columns that the caller gets, whatever is done to the plan later.
    pub(crate) fn analyze(&self, plan: LogicalPlan) -> Result<LogicalPlan> {
        Ok(self.state.analyzer().execute_and_check(plan, self.state.config_options(), |_, _| {})?)
    }

    pub(crate) async fn compile(&self, analyzed: LogicalPlan) -> Result<Arc<dyn ExecutionPlan>> {
        let mut rules = self.state.optimizers().to_vec();
        if has_volatile_projection(&analyzed) {
            rules.retain(|rule| !INLINING_RULES.contains(&rule.name()));
        }
        let mut plan = Optimizer::with_rules(rules).optimize(analyzed, &self.state, |_, _| {})?;
        if self.services.settings.planner.pushdown {
            plan = pushdown::push_down(plan, &self.state)?;
        }
        let mut state = Cow::Borrowed(&self.state);
        if is_small(&plan) {
            state.to_mut().config_mut().options_mut().execution.target_partitions = 1;
        }
        if self.joins_as_written.load(Ordering::Relaxed) {
            state.to_mut().config_mut().options_mut().optimizer.join_reordering = false;
        }
        let planner = DefaultPhysicalPlanner::with_extension_planners(vec![Arc::new(FramesPlanner)]);
        Ok(planner.create_physical_plan(&plan, state.as_ref()).await?)
    }

    pub(crate) async fn run(&self, plan: LogicalPlan) -> Result<Rows> {
        let plan = self.analyze(plan)?;
        let schema = types::all_nullable(plan.schema().as_arrow());
        let plan = self.compile(plan).await?;
        remote::fragments(&plan).into_iter().for_each(FragmentExec::start_if_native);
        let stream = execute_stream(plan, self.state.task_ctx())?;
        Ok(Rows::from(stream).cast(schema))
    }

    pub(crate) async fn in_time<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let (started, time_left) = (Instant::now(), *self.time_left.lock());
        // The work outlives the timeout, so that the error can still see what it waits for.
        let mut work = std::pin::pin!(work);
        let outcome =
            if time_left.is_zero() { None } else { tokio::time::timeout(time_left, &mut work).await.ok() };
        *self.time_left.lock() = time_left.saturating_sub(started.elapsed());
        outcome.unwrap_or_else(|| Err(self.timed_out()))
    }

    pub(crate) fn stream_in_time(self: &Arc<Self>, mut rows: Rows) -> Rows {
        let (session, schema) = (self.clone(), rows.schema.clone());
        let batches = async_stream::try_stream! {
            while let Some(batch) = session.in_time(rows.batches.try_next()).await? {
                yield batch;
            }
        };
        Rows::new(schema, batches)
    }

    fn timed_out(&self) -> Error {
        let mut waiting = self.waiting_for.lock().clone();
        waiting.sort();
        waiting.dedup();
        let cause = if waiting.is_empty() {
            String::new()
        } else {
            format!(", waiting for connection {}", waiting.join(" and "))
        };
        Code::Timeout
            .error(format!("the query took longer than {}{cause}", humantime::format_duration(self.limit)))
    }

    /// Marks a request to `connection` as open until the result is dropped.
    pub(crate) fn wait_for(self: &Arc<Self>, connection: &str) -> impl Drop + use<> {
        struct Waiting(Arc<Session>, String);

        impl Drop for Waiting {
            fn drop(&mut self) {
                let mut waiting = self.0.waiting_for.lock();
                if let Some(index) = waiting.iter().position(|connection| *connection == self.1) {
                    waiting.swap_remove(index);
                }
            }
        }

        self.waiting_for.lock().push(connection.into());
        Waiting(self.clone(), connection.into())
    }
}

fn has_volatile_projection(plan: &LogicalPlan) -> bool {
    let search = plan.apply_with_subqueries(|node| match node {
        LogicalPlan::Projection(node) if node.expr.iter().any(Expr::is_volatile) => {
            Ok(TreeNodeRecursion::Stop)
        }
        _ => Ok(TreeNodeRecursion::Continue),
    });
    search.is_ok_and(|end| end == TreeNodeRecursion::Stop)
}

/// Whether each table of the plan is known to be small, and nothing multiplies their rows.
fn is_small(plan: &LogicalPlan) -> bool {
    let mut small = true;
    let _ = plan.apply_with_subqueries(|node| {
        small &= match node {
            LogicalPlan::TableScan(scan) => source_as_provider(&scan.source)
                .ok()
                .and_then(|table| table.statistics()?.num_rows.get_value().copied())
                .is_some_and(|rows| rows <= SMALL_ROWS),
            LogicalPlan::Unnest(_) => false,
            other => other.inputs().len() < 2,
        };
        Ok(TreeNodeRecursion::Continue)
    });
    small
}
