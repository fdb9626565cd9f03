//! Arrow types as users see them.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef, Schema, SchemaRef, TimeUnit};
use datafusion::logical_expr::binary::comparison_coercion;

pub const TIMESTAMP: DataType = DataType::Timestamp(TimeUnit::Microsecond, None);
pub const TIME: DataType = DataType::Time64(TimeUnit::Microsecond);

pub fn instant() -> DataType {
    DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into()))
}

/// The narrowest decimal that holds `precision` digits.
pub fn decimal(precision: u8, scale: i8) -> DataType {
    if precision <= 38 {
        DataType::Decimal128(precision, scale)
    } else {
        DataType::Decimal256(precision, scale)
    }
}

/// The precision and scale of a decimal type.
pub fn decimal_digits(data_type: &DataType) -> Option<(u8, i8)> {
    use DataType::*;
    match data_type {
        Decimal32(p, s) | Decimal64(p, s) | Decimal128(p, s) | Decimal256(p, s) => Some((*p, *s)),
        _ => None,
    }
}

fn name_of(field: &Field) -> String {
    if crate::shape::is_json(field) { "json".into() } else { sql_name(field.data_type()) }
}

pub fn sql_name(data_type: &DataType) -> String {
    use DataType::*;
    let name = match data_type {
        Null => "null",
        Boolean => "boolean",
        Int8 => "tinyint",
        Int16 => "smallint",
        Int32 => "integer",
        Int64 => "bigint",
        UInt8 => "tinyint unsigned",
        UInt16 => "smallint unsigned",
        UInt32 => "integer unsigned",
        UInt64 => "bigint unsigned",
        Float16 | Float32 => "real",
        Float64 => "double",
        Utf8 | LargeUtf8 | Utf8View => "text",
        Binary | LargeBinary | BinaryView | FixedSizeBinary(_) => "binary",
        Date32 | Date64 => "date",
        Time32(_) | Time64(_) => "time",
        Timestamp(_, None) => "timestamp",
        Timestamp(_, Some(_)) => "timestamptz",
        Interval(_) | Duration(_) => "interval",
        Map(..) => "map",
        Union(..) => "union",
        Decimal32(p, s) | Decimal64(p, s) | Decimal128(p, s) | Decimal256(p, s) => {
            return format!("decimal({p},{s})");
        }
        List(item) | LargeList(item) | ListView(item) | LargeListView(item) | FixedSizeList(item, _) => {
            return format!("{}[]", name_of(item));
        }
        Struct(fields) => {
            let fields: Vec<_> = fields.iter().map(|f| format!("{} {}", f.name(), name_of(f))).collect();
            return format!("struct({})", fields.join(", "));
        }
        Dictionary(_, values) => return sql_name(values),
        RunEndEncoded(_, values) => return sql_name(values.data_type()),
    };
    name.to_owned()
}

/// The type without the view, large and dictionary layouts, which many Arrow clients can't read.
pub fn plain(data_type: &DataType) -> DataType {
    use DataType::*;
    let child = |field: &FieldRef| Arc::new(field.as_ref().clone().with_data_type(plain(field.data_type())));
    match data_type {
        Utf8View | LargeUtf8 => Utf8,
        BinaryView | LargeBinary => Binary,
        Decimal32(p, s) | Decimal64(p, s) => Decimal128(*p, *s),
        List(item) | LargeList(item) | ListView(item) | LargeListView(item) => List(child(item)),
        FixedSizeList(item, size) => FixedSizeList(child(item), *size),
        Struct(fields) => Struct(fields.iter().map(child).collect()),
        Map(entries, sorted) => Map(child(entries), *sorted),
        Dictionary(_, values) => plain(values),
        RunEndEncoded(_, values) => plain(values.data_type()),
        other => other.clone(),
    }
}

pub fn plain_schema(schema: &Schema) -> SchemaRef {
    let fields = schema.fields().iter().map(|f| f.as_ref().clone().with_data_type(plain(f.data_type())));
    Arc::new(Schema::new_with_metadata(fields.collect::<Vec<_>>(), schema.metadata().clone()))
}

/// Nullability changes as a plan is optimised, so a result never promises that a column has no NULL.
pub fn all_nullable(schema: &Schema) -> SchemaRef {
    schema_of(schema.fields().iter().map(|field| (field.name(), field.data_type().clone())))
}

/// A schema of nullable columns.
pub fn schema_of<S: Into<String>>(columns: impl IntoIterator<Item = (S, DataType)>) -> SchemaRef {
    let fields = columns.into_iter().map(|(name, data_type)| Field::new(name, data_type, true));
    Arc::new(Schema::new(fields.collect::<Vec<_>>()))
}

/// Files may have columns that others lack, and narrower forms of one type.
pub fn add_columns(columns: &mut Vec<(String, DataType)>, schema: &Schema) -> crate::Result<()> {
    for field in schema.fields() {
        let new = plain(field.data_type());
        match columns.iter_mut().find(|(name, _)| name == field.name()) {
            None => columns.push((field.name().clone(), new)),
            Some((_, old)) if *old == new || new.is_null() => {}
            Some((name, old)) => {
                let alike = |is: fn(&DataType) -> bool| is(old) && is(&new);
                let widens = old.is_null()
                    || [
                        DataType::is_integer,
                        DataType::is_floating,
                        DataType::is_decimal,
                        DataType::is_temporal,
                    ]
                    .into_iter()
                    .any(alike);
                *old = comparison_coercion(old, &new).filter(|_| widens).ok_or_else(|| {
                    let (new, old) = (sql_name(&new), sql_name(old));
                    crate::Code::SourceError
                        .error(format!("the column {name} is {new} here, and {old} in an earlier file"))
                })?;
            }
        }
    }
    Ok(())
}

/// A schema in JSON: Arrow's IPC form, which is stable across versions, in base64.
pub mod schema_as_text {
    use arrow::datatypes::{Schema, SchemaRef};
    use arrow::ipc::convert::{IpcSchemaEncoder, fb_to_schema};
    use arrow::ipc::writer::DictionaryTracker;
    use base64::prelude::{BASE64_STANDARD, Engine};
    use serde::de::Error;
    use serde::{Deserialize, Deserializer, Serializer};

    pub fn serialize<S: Serializer>(schema: &Schema, to: S) -> Result<S::Ok, S::Error> {
        let mut dictionaries = DictionaryTracker::new(false);
        let encoded = IpcSchemaEncoder::new().with_dictionary_tracker(&mut dictionaries).schema_to_fb(schema);
        to.serialize_str(&BASE64_STANDARD.encode(encoded.finished_data()))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<SchemaRef, D::Error> {
        let bytes = BASE64_STANDARD.decode(String::deserialize(from)?).map_err(D::Error::custom)?;
        Ok(fb_to_schema(arrow::ipc::root_as_schema(&bytes).map_err(D::Error::custom)?).into())
    }
}

pub mod field_as_text {
    use arrow::datatypes::{FieldRef, Schema};
    use serde::de::Error;
    use serde::{Deserializer, Serializer};

    pub fn serialize<S: Serializer>(field: &FieldRef, to: S) -> Result<S::Ok, S::Error> {
        super::schema_as_text::serialize(&Schema::new([field.clone()]), to)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<FieldRef, D::Error> {
        super::schema_as_text::deserialize(from)?
            .fields()
            .first()
            .cloned()
            .ok_or_else(|| D::Error::custom("no field"))
    }
}

/// The columns as REST lists them.
pub fn columns_json(schema: &Schema) -> serde_json::Value {
    schema
        .fields()
        .iter()
        .map(|field| serde_json::json!({"name": field.name(), "type": name_of(field)}))
        .collect()
}
