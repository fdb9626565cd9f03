//! The parser's cursor, its errors, and its limit on nesting.

use std::ops::Range;

use super::lexer::{Kind, Token, tokens};
use super::{Expr, Slot};
use crate::error::raise;
use crate::value::Str;
use crate::{Error, Result};

/// Each operand, bracket and clause is one level. Everything that walks a tree recurses this deep.
const MAX_DEPTH: usize = 400;

const RESERVED: [&str; 15] = [
    "and", "as", "else", "except", "False", "for", "if", "in", "is", "lambda", "None", "not", "or", "True",
    "try",
];

pub(super) struct Parser<'a> {
    source: &'a str,
    pub(super) tokens: Vec<Token<'a>>,
    pub(super) position: usize,
    depth: usize,
    /// The greatest depth so far. An operator that wraps what is before it adds to this.
    deepest: usize,
    names: Vec<Str>,
}

impl<'a> Parser<'a> {
    pub(super) fn parse(source: &'a str) -> Result<(Expr, Vec<Str>)> {
        let mut parser =
            Self { source, tokens: Vec::new(), position: 0, depth: 0, deepest: 0, names: Vec::new() };
        Ok((parser.whole(0..source.len())?, parser.names))
    }

    /// A part of the source that is one expression.
    pub(super) fn whole(&mut self, range: Range<usize>) -> Result<Expr> {
        let outer = std::mem::replace(&mut self.tokens, tokens(self.source, range)?);
        let position = std::mem::take(&mut self.position);
        let starts_query = self.eat_select();
        let expr = self.expression().and_then(|expr| {
            self.eat(";");
            if starts_query || !self.at("") { Err(self.expected("the end of the query")) } else { Ok(expr) }
        });
        let is_malformed = expr.as_ref().is_err_and(|error| error.0.exception == crate::Exception::Syntax);
        if is_malformed && (starts_query || self.at("for")) {
            let error = raise!(Syntax, "a comprehension needs brackets around it").at(self.tokens[0].offset);
            return Err(error.with_hint("write [select x for x in items]"));
        }
        (self.tokens, self.position) = (outer, position);
        expr
    }

    pub(super) fn peek(&self, ahead: usize) -> &Token<'a> {
        &self.tokens[(self.position + ahead).min(self.tokens.len() - 1)]
    }

    pub(super) fn offset(&self) -> usize {
        self.peek(0).offset
    }

    pub(super) fn at(&self, text: &str) -> bool {
        self.peek(0).text == text
    }

    pub(super) fn eat(&mut self, text: &str) -> bool {
        let found = self.at(text);
        self.position += usize::from(found);
        found
    }

    /// `select` is a keyword only before an expression.
    pub(super) fn eat_select(&mut self) -> bool {
        let next = self.peek(1);
        let starts_expression = match next.kind {
            Kind::Word => !["for", "if", "in", "is", "and", "or", "as"].contains(&next.text),
            Kind::Symbol => ["(", "[", "{", "-", "+", "~"].contains(&next.text),
            Kind::End => false,
            _ => true,
        };
        starts_expression && self.eat("select")
    }

    pub(super) fn expect(&mut self, text: &str) -> Result<()> {
        if self.eat(text) { Ok(()) } else { Err(self.expected(&format!("'{text}'"))) }
    }

    pub(super) fn expected(&self, what: &str) -> Error {
        let text = self.peek(0).text;
        let found = match text {
            "" => "the end of the text".into(),
            _ => format!("'{}'", &text[..text.floor_char_boundary(40)]),
        };
        let hint = match text.to_lowercase().as_str() {
            "" => "a bracket may still be open",
            "=" => "compare with ==",
            "!" => "write not, or != to compare",
            "&" | "|" => "write and or or",
            "from" | "join" => "read a table with for row in table",
            "having" => "write where after group by",
            "limit" | "offset" => "slice the query, as in [...][:10]",
            "if" => "a conditional needs its else, and a filter comes after a for",
            "as" => "name a field inside a tuple, as in (x as name)",
            "where" | "group" | "order" | "count" if text.starts_with(char::is_lowercase) => {
                "a query's first clause is for, let or match"
            }
            "for" | "where" | "group" | "order" | "by" | "and" | "or" | "in" | "desc"
                if text.starts_with(char::is_uppercase) =>
            {
                "keywords are in lower case"
            }
            _ => "check the commas and brackets before it",
        };
        raise!(Syntax, "expected {what}, found {found}").at(self.offset()).with_hint(hint)
    }

    pub(super) fn at_name(&self) -> bool {
        matches!(self.peek(0).kind, Kind::Word) && !RESERVED.contains(&self.peek(0).text)
    }

    /// Any word, as after a dot.
    pub(super) fn word(&mut self) -> Result<Str> {
        let Token { kind: Kind::Word, text, .. } = *self.peek(0) else { return Err(self.expected("a name")) };
        self.position += 1;
        Ok(text.into())
    }

    pub(super) fn variable(&mut self) -> Result<Slot> {
        let name = if self.at_name() { self.word()? } else { return Err(self.expected("a name")) };
        Ok(self.declare(name))
    }

    pub(super) fn declare(&mut self, name: Str) -> Slot {
        self.names.push(name);
        self.names.len() - 1
    }

    /// A variable that the text can't name, and an expression that reads it.
    pub(super) fn hidden_variable(&mut self) -> (Slot, Str) {
        let name = ecow::eco_format!("#{}", self.names.len());
        (self.declare(name.clone()), name)
    }

    pub(super) fn nested<T>(&mut self, parse: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.depth += 1;
        let before = std::mem::replace(&mut self.deepest, self.depth - 1);
        let parsed = self.deepen().and_then(|()| parse(self));
        (self.depth, self.deepest) = (self.depth - 1, self.deepest.max(before));
        parsed
    }

    pub(super) fn deepen(&mut self) -> Result<()> {
        self.deepest += 1;
        if self.deepest > MAX_DEPTH {
            return Err(raise!(TooComplex, "the query nests more than {MAX_DEPTH} deep").at(self.offset()));
        }
        Ok(())
    }

    /// Items with commas between them, up to `close`.
    pub(super) fn separated(
        &mut self,
        close: &str,
        mut item: impl FnMut(&mut Self) -> Result<()>,
    ) -> Result<()> {
        while !self.eat(close) {
            item(self)?;
            if !self.eat(",") && !self.at(close) {
                return Err(self.expected(&format!("',' or '{close}'")));
            }
        }
        Ok(())
    }
}
