//! Finds the table that a name means.

use std::ops::ControlFlow;
use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::sql::sqlparser::ast::{Ident, ObjectName, Spanned, Statement, visit_relations};
use futures::FutureExt;
use futures::future::BoxFuture;
use weir_catalog::{Object, TEMPORARY};
use weir_core::names::{HOME_ALIAS, HOME_CONNECTION, INFORMATION_SCHEMA, Name, TableName};
use weir_core::planner::CatalogFilter;
use weir_core::{Code, Error, Result};
use weir_engine::span_of;

use crate::information_schema;
use crate::remote::SourceTable;
use crate::session::Session;

/// A table's name, with its connection settled.
pub(crate) struct Address {
    /// `None` is the built-in connection.
    pub(crate) connection: Option<String>,
    pub(crate) schema: Option<Name>,
    pub(crate) name: Name,
}

impl From<&TableName> for Address {
    fn from(name: &TableName) -> Self {
        Self {
            connection: Some(name.connection.clone()).filter(|connection| connection != HOME_CONNECTION),
            schema: Some(Name::exact(&name.schema)),
            name: Name::exact(&name.name),
        }
    }
}

pub(crate) fn name_parts(name: &ObjectName) -> Vec<Name> {
    name.0.iter().filter_map(|part| part.as_ident()).map(name_of).collect()
}

pub(crate) fn name_of(ident: &Ident) -> Name {
    Name { text: ident.value.clone(), quoted: ident.quote_style.is_some() }
}

impl Session {
    /// The exact name of the connection that `name` means, if it means one.
    pub(crate) async fn connection(&self, name: &Name) -> Result<Option<String>> {
        if name.matches(HOME_CONNECTION) || name.matches(HOME_ALIAS) {
            return Ok(Some(HOME_CONNECTION.into()));
        }
        let connections = self.services.connectors.connections().await?;
        Ok(name.pick(connections.iter().map(|connection| connection.name.as_str()))?.map(String::from))
    }

    pub(crate) async fn unknown_connection(&self, name: &Name) -> Error {
        let connections = self.visible_connections().await.unwrap_or_default();
        let names = connections.iter().map(|connection| connection.name.as_str());
        let error = Code::UnknownConnection.error(format!("unknown connection or schema {name}"));
        let schemas =
            self.services.catalog.schemas().await.ok().filter(|_| self.is_admin()).unwrap_or_default();
        error.suggest(&name.text, names.chain(schemas.iter().map(String::as_str)).chain([INFORMATION_SCHEMA]))
    }

    pub(crate) async fn address(&self, parts: &[Name]) -> Result<Address> {
        let (first, schema, name) = match parts {
            [name] => return Ok(Address { connection: None, schema: None, name: name.clone() }),
            [first, name] => (first.clone(), None, name.clone()),
            [first, schema, name] => (first.clone(), Some(schema.clone()), name.clone()),
            _ => return Err(Code::InvalidQuery.error("a table's name has at most three parts")),
        };
        match self.connection(&first).await? {
            Some(connection) => {
                Ok(Address { connection: Some(connection).filter(|c| c != HOME_CONNECTION), schema, name })
            }
            None if schema.is_none()
                && (first.matches(INFORMATION_SCHEMA) || self.find_schema(&first).await?.is_some()) =>
            {
                // A connection of that name would take the schema's place.
                self.note_source(&first.text, "").await;
                Ok(Address { connection: None, schema: Some(first), name })
            }
            None => Err(self.unknown_connection(&first).await),
        }
    }

    /// `views` are those being expanded, outermost first.
    pub(crate) fn table<'a>(
        self: &'a Arc<Self>,
        name: &'a ObjectName,
        views: &'a [TableName],
    ) -> BoxFuture<'a, Result<Arc<dyn TableProvider>>> {
        let find = async move { self.table_at(self.address(&name_parts(name)).await?, views).await };
        find.map(|found| found.map_err(|error| error.at(span_of(name.span())))).boxed()
    }

    pub(crate) async fn table_at(
        self: &Arc<Self>,
        address: Address,
        views: &[TableName],
    ) -> Result<Arc<dyn TableProvider>> {
        let Address { connection, schema, name } = &address;
        if schema.as_ref().is_some_and(|schema| schema.matches(INFORMATION_SCHEMA)) {
            return information_schema::table(self.clone(), connection.clone(), name).await;
        }
        let Some(connection) = connection else {
            // What a lasting view means must not depend on who reads it.
            let temporary = views.last().is_none_or(|view| view.schema.starts_with(TEMPORARY));
            return self.open_as_caller(&self.existing(&address, temporary).await?, views).await;
        };
        let conceal = |error| self.conceal(error, connection, schema.as_ref(), name);
        if !self.is_endpoint && !self.may_see_connection(connection) {
            return Err(conceal(unknown_table(&address)));
        }
        let _waiting = self.wait_for(connection);
        self.note_source(connection, &name.text).await;
        let table =
            self.services.connectors.table(connection, schema.as_ref(), name).await.map_err(conceal)?;
        let subject = self.source_subject(table.name.clone(), schema.is_none()).await;
        self.admit(&subject, SourceTable::provider(self, table)).await
    }

    /// A table or view of the built-in connection.
    pub(crate) async fn existing(&self, address: &Address, temporary: bool) -> Result<Object> {
        let found =
            self.find(address, temporary).await.and_then(|found| found.ok_or_else(|| unknown_table(address)));
        found.map_err(|error| self.conceal(error, HOME_CONNECTION, address.schema.as_ref(), &address.name))
    }

    /// Gives an unknown table of the built-in connection a hint, which may be in any connection.
    /// It asks every source, so it waits until the name is known not to be a CTE.
    pub(crate) async fn suggest_table(self: &Arc<Self>, error: Error) -> Error {
        let Some(name) =
            error.detail.strip_prefix(UNKNOWN_TABLE).filter(|name| !name.contains('.')).map(String::from)
        else {
            return error;
        };
        let everything = CatalogFilter::default();
        let listing = tokio::time::timeout(std::time::Duration::from_secs(1), self.list(&everything)).await;
        let connections = listing.ok().and_then(Result::ok).unwrap_or_default();
        let tables: Vec<_> =
            connections.into_iter().flat_map(|connection| connection.tables).flatten().collect();
        let nearest = weir_core::names::nearest(&name, tables.iter().map(|table| table.name.name.as_str()));
        match tables.iter().map(|table| &table.name).find(|table| Some(table.name.as_str()) == nearest) {
            Some(table) if table.connection == HOME_CONNECTION => {
                error.with_hint(format!("did you mean {}?", table.name))
            }
            Some(table) => error.with_hint(format!("did you mean {table}?")),
            None => error,
        }
    }
}

const UNKNOWN_TABLE: &str = "unknown table ";

pub(crate) fn unknown_table(address: &Address) -> Error {
    let schema = address.schema.as_ref().map(|schema| format!("{schema}.")).unwrap_or_default();
    Code::UnknownTable.error(format!("{UNKNOWN_TABLE}{schema}{}", address.name))
}

/// For a table that is in a URL's path, and not in a query.
pub(crate) fn not_found(error: Error) -> Error {
    if error.code == Code::UnknownTable { Error { code: Code::NotFound, ..error } } else { error }
}

pub(crate) fn read_only(connection: &str) -> Error {
    Code::ReadOnly.error(format!("connection {connection} is read-only"))
}

/// Why a statement that Weir does not run is refused.
pub(crate) async fn refusal(session: &Session, statement: &Statement) -> Error {
    let target = match statement {
        Statement::Drop { names, .. } => names.first().cloned(),
        _ => visit_relations(statement, |name| ControlFlow::Break(name.clone())).break_value(),
    };
    if let Some(target) = target
        && let Ok(Address { connection: Some(connection), .. }) = session.address(&name_parts(&target)).await
    {
        return read_only(&connection).at(span_of(target.span()));
    }
    let text = statement.to_string();
    let keywords: Vec<_> =
        text.split(' ').take_while(|word| word.bytes().all(|b| b.is_ascii_uppercase())).take(3).collect();
    Code::Unsupported.error(format!("{} is not supported", keywords.join(" ")))
}
