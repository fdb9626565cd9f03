//! `group by`. The other variables become lists that are not built: see [`super::collections`].

use std::rc::Rc;

use datafusion::functions_aggregate::expr_fn::{count, min};
use datafusion::logical_expr::{Expr, lit};
use weir_comprehension::Type;
use weir_comprehension::syntax::{self as ast, Slot};

use super::collections::Many;
use super::faults::Faults;
use super::joins::split_key;
use super::relation::{Site, SiteKind, Stream};
use super::shape::{Column, Shape};
use super::{Lower, Lowering, OrUnsupported, require};
use crate::comprehension::runtime::Layout;

impl Lowering {
    pub(super) fn group(&mut self, by: &[ast::Expr], keys: &[Slot], carried: &[Slot]) -> Lower<()> {
        let (shapes, key_faults) =
            self.for_each_row(|this| by.iter().map(|key| this.value(key)).collect::<Lower<Vec<_>>>())?;
        let (site, shapes) = self.group_by(&shapes, by[0].offset)?;
        // A later condition must not rule out a group whose numbers a faulty row is a part of.
        let faults = self.stream.faults.clone();
        for slot in carried {
            let (item, _) = self.variables.get(slot).cloned().or_unsupported()?;
            self.assign(*slot, Shape::Many(Many::of(site.clone(), item).into()), faults.clone());
        }
        for (slot, key) in keys.iter().zip(shapes) {
            self.assign(*slot, key, if key_faults.is_empty() { Faults::default() } else { faults.clone() });
        }
        Ok(())
    }

    /// Gives what the keys are after the grouping.
    pub(super) fn group_by(&mut self, keys: &[Shape], offset: usize) -> Lower<(Rc<Site>, Vec<Shape>)> {
        let mut by = Vec::new();
        let (shapes, _) = self.for_each_row(|this| {
            keys.iter().map(|key| this.group_key(key, &mut by, offset)).collect::<Lower<Vec<_>>>()
        })?;
        let correlations = self.correlate(&mut by)?;
        // Groups are in the order of their first rows.
        let first = match &self.stream.order[..] {
            _ if !self.stream.sorted => None,
            [key] if key.asc => Some(key.expr.clone()),
            _ => Some(self.number_rows()?),
        };
        let (has_keys, has_ties) = (!by.is_empty(), self.stream.has_ties || first.is_none());
        let (site, faults) = self.aggregate_rows(by)?;
        let order = Vec::from_iter(first.map(|first| site.add(None, min(first)).sort(true, false)));
        self.stream = Stream {
            parts: vec![site.part()],
            faults,
            sorted: !order.is_empty(),
            order,
            has_ties,
            grouped: true,
            correlations,
            ..Stream::default()
        };
        if !has_keys {
            self.filter(site.add(None, count(lit(1i64))).gt(lit(0i64)))?;
        }
        let shapes = shapes.iter().map(|key| after_grouping(key, &site)).collect::<Lower<_>>()?;
        Ok((site, shapes))
    }

    /// Takes the stream's rows into a site, and gives what its groups may raise.
    pub(super) fn aggregate_rows(&mut self, by: Vec<Expr>) -> Lower<(Rc<Site>, Faults)> {
        self.join_all();
        let number = std::mem::take(&mut self.stream.faults).number();
        require(
            number
                .iter()
                .chain(self.stream.order.iter().map(|key| &key.expr))
                .all(|expr| self.stream.computes(expr)),
        )?;
        let site = Site::new(self.new_column("group"), std::mem::take(&mut self.stream), SiteKind::Group(by));
        let faults = number.map(|number| Faults::numbered(site.add(None, min(number))));
        Ok((site, faults.unwrap_or_default()))
    }

    /// A nested query is grouped for each outer row by also grouping it by what ties it to that row.
    pub(super) fn correlate(&mut self, by: &mut Vec<Expr>) -> Lower<Vec<Expr>> {
        let mut conditions = Vec::new();
        for condition in std::mem::take(&mut self.stream.correlations) {
            let (inner, outer) = split_key(&condition, &self.stream).or_unsupported()?;
            conditions.push(self.key_column(inner, by)?.eq(outer));
        }
        Ok(conditions)
    }

    /// A key has the same name before and after the grouping, so that an aggregate's argument can read it too.
    fn key_column(&mut self, expr: Expr, by: &mut Vec<Expr>) -> Lower<Expr> {
        require(self.stream.computes(&expr))?;
        let key = if expr.try_as_col().is_some() { expr } else { self.compute("key", expr)? };
        by.extend(Some(key.clone()).filter(|key| !by.contains(key)));
        Ok(key)
    }

    fn group_key(&mut self, key: &Shape, by: &mut Vec<Expr>, offset: usize) -> Lower<Shape> {
        match key {
            Shape::Constant(_) => Ok(key.clone()),
            Shape::Record(record) if record.present.is_none() => {
                record.map(|field| self.group_key(field, by, offset)).map(Shape::Record)
            }
            Shape::Column(column) if column.is_ordered() => Ok(Column {
                nullable: self.is_nullable(column),
                expr: self.key_column(column.expr.clone(), by)?,
                ..column.clone()
            }
            .into()),
            _ => {
                let variable = self.named("key", key.clone(), offset);
                let bytes = self.convert(&variable, Layout::Key)?;
                self.key_column(bytes.expr, by)?;
                match key {
                    Shape::Column(column) if column.is_packed() => Ok(key.clone()),
                    _ => self.evaluate_as(&variable, Type::Any, Layout::Plan).map(Shape::Column),
                }
            }
        }
    }
}

/// Equal dynamic keys may differ, as 1 and 1.0 do, and one of them stands for its group.
fn after_grouping(key: &Shape, site: &Site) -> Lower<Shape> {
    Ok(match key {
        Shape::Record(record) => Shape::Record(record.map(|field| after_grouping(field, site))?),
        Shape::Column(column) if column.known == Type::Any => {
            Column { expr: site.add(None, min(column.expr.clone())), ..column.clone() }.into()
        }
        other => other.clone(),
    })
}
