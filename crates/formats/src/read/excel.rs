//! A sheet of a workbook as CSV, in which text cells are quoted and the others are in their standard form.

use std::io::{BufReader, Read, Seek, Write};

use calamine::{Data, Ods, Reader, SheetType, SheetVisible, Xls, Xlsx};
use chrono::NaiveTime;
use weir_core::names::Name;
use weir_core::{Code, Error, Result};

use super::{Input, Options, unreadable};

/// With its row and column. The cells come row by row.
type Visit<'a> = &'a mut dyn FnMut((u32, u32), &Data) -> Result<()>;

fn not_a_workbook(error: impl std::fmt::Display) -> Error {
    Code::InvalidValue.error(format!("the data is not a valid workbook: {error}"))
}

pub(super) fn as_csv(input: &Input, options: &Options) -> Result<Input> {
    let (mut file, mut start) = (BufReader::new(input.seekable()?), Vec::new());
    file.by_ref().take(128).read_to_end(&mut start).and_then(|_| file.rewind()).map_err(unreadable)?;
    if !start.starts_with(b"PK") {
        convert(input, options, Xls::new(file).map_err(not_a_workbook)?, whole_sheet)
    } else if memchr::memmem::find(&start, b"opendocument").is_some() {
        convert(input, options, Ods::new(file).map_err(not_a_workbook)?, whole_sheet)
    } else {
        // Cell by cell, since one value in a far corner would make a whole sheet take gigabytes.
        convert(input, options, Xlsx::new(file).map_err(not_a_workbook)?, |book, sheet, visit| {
            let mut cells = book.worksheet_cells_reader(sheet).map_err(not_a_workbook)?;
            while let Some(cell) = cells.next_cell().map_err(not_a_workbook)? {
                visit(cell.get_position(), &cell.get_value().clone().into())?;
            }
            Ok(())
        })
    }
}

fn whole_sheet<F: Read + Seek, B: Reader<F, Error: std::fmt::Display>>(
    book: &mut B,
    sheet: &str,
    visit: Visit,
) -> Result<()> {
    let range = book.worksheet_range(sheet).map_err(not_a_workbook)?;
    range.used_cells().try_for_each(|(row, column, value)| visit((row as u32, column as u32), value))
}

fn convert<F: Read + Seek, B: Reader<F>>(
    input: &Input,
    options: &Options,
    mut book: B,
    each_cell: fn(&mut B, &str, Visit) -> Result<()>,
) -> Result<Input> {
    let mut sheets = book.sheets_metadata().to_vec();
    sheets.retain(|sheet| sheet.typ == SheetType::WorkSheet);
    match &options.sheet {
        None => sheets.retain(|sheet| sheet.visible == SheetVisible::Visible),
        Some(wanted) => {
            let names: Vec<_> = sheets.iter().map(|sheet| sheet.name.clone()).collect();
            let unknown = || {
                Code::InvalidQuery
                    .error(format!("unknown sheet {wanted}"))
                    .with_hint(format!("it has {}", names.join(", ")))
            };
            let name = Name::unquoted(wanted).pick(names.iter().map(String::as_str))?.ok_or_else(unknown)?;
            sheets.retain(|sheet| sheet.name == name);
        }
    }
    // Columns that are empty throughout are only the layout.
    let used_columns = |book: &mut B, sheet: &str| {
        let mut columns = std::collections::BTreeSet::new();
        each_cell(book, sheet, &mut |(_, column), value| {
            columns.extend(text(value).map(|_| column));
            Ok(())
        })
        .map(|()| Vec::from_iter(columns))
    };
    for (index, sheet) in sheets.iter().enumerate() {
        let columns = used_columns(&mut book, &sheet.name)?;
        if columns.is_empty() {
            continue;
        }
        for later in sheets[index + 1..].iter().filter(|_| columns.len() == 1) {
            if used_columns(&mut book, &later.name)?.len() > 1 {
                let detail =
                    format!("the sheet {} may be only a cover for the sheet {}", sheet.name, later.name);
                return Err(Code::InvalidValue.error(detail).with_hint("name one in the option sheet"));
            }
        }
        return input.converted(|out| {
            let (mut line, mut cells) = (0, vec![String::new(); columns.len()]);
            let mut end_row = |cells: &mut Vec<String>, breaks: u32| {
                let row = cells.iter_mut().map(std::mem::take).collect::<Vec<_>>().join(",");
                write!(out, "{row}{}", "\n".repeat(breaks.clamp(1, 1 << 20) as usize)).map_err(unreadable)
            };
            each_cell(&mut book, &sheet.name, &mut |(row, column), value| {
                if row != line {
                    end_row(&mut cells, row.saturating_sub(std::mem::replace(&mut line, row)))?;
                }
                if let (Ok(place), Some(text)) = (columns.binary_search(&column), text(value)) {
                    cells[place] = text;
                }
                Ok(())
            })?;
            end_row(&mut cells, 1)
        });
    }
    input.converted(|_| Ok(()))
}

/// `None` for an empty cell, and for an error such as `#DIV/0!`.
fn text(value: &Data) -> Option<String> {
    Some(match value {
        Data::Empty | Data::Error(_) => return None,
        Data::String(text) if text.is_empty() => return None,
        Data::String(text) | Data::DurationIso(text) | Data::DateTimeIso(text) => {
            format!("\"{}\"", text.replace('"', "\"\"").replace('\0', ""))
        }
        Data::Float(number) if *number != 0.0 && !(1e-9..1e15).contains(&number.abs()) => {
            format!("{number:e}")
        }
        Data::DateTime(moment) if moment.is_duration() => {
            let seconds = moment.as_duration()?.num_seconds();
            let (sign, seconds) = (if seconds < 0 { "-" } else { "" }, seconds.abs());
            format!("{sign}{:02}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60)
        }
        Data::DateTime(moment) => match moment.as_datetime() {
            Some(time) if (0.0..1.0).contains(&moment.as_f64()) => time.time().to_string(),
            Some(day) if day.time() == NaiveTime::MIN => day.date().to_string(),
            Some(both) => both.to_string(),
            None => moment.as_f64().to_string(),
        },
        other => other.to_string(),
    })
}
