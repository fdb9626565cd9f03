//! Spells out the short forms of SQL that DataFusion would misread.

use std::convert::Infallible;
use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    CastKind, DataType, ExactNumberInfo, Expr, Select, SelectFlavor, SelectItem, Value, VisitorMut,
};
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};

/// Makes `IN $ids` into `IN ($ids)`, and a PIVOT's `FOR column` without values into `FOR column IN (ANY)`.
pub(crate) fn complete(tokens: Vec<TokenWithSpan>) -> Vec<TokenWithSpan> {
    let mut completed = Vec::with_capacity(tokens.len());
    let (mut previous, mut depth, mut open_pivot) = (Keyword::NoKeyword, 0, None);
    for token in tokens {
        let keyword = if let Token::Word(word) = &token.token { word.keyword } else { Keyword::NoKeyword };
        let added =
            |added: Vec<Token>, span| added.into_iter().map(move |added| TokenWithSpan::new(added, span));
        match &token.token {
            Token::Whitespace(_) => {
                completed.push(token);
                continue;
            }
            Token::Placeholder(_) if previous == Keyword::IN => {
                completed.extend(added(vec![Token::LParen, token.token.clone(), Token::RParen], token.span));
                previous = keyword;
                continue;
            }
            Token::LParen => {
                depth += 1;
                open_pivot = open_pivot.or((previous == Keyword::PIVOT).then_some((depth, false)));
            }
            Token::RParen => {
                if open_pivot.take_if(|(pivot, _)| *pivot == depth).is_some_and(|(_, after_for)| after_for) {
                    let any = vec![
                        Token::make_keyword("IN"),
                        Token::LParen,
                        Token::make_keyword("ANY"),
                        Token::RParen,
                    ];
                    completed.extend(added(any, token.span));
                }
                depth -= 1;
            }
            _ => {
                if let Some((_, after_for)) = open_pivot.as_mut().filter(|(pivot, _)| *pivot == depth) {
                    *after_for = keyword == Keyword::FOR || (*after_for && keyword != Keyword::IN);
                }
            }
        }
        previous = keyword;
        completed.push(token);
    }
    completed
}

/// Makes `FROM t WHERE` into `FROM t SELECT * WHERE`, which the parser takes.
pub(crate) fn select_before_where(tokens: Vec<TokenWithSpan>) -> Vec<TokenWithSpan> {
    use Keyword::{ALL, DELETE, EXCEPT, FROM, INTERSECT, NoKeyword, SELECT, SHOW, UNION, UPDATE, WHERE};
    let mut completed = Vec::with_capacity(tokens.len());
    // For each open bracket, the word that began its query.
    let (mut outer, mut began, mut previous) = (Vec::new(), NoKeyword, [NoKeyword; 2]);
    for token in tokens {
        let keyword = if let Token::Word(word) = &token.token { word.keyword } else { NoKeyword };
        let follows_query =
            matches!(previous, [_, UNION | INTERSECT | EXCEPT] | [UNION | INTERSECT | EXCEPT, ALL]);
        match (&token.token, keyword) {
            (Token::LParen, _) => outer.push(std::mem::replace(&mut began, NoKeyword)),
            (Token::RParen, _) => began = outer.pop().unwrap_or(NoKeyword),
            (_, SELECT | DELETE | UPDATE | SHOW) => began = keyword,
            (_, FROM) if began == NoKeyword || follows_query => began = FROM,
            (_, WHERE) if began == FROM => {
                let added = [Token::make_keyword("SELECT"), Token::Mul];
                completed.extend(added.map(|added| TokenWithSpan::new(added, token.span)));
                began = SELECT;
            }
            _ => {}
        }
        if !matches!(token.token, Token::Whitespace(_)) {
            previous = [previous[1], keyword];
        }
        completed.push(token);
    }
    completed
}

pub(crate) struct Shorthand;

impl VisitorMut for Shorthand {
    type Break = Infallible;

    /// `FROM t` is `SELECT * FROM t`, and not a table without columns.
    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<Infallible> {
        if select.projection.is_empty() && select.flavor != SelectFlavor::Standard {
            select.projection.push(SelectItem::Wildcard(Default::default()));
            select.flavor = SelectFlavor::Standard;
        }
        ControlFlow::Continue(())
    }

    /// A number with an exponent is a double, and not a decimal.
    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Infallible> {
        if let Expr::Value(value) = expr
            && let Value::Number(digits, _) = &value.value
            && digits.contains(['e', 'E'])
        {
            let text = Box::new(Expr::value(Value::SingleQuotedString(digits.clone())));
            let data_type = DataType::Double(ExactNumberInfo::None);
            *expr = Expr::Cast { kind: CastKind::Cast, expr: text, data_type, array: false, format: None };
        }
        ControlFlow::Continue(())
    }
}
