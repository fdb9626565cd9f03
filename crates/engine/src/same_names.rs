//! DataFusion moves a physical filter down by its columns' names, and so to the wrong column where two have one name,
//! as `a.id` and `b.id` do. This keeps those rules to the parts of a plan in which each name has one meaning.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{JoinType, Result};
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_optimizer::optimizer::PhysicalOptimizer;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::joins::HashJoinExec;

type Plan = Arc<dyn ExecutionPlan>;
type Rule = Arc<dyn PhysicalOptimizerRule + Send + Sync>;

/// DataFusion's own physical rules.
pub(crate) fn guarded_rules() -> Vec<Rule> {
    let guard =
        |rule: Rule| if rule.name().starts_with("FilterPushdown") { Arc::new(Guarded(rule)) } else { rule };
    PhysicalOptimizer::new().rules.into_iter().map(guard).collect()
}

#[derive(Debug)]
struct Guarded(Rule);

/// A filter on a semi join's key also goes to the other side's column of that name.
fn has_false_twin(join: &HashJoinExec) -> bool {
    matches!(join.join_type, JoinType::LeftSemi | JoinType::RightSemi)
        && join.on.iter().any(|(left, right)| {
            let [left, right] = [left, right].map(|key| key.downcast_ref::<Column>().map(Column::name));
            let has = |side: &Plan, name: Option<&str>| {
                name.is_some_and(|name| side.schema().fields().find(name).is_some())
            };
            left != right && (has(join.right(), left) || has(join.left(), right))
        })
}

fn is_clear(plan: &Plan) -> bool {
    let (schema, mut names) = (plan.schema(), HashSet::new());
    schema.fields().iter().all(|field| names.insert(field.name()))
        && !plan.downcast_ref().is_some_and(has_false_twin)
        && plan.children().into_iter().all(is_clear)
}

impl PhysicalOptimizerRule for Guarded {
    fn optimize(&self, plan: Plan, options: &ConfigOptions) -> Result<Plan> {
        if is_clear(&plan) {
            return self.0.optimize(plan, options);
        }
        Ok(plan.map_children(|child| self.optimize(child, options).map(Transformed::yes))?.data)
    }

    fn name(&self) -> &str {
        self.0.name()
    }

    fn schema_check(&self) -> bool {
        self.0.schema_check()
    }
}
