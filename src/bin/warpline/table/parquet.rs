//! Parquet, a few pages at a time.

use std::fs::File;
use std::panic::{AssertUnwindSafe, catch_unwind};

use anyhow::{Context, Result, anyhow};
use arrow_schema::{Schema, SchemaRef};
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use parquet::file::metadata::RowGroupMetaData;

use super::{BATCH_BYTES, Batches, find_column};

/// A dictionary hides the size of repeated values, so a batch has few rows however small they seem.
const MOST_ROWS: usize = 1024;

pub fn open(file: File) -> Result<ParquetRecordBatchReaderBuilder<File>> {
    guarded(|| ParquetRecordBatchReaderBuilder::try_new(file).context("it is not Parquet, or it is cut short"))
}

/// The columns that will be read, and the rows.
pub fn describe(file: &File, name: &str, is_kept: bool) -> Result<(Schema, u64)> {
    let reader = open(file.try_clone()?)?;
    let (schema, rows) = (reader.schema(), reader.metadata().file_metadata().num_rows().try_into()?);
    let column = find_column(schema, name)?;
    Ok((if is_kept { Schema::clone(schema) } else { schema.project(&[column])? }, rows))
}

pub fn batches(file: File, wanted: &SchemaRef) -> Result<Batches<'static>> {
    let reader = open(file)?;
    let fields = reader.schema().fields().iter().enumerate();
    let columns = fields.filter(|(_, field)| wanted.fields().len() > 1 || wanted.field(0).name() == field.name());
    let mask = ProjectionMask::roots(reader.parquet_schema(), columns.map(|(at, _)| at));
    let row_bytes =
        |group: &RowGroupMetaData| group.total_byte_size().max(0) as usize / group.num_rows().max(1) as usize;
    let widest = reader.metadata().row_groups().iter().map(row_bytes).fold(1, usize::max);
    let reader = reader.with_projection(mask).with_batch_size((BATCH_BYTES / widest).clamp(1, MOST_ROWS));
    let (mut reader, mut rows) = (guarded(|| Ok(reader.build()?))?, 0);
    Ok(Box::new(std::iter::from_fn(move || {
        let batch = guarded(|| Ok(reader.next().transpose()?)).transpose()?;
        Some(batch.inspect(|batch| rows += batch.num_rows()).with_context(|| format!("after {rows} rows")))
    })))
}

/// The library panics on some damage.
fn guarded<T>(step: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(step)).unwrap_or_else(|_| Err(anyhow!("it is damaged")))
}
