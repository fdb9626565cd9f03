//! A tree as text again, for EXPLAIN and for errors.

use super::{Clause, ClauseKind, Edge, Expr, Form, Member, Op, Pattern, Slot, Target};
use crate::value::Str;

/// A longer list of operands is cut short.
const MAX_LISTED: usize = 20;

/// Holds the name of each slot.
pub struct Printer<'a>(pub &'a [Str]);

fn listed(items: impl Iterator<Item = String>, separator: &str) -> String {
    let mut items: Vec<_> = items.take(MAX_LISTED + 1).collect();
    items.iter_mut().skip(MAX_LISTED).for_each(|last| *last = "...".into());
    items.join(separator)
}

impl Printer<'_> {
    pub fn expression(&self, expr: &Expr) -> String {
        let all = |args: &[Expr]| listed(args.iter().map(|arg| self.expression(arg)), ", ");
        let operands = |separator: &str| listed(expr.args.iter().map(|arg| self.operand(arg)), separator);
        let operand = |index: usize| self.operand(&expr.args[index]);
        let arguments = |keywords: &[Str]| {
            let (positional, named) = expr.args[1..].split_at(expr.args.len() - 1 - keywords.len());
            let named =
                keywords.iter().zip(named).map(|(name, arg)| format!("{name}={}", self.expression(arg)));
            listed(positional.iter().map(|arg| self.expression(arg)).chain(named), ", ")
        };
        match &expr.op {
            _ if let Some(builtin) = expr.as_builtin() => builtin.name.into(),
            Op::Constant(value) => value.brief(),
            Op::Name(name) => name.into(),
            Op::Variable(slot) => self.0[*slot].to_string(),
            Op::List => format!("[{}]", all(&expr.args)),
            Op::Set => format!("{{{}}}", all(&expr.args)),
            Op::Tuple { .. } => format!("({})", all(&expr.args)),
            Op::Dict => format!("{{{}}}", listed(expr.args.chunks(2).map(|entry| self.entry(entry)), ", ")),
            Op::Spread => format!("*{}", operand(0)),
            Op::Not => format!("not {}", operand(0)),
            Op::Negate => format!("-{}", operand(0)),
            Op::Binary(operator) => operands(&format!(" {} ", operator.symbol())),
            Op::Compare(tests) => (1..).zip(tests).fold(operand(0), |text, (index, test)| {
                format!("{text} {} {}", test.symbol(), operand(index))
            }),
            Op::And => operands(" and "),
            Op::Or => operands(" or "),
            Op::If => format!("{} if {} else {}", operand(1), operand(0), operand(2)),
            Op::Try => format!("try {}", operands(" except ")),
            Op::Attribute(name) => format!("{}.{name}", operand(0)),
            Op::Index => format!("{}[{}]", operand(0), all(&expr.args[1..])),
            Op::Slice => {
                let bound = |index| Some(operand(index)).filter(|text| text != "None").unwrap_or_default();
                format!(
                    "{}[{}:{}]",
                    operand(0),
                    bound(1),
                    [bound(2), bound(3)].join(":").trim_end_matches(':')
                )
            }
            Op::Call(keywords) => format!("{}({})", operand(0), arguments(keywords)),
            Op::Method { name, keywords, .. } => format!("{}.{name}({})", operand(0), arguments(keywords)),
            Op::Path { descendants } => {
                let label = if expr.args.len() > 1 { operand(1) } else { "_".into() };
                format!("{} {} {label}", operand(0), if *descendants { ".//" } else { "./" })
            }
            Op::Lambda(parameters) => format!("lambda {}: {}", self.names(parameters), all(&expr.args)),
            Op::Query(query) => {
                let text = format!(
                    "{} {}",
                    self.entry(&expr.args),
                    listed(query.clauses.iter().map(|c| self.clause(c)), " ")
                );
                match query.form {
                    Form::List => format!("[{text}]"),
                    Form::Generator => format!("({text})"),
                    Form::Set | Form::Map => format!("{{{text}}}"),
                }
            }
            Op::Memo(_) | Op::Lookup(_) | Op::Parse { .. } | Op::Closure(_) => all(&expr.args),
        }
    }

    fn operand(&self, expr: &Expr) -> String {
        use Op::*;
        let loose = matches!(
            expr.op,
            Not | Negate | Binary(_) | Compare(_) | And | Or | If | Try | Path { .. } | Lambda(_)
        );
        if loose { format!("({})", self.expression(expr)) } else { self.expression(expr) }
    }

    fn entry(&self, parts: &[Expr]) -> String {
        listed(parts.iter().map(|part| self.expression(part)), ": ")
    }

    fn names(&self, slots: &[Slot]) -> String {
        listed(slots.iter().map(|slot| self.0[*slot].to_string()), ", ")
    }

    fn clause(&self, clause: &Clause) -> String {
        let arg = |index: usize| self.expression(&clause.args[index]);
        let keys = |suffix: &dyn Fn(usize) -> String| {
            listed((0..clause.args.len()).map(|at| arg(at) + &suffix(at)), ", ")
        };
        match &clause.kind {
            ClauseKind::For(target) | ClauseKind::Probe(target, _) => {
                format!("for {} in {}", self.target(target), arg(0))
            }
            ClauseKind::Let(target) => format!("let {} = {}", self.target(target), arg(0)),
            ClauseKind::Where => format!("where {}", arg(0)),
            ClauseKind::Count(slot) => format!("count {}", self.0[*slot]),
            ClauseKind::Group { keys: slots, .. } => {
                format!("group by {}", keys(&|at| format!(" as {}", self.0[slots[at]])))
            }
            ClauseKind::Order { descending, .. } => {
                format!("order by {}", keys(&|at| if descending[at] { " desc" } else { "" }.into()))
            }
            ClauseKind::Window(window) => {
                let (kind, only) = (
                    if window.sliding { "sliding" } else { "tumbling" },
                    if window.only_closed { " only" } else { "" },
                );
                let end = clause
                    .args
                    .get(2)
                    .map(|_| format!("{only} end{} when {}", self.edge(&window.end), arg(2)));
                let start = format!("start{} when {}", self.edge(&window.start), arg(1));
                format!(
                    "for {kind} window {} in {} {start}{}",
                    self.0[window.items],
                    arg(0),
                    end.unwrap_or_default()
                )
            }
            ClauseKind::Match(pattern) => {
                format!(
                    "match {}{} in {}",
                    if pattern.exact { "exact " } else { "" },
                    self.pattern(pattern),
                    arg(0)
                )
            }
        }
    }

    fn target(&self, target: &Target) -> String {
        match target {
            Target::Variable(slot) => self.0[*slot].to_string(),
            Target::Unpack { targets, .. } => {
                format!("({})", listed(targets.iter().map(|inner| self.target(inner)), ", "))
            }
        }
    }

    fn edge(&self, edge: &Edge) -> String {
        let parts = [
            ("", edge.item),
            (" at", edge.position),
            (" previous", edge.previous),
            (" following", edge.following),
        ];
        parts.into_iter().filter_map(|(word, slot)| Some(format!("{word} {}", self.0[slot?]))).collect()
    }

    fn pattern(&self, pattern: &Pattern) -> String {
        let member = |(key, member): &(Str, Member)| match member {
            Member::Bind(slot) => format!("{key:?}: as {}", self.0[*slot]),
            Member::Null => format!("{key:?}: None"),
            Member::Object(inner) => format!("{key:?}: {}", self.pattern(inner)),
        };
        let whole = pattern.whole.map(|slot| format!(" as {}", self.0[slot]));
        format!("{{{}}}{}", listed(pattern.members.iter().map(member), ", "), whole.unwrap_or_default())
    }
}
