//! `PREDICT (MODEL m [VERSION n] [WITH PROBABILITIES], query)`. The parser has no such table, so it gets a table
//! function whose last argument is the query, where every visitor of the tree still finds it.

use datafusion::sql::sqlparser::ast::{Expr, FunctionArg, FunctionArgExpr, Query, TableFactor};
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};

const FUNCTION: &str = "weir:predict";

#[derive(Debug, Clone, PartialEq)]
pub struct Predict {
    pub model: String,
    pub version: Option<i64>,
    pub with_probabilities: bool,
}

fn is(token: &Token, word: &str) -> bool {
    matches!(token, Token::Word(found) if found.quote_style.is_none() && found.value.eq_ignore_ascii_case(word))
}

impl Predict {
    pub fn of(factor: &TableFactor) -> Option<(Self, &Query)> {
        let TableFactor::Table { name, args: Some(call), .. } = factor else { return None };
        name.0.first()?.as_ident().filter(|name| name.value == FUNCTION)?;
        let argument = |index: usize| {
            if let FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) = call.args.get(index)? {
                Some(expr)
            } else {
                None
            }
        };
        let text = |index| {
            if let Expr::Value(value) = argument(index)? { value.clone().into_string() } else { None }
        };
        let Expr::Subquery(query) = argument(3)? else { return None };
        Some((
            Self { model: text(0)?, version: text(1)?.parse().ok(), with_probabilities: text(2)? == "true" },
            query,
        ))
    }

    /// From the tokens after PREDICT. Also gives how many of them, up to the comma, it took.
    fn read(tokens: &[TokenWithSpan]) -> Option<(Self, usize)> {
        let words =
            tokens.iter().enumerate().filter(|(_, token)| !matches!(token.token, Token::Whitespace(_)));
        let words: Vec<_> = words.take(16).collect();
        let comma = words.iter().position(|(_, token)| token.token == Token::Comma)?;
        let head: Vec<_> = words[..comma].iter().map(|(_, token)| &token.token).collect();
        let [Token::LParen, model, rest @ ..] = &head[..] else { return None };
        let (rest, with_probabilities) = match rest {
            [rest @ .., with, last] if is(with, "WITH") && is(last, "PROBABILITIES") => (rest, true),
            _ => (rest, false),
        };
        let (name, version) = match rest {
            [name @ .., word, Token::Number(digits, _)] if is(word, "VERSION") => {
                (name, Some(digits.parse().ok()?))
            }
            _ => (rest, None),
        };
        let part = |token: &&Token| match token {
            Token::Word(word) => Some(word.value.clone()),
            other => (**other == Token::Period).then(|| ".".into()),
        };
        let name = name.iter().map(part).collect::<Option<String>>().filter(|_| is(model, "MODEL"))?;
        Some((Self { model: name, version, with_probabilities }, words[comma].0 + 1))
    }
}

pub(crate) fn as_table_function(tokens: Vec<TokenWithSpan>) -> Vec<TokenWithSpan> {
    if !tokens.iter().any(|token| is(&token.token, "PREDICT")) {
        return tokens;
    }
    // The depths at which a bracket has been added, and must be closed.
    let (mut out, mut open, mut depth, mut next) = (Vec::new(), Vec::new(), 0, 0);
    while let Some(token) = tokens.get(next) {
        next += 1;
        if let Some((call, length)) =
            is(&token.token, "PREDICT").then(|| Predict::read(&tokens[next..])).flatten()
        {
            (next, depth) = (next + length, depth + 1);
            open.push(depth);
            let texts = [
                call.model,
                call.version.map(|version| version.to_string()).unwrap_or_default(),
                call.with_probabilities.to_string(),
            ];
            let arguments =
                texts.into_iter().flat_map(|text| [Token::SingleQuotedString(text), Token::Comma]);
            // A table's name, or a query in brackets of its own, is read FROM.
            let first = tokens[next..].iter().find(|token| !matches!(token.token, Token::Whitespace(_)));
            let is_query = matches!(first.map(|first| &first.token), Some(Token::Word(word)) if [Keyword::SELECT, Keyword::WITH].contains(&word.keyword));
            let select = [Token::make_keyword("SELECT"), Token::Mul, Token::make_keyword("FROM")]
                .into_iter()
                .filter(|_| !is_query);
            let added = [Token::make_word(FUNCTION, Some('"')), Token::LParen]
                .into_iter()
                .chain(arguments)
                .chain([Token::LParen])
                .chain(select);
            out.extend(added.map(|added| TokenWithSpan::new(added, token.span)));
            next += first
                .filter(|first| is(&first.token, "FROM"))
                .and_then(|first| tokens[next..].iter().position(|token| std::ptr::eq(token, first)))
                .map_or(0, |at| at + 1);
            continue;
        }
        match token.token {
            Token::LParen => depth += 1,
            Token::RParen => {
                out.extend(open.pop_if(|added| *added == depth).map(|_| token.clone()));
                depth -= 1;
            }
            _ => {}
        }
        out.push(token.clone());
    }
    out
}
