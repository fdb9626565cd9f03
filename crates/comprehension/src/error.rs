//! Python's exceptions, and the limits that no `try` catches.

use crate::value::Str;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Exception {
    Syntax,
    Name,
    Type,
    Value,
    Key,
    Index,
    Attribute,
    ZeroDivision,
    Overflow,
    StopIteration,
    TooComplex,
    TooLarge,
    OutOfMemory,
    Cancelled,
}

impl Exception {
    pub fn error(self, message: impl Into<String>) -> Error {
        let message = message.into();
        Error(Box::new(Raised { exception: self, message, hint: None, misspelt: None, offset: None }))
    }

    pub fn is_bad_data(self) -> bool {
        use Exception::*;
        matches!(self, Type | Value | Key | Index | Attribute | ZeroDivision | Overflow | StopIteration)
    }
}

/// Boxed, so that a `Result` is no larger than a value.
#[derive(Debug, Clone, PartialEq)]
pub struct Error(pub Box<Raised>);

#[derive(Debug, Clone, PartialEq)]
pub struct Raised {
    pub exception: Exception,
    pub message: String,
    pub hint: Option<String>,
    /// A name that was not found, and those that it may have meant.
    pub misspelt: Option<(Str, Vec<Str>)>,
    /// In bytes, from the start of the text.
    pub offset: Option<usize>,
}

impl Error {
    /// Sets the place, unless the error already has a more exact one.
    pub fn at(mut self, offset: usize) -> Self {
        self.0.offset.get_or_insert(offset);
        self
    }

    pub fn with_hint(mut self, hint: impl Into<String>) -> Self {
        self.0.hint = Some(hint.into());
        self
    }

    pub fn suggest(mut self, name: &str, candidates: impl IntoIterator<Item = Str>) -> Self {
        const MAX_CANDIDATES: usize = 500;
        self.0.misspelt = Some((name.into(), candidates.into_iter().take(MAX_CANDIDATES).collect()));
        self
    }
}

macro_rules! raise {
    ($exception:ident, $($message:tt)+) => {
        $crate::Exception::$exception.error(format!($($message)+))
    };
}
pub(crate) use raise;

pub(crate) fn overflow() -> Error {
    raise!(Overflow, "the result is out of range")
}
