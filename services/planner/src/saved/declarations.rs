//! The comments at the top of a saved query: what it is for, its parameters, and how long its answer may be kept.

use std::time::Duration;

use arrow::array::{Array, StringArray};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use serde_json::Value;
use serde_json::value::RawValue;
use weir_core::planner::{Language, Parameter};
use weir_core::{Arguments, Code, Error, Params, Result, Span, types};

/// The names that a URL uses for the reply's form.
const RESERVED: [&str; 2] = ["format", "numbers"];

#[derive(Default)]
pub(crate) struct Declarations {
    pub(crate) description: String,
    pub(crate) parameters: Vec<Parameter>,
    pub(crate) max_age: Option<Duration>,
    pub(crate) stale_while_revalidate: Option<Duration>,
}

/// The name that Weir shows for a type, and its Arrow type. A decimal takes the digits of each value.
fn known_type(name: &str) -> Option<(&'static str, DataType)> {
    Some(match name.split('(').next()?.to_lowercase().as_str() {
        "text" | "varchar" | "char" | "string" | "str" | "uuid" => ("text", DataType::Utf8),
        "bigint" | "int8" => ("bigint", DataType::Int64),
        "integer" | "int" | "int4" => ("integer", DataType::Int32),
        "smallint" | "int2" => ("smallint", DataType::Int16),
        "double" | "float" | "float8" | "real" => ("double", DataType::Float64),
        "decimal" | "numeric" => ("decimal", DataType::Decimal128(38, 0)),
        "boolean" | "bool" => ("boolean", DataType::Boolean),
        "date" => ("date", DataType::Date32),
        "time" => ("time", types::TIME),
        "timestamp" | "datetime" => ("timestamp", types::TIMESTAMP),
        "timestamptz" => ("timestamptz", types::instant()),
        _ => return None,
    })
}

fn invalid(detail: impl std::fmt::Display) -> Error {
    Code::InvalidParameter.error(detail)
}

fn scalar(text: &str, kind: &str, data_type: &DataType) -> Result<ScalarValue> {
    let read = || match data_type {
        DataType::Decimal128(..) => {
            let number =
                serde_json::from_str::<&RawValue>(text).ok().filter(|_| text.parse::<f64>().is_ok())?;
            let exact = Params::value_of(number).ok().filter(|number| !number.data_type().is_floating())?;
            if exact.data_type().is_integer() {
                exact.cast_to(&DataType::Decimal128(19, 0)).ok()
            } else {
                Some(exact)
            }
        }
        DataType::Float64 => {
            text.parse::<f64>().ok().filter(|number| number.is_finite()).map(ScalarValue::from)
        }
        // Arrow would cut a time off.
        DataType::Date32 if text.len() > "2026-01-02".len() => None,
        _ => {
            let strict = CastOptions { safe: false, ..CastOptions::default() };
            ScalarValue::try_from_array(
                &cast_with_options(&StringArray::from(vec![text]), data_type, &strict).ok()?,
                0,
            )
            .ok()
        }
    };
    read().ok_or_else(|| {
        invalid(format!("{} is not a {kind}", Value::from(&text[..text.floor_char_boundary(60)])))
    })
}

/// `texts` is `None` for NULL.
fn typed(parameter: &Parameter, texts: Option<&[String]>) -> Result<ScalarValue> {
    let (kind, data_type) = known_type(parameter.item_type()).unwrap_or(("text", DataType::Utf8));
    let read = || match (texts, parameter.is_list()) {
        (None, false) => Ok(ScalarValue::try_new_null(&data_type)?),
        (None, true) => Ok(ScalarValue::Null),
        (Some([text]), false) => scalar(text, kind, &data_type),
        (Some(texts), false) => Err(invalid(format!("it takes one value, not {}", texts.len()))),
        (Some([]), true) => Ok(ScalarValue::List(ScalarValue::new_list_nullable(&[], &data_type))),
        (Some(texts), true) => {
            Params::list(texts.iter().map(|text| scalar(text, kind, &data_type)).collect::<Result<_>>()?)
        }
    };
    read().map_err(|error| error.within(format!("parameter {}", parameter.name)))
}

fn texts_of_scalar(value: &ScalarValue) -> Result<Option<Vec<String>>> {
    let items = match value {
        _ if value.is_null() => return Ok(None),
        ScalarValue::List(list) => list.value(0),
        other => other.to_array()?,
    };
    let texts = arrow::compute::cast(&items, &DataType::Utf8)?;
    Ok(Some(
        arrow::array::AsArray::as_string::<i32>(&texts)
            .iter()
            .take(texts.len())
            .flatten()
            .map(String::from)
            .collect(),
    ))
}

/// `'a', 2`, also within brackets. The texts come without their quotes.
fn literals(text: &str) -> Option<Option<Vec<String>>> {
    let mut rest = text
        .trim()
        .trim_start_matches("ARRAY")
        .trim_start_matches(['[', '('])
        .trim_end_matches([']', ')'])
        .trim();
    if ["null", "none"].contains(&&*rest.to_lowercase()) {
        return Some(None);
    }
    let mut texts = Vec::new();
    while !rest.is_empty() {
        let end = match rest.chars().next().filter(|quote| ['\'', '"'].contains(quote)) {
            Some(quote) => {
                let mut closings = rest.match_indices(quote).enumerate().skip(1).step_by(2);
                let (_, (end, _)) = closings.find(|(_, (at, _))| !rest[at + 1..].starts_with(quote))?;
                texts.push(rest[1..end].replace(&format!("{quote}{quote}"), &quote.to_string()));
                end + 1
            }
            None => {
                rest.find(',').or(Some(rest.len())).inspect(|end| texts.push(rest[..*end].trim().into()))?
            }
        };
        let after = rest[end..].trim_start();
        rest = if after.is_empty() { after } else { after.strip_prefix(',')?.trim_start() };
    }
    Some(Some(texts))
}

fn parameter(declaration: &str) -> Result<Parameter> {
    let usage = || Code::InvalidQuery.error("@param takes a name, a type, and then optional or = a default");
    let (head, default) =
        declaration.split_once('=').map_or((declaration, None), |(head, default)| (head, Some(default)));
    let head = head.replace(", ", ",").replace(" precision", "");
    let words: Vec<_> = head.split_whitespace().collect();
    let (&[name, kind] | &[name, kind, "optional"]) = &words[..] else { return Err(usage()) };
    let unknown = || {
        Code::InvalidQuery
            .error(format!("unknown type {kind}"))
            .with_hint("use text, bigint, double, decimal, boolean, date or timestamp")
    };
    let (shown, _) = known_type(kind.trim_end_matches("[]")).ok_or_else(unknown)?;
    let default = default.map(|text| literals(text).ok_or_else(usage)).transpose()?;
    let parameter = Parameter {
        name: name.trim_start_matches(['$', '@']).into(),
        r#type: format!("{shown}{}", if kind.ends_with("[]") { "[]" } else { "" }),
        required: words.len() == 2 && default.is_none(),
        default: default.flatten(),
    };
    typed(&parameter, parameter.default.as_deref()).map(|_| parameter)
}

impl Declarations {
    pub(crate) fn parse(text: &str, file: &str) -> Result<Self> {
        let marker = if Language::of_file(file)? == Language::Comprehension { "#" } else { "--" };
        let (mut found, mut description) = (Self::default(), Vec::new());
        for (line, number) in text.lines().map(str::trim).zip(1..).filter(|(line, _)| !line.is_empty()) {
            let Some(comment) = line.strip_prefix(marker).map(str::trim) else { break };
            let duration = |text: &str| {
                humantime::parse_duration(text.trim())
                    .map(Some)
                    .map_err(|error| Code::InvalidQuery.error(error))
            };
            let outcome = match comment.split_once(char::is_whitespace).unwrap_or((comment, "")) {
                ("@param", rest) => parameter(rest).map(|parameter| found.parameters.push(parameter)),
                ("@max_age", rest) => duration(rest).map(|age| found.max_age = age),
                ("@stale_while_revalidate", rest) => {
                    duration(rest).map(|age| found.stale_while_revalidate = age)
                }
                _ => {
                    description.push(comment);
                    Ok(())
                }
            };
            outcome.map_err(|error| error.at(Span::new(number, 1)).within(file))?;
        }
        Ok(Self { description: description.join("\n"), ..found })
    }

    fn bind(
        &self,
        given: impl Fn(&Parameter) -> Result<Option<Option<Vec<String>>>>,
    ) -> Result<Vec<(String, ScalarValue)>> {
        let bind = |parameter: &Parameter| {
            let texts = match given(parameter)? {
                None if parameter.required => {
                    return Err(invalid(format!(
                        "the parameter {} needs a value, of type {}",
                        parameter.name, parameter.r#type
                    )));
                }
                texts => texts.unwrap_or_else(|| parameter.default.clone()),
            };
            Ok((parameter.name.clone(), typed(parameter, texts.as_deref())?))
        };
        self.parameters.iter().map(bind).collect()
    }

    /// A list is a repeated name or, in one value, items with commas between them.
    pub(crate) fn bind_url(&self, pairs: &[(String, String)], takes_undeclared: bool) -> Result<Arguments> {
        let mut values = self.bind(|parameter| {
            let texts: Vec<_> = pairs
                .iter()
                .filter(|(name, _)| *name == parameter.name)
                .map(|(_, text)| text.clone())
                .collect();
            Ok(match &texts[..] {
                [] => None,
                [only] if parameter.is_list() => {
                    Some(Some(only.split(',').filter(|item| !item.is_empty()).map(String::from).collect()))
                }
                _ => Some(Some(texts)),
            })
        })?;
        let declared = || self.parameters.iter().map(|parameter| parameter.name.as_str());
        for (name, text) in
            pairs.iter().filter(|(name, _)| !declared().chain(RESERVED).any(|known| known == name))
        {
            if !takes_undeclared || !self.parameters.is_empty() {
                return Err(
                    invalid(format!("the endpoint has no parameter {name}")).suggest(name, declared())
                );
            }
            let json = serde_json::from_str::<&RawValue>(text).ok();
            values.push((name.clone(), json.map_or(Ok(text.as_str().into()), Params::value_of)?));
        }
        Ok(Arguments::Typed(values.into_iter().collect()))
    }

    /// Gives what was sent its declared types, and what was not its defaults.
    pub(crate) fn complete(&self, arguments: &Arguments) -> Result<Arguments> {
        if self.parameters.is_empty() {
            return Ok(arguments.clone());
        }
        let given = arguments.typed()?;
        let declared = self.bind(|parameter| given.get(&parameter.name).map(texts_of_scalar).transpose())?;
        let others = given.names().filter_map(|name| Some((name.to_owned(), given.get(name)?.clone())));
        Ok(Arguments::Typed(others.chain(declared).collect()))
    }
}
