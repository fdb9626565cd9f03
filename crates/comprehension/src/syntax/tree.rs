//! The syntax tree. Every node keeps its operands in `args`, so that one walk serves all of them.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::eval::Lambda;
use crate::library::Builtin;
use crate::value::{Demand, Function, Names, Str, Value};

/// A variable. Each place that binds a name has a slot of its own, so none is ever shadowed.
pub type Slot = usize;

#[derive(Debug, Clone)]
pub struct Expr {
    pub op: Op,
    pub args: Vec<Expr>,
    pub offset: usize,
}

#[derive(Debug, Clone)]
pub enum Op {
    Constant(Value),
    /// Only until names are resolved.
    Name(Str),
    Variable(Slot),
    List,
    Set,
    Tuple {
        names: Option<Names>,
        aliased: bool,
    },
    /// Keys and values in turn. `**d` is a `Spread` of `d`, and a value that is ignored.
    Dict,
    Spread,
    Not,
    Negate,
    Binary(Operator),
    /// One comparison between each two operands.
    Compare(Vec<Comparison>),
    And,
    Or,
    /// The condition, then both branches.
    If,
    /// The body, then the handler.
    Try,
    Attribute(Str),
    Index,
    /// The sequence, start, stop and step.
    Slice,
    /// The function, then its arguments, of which the last have these names.
    Call(Vec<Str>),
    Method {
        name: Str,
        keywords: Vec<Str>,
        candidates: Vec<&'static Builtin>,
    },
    /// The source and, unless it is `_`, the label.
    Path {
        descendants: bool,
    },
    Lambda(Vec<Slot>),
    /// Its operands are the result, or a map's key and value.
    Query(Box<Query>),
    /// The rest are made by [`crate::Prepared`]. This one is computed once.
    Memo(usize),
    /// `in` against a memo, by a hash table.
    Lookup(usize),
    /// Reads only the demanded parts of a JSON text. Unless it is strict, other values pass through.
    Parse {
        demand: Demand,
        strict: bool,
    },
    Closure(Arc<Lambda>),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Operator {
    Add,
    Subtract,
    Multiply,
    Divide,
    FloorDivide,
    Modulo,
    Power,
    BitAnd,
    BitOr,
    BitXor,
    ShiftLeft,
    ShiftRight,
}

impl Operator {
    pub fn symbol(self) -> &'static str {
        ["+", "-", "*", "/", "//", "%", "**", "&", "|", "^", "<<", ">>"][self as usize]
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Comparison {
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
    In,
    NotIn,
    Is,
    IsNot,
}

impl Comparison {
    pub fn symbol(self) -> &'static str {
        ["==", "!=", "<", "<=", ">", ">=", "in", "not in", "is", "is not"][self as usize]
    }
}

#[derive(Debug, Clone)]
pub struct Query {
    pub form: Form,
    pub clauses: Vec<Clause>,
    /// Whether it is one of Python's own comprehensions, whose tuples have no names.
    pub plain: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Form {
    List,
    Generator,
    Set,
    Map,
}

#[derive(Debug, Clone)]
pub struct Clause {
    pub kind: ClauseKind,
    pub args: Vec<Expr>,
}

#[derive(Debug, Clone)]
pub enum ClauseKind {
    For(Target),
    Let(Target),
    Where,
    Count(Slot),
    /// `carried` are the variables that are still read after the clause.
    Group {
        keys: Vec<Slot>,
        carried: Vec<Slot>,
    },
    Order {
        descending: Vec<bool>,
        carried: Vec<Slot>,
    },
    /// The source, the start condition and, if there is one, the end condition.
    Window(Box<Window>),
    /// A pattern's constants and conditions follow it as `Where` clauses.
    Match(Pattern),
    /// Made by [`crate::Prepared`]: a `For` that visits only the items whose key, the second operand, equals the third.
    Probe(Target, usize),
}

#[derive(Debug, Clone)]
pub enum Target {
    Variable(Slot),
    /// `rest` is the position of a starred name.
    Unpack {
        targets: Vec<Target>,
        rest: Option<usize>,
        offset: usize,
    },
}

#[derive(Debug, Clone)]
pub struct Window {
    pub items: Slot,
    pub sliding: bool,
    pub only_closed: bool,
    pub start: Edge,
    pub end: Edge,
}

/// The variables of a window's first or last item.
#[derive(Debug, Clone, Copy, Default)]
pub struct Edge {
    pub item: Option<Slot>,
    pub position: Option<Slot>,
    pub previous: Option<Slot>,
    pub following: Option<Slot>,
}

#[derive(Debug, Clone)]
pub struct Pattern {
    pub exact: bool,
    pub members: Vec<(Str, Member)>,
    pub whole: Option<Slot>,
    pub(crate) demand: Demand,
}

#[derive(Debug, Clone)]
pub enum Member {
    Bind(Slot),
    /// The constant `None`, which unlike the others also matches a row's NULL.
    Null,
    Object(Pattern),
}

impl Expr {
    pub fn new(op: Op, args: Vec<Self>, offset: usize) -> Self {
        Self { op, args, offset }
    }

    pub fn constant(value: impl Into<Value>, offset: usize) -> Self {
        Self::new(Op::Constant(value.into()), Vec::new(), offset)
    }

    pub fn variable(slot: Slot, offset: usize) -> Self {
        Self::new(Op::Variable(slot), Vec::new(), offset)
    }

    pub fn query(form: Form, result: Vec<Self>, clauses: Vec<Clause>, offset: usize) -> Self {
        Self::new(Op::Query(Box::new(Query { form, clauses, plain: false })), result, offset)
    }

    /// A call of a built-in function.
    pub fn call(name: &str, mut args: Vec<Self>, offset: usize) -> Self {
        args.insert(0, Self::constant(Builtin::named(name).map_or(Value::None, Value::from), offset));
        Self::new(Op::Call(Vec::new()), args, offset)
    }

    pub fn take(&mut self) -> Self {
        std::mem::replace(self, Self::constant(Value::None, self.offset))
    }

    pub fn as_constant(&self) -> Option<&Value> {
        if let Op::Constant(value) = &self.op { Some(value) } else { None }
    }

    pub fn as_text(&self) -> Option<&Str> {
        if let Op::Constant(Value::Str(text)) = &self.op { Some(text) } else { None }
    }

    pub fn as_variable(&self) -> Option<Slot> {
        if let Op::Variable(slot) = self.op { Some(slot) } else { None }
    }

    pub fn as_external(&self) -> Option<&dyn crate::value::External> {
        if let Op::Constant(Value::Function(Function::External(function))) = &self.op {
            Some(function.as_ref())
        } else {
            None
        }
    }

    pub fn as_builtin(&self) -> Option<&'static Builtin> {
        if let Op::Constant(Value::Function(Function::Builtin(builtin))) = self.op {
            Some(builtin)
        } else {
            None
        }
    }

    /// The name and arguments of a call of a built-in function, if they are all positional.
    pub fn as_call(&self) -> Option<(&'static str, &[Self])> {
        let (function, args) = self.args.split_first().filter(|_| !self.spreads())?;
        let positional = matches!(&self.op, Op::Call(keywords) if keywords.is_empty());
        Some((function.as_builtin().filter(|_| positional)?.name, args))
    }

    pub fn spreads(&self) -> bool {
        self.args.iter().any(|arg| matches!(arg.op, Op::Spread))
    }

    pub fn as_equality(&self) -> Option<(&Self, &Self)> {
        match (&self.op, &self.args[..]) {
            (Op::Compare(tests), [left, right]) if tests[0] == Comparison::Equal => Some((left, right)),
            _ => None,
        }
    }

    /// The operands of `and`, also of nested ones.
    pub fn conjuncts(&self) -> Vec<&Self> {
        if let Op::And = self.op { self.args.iter().flat_map(Self::conjuncts).collect() } else { vec![self] }
    }

    /// In the order in which they are evaluated.
    pub fn children(&self) -> impl Iterator<Item = &Self> {
        let clauses = if let Op::Query(query) = &self.op { &query.clauses[..] } else { &[] };
        clauses.iter().flat_map(|clause| &clause.args).chain(&self.args)
    }

    pub fn children_mut(&mut self) -> impl Iterator<Item = &mut Self> {
        let clauses = if let Op::Query(query) = &mut self.op { &mut query.clauses[..] } else { &mut [] };
        clauses.iter_mut().flat_map(|clause| &mut clause.args).chain(&mut self.args)
    }

    pub fn visit<'a>(&'a self, visitor: &mut impl FnMut(&'a Self)) {
        visitor(self);
        self.children().for_each(|child| child.visit(visitor));
    }

    pub fn any(&self, test: &impl Fn(&Self) -> bool) -> bool {
        test(self) || self.children().any(|child| child.any(test))
    }

    /// The variables that are bound inside it.
    pub fn bound(&self) -> BTreeSet<Slot> {
        let mut bound = BTreeSet::new();
        self.visit(&mut |node| match &node.op {
            Op::Lambda(parameters) => bound.extend(parameters),
            Op::Query(query) => bound.extend(query.clauses.iter().flat_map(Clause::binds)),
            _ => {}
        });
        bound
    }

    /// The variables that it reads from outside.
    pub fn free(&self) -> BTreeSet<Slot> {
        let mut read = BTreeSet::new();
        self.visit(&mut |node| match &node.op {
            Op::Variable(slot) => drop(read.insert(*slot)),
            Op::Closure(lambda) => read.extend(&lambda.captured),
            _ => {}
        });
        &read - &self.bound()
    }
}

impl Clause {
    pub fn new(kind: ClauseKind, args: Vec<Expr>) -> Self {
        Self { kind, args }
    }

    pub fn binds(&self) -> Vec<Slot> {
        match &self.kind {
            ClauseKind::For(target) | ClauseKind::Let(target) | ClauseKind::Probe(target, _) => {
                target.slots()
            }
            ClauseKind::Where | ClauseKind::Order { .. } => Vec::new(),
            ClauseKind::Count(slot) => vec![*slot],
            ClauseKind::Group { keys, .. } => keys.clone(),
            ClauseKind::Window(window) => {
                window.start.slots().chain(window.end.slots()).chain([window.items]).collect()
            }
            ClauseKind::Match(pattern) => pattern.slots(),
        }
    }

    /// Whether it needs no row but its own.
    pub fn is_row_wise(&self) -> bool {
        !matches!(self.kind, ClauseKind::Count(_) | ClauseKind::Group { .. } | ClauseKind::Order { .. })
    }
}

impl Target {
    pub fn slots(&self) -> Vec<Slot> {
        match self {
            Self::Variable(slot) => vec![*slot],
            Self::Unpack { targets, .. } => targets.iter().flat_map(Self::slots).collect(),
        }
    }
}

impl Edge {
    pub fn slots(&self) -> impl Iterator<Item = Slot> + use<> {
        [self.item, self.position, self.previous, self.following].into_iter().flatten()
    }
}

impl Window {
    /// The number of items, if the end condition only fixes the distance between the positions, as `e - s == 2` does.
    pub fn size(&self, end: &Expr) -> Option<usize> {
        // As multiples of the start and end positions, and a constant.
        fn linear(expr: &Expr, positions: [Option<Slot>; 2]) -> Option<[i64; 3]> {
            match (&expr.op, &expr.args[..]) {
                (Op::Constant(Value::Int(number)), _) => Some([0, 0, i32::try_from(*number).ok()?.into()]),
                (Op::Variable(slot), _) if positions[0] == Some(*slot) => Some([1, 0, 0]),
                (Op::Variable(slot), _) if positions[1] == Some(*slot) => Some([0, 1, 0]),
                (Op::Binary(Operator::Add), [a, b]) => combine(a, 1, b, positions),
                (Op::Binary(Operator::Subtract), [a, b]) => combine(a, -1, b, positions),
                _ => None,
            }
        }
        fn combine(a: &Expr, sign: i64, b: &Expr, positions: [Option<Slot>; 2]) -> Option<[i64; 3]> {
            let (a, b) = (linear(a, positions)?, linear(b, positions)?);
            Some([0, 1, 2].map(|index| a[index] + sign * b[index]))
        }

        use Comparison::*;
        let (Op::Compare(tests), [left, right]) = (&end.op, &end.args[..]) else { return None };
        let distance = match (combine(left, -1, right, [self.start.position, self.end.position])?, tests[0]) {
            ([-1, 1, constant], Equal | GreaterOrEqual) => -constant,
            ([1, -1, constant], Equal | LessOrEqual) => constant,
            ([-1, 1, constant], Greater) => 1 - constant,
            ([1, -1, constant], Less) => 1 + constant,
            _ => return None,
        };
        usize::try_from(distance).ok().map(|distance| distance + 1)
    }
}

impl Pattern {
    pub fn new(exact: bool, members: Vec<(Str, Member)>, whole: Option<Slot>) -> Self {
        let demand_of = |(key, member): &(Str, Member)| match member {
            Member::Object(pattern) => (key.clone(), pattern.demand.clone()),
            _ => (key.clone(), Demand::All),
        };
        let repeats = members.iter().map(|(key, _)| key).collect::<BTreeSet<_>>().len() < members.len();
        let partial = !exact && !repeats && whole.is_none();
        let demand =
            if partial { Demand::Keys(members.iter().map(demand_of).collect()) } else { Demand::All };
        Self { exact, members, whole, demand }
    }

    pub fn slots(&self) -> Vec<Slot> {
        let of_member = |(_, member): &(Str, Member)| match member {
            Member::Bind(slot) => vec![*slot],
            Member::Null => Vec::new(),
            Member::Object(pattern) => pattern.slots(),
        };
        self.members.iter().flat_map(of_member).chain(self.whole).collect()
    }
}
