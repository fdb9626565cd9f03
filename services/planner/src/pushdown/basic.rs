//! The short allow-list of the [basic](Dialect::is_basic) dialects: what their makers' documentation shows to be exact.
//! Nothing is nested, and no condition is a value, since SQL Server and Oracle have no such type.

use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{Expr, LogicalPlan, Operator, SkipType};
use weir_core::connectors::Dialect::{self, BigQuery, FlightSql, Odbc, Oracle, SqlServer};

use super::expression::{Writer, widens};
use super::{Reason, Select};

/// Oracle's limit.
pub(super) const MAX_LIST: usize = 1000;
const MAX_TEXT_BYTES: usize = 2000;

fn refusal(dialect: Dialect) -> Reason {
    format!("it is not pushed to {}", dialect.name())
}

/// Whether `node` may be folded into the fragment of one of its inputs.
pub(super) fn check_operator(node: &LogicalPlan, input: &Select) -> Result<(), Reason> {
    let is_open = input.group_by.is_none() && !input.has_limit();
    let is_allowed = match node {
        LogicalPlan::SubqueryAlias(_) => true,
        LogicalPlan::Projection(list) => {
            list.expr.iter().all(|expr| expr.clone().unalias().try_as_col().is_some())
        }
        LogicalPlan::Filter(_) | LogicalPlan::Aggregate(_) => is_open,
        // The standard has another spelling than most servers, so one of unknown make is just not read to its end.
        LogicalPlan::Limit(limit) => {
            is_open
                && !matches!(input.dialect, Odbc | FlightSql)
                && matches!(limit.get_skip_type(), Ok(SkipType::Literal(0)))
        }
        _ => false,
    };
    if is_allowed { Ok(()) } else { Err(refusal(input.dialect)) }
}

pub(super) fn is_exact(dialect: Dialect, value: &ScalarValue) -> bool {
    let data_type = value.data_type();
    match value.try_as_str() {
        _ if value.is_null() => false,
        Some(text) => text.is_some_and(|text| text.len() <= MAX_TEXT_BYTES && !text.contains('\\')),
        None if data_type.is_decimal() => {
            let digits = weir_core::literal::as_text(value).map_or(usize::MAX, |text| text.len());
            digits <= 28 && dialect != Odbc
        }
        // BigQuery reads a larger one as a double.
        None => data_type.is_integer() && value.cast_to(&DataType::Int64).is_ok(),
    }
}

impl Writer<'_> {
    /// Whether this node may be written. Its operands are asked in their turn.
    pub(super) fn check_basic(&self, expr: &Expr) -> Result<(), Reason> {
        use Operator::*;
        let is_value = |operand: &Expr| self.type_of(operand).is_ok_and(|own| own != DataType::Boolean);
        let is_allowed = match expr {
            Expr::Alias(_) | Expr::Literal(..) | Expr::Not(_) => true,
            Expr::Column(_) => is_value(expr),
            Expr::IsNull(operand) | Expr::IsNotNull(operand) => {
                // BigQuery gives a NULL array as an empty one.
                self.column(operand).is_some_and(|term| !term.data_type.is_nested())
            }
            Expr::BinaryExpr(binary) => match binary.op {
                And | Or => true,
                Eq | NotEq | Lt | LtEq | Gt | GtEq => is_value(&binary.left),
                _ => false,
            },
            Expr::InList(list) => is_value(&list.expr) && list.list.len() <= MAX_LIST,
            Expr::Cast(cast) => {
                self.type_of(&cast.expr).is_ok_and(|from| widens(&from, cast.field.data_type()))
            }
            _ => false,
        };
        if is_allowed { Ok(()) } else { Err(refusal(self.dialect)) }
    }

    /// The call of an aggregate, with an operand wide enough that the source does not overflow before Weir would.
    pub(super) fn basic_call(
        &self,
        name: &str,
        distinct: &str,
        operand: &str,
        argument: &Expr,
    ) -> Result<String, Reason> {
        let own = self.column(argument).map(|term| &term.data_type);
        let scale = own.and_then(weir_core::types::decimal_digits).map_or(0, |(_, scale)| scale);
        Ok(match (name, self.dialect) {
            ("count", _) if own.is_some_and(DataType::is_nested) => return Err(refusal(self.dialect)),
            // It counts no large object, but can tell whether one is NULL.
            ("count", SqlServer | Oracle) if distinct.is_empty() && operand != "*" => {
                let count = if self.dialect == SqlServer { "count_big" } else { "count" };
                format!("{count}(CASE WHEN {operand} IS NOT NULL THEN 1 END)")
            }
            ("count", SqlServer) => format!("count_big({distinct}{operand})"),
            ("sum", Odbc | FlightSql) => return Err(refusal(self.dialect)),
            ("sum", BigQuery) => format!("sum({distinct}CAST({operand} AS BIGNUMERIC))"),
            ("sum", _) => format!("sum({distinct}CAST({operand} AS DECIMAL(38,{scale})))"),
            _ => format!("{name}({distinct}{operand})"),
        })
    }
}
