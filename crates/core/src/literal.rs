//! The one writer of values for each dialect. It relies on the session settings that each connector makes.

use arrow::array::{Array, RecordBatch};
use arrow::datatypes::{DataType, TimeUnit};
use arrow::temporal_conversions::timestamp_us_to_datetime;
use datafusion::common::ScalarValue;

use crate::connectors::Dialect::{self, *};
use crate::{Code, Result, types};

impl Dialect {
    pub fn quote_text(self, text: &str) -> String {
        match self {
            MySql => format!("'{}'", text.replace('\\', "\\\\").replace('\'', "''").replace('\0', "\\0")),
            Redshift => format!("'{}'", text.replace('\\', "\\\\").replace('\'', "''")),
            BigQuery => {
                let escaped = text.replace('\\', "\\\\").replace('\'', "\\'");
                format!("'{}'", escaped.replace('\n', "\\n").replace('\r', "\\r"))
            }
            // It would drop a backslash at the end of a line, with the line break.
            SqlServer if text.contains("\\\n") || text.contains("\\\r") => {
                let pieces: Vec<_> = text.split_inclusive('\\').map(|piece| self.quote_text(piece)).collect();
                format!("(CAST(N'' AS nvarchar(max)) + {})", pieces.join(" + "))
            }
            SqlServer => format!("N'{}'", text.replace('\'', "''")),
            _ => format!("'{}'", text.replace('\'', "''")),
        }
    }

    /// SQL that is one operand, whatever stands around it.
    pub fn literal(self, value: &ScalarValue) -> Result<String> {
        let unwritable = || {
            format!("{} has no exact form of this {} value", self.name(), types::sql_name(&value.data_type()))
        };
        if self == Weir { weir(value) } else { self.database_literal(value) }
            .ok_or_else(|| Code::InvalidValue.error(unwritable()))
    }

    fn database_literal(self, value: &ScalarValue) -> Option<String> {
        let data_type = value.data_type();
        let typed = |text: &str| Some(format!("CAST({text} AS {})", postgres_type(&data_type)?));
        let signed = |digits: String| if digits.starts_with('-') { format!("({digits})") } else { digits };
        let keyed = |keyword: &str, text: String| match (self, keyword) {
            (Sqlite, _) => format!("'{text}'"),
            (SqlServer, "TIMESTAMP") => format!("CAST('{text}' AS datetime2)"),
            (SqlServer, "TIMESTAMPTZ") => format!("CAST('{text} +00:00' AS datetimeoffset)"),
            (SqlServer, _) => format!("CAST('{text}' AS {keyword})"),
            (Oracle | BigQuery, "TIMESTAMPTZ") => {
                format!("TIMESTAMP '{text}{}+00:00'", if self == Oracle { " " } else { "" })
            }
            (BigQuery, "TIMESTAMP") => format!("DATETIME '{text}'"),
            (Odbc, "DATE") => format!("{{d '{text}'}}"),
            (Odbc, "TIME") => format!("{{t '{text}'}}"),
            (Odbc, _) => format!("{{ts '{text}'}}"),
            (FlightSql, "TIMESTAMPTZ") => format!("CAST('{text}+00:00' AS TIMESTAMP WITH TIME ZONE)"),
            (MySql, "TIMESTAMPTZ") => format!("TIMESTAMP '{text}'"),
            _ => format!("{keyword} '{text}'"),
        };
        Some(match (value, self) {
            _ if value.is_null() => typed("NULL").filter(|_| self == Postgres).unwrap_or("NULL".into()),
            // Postgres and SQLite would end the statement at a NUL.
            _ if data_type.is_string() => {
                self.quote_text(value.try_as_str()?.filter(|text| self == MySql || !text.contains('\0'))?)
            }
            (ScalarValue::Boolean(truth), SqlServer | Oracle) => u8::from((*truth)?).to_string(),
            (ScalarValue::Boolean(truth), _) => if (*truth)? { "(1 = 1)" } else { "(1 = 0)" }.into(),
            (ScalarValue::UInt64(Some(large)), Sqlite) if i64::try_from(*large).is_err() => return None,
            _ if data_type.is_integer() => signed(value.to_string()),
            // Bare, it would be a double there.
            (_, BigQuery) if data_type.is_decimal() => format!("BIGNUMERIC '{}'", as_text(value)?),
            // With a point, it is a decimal in the source too.
            _ if data_type.is_decimal() => signed(
                as_text(value).map(|digits| if digits.contains('.') { digits } else { digits + ".0" })?,
            ),
            (_, Postgres) if data_type.is_floating() => typed(&self.quote_text(&as_text(value)?))?,
            _ if data_type.is_floating() => {
                let ScalarValue::Float64(Some(float)) = value.cast_to(&DataType::Float64).ok()? else {
                    return None;
                };
                signed(
                    float
                        .is_finite()
                        .then(|| format!("{float:e}{}", if self == Oracle { "d" } else { "" }))?,
                )
            }
            (
                ScalarValue::Binary(bytes) | ScalarValue::BinaryView(bytes) | ScalarValue::LargeBinary(bytes),
                _,
            ) => {
                let hex: String = bytes.iter().flatten().map(|byte| format!("{byte:02x}")).collect();
                match self {
                    Postgres => format!("CAST('\\x{hex}' AS bytea)"),
                    MySql => format!("_binary X'{hex}'"),
                    SqlServer => format!("0x{hex}"),
                    Oracle => format!("HEXTORAW('{hex}')"),
                    Redshift | BigQuery => format!("FROM_HEX('{hex}')"),
                    _ => format!("X'{hex}'"),
                }
            }
            (ScalarValue::Date32(_), _) => keyed("DATE", as_text(value)?),
            _ if matches!(data_type, DataType::Time32(_) | DataType::Time64(_)) => {
                keyed("TIME", as_text(value)?)
            }
            _ if let DataType::Timestamp(_, zone) = &data_type => {
                let in_microseconds =
                    value.cast_to(&DataType::Timestamp(TimeUnit::Microsecond, zone.clone())).ok()?;
                let ScalarValue::TimestampMicrosecond(Some(micros), _) = in_microseconds else { return None };
                // Every session is in UTC.
                let keyword = if zone.is_some() { "TIMESTAMPTZ" } else { "TIMESTAMP" };
                let text = timestamp_us_to_datetime(micros)
                    .filter(|_| in_microseconds.cast_to(&data_type).is_ok_and(|back| back == *value))?;
                keyed(keyword, text.to_string())
            }
            (ScalarValue::IntervalMonthDayNano(Some(span)), Postgres) if span.nanoseconds % 1000 == 0 => {
                format!(
                    "INTERVAL '{} months {} days {} microseconds'",
                    span.months,
                    span.days,
                    span.nanoseconds / 1000
                )
            }
            (ScalarValue::List(list), Postgres) => self.array(list.value(0).as_ref()).ok()?,
            _ => return None,
        })
    }

    /// Each value of a column.
    pub fn literals(self, values: &dyn Array) -> Result<Vec<String>> {
        (0..values.len()).map(|row| self.literal(&ScalarValue::try_from_array(values, row)?)).collect()
    }

    /// A SELECT of these rows.
    pub fn rows(self, rows: &RecordBatch) -> Result<String> {
        let names: Vec<_> =
            rows.schema_ref().fields().iter().map(|field| self.quote_name(field.name())).collect();
        if self == Postgres && !rows.columns().iter().any(|column| column.data_type().is_nested()) {
            let arrays = rows
                .columns()
                .iter()
                .map(|column| self.array(column.as_ref()))
                .collect::<Result<Vec<_>>>()?;
            return Ok(format!("SELECT * FROM unnest({}) AS rows ({})", arrays.join(", "), names.join(", ")));
        }
        let columns =
            rows.columns().iter().map(|column| self.literals(column.as_ref())).collect::<Result<Vec<_>>>()?;
        let first = names
            .iter()
            .zip(&columns)
            .map(|(name, values)| format!("{} AS {name}", values.first().map_or("NULL", String::as_str)));
        let first = format!("SELECT {}", first.collect::<Vec<_>>().join(", "));
        let list =
            |row: usize| columns.iter().map(|values| values[row].as_str()).collect::<Vec<_>>().join(", ");
        let each = |from, write: &dyn Fn(String) -> String, between| {
            (from..rows.num_rows()).map(|row| write(list(row))).collect::<Vec<_>>().join(between)
        };
        let dual = if self == Oracle { " FROM dual" } else { "" };
        Ok(match (rows.num_rows(), self) {
            (0, _) => format!("{first} FROM {} WHERE 0 = 1", self.one_row()),
            (1, _) => first + dual,
            (_, SqlServer) => format!(
                "SELECT * FROM (VALUES {}) AS given ({})",
                each(0, &|row| format!("({row})"), ", "),
                names.join(", ")
            ),
            _ if self.is_basic() => {
                format!("{first}{dual} {}", each(1, &|row| format!("UNION ALL SELECT {row}{dual}"), " "))
            }
            // MySQL needs the word ROW, which MariaDB refuses and skips in this comment.
            (_, MySql) => {
                format!("{first} UNION ALL VALUES {}", each(1, &|row| format!("/*!80019 ROW*/({row})"), ", "))
            }
            _ => format!("{first} UNION ALL VALUES {}", each(1, &|row| format!("({row})"), ", ")),
        })
    }

    /// A Postgres array. As one text, it is read far faster than a list of expressions.
    pub fn array(self, values: &dyn Array) -> Result<String> {
        let Some(item_type) = postgres_type(values.data_type()).filter(|name| *name != "bytea") else {
            return Ok(if values.is_empty() {
                "'{}'".into()
            } else {
                format!("ARRAY[{}]", self.literals(values)?.join(", "))
            });
        };
        let texts = arrow::compute::cast(values, &DataType::Utf8)?;
        let item = |text: Option<&str>| {
            text.map_or("NULL".into(), |text| {
                format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\""))
            })
        };
        let items: Vec<_> = arrow::array::AsArray::as_string::<i32>(&texts).iter().map(item).collect();
        Ok(format!("CAST({} AS {item_type}[])", self.literal(&format!("{{{}}}", items.join(",")).into())?))
    }
}

pub fn as_text(value: &ScalarValue) -> Option<String> {
    Some(value.cast_to(&DataType::Utf8).ok()?.try_as_str()??.to_owned())
}

/// Goes by way of text, and only if that gives the very same value back.
fn weir(value: &ScalarValue) -> Option<String> {
    let (data_type, text) = (value.data_type(), if value.is_null() { None } else { Some(as_text(value)?) });
    if data_type.is_nested() || ScalarValue::Utf8(text.clone()).cast_to(&data_type).ok()? != *value {
        return None;
    }
    Some(match (&data_type, text) {
        (DataType::Utf8, Some(text)) => Weir.quote_text(&text),
        (DataType::Int64, Some(text)) if !text.starts_with('-') => text,
        (_, text) => format!(
            "arrow_cast({}, {})",
            text.map_or("NULL".into(), |text| Weir.quote_text(&text)),
            Weir.quote_text(&data_type.to_string())
        ),
    })
}

pub fn postgres_type(data_type: &DataType) -> Option<&'static str> {
    Some(match data_type {
        DataType::Boolean => "bool",
        DataType::Int16 => "int2",
        DataType::Int32 => "int4",
        DataType::Int64 => "int8",
        DataType::Float32 => "float4",
        DataType::Float64 => "float8",
        DataType::Decimal128(..) | DataType::Decimal256(..) => "numeric",
        DataType::Utf8 | DataType::Utf8View | DataType::LargeUtf8 => "text",
        DataType::Binary => "bytea",
        DataType::Date32 => "date",
        DataType::Time64(TimeUnit::Microsecond) => "time",
        DataType::Timestamp(TimeUnit::Microsecond, None) => "timestamp",
        DataType::Timestamp(TimeUnit::Microsecond, Some(_)) => "timestamptz",
        _ => return None,
    })
}
