//! Hash tables over sources that stay the same, so that a join or an `in` takes linear time.

use std::collections::HashMap;
use std::sync::Arc;

use super::Evaluator;
use super::clauses::{Flow, Sink};
use crate::syntax::{Expr, Target};
use crate::{Result, Value};

/// A shorter source is gone through, which also raises exactly the errors that Python would.
const MIN_ITEMS: usize = 32;

#[derive(Default)]
pub(super) struct Index {
    items: HashMap<Value, Vec<Value>, foldhash::fast::RandomState>,
    has_texts: bool,
    has_dates: bool,
}

impl Index {
    /// `None` if only comparing can tell, since a text may equal a date.
    fn find(&self, key: &Value) -> Option<&[Value]> {
        match key {
            Value::Str(_) if self.has_dates => None,
            Value::Date(_) | Value::DateTime(..) if self.has_texts => None,
            Value::Float(number) if number.is_nan() => Some(&[]),
            _ => Some(self.items.get(key).map_or(&[], Vec::as_slice)),
        }
    }
}

impl Evaluator {
    fn index_of(
        &mut self,
        memo: usize,
        source: &Value,
        mut key_of: impl FnMut(&mut Self, Value) -> Result<Value>,
    ) -> Result<Option<Arc<Index>>> {
        if let Some(known) = &self.indexes[memo] {
            return Ok(known.clone());
        }
        let mut index = Index::default();
        let suits = matches!(source, Value::List(_) | Value::Range(_)) && source.length() >= Some(MIN_ITEMS);
        let built = suits.then(|| {
            self.repeat(source.items()?, |this, item| {
                let key = key_of(this, item.clone())?;
                index.has_texts |= matches!(key, Value::Str(_));
                index.has_dates |= key.as_moment().is_some();
                this.last(key.weight() + 3 * size_of::<Value>())?;
                index.items.entry(key).or_insert_with(|| Vec::with_capacity(1)).push(item);
                Ok(Flow::Continue(()))
            })
        });
        let index = match built {
            Some(Err(error)) if !error.0.exception.is_bad_data() => return Err(error),
            built => built.and_then(Result::ok).map(|_| Arc::new(index)),
        };
        Ok(self.indexes[memo].insert(index).clone())
    }

    pub(super) fn look_up(&mut self, memo: usize, item: &Expr, source: &Expr) -> Result<bool> {
        let (item, source) = (self.eval(item)?, self.eval(source)?);
        let index = if let Value::List(_) = source {
            self.index_of(memo, &source, |_, item| Ok(item))?
        } else {
            None
        };
        match index.as_ref().and_then(|index| index.find(&item)) {
            Some(found) => Ok(!found.is_empty()),
            None => source.contains(&item),
        }
    }

    /// The clause that compares the keys still follows, so going through all items is always right.
    pub(super) fn probe(
        &mut self,
        target: &Target,
        memo: usize,
        [source, key, wanted]: [&Expr; 3],
        sink: Sink,
    ) -> Result<Flow> {
        let items = self.eval(source)?;
        let index =
            self.index_of(memo, &items, |this, item| this.assign(target, item).and_then(|()| this.eval(key)));
        let index = index.map_err(|error| error.at(source.offset))?;
        let wanted = index.as_ref().and_then(|_| self.eval(wanted).ok());
        let visit = |this: &mut Self, item| this.assign(target, item).and_then(|()| sink(this));
        match index.as_ref().zip(wanted).and_then(|(index, wanted)| index.find(&wanted)) {
            Some(found) => self.repeat(found.iter().cloned(), visit),
            None => self.repeat(items.items().map_err(|error| error.at(source.offset))?, visit),
        }
    }
}
