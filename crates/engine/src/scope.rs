//! Turns a syntax tree into a logical plan, over tables that were looked up beforehand.

use std::collections::HashMap;
use std::ops::ControlFlow;
use std::sync::Arc;

use arrow::datatypes::{DataType, FieldRef, SchemaRef};
use datafusion::catalog::cte_worktable::CteWorkTable;
use datafusion::catalog::{TableFunctionArgs, TableProvider};
use datafusion::common::config::ConfigOptions;
use datafusion::common::{DFSchema, Result as DataFusionResult, TableReference};
use datafusion::datasource::provider_as_source;
use datafusion::execution::SessionState;
use datafusion::logical_expr::planner::{ContextProvider, ExprPlanner, RelationPlanner, TypePlanner};
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::{
    AggregateUDF, Expr, ExprSchemable, HigherOrderUDF, LogicalPlan, ScalarUDF, TableSource, WindowUDF,
};
use datafusion::optimizer::simplify_expressions::ExprSimplifier;
use datafusion::sql::planner::{PlannerContext, SqlToRel, object_name_to_table_reference};
use datafusion::sql::sqlparser::ast::{self, ObjectName, Statement, TableFactor, Visit, Visitor};
use weir_core::{Code, Result};

use crate::rules;

/// The tables and functions that a statement can name, and nothing else: no path or URL is a table.
pub struct Scope<'a> {
    state: &'a SessionState,
    /// A failed look-up is kept until the name is used, because the name may be that of a CTE.
    pub tables: HashMap<TableReference, Result<Arc<dyn TableProvider>>>,
    pub relation_planners: Vec<Arc<dyn RelationPlanner>>,
    /// Users' own.
    pub functions: HashMap<String, Arc<ScalarUDF>>,
    pub aggregates: HashMap<String, Arc<AggregateUDF>>,
}

impl<'a> Scope<'a> {
    pub fn new(state: &'a SessionState) -> Self {
        Self {
            state,
            tables: HashMap::new(),
            relation_planners: Vec::new(),
            functions: HashMap::new(),
            aggregates: HashMap::new(),
        }
    }

    pub fn data_type(&self, sql_type: &ast::DataType) -> Result<DataType> {
        let null = Box::new(ast::Expr::value(ast::Value::Null));
        let cast = ast::Expr::Cast {
            kind: ast::CastKind::Cast,
            expr: null,
            data_type: sql_type.clone(),
            array: false,
            format: None,
        };
        let no_columns = DFSchema::empty();
        Ok(SqlToRel::new(self)
            .sql_to_expr(cast, &no_columns, &mut PlannerContext::new())?
            .get_type(&no_columns)?)
    }

    /// `parameters` gives the types of `$1`, `$2` and so on, where they are known.
    pub fn plan(
        &self,
        statement: Statement,
        parameters: Vec<Option<FieldRef>>,
    ) -> DataFusionResult<LogicalPlan> {
        let mut context = PlannerContext::new().with_prepare_param_data_types(parameters);
        SqlToRel::new(self).sql_statement_to_plan_with_context(statement, &mut context)
    }
}

/// The names that stand for tables in a statement, as a plan will ask for them and as they were typed.
pub fn table_references(statement: &impl Visit) -> Vec<(TableReference, ObjectName)> {
    struct References(Vec<(TableReference, ObjectName)>);

    impl Visitor for References {
        type Break = ();

        fn pre_visit_table_factor(&mut self, factor: &TableFactor) -> ControlFlow<()> {
            if let TableFactor::Table { name, args: None, .. } = factor
                && let Ok(reference) = object_name_to_table_reference(name.clone(), false)
                && self.0.iter().all(|(known, _)| *known != reference)
            {
                self.0.push((reference, name.clone()));
            }
            ControlFlow::Continue(())
        }
    }

    let mut references = References(Vec::new());
    let _ = statement.visit(&mut references);
    references.0
}

impl ContextProvider for Scope<'_> {
    fn get_table_source(&self, name: TableReference) -> DataFusionResult<Arc<dyn TableSource>> {
        let unknown = || Err(Code::UnknownTable.error(format!("unknown table {name}")));
        Ok(provider_as_source(self.tables.get(&name).cloned().unwrap_or_else(unknown)?))
    }

    fn get_table_function_source(
        &self,
        name: &str,
        args: Vec<Expr>,
    ) -> DataFusionResult<Arc<dyn TableSource>> {
        let functions = self.state.table_functions();
        let function = functions.get(&name.to_lowercase()).ok_or_else(|| {
            let error = Code::UnknownFunction.error(format!("unknown table function {name}"));
            error.suggest(name, functions.keys().map(String::as_str))
        })?;
        let simplifier = ExprSimplifier::new(
            SimplifyContext::builder()
                .with_config_options(self.state.config_options().clone())
                .with_query_execution_start_time(self.state.execution_props().query_execution_start_time)
                .build(),
        );
        let fold = |arg| simplifier.simplify(simplifier.coerce(arg, &DFSchema::empty())?);
        let args = args.into_iter().map(fold).collect::<DataFusionResult<Vec<_>>>()?;
        function
            .create_table_provider_with_args(TableFunctionArgs::new(&args, self.state))
            .map(provider_as_source)
    }

    fn create_cte_work_table(&self, name: &str, schema: SchemaRef) -> DataFusionResult<Arc<dyn TableSource>> {
        Ok(provider_as_source(Arc::new(CteWorkTable::new(name, schema))))
    }

    fn get_expr_planners(&self) -> &[Arc<dyn ExprPlanner>] {
        self.state.expr_planners()
    }

    fn get_relation_planners(&self) -> &[Arc<dyn RelationPlanner>] {
        &self.relation_planners
    }

    fn get_type_planner(&self) -> Option<Arc<dyn TypePlanner>> {
        Some(Arc::new(rules::SqlTypes))
    }

    fn get_function_meta(&self, name: &str) -> Option<Arc<ScalarUDF>> {
        self.state.scalar_functions().get(name).or(self.functions.get(name)).cloned()
    }

    fn get_higher_order_meta(&self, name: &str) -> Option<Arc<HigherOrderUDF>> {
        self.state.higher_order_functions().get(name).cloned()
    }

    fn get_aggregate_meta(&self, name: &str) -> Option<Arc<AggregateUDF>> {
        self.state.aggregate_functions().get(name).or(self.aggregates.get(name)).cloned()
    }

    fn get_window_meta(&self, name: &str) -> Option<Arc<WindowUDF>> {
        self.state.window_functions().get(name).cloned()
    }

    fn get_variable_type(&self, _: &[String]) -> Option<DataType> {
        None
    }

    fn options(&self) -> &ConfigOptions {
        self.state.config_options()
    }

    fn udf_names(&self) -> Vec<String> {
        self.state.scalar_functions().keys().cloned().collect()
    }

    fn higher_order_function_names(&self) -> Vec<String> {
        self.state.higher_order_functions().keys().cloned().collect()
    }

    fn udaf_names(&self) -> Vec<String> {
        self.state.aggregate_functions().keys().cloned().collect()
    }

    fn udwf_names(&self) -> Vec<String> {
        self.state.window_functions().keys().cloned().collect()
    }
}
