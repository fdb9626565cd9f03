//! A function's body as an expression over its parameters.

use std::ops::ControlFlow;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::{DataType, SchemaRef};
use datafusion::catalog::empty::EmptyTable;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, TableReference};
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder, ident, lit, when};
use datafusion::optimizer::simplify_expressions::ExprSimplifier;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::sql::sqlparser::ast::{self, SelectItem, SetExpr, Statement, visit_expressions_mut};
use weir_core::names::TableName;
use weir_core::{Code, Error, Params, Result};

use super::Scalar;
use crate::session::Session;
use crate::sql::Parameters;
use crate::syntax::Body;

const PARAMETERS: &str = "weir:parameters";
/// Of the operations in one call, with those of the functions that it calls.
const MAX_WEIGHT: usize = 20_000;
/// A larger argument is not written out for each of its uses.
const MAX_REPEATED_WEIGHT: usize = 100;

pub(crate) struct Formula {
    expr: Expr,
    compiled: Arc<dyn PhysicalExpr>,
    pub(super) returns: DataType,
    pub(super) weight: usize,
    pub(super) is_volatile: bool,
}

fn weight(expr: &Expr) -> usize {
    let mut total = 0usize;
    let _ = expr.apply(|node| {
        let called = if let Expr::ScalarFunction(call) = node {
            call.func.inner().downcast_ref::<Scalar>()
        } else {
            None
        };
        total += 1 + called.map_or(0, Scalar::weight);
        Ok(if total > MAX_WEIGHT { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue })
    });
    total
}

fn not_an_expression() -> Error {
    Code::InvalidQuery
        .error("a body must be one expression of the parameters, with no table, subquery or aggregate")
}

fn substitute(expr: Expr, schema: &DFSchema, values: &[Expr]) -> datafusion::common::Result<Expr> {
    let replace = |node: Expr| match node {
        Expr::Column(column) => Ok(Transformed::yes(values[schema.index_of_column(&column)?].clone())),
        other => Ok(Transformed::no(other)),
    };
    Ok(expr.unalias_nested().data.transform_up(replace)?.data)
}

/// Each column of a plan that computes from one table, row by row. A filter is there only to raise errors.
pub(crate) fn as_expressions(plan: &LogicalPlan) -> Result<Vec<Expr>> {
    let exprs: Vec<_> = match plan {
        LogicalPlan::TableScan(scan) => {
            scan.projected_schema.fields().iter().map(|field| ident(field.name())).collect()
        }
        LogicalPlan::SubqueryAlias(alias) => as_expressions(&alias.input)?,
        LogicalPlan::Projection(node) => {
            let below = as_expressions(&node.input)?;
            node.expr
                .iter()
                .map(|expr| substitute(expr.clone(), node.input.schema(), &below))
                .collect::<Result<_, _>>()?
        }
        LogicalPlan::Filter(node) => {
            let below = as_expressions(&node.input)?;
            let guard = substitute(node.predicate.clone(), node.input.schema(), &below)?;
            below.into_iter().map(|expr| when(guard.clone(), expr).end()).collect::<Result<_, _>>()?
        }
        _ => return Err(not_an_expression()),
    };
    if exprs.iter().any(|expr| weight(expr) > MAX_WEIGHT) {
        return Err(Code::TooComplex.error(format!("it takes more than {MAX_WEIGHT} operations")));
    }
    Ok(exprs)
}

impl Session {
    pub(super) async fn plan_body(
        self: &Arc<Self>,
        body: Body,
        parameters: &SchemaRef,
        outer: &[TableName],
    ) -> Result<Expr> {
        let mut body = match body {
            Body::Expression(expr) => *expr,
            Body::Text(text) => {
                let parse = |parser: &mut datafusion::sql::sqlparser::parser::Parser| {
                    use datafusion::sql::sqlparser::{keywords::Keyword, tokenizer::Token};
                    let (_, expr, _) = (
                        parser.parse_keyword(Keyword::SELECT),
                        parser.parse_expr()?,
                        parser.consume_token(&Token::SemiColon),
                    );
                    parser.expect_token(&Token::EOF).map(|_| expr)
                };
                let mut expr =
                    weir_engine::parse_with(&text, parse).map_err(|error| Error { span: None, ..error })?;
                weir_engine::settle(&mut expr).map(|()| expr)?
            }
        };
        let outcome = visit_expressions_mut(&mut body, |expr| match expr {
            ast::Expr::Subquery(_) | ast::Expr::InSubquery { .. } | ast::Expr::Exists { .. } => {
                ControlFlow::Break(())
            }
            ast::Expr::Value(value) if let ast::Value::Placeholder(mark) = &value.value => {
                let index = mark.get(1..).and_then(|digits| digits.parse::<usize>().ok()?.checked_sub(1));
                let name = index
                    .and_then(|index| parameters.fields().get(index))
                    .map_or(mark.trim_start_matches('$'), |field| field.name());
                *expr = ast::Expr::Identifier(ast::Ident::with_quote('"', name));
                ControlFlow::Continue(())
            }
            _ => ControlFlow::Continue(()),
        });
        let (Statement::Query(mut query), ControlFlow::Continue(())) =
            (weir_engine::parse(&format!("SELECT 1 FROM \"{PARAMETERS}\""))?, outcome)
        else {
            return Err(not_an_expression());
        };
        if let SetExpr::Select(select) = query.body.as_mut() {
            select.projection = vec![SelectItem::ExprWithAlias { expr: body, alias: "result".into() }];
        }
        let given =
            vec![(TableReference::bare(PARAMETERS), Arc::new(EmptyTable::new(parameters.clone())) as _)];
        let plan =
            Box::pin(self.plan_query_with(query, &mut Parameters::bound(&Params::default()), outer, given))
                .await?;
        as_expressions(&plan)?.pop().ok_or_else(not_an_expression)
    }
}

impl Formula {
    pub(super) fn new(
        session: &Session,
        mut expr: Expr,
        parameters: &SchemaRef,
        returns: Option<DataType>,
        strict: bool,
    ) -> Result<Self> {
        if let Some(all_given) = parameters
            .fields()
            .iter()
            .map(|field| ident(field.name()).is_not_null())
            .reduce(Expr::and)
            .filter(|_| strict)
        {
            expr = when(all_given, expr).end()?;
        }
        if let Some(returns) = returns {
            expr = datafusion::logical_expr::cast(expr, returns);
        }
        // It is inlined after a query's types are settled, so its own are settled here.
        let table = provider_as_source(Arc::new(EmptyTable::new(parameters.clone())));
        let plan = session.analyze(
            LogicalPlanBuilder::scan(PARAMETERS, table, None)?.project([expr.alias("result")])?.build()?,
        )?;
        let (expr, schema) =
            (as_expressions(&plan)?.pop().unwrap_or(lit(false)), DFSchema::try_from(parameters.clone())?);
        let context = SimplifyContext::builder()
            .with_schema(schema.clone().into())
            .with_config_options(session.state.config_options().clone())
            .with_query_execution_start_time(session.state.execution_props().query_execution_start_time);
        let compiled = session
            .state
            .create_physical_expr(ExprSimplifier::new(context.build()).simplify(expr.clone())?, &schema)?;
        Ok(Self {
            returns: expr.get_type(&schema)?,
            weight: weight(&expr),
            is_volatile: expr.is_volatile(),
            expr,
            compiled,
        })
    }

    /// `None` where that would draw a random argument twice, or repeat a large one.
    pub(super) fn inlined(
        &self,
        parameters: &SchemaRef,
        arguments: &[Expr],
    ) -> datafusion::common::Result<Option<Expr>> {
        let uses = self.expr.column_refs_counts();
        let is_repeated = |name: &str| uses.iter().any(|(column, count)| column.name == name && *count > 1);
        let mut repeated =
            parameters.fields().iter().zip(arguments).filter(|(field, _)| is_repeated(field.name()));
        if repeated.any(|(_, argument)| argument.is_volatile() || weight(argument) > MAX_REPEATED_WEIGHT) {
            return Ok(None);
        }
        substitute(self.expr.clone(), &DFSchema::try_from(parameters.clone())?, arguments).map(Some)
    }

    pub(super) fn apply(&self, arguments: &RecordBatch) -> Result<ArrayRef> {
        Ok(self.compiled.evaluate(arguments)?.into_array(arguments.num_rows())?)
    }
}
