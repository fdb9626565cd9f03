//! Gives a comprehension its parameters and its tables.

use std::sync::Arc;

use datafusion::catalog::TableProvider;
use futures::future::join_all;
use weir_comprehension::syntax::{Input, Slot};
use weir_comprehension::value::{Demand, Str};
use weir_comprehension::{Exception, Program, Value};
use weir_core::names::{Name, TableName};
use weir_core::{Arguments, Code, Result};

use super::runtime::{Context, decode_scalar};
use crate::session::Session;

pub(super) struct Resolved {
    pub(super) program: Program,
    pub(super) tables: Vec<(Slot, Arc<dyn TableProvider>)>,
    /// The names that a prepared statement still needs values for.
    pub(super) unbound: Vec<Str>,
}

fn values(arguments: &Arguments, context: &Context) -> Result<Vec<(Str, Value)>> {
    let named = |name: &str, value: weir_comprehension::Result<Value>| {
        Ok((name.into(), value.map_err(|error| context.convert(error).within(format!("parameter {name}")))?))
    };
    match arguments {
        Arguments::Json(json) => Arguments::entries(json)?
            .iter()
            .map(|(name, json)| named(name, Value::from_json(json.get(), &Demand::All)))
            .collect(),
        Arguments::Typed(params) => {
            params.names().filter_map(|name| Some(named(name, decode_scalar(params.get(name)?)))).collect()
        }
    }
}

impl Session {
    /// A name that means nothing else takes the next positional parameter.
    pub(super) async fn resolve(
        self: &Arc<Self>,
        context: &Context,
        arguments: &Arguments,
        open: bool,
        variables: &[Str],
        outer: &[TableName],
    ) -> Result<Resolved> {
        let mut parameters = values(arguments, context)?;
        let mut position = 1u32..;
        loop {
            let program = weir_comprehension::syntax::parse_with(&context.text, &parameters, variables)
                .map_err(|error| context.convert(error))?;
            if let Some(input) = program.inputs.iter().find(|input| input.is_called) {
                let name = &input.path[0].0;
                let found = Box::pin(self.called(name, outer))
                    .await
                    .map_err(|error| context.locate(error, Some(input.offset)))?;
                let unknown = || {
                    Exception::Name
                        .error(format!("the function {name} is not defined"))
                        .at(input.offset)
                        .suggest(name, input.neighbours.clone())
                };
                parameters.push((name.clone(), found.ok_or_else(|| context.convert(unknown()))?));
                continue;
            }
            let found = join_all(program.inputs.iter().map(|input| self.input(input))).await;
            let (mut tables, mut unbound, given) = (Vec::new(), Vec::new(), parameters.len());
            for (input, table) in program.inputs.iter().zip(found) {
                let name = &input.path[0].0;
                match table.map_err(|error| context.locate(error, Some(input.offset)))? {
                    Some(table) => tables.push((input.slot, table)),
                    None if unbound.contains(name)
                        || parameters[given..].iter().any(|(known, _)| known == name) => {}
                    None => {
                        let key = position.next().unwrap_or_default().to_string();
                        match parameters.iter().find(|(known, _)| *known == key) {
                            Some((_, value)) => parameters.push((name.clone(), value.clone())),
                            None if open => unbound.push(name.clone()),
                            None => return Err(self.undefined(context, input).await),
                        }
                    }
                }
            }
            if parameters.len() == given {
                if program.reads_the_clock() {
                    self.reads.note_live(std::time::Duration::ZERO);
                }
                return Ok(Resolved { program, tables, unbound });
            }
        }
    }

    /// `None` if not even the first part of the name is known.
    async fn input(self: &Arc<Self>, input: &Input) -> Result<Option<Arc<dyn TableProvider>>> {
        let path: Vec<_> =
            input.path.iter().map(|(text, quoted)| Name { text: text.into(), quoted: *quoted }).collect();
        let table = async { self.table_at(self.address(&path).await?, &[]).await }.await;
        match (table, path.len()) {
            (Err(error), 1) if error.code == Code::UnknownTable => Ok(None),
            // It may be a parameter that is given by its position.
            (Err(error), 1)
                if error.code == Code::Forbidden
                    && self.find(&self.address(&path).await?, true).await?.is_none() =>
            {
                Ok(None)
            }
            (Err(error), 2..) if error.code == Code::UnknownConnection => Ok(None),
            (table, _) => table.map(Some),
        }
    }

    async fn undefined(self: &Arc<Self>, context: &Context, input: &Input) -> weir_core::Error {
        let name = &input.path[0].0;
        let error = Exception::Name.error(format!("the name {name} is not defined")).at(input.offset);
        let hint = match name.as_str() {
            "true" | "false" | "null" | "none" | "NULL" => {
                return context.convert(error.with_hint("write True, False or None"));
            }
            _ => "it is no variable, parameter, connection or stored table",
        };
        let connections = self.visible_connections().await.unwrap_or_default();
        let stored = self.visible_objects().await.unwrap_or_default();
        let others = connections
            .into_iter()
            .map(|connection| connection.name)
            .chain(stored.into_iter().map(|object| object.name.name));
        context.convert(
            error
                .with_hint(hint)
                .suggest(name, input.neighbours.iter().cloned().chain(others.map(Str::from))),
        )
    }
}
