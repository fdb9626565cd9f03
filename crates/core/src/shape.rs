//! Arrow metadata that says which JSON value a result stands for. Without any, it is an array of objects.

use std::collections::HashMap;

use arrow::datatypes::Field;

const EXTENSION: &str = "ARROW:extension:name";
const JSON: &str = "arrow.json";

type Metadata = HashMap<String, String>;

/// What the rows are together. It is in a schema's metadata.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Whole {
    List,
    /// There is one row, and it is the result.
    Value,
    /// Each row is a key and its value.
    Map,
}

/// What one row is. It is in the metadata of a schema, or of a struct's field.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Row {
    Object,
    Array,
    /// There is one column, and it is the row.
    Value,
}

impl Whole {
    pub fn of(metadata: &Metadata) -> Self {
        match metadata.get("weir.result").map(String::as_str) {
            Some("value") => Self::Value,
            Some("map") => Self::Map,
            _ => Self::List,
        }
    }

    pub fn entry(self) -> (String, String) {
        ("weir.result".into(), format!("{self:?}").to_lowercase())
    }
}

impl Row {
    pub fn of(metadata: &Metadata) -> Self {
        match metadata.get("weir.row").map(String::as_str) {
            Some("array") => Self::Array,
            Some("value") => Self::Value,
            _ => Self::Object,
        }
    }

    pub fn entry(self) -> (String, String) {
        ("weir.row".into(), format!("{self:?}").to_lowercase())
    }
}

/// Marks a column of text as holding JSON.
pub fn json_entry() -> (String, String) {
    (EXTENSION.into(), JSON.into())
}

/// Whether Weir wrote the column's JSON itself, as the whole of a row's value. A file's text is not trusted to be valid.
pub fn is_computed_json(field: &Field) -> bool {
    is_json(field) && Row::of(field.metadata()) == Row::Value
}

pub fn is_json(field: &Field) -> bool {
    field.data_type().is_string() && field.metadata().get(EXTENSION).is_some_and(|name| name == JSON)
}
