//! Finds a CSV file's separator and header.

use std::ops::ControlFlow;

use arrow::datatypes::DataType;
use weir_core::names::number_repeats;
use weir_core::{Code, Result};

use super::cells::{Cell, Syntax};
use crate::read::{Guess, Options};

const SAMPLE_ROWS: usize = 200;
const MAX_TITLE_ROWS: usize = 20;
/// The later of two that fit equally well wins: commas also appear inside numbers.
const SEPARATORS: [u8; 4] = *b"|,;\t";
/// For a file of one column. No text holds it.
const NO_SEPARATOR: u8 = 0;

pub(super) struct Layout {
    pub(super) syntax: Syntax,
    pub(super) names: Vec<String>,
    /// Where the rows start.
    pub(super) start: usize,
    pub(super) has_quoted_names: bool,
}

/// One that is not blank.
struct Row {
    cells: Vec<String>,
    end: usize,
    is_spaced: bool,
    has_quotes: bool,
}

impl Row {
    /// Without the empty cells at its end.
    fn width(&self) -> usize {
        self.cells.iter().rposition(|cell| !cell.is_empty()).map_or(0, |last| last + 1)
    }
}

fn rows(sample: &[u8], syntax: Syntax) -> Vec<Row> {
    let mut rows = Vec::new();
    let _ = syntax.split(sample, &mut Vec::new(), |cells, _, end| {
        let raw = |cell: &Cell| cell.raw(sample);
        if !cells.iter().all(|cell| cell.is_blank(sample)) {
            let text = |cell: &Cell| {
                let own = String::from_utf8_lossy(raw(cell));
                Cell::of_all(&own).value(&own).unwrap_or_default().trim().to_owned()
            };
            rows.push(Row {
                cells: cells.iter().map(text).collect(),
                end,
                is_spaced: cells.len() > 1 && cells[1..].iter().all(|cell| raw(cell).starts_with(b" ")),
                has_quotes: cells.iter().all(|cell| raw(cell).starts_with(b"\"")),
            });
        }
        cells.clear();
        if rows.len() < SAMPLE_ROWS { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    });
    rows
}

fn is_text<'a>(cells: impl IntoIterator<Item = &'a String>) -> bool {
    let mut guess = Guess::default();
    cells.into_iter().for_each(|cell| guess.add(cell));
    guess.standard_type() == DataType::Utf8 && guess.convention().is_none()
}

/// A title fills only its first cell, though a spreadsheet pads it with separators. One that fills more, as in
/// `Period:,2026`, is known by the full row of names that stands below it and above typed values.
fn header_of(rows: &[Row]) -> Option<usize> {
    let first = rows.iter().position(|row| row.width() > 1)?;
    let width = rows[first..].iter().map(Row::width).max()?;
    let full = first + rows[first..].iter().position(|row| row.width() == width)?;
    let names = &rows[full].cells[..width];
    let are_names = || names.iter().all(|name| !name.is_empty() && is_text([name]));
    let heads_values =
        || (0..width).any(|column| !is_text(rows[full + 1..].iter().filter_map(|row| row.cells.get(column))));
    Some(if full > first && full <= MAX_TITLE_ROWS && are_names() && heads_values() { full } else { first })
}

struct Fit {
    syntax: Syntax,
    rows: Vec<Row>,
    header: usize,
    /// The header and the rows that are as wide.
    regular_rows: usize,
}

fn fit(sample: &[u8], separator: u8, has_header: bool) -> Option<Fit> {
    let mut syntax = Syntax { separator, spaced: false };
    let mut rows = self::rows(sample, syntax);
    if has_header && rows[header_of(&rows)?].is_spaced {
        syntax.spaced = true;
        rows = self::rows(sample, syntax);
    }
    let header = header_of(&rows)?;
    let names = &rows[header].cells;
    let regular_rows = rows[header..].iter().filter(|row| row.cells.len() == names.len()).count();
    let is_data =
        names.iter().all(|cell| cell.parse::<f64>().is_ok()) || regular_rows < (rows.len() / 2).max(2);
    (header == 0 || !is_data).then_some(Fit { syntax, rows, header, regular_rows })
}

impl Layout {
    pub(super) fn of(sample: &[u8], options: &Options) -> Result<Self> {
        let is_usable = |byte: &u8| byte.is_ascii() && !b"\"\r\n".contains(byte);
        let unusable = || Code::InvalidQuery.error("the separator must be an ASCII character, and no quote");
        let given = options
            .separator
            .map(|letter| u8::try_from(letter).ok().filter(is_usable).ok_or_else(unusable))
            .transpose()?;
        let has_header = options.header != Some(false);
        let fits = given
            .as_ref()
            .map_or(&SEPARATORS[..], std::slice::from_ref)
            .iter()
            .filter_map(|separator| fit(sample, *separator, has_header));
        let Fit { syntax, rows, header, .. } =
            fits.max_by_key(|fit| (fit.regular_rows, fit.header == 0)).unwrap_or_else(|| {
                let syntax = Syntax { separator: given.unwrap_or(NO_SEPARATOR), spaced: false };
                Fit { syntax, rows: rows(sample, syntax), header: 0, regular_rows: 0 }
            });
        let width = rows[header..].iter().map(Row::width).max().unwrap_or(0);
        let header = rows.get(header).filter(|_| has_header);
        let name = |index: usize| {
            let own = header.and_then(|header| header.cells.get(index)).filter(|name| !name.is_empty());
            own.cloned().unwrap_or_else(|| format!("column{}", index + 1))
        };
        Ok(Self {
            syntax,
            names: number_repeats(
                (0..header.map_or(width, |header| header.cells.len().min(width))).map(name).collect(),
            ),
            start: header.map_or(0, |header| header.end),
            has_quoted_names: header.is_none_or(|header| header.has_quotes),
        })
    }
}
