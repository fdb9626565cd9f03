//! No text makes the parser or the evaluator panic, and a value has the type that was inferred for it.
#![no_main]

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use weir_comprehension::syntax::Printer;
use weir_comprehension::{Evaluator, Exception, Host, Inference, Prepared, Result, Type, Value};

#[derive(Default)]
struct Small {
    checks: AtomicUsize,
}

impl Host for Small {
    fn reserve(&self, _: usize) -> Result<()> {
        Err(Exception::OutOfMemory.error(""))
    }

    fn release(&self, _: usize) {}

    fn check(&self) -> Result<()> {
        if self.checks.fetch_add(1, Relaxed) > 4 { Err(Exception::Cancelled.error("")) } else { Ok(()) }
    }

    fn now(&self) -> chrono::NaiveDateTime {
        Default::default()
    }

    fn has_sql_nulls(&self) -> bool {
        false
    }
}

fn fits(value: &Value, known: &Type) -> bool {
    match (value, known) {
        (Value::None, _) | (_, Type::Any) | (Value::Int(_), Type::Float | Type::Decimal(_)) => true,
        (Value::Decimal(_), Type::Float) | (Value::Range(_), Type::List(_)) => true,
        (Value::Decimal(number), Type::Decimal(scale)) => number.scale() <= *scale,
        (Value::DateTime(..), Type::DateTime(_)) => true,
        (Value::List(_), Type::List(item)) | (Value::Set(_), Type::Set(item)) => {
            value.items().is_ok_and(|mut items| items.all(|value| fits(&value, item)))
        }
        (Value::Tuple(items, names), Type::Tuple(fields, expected)) => {
            names == expected && items.len() == fields.len() && items.iter().zip(fields).all(|(a, b)| fits(a, b))
        }
        (Value::Dict(entries), Type::Dict(fields, _)) => {
            entries.len() == fields.len() && entries.values().zip(fields).all(|(a, b)| fits(a, b))
        }
        _ => Type::of(value) == *known,
    }
}

libfuzzer_sys::fuzz_target!(|text: &str| {
    let Ok(program) = weir_comprehension::parse(text, &[]) else { return };
    Printer(&program.names).expression(&program.body);
    let known = Inference(vec![Type::Any; program.names.len()]).of(&program.body);
    let prepared = Prepared::new(program.body, program.names.len(), None);
    if let Ok(value) = Evaluator::new(&prepared, Arc::new(Small::default())).evaluate(&prepared) {
        assert!(fits(&value, &known), "{value} is no {known:?}");
        let mut packed = Vec::new();
        if value.pack(&mut packed).is_ok() {
            assert_eq!(Value::unpack(&packed), Some(value));
        }
    }
});
