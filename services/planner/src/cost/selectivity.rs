//! The share of rows that conditions keep.

use datafusion::common::DFSchema;
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{BinaryExpr, Expr, Operator};
use weir_core::connectors::position;

use super::{Estimate, Spread};

const ONE_OF_UNKNOWN_VALUES: f64 = 0.05;
const ONE_BOUND: f64 = 1.0 / 3.0;

pub(super) fn share(input: &Estimate, conditions: &[&Expr], schema: &DFSchema) -> f64 {
    // The two bounds of a range are not independent.
    let mut ranges: Vec<(&Expr, f64, f64)> = Vec::new();
    let mut kept = 1.0;
    for condition in conditions {
        let Some((operand, low, high)) = bounds(condition) else {
            kept *= share_of_one(input, condition, schema);
            continue;
        };
        match ranges.iter_mut().find(|(known, ..)| *known == operand) {
            Some(range) => *range = (operand, range.1.max(low), range.2.min(high)),
            None => ranges.push((operand, low, high)),
        }
    }
    let between = |(operand, low, high)| share_between(input.spread_or_unknown(operand, schema), low, high);
    kept * ranges.into_iter().map(between).product::<f64>()
}

fn bounds(condition: &Expr) -> Option<(&Expr, f64, f64)> {
    let Expr::BinaryExpr(BinaryExpr { left, op, right }) = condition else { return None };
    let bound = position(right.as_literal()?)?;
    match op {
        Operator::Lt | Operator::LtEq => Some((left, f64::NEG_INFINITY, bound)),
        Operator::Gt | Operator::GtEq => Some((left, bound, f64::INFINITY)),
        _ => None,
    }
}

fn share_between(spread: Spread, low: f64, high: f64) -> f64 {
    match (spread.range, spread.distinct) {
        // Rows that came after the statistics lie outside the range.
        (Some((least, most)), _) if most > least => ((high.min(most) - low.max(least)) / (most - least))
            .max(1.0 / spread.distinct.unwrap_or(spread.at_most)),
        _ if (high - low).is_infinite() => ONE_BOUND,
        (_, Some(distinct)) => ((high - low).max(1.0) / distinct).min(ONE_BOUND),
        _ => ONE_BOUND * ONE_BOUND,
    }
}

fn share_of_one(input: &Estimate, condition: &Expr, schema: &DFSchema) -> f64 {
    let one_value = |operand| match input.spread(operand, schema) {
        Some(Spread { distinct: Some(values), .. } | Spread { range: Some(_), at_most: values, .. }) => {
            1.0 / values
        }
        Some(Spread { at_most, .. }) => ONE_OF_UNKNOWN_VALUES.max(1.0 / at_most),
        None => ONE_OF_UNKNOWN_VALUES,
    };
    let either = |negated, share: f64| if negated { 1.0 - share.min(0.9) } else { share.min(1.0) };
    match condition {
        Expr::BinaryExpr(BinaryExpr { left, op, right }) => match op {
            Operator::Or => [left, right]
                .map(|side| share(input, &split_conjunction(side), schema))
                .iter()
                .sum::<f64>()
                .min(1.0),
            Operator::Eq | Operator::NotEq => either(*op == Operator::NotEq, one_value(left)),
            _ => 0.5,
        },
        Expr::InList(list) => either(list.negated, one_value(&list.expr) * list.list.len() as f64),
        Expr::Like(like) => either(like.negated, ONE_OF_UNKNOWN_VALUES),
        Expr::IsNull(_) => 0.1,
        Expr::IsNotNull(_) => 0.9,
        _ => 0.5,
    }
}
