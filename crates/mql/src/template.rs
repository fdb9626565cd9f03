//! Mustache templates that escape for the query: by its dialect's rules inside a string or quoted name.
//! Anywhere else, only numbers and the characters of a name pass.

use serde_json::Value;

use crate::lexer::{Kind, Syntax, Token, is_word_character, tokens};
use crate::{Item, Result, Script, Syntaxes, error};

const MAX_DEPTH: usize = 16;
const MAX_BYTES: usize = 16 << 20;
const MAX_STEPS: usize = 4 << 20;
/// Holds the place of a value until the text around it shows how to write it.
const HOLE: char = '\0';

/// The language that a template's text is in.
#[derive(Clone, Copy)]
pub enum Quoting<'a> {
    Sql,
    Comprehension,
    Mql(Syntaxes<'a>),
}

#[derive(Debug)]
pub struct Template(Vec<Node>);

#[derive(Debug)]
enum Node {
    Text(String),
    Variable(Tag),
    Section { tag: Tag, inverted: bool, body: Vec<Node> },
}

#[derive(Debug, Clone)]
struct Tag {
    name: String,
    offset: usize,
}

impl Template {
    pub fn parse(text: &str) -> Result<Self> {
        if let Some(offset) = text.find(HOLE) {
            return Err(error(offset, "a template can't hold a NUL character"));
        }
        let (mut open, mut nodes, mut rest) = (Vec::<(Tag, bool, Vec<Node>)>::new(), Vec::new(), text);
        while let Some((before, after)) = rest.split_once("{{") {
            let offset = text.len() - after.len() - 2;
            // Three braces mean no HTML escaping, and there is none. No form turns the query's escaping off.
            let (after, close) = after.strip_prefix('{').map_or((after, "}}"), |after| (after, "}}}"));
            let (inside, after) =
                after.split_once(close).ok_or_else(|| error(offset, "a {{ is never closed"))?;
            nodes.push(Node::Text(before.into()));
            let inside = inside.trim();
            let tag = Tag { name: inside.trim_start_matches(['#', '^', '/', '&']).trim().into(), offset };
            match inside.chars().next() {
                Some('!') => {}
                Some('#' | '^') if open.len() == MAX_DEPTH => {
                    return Err(error(offset, format!("sections nest more than {MAX_DEPTH} deep")));
                }
                Some(sign @ ('#' | '^')) => open.push((tag, sign == '^', std::mem::take(&mut nodes))),
                Some('/') => {
                    let unopened = || error(offset, format!("{{{{/{}}}}} closes no section", tag.name));
                    let (tag, inverted, outer) =
                        open.pop().filter(|(opened, ..)| opened.name == tag.name).ok_or_else(unopened)?;
                    let body = std::mem::replace(&mut nodes, outer);
                    nodes.push(Node::Section { tag, inverted, body });
                }
                None | Some('>' | '=') => {
                    return Err(error(
                        offset,
                        "expected a name; partials and other delimiters are not supported",
                    ));
                }
                Some(_) => nodes.push(Node::Variable(tag)),
            }
            rest = after;
        }
        nodes.push(Node::Text(rest.into()));
        open.pop().map_or(Ok(Self(nodes)), |(tag, ..)| {
            Err(error(tag.offset, format!("the section {} is never closed", tag.name)))
        })
    }

    /// An error's offset is in the template.
    pub fn render(&self, row: &Value, quoting: Quoting) -> Result<String> {
        let python = matches!(quoting, Quoting::Comprehension);
        let mut draft = Draft { text: String::new(), holes: Vec::new(), steps: 0, python };
        draft.write(&self.0, &mut vec![Frame { value: row, index: 0, count: 1 }])?;
        draft.fill(quoting)
    }
}

struct Frame<'a> {
    value: &'a Value,
    index: usize,
    count: usize,
}

/// `-first`, `-last` and `-index` (from 1) describe the innermost list.
fn look_up<'a>(tag: &Tag, frames: &[Frame<'a>]) -> Result<std::borrow::Cow<'a, Value>> {
    let child =
        |value: &'a Value, name: &str| value.get(name).or_else(|| value.get(name.parse::<usize>().ok()?));
    let found = match (tag.name.as_str(), frames.last()) {
        ("-first", Some(frame)) => return Ok(std::borrow::Cow::Owned((frame.index == 0).into())),
        ("-last", Some(frame)) => {
            return Ok(std::borrow::Cow::Owned((frame.index + 1 == frame.count).into()));
        }
        ("-index", Some(frame)) => return Ok(std::borrow::Cow::Owned((frame.index + 1).into())),
        (".", frame) => frame.map(|frame| frame.value),
        (name, _) => frames.iter().rev().find_map(|frame| frame.value.get(name)).or_else(|| {
            let (first, rest) = name.split_once('.')?;
            rest.split('.').try_fold(frames.iter().rev().find_map(|frame| frame.value.get(first))?, child)
        }),
    };
    found
        .map(std::borrow::Cow::Borrowed)
        .ok_or_else(|| error(tag.offset, format!("the row has no {}", tag.name)))
}

struct Draft {
    text: String,
    /// Each with its offset in `text`.
    holes: Vec<(usize, Tag, Value)>,
    steps: usize,
    python: bool,
}

impl Draft {
    fn write<'a>(&mut self, nodes: &[Node], frames: &mut Vec<Frame<'a>>) -> Result<()> {
        for node in nodes {
            self.steps += 1;
            if self.text.len() > MAX_BYTES || self.steps > MAX_STEPS {
                return Err(error(0, "the query would be larger than 16 MB"));
            }
            match node {
                Node::Text(text) => self.text += text,
                Node::Variable(tag) => {
                    let value = look_up(tag, frames)?;
                    let text = match value.as_bool().filter(|_| self.python) {
                        Some(truth) => if truth { "True" } else { "False" }.into(),
                        None => as_text(&value),
                    };
                    // These mean the same everywhere, and may decide the syntax, as in `@{{source}}(...)`.
                    let is_plain = text.chars().all(is_word_character)
                        || (value.is_number() && !text.contains(['-', '+']));
                    if is_plain && !text.is_empty() && !value.is_null() && !self.text.ends_with('\\') {
                        self.text += &text;
                    } else {
                        self.steps += text.len() / 4;
                        self.holes.push((self.text.len(), tag.clone(), value.into_owned()));
                        self.text.push(HOLE);
                    }
                }
                Node::Section { tag, inverted, body } => {
                    let value = look_up(tag, frames)?;
                    let is_empty = matches!(value.as_ref(), Value::Null | Value::Bool(false))
                        || value.as_array().is_some_and(Vec::is_empty)
                        || *value == "";
                    match value {
                        _ if is_empty != *inverted => {}
                        std::borrow::Cow::Borrowed(Value::Array(items)) if !inverted => {
                            for (index, value) in items.iter().enumerate() {
                                self.write_within(body, frames, Frame { value, index, count: items.len() })?;
                            }
                        }
                        std::borrow::Cow::Borrowed(value) if !inverted && !value.is_boolean() => {
                            let (index, count) =
                                frames.last().map_or((0, 1), |frame| (frame.index, frame.count));
                            self.write_within(body, frames, Frame { value, index, count })?;
                        }
                        _ => self.write(body, frames)?,
                    }
                }
            }
        }
        Ok(())
    }

    fn write_within<'a>(
        &mut self,
        nodes: &[Node],
        frames: &mut Vec<Frame<'a>>,
        frame: Frame<'a>,
    ) -> Result<()> {
        frames.push(frame);
        self.write(nodes, frames).map(|()| frames.truncate(frames.len() - 1))
    }

    fn tokens(&self, quoting: Quoting) -> Result<Vec<Token>> {
        let Quoting::Mql(syntaxes) = quoting else {
            return tokens(&self.text, if self.python { Syntax::Comprehension } else { Syntax::Weir });
        };
        let script = Script::parse(&self.text, syntaxes)?;
        Ok(script
            .body
            .all_items()
            .into_iter()
            .filter_map(|item| if let Item::Token(token) = item { Some(token.clone()) } else { None })
            .collect())
    }

    fn fill(mut self, quoting: Quoting) -> Result<String> {
        // A name may have a hyphen, and a connection's must be in place before the text can be read.
        while let Some(index) = self.holes.iter().position(|(offset, _, value)| {
            self.text[..*offset].ends_with('@')
                && self.text[offset + 1..].starts_with('(')
                && is_connection(value, quoting)
        }) {
            let (offset, _, value) = self.holes.remove(index);
            let name = as_text(&value);
            self.text.replace_range(offset..=offset, &name);
            self.holes[index..].iter_mut().for_each(|(later, ..)| *later += name.len() - 1);
        }
        let Some((_, first, _)) = self.holes.first() else { return Ok(self.text) };
        let tokens = self.tokens(quoting).map_err(|fault| {
            error(first.offset, format!("{} can't be placed: {}", first.name, fault.message))
        })?;
        let (mut query, mut copied) = (String::new(), 0);
        for (offset, tag, value) in &self.holes {
            let around = tokens[..tokens.partition_point(|token| token.offset <= *offset)]
                .last()
                .filter(|token| *offset < token.offset + token.text.len());
            let (before, after) = (&self.text[..*offset], &self.text[offset + 1..]);
            let written = match around.map(|token| token.kind) {
                Some(Kind::Symbol) if value.is_null() => Ok(if self.python { "None" } else { "NULL" }.into()),
                within => escape(value, within, before, after),
            };
            query += &self.text[copied..*offset];
            query += &written.map_err(|why| error(tag.offset, format!("the value of {} {why}", tag.name)))?;
            copied = offset + 1;
        }
        Ok(query + &self.text[copied..])
    }
}

fn is_connection(value: &Value, quoting: Quoting) -> bool {
    let name = value.as_str().filter(|name| {
        !name.is_empty() && name.chars().all(|letter| is_word_character(letter) || letter == '-')
    });
    matches!((quoting, name), (Quoting::Mql(syntaxes), Some(name)) if syntaxes(name).is_some())
}

fn as_text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), String::from)
}

fn escape(
    value: &Value,
    within: Option<Kind>,
    before: &str,
    after: &str,
) -> std::result::Result<String, &'static str> {
    let text = as_text(value);
    let is_number = value.is_number() || text.parse::<f64>().is_ok_and(f64::is_finite);
    match within {
        _ if text.contains('\0') => Err("holds a NUL character"),
        Some(Kind::Quoted { .. } | Kind::Escaped) if value.is_null() => {
            Err("is NULL, which can't stand inside quotes")
        }
        Some(Kind::Quoted { backslashes: true, .. } | Kind::Escaped)
            if (before.len() - before.trim_end_matches('\\').len()) % 2 == 1 =>
        {
            Err("follows a backslash, which would escape it")
        }
        Some(Kind::Quoted { quote, backslashes }) => {
            let text = if backslashes { text.replace('\\', "\\\\") } else { text };
            Ok(text.replace(quote, &format!("{quote}{quote}")))
        }
        Some(Kind::Escaped) => {
            let is_plain = |letter: char| letter >= ' ' && !"\\'\"{}".contains(letter);
            Ok(text
                .chars()
                .map(
                    |letter| {
                        if is_plain(letter) { letter.into() } else { format!("\\x{:02x}", letter as u32) }
                    },
                )
                .collect())
        }
        // After a minus, another would start a comment.
        Some(Kind::Symbol) if is_number => {
            Ok(if before.ends_with(['-', '+', HOLE]) { format!(" {text}") } else { text })
        }
        Some(Kind::Symbol)
            if text.is_empty()
                && (before.ends_with(is_word_character) || after.starts_with(is_word_character)) =>
        {
            Ok(text)
        }
        _ => Err("is not a number or a name, and is not inside quotes"),
    }
}
