//! Queries. Rows flow through the clauses one at a time, and wait only at `group by` and `order by`.

use std::cmp::Ordering;
use std::ops::ControlFlow;

use indexmap::IndexMap;
use smallvec::SmallVec;

use super::Evaluator;
use crate::error::raise;
use crate::syntax::{Clause, ClauseKind, Expr, Form, Op, Query, Slot, Target};
use crate::value::{Dict, Set};
use crate::{Result, Value};

pub(super) type Flow = ControlFlow<()>;
/// Takes the row that the variables hold.
pub(super) type Sink<'a> = &'a mut dyn FnMut(&mut Evaluator) -> Result<Flow>;

impl Evaluator {
    /// A query's result, or the first `limit` items of it.
    pub(super) fn gather(&mut self, query: &Query, result: &[Expr], limit: usize) -> Result<Value> {
        let (mut list, mut set, mut dict) = (Vec::new(), Set::default(), Dict::default());
        self.keeping(|this| {
            this.run(&query.clauses, &mut |this| {
                let item = this.eval(&result[0])?;
                let (mut weight, offset) = (item.weight(), result[0].offset);
                let hashable = |item: Value| item.hashable().map_err(|error| error.at(offset));
                let is_new = match query.form {
                    Form::Set => set.insert(hashable(item)?),
                    Form::Map => {
                        let value = this.eval(&result[1])?;
                        weight += value.weight();
                        let replaced = dict.insert(hashable(item)?, value);
                        weight = weight
                            .saturating_sub(replaced.map_or(0, |old| old.weight() + size_of::<Value>()));
                        true
                    }
                    _ => {
                        list.push(item);
                        true
                    }
                };
                this.meter.keep(if is_new { weight } else { 0 })?;
                Ok(if list.len() >= limit { Flow::Break(()) } else { Flow::Continue(()) })
            })
        })
        .map(|_| match query.form {
            Form::Set => set.into(),
            Form::Map => dict.into(),
            _ => list.into(),
        })
    }

    /// Enough of a sequence for a slice with these bounds. A query ends once it has given that many items.
    pub(super) fn first_items(&mut self, sequence: &Expr, bounds: &[Value; 3]) -> Result<Value> {
        let from_front =
            bounds.iter().all(|bound| bound.is_none() || bound.as_int().is_some_and(|at| at >= 0));
        match (&sequence.op, bounds[1].as_int()) {
            (Op::Query(query), Some(stop)) if from_front => self.gather(query, &sequence.args, stop as usize),
            _ => self.eval(sequence),
        }
    }

    /// What `work` keeps is given back when it ends, apart from the memos that it made.
    pub(super) fn keeping<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let before = self.meter.kept - self.lasting;
        let outcome = work(self);
        self.meter.kept = before + self.lasting;
        outcome
    }

    pub(super) fn run(&mut self, clauses: &[Clause], sink: Sink) -> Result<Flow> {
        let waits =
            |clause: &Clause| matches!(clause.kind, ClauseKind::Group { .. } | ClauseKind::Order { .. });
        let (before, after) = clauses.split_at(clauses.iter().rposition(waits).map_or(0, |last| last + 1));
        for clause in after {
            if let ClauseKind::Count(slot) = clause.kind {
                self.slots[slot] = Value::Int(-1);
            }
        }
        let Some((barrier, before)) = before.split_last() else { return self.stream(after, sink) };
        let mut rest = |this: &mut Self| this.stream(after, sink);
        self.keeping(|this| match &barrier.kind {
            ClauseKind::Group { keys, carried } => {
                this.group(before, &barrier.args, keys, carried, &mut rest)
            }
            ClauseKind::Order { descending, carried } => {
                this.order(before, &barrier.args, descending, carried, &mut rest)
            }
            _ => rest(this),
        })
    }

    fn stream(&mut self, clauses: &[Clause], sink: Sink) -> Result<Flow> {
        let Some((clause, rest)) = clauses.split_first() else { return sink(self) };
        let mut next = |this: &mut Self| this.stream(rest, sink);
        match (&clause.kind, &clause.args[..]) {
            (ClauseKind::For(target), [source]) => {
                self.each(source, &mut |this, item| this.assign(target, item).and_then(|()| next(this)))
            }
            (ClauseKind::Probe(target, memo), [source, key, wanted]) => {
                self.probe(target, *memo, [source, key, wanted], &mut next)
            }
            (ClauseKind::Let(target), [value]) => {
                let value = self.eval(value)?;
                self.assign(target, value).and_then(|()| next(self))
            }
            (ClauseKind::Where, [condition]) if self.test(condition)? => next(self),
            (ClauseKind::Count(slot), _) => {
                self.slots[*slot] = Value::Int(self.slots[*slot].as_int().unwrap_or_default() + 1);
                next(self)
            }
            (ClauseKind::Match(pattern), [source]) => self.matches(pattern, source, &mut next),
            (ClauseKind::Window(window), [source, start, end @ ..]) => {
                self.windows(window, source, start, end.first(), &mut next)
            }
            _ => Ok(Flow::Continue(())),
        }
    }

    /// Visits the items of a source. A generator makes them one at a time.
    fn each(
        &mut self,
        source: &Expr,
        visit: &mut dyn FnMut(&mut Self, Value) -> Result<Flow>,
    ) -> Result<Flow> {
        if let Op::Query(query) = &source.op
            && query.form == Form::Generator
        {
            return self.run(&query.clauses, &mut |this| {
                this.eval(&source.args[0]).and_then(|item| visit(this, item))
            });
        }
        let items = self.eval(source)?.items().map_err(|error| error.at(source.offset))?;
        self.repeat(items, visit)
    }

    /// Each turn gives back what it held.
    pub(super) fn repeat<T>(
        &mut self,
        items: impl IntoIterator<Item = T>,
        mut turn: impl FnMut(&mut Self, T) -> Result<Flow>,
    ) -> Result<Flow> {
        let mark = self.meter.held;
        for item in items {
            self.meter.step(1)?;
            if turn(self, item)?.is_break() {
                return Ok(Flow::Break(()));
            }
            self.meter.held = mark;
        }
        Ok(Flow::Continue(()))
    }

    pub(super) fn assign(&mut self, target: &Target, value: Value) -> Result<()> {
        let (targets, rest, offset) = match target {
            Target::Variable(slot) => {
                self.slots[*slot] = value;
                return Ok(());
            }
            Target::Unpack { targets, rest, offset } => (targets, rest, *offset),
        };
        let (mut items, wanted) = (value.items().map_err(|error| error.at(offset))?, targets.len());
        let length = value.length().unwrap_or_default();
        if if rest.is_some() { length + 1 < wanted } else { length != wanted } {
            return Err(
                raise!(Value, "{} can't be unpacked into {wanted} names", value.described()).at(offset)
            );
        }
        targets.iter().enumerate().try_for_each(|(index, target)| {
            let item = if *rest == Some(index) {
                self.meter.room_for(length)?;
                items.by_ref().take(length + 1 - wanted).collect()
            } else {
                items.next().unwrap_or_default()
            };
            self.assign(target, item)
        })
    }

    fn carry(&mut self, slot: Slot) -> Result<Value> {
        self.meter.keep(self.slots[slot].weight()).map(|()| self.slots[slot].clone())
    }

    fn group(
        &mut self,
        before: &[Clause],
        by: &[Expr],
        keys: &[Slot],
        carried: &[Slot],
        sink: Sink,
    ) -> Result<Flow> {
        type Key = SmallVec<[Value; 2]>;
        let mut groups = IndexMap::<Key, Vec<Vec<Value>>, foldhash::fast::RandomState>::default();
        let _ = self.run(before, &mut |this| {
            let entry = groups.entry(this.spread(by)?);
            if let indexmap::map::Entry::Vacant(entry) = &entry {
                this.meter
                    .keep(entry.key().iter().map(Value::weight).sum::<usize>() + 4 * size_of::<Key>())?;
            }
            for (list, slot) in
                entry.or_insert_with(|| vec![Vec::new(); carried.len()]).iter_mut().zip(carried)
            {
                list.push(this.carry(*slot)?);
            }
            Ok(Flow::Continue(()))
        })?;
        self.repeat(groups, |this, (key, lists)| {
            let values = key.into_iter().chain(lists.into_iter().map(Value::from));
            keys.iter().chain(carried).zip(values).for_each(|(slot, value)| this.slots[*slot] = value);
            sink(this)
        })
    }

    fn order(
        &mut self,
        before: &[Clause],
        by: &[Expr],
        descending: &[bool],
        carried: &[Slot],
        sink: Sink,
    ) -> Result<Flow> {
        let (mut keys, mut values) = (Vec::new(), Vec::new());
        let _ = self.run(before, &mut |this| {
            for key in by {
                let key = this.eval(key)?;
                this.meter.keep(key.weight() + size_of::<Value>()).map(|()| keys.push(key))?;
            }
            carried.iter().try_for_each(|slot| this.carry(*slot).map(|value| values.push(value)))?;
            Ok(Flow::Continue(()))
        })?;
        let rows = self.sorted_positions(&keys, descending).map_err(|error| error.at(by[0].offset))?;
        self.repeat(rows, |this, row| {
            for (slot, value) in carried.iter().zip(&mut values[row * carried.len()..]) {
                this.slots[*slot] = std::mem::take(value);
            }
            sink(this)
        })
    }

    /// A stable sort of rows that each have one key for each of `descending`.
    pub(crate) fn sorted_positions(&mut self, keys: &[Value], descending: &[bool]) -> Result<Vec<usize>> {
        let (width, nulls_last) = (descending.len(), self.meter.host.has_sql_nulls());
        let row = |row: usize| &keys[row * width..][..width];
        // Comparing values can fail, and the standard sort needs an order that is total. Their keys have one.
        let mut positions: Vec<_> = (0..keys.len() / width).collect();
        let (mut bytes, mut ends) = (Vec::new(), vec![0]);
        for position in &positions {
            for (key, descending) in row(*position).iter().zip(descending) {
                let start = bytes.len();
                key.write_key(&mut bytes);
                bytes[start..].iter_mut().filter(|_| *descending).for_each(|byte| *byte = !*byte);
            }
            ends.push(bytes.len());
            self.meter.step(1).and_then(|()| self.meter.expect(bytes.len()))?;
        }
        positions.sort_by_key(|position| &bytes[ends[*position]..ends[position + 1]]);
        // If each neighbour can be compared with the next, they all can.
        for pair in positions.windows(2) {
            if let Some((a, b)) = row(pair[0]).iter().zip(row(pair[1])).find(|(a, b)| a != b) {
                a.check_comparable(b, nulls_last)?;
            }
        }
        Ok(positions)
    }
}

impl Value {
    pub fn check_comparable(&self, other: &Self, with_none: bool) -> Result<()> {
        match (self, other) {
            (Self::None, _) | (_, Self::None) if with_none => Ok(()),
            (Self::List(a), Self::List(b)) | (Self::Tuple(a, _), Self::Tuple(b, _)) => a
                .iter()
                .zip(b.iter())
                .find(|(a, b)| a != b)
                .map_or(Ok(()), |(a, b)| a.check_comparable(b, with_none)),
            _ => self.order(other).map(drop),
        }
    }

    /// Whether it takes the place of `best` as the least, or the greatest, so far.
    pub fn beats(&self, best: &Self, wanted: Ordering) -> Result<bool> {
        Ok(self.order(best)? == Some(wanted))
    }
}
