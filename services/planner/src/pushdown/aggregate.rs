//! GROUP BY, with count, sum, min and max. An average arrives here as a sum and a count.

use arrow::datatypes::DataType;
use datafusion::common::DFSchema;
use datafusion::logical_expr::expr::AggregateFunctionParams;
use datafusion::logical_expr::{Aggregate, Expr};
use weir_core::connectors::Dialect;

use super::expression::{Writer, widens};
use super::select::Term;
use super::{Aliases, Reason, Select};

pub(super) fn fold(
    node: &Aggregate,
    input: Select,
    schema: &DFSchema,
    aliases: &mut Aliases,
) -> Result<Select, Reason> {
    let mut select = input.filterable(aliases);
    let writer = select.writer(schema);
    let (mut keys, mut terms) = (Vec::new(), Vec::new());
    for expr in &node.group_expr {
        if matches!(expr, Expr::GroupingSet(_)) {
            return Err("grouping sets are not pushed to sources".into());
        }
        let (key, sql) = (writer.key(expr)?, writer.compared(expr)?);
        // A database accepts a key in the select list only as it stands in GROUP BY.
        terms.push(Term { label: key.label, ..writer.computed(expr, sql.clone())? });
        if !keys.contains(&sql) {
            keys.push(sql);
        }
    }
    for expr in &node.aggr_expr {
        terms.push(Term { is_constant: false, ..writer.computed(expr, call(&writer, expr)?)? });
    }
    (select.terms, select.group_by) = (terms, Some(keys));
    Ok(select)
}

fn call(writer: &Writer, expr: &Expr) -> Result<String, Reason> {
    let function = match expr {
        Expr::Alias(alias) => return call(writer, &alias.expr),
        Expr::AggregateFunction(function) => function,
        _ => return Err("it is not an aggregate".into()),
    };
    let (mut name, AggregateFunctionParams { args, distinct, filter, .. }) =
        (function.func.name(), &function.params);
    let refusal =
        || format!("the function {} is not pushed to {}", function.func.name(), writer.dialect.name());
    let [argument] = &args[..] else { return Err(refusal()) };
    let data_type = writer.type_of(argument)?;
    if *distinct {
        writer.key(argument)?;
    }
    let mut operand = match name {
        "count" if *distinct => writer.compared(argument)?,
        "count" if filter.is_none() && argument.as_literal().is_some_and(|value| !value.is_null()) => {
            "*".into()
        }
        "count" => writer.present(argument)?,
        "min" | "max" if data_type.is_primitive() || data_type.is_string() => {
            writer.key(argument).and(writer.ordered(argument))?
        }
        "sum" => match (argument, writer.dialect) {
            // Postgres and MySQL add integers without overflow, and faster than decimals.
            (Expr::Cast(cast), Dialect::Postgres | Dialect::MySql | Dialect::Sqlite)
                if writer
                    .type_of(&cast.expr)
                    .is_ok_and(|from| from.is_integer() && widens(&from, &data_type)) =>
            {
                if writer.dialect == Dialect::Sqlite {
                    name = "weir_sum";
                }
                writer.value(&cast.expr)?
            }
            _ if data_type.is_decimal() || matches!(data_type, DataType::Int64 | DataType::Float64) => {
                writer.compared(argument)?
            }
            _ => return Err(refusal()),
        },
        _ => return Err(refusal()),
    };
    let distinct = if *distinct { "DISTINCT " } else { "" };
    if writer.dialect.is_basic() {
        let is_plain = filter.is_none() && (operand == "*" || writer.column(argument).is_some());
        return if is_plain { writer.basic_call(name, distinct, &operand, argument) } else { Err(refusal()) };
    }
    if let Some(filter) = filter {
        operand = format!("CASE WHEN {} THEN {operand} END", writer.value(filter)?);
    }
    Ok(format!("{name}({distinct}{operand})"))
}
