//! CSV and TSV, as spreadsheets save them. Every cell stays text, so an id keeps its leading zeros.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, Read, Seek};

use anyhow::{Context, Result, anyhow, bail, ensure};
use arrow_schema::{DataType, Field, Schema};
use csv::{ByteRecord, Reader, ReaderBuilder};

use super::{MAX_ROW_BYTES, lines, missing_column, row_name};

const DELIMITERS: [u8; 4] = *b",;\t|";
/// As many as Excel has.
const MAX_COLUMNS: usize = 16_384;
/// The records among which a header under a title is looked for, to name it in the message.
const TITLE_RECORDS: usize = 20;
/// The parser lets the file's end close a quote. So a record of one NUL follows the file, and an open quote swallows it.
const END: &[u8] = b"\r\0\r";

#[derive(Clone, Copy)]
pub struct Dialect {
    delimiter: u8,
}

impl Dialect {
    /// The first dialect under which the header has the column and every row fits the header. A header of one column
    /// fits several dialects.
    pub fn find(file: &File, name: &str, doubts: &mut Vec<String>) -> Result<(Self, Schema)> {
        let (mut unfit, mut unread, mut widest) = (None, None, Vec::new());
        for dialect in DELIMITERS.map(|delimiter| Self { delimiter }) {
            let mut records = Records::new(file, dialect)?;
            match records.header() {
                Ok(header) if header.iter().any(|cell| cell == name) => match records.check_rows(header.len()) {
                    Ok(blank) => {
                        if blank > 0 && header.len() == 1 {
                            doubts.push(format!("{blank} blank lines are not rows; write an empty text as \"\""));
                        }
                        return Ok((dialect, schema(header, name)));
                    }
                    Err(error) => unfit = unfit.or(Some(error)),
                },
                Ok(header) if header.len() > widest.len() => widest = header,
                Ok(_) => {}
                Err(error) => unread = unread.or(Some(error)),
            }
        }
        let unread = unread.filter(|_| widest.len() < 2);
        let fault = unfit.or(unread).or_else(|| header_under_title(file, name));
        Err(fault.unwrap_or_else(|| missing_column(name, widest.iter())))
    }

    pub fn rows(self, file: File) -> Result<impl Iterator<Item = Result<Vec<Option<String>>>>> {
        let mut records = Records::new(file, self)?;
        let (width, mut rows) = (records.header()?.len(), 0..);
        let rows = std::iter::from_fn(move || records.row(rows.next()?, width).transpose());
        Ok(rows.map(|row| Ok(row?.into_iter().map(Some).collect())))
    }
}

/// Readers of Parquet need each column to have a name of its own, so an empty or repeated one gets its number.
fn schema(header: Vec<String>, wanted: &str) -> Schema {
    let (mut seen, mut taken) = (HashSet::new(), HashSet::<_>::from_iter(header.clone()));
    let field = |(mut name, number): (String, usize)| {
        let mut is_own = name == wanted || (!name.is_empty() && seen.insert(name.clone()));
        while !is_own {
            name = format!("{name}_{number}");
            is_own = taken.insert(name.clone());
        }
        Field::new(name, DataType::Utf8, true)
    };
    Schema::new(header.into_iter().zip(1..).map(field).collect::<Vec<_>>())
}

fn header_under_title(file: &File, name: &str) -> Option<anyhow::Error> {
    let above = DELIMITERS.into_iter().find_map(|delimiter| {
        let mut records = Records::new(file, Dialect { delimiter }).ok()?;
        let mut first = std::iter::from_fn(|| records.next().ok()?).take(TITLE_RECORDS);
        first.position(|cells| cells.iter().any(|cell| cell == name))
    })?;
    Some(anyhow!(
        "its first row is not a header with the column {name:?}, but row {} is; remove what is above it",
        above + 1
    ))
}

struct Records<'a> {
    reader: Reader<io::Chain<Guarded<'a>, &'static [u8]>>,
    record: ByteRecord,
    /// The lines of the records so far.
    lines: u64,
}

impl<'a> Records<'a> {
    fn new(mut file: impl Read + Seek + 'a, dialect: Dialect) -> Result<Self> {
        file.rewind()?;
        let input = Guarded { input: Box::new(lines::decoded(file)), row_bytes: 0, has_met_nul: false }.chain(END);
        let reader =
            ReaderBuilder::new().delimiter(dialect.delimiter).has_headers(false).flexible(true).from_reader(input);
        Ok(Self { reader, record: ByteRecord::new(), lines: 0 })
    }

    fn next(&mut self) -> Result<Option<Vec<String>>> {
        self.reader.get_mut().get_mut().0.row_bytes = 0;
        if !self.reader.read_byte_record(&mut self.record)? || self.record == vec![b"\0"] {
            return Ok(None);
        }
        ensure!(!self.record.as_slice().ends_with(END), "a quote is never closed");
        ensure!(self.record.len() <= MAX_COLUMNS, "it has more than {MAX_COLUMNS} cells");
        self.lines += 1 + self.record.as_slice().iter().filter(|&&byte| byte == b'\n').count() as u64;
        let cell = |bytes| str::from_utf8(bytes).map(String::from).map_err(|_| anyhow!(lines::NOT_UTF8));
        self.record.iter().map(cell).collect::<Result<_>>().map(Some)
    }

    fn header(&mut self) -> Result<Vec<String>> {
        let mut next = || self.next().context("its header")?.context("it is empty, and has no header");
        // Excel takes a first line such as `sep=;` as a hint.
        let names = next().and_then(|first| if first[0].starts_with("sep=") { next() } else { Ok(first) })?;
        Ok(names.iter().map(|name| name.trim().into()).collect())
    }

    fn row(&mut self, row: u64, width: usize) -> Result<Option<Vec<String>>> {
        while let Some(cells) = self.next().with_context(|| row_name(row))? {
            match &cells[..] {
                _ if cells.len() == width => return Ok(Some(cells)),
                [blank] if blank.trim().is_empty() => {}
                _ => bail!(
                    "{} has {} cells, and the header has {width}; quote a cell that holds a delimiter or a line end",
                    row_name(row),
                    cells.len()
                ),
            }
        }
        Ok(None)
    }

    /// Counts the blank lines between the rows, which the parser skips.
    fn check_rows(&mut self, width: usize) -> Result<u64> {
        let skipped = |records: &Self| (records.reader.position().line() + 1).saturating_sub(records.lines);
        let (before, mut blank, mut row) = (skipped(self), 0, 0);
        while self.row(row, width)?.is_some() {
            blank = blank.max(skipped(self).saturating_sub(before));
            row += 1;
        }
        Ok(blank)
    }
}

/// Refuses what is not text, and a row that would fill memory.
struct Guarded<'a> {
    input: Box<dyn Read + 'a>,
    row_bytes: usize,
    has_met_nul: bool,
}

impl Read for Guarded<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let read = if self.has_met_nul { 0 } else { self.input.read(buffer)? };
        // The rows before a NUL are still given, so that the error names the right one.
        let len = buffer[..read].iter().position(|&byte| byte == 0).unwrap_or(read);
        self.has_met_nul |= len < read;
        self.row_bytes += len;
        match (self.has_met_nul && len == 0, self.row_bytes > MAX_ROW_BYTES) {
            (true, _) => Err(io::Error::other(lines::HOLDS_NUL)),
            (_, true) => Err(io::Error::other("it is longer than 16 MiB; is a quote never closed?")),
            _ => Ok(len),
        }
    }
}
