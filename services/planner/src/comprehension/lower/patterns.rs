//! Patterns and paths over rows and structs, whose fields are known. In those, NULL stands for a missing key.

use datafusion::logical_expr::{Expr, lit};
use weir_comprehension::syntax::{self as ast, Clause, ClauseKind, Member, Op, Pattern, Target};
use weir_comprehension::value::Str;
use weir_comprehension::{Type, Value};

use super::clauses::Pending;
use super::faults::Faults;
use super::shape::{Column, Record, Shape};
use super::{Lower, Lowering, OrUnsupported, Stop, require};
use crate::comprehension::runtime::Layout;

/// Every chain of fields that leads to one named `label`. `None` if a dynamic value could hold more.
fn ways_to(label: &Str, known: &Type) -> Option<Vec<Vec<Str>>> {
    let Some(names) = known.names() else {
        let is_list = matches!(known, Type::List(_));
        return if is_list { ways_to(label, &known.item()) } else { known.is_scalar().then(Vec::new) };
    };
    let mut ways = Vec::new();
    for (name, part) in names.iter().zip(known.parts()) {
        let deeper = (name == label).then(Vec::new).into_iter().chain(ways_to(label, part)?);
        ways.extend(deeper.map(|way| [vec![name.clone()], way].concat()));
    }
    Some(ways)
}

impl Lowering {
    pub(super) fn matches(
        &mut self,
        pattern: &Pattern,
        source: &ast::Expr,
        pending: &mut Pending,
    ) -> Lower<()> {
        let offset = source.offset;
        let one = |pattern: &Pattern, item| {
            Clause::new(
                ClauseKind::Match(pattern.clone()),
                vec![ast::Expr::new(Op::List, vec![item], offset)],
            )
        };
        let (Op::List, [item]) = (&source.op, &source.args[..]) else {
            require(
                self.is_relation(source)
                    || matches!(self.type_of(source), Type::List(item) if item.names().is_some()),
            )?;
            let item = self.new_slot("item");
            pending.push_front(one(pattern, ast::Expr::variable(item, offset)));
            pending.push_front(Clause::new(ClauseKind::For(Target::Variable(item)), vec![source.clone()]));
            return Ok(());
        };
        let (item, faults) = self.for_each_row(|this| this.native(item))?;
        let record = item.as_record().filter(|record| record.names.is_some()).or_unsupported()?;
        let (mut conditions, mut nested) = (Vec::from_iter(record.present.clone()), Vec::new());
        for (key, member) in &pattern.members {
            let field = record.field(key).cloned().or_unsupported()?;
            let is_none = self.is_none(&field)?;
            conditions.extend(match member {
                Member::Null => Some(is_none),
                _ => record.is_row().then(|| super::conditions::negated(is_none)),
            });
            match member {
                Member::Bind(slot) => self.assign(*slot, field, faults.clone()),
                Member::Object(inner) => {
                    let slot = self.new_slot(key.clone());
                    self.assign(slot, field, faults.clone());
                    nested.push(one(inner, ast::Expr::variable(slot, offset)));
                }
                Member::Null => {}
            }
        }
        if pattern.exact {
            let names = record.names.as_ref().or_unsupported()?;
            let named: Vec<_> = pattern.members.iter().filter_map(|(key, _)| names.position(key)).collect();
            for (_, other) in record.fields.iter().enumerate().filter(|(index, _)| !named.contains(index)) {
                conditions.push(if record.is_row() { self.is_none(other)? } else { lit(false) });
            }
        }
        conditions.into_iter().try_for_each(|condition| self.filter_unless_faulty(condition, &faults))?;
        if let Some(slot) = pattern.whole {
            self.assign(slot, item, faults);
        }
        nested.into_iter().rev().for_each(|clause| pending.push_front(clause));
        Ok(())
    }

    pub(super) fn filter_unless_faulty(&mut self, condition: Expr, faults: &Faults) -> Lower<()> {
        if condition == lit(true) {
            Ok(())
        } else {
            self.filter(faults.any().into_iter().fold(condition, Expr::or))
        }
    }

    /// Gives each row a row for each thing that the step finds.
    pub(super) fn path(&mut self, from: &ast::Expr, label: &Str, descendants: bool) -> Lower<Shape> {
        let starts_rows = self.is_relation(from) || matches!(from.op, Op::Path { .. });
        let (start, faults) =
            self.catching(|this| if starts_rows { this.iterate(from) } else { this.native(from) })?;
        self.faults.add(faults.clone());
        let ways = if descendants {
            ways_to(label, &start.known()).or_unsupported()?
        } else {
            vec![vec![label.clone()]]
        };
        let [way] = &ways[..] else { return Err(Stop::Unsupported) };
        way.iter().try_fold(start, |found, label| self.child(found, label, from, &faults))
    }

    /// The evaluator takes all of the steps at once for each row of a table, and so reads each document once.
    pub(super) fn path_over_documents(&mut self, path: &ast::Expr) -> Lower<Shape> {
        require(self.is_relation(path))?;
        let mut steps = path.clone();
        let mut start = &mut steps;
        // The steps into a row's own columns are still the plan's.
        while let Op::Path { .. } = start.op {
            if start.offset != path.offset
                && self.type_of(&start.args[0]).item().names().is_some()
                && matches!(start.op, Op::Path { descendants: false })
            {
                break;
            }
            start = &mut start.args[0];
        }
        let (row, faults) = self.catching(|this| this.iterate(start))?;
        let slot = self.new_slot("row");
        self.assign(slot, row, faults);
        *start = ast::Expr::variable(slot, start.offset);
        let found = self.evaluate(&steps, Layout::Plan)?;
        self.unnest(&found.into(), path)
    }

    fn child(&mut self, mut owner: Shape, label: &Str, source: &ast::Expr, faults: &Faults) -> Lower<Shape> {
        while let Shape::Column(list @ Column { known: Type::List(_), .. }) = &owner {
            self.filter_unless_faulty(list.expr.clone().is_not_null(), faults)?;
            owner = self.unnest(&Column { nullable: false, ..list.clone() }.into(), source)?;
        }
        let record: Record = owner.as_record().filter(|record| record.names.is_some()).or_unsupported()?;
        let field = record.field(label).cloned();
        let exists = match &field {
            Some(field) if record.is_row() => super::conditions::negated(self.is_none(field)?),
            found => lit(found.is_some()),
        };
        record
            .present
            .into_iter()
            .chain([exists])
            .try_for_each(|condition| self.filter_unless_faulty(condition, faults))?;
        Ok(field.unwrap_or(Shape::Constant(Value::None)))
    }
}
