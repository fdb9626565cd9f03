//! Finds the cells of CSV text. It is our own because general readers drop whether a cell was quoted, which tells NULL
//! from the empty text, and look at one byte at a time.

use std::borrow::Cow;
use std::ops::ControlFlow;

use memchr::{memchr_iter, memrchr2};

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct Syntax {
    pub(super) separator: u8,
    /// Whether the spaces after a separator belong to it.
    pub(super) spaced: bool,
}

/// Where a cell stands in its text, with its quotes.
#[derive(Clone, Copy)]
pub(super) struct Cell(u32, u32);

impl Cell {
    pub(super) fn of_all(text: &str) -> Self {
        Self(0, text.len() as u32)
    }

    pub(super) fn start(self) -> usize {
        self.0 as usize
    }

    #[inline]
    pub(super) fn raw(self, text: &[u8]) -> &[u8] {
        &text[self.0 as usize..self.1 as usize]
    }

    /// `None` for NULL.
    #[inline]
    pub(super) fn value(self, text: &str) -> Option<Cow<'_, str>> {
        let raw = &text[self.0 as usize..self.1 as usize];
        let Some(quoted) = raw.strip_prefix('"') else { return (!raw.is_empty()).then_some(raw.into()) };
        let (mut value, mut rest) = (Cow::Borrowed(""), quoted);
        while let Some((piece, after)) = rest.split_once('"') {
            value += piece;
            let Some(after) = after.strip_prefix('"') else { return Some(value + after) };
            (value, rest) = (value + "\"", after);
        }
        Some(value + rest)
    }

    pub(super) fn is_blank(self, text: &[u8]) -> bool {
        let raw = self.raw(text);
        raw.strip_prefix(b"\"")
            .and_then(|rest| rest.strip_suffix(b"\""))
            .unwrap_or(raw)
            .trim_ascii()
            .is_empty()
    }
}

/// A bit for each byte that is a separator, a quote or a line break. The compiler makes vector code of the comparisons,
/// and each product gathers eight of them.
#[inline]
fn special_bytes(bytes: &[u8; 64], separator: u8) -> u64 {
    let mut found = [0; 64];
    for (found, byte) in found.iter_mut().zip(*bytes) {
        *found = u8::from((byte == separator) | (byte == b'"') | (byte == b'\n') | (byte == b'\r'));
    }
    found.as_chunks().0.iter().enumerate().fold(0, |mask, (index, word)| {
        mask | (u64::from_le_bytes(*word).wrapping_mul(0x0102_0408_1020_4080) >> 56) << (8 * index)
    })
}

impl Syntax {
    /// A quote elsewhere, as in `5" disk`, is a character like any other.
    fn starts_cell(self, text: &[u8], at: usize) -> bool {
        let before = text[..at].iter().rfind(|byte| !(self.spaced && **byte == b' '));
        before.is_none_or(|byte| *byte == self.separator || matches!(text[at - 1], b'\n' | b'\r'))
    }

    /// How much of `text`, which starts with a row, is whole rows.
    pub(super) fn whole_rows(self, text: &[u8]) -> usize {
        // The stretches outside quotes.
        let (mut open, mut from) = (Vec::new(), Some(0));
        for quote in memchr_iter(b'"', text) {
            match from {
                None => from = Some(quote + 1),
                Some(start) if quote == start || self.starts_cell(text, quote) => {
                    open.push(start..quote);
                    from = None;
                }
                Some(_) => {}
            }
        }
        open.extend(from.map(|start| start..text.len()));
        let last_break =
            |part: std::ops::Range<usize>| Some(part.start + memrchr2(b'\n', b'\r', &text[part])? + 1);
        open.into_iter().rev().find_map(last_break).unwrap_or(0)
    }

    /// Adds the cells of each whole row to `cells`, and then calls `row` with the index of its first cell there and the
    /// place of its end in `text`.
    #[inline]
    pub(super) fn split<B>(
        self,
        text: &[u8],
        cells: &mut Vec<Cell>,
        mut row: impl FnMut(&mut Vec<Cell>, usize, usize) -> ControlFlow<B>,
    ) -> ControlFlow<B> {
        let (whole, tail) = text.as_chunks();
        let mut last = [0xff; 64];
        last[..tail.len()].copy_from_slice(tail);
        let (mut start, mut first, mut in_quotes, mut closed) = (0, cells.len(), false, usize::MAX);
        for (index, bytes) in whole.iter().chain([&last]).enumerate() {
            let mut mask = special_bytes(bytes, self.separator);
            while mask != 0 {
                let bit = mask.trailing_zeros() as usize % 64;
                let (at, byte) = (index * 64 + bit, bytes[bit]);
                mask &= mask - 1;
                if byte == b'"' {
                    if in_quotes {
                        (in_quotes, closed) = (false, at + 1);
                    } else {
                        in_quotes = at == start || at == closed;
                    }
                } else if !in_quotes {
                    cells.push(Cell(start as u32, at as u32));
                    start = at + 1;
                    if byte != self.separator {
                        row(cells, first, start)?;
                        first = cells.len();
                    } else if self.spaced {
                        start += text[start..].iter().take_while(|byte| **byte == b' ').count();
                    }
                }
            }
        }
        cells.truncate(first);
        ControlFlow::Continue(())
    }
}
