//! Static types. Each one also allows None.

use crate::value::{Names, Str, Value};

#[derive(Debug, Clone, PartialEq, Default)]
pub enum Type {
    /// Known only when the query runs.
    #[default]
    Any,
    /// `Any`, held as JSON text.
    Json,
    None,
    Bool,
    Int,
    Float,
    /// With its scale.
    Decimal(u8),
    Str,
    Bytes,
    Date,
    /// With whether it is an instant.
    DateTime(bool),
    Time,
    Delta,
    List(Box<Type>),
    Set(Box<Type>),
    Tuple(Vec<Type>, Option<Names>),
    /// A dict that always has these keys.
    Dict(Vec<Type>, Names),
}

/// A wider record is kept dynamic: it is data that happens to be keyed.
const MAX_FIELDS: usize = 1000;

impl Type {
    pub fn list(item: Self) -> Self {
        Self::List(Box::new(item))
    }

    pub fn tuple(fields: Vec<Self>, names: Option<Names>) -> Self {
        let unnamed = names.as_ref().is_some_and(|names| names.iter().any(|name| name.is_empty()));
        if (1..=MAX_FIELDS).contains(&fields.len()) && !unnamed {
            Self::Tuple(fields, names)
        } else {
            Self::Any
        }
    }

    pub fn dict(fields: Vec<Self>, keys: Vec<Str>) -> Self {
        let distinct =
            keys.iter().filter(|key| !key.is_empty()).collect::<std::collections::HashSet<_>>().len();
        let fits = distinct == keys.len() && (1..=MAX_FIELDS).contains(&distinct);
        if fits { Self::Dict(fields, Names::of_tuple(keys)) } else { Self::Any }
    }

    /// The narrowest type that gives the value back unchanged.
    pub fn of(value: &Value) -> Self {
        match value {
            Value::None => Self::None,
            Value::Bool(_) => Self::Bool,
            Value::Int(_) => Self::Int,
            Value::Float(_) => Self::Float,
            Value::Decimal(number) => Self::Decimal(number.scale()),
            Value::Str(_) => Self::Str,
            Value::Bytes(_) => Self::Bytes,
            Value::Date(_) => Self::Date,
            Value::DateTime(_, utc) => Self::DateTime(*utc),
            Value::Time(_) => Self::Time,
            Value::Delta(_) => Self::Delta,
            Value::Range(_) => Self::list(Self::Int),
            Value::List(items) => Self::list(Self::of_all(items.iter())),
            Value::Set(items) => Self::Set(Box::new(Self::of_all(items.iter()))),
            Value::Tuple(items, names) => Self::tuple(items.iter().map(Self::of).collect(), names.clone()),
            Value::Dict(entries) => {
                let keys = entries
                    .keys()
                    .map(|key| if let Value::Str(key) = key { Some(key.clone()) } else { None });
                let keys = keys.collect::<Option<_>>().filter(|_| entries.len() <= MAX_FIELDS);
                keys.map_or(Self::Any, |keys| Self::dict(entries.values().map(Self::of).collect(), keys))
            }
            _ => Self::Any,
        }
    }

    pub fn of_all<'a>(values: impl Iterator<Item = &'a Value>) -> Self {
        values.fold(
            Self::None,
            |known, value| if known.is_dynamic() { known } else { known.merge(Self::of(value), false) },
        )
    }

    pub fn is_dynamic(&self) -> bool {
        matches!(self, Self::Any | Self::Json)
    }

    pub fn is_number(&self) -> bool {
        matches!(self, Self::Int | Self::Float | Self::Decimal(_))
    }

    pub fn is_scalar(&self) -> bool {
        !self.is_dynamic() && self.parts().is_empty()
    }

    pub fn parts(&self) -> &[Self] {
        match self {
            Self::List(item) | Self::Set(item) => std::slice::from_ref(item),
            Self::Tuple(fields, _) | Self::Dict(fields, _) => fields,
            _ => &[],
        }
    }

    pub fn names(&self) -> Option<&Names> {
        if let Self::Tuple(_, Some(names)) | Self::Dict(_, names) = self { Some(names) } else { None }
    }

    pub fn field(&self, name: &str) -> Option<&Self> {
        self.parts().get(self.names()?.position(name)?)
    }

    /// What a `for` over it gives.
    pub fn item(&self) -> Self {
        match self {
            Self::List(item) | Self::Set(item) => item.as_ref().clone(),
            Self::Str | Self::Dict(..) => Self::Str,
            Self::Tuple(fields, _) => {
                fields.iter().fold(Self::None, |known, field| known.merge(field.clone(), false))
            }
            Self::None => Self::None,
            _ => Self::Any,
        }
    }

    /// The type of a column that holds values of both. An integer among other numbers becomes one of them.
    pub fn or(self, other: Self) -> Self {
        self.merge(other, true)
    }

    fn merge(self, other: Self, widens: bool) -> Self {
        let each =
            |a: Vec<Self>, b: Vec<Self>| a.into_iter().zip(b).map(|(a, b)| a.merge(b, widens)).collect();
        match (self, other) {
            (Self::None, known) | (known, Self::None) => known,
            (Self::List(a), Self::List(b)) => Self::list(a.merge(*b, widens)),
            (Self::Set(a), Self::Set(b)) => Self::Set(Box::new(a.merge(*b, widens))),
            (Self::Tuple(a, names), Self::Tuple(b, others)) if a.len() == b.len() && names == others => {
                Self::Tuple(each(a, b), names)
            }
            (Self::Dict(a, keys), Self::Dict(b, others)) if keys == others => Self::Dict(each(a, b), keys),
            (a, b) if a == b => a,
            (Self::Decimal(a), Self::Decimal(b)) if widens => Self::Decimal(a.max(b)),
            (Self::Int, number) | (number, Self::Int) if widens && number.is_number() => number,
            (a, b) if widens && a.is_number() && b.is_number() => Self::Float,
            _ => Self::Any,
        }
    }

    /// With `Any` wherever it has `Json`.
    pub fn parsed(mut self) -> Self {
        match &mut self {
            Self::Json => return Self::Any,
            Self::List(item) | Self::Set(item) => **item = std::mem::take(&mut **item).parsed(),
            Self::Tuple(fields, _) | Self::Dict(fields, _) => {
                fields.iter_mut().for_each(|field| *field = std::mem::take(field).parsed());
            }
            _ => {}
        }
        self
    }

    /// How many types it is made of.
    pub fn size(&self) -> usize {
        1 + self.parts().iter().map(Self::size).sum::<usize>()
    }

    pub fn depth(&self) -> usize {
        1 + self.parts().iter().map(Self::depth).max().unwrap_or(0)
    }
}
