//! A comprehension to a logical plan. `lower` builds the plan, and `runtime` has what the plan calls as it runs.

mod calls;
mod inputs;
mod lower;
mod runtime;

use std::sync::Arc;
use std::sync::atomic::Ordering;

use arrow::datatypes::{DataType, Schema, SchemaRef};
use datafusion::logical_expr::LogicalPlan;
use weir_core::planner::Evaluated;
use weir_core::{Arguments, Error, Result, Rows, types};

use self::inputs::Resolved;
use self::runtime::Context;
pub(crate) use self::runtime::{FramesPlanner, Function as SentFunction, Running};
use crate::session::Session;
use crate::statement::{Planned, Statement};

pub(crate) struct Lowered {
    pub(crate) plan: LogicalPlan,
    /// The plan's columns, marked with the value that they stand for.
    pub(crate) schema: SchemaRef,
    evaluated: Vec<Evaluated>,
    running: Running,
}

impl Lowered {
    pub(crate) fn written(&self) -> String {
        self.plan.display_indent().to_string()
    }

    pub(crate) fn evaluated(&self) -> Vec<Evaluated> {
        self.evaluated.clone()
    }
}

/// Blanks a leading `explain` or `explain analyze`, and says which it was.
fn take_explain(text: &mut String) -> Option<bool> {
    let mut take = |word: &str| {
        let start = text.len() - text.trim_start().len();
        let (first, rest) = text[start..].split_once(char::is_whitespace)?;
        let found = first.eq_ignore_ascii_case(word) && !rest.trim().is_empty();
        found.then(|| text.replace_range(start..start + word.len(), &" ".repeat(word.len())))
    };
    take("explain").map(|()| take("analyze").is_some())
}

impl Session {
    pub(crate) async fn plan_comprehension(
        self: &Arc<Self>,
        mut text: String,
        file: Option<String>,
        arguments: &Arguments,
        open: bool,
    ) -> Result<Statement> {
        let explain = take_explain(&mut text);
        let running = Context::start(self, text, file);
        let context = running.0.clone();
        let Resolved { program, tables, unbound } = self.resolve(&context, arguments, open, &[], &[]).await?;
        let parameters = types::schema_of(unbound.iter().map(|name| (name.as_str(), DataType::Utf8)));
        let (plan, schema, evaluated) = if unbound.is_empty() {
            let lowering = context.clone();
            let lower = move || lower::lower(program, tables, lowering, false);
            let lower::Output { plan, label, evaluated, hinted } =
                weir_core::runtime::run_blocking(lower).await?;
            self.joins_as_written.store(hinted, Ordering::Relaxed);
            let schema = label(self.analyze(plan.clone())?.schema().as_arrow());
            (plan, schema, evaluated)
        } else {
            // Its columns depend on the parameters' values.
            (LogicalPlan::default(), Schema::empty().into(), Vec::new())
        };
        let planned = Planned::Comprehension(Box::new(Lowered { plan, schema, evaluated, running }));
        let planned = explain
            .into_iter()
            .fold(planned, |query, analyze| Planned::Explain { query: query.into(), analyze });
        Ok(Statement { planned, parameters, all_bound: unbound.is_empty() })
    }

    /// The plan runs in a task of its own, so that the reader can still stop an evaluator that is in a long loop.
    pub(crate) async fn run_lowered(
        self: &Arc<Self>,
        Lowered { plan, schema, running, .. }: Lowered,
    ) -> Result<Rows> {
        let context = running.0.clone();
        let rename = move |error: Error| context.as_python(error);
        let rows = self.run(plan).await.map_err(&rename)?.cast(schema);
        Ok(Rows::new(rows.schema, weir_core::runtime::offload(rows.batches)).map_err(rename).holding(running))
    }
}
