//! JSON to values. It builds only the parts that a query goes on to use.

use std::hash::BuildHasher;

use foldhash::fast::FixedState;
use jiter::{Jiter, JiterResult, NumberAny, NumberInt, Peek};
use smallvec::SmallVec;

use super::json::too_deep;
use super::{Decimal, Dict, MAX_DEPTH, Str, Value};
use crate::Result;
use crate::error::raise;

/// Past this many in one object, it is quicker to build the whole document.
const MAX_COMPARED_KEYS: usize = 64;

/// The parts of a document that will be read. An array passes the demand on to its items.
#[derive(Debug, Clone)]
pub enum Demand {
    All,
    Keys(Vec<(Str, Demand)>),
    /// Only what a descendant step with this label finds, each in an object `{label: value}`.
    Descendants(Str),
}

/// What to do with a member of an object.
#[derive(Debug)]
pub(crate) enum Pick {
    /// Its value goes to this place.
    Value(usize),
    /// At most 63.
    Members(Vec<(Str, Pick)>),
}

impl Value {
    pub fn from_json(text: &str, demand: &Demand) -> Result<Self> {
        let mut reader = Reader::new(text);
        let value = reader.json.peek().and_then(|peek| reader.value(peek, demand, 0));
        match value.and_then(|value| reader.json.finish().map(|()| value)) {
            _ if reader.too_deep => Err(too_deep()),
            _ if reader.found_overridden => Self::from_json(text, &Demand::All),
            Ok(value) => Ok(value),
            Err(error) => Err(raise!(Value, "{} is not JSON: {error}", Self::from(text).brief())),
        }
    }
}

/// Whether the object has all of the members. `None` unless it is plain JSON, with objects on the way to them.
pub(crate) fn pick(text: &str, members: &[(Str, Pick)], places: &mut [Value]) -> Option<bool> {
    let mut reader = Reader::new(text);
    let has_all = reader.pick(members, places, 1)?;
    reader.ends_well().then_some(has_all)
}

/// The outermost values that have `label`. `None` unless the text is a JSON object or array.
pub(crate) fn descendants(text: &str, label: &Str) -> Option<Vec<Value>> {
    let (mut reader, mut found) = (Reader::new(text), Vec::new());
    let peek = reader.json.peek().ok().filter(|peek| [Peek::Object, Peek::Array].contains(peek))?;
    reader.descend(peek, label, 0, &mut found).ok()?;
    reader.ends_well().then_some(found)
}

struct Reader<'a> {
    json: Jiter<'a>,
    too_deep: bool,
    /// Set if a descent may have found something under a key that comes again, and so does not count.
    found_overridden: bool,
}

impl<'a> Reader<'a> {
    fn new(text: &'a str) -> Self {
        Self { json: Jiter::new(text.as_bytes()), too_deep: false, found_overridden: false }
    }

    fn ends_well(&mut self) -> bool {
        !self.too_deep && !self.found_overridden && self.json.finish().is_ok()
    }

    fn pick(&mut self, members: &[(Str, Pick)], places: &mut [Value], depth: usize) -> Option<bool> {
        let position = |key: &str| members.iter().position(|(wanted, _)| wanted == key);
        let (mut found, mut next) = (0u64, self.json.next_object().ok()?.map(position));
        while let Some(member) = next {
            let peek = self.json.peek().ok()?;
            let is_there = match (member.map(|index| &members[index].1), peek) {
                (Some(Pick::Value(place)), _) => self
                    .value(peek, &Demand::All, depth)
                    .map(|value| places[*place] = value)
                    .ok()
                    .map(|()| true)?,
                (Some(Pick::Members(inner)), Peek::Object) => self.pick(inner, places, depth + 1)?,
                (Some(_), Peek::Array | Peek::String) => return None,
                _ => self.json.known_skip(peek).ok().map(|()| false)?,
            };
            // Of a repeated key, the last counts.
            found = member.map_or(found, |index| found & !(1 << index) | u64::from(is_there) << index);
            next = self.json.next_key().ok()?.map(position);
        }
        Some(found.count_ones() as usize == members.len())
    }

    fn value(&mut self, peek: Peek, demand: &Demand, depth: usize) -> JiterResult<Value> {
        Ok(match (peek, demand) {
            (Peek::Array | Peek::Object, _) if depth == MAX_DEPTH => self.give_up(peek)?,
            (Peek::Array | Peek::Object, Demand::Descendants(label)) => {
                let mut found = Vec::new();
                self.descend(peek, label, depth, &mut found)?;
                found
                    .into_iter()
                    .map(|value| Value::from(Dict::from_iter([(label.clone().into(), value)])))
                    .collect()
            }
            (Peek::Array, _) => {
                let (mut items, mut next) = (Vec::new(), self.json.known_array()?);
                while let Some(peek) = next {
                    items.push(self.value(peek, demand, depth + 1)?);
                    next = self.json.array_step()?;
                }
                items.into()
            }
            (Peek::Object, _) => self.object(demand, depth + 1)?.into(),
            (Peek::String, _) => self.json.known_str()?.into(),
            (Peek::Null, _) => self.json.known_null().map(|()| Value::None)?,
            (Peek::True | Peek::False, _) => self.json.known_bool(peek)?.into(),
            _ => self.number(peek)?,
        })
    }

    fn give_up(&mut self, peek: Peek) -> JiterResult<Value> {
        self.too_deep = true;
        self.json.known_skip(peek).map(|()| Value::None)
    }

    /// An integer that is too large for 64 bits keeps its digits as a decimal.
    fn number(&mut self, peek: Peek) -> JiterResult<Value> {
        let digits = self.json.known_number_bytes(peek)?;
        Ok(match NumberAny::from_bytes(digits, false) {
            Ok(NumberAny::Int(NumberInt::Int(number))) => Value::Int(number),
            Ok(NumberAny::Float(number)) => Value::Float(number),
            _ => {
                let text = String::from_utf8_lossy(digits);
                let exact =
                    text.parse().ok().map(Value::Int).or_else(|| Decimal::parse(&text).map(Value::from));
                exact.unwrap_or_else(|| Value::Float(text.parse().unwrap_or(f64::INFINITY)))
            }
        })
    }

    fn object(&mut self, demand: &Demand, depth: usize) -> JiterResult<Dict> {
        let wanted = |key: &str| match demand {
            Demand::Keys(keys) => {
                keys.iter().find(|(known, _)| known == key).map(|(key, inner)| (key.clone(), inner))
            }
            _ => Some((key.into(), demand)),
        };
        let (mut entries, mut next) = (Dict::default(), self.json.known_object()?.map(wanted));
        while let Some(member) = next {
            match member {
                Some((key, demand)) => {
                    let peek = self.json.peek()?;
                    entries.insert(Value::Str(key), self.value(peek, demand, depth)?);
                }
                None => self.json.next_skip()?,
            }
            next = self.json.next_key()?.map(wanted);
        }
        Ok(entries)
    }

    /// Gathers the value of each outermost match.
    fn descend(&mut self, peek: Peek, label: &Str, depth: usize, found: &mut Vec<Value>) -> JiterResult<()> {
        match peek {
            Peek::Array | Peek::Object if depth == MAX_DEPTH => drop(self.give_up(peek)?),
            Peek::Array => {
                let mut next = self.json.known_array()?;
                while let Some(peek) = next {
                    self.descend(peek, label, depth + 1, found)?;
                    next = self.json.array_step()?;
                }
            }
            Peek::Object => {
                let note = |key: &str| (label == key, FixedState::default().hash_one(key));
                let (mut next, mut fruitful) =
                    (self.json.known_object()?.map(note), SmallVec::<[u64; 4]>::new());
                while let Some((matches, key)) = next {
                    let (peek, before) = (self.json.peek()?, found.len());
                    self.found_overridden |= fruitful.len() > MAX_COMPARED_KEYS || fruitful.contains(&key);
                    if matches {
                        found.push(self.value(peek, &Demand::All, depth + 1)?);
                    } else {
                        self.descend(peek, label, depth + 1, found)?;
                    }
                    fruitful.extend((found.len() > before).then_some(key));
                    next = self.json.next_key()?.map(note);
                }
            }
            _ => self.json.known_skip(peek)?,
        }
        Ok(())
    }
}
