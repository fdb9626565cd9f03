//! Key shipping. A hash join reads its left side first. The keys that it found there then go to the scans of its right
//! side, which leave out the rows that could not match. The join still compares every row that it gets.

mod set;
mod sieve;

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{JoinType, NullEquality, Result};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::{CastExpr, Column};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::coop::CooperativeExec;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::joins::HashJoinExec;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::recursive_query::RecursiveQueryExec;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::union::UnionExec;
use datafusion_distributed::DistributedExec;

pub(crate) use self::set::KeySet;
use self::set::Keys;
use crate::cost::kept_sides;
use crate::pushdown::widens;
use crate::remote::FragmentExec;

type Plan = Arc<dyn ExecutionPlan>;

/// Leave to drop the rows whose `column` has none of a join's keys.
#[derive(Clone)]
pub(crate) struct Offer {
    pub(crate) column: usize,
    keys: Arc<Keys>,
    /// Set below an aggregate, where a part of a group could give a value on which a later step fails.
    whole_groups: bool,
}

impl Offer {
    /// `None` unless the join has read all of its left side. Nothing ever waits for that.
    pub(crate) fn keys(&self) -> Option<Arc<KeySet>> {
        self.keys.complete()
    }

    fn at(&self, column: usize) -> Self {
        Self { column, ..self.clone() }
    }
}

pub(crate) fn ship(plan: Plan) -> Result<Plan> {
    descend(plan, Vec::new())
}

/// The column of `input` that `expr` is, looking through casts that change no value.
fn column_of(expr: &Arc<dyn PhysicalExpr>, input: &Plan) -> Option<usize> {
    match expr.downcast_ref::<CastExpr>() {
        Some(cast) if widens(&cast.expr().data_type(&input.schema()).ok()?, cast.cast_type()) => {
            column_of(cast.expr(), input)
        }
        _ => expr.downcast_ref::<Column>().map(Column::index),
    }
}

pub(crate) fn with_children(plan: Plan, children: Vec<Plan>) -> Result<Plan> {
    let mut children = children.into_iter();
    let replace = |old: Plan| {
        let new = children.next().filter(|new| !Arc::ptr_eq(new, &old));
        Ok(new.map_or(Transformed::no(old), Transformed::yes))
    };
    Ok(plan.map_children(replace)?.data)
}

fn moves_rows_only(plan: &Plan) -> bool {
    plan.fetch().is_none()
        && (plan.is::<RepartitionExec>()
            || plan.is::<CoalescePartitionsExec>()
            || plan.is::<CooperativeExec>()
            || plan.is::<SortExec>())
}

fn descend(plan: Plan, mut offers: Vec<Offer>) -> Result<Plan> {
    // The joins of the one run again and again, with other keys, and those of the other in other processes.
    if plan.is::<RecursiveQueryExec>() || plan.is::<DistributedExec>() {
        return Ok(plan);
    }
    if plan.fetch().is_some() {
        offers.clear();
    }
    if let Some(fragment) = plan.downcast_ref::<FragmentExec>() {
        fragment.accept(offers);
        return Ok(plan);
    }
    if let Some(join) = plan.downcast_ref::<HashJoinExec>() {
        return with_children(plan.clone(), sides(join, offers)?);
    }
    if plan.children().is_empty() {
        return Ok(sieve::sifted(plan, offers));
    }
    let offers: Vec<_> = offers.iter().filter_map(|offer| below(&plan, offer)).collect();
    let children = plan.children().into_iter().map(|child| descend(child.clone(), offers.clone()));
    with_children(plan.clone(), children.collect::<Result<_>>()?)
}

/// The same offer for an operator's input, if it holds there.
fn below(plan: &Plan, offer: &Offer) -> Option<Offer> {
    let input = *plan.children().first()?;
    if let Some(projection) = plan.downcast_ref::<ProjectionExec>() {
        Some(offer.at(column_of(&projection.expr().get(offer.column)?.expr, input)?))
    } else if let Some(filter) = plan.downcast_ref::<FilterExec>() {
        Some(offer.at(filter.projection().as_ref().map_or(offer.column, |kept| kept[offer.column])))
    } else if let Some(aggregate) = plan.downcast_ref::<AggregateExec>() {
        let groups = aggregate.group_expr();
        let (key, _) = groups
            .expr()
            .get(offer.column)
            .filter(|_| groups.is_single() && aggregate.limit_options().is_none())?;
        Some(Offer { whole_groups: true, ..offer.at(column_of(key, input)?) })
    } else {
        (moves_rows_only(plan) || plan.is::<UnionExec>() && !offer.whole_groups).then(|| offer.clone())
    }
}

/// Hands the offers from above to the join's sides, and adds its own.
fn sides(join: &HashJoinExec, offers: Vec<Offer>) -> Result<Vec<Plan>> {
    use JoinType::*;
    let inputs = [join.left(), join.right()];
    let widths = inputs.map(|input| input.schema().fields().len());
    let pairs: Vec<_> =
        join.on.iter().map(|(l, r)| [column_of(l, inputs[0]), column_of(r, inputs[1])]).collect();
    let mut handed = [Vec::new(), Vec::new()];
    for offer in offers.iter().filter(|_| !join.null_aware) {
        let column = join.projection.as_ref().map_or(offer.column, |kept| kept[offer.column]);
        let (side, column) = match join.join_type {
            RightSemi | RightAnti | RightMark => (1, column),
            _ if column < widths[0] => (0, column),
            _ => (1, column - widths[0]),
        };
        if kept_sides(join.join_type)[side] && column < widths[side] {
            handed[side].push(offer.at(column));
            if matches!(join.join_type, Inner | LeftSemi | RightSemi) {
                let equal =
                    pairs.iter().filter(|pair| pair[side] == Some(column)).filter_map(|pair| pair[1 - side]);
                handed[1 - side].extend(equal.map(|column| offer.at(column)));
            }
        }
    }
    let [to_left, mut to_right] = handed;

    let needs_only_matches =
        matches!(join.join_type, Inner | Left | LeftSemi | RightSemi | LeftAnti | LeftMark)
            && join.null_equality == NullEquality::NullEqualsNothing
            && !join.null_aware;
    let mut own = Vec::new();
    for ((key, _), [_, column]) in join.on.iter().zip(pairs) {
        if let Some(column) = column.filter(|_| {
            needs_only_matches && !datafusion::physical_expr_common::physical_expr::is_volatile(key)
        }) {
            let keys = Arc::new(Keys::new(key.clone()));
            to_right.push(Offer { column, keys: keys.clone(), whole_groups: false });
            own.push(keys);
        }
    }
    let (left, right) = (descend(inputs[0].clone(), to_left)?, descend(inputs[1].clone(), to_right)?);
    own.retain(|keys| Arc::strong_count(keys) > 1);
    Ok(if own.is_empty() { vec![left, right] } else { vec![tapped(left, own)?, set::deferred(right)] })
}

/// Below an exchange, the keys are complete before any partition of the join goes on.
fn tapped(plan: Plan, keys: Vec<Arc<Keys>>) -> Result<Plan> {
    match plan.children()[..] {
        [input] if moves_rows_only(&plan) => with_children(plan.clone(), vec![tapped(input.clone(), keys)?]),
        _ => Ok(set::collected(plan, keys)),
    }
}
