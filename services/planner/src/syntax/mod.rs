//! The statements that Weir adds to SQL.

mod options;

use datafusion::sql::sqlparser::ast::{DataType, Expr, Ident, ObjectName, Query};
use datafusion::sql::sqlparser::parser::{IsOptional, Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::Token;
use weir_catalog::RoutineKind;
use weir_core::Result;

pub(crate) use self::options::Options;

type Parsed<T> = std::result::Result<T, ParserError>;

/// What a CREATE does if the name is taken.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum IfTaken {
    Fail,
    Replace,
    Keep,
}

pub(crate) enum Extension {
    /// It learns from the query or, without one, is imported.
    CreateModel {
        name: ObjectName,
        if_taken: IfTaken,
        is_experiment: bool,
        options: Options,
        query: Option<Box<Query>>,
    },
    DescribeModel(ObjectName),
    ExportModel(ObjectName, Options),
    ShowModels,
    CreateFunction(Box<Function>, IfTaken),
    Drop {
        kind: RoutineKind,
        name: ObjectName,
        if_exists: bool,
    },
    CreateFileTable {
        name: ObjectName,
        if_taken: IfTaken,
        options: Options,
    },
    Analyze(ObjectName, Vec<Ident>),
    Use(ObjectName),
}

pub(crate) struct Function {
    pub(crate) name: Ident,
    pub(crate) parameters: Vec<(Option<Ident>, DataType)>,
    pub(crate) returns: Option<DataType>,
    pub(crate) language: Option<Ident>,
    /// Whether a NULL argument makes the result NULL, if the statement says.
    pub(crate) strict: Option<bool>,
    pub(crate) body: Option<Body>,
    /// For an aggregate: `partial`, `combine` and `final`.
    pub(crate) steps: Option<Options>,
}

pub(crate) enum Body {
    Expression(Box<Expr>),
    Text(String),
}

/// Consumes all of the words, or none.
fn eat(parser: &mut Parser, words: &str) -> bool {
    let is_next = |(ahead, word): (usize, &str)| matches!(&parser.peek_nth_token_ref(ahead).token, Token::Word(found) if found.quote_style.is_none() && found.value.eq_ignore_ascii_case(word));
    let found = words.split(' ').enumerate().all(is_next);
    words.split(' ').filter(|_| found).for_each(|_| parser.advance_token());
    found
}

fn is_at_end(parser: &Parser) -> bool {
    matches!(parser.peek_token_ref().token, Token::EOF | Token::SemiColon)
}

/// So that `DESCRIBE model` still describes a table of that name.
fn eat_before_name(parser: &mut Parser, words: &str) -> bool {
    matches!(parser.peek_nth_token_ref(words.split(' ').count()).token, Token::Word(_)) && eat(parser, words)
}

fn parameter(parser: &mut Parser) -> Parsed<(Option<Ident>, DataType)> {
    let alone = parser.maybe_parse(|parser| {
        let data_type = parser.parse_data_type()?;
        if matches!(parser.peek_token_ref().token, Token::Comma | Token::RParen) {
            Ok(data_type)
        } else {
            parser.expected("a comma", parser.peek_token())
        }
    });
    match alone? {
        Some(data_type) => Ok((None, data_type)),
        None => Ok((Some(parser.parse_identifier()?), parser.parse_data_type()?)),
    }
}

fn function(parser: &mut Parser, is_aggregate: bool) -> Parsed<Function> {
    let name = parser.parse_identifier()?;
    parser.expect_token(&Token::LParen)?;
    let parameters = parser.parse_comma_separated0(parameter, Token::RParen)?;
    parser.expect_token(&Token::RParen)?;
    let mut function =
        Function { name, parameters, returns: None, language: None, strict: None, body: None, steps: None };
    loop {
        match () {
            () if eat(parser, "RETURNS NULL ON NULL INPUT") || eat(parser, "STRICT") => {
                function.strict = Some(true)
            }
            () if eat(parser, "CALLED ON NULL INPUT") => function.strict = Some(false),
            () if eat(parser, "RETURNS") => function.returns = Some(parser.parse_data_type()?),
            () if eat(parser, "LANGUAGE") => function.language = Some(parser.parse_identifier()?),
            () if eat(parser, "IMMUTABLE") || eat(parser, "STABLE") || eat(parser, "VOLATILE") => {}
            () if is_aggregate && function.steps.is_none() => function.steps = Some(Options::parse(parser)?),
            () if is_aggregate || function.body.is_some() => return Ok(function),
            () if eat(parser, "RETURN") => {
                function.body = Some(Body::Expression(parser.parse_expr()?.into()))
            }
            () if eat(parser, "AS") => {
                function.body = Some(match parser.parse_expr()? {
                    Expr::Value(value) if let Some(text) = value.clone().into_string() => Body::Text(text),
                    other => Body::Expression(other.into()),
                });
            }
            () => return parser.expected("RETURN or AS, and the function's body", parser.peek_token()),
        }
    }
}

fn create(parser: &mut Parser) -> Parsed<Option<Extension>> {
    let replaces = eat(parser, "OR REPLACE");
    let Some(kind) =
        ["MODEL", "EXPERIMENT", "FUNCTION", "AGGREGATE", "TABLE"].into_iter().find(|kind| eat(parser, kind))
    else {
        return Ok(None);
    };
    let if_taken = match (eat(parser, "IF NOT EXISTS"), replaces) {
        (true, _) => IfTaken::Keep,
        (_, true) => IfTaken::Replace,
        _ => IfTaken::Fail,
    };
    if let "FUNCTION" | "AGGREGATE" = kind {
        return Ok(Some(Extension::CreateFunction(function(parser, kind == "AGGREGATE")?.into(), if_taken)));
    }
    let name = parser.parse_object_name(false)?;
    if kind == "TABLE" {
        let options = parser.maybe_parse(Options::parse)?.filter(|_| is_at_end(parser));
        return Ok(options.map(|options| Extension::CreateFileTable { name, if_taken, options }));
    }
    let (options, query) =
        (Options::parse(parser)?, eat(parser, "AS").then(|| parser.parse_query()).transpose()?);
    Ok(Some(Extension::CreateModel { name, if_taken, is_experiment: kind == "EXPERIMENT", options, query }))
}

fn statement(parser: &mut Parser) -> Parsed<Option<Extension>> {
    let name = |parser: &mut Parser| parser.parse_object_name(false);
    Ok(Some(match () {
        () if eat(parser, "CREATE") => return create(parser),
        () if eat_before_name(parser, "DESCRIBE MODEL") || eat_before_name(parser, "DESC MODEL") => {
            Extension::DescribeModel(name(parser)?)
        }
        () if eat(parser, "EXPORT MODEL") => Extension::ExportModel(name(parser)?, Options::parse(parser)?),
        () if eat(parser, "SHOW MODELS") => Extension::ShowModels,
        () if eat_before_name(parser, "USE SCHEMA") || eat(parser, "USE") => Extension::Use(name(parser)?),
        () if eat(parser, "ANALYZE TABLE") || eat(parser, "ANALYZE") => {
            let (table, _, _) =
                (name(parser)?, eat(parser, "COMPUTE STATISTICS"), eat(parser, "FOR ALL COLUMNS"));
            let columns = match eat(parser, "FOR COLUMNS") {
                true => parser.parse_comma_separated(Parser::parse_identifier),
                false => parser.parse_parenthesized_column_list(IsOptional::Optional, false),
            };
            Extension::Analyze(table, columns?)
        }
        () => {
            let kind = match () {
                () if eat(parser, "DROP MODEL") || eat(parser, "DROP EXPERIMENT") => RoutineKind::Model,
                () if eat(parser, "DROP FUNCTION") || eat(parser, "DROP AGGREGATE") => RoutineKind::Function,
                () => return Ok(None),
            };
            let (if_exists, name) = (eat(parser, "IF EXISTS"), name(parser)?);
            if parser.consume_token(&Token::LParen) {
                parser.parse_comma_separated0(parameter, Token::RParen)?;
                parser.expect_token(&Token::RParen)?;
            }
            Extension::Drop { kind, name, if_exists }
        }
    }))
}

impl Extension {
    /// `None` for a statement of standard SQL.
    pub(crate) fn parse(text: &str) -> Result<Option<Self>> {
        // The common case is not tokenised twice.
        if text
            .trim_start()
            .get(..6)
            .is_some_and(|start| ["select", "insert"].iter().any(|word| start.eq_ignore_ascii_case(word)))
        {
            return Ok(None);
        }
        let mut found = weir_engine::parse_with(text, |parser| {
            let Some(found) = statement(parser)? else { return Ok(None) };
            while parser.consume_token(&Token::SemiColon) {}
            if is_at_end(parser) {
                Ok(Some(found))
            } else {
                parser.expected("end of statement", parser.peek_token())
            }
        })?;
        match &mut found {
            Some(Self::CreateModel { query: Some(query), .. }) => weir_engine::settle(query.as_mut())?,
            Some(Self::CreateFunction(function, _)) => {
                if let Some(Body::Expression(body)) = &mut function.body {
                    weir_engine::settle(body.as_mut())?
                }
            }
            _ => {}
        }
        Ok(found)
    }
}
