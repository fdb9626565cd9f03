//! Calls of functions, methods and lambdas.

use std::sync::Arc;

use smallvec::SmallVec;

use super::Evaluator;
use super::clauses::Flow;
use crate::error::raise;
use crate::library::Builtin;
use crate::syntax::{Expr, Form, Op, Slot};
use crate::value::{Demand, Function, Measured, Str};
use crate::{Result, Value};

const MAX_CALLS: usize = 50;

type Arguments = SmallVec<[Value; 3]>;

#[derive(Debug)]
pub struct Lambda {
    pub(super) parameters: Vec<Slot>,
    pub(crate) captured: Vec<Slot>,
    /// Every slot that a call overwrites.
    pub(super) touched: Vec<Slot>,
    pub(super) body: Expr,
}

#[derive(Debug)]
pub struct Closure {
    lambda: Arc<Lambda>,
    captured: Vec<Value>,
}

impl Evaluator {
    pub(super) fn close(&self, lambda: &Arc<Lambda>) -> Value {
        let captured = lambda.captured.iter().map(|slot| self.slots[*slot].clone()).collect();
        let closure = Closure { lambda: lambda.clone(), captured };
        Value::Function(Function::Closure(Measured::new(closure, |closure, add| {
            closure.captured.iter().for_each(add)
        })))
    }

    pub(super) fn call_expression(
        &mut self,
        function: &Expr,
        args: &[Expr],
        keywords: &[Str],
    ) -> Result<Value> {
        if let (Some(builtin), [generator, rest @ ..], []) = (function.as_builtin(), args, keywords)
            && let Some(value) = self.consume(builtin.name, generator, rest)?
        {
            return Ok(value);
        }
        let (function, args): (_, Arguments) = (self.eval(function)?, self.spread(args)?);
        self.apply(&function, &args, keywords)
    }

    /// Feeds a generator to the functions that may stop early, or that need no list.
    fn consume(&mut self, name: &str, generator: &Expr, rest: &[Expr]) -> Result<Option<Value>> {
        let Op::Query(query) = &generator.op else { return Ok(None) };
        if query.form != Form::Generator
            || !matches!((name, rest), ("any" | "all" | "sum" | "next", []) | ("next", [_]))
        {
            return Ok(None);
        }
        let (mut found, mut seen) = (None, false);
        let _ = self.run(&query.clauses, &mut |this| {
            let item = this.eval(&generator.args[0])?;
            seen = true;
            if name == "sum" {
                if !(item.is_none() && this.meter.host.has_sql_nulls()) {
                    found = Some(this.add(found.as_ref().unwrap_or(&Value::Int(0)), &item)?);
                }
            } else if name == "next" || item.is_true() == (name == "any") {
                found = Some(item);
                return Ok(Flow::Break(()));
            }
            Ok(Flow::Continue(()))
        })?;
        Ok(Some(match (name, found, rest) {
            ("any" | "all", found, _) => (found.is_some() == (name == "any")).into(),
            (_, Some(found), _) => found,
            ("sum", ..) => (!seen).then_some(0i64).into(),
            (_, _, [default]) => self.eval(default)?,
            _ => return Err(raise!(StopIteration, "there is no next item")),
        }))
    }

    pub(super) fn call_method(
        &mut self,
        name: &Str,
        candidates: &[&'static Builtin],
        args: &[Expr],
        keywords: &[Str],
    ) -> Result<Value> {
        let mut args: Arguments = self.spread(args)?;
        let method_of = |owner: &Value| candidates.iter().find(|method| method.is_method_of(owner));
        if method_of(&args[0]).is_none()
            && let Some(document) = args[0].document(&Demand::All)
        {
            args[0] = document;
        }
        match (method_of(&args[0]), args[0].field(name)) {
            (Some(method), _) => method.call(self, &args, keywords),
            (_, Some(function)) => self.apply(function, &args[1..], keywords),
            _ => {
                let error = raise!(Attribute, "{} has no method {name}", args[0].described());
                Err(args[0].advise(error).suggest(name, Builtin::method_names(&args[0])))
            }
        }
    }

    /// The last of `args` have the names in `keywords`.
    pub(crate) fn apply(&mut self, function: &Value, args: &[Value], keywords: &[Str]) -> Result<Value> {
        self.meter.step(1)?;
        if self.calls == MAX_CALLS {
            return Err(raise!(TooComplex, "calls nest more than {MAX_CALLS} deep"));
        }
        self.calls += 1;
        let result = match function {
            Value::Function(Function::Builtin(builtin)) => builtin.call(self, args, keywords),
            Value::Function(Function::Closure(closure)) => self.enter(closure, args, keywords),
            Value::Function(Function::External(function))
                if args.len() == function.parameters().len() && keywords.is_empty() =>
            {
                self.meter.step(64).and_then(|()| function.call(args))
            }
            Value::Function(Function::External(function)) => {
                Err(raise!(Type, "{} takes ({})", function.name(), function.parameters().join(", ")))
            }
            other => Err(raise!(Type, "{} can't be called", other.described())),
        };
        self.calls -= 1;
        result
    }

    fn enter(
        &mut self,
        Closure { lambda, captured }: &Closure,
        args: &[Value],
        keywords: &[Str],
    ) -> Result<Value> {
        if args.len() != lambda.parameters.len() || !keywords.is_empty() {
            return Err(raise!(Type, "the lambda takes {} arguments, by position", lambda.parameters.len()));
        }
        let saved: Arguments =
            lambda.touched.iter().map(|slot| std::mem::take(&mut self.slots[*slot])).collect();
        for (slot, value) in lambda.captured.iter().zip(captured).chain(lambda.parameters.iter().zip(args)) {
            self.slots[*slot] = value.clone();
        }
        let result = self.eval(&lambda.body);
        lambda.touched.iter().zip(saved).for_each(|(slot, value)| self.slots[*slot] = value);
        result
    }
}
