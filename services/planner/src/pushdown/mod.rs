//! Folds operators, from the tables up, into one SELECT for each source, as far as the source gives
//! exactly the answer that Weir would. What stops the fold is kept as the reason that EXPLAIN shows.

mod aggregate;
mod condition;
mod expression;
mod join;
mod literal;
mod select;

use std::sync::Arc;

use arrow::datatypes::Schema;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, Result};
use datafusion::datasource::{provider_as_source, source_as_provider};
use datafusion::execution::SessionState;
use datafusion::logical_expr::utils::{conjunction, split_conjunction};
use datafusion::logical_expr::{Expr, FetchType, Filter, LogicalPlan, LogicalPlanBuilder, SkipType};
use datafusion::optimizer::Optimizer;
use datafusion::optimizer::optimize_projections::OptimizeProjections;
use weir_core::names::number_repeats;
use weir_core::planner::LocalWork;

use self::condition::Pushed;
pub(crate) use self::expression::widens;
pub(crate) use self::select::{Aliases, Select};
use crate::access::Barrier;
use crate::remote::{FragmentTable, SourceTable};

/// Why something stays local.
type Reason = String;

pub(crate) fn push_down(plan: LogicalPlan, state: &SessionState) -> Result<LogicalPlan> {
    let mut folder = Folder::default();
    let plan = folder.fold(plan)?.into_plan(None)?;
    if !folder.found_source {
        return Ok(plan);
    }
    // Columns that only a pushed filter read are no longer needed.
    Optimizer::with_rules(vec![Arc::new(OptimizeProjections::new())]).optimize(plan, state, |_, _| {})
}

enum Folded {
    Local(LogicalPlan),
    Remote(Box<Remote>),
}

/// A subtree that one source can run.
struct Remote {
    select: Select,
    schema: Arc<DFSchema>,
    /// Set while the subtree ends in a projection that computes: the subtree below, and that projection.
    /// Weir computes faster than a database, so it is pushed only for the sake of an operator above.
    before_projection: Option<(Box<Remote>, LogicalPlan)>,
}

impl Folded {
    fn into_plan(self, local: Option<LocalWork>) -> Result<LogicalPlan> {
        match self {
            Self::Local(plan) => Ok(plan),
            Self::Remote(remote) => remote.into_plan(local.into_iter().collect()),
        }
    }
}

impl Remote {
    fn into_plan(self, local: Vec<LocalWork>) -> Result<LogicalPlan> {
        if let Some((below, projection)) = self.before_projection {
            return with_inputs(projection, vec![below.into_plan(local)?]);
        }
        let names = number_repeats(self.schema.fields().iter().map(|field| field.name().clone()).collect());
        let fields = self
            .schema
            .fields()
            .iter()
            .zip(names)
            .map(|(field, name)| field.as_ref().clone().with_name(name));
        let schema = Arc::new(Schema::new(fields.collect::<Vec<_>>()));
        let table = Arc::new(FragmentTable { select: self.select, schema, local });
        let scan = LogicalPlanBuilder::scan("fragment", provider_as_source(table), None)?;
        let columns = scan.schema().columns().into_iter().zip(self.schema.columns());
        let columns: Vec<_> = columns
            .map(|(ours, theirs)| Expr::Column(ours).alias_qualified(theirs.relation, theirs.name))
            .collect();
        scan.project(columns)?.build()
    }
}

fn with_inputs(node: LogicalPlan, inputs: Vec<LogicalPlan>) -> Result<LogicalPlan> {
    let mut inputs = inputs.into_iter();
    Ok(node.map_children(|old| Ok(Transformed::yes(inputs.next().unwrap_or(old))))?.data)
}

#[derive(Default)]
struct Folder {
    aliases: Aliases,
    found_source: bool,
}

impl Folder {
    fn fold(&mut self, plan: LogicalPlan) -> Result<Folded> {
        let plan =
            plan.map_subqueries(|subquery| Ok(Transformed::yes(self.fold(subquery)?.into_plan(None)?)))?.data;
        let mut inputs = Vec::new();
        let node = plan.map_children(|input| {
            let schema = input.schema().clone();
            inputs.push(self.fold(input)?);
            let hole = datafusion::logical_expr::EmptyRelation { produce_one_row: false, schema };
            Ok(Transformed::yes(LogicalPlan::EmptyRelation(hole)))
        })?;
        let node = node.data;
        if let LogicalPlan::TableScan(scan) = &node {
            let provider = source_as_provider(&scan.source)?;
            let Some(table) = provider.downcast_ref::<SourceTable>() else { return Ok(Folded::Local(node)) };
            self.found_source = true;
            let select = Select::table(table, &mut self.aliases).keep(scan.projection.as_deref());
            return Ok(remote(select, &node, None));
        }
        let remotes: Option<Vec<_>> = inputs
            .iter()
            .map(|input| if let Folded::Remote(r) = input { Some(r.as_ref()) } else { None })
            .collect();
        let outcome = match (&node, remotes.as_deref()) {
            (LogicalPlan::Filter(filter), Some([input])) => return self.filter(filter, input),
            (_, Some([input])) if Barrier::of(&node).is_some() => Ok(input.select.clone().policed()),
            (LogicalPlan::Join(join), Some([left, right])) => {
                join::fold(join, left, right, &mut self.aliases)
            }
            (LogicalPlan::Join(_), _) => Err("the other side is not in the same source".into()),
            (_, Some([input])) => self.operator(&node, input),
            _ => Err("it is not pushed to sources".into()),
        };
        match outcome {
            // The source picks the top rows, and Weir orders them: a fragment promises no order.
            Ok(select) if matches!(node, LogicalPlan::Sort(_)) => {
                let top_rows = remote(select, &node, None).into_plan(None)?;
                with_inputs(node, vec![top_rows]).map(Folded::Local)
            }
            Ok(select) => {
                let deferred = match (inputs.pop(), &node) {
                    (
                        Some(Folded::Remote(input)),
                        LogicalPlan::Projection(_) | LogicalPlan::SubqueryAlias(_),
                    ) if select.computes_more_than(&input.select) || input.before_projection.is_some() => {
                        Some((input, node.clone()))
                    }
                    _ => None,
                };
                Ok(remote(select, &node, deferred))
            }
            Err(reason) => {
                let work = LocalWork { operation: operation(&node), reason };
                let inputs = inputs
                    .into_iter()
                    .map(|input| input.into_plan(Some(work.clone())))
                    .collect::<Result<_>>()?;
                with_inputs(node, inputs).map(Folded::Local)
            }
        }
    }

    fn operator(&mut self, node: &LogicalPlan, input: &Remote) -> Result<Select, Reason> {
        let (select, schema, aliases) = (input.select.clone(), input.schema.as_ref(), &mut self.aliases);
        match node {
            LogicalPlan::SubqueryAlias(_) => Ok(select),
            LogicalPlan::Projection(projection) => select.project(&projection.expr, schema, aliases),
            LogicalPlan::Aggregate(node) => aggregate::fold(node, select, schema, aliases),
            LogicalPlan::Sort(sort) => match sort.fetch {
                Some(rows) => select.top(&sort.expr, rows, schema, aliases),
                None => Err("a sort without a limit moves no fewer rows".into()),
            },
            LogicalPlan::Limit(limit) => match (limit.get_skip_type(), limit.get_fetch_type()) {
                (Ok(SkipType::Literal(skip)), Ok(FetchType::Literal(Some(rows)))) => {
                    Ok(select.limit(rows, skip, aliases))
                }
                _ => Err("it has no constant limit".into()),
            },
            _ => Err("it is not pushed to sources".into()),
        }
    }

    /// Each condition that the source can't decide exactly stays in a local filter, and ends the fold.
    fn filter(&mut self, filter: &Filter, input: &Remote) -> Result<Folded> {
        let mut select = input.select.clone().fenced(&mut self.aliases);
        let (mut kept, mut local) = (Vec::new(), Vec::new());
        for condition in split_conjunction(&filter.predicate) {
            let writer = select.writer(&input.schema);
            let (sql, reason) = match writer.condition(condition) {
                Pushed::Exact(sql) => (Some(sql), None),
                Pushed::Superset(sql, reason) => (Some(sql), Some(reason)),
                Pushed::Local(reason) => (None, Some(reason)),
            };
            if let Some(sql) = sql {
                select.rows *= writer.selectivity(condition);
                select.conditions.push(sql);
            }
            if let Some(reason) = reason {
                kept.push(condition.clone());
                local.push(LocalWork { operation: format!("filter {}", condition.human_display()), reason });
            }
        }
        let remote = Remote { select, schema: input.schema.clone(), before_projection: None };
        Ok(match conjunction(kept) {
            None => Folded::Remote(remote.into()),
            Some(rest) => {
                Folded::Local(LogicalPlan::Filter(Filter::try_new(rest, remote.into_plan(local)?.into())?))
            }
        })
    }
}

fn remote(
    select: Select,
    node: &LogicalPlan,
    before_projection: Option<(Box<Remote>, LogicalPlan)>,
) -> Folded {
    Folded::Remote(Box::new(Remote { select, schema: node.schema().clone(), before_projection }))
}

fn operation(node: &LogicalPlan) -> String {
    let text = node.display().to_string();
    let kind = text.split([':', '(']).next().unwrap_or_default();
    kind.trim().replace("WindowAggr", "window").to_lowercase()
}
