//! Hive-style folders, whose names such as `year=2026` are columns.

use arrow::datatypes::{DataType, Field, Fields, Schema};
use datafusion::common::ScalarValue;
use object_store::ObjectMeta;
use object_store::path::Path;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use weir_core::Result;
use weir_formats::read::Guess;

const NULL_PARTITION: &str = "__HIVE_DEFAULT_PARTITION__";

/// The data files of one table.
#[derive(Debug)]
pub struct Folder {
    root: Path,
    pub files: Vec<ObjectMeta>,
    /// In place of what the folders' names say.
    declared: Option<Partitions>,
}

#[derive(Debug, Clone)]
pub struct Partitions {
    pub fields: Fields,
    /// For each file.
    pub values: Vec<Vec<ScalarValue>>,
}

impl Folder {
    /// Leaves out what writers keep in hidden places, such as `_temporary`.
    pub fn new(root: Path, mut files: Vec<ObjectMeta>) -> Self {
        let hidden = |part: &str| part.starts_with(['.', '_']) && !part.contains('=');
        files.retain(|file| !relative(&root, &file.location).split('/').any(hidden));
        files.sort_by(|a, b| a.location.cmp(&b.location));
        Self { root, files, declared: None }
    }

    pub fn declared(root: Path, files: Vec<ObjectMeta>, partitions: Partitions) -> Self {
        Self { root, files, declared: Some(partitions) }
    }

    /// The path inside the folder, which is all that an error may show.
    pub fn name_of<'a>(&self, file: &'a Path) -> &'a str {
        relative(&self.root, file)
    }

    /// The columns that the folders' names add to those in the files.
    pub fn partitions(&self, in_files: &Schema) -> Result<Partitions> {
        if let Some(declared) = &self.declared {
            return Ok(declared.clone());
        }
        let labels: Vec<_> = self.files.iter().map(|file| labels(self.name_of(&file.location))).collect();
        let mut fields: Vec<Field> = Vec::new();
        for (name, _) in labels.iter().flatten() {
            if in_files.index_of(name).is_err() && fields.iter().all(|field| field.name() != name) {
                let texts = labels.iter().filter_map(|labels| label(labels, name));
                fields.push(Field::new(name, partition_type(texts), true));
            }
        }
        let value = |labels: &Labels, field: &Field| {
            ScalarValue::from(label(labels, field.name())).cast_to(field.data_type())
        };
        let values = labels.iter().map(|labels| fields.iter().map(|field| value(labels, field)).collect());
        Ok(Partitions { values: values.collect::<Result<_, _>>()?, fields: fields.into() })
    }
}

/// The folder for one value of a partition column, spelt so that DuckDB, pyarrow and Spark read the value back.
pub fn partition_folder(column: &str, value: Option<&str>) -> String {
    const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
    let encode = |text: &str, escape_first: bool| {
        let encoded = utf8_percent_encode(text, ESCAPED).to_string();
        if escape_first { format!("%{:02X}{}", encoded.as_bytes()[0], &encoded[1..]) } else { encoded }
    };
    let looks_null = |text: &str| text == NULL_PARTITION || text.eq_ignore_ascii_case("null");
    // Readers skip a folder that starts with _ or a dot.
    let column = encode(column, column.starts_with(['_', '.']));
    format!("{column}={}", value.map_or(NULL_PARTITION.into(), |text| encode(text, looks_null(text))))
}

fn relative<'a>(root: &Path, file: &'a Path) -> &'a str {
    file.as_ref().strip_prefix(root.as_ref()).unwrap_or(file.as_ref()).trim_start_matches('/')
}

type Labels = Vec<(String, Option<String>)>;

fn labels(path: &str) -> Labels {
    let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
    let pairs =
        path.rsplit_once('/').unwrap_or_default().0.split('/').filter_map(|part| part.split_once('='));
    pairs
        .map(|(name, value)| {
            (decode(name), (![NULL_PARTITION, "NULL"].contains(&value)).then(|| decode(value)))
        })
        .collect()
}

fn label<'a>(labels: &'a Labels, name: &str) -> Option<&'a str> {
    labels.iter().find(|(key, _)| key == name)?.1.as_deref()
}

/// Two-digit values such as `03` are numbers. Any other leading zero marks a code, which stays text.
fn partition_type<'a>(texts: impl Iterator<Item = &'a str> + Clone) -> DataType {
    let two_digits = texts.clone().all(|text| text.len() == 2);
    let mut guess = Guess::default();
    for text in texts {
        guess.add_standard(text.strip_prefix('0').filter(|_| two_digits).unwrap_or(text), true);
    }
    match guess.standard_type() {
        exact @ (DataType::Int64 | DataType::Date32 | DataType::Boolean) => exact,
        _ => DataType::Utf8,
    }
}
