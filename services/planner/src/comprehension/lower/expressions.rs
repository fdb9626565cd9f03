//! The expressions that the engine computes exactly as Python does.

use arrow::datatypes::DataType;
use datafusion::functions::expr_fn::{
    abs, character_length, date_part, lower, nullif, strpos, substr, substring, upper,
};
use datafusion::functions_nested::expr_fn::array_length;
use datafusion::logical_expr::{self as sql, Expr, binary_expr, cast, lit};
use weir_comprehension::syntax::{self as ast, Op, Operator};
use weir_comprehension::value::{External, Names, Str};
use weir_comprehension::{Exception, Type, Value};
use weir_engine::rules::Checked;

use super::conditions::{like, negated};
use super::shape::{Column, Record, Shape, case, size_of};
use super::{Lower, Lowering, OrUnsupported, Stop, require};
use crate::comprehension::calls::Called;
use crate::comprehension::runtime::{Function, Layout};
use crate::functions::Callable;

/// A variable stands for its expression, which can double at each `let`. A larger one goes to the evaluator.
pub(super) const MAX_SIZE: usize = 600;

impl Column {
    /// Whether it holds dynamic values in the evaluator's own form.
    pub(super) fn is_packed(&self) -> bool {
        self.known == Type::Any && self.expr.try_as_col().is_none_or(|column| column.relation.is_none())
    }

    pub(super) fn zero(known: &Type) -> Option<Expr> {
        let zero = crate::comprehension::runtime::encode(&[Value::Int(0)], known, Layout::Plan).ok()?;
        if known.is_number() {
            Some(lit(0i64))
        } else {
            datafusion::common::ScalarValue::try_from_array(&zero, 0).ok().map(lit)
        }
    }

    fn as_float(&self) -> Expr {
        cast(self.expr.clone(), DataType::Float64)
    }
}

impl Lowering {
    pub(super) fn value(&mut self, expr: &ast::Expr) -> Lower<Shape> {
        let is_record = matches!(expr.op, Op::Tuple { .. } | Op::Dict) && !self.is_constant(expr);
        match self
            .attempt(|this| if is_record { this.record(expr, Self::value) } else { this.native(expr) })?
        {
            Some(shape) => Ok(shape),
            None => self.evaluate(expr, Layout::Plan).map(Shape::Column),
        }
    }

    /// Without the evaluator, except in nested queries.
    pub(super) fn native(&mut self, expr: &ast::Expr) -> Lower<Shape> {
        if let Some((shape, faults)) = expr.as_variable().and_then(|slot| self.variables.get(&slot)).cloned()
        {
            self.faults.add(faults);
            return Ok(shape);
        }
        if self.is_constant(expr) {
            return self.fold(expr).map(Shape::Constant).or_else(|error| self.unless_limit(error));
        }
        if expr.as_variable().is_none() {
            self.step(1)?;
        }
        let shape = match (&expr.op, &expr.args[..]) {
            (Op::Query(_), _) if self.is_function => return Err(Stop::Unsupported),
            (Op::Query(_), _) if let Some(many) = self.attempt(|this| this.derived(expr))? => {
                Shape::Many(many.into())
            }
            _ if self.is_relation(expr) => {
                let mut many = self.nested(|this| this.relation(expr))?;
                many.is_set = matches!(&expr.op, Op::Query(query) if query.form == ast::Form::Set);
                Shape::Many(many.into())
            }
            (Op::Tuple { .. } | Op::Dict, _) => self.record(expr, Self::native)?,
            (Op::Attribute(name), [owner]) => self.field(owner, &Value::Str(name.clone()), expr)?,
            (Op::Index, [owner, key]) => self.field(owner, key.as_constant().or_unsupported()?, expr)?,
            (Op::Not | Op::Compare(_), _) => self.native_test(expr)?.column().into(),
            (Op::And | Op::Or, operands) => self.first_deciding(operands, matches!(expr.op, Op::Or))?,
            (Op::If, [condition, then, otherwise]) => {
                let test = self.native_test(condition)?;
                let then = self.guarded(&test.expr, |this| this.native(then))?;
                let otherwise = self.guarded(&test.clone().not().expr, |this| this.native(otherwise))?;
                self.choose(test.expr, &then, &otherwise)?
            }
            (Op::Try, [body, handler]) => {
                let trying = std::mem::replace(&mut self.trying, true);
                let body = self.catching(|this| this.native(body).and_then(|body| this.built(body)));
                self.trying = trying;
                let (body, faults) = body?;
                let Some(failed) = faults.any() else { return Ok(body) };
                let handler = self.guarded(&failed, |this| this.native(handler))?;
                self.choose(failed, &handler, &body)?
            }
            (Op::Binary(operator), [left, right]) => {
                self.arithmetic(*operator, left, right, expr.offset)?.into()
            }
            (Op::Negate, [number]) => {
                let number = self.operand(number, "- does not apply to")?;
                require(number.known.is_number() && !self.trying)?;
                let is_integer = number.known == Type::Int;
                Column {
                    expr: if is_integer {
                        Checked::call(sql::Operator::Minus, lit(0i64), number.expr)
                    } else {
                        -number.expr
                    },
                    ..number
                }
                .into()
            }
            (Op::Slice, [text, bounds @ ..]) => self.substring(text, bounds)?.into(),
            (Op::Method { name, keywords, .. }, [owner, args @ ..]) if keywords.is_empty() => {
                self.method(owner, name, args)?
            }
            (Op::Call(_), [function, args @ ..]) if let Some(function) = function.as_external() => {
                require(!expr.spreads())?;
                self.external(function, args)?.into()
            }
            _ => self.call(expr)?,
        };
        let is_small = |expr: &Expr| size_of(expr) <= MAX_SIZE;
        require(
            self.faults.conditions().all(is_small)
                && if let Shape::Column(column) = &shape { is_small(&column.expr) } else { true },
        )?;
        Ok(shape)
    }

    /// Inside `try` the evaluator calls it, row by row, so that an error is one row's.
    fn external(&mut self, function: &dyn External, args: &[ast::Expr]) -> Lower<Column> {
        let called = (function as &dyn std::any::Any).downcast_ref::<Called>().filter(|_| !self.trying);
        let Some(Called { callable: Callable::Scalar(scalar), .. }) = called else {
            return Err(Stop::Unsupported);
        };
        let (mut columns, mut types) = (Vec::new(), Vec::new());
        for arg in args {
            let column = self.native(arg).and_then(|shape| self.pack(&shape))?;
            require(!column.known.is_dynamic())?;
            types.push(
                crate::comprehension::runtime::field_of("", &column.known, Layout::Plan).data_type().clone(),
            );
            columns.push(column.expr);
        }
        require(sql::ScalarUDFImpl::coerce_types(scalar, &types).is_ok())?;
        let call = sql::ScalarUDF::new_from_impl(scalar.clone()).call(columns);
        Ok(Column::nullable(
            if function.takes_row() { self.compute("predicted", call)? } else { call },
            function.result(),
        ))
    }

    /// With its lists built, so that what that may raise is raised here.
    fn built(&mut self, shape: Shape) -> Lower<Shape> {
        match &shape {
            Shape::Many(_) => self.pack(&shape).map(Shape::Column),
            Shape::Record(record) => record.map(|field| self.built(field.clone())).map(Shape::Record),
            _ => Ok(shape),
        }
    }

    fn record(&mut self, expr: &ast::Expr, lower: fn(&mut Self, &ast::Expr) -> Lower<Shape>) -> Lower<Shape> {
        require(!self.type_of(expr).is_dynamic())?;
        let (fields, names): (Vec<_>, _) = match &expr.op {
            Op::Tuple { names, .. } => (expr.args.iter().collect(), names.clone()),
            _ => {
                let keys = expr.args.iter().step_by(2).filter_map(|key| key.as_text().cloned()).collect();
                (expr.args.iter().skip(1).step_by(2).collect(), Some(Names::of_tuple(keys)))
            }
        };
        let fields = fields.into_iter().map(|field| lower(self, field)).collect::<Lower<_>>()?;
        Ok(Shape::Record(Record { fields, names, is_dict: matches!(expr.op, Op::Dict), present: None }))
    }

    fn field(&mut self, owner: &ast::Expr, key: &Value, access: &ast::Expr) -> Lower<Shape> {
        let (shape, is_attribute) = (self.native(owner)?, matches!(access.op, Op::Attribute(_)));
        let Some(record) = shape.as_record() else {
            // A zone of its own would give an instant other parts than UTC does.
            let (Shape::Column(moment), Value::Str(part), true) = (shape, key, is_attribute) else {
                return Err(Stop::Unsupported);
            };
            require(matches!(
                (&moment.known, part.as_str()),
                (Type::Date | Type::DateTime(false), "year" | "month" | "day")
                    | (Type::DateTime(false), "hour" | "minute")
            ))?;
            let moment =
                self.present(moment, owner, Exception::Attribute, &format!("there is no {part} in"))?;
            return Ok(Column::new(date_part(lit(part.as_str()), moment.expr), Type::Int).into());
        };
        let found = match key {
            Value::Str(name) => record.field(name),
            Value::Int(at) if !record.is_dict => {
                record.fields.get(if *at < 0 { at + record.fields.len() as i64 } else { *at } as usize)
            }
            _ => None,
        };
        if let (None, Value::Str(name), Some(names), false) =
            (found, key, &record.names, self.tests_fields || !record.is_row())
        {
            let error = if is_attribute { Exception::Attribute } else { Exception::Key }
                .error(format!("{} has no column {name}", self.text(owner)));
            let hint = format!("it has {}", names.iter().take(12).cloned().collect::<Vec<_>>().join(", "));
            return Err(
                self.fail(error.at(access.offset).with_hint(hint).suggest(name, names.iter().cloned()))
            );
        }
        let found = found.cloned().or_unsupported()?;
        if let Some(present) = record.present.filter(
            |present| !matches!(present, Expr::IsNotNull(marker) if self.stream.not_null.contains(marker)),
        ) {
            let (text, exception) =
                (self.text(owner), if is_attribute { Exception::Attribute } else { Exception::Type });
            let error =
                exception.error(format!("{text} is None, and has no {}", key.brief())).at(access.offset);
            self.raise_if(
                negated(present),
                error.with_hint(format!(
                    "test for it first, as in ({} if {text} else None)",
                    self.text(access)
                )),
            );
        }
        Ok(found)
    }

    /// The value of `or`, or of `and`.
    fn first_deciding(&mut self, operands: &[ast::Expr], is_or: bool) -> Lower<Shape> {
        const MAX_OPERANDS: usize = 32;
        let (first, rest) =
            operands.split_first().filter(|_| operands.len() <= MAX_OPERANDS).or_unsupported()?;
        let first = self.native(first)?;
        if rest.is_empty() {
            return Ok(first);
        }
        let test = self.truth(&first)?;
        let (decides, open) = if is_or { (test.clone(), test.not()) } else { (test.clone().not(), test) };
        let rest = self.guarded(&open.expr, |this| this.first_deciding(rest, is_or))?;
        let first = match first {
            Shape::Column(column) if is_or => Column { nullable: false, ..column }.into(),
            other => other,
        };
        self.choose(decides.expr, &first, &rest)
    }

    /// `then` where `condition` holds, and else `otherwise`.
    fn choose(&mut self, condition: Expr, then: &Shape, otherwise: &Shape) -> Lower<Shape> {
        let known = self.stream.not_null.len();
        self.stream.learn(&condition);
        let then = self.scalar(then);
        self.stream.not_null.truncate(known);
        let (then, otherwise) = (then?, self.scalar(otherwise)?);
        let known = then.known.clone().or(otherwise.known.clone());
        require(known.is_scalar() && !matches!(known, Type::None | Type::Delta))?;
        let typed =
            |branch: &Column| if known == Type::Float { branch.as_float() } else { branch.expr.clone() };
        let (expr, nullable) =
            (case(condition, typed(&then), Some(typed(&otherwise))), then.nullable || otherwise.nullable);
        Ok(Column { expr, known, nullable }.into())
    }

    fn scalar(&mut self, shape: &Shape) -> Lower<Column> {
        require(shape.known().is_scalar())?;
        self.pack(shape).map(|column| Column { nullable: self.is_nullable(&column), ..column })
    }

    fn operand(&mut self, expr: &ast::Expr, user: &str) -> Lower<Column> {
        let column = self.native(expr).and_then(|shape| self.scalar(&shape))?;
        self.present(column, expr, Exception::Type, user)
    }

    pub(super) fn text_operand(&mut self, expr: &ast::Expr, exception: Exception, user: &str) -> Lower<Expr> {
        let column = self.native(expr).and_then(|shape| self.scalar(&shape))?;
        require(column.known == Type::Str)?;
        Ok(self.present(column, expr, exception, user)?.expr)
    }

    fn arithmetic(
        &mut self,
        operator: Operator,
        left: &ast::Expr,
        right: &ast::Expr,
        offset: usize,
    ) -> Lower<Column> {
        use Operator::*;
        let user = format!("{} does not apply to", operator.symbol());
        let (a, b) = (self.operand(left, &user)?, self.operand(right, &user)?);
        let known = Type::binary(operator, &a.known, &b.known);
        if let (Type::Str, Add, Type::Str) = (&a.known, operator, &b.known) {
            return Ok(Column::new(binary_expr(a.expr, sql::Operator::StringConcat, b.expr), known));
        }
        require(a.known.is_number() && b.known.is_number())?;
        let constant = b.expr.as_literal().and_then(|value| value.cast_to(&DataType::Float64).ok());
        let may_be_zero = constant.is_none_or(|divisor| divisor == 0.0.into() || divisor == (-0.0).into());
        if matches!(operator, Divide | FloorDivide | Modulo) && may_be_zero {
            let error =
                Exception::ZeroDivision.error(format!("division by zero, as {} is 0", self.text(right)));
            self.raise_if(
                b.expr.clone().eq(lit(0i64)),
                error.at(offset).with_hint("test for it first, or catch it with try ... except ..."),
            );
        }
        let plain = [
            (Add, sql::Operator::Plus),
            (Subtract, sql::Operator::Minus),
            (Multiply, sql::Operator::Multiply),
        ];
        let expr = match (
            &known,
            operator,
            plain.into_iter().find(|(ours, _)| *ours == operator).map(|(_, theirs)| theirs),
        ) {
            (_, Divide, _) if may_be_zero => {
                Checked::call(sql::Operator::Divide, a.expr, nullif(b.as_float(), lit(0.0)))
            }
            (_, Divide, _) => Checked::call(sql::Operator::Divide, a.expr, b.expr),
            (Type::Int, FloorDivide, _) => Function::FloorDivide.call(vec![a.expr, b.expr]),
            (Type::Int, Modulo, _) => Function::FloorModulo.call(vec![a.expr, b.expr]),
            (Type::Float, _, Some(plain)) => binary_expr(a.as_float(), plain, b.as_float()),
            // An overflow would end the query.
            _ if self.trying => return Err(Stop::Unsupported),
            (Type::Int, _, Some(plain)) => Checked::call(plain, a.expr, b.expr),
            (Type::Decimal(..=38), _, Some(plain)) => binary_expr(a.expr, plain, b.expr),
            (_, Power, _) if a.known == Type::Int && b.expr == lit(2i64) => {
                return Ok(Column::new(
                    Checked::call(sql::Operator::Multiply, a.expr.clone(), a.expr),
                    Type::Int,
                ));
            }
            _ => return Err(Stop::Unsupported),
        };
        Ok(Column::new(expr, known))
    }

    fn substring(&mut self, text: &ast::Expr, bounds: &[ast::Expr]) -> Lower<Column> {
        let text = self.text_operand(text, Exception::Type, "a slice does not apply to")?;
        let (start, stop) = (self.bound(&bounds[0])?.unwrap_or(0), self.bound(&bounds[1])?);
        require(self.bound(&bounds[2])?.is_none() && start.max(stop.unwrap_or(0)) < i32::MAX as usize)?;
        let (first, count) = (lit(start as i64 + 1), stop.map(|stop| lit(stop.saturating_sub(start) as i64)));
        Ok(Column::new(
            if let Some(count) = count { substring(text, first, count) } else { substr(text, first) },
            Type::Str,
        ))
    }

    fn method(&mut self, owner: &ast::Expr, name: &Str, args: &[ast::Expr]) -> Lower<Shape> {
        if let ("get", [key, default @ ..]) = (name.as_str(), args) {
            let row = self
                .native(owner)?
                .as_record()
                .filter(|row| row.present.is_none() && default.len() < 2)
                .or_unsupported()?;
            let field = key.as_text().and_then(|key| row.field(key)).or_unsupported()?.clone();
            let Some(default) =
                default.first().map(|default| self.native(default)).transpose()?.filter(|_| row.is_row())
            else {
                return Ok(field);
            };
            let found = negated(self.is_none(&field)?);
            return self.choose(found, &field, &default);
        }
        let text =
            self.text_operand(owner, Exception::Attribute, &format!("there is no method {name} in"))?;
        let (expr, known) = match (name.as_str(), args) {
            ("lower", []) => (lower(text), Type::Str),
            ("upper", []) => (upper(text), Type::Str),
            ("startswith", [prefix]) => (like(text, "", prefix.as_text().or_unsupported()?, "%"), Type::Bool),
            ("endswith", [suffix]) => (like(text, "%", suffix.as_text().or_unsupported()?, ""), Type::Bool),
            ("find", [part]) => (
                strpos(text, self.text_operand(part, Exception::Type, "find does not apply to")?) - lit(1i32),
                Type::Int,
            ),
            _ => return Err(Stop::Unsupported),
        };
        Ok(Column::new(expr, known).into())
    }

    fn call(&mut self, expr: &ast::Expr) -> Lower<Shape> {
        let (function, args) = expr.as_call().or_unsupported()?;
        if matches!(function, "list" | "set" | "zip") {
            return Ok(Shape::Many(self.derived(expr)?.into()));
        }
        if matches!(function, "bool" | "hint") {
            return require(!args.is_empty()).and_then(|()| Ok(self.native_test(expr)?.column().into()));
        }
        let [argument] = args else { return Err(Stop::Unsupported) };
        let value = self.native(argument)?;
        let Shape::Column(column) = value else {
            let list = self.named("items", value, argument.offset);
            return self.aggregate(function, &list, expr.offset).map(Shape::Column);
        };
        if let ("json.loads", Type::Str, false) = (function, &column.known, self.trying) {
            return Ok(Column { known: Type::Json, ..column }.into());
        }
        let operand =
            self.present(column, argument, Exception::Type, &format!("{function} does not apply to"))?;
        Ok(Shape::Column(match (function, &operand.known) {
            ("len", Type::Str) => Column::new(character_length(operand.expr), Type::Int),
            ("len", Type::List(_)) => Column::new(
                case(
                    array_length(operand.expr.clone()).is_null(),
                    lit(0i64),
                    Some(cast(array_length(operand.expr), DataType::Int64)),
                ),
                Type::Int,
            ),
            ("abs", Type::Int) if !self.trying => {
                Column::new(abs(cast(operand.expr, DataType::Int64)), Type::Int)
            }
            ("abs", Type::Float | Type::Decimal(_)) => Column { expr: abs(operand.expr), ..operand },
            ("float", number) if number.is_number() => Column::new(operand.as_float(), Type::Float),
            ("int", Type::Int) => operand,
            _ => return Err(Stop::Unsupported),
        }))
    }
}
