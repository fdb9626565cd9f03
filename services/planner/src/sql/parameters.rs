//! Binds `$name`, `$1` and `?`. Values enter the plan as typed constants and never pass through text.

use std::collections::HashMap;
use std::convert::Infallible;
use std::ops::ControlFlow;
use std::sync::Arc;

use arrow::array::Array;
use arrow::datatypes::{DataType, Field, FieldRef, SchemaRef};
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{ParamValues, ScalarValue};
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan};
use datafusion::sql::sqlparser::ast::{
    self, Statement, Value, ValueWithSpan, Visit, VisitMut, Visitor, VisitorMut,
};
use datafusion::sql::sqlparser::tokenizer::Location;
use weir_core::{Code, Params, Result, types};
use weir_engine::span_of;

pub(crate) struct Parameters<'a> {
    given: &'a Params,
    /// Whether a parameter may lack its value, as in a statement that is only being prepared.
    open: bool,
    /// The statement's parameters, in the order in which a client binds them.
    names: Vec<String>,
    /// One for each use, and for each item of a list in IN. The plan calls them `$1`, `$2` and so on.
    slots: Vec<Slot>,
}

struct Slot {
    name: String,
    value: Option<ScalarValue>,
    inferred: Option<DataType>,
}

impl<'a> Parameters<'a> {
    pub(crate) fn bound(given: &'a Params) -> Self {
        Self { given, open: false, names: Vec::new(), slots: Vec::new() }
    }

    pub(crate) fn open(given: &'a Params) -> Self {
        Self { open: true, ..Self::bound(given) }
    }

    pub(crate) fn given(&self) -> &'a Params {
        self.given
    }

    /// The values for a script with these parameters, by name. While the script is only prepared, a missing one is NULL.
    pub(crate) fn for_script(&mut self, names: Vec<String>) -> Params {
        let unnamed = names.iter().zip(1u32..).filter(|(name, _)| self.given.get(name).is_none()).filter_map(
            |(name, position)| {
                Some((
                    name.clone(),
                    self.given
                        .get(&position.to_string())
                        .cloned()
                        .or(self.open.then_some(ScalarValue::Null))?,
                ))
            },
        );
        let params = self
            .given
            .names()
            .filter_map(|name| Some((name.to_owned(), self.given.get(name)?.clone())))
            .chain(unnamed)
            .collect();
        self.names = names;
        params
    }

    pub(crate) fn all_bound(&self) -> bool {
        self.slots.iter().all(|slot| slot.value.is_some())
    }

    /// A parameter whose type the statement does not imply is declared as text.
    pub(crate) fn schema(&self) -> SchemaRef {
        let typed =
            |slot: &Slot| Some((slot.name.clone(), slot.inferred.clone().filter(|found| !found.is_null())?));
        let known: HashMap<_, _> = self.slots.iter().filter_map(typed).collect();
        types::schema_of(
            self.names.iter().map(|name| (name, known.get(name).map_or(DataType::Utf8, types::plain))),
        )
    }

    pub(super) fn types(&self) -> Vec<Option<FieldRef>> {
        let field = |value: &ScalarValue| Arc::new(Field::new("", value.data_type(), true));
        self.slots.iter().map(|slot| slot.value.as_ref().map(field)).collect()
    }

    /// Gives each placeholder of the statement its slot.
    pub(crate) fn number(&mut self, statement: &mut Statement) -> Result<()> {
        let mut found = Placeholders(Vec::new());
        let _ = Visit::visit(statement, &mut found);
        found.0.sort_by_key(|placeholder| placeholder.span.start);

        let (mut uses, mut positions, mut marks) = (HashMap::new(), HashMap::new(), 0);
        for ValueWithSpan { value, span } in found.0 {
            let name = match value.to_string().split_at(1) {
                (_, "") => {
                    marks += 1;
                    marks.to_string()
                }
                (_, name) => name.to_owned(),
            };
            let position = *positions.entry(name.clone()).or_insert_with(|| {
                self.names.push(name.clone());
                self.names.len()
            });
            // Flight SQL binds by position, also to parameters that have names.
            let by_position =
                || self.given.get(&position.to_string()).filter(|_| name.parse::<usize>().is_err());
            let value = self.given.get(&name).or_else(by_position).cloned();
            if value.is_none() && !self.open {
                let error = Code::InvalidParameter.error(format!("the parameter ${name} has no value"));
                return Err(error.suggest(&name, self.given.names()).at(span_of(span)));
            }
            uses.insert(span.start, (name, value));
        }
        self.names.sort_by_key(|name| name.parse::<usize>().ok());
        let _ = VisitMut::visit(statement, &mut Numbering { uses, slots: &mut self.slots });
        Ok(())
    }

    pub(crate) fn bind(&mut self, plan: LogicalPlan) -> Result<LogicalPlan> {
        if self.slots.is_empty() {
            return Ok(plan);
        }
        self.compare_text_with_text(&plan)?;
        for (id, data_type) in plan.get_parameter_types()? {
            if let Some(slot) = self.slot(&id) {
                slot.inferred = data_type;
            }
        }
        if !self.all_bound() {
            return Ok(plan);
        }
        let values = self.slots.iter().filter_map(|slot| slot.value.clone());
        Ok(plan.replace_params_with_values(&ParamValues::from(values.collect::<Vec<_>>()))?)
    }

    fn slot(&mut self, id: &str) -> Option<&mut Slot> {
        self.slots.get_mut(id.get(1..)?.parse::<usize>().ok()?.checked_sub(1)?)
    }

    /// On a command line or in a URL, `code=123` can't say that it is text. Beside a text column, it is.
    fn compare_text_with_text(&mut self, plan: &LogicalPlan) -> Result<()> {
        plan.apply_with_subqueries(|node| {
            let schema = merge_schema(&node.inputs());
            node.apply_expressions(|expr| {
                expr.apply(|expr| {
                    let operands: Vec<&Expr> = match expr {
                        Expr::BinaryExpr(binary) if binary.op.negate().is_some() => {
                            vec![&binary.left, &binary.right]
                        }
                        Expr::InList(list) => list.list.iter().chain([list.expr.as_ref()]).collect(),
                        Expr::Like(like) => vec![&like.expr, &like.pattern],
                        _ => Vec::new(),
                    };
                    let is_text = |operand: &&Expr| {
                        operand.any_column_refs() && operand.get_type(&schema).is_ok_and(|t| t.is_string())
                    };
                    for operand in operands.iter().filter(|_| operands.iter().rev().take(2).any(is_text)) {
                        if let Expr::Placeholder(placeholder) = operand
                            && let Some(Slot { value: Some(value), .. }) = self.slot(&placeholder.id)
                            && (value.data_type().is_numeric() || value.data_type() == DataType::Boolean)
                        {
                            *value = value.cast_to(&DataType::Utf8)?;
                        }
                    }
                    Ok(TreeNodeRecursion::Continue)
                })
            })
        })?;
        Ok(())
    }
}

struct Placeholders(Vec<ValueWithSpan>);

impl Visitor for Placeholders {
    type Break = Infallible;

    fn pre_visit_value(&mut self, value: &ValueWithSpan) -> ControlFlow<Infallible> {
        self.0.extend(matches!(value.value, Value::Placeholder(_)).then(|| value.clone()));
        ControlFlow::Continue(())
    }
}

struct Numbering<'a> {
    /// The placeholders that have no slot yet, by where they stand.
    uses: HashMap<Location, (String, Option<ScalarValue>)>,
    slots: &'a mut Vec<Slot>,
}

impl Numbering<'_> {
    fn slot(&mut self, name: String, value: Option<ScalarValue>) -> Value {
        self.slots.push(Slot { name, value, inferred: None });
        Value::Placeholder(format!("${}", self.slots.len()))
    }

    fn spread(&mut self, item: ast::Expr) -> Vec<ast::Expr> {
        let ast::Expr::Value(ValueWithSpan { span, .. }) = &item else { return vec![item] };
        let Some(values) = self.uses.get(&span.start).and_then(|(_, value)| list_items(value.as_ref()?))
        else {
            return vec![item];
        };
        let name = self.uses.remove(&span.start).unwrap_or_default().0;
        values.into_iter().map(|value| ast::Expr::value(self.slot(name.clone(), Some(value)))).collect()
    }
}

fn list_items(value: &ScalarValue) -> Option<Vec<ScalarValue>> {
    let items = match value {
        ScalarValue::List(list) if list.is_valid(0) => list.value(0),
        ScalarValue::LargeList(list) if list.is_valid(0) => list.value(0),
        _ => return None,
    };
    (0..items.len()).map(|index| ScalarValue::try_from_array(&items, index).ok()).collect()
}

impl VisitorMut for Numbering<'_> {
    type Break = Infallible;

    fn pre_visit_expr(&mut self, expr: &mut ast::Expr) -> ControlFlow<Infallible> {
        if let ast::Expr::InList { list, negated, .. } = expr {
            *list = std::mem::take(list).into_iter().flat_map(|item| self.spread(item)).collect();
            if list.is_empty() {
                *expr = ast::Expr::value(Value::Boolean(*negated));
            }
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_value(&mut self, value: &mut ValueWithSpan) -> ControlFlow<Infallible> {
        if let Some((name, given)) = self.uses.remove(&value.span.start) {
            value.value = self.slot(name, given);
        }
        ControlFlow::Continue(())
    }
}
