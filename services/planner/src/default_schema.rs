//! USE SCHEMA. It holds for a caller's session, as its temporary tables do.

use std::sync::Arc;

use datafusion::sql::sqlparser::ast::ObjectName;
use weir_core::footprint::Dependency;
use weir_core::names::{HOME_SCHEMA, Name};
use weir_core::{Code, Result};

use crate::session::Session;
use crate::tables::name_parts;
use crate::writes::Command;

impl Session {
    /// `None` where callers share cache entries, or where the query is not the caller's own.
    fn schema_note(&self) -> Option<String> {
        let is_own = !self.is_endpoint && (self.caller.identity.is_none() || !self.caller.session.is_empty());
        is_own.then(|| format!("schema of {}", self.own_schema()))
    }

    /// What a name without a schema means.
    pub(crate) async fn default_schema(&self) -> Result<&String> {
        let find = async || {
            let Some(note) = self.schema_note() else { return Ok(HOME_SCHEMA.into()) };
            let chosen = self.services.catalog.note(&note).await?;
            self.reads.note_state(Dependency::Note(note), chosen.as_deref().unwrap_or_default());
            Ok(chosen.unwrap_or(HOME_SCHEMA.into()))
        };
        self.chosen_schema.get_or_try_init(find).await
    }

    /// For schemas that have been dropped.
    pub(crate) async fn leave_schemas(&self, schemas: &[String]) -> Result<()> {
        match self.schema_note() {
            Some(note) if schemas.contains(self.default_schema().await?) => {
                self.services.catalog.put_note(&(note, HOME_SCHEMA.into())).await
            }
            _ => Ok(()),
        }
    }

    pub(crate) async fn use_schema(self: &Arc<Self>, name: &ObjectName) -> Result<Command> {
        let note = self
            .schema_note()
            .ok_or_else(|| Code::BadRequest.error("with a token, USE needs the header weir-session"))?;
        let address = self.home_address(&[name_parts(name), vec![Name::exact("")]].concat()).await?;
        let (schema, catalog) = (self.schema_of(&address, false).await?, self.services.catalog.clone());
        Ok(Command::silent((), async move { catalog.put_note(&(note, schema)).await }))
    }
}
