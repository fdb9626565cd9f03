//! Comprehensions and users' functions, each inside the other.

use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::{Schema, SchemaRef};
use datafusion::catalog::empty::EmptyTable;
use datafusion::logical_expr::Expr;
use weir_comprehension::syntax::{self as ast, Clause, ClauseKind, Form, Op, Target};
use weir_comprehension::value::{External, Function, Str};
use weir_comprehension::{Exception, Type, Value};
use weir_core::names::TableName;
use weir_core::{Arguments, Code, Error, Result};

use super::inputs::Resolved;
use super::lower;
use super::runtime::{Context, Layout, decode, encode, type_of};
use crate::functions::{Body, Callable, as_expressions};
use crate::session::Session;

/// A function, an aggregate or a model, as a comprehension calls it.
pub(super) struct Called {
    pub(super) callable: Callable,
    name: Str,
    parameters: Vec<Str>,
}

impl std::fmt::Debug for Called {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.name)
    }
}

fn column(values: &[Value]) -> weir_comprehension::Result<ArrayRef> {
    let known = Type::of(&values.to_vec().into()).item().bounded();
    if known.is_dynamic() && !values.is_empty() {
        // Integers beside floats have no one type.
        let floats = values
            .iter()
            .map(|value| if value.is_none() { Some(Value::None) } else { value.as_float().map(Value::from) });
        let floats: Vec<_> = floats
            .collect::<Option<_>>()
            .ok_or_else(|| Exception::Type.error("a function takes only values that have a type in SQL"))?;
        return encode(&floats, &Type::Float, Layout::Plan);
    }
    encode(values, if values.is_empty() { &Type::None } else { &known }, Layout::Plan)
}

impl External for Called {
    fn name(&self) -> &str {
        &self.name
    }

    fn parameters(&self) -> &[Str] {
        &self.parameters
    }

    fn takes_row(&self) -> bool {
        matches!(&self.callable, Callable::Scalar(function) if matches!(*function.body, Body::Model(..)))
    }

    fn result(&self) -> Type {
        type_of(&self.callable.ends().1.returns())
    }

    /// An aggregate takes a list for each parameter.
    fn call(&self, args: &[Value]) -> weir_comprehension::Result<Value> {
        let outcome = match &self.callable {
            Callable::Scalar(function) => {
                function.apply(&args.chunks(1).map(column).collect::<Result<Vec<_>, _>>()?, 1)
            }
            Callable::Aggregate(function) => function.apply(
                &args
                    .iter()
                    .map(|list| column(&Vec::from_iter(list.items()?)))
                    .collect::<Result<Vec<_>, _>>()?,
            ),
        };
        let result = outcome.map_err(|error| match error.code {
            Code::InvalidValue | Code::Python(_) => Exception::Value.error(error.detail),
            Code::Cancelled => Exception::Cancelled.error(error.detail),
            _ => Exception::TooComplex.error(error.detail),
        })?;
        Ok(decode(&result, &self.result())?.swap_remove(0))
    }
}

impl Session {
    /// The value of a name that is called: `predict('model')` or a user's function.
    pub(super) async fn called(self: &Arc<Self>, name: &str, outer: &[TableName]) -> Result<Option<Value>> {
        let callable = match ast::model_of(name) {
            Some(model) => {
                Some(Callable::Scalar(self.model(model, None).await?.function(self, false).await?))
            }
            None => self.function(name, outer).await?,
        };
        Ok(callable.map(|callable| {
            let (first, _) = callable.ends();
            let parameters =
                first.parameters.fields().iter().map(|field| field.name().as_str().into()).collect();
            Value::Function(Function::External(Arc::new(Called { name: name.into(), parameters, callable })))
        }))
    }

    /// Lowers `[body for row in parameters let each = row.each]`, and reads the plan as one expression.
    pub(crate) async fn lower_function(
        self: &Arc<Self>,
        body: &str,
        parameters: &SchemaRef,
        strict: bool,
        outer: &[TableName],
    ) -> Result<Expr> {
        let context = self.start_evaluator(body.trim().into());
        let names: Vec<Str> = parameters.fields().iter().map(|field| field.name().as_str().into()).collect();
        let resolved = self.resolve(&context, &Arguments::default(), false, &names, outer).await;
        let Resolved { mut program, tables, .. } = resolved.map_err(|error| Error { span: None, ..error })?;
        if !tables.is_empty() {
            return Err(Code::InvalidQuery.error("a function's body can't read a table"));
        }
        let (table, row) = (program.names.len(), program.names.len() + 1);
        program.names.extend(["parameters".into(), "row".into()]);
        let each = Clause::new(ClauseKind::For(Target::Variable(row)), vec![ast::Expr::variable(table, 0)]);
        let bind = |(slot, name): (&usize, &Str)| {
            Clause::new(
                ClauseKind::Let(Target::Variable(*slot)),
                vec![ast::Expr::new(Op::Attribute(name.clone()), vec![ast::Expr::variable(row, 0)], 0)],
            )
        };
        let clauses = [each].into_iter().chain(program.variables.iter().zip(&names).map(bind)).collect();
        let only = ast::Expr::new(Op::Tuple { names: None, aliased: false }, vec![program.body.take()], 0);
        program.body = ast::Expr::query(Form::List, vec![only], clauses, 0);
        let fields = parameters.fields().iter().map(|field| field.as_ref().clone().with_nullable(!strict));
        let source = Arc::new(EmptyTable::new(Schema::new(fields.collect::<Vec<_>>()).into()));
        let lower = move || lower::lower(program, vec![(table, source)], context, true);
        let plan = weir_core::runtime::run_blocking(lower).await?.plan;
        as_expressions(&plan)?.pop().ok_or_else(|| Code::InvalidQuery.error("the body has no value"))
    }

    /// It is cancelled when the query ends.
    fn start_evaluator(&self, text: String) -> Arc<Context> {
        let running = Context::start(self, text, None);
        let context = running.0.clone();
        self.evaluators.lock().push(running);
        context
    }

    pub(crate) fn cancellation(&self) -> Arc<dyn weir_comprehension::Host> {
        self.start_evaluator(String::new())
    }
}
