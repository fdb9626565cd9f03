//! What a value is in the plan. A record stays its separate columns, and a list stays rows, until something needs it whole.

use std::rc::Rc;

use datafusion::common::ScalarValue;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::functions::core::expr_fn::{get_field, named_struct};
use datafusion::logical_expr::{Case, Expr, lit};
use weir_comprehension::value::Names;
use weir_comprehension::{Type, Value};

use super::collections::Many;
use super::{Lower, Lowering, Stop};
use crate::comprehension::runtime::{Layout, encode, field_names};

#[derive(Clone)]
pub(super) enum Shape {
    Constant(Value),
    Column(Column),
    Record(Record),
    Many(Rc<Many>),
}

#[derive(Clone, PartialEq)]
pub(super) struct Column {
    pub(super) expr: Expr,
    pub(super) known: Type,
    /// Whether it may be None. A row with a fault may hold NULL regardless.
    pub(super) nullable: bool,
}

#[derive(Clone)]
pub(super) struct Record {
    pub(super) fields: Rc<[Shape]>,
    pub(super) names: Option<Names>,
    pub(super) is_dict: bool,
    /// Where this does not hold, the record is None.
    pub(super) present: Option<Expr>,
}

pub(super) fn case(condition: Expr, then: Expr, otherwise: Option<Expr>) -> Expr {
    Expr::Case(Case::new(None, vec![(condition.into(), then.into())], otherwise.map(Box::new)))
}

/// How many nodes it has. A list of constants counts as one.
pub(super) fn size_of(expr: &Expr) -> usize {
    let mut size = 0;
    let _ = expr.apply(|node| {
        size += 1;
        Ok(if let Expr::InList(list) = node {
            size += size_of(&list.expr);
            TreeNodeRecursion::Jump
        } else {
            TreeNodeRecursion::Continue
        })
    });
    size
}

impl Column {
    pub(super) fn new(expr: Expr, known: Type) -> Self {
        Self { expr, known, nullable: false }
    }

    pub(super) fn nullable(expr: Expr, known: Type) -> Self {
        Self { expr, known, nullable: true }
    }

    pub(super) fn constant(value: &Value) -> Lower<Self> {
        let known = Type::of(value).bounded();
        let scalar = match value {
            // As narrow as it can be, so that a column is not widened to compare with it.
            Value::Decimal(exact) if exact.scale() <= 38 => {
                let digits = exact.unscaled().unsigned_abs().checked_ilog10().unwrap_or(0) as u8 + 1;
                ScalarValue::Decimal128(
                    Some(exact.unscaled()),
                    digits.max(exact.scale()),
                    exact.scale() as i8,
                )
            }
            _ => {
                let array = encode(std::slice::from_ref(value), &known, Layout::Plan)
                    .map_err(|_| Stop::Unsupported)?;
                ScalarValue::try_from_array(&array, 0)?
            }
        };
        Ok(Self { expr: lit(scalar), known, nullable: value.is_none() })
    }
}

impl From<Column> for Shape {
    fn from(column: Column) -> Self {
        Self::Column(column)
    }
}

impl Record {
    pub(super) fn is_row(&self) -> bool {
        self.names.as_ref().is_some_and(Names::is_row)
    }

    pub(super) fn field(&self, name: &str) -> Option<&Shape> {
        self.fields.get(self.names.as_ref()?.position(name)?)
    }

    pub(super) fn map(&self, change: impl FnMut(&Shape) -> Lower<Shape>) -> Lower<Self> {
        Ok(Self { fields: self.fields.iter().map(change).collect::<Lower<_>>()?, ..self.clone() })
    }
}

impl Shape {
    pub(super) fn known(&self) -> Type {
        match self {
            Self::Constant(value) => Type::of(value).bounded(),
            Self::Column(column) => column.known.clone(),
            Self::Record(Record { fields, names, is_dict, .. }) => {
                match (fields.iter().map(Self::known).collect(), names) {
                    (fields, Some(keys)) if *is_dict => Type::Dict(fields, keys.clone()),
                    (fields, _) => Type::Tuple(fields, names.clone()),
                }
            }
            Self::Many(many) if many.is_set => Type::Set(many.item.known().into()),
            Self::Many(many) => Type::list(many.item.known()),
        }
    }

    /// A struct column is one too.
    pub(super) fn as_record(&self) -> Option<Record> {
        let column = match self {
            Self::Record(record) => return Some(record.clone()),
            Self::Column(column) if matches!(column.known, Type::Tuple(..) | Type::Dict(..)) => column,
            _ => return None,
        };
        let fields = field_names(&column.known).into_iter().zip(column.known.parts());
        Some(Record {
            fields: fields
                .map(|(name, known)| {
                    Column::nullable(get_field(column.expr.clone(), name), known.clone()).into()
                })
                .collect(),
            names: column.known.names().cloned(),
            is_dict: matches!(column.known, Type::Dict(..)),
            present: column.nullable.then(|| column.expr.clone().is_not_null()),
        })
    }

    /// Expressions that between them name every column that it reads.
    pub(super) fn exprs(&self) -> Vec<Expr> {
        match self {
            Self::Constant(_) => Vec::new(),
            Self::Column(column) => vec![column.expr.clone()],
            Self::Record(record) => {
                record.fields.iter().flat_map(Self::exprs).chain(record.present.clone()).collect()
            }
            Self::Many(many) => many.anchor().into_iter().collect(),
        }
    }
}

impl Lowering {
    /// As one column.
    pub(super) fn pack(&mut self, shape: &Shape) -> Lower<Column> {
        match shape {
            Shape::Constant(value) => Column::constant(value),
            Shape::Column(column) => Ok(column.clone()),
            Shape::Many(many) => self.list_of(many),
            Shape::Record(record) => {
                let (known, mut arguments) = (shape.known(), Vec::new());
                for (name, field) in field_names(&known).into_iter().zip(record.fields.iter()) {
                    arguments.extend([lit(name), self.pack(field)?.expr]);
                }
                Ok(match &record.present {
                    Some(present) => {
                        Column::nullable(case(present.clone(), named_struct(arguments), None), known)
                    }
                    None => Column::new(named_struct(arguments), known),
                })
            }
        }
    }
}
