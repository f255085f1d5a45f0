//! A file of texts in any input format, as batches of Arrow rows. Opening it finds its faults before any work is done.

mod csv;
mod json;
mod json_type;
mod lines;
mod lookalike;
pub mod parquet;

use std::fs::File;
use std::io::Seek;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail, ensure};
use arrow_array::cast::AsArray;
use arrow_array::{ArrayRef, RecordBatch, StringArray};
use arrow_schema::{DataType, Field, Schema, SchemaRef};
use clap::ValueEnum;
use json_type::JsonType;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use crate::{files, input};

pub const DEFAULT_COLUMN: &str = "text";
pub const COMPRESSED: &str =
    "its name says that it is compressed; decompress it first, or for Parquet give --input-format parquet";
/// A batch ends at whichever it reaches first.
const BATCH_ROWS: usize = 4096;
const BATCH_BYTES: usize = 2 << 20;
const MAX_ROW_BYTES: usize = 16 << 20;
/// The texts that tell whether plain text is really something else.
const SAMPLE_ROWS: usize = 50;

type Batches<'a> = Box<dyn Iterator<Item = Result<RecordBatch>> + 'a>;

#[derive(Clone, Copy, PartialEq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Format {
    /// Each line is a text
    Text,
    /// JSON Lines: each line is {"text": ...}
    Jsonl,
    /// A header, then rows with commas, semicolons, tabs or bars between their cells
    #[value(alias = "tsv")]
    Csv,
    /// As csv, but a quote is part of its cell, and each line is a row
    #[value(alias = "unquoted-tsv")]
    UnquotedCsv,
    Parquet,
}

impl Format {
    pub fn of_name(path: &Path) -> Option<Self> {
        match files::suffix(path).as_str() {
            "txt" => Some(Self::Text),
            "jsonl" | "ndjson" => Some(Self::Jsonl),
            "csv" | "tsv" => Some(Self::Csv),
            "parquet" | "pq" => Some(Self::Parquet),
            _ => None,
        }
    }
}

/// The name without its last suffix, if that is a compressor's.
pub fn uncompressed_name(path: &Path) -> Option<PathBuf> {
    let suffixes = ["br", "bz2", "gz", "gzip", "lz4", "wla", "xz", "zip", "zst", "zstd"];
    suffixes.contains(&files::suffix(path).as_str()).then(|| path.with_extension(""))
}

/// What is wanted of every input.
#[derive(Clone, Copy)]
pub struct Request<'a> {
    pub format: Option<Format>,
    pub column: Option<&'a str>,
    /// Whether the output is a table too, which keeps the other columns and can hold a null.
    pub is_kept: bool,
    /// The columns of JSON Lines, if [`Self::share_schema`] has found them.
    pub json_schema: Option<&'a Schema>,
}

impl Request<'_> {
    /// The columns that hold every shard of JSON Lines. One shard alone may lack a field, or have only nulls in it.
    pub fn share_schema(self, shards: &[PathBuf]) -> Result<Option<Schema>> {
        // A file alone may be a pipe, which can be read only once.
        if !self.is_kept || shards.len() < 2 {
            return Ok(None);
        }
        let (name, mut all) = (self.column.unwrap_or(DEFAULT_COLUMN), JsonType::Null);
        let infer = |path: &PathBuf| match self.format_of(path)? {
            Format::Jsonl => json::infer(&File::open(path)?, name),
            _ => Ok(JsonType::Null),
        };
        for (path, records) in shards.iter().zip(shards.par_iter().map(infer).collect::<Vec<_>>()) {
            let added = records.and_then(|records| all.add_records(records));
            added.with_context(|| format!("cannot read {}", path.display()))?;
        }
        Ok(Some(json::schema(&all, name)))
    }

    fn format_of(self, path: &Path) -> Result<Format> {
        // With neither sign of a table, the lines of `a.csv` or `a.gz` are texts, as the first release read them.
        let is_table_meant = self.column.is_some() || self.is_kept;
        // Parquet is often named for the compression inside it, as in `a.parquet.gzip`.
        let is_compressed = self.format != Some(Format::Parquet) && uncompressed_name(path).is_some();
        ensure!(!(is_compressed && is_table_meant), COMPRESSED);
        let format = match (self.format, Format::of_name(path)) {
            (Some(format), _) => format,
            (None, Some(Format::Csv)) if !is_table_meant => Format::Text,
            (None, named) => named.unwrap_or(Format::Text),
        };
        ensure!(
            format != Format::Text || self.column.is_none_or(|name| name == DEFAULT_COLUMN && self.format.is_some()),
            "plain text has no columns; to use --column, give --input-format csv, jsonl or parquet"
        );
        Ok(format)
    }
}

enum Layout {
    Text,
    /// Only the field of texts is read.
    JsonTexts,
    JsonRecords,
    Csv(csv::Dialect),
    Parquet,
}

pub struct Table {
    pub path: PathBuf,
    pub schema: SchemaRef,
    /// Which of the schema's columns holds the texts.
    pub column: usize,
    pub rows: u64,
    /// Warnings about what can be read, but is probably not what was meant.
    pub doubts: Vec<String>,
    layout: Layout,
    /// A copy of a pipe's contents. A file is opened again, since a folder can have more than a process may keep open.
    copy: Option<File>,
}

impl Table {
    pub fn open(path: &Path, request: Request<'_>) -> Result<Self> {
        Self::survey(path, request).with_context(|| format!("cannot read {}", path.display()))
    }

    fn survey(path: &Path, request: Request<'_>) -> Result<Self> {
        let (file, name) = (input::open_seekable(path)?, request.column.unwrap_or(DEFAULT_COLUMN));
        let (mut doubts, mut rows) = (Vec::new(), None);
        let texts_alone = || Schema::new(vec![Field::new(name, DataType::Utf8, true)]);
        let (layout, schema) = match request.format_of(path)? {
            Format::Text => (Layout::Text, texts_alone()),
            Format::Jsonl if request.is_kept => match request.json_schema {
                Some(shared) => (Layout::JsonRecords, shared.clone()),
                None => (Layout::JsonRecords, json::schema(&json::infer(&file, name)?, name)),
            },
            Format::Jsonl => (Layout::JsonTexts, texts_alone()),
            format @ (Format::Csv | Format::UnquotedCsv) => {
                let (dialect, schema) = csv::Dialect::find(&file, name, format == Format::Csv, &mut doubts)?;
                (Layout::Csv(dialect), schema)
            }
            Format::Parquet => {
                let (schema, count) = parquet::describe(&file, name, request.is_kept)?;
                // A null is then no fault, and the format checks the rest as it is read.
                rows = request.is_kept.then_some(count);
                (Layout::Parquet, schema)
            }
        };
        let (column, copy) =
            (find_column(&schema, name)?, (files::is_standard(path) || !path.is_file()).then_some(file));
        let mut table = Self { path: path.into(), schema: schema.into(), column, rows: 0, doubts, layout, copy };
        table.rows = rows.map_or_else(|| table.count(request), Ok)?;
        if table.rows == 0 {
            table.doubts.push("it is empty, so it gives no rows".into());
        }
        Ok(table)
    }

    /// Reads every row.
    fn count(&mut self, request: Request<'_>) -> Result<u64> {
        let (mut rows, mut blank, mut null, mut sample) = (0, 0, 0, Vec::new());
        for batch in self.batches()? {
            for text in self.texts(&batch?, rows)? {
                let is_said = text.is_some() || request.is_kept;
                ensure!(is_said, "{} is null, which .npy cannot say; write OUT.parquet", self.place(rows));
                null += u64::from(text.is_none());
                blank += u64::from(text.as_ref().is_some_and(|text| text.trim().is_empty()));
                sample.extend(text.filter(|text| rows < SAMPLE_ROWS as u64 && text.len() < BATCH_BYTES));
                rows += 1;
            }
        }
        if blank > 0 {
            self.doubts.push(format!("{blank} of its {rows} texts are blank, and each still gets a row"));
        }
        if null > 0 {
            self.doubts.push(format!("{null} of its {rows} texts are null or missing, and get a null vector"));
        }
        if let (Layout::Text, None) = (&self.layout, request.format)
            && let Some(advice) = lookalike::advice(&files::suffix(&self.path), &sample)
        {
            self.doubts.push(format!("it is read as plain text (--input-format text), but looks like {advice}"));
        }
        Ok(rows)
    }

    pub fn batches(&self) -> Result<Batches<'_>> {
        let mut file = self.copy.as_ref().map_or_else(|| File::open(&self.path), File::try_clone)?;
        file.rewind()?;
        let name = self.schema.field(self.column).name();
        Ok(match &self.layout {
            Layout::Text => self.of_cells(lines::read(file, |line| Ok(vec![Some(line)]))),
            Layout::JsonTexts => self.of_cells(lines::read(file, |line| Ok(vec![json::text(&line, name)?]))),
            Layout::JsonRecords => json::batches(file, self.schema.clone()),
            Layout::Csv(dialect) => self.of_cells(dialect.rows(file)?),
            Layout::Parquet => parquet::batches(file, &self.schema)?,
        })
    }

    fn of_cells<'a>(&'a self, rows: impl Iterator<Item = Result<Vec<Option<String>>>> + 'a) -> Batches<'a> {
        let bytes = |row: &Vec<Option<String>>| row.iter().flatten().map(|cell| size_of_val(cell) + cell.len()).sum();
        Box::new(in_batches(rows, bytes).map(|rows| {
            let rows = rows?;
            let column =
                |at: usize| Arc::new(StringArray::from_iter(rows.iter().map(|row| row[at].as_deref()))) as ArrayRef;
            Ok(RecordBatch::try_new(self.schema.clone(), (0..self.schema.fields().len()).map(column).collect())?)
        }))
    }

    /// The texts of a batch whose first row is the table's row `first`.
    pub fn texts(&self, batch: &RecordBatch, first: u64) -> Result<Vec<Option<String>>> {
        let column = arrow_cast::cast(batch.column(self.column), &DataType::LargeBinary)?;
        let text = |bytes, row| str::from_utf8(bytes).map_err(|_| anyhow!("{} is not UTF-8", self.place(row)));
        let cells = column.as_binary::<i64>().iter().zip(first..);
        cells.map(|(cell, row)| cell.map(|bytes| Ok(text(bytes, row)?.into())).transpose()).collect()
    }

    /// How a message names a row.
    pub fn place(&self, row: u64) -> String {
        match self.layout {
            Layout::Csv(_) | Layout::Parquet => row_name(row),
            Layout::Text | Layout::JsonTexts | Layout::JsonRecords => format!("line {}", row + 1),
        }
    }
}

fn in_batches<T>(
    mut rows: impl Iterator<Item = Result<T>>,
    bytes_of: impl Fn(&T) -> usize,
) -> impl Iterator<Item = Result<Vec<T>>> {
    let mut next = move || {
        let (mut batch, mut bytes) = (Vec::new(), 0);
        while batch.len() < BATCH_ROWS
            && bytes < BATCH_BYTES
            && let Some(row) = rows.next().transpose()?
        {
            bytes += bytes_of(&row);
            batch.push(row);
        }
        Ok((!batch.is_empty()).then_some(batch))
    };
    std::iter::from_fn(move || next().transpose())
}

fn find_column(schema: &Schema, name: &str) -> Result<usize> {
    let fields = schema.fields();
    let of_texts = || fields.iter().filter(|field| is_text(field.data_type())).map(|field| field.name());
    match Vec::from_iter((0..fields.len()).filter(|&at| fields[at].name() == name))[..] {
        [] => Err(missing_column(name, of_texts())),
        [at] if is_text(fields[at].data_type()) => Ok(at),
        [at] => {
            bail!("its column {name:?} holds {}; those of texts are {}", fields[at].data_type(), listed(of_texts()))
        }
        _ => bail!("it has more than one column {name:?}"),
    }
}

fn missing_column(name: &str, of_texts: impl Iterator<Item = impl AsRef<str>>) -> anyhow::Error {
    anyhow!("it has no column {name:?}; for --column, those of texts are {}", listed(of_texts))
}

/// Spreadsheets count from 1, and arrays from 0.
fn row_name(row: u64) -> String {
    format!("row {} (index {row})", row + 1)
}

fn is_text(kind: &DataType) -> bool {
    match kind {
        DataType::Dictionary(_, values) => is_text(values),
        // Some writers of Parquet do not mark their strings as such.
        DataType::Binary | DataType::LargeBinary | DataType::BinaryView => true,
        _ => kind.is_string() || kind.is_null(),
    }
}

/// Names from a file, which can be of any number and length.
fn listed(names: impl Iterator<Item = impl AsRef<str>>) -> String {
    const MOST: usize = 64;
    let mut shown =
        Vec::from_iter(names.take(MOST + 1).map(|name| format!("{:?}", format!("{:.MOST$}", name.as_ref()))));
    shown.get_mut(MOST).into_iter().for_each(|last| *last = "and more".into());
    if shown.is_empty() { "none".into() } else { shown.join(", ") }
}
