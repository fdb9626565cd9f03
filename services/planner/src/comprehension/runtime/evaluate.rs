//! The evaluator as a function of the plan. It takes a batch at a time, and gives each row a value or a fault.

use std::hash::{Hash, Hasher};
use std::sync::{Arc, OnceLock};

use arrow::array::{Array, ArrayRef, AsArray, Int32Array, StructArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, Fields, Int32Type};
use datafusion::common::Result;
use datafusion::logical_expr::{ColumnarValue, ScalarFunctionArgs, ScalarUDFImpl, Signature, Volatility};
use parking_lot::Mutex;
use weir_comprehension::syntax::Slot;
use weir_comprehension::{Evaluator, Prepared, Type, Value};

use super::decode::decode;
use super::encode::encode_lists;
use super::{Context, Layout, encode, field_of};

/// A value, and the number of the error that stands in its place.
pub(super) fn outcome_fields(known: &Type, layout: Layout) -> Fields {
    vec![field_of("value", known, layout), Field::new("fault", DataType::Int32, true)].into()
}

/// A variable that the plan computes. It takes one of the function's arguments, and another for its faults.
#[derive(Debug)]
pub(crate) struct Argument {
    pub(crate) slot: Slot,
    pub(crate) known: Type,
    pub(crate) has_faults: bool,
    /// Whether it is the same in every row, and so is read once.
    pub(crate) fixed: bool,
}

pub(crate) struct Evaluate {
    name: String,
    prepared: Prepared,
    arguments: Vec<Argument>,
    known: Type,
    layout: Layout,
    context: Arc<Context>,
    /// Each keeps its memos and indexes from batch to batch.
    idle: Mutex<Vec<Evaluator>>,
    /// Every other sort key must be comparable with this one.
    first_key: OnceLock<Value>,
    signature: Signature,
}

impl Evaluate {
    pub(crate) fn new(
        text: &str,
        prepared: Prepared,
        arguments: Vec<Argument>,
        known: Type,
        layout: Layout,
        context: Arc<Context>,
    ) -> Self {
        Self {
            name: format!("evaluate<{text}>"),
            prepared,
            arguments,
            known,
            layout,
            context,
            idle: Mutex::default(),
            first_key: OnceLock::new(),
            // Volatile, so that the optimiser neither repeats it nor moves it below a filter.
            signature: Signature::variadic_any(Volatility::Volatile),
        }
    }

    fn read(&self, argument: &Argument, columns: &[ColumnarValue], rows: usize) -> Result<Vec<Value>> {
        let array = |column: &ColumnarValue| column.to_array(rows).map(|array| array.slice(0, rows));
        let mut values =
            decode(&array(&columns[0])?, &argument.known).map_err(|error| self.context.convert(error))?;
        if let Some(faults) =
            columns.get(1).map(array).transpose()?.filter(|faults| faults.null_count() < rows)
        {
            for (value, fault) in values.iter_mut().zip(faults.as_primitive::<Int32Type>()) {
                *value = fault.map_or_else(
                    || std::mem::take(value),
                    |fault| Value::Failed(self.context.fault(fault).into()),
                );
            }
        }
        Ok(values)
    }

    fn run(&self, mut columns: &[ColumnarValue], rows: usize) -> Result<ArrayRef> {
        let fail = |error| self.context.convert(error);
        let used = self.idle.lock().pop();
        let is_new = used.is_none();
        let mut evaluator = used.unwrap_or_else(|| Evaluator::new(&self.prepared, self.context.clone()));
        let (mut inputs, mut documents) = (Vec::new(), None);
        for argument in &self.arguments {
            let own = columns.split_off(..1 + usize::from(argument.has_faults)).unwrap_or_default();
            if self.is_document(argument) {
                documents = Some((argument.slot, cast(&own[0].to_array(rows)?, &DataType::Utf8View)?));
            } else if !argument.fixed {
                inputs.push((argument.slot, self.read(argument, own, rows)?.into_iter()));
            } else if is_new {
                evaluator
                    .set_lasting(argument.slot, self.read(argument, own, 1)?.swap_remove(0))
                    .map_err(fail)?;
            }
        }
        let (mut values, mut lengths, mut faults) = (Vec::with_capacity(rows), Vec::new(), Vec::new());
        let only_converts = matches!(&self.arguments[..], [only] if !only.has_faults && !only.fixed && self.prepared.as_variable() == Some(only.slot));
        for row in 0..rows {
            let before = values.len();
            let outcome = if only_converts {
                self.checked(inputs[0].1.next().unwrap_or_default()).map(|value| values.push(value))
            } else {
                inputs
                    .iter_mut()
                    .for_each(|(slot, input)| evaluator.set(*slot, input.next().unwrap_or_default()));
                match &documents {
                    Some((slot, texts)) => {
                        let text = texts.is_valid(row).then(|| texts.as_string_view().value(row));
                        self.add_items(&mut evaluator, *slot, text, &mut values)
                    }
                    None => evaluator
                        .evaluate(&self.prepared)
                        .and_then(|value| self.checked(value))
                        .map(|value| values.push(value)),
                }
            };
            match outcome {
                Ok(()) => {}
                Err(error) if error.0.exception.is_bad_data() => {
                    faults.resize(rows, None);
                    faults[row] = Some(self.context.number(error));
                    values.resize(before + usize::from(documents.is_none()), Value::None);
                }
                Err(error) => return Err(fail(error).into()),
            }
            lengths.extend(documents.is_some().then(|| values.len() - before));
        }
        let values = match documents {
            Some(_) => {
                let nulls = (!faults.is_empty()).then(|| faults.iter().map(Option::is_none).collect());
                encode_lists(&values, lengths, nulls, &self.known.item(), self.layout)
            }
            None => encode(&values, &self.known, self.layout),
        };
        let faults = if faults.is_empty() { Int32Array::new_null(rows) } else { faults.into() };
        let columns = vec![values.map_err(fail)?, Arc::new(faults)];
        evaluator.forget_results();
        self.idle.lock().push(evaluator);
        Ok(Arc::new(StructArray::try_new(outcome_fields(&self.known, self.layout), columns, None)?))
    }

    /// Whether the evaluator can take its texts where they lie, and give the items of each row's list.
    fn is_document(&self, argument: &Argument) -> bool {
        let gives_lists =
            matches!(self.known, Type::List(_)) && matches!(self.layout, Layout::Plan | Layout::Result);
        gives_lists
            && self.prepared.document() == Some(argument.slot)
            && argument.known == Type::Str
            && !argument.fixed
            && !argument.has_faults
    }

    fn add_items(
        &self,
        evaluator: &mut Evaluator,
        slot: Slot,
        text: Option<&str>,
        items: &mut Vec<Value>,
    ) -> weir_comprehension::Result<()> {
        if !text.map_or(Ok(false), |text| evaluator.extract(&self.prepared, text, items))? {
            evaluator.set(slot, text.map(Value::from).unwrap_or_default());
            items.extend(evaluator.evaluate(&self.prepared)?.items()?);
        }
        Ok(())
    }

    fn checked(&self, value: Value) -> weir_comprehension::Result<Value> {
        if self.layout == Layout::SortKey && !value.is_none() {
            value.check_comparable(self.first_key.get_or_init(|| value.clone()), true)?;
        }
        Ok(value)
    }
}

impl ScalarUDFImpl for Evaluate {
    fn name(&self) -> &str {
        &self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::Struct(outcome_fields(&self.known, self.layout)))
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        if call.number_rows == 0 {
            return Ok(ColumnarValue::Array(arrow::array::new_empty_array(call.return_type())));
        }
        // One row may take minutes, and other queries must not wait for it.
        tokio::task::block_in_place(|| self.run(&call.args, call.number_rows)).map(ColumnarValue::Array)
    }
}

impl std::fmt::Debug for Evaluate {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.name)
    }
}

impl PartialEq for Evaluate {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

impl Eq for Evaluate {}

impl Hash for Evaluate {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name.hash(state);
    }
}
