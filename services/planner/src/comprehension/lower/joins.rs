//! Joins: of two `for` clauses by an equality, and of a nested query to the rows around it.

use std::collections::HashSet;

use datafusion::logical_expr::{Expr, Operator, lit};
use weir_comprehension::syntax::{self as ast, Op, Slot};
use weir_comprehension::{Type, Value};

use super::relation::{Node, Part, Stream, owners};
use super::shape::{Column, Record, Shape, case};
use super::{Lower, Lowering, OrUnsupported, require};
use crate::comprehension::runtime::Layout;

pub(super) struct Hint {
    nested_loops: bool,
    scanned: Slot,
    /// The side that is held in memory.
    held: Slot,
}

impl Hint {
    pub(super) fn of(expr: &ast::Expr) -> Option<Self> {
        let ("hint", [kind, scanned, held]) = expr.as_call()? else { return None };
        Some(Self {
            nested_loops: kind.as_text()? == "nl",
            scanned: scanned.as_variable()?,
            held: held.as_variable()?,
        })
    }
}

impl Lowering {
    fn owners_in(&self, slot: Slot) -> HashSet<String> {
        self.variables.get(&slot).map(|(shape, _)| owners(&shape.exprs())).unwrap_or_default()
    }

    pub(super) fn owners_of(&self, expr: &ast::Expr) -> HashSet<String> {
        expr.free().into_iter().flat_map(|slot| self.owners_in(slot)).collect()
    }

    /// The engine holds the left side of a join, and scans the right.
    pub(super) fn product(&self, first: Part, second: Part) -> Part {
        let is_in = |slot, part: &Part| !self.owners_in(slot).is_disjoint(&part.owners);
        let swaps = self.hints.iter().any(|hint| is_in(hint.scanned, &first) && is_in(hint.held, &second));
        let (left, right) = if swaps { (second, first) } else { (first, second) };
        Part { owners: &left.owners | &right.owners, node: Node::Product(left.node, right.node).into() }
    }

    /// Hides an equality from the optimiser, where a hint asks for nested loops.
    pub(super) fn as_hinted(&self, condition: Expr) -> Expr {
        let reads = |slot| !self.owners_in(slot).is_disjoint(&owners([&condition]));
        let loops =
            self.hints.iter().any(|hint| hint.nested_loops && reads(hint.scanned) && reads(hint.held));
        if loops { condition.is_true() } else { condition }
    }

    /// The parts that it reads. `None` stands for the query around this one.
    fn places(&self, expr: &ast::Expr) -> HashSet<Option<usize>> {
        let place = |owner: &String| self.stream.parts.iter().position(|part| part.owners.contains(owner));
        self.owners_of(expr).iter().map(place).collect()
    }

    fn are_join_keys(&self, left: &ast::Expr, right: &ast::Expr) -> bool {
        let sides = [self.places(left), self.places(right)];
        sides[0].is_disjoint(&sides[1])
            && sides.iter().all(|side| !side.is_empty() && (side.len() == 1 || !side.contains(&None)))
    }

    /// An equality of two rows' own fields, which can be checked in any order.
    pub(super) fn is_simple_join(&self, condition: &ast::Expr) -> bool {
        let is_field = |side: &ast::Expr| {
            let owner =
                side.args.first().and_then(ast::Expr::as_variable).and_then(|slot| self.variables.get(&slot));
            let is_whole = matches!(owner, Some((Shape::Record(Record { present: None, .. }), faults)) if faults.is_empty());
            is_whole && matches!(side.op, Op::Attribute(_) | Op::Index)
        };
        condition
            .as_equality()
            .is_some_and(|(left, right)| is_field(left) && is_field(right) && self.are_join_keys(left, right))
    }

    pub(super) fn join(&mut self, left: &ast::Expr, right: &ast::Expr) -> Lower<()> {
        require(self.are_join_keys(left, right))?;
        let typed = self.attempt(|this| {
            let [left, right] = [left, right]
                .map(|side| this.join_key(side, |this| this.value(side).and_then(|key| this.pack(&key))));
            this.equalities(left?, right?)
        })?;
        let conditions = match typed {
            Some(conditions) => conditions,
            None => {
                // A text may equal a date, which their keys don't show.
                require(
                    [left, right]
                        .iter()
                        .all(|side| !matches!(self.type_of(side), Type::Date | Type::DateTime(_))),
                )?;
                let [left, right] =
                    [left, right].map(|side| self.join_key(side, |this| this.evaluate(side, Layout::Key)));
                vec![left?.expr.eq(right?.expr)]
            }
        };
        conditions.into_iter().try_for_each(|condition| self.filter(condition))
    }

    /// A faulty key would match nothing, so it raises before the join or, in the outer query, with the row there.
    fn join_key(
        &mut self,
        side: &ast::Expr,
        lower: impl FnOnce(&mut Self) -> Lower<Column>,
    ) -> Lower<Column> {
        let lower = |this: &mut Self| {
            let key = lower(this)?;
            let nullable = this.is_nullable(&key);
            Ok(Column {
                expr: if key.expr.is_volatile() { this.compute("key", key.expr)? } else { key.expr },
                nullable,
                ..key
            })
        };
        if !self.places(side).contains(&None) {
            let (key, faults) = self.catching(lower)?;
            return self.settle(faults).map(|()| key);
        }
        let mut outer = self.outer.pop().or_unsupported()?;
        let key = self.on(&mut outer, lower);
        self.outer.push(outer);
        key
    }

    /// None equals None. As two plain equalities that is still a hash join, here and in a database.
    fn equalities(&mut self, left: Column, right: Column) -> Lower<Vec<Expr>> {
        require(left.compares_with(&right) && left.known != Type::Float && right.known != Type::Float)?;
        if !(left.nullable && right.nullable) {
            return Ok(vec![left.expr.eq(right.expr)]);
        }
        let filler = Column::constant(&match left.known {
            Type::Str => Value::from(""),
            Type::Bool => false.into(),
            Type::Date | Type::DateTime(_) => Value::Date(Default::default()),
            ref other => other.is_number().then_some(Value::Int(0)).or_unsupported()?,
        })?;
        let filled = |key: &Expr| case(key.clone().is_null(), filler.expr.clone(), Some(key.clone()));
        Ok(vec![filled(&left.expr).eq(filled(&right.expr)), left.expr.is_null().eq(right.expr.is_null())])
    }

    /// Runs `fill` on an empty stream, from which the variables so far are those of an outer query.
    pub(super) fn subquery<T>(&mut self, fill: impl FnOnce(&mut Self) -> Lower<T>) -> Lower<(Stream, T)> {
        self.outer.push(std::mem::take(&mut self.stream));
        let outcome = fill(self);
        let rows = std::mem::replace(&mut self.stream, self.outer.pop().unwrap_or_default());
        Ok((rows, outcome?))
    }

    /// Makes the order that `inner` has within each row so far a part of the whole order.
    fn nest_order(&mut self, inner: &Stream) -> Lower<()> {
        if inner.sorted && self.stream.sorted && self.stream.has_ties {
            self.number_rows()?;
        }
        self.stream.order.extend(inner.order.iter().cloned());
        self.stream.sorted |= inner.sorted;
        self.stream.has_ties |= inner.has_ties;
        self.stream.grouped |= inner.grouped;
        Ok(())
    }

    /// The inner join.
    pub(super) fn absorb(&mut self, inner: Stream) -> Lower<()> {
        self.nest_order(&inner)?;
        self.stream.parts.extend(inner.parts);
        self.stream.faults.add(inner.faults);
        self.stream.not_null.extend(inner.not_null);
        inner.correlations.into_iter().try_for_each(|condition| self.filter(condition))
    }

    pub(super) fn left_join(&mut self, inner: Part, conditions: Vec<Expr>) -> Lower<()> {
        let on = conditions.into_iter().reduce(Expr::and).unwrap_or(lit(true));
        let part = self.part_with(&(&owners([&on]) - &inner.owners))?;
        part.owners.extend(inner.owners);
        part.wrap(|outer| Node::LeftJoin(outer, inner.node, on));
        Ok(())
    }

    /// `for item in outer(rows)`.
    pub(super) fn outer_join(&mut self, rows: &ast::Expr) -> Lower<Shape> {
        let (mut inner, (item, marker)) = self.subquery(|this| {
            let item = this.relation(rows)?;
            this.join_all();
            // A key that had to equal something is NULL only where there was no match.
            let key =
                this.stream.correlations.iter().find_map(|condition| split_key(condition, &this.stream));
            match key.map(|(inner, _)| inner).filter(|key| key.try_as_col().is_some()) {
                Some(key) => Ok((item, key)),
                None => Ok((item, this.compute("found", lit(true))?)),
            }
        })?;
        self.nest_order(&inner)?;
        self.left_join(inner.parts[0].clone(), std::mem::take(&mut inner.correlations))?;
        let found = marker.is_not_null();
        self.faults.add(inner.faults.clone().only_if(&found));
        Ok(match item {
            Shape::Record(record) => Shape::Record(Record {
                present: Some(record.present.iter().cloned().fold(found, Expr::and)),
                ..record
            }),
            other => {
                let Column { expr, known, .. } = self.pack(&other)?;
                let is_own = expr.try_as_col().is_some() && inner.computes(&expr);
                Column::nullable(if is_own { expr } else { case(found, expr, None) }, known).into()
            }
        })
    }
}

/// The inner and the outer side of an equality between `inner` and the query around it.
pub(super) fn split_key(condition: &Expr, inner: &Stream) -> Option<(Expr, Expr)> {
    let Expr::BinaryExpr(test) = condition else { return None };
    let is_outer = |side: &Expr| owners([side]).iter().all(|owner| !inner.has(owner));
    let sides = [(&test.left, &test.right), (&test.right, &test.left)];
    let (own, outer) = sides
        .into_iter()
        .find(|(own, outer)| test.op == Operator::Eq && inner.computes(own) && is_outer(outer))?;
    Some((*own.clone(), *outer.clone()))
}
