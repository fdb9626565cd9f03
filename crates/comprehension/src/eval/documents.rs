//! Paths and patterns, over dicts, rows, JSON texts and XML.

use super::clauses::{Flow, Sink};
use super::{Evaluator, Meter};
use crate::error::raise;
use crate::syntax::{Expr, Member, Pattern};
use crate::value::{Demand, Str};
use crate::{Result, Value};

/// About how much larger than its text a document is once it is read.
pub(super) const GROWTH: usize = 8;

/// `json.loads`. A NULL in a JSON column is None.
pub(crate) fn parse(text: &Value, demand: &Demand, meter: &mut Meter) -> Result<Value> {
    match text {
        Value::None => Ok(Value::None),
        Value::Str(text) => meter.expect(text.len() * GROWTH).and_then(|()| Value::from_json(text, demand)),
        other => Err(raise!(Type, "JSON is read from text, not {}", other.described())),
    }
}

struct Step {
    /// `None` is any.
    label: Option<Str>,
    descendants: bool,
    found: Vec<Value>,
}

impl Step {
    /// A text is read as a document where a step starts from it, and not where a step only passes it.
    fn start(&mut self, source: &Value) {
        match source {
            Value::List(items) | Value::Tuple(items, None) => items.iter().for_each(|item| self.start(item)),
            Value::Set(items) => items.iter().for_each(|item| self.start(item)),
            Value::Str(_) => source.document(&Demand::All).iter().for_each(|document| self.search(document)),
            _ => self.search(source),
        }
    }

    fn search(&mut self, value: &Value) {
        match (value, &self.label) {
            (Value::List(items) | Value::Tuple(items, None), _) => {
                items.iter().for_each(|item| self.search(item))
            }
            (Value::Element(element), _) => {
                for child in &element.children {
                    self.pass(if let Value::Element(child) = child { Some(&child.tag) } else { None }, child);
                }
            }
            (_, Some(label)) if !self.descendants => self.found.extend(value.member(label).cloned()),
            (Value::Dict(entries), _) => {
                entries.iter().for_each(|(key, value)| {
                    self.pass(if let Value::Str(key) = key { Some(key) } else { None }, value)
                });
            }
            (Value::Tuple(items, Some(names)), _) => {
                let present =
                    names.iter().zip(items.iter()).filter(|(_, item)| !(item.is_none() && names.is_row()));
                present.for_each(|(name, item)| self.pass(Some(name), item));
            }
            _ => {}
        }
    }

    fn pass(&mut self, key: Option<&Str>, value: &Value) {
        if self.label.is_none() || self.label.as_ref() == key {
            self.found.push(value.clone());
        }
        if self.descendants {
            self.search(value);
        }
    }
}

/// The outermost values that have `label`, each followed by those within it.
pub(super) fn with_nested(outermost: Vec<Value>, label: &Str) -> Vec<Value> {
    if !outermost.iter().any(|value| matches!(value, Value::List(_) | Value::Dict(_))) {
        return outermost;
    }
    let mut step = Step { label: Some(label.clone()), descendants: true, found: Vec::new() };
    outermost.iter().for_each(|value| step.pass(Some(label), value));
    step.found
}

impl Evaluator {
    pub(super) fn path(&mut self, source: &Expr, label: Option<&Expr>, descendants: bool) -> Result<Value> {
        let source = self.eval(source)?;
        let label = match label.map(|label| self.eval(label)).transpose()? {
            None => None,
            Some(Value::Str(label)) => Some(label),
            Some(other) => {
                return Err(raise!(Type, "a path's label is text or _, not {}", other.described()));
            }
        };
        let mut step = Step { label, descendants, found: Vec::new() };
        step.start(&source);
        Ok(step.found.into())
    }

    /// An object, or the text of one, counts as a list of itself.
    pub(super) fn matches(&mut self, pattern: &Pattern, source: &Expr, sink: Sink) -> Result<Flow> {
        let value = self.eval(source)?;
        let value = value.document(&pattern.demand).unwrap_or(value);
        let mut visit = |this: &mut Self, item: Value| {
            if this.fits(pattern, &item) { sink(this) } else { Ok(Flow::Continue(())) }
        };
        match value {
            Value::Dict(_) | Value::Tuple(_, Some(_)) => visit(self, value),
            Value::None | Value::Str(_) => Ok(Flow::Continue(())),
            _ => self.repeat(value.items().map_err(|error| error.at(source.offset))?, visit),
        }
    }

    /// Binds the pattern's variables as it goes.
    fn fits(&mut self, pattern: &Pattern, value: &Value) -> bool {
        let size = match value {
            Value::Str(_) => {
                return value.document(&pattern.demand).is_some_and(|document| self.fits(pattern, &document));
            }
            Value::Dict(entries) => entries.len(),
            Value::Tuple(items, Some(names)) => {
                items.iter().filter(|item| !(item.is_none() && names.is_row())).count()
            }
            _ => return false,
        };
        let fits = pattern.members.iter().all(|(key, member)| match member {
            Member::Null => value.field(key).is_some_and(Value::is_none),
            Member::Bind(slot) => value.member(key).map(|found| self.slots[*slot] = found.clone()).is_some(),
            Member::Object(inner) => value.member(key).is_some_and(|found| self.fits(inner, found)),
        });
        if let Some(slot) = pattern.whole {
            self.slots[slot] = value.clone();
        }
        let named = || pattern.members.iter().filter(|(key, _)| value.member(key).is_some()).count();
        fits && (!pattern.exact || size <= named())
    }
}
