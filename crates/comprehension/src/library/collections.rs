//! Lists, tuples, sets and dicts.

use std::cmp::Ordering;
use std::sync::Arc;

use super::{ANY, Args, BOOL, Entry, INT, ITEMS, Returns};
use crate::error::raise;
use crate::syntax::Operator;
use crate::value::{self, Dict, Names, Range, Set};
use crate::{Evaluator, Result, Type, Value};

const SET: Returns = |args| Type::Set(Box::new(args.first().map_or(Type::None, Type::item)));
const BEST: Returns =
    |args| if let [items] = args { items.item() } else { args.iter().cloned().fold(Type::None, Type::or) };
const TOTAL: Returns = |args| match args {
    [items] if items.item() == Type::Bool => Type::Int,
    [items] if items.item().is_number() => items.item(),
    _ => Type::Any,
};

pub(super) const ALL: &[Entry] = &[
    ("len(x)", INT, |_, a| {
        a[0].length().map(Value::from).ok_or_else(|| a.wrong(0, "a text or a collection"))
    }),
    ("range(start, stop?, step?)", |_| Type::list(Type::Int), range),
    ("list(items?)", ITEMS, |e, a| listed(e, a).map(Value::from)),
    ("iter(items)", ITEMS, |e, a| listed(e, a).map(Value::from)),
    ("tuple(items?)", ANY, |e, a| Ok(Value::tuple(listed(e, a)?, None))),
    ("set(items?)", SET, set),
    ("frozenset(items?)", SET, set),
    ("dict(pairs?, **named)", ANY, dict),
    ("reversed(items)", ITEMS, |e, a| Ok(listed(e, a)?.into_iter().rev().collect())),
    ("sorted(items, key?, reverse?)", ITEMS, sorted),
    ("sum(items, start?)", TOTAL, sum),
    ("min(*items, key?, default?)", BEST, |e, a| best(e, a, Ordering::Less)),
    ("max(*items, key?, default?)", BEST, |e, a| best(e, a, Ordering::Greater)),
    ("any(items)", BOOL, |_, a| Ok(a[0].items()?.any(|item| item.is_true()).into())),
    ("all(items)", BOOL, |_, a| Ok(a[0].items()?.all(|item| item.is_true()).into())),
    (
        "next(items, default?)",
        |args| args[0].item().or(args.get(1).cloned().unwrap_or(Type::None)),
        |_, a| {
            a[0].items()?
                .next()
                .or_else(|| a.given(1).cloned())
                .ok_or_else(|| raise!(StopIteration, "there is no next item"))
        },
    ),
    (
        "enumerate(items, start?)",
        |args| Type::list(Type::tuple(vec![Type::Int, args[0].item()], None)),
        |e, a| {
            let start = Value::Int(a.optional(1, Args::int)?.unwrap_or(0));
            gather(e, a[0].items()?.enumerate(), |e, (at, item)| {
                Ok(Value::tuple(vec![e.add(&start, &at.into())?, item], None))
            })
        },
    ),
    (
        "zip(*lists)",
        |args| Type::list(Type::tuple(args.iter().map(Type::item).collect(), None)),
        |e, a| gather(e, zipped(a.list(0))?, |_, row| Ok(Value::tuple(row, None))),
    ),
    (
        "map(function, *lists)",
        |_| Type::list(Type::Any),
        |e, a| gather(e, zipped(a.list(1))?, |e, row| e.apply(&a[0], &row, &[])),
    ),
    (
        "filter(function, items)",
        |args| Type::list(args[1].item()),
        |e, a| {
            let items = e.meter.list(&a[1])?;
            let tests = keys(e, &a[0], &items)?;
            Ok(items
                .into_iter()
                .zip(tests)
                .filter(|(_, test)| test.is_true())
                .map(|(item, _)| item)
                .collect())
        },
    ),
    (
        "chain(*lists)",
        |args| Type::list(args.iter().map(Type::item).fold(Type::None, Type::or)),
        |e, a| {
            let lists = a.list(0).iter().map(Value::items).collect::<Result<Vec<_>>>()?;
            gather(e, lists.into_iter().flatten(), |_, item| Ok(item))
        },
    ),
    ("Counter(items)", ANY, |e, a| counts(e, a).map(Value::from)),
    ("outer(items)", ITEMS, |e, a| {
        listed(e, a).map(|items| if items.is_empty() { vec![Value::None] } else { items }.into())
    }),
    ("empty(items)", BOOL, |_, a| Ok(a[0].items()?.next().is_none().into())),
    (
        "flatten(items)",
        |args| Type::list(innermost(&args[0])),
        |e, a| {
            let mut flat = Vec::new();
            flatten(e, &a[0], &mut flat).map(|()| flat.into())
        },
    ),
    ("wrap_tuples(rows, names)", |_| Type::list(Type::Any), wrap_tuples),
    ("wrap_df(rows)", |args| args[0].clone(), |_, a| Ok(a[0].clone())),
    ("list.count(self, x)", INT, |e, a| {
        Ok(listed(e, a)?.iter().filter(|item| **item == a[1]).count().into())
    }),
    ("list.index(self, x)", INT, |e, a| {
        listed(e, a)?
            .iter()
            .position(|item| *item == a[1])
            .map(Value::from)
            .ok_or_else(|| raise!(Value, "{} is not in {}", a[1].brief(), a[0].described()))
    }),
    ("list.copy(self)", ANY, |_, a| Ok(a[0].clone())),
    ("dict.copy(self)", ANY, |_, a| Ok(a[0].clone())),
    ("dict.get(self, key, default?)", ANY, |_, a| {
        let found = match (&a[0], &a[1]) {
            (owner, Value::Str(name)) => owner.member(name),
            (Value::Dict(entries), key) => entries.get(key),
            _ => None,
        };
        Ok(found.unwrap_or(&a[2]).clone())
    }),
    ("dict.keys(self)", ANY, |_, a| Ok(entries(a)?.map(|(key, _)| key).collect())),
    ("dict.values(self)", ANY, |_, a| Ok(entries(a)?.map(|(_, value)| value).collect())),
    ("dict.items(self)", ANY, |_, a| Ok(entries(a)?.map(pair).collect())),
    ("dict._asdict(self)", ANY, |_, a| Ok(entries(a)?.collect::<Dict>().into())),
    ("dict.fromkeys(keys, value?)", ANY, |e, a| {
        Ok(listed(e, a)?
            .into_iter()
            .map(|key| Ok((key.hashable()?, a[1].clone())))
            .collect::<Result<Dict>>()?
            .into())
    }),
    ("dict.most_common(self, n?)", ANY, |e, a| {
        let (keys, counts): (Vec<_>, Vec<_>) = entries(a)?.unzip();
        let wanted = a.optional(1, Args::int)?.map_or(usize::MAX, |count| count.max(0) as usize);
        let top = e.sorted_positions(&counts, &[true])?.into_iter().take(wanted);
        Ok(top.map(|at| pair((keys[at].clone(), counts[at].clone()))).collect())
    }),
    ("set.union(self, *others)", ANY, |e, a| combine(e, a, Operator::BitOr)),
    ("set.intersection(self, *others)", ANY, |e, a| combine(e, a, Operator::BitAnd)),
    ("set.difference(self, *others)", ANY, |e, a| combine(e, a, Operator::Subtract)),
    ("set.symmetric_difference(self, *others)", ANY, |e, a| combine(e, a, Operator::BitXor)),
    ("set.issubset(self, other)", BOOL, |e, a| Ok(to_set(e, &a[0])?.is_subset(&to_set(e, &a[1])?).into())),
    ("set.issuperset(self, other)", BOOL, |e, a| {
        Ok(to_set(e, &a[0])?.is_superset(&to_set(e, &a[1])?).into())
    }),
    ("set.isdisjoint(self, other)", BOOL, |e, a| {
        Ok(to_set(e, &a[0])?.is_disjoint(&to_set(e, &a[1])?).into())
    }),
];

fn listed(evaluator: &mut Evaluator, args: Args) -> Result<Vec<Value>> {
    args.given(0).map_or(Ok(Vec::new()), |items| evaluator.meter.list(items))
}

/// A list of what `make` gives for each item, within the budget.
pub(super) fn gather<T>(
    evaluator: &mut Evaluator,
    items: impl Iterator<Item = T>,
    mut make: impl FnMut(&mut Evaluator, T) -> Result<Value>,
) -> Result<Value> {
    items.map(|item| evaluator.retaining(|evaluator| make(evaluator, item))).collect()
}

fn pair((key, value): (Value, Value)) -> Value {
    Value::tuple(vec![key, value], None)
}

fn entries(args: Args) -> Result<impl Iterator<Item = (Value, Value)>> {
    Ok(args[0].entries().ok_or_else(|| args.wrong(0, "a dict"))?.into_iter())
}

fn range(_: &mut Evaluator, args: Args) -> Result<Value> {
    let (start, stop) =
        if args.given(1).is_some() { (args.int(0)?, args.int(1)?) } else { (0, args.int(0)?) };
    match args.optional(2, Args::int)?.unwrap_or(1) {
        0 => Err(raise!(Value, "a range's step can't be zero")),
        step => Ok(Value::Range(Arc::new(Range { start, stop, step }))),
    }
}

fn to_set(evaluator: &mut Evaluator, items: &Value) -> Result<Set> {
    evaluator.meter.list(items)?.into_iter().map(Value::hashable).collect()
}

fn set(evaluator: &mut Evaluator, args: Args) -> Result<Value> {
    args.given(0).map_or(Ok(Set::default()), |items| to_set(evaluator, items)).map(Value::from)
}

fn combine(evaluator: &mut Evaluator, args: Args, operator: Operator) -> Result<Value> {
    args.list(1).iter().try_fold(args[0].clone(), |known, other| {
        value::binary(operator, &known, &to_set(evaluator, other)?.into(), &mut evaluator.meter)
    })
}

fn dict(evaluator: &mut Evaluator, args: Args) -> Result<Value> {
    let entry = |pair: Value| match pair.length() {
        Some(2) => Ok((pair.index(&Value::Int(0))?.hashable()?, pair.index(&Value::Int(1))?)),
        _ => Err(raise!(Value, "a dict is made of pairs, not of {}", pair.described())),
    };
    let first =
        args[0].entries().map_or_else(|| listed(evaluator, args)?.into_iter().map(entry).collect(), Ok)?;
    Ok(first.into_iter().chain(args[1].entries().unwrap_or_default()).collect::<Dict>().into())
}

pub(super) fn counts(evaluator: &mut Evaluator, args: Args) -> Result<Dict> {
    let mut counts = Dict::default();
    for item in listed(evaluator, args)? {
        let count = counts.entry(item.hashable()?).or_default();
        *count = Value::Int(count.as_int().unwrap_or(0) + 1);
    }
    Ok(counts)
}

/// `function` of each item or, if it is None, the items.
fn keys(evaluator: &mut Evaluator, function: &Value, items: &[Value]) -> Result<Vec<Value>> {
    if function.is_none() {
        return Ok(items.to_vec());
    }
    items
        .iter()
        .map(|item| evaluator.retaining(|e| e.apply(function, std::slice::from_ref(item), &[])))
        .collect()
}

fn sorted(evaluator: &mut Evaluator, args: Args) -> Result<Value> {
    let items = listed(evaluator, args)?;
    let keys = keys(evaluator, &args[1], &items)?;
    Ok(evaluator
        .sorted_positions(&keys, &[args[2].is_true()])?
        .into_iter()
        .map(|at| items[at].clone())
        .collect())
}

fn sum(evaluator: &mut Evaluator, args: Args) -> Result<Value> {
    let skips_none = evaluator.meter.host.has_sql_nulls();
    let (mut total, mut added) = (args.given(1).cloned().unwrap_or(Value::Int(0)), args.given(1).is_some());
    for item in args[0].items()?.filter(|item| !(skips_none && item.is_none())) {
        evaluator.meter.step(total.weight() >> 4)?;
        (total, added) = (evaluator.add(&total, &item)?, true);
    }
    Ok(if added || !args[0].is_true() { total } else { Value::None })
}

fn best(evaluator: &mut Evaluator, args: Args, wanted: Ordering) -> Result<Value> {
    let candidates = if let [only] = args.list(0) { only } else { &args[0] };
    let (skips_none, mut best) = (evaluator.meter.host.has_sql_nulls(), None::<(Value, Value)>);
    for item in candidates.items()? {
        evaluator.meter.step(1)?;
        let key = if args[1].is_none() {
            item.clone()
        } else {
            evaluator.passing(|e| e.apply(&args[1], std::slice::from_ref(&item), &[]))?
        };
        let wins = match &best {
            None => true,
            Some((known, _)) if skips_none && (key.is_none() || known.is_none()) => !key.is_none(),
            Some((known, _)) => key.beats(known, wanted)?,
        };
        if wins {
            best = Some((key, item));
        }
    }
    let empty =
        || raise!(Value, "{} has no items to choose from", args.of.name).with_hint("give it default=None");
    best.map(|(_, item)| item).or_else(|| args.given(2).cloned()).ok_or_else(empty)
}

fn zipped(lists: &[Value]) -> Result<impl Iterator<Item = Vec<Value>>> {
    let mut lists = lists.iter().map(Value::items).collect::<Result<Vec<_>>>()?;
    Ok(std::iter::from_fn(move || {
        lists.iter_mut().map(Iterator::next).collect::<Option<Vec<_>>>().filter(|row| !row.is_empty())
    }))
}

fn innermost(nested: &Type) -> Type {
    match nested {
        Type::List(_) | Type::Set(_) | Type::Tuple(_, None) => innermost(&nested.item()),
        other => other.clone(),
    }
}

fn flatten(evaluator: &mut Evaluator, value: &Value, flat: &mut Vec<Value>) -> Result<()> {
    if !matches!(value, Value::List(_) | Value::Set(_) | Value::Range(_) | Value::Tuple(_, None)) {
        flat.push(value.clone());
        return Ok(());
    }
    evaluator.meter.list(value)?.iter().try_for_each(|item| flatten(evaluator, item, flat))
}

fn wrap_tuples(evaluator: &mut Evaluator, args: Args) -> Result<Value> {
    let name =
        |name| if let Value::Str(name) = name { Ok(name) } else { Err(args.wrong(1, "a list of names")) };
    let names = Names::of_tuple(args[1].items()?.map(name).collect::<Result<_>>()?);
    gather(evaluator, args[0].items()?, |evaluator, row| match evaluator.meter.list(&row)? {
        fields if fields.len() == names.len() => Ok(Value::tuple(fields, Some(names.clone()))),
        _ => Err(raise!(Value, "{} does not have {} fields", row.described(), names.len())),
    })
}
