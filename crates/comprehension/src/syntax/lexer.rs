//! Text to tokens. No word is reserved here: the parser knows a keyword by where it stands.

use std::ops::Range;

use super::strings::{self, Piece};
use crate::error::raise;
use crate::{Result, Value};

#[derive(Debug, Clone)]
pub(super) struct Token<'a> {
    pub(super) kind: Kind,
    pub(super) text: &'a str,
    pub(super) offset: usize,
}

#[derive(Debug, Clone)]
pub(super) enum Kind {
    Word,
    Symbol,
    Number(Value),
    Text(Vec<Piece>),
    End,
}

/// The longer ones first.
const SYMBOLS: [&str; 33] = [
    ".//", "./", "**", "//", "<<", ">>", "<=", ">=", "==", "!=", "+", "-", "*", "/", "%", "&", "|", "^", "~",
    "<", ">", "=", "(", ")", "[", "]", "{", "}", ",", ":", ".", ";", "!",
];

pub(super) fn tokens(source: &str, range: Range<usize>) -> Result<Vec<Token<'_>>> {
    let (source, mut offset, mut tokens) = (&source[..range.end], range.start, Vec::new());
    while let Some(first) = source[offset..].chars().next() {
        let rest = &source[offset..];
        if first == '#' {
            offset += rest.find('\n').unwrap_or(rest.len());
        } else if first.is_whitespace() || rest.starts_with("\\\n") || rest.starts_with("\\\r") {
            offset += first.len_utf8();
        } else {
            let (kind, length) = token(source, offset, first).map_err(|error| error.at(offset))?;
            tokens.push(Token { kind, text: &rest[..length], offset });
            offset += length;
        }
    }
    tokens.push(Token { kind: Kind::End, text: "", offset });
    Ok(tokens)
}

fn token(source: &str, offset: usize, first: char) -> Result<(Kind, usize)> {
    let rest = &source[offset..];
    if rest.strip_prefix('.').unwrap_or(rest).starts_with(|digit: char| digit.is_ascii_digit()) {
        return number(rest);
    }
    let word =
        &rest[..rest.find(|letter: char| !letter.is_alphanumeric() && letter != '_').unwrap_or(rest.len())];
    let is_prefix = || ["", "r", "f", "u", "rf", "fr"].iter().any(|prefix| word.eq_ignore_ascii_case(prefix));
    if rest[word.len()..].starts_with(['"', '\'']) && is_prefix() {
        let (pieces, end) = strings::scan(source, offset + word.len(), word)?;
        return Ok((Kind::Text(pieces), end - offset));
    }
    if !word.is_empty() {
        return Ok((Kind::Word, word.len()));
    }
    let symbol = SYMBOLS.iter().find(|symbol| rest.starts_with(**symbol));
    symbol.map(|symbol| (Kind::Symbol, symbol.len())).ok_or_else(|| {
        let error = raise!(Syntax, "unexpected character {first:?}");
        match first {
            '$' | '@' => error.with_hint("a parameter is a plain variable"),
            '“' | '”' | '‘' | '’' | '`' => error.with_hint("write text in straight quotes"),
            _ => error,
        }
    })
}

fn number(rest: &str) -> Result<(Kind, usize)> {
    let radix = match rest.get(..2) {
        Some("0x" | "0X") => 16,
        Some("0o" | "0O") => 8,
        Some("0b" | "0B") => 2,
        _ => 10,
    };
    let digits = |from: usize| {
        let is_digit = |letter: char| letter.is_digit(radix) || letter == '_';
        rest.len() - rest[from..].trim_start_matches(is_digit).len()
    };
    let start = if radix == 10 { 0 } else { 2 };
    let whole = digits(start);
    let mut end = whole;
    if radix == 10 {
        end = if rest[end..].starts_with('.') { digits(end + 1) } else { end };
        if let Some(exponent) = rest[end..].strip_prefix(['e', 'E']) {
            let from = end + 1 + usize::from(exponent.starts_with(['+', '-']));
            end = if digits(from) > from { digits(from) } else { end };
        }
    }
    let text = rest[start..end].replace('_', "");
    let value = match text.parse() {
        Ok(float) if end > whole => Value::Float(float),
        _ if text.is_empty() || end > whole => return Err(raise!(Syntax, "the number is not complete")),
        _ => Value::Int(
            i64::from_str_radix(&text, radix)
                .map_err(|_| raise!(Overflow, "the integer does not fit in 64 bits"))?,
        ),
    };
    Ok((Kind::Number(value), end))
}
