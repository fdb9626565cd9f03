//! What all the evaluators of one query share: its budget, its cancellation and its errors.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use chrono::NaiveDateTime;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use parking_lot::Mutex;
use weir_comprehension::{Exception, Host};
use weir_core::{Code, Error, Span};
use weir_mql::line_and_column;

use crate::session::Session;

/// Past this many, a row's error is reported as the last one of its kind and place.
const MAX_DISTINCT_FAULTS: usize = 4096;

pub(crate) struct Context {
    pub(crate) text: String,
    file: Option<String>,
    memory: MemoryReservation,
    started: NaiveDateTime,
    cancelled: AtomicBool,
    pub(crate) reads_tables: AtomicBool,
    /// A row that has an error carries its number in here, until it is ruled out or reaches the result.
    faults: Mutex<Faults>,
}

#[derive(Default)]
struct Faults {
    all: Vec<weir_comprehension::Error>,
    latest: std::collections::HashMap<(Option<usize>, u8), i32>,
}

/// Cancels the evaluators when it is dropped.
pub(crate) struct Running(pub(crate) Arc<Context>);

impl Drop for Running {
    fn drop(&mut self) {
        self.0.cancelled.store(true, Ordering::Relaxed);
    }
}

impl Context {
    pub(crate) fn start(session: &Session, text: String, file: Option<String>) -> Running {
        Running(Arc::new(Self {
            text,
            file,
            memory: MemoryConsumer::new("evaluator").register(&session.runtime.memory_pool),
            started: session
                .state
                .execution_props()
                .query_execution_start_time
                .unwrap_or_else(chrono::Utc::now)
                .naive_utc(),
            cancelled: false.into(),
            reads_tables: false.into(),
            faults: Mutex::default(),
        }))
    }

    pub(crate) fn number(&self, error: weir_comprehension::Error) -> i32 {
        let (mut faults, kind) = (self.faults.lock(), (error.0.offset, error.0.exception as u8));
        match faults.latest.get(&kind) {
            Some(&last) if faults.all.len() >= MAX_DISTINCT_FAULTS || faults.all[last as usize] == error => {
                last
            }
            _ => {
                let number = faults.all.len() as i32;
                faults.all.push(error);
                faults.latest.insert(kind, number);
                number
            }
        }
    }

    pub(crate) fn fault(&self, number: i32) -> weir_comprehension::Error {
        let known = self.faults.lock().all.get(number as usize).cloned();
        known.unwrap_or_else(|| Exception::Value.error("a row has an error that was not recorded"))
    }

    /// For each fault so far.
    pub(crate) fn errors(&self) -> impl Iterator<Item = Error> {
        self.faults.lock().all.clone().into_iter().map(|fault| self.convert(fault))
    }

    pub(crate) fn span(&self, offset: usize) -> Option<Span> {
        let (line, column) = line_and_column(&self.text, offset);
        Span::new(line, column)
    }

    pub(crate) fn locate(&self, error: Error, offset: Option<usize>) -> Error {
        self.file.iter().fold(error.at(offset.and_then(|offset| self.span(offset))), Error::within)
    }

    pub(crate) fn convert(&self, error: weir_comprehension::Error) -> Error {
        use weir_core::Exception::*;
        let raised = *error.0;
        let code = match raised.exception {
            Exception::Syntax => Code::Python(SyntaxError),
            Exception::Name => Code::Python(NameError),
            Exception::Type => Code::Python(TypeError),
            Exception::Value => Code::Python(ValueError),
            Exception::Key => Code::Python(KeyError),
            Exception::Index => Code::Python(IndexError),
            Exception::Attribute => Code::Python(AttributeError),
            Exception::ZeroDivision => Code::Python(ZeroDivisionError),
            Exception::Overflow => Code::Python(OverflowError),
            Exception::StopIteration => Code::Python(StopIteration),
            Exception::TooComplex => Code::TooComplex,
            Exception::TooLarge => Code::TooLarge,
            Exception::OutOfMemory => Code::OutOfMemory,
            Exception::Cancelled => Code::Cancelled,
        };
        let mut error = Error { hint: raised.hint, ..code.error(raised.message) };
        if let Some((name, candidates)) = &raised.misspelt {
            error = error.suggest(name, candidates.iter().map(|candidate| candidate.as_str()));
        }
        if let Code::Python(name) = code {
            error = error.within(format!("{name:?}"));
        }
        self.locate(error, raised.offset)
    }

    /// Arithmetic that overflows in an operator, or in a source, fails at once and in their words.
    pub(crate) fn as_python(&self, error: Error) -> Error {
        let words = [
            "verflow",
            "out of range",
            "Can't cast value",
            "Cannot cast to",
            "too large to store",
            "does not fit",
        ];
        if matches!(error.code, Code::InvalidValue | Code::SourceError)
            && words.iter().any(|word| error.detail.contains(word))
        {
            return self.convert(Exception::Overflow.error(error.detail));
        }
        error
    }
}

impl Host for Context {
    fn reserve(&self, bytes: usize) -> weir_comprehension::Result<()> {
        self.memory.try_grow(bytes).map_err(|refusal| {
            let Error { detail, hint, .. } = refusal.into();
            Exception::OutOfMemory.error(detail).with_hint(hint.unwrap_or_default())
        })
    }

    fn release(&self, bytes: usize) {
        self.memory.shrink(bytes);
    }

    fn check(&self) -> weir_comprehension::Result<()> {
        if self.cancelled.load(Ordering::Relaxed) {
            Err(Exception::Cancelled.error("the query was cancelled"))
        } else {
            Ok(())
        }
    }

    fn now(&self) -> NaiveDateTime {
        self.started
    }

    fn has_sql_nulls(&self) -> bool {
        self.reads_tables.load(Ordering::Relaxed)
    }
}

impl std::fmt::Debug for Context {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Context")
    }
}

/// Plan nodes must be comparable. A query has only one context.
impl PartialEq for Context {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

impl Eq for Context {}

impl std::hash::Hash for Context {
    fn hash<H: std::hash::Hasher>(&self, _: &mut H) {}
}
