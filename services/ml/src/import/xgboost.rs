//! The documents that XGBoost's `save_model` writes.

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use weir_core::Result;

use crate::features::Encoding;
use crate::forest::{Forest, Step, Test, Tree};
use crate::model::{Body, Labels, Link, Model, corrupt, unsupported};

#[derive(Deserialize)]
struct Nodes {
    left_children: Vec<i64>,
    right_children: Vec<i64>,
    split_indices: Vec<usize>,
    /// For a leaf, its value. NaN, at a split by categories, is null.
    split_conditions: Vec<Option<f32>>,
    default_left: Vec<Value>,
    #[serde(default)]
    categories: Vec<i64>,
    #[serde(default)]
    categories_nodes: Vec<usize>,
    #[serde(default)]
    categories_segments: Vec<usize>,
    #[serde(default)]
    categories_sizes: Vec<usize>,
}

fn part<T: DeserializeOwned>(owner: &Value, name: &str) -> Result<T> {
    T::deserialize(&owner[name]).map_err(|error| corrupt(format!("{name}: {error}")))
}

/// It writes its parameters as text.
fn count(text: &Value) -> Option<usize> {
    text.as_str()?.parse().ok()
}

impl Nodes {
    fn step(&self, node: usize, weight: f64) -> Option<Step> {
        let number = self.split_conditions.get(node)?.map_or(f64::NAN, f64::from);
        let Ok(left) = usize::try_from(self.left_children[node]) else {
            return Some(Step::Leaf(vec![number * weight]));
        };
        let (right, input) =
            (usize::try_from(*self.right_children.get(node)?).ok()?, *self.split_indices.get(node)?);
        let missing_left = self.default_left.get(node).map(|flag| flag == 1 || flag == true)?;
        let Some(index) = self.categories_nodes.iter().position(|other| *other == node) else {
            return Some(Step::Split {
                input,
                test: Test::AtMost(number.next_down()),
                missing_left,
                left,
                right,
            });
        };
        let mut codes = self
            .categories
            .get(*self.categories_segments.get(index)?..)?
            .get(..*self.categories_sizes.get(index)?)?
            .to_vec();
        codes.sort_unstable();
        // The listed categories go right.
        Some(Step::Split {
            input,
            test: Test::In(codes),
            missing_left: !missing_left,
            left: right,
            right: left,
        })
    }
}

/// The values of a column that was categorical in its data frame: numbers, or the bytes of texts.
fn categories(column: &Value) -> Option<Vec<String>> {
    let values = column["values"].as_array().filter(|values| !values.is_empty())?;
    let Ok(offsets) = Vec::<usize>::deserialize(&column["offsets"]) else {
        return Some(values.iter().map(Value::to_string).collect());
    };
    let bytes: Vec<_> = values.iter().map(|byte| byte.as_i64().unwrap_or_default() as u8).collect();
    offsets
        .windows(2)
        .map(|ends| Some(String::from_utf8_lossy(bytes.get(ends[0]..ends[1])?).into()))
        .collect()
}

pub(super) fn read(document: &Value) -> Result<Model> {
    let learner = document.get("learner").ok_or_else(|| corrupt("it is JSON, but not XGBoost's"))?;
    let (booster, parameters) = (&learner["gradient_booster"], &learner["learner_model_param"]);
    let model = match booster["name"].as_str().unwrap_or_default() {
        "gbtree" => &booster["model"],
        "dart" => &booster["gbtree"]["model"],
        other => return Err(unsupported(format!("the booster {other}"))),
    };
    if count(&model["trees"][0]["tree_param"]["size_leaf_vector"]) > Some(1) {
        return Err(unsupported("trees with several outputs"));
    }
    let outputs =
        super::outputs(count(&parameters["num_class"]).max(count(&parameters["num_target"])).unwrap_or(1))?;
    let objective: String = part(&learner["objective"], "name")?;
    let (link, classes) = match objective.as_str() {
        "binary:logistic" if outputs == 1 => (Link::Sigmoid(1.0), 2),
        "reg:logistic" => (Link::Sigmoid(1.0), 0),
        "multi:softprob" | "multi:softmax" => (Link::Softmax, outputs),
        "count:poisson" | "reg:gamma" | "reg:tweedie" => (Link::Exp, 0),
        name if name.starts_with("reg:") || name.starts_with("rank:") => (Link::Identity, 0),
        other => return Err(unsupported(format!("the objective {other}"))),
    };
    let margin = |text: &str| {
        let score = f64::from(text.trim().parse::<f32>().map_err(corrupt)?);
        Ok(match link {
            Link::Sigmoid(_) => (score / (1.0 - score)).ln(),
            Link::Exp => score.ln(),
            _ => score,
        })
    };
    let base: Vec<_> = part::<String>(parameters, "base_score")?
        .trim_matches(['[', ']'])
        .split(',')
        .map(margin)
        .collect::<Result<_>>()?;

    // After early stopping, its scikit-learn classes predict with the rounds up to the best.
    let best = count(&learner["attributes"]["best_iteration"])
        .filter(|_| learner["attributes"].get("scikit_learn").is_some());
    let used = best
        .and_then(|round| model["iteration_indptr"][round.saturating_add(1)].as_u64())
        .map_or(usize::MAX, |trees| trees as usize);
    let weights = booster.get("weight_drop").or(model.get("weight_drop")).unwrap_or(&Value::Null);
    let tree = |(index, (nodes, output)): (usize, (Nodes, usize))| {
        let weight = weights[index].as_f64().unwrap_or(1.0);
        let steps: Option<Vec<_>> =
            (0..nodes.left_children.len()).map(|node| nodes.step(node, weight)).collect();
        Tree::new(
            &steps.ok_or_else(|| corrupt(format!("the arrays of tree {index} differ in length")))?,
            output,
        )
    };
    let trees = part::<Vec<Nodes>>(model, "trees")?
        .into_iter()
        .zip(part::<Vec<usize>>(model, "tree_info")?)
        .take(used)
        .enumerate()
        .map(tree);
    let forest = Forest {
        base: base.into_iter().cycle().take(outputs).collect(),
        trees: trees.collect::<Result<_>>()?,
    };

    let encoding =
        |index: usize| categories(&model["cats"]["enc"][index]).map_or(Encoding::Single, Encoding::Code);
    let mut facts = super::facts(
        "XGBoost",
        count(&parameters["num_feature"]).unwrap_or(0),
        part(learner, "feature_names").ok(),
        encoding,
    )?;
    facts
        .parameters
        .extend([("objective".into(), objective.into()), ("trees".into(), forest.trees.len().into())]);
    facts.labels = (classes > 0).then(|| Labels::numbered(classes));
    Model::new(facts, Body::Forest(forest, link))
}
