//! SQL text to a syntax tree, within the limits that keep every later recursion on the stack.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{self, Expr, Query, SetExpr, Statement, Visit, Visitor};
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::{self, Token, TokenWithSpan, Tokenizer};
use weir_core::{Code, Error, Result, Span};

use crate::shorthand::{self, Shorthand};

const MAX_BRACKET_DEPTH: usize = 64;
const MAX_PARSER_DEPTH: usize = 4 * MAX_BRACKET_DEPTH;
/// The parser builds `a + b + ...` in a loop, but dropping that tree recurses once for each operator.
const MAX_OPERATORS: usize = 100_000;
const MAX_TREE_DEPTH: usize = 1000;

pub fn span_of(span: tokenizer::Span) -> Option<Span> {
    Span::new(span.start.line, span.start.column)
}

/// A tree that `read` returns still needs [`settle`].
pub fn parse_with<T>(text: &str, read: impl FnOnce(&mut Parser) -> Result<T, ParserError>) -> Result<T> {
    let dialect = GenericDialect {};
    let tokens =
        Tokenizer::new(&dialect, text.trim_start_matches('\u{feff}')).tokenize_with_location().map_err(
            |error| syntax_error(&error.message).at(Span::new(error.location.line, error.location.column)),
        )?;
    check_tokens(&tokens)?;
    let last = tokens.iter().rfind(|token| !matches!(token.token, Token::Whitespace(_)));
    let end = last.and_then(|token| Span::new(token.span.end.line, token.span.end.column));

    let tokens =
        shorthand::select_before_where(shorthand::complete(crate::predict::as_table_function(tokens)));
    let mut parser =
        Parser::new(&dialect).with_recursion_limit(MAX_PARSER_DEPTH).with_tokens_with_locations(tokens);
    read(&mut parser).map_err(|error| parser_error(error).at(end))
}

pub fn parse(text: &str) -> Result<Statement> {
    let mut statements = parse_with(text, |parser| parser.parse_statements())?;
    let mut statement =
        statements.pop().ok_or_else(|| Code::SyntaxError.error("the query is empty").at(Span::new(1, 1)))?;
    if !statements.is_empty() {
        return Err(Code::SyntaxError
            .error("the text holds several statements")
            .with_hint("send one at a time"));
    }
    settle(&mut statement).map(|()| statement)
}

/// Checks a tree's depth, and spells out its short forms.
pub fn settle(tree: &mut (impl Visit + ast::VisitMut)) -> Result<()> {
    if Visit::visit(tree, &mut Depth(0)).is_break() {
        let error = too_complex(format!("chains more than {MAX_TREE_DEPTH} operations"));
        return Err(error.with_hint("write a long chain of OR as IN (...)"));
    }
    let _ = ast::VisitMut::visit(tree, &mut Shorthand);
    Ok(())
}

/// A fragment is no deeper than the query that it came from, but its exact casts make it longer.
pub(crate) fn parse_trusted(text: &str) -> Result<Statement> {
    let parser = Parser::new(&GenericDialect {}).with_recursion_limit(16 * MAX_TREE_DEPTH);
    parser.try_with_sql(text).and_then(|mut parser| parser.parse_statement()).map_err(parser_error)
}

fn too_complex(what: String) -> Error {
    Code::TooComplex.error(format!("the query {what}"))
}

fn syntax_error(message: &str) -> Error {
    let message = message.replacen("Expected:", "expected", 1).replace("found: EOF", "found the end");
    Code::SyntaxError.error(format!("syntax error: {}", message.replacen("found:", "found", 1)))
}

fn parser_error(error: ParserError) -> Error {
    let (ParserError::ParserError(message) | ParserError::TokenizerError(message)) = error else {
        return too_complex(format!("nests more than {MAX_PARSER_DEPTH} deep"));
    };
    // The parser gives the place only as the end of its message.
    let located = message.rsplit_once(" at Line: ").and_then(|(message, place)| {
        let (line, column) = place.split_once(", Column: ")?;
        Some(syntax_error(message).at(Span::new(line.parse().ok()?, column.parse().ok()?)))
    });
    let error = located.unwrap_or_else(|| syntax_error(&message));
    let found = error.detail.rsplit_once("found ").map(|(_, word)| word.to_uppercase()).unwrap_or_default();
    let keywords =
        ["SELECT", "FROM", "WHERE", "GROUP", "ORDER", "LIMIT", "HAVING", "CREATE", "EXPLAIN", "DESCRIBE"];
    if found.len() < 4 || keywords.contains(&found.as_str()) {
        error
    } else {
        error.suggest(&found, keywords)
    }
}

fn check_tokens(tokens: &[TokenWithSpan]) -> Result<()> {
    let (mut depth, mut operators) = (0usize, 0);
    // Types nest without open brackets, as `int[][]` and `ARRAY<ARRAY<int>>` do.
    let (mut dimensions, mut type_arguments) = (0, 0);
    let mut previous = &Token::EOF;
    for TokenWithSpan { token, span } in
        tokens.iter().filter(|token| !matches!(token.token, Token::Whitespace(_)))
    {
        match (previous, token) {
            (Token::RBracket, Token::LBracket) => dimensions += 1,
            (_, Token::LBracket) => dimensions = 0,
            (Token::Word(word), Token::Lt)
                if [Keyword::ARRAY, Keyword::STRUCT, Keyword::MAP].contains(&word.keyword) =>
            {
                type_arguments += 1;
            }
            _ => {}
        }
        match token {
            Token::LParen | Token::LBrace => depth += 1,
            Token::LBracket => (depth, operators) = (depth + 1, operators + 1),
            Token::RParen | Token::RBracket | Token::RBrace => depth = depth.saturating_sub(1),
            Token::Word(word) if matches!(word.keyword, Keyword::NoKeyword | Keyword::NULL) => {}
            Token::Comma | Token::Number(..) | Token::SingleQuotedString(_) | Token::Placeholder(_) => {}
            // A long list of values is wide, not deep.
            _ if *previous == Token::Comma => {}
            _ => operators += 1,
        }
        previous = token;
        if depth.max(dimensions).max(type_arguments) > MAX_BRACKET_DEPTH {
            return Err(
                too_complex(format!("nests brackets more than {MAX_BRACKET_DEPTH} deep")).at(span_of(*span))
            );
        }
        if operators > MAX_OPERATORS {
            return Err(too_complex(format!("has more than {MAX_OPERATORS} operators and keywords")));
        }
    }
    Ok(())
}

struct Depth(usize);

impl Depth {
    fn enter(&mut self, levels: usize) -> ControlFlow<()> {
        self.0 += levels;
        if self.0 > MAX_TREE_DEPTH { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    }

    fn leave(&mut self, levels: usize) -> ControlFlow<()> {
        self.0 -= levels;
        ControlFlow::Continue(())
    }
}

/// How far a query's CTEs and its UNION, INTERSECT and EXCEPT can chain.
fn chain_length(query: &Query) -> usize {
    query.with.as_ref().map_or(0, |with| with.cte_tables.len())
        + std::iter::successors(Some(query.body.as_ref()), |set| match set {
            SetExpr::SetOperation { left, .. } => Some(left),
            _ => None,
        })
        .count()
}

impl Visitor for Depth {
    type Break = ();

    fn pre_visit_expr(&mut self, expr: &Expr) -> ControlFlow<()> {
        // These take a type as text, which nests too.
        if let Expr::Function(call) = expr
            && call.name.to_string().to_lowercase().contains("arrow_")
            && call.args.to_string().matches('(').count() > MAX_TREE_DEPTH
        {
            return ControlFlow::Break(());
        }
        self.enter(1)
    }

    fn post_visit_expr(&mut self, _: &Expr) -> ControlFlow<()> {
        self.leave(1)
    }

    fn pre_visit_query(&mut self, query: &Query) -> ControlFlow<()> {
        self.enter(chain_length(query))
    }

    fn post_visit_query(&mut self, query: &Query) -> ControlFlow<()> {
        self.leave(chain_length(query))
    }
}
