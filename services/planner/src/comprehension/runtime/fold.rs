//! `sum`, `min` and `max` of dynamic values, as aggregates that build no list.

use std::cmp::Ordering;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int32Array, StructArray};
use arrow::datatypes::{DataType, Int32Type};
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::function::AccumulatorArgs;
use datafusion::logical_expr::{Accumulator, AggregateUDF, AggregateUDFImpl, Signature, Volatility};
use weir_comprehension::{Type, Value};

use super::decode::decode;
use super::evaluate::outcome_fields;
use super::{Context, Layout, encode};

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct Fold {
    /// Which value wins. `None` adds them up.
    best: Option<Ordering>,
    offset: usize,
    context: Arc<Context>,
    signature: Signature,
}

impl Fold {
    pub(crate) fn function(best: Option<Ordering>, offset: usize, context: Arc<Context>) -> AggregateUDF {
        Self { best, offset, context, signature: Signature::any(1, Volatility::Immutable) }.into()
    }
}

impl AggregateUDFImpl for Fold {
    fn name(&self) -> &str {
        match self.best {
            None => "dynamic_sum",
            Some(Ordering::Less) => "dynamic_min",
            Some(_) => "dynamic_max",
        }
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::Struct(outcome_fields(&Type::Any, Layout::Plan)))
    }

    fn accumulator(&self, _: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        Ok(Box::new(Folded { fold: self.clone(), value: Value::None, fault: None }))
    }
}

#[derive(Debug)]
struct Folded {
    fold: Fold,
    value: Value,
    fault: Option<i32>,
}

impl Folded {
    fn add(&mut self, item: Value) -> weir_comprehension::Result<()> {
        match self.fold.best {
            None => {
                self.value = if self.value.is_none() { &Value::Int(0) } else { &self.value }.plus(&item)?
            }
            Some(wanted) if self.value.is_none() || item.beats(&self.value, wanted)? => self.value = item,
            Some(_) => {}
        }
        Ok(())
    }
}

impl Accumulator for Folded {
    fn update_batch(&mut self, columns: &[ArrayRef]) -> Result<()> {
        let items = decode(&columns[0], &Type::Any).map_err(|error| self.fold.context.convert(error))?;
        if let Err(error) =
            items.into_iter().filter(|item| !item.is_none()).try_for_each(|item| self.add(item))
        {
            self.fault.get_or_insert_with(|| self.fold.context.number(error.at(self.fold.offset)));
        }
        Ok(())
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        let outcomes = states[0].as_struct().columns();
        self.fault = self.fault.or_else(|| outcomes[1].as_primitive::<Int32Type>().iter().flatten().next());
        self.update_batch(outcomes)
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let value = encode(std::slice::from_ref(&self.value), &Type::Any, Layout::Plan)
            .map_err(|error| self.fold.context.convert(error))?;
        let columns = vec![value, Arc::new(Int32Array::from(vec![self.fault]))];
        Ok(ScalarValue::Struct(
            StructArray::try_new(outcome_fields(&Type::Any, Layout::Plan), columns, None)?.into(),
        ))
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        self.evaluate().map(|outcome| vec![outcome])
    }

    fn size(&self) -> usize {
        size_of::<Self>() + self.value.weight()
    }
}
