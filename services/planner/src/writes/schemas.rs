//! CREATE, ALTER and DROP SCHEMA.

use std::sync::Arc;

use datafusion::sql::sqlparser::ast::{AlterSchema, AlterSchemaOperation, ObjectName, SchemaName};
use weir_core::names::{HOME_CONNECTION, HOME_SCHEMA, INFORMATION_SCHEMA, Name};
use weir_core::storage::check_name;
use weir_core::{Code, Result};

use super::{Command, unsupported};
use crate::home::TEMPORARY_SCHEMA;
use crate::session::Session;
use crate::tables::{name_parts, read_only};

impl Session {
    async fn schema_name(&self, name: &ObjectName) -> Result<Name> {
        self.require_admin("change schemas")?;
        let name = match &name_parts(name)[..] {
            [name] => name.clone(),
            [connection, name] => match self.connection(connection).await? {
                Some(connection) if connection == HOME_CONNECTION => name.clone(),
                Some(connection) => return Err(read_only(&connection)),
                None => return Err(self.unknown_connection(connection).await),
            },
            _ => return Err(Code::InvalidQuery.error("a schema's name has at most two parts")),
        };
        check_name(&name).map(|()| name)
    }

    /// A name that `name.table` could not be told from another by.
    async fn check_free(&self, name: &Name) -> Result<()> {
        let name = Name::unquoted(&name.text);
        if name.matches(INFORMATION_SCHEMA)
            || self.connection(&name).await?.is_some()
            || self.find_schema(&name).await?.is_some()
        {
            return Err(
                Code::AlreadyExists.error(format!("a schema or connection named {name} already exists"))
            );
        }
        Ok(())
    }

    async fn own_schema_named(&self, name: &ObjectName, if_exists: bool) -> Result<Option<String>> {
        let name = self.schema_name(name).await?;
        if name.matches(HOME_SCHEMA) || name.matches(TEMPORARY_SCHEMA) {
            return Err(Code::InvalidQuery.error(format!("the schema {name} is built in")));
        }
        match self.find_schema(&name).await? {
            None if !if_exists => Err(Code::UnknownSchema.error(format!("unknown schema {name}"))),
            found => Ok(found),
        }
    }

    fn change_schema(&self, old: Option<String>, new: String) -> Command {
        let catalog = self.services.catalog.clone();
        Command::silent((), async move { catalog.change_schema(old.as_deref(), Some(&new)).await })
    }

    pub(crate) async fn create_schema(&self, name: &SchemaName, if_not_exists: bool) -> Result<Command> {
        let SchemaName::Simple(name) = name else { return Err(unsupported("AUTHORIZATION")) };
        let name = self.schema_name(name).await?;
        if if_not_exists && self.find_schema(&name).await?.is_some() {
            return Ok(Command::nothing());
        }
        self.check_free(&name).await.map(|()| self.change_schema(None, name.text))
    }

    pub(crate) async fn alter_schema(&self, alter: AlterSchema) -> Result<Command> {
        let [AlterSchemaOperation::Rename { name }] = &alter.operations[..] else {
            return Err(unsupported(&alter));
        };
        let Some(old) = self.own_schema_named(&alter.name, alter.if_exists).await? else {
            return Ok(Command::nothing());
        };
        let new = self.schema_name(name).await?;
        self.check_free(&new).await.map(|()| self.change_schema(Some(old), new.text))
    }

    pub(crate) async fn drop_schemas(
        self: &Arc<Self>,
        names: &[ObjectName],
        if_exists: bool,
        cascade: bool,
    ) -> Result<Command> {
        let mut schemas = Vec::new();
        for name in names {
            schemas.extend(self.own_schema_named(name, if_exists).await?);
        }
        let session = self.clone();
        Ok(Command::silent((), async move {
            let catalog = &session.services.catalog;
            if cascade {
                let names = catalog.objects().await?.into_iter().map(|object| object.name);
                session.drop_all(names.filter(|name| schemas.contains(&name.schema)).collect()).await?;
            }
            for schema in &schemas {
                catalog.change_schema(Some(schema), None).await?;
            }
            session.leave_schemas(&schemas).await
        }))
    }
}
