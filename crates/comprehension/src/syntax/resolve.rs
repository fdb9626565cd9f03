//! Finds what each name means: a variable, else a parameter, else a function, else a table.

use std::collections::HashMap;

use super::{Clause, ClauseKind, Expr, Input, Op, Program, Query, Slot};
use crate::error::raise;
use crate::library::{self, Builtin};
use crate::value::Str;
use crate::{Result, Value};

const MAX_VARIABLES: usize = 10_000;
const MAX_TABLES: usize = 1000;

struct Resolver<'a> {
    parameters: HashMap<&'a str, &'a Value>,
    names: Vec<Str>,
    scope: Vec<Slot>,
    inputs: Vec<Input>,
    /// Counts the clauses, to tell which variables are still read after one.
    clock: usize,
    last_read: HashMap<Slot, usize>,
    names_tuples: bool,
}

/// Where a name stands, which decides between a table and a function of the same name.
#[derive(Clone, Copy, PartialEq)]
enum Place {
    Value,
    Callee,
    Source,
}

pub(super) fn resolve(
    mut body: Expr,
    mut names: Vec<Str>,
    parameters: &[(Str, Value)],
    given: &[Str],
) -> Result<Program> {
    if names.len() > MAX_VARIABLES {
        return Err(raise!(TooComplex, "the query has more than {MAX_VARIABLES} variables"));
    }
    let variables: Vec<_> = (names.len()..).take(given.len()).collect();
    names.extend_from_slice(given);
    let mut resolver = Resolver {
        parameters: parameters.iter().map(|(name, value)| (name.as_str(), value)).collect(),
        names,
        scope: variables.clone(),
        inputs: Vec::new(),
        clock: 0,
        last_read: HashMap::new(),
        names_tuples: false,
    };
    resolver.expression(&mut body, Place::Value)?;
    resolver.inputs.sort_by_key(|input| input.offset);
    Ok(Program { body, names: resolver.names, inputs: resolver.inputs, variables })
}

/// The parts of `a.b["c"]`, and where it starts.
fn path_of(expr: &Expr) -> Option<(Vec<(Str, bool)>, usize)> {
    let (parent, part) = match (&expr.op, &expr.args[..]) {
        (Op::Name(name), _) => return Some((vec![(name.clone(), false)], expr.offset)),
        (Op::Attribute(name), [parent]) => (parent, (name.clone(), false)),
        (Op::Index, [parent, key]) => (parent, (key.as_text()?.clone(), true)),
        _ => return None,
    };
    let (mut path, offset) = path_of(parent)?;
    path.push(part);
    Some((path, offset))
}

/// Gives a function of the host's its arguments by position.
fn arrange(call: &mut Expr) -> Result<()> {
    let (Op::Call(keywords), Some(function), given, false) =
        (&call.op, call.args[0].as_external(), &call.args[1..], call.spreads())
    else {
        return Ok(());
    };
    let (names, positional) = (function.parameters(), given.len() - keywords.len());
    let argument = |(index, name): (usize, &Str)| match given {
        [row] if function.takes_row() && keywords.is_empty() => Some(Expr::new(
            Op::Index,
            vec![row.clone(), Expr::constant(Value::Str(name.clone()), row.offset)],
            row.offset,
        )),
        _ if given.len() != names.len() => None,
        _ if index < positional => Some(given[index].clone()),
        _ => Some(given[positional + keywords.iter().position(|keyword| keyword == name)?].clone()),
    };
    let arguments = names
        .iter()
        .enumerate()
        .map(argument)
        .collect::<Option<Vec<_>>>()
        .filter(|_| !names.is_empty() || given.is_empty());
    let arguments =
        arguments.ok_or_else(|| raise!(Type, "{} takes ({})", function.name(), names.join(", ")))?;
    call.args.splice(1.., arguments);
    call.op = Op::Call(Vec::new());
    Ok(())
}

impl Resolver<'_> {
    fn variable(&self, name: &str) -> Option<Slot> {
        self.scope.iter().rev().copied().find(|slot| self.names[*slot] == name)
    }

    fn expression(&mut self, expr: &mut Expr, place: Place) -> Result<()> {
        if let Some((path, offset)) = path_of(expr)
            && self.variable(&path[0].0).is_none()
            && !self.parameters.contains_key(path[0].0.as_str())
            && let Some(op) = self.global(path, offset, place).map_err(|error| error.at(offset))?
        {
            *expr = Expr::new(op, Vec::new(), offset);
            return Ok(());
        }
        let outer = self.scope.len();
        match &mut expr.op {
            Op::Name(name) => {
                expr.op = match self.variable(name) {
                    Some(slot) => {
                        self.last_read.insert(slot, self.clock);
                        Op::Variable(slot)
                    }
                    None => Op::Constant(self.parameters[name.as_str()].clone()),
                };
            }
            Op::Query(query) => self.query(query, &mut expr.args)?,
            Op::Call(_) => self.call(expr)?,
            other => {
                match other {
                    Op::Lambda(parameters) => self.scope.extend(parameters.iter()),
                    Op::Tuple { names, aliased: false } if !self.names_tuples => *names = None,
                    _ => {}
                }
                expr.args.iter_mut().try_for_each(|arg| self.expression(arg, Place::Value))?;
            }
        }
        self.scope.truncate(outer);
        Ok(())
    }

    /// `None` if only a shorter part of the path is a name.
    fn global(&mut self, path: Vec<(Str, bool)>, offset: usize, place: Place) -> Result<Option<Op>> {
        let dotted = path.iter().map(|(part, _)| part.as_str()).collect::<Vec<_>>().join(".");
        if let Some(value) =
            library::global(&dotted, place == Place::Callee).filter(|_| place != Place::Source)
        {
            return Ok(Some(Op::Constant(value)));
        }
        let visible = || {
            let variables = self.scope.iter().rev().map(|slot| self.names[*slot].clone());
            variables
                .chain(self.parameters.keys().map(|name| Str::from(*name)))
                .filter(|name| !name.starts_with('#'))
        };
        if place == Place::Callee {
            if path.len() > 1 && !library::is_module(&path[0].0) {
                return Ok(None);
            }
            if path.len() > 1 {
                return Err(
                    raise!(Name, "the function {dotted} is not defined").suggest(&dotted, library::names())
                );
            }
        }
        let is_called = place == Place::Callee;
        if let Some(input) =
            self.inputs.iter().find(|input| input.path == path && input.is_called == is_called)
        {
            return Ok(Some(Op::Variable(input.slot)));
        }
        if self.inputs.len() == MAX_TABLES {
            return Err(raise!(TooComplex, "the query names more than {MAX_TABLES} tables"));
        }
        let (slot, neighbours) =
            (self.names.len(), visible().take(200).chain(library::names().filter(|_| is_called)).collect());
        self.inputs.push(Input { slot, path, offset, is_called, neighbours });
        self.names.push(dotted.into());
        Ok(Some(Op::Variable(slot)))
    }

    fn call(&mut self, call: &mut Expr) -> Result<()> {
        if let [Expr { op: Op::Name(name), .. }, model, ..] = &mut call.args[..]
            && let (true, Some(model)) =
                (*name == "predict" && self.variable(name).is_none(), model.as_text())
        {
            *name = ecow::eco_format!("predict('{model}')");
            call.args.remove(1);
        }
        for (index, arg) in call.args.iter_mut().enumerate() {
            self.expression(arg, if index == 0 { Place::Callee } else { Place::Value })?;
        }
        arrange(call).map_err(|error| error.at(call.offset))?;
        if let (Op::Call(keywords), Expr { op: Op::Attribute(name), args, .. }) =
            (&mut call.op, &mut call.args[0])
        {
            let (name, keywords, receiver) = (name.clone(), std::mem::take(keywords), args.swap_remove(0));
            call.op = Op::Method { candidates: Builtin::methods(&name), name, keywords };
            call.args[0] = receiver;
        }
        if let Some(("hint", args)) = call.as_call() {
            let known = |arg: &Expr| arg.as_text().and_then(|name| self.variable(name));
            let kind = args.first().and_then(Expr::as_text).filter(|kind| *kind == "index" || *kind == "nl");
            let sides = args.iter().skip(1).map(|arg| arg.as_variable().or_else(|| known(arg)));
            let (Some(_), &[Some(a), Some(b)]) = (kind, &sides.collect::<Vec<_>>()[..]) else {
                let error = raise!(Value, "a hint takes 'index' or 'nl', and the names of two variables");
                return Err(error.at(call.offset).with_hint("write hint('index', 'scanned', 'indexed')"));
            };
            for (arg, slot) in call.args[2..].iter_mut().zip([a, b]) {
                self.last_read.insert(slot, self.clock);
                arg.op = Op::Variable(slot);
            }
        }
        Ok(())
    }

    fn query(&mut self, query: &mut Query, result: &mut [Expr]) -> Result<()> {
        let (outer, named) = (self.scope.len(), std::mem::replace(&mut self.names_tuples, !query.plain));
        let mut passed = Vec::new();
        for clause in &mut query.clauses {
            let before = self.scope.len();
            self.clause(clause)?;
            self.clock += 1;
            passed.push((before, self.clock));
        }
        result.iter_mut().try_for_each(|expr| self.expression(expr, Place::Value))?;
        for (clause, (before, time)) in query.clauses.iter_mut().zip(passed) {
            if let ClauseKind::Group { carried, .. } | ClauseKind::Order { carried, .. } = &mut clause.kind {
                let is_read = |slot: &Slot| self.last_read.get(slot).is_some_and(|read| *read >= time);
                *carried = self.scope[outer..before].iter().copied().filter(is_read).collect();
            }
        }
        self.names_tuples = named;
        Ok(())
    }

    fn clause(&mut self, clause: &mut Clause) -> Result<()> {
        let iterates =
            matches!(clause.kind, ClauseKind::For(_) | ClauseKind::Match(_) | ClauseKind::Window(_));
        let before = self.scope.len();
        for (index, arg) in clause.args.iter_mut().enumerate() {
            if let (ClauseKind::Window(window), 1..) = (&clause.kind, index) {
                self.scope.extend(if index == 1 { window.start } else { window.end }.slots());
            }
            self.expression(arg, if iterates && index == 0 { Place::Source } else { Place::Value })?;
        }
        self.scope.truncate(before);
        self.scope.extend(clause.binds());
        Ok(())
    }
}
