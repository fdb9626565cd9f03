//! EXPLAIN: each fragment's SQL, what stayed local and why, and the local plan.

use std::sync::atomic::Ordering;

use arrow::datatypes::{DataType, SchemaRef};
use datafusion::physical_plan::display::DisplayableExecutionPlan;
use futures::TryStreamExt;
use weir_core::planner::{Explanation, FragmentReport, FragmentRun};
use weir_core::{Code, Result, Rows, runtime, types};

use crate::compile::Joins;
use crate::information_schema::{batch, texts};
use crate::remote::{FragmentExec, fragments};
use crate::session::Session;
use crate::spread;
use crate::statement::Planned;

const COLUMNS: [&str; 2] = ["plan_type", "plan"];

impl Session {
    /// With `analyze`, runs the query first, so that the plan shows real rows and times.
    pub(crate) async fn explain(&self, query: Planned, analyze: bool) -> Result<Explanation> {
        let (plan, lowered) = match query {
            Planned::Query(plan) => (plan, None),
            Planned::Comprehension(lowered) => (lowered.plan.clone(), Some(lowered)),
            _ => return Err(Code::Unsupported.error("only a query can be explained")),
        };
        self.is_measured.store(analyze, Ordering::Relaxed);
        let analyzed = self.analyze(plan)?;
        let whole = self.optimize(analyzed.clone())?;
        let mut quick = None;
        if let Some((shortcut, needed)) = self.shortcut(&whole)? {
            let plan = self.compile(shortcut, Joins::Hashed).await?;
            let is_enough = !analyze || self.try_shortcut(plan.clone(), needed).await?.is_some();
            quick = is_enough.then_some(plan);
        }
        let plan = match quick {
            Some(plan) => plan,
            None => {
                let plan = self.compile(whole, Joins::Hashed).await?;
                if analyze {
                    runtime::offload(self.rows_of(plan.clone())?.batches)
                        .try_for_each(async |_| Ok(()))
                        .await?;
                }
                plan
            }
        };
        // Files, estimates and counts would tell of the rows that a policy hides.
        let is_policed = self.reads.is_policed();
        let sent = spread::sent_fragments(&plan);
        let is_sent = |fragment| sent.iter().any(|sent| std::ptr::eq(*sent, fragment));
        let report = |fragment: &FragmentExec| FragmentReport {
            estimated_rows: if is_policed { 0 } else { fragment.report.estimated_rows },
            actual: (analyze && !is_policed && !is_sent(fragment)).then(|| fragment.actual()),
            ..fragment.report.clone()
        };
        let measured = if analyze { spread::with_metrics(plan.clone()).await? } else { plan.clone() };
        let display = if analyze {
            DisplayableExecutionPlan::with_metrics(measured.as_ref())
        } else {
            DisplayableExecutionPlan::new(plan.as_ref())
        };
        Ok(Explanation {
            plan: if is_policed {
                analyzed.display_indent().to_string()
            } else {
                display.indent(true).to_string()
            },
            written: lowered.as_ref().map(|lowered| lowered.written()),
            evaluator: lowered.map(|lowered| lowered.evaluated()),
            fragments: fragments(&plan).into_iter().map(report).collect(),
        })
    }
}

pub(crate) fn schema() -> SchemaRef {
    types::schema_of(COLUMNS.map(|name| (name, DataType::Utf8)))
}

pub(crate) fn rows(explanation: Explanation) -> Result<Rows> {
    let written = explanation.written.unwrap_or_default();
    let mut lines: Vec<(String, String)> =
        written.lines().map(|line| ("as written".into(), line.into())).collect();
    lines.extend(
        explanation.evaluator.into_iter().flatten().map(|part| ("evaluator".into(), part.expression)),
    );
    for FragmentReport { connection, runs_on, sql, estimated_rows, local, actual } in explanation.fragments {
        lines.push((format!("{connection} ({runs_on})"), sql));
        if let Some(FragmentRun { rows, bytes, elapsed_ms, statements, keys }) = actual {
            let sizes = format!("estimated_rows={estimated_rows}, rows={rows}, bytes={bytes}");
            lines.push((
                "ran".into(),
                format!("{sizes}, elapsed_ms={elapsed_ms}, statements={statements}, keys={keys}"),
            ));
        }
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
