//! String literals: their escapes, and the fields of f-strings.

use std::ops::Range;

use crate::Result;
use crate::error::raise;

#[derive(Debug, Clone)]
pub(super) enum Piece {
    Literal(String),
    Field { expression: Range<usize>, conversion: Option<char>, spec: Vec<Piece> },
}

struct Scanner<'a> {
    source: &'a str,
    offset: usize,
    raw: bool,
    formatted: bool,
    multi_line: bool,
}

/// The string whose first quote is at `offset`, and where it ends.
pub(super) fn scan(source: &str, offset: usize, prefix: &str) -> Result<(Vec<Piece>, usize)> {
    let multi_line = source[offset..].starts_with("\"\"\"") || source[offset..].starts_with("'''");
    let quote = &source[offset..offset + if multi_line { 3 } else { 1 }];
    let (raw, formatted) = (prefix.contains(['r', 'R']), prefix.contains(['f', 'F']));
    let mut scanner = Scanner { source, offset: offset + quote.len(), raw, formatted, multi_line };
    Ok((scanner.pieces(quote, 0)?, scanner.offset))
}

impl Scanner<'_> {
    fn eat(&mut self, text: &str) -> bool {
        let found = self.source[self.offset..].starts_with(text);
        self.offset += if found { text.len() } else { 0 };
        found
    }

    fn next(&mut self) -> Result<char> {
        let letter =
            self.source[self.offset..].chars().next().filter(|letter| self.multi_line || *letter != '\n');
        let letter = letter.ok_or_else(|| raise!(Syntax, "the string is never closed"))?;
        self.offset += letter.len_utf8();
        Ok(letter)
    }

    fn pieces(&mut self, end: &str, depth: usize) -> Result<Vec<Piece>> {
        let (mut pieces, mut text) = (Vec::new(), String::new());
        while !self.eat(end) {
            match self.next()? {
                '\\' if self.raw => text.extend(['\\', self.next()?]),
                '\\' if self.eat("\n") || self.eat("\r\n") => {}
                '\\' => self.escape(&mut text)?,
                '{' if self.formatted && !self.eat("{") => {
                    pieces.extend([Piece::Literal(std::mem::take(&mut text)), self.field(depth)?]);
                }
                '}' if self.formatted && !self.eat("}") => {
                    return Err(
                        raise!(Syntax, "a single }} in an f-string").with_hint("write }} for a brace")
                    );
                }
                letter => text.push(letter),
            }
        }
        pieces.push(Piece::Literal(text));
        Ok(pieces)
    }

    fn escape(&mut self, text: &mut String) -> Result<()> {
        let letter = self.next()?;
        let (radix, count) = match letter {
            'x' => (16, 2),
            'u' => (16, 4),
            'U' => (16, 8),
            '0'..='7' => {
                self.offset -= 1;
                (8, self.source[self.offset..].chars().take(3).take_while(|digit| digit.is_digit(8)).count())
            }
            _ => {
                match "ntrabfv\\'\"".find(letter) {
                    Some(index) => text.push(b"\n\t\r\x07\x08\x0c\x0b\\'\""[index].into()),
                    None => text.extend(['\\', letter]),
                }
                return Ok(());
            }
        };
        let digits = self.source.get(self.offset..self.offset + count).unwrap_or_default();
        let found = u32::from_str_radix(digits, radix).ok().and_then(char::from_u32);
        text.push(
            found
                .ok_or_else(|| raise!(Syntax, "the escape \\{letter} names no character").at(self.offset))?,
        );
        self.offset += count;
        Ok(())
    }

    fn field(&mut self, depth: usize) -> Result<Piece> {
        let start = self.offset;
        if depth > 1 {
            return Err(raise!(Syntax, "the f-string's fields nest too deep").at(start));
        }
        let mut open = 0;
        let mut last = loop {
            match self.next()? {
                quote @ ('"' | '\'') => while self.next()? != quote {},
                '(' | '[' | '{' => open += 1,
                ')' | ']' | '}' if open > 0 => open -= 1,
                '!' if self.eat("=") => {}
                last @ ('}' | ':' | '!') if open == 0 => break last,
                _ => {}
            }
        };
        let (expression, mut conversion) = (start..self.offset - 1, None);
        if last == '!' {
            (conversion, last) = (Some(self.next()?), self.next()?);
            if !matches!((conversion, last), (Some('r' | 's'), '}' | ':')) {
                return Err(raise!(Syntax, "expected !r or !s").at(expression.end));
            }
        }
        let spec = if last == ':' { self.pieces("}", depth + 1)? } else { Vec::new() };
        Ok(Piece::Field { expression, conversion, spec })
    }
}
