//! The built-in functions and methods. Each module has a table of them.

mod collections;
mod dates;
mod numbers;
mod objects;
mod patterns;
mod strings;

use std::collections::BTreeMap;
use std::sync::LazyLock;

pub use self::patterns::compile_pattern;
use crate::error::raise;
use crate::value::Str;
use crate::{Evaluator, Result, Type, Value};

type Run = fn(&mut Evaluator, Args) -> Result<Value>;
type Returns = fn(&[Type]) -> Type;
/// A signature as Python writes it. `x?` is optional, `*x` takes a list of the rest, and `**x` a dict of names.
/// A method's name starts with its type, and its first parameter is its owner.
type Entry = (&'static str, Returns, Run);

#[derive(Debug)]
pub struct Builtin {
    pub name: &'static str,
    parameters: Vec<&'static str>,
    required: usize,
    gathers: bool,
    returns: Returns,
    run: Run,
}

static ALL: LazyLock<BTreeMap<&str, Builtin>> = LazyLock::new(|| {
    let tables = [collections::ALL, dates::ALL, numbers::ALL, objects::ALL, patterns::ALL, strings::ALL];
    let builtin = |&(signature, returns, run): &Entry| {
        let (name, list) = signature.trim_end_matches(')').split_once('(').unwrap_or_default();
        let parameters: Vec<_> = list.split(", ").filter(|parameter| !parameter.is_empty()).collect();
        let required = parameters.iter().filter(|parameter| !parameter.contains(['?', '*'])).count();
        (name, Builtin { name, parameters, required, gathers: list.contains('*'), returns, run })
    };
    tables.into_iter().flatten().map(builtin).collect()
});

/// The modules whose functions are also known by their bare names.
const MODULES: [&str; 6] = ["math", "statistics", "decimal", "collections", "datetime", "itertools"];

pub(crate) fn is_module(name: &str) -> bool {
    MODULES.contains(&name) || ["json", "re", "date", "str", "dict"].contains(&name)
}

/// What a dotted name means, if it is built in.
pub(crate) fn global(name: &str, called: bool) -> Option<Value> {
    let unqualified = name.split_once('.').filter(|(module, _)| MODULES[2..].contains(module));
    let qualified = || MODULES.iter().find_map(|module| Builtin::named(&format!("{module}.{name}")));
    let builtin = unqualified.and_then(|(_, rest)| Builtin::named(rest)).or_else(|| Builtin::named(name));
    Some(match name {
        "math.pi" => std::f64::consts::PI.into(),
        "math.e" => std::f64::consts::E.into(),
        "math.tau" => std::f64::consts::TAU.into(),
        "math.inf" => f64::INFINITY.into(),
        "math.nan" => f64::NAN.into(),
        "re.I" | "re.IGNORECASE" => Value::Int(2),
        "re.M" | "re.MULTILINE" => Value::Int(8),
        "re.S" | "re.DOTALL" => Value::Int(16),
        "timezone.utc" | "datetime.timezone.utc" | "datetime.UTC" => "UTC".into(),
        _ => builtin.or_else(|| called.then(qualified).flatten())?.into(),
    })
}

pub(crate) fn names() -> impl Iterator<Item = Str> {
    ALL.keys().map(|name| Str::from(*name))
}

impl Builtin {
    pub fn named(name: &str) -> Option<&'static Self> {
        ALL.get(name)
    }

    fn method_name(&self) -> Option<(&'static str, &'static str)> {
        self.name.split_once('.').filter(|_| self.parameters.first() == Some(&"self"))
    }

    pub(crate) fn methods(name: &str) -> Vec<&'static Self> {
        ALL.values()
            .filter(|builtin| builtin.method_name().is_some_and(|(_, method)| method == name))
            .collect()
    }

    pub(crate) fn method_names(owner: &Value) -> Vec<Str> {
        let own = ALL.values().filter(|builtin| builtin.is_method_of(owner));
        own.filter_map(|builtin| Some(builtin.method_name()?.1.into())).collect()
    }

    pub(crate) fn is_method_of(&self, owner: &Value) -> bool {
        let is_of = |name: &str| self.name.strip_prefix(name).is_some_and(|rest| rest.starts_with('.'));
        is_of(owner.type_name())
            || match owner {
                Value::Tuple(_, names) => is_of("list") || (names.is_some() && is_of("dict")),
                Value::Range(_) => is_of("list"),
                Value::DateTime(..) => is_of("date"),
                _ => false,
            }
    }

    /// Whether its result depends on when it is called.
    pub fn reads_the_clock(&self) -> bool {
        self.name.ends_with("now") || self.name.ends_with("today")
    }

    pub(crate) fn result(&self, args: &[Type], keywords: &[Str]) -> Type {
        let positional = &args[..args.len() - keywords.len()];
        let changes_type = keywords
            .iter()
            .any(|name| ["default", "start", "ndigits", "tz", "tzinfo"].contains(&name.as_str()));
        if changes_type || positional.len() < self.required { Type::Any } else { (self.returns)(positional) }
    }

    pub(crate) fn call(&self, evaluator: &mut Evaluator, args: &[Value], keywords: &[Str]) -> Result<Value> {
        if keywords.is_empty()
            && !self.gathers
            && (self.required..=self.parameters.len()).contains(&args.len())
        {
            return (self.run)(evaluator, Args { values: args, of: self });
        }
        let (mut positional, named) = args.split_at(args.len() - keywords.len());
        let mut named: Vec<_> = keywords.iter().zip(named).collect();
        let mut bind = |parameter: &&str| match parameter.bytes().take_while(|star| *star == b'*').count() {
            1 => std::mem::take(&mut positional).iter().cloned().collect(),
            2 => named
                .drain(..)
                .map(|(name, value)| (name.clone().into(), value.clone()))
                .collect::<crate::value::Dict>()
                .into(),
            _ => {
                let mut by_name =
                    || named.extract_if(.., |(name, _)| *name == parameter.trim_end_matches('?')).next();
                positional.split_off_first().or_else(|| Some(by_name()?.1)).cloned().unwrap_or(Value::Absent)
            }
        };
        let values: Vec<_> = self.parameters.iter().map(&mut bind).collect();
        let fault = match (
            positional,
            &named[..],
            values[..self.required].iter().position(|value| matches!(value, Value::Absent)),
        ) {
            ([], [], None) => return (self.run)(evaluator, Args { values: &values, of: self }),
            ([], [], Some(missing)) => format!("needs {}", self.parameters[missing]),
            ([], [(name, _), ..], _) => format!("has no place for {name}"),
            _ => "has too many arguments".into(),
        };
        let usage = format!("call it as {}({})", self.name, self.parameters.join(", "));
        Err(raise!(Type, "{} {fault}", self.name).with_hint(usage))
    }
}

/// A call's arguments, in the order of the parameters.
#[derive(Clone, Copy)]
struct Args<'a> {
    values: &'a [Value],
    of: &'a Builtin,
}

impl std::ops::Index<usize> for Args<'_> {
    type Output = Value;

    fn index(&self, position: usize) -> &Value {
        self.given(position).unwrap_or(&Value::None)
    }
}

impl<'a> Args<'a> {
    fn given(self, position: usize) -> Option<&'a Value> {
        self.values.get(position).filter(|value| !matches!(value, Value::Absent))
    }

    /// Reads an argument, unless it is left out or None.
    fn optional<T>(self, position: usize, read: fn(Self, usize) -> Result<T>) -> Result<Option<T>> {
        (!self[position].is_none()).then(|| read(self, position)).transpose()
    }

    fn wrong(self, position: usize, wanted: &str) -> crate::Error {
        let value = &self[position];
        value.advise(raise!(Type, "{} needs {wanted}, not {}", self.of.name, value.described()))
    }

    fn text(self, position: usize) -> Result<&'a str> {
        if let Some(Value::Str(text)) = self.given(position) {
            Ok(text)
        } else {
            Err(self.wrong(position, "text"))
        }
    }

    fn int(self, position: usize) -> Result<i64> {
        self[position].as_int().ok_or_else(|| self.wrong(position, "an integer"))
    }

    fn float(self, position: usize) -> Result<f64> {
        self[position].as_float().ok_or_else(|| self.wrong(position, "a number"))
    }

    /// The items of a list, or of a `*` parameter.
    fn list(self, position: usize) -> &'a [Value] {
        if let Some(Value::List(items)) = self.given(position) { items } else { &[] }
    }

    fn invalid(self, position: usize) -> crate::Error {
        self[position].advise(raise!(Value, "{} can't take {}", self.of.name, self[position].brief()))
    }
}

const ANY: Returns = |_| Type::Any;
const BOOL: Returns = |_| Type::Bool;
const INT: Returns = |_| Type::Int;
const FLOAT: Returns = |_| Type::Float;
const STR: Returns = |_| Type::Str;
const STRS: Returns = |_| Type::list(Type::Str);
/// A list of the first argument's items.
const ITEMS: Returns = |args| Type::list(args.first().map_or(Type::None, Type::item));
