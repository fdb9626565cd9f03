//! What a table may be, and how incoming rows are fitted to one.

use std::sync::Arc;

use arrow::array::{Array, RecordBatch};
use arrow::datatypes::{DataType, Field, FieldRef, Schema, TimeUnit};
use weir_core::names::Name;
use weir_core::storage::Definition;
use weir_core::{Code, Error, Result, types};

const MAX_COLUMNS: usize = 10_000;

/// The type in which a column is stored: one that other tools read from Parquet as the same thing.
pub(crate) fn stored_field(field: &Field) -> FieldRef {
    let data_type = match types::plain(field.data_type()) {
        DataType::Null => DataType::Utf8,
        DataType::Date64 => DataType::Date32,
        DataType::Time32(_) => types::TIME,
        DataType::Timestamp(TimeUnit::Second, zone) => DataType::Timestamp(TimeUnit::Microsecond, zone),
        other => other,
    };
    Arc::new(Field::new(field.name(), data_type, field.is_nullable()))
}

fn invalid(detail: String) -> Error {
    Code::InvalidQuery.error(detail)
}

/// The exact names of the columns that a user listed.
pub(crate) fn column_names(definition: &Definition, names: &[String]) -> Result<Vec<String>> {
    let exact = |name| Ok(definition.columns.field(definition.column(&Name::unquoted(name))?).name().clone());
    names.iter().map(exact).collect()
}

fn first_repeat<'a>(names: impl IntoIterator<Item = &'a String>) -> Option<&'a String> {
    let mut seen = std::collections::HashSet::new();
    names.into_iter().find(|name| !seen.insert(*name))
}

fn can_store(data_type: &DataType) -> bool {
    match data_type {
        DataType::Interval(_) | DataType::Union(..) => false,
        DataType::Struct(fields) => {
            !fields.is_empty() && fields.iter().all(|field| can_store(field.data_type()))
        }
        DataType::List(item) | DataType::FixedSizeList(item, _) | DataType::Map(item, _) => {
            can_store(item.data_type())
        }
        _ => true,
    }
}

pub(crate) fn check_definition(definition: &Definition) -> Result<()> {
    let Definition { columns, keys, partition_by, .. } = definition;
    let names = columns.fields().iter().map(|field| field.name());
    if let Some(name) =
        first_repeat(names).or_else(|| first_repeat(keys)).or_else(|| first_repeat(partition_by))
    {
        return Err(invalid(format!("the column {name} is named twice")));
    }
    if columns.fields().is_empty() {
        return Err(invalid("there are no columns, as in an empty file".into()));
    }
    if !(partition_by.len() + 1..=MAX_COLUMNS).contains(&columns.fields().len()) {
        return Err(invalid(format!(
            "a table needs a column that it is not partitioned by, and has at most {MAX_COLUMNS}"
        )));
    }
    for field in columns.fields() {
        let (name, data_type) = (field.name(), field.data_type());
        let spellable = data_type.is_string()
            || data_type.is_integer()
            || data_type.is_decimal()
            || matches!(data_type, DataType::Boolean | DataType::Date32 | DataType::Timestamp(..));
        let role = match () {
            () if !can_store(data_type) => "stored in Parquet",
            () if keys.contains(name) && data_type.is_nested() => "a key",
            () if partition_by.contains(name) && (!spellable || name.is_empty()) => "a partition",
            () => continue,
        };
        return Err(invalid(format!(
            "the column {name} is {}, which can't be {role}",
            types::sql_name(data_type)
        )));
    }
    Ok(())
}

/// For each column of the table, the incoming column that has its name; and the incoming columns that are new.
pub(crate) fn match_columns(
    table: &Schema,
    incoming: &Schema,
) -> Result<(Vec<Option<usize>>, Vec<FieldRef>)> {
    let (mut sources, mut new) = (vec![None; table.fields().len()], Vec::new());
    for (index, field) in incoming.fields().iter().enumerate() {
        // A column that comes under its exact name is not also meant by another spelling.
        let names = table.fields().iter().map(|column| column.name().as_str());
        let free = names.filter(|name| name == field.name() || incoming.index_of(name).is_err());
        match Name::unquoted(field.name()).pick(free)?.map(|name| table.index_of(name)).transpose()? {
            Some(column) if sources[column].is_some() => {
                return Err(invalid(format!("the column {} is given twice", field.name())));
            }
            Some(column) => sources[column] = Some(index),
            None => new.push(stored_field(&field.as_ref().clone().with_nullable(true))),
        }
    }
    Ok((sources, new))
}

pub(crate) fn check_not_null(
    batch: &RecordBatch,
    definition: &Definition,
    is_given: impl Fn(usize) -> bool,
) -> Result<()> {
    let mut columns = definition.columns.fields().iter().zip(batch.columns()).enumerate();
    match columns
        .find(|(index, (field, values))| !field.is_nullable() && values.null_count() > 0 && is_given(*index))
    {
        Some((_, (field, _))) => Err(Code::InvalidValue
            .error(format!("column {} is NOT NULL, and a row has no value for it", field.name()))),
        None => Ok(()),
    }
}
