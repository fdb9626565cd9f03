//! What the caller's roles grant. Every table that a query reads or writes passes through here, whatever its language.

mod barrier;
mod policy;
mod writes;

use std::collections::BTreeSet;
use std::sync::Arc;

use datafusion::catalog::TableProvider;
use weir_catalog::{Content, Object};
use weir_core::access::{Policy, Role};
use weir_core::names::{HOME_CONNECTION, HOME_SCHEMA, Name, TableName};
use weir_core::{Code, Error, Result};
use weir_mql::matches_pattern;

pub(crate) use self::barrier::{Barrier, BarrierExec, BarrierPlanner, PassSafeFilters};
pub(crate) use self::policy::PolicedTable;
use self::policy::Restriction;
use crate::session::Session;

/// Stands for the schema and the table in what a native fragment read.
pub(crate) const ANY_NAME: &str = "*";

/// A table, as grants and policies name it.
pub(crate) struct Subject<'a> {
    name: TableName,
    in_default_schema: bool,
    /// The tables that a stored one's rows came from.
    origins: &'a BTreeSet<TableName>,
}

static NO_ORIGINS: BTreeSet<TableName> = BTreeSet::new();

fn matches(pattern: &str, name: &str) -> bool {
    matches_pattern(&pattern.to_lowercase(), &name.to_lowercase())
}

/// What follows the connection in `pattern`, if that is its connection.
fn within<'a>(pattern: &'a str, connection: &str) -> Option<&'a str> {
    let (first, rest) = pattern.split_once('.').unwrap_or((pattern, ANY_NAME));
    matches(first, connection).then_some(rest)
}

/// A policy errs on the side of applying: in any schema if it names none, and to a file with or without its extension.
fn applies(policy: &Policy, table: &TableName) -> bool {
    let stem = |name: &str| name.split('.').next().unwrap_or_default().to_owned();
    let is_stored_name = !policy.table.contains('.')
        && table.connection == HOME_CONNECTION
        && matches(&policy.table, &table.name);
    let named = |rest: &str| {
        let unqualified = rest
            .split_once('.')
            .filter(|(schema, _)| matches(schema, &table.schema))
            .map_or(rest, |(_, name)| name);
        table.name == ANY_NAME
            || matches(unqualified, &table.name)
            || (table.schema == "main" && matches(&stem(unqualified), &stem(&table.name)))
    };
    is_stored_name || within(&policy.table, &table.connection).is_some_and(named)
}

pub(crate) fn forbidden(what: impl std::fmt::Display) -> Error {
    Code::Forbidden.error(format!("no role of yours may {what}"))
}

impl<'a> Subject<'a> {
    pub(crate) fn stored(object: &'a Object) -> Self {
        let origins =
            if let Content::Table(definition) = &object.content { &definition.origins } else { &NO_ORIGINS };
        Self { origins, ..Self::new_stored(&object.name) }
    }

    pub(crate) fn new_stored(name: &TableName) -> Self {
        Self { name: name.clone(), in_default_schema: name.schema == HOME_SCHEMA, origins: &NO_ORIGINS }
    }

    fn is_named_by(&self, pattern: &str) -> bool {
        let TableName { connection, schema, name } = &self.name;
        within(pattern, connection).is_some_and(|rest| {
            let qualified = rest
                .split_once('.')
                .is_some_and(|(first, last)| matches(first, schema) && matches(last, name));
            rest == ANY_NAME || qualified || (self.in_default_schema && matches(rest, name))
        })
    }

    fn shown(&self) -> String {
        let TableName { connection, name, .. } = &self.name;
        if self.in_default_schema { format!("{connection}.{name}") } else { self.name.to_string() }
    }
}

impl Session {
    /// `None` for a caller who may do anything: an admin, the scheduler, or anyone where there is no `[auth]`.
    fn roles(&self) -> Option<Vec<&Role>> {
        let names = &self.caller.identity.as_ref()?.roles;
        let roles: Vec<_> = names.iter().filter_map(|name| self.services.settings.roles.get(name)).collect();
        (!roles.iter().any(|role| role.admin)).then_some(roles)
    }

    pub(crate) fn is_admin(&self) -> bool {
        self.roles().is_none()
    }

    fn any_role(&self, grants: impl Fn(&Role) -> bool) -> bool {
        self.roles().is_none_or(|roles| roles.into_iter().any(grants))
    }

    pub(crate) fn require_admin(&self, what: &str) -> Result<()> {
        if self.is_admin() { Ok(()) } else { Err(forbidden(what).with_hint("that takes admin = true")) }
    }

    pub(crate) fn require_ad_hoc(&self) -> Result<()> {
        if self
            .any_role(|role| role.read.len() + role.write.len() + role.native.len() + role.models.len() > 0)
        {
            return Ok(());
        }
        Err(forbidden("run queries of its own")
            .with_hint("GET /v1/endpoints lists the saved ones that you may run"))
    }

    pub(crate) fn may_run(&self, endpoint: &str) -> bool {
        self.any_role(|role| role.endpoints.iter().any(|pattern| matches_pattern(pattern, endpoint)))
    }

    pub(crate) fn may_see_connection(&self, connection: &str) -> bool {
        self.any_role(|role| {
            role.read
                .iter()
                .chain(&role.write)
                .chain(&role.native)
                .any(|pattern| within(pattern, connection).is_some())
        })
    }

    /// A copy of a table that any role has a policy on may hold anyone's rows, so no `*` covers it.
    fn is_copy(&self, origins: &BTreeSet<TableName>) -> bool {
        let mut policies = self.services.settings.roles.values().flat_map(|role| &role.policies);
        policies.any(|policy| origins.iter().any(|origin| applies(policy, origin)))
    }

    pub(crate) fn may_use_model(&self, name: &str, origins: &BTreeSet<TableName>) -> bool {
        let grants = |pattern: &String| {
            (matches(pattern, name) || matches(pattern, &format!("{HOME_CONNECTION}.{name}")))
                && !(pattern.contains('*') && self.is_copy(origins))
        };
        self.any_role(|role| role.models.iter().any(grants))
    }

    fn grants(&self, patterns: &[String], table: &Subject) -> bool {
        let is_copy = self.is_copy(table.origins);
        patterns.iter().any(|pattern| {
            table.is_named_by(pattern) && !(is_copy && (pattern.contains('*') || !pattern.contains('.')))
        })
    }

    pub(crate) fn may_read(&self, table: &Subject) -> bool {
        self.any_role(|role| self.grants(&role.read, table))
    }

    /// `is_default` is false where the query names a schema, which may still be the default one.
    pub(crate) async fn source_subject(&self, name: TableName, is_default: bool) -> Subject<'static> {
        let mut subject = Subject { name, in_default_schema: true, origins: &NO_ORIGINS };
        let is_named = |subject: &Subject| {
            self.any_role(|role| {
                role.read.iter().chain(&role.write).any(|pattern| subject.is_named_by(pattern))
            })
        };
        let if_default = is_named(&subject);
        subject.in_default_schema = is_default;
        if if_default && !is_named(&subject) {
            let default = self
                .services
                .connectors
                .table(&subject.name.connection, None, &Name::exact(&subject.name.name))
                .await;
            subject.in_default_schema = default.is_ok_and(|table| table.name == subject.name);
        }
        subject
    }

    /// That a table is missing, and what else there is, are told only to those who could read it.
    pub(crate) fn conceal(
        &self,
        error: Error,
        connection: &str,
        schema: Option<&Name>,
        name: &Name,
    ) -> Error {
        if self.is_admin()
            || !matches!(error.code, Code::UnknownTable | Code::UnknownSchema | Code::InvalidQuery)
        {
            return error;
        }
        let typed = TableName::new(connection, schema.map_or("", |schema| &schema.text), &name.text);
        let subject = Subject { name: typed, in_default_schema: schema.is_none(), origins: &NO_ORIGINS };
        let reads_all = self
            .any_role(|role| role.read.iter().any(|pattern| within(pattern, connection) == Some(ANY_NAME)));
        match self.is_endpoint || self.may_read(&subject) {
            true => Error { hint: error.hint.filter(|_| reads_all), ..error },
            false => forbidden(format!("read {}", subject.shown())),
        }
    }

    /// What each of the roles that grant the table restricts. `None` if one of them shows all of it.
    fn restrictions<'a>(
        &'a self,
        table: &Subject,
        granting: impl Fn(&Role) -> bool,
    ) -> Option<Vec<Restriction<'a>>> {
        let of_role = |role: &'a Role| {
            Some(Restriction(role.policies.iter().filter(|policy| applies(policy, &table.name)).collect()))
        };
        let each = self.roles()?.into_iter().filter(|role| granting(role)).map(of_role);
        each.map(|restriction| restriction.filter(|restriction| !restriction.0.is_empty())).collect()
    }

    /// The table as the caller may see it.
    pub(crate) async fn admit(
        self: &Arc<Self>,
        table: &Subject<'_>,
        rows: Arc<dyn TableProvider>,
    ) -> Result<Arc<dyn TableProvider>> {
        self.reads.note_table(&table.name, table.origins);
        let has_policy = |role: &Role, name| role.policies.iter().any(|policy| applies(policy, name));
        let granting = |role: &Role| {
            self.grants(&role.read, table) || (self.is_endpoint && has_policy(role, &table.name))
        };
        match self.restrictions(table, granting) {
            None => Ok(rows),
            Some(each) if !each.is_empty() => Box::pin(self.police(&table.name, rows, &each)).await,
            Some(_)
                if self.is_endpoint
                    && !self.any_role(|role| table.origins.iter().any(|origin| has_policy(role, origin))) =>
            {
                Ok(rows)
            }
            Some(_) => Err(self.unreadable(table)),
        }
    }

    fn unreadable(&self, table: &Subject) -> Error {
        let error = forbidden(format!("read {}", table.shown()));
        if self.is_endpoint
            || self.any_role(|role| role.read.iter().any(|pattern| table.is_named_by(pattern)))
        {
            return error
                .with_hint("it was built from a table that has a policy, so it must be granted by its name");
        }
        error
    }

    /// A temporary table is its maker's, and needs no grant.
    pub(crate) async fn open_as_caller(
        self: &Arc<Self>,
        object: &Object,
        views: &[TableName],
    ) -> Result<Arc<dyn TableProvider>> {
        let subject = Subject::stored(object);
        if object.expires.is_some() {
            self.reads.note_table(&subject.name, subject.origins);
            return self.open(object, views).await;
        }
        self.require_read(object)?;
        self.admit(&subject, self.open(object, views).await?).await
    }

    /// Before a view is expanded, whose errors would tell what it reads.
    pub(crate) fn require_read(&self, object: &Object) -> Result<()> {
        let table = Subject::stored(object);
        if self.is_endpoint || object.expires.is_some() || self.may_read(&table) {
            Ok(())
        } else {
            Err(self.unreadable(&table))
        }
    }

    pub(crate) fn is_policed(&self, object: &Object) -> bool {
        let table = &Subject::stored(object);
        object.expires.is_none() && self.restrictions(table, |role| self.grants(&role.read, table)).is_some()
    }

    /// No policy can filter what a source runs as it is.
    pub(crate) fn require_native(&self, connection: &str) -> Result<()> {
        let everything = TableName::new(connection, ANY_NAME, ANY_NAME);
        let is_policed =
            || self.any_role(|role| role.policies.iter().any(|policy| applies(policy, &everything)));
        if self.any_role(|role| role.native.iter().any(|pattern| matches(pattern, connection)))
            || (self.is_endpoint && !is_policed())
        {
            return Ok(());
        }
        Err(forbidden(format!("send SQL of its own to {connection}"))
            .with_hint("that takes a native grant, since no policy can filter it"))
    }

    /// For `weir check`: each policy's table, and what is wrong with the policy.
    pub(crate) async fn check_policies(self: &Arc<Self>) -> Result<Vec<(String, Result<String>)>> {
        self.require_admin("check the policies")?;
        let tables = self.list_reachable(&Default::default()).await?.tables;
        let mut findings = Vec::new();
        let policies: Vec<_> = self
            .services
            .settings
            .roles
            .iter()
            .flat_map(|(name, role)| role.policies.iter().map(move |policy| (name, policy)))
            .collect();
        for (role, policy) in policies {
            let mut outcome = Ok("policy; no such table exists yet".to_owned());
            for table in tables.iter().filter(|table| applies(policy, &table.name)) {
                let planned = async {
                    self.try_policy(&table.name, self.table_at((&table.name).into(), &[]).await?, policy)
                        .await
                };
                outcome = outcome.and(planned.await.map(|()| "policy".into()));
            }
            findings.push((format!("{role}: {}", policy.table), outcome));
        }
        Ok(findings)
    }
}
