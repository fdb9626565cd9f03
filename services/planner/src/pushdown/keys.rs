//! A join's keys as conditions of a fragment: an array, a list or a range, as their real number allows.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::{DataType, Int64Type};
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::logical_expr::{Expr, ident, lit};
use weir_core::connectors::{Dialect, position};
use weir_core::literal::postgres_type;
use weir_core::types;

use super::condition::Pushed;
use super::expression::Writer;
use super::select::{Select, Term};
use crate::cost::{Estimate, Spread};
use crate::keys::KeySet;

/// So few keys cost nothing, even if the fragment is thought to have fewer rows.
const FEW_KEYS: usize = 100;
const MAX_BATCHES: usize = 20;
const MAX_SHARE_FOR_RANGE: f64 = 0.5;

struct Candidate<'a> {
    term: &'a Term,
    spread: Spread,
    keys: ArrayRef,
    /// Of the column's values.
    share: f64,
}

/// The statements that together give the rows that may match. There is none if no row can.
pub(crate) struct Keyed {
    pub(crate) selects: Vec<Select>,
    pub(crate) keys: usize,
}

impl Select {
    /// `None` if no keys are worth sending. Each set comes with the index of its term.
    pub(crate) fn with_keys(
        &self,
        estimate: &Estimate,
        sets: Vec<(usize, Arc<KeySet>)>,
    ) -> Result<Option<Keyed>> {
        let mut candidates = Vec::new();
        for (index, set) in sets {
            let (term, spread) = (&self.terms[index], estimate.columns[index]);
            let data_type = &term.data_type;
            if data_type.is_integer()
                || data_type.is_decimal()
                || data_type.is_string()
                || data_type.is_temporal()
            {
                let keys = set.distinct(&types::plain(data_type))?;
                if keys.is_empty() {
                    return Ok(Some(Keyed { selects: Vec::new(), keys: 0 }));
                }
                let share = keys.len() as f64 / spread.distinct.unwrap_or(spread.at_most);
                candidates.push(Candidate { term, spread, keys, share });
            }
        }
        candidates.retain(|candidate| candidate.term.is_original && !self.has_limit());
        candidates.sort_by(|a, b| a.share.total_cmp(&b.share));

        let (mut keyed, mut rows) = (Keyed { selects: vec![self.clone()], keys: 0 }, estimate.rows);
        for candidate in candidates {
            let count = candidate.keys.len();
            let listed =
                (count <= FEW_KEYS || count as f64 <= rows).then(|| self.lists(&candidate, keyed.keys == 0));
            let (conditions, sent) = match listed.flatten() {
                Some(conditions) => (conditions, count),
                None => match self.range(&candidate) {
                    Some(condition) => (vec![condition], 2),
                    None => continue,
                },
            };
            let pairs = keyed
                .selects
                .iter()
                .flat_map(|select| conditions.iter().map(move |sql| select.clone().looking_up(sql.clone())));
            keyed = Keyed { selects: pairs.collect(), keys: keyed.keys + sent };
            rows *= candidate.share.min(1.0);
        }
        Ok(Some(keyed).filter(|keyed| keyed.keys > 0))
    }

    /// A condition for each batch of keys. Only the first column to get keys may take several.
    fn lists(&self, Candidate { term, keys, share, .. }: &Candidate, is_first: bool) -> Option<Vec<String>> {
        let as_array = self.dialect == Dialect::Postgres && keys.data_type().is_signed_integer();
        // Past its share, reading every row is faster than looking the keys up.
        let (batch, max_share) = match self.dialect {
            _ if as_array => (100_000, 0.4),
            Dialect::Weir => (1_000, 0.4),
            dialect if dialect.is_basic() => (super::basic::MAX_LIST, 0.4),
            _ if keys.len() <= FEW_KEYS => (FEW_KEYS, 0.5),
            _ => (20_000, 0.15),
        };
        // Without an index, each batch would read the whole table.
        let is_indexed = term.stored.as_ref().is_some_and(|stored| stored.indexed);
        if *share > max_share || keys.len() > batch * if is_first && is_indexed { MAX_BATCHES } else { 1 } {
            return None;
        }
        let condition = |start: usize| {
            let keys = keys.slice(start, batch.min(keys.len() - start));
            if as_array {
                let numbers = arrow::compute::cast(&keys, &DataType::Int64).ok()?;
                let numbers: Vec<_> =
                    numbers.as_primitive::<Int64Type>().values().iter().map(i64::to_string).collect();
                let name = postgres_type(keys.data_type())?;
                return Some(format!(
                    "{} = ANY('{{{}}}'::{name}[])",
                    term.exact.as_ref()?,
                    numbers.join(",")
                ));
            }
            let values = (0..keys.len()).map(|index| ScalarValue::try_from_array(&keys, index).ok().map(lit));
            self.exactly(term, key().in_list(values.collect::<Option<_>>()?, false))
        };
        (0..keys.len()).step_by(batch).map(condition).collect()
    }

    fn range(&self, Candidate { term, spread, keys, .. }: &Candidate) -> Option<String> {
        let [first, last] = [0, keys.len() - 1].map(|index| ScalarValue::try_from_array(keys, index).ok());
        let (first, last) = (first?, last?);
        let whole = match spread.range {
            Some((least, most)) => most - least,
            None => spread.distinct.filter(|_| keys.data_type().is_integer())?,
        };
        let is_narrow = position(&last)? - position(&first)? <= whole * MAX_SHARE_FOR_RANGE;
        self.exactly(term, key().gt_eq(lit(first)).and(key().lt_eq(lit(last)))).filter(|_| is_narrow)
    }

    fn exactly(&self, term: &Term, condition: Expr) -> Option<String> {
        let schema = DFSchema::try_from(types::schema_of([("key", term.data_type.clone())])).ok()?;
        let writer = Writer { dialect: self.dialect, schema: &schema, terms: std::slice::from_ref(term) };
        if let Pushed::Exact(sql) = writer.condition(&condition) { Some(sql) } else { None }
    }
}

fn key() -> Expr {
    ident("key")
}
