//! A file that can be opened again and again, wherever it is.

use std::fs::File;
use std::io::{BufWriter, Read, Seek};
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use datafusion::datasource::file_format::file_compression_type::FileCompressionType;
use encoding_rs::{Encoding, UTF_8};
use encoding_rs_io::DecodeReaderBytesBuilder;
use weir_core::{Code, Error, Result};

use super::{Options, unreadable};
use crate::Format;

#[derive(Debug, Clone, Copy)]
pub struct FileKind {
    pub format: Format,
    pub compression: FileCompressionType,
}

impl FileKind {
    pub fn uncompressed(format: Format) -> Self {
        Self { format, compression: FileCompressionType::UNCOMPRESSED }
    }

    /// Reads a name such as `orders.csv.gz`, and also returns `orders`.
    pub fn of_name(name: &str) -> Option<(&str, Self)> {
        let (rest, last) = name.rsplit_once('.')?;
        let Some(compression) =
            last.parse::<FileCompressionType>().ok().filter(FileCompressionType::is_compressed)
        else {
            return Some((rest, Self::uncompressed(Format::of_extension(last)?)));
        };
        let (stem, extension) = rest.rsplit_once('.')?;
        let is_text =
            |format: &Format| matches!(format, Format::Csv | Format::Json | Format::Ndjson | Format::Xml);
        Some((stem, Self { format: Format::of_extension(extension).filter(is_text)?, compression }))
    }
}

pub enum Content {
    File(Arc<File>),
    Stream(Box<dyn Read + Send>),
}

#[derive(Clone)]
pub struct Input {
    /// For errors. It is empty where the caller names the file.
    pub name: String,
    pub kind: FileKind,
    /// It is called on a thread that may block.
    pub open: Arc<dyn Fn() -> Result<Content> + Send + Sync>,
}

/// Several can read one file at a time.
struct Cursor(Arc<File>, u64);

impl Read for Cursor {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        self.0.read_at(buffer, self.1).inspect(|count| self.1 += *count as u64)
    }
}

fn temporary(fill: impl FnOnce(&mut BufWriter<File>) -> Result<()>) -> Result<File> {
    let no_room = |error| Code::StorageFull.error(format!("can't write to the temporary folder: {error}"));
    let mut file = BufWriter::new(tempfile::tempfile().map_err(no_room)?);
    fill(&mut file)?;
    file.into_inner().map_err(|error| no_room(error.into_error()))
}

impl Input {
    pub fn of_file(file: File, kind: FileKind) -> Self {
        let file = Arc::new(file);
        Self { name: String::new(), kind, open: Arc::new(move || Ok(Content::File(file.clone()))) }
    }

    pub(super) fn blame(&self) -> impl Fn(Error) -> Error + Send + use<> {
        let name = self.name.clone();
        move |error| if name.is_empty() { error } else { error.within(&name) }
    }

    /// As UTF-8, if the encoding is right, and without a byte-order mark.
    pub fn text(&self, options: &Options) -> Result<impl Read + Send + use<>> {
        let known = |label: &String| {
            let unknown = || Code::BadRequest.error(format!("unknown encoding {label}"));
            let usual = label.to_lowercase().replace("latin-", "latin").replace("-sig", "");
            Encoding::for_label_no_replacement(usual.as_bytes()).ok_or_else(unknown)
        };
        // UTF-8 passes as it is, so that a byte that is none is an error and not a replacement character.
        let encoding =
            options.encoding.as_ref().map(known).transpose()?.filter(|encoding| *encoding != UTF_8);
        let bytes = match (self.open)()? {
            Content::File(file) => Box::new(Cursor(file, 0)),
            Content::Stream(stream) => stream,
        };
        let mut decoder = DecodeReaderBytesBuilder::new();
        decoder.encoding(encoding).bom_override(true).utf8_passthru(true).strip_bom(true);
        Ok(decoder.build(self.kind.compression.convert_read(bytes)?))
    }

    /// For the formats that are not read from start to end.
    pub(super) fn seekable(&self) -> Result<File> {
        let mut file = match (self.open)()? {
            Content::File(file) => file.try_clone().map_err(unreadable)?,
            Content::Stream(mut stream) => {
                temporary(|file| std::io::copy(&mut stream, file).map(drop).map_err(unreadable))?
            }
        };
        file.rewind().map_err(unreadable)?;
        Ok(file)
    }

    /// Stands for this one, with the text that `write` makes of it.
    pub(super) fn converted(&self, write: impl FnOnce(&mut BufWriter<File>) -> Result<()>) -> Result<Self> {
        let file = temporary(|file| {
            // With the mark, an `encoding` that was for the original does not apply.
            std::io::Write::write_all(file, "\u{feff}".as_bytes()).map_err(unreadable)?;
            write(file)
        })?;
        Ok(Self { name: self.name.clone(), ..Self::of_file(file, FileKind::uncompressed(self.kind.format)) })
    }
}
