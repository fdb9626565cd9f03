//! Hive's names of types.

use arrow::datatypes::{DataType, Field};
use weir_core::types;

/// Splits at the commas that no bracket encloses.
fn parts(list: &str) -> impl Iterator<Item = &str> {
    let mut depth = 0;
    list.split(move |letter| {
        depth += i32::from("<(".contains(letter)) - i32::from(">)".contains(letter));
        letter == ',' && depth == 0
    })
}

pub(super) fn data_type(name: &str) -> Option<DataType> {
    let name = name.trim();
    let (kind, inner) = name
        .split_once(['<', '('])
        .map_or((name, None), |(kind, rest)| (kind, rest.strip_suffix(['>', ')'])));
    let inner: Vec<_> = inner.into_iter().flat_map(parts).collect();
    Some(match (kind.to_lowercase().as_str(), &inner[..]) {
        ("boolean", _) => DataType::Boolean,
        ("tinyint", _) => DataType::Int8,
        ("smallint", _) => DataType::Int16,
        ("int" | "integer", _) => DataType::Int32,
        ("bigint", _) => DataType::Int64,
        ("float", _) => DataType::Float32,
        ("double", _) => DataType::Float64,
        ("decimal", [precision, scale]) => {
            types::decimal(precision.trim().parse().ok()?, scale.trim().parse().ok()?)
        }
        ("decimal", []) => types::decimal(10, 0),
        ("string" | "varchar" | "char", _) => DataType::Utf8,
        ("binary", _) => DataType::Binary,
        ("date", _) => DataType::Date32,
        ("timestamp" | "timestamp_ntz", _) => types::TIMESTAMP,
        ("array", [item]) => DataType::new_list(data_type(item)?, true),
        ("struct", members) => {
            let member = |text: &&str| {
                text.split_once(':')
                    .and_then(|(name, own)| Some(Field::new(name.trim(), data_type(own)?, true)))
            };
            DataType::Struct(members.iter().map(member).collect::<Option<Vec<_>>>()?.into())
        }
        ("map", [key, value]) => {
            let (key, value) =
                (Field::new("key", data_type(key)?, false), Field::new("value", data_type(value)?, true));
            Field::new_map("", "entries", key, value, false, true).data_type().clone()
        }
        _ => return None,
    })
}
