//! Python's expressions, with `try` and paths.

use std::collections::HashSet;

use super::lexer::Kind;
use super::parser::Parser;
use super::strings::Piece;
use super::{Comparison, Expr, Form, Op, Operator};
use crate::error::raise;
use crate::value::{Names, Str};
use crate::{Result, Value};

// How tightly each kind of operator binds.
const OR: u8 = 1;
const AND: u8 = 2;
const NOT: u8 = 3;
const COMPARE: u8 = 4;
const PATH: u8 = 5;
const SIGN: u8 = 12;

fn operator(symbol: &str) -> Option<(Operator, u8)> {
    use Operator::*;
    Some(match symbol {
        "|" => (BitOr, 6),
        "^" => (BitXor, 7),
        "&" => (BitAnd, 8),
        "<<" => (ShiftLeft, 9),
        ">>" => (ShiftRight, 9),
        "+" => (Add, 10),
        "-" => (Subtract, 10),
        "*" => (Multiply, 11),
        "/" => (Divide, 11),
        "//" => (FloorDivide, 11),
        "%" => (Modulo, 11),
        "**" => (Power, 13),
        _ => return None,
    })
}

impl Parser<'_> {
    pub(super) fn expression(&mut self) -> Result<Expr> {
        let offset = self.offset();
        if self.eat("lambda") {
            let mut parameters = Vec::new();
            self.separated(":", |parser| parser.variable().map(|slot| parameters.push(slot)))?;
            return Ok(Expr::new(Op::Lambda(parameters), vec![self.nested(Self::expression)?], offset));
        }
        let value = self.operand(OR)?;
        if !self.at("if") || !self.else_follows() {
            return Ok(value);
        }
        self.position += 1;
        let condition = self.operand(OR)?;
        self.expect("else")?;
        Ok(Expr::new(Op::If, vec![condition, value, self.nested(Self::expression)?], offset))
    }

    /// Tells a conditional from an `if` clause.
    fn else_follows(&self) -> bool {
        let mut open = 0;
        for token in &self.tokens[self.position + 1..] {
            match token.text {
                "(" | "[" | "{" => open += 1,
                ")" | "]" | "}" if open > 0 => open -= 1,
                "else" if open == 0 => return true,
                ")" | "]" | "}" | "if" | "for" | "," if open == 0 => break,
                _ => {}
            }
        }
        false
    }

    /// An expression whose operators bind at least as tightly as `level`.
    fn operand(&mut self, level: u8) -> Result<Expr> {
        self.nested(|parser| {
            let mut left = parser.prefixed(level)?;
            while let Some((op, offset, rest)) = parser.infix(level)? {
                parser.deepen()?;
                left = Expr::new(op, std::iter::once(left).chain(rest).collect(), offset);
            }
            Ok(left)
        })
    }

    fn prefixed(&mut self, level: u8) -> Result<Expr> {
        let offset = self.offset();
        let number = |number: i64| Expr::constant(number, offset);
        Ok(if level <= NOT && self.eat("not") {
            Expr::new(Op::Not, vec![self.operand(NOT)?], offset)
        } else if self.eat("-") {
            match self.operand(SIGN)? {
                Expr { op: Op::Constant(Value::Int(value)), .. } => number(-value),
                operand => Expr::new(Op::Negate, vec![operand], offset),
            }
        } else if self.eat("+") {
            Expr::new(Op::Binary(Operator::Subtract), vec![self.operand(SIGN)?, number(0)], offset)
        } else if self.eat("~") {
            Expr::new(Op::Binary(Operator::BitXor), vec![self.operand(SIGN)?, number(-1)], offset)
        } else if self.eat("try") {
            let body = self.expression()?;
            self.expect("except")?;
            Expr::new(Op::Try, vec![body, self.expression()?], offset)
        } else {
            let atom = self.atom()?;
            self.trailers(atom)?
        })
    }

    /// The next operator, its place, and the operands after it.
    fn infix(&mut self, level: u8) -> Result<Option<(Op, usize, Vec<Expr>)>> {
        let (symbol, offset, mut rest) = (self.peek(0).text, self.offset(), Vec::new());
        let op = if let Some((operator, binds)) = operator(symbol).filter(|(_, binds)| *binds >= level) {
            self.position += 1;
            rest.push(self.operand(if operator == Operator::Power { SIGN } else { binds + 1 })?);
            Op::Binary(operator)
        } else if level <= PATH && (self.eat("./") || self.eat(".//")) {
            if !self.eat("_") {
                rest.push(self.operand(PATH + 1)?);
            }
            Op::Path { descendants: symbol == ".//" }
        } else if (symbol == "or" && level <= OR) || (symbol == "and" && level <= AND) {
            while self.eat(symbol) {
                rest.push(self.operand(if symbol == "or" { AND } else { NOT })?);
            }
            if symbol == "or" { Op::Or } else { Op::And }
        } else {
            let mut tests = Vec::new();
            while level <= COMPARE
                && let Some(test) = self.comparison()
            {
                tests.push(test);
                rest.push(self.operand(PATH)?);
            }
            if tests.is_empty() {
                return Ok(None);
            }
            Op::Compare(tests)
        };
        Ok(Some((op, offset, rest)))
    }

    fn comparison(&mut self) -> Option<Comparison> {
        use Comparison::*;
        let test = match (self.peek(0).text, self.peek(1).text) {
            ("==", _) => Equal,
            ("!=", _) => NotEqual,
            ("<", _) => Less,
            ("<=", _) => LessOrEqual,
            (">", _) => Greater,
            (">=", _) => GreaterOrEqual,
            ("in", _) => In,
            ("not", "in") => NotIn,
            ("is", "not") => IsNot,
            ("is", _) => Is,
            _ => return None,
        };
        self.position += if matches!(test, NotIn | IsNot) { 2 } else { 1 };
        Some(test)
    }

    fn trailers(&mut self, mut expr: Expr) -> Result<Expr> {
        loop {
            let offset = self.offset();
            expr = if self.eat(".") {
                Expr::new(Op::Attribute(self.word()?), vec![expr], offset + 1)
            } else if self.eat("[") {
                self.subscript(expr, offset)?
            } else if self.eat("(") {
                self.call(expr)?
            } else {
                return Ok(expr);
            };
            self.deepen()?;
        }
    }

    fn subscript(&mut self, sequence: Expr, offset: usize) -> Result<Expr> {
        let (mut args, omitted) = (vec![sequence], Expr::constant(Value::None, offset));
        while args.len() == 1 || (args.len() < 4 && self.eat(":")) {
            let is_omitted = self.at(":") || (args.len() > 1 && self.at("]"));
            args.push(if is_omitted { omitted.clone() } else { self.expression()? });
        }
        self.expect("]")?;
        if args.len() == 2 {
            return Ok(Expr::new(Op::Index, args, offset));
        }
        args.resize(4, omitted);
        Ok(Expr::new(Op::Slice, args, offset))
    }

    fn call(&mut self, function: Expr) -> Result<Expr> {
        let offset = function.offset;
        let (mut args, mut keywords) = (vec![function], Vec::new());
        self.separated(")", |parser| {
            if parser.at_name() && parser.peek(1).text == "=" {
                keywords.push(parser.word()?);
                parser.position += 1;
                return parser.expression().map(|value| args.push(value));
            }
            if !keywords.is_empty() {
                return Err(parser.expected("name=value, after the first named argument"));
            }
            let selected = parser.eat_select();
            let value = parser.element()?;
            let is_query = selected || parser.at_query();
            args.push(if is_query { parser.query(Form::Generator, vec![value], selected)? } else { value });
            Ok(())
        })?;
        Ok(Expr::new(Op::Call(keywords), args, offset))
    }

    fn element(&mut self) -> Result<Expr> {
        let offset = self.offset();
        if self.eat("*") {
            Ok(Expr::new(Op::Spread, vec![self.operand(PATH)?], offset))
        } else {
            self.expression()
        }
    }

    fn atom(&mut self) -> Result<Expr> {
        let (token, offset) = (self.peek(0), self.offset());
        let value = match (&token.kind, token.text) {
            (Kind::Text(_), _) => return self.text(),
            _ if self.at_name() => return Ok(Expr::new(Op::Name(self.word()?), Vec::new(), offset)),
            (Kind::Number(number), _) => number.clone(),
            (_, "None") => Value::None,
            (_, "True" | "False") => Value::Bool(token.text == "True"),
            (_, open @ ("(" | "[" | "{")) => {
                self.position += 1;
                return self.bracketed(open, offset);
            }
            _ => return Err(self.expected("an expression")),
        };
        self.position += 1;
        Ok(Expr::constant(value, offset))
    }

    /// Strings that stand side by side are one.
    pub(super) fn text(&mut self) -> Result<Expr> {
        let (offset, mut pieces) = (self.offset(), Vec::new());
        while let Kind::Text(more) = &self.peek(0).kind {
            pieces.extend(more.iter().cloned());
            self.position += 1;
        }
        self.joined(pieces, offset)
    }

    fn joined(&mut self, pieces: Vec<Piece>, offset: usize) -> Result<Expr> {
        let (mut parts, mut text) = (Vec::new(), Str::new());
        for piece in pieces {
            match piece {
                Piece::Literal(more) => text.push_str(&more),
                Piece::Field { expression, conversion, spec } => {
                    let mut value = self.nested(|parser| parser.whole(expression))?;
                    let offset = value.offset;
                    if let Some(conversion) = conversion {
                        value =
                            Expr::call(if conversion == 'r' { "repr" } else { "str" }, vec![value], offset);
                    }
                    parts.push(Expr::constant(std::mem::take(&mut text), offset));
                    parts.push(Expr::call("format", vec![value, self.joined(spec, offset)?], offset));
                }
            }
        }
        if parts.is_empty() {
            return Ok(Expr::constant(text, offset));
        }
        parts.push(Expr::constant(text, offset));
        Ok(Expr::call(
            "str.join",
            vec![Expr::constant("", offset), Expr::new(Op::List, parts, offset)],
            offset,
        ))
    }

    fn bracketed(&mut self, open: &str, offset: usize) -> Result<Expr> {
        let (close, mut form) = match open {
            "(" => (")", Form::Generator),
            "[" => ("]", Form::List),
            _ => ("}", if self.at("}") { Form::Map } else { Form::Set }),
        };
        let selected = self.eat_select();
        let (mut args, mut names, mut aliased, mut query) = (Vec::new(), Vec::new(), false, None);
        self.separated(close, |parser| {
            let (start, is_first) = (parser.position, args.is_empty());
            if open == "{" && (is_first || form == Form::Map) && parser.eat("**") {
                form = Form::Map;
                let spread = Expr::new(Op::Spread, vec![parser.operand(PATH)?], offset);
                args.extend([spread, Expr::constant(Value::None, offset)]);
                return Ok(());
            }
            args.push(if form == Form::Map { parser.expression()? } else { parser.element()? });
            if form == Form::Map || (open == "{" && is_first && parser.at(":")) {
                parser.expect(":")?;
                form = Form::Map;
                args.push(parser.expression()?);
            }
            if is_first && (selected || parser.at_query()) {
                query = Some(parser.query(form, std::mem::take(&mut args), selected)?);
                return if parser.at(close) {
                    Ok(())
                } else {
                    Err(parser.expected(&format!("a clause or '{close}'")))
                };
            }
            if open == "(" && parser.eat("as") {
                aliased = true;
                names.push(parser.alias()?);
            } else if open == "(" && !(is_first && parser.at(")")) {
                names.extend(args.last().map(|field| parser.field_name(field, start)));
            }
            Ok(())
        })?;
        let op = match (query, form) {
            (Some(query), _) => return Ok(Expr { offset, ..query }),
            (_, Form::Generator) if args.len() > names.len() => {
                let inner = args.swap_remove(0);
                let lone_star = || raise!(Syntax, "* needs a list or a tuple around it").at(inner.offset);
                return if let Op::Spread = inner.op { Err(lone_star()) } else { Ok(inner) };
            }
            (_, Form::Generator) => {
                let has_names = !args.is_empty() && args.iter().all(|arg| !matches!(arg.op, Op::Spread));
                Op::Tuple { names: has_names.then(|| Names::of_tuple(distinct(names))), aliased }
            }
            (_, Form::List) => Op::List,
            (_, Form::Set) => Op::Set,
            (_, Form::Map) => Op::Dict,
        };
        Ok(Expr::new(op, args, offset))
    }

    fn alias(&mut self) -> Result<Str> {
        let Kind::Text(_) = self.peek(0).kind else { return self.word() };
        self.text()?.as_text().cloned().ok_or_else(|| self.expected("a constant name"))
    }

    fn field_name(&self, field: &Expr, start: usize) -> Str {
        match &field.op {
            Op::Name(name) | Op::Attribute(name) => name.clone(),
            _ => self.tokens[start..self.position]
                .iter()
                .map(|token| token.text)
                .collect::<Vec<_>>()
                .join(" ")
                .into(),
        }
    }
}

/// A name that is taken gets a number: `id`, `id_1`.
fn distinct(mut names: Vec<Str>) -> Vec<Str> {
    let (given, mut seen) = (names.iter().cloned().collect::<HashSet<_>>(), std::collections::HashMap::new());
    for name in &mut names {
        let count = seen.entry(name.clone()).or_insert(0);
        let base = name.clone();
        while *count > 0 && given.contains(name) {
            *name = ecow::eco_format!("{base}_{count}");
            *count += usize::from(given.contains(name));
        }
        *count += 1;
    }
    names
}
