//! The formats that carry their own types: Arrow, ORC, and Parquet where it is loaded and not queried.

use arrow::array::{RecordBatch, RecordBatchOptions, RecordBatchReader, new_null_array};
use arrow::datatypes::{FieldRef, SchemaRef};
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use weir_core::{BATCH_ROWS, Code, Result, Rows, runtime, types};

use super::{Batches, Input};
use crate::Format;

/// With the number of rows or, for Arrow, a guess at it.
type Opened = (Box<dyn RecordBatchReader + Send>, usize);

fn open(input: &Input) -> Result<Opened> {
    let (file, format) = (input.seekable()?, input.kind.format);
    let opened = || -> Result<Opened, Box<dyn std::error::Error>> {
        if format == Format::Parquet {
            let reader = ParquetRecordBatchReaderBuilder::try_new(file)?.with_batch_size(BATCH_ROWS);
            let count = reader.metadata().file_metadata().num_rows() as usize;
            return Ok((Box::new(reader.build()?), count));
        }
        if format == Format::Orc {
            let reader = orc_rust::ArrowReaderBuilder::try_new(file)?.with_batch_size(BATCH_ROWS).build();
            let count = reader.total_row_count() as usize;
            return Ok((Box::new(reader), count));
        }
        let bytes = file.metadata()?.len() as usize;
        let reader = super::ipc::open(file)?;
        let count = bytes / (8 * reader.schema().fields().len().max(1));
        Ok((reader, count))
    };
    opened().map_err(|error| {
        Code::InvalidValue.error(format!("the data is not valid {}: {error}", format.name()))
    })
}

pub(super) fn survey(inputs: &[Input]) -> Result<(SchemaRef, usize)> {
    let (mut columns, mut rows) = (Vec::new(), 0);
    for input in inputs {
        let (reader, count) = open(input).map_err(input.blame())?;
        if inputs.len() == 1 {
            return Ok((reader.schema(), count));
        }
        types::add_columns(&mut columns, &reader.schema()).map_err(input.blame())?;
        rows += count;
    }
    Ok((types::schema_of(columns), rows))
}

pub(super) fn read(input: Input, columns: SchemaRef) -> Batches {
    let wanted = columns.clone();
    let batches = runtime::produce_blocking(move |output| {
        for batch in open(&input)?.0 {
            let batch = batch?;
            let column = |field: &FieldRef| {
                let array = batch.column_by_name(field.name()).cloned();
                array.unwrap_or_else(|| new_null_array(field.data_type(), batch.num_rows()))
            };
            // By position, where that is the same, since a name may stand twice.
            let arrays = if batch.schema() == wanted {
                batch.columns().to_vec()
            } else {
                wanted.fields().iter().map(column).collect()
            };
            let schema = types::schema_of(arrays.iter().map(|array| ("", array.data_type().clone())));
            let rows = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
            output.blocking_send(RecordBatch::try_new_with_options(schema, arrays, &rows)?)?;
        }
        Ok(())
    });
    Rows { schema: columns.clone(), batches }.cast(columns).batches
}
