//! Lowers a comprehension to relational operators, and leaves to the evaluator what has none.
//!
//! Python raises an error only where it evaluates an expression, while a plan computes whole columns, in any order,
//! perhaps in a database. So an error is data here: see [`faults`].

mod clauses;
mod collections;
mod conditions;
mod expressions;
mod fallback;
mod faults;
mod groups;
mod joins;
mod patterns;
mod relation;
mod result;
mod shape;
mod simplify;
mod sources;
mod windows;

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use datafusion::catalog::TableProvider;
use datafusion::common::DataFusionError;
use weir_comprehension::syntax::{self as ast, Op, Printer, Slot};
use weir_comprehension::value::Str;
use weir_comprehension::{Inference, Program, Type};
use weir_core::planner::Evaluated;
use weir_core::{Code, Error};

use self::faults::Faults;
use self::joins::Hint;
use self::relation::Stream;
pub(super) use self::result::Output;
use self::shape::Shape;
use super::runtime::Context;

/// A query that takes more attempts than this to lower goes to the evaluator.
const MAX_STEPS: usize = 200_000;

enum Stop {
    /// No operator has this meaning. Something larger goes to the evaluator.
    Unsupported,
    Failed(Error),
}

type Lower<T> = Result<T, Stop>;

impl From<DataFusionError> for Stop {
    fn from(error: DataFusionError) -> Self {
        Self::Failed(error.into())
    }
}

fn require(holds: bool) -> Lower<()> {
    if holds { Ok(()) } else { Err(Stop::Unsupported) }
}

trait OrUnsupported<T> {
    fn or_unsupported(self) -> Lower<T>;
}

impl<T> OrUnsupported<T> for Option<T> {
    fn or_unsupported(self) -> Lower<T> {
        self.ok_or(Stop::Unsupported)
    }
}

struct Lowering {
    context: Arc<Context>,
    /// The name of each slot.
    names: Vec<Str>,
    tables: HashMap<Slot, Arc<dyn TableProvider>>,
    variables: HashMap<Slot, (Shape, Faults)>,
    /// In how many places each variable is read.
    read: HashMap<Slot, usize>,
    /// The rows that the clauses so far have made.
    stream: Stream,
    /// Those of the queries around this one.
    outer: Vec<Stream>,
    /// What the expression under way may raise.
    faults: Faults,
    /// Inside `try`, every error must be a fault, and none may end the query.
    trying: bool,
    /// Whether the query may expect a field to be missing.
    tests_fields: bool,
    hints: Vec<Hint>,
    evaluated: Vec<Evaluated>,
    aliases: HashSet<String>,
    columns: usize,
    steps: usize,
    /// Set for the body of a user's function, which must stay one row for each row.
    is_function: bool,
}

pub(super) fn lower(
    program: Program,
    tables: Vec<(Slot, Arc<dyn TableProvider>)>,
    context: Arc<Context>,
    is_function: bool,
) -> weir_core::Result<Output> {
    context.reads_tables.store(!tables.is_empty(), Ordering::Relaxed);
    let Program { mut body, names, .. } = program;
    let mut lowering = Lowering {
        context,
        names,
        tables: tables.into_iter().collect(),
        variables: HashMap::new(),
        read: HashMap::new(),
        stream: Stream::default(),
        outer: Vec::new(),
        faults: Faults::default(),
        trying: false,
        tests_fields: false,
        hints: Vec::new(),
        evaluated: Vec::new(),
        aliases: HashSet::new(),
        columns: 0,
        steps: 0,
        is_function,
    };
    if !is_function {
        lowering.simplify(&mut body);
    }
    body.visit(&mut |node| {
        node.as_variable().into_iter().for_each(|slot| *lowering.read.entry(slot).or_default() += 1);
        lowering.hints.extend(Hint::of(node));
        let asks = matches!(&node.op, Op::Compare(tests) if tests.contains(&ast::Comparison::In) && node.args[0].as_text().is_some());
        lowering.tests_fields |= asks || matches!(node.op, Op::Try) || matches!(node.as_call(), Some(("hasattr", _)));
    });
    lowering.result(&body).map_err(|stop| match stop {
        Stop::Failed(error) => error,
        Stop::Unsupported => Code::TooComplex.error("the query is too complex to plan"),
    })
}

impl Lowering {
    /// `None`, with nothing changed, if `work` is not supported.
    fn attempt<T>(&mut self, work: impl FnOnce(&mut Self) -> Lower<T>) -> Lower<Option<T>> {
        let before = (self.stream.clone(), self.outer.clone(), self.faults.clone(), self.trying);
        let evaluated = self.evaluated.len();
        match work(self) {
            Err(Stop::Unsupported) => {
                (self.stream, self.outer, self.faults, self.trying) = before;
                self.evaluated.truncate(evaluated);
                Ok(None)
            }
            outcome => outcome.map(Some),
        }
    }

    fn step(&mut self, steps: usize) -> Lower<()> {
        self.steps += steps;
        require(self.steps <= MAX_STEPS)
    }

    fn fail(&self, error: weir_comprehension::Error) -> Stop {
        Stop::Failed(self.context.convert(error))
    }

    fn text(&self, expr: &ast::Expr) -> String {
        const MAX_BYTES: usize = 300;
        let text = Printer(&self.names).expression(expr);
        if text.len() > MAX_BYTES {
            format!("{}...", &text[..text.floor_char_boundary(MAX_BYTES)])
        } else {
            text
        }
    }

    fn new_slot(&mut self, name: impl Into<Str>) -> Slot {
        self.names.push(name.into());
        self.read.insert(self.names.len() - 1, usize::MAX / 2);
        self.names.len() - 1
    }

    /// A variable for a shape that has no name yet.
    fn named(&mut self, name: &str, shape: Shape, offset: usize) -> ast::Expr {
        let slot = self.new_slot(name);
        self.variables.insert(slot, (shape, Faults::default()));
        ast::Expr::variable(slot, offset)
    }

    fn new_column(&mut self, what: &str) -> String {
        self.columns += 1;
        format!("{what}#{}", self.columns)
    }

    /// Knows the types of these variables.
    fn inference(&self, slots: BTreeSet<Slot>) -> Inference {
        let mut types = vec![Type::Any; self.names.len()];
        for slot in slots {
            types[slot] = match (self.tables.get(&slot), self.variables.get(&slot)) {
                (Some(table), _) => Type::list(sources::row_of(table.as_ref(), "").known()),
                (_, bound) => bound.map_or(Type::Any, |(shape, _)| shape.known()),
            };
        }
        Inference(types)
    }

    fn type_of(&self, expr: &ast::Expr) -> Type {
        self.inference(expr.free()).of(expr)
    }
}
