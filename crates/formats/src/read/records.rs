//! Splits CSV into records, keeping what a general reader drops: whether an empty field was quoted.

use std::io::{BufRead, Chain};

use csv_core::{ReadFieldResult, ReaderBuilder};
use weir_core::{Code, Error, Result};

use super::unreadable;

const MAX_RECORD_BYTES: usize = 256 << 20;

pub(super) struct Records<R> {
    /// With a newline added, only a quote that is never closed can leave a record open at the end.
    input: Chain<R, &'static [u8]>,
    parser: csv_core::Reader,
    bytes: Vec<u8>,
    /// Where each field ends, and whether it is NULL.
    ends: Vec<(usize, bool)>,
    /// Whether the spaces after a separator belong to it.
    pub(super) spaced: bool,
}

pub(super) struct Record<'a> {
    text: &'a str,
    ends: &'a [(usize, bool)],
    pub(super) line: u64,
}

impl<'a> Record<'a> {
    pub(super) fn len(&self) -> usize {
        self.ends.len()
    }

    pub(super) fn get(&self, index: usize) -> Option<&'a str> {
        let start = index.checked_sub(1).and_then(|before| self.ends.get(before)).map_or(0, |(end, _)| *end);
        self.ends.get(index).filter(|(_, null)| !null).and_then(|(end, _)| self.text.get(start..*end))
    }

    pub(super) fn is_blank(&self) -> bool {
        self.text.trim().is_empty() && (self.len() > 1 || !self.text.is_empty() || self.get(0).is_none())
    }

    pub(super) fn is_spaced(&self) -> bool {
        (1..self.len()).all(|index| self.get(index).is_some_and(|text| text.starts_with(' ')))
    }

    pub(super) fn trimmed(&self) -> Vec<String> {
        (0..self.len()).map(|index| self.get(index).unwrap_or_default().trim().to_owned()).collect()
    }
}

pub(super) fn malformed(line: u64, what: impl std::fmt::Display) -> Error {
    Code::InvalidValue.error(format!("line {line}: {what}"))
}

impl<R: BufRead> Records<R> {
    pub(super) fn new(input: R, separator: u8) -> Self {
        let parser = ReaderBuilder::new().delimiter(separator).build();
        Self { input: input.chain(&b"\n"[..]), parser, bytes: vec![0; 4096], ends: Vec::new(), spaced: false }
    }

    pub(super) fn next(&mut self) -> Result<Option<Record<'_>>> {
        self.ends.clear();
        let (mut start, mut end, mut quoted) = (0, 0, false);
        let mut line = self.parser.line();
        loop {
            let input = self.input.fill_buf().map_err(unreadable)?;
            if input.is_empty() {
                return if end > 0 || quoted {
                    Err(malformed(line, "a quote is never closed"))
                } else {
                    Ok(None)
                };
            }
            if end == 0 && self.ends.is_empty() && !quoted {
                let breaks = input.iter().take_while(|byte| matches!(byte, b'\r' | b'\n'));
                line = self.parser.line() + breaks.filter(|byte| **byte == b'\n').count() as u64;
            }
            if self.spaced && end == start && !quoted && !self.ends.is_empty() && input[0] == b' ' {
                self.input.consume(1);
                continue;
            }
            let (result, read, written) = self.parser.read_field(input, &mut self.bytes[end..]);
            end += written;
            quoted |= end == start && input[..read].contains(&b'"');
            self.input.consume(read);
            match result {
                ReadFieldResult::OutputFull if end >= MAX_RECORD_BYTES => {
                    return Err(malformed(line, "a row is longer than 256 MB; a quote may be left open"));
                }
                ReadFieldResult::OutputFull => self.bytes.resize(self.bytes.len() * 2, 0),
                ReadFieldResult::Field { record_end } => {
                    self.ends.push((end, end == start && !quoted));
                    (start, quoted) = (end, false);
                    if record_end {
                        break;
                    }
                }
                ReadFieldResult::InputEmpty | ReadFieldResult::End => {}
            }
        }
        let text = str::from_utf8(&self.bytes[..end]).ok().filter(|text| !text.contains('\0'));
        let text =
            text.ok_or_else(|| malformed(line, "the text is not UTF-8").with_hint("save the file as UTF-8"))?;
        Ok(Some(Record { text, ends: &self.ends, line }))
    }
}
