//! A function's body as a WebAssembly module. It can import nothing, so it has no I/O.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BinaryArray, Float64Array, Int64Array, RecordBatch};
use arrow::compute::{CastOptions, cast, cast_with_options};
use arrow::datatypes::{DataType, Float64Type, Int64Type, Schema};
use base64::Engine as _;
use wasmi::{
    CompilationMode, Config, Engine, Instance, Store, StoreLimits, StoreLimitsBuilder, TrapCode, Val, ValType,
};
use weir_comprehension::Host;
use weir_core::{Code, Error, Result, types};

/// About as many instructions, for each call.
const FUEL: u64 = 100_000_000;
const MEMORY_BYTES: usize = 64 << 20;

pub(crate) struct Module {
    module: wasmi::Module,
    export: String,
    pub(super) returns: DataType,
    query: Arc<dyn Host>,
}

fn invalid(detail: impl std::fmt::Display) -> Error {
    Code::InvalidQuery.error(detail)
}

fn failed(error: wasmi::Error) -> Error {
    match error.as_trap_code() {
        Some(TrapCode::OutOfFuel) => Code::TooComplex.error(format!("it did not end within {FUEL} steps")),
        Some(TrapCode::GrowthOperationLimited) => Code::TooLarge.error("it needs more than 64 MB of memory"),
        _ => Code::InvalidValue.error(format!("it failed: {error}")),
    }
}

/// `None` for text and binary, which go as an address and a length.
fn value_type(data_type: &DataType) -> Result<Option<ValType>> {
    Ok(match types::plain(data_type) {
        DataType::Boolean | DataType::Int8 | DataType::Int16 | DataType::Int32 => Some(ValType::I32),
        DataType::Int64 => Some(ValType::I64),
        DataType::Float32 => Some(ValType::F32),
        DataType::Float64 => Some(ValType::F64),
        DataType::Utf8 | DataType::Binary => None,
        other => {
            return Err(Code::Unsupported
                .error(format!("a function in wasm can't take or return a {}", types::sql_name(&other))));
        }
    })
}

struct Run {
    store: Store<StoreLimits>,
    instance: Instance,
}

impl Run {
    fn memory(&self) -> Result<wasmi::Memory> {
        self.instance
            .get_memory(&self.store, "memory")
            .ok_or_else(|| invalid("for text, the module must export its memory"))
    }

    fn send(&mut self, bytes: &[u8]) -> Result<[Val; 2]> {
        let alloc = self
            .instance
            .get_typed_func::<i32, i32>(&self.store, "alloc")
            .map_err(|_| invalid("for text, the module must export alloc(i32) -> i32"))?;
        let address = alloc.call(&mut self.store, bytes.len() as i32).map_err(failed)?;
        self.memory()?
            .write(&mut self.store, address as u32 as usize, bytes)
            .map_err(|_| Code::InvalidValue.error("alloc gave an address outside the memory"))?;
        Ok([Val::I32(address), Val::I32(bytes.len() as i32)])
    }

    /// The address is in the high half, and the length in the low.
    fn receive(&self, place: i64) -> Result<&[u8]> {
        let (address, length) = ((place as u64 >> 32) as usize, place as u32 as usize);
        self.memory()?
            .data(&self.store)
            .get(address..address + length)
            .ok_or_else(|| Code::InvalidValue.error("its result lies outside its memory"))
    }
}

impl Module {
    /// `text` is the text format, or the binary one in base64.
    pub(super) fn new(
        text: &str,
        name: &str,
        parameters: &Schema,
        returns: DataType,
        query: Arc<dyn Host>,
    ) -> Result<Self> {
        let binary =
            base64::engine::general_purpose::STANDARD.decode(text.split_whitespace().collect::<String>());
        let engine =
            Engine::new(Config::default().consume_fuel(true).compilation_mode(CompilationMode::Eager));
        let module =
            wasmi::Module::new(&engine, binary.as_deref().unwrap_or(text.as_bytes())).map_err(|error| {
                invalid(format!("the module of {name} is not valid: {:.300}", error.to_string()))
            })?;
        if let Some(import) = module.imports().next() {
            return Err(invalid(format!(
                "the module imports {}.{}, and may import nothing",
                import.module(),
                import.name()
            )));
        }
        let mut functions: Vec<_> = module
            .exports()
            .filter_map(|export| Some((export.name().to_owned(), export.ty().func()?.clone())))
            .filter(|(name, _)| name != "alloc")
            .collect();
        if functions.len() > 1 {
            functions.retain(|(export, _)| export.eq_ignore_ascii_case(name));
        }
        let (export, signature) =
            functions.pop().ok_or_else(|| invalid(format!("the module exports no function {name}")))?;
        let each = parameters.fields().iter().map(|field| {
            Ok(value_type(field.data_type())?.map_or(vec![ValType::I32; 2], |single| vec![single]))
        });
        let (taken, given) =
            (each.collect::<Result<Vec<_>>>()?.concat(), [value_type(&returns)?.unwrap_or(ValType::I64)]);
        if signature.params() != taken || signature.results() != given {
            return Err(invalid(format!("the export {export} must take {taken:?} and return {given:?}")));
        }
        let module = Self { module, export, returns, query };
        module.start().map(|_| module)
    }

    fn start(&self) -> Result<Run> {
        let limits = StoreLimitsBuilder::new()
            .memory_size(MEMORY_BYTES)
            .memories(1)
            .tables(4)
            .table_elements(100_000)
            .trap_on_grow_failure(true);
        let mut store = Store::new(self.module.engine(), limits.build());
        store.limiter(|limits| limits);
        store.set_fuel(FUEL).map_err(failed)?;
        Ok(Run { instance: Instance::new(&mut store, &self.module, &[]).map_err(failed)?, store })
    }

    /// Each batch gets a new instance. A NULL argument gives NULL.
    pub(super) fn apply(&self, arguments: &RecordBatch) -> Result<ArrayRef> {
        let widen = |column: &ArrayRef| {
            let kind = value_type(column.data_type())?;
            let wide = match kind {
                Some(ValType::I32 | ValType::I64) => DataType::Int64,
                Some(_) => DataType::Float64,
                None => DataType::Binary,
            };
            Ok((kind, cast(column, &wide)?))
        };
        let (columns, mut run) =
            (arguments.columns().iter().map(widen).collect::<Result<Vec<_>>>()?, self.start()?);
        let function =
            run.instance.get_func(&run.store, &self.export).ok_or_else(|| invalid("its export is gone"))?;
        let (kind, mut inputs, mut output) = (value_type(&self.returns)?, Vec::new(), [Val::I32(0)]);
        let (mut integers, mut floats, mut texts, mut text_bytes) = (Vec::new(), Vec::new(), Vec::new(), 0);
        for row in 0..arguments.num_rows() {
            self.query.check().map_err(|_| Code::Cancelled.error("the query was cancelled"))?;
            let is_given = columns.iter().all(|(_, column)| column.is_valid(row));
            if is_given {
                run.store.set_fuel(FUEL).map_err(failed)?;
                inputs.clear();
                for (kind, column) in &columns {
                    match kind {
                        Some(ValType::I32) => {
                            inputs.push(Val::I32(column.as_primitive::<Int64Type>().value(row) as i32))
                        }
                        Some(ValType::I64) => {
                            inputs.push(Val::I64(column.as_primitive::<Int64Type>().value(row)))
                        }
                        Some(ValType::F32) => {
                            inputs.push((column.as_primitive::<Float64Type>().value(row) as f32).into())
                        }
                        Some(_) => inputs.push(column.as_primitive::<Float64Type>().value(row).into()),
                        None => inputs.extend(run.send(column.as_binary::<i32>().value(row))?),
                    }
                }
                function.call(&mut run.store, &inputs, &mut output).map_err(failed)?;
            }
            let result = Some(&output[0]).filter(|_| is_given);
            match kind {
                Some(ValType::I32 | ValType::I64) => {
                    integers.push(result.and_then(|value| value.i64().or(value.i32().map(i64::from))))
                }
                Some(_) => floats.push(result.and_then(|value| {
                    value.f64().map(f64::from).or(value.f32().map(|single| f32::from(single).into()))
                })),
                None => {
                    let text = result.and_then(Val::i64).map(|place| run.receive(place)).transpose()?;
                    text_bytes += text.map_or(0, <[u8]>::len);
                    if text_bytes > 4 * MEMORY_BYTES {
                        return Err(Code::TooLarge.error("its results for one batch of rows are over 256 MB"));
                    }
                    texts.push(text.map(Vec::from));
                }
            }
        }
        let wide: ArrayRef = match kind {
            Some(ValType::I32 | ValType::I64) => Arc::new(Int64Array::from(integers)),
            Some(_) => Arc::new(Float64Array::from(floats)),
            None => Arc::new(BinaryArray::from_iter(texts)),
        };
        let strict = CastOptions { safe: false, ..CastOptions::default() };
        Ok(cast_with_options(
            &cast_with_options(&wide, &types::plain(&self.returns), &strict)?,
            &self.returns,
            &strict,
        )?)
    }
}
