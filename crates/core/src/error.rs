//! The one error type, and how the libraries' errors become it.

use std::fmt;
use std::sync::Arc;

use arrow::error::ArrowError;
use datafusion::common::{DataFusionError, SchemaError};
use serde::{Deserialize, Serialize};

use crate::names;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, as a stable name that clients can match on.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Code {
    BadRequest,
    SyntaxError,
    InvalidQuery,
    InvalidParameter,
    UnknownConnection,
    UnknownSchema,
    UnknownTable,
    UnknownColumn,
    UnknownFunction,
    Unsupported,
    TooComplex,
    Unauthenticated,
    Forbidden,
    ReadOnly,
    NotFound,
    MethodNotAllowed,
    NotAcceptable,
    AlreadyExists,
    Conflict,
    DuplicateKey,
    TooLarge,
    UnsupportedMediaType,
    InvalidValue,
    TooManyRequests,
    Cancelled,
    InvalidSettings,
    Internal,
    NotImplemented,
    SourceUnavailable,
    SourceError,
    Unavailable,
    OutOfMemory,
    Timeout,
    StorageFull,
    /// A comprehension's error, under Python's name for it.
    #[serde(untagged)]
    Python(Exception),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Exception {
    SyntaxError,
    NameError,
    TypeError,
    ValueError,
    KeyError,
    IndexError,
    AttributeError,
    ZeroDivisionError,
    OverflowError,
    StopIteration,
}

impl Code {
    pub fn http_status(self) -> u16 {
        use Code::*;
        match self {
            BadRequest | SyntaxError | InvalidQuery | InvalidParameter | UnknownConnection
            | UnknownSchema | UnknownTable | UnknownColumn | UnknownFunction | Unsupported | TooComplex => {
                400
            }
            Unauthenticated => 401,
            Forbidden | ReadOnly => 403,
            NotFound => 404,
            MethodNotAllowed => 405,
            NotAcceptable => 406,
            AlreadyExists | Conflict | DuplicateKey => 409,
            TooLarge => 413,
            UnsupportedMediaType => 415,
            Python(Exception::SyntaxError | Exception::NameError) => 400,
            InvalidValue | Python(_) => 422,
            TooManyRequests => 429,
            Cancelled => 499,
            InvalidSettings | Internal => 500,
            NotImplemented => 501,
            SourceUnavailable | SourceError => 502,
            Unavailable | OutOfMemory => 503,
            Timeout => 504,
            StorageFull => 507,
        }
    }

    pub fn name(self) -> String {
        serde_json::json!(self).as_str().unwrap_or_default().into()
    }

    pub fn error(self, detail: impl fmt::Display) -> Error {
        Error { code: self, detail: detail.to_string(), hint: None, span: None }
    }
}

/// A place in the text of a query, counted from 1.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Span {
    pub line: u32,
    pub column: u32,
}

impl Span {
    /// `None` for the line 0 that the SQL parser gives to nodes that have no place.
    pub fn new(line: u64, column: u64) -> Option<Self> {
        (line > 0).then_some(Self { line: line as u32, column: column as u32 })
    }
}

/// A short lower-case sentence, with a hint and a place where they help.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Error {
    pub code: Code,
    pub detail: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hint: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub span: Option<Span>,
}

impl Error {
    pub fn with_hint(mut self, hint: impl Into<String>) -> Self {
        self.hint = Some(hint.into());
        self
    }

    /// Hints at the candidate that is closest to a misspelt name.
    pub fn suggest<'a>(self, misspelt: &str, candidates: impl IntoIterator<Item = &'a str>) -> Self {
        match names::nearest(misspelt, candidates) {
            Some(name) => self.with_hint(format!("did you mean {name}?")),
            None => self,
        }
    }

    /// Sets the place, unless the error already has a more exact one.
    pub fn at(mut self, span: Option<Span>) -> Self {
        self.span = self.span.or(span);
        self
    }

    /// Names what the error happened in.
    pub fn within(mut self, place: impl fmt::Display) -> Self {
        self.detail = format!("{place}: {}", self.detail);
        self
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.detail)?;
        if let Some(Span { line, column }) = self.span {
            write!(f, " (line {line}, column {column})")?;
        }
        self.hint.iter().try_for_each(|hint| write!(f, "; {hint}"))
    }
}

impl std::error::Error for Error {}

/// Starts a context that holds one of our errors. From a worker's stage, only such texts arrive whole.
const CARRIED: &str = "weir error ";

impl From<Error> for DataFusionError {
    fn from(error: Error) -> Self {
        let carried = format!("{CARRIED}{}", serde_json::json!(error));
        Self::External(Box::new(error)).context(carried)
    }
}

impl From<ArrowError> for Error {
    fn from(error: ArrowError) -> Self {
        DataFusionError::from(error).into()
    }
}

impl From<DataFusionError> for Error {
    fn from(error: DataFusionError) -> Self {
        let first = error.iter().next().unwrap_or(&error);
        let carried = causes(first).find_map(|cause| {
            match cause.downcast_ref().or(cause.downcast_ref::<Arc<_>>().map(Arc::as_ref))? {
                DataFusionError::Context(text, _) => {
                    serde_json::from_str::<Error>(text.strip_prefix(CARRIED)?).ok()
                }
                _ => None,
            }
        });
        let place =
            first.diagnostic().and_then(|diagnostic| diagnostic.span).or_else(|| match first.find_root() {
                DataFusionError::SchemaError(error, _) => match error.as_ref() {
                    SchemaError::FieldNotFound { field, .. } | SchemaError::AmbiguousReference { field } => {
                        field.spans().first()
                    }
                    _ => None,
                },
                _ => None,
            });
        carried
            .unwrap_or_else(|| translate(first.find_root()))
            .at(place.and_then(|span| Span::new(span.start.line, span.start.column)))
    }
}

/// An error, its source, and so on.
pub fn causes<'a>(
    error: &'a (dyn std::error::Error + 'static),
) -> impl Iterator<Item = &'a (dyn std::error::Error + 'static)> {
    std::iter::successors(Some(error), |error| error.source())
}

fn translate(error: &DataFusionError) -> Error {
    if let Some(ours) = causes(error).find_map(|error| error.downcast_ref::<Error>()) {
        return ours.clone();
    }
    match error {
        DataFusionError::SchemaError(error, _) => translate_schema(error),
        DataFusionError::ArrowError(error, _) => match error.as_ref() {
            ArrowError::DivideByZero => Code::InvalidValue.error("division by zero"),
            ArrowError::NotYetImplemented(text) => Code::Unsupported.error(sentence(text)),
            other => Code::InvalidValue.error(sentence(&other.to_string())),
        },
        DataFusionError::SQL(error, _) => Code::SyntaxError.error(error),
        DataFusionError::Plan(text) if text.starts_with("Invalid function") => {
            let (detail, hint) = text.split_once(".\n").unwrap_or((text, ""));
            let error = Code::UnknownFunction.error(detail.replace("Invalid", "unknown").replace('\'', ""));
            if hint.is_empty() { error } else { error.with_hint(sentence(&hint.replace('\'', ""))) }
        }
        DataFusionError::Plan(text) | DataFusionError::Configuration(text) => {
            Code::InvalidQuery.error(sentence(text))
        }
        DataFusionError::NotImplemented(text) => Code::Unsupported.error(sentence(text)),
        DataFusionError::Execution(text) => Code::InvalidValue.error(sentence(text)),
        DataFusionError::External(error) => Code::InvalidValue.error(error),
        DataFusionError::ResourcesExhausted(_) => Code::OutOfMemory
            .error("the query needs more memory than the budget has left")
            .with_hint("read fewer rows or columns, or raise limits.memory and limits.query_memory"),
        DataFusionError::ParquetError(_) | DataFusionError::ObjectStore(_) | DataFusionError::IoError(_) => {
            Code::SourceError.error(error.message())
        }
        other => Code::Internal.error(other.message().lines().next().unwrap_or_default()),
    }
}

fn translate_schema(error: &SchemaError) -> Error {
    match error {
        SchemaError::FieldNotFound { field, valid_fields } => {
            let error = Code::UnknownColumn.error(format!("unknown column {}", field.flat_name()));
            // With the right name under the wrong table, only the full name helps.
            match valid_fields.iter().find(|valid| valid.name == field.name) {
                Some(valid) => error.with_hint(format!("did you mean {}?", valid.flat_name())),
                None => error.suggest(&field.name, valid_fields.iter().map(|valid| valid.name.as_str())),
            }
        }
        SchemaError::AmbiguousReference { field } => Code::InvalidQuery
            .error(format!("the column {} is ambiguous", field.flat_name()))
            .with_hint("put its table's name or alias before it"),
        other => Code::InvalidQuery.error(sentence(&other.to_string())),
    }
}

/// Restyles a library's message as one of ours.
fn sentence(text: &str) -> String {
    let mut letters = text.trim().chars();
    match (letters.next(), letters.clone().next()) {
        (Some(first), Some(second)) if second.is_lowercase() => first.to_lowercase().chain(letters).collect(),
        _ => text.trim().to_owned(),
    }
}
