//! Rewrites functions of tables as the queries that they equal, so that only queries need lowering.

use weir_comprehension::Value;
use weir_comprehension::syntax::{Clause, ClauseKind, Expr, Form, Op, Slot, Target};

use super::Lowering;
use super::joins::Hint;

/// A longer range is worth a plan.
const LONG_RANGE: usize = 16_384;

fn each(slot: Slot, source: Expr) -> Clause {
    Clause::new(ClauseKind::For(Target::Variable(slot)), vec![source])
}

impl Lowering {
    /// Whether it reads a table, or something else that a plan does better than the evaluator.
    pub(super) fn is_relational(&self, expr: &Expr) -> bool {
        let is_long = |clause: &Clause| {
            let iterates = matches!(clause.kind, ClauseKind::For(_) | ClauseKind::Window(_));
            iterates
                && matches!(clause.args[0].as_constant(), Some(Value::Range(range)) if range.length() >= LONG_RANGE)
        };
        expr.any(&|node| match &node.op {
            Op::Variable(slot) => self.tables.contains_key(slot),
            Op::Query(query) => query.clauses.iter().any(is_long),
            _ => Hint::of(node).is_some(),
        })
    }

    /// Whether it is certainly a list or a set, and worth a plan.
    pub(super) fn is_relation(&self, expr: &Expr) -> bool {
        match &expr.op {
            Op::Query(query) => query.form != Form::Map && self.is_relational(expr),
            Op::Slice | Op::Path { .. } => self.is_relation(&expr.args[0]),
            _ if let Some(("outer", [rows])) = expr.as_call() => self.is_relation(rows),
            _ => expr.as_variable().is_some_and(|slot| self.tables.contains_key(&slot)),
        }
    }

    pub(super) fn simplify(&mut self, expr: &mut Expr) {
        expr.children_mut().for_each(|child| self.simplify(child));
        let offset = expr.offset;
        if matches!(expr.as_call(), Some(("range", _)))
            && expr.free().is_empty()
            && let Ok(range) = self.fold(expr)
        {
            *expr = Expr::constant(range, offset);
        }
        // The first items of a query are a LIMIT.
        if let (Op::Index, [rows, index]) = (&expr.op, &expr.args[..])
            && let Some(Value::Int(index @ 0..)) = index.as_constant()
            && self.is_relation(rows)
        {
            let bounds = [Value::None, Value::Int(index.saturating_add(1)), Value::None]
                .map(|bound| Expr::constant(bound, offset));
            expr.args[0] =
                Expr::new(Op::Slice, [expr.args[0].take()].into_iter().chain(bounds).collect(), offset);
        }
        if let (Op::Call(keywords), [function, rows, rest @ ..]) = (&expr.op, &expr.args[..])
            && let Some(function) = function.as_builtin()
            && rest.len() == keywords.len()
            && self.is_relation(rows)
        {
            let named = |name: &str| keywords.iter().position(|known| known == name).map(|at| &rest[at]);
            if let Some(query) =
                self.as_query(function.name, rows, named("key"), named("reverse"), rest.len())
            {
                *expr = Expr { offset, ..query };
            }
        }
    }

    fn as_query(
        &mut self,
        function: &str,
        rows: &Expr,
        key: Option<&Expr>,
        reverse: Option<&Expr>,
        options: usize,
    ) -> Option<Expr> {
        let (offset, mut slot) = (rows.offset, self.new_slot("item"));
        let (mut form, mut result, mut clauses) = (Form::List, None, Vec::new());
        match (function, options) {
            ("list" | "iter" | "wrap_df", 0) => {}
            ("set" | "frozenset", 0) => form = Form::Set,
            ("enumerate", 0) => {
                let position = self.new_slot("position");
                let pair = [position, slot].map(|slot| Expr::variable(slot, offset));
                result = Some(Expr::new(Op::Tuple { names: None, aliased: false }, pair.into(), offset));
                clauses.push(Clause::new(ClauseKind::Count(position), Vec::new()));
            }
            ("sorted", _) if options == key.iter().chain(&reverse).count() => {
                let descending =
                    reverse.map_or(Some(false), |reverse| Some(reverse.as_constant()?.is_true()))?;
                let key = match key.map(|key| (&key.op, &key.args[..])) {
                    None => Expr::variable(slot, offset),
                    Some((Op::Lambda(parameters), [body])) if parameters.len() == 1 => {
                        slot = parameters[0];
                        body.clone()
                    }
                    Some(_) => return None,
                };
                clauses.push(Clause::new(
                    ClauseKind::Order { descending: vec![descending], carried: vec![slot] },
                    vec![key],
                ));
            }
            _ => return None,
        }
        clauses.insert(0, each(slot, rows.clone()));
        Some(Expr::query(form, vec![result.unwrap_or_else(|| Expr::variable(slot, offset))], clauses, offset))
    }

    /// `[item for item in rows]`.
    pub(super) fn items_of(&mut self, rows: &Expr) -> Expr {
        let item = self.new_slot("item");
        Expr::query(
            Form::List,
            vec![Expr::variable(item, rows.offset)],
            vec![each(item, rows.clone())],
            rows.offset,
        )
    }
}

/// Puts `value` in the place of each use of a variable.
pub(super) fn substitute(expr: &mut Expr, slot: Slot, value: &Expr) {
    if expr.as_variable() == Some(slot) {
        *expr = value.clone();
    } else {
        expr.children_mut().for_each(|child| substitute(child, slot, value));
    }
}
