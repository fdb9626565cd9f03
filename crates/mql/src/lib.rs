//! The syntax of `.mql` scripts and of pipeline templates. It knows where each dialect's strings, names and comments
//! begin and end, and nothing of what a query means.

mod directives;
mod fragment;
mod lexer;
mod position;
mod template;

pub use directives::{Output, OutputMode, Policy};
pub use fragment::{Fragment, Item, Script, matches_pattern};
pub use lexer::{Kind, Syntax, Token, tokens};
pub use position::Position;
pub use template::{Quoting, Template};

/// Tells the syntax of a connection, or of those that a pattern with `*` matches. `None` if there is none.
pub type Syntaxes<'a> = &'a (dyn Fn(&str) -> Option<Syntax> + Sync);

#[derive(Debug, Clone, PartialEq)]
pub struct Error {
    pub message: String,
    /// In bytes, from the start of the text.
    pub offset: usize,
    /// Set if the fault is a connection that does not exist.
    pub unknown_connection: Option<String>,
}

pub type Result<T> = std::result::Result<T, Error>;

fn error(offset: usize, message: impl Into<String>) -> Error {
    Error { message: message.into(), offset, unknown_connection: None }
}

/// The line and column of an offset, from 1.
pub fn line_and_column(text: &str, offset: usize) -> (u64, u64) {
    let before = &text[..text.floor_char_boundary(offset)];
    let line = before.rsplit('\n').next().unwrap_or_default();
    (before.matches('\n').count() as u64 + 1, line.chars().count() as u64 + 1)
}
