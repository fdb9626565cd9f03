//! Drops rows right after a local scan, by a bitmap of a join's keys.

use std::sync::{Arc, OnceLock};

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::compute::{cast, filter_record_batch, max, min};
use arrow::datatypes::{DataType, Int64Type};
use datafusion::common::Result;
use futures::StreamExt;
use weir_engine::Through;

use super::{KeySet, Offer, Plan};

/// Keys within a range of this size get a bit each. Beyond it, several values share one.
const EXACT_BITS: u64 = 1 << 24;
const BITS_FOR_EACH_KEY: u64 = 16;
/// After this many batches in a row that a bitmap did not thin out, it is only tried now and then.
const PATIENCE: usize = 8;

struct Bitmap {
    least: i64,
    span: u64,
    words: Vec<u64>,
}

fn fits(data_type: &DataType) -> bool {
    data_type.is_integer() && *data_type != DataType::UInt64 || *data_type == DataType::Date32
}

impl Bitmap {
    fn new(keys: &KeySet) -> Option<Self> {
        let widen = |keys: &ArrayRef| {
            Some(
                cast(keys, &DataType::Int64)
                    .ok()
                    .filter(|_| fits(keys.data_type()))?
                    .as_primitive::<Int64Type>()
                    .clone(),
            )
        };
        let arrays = keys.0.iter().map(widen).collect::<Option<Vec<_>>>()?;
        let least = arrays.iter().filter_map(min).min().unwrap_or(0);
        let span = arrays.iter().filter_map(max).max().unwrap_or(0).abs_diff(least);
        let count = arrays.iter().map(|keys| keys.len() as u64).sum::<u64>();
        let bits =
            span.saturating_add(1).min(EXACT_BITS.max(count * BITS_FOR_EACH_KEY)).next_power_of_two().max(64);
        let mut words = vec![0u64; bits as usize / 64];
        for key in arrays.iter().flatten().flatten() {
            let bit = key.abs_diff(least) & (bits - 1);
            words[bit as usize / 64] |= 1 << (bit % 64);
        }
        Some(Self { least, span, words })
    }

    fn test(&self, column: &ArrayRef) -> Result<BooleanBuffer> {
        let wide = cast(column, &DataType::Int64)?;
        let (values, last) = (wide.as_primitive::<Int64Type>().values(), self.words.len() - 1);
        let found = BooleanBuffer::collect_bool(values.len(), |row| {
            let bit = values[row].wrapping_sub(self.least) as u64;
            (bit <= self.span) & (self.words[(bit / 64) as usize & last] >> (bit % 64) & 1 == 1)
        });
        Ok(column.nulls().map_or(found.clone(), |nulls| &found & nulls.inner()))
    }
}

struct Sieve {
    offer: Offer,
    /// Settled at the first batch, so that all partitions drop the same keys.
    bitmap: OnceLock<Option<Bitmap>>,
}

/// `misses` counts, for each sieve, the batches since it last was of use.
fn sift(sieves: &[Sieve], misses: &mut [usize], batch: RecordBatch) -> Result<RecordBatch> {
    let (mut kept, mut is_due) = (None::<BooleanBuffer>, false);
    for (Sieve { offer, bitmap }, misses) in sieves.iter().zip(misses) {
        let Some(bitmap) = bitmap.get_or_init(|| Bitmap::new(offer.keys()?.as_ref())) else { continue };
        *misses += 1;
        if !offer.whole_groups && *misses > PATIENCE && *misses % PATIENCE != 0 {
            continue;
        }
        let found = bitmap.test(batch.column(offer.column))?;
        if found.count_set_bits() <= batch.num_rows() / 2 {
            *misses = 0;
        }
        is_due |= offer.whole_groups;
        kept = Some(kept.map_or(found.clone(), |kept| &kept & &found));
    }
    // Copying most of a batch costs more than it saves.
    match kept.filter(|kept| is_due || kept.count_set_bits() <= batch.num_rows() / 3) {
        Some(kept) => Ok(filter_record_batch(&batch, &BooleanArray::new(kept, None))?),
        None => Ok(batch),
    }
}

pub(super) fn sifted(scan: Plan, mut offers: Vec<Offer>) -> Plan {
    offers.retain(|offer| fits(scan.schema().field(offer.column).data_type()));
    if offers.is_empty() {
        return scan;
    }
    let sieves: Arc<[Sieve]> =
        offers.into_iter().map(|offer| Sieve { offer, bitmap: OnceLock::new() }).collect();
    Through::plan("KeepKeys", scan, move |scan, partition, context| {
        let (sieves, mut misses) = (sieves.clone(), vec![0; sieves.len()]);
        match scan.execute(partition, context) {
            Ok(batches) => batches.map(move |batch| sift(&sieves, &mut misses, batch?)).boxed(),
            Err(error) => futures::stream::iter([Err(error)]).boxed(),
        }
    })
}
