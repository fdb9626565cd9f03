//! Sliding and tumbling windows.

use super::Evaluator;
use super::clauses::{Flow, Sink};
use crate::syntax::{Edge, Expr, Window};
use crate::{Result, Value};

impl Evaluator {
    pub(super) fn windows(
        &mut self,
        window: &Window,
        source: &Expr,
        start: &Expr,
        end: Option<&Expr>,
        sink: Sink,
    ) -> Result<Flow> {
        let items = self.eval(source)?;
        let items = self.meter.list(&items).map_err(|error| error.at(source.offset))?;
        let size = end.and_then(|end| window.size(end));
        // Where the next tumbling window may start.
        let mut free = 0;
        self.repeat(0..items.len(), |this, first| {
            if first < free || !this.holds_at(&window.start, &items, first, start)? {
                return Ok(Flow::Continue(()));
            }
            let closed_at = match (end, size) {
                (_, Some(size)) => Some(first + size - 1).filter(|last| *last < items.len()),
                (Some(end), _) => this.find(&window.end, &items, first, end)?,
                _ if window.sliding => None,
                _ => this.find(&window.start, &items, first + 1, start)?.map(|next| next - 1),
            };
            let last = closed_at.unwrap_or(items.len() - 1);
            free = if window.sliding { 0 } else { last + 1 };
            if closed_at.is_none() && window.only_closed {
                return Ok(Flow::Continue(()));
            }
            this.place(&window.start, &items, first);
            this.place(&window.end, &items, last);
            this.meter.step(last - first)?;
            this.slots[window.items] = items[first..=last].to_vec().into();
            sink(this)
        })
    }

    /// The first position from `from` on where `condition` holds.
    fn find(&mut self, edge: &Edge, items: &[Value], from: usize, condition: &Expr) -> Result<Option<usize>> {
        for position in from..items.len() {
            if self.holds_at(edge, items, position, condition)? {
                return Ok(Some(position));
            }
        }
        Ok(None)
    }

    fn holds_at(&mut self, edge: &Edge, items: &[Value], position: usize, condition: &Expr) -> Result<bool> {
        self.place(edge, items, position);
        self.meter.step(1).and_then(|()| self.test(condition))
    }

    fn place(&mut self, edge: &Edge, items: &[Value], position: usize) {
        let neighbours = [
            (edge.previous, position.wrapping_sub(1)),
            (edge.item, position),
            (edge.following, position + 1),
        ];
        for (slot, position) in neighbours {
            if let Some(slot) = slot {
                self.slots[slot] = items.get(position).cloned().unwrap_or_default();
            }
        }
        if let Some(slot) = edge.position {
            self.slots[slot] = position.into();
        }
    }
}
