//! Cuts a CSV file into blocks of whole rows, which the cores then take side by side.

use std::borrow::Cow;
use std::io::Read;
use std::ops::ControlFlow;
use std::sync::Arc;

use futures::StreamExt;
use futures::stream::BoxStream;
use memchr::{memchr, memchr_iter};
use weir_core::{Code, Error, Result, runtime};

use super::cells::Cell;
use super::layout::Layout;
use crate::Format;
use crate::read::{Guess, Input, Options, unreadable};

const BLOCK_BYTES: usize = 1 << 20;
const MAX_ROW_BYTES: usize = 256 << 20;

struct Block {
    bytes: Vec<u8>,
    /// The first block also holds the header.
    start: usize,
    first_line: usize,
    is_last: bool,
    layout: Arc<Layout>,
}

/// A block's cells, row by row.
pub(super) struct Grid<'a> {
    pub(super) text: &'a str,
    pub(super) layout: &'a Arc<Layout>,
    cells: Vec<Cell>,
}

impl Grid<'_> {
    pub(super) fn rows(&self) -> usize {
        self.cells.len().checked_div(self.layout.names.len()).unwrap_or(0)
    }

    pub(super) fn column(&self, index: usize) -> impl Iterator<Item = Cell> + Clone {
        self.cells.chunks_exact(self.layout.names.len()).map(move |row| row[index])
    }
}

fn malformed(line: usize, what: impl std::fmt::Display) -> Error {
    Code::InvalidValue.error(format!("line {line}: {what}"))
}

/// Taken for data, such a row would double every sum. It has its label, some numbers and nothing else.
fn is_totals(row: &[Cell], text: &str) -> bool {
    let mut values = row.iter().filter_map(|cell| cell.value(text)).filter(|value| !value.trim().is_empty());
    let label = values.next().unwrap_or_default().trim().trim_end_matches(':').to_lowercase();
    let is_number = |value: Cow<str>| {
        let mut guess = Guess::default();
        guess.add(&value);
        guess.is_number()
    };
    let mut values = values.peekable();
    ["total", "totals", "grand total"].contains(&&*label) && values.peek().is_some() && values.all(is_number)
}

impl Block {
    fn grid(&self, skips_totals: Option<bool>) -> Result<Grid<'_>> {
        let line = |at: usize| self.first_line + memchr_iter(b'\n', &self.bytes[..at]).count();
        let text = str::from_utf8(&self.bytes).map_err(|error| error.valid_up_to());
        let text = text.and_then(|text| memchr(0, &self.bytes).map_or(Ok(text), Err)).map_err(|at| {
            malformed(line(at), "the text is not UTF-8")
                .with_hint("set the option encoding, as in windows-1252")
        })?;
        let (text, width) = (&text[self.start..], self.layout.names.len());
        let (bytes, mut cells) = (text.as_bytes(), Vec::with_capacity(text.len() / 6));
        let ragged = self.layout.syntax.split(bytes, &mut cells, |cells, first, _| {
            let row = &cells[first..];
            // Alone in its row, `""` is a value.
            let is_value = width == 1 && row.len() == 1 && row[0].raw(bytes).starts_with(b"\"");
            if !is_value && row.iter().all(|cell| cell.is_blank(bytes)) {
                cells.truncate(first);
            } else if row
                .get(width..)
                .is_some_and(|extra| extra.iter().all(|cell| cell.raw(bytes).is_empty()))
            {
                cells.truncate(first + width);
            } else {
                return ControlFlow::Break((row[0].start(), row.len()));
            }
            ControlFlow::Continue(())
        });
        if let ControlFlow::Break((at, count)) = ragged {
            return Err(malformed(
                line(self.start + at),
                format!("the row has {count} fields and the header {width}"),
            ));
        }
        let last = cells.len().saturating_sub(width);
        if self.is_last && is_totals(&cells[last..], text) {
            let unsettled = || {
                malformed(
                    line(self.start + cells[last].start()),
                    "the last row looks like the totals of the others",
                )
                .with_hint("set the option skip_totals to true or false")
            };
            if skips_totals.ok_or_else(unsettled)? {
                cells.truncate(last);
            }
        }
        Ok(Grid { text, layout: &self.layout, cells })
    }
}

fn cut(input: &Input, mut options: Options, mut emit: impl FnMut(Block) -> Result<()>) -> Result<()> {
    if input.kind.format == Format::Xlsx {
        options.separator = Some(',');
    }
    let (mut file, mut bytes) = (input.text(&options)?, Vec::new());
    let (mut known, mut first_line) = (None::<Arc<Layout>>, 1);
    loop {
        // A row that is longer than a block doubles it, so that it is not searched again and again.
        let wanted = BLOCK_BYTES.max(bytes.len());
        bytes.reserve_exact(wanted + 1);
        let has_ended =
            file.by_ref().take(wanted as u64).read_to_end(&mut bytes).map_err(unreadable)? < wanted;
        bytes.extend(has_ended.then_some(b'\n'));
        let layout = known.clone().map_or_else(|| Layout::of(&bytes, &options).map(Arc::new), Ok)?;
        let whole = layout.syntax.whole_rows(&bytes);
        if whole > 0 && (has_ended || !layout.names.is_empty()) {
            let rest = bytes.split_off(whole);
            let (start, lines) =
                (if known.is_none() { layout.start } else { 0 }, memchr_iter(b'\n', &bytes).count());
            emit(Block {
                bytes: std::mem::replace(&mut bytes, rest),
                start,
                first_line,
                is_last: has_ended,
                layout: layout.clone(),
            })?;
            (known, first_line) = (Some(layout), first_line + lines);
        }
        match bytes.len() {
            0 if has_ended => return Ok(()),
            _ if has_ended => return Err(malformed(first_line, "a quote is never closed")),
            MAX_ROW_BYTES.. => {
                return Err(malformed(first_line, "a row is longer than 256 MB; a quote may be left open"));
            }
            _ => {}
        }
    }
}

/// What `work` makes of each block whose number is wanted, in the file's order.
pub(super) fn each<T: Send + 'static>(
    input: Input,
    options: Options,
    is_wanted: impl Fn(usize) -> bool + Send + 'static,
    work: impl Fn(Grid) -> Result<T> + Send + Sync + 'static,
) -> BoxStream<'static, Result<T>> {
    let skips_totals = options.skip_totals;
    let blocks = runtime::produce_blocking(move |output| {
        let mut numbers = 0..;
        cut(&input, options, |block| {
            if numbers.next().is_some_and(&is_wanted) { output.blocking_send(block) } else { Ok(()) }
        })
    });
    let work = Arc::new(work);
    let start = move |block: Result<Block>| {
        let work = work.clone();
        runtime::run(async move { work(block?.grid(skips_totals)?) })
    };
    blocks.map(start).buffered(runtime::threads() + 1).boxed()
}
