//! Users' functions and aggregates. The catalog keeps the statement that made each, and a query plans those that it calls.

mod aggregate;
mod formula;
mod scalar;
mod wasm;

use std::ops::ControlFlow;
use std::sync::Arc;

use arrow::datatypes::{DataType, SchemaRef};
use datafusion::logical_expr::{AggregateUDF, ScalarUDF};
use datafusion::sql::sqlparser::ast::{Expr, Visit, visit_expressions};
use futures::future::BoxFuture;
use weir_catalog::RoutineKind;
use weir_core::footprint::Dependency;
use weir_core::names::TableName;
use weir_core::{Code, Error, Result, stable_hash, types};
use weir_engine::Scope;

pub(crate) use self::aggregate::Aggregate;
use self::formula::Formula;
pub(crate) use self::formula::as_expressions;
pub(crate) use self::scalar::{Body, Origin, Scalar};
use self::wasm::Module;
use crate::session::Session;
use crate::syntax::{self, Extension, Function, IfTaken};
use crate::writes::Command;

const MAX_DEPTH: usize = 32;

#[derive(Clone)]
pub(crate) enum Callable {
    Scalar(Scalar),
    Aggregate(Box<Aggregate>),
}

impl Callable {
    /// The step that takes the arguments, and the one that gives the result.
    pub(crate) fn ends(&self) -> (&Scalar, &Scalar) {
        match self {
            Self::Scalar(function) => (function, function),
            Self::Aggregate(function) => (&function.partial, &function.last),
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Language {
    Sql,
    Comprehension,
    Wasm,
}

fn language(function: &Function) -> Result<Language> {
    match function.language.as_ref().map(|name| name.value.to_lowercase()).as_deref() {
        None | Some("sql") => Ok(Language::Sql),
        Some("comprehension" | "python" | "pql") => Ok(Language::Comprehension),
        Some("wasm") => Ok(Language::Wasm),
        Some(other) => Err(Code::Unsupported
            .error(format!("unknown language {other}"))
            .with_hint("use sql, comprehension or wasm")),
    }
}

/// In lower case.
pub(crate) fn called_names(tree: &impl Visit) -> Vec<String> {
    let mut names = Vec::new();
    let _ = visit_expressions(tree, |expr| {
        if let Expr::Function(call) = expr {
            names.extend(
                call.name.0.last().and_then(|part| part.as_ident()).map(|name| name.value.to_lowercase()),
            );
        }
        ControlFlow::<()>::Continue(())
    });
    names.sort();
    names.dedup();
    names
}

/// Stands for the function among the views that are being expanded.
fn marker(name: &str) -> TableName {
    TableName::new("", "function", name)
}

impl Session {
    fn is_built_in(&self, name: &str) -> bool {
        let state = &self.state;
        state.scalar_functions().contains_key(name)
            || state.aggregate_functions().contains_key(name)
            || state.window_functions().contains_key(name)
            || state.higher_order_functions().contains_key(name)
            || ["unnest", "predict", "claim"].contains(&name)
    }

    /// Puts the users' functions among `names` in the scope.
    pub(crate) async fn add_functions(
        self: &Arc<Self>,
        scope: &mut Scope<'_>,
        names: Vec<String>,
        outer: &[TableName],
    ) -> Result<()> {
        for name in names.into_iter().filter(|name| !self.is_built_in(name)) {
            match self.function(&name, outer).await? {
                Some(Callable::Scalar(function)) => {
                    drop(scope.functions.insert(name, ScalarUDF::new_from_impl(function).into()))
                }
                Some(Callable::Aggregate(function)) => {
                    drop(scope.aggregates.insert(name, AggregateUDF::new_from_impl(*function).into()))
                }
                None => {}
            }
        }
        Ok(())
    }

    pub(crate) fn function<'a>(
        self: &'a Arc<Self>,
        name: &'a str,
        outer: &'a [TableName],
    ) -> BoxFuture<'a, Result<Option<Callable>>> {
        Box::pin(async move {
            let name = name.to_lowercase();
            if outer.contains(&marker(&name)) {
                return Err(Code::InvalidQuery.error(format!("the function {name} calls itself")));
            }
            let found = self.services.catalog.routine(RoutineKind::Function, &name, None).await?;
            self.reads
                .note_state(Dependency::Function(name.clone()), &crate::reads::routine_state(found.as_ref()));
            self.function_texts
                .lock()
                .extend(found.iter().map(|(_, text)| (name.clone(), stable_hash(text))));
            let Some(Extension::CreateFunction(function, _)) =
                found.map(|(_, text)| Extension::parse(&text)).transpose()?.flatten()
            else {
                return Ok(None);
            };
            // A place in the function's text would point at nothing in the caller's.
            let planned = self.plan_function(*function, outer).await;
            planned
                .map(Some)
                .map_err(|error| Error { span: None, ..error }.within(format!("function {name}")))
        })
    }

    async fn plan_function(self: &Arc<Self>, function: Function, outer: &[TableName]) -> Result<Callable> {
        let (name, language) = (function.name.value.to_lowercase(), language(&function)?);
        if outer.len() >= MAX_DEPTH {
            return Err(Code::TooComplex.error(format!("functions nest more than {MAX_DEPTH} deep")));
        }
        self.count_expansion()?;
        let (outer, scope) = ([outer, &[marker(&name)]].concat(), Scope::new(&self.state));
        let parameter =
            |((name, sql_type), position): (&(Option<datafusion::sql::sqlparser::ast::Ident>, _), u32)| {
                Ok((
                    name.as_ref().map_or_else(|| format!("_{position}"), |name| name.value.clone()),
                    scope.data_type(sql_type)?,
                ))
            };
        let parameters =
            types::schema_of(function.parameters.iter().zip(1..).map(parameter).collect::<Result<Vec<_>>>()?);
        let returns = function.returns.as_ref().map(|sql_type| scope.data_type(sql_type)).transpose()?;
        let strict = function.strict.unwrap_or(language != Language::Sql);
        let plan = async |body: syntax::Body, parameters: SchemaRef, returns: Option<DataType>| {
            let body = match (language, body) {
                (Language::Wasm, syntax::Body::Text(text)) => {
                    let returns = returns
                        .ok_or_else(|| Code::InvalidQuery.error("a function in wasm needs RETURNS"))?;
                    Body::Wasm(Module::new(&text, &name, &parameters, returns, self.cancellation())?)
                }
                (Language::Comprehension, syntax::Body::Text(text)) => {
                    let expr = self.lower_function(&text, &parameters, strict, &outer).await?;
                    Body::Formula(Formula::new(self, expr, &parameters, returns, strict)?)
                }
                (Language::Sql, body) => Body::Formula(Formula::new(
                    self,
                    self.plan_body(body, &parameters, &outer).await?,
                    &parameters,
                    returns,
                    strict,
                )?),
                _ => return Err(Code::InvalidQuery.error("in this language, the body is a text after AS")),
            };
            Ok(Scalar::new(&name, Origin::Function, parameters, body))
        };
        let Some(mut steps) = function.steps else {
            return plan(function.body.unwrap_or(syntax::Body::Text(String::new())), parameters, returns)
                .await
                .map(Callable::Scalar);
        };
        let (partial, combine, last) =
            (steps.require("partial")?, steps.require("combine")?, steps.take("final")?);
        steps.finish()?;
        let step = async |what: &'static str, text: String, parameters, returns| {
            plan(syntax::Body::Text(text), parameters, returns)
                .await
                .map_err(|error: Error| error.within(what))
        };
        let partial =
            step("partial", partial, parameters, returns.clone().filter(|_| last.is_none())).await?;
        let state = partial.returns();
        let combine = step(
            "combine",
            combine,
            types::schema_of([("a", state.clone()), ("b", state.clone())]),
            Some(state.clone()),
        )
        .await?;
        let last =
            step("final", last.unwrap_or("state".into()), types::schema_of([("state", state)]), returns)
                .await?;
        Ok(Callable::Aggregate(Box::new(Aggregate::new(partial, combine, last))))
    }

    /// Any query may call it with its own rights, so it takes an admin.
    pub(crate) async fn create_function(
        self: &Arc<Self>,
        function: Function,
        if_taken: IfTaken,
        text: &str,
    ) -> Result<Command> {
        self.require_admin("make functions")?;
        let (name, catalog, text) =
            (function.name.value.to_lowercase(), self.services.catalog.clone(), text.trim().to_owned());
        weir_core::storage::check_name(&name)?;
        if self.is_built_in(&name) {
            return Err(Code::AlreadyExists.error(format!("the function {name} is built in")));
        }
        if if_taken == IfTaken::Keep && catalog.routine(RoutineKind::Function, &name, None).await?.is_some() {
            return Ok(Command::nothing());
        }
        self.plan_function(function, &[]).await?;
        Ok(Command::silent((), async move {
            catalog
                .add_routine(RoutineKind::Function, &name, &text, if_taken != IfTaken::Fail)
                .await
                .map(drop)
        }))
    }

    /// Returns whether it existed.
    pub(crate) async fn drop_function(&self, name: &str) -> Result<bool> {
        self.require_admin("drop functions")?;
        Ok(!self.services.catalog.drop_routine(RoutineKind::Function, name).await?.is_empty())
    }

    pub(crate) async fn user_functions(&self) -> Result<Vec<(String, &'static str)>> {
        let describe = |(_, text): (i64, String)| match Extension::parse(&text) {
            Ok(Some(Extension::CreateFunction(function, _))) => Some((
                function.name.value.to_lowercase(),
                if function.steps.is_some() { "aggregate" } else { "scalar" },
            )),
            _ => None,
        };
        Ok(self
            .services
            .catalog
            .routines(RoutineKind::Function)
            .await?
            .into_iter()
            .filter_map(describe)
            .collect())
    }
}
