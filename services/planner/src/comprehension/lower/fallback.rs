//! Hands an expression, or some clauses, to the evaluator. The plan still computes what it can for it: the fields that
//! it reads, its aggregates and its nested queries.

use std::collections::BTreeSet;

use datafusion::logical_expr::{Expr, ScalarUDF, lit};
use weir_comprehension::syntax::{self as ast, Clause, ClauseKind, Form, Op, Slot, Target};
use weir_comprehension::value::{Names, Str};
use weir_comprehension::{Evaluator, Inference, Prepared, Type, Value};
use weir_core::planner::Evaluated;

use super::clauses::Pending;
use super::faults::Faults;
use super::shape::{Column, Shape};
use super::{Lower, Lowering, OrUnsupported, Stop};
use crate::comprehension::runtime::{Argument, Evaluate, Function, Layout};

/// A variable that the plan computes for the evaluator.
struct Input {
    slot: Slot,
    column: Column,
    faults: Faults,
}

/// A variable, or a chain of its fields.
fn is_access(expr: &ast::Expr) -> bool {
    match (&expr.op, &expr.args[..]) {
        (Op::Variable(_), _) => true,
        (Op::Attribute(_), [owner]) => is_access(owner),
        (Op::Index, [owner, key]) => key.as_constant().is_some() && is_access(owner),
        _ => false,
    }
}

/// Whether each of its items is written as a tuple or a dict, and so is not None.
fn yields_records(source: &ast::Expr) -> bool {
    match (&source.op, source.args.first(), source.args.get(1)) {
        (Op::Query(_), Some(result), None) => matches!(result.op, Op::Tuple { .. } | Op::Dict),
        (Op::Slice, Some(rows), _) => yields_records(rows),
        (Op::Call(_), Some(function), Some(rows)) => {
            function
                .as_builtin()
                .is_some_and(|function| ["sorted", "list", "reversed"].contains(&function.name))
                && yields_records(rows)
        }
        _ => false,
    }
}

impl Lowering {
    pub(super) fn is_constant(&self, expr: &ast::Expr) -> bool {
        let is_constant = |slot: &Slot| matches!(self.variables.get(slot), Some((Shape::Constant(_), faults)) if faults.is_empty());
        expr.as_constant().is_some() || (expr.free().iter().all(is_constant) && !self.is_relational(expr))
    }

    /// The value of a constant expression.
    pub(super) fn fold(&self, expr: &ast::Expr) -> weir_comprehension::Result<Value> {
        if let Some(value) = expr.as_constant() {
            return Ok(value.clone());
        }
        let prepared = Prepared::new(expr.clone(), self.names.len(), None);
        let mut evaluator = Evaluator::new(&prepared, self.context.clone());
        for slot in expr.free() {
            if let Some((Shape::Constant(value), _)) = self.variables.get(&slot) {
                evaluator.set(slot, value.clone());
            }
        }
        let value = evaluator.evaluate(&prepared)?;
        // A lambda belongs to the evaluator that made it.
        if expr.any(&|node| matches!(node.op, Op::Lambda(_))) {
            value.pack(&mut Vec::new()).map_err(|error| error.at(expr.offset))?;
        }
        Ok(value)
    }

    /// A constant's error is raised only in the rows that reach it, which the evaluator sees to.
    pub(super) fn unless_limit<T>(&self, error: weir_comprehension::Error) -> Lower<T> {
        Err(if error.0.exception.is_bad_data() { Stop::Unsupported } else { self.fail(error) })
    }

    pub(super) fn evaluate(&mut self, expr: &ast::Expr, layout: Layout) -> Lower<Column> {
        let evaluated = Evaluated { expression: self.text(expr), span: self.context.span(expr.offset) };
        let column = self.convert(expr, layout)?;
        if !self.evaluated.contains(&evaluated) {
            self.evaluated.push(evaluated);
        }
        Ok(column)
    }

    /// The same, for a change of layout that the query does not ask for in so many words.
    pub(super) fn convert(&mut self, expr: &ast::Expr, layout: Layout) -> Lower<Column> {
        self.call_evaluator(expr, None, layout)
    }

    pub(super) fn evaluate_as(&mut self, expr: &ast::Expr, known: Type, layout: Layout) -> Lower<Column> {
        self.call_evaluator(expr, Some(known), layout)
    }

    fn call_evaluator(&mut self, expr: &ast::Expr, known: Option<Type>, layout: Layout) -> Lower<Column> {
        let (mut body, mut inputs, bound) = (expr.clone(), Vec::new(), expr.bound());
        if is_access(expr) {
            self.hoist(&mut body, &bound, &mut inputs)
        } else {
            self.hoist_parts(&mut body, &bound, &mut inputs)
        }?;
        let (mut types, mut arguments, mut columns) =
            (Inference(vec![Type::Any; self.names.len()]), Vec::new(), Vec::new());
        for Input { slot, column, faults } in inputs {
            let exprs: Vec<Expr> = [column.expr].into_iter().chain(faults.number()).collect();
            let fixed = exprs.iter().all(|expr| !expr.any_column_refs());
            types.0[slot] = column.known.clone();
            arguments.push(Argument { slot, known: column.known, has_faults: !faults.is_empty(), fixed });
            columns.extend(exprs);
        }
        columns.extend(columns.is_empty().then(|| lit(true)));
        let known = known.unwrap_or_else(|| types.of(&body));
        let varying =
            arguments.iter().filter(|argument| !argument.fixed).map(|argument| argument.slot).collect();
        let prepared = Prepared::new(body, self.names.len(), Some(&varying));
        let function =
            Evaluate::new(&self.text(expr), prepared, arguments, known.clone(), layout, self.context.clone());
        let outcome = self.compute("evaluated", ScalarUDF::new_from_impl(function).call(columns))?;
        self.faults.add(Faults::numbered(Function::Fault.call(vec![outcome.clone()])));
        let never_none = matches!(
            expr.op,
            Op::Query(_)
                | Op::List
                | Op::Tuple { .. }
                | Op::Dict
                | Op::Path { .. }
                | Op::Compare(_)
                | Op::Not
                | Op::Binary(_)
        );
        let gives_value = expr.as_call().is_some_and(|(name, _)| {
            ["int", "float", "str", "len", "bool", "round", "list", "sorted"].contains(&name)
        });
        Ok(Column { expr: Function::Value.call(vec![outcome]), known, nullable: !never_none && !gives_value })
    }

    /// Puts a variable in the place of each part that the plan computes.
    fn hoist(&mut self, expr: &mut ast::Expr, bound: &BTreeSet<Slot>, inputs: &mut Vec<Input>) -> Lower<()> {
        if matches!(expr.op, Op::Constant(_)) {
            return Ok(());
        }
        if (is_access(expr) || self.reads_many(expr)) && expr.free().is_disjoint(bound) {
            let lowered = self.attempt(|this| {
                this.catching(|this| match this.native(expr)? {
                    constant @ Shape::Constant(_) => Ok(constant),
                    other => this.pack(&other).map(Shape::Column),
                })
            })?;
            match lowered {
                Some((Shape::Constant(value), faults)) if faults.is_empty() => {
                    *expr = ast::Expr::constant(value, expr.offset)
                }
                Some((shape, faults)) => {
                    *expr = self.pack(&shape).map(|column| self.input(expr, column, faults, inputs))?
                }
                None if expr.as_variable().is_some() => return Err(Stop::Unsupported),
                None => return self.hoist_parts(expr, bound, inputs),
            }
            return Ok(());
        }
        self.hoist_parts(expr, bound, inputs)
    }

    fn hoist_parts(
        &mut self,
        expr: &mut ast::Expr,
        bound: &BTreeSet<Slot>,
        inputs: &mut Vec<Input>,
    ) -> Lower<()> {
        self.narrow_tables(expr);
        let trying = self.trying;
        self.trying |= matches!(expr.op, Op::Try);
        let outcome = expr.children_mut().try_for_each(|child| self.hoist(child, bound, inputs));
        self.trying = trying;
        outcome
    }

    fn input(
        &mut self,
        source: &ast::Expr,
        mut column: Column,
        faults: Faults,
        inputs: &mut Vec<Input>,
    ) -> ast::Expr {
        // A document goes in as text, so that the evaluator can read just the parts that it needs.
        let is_json = column.known == Type::Json;
        if is_json {
            column.known = Type::Str;
        }
        let slot = inputs
            .iter()
            .find(|input| input.column == column && input.faults == faults)
            .map(|input| input.slot);
        let slot = slot.unwrap_or_else(|| {
            let slot = self.new_slot(self.text(source));
            inputs.push(Input { slot, column, faults });
            slot
        });
        let variable = ast::Expr::variable(slot, source.offset);
        if is_json { ast::Expr::call("json.loads", vec![variable], source.offset) } else { variable }
    }

    /// Where the evaluator goes through a table itself, it gets only the columns that it names.
    fn narrow_tables(&mut self, expr: &mut ast::Expr) {
        let Op::Query(query) = &expr.op else { return };
        let mut narrowed = Vec::new();
        for (index, clause) in query.clauses.iter().enumerate() {
            let (ClauseKind::For(Target::Variable(row)), [source]) = (&clause.kind, &clause.args[..]) else {
                continue;
            };
            if !source.as_variable().is_some_and(|slot| self.tables.contains_key(&slot)) {
                continue;
            }
            let (known, mut uses, mut fields) = (self.type_of(source).item(), 0, Vec::<Str>::new());
            expr.visit(&mut |node| {
                uses += usize::from(node.as_variable() == Some(*row));
                let name = match (&node.op, &node.args[..]) {
                    (Op::Attribute(name), [owner]) if owner.as_variable() == Some(*row) => Some(name),
                    (Op::Index, [owner, key]) if owner.as_variable() == Some(*row) => key.as_text(),
                    _ => None,
                };
                fields.extend(name.filter(|name| known.field(name).is_some()).cloned());
            });
            if uses == fields.len() && uses > 0 {
                fields.sort();
                fields.dedup();
                let (item, offset) = (self.new_slot("row"), source.offset);
                let read = |name: &Str| {
                    ast::Expr::new(
                        Op::Attribute(name.clone()),
                        vec![ast::Expr::variable(item, offset)],
                        offset,
                    )
                };
                let args = fields.iter().map(read).collect();
                let result = ast::Expr::new(
                    Op::Tuple { names: Some(Names::of_row(fields)), aliased: true },
                    args,
                    offset,
                );
                let each = Clause::new(ClauseKind::For(Target::Variable(item)), vec![source.clone()]);
                narrowed.push((index, ast::Expr::query(Form::List, vec![result], vec![each], offset)));
            }
        }
        if let (Op::Query(query), true) = (&mut expr.op, self.step(1).is_ok()) {
            narrowed.into_iter().for_each(|(index, source)| query.clauses[index].args[0] = source);
        }
    }

    /// Evaluates `first` for each row, with the later clauses that only go on with its dynamic values.
    pub(super) fn evaluate_clauses(&mut self, first: Clause, pending: &mut Pending) -> Lower<()> {
        let offset = first.args.first().or_unsupported()?.offset;
        let reads =
            |clause: &Clause| ast::Expr::query(Form::List, Vec::new(), vec![clause.clone()], offset).free();
        let (mut visible, mut bound) = (reads(&first), Vec::new());
        let mut types = self.inference(visible.clone());
        types.clause(&first, &mut bound);
        let never_none =
            matches!(&first.kind, ClauseKind::For(Target::Variable(_))) && yields_records(&first.args[0]);
        let mut clauses = vec![first];
        visible.extend(&bound);
        while let Some(next) = pending.pop_front_if(|next| {
            let (read, is_dynamic) =
                (reads(next), |slot: &Slot| bound.contains(slot) && types.0[*slot].is_dynamic());
            let is_known =
                |slot: &Slot| visible.contains(slot) || self.is_constant(&ast::Expr::variable(*slot, offset));
            next.is_row_wise()
                && read.iter().any(is_dynamic)
                && read.iter().all(is_known)
                && !next.args.iter().any(|arg| self.is_relational(arg))
        }) {
            types.clause(&next, &mut bound);
            visible.extend(&bound);
            clauses.push(next);
        }
        // What only these clauses read need not come back.
        let mut inside = std::collections::HashMap::<Slot, usize>::new();
        clauses.iter().flat_map(|clause| &clause.args).for_each(|arg| {
            arg.visit(&mut |node| {
                node.as_variable().into_iter().for_each(|slot| *inside.entry(slot).or_default() += 1)
            })
        });
        bound.retain(|slot| {
            self.read.get(slot).copied().unwrap_or(0) > inside.get(slot).copied().unwrap_or(0)
        });
        let variables: Vec<_> = bound.iter().map(|slot| ast::Expr::variable(*slot, offset)).collect();
        let result = match &variables[..] {
            [] => ast::Expr::constant(true, offset),
            [only] => only.clone(),
            _ => ast::Expr::new(Op::Tuple { names: None, aliased: false }, variables, offset),
        };
        let rows = ast::Expr::query(Form::List, vec![result], clauses, offset);
        let (item, faults) = self.for_each_row(|this| {
            this.evaluate(&rows, Layout::Plan).and_then(|list| this.unnest(&list.into(), &rows))
        })?;
        let (Shape::Column(item), targets) = (item, bound.iter().copied().map(Target::Variable)) else {
            return Err(Stop::Unsupported);
        };
        match bound[..] {
            [] => Ok(()),
            [slot] => {
                self.bind(&Target::Variable(slot), Column { nullable: !never_none, ..item }.into(), &faults)
            }
            _ => self.bind(
                &Target::Unpack { targets: targets.collect(), rest: None, offset },
                Column { nullable: false, ..item }.into(),
                &faults,
            ),
        }
    }
}
