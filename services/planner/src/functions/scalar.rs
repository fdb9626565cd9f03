//! A user's function or a model, as a function of the plan.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions, StructArray};
use arrow::datatypes::{DataType, Fields, SchemaRef};
use datafusion::common::plan_err;
use datafusion::logical_expr::simplify::{ExprSimplifyResult, SimplifyContext};
use datafusion::logical_expr::{
    ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDFImpl, Signature, Volatility,
};
use serde::{Deserialize, Serialize};
use weir_core::ml::{Predictor, as_input};
use weir_core::{Result, types};
use weir_engine::cast_losslessly;

use super::formula::Formula;
use super::wasm::Module;

pub(crate) enum Body {
    Formula(Formula),
    Wasm(Module),
    /// With the outputs to give. Several come as a struct.
    Model(Arc<dyn Predictor>, Fields),
}

/// Where another process finds it.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) enum Origin {
    Function,
    Model { name: String, version: i64, with_probabilities: bool },
}

#[derive(Clone)]
pub(crate) struct Scalar {
    pub(crate) name: String,
    pub(crate) origin: Origin,
    pub(crate) parameters: SchemaRef,
    pub(crate) body: Arc<Body>,
    signature: Signature,
}

impl Scalar {
    pub(crate) fn new(name: &str, origin: Origin, parameters: SchemaRef, body: Body) -> Self {
        // What takes long counts as volatile, so that the optimiser does not repeat it.
        let is_plain = matches!(&body, Body::Formula(formula) if !formula.is_volatile);
        let volatility = if is_plain { Volatility::Immutable } else { Volatility::Volatile };
        let signature = if parameters.fields().is_empty() {
            Signature::nullary(volatility)
        } else {
            Signature::user_defined(volatility)
        };
        Self { name: name.into(), origin, parameters, body: body.into(), signature }
    }

    pub(crate) fn returns(&self) -> DataType {
        match self.body.as_ref() {
            Body::Formula(formula) => formula.returns.clone(),
            Body::Wasm(module) => module.returns.clone(),
            Body::Model(_, outputs) if outputs.len() == 1 => outputs[0].data_type().clone(),
            Body::Model(_, outputs) => DataType::Struct(outputs.clone()),
        }
    }

    pub(super) fn weight(&self) -> usize {
        if let Body::Formula(formula) = self.body.as_ref() { formula.weight } else { 0 }
    }

    pub(crate) fn apply(&self, arguments: &[ArrayRef], rows: usize) -> Result<ArrayRef> {
        let convert = |(argument, field): (&ArrayRef, &arrow::datatypes::FieldRef)| match self.body.as_ref() {
            Body::Model(..) => as_input(field.name(), argument, field.data_type()),
            _ => cast_losslessly(argument, field, 0),
        };
        let run = || {
            let columns =
                arguments.iter().zip(self.parameters.fields()).map(convert).collect::<Result<_>>()?;
            let batch = RecordBatch::try_new_with_options(
                self.parameters.clone(),
                columns,
                &RecordBatchOptions::new().with_row_count(Some(rows)),
            )?;
            match self.body.as_ref() {
                _ if rows == 0 => Ok(arrow::array::new_empty_array(&self.returns())),
                Body::Formula(formula) => formula.apply(&batch),
                Body::Wasm(module) => tokio::task::block_in_place(|| module.apply(&batch)),
                Body::Model(model, outputs) if outputs.len() == 1 => {
                    Ok(model.predict(&batch, false)?.remove_column(0))
                }
                Body::Model(model, outputs) => Ok(Arc::new(StructArray::try_new(
                    outputs.clone(),
                    model.predict(&batch, true)?.columns().to_vec(),
                    None,
                )?) as _),
            }
        };
        run().map_err(|error| error.within(&self.name))
    }
}

/// A cast that could cut a value off is not made in silence.
fn takes(parameter: &DataType, argument: &DataType) -> bool {
    let is_whole =
        argument.is_integer() || types::decimal_digits(argument).is_some_and(|(_, scale)| scale == 0);
    match types::plain(parameter) {
        _ if argument.is_null() => true,
        parameter if parameter.is_integer() => is_whole,
        parameter if parameter.is_numeric() => argument.is_numeric(),
        parameter if parameter.is_temporal() => argument.is_temporal() || argument.is_string(),
        parameter if parameter.is_nested() => argument.is_nested(),
        parameter => parameter == types::plain(argument),
    }
}

impl ScalarUDFImpl for Scalar {
    fn name(&self) -> &str {
        &self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn coerce_types(&self, arguments: &[DataType]) -> datafusion::common::Result<Vec<DataType>> {
        let wanted: Vec<_> = self.parameters.fields().iter().map(|field| field.data_type().clone()).collect();
        match self.body.as_ref() {
            Body::Model(..) if wanted.len() == arguments.len() => Ok(arguments.to_vec()),
            _ if wanted.len() == arguments.len()
                && wanted.iter().zip(arguments).all(|(wanted, given)| takes(wanted, given)) =>
            {
                Ok(wanted)
            }
            _ => plan_err!(
                "{} takes ({})",
                self.name,
                wanted.iter().map(types::sql_name).collect::<Vec<_>>().join(", ")
            ),
        }
    }

    fn return_type(&self, _: &[DataType]) -> datafusion::common::Result<DataType> {
        Ok(self.returns())
    }

    /// Inlined, it costs what its body does, and can be pushed to a source.
    fn simplify(
        &self,
        arguments: Vec<Expr>,
        _: &SimplifyContext,
    ) -> datafusion::common::Result<ExprSimplifyResult> {
        let inlined = if let Body::Formula(formula) = self.body.as_ref() {
            formula.inlined(&self.parameters, &arguments)?
        } else {
            None
        };
        Ok(inlined.map_or(ExprSimplifyResult::Original(arguments), ExprSimplifyResult::Simplified))
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> datafusion::common::Result<ColumnarValue> {
        let arguments = call
            .args
            .iter()
            .map(|argument| argument.to_array(call.number_rows))
            .collect::<Result<Vec<_>, _>>()?;
        Ok(ColumnarValue::Array(self.apply(&arguments, call.number_rows)?))
    }
}

impl std::fmt::Debug for Scalar {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.name)
    }
}

impl PartialEq for Scalar {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.body, &other.body)
    }
}

impl Eq for Scalar {}

impl Hash for Scalar {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name.hash(state);
    }
}
