//! A user's aggregate. `partial` makes a state of each row, `combine` makes one of two, and `final` makes the result.

use arrow::array::{Array, ArrayRef};
use arrow::compute::{concat, filter, is_not_null};
use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::{Result, ScalarValue, not_impl_err};
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::{Accumulator, AggregateUDFImpl, ScalarUDFImpl, Signature, Volatility};

use super::Scalar;

/// So many states wait, so that `combine` runs on arrays also where each group gets few rows at a time.
const WAITING_STATES: usize = 256;

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct Aggregate {
    pub(crate) partial: Scalar,
    combine: Scalar,
    pub(crate) last: Scalar,
    signature: Signature,
}

impl Aggregate {
    pub(super) fn new(partial: Scalar, combine: Scalar, last: Scalar) -> Self {
        Self { partial, combine, last, signature: Signature::user_defined(Volatility::Immutable) }
    }

    fn start(&self) -> Total {
        Total { steps: self.clone(), states: Vec::new(), count: 0 }
    }

    /// Of all the rows.
    pub(crate) fn apply(&self, arguments: &[ArrayRef]) -> weir_core::Result<ArrayRef> {
        let mut total = self.start();
        total.update_batch(arguments)?;
        Ok(total.evaluate()?.to_array()?)
    }
}

#[derive(Debug)]
struct Total {
    steps: Aggregate,
    states: Vec<ArrayRef>,
    count: usize,
}

impl Total {
    /// Combines one half with the other until at most one state is left. NULL is no state.
    fn reduce(&mut self) -> Result<Option<ArrayRef>> {
        let mut parts = std::mem::take(&mut self.states);
        while !parts.is_empty() {
            let all = concat(&parts.iter().map(AsRef::as_ref).collect::<Vec<_>>())?;
            let all = filter(&all, &is_not_null(&all)?)?;
            let half = all.len() / 2;
            if half == 0 {
                self.states.extend((!all.is_empty()).then_some(all));
                break;
            }
            parts = vec![
                self.steps.combine.apply(&[all.slice(0, half), all.slice(half, half)], half)?,
                all.slice(2 * half, all.len() % 2),
            ];
        }
        self.count = self.states.len();
        Ok(self.states.first().cloned())
    }
}

impl Accumulator for Total {
    fn update_batch(&mut self, arguments: &[ArrayRef]) -> Result<()> {
        self.merge_batch(&[self
            .steps
            .partial
            .apply(arguments, arguments.first().map_or(0, |first| first.len()))?])
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        self.count += states[0].len();
        self.states.push(states[0].clone());
        if self.count < WAITING_STATES && self.states.len() < 16 { Ok(()) } else { self.reduce().map(drop) }
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        let none = ScalarValue::try_new_null(&self.steps.partial.returns());
        Ok(vec![self.reduce()?.map_or(none, |state| ScalarValue::try_from_array(&state, 0))?])
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        match self.reduce()? {
            Some(state) => ScalarValue::try_from_array(&self.steps.last.apply(&[state], 1)?, 0),
            None => ScalarValue::try_new_null(&self.steps.last.returns()),
        }
    }

    fn size(&self) -> usize {
        size_of_val(self)
            + self
                .states
                .iter()
                .map(|states| states.to_data().get_slice_memory_size().unwrap_or(0) + 128)
                .sum::<usize>()
    }
}

impl AggregateUDFImpl for Aggregate {
    fn name(&self) -> &str {
        &self.partial.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn coerce_types(&self, arguments: &[DataType]) -> Result<Vec<DataType>> {
        self.partial.coerce_types(arguments)
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(self.last.returns())
    }

    fn state_fields(&self, call: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        Ok(vec![Field::new(format!("{}[state]", call.name), self.partial.returns(), true).into()])
    }

    fn accumulator(&self, call: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        if call.is_distinct || !call.order_bys.is_empty() {
            return not_impl_err!("{} takes no DISTINCT or ORDER BY here", self.partial.name);
        }
        Ok(Box::new(self.start()))
    }
}
