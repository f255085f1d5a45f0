//! Parquet, a few pages at a time.

use std::fs::File;
use std::panic::{AssertUnwindSafe, catch_unwind};

use anyhow::{Context, Result, anyhow, bail};
use arrow_schema::{DataType, Field, FieldRef, Schema, SchemaRef, TimeUnit};
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder};
use parquet::basic::{ConvertedType, Type};
use parquet::file::metadata::RowGroupMetaData;

use super::{BATCH_BYTES, Batches, find_column, is_text};

/// A dictionary hides the size of repeated values, so a batch has few rows however small they seem.
const MOST_ROWS: usize = 1024;

pub fn open(file: File) -> Result<ParquetRecordBatchReaderBuilder<File>> {
    guarded(|| ParquetRecordBatchReaderBuilder::try_new(file).context("it is not Parquet, or it is cut short"))
}

/// As [`open`], with columns whose types can be written again.
fn open_to_copy(file: File) -> Result<ParquetRecordBatchReaderBuilder<File>> {
    let found = open(file.try_clone()?)?;
    let mut stored = found.parquet_schema().columns().iter().map(|leaf| leaf.physical_type());
    let fields = Vec::from_iter(found.schema().fields().iter().map(|field| portable(field, &mut stored)));
    let hint = Schema::new_with_metadata(fields, found.schema().metadata().clone());
    let options = ArrowReaderOptions::new().with_schema(hint.into());
    let metadata = guarded(|| Ok(ArrowReaderMetadata::try_new(found.metadata().clone(), options)?))?;
    Ok(ParquetRecordBatchReaderBuilder::new_with_metadata(file, metadata))
}

/// `stored` gives the physical type of each leaf in turn.
fn portable(field: &FieldRef, stored: &mut dyn Iterator<Item = Type>) -> FieldRef {
    use DataType::*;
    let mut inner = |field| portable(field, stored);
    let kind = match field.data_type() {
        Struct(fields) => Struct(fields.iter().map(inner).collect()),
        List(item) => List(inner(item)),
        LargeList(item) => LargeList(inner(item)),
        ListView(item) => ListView(inner(item)),
        LargeListView(item) => LargeListView(inner(item)),
        FixedSizeList(item, len) => FixedSizeList(inner(item), *len),
        Map(entry, is_sorted) => Map(inner(entry), *is_sorted),
        leaf => portable_leaf(leaf, stored.next()),
    };
    // The writer lists a dictionary's values as it meets them, so their order means nothing.
    Field::clone(field).with_data_type(kind).with_dict_is_ordered(false).into()
}

fn portable_leaf(kind: &DataType, stored: Option<Type>) -> DataType {
    use DataType::*;
    match (kind, stored) {
        // pandas picks the narrowest keys that fit one file, and a batch or an output can hold the values of several.
        (Dictionary(keys, values), _) if is_text(values) => Dictionary(widened(keys).into(), values.clone()),
        // The reader panics on some other dictionaries, and pyarrow gives only their values too.
        (Dictionary(_, values), _) => portable_leaf(values, stored),
        // Nanoseconds wrap outside the years 1677 to 2262. Spark, which writes this type, counts microseconds.
        (Timestamp(_, zone), Some(Type::INT96)) => Timestamp(TimeUnit::Microsecond, zone.clone()),
        // It would be written as plain integers.
        (Date64, Some(Type::INT32)) => Date32,
        _ => kind.clone(),
    }
}

/// Polars reads a nested dictionary only if its keys are still unsigned.
fn widened(keys: &DataType) -> DataType {
    if keys.is_signed_integer() { DataType::Int32 } else { DataType::UInt32 }
}

/// The columns that will be read, and the rows.
pub fn describe(file: &File, name: &str, is_kept: bool) -> Result<(Schema, u64)> {
    let reader = open_to_copy(file.try_clone()?)?;
    let (schema, rows) = (reader.schema(), reader.metadata().file_metadata().num_rows().try_into()?);
    let column = find_column(schema, name)?;
    let mut leaves = reader.parquet_schema().columns().iter().filter(|_| is_kept);
    if let Some(leaf) = leaves.find(|leaf| leaf.converted_type() == ConvertedType::INTERVAL) {
        bail!("its column {} is an INTERVAL, which would lose its months; cast it, or write OUT.npy", leaf.path());
    }
    Ok((if is_kept { Schema::clone(schema) } else { schema.project(&[column])? }, rows))
}

pub fn batches(file: File, wanted: &SchemaRef) -> Result<Batches<'static>> {
    let reader = open_to_copy(file)?;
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
