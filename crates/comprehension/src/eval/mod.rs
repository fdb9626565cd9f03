//! Walks an expression.

mod calls;
mod clauses;
pub(crate) mod documents;
mod extract;
mod index;
mod meter;
mod prepare;
mod windows;

use std::sync::Arc;

pub(crate) use self::calls::{Closure, Lambda};
use self::index::Index;
pub use self::meter::{Host, MAX_RANGE};
pub(crate) use self::meter::{MAX_BYTES, Meter, too_large};
pub use self::prepare::Prepared;
use crate::error::raise;
use crate::syntax::{Comparison, Expr, Op, Operator, Slot};
use crate::value::{self, Dict, Set, Str};
use crate::{Result, Value};

/// Evaluates one [`Prepared`] expression, as often as its variables change.
pub struct Evaluator {
    slots: Vec<Value>,
    memos: Vec<Option<Value>>,
    /// By memo. The inner `None` is a source that can't have an index.
    indexes: Vec<Option<Option<Arc<Index>>>>,
    pub(crate) meter: Meter,
    /// What the memos and indexes take.
    lasting: usize,
    calls: usize,
    pub(crate) patterns: Vec<(Str, Arc<regex::Regex>)>,
}

impl Evaluator {
    pub fn new(prepared: &Prepared, host: Arc<dyn Host>) -> Self {
        Self {
            slots: vec![Value::None; prepared.slots],
            memos: vec![None; prepared.memos],
            indexes: vec![None; prepared.memos],
            meter: Meter::new(host),
            lasting: 0,
            calls: 0,
            patterns: Vec::new(),
        }
    }

    #[inline]
    pub fn set(&mut self, slot: Slot, value: Value) {
        self.slots[slot] = value;
    }

    /// For a variable that keeps its value from here on.
    pub fn set_lasting(&mut self, slot: Slot, value: Value) -> Result<()> {
        self.last(value.weight()).map(|()| self.set(slot, value))
    }

    /// The result counts against the budget until [`Self::forget_results`].
    #[inline]
    pub fn evaluate(&mut self, prepared: &Prepared) -> Result<Value> {
        self.meter.step(1)?;
        self.eval(&prepared.body)
    }

    pub fn forget_results(&mut self) {
        (self.meter.held, self.meter.kept) = (0, self.lasting);
        self.meter.shrink();
    }

    pub(crate) fn add(&mut self, total: &Value, item: &Value) -> Result<Value> {
        value::binary(Operator::Add, total, item, &mut self.meter)
    }

    /// Runs one turn of a function's loop, of which only the result stays.
    pub(crate) fn retaining(&mut self, turn: impl FnOnce(&mut Self) -> Result<Value>) -> Result<Value> {
        let (mark, value) = (self.meter.held, turn(self)?);
        self.meter.step(1).and_then(|()| self.meter.hold(mark, &value)).map(|()| value)
    }

    /// Runs one turn of a function's loop, of which nothing stays.
    pub(crate) fn passing(&mut self, turn: impl FnOnce(&mut Self) -> Result<Value>) -> Result<Value> {
        let (mark, value) = (self.meter.held, turn(self)?);
        self.meter.held = mark;
        Ok(value)
    }

    fn last(&mut self, bytes: usize) -> Result<()> {
        self.meter.keep(bytes).map(|()| self.lasting += bytes)
    }

    #[inline]
    fn eval(&mut self, expr: &Expr) -> Result<Value> {
        let value = match &expr.op {
            Op::Constant(value) => value,
            Op::Variable(slot) => &self.slots[*slot],
            Op::Memo(memo) if let Some(value) = &self.memos[*memo] => value,
            _ => {
                let mark = self.meter.held;
                let value =
                    self.compute(expr).and_then(|value| self.meter.hold(mark, &value).map(|()| value));
                return value.map_err(|error| error.at(expr.offset));
            }
        };
        if let Value::Failed(error) = value {
            return Err(error.as_ref().clone());
        }
        // What is done with a large value may take long.
        self.meter.step(value.weight() >> 7)?;
        Ok(value.clone())
    }

    fn test(&mut self, condition: &Expr) -> Result<bool> {
        Ok(self.passing(|this| this.eval(condition))?.is_true())
    }

    fn compute(&mut self, expr: &Expr) -> Result<Value> {
        Ok(match (&expr.op, &expr.args[..]) {
            (Op::Binary(operator), [left, right]) => {
                let (left, right) = (self.eval(left)?, self.eval(right)?);
                value::binary(*operator, &left, &right, &mut self.meter)?
            }
            (Op::Compare(tests), operands) => self.compare(tests, operands)?.into(),
            (Op::Attribute(name), [owner]) => self.eval(owner)?.attribute(name)?,
            (Op::Index, [owner, key]) => self.eval(owner)?.index(&self.eval(key)?)?,
            (Op::Slice, [owner, start, stop, step]) => {
                let bounds = [self.eval(start)?, self.eval(stop)?, self.eval(step)?];
                self.first_items(owner, &bounds)?.slice(bounds.each_ref())?
            }
            (Op::Not, [operand]) => (!self.test(operand)?).into(),
            (Op::Negate, [operand]) => value::negate(&self.eval(operand)?)?,
            (Op::And | Op::Or, [operands @ .., last]) => {
                for operand in operands {
                    let value = self.eval(operand)?;
                    if value.is_true() == matches!(expr.op, Op::Or) {
                        return Ok(value);
                    }
                }
                self.eval(last)?
            }
            (Op::If, [condition, then, otherwise]) => {
                let branch = if self.test(condition)? { then } else { otherwise };
                self.eval(branch)?
            }
            (Op::Try, [body, handler]) => match self.eval(body) {
                Err(error) if error.0.exception.is_bad_data() => {
                    self.meter.step(16).and_then(|()| self.eval(handler))?
                }
                outcome => outcome?,
            },
            (Op::List, items) => self.spread::<Vec<_>>(items)?.into(),
            (Op::Tuple { names, .. }, items) => Value::tuple(self.spread(items)?, names.clone()),
            (Op::Set, items) => self
                .spread::<Vec<_>>(items)?
                .into_iter()
                .map(Value::hashable)
                .collect::<Result<Set>>()?
                .into(),
            (Op::Dict, entries) => self.dict(entries)?.into(),
            (Op::Call(keywords), [function, args @ ..]) => self.call_expression(function, args, keywords)?,
            (Op::Method { name, keywords, candidates }, args) => {
                self.call_method(name, candidates, args, keywords)?
            }
            (Op::Closure(lambda), _) => self.close(lambda),
            (Op::Query(query), result) => self.gather(query, result, usize::MAX)?,
            (Op::Path { descendants }, [source, label @ ..]) => {
                self.path(source, label.first(), *descendants)?
            }
            (Op::Parse { demand, strict }, [text]) => match self.eval(text)? {
                text if *strict => documents::parse(&text, demand, &mut self.meter)?,
                other => other.document(demand).unwrap_or(other),
            },
            (Op::Memo(memo), [inner]) => {
                let value = self.eval(inner)?;
                self.last(value.weight())?;
                self.memos[*memo].insert(value).clone()
            }
            (Op::Lookup(memo), [item, source]) => self.look_up(*memo, item, source)?.into(),
            _ => return Err(raise!(Syntax, "this can't stand here")),
        })
    }

    fn compare(&mut self, tests: &[Comparison], operands: &[Expr]) -> Result<bool> {
        let mut left = self.eval(&operands[0])?;
        for (test, operand) in tests.iter().zip(&operands[1..]) {
            let right = self.eval(operand)?;
            if !left.compare(*test, &right)? {
                return Ok(false);
            }
            left = right;
        }
        Ok(true)
    }

    /// The values of expressions, some of which may be starred.
    fn spread<List: Default + Extend<Value>>(&mut self, items: &[Expr]) -> Result<List> {
        let mut values = List::default();
        for item in items {
            if let Op::Spread = item.op {
                let inner = self.eval(&item.args[0])?;
                values.extend(self.meter.list(&inner).map_err(|error| error.at(item.offset))?);
            } else {
                values.extend([self.eval(item)?]);
            }
        }
        Ok(values)
    }

    fn dict(&mut self, entries: &[Expr]) -> Result<Dict> {
        let mut dict = Dict::default();
        for [key, value] in entries.as_chunks().0 {
            if let Op::Spread = key.op {
                let other = self.eval(&key.args[0])?;
                dict.extend(
                    other
                        .entries()
                        .ok_or_else(|| raise!(Type, "** needs a dict, not {}", other.described()))?,
                );
            } else {
                dict.insert(self.eval(key)?.hashable()?, self.eval(value)?);
            }
        }
        Ok(dict)
    }
}
