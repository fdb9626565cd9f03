//! The allow-list: the expressions that a source computes exactly as Weir does, and their SQL.
//!
//! In MySQL every text is a binary string here, because each of its collations pads or folds something.

use arrow::datatypes::DataType;
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::logical_expr::expr::ScalarFunction;
use datafusion::logical_expr::{BinaryExpr, Case, Expr, ExprSchemable, Like, Operator, SortExpr};
use weir_core::connectors::Dialect::{self, MySql, Postgres, Sqlite, Weir};
use weir_core::connectors::Lookup;
use weir_core::literal::postgres_type;
use weir_core::types::{decimal_digits, sql_name};
use weir_engine::rules::Checked;

use super::Reason;
use super::literal::{like_pattern, literal};
use super::select::Term;

type Sql = Result<String, Reason>;

/// An expression that is used several times is written several times, so its SQL could double at each level.
const MAX_SQL_BYTES: usize = 4 << 20;
/// SQLite refuses a deeper expression, and MySQL runs out of stack.
const MAX_DEPTH: usize = 200;

/// Writes expressions over `schema`, whose columns are `terms`.
pub(super) struct Writer<'a> {
    pub(super) dialect: Dialect,
    pub(super) schema: &'a DFSchema,
    pub(super) terms: &'a [Term],
}

impl Writer<'_> {
    pub(super) fn type_of(&self, expr: &Expr) -> Result<DataType, Reason> {
        expr.get_type(self.schema).map_err(|error| error.to_string())
    }

    /// The term that `expr` is, looking through casts that change no value.
    pub(super) fn column(&self, expr: &Expr) -> Option<&Term> {
        match expr {
            Expr::Column(column) => self.terms.get(self.schema.index_of_column(column).ok()?),
            Expr::Alias(alias) => self.column(&alias.expr),
            Expr::Cast(cast) => {
                self.column(&cast.expr).filter(|term| widens(&term.data_type, cast.field.data_type()))
            }
            _ => None,
        }
    }

    pub(super) fn term(&self, expr: &Expr) -> Result<Term, Reason> {
        let data_type = self.type_of(expr)?;
        match self.column(expr) {
            Some(term) if term.data_type == data_type => Ok(term.clone()),
            None if self.dialect.is_basic() => Err(format!("nothing is computed in {}", self.dialect.name())),
            _ => self.computed(expr, self.value(expr)?),
        }
    }

    pub(super) fn computed(&self, expr: &Expr, sql: String) -> Result<Term, Reason> {
        let data_type = self.type_of(expr)?;
        if self.dialect == Postgres && postgres_type(&data_type).is_none() {
            return Err(format!("postgres has no {}", sql_name(&data_type)));
        }
        let inputs: Vec<_> =
            expr.column_refs().into_iter().filter_map(|c| self.column(&c.clone().into())).collect();
        Ok(Term {
            label: expr.human_display().to_string(),
            read: output_cast(self.dialect, &sql, &data_type),
            sortable: data_type.is_primitive() || inputs.iter().all(|term| term.sortable),
            exact: Some(sql),
            stored: None,
            is_column: false,
            is_constant: inputs.iter().all(|term| term.is_constant),
            is_original: self.column(expr).is_some_and(|term| term.is_original),
            data_type,
        })
    }

    pub(super) fn value(&self, expr: &Expr) -> Sql {
        within_limits(self.write(expr)?)
    }

    fn write(&self, expr: &Expr) -> Sql {
        if self.dialect.is_basic() {
            self.check_basic(expr)?;
        }
        let postfix = |operand, test| Ok(format!("({} {test})", self.value(operand)?));
        match expr {
            Expr::Alias(alias) => self.value(&alias.expr),
            Expr::Column(column) => {
                let term = self.column(expr).ok_or_else(|| format!("{column} comes from an outer query"))?;
                let differs = || format!("{} compares {} in another way", self.dialect.name(), term.label);
                term.exact.clone().ok_or_else(differs)
            }
            Expr::Literal(value, _) => literal(self.dialect, value),
            Expr::BinaryExpr(binary) => self.binary(binary),
            Expr::Not(operand) => Ok(format!("(NOT {})", self.value(operand)?)),
            Expr::IsNull(operand) | Expr::IsUnknown(operand) => self.null_test(operand, "IS NULL"),
            Expr::IsNotNull(operand) | Expr::IsNotUnknown(operand) => self.null_test(operand, "IS NOT NULL"),
            Expr::IsTrue(operand) => postfix(operand, "IS TRUE"),
            Expr::IsFalse(operand) => postfix(operand, "IS FALSE"),
            Expr::IsNotTrue(operand) => postfix(operand, "IS NOT TRUE"),
            Expr::IsNotFalse(operand) => postfix(operand, "IS NOT FALSE"),
            Expr::InList(list) => {
                let items =
                    list.list.iter().map(|item| self.compared(item)).collect::<Result<Vec<_>, _>>()?;
                Ok(format!("({} {}IN ({}))", self.compared(&list.expr)?, not(list.negated), items.join(", ")))
            }
            Expr::Like(like) => self.like(like),
            Expr::Case(case) => self.case(case),
            Expr::Cast(cast) => self.cast(&cast.expr, cast.field.data_type()),
            Expr::ScalarFunction(call) => self.function(call),
            Expr::ScalarSubquery(_) => Err("it needs the result of a subquery".into()),
            other => Err(format!("{} is not pushed to sources", other.variant_name().to_lowercase())),
        }
    }

    /// An operand of `=`, or a key of a group.
    pub(super) fn compared(&self, expr: &Expr) -> Sql {
        if self.dialect == Sqlite && self.type_of(expr)?.is_decimal() {
            return Err("sqlite has no exact decimals".into());
        }
        self.value(expr)
    }

    /// An operand of `<`, or a key of a sort.
    pub(super) fn ordered(&self, expr: &Expr) -> Sql {
        let sql = self.compared(expr)?;
        let collate =
            self.dialect == Postgres && self.type_of(expr)?.is_string() && !sql.ends_with("COLLATE \"C\")");
        Ok(if collate { format!("({sql} COLLATE \"C\")") } else { sql })
    }

    /// Checks that `expr` can stand in GROUP BY or ORDER BY.
    pub(super) fn key(&self, expr: &Expr) -> Result<Term, Reason> {
        let term = self.term(expr)?;
        // There, a number would be the position of a column.
        if term.is_constant {
            return Err("its key is a constant".into());
        }
        if !term.sortable {
            return Err(format!("{} would look at only the start of {}", self.dialect.name(), term.label));
        }
        Ok(term)
    }

    pub(super) fn sort_key(&self, key: &SortExpr) -> Sql {
        let stored = self.key(&key.expr)?.stored;
        let sql = match &stored {
            // The bare column has the same order, and its index.
            Some(stored) if self.dialect == Sqlite && stored.lookup == Lookup::Superset => stored.sql.clone(),
            _ => self.ordered(&key.expr)?,
        };
        let direction = if key.asc { "ASC" } else { "DESC" };
        Ok(match self.dialect {
            MySql if key.asc == key.nulls_first || stored.is_some_and(|stored| !stored.nullable) => {
                format!("{sql} {direction}")
            }
            MySql => format!("{sql} IS NULL {direction}, {sql} {direction}"),
            _ => format!("{sql} {direction} NULLS {}", if key.nulls_first { "FIRST" } else { "LAST" }),
        })
    }

    /// Any column can be tested for NULL, also one that compares in another way.
    pub(super) fn present(&self, expr: &Expr) -> Sql {
        self.value(expr).or_else(|reason| self.column(expr).map(|term| term.read.clone()).ok_or(reason))
    }

    fn null_test(&self, operand: &Expr, test: &str) -> Sql {
        Ok(format!("({} {test})", self.present(operand)?))
    }

    fn binary(&self, BinaryExpr { left, op, right }: &BinaryExpr) -> Sql {
        use Operator::*;
        let infix =
            |left: Sql, op: &dyn std::fmt::Display, right: Sql| Ok(format!("({} {op} {})", left?, right?));
        match op {
            And | Or => infix(self.value(left), op, self.value(right)),
            Eq | NotEq => infix(self.compared(left), op, self.compared(right)),
            Lt | LtEq | Gt | GtEq => infix(self.ordered(left), op, self.ordered(right)),
            IsDistinctFrom | IsNotDistinctFrom => {
                let same = match self.dialect {
                    MySql => "<=>",
                    Sqlite => "IS",
                    _ => "IS NOT DISTINCT FROM",
                };
                let sql = infix(self.compared(left), &same, self.compared(right))?;
                Ok(if *op == IsDistinctFrom { format!("(NOT {sql})") } else { sql })
            }
            Plus | Minus | Multiply => {
                let result =
                    self.type_of(&Expr::BinaryExpr(BinaryExpr::new(left.clone(), *op, right.clone())))?;
                // MySQL rounds to 30 places.
                match decimal_digits(&result).filter(|(_, scale)| self.dialect != MySql || *scale <= 30) {
                    Some(_) => infix(self.compared(left), op, self.compared(right)),
                    None => Err(format!("{op} on {} is not exact in every source", sql_name(&result))),
                }
            }
            Divide | Modulo if self.type_of(left)?.is_signed_integer() => {
                let divisor = right.as_literal().and_then(|value| value.cast_to(&DataType::Int64).ok());
                if !matches!(divisor, Some(ScalarValue::Int64(Some(divisor))) if divisor != 0 && divisor != -1)
                {
                    return Err("not every source refuses a division by zero".into());
                }
                let op: &dyn std::fmt::Display =
                    if self.dialect == MySql && *op == Divide { &"DIV" } else { op };
                infix(self.value(left), op, self.value(right))
            }
            _ => Err(format!("the operator {op} is not pushed to sources")),
        }
    }

    fn like(&self, like: &Like) -> Sql {
        if like.case_insensitive && self.dialect != Weir {
            return Err("sources fold letter case by their own locale".into());
        }
        let pattern = like.pattern.as_literal().and_then(|value| value.try_as_str()?);
        let pattern = pattern.filter(|_| like.escape_char.is_none_or(|escape| escape == '\\'));
        let pattern = like_pattern(self.dialect, pattern.ok_or("its pattern is not a constant")?)?;
        let keyword = if self.dialect == Sqlite {
            "GLOB"
        } else if like.case_insensitive {
            "ILIKE"
        } else {
            "LIKE"
        };
        Ok(format!("({} {}{keyword} {pattern})", self.value(&like.expr)?, not(like.negated)))
    }

    fn case(&self, case: &Case) -> Sql {
        let mut sql = "(CASE".to_owned();
        if let Some(operand) = &case.expr {
            sql += &format!(" {}", self.compared(operand)?);
        }
        for (when, then) in &case.when_then_expr {
            sql += &format!(" WHEN {} THEN {}", self.compared(when)?, self.value(then)?);
        }
        if let Some(otherwise) = &case.else_expr {
            sql += &format!(" ELSE {}", self.value(otherwise)?);
        }
        Ok(sql + " END)")
    }

    fn cast(&self, operand: &Expr, to: &DataType) -> Sql {
        let (from, sql) = (self.type_of(operand)?, self.value(operand)?);
        let is_total = to == &DataType::Int64 && decimal_digits(&from).is_some_and(|(_, scale)| scale == 0);
        Ok(match self.dialect {
            Weir if from.is_nested() || to.is_nested() => {
                return Err("a nested value is not cast in a source".into());
            }
            Weir => format!("arrow_cast({sql}, {})", Weir.quote_text(&to.to_string())),
            Postgres if is_total => format!("CAST({sql} AS int8)"),
            // MySQL's cast would saturate. Decoding checks the range.
            MySql if is_total => sql,
            Sqlite if is_total => format!("weir_integer({sql}, 'a sum')"),
            Postgres if from == DataType::Float32 && to == &DataType::Float64 => {
                format!("CAST({sql} AS float8)")
            }
            _ if !widens(&from, to) => {
                return Err(format!(
                    "a cast from {} to {} differs between sources",
                    sql_name(&from),
                    sql_name(to)
                ));
            }
            Postgres if from.is_integer() && to.is_decimal() => format!("CAST({sql} AS numeric)"),
            MySql if from.is_integer() && to.is_decimal() => format!("CAST({sql} AS DECIMAL(20))"),
            MySql if from.is_unsigned_integer() && to.is_signed_integer() => format!("CAST({sql} AS SIGNED)"),
            _ => sql,
        })
    }

    fn function(&self, call: &ScalarFunction) -> Sql {
        let refusal = || format!("the function {} is not pushed to {}", call.name(), self.dialect.name());
        match (call.func.inner().downcast_ref::<Checked>(), call.name(), &call.args[..]) {
            (Some(Checked { operator, .. }), _, [left, right]) if *operator != Operator::Divide => {
                let (left, right) = (self.value(left)?, self.value(right)?);
                Ok(match self.dialect {
                    Postgres => format!("({left}::int8 {operator} {right})"),
                    // SQLite would go on in floating point.
                    Sqlite => format!("(weir_integer({left} {operator} {right}, 'a result'))"),
                    _ => format!("({left} {operator} {right})"),
                })
            }
            (Some(_), ..) => Err("a quotient is rounded differently in each source".into()),
            (_, name @ ("floor_divide" | "floor_modulo"), [left, right]) => {
                let (wide, left) = (if self.dialect == Postgres { "::int8" } else { "" }, self.value(left)?);
                let right = format!("NULLIF({}, 0)", self.value(right)?);
                let rest = format!("({left}{wide} % {right})");
                let wraps = |by| {
                    format!("CASE WHEN {rest} <> 0 AND ({left} < 0) <> ({right} < 0) THEN {by} ELSE 0 END")
                };
                Ok(match (name, self.dialect) {
                    ("floor_modulo", _) => format!("({rest} + {})", wraps(right.as_str())),
                    (_, MySql) => format!("({left} DIV {right} - {})", wraps("1")),
                    (_, Sqlite) => format!("(weir_integer({left} / {right} - {}, 'a result'))", wraps("1")),
                    _ => format!("({left}{wide} / {right} - {})", wraps("1")),
                })
            }
            (_, "isnan", [number]) => Ok(match self.dialect {
                Postgres => format!("({} = 'NaN')", self.value(number)?),
                Weir => format!("isnan({})", self.value(number)?),
                _ => format!("({0} <> {0})", self.value(number)?),
            }),
            (_, "character_length", [text]) => Ok(match self.dialect {
                MySql => format!("CHAR_LENGTH(CONVERT({} USING utf8mb4))", self.value(text)?),
                _ => format!("length({})", self.value(text)?),
            }),
            _ => Err(refusal()),
        }
    }
}

pub(super) fn within_limits(sql: String) -> Sql {
    let depth = sql.bytes().take_while(|byte| *byte == b'(').count();
    if sql.len() > MAX_SQL_BYTES || depth > MAX_DEPTH {
        Err("its SQL would be too long".into())
    } else {
        Ok(sql)
    }
}

fn not(negated: bool) -> &'static str {
    if negated { "NOT " } else { "" }
}

/// Whether every value of one type is the same value in the other.
pub(crate) fn widens(from: &DataType, to: &DataType) -> bool {
    let width = |data_type: &DataType| data_type.primitive_width().unwrap_or(0);
    let digits = |data_type: &DataType| {
        let whole = if data_type == &DataType::UInt64 {
            20
        } else {
            [0, 3, 5, 0, 10, 0, 0, 0, 19].get(width(data_type)).copied().unwrap_or(0)
        };
        decimal_digits(data_type)
            .map(|(p, s)| (i32::from(p) - i32::from(s), s))
            .or(data_type.is_integer().then_some((whole, 0)))
    };
    if from.is_integer() && to.is_integer() {
        return from == to
            || (width(from) < width(to) && (to.is_signed_integer() || from.is_unsigned_integer()));
    }
    match (digits(from), digits(to)) {
        (Some(from), Some(wide)) if to.is_decimal() => from.0 <= wide.0 && from.1 <= wide.1,
        _ => from == to || (from.is_string() && to.is_string()),
    }
}

/// Binary COPY does not say what type a value has, so an expression is cast to the one that is decoded.
pub(super) fn output_cast(dialect: Dialect, sql: &str, data_type: &DataType) -> String {
    match postgres_type(data_type).filter(|_| dialect == Postgres) {
        Some(name) => format!("CAST({sql} AS {name})"),
        None => sql.into(),
    }
}
