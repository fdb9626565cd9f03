//! Lists that stay rows: those of a group, of a window and of a nested query. `sum` and its kin become aggregates of
//! those rows, and the list is built only for what needs it whole.

use std::cmp::Ordering;
use std::rc::Rc;

use arrow::datatypes::DataType;
use datafusion::functions::core::expr_fn::named_struct;
use datafusion::functions_aggregate::expr_fn::{array_agg, count, count_distinct, max, min, sum};
use datafusion::logical_expr::{Expr, ExprFunctionExt, Operator, cast, lit, scalar_subquery};
use weir_comprehension::syntax::{self as ast, ClauseKind, Comparison, Form, Op};
use weir_comprehension::{Exception, Host, Type};
use weir_engine::rules::Checked;

use super::faults::Faults;
use super::relation::{Site, SiteKind, column};
use super::shape::{Column, Record, Shape, case};
use super::{Lower, Lowering, OrUnsupported, Stop, require};
use crate::comprehension::runtime::{Call, Fold, Function, Layout, Measure};

#[derive(Clone)]
pub(super) struct Many {
    site: Rc<Site>,
    /// In terms of the site's input.
    pub(super) item: Shape,
    /// Which of the site's rows are in the list.
    condition: Option<Expr>,
    /// What computing an item may raise.
    faults: Faults,
    pub(super) is_set: bool,
    /// Whether it is a set whose rows may still repeat an item.
    distinct: bool,
    tie: Tie,
}

/// How the site's results reach the rows that use them.
#[derive(Clone)]
enum Tie {
    /// They are those rows.
    Own,
    /// By a left join, in which no match is an empty list.
    Joined,
    /// By a subquery of one row, with what its rows may raise.
    Shared(Faults),
}

impl Many {
    pub(super) fn of(site: Rc<Site>, item: Shape) -> Self {
        Self {
            site,
            item,
            condition: None,
            faults: Faults::default(),
            is_set: false,
            distinct: false,
            tie: Tie::Own,
        }
    }

    /// Stands for the columns that its aggregates will be.
    pub(super) fn anchor(&self) -> Option<Expr> {
        (!matches!(self.tie, Tie::Shared(_))).then(|| column(&self.site.name))
    }

    fn may_be_empty(&self) -> bool {
        self.condition.is_some() || !matches!(self.tie, Tie::Own)
    }

    fn is_window(&self) -> bool {
        matches!(self.site.kind, SiteKind::Window(_))
    }

    fn only(&self, condition: Expr) -> Self {
        Self {
            condition: Some(self.condition.iter().cloned().fold(condition, |new, old| old.and(new))),
            ..self.clone()
        }
    }

    fn call(&self, aggregate: Expr) -> Lower<Expr> {
        let aggregate = match &self.condition {
            Some(condition) => aggregate.filter(condition.clone()).build()?,
            None => aggregate,
        };
        require(!self.is_window() && self.site.rows.borrow().computes(&aggregate))?;
        Ok(self.site.add(None, aggregate))
    }

    /// NULL where there is no item.
    fn measure(&self, measure: Measure, values: Expr) -> Lower<Expr> {
        if self.is_window() {
            let values =
                self.condition.iter().fold(values, |values, condition| case(condition.clone(), values, None));
            return Ok(self.site.add(Some(Call::Measure(measure)), values));
        }
        self.call(match measure {
            Measure::Sum => sum(values),
            Measure::Min => min(values),
            Measure::Max => max(values),
        })
    }

    fn count(&self) -> Lower<Expr> {
        match (self.is_window(), &self.condition, &self.tie) {
            (true, None, _) => Ok(self.site.add(Some(Call::Length), lit(1i64))),
            (true, ..) => self.measure(Measure::Sum, lit(1i64)).map(or_zero),
            (_, _, Tie::Joined) => self.call(count(lit(1i64))).map(or_zero),
            _ => self.call(count(lit(1i64))),
        }
    }
}

fn or_zero(number: Expr) -> Expr {
    case(number.clone().is_null(), lit(0i64), Some(number))
}

impl Lowering {
    /// Whether it reads rows that a list could be made from.
    pub(super) fn reads_many(&self, expr: &ast::Expr) -> bool {
        let is_many = |node: &ast::Expr| {
            matches!(node.as_variable().and_then(|slot| self.variables.get(&slot)), Some((Shape::Many(_), _)))
        };
        self.is_relational(expr) || expr.any(&is_many)
    }

    pub(super) fn many(&mut self, expr: &ast::Expr) -> Lower<Rc<Many>> {
        require(self.reads_many(expr))?;
        if let Shape::Many(many) = self.native(expr)? { Ok(many) } else { Err(Stop::Unsupported) }
    }

    /// A nested query, grouped by what ties it to the rows so far.
    pub(super) fn nested(&mut self, fill: impl FnOnce(&mut Self) -> Lower<Shape>) -> Lower<Many> {
        let (_, (item, site, faults, conditions)) = self.subquery(|this| {
            let (item, mut by) = (fill(this)?, Vec::new());
            require(item.exprs().iter().all(|expr| this.stream.computes(expr)))?;
            let conditions = this.correlate(&mut by)?;
            this.aggregate_rows(by).map(|(site, faults)| (item, site, faults, conditions))
        })?;
        if conditions.is_empty() {
            return Ok(Many { tie: Tie::Shared(faults), ..Many::of(site, item) });
        }
        self.left_join(site.part(), conditions)?;
        self.faults.add(faults);
        Ok(Many { tie: Tie::Joined, ..Many::of(site, item) })
    }

    /// Runs `work` on the rows that the list is made of.
    fn within<T>(&mut self, many: &Many, work: impl FnOnce(&mut Self) -> Lower<T>) -> Lower<(T, Faults)> {
        let (mut rows, outer) = (many.site.rows.borrow().clone(), std::mem::take(&mut self.outer));
        let outcome = self.on(&mut rows, |this| match &many.condition {
            Some(condition) => this.catching(|this| this.guarded(condition, work)),
            None => this.catching(work),
        });
        self.outer = outer;
        outcome.inspect(|_| *many.site.rows.borrow_mut() = rows)
    }

    /// `[f(x) for x in xs if c]`, where `xs` is such a list, and so is the result.
    pub(super) fn derived(&mut self, expr: &ast::Expr) -> Lower<Many> {
        if let Some((function @ ("list" | "set"), [items])) = expr.as_call() {
            let many = self.many(items)?;
            return require(!many.distinct).map(|()| Many {
                is_set: function == "set",
                distinct: function == "set",
                ..Many::clone(&many)
            });
        }
        if let Some(("zip", lists @ [_, ..])) = expr.as_call() {
            let lists = lists.iter().map(|list| self.many(list)).collect::<Lower<Vec<_>>>()?;
            require(lists.iter().all(|list| {
                Rc::ptr_eq(&list.site, &lists[0].site)
                    && list.condition.is_none()
                    && list.faults.is_empty()
                    && !list.distinct
            }))?;
            let fields = lists.iter().map(|list| list.item.clone()).collect();
            return Ok(Many {
                item: Shape::Record(Record { fields, names: None, is_dict: false, present: None }),
                is_set: false,
                ..Many::clone(&lists[0])
            });
        }
        let (Op::Query(query), [result]) = (&expr.op, &expr.args[..]) else { return Err(Stop::Unsupported) };
        let (ClauseKind::For(target), source) = (&query.clauses[0].kind, &query.clauses[0].args[0]) else {
            return Err(Stop::Unsupported);
        };
        require(!self.is_relational(source))?;
        let mut many = Many::clone(&*self.many(source)?);
        require(!many.distinct)?;
        // A window's own variables are columns of its rows too, where they would mean each item's.
        let uses_others = |inner: &ast::Expr| {
            inner
                .free()
                .difference(&expr.bound())
                .any(|slot| !self.is_constant(&ast::Expr::variable(*slot, 0)))
        };
        require(!(many.is_window() && expr.children().skip(1).any(uses_others)))?;
        self.bind(target, many.item.clone(), &many.faults.clone())?;
        for clause in &query.clauses[1..] {
            let faults = match &clause.kind {
                ClauseKind::Where => {
                    let (test, faults) = self.within(&many, |this| this.test(&clause.args[0]))?;
                    many = many.only(test.expr);
                    faults
                }
                ClauseKind::Let(target) => {
                    let (value, faults) = self.within(&many, |this| this.value(&clause.args[0]))?;
                    self.bind(target, value, &faults).map(|()| faults)?
                }
                _ => return Err(Stop::Unsupported),
            };
            many.faults.add(faults);
        }
        let (item, faults) = self.within(&many, |this| this.value(result))?;
        many.faults.add(faults);
        Ok(Many { item, is_set: query.form == Form::Set, distinct: query.form == Form::Set, ..many })
    }

    /// Computes something from the list, and brings it and its faults to the rows that use it.
    fn summarise(&mut self, many: &Many, summary: impl FnOnce(&mut Self) -> Lower<Column>) -> Lower<Column> {
        let (summary, later) = self.catching(summary)?;
        let mut faults = if let Tie::Shared(faults) = &many.tie { faults.clone() } else { Faults::default() };
        if let Some(number) = many.faults.number() {
            faults.add(Faults::numbered(
                Many { condition: None, ..many.clone() }.measure(Measure::Min, number)?,
            ));
        }
        faults.add(later);
        if !matches!(many.tie, Tie::Shared(_)) {
            self.faults.add(faults);
            return Ok(summary);
        }
        let subquery = |expr: Expr| {
            many.site
                .part()
                .select(vec![expr.alias("value")], Vec::new())
                .map(|plan| scalar_subquery(plan.into()))
        };
        let Some(number) = faults.number() else {
            return Ok(Column { expr: subquery(summary.expr)?, ..summary });
        };
        let outcome = subquery(named_struct(vec![lit("value"), summary.expr, lit("fault"), number]))?;
        self.faults.add(Faults::numbered(Function::Fault.call(vec![outcome.clone()])));
        Ok(Column { expr: Function::Value.call(vec![outcome]), ..summary })
    }

    /// The item as one column, in the site's rows.
    fn item_of(&mut self, many: &Rc<Many>) -> Lower<(Many, Column)> {
        let (item, faults) = self.within(many, |this| {
            this.pack(&many.item).map(|item| Column { nullable: this.is_nullable(&item), ..item })
        })?;
        let mut many = Many::clone(many);
        many.faults.add(faults);
        Ok((many, item))
    }

    pub(super) fn list_of(&mut self, many: &Rc<Many>) -> Lower<Column> {
        let known = Shape::Many(many.clone()).known();
        let (many, item) = self.item_of(many)?;
        let list = self.summarise(&many, |_| {
            let list = if many.is_window() {
                require(many.condition.is_none()).map(|()| many.site.add(Some(Call::Items), item.expr))?
            } else {
                let order = many.site.rows.borrow().order.clone();
                many.call(if order.is_empty() {
                    array_agg(item.expr)
                } else {
                    array_agg(item.expr).order_by(order).build()?
                })?
            };
            Ok(Column::new(
                if many.may_be_empty() { Function::OrEmpty.call(vec![list]) } else { list },
                known.clone(),
            ))
        })?;
        if !many.distinct {
            return Ok(list);
        }
        let items = self.named("items", Column { known: Type::list(known.item()), ..list }.into(), 0);
        self.evaluate_as(&ast::Expr::call("set", vec![items], 0), known.parsed(), Layout::Plan)
    }

    /// A function of a list that needs no list.
    pub(super) fn aggregate(&mut self, function: &str, items: &ast::Expr, offset: usize) -> Lower<Column> {
        let many = self.many(items)?;
        match function {
            "len" if !many.distinct => self.summarise(&many, |_| Ok(Column::new(many.count()?, Type::Int))),
            "empty" | "bool" => {
                let test = if function == "empty" { Expr::eq } else { Expr::gt };
                self.summarise(&many, |_| Ok(Column::new(test(many.count()?, lit(0i64)), Type::Bool)))
            }
            "any" | "all" => {
                let item = self.named("item", many.item.clone(), offset);
                let decides =
                    if function == "any" { item } else { ast::Expr::new(Op::Not, vec![item], offset) };
                let found = self.exists(&many, &decides)?;
                Ok(if function == "any" { found } else { Column::new(!found.expr, Type::Bool) })
            }
            _ => {
                let (many, item) = self.item_of(&many)?;
                self.summarise(&many, |this| this.reduce(function, &many, item, offset))
            }
        }
    }

    /// Python stops at the first item that decides, so the others' faults count only if there is none.
    fn exists(&mut self, many: &Many, condition: &ast::Expr) -> Lower<Column> {
        let (test, faults) = self.within(many, |this| this.test(condition))?;
        let mut matching = many.only(test.expr);
        matching.faults.add(faults);
        let (found, faults) = self.catching(|this| {
            this.summarise(&matching, |_| Ok(Column::new(matching.count()?.gt(lit(0i64)), Type::Bool)))
        })?;
        self.faults.add(faults.only_if(&!found.expr.clone()));
        Ok(found)
    }

    /// `item in list`. For a query, that is a join on the item.
    pub(super) fn is_among(&mut self, item: &ast::Expr, list: &ast::Expr) -> Lower<Column> {
        let equals = |candidate| {
            ast::Expr::new(Op::Compare(vec![Comparison::Equal]), vec![candidate, item.clone()], item.offset)
        };
        if !self.is_relation(list) {
            let many = self.many(list)?;
            require(!many.is_window() || self.is_constant(item))?;
            let candidate = self.named("item", many.item.clone(), list.offset);
            return self.exists(&many, &equals(candidate));
        }
        let many = self.nested(|this| {
            let candidate = this.relation(list)?;
            let candidate = this.named("item", candidate, list.offset);
            this.condition(&equals(candidate)).map(|()| Shape::Constant(true.into()))
        })?;
        self.summarise(&many, |_| Ok(Column::new(many.count()?.gt(lit(0i64)), Type::Bool)))
    }

    fn reduce(&mut self, function: &str, many: &Many, item: Column, offset: usize) -> Lower<Column> {
        if item.nullable && function != "len" && !self.context.has_sql_nulls() {
            let error = Exception::Type
                .error(format!("{function} does not apply to a list that holds None"))
                .at(offset);
            self.raise_if(many.only(item.expr.clone().is_null()).count()?.gt(lit(0i64)), error);
        }
        let nothing = Exception::Value.error(format!("{function} has no items to go by")).at(offset);
        let narrow = !many.is_window()
            || matches!(item.known, Type::Int | Type::Float | Type::Bool | Type::Decimal(..20));
        let number = if item.known == Type::Bool {
            Column { expr: cast(item.expr.clone(), DataType::Int64), known: Type::Int, ..item }
        } else {
            item.clone()
        };
        let (measure, best) = match function {
            "len" => {
                require(item.is_ordered())?;
                let none =
                    item.nullable.then(|| many.only(item.expr.clone().is_null()).count()).transpose()?;
                let distinct = or_zero(many.call(count_distinct(item.expr))?);
                return Ok(Column::new(
                    none.into_iter()
                        .fold(distinct, |count, none| count + cast(none.gt(lit(0i64)), DataType::Int64)),
                    Type::Int,
                ));
            }
            "statistics.mean" | "statistics.fmean" => {
                require(number.known.is_number() && narrow && !many.distinct)?;
                let count =
                    if item.nullable { many.only(item.expr.is_not_null()) } else { many.clone() }.count()?;
                if item.nullable || many.may_be_empty() {
                    self.raise_if(count.clone().eq(lit(0i64)), nothing);
                }
                // An empty sum is NULL, so nothing is divided by zero.
                let wide = if number.known == Type::Int {
                    cast(number.expr, DataType::Decimal128(20, 0))
                } else {
                    number.expr
                };
                return Ok(Column::new(
                    Checked::call(Operator::Divide, many.measure(Measure::Sum, wide)?, count),
                    Type::Float,
                ));
            }
            "sum" => require(!many.distinct && !self.trying).map(|()| (Measure::Sum, None))?,
            "min" => (Measure::Min, Some(Ordering::Less)),
            "max" => (Measure::Max, Some(Ordering::Greater)),
            _ => return Err(Stop::Unsupported),
        };
        let item = if measure == Measure::Sum { number } else { item };
        let result = if item.is_packed() {
            let outcome =
                many.call(Fold::function(best, offset, self.context.clone()).call(vec![item.expr]))?;
            self.faults.add(Faults::numbered(Function::Fault.call(vec![outcome.clone()])));
            Function::Value.call(vec![outcome])
        } else {
            require(
                narrow
                    && if measure == Measure::Sum || many.is_window() {
                        item.known.is_number()
                    } else {
                        item.is_ordered()
                    },
            )?;
            many.measure(measure, item.expr)?
        };
        let is_empty = if item.nullable { many.count()?.eq(lit(0i64)) } else { result.clone().is_null() };
        let expr = match (many.may_be_empty(), measure) {
            (false, _) => result,
            (true, Measure::Sum) => case(is_empty, Column::zero(&item.known).or_unsupported()?, Some(result)),
            (true, _) => {
                self.raise_if(is_empty, nothing.with_hint("give it default=None"));
                result
            }
        };
        Ok(Column { expr, ..item })
    }

    /// The item of the last row, as a map's repeated key has it.
    pub(super) fn last_of(&mut self, many: Many) -> Lower<Column> {
        let (many, item) = self.item_of(&many.into())?;
        let order = many.site.rows.borrow().order.clone();
        self.summarise(&many, |_| {
            Ok(Column {
                expr: many.call(datafusion::functions_aggregate::expr_fn::last_value(item.expr, order))?,
                ..item
            })
        })
    }
}
