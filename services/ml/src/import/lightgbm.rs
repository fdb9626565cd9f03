//! The text that LightGBM's `save_model` writes: blocks of `name=value` lines.

use std::collections::HashMap;
use std::str::FromStr;

use serde_json::Value;
use weir_core::Result;

use crate::features::Encoding;
use crate::forest::{Forest, Step, Test, Tree};
use crate::model::{Body, Labels, Link, Model, corrupt, unsupported};

struct Block<'a>(HashMap<&'a str, &'a str>);

impl<'a> Block<'a> {
    fn new(text: &'a str) -> Self {
        Self(text.lines().map(|line| line.split_once('=').unwrap_or((line, ""))).collect())
    }

    fn list<T: FromStr>(&self, name: &str) -> Result<Vec<T>> {
        let items = self.0.get(name).into_iter().flat_map(|items| items.split_whitespace());
        items.map(|item| item.parse().map_err(|_| corrupt(format!("{name} holds {item:.40}")))).collect()
    }

    fn count(&self, name: &str) -> Result<usize> {
        self.list(name)?.pop().ok_or_else(|| corrupt(format!("it has no {name}")))
    }

    /// The splits come first, and a negative child is a leaf.
    fn steps(&self, weight: f64) -> Result<Vec<Step>> {
        if self.0.get("is_linear") == Some(&"1") {
            return Err(unsupported("linear trees"));
        }
        let (inputs, thresholds, kinds) = (
            self.list::<usize>("split_feature")?,
            self.list::<f64>("threshold")?,
            self.list::<u8>("decision_type")?,
        );
        let (lefts, rights) = (self.list::<i32>("left_child")?, self.list::<i32>("right_child")?);
        let (ends, bits) = (self.list::<usize>("cat_boundaries")?, self.list::<u32>("cat_threshold")?);
        let child = |child: &i32| usize::try_from(*child).unwrap_or_else(|_| inputs.len() + !*child as usize);
        let split = |(node, input): (usize, &usize)| {
            let (threshold, kind) = (*thresholds.get(node)?, *kinds.get(node)?);
            // The bits say: by category; missing goes left; and whether nothing, zero or NaN is missing.
            let (test, missing_left) = match (kind & 1, kind >> 2) {
                (1, _) => {
                    let &[start, end, ..] = ends.get(threshold as usize..)? else { return None };
                    let words = bits.get(start..end)?;
                    (
                        Test::In(
                            (0..words.len() * 32)
                                .filter(|code| words[code / 32] >> (code % 32) & 1 == 1)
                                .map(|code| code as i64)
                                .collect(),
                        ),
                        false,
                    )
                }
                (_, 0) => (Test::AtMost(threshold), 0.0 <= threshold),
                (_, 1) => (Test::AtMostUnlessZero(threshold), kind & 2 != 0),
                _ => (Test::AtMost(threshold), kind & 2 != 0),
            };
            Some(Step::Split {
                input: *input,
                test,
                missing_left,
                left: child(lefts.get(node)?),
                right: child(rights.get(node)?),
            })
        };
        let leaves =
            self.list::<f64>("leaf_value")?.into_iter().map(|value| Some(Step::Leaf(vec![value * weight])));
        inputs
            .iter()
            .enumerate()
            .map(split)
            .chain(leaves)
            .collect::<Option<_>>()
            .ok_or_else(|| corrupt("the arrays of a tree differ in length"))
    }
}

/// The values of each column that was categorical in its data frame, by its index.
fn categories(tail: &str) -> Result<HashMap<usize, Vec<String>>> {
    let after = |start: &str| tail.lines().find_map(|line| line.strip_prefix(start)).unwrap_or_default();
    let lists: Vec<Vec<Value>> = serde_json::from_str(after("pandas_categorical:")).unwrap_or_default();
    let mut indices: Vec<usize> =
        after("[categorical_feature:").trim_matches([' ', ']']).split(',').flat_map(str::parse).collect();
    indices.sort_unstable();
    if !lists.is_empty() && lists.len() != indices.len() {
        return Err(unsupported("categorical columns that are not its categorical features"));
    }
    let text = |value: Value| value.as_str().map_or_else(|| value.to_string(), String::from);
    Ok(indices
        .into_iter()
        .zip(lists)
        .map(|(index, values)| (index, values.into_iter().map(text).collect()))
        .collect())
}

pub(super) fn read(text: &str) -> Result<Model> {
    let (text, tail) =
        text.split_once("\nend of trees").ok_or_else(|| corrupt("it ends before its trees do"))?;
    let mut blocks = text.split("\nTree=").map(Block::new);
    let (header, blocks): (_, Vec<_>) =
        (blocks.next().ok_or_else(|| corrupt("it is empty"))?, blocks.collect());
    let (outputs, objective) =
        (super::outputs(header.count("num_tree_per_iteration")?)?, header.list::<String>("objective")?);
    let steepness =
        objective.iter().find_map(|word| word.strip_prefix("sigmoid:")?.parse().ok()).unwrap_or(1.0);
    let (link, classes) = match objective.first().map_or("custom", String::as_str) {
        "binary" => (Link::Sigmoid(steepness), 2),
        "multiclass" => (Link::Softmax, outputs),
        "multiclassova" => (Link::Sigmoid(steepness), outputs),
        "cross_entropy" => (Link::Sigmoid(1.0), 0),
        "poisson" | "gamma" | "tweedie" => (Link::Exp, 0),
        "regression" | "regression_l1" | "huber" | "fair" | "quantile" | "mape" | "lambdarank"
        | "rank_xendcg" | "custom"
            if objective.len() < 2 =>
        {
            (Link::Identity, 0)
        }
        _ => return Err(unsupported(format!("the objective {}", objective.join(" ")))),
    };
    let weight =
        if header.0.contains_key("average_output") { outputs as f64 / blocks.len() as f64 } else { 1.0 };
    let trees = blocks
        .iter()
        .enumerate()
        .map(|(index, block)| Tree::new(&block.steps(weight)?, index % outputs))
        .collect::<Result<_>>()?;

    let (categories, names) = (categories(tail)?, header.list::<String>("feature_names")?);
    let names = Some(names).filter(|names| names.first().is_some_and(|first| first != "Column_0"));
    let encoding = |index| categories.get(&index).cloned().map_or(Encoding::Number(None), Encoding::Code);
    let mut facts =
        super::facts("LightGBM", header.count("max_feature_idx")?.saturating_add(1), names, encoding)?;
    facts
        .parameters
        .extend([("objective".into(), objective.join(" ").into()), ("trees".into(), blocks.len().into())]);
    facts.labels = (classes > 0).then(|| Labels::numbered(classes));
    Model::new(facts, Body::Forest(Forest { base: vec![0.0; outputs], trees }, link))
}
