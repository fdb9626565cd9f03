//! Spells out the short forms of SQL that DataFusion would misread.

use std::convert::Infallible;
use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    CastKind, DataType, ExactNumberInfo, Expr, Select, SelectFlavor, SelectItem, Value, VisitorMut,
};

pub(crate) struct Shorthand;

impl VisitorMut for Shorthand {
    type Break = Infallible;

    /// `FROM t` is `SELECT * FROM t`, and not a table without columns.
    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<Infallible> {
        if select.projection.is_empty() && select.flavor != SelectFlavor::Standard {
            select.projection.push(SelectItem::Wildcard(Default::default()));
            select.flavor = SelectFlavor::Standard;
        }
        ControlFlow::Continue(())
    }

    /// A number with an exponent is a double, and not a decimal.
    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Infallible> {
        if let Expr::Value(value) = expr
            && let Value::Number(digits, _) = &value.value
            && digits.contains(['e', 'E'])
        {
            let text = Box::new(Expr::value(Value::SingleQuotedString(digits.clone())));
            let data_type = DataType::Double(ExactNumberInfo::None);
            *expr = Expr::Cast { kind: CastKind::Cast, expr: text, data_type, array: false, format: None };
        }
        ControlFlow::Continue(())
    }
}
