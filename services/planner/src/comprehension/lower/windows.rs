//! Windows of a fixed size, and the rows' numbers.

use std::rc::Rc;

use datafusion::logical_expr::{Expr, lit};
use weir_comprehension::Type;
use weir_comprehension::syntax::{self as ast, Window};

use super::collections::Many;
use super::faults::Faults;
use super::relation::{Site, SiteKind};
use super::shape::{Column, Record, Shape};
use super::{Lower, Lowering, OrUnsupported, require};
use crate::comprehension::runtime::{Call, Frame};

impl Lowering {
    /// Gives each row its position, which is the order from here on.
    pub(super) fn number_rows(&mut self) -> Lower<Expr> {
        Ok(self.frame(Frame { size: 1, step: 1, only_closed: false })?.1)
    }

    fn frame(&mut self, frame: Frame) -> Lower<(Rc<Site>, Expr)> {
        require(self.stream.order.iter().all(|key| self.stream.computes(&key.expr)))?;
        self.join_all();
        let site = Site::new(self.new_column("window"), self.stream.clone(), SiteKind::Window(frame));
        let position = site.add(Some(Call::Position), lit(1i64));
        self.stream.parts = vec![site.part()];
        (self.stream.order, self.stream.sorted, self.stream.has_ties) =
            (vec![position.clone().sort(true, false)], true, false);
        Ok((site, position))
    }

    pub(super) fn windows(
        &mut self,
        window: &Window,
        source: &ast::Expr,
        start: &ast::Expr,
        end: &ast::Expr,
    ) -> Lower<()> {
        let size = window.size(end).or_unsupported()?;
        let always = start.as_constant().is_some_and(|start| start.is_true());
        require(self.stream.parts.is_empty() && (window.sliding || always))?;
        let (item, _) = self.for_each_row(|this| this.iterate(source))?;
        require(item.exprs().iter().all(|expr| self.stream.computes(expr)))?;
        self.settle_rows()?;
        let step = if window.sliding { 1 } else { size };
        let (site, first) = self.frame(Frame { size, step, only_closed: window.only_closed })?;
        let last = first.clone() + site.add(Some(Call::Length), lit(1i64)) - lit(1i64);
        let neighbours = [
            (window.start.previous, Call::FromStart(-1)),
            (window.start.following, Call::FromStart(1)),
            (window.end.item, Call::FromEnd(0)),
            (window.end.previous, Call::FromEnd(-1)),
            (window.end.following, Call::FromEnd(1)),
        ];
        let mut variables = vec![
            (window.start.item, item.clone()),
            (window.start.position, Column::new(first, Type::Int).into()),
            (window.end.position, Column::new(last, Type::Int).into()),
            (Some(window.items), Shape::Many(Many::of(site.clone(), item.clone()).into())),
        ];
        for (slot, call) in neighbours.into_iter().filter(|(slot, _)| slot.is_some()) {
            let (shifted, faults) =
                self.catching(|this| this.shifted(&item, &site, call, call != Call::FromEnd(0)))?;
            require(faults.is_empty()).map(|()| variables.push((slot, shifted)))?;
        }
        for (slot, shape) in variables {
            slot.into_iter().for_each(|slot| self.assign(slot, shape.clone(), Faults::default()));
        }
        if always { Ok(()) } else { self.condition(start) }
    }

    /// `item` as another row of the window has it.
    fn shifted(&mut self, item: &Shape, site: &Site, call: Call, may_be_missing: bool) -> Lower<Shape> {
        let Shape::Record(record) = item else {
            let column = self.pack(item)?;
            require(site.rows.borrow().computes(&column.expr))?;
            return Ok(Column {
                expr: site.add(Some(call), column.expr),
                nullable: column.nullable || may_be_missing,
                ..column
            }
            .into());
        };
        let present = record.present.clone().or(may_be_missing.then(|| lit(true)));
        let present = present.map(|present| site.add(Some(call), present).is_true());
        Ok(Shape::Record(Record { present, ..record.map(|field| self.shifted(field, site, call, false))? }))
    }
}
