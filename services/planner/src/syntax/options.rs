//! `WITH (name = value, ...)`.

use datafusion::sql::sqlparser::ast::Value as Literal;
use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::Token;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};
use weir_core::storage::Layout;
use weir_core::{Code, Result};

use super::{Parsed, eat};

/// By their names in lower case.
#[derive(Default)]
pub(crate) struct Options {
    pub(crate) unread: Map<String, Value>,
    known: Vec<&'static str>,
}

fn members(parser: &mut Parser) -> Parsed<Map<String, Value>> {
    let member = |parser: &mut Parser| {
        let name = parser.parse_identifier()?.value.to_lowercase();
        parser.expect_token(&Token::Eq)?;
        Ok((name, value(parser)?))
    };
    let members = parser.parse_comma_separated0(member, Token::RParen)?;
    parser.expect_token(&Token::RParen).map(|_| members.into_iter().collect())
}

fn items(parser: &mut Parser, end: Token) -> Parsed<Value> {
    let items = parser.parse_comma_separated0(value, end.clone())?;
    parser.expect_token(&end).map(|_| items.into())
}

fn value(parser: &mut Parser) -> Parsed<Value> {
    let _ = eat(parser, "ARRAY");
    let sign = if parser.consume_token(&Token::Minus) { "-" } else { "" };
    let next = parser.next_token();
    Ok(match next.token.clone() {
        Token::LBracket => items(parser, Token::RBracket)?,
        Token::LParen if parser.peek_nth_token_ref(1).token == Token::Eq => members(parser)?.into(),
        Token::LParen => items(parser, Token::RParen)?,
        Token::Number(digits, _) => {
            let text = format!("{sign}{digits}");
            let number =
                text.parse::<i64>().map(Value::from).or_else(|_| text.parse::<f64>().map(Value::from));
            number.or_else(|_| parser.expected("a number", next))?
        }
        Token::Word(word) => match word.value.to_lowercase().as_str() {
            truth @ ("true" | "false") => (truth == "true").into(),
            "null" | "none" => Value::Null,
            _ => word.value.into(),
        },
        _ => {
            parser.prev_token();
            let text = parser.parse_value().ok().and_then(|literal| Literal::into_string(literal.value));
            text.map_or_else(|| parser.expected("a text, a number or a list", next), |text| Ok(text.into()))?
        }
    })
}

impl Options {
    pub(super) fn parse(parser: &mut Parser) -> Parsed<Self> {
        if !(eat(parser, "WITH") && parser.consume_token(&Token::LParen)) {
            return parser.expected("WITH (", parser.peek_token());
        }
        Ok(Self { unread: members(parser)?, known: Vec::new() })
    }

    pub(crate) fn take<T: DeserializeOwned>(&mut self, name: &'static str) -> Result<Option<T>> {
        self.known.push(name);
        let value = self.unread.shift_remove(name).unwrap_or_default();
        serde_json::from_value(value)
            .map_err(|error| Code::InvalidQuery.error(error).within(format!("option {name}")))
    }

    pub(crate) fn require(&mut self, name: &'static str) -> Result<String> {
        let missing = Code::InvalidQuery.error(format!("the option {name} is missing"));
        self.take(name)?.ok_or(missing)
    }

    /// A list, or one text with commas.
    pub(crate) fn names(&mut self, name: &'static str) -> Result<Option<Vec<String>>> {
        if let Some(Value::String(list)) = self.unread.get(name) {
            self.unread.insert(name.into(), Layout::names(list).into());
        }
        self.take(name)
    }

    /// For those that change nothing here.
    pub(crate) fn pass_over(&mut self, names: &[&'static str]) -> Result<()> {
        names.iter().try_for_each(|name| self.take::<Value>(name).map(drop))?;
        match self.take("gpu")? {
            Some(true) => Err(Code::Unsupported.error("gpu = true needs a GPU back end, and Weir has none")),
            _ => Ok(()),
        }
    }

    pub(crate) fn finish(self) -> Result<()> {
        let unknown = |name: &String| {
            Err(Code::InvalidQuery
                .error(format!("unknown option {name}"))
                .suggest(name, self.known.iter().copied()))
        };
        self.unread.keys().next().map_or(Ok(()), unknown)
    }
}
