//! The vectors, as a .npy matrix or as one more column of Parquet.

use std::io::Write;
use std::sync::Arc;

use anyhow::{Result, ensure};
use arrow_array::{ArrayRef, Float32Array, Int64Array, LargeStringArray, ListArray, RecordBatch, UInt64Array};
use arrow_buffer::OffsetBuffer;
use arrow_schema::{DataType, Field, FieldRef, Schema};
use npyz::WriterBuilder;
use parquet::arrow::ArrowWriter;
use parquet::basic::Compression;
use parquet::file::metadata::KeyValue;
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::schema::types::ColumnPath;
use serde_json::Value;

use super::arguments::Destination;
use super::chunks::Chunk;
use super::pipeline::{Part, Parts};
use super::provenance::{self, Provenance};
use super::{Arguments, Job};
use crate::table::Table;

/// A row group is held in memory until it is whole.
const ROW_GROUP_BYTES: usize = 64 << 20;
/// The most that is copied for the chunks of one write, unless a batch alone is larger.
const COPIED_BYTES: usize = 32 << 20;
/// Where a chunk came from: its row in the input, and the characters before it.
const CHUNK_COLUMNS: [&str; 2] = ["source_row", "chunk_start"];
/// Chunks of a whole folder also need their shard's path within it.
const FILE_COLUMN: &str = "source_file";
/// These keys of a footer list the input's columns. A reader that trusts one would not see the vectors.
const SCHEMA_KEYS: [&str; 4] =
    ["org.apache.spark.sql.parquet.row.metadata", "parquet.avro.schema", "avro.schema", "iceberg.schema"];

pub fn npy(file: &mut dyn Write, job: &Job, width: usize, parts: Parts<'_, '_>) -> Result<()> {
    let shape = [job.tables.iter().map(|table| table.rows).sum(), width as u64];
    let mut rows = npyz::WriteOptions::<f32>::new().default_dtype().shape(&shape).writer(file).begin_nd()?;
    for part in parts {
        rows.extend(part?.1)?;
    }
    Ok(rows.finish()?)
}

/// Whether the job's tables can share a file of Parquet with the columns that are added.
pub fn check_columns(job: &Job, arguments: &Arguments) -> Result<()> {
    let (first, name) = (&job.tables[0], job.tables[0].path.display());
    for table in &job.tables {
        let is_alike = table.schema.fields() == first.schema.fields();
        ensure!(is_alike, "{} and {name} differ in their columns; write a folder of shards", table.path.display());
    }
    let (has, vectors) = (|name: &str| first.schema.column_with_name(name).is_some(), &arguments.output_column);
    ensure!(!has(vectors), "{name} already has a column {vectors:?}; give another --output-column");
    let columns = CHUNK_COLUMNS.into_iter().chain(has_file_column(arguments).then_some(FILE_COLUMN));
    for column in columns.filter(|_| arguments.chunk_tokens.is_some()) {
        ensure!(!has(column) && column != vectors, "{name} already has a column {column:?}, which chunks need");
    }
    Ok(())
}

/// Others' notes, such as pandas' index, describe the rows of one input.
fn keeps_notes(job: &Job, arguments: &Arguments) -> bool {
    arguments.chunk_tokens.is_none() && job.tables.len() == 1
}

/// pandas stores a `RangeIndex` only as a note. One with no name that counts from 0 says nothing.
pub fn lost_index(job: &Job, arguments: &Arguments) -> Option<String> {
    let has_range = |table: &&Table| {
        let notes = table.schema.metadata().get("pandas").and_then(|notes| serde_json::from_str(notes).ok());
        let notes: Value = notes.unwrap_or_default();
        let index = &notes["index_columns"][0];
        index["kind"] == "range" && (index["start"] != 0 || index["step"] != 1 || !index["name"].is_null())
    };
    let path = job.tables.iter().filter(|_| !keeps_notes(job, arguments)).find(has_range)?.path.display();
    Some(format!("{path}: its pandas RangeIndex is dropped; to keep it as a column, save with index=True"))
}

fn has_file_column(arguments: &Arguments) -> bool {
    arguments.chunk_tokens.is_some() && arguments.texts.is_dir() && arguments.destination() == Destination::Parquet
}

pub fn parquet(
    file: &mut (dyn Write + Send),
    job: &Job,
    arguments: &Arguments,
    provenance: &Provenance,
    parts: Parts<'_, '_>,
) -> Result<()> {
    let (table, is_chunked) = (&job.tables[0], arguments.chunk_tokens.is_some());
    let (mut fields, mut metadata) = (table.schema.fields().to_vec(), table.schema.metadata().clone());
    if is_chunked {
        fields[table.column] = Field::new(fields[table.column].name(), DataType::LargeUtf8, true).into();
        fields.extend(CHUNK_COLUMNS.map(|name| Field::new(name, DataType::Int64, false).into()));
    }
    let names_file = has_file_column(arguments);
    fields.extend(names_file.then(|| Field::new(FILE_COLUMN, DataType::LargeUtf8, false).into()));
    // Many readers refuse a null in a column of fixed-size lists.
    fields.push(Field::new(&arguments.output_column, DataType::List(element()), true).into());
    if !keeps_notes(job, arguments) {
        metadata.clear();
    }
    metadata.retain(|key, _| !SCHEMA_KEYS.contains(&key.as_str()));
    metadata.insert(provenance::KEY, provenance.to_json(job.source)?);
    // The writer puts them only inside Arrow's schema, which many readers do not open.
    let footer = metadata.iter().map(|(key, value)| KeyValue::new(key.clone(), value.clone())).collect();
    let schema = Arc::new(Schema::new(fields).with_metadata(metadata));

    // Floats neither repeat nor compress, and trying would take longer than the model does.
    let floats = || ColumnPath::from([&arguments.output_column, "list", element().name()].map(String::from).to_vec());
    let properties = WriterProperties::builder()
        .set_compression(Compression::SNAPPY)
        .set_max_row_group_bytes(Some(ROW_GROUP_BYTES))
        .set_column_compression(floats(), Compression::UNCOMPRESSED)
        .set_column_dictionary_enabled(floats(), false)
        .set_column_statistics_enabled(floats(), EnabledStatistics::None)
        .set_key_value_metadata(Some(footer));
    let mut writer = ArrowWriter::try_new(file, schema.clone(), Some(properties.build()))?;
    for part in parts {
        let (part, values) = part?;
        let (vectors, mut written) = (vectors(&part, values, provenance.dimension), 0);
        for chunks in pieces(&part, table.column) {
            let mut columns = if is_chunked { repeated(&part, chunks, table.column)? } else { whole(&part, chunks) };
            if names_file {
                let name = part.table.path.strip_prefix(&arguments.texts)?.to_string_lossy();
                columns.push(Arc::new(LargeStringArray::from_iter_values(chunks.iter().map(|_| &name))));
            }
            columns.push(vectors.slice(written, chunks.len()));
            written += chunks.len();
            writer.write(&RecordBatch::try_new(schema.clone(), columns)?)?;
        }
    }
    Ok(writer.close().map(drop)?)
}

fn element() -> FieldRef {
    Field::new("element", DataType::Float32, true).into()
}

/// Each chunk copies the other columns of its row, which may be large, so a piece repeats a row only so often.
fn pieces<'p>(part: &'p Part<'_>, text_column: usize) -> impl Iterator<Item = &'p [Chunk]> {
    let others = part.batch.get_array_memory_size() - part.batch.column(text_column).get_array_memory_size();
    let (most, mut repeats) = ((COPIED_BYTES / others.max(1)).max(1), 0);
    part.chunks.chunk_by(move |chunk, next| {
        repeats = if chunk.row == next.row { (repeats + 1) % most } else { 0 };
        chunk.row != next.row || repeats > 0
    })
}

fn whole(part: &Part<'_>, rows: &[Chunk]) -> Vec<ArrayRef> {
    part.batch.slice((rows[0].row - part.first) as usize, rows.len()).columns().to_vec()
}

/// A row for each chunk, with the chunk in place of the whole text.
fn repeated(part: &Part<'_>, chunks: &[Chunk], text_column: usize) -> Result<Vec<ArrayRef>> {
    let chunks = || chunks.iter();
    let rows = UInt64Array::from_iter_values(chunks().map(|chunk| chunk.row - part.first));
    let column = |(at, column): (usize, &ArrayRef)| match at == text_column {
        true => Ok(Arc::new(LargeStringArray::from_iter(chunks().map(|chunk| chunk.text.as_deref()))) as ArrayRef),
        false => arrow_select::take::take(column, &rows, None),
    };
    let mut columns = part.batch.columns().iter().enumerate().map(column).collect::<Result<Vec<_>, _>>()?;
    columns.push(Arc::new(Int64Array::from_iter_values(chunks().map(|chunk| chunk.row as i64))));
    columns.push(Arc::new(Int64Array::from_iter_values(chunks().map(|chunk| chunk.start as i64))));
    Ok(columns)
}

fn vectors(part: &Part<'_>, values: Vec<f32>, width: usize) -> ArrayRef {
    let are_valid = || part.chunks.iter().map(|chunk| chunk.text.is_some());
    let offsets = OffsetBuffer::from_lengths(are_valid().map(|is_valid| usize::from(is_valid) * width));
    Arc::new(ListArray::new(element(), offsets, Arc::new(Float32Array::from(values)), Some(are_valid().collect())))
}
