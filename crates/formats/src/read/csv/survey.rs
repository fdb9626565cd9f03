//! The first pass over CSV: each column's type, and how each file spells it.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use arrow::datatypes::{DataType, Schema, SchemaRef};
use futures::{StreamExt, TryStreamExt};
use weir_core::{Code, Result, runtime, types};

use super::blocks::{self, Grid};
use super::layout::Layout;
use super::plain;
use crate::Format;
use crate::read::spelling::{Convention, Guess, known_type};
use crate::read::{Input, Options};

/// For each of the table's columns that a file has: its name there, and its convention.
pub(crate) type Spellings = HashMap<String, (String, Convention)>;

/// What a part of a file shows of one column.
#[derive(Clone, Default)]
struct Seen {
    guess: Guess,
    has_bare_value: bool,
    /// Whether some value needs its quotes.
    holds_separator: bool,
}

struct File {
    layout: Arc<Layout>,
    columns: Vec<Seen>,
    rows: usize,
}

/// In the CSV of a workbook, only text cells are quoted, and the others are in their standard form.
fn look(grid: &Grid, column: usize, is_workbook: bool) -> Seen {
    let (mut seen, mut forms) = (Seen::default(), [false; plain::FORMS]);
    for cell in grid.column(column) {
        let raw = cell.raw(grid.text.as_bytes());
        let (inner, is_bare) = match raw {
            [] => continue,
            [b'"', inner @ .., b'"'] => (inner, false),
            _ => (raw, true),
        };
        seen.has_bare_value |= is_bare;
        if !is_workbook && plain::form(inner).is_some_and(|form| std::mem::replace(&mut forms[form], true)) {
            continue;
        }
        let value = cell.value(grid.text).unwrap_or_default();
        seen.holds_separator |= inner.contains(&grid.layout.syntax.separator);
        if is_workbook && is_bare {
            seen.guess.add_standard(&value, true)
        } else {
            seen.guess.add(&value)
        }
        if seen.guess.is_text() {
            break;
        }
    }
    seen
}

async fn survey_file(input: Input, options: Options) -> Result<Option<File>> {
    let (blame, is_workbook) = (input.blame(), input.kind.format == Format::Xlsx);
    let parts = blocks::each(
        input,
        options,
        |_| true,
        move |grid| {
            let columns =
                (0..grid.layout.names.len()).map(|column| look(&grid, column, is_workbook)).collect();
            Ok(File { layout: grid.layout.clone(), columns, rows: grid.rows() })
        },
    );
    let add = async |all: Option<File>, part: File| {
        let Some(mut all) = all else { return Ok(Some(part)) };
        for (all, part) in all.columns.iter_mut().zip(part.columns) {
            all.guess.merge(part.guess);
            all.has_bare_value |= part.has_bare_value;
            all.holds_separator |= part.holds_separator;
        }
        Ok(Some(File { rows: all.rows + part.rows, ..all }))
    };
    let mut file = parts.try_fold(None, add).await.map_err(blame)?;
    file.iter_mut().filter(|_| !is_workbook).for_each(File::heed_quotes);
    Ok(file)
}

impl File {
    /// A writer that quotes only where it must, as ours does, quotes `"123"` to say that it is text.
    fn heed_quotes(&mut self) {
        let is_sparing =
            !self.layout.has_quoted_names && self.columns.iter().any(|column| column.has_bare_value);
        for Seen { guess, has_bare_value, holds_separator } in &mut self.columns {
            let is_plain = guess.is_number() || guess.standard_type() == DataType::Boolean;
            if is_sparing && is_plain && !*has_bare_value && !*holds_separator {
                *guess = Guess::text();
            }
        }
    }

    fn guesses(&self) -> impl Iterator<Item = (&String, &Guess)> {
        self.layout.names.iter().zip(self.columns.iter().map(|column| &column.guess))
    }
}

/// The conventions that the values prove, for the files of each separator.
#[derive(Default)]
struct Evidence(HashMap<(u8, bool, Option<String>), [bool; 2]>);

impl Evidence {
    fn key(file: &File, guess: &Guess, name: Option<&String>) -> (u8, bool, Option<String>) {
        (file.layout.syntax.separator, guess.is_number(), name.cloned())
    }

    fn note(&mut self, file: &File) {
        for (name, guess) in file.guesses() {
            for (name, proven) in
                [Some(name), None].into_iter().filter_map(|name| Some((name, guess.convention()?)))
            {
                self.0.entry(Self::key(file, guess, name)).or_default()[proven as usize] = true;
            }
        }
    }

    /// By the option, else by this column in the other files, else by the columns of its kind, else by the separator.
    fn settle(&self, file: &File, name: &String, guess: &Guess, options: &Options) -> Option<Convention> {
        let option = if guess.is_number() { options.decimal_comma } else { options.day_first };
        let proven = |name| {
            self.0.get(&Self::key(file, guess, name)).filter(|[american, european]| american != european)
        };
        let is_european = (option
            .or_else(|| proven(Some(name)).or(proven(None)).map(|[_, european]| *european)))
        .or((guess.is_number() && file.layout.syntax.separator != b';').then_some(false));
        is_european.map(|is_european| if is_european { Convention::European } else { Convention::American })
    }
}

pub(crate) async fn survey(
    inputs: &[Input],
    options: &Options,
    known: &Schema,
) -> Result<(SchemaRef, usize, Vec<Arc<Spellings>>)> {
    let files: Vec<_> = inputs.iter().map(|input| survey_file(input.clone(), options.clone())).collect();
    let files: Vec<_> = futures::stream::iter(files).buffered(runtime::threads()).try_collect().await?;
    let mut evidence = Evidence::default();
    files.iter().flatten().for_each(|file| evidence.note(file));
    let mut twins = HashSet::new();
    for file in files.iter().flatten() {
        let mut seen = HashSet::new();
        twins.extend(file.layout.names.iter().filter_map(|name| seen.replace(name.to_lowercase())));
    }

    let (mut columns, mut places, mut all) = (Vec::<(String, Guess)>::new(), HashMap::new(), Vec::new());
    for (input, file) in inputs.iter().zip(&files) {
        let mut spellings = Spellings::new();
        for (file, (name, guess)) in file.iter().flat_map(|file| file.guesses().map(move |own| (file, own))) {
            let convention = match guess
                .ambiguous_value()
                .filter(|_| !known_type(known, name).is_some_and(DataType::is_string))
            {
                None => guess.convention().unwrap_or(Convention::American),
                Some(value) => evidence.settle(file, name, guess, options).ok_or_else(|| {
                    let option = if guess.is_number() { "decimal_comma" } else { "day_first" };
                    let detail = format!(
                        "column {name}: {value} can be read in two ways, and no other value tells which"
                    );
                    input.blame()(
                        Code::InvalidValue
                            .error(detail)
                            .with_hint(format!("set the option {option} to true or false")),
                    )
                })?,
            };
            // Files may differ in the letter case of a name, unless one of them has it in two cases.
            let key =
                Some(name.to_lowercase()).filter(|key| !twins.contains(key)).unwrap_or_else(|| name.clone());
            let place = *places.entry(key).or_insert_with(|| {
                columns.push((name.clone(), Guess::default()));
                columns.len() - 1
            });
            columns[place].1.merge(guess.settled(convention));
            spellings.insert(columns[place].0.clone(), (name.clone(), convention));
        }
        all.push(spellings.into());
    }
    let typed = columns
        .iter()
        .map(|(name, guess)| (name, guess.type_for(known_type(known, name), Convention::American)));
    Ok((types::schema_of(typed), files.iter().flatten().map(|file| file.rows).sum(), all))
}
