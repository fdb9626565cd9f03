//! A query's clauses, each as an operator on the rows so far.

use std::collections::VecDeque;

use datafusion::logical_expr::SortExpr;
use weir_comprehension::syntax::{self as ast, Clause, ClauseKind, Form, Op, Query, Slot, Target};
use weir_comprehension::{Exception, Host, Type};

use super::faults::Faults;
use super::shape::{Column, Shape};
use super::simplify::substitute;
use super::{Lower, Lowering, OrUnsupported, require};
use crate::comprehension::runtime::Layout;

/// The clauses that are still to be lowered. One may put simpler ones in its place.
pub(super) type Pending = VecDeque<Clause>;

impl Lowering {
    /// Adds the query's rows to an empty stream, and gives what its result is in each.
    pub(super) fn query(&mut self, query: &Query, result: &[ast::Expr]) -> Lower<Vec<Shape>> {
        let (mut pending, mut result) = (Pending::from(query.clauses.clone()), result.to_vec());
        while let Some(clause) = pending.pop_front() {
            self.step(1)?;
            if self.inline(&clause, &mut pending, &mut result)? {
                continue;
            }
            if self.attempt(|this| this.clause(&clause, &mut pending))?.is_none() {
                // The evaluator makes a table's windows one at a time only if it also has the rest of the query.
                let is_first_window =
                    matches!(clause.kind, ClauseKind::Window(_)) && self.stream.parts.is_empty();
                require(clause.is_row_wise() && !is_first_window)?;
                self.evaluate_clauses(clause, &mut pending)?;
            }
        }
        let (mut shapes, mut faults) =
            self.for_each_row(|this| result.iter().map(|expr| this.value(expr)).collect::<Lower<Vec<_>>>())?;
        if query.form == Form::Set {
            shapes = self.group_by(&shapes, result[0].offset)?.1;
            faults = self.stream.faults.clone();
        }
        self.stream.item_faults = faults;
        Ok(shapes)
    }

    /// A name for a lambda, or for a query that is the same in every row, stands for its text.
    fn inline(&mut self, clause: &Clause, later: &mut Pending, result: &mut [ast::Expr]) -> Lower<bool> {
        let (ClauseKind::Let(Target::Variable(slot)), [value]) = (&clause.kind, &clause.args[..]) else {
            return Ok(false);
        };
        let becomes_list = |clause: &Clause| matches!(&clause.kind, ClauseKind::Group { carried, .. } if carried.contains(slot));
        let is_shared = self.is_relation(value) && self.owners_of(value).is_empty();
        if !(is_shared || matches!(value.op, Op::Lambda(_))) || later.iter().any(becomes_list) {
            return Ok(false);
        }
        let mut size = 0;
        value.visit(&mut |node| {
            size += 1;
            self.read.extend(node.as_variable().map(|slot| (slot, usize::MAX / 2)));
        });
        for expr in later.iter_mut().flat_map(|clause| &mut clause.args).chain(result) {
            let mut uses = 0;
            expr.visit(&mut |node| uses += usize::from(node.as_variable() == Some(*slot)));
            self.step(uses * size)?;
            substitute(expr, *slot, value);
            self.simplify(expr);
        }
        Ok(true)
    }

    fn clause(&mut self, clause: &Clause, pending: &mut Pending) -> Lower<()> {
        match (&clause.kind, &clause.args[..]) {
            (ClauseKind::For(target), [source]) => {
                let (item, faults) = self.for_each_row(|this| this.iterate(source))?;
                if self.attempt(|this| this.bind(target, item.clone(), &faults))?.is_none() {
                    let slot = self.new_slot("item");
                    self.variables.insert(slot, (item, faults));
                    pending.push_front(Clause::new(
                        ClauseKind::Let(target.clone()),
                        vec![ast::Expr::variable(slot, source.offset)],
                    ));
                }
                Ok(())
            }
            (ClauseKind::Let(target), [value]) => {
                let (shape, faults) = self.for_each_row(|this| this.value(value))?;
                self.bind(target, shape, &faults)
            }
            (ClauseKind::Where, [condition]) => {
                let mut conjuncts = condition.conjuncts();
                // A join key goes first, so that the other conditions find their tables joined.
                conjuncts.sort_by_key(|conjunct| !self.is_simple_join(conjunct));
                conjuncts.into_iter().try_for_each(|conjunct| self.condition(conjunct))
            }
            (ClauseKind::Count(slot), _) => {
                self.settle_rows()?;
                let position = Column::new(self.number_rows()?, Type::Int);
                self.bind(&Target::Variable(*slot), position.into(), &Faults::default())
            }
            (ClauseKind::Group { keys, carried }, by) => self.group(by, keys, carried),
            (ClauseKind::Order { descending, .. }, keys) => self.order(keys, descending),
            (ClauseKind::Window(window), [source, start, end]) => self.windows(window, source, start, end),
            (ClauseKind::Match(pattern), [source]) => self.matches(pattern, source, pending),
            _ => require(false),
        }
    }

    pub(super) fn bind(&mut self, target: &Target, shape: Shape, faults: &Faults) -> Lower<()> {
        match target {
            Target::Variable(slot) => self.assign(*slot, shape, faults.clone()),
            Target::Unpack { targets, rest, .. } => {
                let fits = |record: &super::shape::Record| {
                    rest.is_none() && !record.is_dict && record.present.is_none()
                };
                let record = shape.as_record().filter(fits).or_unsupported()?;
                require(record.fields.len() == targets.len())?;
                for (target, field) in targets.iter().zip(record.fields.iter()) {
                    self.bind(target, field.clone(), faults)?;
                }
            }
        }
        Ok(())
    }

    pub(super) fn assign(&mut self, slot: Slot, shape: Shape, faults: Faults) {
        self.variables.insert(slot, (shape, faults));
    }

    pub(super) fn condition(&mut self, condition: &ast::Expr) -> Lower<()> {
        if let Some((left, right)) = condition.as_equality()
            && self.attempt(|this| this.join(left, right))?.is_some()
        {
            return Ok(());
        }
        let (test, faults) = self.for_each_row(|this| this.test(condition))?;
        self.filter_unless_faulty(test.expr, &faults)
    }

    /// The old order breaks the ties, which makes the sort stable.
    fn order(&mut self, keys: &[ast::Expr], descending: &[bool]) -> Lower<()> {
        let mut order = Vec::new();
        for (key, descending) in keys.iter().zip(descending) {
            let (columns, _) = self.for_each_row(|this| {
                match this.attempt(|this| this.value(key).and_then(|shape| this.sort_keys(&shape, key)))? {
                    Some(columns) => Ok(columns),
                    None if this.context.has_sql_nulls() => Ok(vec![this.evaluate(key, Layout::SortKey)?]),
                    None => Err(super::Stop::Unsupported),
                }
            })?;
            order.extend(columns.into_iter().map(|column| column.expr.sort(!descending, *descending)));
        }
        let mut seen = std::collections::HashSet::new();
        order.append(&mut self.stream.order);
        order.retain(|key: &SortExpr| seen.insert(key.expr.clone()));
        require(order.iter().all(|key| self.stream.computes(&key.expr)))?;
        (self.stream.order, self.stream.sorted) = (order, true);
        Ok(())
    }

    fn sort_keys(&mut self, shape: &Shape, source: &ast::Expr) -> Lower<Vec<Column>> {
        match (shape, shape.as_record()) {
            (Shape::Constant(value), _) => require(!value.is_none()).map(|()| Vec::new()),
            (_, Some(record)) if !record.is_dict && record.present.is_none() => Ok(record
                .fields
                .iter()
                .map(|field| self.sort_keys(field, source))
                .collect::<Lower<Vec<_>>>()?
                .concat()),
            (Shape::Column(column), _) if column.is_ordered() && self.context.has_sql_nulls() => {
                Ok(vec![column.clone()])
            }
            (Shape::Column(column), _) if column.is_ordered() => Ok(vec![self.present(
                column.clone(),
                source,
                Exception::Type,
                "ordering does not apply to",
            )?]),
            _ => Err(super::Stop::Unsupported),
        }
    }
}
