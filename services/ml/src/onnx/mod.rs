//! ONNX models over tables: what skl2onnx writes for scikit-learn's pipelines, and dense networks.
//! Their trees go to the same evaluator as all others.

mod estimators;
mod operators;
mod proto;
mod tensor;
mod trees;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, Int64Array, RecordBatch, StringArray};
use arrow::datatypes::{DataType, Float64Type};
use prost::Message;
use serde::{Deserialize, Serialize};
use weir_core::Result;

use self::tensor::{Kind, Tensor, array, misfit};
use crate::features::{Encoding, Matrix};
use crate::forest::Forest;
use crate::model::{Body, Labels, Model, as_values, corrupt, unsupported};

#[derive(Serialize, Deserialize)]
pub(crate) struct Graph {
    /// Each with its kind, and the lengths of its axes after the first.
    inputs: Vec<(String, Kind, Vec<usize>)>,
    constants: BTreeMap<String, Tensor>,
    nodes: Vec<Node>,
    target: String,
    probabilities: Option<String>,
}

#[derive(Serialize, Deserialize)]
struct Node {
    operator: String,
    inputs: Vec<String>,
    outputs: Vec<String>,
    attributes: BTreeMap<String, Tensor>,
    forest: Option<Forest>,
}

impl Node {
    fn read(node: proto::Node) -> Result<Self> {
        let attribute = |given: &proto::Attribute| {
            let texts: Vec<_> = given.text.iter().chain(&given.texts).cloned().collect();
            let floats = given.float.iter().chain(&given.floats).map(|number| f64::from(*number));
            let numbers: Vec<_> =
                floats.chain(given.int.iter().chain(&given.ints).map(|number| *number as f64)).collect();
            let kind =
                if given.int.is_some() || !given.ints.is_empty() { Kind::Integer } else { Kind::Single };
            let value = match &given.tensor {
                Some(tensor) => Tensor::read(tensor)?,
                None if texts.is_empty() => Tensor::Numbers(array(&[numbers.len()], numbers)?, kind),
                None => Tensor::Texts(array(&[texts.len()], texts)?),
            };
            Ok((given.name.trim_end_matches("_as_tensor").into(), value))
        };
        let attributes = node.attributes.iter().map(attribute).collect::<Result<_>>()?;
        let mut node = Self {
            operator: node.operator,
            inputs: node.inputs,
            outputs: node.outputs,
            attributes,
            forest: None,
        };
        if node.operator.starts_with("TreeEnsemble") {
            node.forest = Some(node.grow()?);
            node.attributes.retain(|name, _| !name.starts_with("nodes_"));
        }
        Ok(node)
    }

    /// Its name depends on its type, as with `cats_strings` and `cats_int64s`.
    fn starting(&self, start: &str) -> Option<&Tensor> {
        self.attributes
            .iter()
            .find(|(name, value)| name.starts_with(start) && value.shape() != [0])
            .map(|(_, value)| value)
    }

    fn numbers(&self, name: &str) -> &[f64] {
        self.attributes.get(name).and_then(|value| value.numbers().ok()?.as_slice()).unwrap_or_default()
    }

    fn number(&self, name: &str, default: f64) -> f64 {
        self.numbers(name).first().copied().unwrap_or(default)
    }

    fn text(&self, name: &str) -> String {
        self.attributes.get(name).and_then(|value| value.texts().pop()).unwrap_or_default()
    }
}

impl Graph {
    fn feed(&self, batch: &RecordBatch) -> Result<HashMap<&str, Tensor>> {
        let (mut columns, rows, mut values) = (batch.columns(), batch.num_rows(), HashMap::new());
        for (name, kind, axes) in &self.inputs {
            let own = columns.split_off(..tensor::checked(axes)?).ok_or_else(|| misfit(()))?;
            let (shape, wanted) = (
                [&[rows], &axes[..]].concat(),
                if *kind == Kind::Text { DataType::Utf8 } else { DataType::Float64 },
            );
            let own = own
                .iter()
                .map(|column| arrow::compute::cast(column, &wanted))
                .collect::<Result<Vec<_>, _>>()?;
            let cells =
                (0..rows).flat_map(|row| own.iter().map(move |column| (column, row, column.is_valid(row))));
            let value = if *kind == Kind::Text {
                let text = |(column, row, is_valid): (&ArrayRef, usize, bool)| {
                    if is_valid { column.as_string::<i32>().value(row).into() } else { String::new() }
                };
                Tensor::Texts(array(&shape, cells.map(text).collect())?)
            } else {
                let number = |(column, row, is_valid): (&ArrayRef, usize, bool)| {
                    if is_valid { column.as_primitive::<Float64Type>().value(row) } else { f64::NAN }
                };
                Tensor::new(array(&shape, cells.map(number).collect())?, *kind)
            };
            values.insert(name.as_str(), value);
        }
        Ok(values)
    }

    /// Runs only the nodes that the wanted outputs need.
    pub(crate) fn predict(
        &self,
        batch: &RecordBatch,
        with_probabilities: bool,
    ) -> Result<(ArrayRef, Option<Matrix>)> {
        let probabilities = self.probabilities.as_ref().filter(|_| with_probabilities);
        let (mut needed, mut steps): (HashSet<_>, _) =
            (probabilities.into_iter().chain([&self.target]).collect(), Vec::new());
        for node in self.nodes.iter().rev() {
            if node.outputs.iter().any(|output| needed.contains(output)) {
                needed.extend(&node.inputs);
                steps.push(node);
            }
        }
        let mut values = self.feed(batch)?;
        let missing = |name: &String| corrupt(format!("nothing gives {name}"));
        for node in steps.into_iter().rev() {
            let find = |name: &String| {
                values.get(name.as_str()).or(self.constants.get(name)).ok_or_else(|| missing(name))
            };
            let inputs =
                node.inputs.iter().filter(|name| !name.is_empty()).map(find).collect::<Result<Vec<_>>>()?;
            let outputs = node.run(&inputs).map_err(|error| error.within(&node.operator))?;
            values.extend(node.outputs.iter().map(String::as_str).zip(outputs));
        }
        let output = |name: &String| {
            values
                .get(name.as_str())
                .filter(|value| value.shape().first() == Some(&batch.num_rows()))
                .ok_or_else(|| missing(name))
        };
        let target: ArrayRef = match output(&self.target)? {
            Tensor::Texts(texts) => Arc::new(StringArray::from_iter_values(texts)),
            Tensor::Numbers(numbers, Kind::Integer) => {
                Arc::new(Int64Array::from_iter_values(numbers.iter().map(|number| *number as i64)))
            }
            Tensor::Numbers(numbers, Kind::Boolean) => {
                Arc::new(numbers.iter().map(|number| Some(*number != 0.0)).collect::<BooleanArray>())
            }
            values => as_values(&values.matrix()?),
        };
        Ok((target, probabilities.map(|name| output(name)?.matrix()).transpose()?))
    }
}

pub(crate) fn read(file: &[u8]) -> Result<Model> {
    let graph =
        proto::Model::decode(file).map_err(corrupt)?.graph.ok_or_else(|| corrupt("it has no graph"))?;
    let constants: BTreeMap<_, _> = graph
        .constants
        .iter()
        .map(|tensor| Ok((tensor.name.clone(), Tensor::read(tensor)?)))
        .collect::<Result<_>>()?;
    let (mut inputs, mut kinds) = (Vec::new(), Vec::new());
    for port in graph.inputs.into_iter().filter(|port| !constants.contains_key(&port.name)) {
        let tensor = port.holds.and_then(|holds| holds.tensor).unwrap_or_default();
        let axes: Vec<_> =
            tensor.shape.unwrap_or_default().axes.iter().skip(1).map(|axis| axis.length as usize).collect();
        let (kind, count) = (Kind::of(tensor.kind.into())?, tensor::checked(&axes)?);
        if count == 0 || kinds.len() > 1 << 20 {
            return Err(unsupported(format!("an input of no fixed width, {}", port.name)));
        }
        kinds.extend(std::iter::repeat_n(kind, count));
        inputs.push((port.name, kind, axes));
    }
    let nodes: Vec<_> = graph.nodes.into_iter().map(Node::read).collect::<Result<_>>()?;
    let mut outputs = graph.outputs.into_iter().map(|port| port.name);
    let target = outputs.next().ok_or_else(|| corrupt("it has no output"))?;
    let classes = nodes
        .iter()
        .rev()
        .find_map(|node| node.starting("classlabels"))
        .or(constants.get("classes"))
        .map(Tensor::texts);
    let probabilities = outputs
        .next()
        .filter(|name| name.contains("prob") && nodes.iter().all(|node| node.operator != "SVMClassifier"));

    let encoding = |index: usize| {
        if kinds[index] == Kind::Text { Encoding::Code(Vec::new()) } else { Encoding::Number(None) }
    };
    let names = inputs.iter().map(|(name, ..)| name.clone()).collect();
    let mut facts = crate::import::facts("ONNX", kinds.len(), Some(names), encoding)?;
    let operators: std::collections::BTreeSet<_> = nodes.iter().map(|node| node.operator.as_str()).collect();
    facts.parameters.insert("operators".into(), operators.into_iter().collect());
    facts.labels = classes.map(|texts| Labels { texts, ..Labels::numbered(0) });
    Model::new(facts, Body::Onnx(Graph { inputs, constants, nodes, target, probabilities }))
}
