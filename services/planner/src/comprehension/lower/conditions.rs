//! Truth and comparisons, with Python's meaning of None.

use datafusion::functions::expr_fn::{isnan, regexp_like, strpos};
use datafusion::functions_nested::expr_fn::array_length;
use datafusion::logical_expr::{Expr, Operator, binary_expr, lit};
use weir_comprehension::syntax::{self as ast, Comparison, Op};
use weir_comprehension::value::{Decimal, parse_moment};
use weir_comprehension::{Exception, Type, Value, compile_pattern};

use super::shape::{Column, Shape, size_of};
use super::{Lower, Lowering, OrUnsupported, Stop, require};
use crate::comprehension::runtime::Layout;

/// A condition. NULL counts as false.
#[derive(Clone)]
pub(super) struct Test {
    pub(super) expr: Expr,
    nullable: bool,
}

impl Test {
    fn new(expr: Expr) -> Self {
        Self { expr, nullable: false }
    }

    pub(super) fn not(self) -> Self {
        Self::new(if self.nullable { self.expr.is_not_true() } else { negated(self.expr) })
    }

    fn combine(self, operator: Operator, other: Self) -> Self {
        Self { expr: binary_expr(self.expr, operator, other.expr), nullable: self.nullable || other.nullable }
    }

    pub(super) fn column(self) -> Column {
        Column::new(if self.nullable { self.expr.is_true() } else { self.expr }, Type::Bool)
    }
}

pub(super) fn negated(condition: Expr) -> Expr {
    match condition {
        Expr::IsNull(operand) => Expr::IsNotNull(operand),
        Expr::IsNotNull(operand) => Expr::IsNull(operand),
        _ if condition == lit(false) => lit(true),
        other => !other,
    }
}

/// A LIKE pattern that matches `text` itself between `before` and `after`.
pub(super) fn like(column: Expr, before: &str, text: &str, after: &str) -> Expr {
    column.like(lit(
        [before, &text.replace('\\', r"\\").replace('%', r"\%").replace('_', r"\_"), after].concat()
    ))
}

impl Column {
    /// Whether the engine compares, groups and sorts it as Python does.
    pub(super) fn is_ordered(&self) -> bool {
        self.known.is_scalar() && !matches!(self.known, Type::None | Type::Delta)
    }

    pub(super) fn compares_with(&self, other: &Self) -> bool {
        let both = |is: fn(&Type) -> bool| is(&self.known) && is(&other.known);
        (self.is_ordered() && self.known == other.known)
            || both(Type::is_number)
            || both(|known| matches!(known, Type::Date | Type::DateTime(_)))
    }

    /// A constant in the form that compares with this column exactly, and that its source can use an index for.
    fn counterpart(&self, value: &Value) -> Lower<Self> {
        let exact = match (&self.known, value) {
            (Type::Int | Type::Decimal(_), Value::Float(number)) => value
                .whole()
                .map(Value::Int)
                .or_else(|| Decimal::of_float(*number).filter(|exact| exact.scale() < 18).map(Value::from)),
            (Type::Float, _) => value
                .as_float()
                .map(Value::Float)
                .filter(|float| float == value && value.as_float().is_some_and(f64::is_finite)),
            (Type::Date | Type::DateTime(_), Value::Str(text)) => parse_moment(text),
            _ => Some(value.clone()),
        };
        let exact = match (&self.known, exact.or_unsupported()?) {
            (Type::DateTime(utc), moment) if let Some(moment) = moment.as_moment() => {
                Value::DateTime(moment, *utc)
            }
            (_, other) => other,
        };
        Self::constant(&exact).and_then(|constant| require(self.compares_with(&constant)).map(|()| constant))
    }

    /// The engine holds NaN equal to itself and above all else, and Python holds every comparison with it false.
    fn unless_nan(&self, test: Expr) -> Expr {
        if self.known == Type::Float && self.expr.as_literal().is_none() {
            test.and(!isnan(self.expr.clone()))
        } else {
            test
        }
    }
}

impl Lowering {
    pub(super) fn test(&mut self, expr: &ast::Expr) -> Lower<Test> {
        match self.attempt(|this| this.native_test(expr))? {
            Some(test) => Ok(test),
            None => Ok(Test::new(
                self.evaluate(&ast::Expr::call("bool", vec![expr.clone()], expr.offset), Layout::Plan)?.expr,
            )),
        }
    }

    pub(super) fn native_test(&mut self, expr: &ast::Expr) -> Lower<Test> {
        self.step(1)?;
        let test = match (&expr.op, &expr.args[..]) {
            _ if self.is_constant(expr) => self.native(expr).and_then(|value| self.truth(&value))?,
            (Op::Not, [operand]) => self.native_test(operand)?.not(),
            (Op::And | Op::Or, operands) => {
                self.in_turn(matches!(expr.op, Op::And), operands, Self::native_test)?
            }
            (Op::Compare(tests), operands) => {
                self.in_turn(true, tests.iter().zip(operands.windows(2)), |this, (test, pair)| {
                    this.compare(&pair[0], *test, &pair[1])
                })?
            }
            _ => match expr.as_call() {
                Some(("hint", _)) => Test::new(lit(true)),
                Some(("bool", [operand])) => self.native_test(operand)?,
                Some(("re.search", [pattern, text])) => {
                    let pattern = pattern
                        .as_text()
                        .filter(|pattern| compile_pattern(pattern).is_ok())
                        .or_unsupported()?;
                    Test::new(regexp_like(
                        self.text_operand(text, Exception::Type, "re.search does not apply to")?,
                        lit(pattern.as_str()),
                        None,
                    ))
                }
                _ => self.native(expr).and_then(|value| self.truth(&value))?,
            },
        };
        require(size_of(&test.expr) <= super::expressions::MAX_SIZE).map(|()| test)
    }

    /// `and` or `or`, where each operand is evaluated only if those before it leave the answer open.
    fn in_turn<T>(
        &mut self,
        all: bool,
        operands: impl IntoIterator<Item = T>,
        lower: impl Fn(&mut Self, T) -> Lower<Test>,
    ) -> Lower<Test> {
        let mut operands = operands.into_iter();
        let first = lower(self, operands.next().or_unsupported()?)?;
        operands.try_fold(first, |so_far, operand| {
            let open = if all { so_far.expr.clone() } else { so_far.clone().not().expr };
            require(size_of(&open) <= super::expressions::MAX_SIZE)?;
            let next = self.guarded(&open, |this| lower(this, operand))?;
            Ok(so_far.combine(if all { Operator::And } else { Operator::Or }, next))
        })
    }

    pub(super) fn truth(&mut self, value: &Shape) -> Lower<Test> {
        let column = match value {
            Shape::Constant(value) => return Ok(Test::new(lit(value.is_true()))),
            Shape::Record(record) => return Ok(Test::new(record.present.clone().unwrap_or(lit(true)))),
            Shape::Many(_) => {
                let list = self.named("items", value.clone(), 0);
                return Ok(Test::new(self.aggregate("bool", &list, 0)?.expr));
            }
            Shape::Column(column) => column,
        };
        let (expr, nullable) = (column.expr.clone(), self.is_nullable(column));
        let expr = match column.known {
            Type::Bool => expr,
            Type::Int | Type::Decimal(_) => expr.not_eq(lit(0i64)),
            Type::Float => expr.not_eq(lit(0.0)),
            Type::Str => expr.not_eq(lit("")),
            Type::List(_) | Type::Set(_) => {
                return Ok(Test { expr: array_length(expr).gt(lit(0u64)), nullable: true });
            }
            Type::Date | Type::DateTime(_) | Type::Time | Type::Tuple(..) | Type::Dict(..) => {
                return Ok(Test::new(expr.is_not_null()));
            }
            _ => return Err(Stop::Unsupported),
        };
        Ok(Test { expr, nullable })
    }

    pub(super) fn is_none(&self, value: &Shape) -> Lower<Expr> {
        Ok(match value {
            Shape::Constant(value) => lit(value.is_none()),
            Shape::Record(record) => record.present.clone().map_or(lit(false), negated),
            // The text `null` is None too.
            Shape::Column(column) if column.known == Type::Json => {
                column.expr.clone().is_null().or(column.expr.clone().eq(lit("null")))
            }
            Shape::Column(column) if self.is_nullable(column) => column.expr.clone().is_null(),
            _ => lit(false),
        })
    }

    fn compare(&mut self, left: &ast::Expr, test: Comparison, right: &ast::Expr) -> Lower<Test> {
        use Comparison::*;
        let operator = match test {
            In => return self.contains(right, left),
            NotIn => return self.contains(right, left).map(Test::not),
            Equal | Is | NotEqual | IsNot => {
                return self.equal(left, right, matches!(test, Equal | Is), matches!(test, Is | IsNot));
            }
            Less => Operator::Lt,
            LessOrEqual => Operator::LtEq,
            Greater => Operator::Gt,
            GreaterOrEqual => Operator::GtEq,
        };
        let operands = (self.native(left)?, self.native(right)?);
        let (a, b) = self.comparable(operands)?;
        let user = format!("{} does not apply to", test.symbol());
        let (a, b) =
            (self.present(a, left, Exception::Type, &user)?, self.present(b, right, Exception::Type, &user)?);
        Ok(Test::new(a.unless_nan(b.unless_nan(binary_expr(a.expr.clone(), operator, b.expr.clone())))))
    }

    fn comparable(&mut self, operands: (Shape, Shape)) -> Lower<(Column, Column)> {
        match operands {
            (Shape::Column(left), Shape::Constant(right)) => {
                left.counterpart(&right).map(|right| (left, right))
            }
            (Shape::Constant(left), Shape::Column(right)) => {
                right.counterpart(&left).map(|left| (left, right))
            }
            (Shape::Column(left), Shape::Column(right)) if left.compares_with(&right) => Ok((left, right)),
            _ => Err(Stop::Unsupported),
        }
    }

    fn equal(&mut self, left: &ast::Expr, right: &ast::Expr, wanted: bool, identical: bool) -> Lower<Test> {
        let (a, b) = match (self.native(left)?, self.native(right)?) {
            (Shape::Constant(Value::None), other) | (other, Shape::Constant(Value::None)) => {
                let is_none = Test::new(self.is_none(&other)?);
                return Ok(if wanted { is_none } else { is_none.not() });
            }
            (a, b) if identical && (a.known() != Type::Bool || b.known() != Type::Bool) => {
                return Err(Stop::Unsupported);
            }
            operands => self.comparable(operands)?,
        };
        let nullable: Vec<_> = [&a, &b]
            .into_iter()
            .filter(|side| self.is_nullable(side))
            .map(|side| side.expr.clone())
            .collect();
        let mut same = a.expr.clone().eq(b.expr.clone());
        if a.expr.as_literal().is_none() && b.expr.as_literal().is_none() {
            same = a.unless_nan(same);
        }
        Ok(match (&nullable[..], wanted) {
            ([], true) => Test::new(same),
            ([_], true) => Test { expr: same, nullable: true },
            ([], false) => Test::new(!same),
            ([side], false) => Test::new((!same).or(side.clone().is_null())),
            _ => {
                let test = Test { expr: same.or(a.expr.is_null().and(b.expr.is_null())), nullable: true };
                if wanted { test } else { test.not() }
            }
        })
    }

    fn contains(&mut self, whole: &ast::Expr, part: &ast::Expr) -> Lower<Test> {
        if self.reads_many(whole) {
            return Ok(Test::new(self.is_among(part, whole)?.expr));
        }
        match (self.native(whole)?, self.native(part)?) {
            (Shape::Column(text @ Column { known: Type::Str, .. }), wanted) => {
                let text = self.present(text, whole, Exception::Type, "in does not apply to")?.expr;
                Ok(Test::new(match wanted {
                    Shape::Constant(Value::Str(wanted)) => like(text, "%", &wanted, "%"),
                    _ => strpos(text, self.text_operand(part, Exception::Type, "in does not apply to")?)
                        .gt(lit(0i64)),
                }))
            }
            (Shape::Constant(Value::Range(range)), Shape::Column(item))
                if range.step == 1 && item.known == Type::Int =>
            {
                let within =
                    item.expr.clone().gt_eq(lit(range.start)).and(item.expr.clone().lt(lit(range.stop)));
                Ok(Test { expr: within, nullable: self.is_nullable(&item) })
            }
            (
                Shape::Constant(items @ (Value::List(_) | Value::Tuple(..) | Value::Set(_) | Value::Dict(_))),
                Shape::Column(item),
            ) => {
                let (nones, items): (Vec<_>, Vec<_>) =
                    items.items().ok().or_unsupported()?.partition(Value::is_none);
                let items = items
                    .iter()
                    .map(|value| item.counterpart(value).map(|constant| constant.expr))
                    .collect::<Lower<Vec<_>>>()?;
                require(item.is_ordered())?;
                let listed = Test {
                    expr: if items.is_empty() { lit(false) } else { item.expr.clone().in_list(items, false) },
                    nullable: self.is_nullable(&item),
                };
                Ok(if nones.is_empty() { listed } else { Test::new(listed.expr.or(item.expr.is_null())) })
            }
            _ => Err(Stop::Unsupported),
        }
    }
}
