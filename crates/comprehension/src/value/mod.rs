//! Dynamic values. None ever changes, so they are shared freely.

mod access;
mod arithmetic;
mod compare;
mod decimal;
mod format;
mod json;
mod key;
mod packed;
mod read_json;
mod text;
mod xml;

use std::ops::Deref;
use std::sync::Arc;

use chrono::{NaiveDate, NaiveDateTime, NaiveTime};

pub use self::access::Range;
pub(crate) use self::arithmetic::{binary, negate};
pub use self::arithmetic::{floor_divide, floor_modulo};
pub use self::compare::parse_moment;
pub use self::decimal::Decimal;
pub(crate) use self::format::{format, interpolate, strftime};
pub(crate) use self::json::Style;
pub use self::read_json::Demand;
pub(crate) use self::read_json::{Pick, descendants, pick};
pub use self::xml::Element;
use crate::Error;
use crate::eval::Closure;
use crate::library::Builtin;

pub type Str = ecow::EcoString;
pub type Dict = indexmap::IndexMap<Value, Value, foldhash::fast::RandomState>;
pub type Set = indexmap::IndexSet<Value, foldhash::fast::RandomState>;

/// How deep values nest, and so how deep whatever walks one recurses.
pub(crate) const MAX_DEPTH: usize = 200;

#[derive(Debug, Clone, Default)]
pub enum Value {
    #[default]
    None,
    Bool(bool),
    Int(i64),
    Float(f64),
    Decimal(Decimal),
    Str(Str),
    Bytes(Arc<[u8]>),
    Date(NaiveDate),
    /// With whether it is an instant, in UTC.
    DateTime(NaiveDateTime, bool),
    Time(NaiveTime),
    /// Microseconds.
    Delta(i64),
    List(Arc<Measured<Vec<Value>>>),
    Tuple(Arc<Measured<Vec<Value>>>, Option<Names>),
    Dict(Arc<Measured<Dict>>),
    Set(Arc<Measured<Set>>),
    Range(Arc<Range>),
    Element(Arc<Measured<Element>>),
    Function(Function),
    /// An argument that was left out.
    Absent,
    /// A variable whose value the plan could not compute. Reading it raises this.
    Failed(Arc<Error>),
}

#[derive(Debug, Clone)]
pub enum Function {
    Builtin(&'static Builtin),
    Closure(Arc<Measured<Closure>>),
    External(Arc<dyn External>),
}

/// A function that the host provides.
pub trait External: std::any::Any + std::fmt::Debug + Send + Sync {
    fn name(&self) -> &str;

    fn parameters(&self) -> &[Str];

    /// Whether one argument may be a row or a dict that has all of the parameters.
    fn takes_row(&self) -> bool;

    fn result(&self) -> crate::Type;

    /// With an argument for each parameter.
    fn call(&self, args: &[Value]) -> crate::Result<Value>;
}

/// A container that knows its whole size. A part that it holds twice counts twice, so the size also bounds the work
/// of comparing or writing it.
#[derive(Debug)]
pub struct Measured<T> {
    content: T,
    weight: usize,
    depth: usize,
}

impl<T> Deref for Measured<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.content
    }
}

impl<T> Measured<T> {
    pub(crate) fn new(content: T, measure: impl FnOnce(&T, &mut dyn FnMut(&Value))) -> Arc<Self> {
        let (mut weight, mut depth) = (size_of::<Self>(), 0);
        measure(&content, &mut |part| {
            let (part_weight, part_depth) = part.measures();
            (weight, depth) = (weight.saturating_add(part_weight), depth.max(part_depth));
        });
        Arc::new(Self { content, weight, depth: depth + 1 })
    }
}

/// The names of a tuple's fields.
#[derive(Debug, Clone, PartialEq)]
pub struct Names(Arc<(Vec<Str>, bool)>);

impl Names {
    pub fn of_tuple(names: Vec<Str>) -> Self {
        Self(Arc::new((names, false)))
    }

    pub fn of_row(names: Vec<Str>) -> Self {
        Self(Arc::new((names, true)))
    }

    /// A table's row or struct. It may stand for a JSON object, where a missing key has become NULL.
    pub fn is_row(&self) -> bool {
        self.0.1
    }

    /// A row's column is also found in another letter case, if only one fits.
    pub fn position(&self, name: &str) -> Option<usize> {
        self.iter().position(|known| known == name).or_else(|| {
            let mut near =
                (0..self.len()).filter(|index| self.is_row() && self[*index].eq_ignore_ascii_case(name));
            near.next().filter(|_| near.next().is_none())
        })
    }
}

impl Deref for Names {
    type Target = [Str];

    fn deref(&self) -> &[Str] {
        &self.0.0
    }
}

fn sequence(items: Vec<Value>) -> Arc<Measured<Vec<Value>>> {
    Measured::new(items, |items, add| items.iter().for_each(add))
}

impl Value {
    pub fn tuple(items: Vec<Self>, names: Option<Names>) -> Self {
        Self::Tuple(sequence(items), names)
    }

    pub fn type_name(&self) -> &'static str {
        match self {
            Self::None | Self::Absent | Self::Failed(_) => "NoneType",
            Self::Bool(_) => "bool",
            Self::Int(_) => "int",
            Self::Float(_) => "float",
            Self::Decimal(_) => "Decimal",
            Self::Str(_) => "str",
            Self::Bytes(_) => "bytes",
            Self::Date(_) => "date",
            Self::DateTime(..) => "datetime",
            Self::Time(_) => "time",
            Self::Delta(_) => "timedelta",
            Self::List(_) => "list",
            Self::Tuple(_, Some(names)) if names.is_row() => "row",
            Self::Tuple(..) => "tuple",
            Self::Dict(_) => "dict",
            Self::Set(_) => "set",
            Self::Range(_) => "range",
            Self::Element(_) => "Element",
            Self::Function(_) => "function",
        }
    }

    pub fn is_none(&self) -> bool {
        matches!(self, Self::None)
    }

    pub fn is_true(&self) -> bool {
        match self {
            Self::None => false,
            Self::Bool(value) => *value,
            Self::Int(value) | Self::Delta(value) => *value != 0,
            Self::Float(value) => *value != 0.0,
            Self::Decimal(value) => value.unscaled() != 0,
            Self::Str(text) => !text.is_empty(),
            Self::Element(_) => true,
            other => other.length() != Some(0),
        }
    }

    /// About how many bytes it takes.
    #[inline]
    pub fn weight(&self) -> usize {
        self.measures().0
    }

    /// Its weight and its depth.
    #[inline]
    pub(crate) fn measures(&self) -> (usize, usize) {
        let (weight, depth) = match self {
            Self::Str(text) => (text.len(), 0),
            Self::Bytes(bytes) => (bytes.len(), 0),
            Self::List(items) | Self::Tuple(items, _) => (items.weight, items.depth),
            Self::Dict(entries) => (entries.weight, entries.depth),
            Self::Set(items) => (items.weight, items.depth),
            Self::Element(element) => (element.weight, element.depth),
            Self::Function(Function::Closure(closure)) => (closure.weight, closure.depth),
            _ => (0, 0),
        };
        (weight.saturating_add(size_of::<Self>()), depth)
    }
}

macro_rules! conversions {
    ($($from:ty => $convert:expr,)*) => {$(
        impl From<$from> for Value {
            fn from(value: $from) -> Self {
                $convert(value)
            }
        }
    )*};
}

conversions! {
    bool => Self::Bool,
    i64 => Self::Int,
    usize => |count| Self::Int(count as i64),
    f64 => Self::Float,
    Decimal => Self::Decimal,
    Str => Self::Str,
    &str => |text: &str| Self::Str(text.into()),
    String => |text: String| Self::Str(text.into()),
    Vec<Value> => |items| Self::List(sequence(items)),
    Set => |items| Self::Set(Measured::new(items, |items: &Set, add| items.iter().for_each(add))),
    Dict => |entries| Self::Dict(Measured::new(entries, |entries: &Dict, add| entries.keys().chain(entries.values()).for_each(add))),
    &'static Builtin => |builtin| Self::Function(Function::Builtin(builtin)),
}

impl<T: Into<Value>> From<Option<T>> for Value {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::None, Into::into)
    }
}

impl FromIterator<Value> for Value {
    fn from_iter<I: IntoIterator<Item = Value>>(items: I) -> Self {
        Vec::from_iter(items).into()
    }
}
