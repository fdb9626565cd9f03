//! How a stage travels. Its operators go as protobuf, but its functions only by name, so a header says what each name
//! stands for.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{Result, internal_datafusion_err, not_impl_err};
use datafusion::execution::TaskContext;
use datafusion::logical_expr::{AggregateUDF, ScalarUDF};
use datafusion::physical_expr::scalar_subquery::ScalarSubqueryExpr;
use datafusion::physical_plan::scalar_subquery::ScalarSubqueryExec;
use datafusion::physical_plan::{ExecutionPlan, StatisticsArgs};
use datafusion_proto::bytes::physical_plan_to_bytes_with_extension_codec;
use datafusion_proto::physical_plan::{PhysicalExtensionCodec, PhysicalProtoConverterExtension};
use http::HeaderMap;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use weir_core::connectors::{Dialect, Fragment};
use weir_engine::rules::Checked;

use super::Plan;
use crate::comprehension::SentFunction;
use crate::functions::{Aggregate, Origin, Scalar};
use crate::remote::{Division, FragmentExec};
use crate::session::Session;

const FUNCTIONS_HEADER: &str = "weir-functions";
/// Half of what the ports take.
const MAX_HEADER_BYTES: usize = 32 << 10;
/// Rows that are part of the plan go to a worker whole.
const MAX_ROWS_IN_PLAN: usize = 100_000;

/// What a worker makes a function from.
#[derive(PartialEq, Serialize, Deserialize)]
pub(super) enum Recipe {
    BuiltIn,
    Arithmetic,
    Python(SentFunction),
    User(Origin),
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Functions {
    pub(super) recipes: BTreeMap<String, Recipe>,
    /// As the planner's session has them.
    pub(super) texts: BTreeMap<String, u64>,
}

impl Functions {
    pub(super) fn of(headers: &HeaderMap) -> Option<Self> {
        serde_json::from_slice(&BASE64.decode(headers.get(FUNCTIONS_HEADER)?).ok()?).ok()
    }
}

/// `None` if the plan can't travel.
pub(super) fn headers_for(plan: &Plan, session: &Session) -> Option<HeaderMap> {
    if plan.exists(|node| Ok(stays(node))).ok()? {
        return None;
    }
    let trial = Trial { engine: session.services.engine.clone(), recipes: Mutex::default() };
    physical_plan_to_bytes_with_extension_codec(plan.clone(), &trial).ok()?;
    let functions =
        Functions { recipes: trial.recipes.into_inner(), texts: session.function_texts.lock().clone() };
    let value = Some(BASE64.encode(serde_json::to_vec(&functions).ok()?))
        .filter(|text| text.len() <= MAX_HEADER_BYTES);
    Some(HeaderMap::from_iter([(FUNCTIONS_HEADER.parse().ok()?, value?.parse().ok()?)]))
}

/// Whether the operator must stay, although it could be encoded.
fn stays(node: &Plan) -> bool {
    if let Some(leaf) = node.downcast_ref::<FragmentExec>() {
        return leaf.fragment.native;
    }
    let rows =
        || node.statistics_from_inputs(&[], &StatisticsArgs::default()).ok()?.num_rows.get_value().copied();
    let needs_subquery = node.apply_expressions(&mut |expr| {
        let found = expr.exists(|part| Ok(part.is::<ScalarSubqueryExpr>()))?;
        Ok(if found { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue })
    });
    node.is::<ScalarSubqueryExec>()
        || !matches!(needs_subquery, Ok(TreeNodeRecursion::Continue))
        || node.children().is_empty() && rows().is_none_or(|rows| rows > MAX_ROWS_IN_PLAN)
}

#[derive(Serialize, Deserialize)]
struct SentFragment {
    fragment: Fragment,
    division: Option<Division>,
    #[serde(with = "weir_core::types::schema_as_text")]
    schema: SchemaRef,
}

/// For fragments. Only a worker has the session in which to decode them.
#[derive(Debug)]
pub(super) struct Codec(pub(super) Option<Arc<Session>>);

fn malformed(error: impl std::fmt::Display) -> datafusion::common::DataFusionError {
    internal_datafusion_err!("a stage is malformed: {error}")
}

impl PhysicalExtensionCodec for Codec {
    fn try_encode(
        &self,
        node: Plan,
        bytes: &mut Vec<u8>,
        _: &dyn PhysicalProtoConverterExtension,
    ) -> Result<()> {
        let Some(leaf) = node.downcast_ref::<FragmentExec>() else {
            return not_impl_err!("{} stays in the planner", node.name());
        };
        let sent = SentFragment {
            fragment: leaf.fragment.clone(),
            division: leaf.division.clone(),
            schema: leaf.schema(),
        };
        serde_json::to_writer(bytes, &sent).map_err(malformed)
    }

    fn try_decode(
        &self,
        bytes: &[u8],
        _: &[Plan],
        _: &TaskContext,
        _: &dyn PhysicalProtoConverterExtension,
    ) -> Result<Plan> {
        let SentFragment { fragment, division, schema } = serde_json::from_slice(bytes).map_err(malformed)?;
        let session = self.0.clone().ok_or_else(|| malformed("it is not for a planner"))?;
        Ok(Arc::new(FragmentExec::new(session, fragment, Dialect::Weir, schema).divided(division)))
    }
}

/// Encodes a plan to see whether it can be, and which functions it calls.
struct Trial {
    engine: Arc<weir_engine::Engine>,
    recipes: Mutex<BTreeMap<String, Recipe>>,
}

impl std::fmt::Debug for Trial {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Trial")
    }
}

impl Trial {
    fn note(&self, name: &str, recipe: Option<Recipe>) -> Result<()> {
        let mut recipes = self.recipes.lock();
        match recipe.filter(|recipe| recipes.get(name).is_none_or(|known| known == recipe)) {
            Some(recipe) => drop(recipes.insert(name.into(), recipe)),
            None => return not_impl_err!("{name} stays in the planner"),
        }
        Ok(())
    }
}

impl PhysicalExtensionCodec for Trial {
    fn try_encode(
        &self,
        node: Plan,
        bytes: &mut Vec<u8>,
        converter: &dyn PhysicalProtoConverterExtension,
    ) -> Result<()> {
        Codec(None).try_encode(node, bytes, converter)
    }

    fn try_decode(
        &self,
        _: &[u8],
        _: &[Plan],
        _: &TaskContext,
        _: &dyn PhysicalProtoConverterExtension,
    ) -> Result<Plan> {
        not_impl_err!("a trial only encodes")
    }

    fn try_encode_udf(&self, function: &ScalarUDF, _: &mut Vec<u8>) -> Result<()> {
        let (name, inner) = (function.name(), function.inner());
        let is_built_in =
            || self.engine.state().scalar_functions().get(name).is_some_and(|own| **own == *function);
        let recipe = (inner.downcast_ref::<Scalar>().map(|user| Recipe::User(user.origin.clone())))
            .or_else(|| inner.is::<Checked>().then_some(Recipe::Arithmetic))
            .or_else(|| SentFunction::of(function).map(Recipe::Python))
            .or_else(|| is_built_in().then_some(Recipe::BuiltIn));
        self.note(name, recipe)
    }

    fn try_encode_udaf(&self, function: &AggregateUDF, _: &mut Vec<u8>) -> Result<()> {
        let is_built_in = || {
            self.engine
                .state()
                .aggregate_functions()
                .get(function.name())
                .is_some_and(|own| **own == *function)
        };
        let recipe = (function.inner().downcast_ref::<Aggregate>().map(|_| Recipe::User(Origin::Function)))
            .or_else(|| is_built_in().then_some(Recipe::BuiltIn));
        self.note(function.name(), recipe)
    }
}
