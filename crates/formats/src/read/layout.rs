//! Finds a CSV file's separator and header.

use std::io::{BufRead, Chain, Cursor, Read};

use weir_core::Result;
use weir_core::names::number_repeats;

use super::records::{Record, Records, malformed};
use super::{Options, skip_byte_order_mark, unreadable};

const SAMPLE_BYTES: u64 = 256 << 10;
const SAMPLE_ROWS: usize = 200;
/// The later of two that fit equally well wins: commas also appear inside numbers.
const SEPARATORS: [u8; 4] = *b"|,;\t";

/// A CSV file, positioned after its header.
pub(super) struct Sheet<R> {
    records: Records<Chain<Cursor<Vec<u8>>, R>>,
    pub(super) separator: u8,
    pub(super) names: Vec<String>,
}

impl<R: BufRead> Sheet<R> {
    pub(super) fn open(mut file: R, options: Options) -> Result<Self> {
        skip_byte_order_mark(&mut file)?;
        let mut sample = Vec::new();
        file.by_ref().take(SAMPLE_BYTES).read_to_end(&mut sample).map_err(unreadable)?;
        let given = options.separator.map(|separator| u8::try_from(separator).ok().filter(u8::is_ascii));
        let given = given
            .map(|byte| {
                byte.ok_or_else(|| {
                    weir_core::Code::InvalidQuery.error("the separator must be an ASCII character")
                })
            })
            .transpose()?;
        let fits = given
            .as_ref()
            .map_or(&SEPARATORS[..], std::slice::from_ref)
            .iter()
            .copied()
            .filter_map(|separator| Some((fit(&sample, separator)?, separator)));
        // With one column, no character separates.
        let best = fits.max_by_key(|(fit, _)| (fit.regular_rows, fit.title_rows == 0));
        let (title_rows, width, separator) =
            best.map_or((0, 1, 0), |(fit, separator)| (fit.title_rows, fit.width, separator));

        if options.header == Some(false) {
            let names = (1..=width).map(|position| format!("column{position}")).collect();
            return Ok(Self {
                records: Records::new(Cursor::new(sample).chain(file), separator),
                separator,
                names,
            });
        }
        let mut records = Records::new(Cursor::new(sample).chain(file), separator);
        let (mut names, mut skipped) = (Vec::new(), 0);
        while let Some(record) = records.next()? {
            if !record.is_blank() {
                if skipped == title_rows {
                    names = record.trimmed();
                    names.truncate(width);
                    records.spaced = record.is_spaced();
                    break;
                }
                skipped += 1;
            }
        }
        let named = |(name, position): (String, u32)| {
            if name.is_empty() { format!("column{position}") } else { name }
        };
        Ok(Self {
            records,
            separator,
            names: number_repeats(names.into_iter().zip(1..).map(named).collect()),
        })
    }

    pub(super) fn for_each_row(&mut self, mut visit: impl FnMut(&Record) -> Result<()>) -> Result<()> {
        let width = self.names.len();
        while let Some(record) = self.records.next()? {
            if record.is_blank() {
                continue;
            }
            if record.len() < width || (width..record.len()).any(|extra| record.get(extra).is_some()) {
                return Err(malformed(
                    record.line,
                    format!("the row has {} fields and the header {width}", record.len()),
                ));
            }
            visit(&record)?;
        }
        Ok(())
    }
}

struct Fit {
    title_rows: usize,
    /// The header and the rows that are as wide.
    regular_rows: usize,
    /// Without the empty fields that a separator at the end of each line leaves.
    width: usize,
}

fn fit(sample: &[u8], separator: u8) -> Option<Fit> {
    let mut records = Records::new(sample, separator);
    let mut rows = Vec::new();
    while rows.len() < SAMPLE_ROWS
        && let Ok(Some(record)) = records.next()
    {
        rows.extend((!record.is_blank()).then(|| record.trimmed()));
    }
    // A title fills only its first cell, though a spreadsheet pads it with separators.
    let title_rows = rows.iter().position(|row| row[1..].iter().any(|cell| !cell.is_empty()))?;
    let header = &rows[title_rows];
    let regular_rows = rows[title_rows..].iter().filter(|row| row.len() == header.len()).count();
    let is_data =
        header.iter().all(|cell| cell.parse::<f64>().is_ok()) || regular_rows < (rows.len() / 2).max(2);
    let filled = rows[title_rows..].iter().filter_map(|row| row.iter().rposition(|cell| !cell.is_empty()));
    (title_rows == 0 || !is_data).then_some(Fit { title_rows, regular_rows, width: filled.max()? + 1 })
}
