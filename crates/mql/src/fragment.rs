//! A script: its directives, and a tree of fragments that each run on one connection.

use crate::directives::{Output, Policy};
use crate::lexer::{Kind, Syntax, Token, is_word_character, length_while, token};
use crate::{Error, Result, Syntaxes, error};

const MAX_DEPTH: usize = 32;
const MAX_FRAGMENTS: usize = 1000;

#[derive(Debug, Clone)]
pub struct Script {
    pub output: Option<Output>,
    pub policy: Policy,
    pub body: Fragment,
}

#[derive(Debug, Clone)]
pub struct Fragment {
    /// It may be a pattern with `*`.
    pub connection: String,
    pub syntax: Syntax,
    pub items: Vec<Item>,
    /// Where its text begins.
    pub offset: usize,
}

#[derive(Debug, Clone)]
pub enum Item {
    Token(Token),
    Parameter {
        name: String,
        place: Token,
    },
    /// `place` is all of `@connection(...)`.
    Nested {
        fragment: Fragment,
        place: Token,
    },
    Reference {
        path: String,
        place: Token,
    },
}

impl Item {
    /// The text that it stands for.
    pub fn place(&self) -> &Token {
        match self {
            Self::Token(place)
            | Self::Parameter { place, .. }
            | Self::Nested { place, .. }
            | Self::Reference { place, .. } => place,
        }
    }
}

impl Fragment {
    /// Its items and those of the fragments in it, in the order of the text.
    pub fn all_items(&self) -> Vec<&Item> {
        let mut items = Vec::with_capacity(self.items.len());
        for item in &self.items {
            items.push(item);
            if let Item::Nested { fragment, .. } = item {
                items.extend(fragment.all_items());
            }
        }
        items
    }
}

/// `*` stands for any characters. Letter case is ignored.
pub fn matches_pattern(pattern: &str, name: &str) -> bool {
    let (pattern, name) = (pattern.to_lowercase(), name.to_lowercase());
    let Some((start, rest)) = pattern.split_once('*') else { return pattern == name };
    let (middle, end) = rest.rsplit_once('*').unwrap_or(("", rest));
    let between = name.strip_prefix(start).and_then(|name| name.strip_suffix(end));
    between
        .and_then(|between| middle.split('*').try_fold(between, |rest, part| Some(rest.split_once(part)?.1)))
        .is_some()
}

impl Script {
    pub fn parse(text: &str, syntaxes: Syntaxes) -> Result<Self> {
        let mut parser = Parser { text, offset: 0, syntaxes, fragments: 0 };
        let (mut output, mut policy, mut input) = (None, None, None);
        while let Some((name, arguments, offset)) = parser.directive()? {
            let repeated = match name.as_str() {
                "output" => output.replace(Output::parse(arguments, offset)?).is_some(),
                "input" => input.replace((arguments.trim(), offset)).is_some(),
                _ => policy.replace((Policy::parse(arguments, offset)?, offset)).is_some(),
            };
            if repeated {
                return Err(error(offset, format!("the script has two of @{name}")));
            }
        }
        if let (Some((_, offset)), None) = (&policy, &output) {
            return Err(error(*offset, "an update policy needs an @output to keep the rows in"));
        }
        let (connection, offset) = input.unwrap_or(("weir", 0));
        let body = parser.fragment(connection, offset, 0)?;
        Ok(Self { output, policy: policy.unwrap_or_default().0, body })
    }
}

struct Parser<'a> {
    text: &'a str,
    offset: usize,
    syntaxes: Syntaxes<'a>,
    fragments: usize,
}

fn is_directive(name: &str) -> bool {
    ["input", "output", "cache", "update_policy"].iter().any(|directive| directive.eq_ignore_ascii_case(name))
}

impl<'a> Parser<'a> {
    fn rest(&self) -> &'a str {
        &self.text[self.offset..]
    }

    fn directive(&mut self) -> Result<Option<(String, &'a str, usize)>> {
        let mut offset = self.offset;
        while offset < self.text.len()
            && let Some(blank) = token(self.text, offset, Syntax::Weir)
                .ok()
                .filter(|token| token.is_blank() || token.is("\u{feff}"))
        {
            offset += blank.text.len();
        }
        let call = self.text[offset..].strip_prefix('@').and_then(|rest| rest.split_once('('));
        let Some((name, rest)) = call.filter(|(name, _)| is_directive(name.trim_end())) else {
            self.offset = offset;
            return Ok(None);
        };
        let (arguments, after) =
            rest.split_once(')').ok_or_else(|| error(offset, format!("@{name}( is never closed")))?;
        self.offset = self.text.len() - after.len();
        Ok(Some((name.trim_end().to_lowercase(), arguments, offset)))
    }

    /// Reads up to the closing parenthesis or, at depth 0, to the end.
    fn fragment(&mut self, connection: &str, start: usize, depth: usize) -> Result<Fragment> {
        let syntax = (self.syntaxes)(connection).ok_or_else(|| Error {
            unknown_connection: Some(connection.into()),
            ..error(start, format!("unknown connection {connection}"))
        })?;
        self.fragments += 1;
        if depth > MAX_DEPTH || self.fragments > MAX_FRAGMENTS {
            return Err(error(
                start,
                format!("a script has at most {MAX_FRAGMENTS} fragments, nested {MAX_DEPTH} deep"),
            ));
        }
        let mut fragment =
            Fragment { connection: connection.into(), syntax, items: Vec::new(), offset: self.offset };
        let mut open = Vec::new();
        loop {
            if self.rest().is_empty() {
                match open.pop() {
                    _ if depth > 0 => return Err(error(start, format!("@{connection}( is never closed"))),
                    Some(offset) => return Err(error(offset, "a ( is never closed")),
                    None => break,
                }
            }
            let item = self.item(&fragment, depth)?;
            let place = item.place();
            self.offset = place.offset + place.text.len();
            if place.is("(") {
                open.push(place.offset);
            } else if place.is(")") && open.pop().is_none() {
                if depth == 0 {
                    return Err(error(place.offset, "a ) closes nothing"));
                }
                break;
            }
            fragment.items.push(item);
        }
        while fragment.items.pop_if(|last| last.place().is_blank() || last.place().is(";")).is_some() {}
        if fragment.items.is_empty() {
            return Err(error(start, "the query is empty"));
        }
        if syntax == Syntax::MySql {
            keep_own_variables(&mut fragment.items);
        }
        Ok(fragment)
    }

    fn item(&mut self, within: &Fragment, depth: usize) -> Result<Item> {
        let (start, rest, whole) = (self.offset, self.rest(), self.text);
        let place = |length: usize| Token {
            kind: Kind::Verbatim,
            text: whole[start..start + length].into(),
            offset: start,
        };
        let previous = within.items.last().map(Item::place);
        // `t@link`, `@@version` and `a<@b` are not ours.
        let attached = previous.is_some_and(|previous| {
            matches!(previous.kind, Kind::Word | Kind::Quoted { .. })
                || previous.is("@")
                || (previous.is("<") && within.syntax == Syntax::Postgres)
        });
        let Some(after_sign) = rest.strip_prefix('@').filter(|_| !attached) else {
            let follows_from = || {
                within
                    .items
                    .iter()
                    .rev()
                    .map(Item::place)
                    .find(|token| !token.is_blank())
                    .is_some_and(|token| token.is_any(&["FROM", "JOIN", ","]))
            };
            let starts_word = previous.is_none_or(|previous| previous.is_blank() || previous.is(","));
            return Ok(match script_path(rest).filter(|_| starts_word && follows_from()) {
                Some(path) => Item::Reference { path: path.into(), place: place(path.len()) },
                None => Item::Token(token(whole, start, within.syntax)?),
            });
        };
        if let Some(path) = script_path(after_sign) {
            return Ok(Item::Reference { path: path.into(), place: place(1 + path.len()) });
        }
        let name = &after_sign
            [..length_while(after_sign, |letter| is_word_character(letter) || matches!(letter, '-' | '*'))];
        let word = &name[..length_while(name, is_word_character)];
        let after = &after_sign[name.len()..];
        // `@n*(a + b)` multiplies a parameter, unless `n*` matches a connection.
        let is_known = !name.is_empty() && (self.syntaxes)(name).is_some();
        if (after.starts_with('(')
            && !word.is_empty()
            && (!name.ends_with(['*', '-']) || name.ends_with("-*")))
            || (is_known && after.trim_start().starts_with('('))
        {
            if is_directive(name) {
                return Err(error(start, format!("@{name} must come before the query")));
            }
            self.offset = whole.len() - after.trim_start().len() + 1;
            let fragment = self.fragment(name, start, depth + 1)?;
            return Ok(Item::Nested { fragment, place: place(self.offset - start) });
        }
        if word.starts_with(|first: char| !first.is_ascii_digit()) {
            return Ok(Item::Parameter { name: word.into(), place: place(1 + word.len()) });
        }
        token(whole, start, within.syntax).map(Item::Token)
    }
}

/// The path of a script, if the text starts with one.
fn script_path(text: &str) -> Option<&str> {
    const MAX_PATH_BYTES: usize = 1024;
    let text = &text[..text.floor_char_boundary(MAX_PATH_BYTES)];
    let path =
        &text[..length_while(text, |letter| is_word_character(letter) || matches!(letter, '-' | '.' | '/'))];
    (path.len() > ".mql".len() && path.to_lowercase().ends_with(".mql")).then_some(path)
}

/// A variable that the fragment assigns with `:=` is MySQL's, and not a parameter.
fn keep_own_variables(items: &mut [Item]) {
    let solid: Vec<_> = items.iter().filter(|item| !item.place().is_blank()).collect();
    let assigned = |three: &[&Item]| match three[0] {
        Item::Parameter { name, .. } if three[1].place().is(":") && three[2].place().is("=") => {
            Some(name.to_lowercase())
        }
        _ => None,
    };
    let own: std::collections::HashSet<_> = solid.windows(3).filter_map(assigned).collect();
    for item in items {
        if matches!(item, Item::Parameter { name, .. } if own.contains(&name.to_lowercase())) {
            *item = Item::Token(item.place().clone());
        }
    }
}
