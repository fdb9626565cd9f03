//! Names in the built-in connection: its schemas, and the tables and views in them.

use std::sync::Arc;

use datafusion::catalog::TableProvider;
use weir_catalog::{Content, Lock, Object, TEMPORARY, now};
use weir_core::Code;
use weir_core::Result;
use weir_core::footprint::Dependency;
use weir_core::names::{HOME_CONNECTION, HOME_SCHEMA, Name, TableName};
use weir_core::storage::check_name;

use crate::access::Subject;
use crate::reads::stored_state;
use crate::remote::SourceTable;
use crate::session::{Purpose, Session};
use crate::tables::{Address, read_only, unknown_table};

/// How a caller names the schema of its own temporary tables.
pub(crate) const TEMPORARY_SCHEMA: &str = "temp";
const TEMPORARY_SECONDS: i64 = 24 * 3600;

/// A name that a statement will change, and what has it now.
pub(crate) struct Target {
    pub(crate) name: TableName,
    pub(crate) object: Option<Object>,
    address: Address,
    _lock: Option<Lock>,
}

impl Target {
    pub(crate) fn existing(&self) -> Result<&Object> {
        self.object.as_ref().ok_or_else(|| unknown_table(&self.address))
    }

    /// For a new object of this name.
    pub(crate) fn expires(&self) -> Option<i64> {
        self.name.schema.starts_with(TEMPORARY).then(|| now() + TEMPORARY_SECONDS)
    }
}

impl Session {
    pub(crate) fn own_schema(&self) -> String {
        format!("{TEMPORARY}{}{}", self.caller.owner(), self.caller.session)
    }

    /// An endpoint sees no temporary view, which would let the caller choose what it reads.
    fn is_visible(&self, object: &Object) -> bool {
        object.expires.is_none_or(|expires| {
            !self.is_endpoint && expires > now() && object.name.schema == self.own_schema()
        })
    }

    pub(crate) async fn visible_objects(&self) -> Result<Vec<Object>> {
        Ok(self
            .services
            .catalog
            .objects()
            .await?
            .into_iter()
            .filter(|object| self.is_visible(object) && self.require_read(object).is_ok())
            .collect())
    }

    pub(crate) fn shown_name(&self, object: &Object) -> TableName {
        let schema = if object.expires.is_some() { TEMPORARY_SCHEMA } else { &object.name.schema };
        TableName::new(HOME_CONNECTION, schema, &object.name.name)
    }

    pub(crate) async fn find_schema(&self, name: &Name) -> Result<Option<String>> {
        Ok(match name {
            _ if name.matches(HOME_SCHEMA) => Some(HOME_SCHEMA.into()),
            _ if name.matches(TEMPORARY_SCHEMA) => Some(self.own_schema()),
            _ => name
                .pick(self.services.catalog.schemas().await?.iter().map(String::as_str))?
                .map(String::from),
        })
    }

    /// `in_session` is false inside a lasting view, which means the same to everyone.
    pub(crate) async fn schema_of(&self, address: &Address, in_session: bool) -> Result<String> {
        let Some(name) = &address.schema else {
            return Ok(if in_session { self.default_schema().await?.clone() } else { HOME_SCHEMA.into() });
        };
        self.find_schema(name)
            .await?
            .ok_or_else(|| Code::UnknownSchema.error(format!("unknown schema {name}")))
    }

    /// With `temporary`, a name without a schema first means the caller's temporary table.
    pub(crate) async fn find(&self, address: &Address, temporary: bool) -> Result<Option<Object>> {
        let (schema, own) = (self.schema_of(address, temporary).await?, self.own_schema());
        let mut named = self.services.catalog.objects_named(&address.name.text).await?;
        let state =
            stored_state(named.iter().map(|object| (object.name.schema.as_str(), object.commit.as_str())));
        self.reads.note_state(Dependency::Stored(address.name.text.clone()), &state);
        if !self.is_endpoint && named.iter().any(|object| object.expires.is_some()) {
            self.reads.note_uncacheable();
        }
        named.retain(|object| {
            let in_reach = if object.name.schema == own {
                temporary && (schema == own || address.schema.is_none())
            } else {
                object.name.schema == schema
            };
            in_reach && self.is_visible(object) && address.name.matches(&object.name.name)
        });
        Ok(named.into_iter().max_by_key(|object| object.expires.is_some()))
    }

    pub(crate) async fn home_address(&self, parts: &[Name]) -> Result<Address> {
        let address = self.address(parts).await?;
        address
            .connection
            .as_deref()
            .map_or(Ok(()), |connection| Err(read_only(connection)))
            .map(|()| address)
    }

    /// Takes the name's lock, if the statement is going to run. `temporary` is set where it makes an object, to say
    /// of which kind; otherwise the name means what it does in a query.
    pub(crate) async fn target(&self, parts: &[Name], temporary: Option<bool>) -> Result<Target> {
        let mut address = self.home_address(parts).await?;
        check_name(&address.name)?;
        let is_temporary = match temporary {
            Some(temporary) => temporary,
            None => self.find(&address, true).await?.is_some_and(|object| object.expires.is_some()),
        };
        if is_temporary {
            address.schema = Some(Name::exact(TEMPORARY_SCHEMA));
        }
        let name = TableName::new(HOME_CONNECTION, self.schema_of(&address, true).await?, &address.name.text);
        if !name.schema.starts_with(TEMPORARY) {
            self.require_write(&Subject::new_stored(&name))?;
        }
        if address.schema.is_none() && name.schema != HOME_SCHEMA {
            address.schema = Some(Name::exact(&name.schema));
        }
        let lock = if self.purpose != Purpose::Describe {
            Some(self.services.catalog.lock_table(&name).await?)
        } else {
            None
        };
        let object = self.find(&address, name.schema.starts_with(TEMPORARY)).await?;
        let name = object.as_ref().map_or(name, |object| object.name.clone());
        let target = Target { name, object, address, _lock: lock };
        target.subject().map_or(Ok(()), |table| self.require_write(&table)).map(|()| target)
    }

    pub(crate) async fn open(
        self: &Arc<Self>,
        object: &Object,
        views: &[TableName],
    ) -> Result<Arc<dyn TableProvider>> {
        match &object.content {
            Content::View(text) => return self.expand_view(&object.name, text, views).await,
            Content::Files(table) => return self.open_files(object, table).await,
            Content::Table(_) => {}
        }
        let mut stored = self.stored.lock().await;
        let table = match stored.get(&object.id) {
            Some(table) => table.clone(),
            None => self.services.storage.open(&object.snapshot(false)).await?,
        };
        stored.insert(object.id.clone(), table.clone());
        Ok(SourceTable::provider(self, table))
    }
}
