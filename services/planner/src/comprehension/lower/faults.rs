//! Errors as data. A lowered expression comes with the conditions under which Python would raise. A filter keeps the
//! rows that meet one, a group passes it on, and only a row that reaches the result raises its error. All of that is
//! ordinary SQL, so it can run in a source, and it costs nothing where no column can be NULL.

use datafusion::common::ScalarValue;
use datafusion::logical_expr::{Case, Expr, lit};
use weir_comprehension::syntax as ast;
use weir_comprehension::{Exception, Type};

use super::shape::Column;
use super::{Lower, Lowering, require};
use crate::comprehension::runtime::Function;

/// Each is a condition, and the number of its error in the context. The first that holds counts.
#[derive(Clone, Default, PartialEq)]
pub(super) struct Faults(Vec<(Expr, Expr)>);

impl Faults {
    /// From a column of numbers that is NULL where all is well.
    pub(super) fn numbered(number: Expr) -> Self {
        Self(vec![(number.clone().is_not_null(), number)])
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn add(&mut self, more: Self) {
        for fault in more.0 {
            if self.0.iter().all(|(condition, _)| *condition != fault.0) {
                self.0.push(fault);
            }
        }
    }

    /// For an expression that is evaluated only where `guard` holds.
    pub(super) fn only_if(self, guard: &Expr) -> Self {
        Self(self.0.into_iter().map(|(condition, number)| (guard.clone().and(condition), number)).collect())
    }

    pub(super) fn conditions(&self) -> impl Iterator<Item = &Expr> {
        self.0.iter().map(|(condition, _)| condition)
    }

    pub(super) fn any(&self) -> Option<Expr> {
        self.conditions().cloned().reduce(Expr::or)
    }

    pub(super) fn number(&self) -> Option<Expr> {
        match &self.0[..] {
            [] => None,
            [(Expr::IsNotNull(tested), number)] if **tested == *number => Some(number.clone()),
            all => Some(Expr::Case(Case::new(
                None,
                all.iter().cloned().map(|(c, n)| (c.into(), n.into())).collect(),
                None,
            ))),
        }
    }
}

impl Lowering {
    /// Keeps what `work` may raise apart.
    pub(super) fn catching<T>(&mut self, work: impl FnOnce(&mut Self) -> Lower<T>) -> Lower<(T, Faults)> {
        let outer = std::mem::take(&mut self.faults);
        let outcome = work(self);
        let faults = std::mem::replace(&mut self.faults, outer);
        Ok((outcome?, faults))
    }

    /// For a clause: its faults stay with the rows.
    pub(super) fn for_each_row<T>(&mut self, work: impl FnOnce(&mut Self) -> Lower<T>) -> Lower<(T, Faults)> {
        let (outcome, faults) = self.catching(work)?;
        self.stream.faults.add(faults.clone());
        Ok((outcome, faults))
    }

    /// For an expression that is evaluated only where `guard` holds.
    pub(super) fn guarded<T>(&mut self, guard: &Expr, work: impl FnOnce(&mut Self) -> Lower<T>) -> Lower<T> {
        let known = self.stream.not_null.len();
        self.stream.learn(guard);
        let (outcome, faults) = self.catching(work)?;
        self.stream.not_null.truncate(known);
        self.faults.add(faults.only_if(guard));
        Ok(outcome)
    }

    pub(super) fn raise_if(&mut self, condition: Expr, error: weir_comprehension::Error) {
        self.faults.add(Faults(vec![(condition, lit(ScalarValue::Int32(Some(self.context.number(error)))))]));
    }

    pub(super) fn is_nullable(&self, column: &Column) -> bool {
        column.nullable && !self.stream.not_null.contains(&column.expr)
    }

    /// An operand that must not be None. `user` says what needs it, as in "+ does not apply to".
    pub(super) fn present(
        &mut self,
        column: Column,
        source: &ast::Expr,
        exception: Exception,
        user: &str,
    ) -> Lower<Column> {
        require(column.known != Type::None)?;
        if self.is_nullable(&column) {
            let text = self.text(source);
            let error =
                exception.error(format!("{user} None, which is the value of {text}")).at(source.offset);
            self.raise_if(
                column.expr.clone().is_null(),
                error.with_hint(format!("test for it first, with {text} is not None")),
            );
        }
        Ok(Column { nullable: false, ..column })
    }

    /// Raises `faults` here, before an operator whose result a faulty row would change for the other rows.
    pub(super) fn settle(&mut self, faults: Faults) -> Lower<()> {
        let Some(number) = faults.number() else { return Ok(()) };
        require(!self.trying)?;
        let number = self.compute("fault", Function::Hold.call(vec![number]))?;
        self.filter(Function::Raise(self.context.clone()).call(vec![number]))
    }

    pub(super) fn settle_rows(&mut self) -> Lower<()> {
        require(self.stream.correlations.is_empty())?;
        self.join_all();
        let faults = std::mem::take(&mut self.stream.faults);
        self.settle(faults)
    }
}
