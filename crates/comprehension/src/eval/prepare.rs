//! Rewrites an expression so that it does no work twice, and reads no more of a document than it needs.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::Lambda;
use super::extract::Extraction;
use crate::syntax::{Clause, ClauseKind, Comparison, Expr, Op, Slot};
use crate::value::Demand;

#[derive(Debug)]
pub struct Prepared {
    pub(super) body: Expr,
    pub(super) slots: usize,
    pub(super) memos: usize,
    pub(super) extraction: Option<Extraction>,
}

impl Prepared {
    /// `varying` are the variables that change from one evaluation to the next, if there is a next.
    pub fn new(mut body: Expr, slots: usize, varying: Option<&BTreeSet<Slot>>) -> Self {
        let mut rewriter = Rewriter { varying: body.bound(), memos: 0 };
        rewriter.varying.extend(varying.into_iter().flatten());
        rewriter.varying.insert(slots);
        let mut extraction = Extraction::of(&body, slots);
        rewriter.rewrite(&mut body, varying.is_some());
        extraction.iter_mut().for_each(|extraction| rewriter.rewrite(&mut extraction.rest, true));
        Self { body, slots: slots + 1, memos: rewriter.memos, extraction }
    }

    /// The variable that it is, if it is no more than that.
    pub fn as_variable(&self) -> Option<Slot> {
        self.body.as_variable()
    }
}

struct Rewriter {
    varying: BTreeSet<Slot>,
    memos: usize,
}

fn wrap(expr: &mut Expr, op: Op) {
    *expr = Expr::new(op, vec![expr.take()], expr.offset);
}

impl Rewriter {
    fn is_fixed(&self, expr: &Expr) -> bool {
        expr.free().is_disjoint(&self.varying)
    }

    fn memo(&mut self) -> usize {
        self.memos += 1;
        self.memos - 1
    }

    /// `repeated` says whether the expression may be evaluated more than once.
    fn rewrite(&mut self, expr: &mut Expr, repeated: bool) {
        if matches!(expr.op, Op::Constant(_) | Op::Variable(_)) {
            return;
        }
        if repeated && !matches!(expr.op, Op::Spread) && self.is_fixed(expr) {
            self.rewrite(expr, false);
            return wrap(expr, Op::Memo(self.memo()));
        }
        read_in_part(expr);
        match &mut expr.op {
            Op::Query(query) => {
                for index in 0..query.clauses.len() {
                    if let Clause { kind: ClauseKind::Match(pattern), args } = &mut query.clauses[index] {
                        let source = &mut args[0];
                        let document = if let (Op::List, 1) = (&source.op, source.args.len()) {
                            &mut source.args[0]
                        } else {
                            source
                        };
                        load_in_part(document, &pattern.demand);
                    }
                    let once = index == 0 && !repeated;
                    if !once {
                        self.probe(&mut query.clauses[index..]);
                    }
                    for (position, arg) in query.clauses[index].args.iter_mut().enumerate() {
                        self.rewrite(arg, !(once && position == 0));
                    }
                }
                expr.args.iter_mut().for_each(|arg| self.rewrite(arg, true));
            }
            Op::Lambda(parameters) => {
                let parameters = parameters.clone();
                let (captured, bound) = (expr.free(), expr.bound());
                let mut body = expr.args.swap_remove(0);
                self.rewrite(&mut body, true);
                let touched = (&captured | &bound).into_iter().collect();
                expr.op = Op::Closure(Arc::new(Lambda {
                    parameters,
                    captured: Vec::from_iter(captured),
                    touched,
                    body,
                }));
            }
            _ => expr.args.iter_mut().for_each(|arg| self.rewrite(arg, repeated)),
        }
        if let Op::Compare(tests) = &expr.op
            && let [test @ (Comparison::In | Comparison::NotIn)] = tests[..]
            && repeated
            && self.is_fixed(&expr.args[1])
        {
            expr.op = Op::Lookup(self.memo());
            if test == Comparison::NotIn {
                wrap(expr, Op::Not);
            }
        }
    }

    /// Turns the first clause into a lookup, if it goes through a fixed source and a later one equates a key of its item.
    fn probe(&mut self, clauses: &mut [Clause]) {
        let Some((Clause { kind: ClauseKind::For(target), args }, later)) = clauses.split_first() else {
            return;
        };
        let own = BTreeSet::from_iter(target.slots());
        let unset: BTreeSet<_> = clauses.iter().flat_map(Clause::binds).collect();
        let conditions = later.iter().take_while(|clause| clause.is_row_wise());
        let conditions: Vec<_> = conditions
            .filter(|clause| matches!(clause.kind, ClauseKind::Where))
            .flat_map(|clause| clause.args[0].conjuncts())
            .collect();
        let loops = |test: &&Expr| matches!(test.as_call(), Some(("hint", [kind, ..])) if kind.as_text().is_some_and(|kind| kind == "nl"));
        let is_key = |key: &Expr| {
            let read = &key.free() & &self.varying;
            !read.is_empty() && read.is_subset(&own)
        };
        let found =
            conditions.iter().filter_map(|test| test.as_equality()).flat_map(|(a, b)| [(a, b), (b, a)]).find(
                |(key, wanted)| is_key(key) && !self.is_fixed(wanted) && wanted.free().is_disjoint(&unset),
            );
        if let Some((key, wanted)) =
            found.filter(|_| self.is_fixed(&args[0]) && !conditions.iter().any(loops))
        {
            let args = vec![args[0].clone(), key.clone(), wanted.clone()];
            clauses[0] = Clause::new(ClauseKind::Probe(target.clone(), self.memo()), args);
        }
    }
}

/// Where `expr` ends a chain of constant keys, has the text at its start read for just those keys.
fn read_in_part(expr: &mut Expr) {
    let (mut demand, mut root) = (Demand::All, expr);
    // Only a key makes a text a document: `text[0]` is still a letter.
    let mut keyed = false;
    loop {
        let key = root.args.get(1).and_then(Expr::as_text).cloned();
        let key = match (&root.op, key) {
            (Op::Attribute(name), _) => Some(name.clone()),
            (Op::Index, Some(key)) => Some(key),
            (Op::Method { name, .. }, Some(key)) if name == "get" => Some(key),
            (Op::Path { descendants: false }, Some(key)) => Some(key),
            (Op::Path { descendants: true }, Some(label)) => {
                (demand, keyed) = (Demand::Descendants(label), true);
                root = &mut root.args[0];
                // It reshapes the document, so no step before it can be a part of the demand.
                break;
            }
            (Op::Index, None) if matches!(root.args[1].op, Op::Constant(_)) => None,
            _ => break,
        };
        keyed = key.is_some();
        demand = key.into_iter().fold(demand, |inner, key| Demand::Keys(vec![(key, inner)]));
        root = &mut root.args[0];
    }
    load_in_part(root, &demand);
    if keyed && matches!(root.op, Op::Variable(_)) {
        wrap(root, Op::Parse { demand, strict: false });
    }
}

fn load_in_part(call: &mut Expr, demand: &Demand) {
    if let Some(("json.loads", [_])) = call.as_call() {
        *call = Expr::new(
            Op::Parse { demand: demand.clone(), strict: true },
            vec![call.args.swap_remove(1)],
            call.offset,
        );
    }
}
