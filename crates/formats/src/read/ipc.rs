//! Arrow's own files and streams. Its readers set aside as much memory as a length says, so the lengths are checked first.

use std::error::Error;
use std::fs::File;
use std::io::{Seek, SeekFrom};
use std::os::unix::fs::FileExt;

use arrow::array::RecordBatchReader;
use arrow::ipc::reader::{FileReader, StreamReader};
use arrow::ipc::{root_as_footer, root_as_message};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const MAGIC: &[u8] = b"ARROW1";
/// Stands before the length of each message.
const CONTINUATION: i64 = -1;

struct Bounded<'a> {
    file: &'a File,
    size: i64,
}

impl Bounded<'_> {
    fn end_of(&self, start: i64, length: i64) -> Result<i64> {
        let end = start.checked_add(length).filter(|end| start >= 0 && (start..=self.size).contains(end));
        Ok(end.ok_or("a length in it reaches past its end")?)
    }

    fn bytes(&self, start: i64, length: i64) -> Result<Vec<u8>> {
        self.end_of(start, length)?;
        let mut bytes = vec![0; length as usize];
        self.file.read_exact_at(&mut bytes, start as u64)?;
        Ok(bytes)
    }

    fn length_at(&self, start: i64) -> Result<i64> {
        Ok(i32::from_le_bytes(self.bytes(start, 4)?[..].try_into()?).into())
    }

    fn check_file(&self) -> Result<()> {
        let end = self.size - MAGIC.len() as i64 - 4;
        let length = self.length_at(end)?;
        let bytes = self.bytes(end - length, length)?;
        let footer = root_as_footer(&bytes).map_err(|_| "its footer is damaged")?;
        for block in footer.dictionaries().into_iter().chain(footer.recordBatches()).flatten() {
            self.end_of(self.end_of(block.offset(), block.metaDataLength().into())?, block.bodyLength())?;
        }
        Ok(())
    }

    fn check_stream(&self) -> Result<()> {
        let mut at = 0;
        while at < self.size {
            at += if self.length_at(at)? == CONTINUATION { 8 } else { 4 };
            let length = self.length_at(at - 4)?;
            if length == 0 {
                break;
            }
            let bytes = self.bytes(at, length)?;
            let message = root_as_message(&bytes).map_err(|_| "a message is damaged")?;
            at = self.end_of(at + length, message.bodyLength())?;
        }
        Ok(())
    }
}

pub(super) fn open(mut file: File) -> Result<Box<dyn RecordBatchReader + Send>> {
    let size = file.seek(SeekFrom::End(0))?.try_into()?;
    file.rewind()?;
    let bounded = Bounded { file: &file, size };
    if bounded.bytes(0, MAGIC.len() as i64)? == MAGIC {
        bounded.check_file()?;
        Ok(Box::new(FileReader::try_new_buffered(file, None)?))
    } else {
        bounded.check_stream()?;
        Ok(Box::new(StreamReader::try_new_buffered(file, None)?))
    }
}
