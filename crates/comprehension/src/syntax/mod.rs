//! Text to a syntax tree in which every name is resolved.

mod clauses;
mod expressions;
mod lexer;
mod parser;
mod print;
mod resolve;
mod strings;
mod tree;

pub use self::print::Printer;
pub use self::tree::*;
use crate::value::Str;
use crate::{Result, Value};

#[derive(Debug, Clone)]
pub struct Program {
    pub body: Expr,
    /// The name of each slot.
    pub names: Vec<Str>,
    /// In the order of the text.
    pub inputs: Vec<Input>,
    /// The slots of the variables that were given to [`parse_with`].
    pub variables: Vec<Slot>,
}

impl Program {
    pub fn reads_the_clock(&self) -> bool {
        self.body.any(&|expr| match &expr.op {
            Op::Method { candidates, .. } => candidates.iter().any(|method| method.reads_the_clock()),
            _ => expr.as_builtin().is_some_and(|function| function.reads_the_clock()),
        })
    }
}

/// A name that is no variable, parameter or function, and so should be a table or a function of the host's.
#[derive(Debug, Clone)]
pub struct Input {
    pub slot: Slot,
    /// Each part, and whether it was in quotes, as in `lake["sales 2026"]`.
    pub path: Vec<(Str, bool)>,
    pub offset: usize,
    pub is_called: bool,
    /// What else was in scope there.
    pub neighbours: Vec<Str>,
}

pub fn parse(text: &str, parameters: &[(Str, Value)]) -> Result<Program> {
    parse_with(text, parameters, &[])
}

/// `variables` are in scope everywhere, and have no values yet.
pub fn parse_with(text: &str, parameters: &[(Str, Value)], variables: &[Str]) -> Result<Program> {
    let (body, names) = parser::Parser::parse(text)?;
    resolve::resolve(body, names, parameters, variables)
}

/// `predict('m', row)` calls the function `predict('m')`.
pub fn model_of(function: &str) -> Option<&str> {
    function.strip_prefix("predict('")?.strip_suffix("')")
}
