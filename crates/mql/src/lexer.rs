//! Splits a query into tokens by one dialect's rules.

use crate::{Result, error};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Syntax {
    Weir,
    Postgres,
    MySql,
    Sqlite,
    SqlServer,
    Oracle,
    Redshift,
    BigQuery,
    /// Of a server of any make.
    Standard,
    Comprehension,
}

impl Syntax {
    /// For a kind of connection, as the catalog names it.
    pub fn of_kind(kind: &str) -> Self {
        match kind {
            "postgres" => Self::Postgres,
            "mysql" => Self::MySql,
            "sqlite" => Self::Sqlite,
            "sqlserver" => Self::SqlServer,
            "oracle" => Self::Oracle,
            "redshift" => Self::Redshift,
            "bigquery" => Self::BigQuery,
            "flightsql" | "odbc" => Self::Standard,
            _ => Self::Weir,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Space,
    Comment,
    /// A name, a keyword or digits.
    Word,
    /// A string or name in which `quote` is written twice.
    Quoted {
        quote: char,
        backslashes: bool,
    },
    /// A comprehension's string, in which any character can be written with a backslash.
    Escaped,
    /// A string or name that has no way to write some characters, such as `$$...$$` or `[...]`.
    Verbatim,
    Symbol,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Token {
    pub kind: Kind,
    pub text: String,
    pub offset: usize,
}

impl Token {
    pub fn is(&self, word: &str) -> bool {
        matches!(self.kind, Kind::Word | Kind::Symbol) && self.text.eq_ignore_ascii_case(word)
    }

    pub fn is_any(&self, words: &[&str]) -> bool {
        words.iter().any(|word| self.is(word))
    }

    pub fn is_blank(&self) -> bool {
        matches!(self.kind, Kind::Space | Kind::Comment)
    }

    /// The name that a word or a quoted name stands for.
    pub fn name(&self) -> Option<&str> {
        match self.kind {
            Kind::Word => Some(&self.text),
            Kind::Quoted { quote: '"' | '`', .. } | Kind::Verbatim => self.text.get(1..self.text.len() - 1),
            _ => None,
        }
    }
}

pub(crate) fn is_word_character(letter: char) -> bool {
    letter.is_alphanumeric() || letter == '_'
}

pub(crate) fn length_while(text: &str, belongs: impl Fn(char) -> bool) -> usize {
    text.find(|letter| !belongs(letter)).unwrap_or(text.len())
}

/// The token at `offset`, which is before the end of `text`.
pub(crate) fn token(text: &str, offset: usize, syntax: Syntax) -> Result<Token> {
    use Syntax::*;
    let rest = &text[offset..];
    let first = rest.chars().next().unwrap_or_default();
    let standard = matches!(syntax, Weir | Postgres);
    let unclosed = |what: &str| error(offset, format!("{what} is never closed"));
    let quoted = |start: usize, quote, backslashes| {
        let length = quoted_length(&rest[start..], quote, backslashes).ok_or_else(|| unclosed("a quote"))?;
        Ok((Kind::Quoted { quote, backslashes }, start + length))
    };
    let line = || {
        (
            Kind::Comment,
            length_while(rest, |letter| {
                letter != '\n'
                    && (letter != '\r' || matches!(syntax, Weir | MySql | Sqlite | Oracle | Comprehension))
            }),
        )
    };
    let (kind, length) = match first {
        _ if first.is_whitespace() => (Kind::Space, length_while(rest, char::is_whitespace)),
        '#' if syntax == Comprehension => line(),
        _ if syntax == Comprehension => python_token(rest, first).ok_or_else(|| unclosed("a quote"))?,
        '-' if rest.starts_with("--")
            && (syntax != MySql || rest[2..].chars().next().is_none_or(|next| next <= ' ')) =>
        {
            line()
        }
        '#' if matches!(syntax, MySql | BigQuery) => line(),
        '`' if syntax == BigQuery => (Kind::Verbatim, quoted(0, '`', true)?.1),
        // Its strings are Python's.
        _ if syntax == BigQuery && !rest.starts_with("/*") => {
            python_token(rest, first).ok_or_else(|| unclosed("a quote"))?
        }
        '[' if syntax == SqlServer => (Kind::Verbatim, quoted(0, ']', false)?.1),
        _ if syntax == Oracle
            && let Some((start, close)) = oracle_quote(rest) =>
        {
            (
                Kind::Verbatim,
                start + rest[start..].find(&close).ok_or_else(|| unclosed("a quote"))? + close.len(),
            )
        }
        '/' if rest.starts_with("/*") => (
            Kind::Comment,
            comment_length(rest, standard || matches!(syntax, SqlServer | Redshift))
                .ok_or_else(|| unclosed("a comment"))?,
        ),
        '\'' | '"' => quoted(0, first, syntax == MySql || syntax == Redshift && first == '\'')?,
        '`' if matches!(syntax, Weir | MySql | Sqlite) => quoted(0, first, false)?,
        '[' if syntax == Sqlite => (Kind::Verbatim, rest.find(']').ok_or_else(|| unclosed("a ["))? + 1),
        '$' if (standard || syntax == Redshift)
            && let Some(tag) = dollar_tag(rest) =>
        {
            (Kind::Verbatim, rest[tag.len()..].find(tag).ok_or_else(|| unclosed(tag))? + 2 * tag.len())
        }
        _ if is_word_character(first) => {
            let length = length_while(rest, |letter| is_word_character(letter) || letter == '$');
            let (word, after) = rest.split_at(length);
            let is = |prefixes: &[&str]| prefixes.iter().any(|prefix| prefix.eq_ignore_ascii_case(word));
            match after {
                _ if standard && is(&["e"]) && after.starts_with('\'') => quoted(length, '\'', true)?,
                _ if standard && is(&["u"]) && after.starts_with("&'") => {
                    (Kind::Verbatim, quoted(length + 1, '\'', false)?.1)
                }
                _ if syntax == Weir && is(&["q", "nq", "x", "n", "b", "r"]) && after.starts_with('\'') => {
                    (Kind::Verbatim, quoted(length, '\'', false)?.1)
                }
                _ => (Kind::Word, length),
            }
        }
        _ => (Kind::Symbol, first.len_utf8()),
    };
    Ok(Token { kind, text: rest[..length].into(), offset })
}

/// The length of `q'[`, and what closes it.
fn oracle_quote(rest: &str) -> Option<(usize, String)> {
    let after = rest.trim_start_matches(['n', 'N']).strip_prefix(['q', 'Q'])?.strip_prefix('\'')?;
    let open = after.chars().next()?;
    let close = "[{(<".chars().zip("]})>".chars()).find(|pair| pair.0 == open).map_or(open, |pair| pair.1);
    Some((rest.len() - after.len() + open.len_utf8(), format!("{close}'")))
}

pub fn tokens(text: &str, syntax: Syntax) -> Result<Vec<Token>> {
    let (mut tokens, mut offset) = (Vec::new(), 0);
    while offset < text.len() {
        let token = token(text, offset, syntax)?;
        offset += token.text.len();
        tokens.push(token);
    }
    Ok(tokens)
}

fn python_token(rest: &str, first: char) -> Option<(Kind, usize)> {
    let (prefix, after) = rest.split_at(length_while(rest, is_word_character));
    let quote = ["\"\"\"", "'''", "\"", "'"].into_iter().find(|quote| after.starts_with(quote));
    let Some(quote) = quote.filter(|_| ["", "r", "f", "u", "rf", "fr"].contains(&&*prefix.to_lowercase()))
    else {
        return Some(if prefix.is_empty() {
            (Kind::Symbol, first.len_utf8())
        } else {
            (Kind::Word, prefix.len())
        });
    };
    let mut end = quote.len();
    while !after.as_bytes().get(end..)?.starts_with(quote.as_bytes()) {
        end += if after.as_bytes().get(end) == Some(&b'\\') { 2 } else { 1 };
    }
    let kind = if prefix.contains(['r', 'R', 'f', 'F']) { Kind::Verbatim } else { Kind::Escaped };
    Some((kind, prefix.len() + end + quote.len()))
}

fn quoted_length(text: &str, quote: char, backslashes: bool) -> Option<usize> {
    let mut letters = text.char_indices().skip(1).peekable();
    loop {
        match letters.next()? {
            (_, '\\') if backslashes => drop(letters.next()),
            (index, letter) if letter == quote && letters.next_if(|(_, next)| *next == quote).is_none() => {
                return Some(index + 1);
            }
            _ => {}
        }
    }
}

fn comment_length(text: &str, nests: bool) -> Option<usize> {
    let (mut depth, mut index) = (1, 2);
    while depth > 0 {
        match text.as_bytes().get(index..index + 2)? {
            b"*/" => (depth, index) = (depth - 1, index + 2),
            b"/*" if nests => (depth, index) = (depth + 1, index + 2),
            _ => index += 1,
        }
    }
    Some(index)
}

/// `$$` or `$name$`.
fn dollar_tag(text: &str) -> Option<&str> {
    let name = length_while(&text[1..], is_word_character);
    text.get(..name + 2)
        .filter(|tag| tag.ends_with('$') && !tag[1..].starts_with(|first: char| first.is_ascii_digit()))
}
