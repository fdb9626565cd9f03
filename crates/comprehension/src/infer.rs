//! The type that an expression has whenever it has a value. It lets the evaluator's results be typed columns.

use crate::syntax::{Clause, ClauseKind, Expr, Form, Member, Op, Operator, Pattern, Slot, Target};
use crate::value::{Decimal, Str};
use crate::{Type, Value};

/// A `let` can double the size of a type, and Arrow's readers refuse deep ones.
const MAX_SIZE: usize = 10_000;
pub(crate) const MAX_DEPTH: usize = 24;

/// The types of the variables, by slot.
pub struct Inference(pub Vec<Type>);

impl Type {
    /// `Any`, if it is too large for a column.
    pub fn bounded(self) -> Self {
        if self.size() > MAX_SIZE || self.depth() > MAX_DEPTH { Self::Any } else { self }
    }

    pub fn binary(operator: Operator, left: &Self, right: &Self) -> Self {
        use Operator::*;
        use Type::{Date, DateTime, Delta, Float, Int, List};
        let scale = |number: &Self| if let Self::Decimal(scale) = number { *scale } else { 0 };
        match (left, operator, right) {
            (Int, Power, Int) => Self::Any,
            (_, Divide | Power, _) if left.is_number() && right.is_number() => Float,
            (Int, _, Int) | (Delta, FloorDivide, Delta) => Int,
            (Float, _, number) | (number, _, Float) if number.is_number() => Float,
            (_, Multiply, _) if left.is_number() && right.is_number() => match scale(left) + scale(right) {
                scale @ ..=Decimal::MAX_SCALE => Self::Decimal(scale),
                _ => Self::Any,
            },
            (_, FloorDivide, _) if left.is_number() && right.is_number() => Self::Decimal(0),
            (_, _, _) if left.is_number() && right.is_number() => {
                Self::Decimal(scale(left).max(scale(right)))
            }
            (Self::Str, Add | Multiply | Modulo, _) | (_, Add | Multiply, Self::Str) => Self::Str,
            (List(_), Add, List(_)) => left.clone().or(right.clone()),
            (List(_), Multiply, _) | (Date | DateTime(_) | Delta, Add | Subtract, Delta) => left.clone(),
            (Date | DateTime(_), Subtract, Date | DateTime(_)) => Delta,
            (Delta, Divide, Delta) => Float,
            _ => Self::Any,
        }
    }

    pub fn attribute(&self, name: &str) -> Self {
        match self {
            Self::Date | Self::DateTime(_) | Self::Time | Self::Delta => Self::Int,
            other => other.field(name).cloned().unwrap_or_default(),
        }
    }

    /// What a path's step finds in it.
    fn step(&self, label: &Str, descendants: bool, starts: bool) -> Self {
        let inner = |part: &Self| part.step(label, descendants, starts && self.names().is_none());
        let deeper = |found| self.parts().iter().map(inner).fold(found, Self::or);
        match self.names() {
            _ if self.is_dynamic() || (starts && *self == Self::Str) => Self::Any,
            Some(_) if !descendants => self.field(label).cloned().unwrap_or(Self::None),
            _ => deeper(self.field(label).cloned().unwrap_or(Self::None)),
        }
    }
}

impl Inference {
    pub fn of(&mut self, expr: &Expr) -> Type {
        let mut bound = Vec::new();
        match &expr.op {
            Op::Query(query) => query.clauses.iter().for_each(|clause| self.clause(clause, &mut bound)),
            Op::Lambda(_) => return Type::Any,
            _ => {}
        }
        let types: Vec<_> = expr.args.iter().map(|arg| self.of(arg)).collect();
        let any_of = |types: &[Type]| types.iter().cloned().fold(Type::None, Type::or);
        let exactly = |types: &[Type]| Type::Tuple(types.to_vec(), None).item();
        let found = match (&expr.op, &types[..]) {
            (Op::Constant(value), _) => Type::of(value),
            (Op::Variable(slot), _) => self.0[*slot].clone().parsed(),
            (Op::Spread, [inner]) => inner.item(),
            (Op::List, items) => Type::list(exactly(items)),
            (Op::Set, items) => Type::Set(Box::new(exactly(items))),
            _ if expr.spreads() => Type::Any,
            (Op::Tuple { names, .. }, _) => Type::tuple(types, names.clone()),
            (Op::Dict, _) => {
                let keys =
                    expr.args.iter().step_by(2).map(|key| key.as_text().cloned()).collect::<Option<_>>();
                keys.map_or(Type::Any, |keys| {
                    Type::dict(types.into_iter().skip(1).step_by(2).collect(), keys)
                })
            }
            (Op::Not | Op::Compare(_), _) => Type::Bool,
            (Op::Negate, [number]) if number.is_number() => number.clone(),
            (Op::Binary(Operator::Power), [Type::Int, _])
                if matches!(expr.args[1].op, Op::Constant(Value::Int(0..))) =>
            {
                Type::Int
            }
            (Op::Binary(operator), [left, right]) => Type::binary(*operator, left, right),
            (Op::And | Op::Or | Op::Try, branches) | (Op::If, [_, branches @ ..]) => any_of(branches),
            (Op::Attribute(name), [owner]) => owner.attribute(name),
            (Op::Index, [owner, key]) => match (owner, key, expr.args[1].as_constant()) {
                (_, _, Some(Value::Str(name))) => owner.field(name).cloned().unwrap_or_default(),
                (Type::Tuple(fields, _), _, Some(Value::Int(at))) => {
                    fields[at.rem_euclid(fields.len() as i64) as usize].clone()
                }
                (Type::Dict(fields, _), ..) => exactly(fields),
                (Type::List(_) | Type::Tuple(..), ..) | (Type::Str, Type::Int, _) => owner.item(),
                _ => Type::Any,
            },
            (Op::Slice, [sequence @ (Type::List(_) | Type::Str), ..]) => sequence.clone(),
            (Op::Call(_), _) if let Some(function) = expr.args[0].as_external() => function.result(),
            (Op::Call(keywords), [_, args @ ..]) => match (expr.args[0].as_builtin(), args, expr.args.last())
            {
                (Some(round), [Type::Decimal(_), _], Some(places)) if round.name == "round" => {
                    match places.op {
                        Op::Constant(Value::Int(places @ 0..=38)) => Type::Decimal(places as u8),
                        _ => Type::Any,
                    }
                }
                (builtin, ..) => builtin.map_or(Type::Any, |builtin| builtin.result(args, keywords)),
            },
            (Op::Method { name, .. }, [owner, _, default @ ..]) if name == "get" => {
                let found = expr.args[1].as_text().and_then(|key| owner.field(key));
                found.map_or(Type::Any, |found| found.clone().or(any_of(default)))
            }
            (Op::Method { .. }, [Type::Dict(..) | Type::Tuple(_, Some(_)), ..]) => Type::Any,
            (Op::Method { candidates, keywords, .. }, args) => {
                let owner = match args[0] {
                    Type::Str => "str.",
                    Type::Date | Type::DateTime(_) => "date",
                    _ => "",
                };
                let results = candidates
                    .iter()
                    .filter(|method| method.name.starts_with(owner))
                    .map(|method| method.result(args, keywords));
                results.reduce(|a, b| if a == b { a } else { Type::Any }).unwrap_or_default()
            }
            (Op::Path { descendants }, [source, ..]) => {
                let label = expr.args.get(1).and_then(Expr::as_text);
                Type::list(label.map_or(Type::Any, |label| source.step(label, *descendants, true)))
            }
            (Op::Query(query), [item]) if query.form == Form::Set => Type::Set(Box::new(item.clone())),
            (Op::Query(_), [item]) => Type::list(item.clone()),
            _ => Type::Any,
        };
        found.bounded()
    }

    /// Gives the clause's variables their types. `bound` are those of the clauses before it.
    pub fn clause(&mut self, clause: &Clause, bound: &mut Vec<Slot>) {
        let source = clause.args.first().map(|source| self.of(source)).unwrap_or_default();
        match &clause.kind {
            ClauseKind::For(target) | ClauseKind::Probe(target, _) => self.assign(target, source.item()),
            ClauseKind::Let(target) => self.assign(target, source),
            ClauseKind::Count(slot) => self.0[*slot] = Type::Int,
            ClauseKind::Group { keys, .. } => {
                let types: Vec<_> =
                    [source].into_iter().chain(clause.args[1..].iter().map(|key| self.of(key))).collect();
                bound.iter().for_each(|slot| {
                    self.0[*slot] = Type::list(std::mem::take(&mut self.0[*slot])).bounded()
                });
                keys.iter().zip(types).for_each(|(slot, key)| self.0[*slot] = key);
            }
            ClauseKind::Window(window) => {
                clause.binds().into_iter().for_each(|slot| self.0[slot] = source.item());
                [window.start.position, window.end.position]
                    .into_iter()
                    .flatten()
                    .for_each(|slot| self.0[slot] = Type::Int);
                self.0[window.items] = Type::list(source.item());
            }
            ClauseKind::Match(pattern) if source.names().is_some() => self.matched(pattern, &source),
            ClauseKind::Match(pattern) => self.matched(pattern, &source.item()),
            ClauseKind::Where | ClauseKind::Order { .. } => {}
        }
        bound.extend(clause.binds());
    }

    fn assign(&mut self, target: &Target, value: Type) {
        match (target, value) {
            (Target::Variable(slot), value) => self.0[*slot] = value,
            (Target::Unpack { targets, rest: None, .. }, Type::Tuple(fields, _))
                if fields.len() == targets.len() =>
            {
                targets.iter().zip(fields).for_each(|(target, field)| self.assign(target, field));
            }
            (Target::Unpack { targets, rest, .. }, value) => {
                for (index, target) in targets.iter().enumerate() {
                    self.assign(
                        target,
                        if *rest == Some(index) { Type::list(value.item()) } else { value.item() },
                    );
                }
            }
        }
    }

    fn matched(&mut self, pattern: &Pattern, object: &Type) {
        for (key, member) in &pattern.members {
            let found = object.field(key).cloned().unwrap_or_default();
            match member {
                Member::Bind(slot) => self.0[*slot] = found,
                Member::Object(inner) => self.matched(inner, &found),
                Member::Null => {}
            }
        }
        if let Some(slot) = pattern.whole {
            self.0[slot] = if object.names().is_some() { object.clone() } else { Type::Any };
        }
    }
}
