//! The load call: fields of several tables, as `table/field`, joined from the first table that is listed.

use std::sync::Arc;

use arrow::datatypes::Schema;
use weir_core::names::Name;
use weir_core::{Code, Result};

use super::{Clauses, Found, piece, quote};
use crate::session::Session;

/// What tables without shared keys are joined on.
const USUAL_KEYS: [&str; 2] = ["date", "code"];

fn column<'a>(table: &'a Found, name: &str) -> Result<Option<&'a str>> {
    Name::unquoted(name).pick(table.schema.fields().iter().map(|field| field.name().as_str()))
}

/// Pairs of a column of the first table and one of `other`.
fn join_keys<'a>(first: &'a Found, other: &'a Found, given: &[String]) -> Result<Vec<(&'a str, &'a str)>> {
    let pairs = |names: &mut dyn Iterator<Item = &str>| -> Result<Vec<_>> {
        names
            .filter_map(|name| {
                column(first, name).and_then(|ours| Ok(ours.zip(column(other, name)?))).transpose()
            })
            .collect()
    };
    let shared = |key: &&String| other.keys.iter().any(|theirs| Name::unquoted(*key).matches(theirs));
    let mut keys = pairs(&mut given.iter().map(String::as_str))?;
    if keys.len() < given.len() {
        return Err(Code::UnknownColumn.error(format!(
            "{} and {} don't both have {}",
            first.sql,
            other.sql,
            given.join(", ")
        )));
    }
    if keys.is_empty() {
        keys = pairs(&mut first.keys.iter().filter(shared).map(String::as_str))?;
    }
    if keys.is_empty() {
        keys = pairs(&mut USUAL_KEYS.into_iter())?;
    }
    if keys.is_empty() {
        let error = Code::InvalidQuery
            .error(format!("{} and {} share no key, and no date or code", first.sql, other.sql));
        return Err(error.with_hint("name the columns to join on in keys"));
    }
    Ok(keys)
}

impl Session {
    pub(super) async fn load_sql(self: &Arc<Self>, clauses: &Clauses) -> Result<String> {
        let separator = clauses.sep.as_deref().unwrap_or("/");
        let (mut tables, mut items): (Vec<(&str, Found)>, Vec<_>) = (Vec::new(), Vec::new());
        for item in &clauses.columns.0 {
            let Some((name, field)) = item.split_once(separator).filter(|(name, _)| !name.contains('('))
            else {
                items.push((None, item.as_str()));
                continue;
            };
            let name = name.trim();
            if tables.iter().all(|(known, _)| *known != name) {
                tables.push((name, self.find_for_call(name).await?));
            }
            items.push((tables.iter().position(|(known, _)| *known == name), field.trim()));
        }
        let [(first_name, first), others @ ..] = &tables[..] else {
            return Err(
                Code::BadRequest.error(format!("columns must list at least one table{separator}field"))
            );
        };

        // The other tables' keys go by hidden names, so that a key in `where` means one column.
        let (mut from, mut hidden) = (format!("{} AS {}", first.sql, quote(first_name)), vec![Vec::new()]);
        for (name, other) in others {
            let keys = join_keys(first, other, &clauses.keys.0)?;
            let rename = |field: &Arc<arrow::datatypes::Field>| match keys
                .iter()
                .any(|(_, theirs)| theirs == field.name())
            {
                true => format!("{} AS {}", quote(field.name()), quote(&format!("weir:{}", field.name()))),
                false => quote(field.name()),
            };
            let columns: Vec<_> = other.schema.fields().iter().map(rename).collect();
            let on = keys.iter().map(|(ours, theirs)| {
                format!(
                    "{}.{} = {}.{}",
                    quote(first_name),
                    quote(ours),
                    quote(name),
                    quote(&format!("weir:{theirs}"))
                )
            });
            from += &format!(
                " LEFT JOIN (SELECT {} FROM {}) AS {} ON {}",
                columns.join(", "),
                other.sql,
                quote(name),
                on.collect::<Vec<_>>().join(" AND ")
            );
            hidden.push(keys.into_iter().map(|(_, theirs)| theirs).collect());
        }

        let mut columns = Vec::new();
        for (table, text) in items {
            let Some(index) = table else {
                columns.push(piece("columns", text)?);
                continue;
            };
            let (name, table) = &tables[index];
            let split =
                text.to_ascii_lowercase().rfind(" as ").filter(|_| table.schema.index_of(text).is_err());
            let (field, alias) = split.map_or((text, None), |at| {
                (text[..at].trim(), Some(text[at + 4..].trim().trim_matches('"')))
            });
            let all = table.schema.fields().iter().map(|field| field.name().as_str());
            let unknown = || {
                Code::UnknownColumn
                    .error(format!("unknown column {name}{separator}{field}"))
                    .suggest(field, all.clone())
            };
            let fields = if field == "*" {
                all.clone().filter(|field| !hidden[index].contains(field)).collect()
            } else {
                vec![column(table, field)?.ok_or_else(unknown)?]
            };
            for field in fields {
                let source =
                    if hidden[index].contains(&field) { format!("weir:{field}") } else { field.into() };
                columns.push(format!(
                    "{}.{} AS {}",
                    quote(name),
                    quote(&source),
                    quote(alias.unwrap_or(field))
                ));
            }
        }
        let every_field: Vec<_> =
            tables.iter().flat_map(|(_, table)| table.schema.fields().iter().cloned()).collect();
        clauses.sql(&columns.join(", "), &from, &Schema::new(every_field))
    }
}
