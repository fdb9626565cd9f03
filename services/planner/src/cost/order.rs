//! The order of inner, semi and anti joins: always the one with the smallest result next, after those that one source
//! can do by itself.

use std::collections::HashMap;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, DFSchema, NullEquality, Result};
use datafusion::logical_expr::utils::{conjunction, split_conjunction};
use datafusion::logical_expr::{Expr, Join, JoinConstraint, JoinType, LogicalPlan};

use super::{Estimate, Estimator, only_picks_columns, rejoin, with_columns_of};

/// The search takes cubic time.
const MAX_TABLES: usize = 32;

/// A set of a graph's tables, one bit for each.
type Tables = u64;

/// A tree of joins, taken apart.
#[derive(Default)]
struct Graph<'a> {
    /// Anything that is no such join counts as a table.
    tables: Vec<&'a LogicalPlan>,
    equalities: Vec<&'a (Expr, Expr)>,
    conditions: Vec<&'a Expr>,
    /// Semi and anti joins, which only filter their left side.
    tests: Vec<&'a Join>,
}

struct Part {
    plan: LogicalPlan,
    tables: Tables,
    estimate: Estimate,
}

struct Search<'a> {
    estimator: &'a Estimator,
    parts: Vec<Part>,
    /// Expressions that are all equal.
    classes: Vec<Vec<(Tables, &'a Expr)>>,
    conditions: Vec<(Tables, &'a Expr)>,
    /// Each with the tables that it needs, and its right side.
    tests: Vec<(Tables, &'a Join, Part)>,
}

#[derive(Clone, Copy)]
enum Step {
    Join(usize, usize),
    Test { part: usize, test: usize },
}

fn expressions(join: &Join) -> impl Iterator<Item = &Expr> {
    join.on.iter().flat_map(|(left, right)| [left, right]).chain(&join.filter)
}

fn is_movable(join: &Join) -> bool {
    let is_fixed = |expr: &Expr| {
        let has_subquery =
            |expr: &Expr| Ok(matches!(expr, Expr::ScalarSubquery(_) | Expr::InSubquery(_) | Expr::Exists(_)));
        expr.is_volatile() || expr.contains_outer() || expr.exists(has_subquery).unwrap_or(true)
    };
    matches!(join.join_type, JoinType::Inner | JoinType::LeftSemi | JoinType::LeftAnti)
        && join.null_equality == NullEquality::NullEqualsNothing
        && !expressions(join).any(is_fixed)
}

impl<'a> Graph<'a> {
    fn add(&mut self, plan: &'a LogicalPlan) {
        match plan {
            LogicalPlan::Join(join) if is_movable(join) && join.join_type == JoinType::Inner => {
                self.add(&join.left);
                self.add(&join.right);
                self.equalities.extend(&join.on);
                self.conditions.extend(join.filter.iter().flat_map(split_conjunction));
            }
            LogicalPlan::Join(join) if is_movable(join) => {
                self.add(&join.left);
                self.tests.push(join);
            }
            LogicalPlan::Projection(projection)
                if only_picks_columns(projection) && matches!(*projection.input, LogicalPlan::Join(_)) =>
            {
                self.add(&projection.input)
            }
            _ => self.tables.push(plan),
        }
    }
}

impl Estimator {
    pub(crate) fn order_joins(&self, plan: LogicalPlan) -> Result<LogicalPlan> {
        if matches!(&plan, LogicalPlan::Join(join) if is_movable(join))
            && let Some(search) = Search::new(self, &plan)?
        {
            return with_columns_of(&plan, search.run()?);
        }
        let order = |plan| self.order_joins(plan).map(Transformed::yes);
        Ok(plan.map_subqueries(order)?.data.map_children(order)?.data)
    }
}

impl<'a> Search<'a> {
    /// `None` where the order is to stay as it was written.
    fn new(estimator: &'a Estimator, plan: &'a LogicalPlan) -> Result<Option<Self>> {
        let mut graph = Graph::default();
        graph.add(plan);
        let inputs = graph.tables.iter().copied().chain(graph.tests.iter().map(|test| test.right.as_ref()));
        let names_differ =
            || inputs.clone().try_fold(DFSchema::empty(), |all, input| all.join(input.schema())).is_ok();
        if graph.tables.len() < 2 || !(3..=MAX_TABLES).contains(&inputs.clone().count()) || !names_differ() {
            return Ok(None);
        }
        let bits = (0..graph.tables.len()).map(|index| 1 << index).chain(std::iter::repeat(0));
        let owners: HashMap<Column, Tables> = (inputs.clone().zip(bits.clone()))
            .flat_map(|(input, bit)| input.schema().columns().into_iter().map(move |column| (column, bit)))
            .collect();
        let needs = |expr: &Expr| {
            expr.column_refs().into_iter().try_fold(0, |all, column| Some(all | owners.get(column)?))
        };

        let mut classes: Vec<Vec<(Tables, &Expr)>> = Vec::new();
        for (left, right) in graph.equalities {
            let member = |expr| Some((needs(expr).filter(|tables: &Tables| tables.is_power_of_two())?, expr));
            let (Some(left), Some(right)) = (member(left), member(right)) else { return Ok(None) };
            let mut class: Vec<_> = classes
                .extract_if(.., |class| class.contains(&left) || class.contains(&right))
                .flatten()
                .collect();
            let new: Vec<_> = [left, right].into_iter().filter(|member| !class.contains(member)).collect();
            class.extend(new);
            classes.push(class);
        }
        let conditions: Option<Vec<_>> =
            graph.conditions.iter().map(|expr| Some((needs(expr)?, *expr))).collect();
        let test_needs = |test: &&Join| expressions(test).try_fold(0, |all, expr| Some(all | needs(expr)?));
        let test_needs: Option<Vec<_>> = graph.tests.iter().map(test_needs).collect();
        let (Some(conditions), Some(test_needs)) = (conditions, test_needs) else { return Ok(None) };
        let estimates: Vec<_> = inputs.clone().map(|input| estimator.of(input)).collect();
        if estimates.iter().any(|estimate| estimate.is_guess) {
            return Ok(None);
        }

        let part = |((input, tables), estimate): ((&LogicalPlan, Tables), Estimate)| {
            Ok(Part { plan: estimator.order_joins(input.clone())?, tables, estimate })
        };
        let mut parts = inputs.zip(bits).zip(estimates).map(part).collect::<Result<Vec<_>>>()?;
        let right_sides = parts.split_off(graph.tables.len());
        let tests = test_needs.into_iter().zip(&graph.tests).zip(right_sides);
        let tests = tests.map(|((needs, test), right)| (needs, *test, right)).collect();
        Ok(Some(Self { estimator, parts, classes, conditions, tests }))
    }

    fn run(mut self) -> Result<LogicalPlan> {
        while let Some((step, estimate)) = self.best_step() {
            match step {
                Step::Join(first, second) => {
                    let (right, left) = (self.parts.remove(second), self.parts.remove(first));
                    let (tables, on) = (left.tables | right.tables, self.keys(&left, &right));
                    let ready = self.conditions.extract_if(.., |(needs, _)| *needs & !tables == 0);
                    let join = Join::try_new(
                        left.plan.into(),
                        right.plan.into(),
                        on.into_iter().map(|(left, right)| (left.clone(), right.clone())).collect(),
                        conjunction(ready.map(|(_, condition)| condition.clone())),
                        JoinType::Inner,
                        JoinConstraint::On,
                        NullEquality::NullEqualsNothing,
                        false,
                    )?;
                    self.parts.insert(first, Part { plan: LogicalPlan::Join(join), tables, estimate });
                }
                Step::Test { part, test } => {
                    let ((_, join, right), left) = (self.tests.remove(test), self.parts.remove(part));
                    let plan =
                        rejoin(Join { left: left.plan.into(), right: right.plan.into(), ..join.clone() })?;
                    self.parts.insert(part, Part { plan, tables: left.tables, estimate });
                }
            }
        }
        Ok(self.parts.remove(0).plan)
    }

    /// A part's members of a class are equal already if they come from several tables, and then one stands for all.
    fn keys(&self, left: &Part, right: &Part) -> Vec<(&'a Expr, &'a Expr)> {
        let mut keys = Vec::new();
        for class in &self.classes {
            let members = |part: &Part| -> Vec<_> {
                let inside = class.iter().filter(|(table, _)| table & part.tables != 0);
                let tables = inside.clone().fold(0, |all: Tables, (table, _)| all | table);
                inside
                    .map(|(_, expr)| *expr)
                    .take(if tables.is_power_of_two() { usize::MAX } else { 1 })
                    .collect()
            };
            if let ([ours, more_ours @ ..], all_theirs @ [theirs, ..]) =
                (&members(left)[..], &members(right)[..])
            {
                keys.extend(all_theirs.iter().map(|theirs| (*ours, *theirs)));
                keys.extend(more_ours.iter().map(|ours| (*ours, *theirs)));
            }
        }
        keys
    }

    fn best_step(&self) -> Option<(Step, Estimate)> {
        let mut steps = Vec::new();
        let mut consider = |step, [left, right]: [&Part; 2], has_keys: bool, estimate: Estimate| {
            let grows = estimate.rows > 1.5 * left.estimate.rows.max(right.estimate.rows);
            let is_for_source = estimate.home.is_some() && estimate.is_plain && !grows;
            steps.push(((!has_keys, !is_for_source, estimate.rows as u64), step, estimate));
        };
        for (first, left) in self.parts.iter().enumerate() {
            for (second, right) in self.parts.iter().enumerate().skip(first + 1) {
                let spread = |part: &Part, key| part.estimate.spread_or_unknown(key, part.plan.schema());
                let keys = self.keys(left, right).into_iter();
                let keys: Vec<_> =
                    keys.map(|(ours, theirs)| (spread(left, ours), spread(right, theirs))).collect();
                let is_tested =
                    self.conditions.iter().any(|(needs, _)| needs & !(left.tables | right.tables) == 0);
                let further = if is_tested { 0.5 } else { 1.0 };
                let estimate =
                    self.estimator.joined(JoinType::Inner, [&left.estimate, &right.estimate], &keys, further);
                consider(Step::Join(first, second), [left, right], !keys.is_empty(), estimate);
            }
            for (test, (needs, join, right)) in self.tests.iter().enumerate() {
                if needs & !left.tables == 0 {
                    let node = Join { left: left.plan.clone().into(), ..(*join).clone() };
                    let inputs = [left.estimate.clone(), right.estimate.clone()];
                    let estimate = self.estimator.node(&LogicalPlan::Join(node), &inputs);
                    consider(Step::Test { part: first, test }, [left, right], !join.on.is_empty(), estimate);
                }
            }
        }
        steps.into_iter().min_by_key(|(rank, ..)| *rank).map(|(_, step, estimate)| (step, estimate))
    }
}
