//! Folds operators, from the tables up, into one SELECT for each source, as far as the source gives
//! exactly the answer that Weir would. What stops the fold is kept as the reason that EXPLAIN shows.

mod aggregate;
mod basic;
mod condition;
mod expression;
mod join;
mod keys;
mod literal;
mod select;

use std::sync::Arc;

use arrow::datatypes::Schema;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, Result};
use datafusion::datasource::{provider_as_source, source_as_provider};
use datafusion::logical_expr::utils::{conjunction, split_conjunction};
use datafusion::logical_expr::{Expr, FetchType, Filter, LogicalPlan, LogicalPlanBuilder, SkipType};
use weir_core::connectors::Dialect;
use weir_core::names::number_repeats;
use weir_core::planner::LocalWork;

use self::condition::Pushed;
pub(crate) use self::expression::widens;
pub(crate) use self::select::{Aliases, Select};
use crate::access::Barrier;
use crate::cost::{Estimate, Estimator, with_inputs};
use crate::remote::{FragmentTable, MAX_SHARED_ROWS, SourceTable};

/// Why something stays local.
type Reason = String;

const REPEATED: &str = "the query needs these groups again, and they are read once";

/// With `spread_rows`, a table of files that has so many rows gets only its filters and projections.
pub(crate) fn push_down(
    plan: LogicalPlan,
    estimator: &Estimator,
    spread_rows: Option<u64>,
) -> Result<LogicalPlan> {
    let mut aggregates = Vec::new();
    plan.apply_with_subqueries(|node| {
        aggregates.extend(matches!(node, LogicalPlan::Aggregate(_)).then(|| node.clone()));
        Ok(TreeNodeRecursion::Continue)
    })?;
    Folder { aliases: Aliases::default(), estimator, aggregates, spread_rows }.fold(plan)?.into_plan(None)
}

enum Folded {
    Local(LogicalPlan),
    Remote(Box<Remote>),
}

/// A subtree that one source can run.
struct Remote {
    select: Select,
    schema: Arc<DFSchema>,
    estimate: Estimate,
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
        let keeps_all_columns = local.iter().any(|work| work.reason == REPEATED);
        let table = Arc::new(FragmentTable {
            select: self.select,
            estimate: self.estimate,
            schema,
            local,
            keeps_all_columns,
        });
        let scan = LogicalPlanBuilder::scan("fragment", provider_as_source(table), None)?;
        let columns = scan.schema().columns().into_iter().zip(self.schema.columns());
        let columns: Vec<_> = columns
            .map(|(ours, theirs)| Expr::Column(ours).alias_qualified(theirs.relation, theirs.name))
            .collect();
        scan.project(columns)?.build()
    }
}

struct Folder<'a> {
    aliases: Aliases,
    estimator: &'a Estimator,
    aggregates: Vec<LogicalPlan>,
    spread_rows: Option<u64>,
}

impl Folder<'_> {
    fn fold(&mut self, plan: LogicalPlan) -> Result<Folded> {
        let is_repeated = self.aggregates.iter().filter(|aggregate| **aggregate == plan).count() > 1;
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
        let remotes: Option<Vec<_>> = inputs
            .iter()
            .map(|input| if let Folded::Remote(r) = input { Some(r.as_ref()) } else { None })
            .collect();
        let estimates: Vec<_> = remotes.iter().flatten().map(|input| input.estimate.clone()).collect();
        let estimate = self.estimator.node(&node, &estimates);
        let (rows, schema) = (estimate.rows, node.schema().clone());
        let remote = |select, before_projection| {
            Folded::Remote(Box::new(Remote { select, schema, estimate, before_projection }))
        };
        if let LogicalPlan::TableScan(scan) = &node {
            let provider = source_as_provider(&scan.source)?;
            let Some(table) = provider.downcast_ref::<SourceTable>() else { return Ok(Folded::Local(node)) };
            let select = Select::table(table, &mut self.aliases).keep(scan.projection.as_deref());
            return Ok(remote(select, None));
        }
        let basic = remotes.iter().flatten().find(|input| input.select.dialect.is_basic());
        let outcome = match (&node, remotes.as_deref()) {
            _ if let Some(Err(reason)) = basic.map(|input| basic::check_operator(&node, &input.select)) => {
                Err(reason)
            }
            (LogicalPlan::Filter(filter), Some([input])) => return self.filter(filter, input),
            (
                LogicalPlan::Join(_)
                | LogicalPlan::Aggregate(_)
                | LogicalPlan::Sort(_)
                | LogicalPlan::Extension(_),
                Some(inputs),
            ) if inputs.iter().any(|input| self.is_spread(input)) => Err("the workers share it".into()),
            (_, Some([input])) if Barrier::of(&node).is_some() => Ok(input.select.clone().policed()),
            (LogicalPlan::Join(join), Some([left, right])) => {
                join::fold(join, left, right, rows, &mut self.aliases)
            }
            (LogicalPlan::Join(_), _) => Err("the other side is not in the same source".into()),
            (LogicalPlan::Aggregate(_), Some([input]))
                if input.select.dialect != Dialect::Weir && input.estimate.is_slow_to_group(rows) =>
            {
                Err("Weir makes so many groups faster".into())
            }
            (_, Some([input])) => self.operator(&node, input),
            _ => Err("it is not pushed to sources".into()),
        };
        match outcome {
            // The source picks the top rows, and Weir orders them: a fragment promises no order.
            Ok(select) if matches!(node, LogicalPlan::Sort(_)) => {
                let top_rows = remote(select, None).into_plan(None)?;
                with_inputs(node, vec![top_rows]).map(Folded::Local)
            }
            Ok(select) if is_repeated && rows <= MAX_SHARED_ROWS => {
                let reason = REPEATED.into();
                remote(select, None)
                    .into_plan(Some(LocalWork { operation: "the rest".into(), reason }))
                    .map(Folded::Local)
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
                Ok(remote(select, deferred))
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

    fn is_spread(&self, input: &Remote) -> bool {
        let sizes = input.select.divisible(input.estimate.rows).zip(self.spread_rows);
        input.select.dialect == Dialect::Weir && sizes.is_some_and(|((_, rows), least)| rows >= least)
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
        let (mut sent, mut kept, mut local) = (Vec::new(), Vec::new(), Vec::new());
        for condition in split_conjunction(&filter.predicate) {
            let writer = select.writer(&input.schema);
            let (sql, reason) = match writer.condition(condition) {
                Pushed::Exact(sql) => (Some(sql), None),
                Pushed::Superset(sql, reason) => (Some(sql), Some(reason)),
                Pushed::Local(reason) => (None, Some(reason)),
            };
            if let Some(sql) = sql {
                sent.push(condition);
                select.conditions.push(sql);
            }
            if let Some(reason) = reason {
                kept.push(condition.clone());
                local.push(LocalWork { operation: format!("filter {}", condition.human_display()), reason });
            }
        }
        let estimate = self.estimator.filtered(&input.estimate, &sent, &input.schema);
        let remote = Remote { select, schema: input.schema.clone(), estimate, before_projection: None };
        Ok(match conjunction(kept) {
            None => Folded::Remote(remote.into()),
            Some(rest) => {
                Folded::Local(LogicalPlan::Filter(Filter::try_new(rest, remote.into_plan(local)?.into())?))
            }
        })
    }
}

fn operation(node: &LogicalPlan) -> String {
    let text = node.display().to_string();
    let kind = text.split([':', '(']).next().unwrap_or_default();
    kind.trim().replace("WindowAggr", "window").to_lowercase()
}
