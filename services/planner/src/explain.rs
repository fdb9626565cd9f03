//! EXPLAIN: each fragment's SQL, what stayed local and why, and the local plan.

use arrow::datatypes::{DataType, SchemaRef};
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::display::DisplayableExecutionPlan;
use datafusion::physical_plan::execute_stream;
use futures::TryStreamExt;
use weir_core::planner::{Explanation, FragmentReport};
use weir_core::{Result, Rows, types};

use crate::information_schema::{batch, texts};
use crate::remote::fragments;
use crate::session::Session;

const COLUMNS: [&str; 2] = ["plan_type", "plan"];

impl Session {
    /// With `analyze`, runs the query first, so that the plan shows real rows and times.
    pub(crate) async fn explain(&self, plan: LogicalPlan, analyze: bool) -> Result<Explanation> {
        let plan = self.compile(self.analyze(plan)?).await?;
        let display = if analyze {
            execute_stream(plan.clone(), self.state.task_ctx())?.try_for_each(async |_| Ok(())).await?;
            DisplayableExecutionPlan::with_metrics(plan.as_ref())
        } else {
            DisplayableExecutionPlan::new(plan.as_ref())
        };
        Ok(Explanation {
            plan: display.indent(true).to_string(),
            fragments: fragments(&plan).into_iter().map(|fragment| fragment.report.clone()).collect(),
        })
    }
}

pub(crate) fn schema() -> SchemaRef {
    types::schema_of(COLUMNS.map(|name| (name, DataType::Utf8)))
}

pub(crate) fn rows(explanation: Explanation) -> Result<Rows> {
    let mut lines = Vec::new();
    for FragmentReport { connection, runs_on, sql, local, .. } in explanation.fragments {
        lines.push((format!("{connection} ({runs_on})"), sql));
        lines.extend(
            local
                .into_iter()
                .map(|work| ("stays local".into(), format!("{}: {}", work.operation, work.reason))),
        );
    }
    lines.extend(explanation.plan.lines().map(|line| ("weir".into(), line.into())));
    Ok(batch([(COLUMNS[0], texts(&lines, |line| &line.0)), (COLUMNS[1], texts(&lines, |line| &line.1))])?
        .into())
}
