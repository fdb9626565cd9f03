//! The clauses of a query.

use super::lexer::Kind;
use super::parser::Parser;
use super::{
    Clause, ClauseKind, Comparison, Edge, Expr, Form, Member, Op, Pattern, Query, Slot, Target, Window,
};
use crate::error::raise;
use crate::{Result, Value};

impl Parser<'_> {
    pub(super) fn at_query(&self) -> bool {
        self.at("for") || self.at("let") || self.at("match")
    }

    /// The clauses that follow `result`.
    pub(super) fn query(&mut self, form: Form, result: Vec<Expr>, selected: bool) -> Result<Expr> {
        let offset = result[0].offset;
        if !self.at_query() {
            let error = self.expected("for, let or match");
            return Err(if self.at(",") { error.with_hint("put the fields in parentheses") } else { error });
        }
        if let Op::Spread = result[0].op {
            return Err(raise!(Syntax, "a query's result can't be starred").at(offset));
        }
        let (mut clauses, mut plain) = (Vec::new(), !selected);
        loop {
            let (keyword, before) = (self.peek(0).text, clauses.len());
            if !["for", "let", "match", "where", "if", "count", "group", "order"].contains(&keyword) {
                return Ok(Expr::new(Op::Query(Box::new(Query { form, clauses, plain })), result, offset));
            }
            self.position += 1;
            self.clause(keyword, &mut clauses)?;
            plain &= keyword == "if" || matches!(clauses[before].kind, ClauseKind::For(_));
            (before..clauses.len()).try_for_each(|_| self.deepen())?;
        }
    }

    fn clause(&mut self, keyword: &str, clauses: &mut Vec<Clause>) -> Result<()> {
        match keyword {
            "for" if self.peek(1).text == "window" && (self.at("sliding") || self.at("tumbling")) => {
                clauses.push(self.window()?);
            }
            "for" | "let" => self.each(|parser| {
                let target = parser.targets()?;
                parser.expect(if keyword == "for" { "in" } else { "=" })?;
                let kind = if keyword == "for" { ClauseKind::For(target) } else { ClauseKind::Let(target) };
                parser.expression().map(|value| clauses.push(Clause::new(kind, vec![value])))
            })?,
            "match" => {
                let (exact, mut conditions) = (self.eat("exact"), Vec::new());
                let _ = exact || self.eat("filter");
                let pattern = self.pattern(exact, &mut conditions)?;
                self.expect("in")?;
                clauses.push(Clause::new(ClauseKind::Match(pattern), vec![self.expression()?]));
                clauses.extend(conditions.into_iter().map(|test| Clause::new(ClauseKind::Where, vec![test])));
            }
            "count" => clauses.push(Clause::new(ClauseKind::Count(self.variable()?), Vec::new())),
            "group" => clauses.push(self.group()?),
            "order" => clauses.push(self.order()?),
            _ => clauses.push(Clause::new(ClauseKind::Where, vec![self.expression()?])),
        }
        Ok(())
    }

    fn each(&mut self, mut item: impl FnMut(&mut Self) -> Result<()>) -> Result<()> {
        item(self)?;
        while self.eat(",") {
            item(self)?;
        }
        Ok(())
    }

    fn group(&mut self) -> Result<Clause> {
        self.expect("by")?;
        let (mut args, mut keys) = (Vec::new(), Vec::new());
        self.each(|parser| {
            let key = parser.expression()?;
            keys.push(match &key.op {
                _ if parser.eat("as") => parser.variable()?,
                Op::Name(name) => parser.declare(name.clone()),
                _ => parser.hidden_variable().0,
            });
            args.push(key);
            Ok(())
        })?;
        Ok(Clause::new(ClauseKind::Group { keys, carried: Vec::new() }, args))
    }

    fn order(&mut self) -> Result<Clause> {
        self.expect("by")?;
        let (mut args, mut descending) = (Vec::new(), Vec::new());
        self.each(|parser| {
            args.push(parser.expression()?);
            descending.push(!parser.eat("asc") && parser.eat("desc"));
            Ok(())
        })?;
        Ok(Clause::new(ClauseKind::Order { descending, carried: Vec::new() }, args))
    }

    fn targets(&mut self) -> Result<Target> {
        let (offset, mut targets, mut rest) = (self.offset(), Vec::new(), None);
        loop {
            if rest.is_none() && self.eat("*") {
                rest = Some(targets.len());
            }
            targets.push(match self.peek(0).text {
                open @ ("(" | "[") => {
                    self.position += 1;
                    let inner = self.nested(Self::targets)?;
                    self.expect(if open == "(" { ")" } else { "]" }).map(|()| inner)?
                }
                _ => Target::Variable(self.variable()?),
            });
            let comma = self.eat(",");
            if !comma && rest.is_none() && targets.len() == 1 {
                return Ok(targets.swap_remove(0));
            }
            if !comma || ["in", "=", ")", "]"].contains(&self.peek(0).text) {
                return Ok(Target::Unpack { targets, rest, offset });
            }
        }
    }

    fn window(&mut self) -> Result<Clause> {
        let sliding = self.at("sliding");
        self.position += 2;
        let items = self.variable()?;
        self.expect("in")?;
        let mut args = vec![self.expression()?];
        self.expect("start")?;
        let start = self.edge(&mut args)?;
        let only_closed = self.eat("only");
        let has_end = if only_closed { self.expect("end").map(|()| true)? } else { self.eat("end") };
        let end = if has_end { self.edge(&mut args)? } else { Edge::default() };
        Ok(Clause::new(
            ClauseKind::Window(Box::new(Window { items, sliding, only_closed, start, end })),
            args,
        ))
    }

    fn edge(&mut self, conditions: &mut Vec<Expr>) -> Result<Edge> {
        let named = !["at", "previous", "following", "when"].contains(&self.peek(0).text);
        let edge = Edge {
            item: named.then(|| self.variable()).transpose()?,
            position: self.variable_after("at")?,
            previous: self.variable_after("previous")?,
            following: self.variable_after("following")?,
        };
        self.expect("when")?;
        conditions.push(self.expression()?);
        Ok(edge)
    }

    fn variable_after(&mut self, keyword: &str) -> Result<Option<Slot>> {
        self.eat(keyword).then(|| self.variable()).transpose()
    }

    fn pattern(&mut self, exact: bool, conditions: &mut Vec<Expr>) -> Result<Pattern> {
        self.expect("{")?;
        let mut members = Vec::new();
        self.separated("}", |parser| {
            let quoted = matches!(parser.peek(0).kind, Kind::Text(_));
            let key = quoted.then(|| parser.text()).transpose()?.and_then(|key| key.as_text().cloned());
            let key = key.ok_or_else(|| parser.expected("a key in quotes"))?;
            parser.expect(":")?;
            parser.nested(|parser| parser.member(exact, conditions)).map(|member| members.push((key, member)))
        })?;
        Ok(Pattern::new(exact, members, self.variable_after("as")?))
    }

    fn member(&mut self, exact: bool, conditions: &mut Vec<Expr>) -> Result<Member> {
        if self.at("{") {
            return self.pattern(exact, conditions).map(Member::Object);
        }
        let (named, offset) = (self.variable_after("as")?, self.offset());
        if named.is_some() || self.at("where") {
            conditions.extend(self.eat("where").then(|| self.expression()).transpose()?);
            return Ok(Member::Bind(named.unwrap_or_else(|| self.hidden_variable().0)));
        }
        let constant = self.expression()?;
        if let Some(Value::None) = constant.as_constant() {
            return Ok(Member::Null);
        }
        let (slot, name) = self.hidden_variable();
        let operands = vec![Expr::new(Op::Name(name), Vec::new(), offset), constant];
        conditions.push(Expr::new(Op::Compare(vec![Comparison::Equal]), operands, offset));
        Ok(Member::Bind(slot))
    }
}
