//! Both passes over CSV.

use std::collections::HashMap;
use std::io::BufRead;

use arrow::array::{RecordBatch, RecordBatchOptions, StringBuilder};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, Schema, SchemaRef};
use weir_core::{BATCH_ROWS, Code, Result, types};

use super::Options;
use super::layout::Sheet;
use super::records::malformed;
use super::spelling::{Convention, Guess, known_type, standard_form};

const BATCH_BYTES: usize = 64 << 20;

/// The convention of each column.
pub(super) type Spellings = HashMap<String, Convention>;

#[derive(Default)]
pub struct Survey {
    columns: Vec<(String, Guess)>,
    semicolons: bool,
}

impl Survey {
    pub(super) fn add(&mut self, file: impl BufRead, options: Options) -> Result<usize> {
        let mut sheet = Sheet::open(file, options)?;
        self.semicolons |= sheet.separator == b';';
        let known: HashMap<_, _> = self.columns.iter().map(|(name, _)| name.clone()).zip(0..).collect();
        let mut position = |name: &String| {
            known.get(name).copied().unwrap_or_else(|| {
                self.columns.push((name.clone(), Guess::default()));
                self.columns.len() - 1
            })
        };
        let positions: Vec<usize> = sheet.names.iter().map(&mut position).collect();
        let mut rows = 0;
        sheet.for_each_row(|record| {
            rows += 1;
            for (index, position) in positions.iter().enumerate() {
                if let Some(text) = record.get(index) {
                    self.columns[*position].1.add(text);
                }
            }
            Ok(())
        })?;
        Ok(rows)
    }

    pub(super) fn finish(self, options: Options, known: &Schema) -> Result<(SchemaRef, Spellings)> {
        let (mut columns, mut spellings) = (Vec::new(), Spellings::new());
        for (name, guess) in &self.columns {
            let wanted = known_type(known, name);
            let convention =
                match guess.ambiguous_value().filter(|_| !wanted.is_some_and(DataType::is_string)) {
                    None => guess.convention().unwrap_or(Convention::American),
                    Some(value) => self.settle(guess, options).ok_or_else(|| {
                        let option = if guess.is_number() { "decimal_comma" } else { "day_first" };
                        Code::InvalidValue
                        .error(format!(
                            "column {name}: {value} can be read in two ways, and no other value tells which"
                        ))
                        .with_hint(format!("set the option {option} to true or false"))
                    })?,
                };
            columns.push((name, guess.type_for(wanted, convention)));
            spellings.insert(name.clone(), convention);
        }
        Ok((types::schema_of(columns), spellings))
    }

    /// By the option, else by the other columns of the same kind, else by the separator.
    fn settle(&self, guess: &Guess, options: Options) -> Option<Convention> {
        if let Some(european) = if guess.is_number() { options.decimal_comma } else { options.day_first } {
            return Some(if european { Convention::European } else { Convention::American });
        }
        let alike = self.columns.iter().filter(|(_, other)| other.is_number() == guess.is_number());
        let mut evidence: Vec<_> = alike.filter_map(|(_, other)| other.convention()).collect();
        evidence.dedup();
        match evidence[..] {
            [convention] => Some(convention),
            _ => (guess.is_number() && !self.semicolons).then_some(Convention::American),
        }
    }
}

struct Column<'a> {
    index: Option<usize>,
    data_type: &'a DataType,
    convention: Convention,
    values: StringBuilder,
}

pub(super) fn read(
    mut sheet: Sheet<impl BufRead>,
    schema: &SchemaRef,
    spellings: &Spellings,
    mut emit: impl FnMut(RecordBatch) -> Result<()>,
) -> Result<()> {
    let indices: HashMap<_, _> = sheet.names.iter().zip(0..).collect();
    let mut columns: Vec<_> = (schema.fields().iter())
        .map(|field| Column {
            index: indices.get(field.name()).copied(),
            data_type: field.data_type(),
            convention: spellings.get(field.name()).copied().unwrap_or(Convention::American),
            values: StringBuilder::new(),
        })
        .collect();
    let mut flush = |columns: &mut [Column], rows| {
        let strict = CastOptions { safe: false, ..CastOptions::default() };
        let arrays = columns.iter_mut().map(|c| cast_with_options(&c.values.finish(), c.data_type, &strict));
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        emit(RecordBatch::try_new_with_options(schema.clone(), arrays.collect::<Result<_, _>>()?, &options)?)
    };
    let (mut rows, mut bytes) = (0, 0);
    sheet.for_each_row(|record| {
        for column in &mut columns {
            let text = column.index.and_then(|index| record.get(index));
            bytes += text.map_or(0, str::len);
            match text {
                Some(text) if *column.data_type != DataType::Utf8 => {
                    let changed = || malformed(record.line, "the file changed while it was read");
                    let standard =
                        standard_form(text, column.data_type, column.convention).ok_or_else(changed)?;
                    column.values.append_option(Some(standard).filter(|text| !text.is_empty()));
                }
                _ => column.values.append_option(text),
            }
        }
        rows += 1;
        if rows == BATCH_ROWS || bytes > BATCH_BYTES {
            bytes = 0;
            flush(&mut columns, std::mem::take(&mut rows))?;
        }
        Ok(())
    })?;
    if rows > 0 { flush(&mut columns, rows) } else { Ok(()) }
}
