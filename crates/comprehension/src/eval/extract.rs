//! A list that starts from a path or a pattern over one JSON text. The text is read where it lies, straight into the
//! variables, and no document is built.

use super::clauses::Flow;
use super::documents::with_nested;
use super::{Evaluator, Prepared};
use crate::syntax::{Clause, ClauseKind, Expr, Form, Member, Op, Pattern, Slot, Target};
use crate::value::{Demand, Pick, Str, descendants, pick};
use crate::{Result, Value};

#[derive(Debug)]
pub(super) struct Extraction {
    pub(super) text: Slot,
    wanted: Wanted,
    /// The query without its first clause.
    pub(super) rest: Expr,
}

#[derive(Debug)]
enum Wanted {
    Members(Vec<(Str, Pick)>),
    Descendants(Str, Slot),
}

fn text_of(source: &Expr) -> Option<Slot> {
    match (source.as_call(), &source.op, &source.args[..]) {
        (Some(("json.loads", [text])), ..) => text.as_variable(),
        (_, Op::List, [only]) if !matches!(only.op, Op::List) => text_of(only),
        _ => source.as_variable(),
    }
}

fn of_path(mut path: &Expr, found: Slot) -> Option<(Slot, Wanted)> {
    if let (Op::Path { descendants: true }, [source, label]) = (&path.op, &path.args[..]) {
        return Some((text_of(source)?, Wanted::Descendants(label.as_text()?.clone(), found)));
    }
    let mut wanted = Pick::Value(found);
    while let (Op::Path { descendants: false }, [source, label]) = (&path.op, &path.args[..]) {
        (wanted, path) = (Pick::Members(vec![(label.as_text()?.clone(), wanted)]), source);
    }
    if let Pick::Members(members) = wanted { Some((text_of(path)?, Wanted::Members(members))) } else { None }
}

fn of_pattern(pattern: &Pattern) -> Option<Vec<(Str, Pick)>> {
    let member = |(key, member): &(Str, Member)| match member {
        Member::Bind(slot) => Some((key.clone(), Pick::Value(*slot))),
        Member::Object(inner) => Some((key.clone(), Pick::Members(of_pattern(inner)?))),
        Member::Null => None,
    };
    let is_partial = matches!(pattern.demand, Demand::Keys(_)) && pattern.members.len() < u64::BITS as usize;
    is_partial.then(|| pattern.members.iter().map(member).collect())?
}

impl Extraction {
    /// `spare` is a slot that nothing uses.
    pub(super) fn of(body: &Expr, spare: Slot) -> Option<Self> {
        let Op::Query(query) = &body.op else {
            let (text, wanted) = of_path(body, spare)?;
            let rest =
                Expr::query(Form::List, vec![Expr::variable(spare, body.offset)], Vec::new(), body.offset);
            return Some(Self { text, wanted, rest });
        };
        let (Clause { kind, args }, later) = query.clauses.split_first()?;
        let (text, wanted) = match (kind, &args[..]) {
            (ClauseKind::For(Target::Variable(slot)), [path]) => of_path(path, *slot)?,
            (ClauseKind::Match(pattern), [source]) => {
                (text_of(source)?, Wanted::Members(of_pattern(pattern)?))
            }
            _ => return None,
        };
        let rest = Expr::query(Form::List, body.args.clone(), later.to_vec(), body.offset);
        let fits =
            query.form == Form::List && later.iter().all(Clause::is_row_wise) && !rest.free().contains(&text);
        fits.then_some(Self { text, wanted, rest })
    }
}

impl Prepared {
    /// The variable that [`Evaluator::extract`] can take as borrowed text.
    pub fn document(&self) -> Option<Slot> {
        self.extraction.as_ref().map(|extraction| extraction.text)
    }
}

impl Evaluator {
    /// Adds to `items` those of the list that [`Self::evaluate`] would give. False, with nothing added, for a text
    /// that takes the general way: XML, malformed JSON, or an array or a text in the place of an object.
    pub fn extract(&mut self, prepared: &Prepared, text: &str, items: &mut Vec<Value>) -> Result<bool> {
        let Some(Extraction { wanted, rest: Expr { op: Op::Query(query), args: result, .. }, .. }) =
            &prepared.extraction
        else {
            return Ok(false);
        };
        self.meter.step(1 + (text.len() >> 7))?;
        self.meter.expect(text.len() * super::documents::GROWTH)?;
        let mut go_on = |this: &mut Self| {
            this.run(&query.clauses, &mut |this| {
                let (mark, item) = (this.meter.held, this.eval(&result[0])?);
                this.meter.held = mark;
                this.meter.keep(item.weight()).map(|()| items.push(item)).map(Flow::Continue)
            })
        };
        match wanted {
            Wanted::Members(members) => match pick(text, members, &mut self.slots) {
                Some(true) => go_on(self).map(|_| true),
                found => Ok(found.is_some()),
            },
            Wanted::Descendants(label, slot) => {
                let Some(outermost) = descendants(text, label) else { return Ok(false) };
                for value in with_nested(outermost, label) {
                    self.slots[*slot] = value;
                    let _ = go_on(self)?;
                }
                Ok(true)
            }
        }
    }
}
