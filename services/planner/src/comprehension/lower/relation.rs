//! The operators under construction. They become a plan only at the end, since a later `sum(x)` adds to an earlier group.

use std::cell::RefCell;
use std::collections::HashSet;
use std::rc::Rc;

use datafusion::common::{Column, DFSchema, JoinType, Result, UnnestOptions};
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{
    Aggregate, EmptyRelation, Expr, Filter, LogicalPlan, LogicalPlanBuilder, Operator, Projection, SortExpr,
};

use super::faults::Faults;
use super::{Lower, Lowering, OrUnsupported};
use crate::comprehension::runtime::{Call, Frame, Frames};

pub(super) enum Node {
    Plan(LogicalPlan),
    Filter(Rc<Node>, Expr),
    Compute(Rc<Node>, String, Expr),
    /// A NULL list gives one row.
    Unnest(Rc<Node>, String),
    Product(Rc<Node>, Rc<Node>),
    LeftJoin(Rc<Node>, Rc<Node>, Expr),
    Slice {
        input: Rc<Node>,
        order: Vec<SortExpr>,
        skip: usize,
        fetch: Option<usize>,
    },
    Site(Rc<Site>),
}

/// A place where many rows become one: a group, or a window.
pub(super) struct Site {
    pub(super) name: String,
    /// Its input, in one part.
    pub(super) rows: RefCell<Stream>,
    pub(super) kind: SiteKind,
    /// An aggregate function or, for a window, a call's argument.
    calls: RefCell<Vec<(Option<Call>, Expr)>>,
}

pub(super) enum SiteKind {
    Group(Vec<Expr>),
    Window(Frame),
}

/// The rows so far: the product of the parts. Parts are joined only when a condition or a result reads both.
#[derive(Clone, Default)]
pub(super) struct Stream {
    pub(super) parts: Vec<Part>,
    /// What its rows will raise, if they reach the result.
    pub(super) faults: Faults,
    /// Those of them that leave a query's item without a value.
    pub(super) item_faults: Faults,
    pub(super) order: Vec<SortExpr>,
    /// Whether the result must be sorted. If not, `order` only keeps the items of one row's list in theirs.
    pub(super) sorted: bool,
    /// Whether two rows may be equal in `order`.
    pub(super) has_ties: bool,
    pub(super) grouped: bool,
    pub(super) not_null: Vec<Expr>,
    /// Conditions that also read the query around this one.
    pub(super) correlations: Vec<Expr>,
}

#[derive(Clone)]
pub(super) struct Part {
    pub(super) node: Rc<Node>,
    pub(super) owners: HashSet<String>,
}

pub(super) fn column(name: &str) -> Expr {
    Expr::Column(Column::new_unqualified(name))
}

/// A column belongs to its table, to its site, or to itself.
pub(super) fn owners<'a>(exprs: impl IntoIterator<Item = &'a Expr>) -> HashSet<String> {
    let owner = |column: &Column| match &column.relation {
        Some(table) => table.table().to_owned(),
        None => column.name.split(':').next().unwrap_or_default().to_owned(),
    };
    exprs.into_iter().flat_map(Expr::column_refs).map(owner).collect()
}

impl Site {
    pub(super) fn new(name: String, rows: Stream, kind: SiteKind) -> Rc<Self> {
        Rc::new(Self { name, rows: rows.into(), kind, calls: RefCell::default() })
    }

    /// The column that holds the call's result.
    pub(super) fn add(&self, call: Option<Call>, expr: Expr) -> Expr {
        let (mut calls, call) = (self.calls.borrow_mut(), (call, expr));
        let index = calls.iter().position(|known| *known == call).unwrap_or_else(|| {
            calls.push(call);
            calls.len() - 1
        });
        column(&format!("{}:{index}", self.name))
    }

    pub(super) fn part(self: &Rc<Self>) -> Part {
        let mut owners = self.rows.borrow().parts[0].owners.clone();
        owners.insert(self.name.clone());
        Part { node: Node::Site(self.clone()).into(), owners }
    }
}

impl Part {
    pub(super) fn new(plan: LogicalPlan, owner: &str) -> Self {
        Self { node: Node::Plan(plan).into(), owners: [owner.into()].into() }
    }

    pub(super) fn wrap(&mut self, operator: impl FnOnce(Rc<Node>) -> Node) {
        self.node = operator(self.node.clone()).into();
    }

    /// The plan that gives `columns` in `order`.
    pub(super) fn select(&self, columns: Vec<Expr>, order: Vec<SortExpr>) -> Result<LogicalPlan> {
        let mut used = HashSet::new();
        note(&mut used, columns.iter().chain(order.iter().map(|key| &key.expr)));
        // Nothing is computed after the sort, since the engine would spread that over threads and lose the order.
        let names = columns.iter().map(|expr| column(&expr.schema_name().to_string())).collect();
        let name = |index| format!("order#{index}");
        let keys = order.iter().enumerate().map(|(index, key)| key.expr.clone().alias(name(index)));
        let rows = Projection::try_new(
            columns.into_iter().chain(keys).collect(),
            self.node.build(&mut used)?.into(),
        )?;
        let order =
            order.iter().enumerate().map(|(index, key)| key.with_expr(column(&name(index)))).collect();
        Projection::try_new(names, sorted(LogicalPlan::Projection(rows), order)?.into())
            .map(LogicalPlan::Projection)
    }
}

impl Stream {
    pub(super) fn has(&self, owner: &String) -> bool {
        self.parts.iter().any(|part| part.owners.contains(owner))
    }

    pub(super) fn computes(&self, expr: &Expr) -> bool {
        owners([expr]).iter().all(|owner| self.has(owner))
    }

    /// Notes what can't be NULL where `condition` holds.
    pub(super) fn learn(&mut self, condition: &Expr) {
        use Operator::*;
        for part in split_conjunction(condition) {
            match part {
                Expr::IsNotNull(operand) => self.not_null.push(*operand.clone()),
                Expr::BinaryExpr(test) if matches!(test.op, Eq | NotEq | Lt | LtEq | Gt | GtEq) => {
                    self.not_null.extend([*test.left.clone(), *test.right.clone()]);
                }
                _ => {}
            }
        }
    }
}

fn note<'a>(used: &mut HashSet<String>, exprs: impl IntoIterator<Item = &'a Expr>) {
    used.extend(exprs.into_iter().flat_map(Expr::column_refs).map(|column| column.name.clone()));
}

fn sorted(input: LogicalPlan, order: Vec<SortExpr>) -> Result<LogicalPlan> {
    if order.is_empty() { Ok(input) } else { LogicalPlanBuilder::from(input).sort(order)?.build() }
}

impl Node {
    /// `used` are the columns that the operators above read. What only gives others is left out.
    fn build(&self, used: &mut HashSet<String>) -> Result<LogicalPlan> {
        let builder = |node: &Self, used: &mut _| node.build(used).map(LogicalPlanBuilder::from);
        match self {
            Self::Plan(plan) => Ok(plan.clone()),
            Self::Filter(input, condition) => {
                note(used, [condition]);
                Filter::try_new(condition.clone(), input.build(used)?.into()).map(LogicalPlan::Filter)
            }
            Self::Compute(input, name, _) if !used.contains(name) => input.build(used),
            Self::Compute(input, name, expr) => {
                let above = used.clone();
                note(used, [expr]);
                let input = input.build(used)?;
                let kept = input.schema().columns().into_iter().filter(|column| above.contains(&column.name));
                let columns = kept.map(Expr::Column).chain([expr.clone().alias(name)]).collect();
                Projection::try_new(columns, input.into()).map(LogicalPlan::Projection)
            }
            Self::Unnest(input, name) => {
                used.insert(name.clone());
                builder(input, used)?
                    .unnest_column_with_options(Column::new_unqualified(name), UnnestOptions::new())?
                    .build()
            }
            Self::Product(left, right) => builder(left, used)?.cross_join(right.build(used)?)?.build(),
            Self::LeftJoin(left, right, on) => {
                note(used, [on]);
                builder(left, used)?.join_on(right.build(used)?, JoinType::Left, [on.clone()])?.build()
            }
            Self::Slice { input, order, skip, fetch } => {
                note(used, order.iter().map(|key| &key.expr));
                LogicalPlanBuilder::from(sorted(input.build(used)?, order.clone())?)
                    .limit(*skip, *fetch)?
                    .build()
            }
            Self::Site(site) => site.build(used),
        }
    }
}

impl Site {
    fn build(&self, used: &mut HashSet<String>) -> Result<LogicalPlan> {
        let (rows, calls) = (self.rows.borrow(), self.calls.borrow());
        let named = calls
            .iter()
            .enumerate()
            .map(|(index, (call, expr))| (format!("{}:{index}", self.name), *call, expr.clone()));
        let calls: Vec<_> = named.filter(|(name, ..)| used.contains(name)).collect();
        note(used, calls.iter().map(|(.., expr)| expr));
        match &self.kind {
            SiteKind::Group(keys) => {
                note(used, keys);
                let calls = calls.into_iter().map(|(name, _, expr)| expr.alias(name)).collect();
                Aggregate::try_new(rows.parts[0].node.build(used)?.into(), keys.clone(), calls)
                    .map(LogicalPlan::Aggregate)
            }
            SiteKind::Window(frame) => {
                note(used, rows.order.iter().map(|key| &key.expr));
                let calls =
                    calls.into_iter().filter_map(|(name, call, expr)| Some((name, call?, expr))).collect();
                Frames::plan(rows.parts[0].node.build(used)?, *frame, rows.order.clone(), calls)
            }
        }
    }
}

impl Lowering {
    /// Joins the parts that have these columns into one.
    pub(super) fn part_with(&mut self, wanted: &HashSet<String>) -> Lower<&mut Part> {
        super::require(wanted.iter().all(|owner| self.stream.has(owner)))?;
        let is_wanted = |part: &Part| !part.owners.is_disjoint(wanted);
        if self.stream.parts.is_empty() {
            self.join_all();
        }
        let first = self.stream.parts.iter().position(is_wanted).unwrap_or(0);
        let others: Vec<_> = self.stream.parts.extract_if(first + 1.., |part| is_wanted(part)).collect();
        for other in others {
            self.stream.parts[first] = self.product(self.stream.parts[first].clone(), other);
        }
        self.stream.parts.get_mut(first).or_unsupported()
    }

    pub(super) fn join_all(&mut self) -> &mut Part {
        let mut parts = std::mem::take(&mut self.stream.parts).into_iter();
        let one_row = || {
            Part::new(
                LogicalPlan::EmptyRelation(EmptyRelation {
                    produce_one_row: true,
                    schema: DFSchema::empty().into(),
                }),
                "one row",
            )
        };
        let first = parts.next().unwrap_or_else(one_row);
        self.stream.parts = vec![parts.fold(first, |joined, part| self.product(joined, part))];
        &mut self.stream.parts[0]
    }

    /// Adds a column, to as few rows as can give it.
    pub(super) fn compute(&mut self, what: &str, expr: Expr) -> Lower<Expr> {
        let name = self.new_column(what);
        let part = self.part_with(&owners([&expr]))?;
        part.owners.insert(name.clone());
        part.wrap(|input| Node::Compute(input, name.clone(), expr));
        Ok(column(&name))
    }

    pub(super) fn filter(&mut self, condition: Expr) -> Lower<()> {
        self.stream.learn(&condition);
        if !self.stream.computes(&condition) {
            self.stream.correlations.push(condition);
            return super::require(!self.outer.is_empty());
        }
        let condition = self.as_hinted(condition);
        self.part_with(&owners([&condition]))?.wrap(|input| Node::Filter(input, condition));
        Ok(())
    }

    /// Runs `work` on the rows of another stream.
    pub(super) fn on<T>(
        &mut self,
        stream: &mut Stream,
        work: impl FnOnce(&mut Self) -> Lower<T>,
    ) -> Lower<T> {
        let own = std::mem::replace(&mut self.stream, stream.clone());
        let outcome = work(self);
        let changed = std::mem::replace(&mut self.stream, own);
        outcome.inspect(|_| *stream = changed)
    }
}
