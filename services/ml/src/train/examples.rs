//! A query's rows as examples to learn from.

use std::collections::HashMap;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::compute::{cast, concat_batches, filter_record_batch, is_not_null};
use arrow::datatypes::{DataType, Field, Float64Type};
use rayon::prelude::*;
use weir_core::ml::{TARGET, as_input};
use weir_core::names::Name;
use weir_core::{Code, Result, size_of, types};

use super::Budget;
use super::classes::{Candidate, Trainer};
use crate::features::{Encoding, Feature, Matrix};
use crate::model::Labels;

/// Of a text feature, the rarer values share the place of NULL.
const MAX_CATEGORIES: usize = 256;
const MAX_CLASSES: usize = 1000;
const MAX_INPUTS: usize = 5000;

pub(super) struct Examples {
    pub(super) inputs: Matrix,
    /// A value, or the index of a class.
    pub(super) targets: Vec<f64>,
    /// 0 unless the targets are classes.
    pub(super) classes: usize,
}

pub(super) struct Prepared {
    pub(super) features: Vec<Feature>,
    pub(super) labels: Option<Labels>,
    pub(super) examples: Examples,
}

impl Examples {
    pub(super) fn pick(&self, wanted: impl Fn(usize) -> bool) -> Self {
        self.take(&(0..self.targets.len()).filter(|row| wanted(*row)).collect::<Vec<_>>())
    }

    fn take(&self, rows: &[usize]) -> Self {
        let mut inputs =
            Matrix { values: Vec::with_capacity(rows.len() * self.inputs.width), width: self.inputs.width };
        rows.iter().for_each(|row| inputs.values.extend_from_slice(self.inputs.row(*row)));
        Self { inputs, targets: rows.iter().map(|row| self.targets[*row]).collect(), classes: self.classes }
    }

    /// In an order that depends only on the seed and on what the rows hold, since a query promises none.
    /// Each class stays together, so that every fold gets its share.
    fn shuffled(&self, seed: u64) -> Self {
        let mix = |hash: u64, value: &f64| {
            (hash.rotate_left(29) ^ value.to_bits()).wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15)
        };
        let key = |(row, target): (usize, &f64)| {
            (
                if self.classes > 0 { *target as u32 } else { 0 },
                self.inputs.row(row).iter().chain([target, target]).fold(seed, mix),
                row,
            )
        };
        let mut keys: Vec<_> = self.targets.par_iter().enumerate().map(key).collect();
        keys.par_sort_unstable();
        self.take(&keys.into_iter().map(|(_, _, row)| row).collect::<Vec<_>>())
    }
}

fn invalid(detail: impl std::fmt::Display) -> weir_core::Error {
    Code::InvalidValue.error(detail)
}

fn counts(texts: &ArrayRef) -> HashMap<&str, usize> {
    let mut counts = HashMap::new();
    texts.as_string::<i32>().iter().flatten().for_each(|text| *counts.entry(text).or_default() += 1);
    counts
}

fn numbers(name: &str, column: &ArrayRef) -> Result<ArrayRef> {
    let numbers = as_input(name, column, &DataType::Float64)?;
    match numbers.as_primitive::<Float64Type>().iter().flatten().find(|number| number.abs() > 1e30) {
        Some(large) => {
            Err(invalid(format!("the column {name} holds {large:e}, which is too large to learn from")))
        }
        None => Ok(numbers),
    }
}

fn feature(field: &Field, column: &ArrayRef) -> Result<(Feature, ArrayRef)> {
    let name = field.name().clone();
    if types::plain(field.data_type()) != DataType::Utf8 {
        return Ok((Feature { name, encoding: Encoding::Number(None) }, numbers(field.name(), column)?));
    }
    let texts = cast(column, &DataType::Utf8)?;
    let mut common: Vec<_> =
        counts(&texts).into_iter().map(|(text, count)| (std::cmp::Reverse(count), text)).collect();
    common.sort_unstable();
    let encoding =
        Encoding::OneHot(common.into_iter().take(MAX_CATEGORIES).map(|(_, text)| text.into()).collect());
    Ok((Feature { name, encoding }, texts.clone()))
}

fn classes(name: &str, column: &ArrayRef) -> Result<(Labels, Vec<f64>)> {
    let texts = as_input(name, column, &DataType::Utf8)?;
    let mut classes: Vec<_> = counts(&texts).into_keys().collect();
    let number = |text: &str| text.parse::<f64>().ok().filter(|_| column.data_type().is_numeric());
    classes.sort_by(|a, b| {
        number(a).zip(number(b)).map_or(std::cmp::Ordering::Equal, |(a, b)| a.total_cmp(&b)).then(a.cmp(b))
    });
    if let [only] = classes[..] {
        return Err(invalid(format!("the target {name} has only one class, {only}")));
    }
    if classes.len() > MAX_CLASSES {
        return Err(invalid(format!(
            "the target {name} has {} classes, and the limit is {MAX_CLASSES}",
            classes.len()
        ))
        .with_hint("to predict a number, use a regressor"));
    }
    let codes: HashMap<_, _> = classes.iter().copied().zip(0u32..).collect();
    let targets = texts.as_string::<i32>().iter().flatten().map(|text| f64::from(codes[text])).collect();
    let field = Field::new(TARGET, types::plain(column.data_type()), true).into();
    Ok((Labels { field, texts: classes.into_iter().map(String::from).collect() }, targets))
}

/// For the models that have no place for a missing value.
fn fill_with_means(features: &mut [Feature], inputs: &mut Matrix) {
    let mut start = 0;
    for feature in features {
        if let Encoding::Number(fill) = &mut feature.encoding {
            let present = inputs.column(start).filter(|value| !value.is_nan());
            let mean = *fill.insert(present.clone().sum::<f64>() / present.count().max(1) as f64);
            inputs
                .values
                .iter_mut()
                .skip(start)
                .step_by(inputs.width)
                .filter(|value| value.is_nan())
                .for_each(|value| *value = mean);
        }
        start += feature.width();
    }
}

/// A row whose target is NULL is left out.
pub(super) fn prepare(
    batches: Vec<RecordBatch>,
    target: Option<&str>,
    candidate: &Candidate,
    budget: &Budget,
) -> Result<Prepared> {
    let no_rows = || invalid("the query gave no rows to learn from");
    let _copy = budget.reserve(batches.iter().map(size_of).sum())?;
    let mut table = concat_batches(&batches.first().ok_or_else(no_rows)?.schema(), &batches)?;
    drop(batches);
    let (schema, is_supervised) = (table.schema(), !matches!(candidate.trainer, Trainer::Clusters(_)));
    let (mut labels, mut targets) = (None, vec![0.0; table.num_rows()]);
    if let Some(name) = target.filter(|name| !name.is_empty()) {
        let names = || schema.fields().iter().map(|field| field.name().as_str());
        let unknown = || {
            Code::UnknownColumn.error(format!("the query has no target_column {name}")).suggest(name, names())
        };
        let index = schema.index_of(Name::unquoted(name).pick(names())?.ok_or_else(unknown)?)?;
        if is_supervised {
            table = filter_record_batch(&table, &is_not_null(table.column(index))?)?;
        }
        match table.remove_column(index) {
            column if column.is_empty() => return Err(no_rows().with_hint(format!("{name} is always NULL"))),
            column if candidate.classifies => {
                (labels, targets) = classes(name, &column).map(|(labels, targets)| (Some(labels), targets))?
            }
            column if is_supervised => {
                targets = numbers(name, &column)?.as_primitive::<Float64Type>().values().to_vec()
            }
            _ => {}
        }
        if targets.iter().any(|target| target.is_nan()) {
            return Err(invalid(format!("the target {name} holds NaN")));
        }
    } else if is_supervised {
        return Err(Code::InvalidQuery.error(format!("{} needs a target_column", candidate.class)));
    }
    let each =
        table.schema_ref().fields().iter().zip(table.columns()).map(|(field, column)| feature(field, column));
    let (mut features, columns): (Vec<_>, Vec<_>) = each.collect::<Result<_>>()?;
    let width: usize = features.iter().map(Feature::width).sum();
    if !(1..=MAX_INPUTS).contains(&width) {
        return Err(invalid(format!(
            "the features make {width} inputs, and a model takes from 1 to {MAX_INPUTS}"
        ))
        .with_hint("every column but the target is a feature"));
    }
    let bytes = width * table.num_rows() * size_of_val(&0f64);
    let _unshuffled = budget.keep(bytes).and_then(|()| budget.reserve(bytes))?;
    let inputs = Matrix::encode(
        &features,
        &RecordBatch::try_from_iter(features.iter().map(|feature| &feature.name).zip(columns))?,
    )?;
    let classes = labels.as_ref().map_or(0, |labels| labels.texts.len());
    let mut examples = Examples { inputs, targets, classes }.shuffled(candidate.seed);
    if let Trainer::Linear(_) | Trainer::Clusters(_) = candidate.trainer {
        fill_with_means(&mut features, &mut examples.inputs);
    }
    Ok(Prepared { features, labels, examples })
}
