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
const QUOTE_ADVICE: &str = "if quotes are part of the texts, give --input-format unquoted-csv";

#[derive(Clone, Copy)]
pub struct Dialect {
    delimiter: u8,
    /// Whether a quote at the start of a cell encloses it, as in RFC 4180.
    is_quoted: bool,
}

impl Dialect {
    /// The first dialect under which the header has the column and every row fits the header. A header of one column
    /// fits several dialects.
    pub fn find(file: &File, name: &str, is_quoted: bool, doubts: &mut Vec<String>) -> Result<(Self, Schema)> {
        let (mut unfit, mut unread, mut widest) = (None, None, Vec::new());
        for dialect in DELIMITERS.map(|delimiter| Self { delimiter, is_quoted }) {
            let mut records = Records::new(file, dialect)?;
            match records.header() {
                Ok(header) if header.iter().any(|cell| cell == name) => match records.check_rows(header.len()) {
                    Ok((blank, spanning)) => {
                        if blank > 0 && header.len() == 1 {
                            doubts.push(format!("{blank} blank lines are not rows; write an empty text as \"\""));
                        }
                        // Two stray quotes can pair up into a cell that is well formed.
                        if let Some(row) = spanning.filter(|_| header.len() > 1 && dialect.fits_unquoted(file)) {
                            let row = row_name(row);
                            doubts.push(format!("{row} has quotes around lines that look like rows; {QUOTE_ADVICE}"));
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
        let fault = unfit.or(unread).or_else(|| header_under_title(file, name, is_quoted));
        Err(fault.unwrap_or_else(|| missing_column(name, widest.iter())))
    }

    fn fits_unquoted(self, file: &File) -> bool {
        let check = |mut records: Records<'_>| records.header().and_then(|header| records.check_rows(header.len()));
        Records::new(file, Self { is_quoted: false, ..self }).and_then(check).is_ok()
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

fn header_under_title(file: &File, name: &str, is_quoted: bool) -> Option<anyhow::Error> {
    let above = DELIMITERS.into_iter().find_map(|delimiter| {
        let mut records = Records::new(file, Dialect { delimiter, is_quoted }).ok()?;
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
}

impl<'a> Records<'a> {
    fn new(mut file: impl Read + Seek + 'a, dialect: Dialect) -> Result<Self> {
        file.rewind()?;
        let input = Box::new(lines::decoded(file));
        let input =
            Guarded { input, dialect, position: Position::LineStart, row_bytes: 0, blank_lines: 0, fault: None };
        let mut options = ReaderBuilder::new();
        options.delimiter(dialect.delimiter).quoting(dialect.is_quoted).has_headers(false).flexible(true);
        let reader = options.from_reader(input.chain(END));
        Ok(Self { reader, record: ByteRecord::new() })
    }

    fn next(&mut self) -> Result<Option<Vec<String>>> {
        self.reader.get_mut().get_mut().0.row_bytes = 0;
        if !self.reader.read_byte_record(&mut self.record)? || self.record == vec![b"\0"] {
            return Ok(None);
        }
        ensure!(!self.record.as_slice().ends_with(END), "a quote is never closed; {QUOTE_ADVICE}");
        ensure!(self.record.len() <= MAX_COLUMNS, "it has more than {MAX_COLUMNS} cells");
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

    /// Gives the blank lines, which the parser skips, and the first row that spans lines.
    fn check_rows(&mut self, width: usize) -> Result<(u64, Option<u64>)> {
        let (mut spanning, mut row) = (None, 0);
        while let Some(cells) = self.row(row, width)? {
            spanning = spanning.or_else(|| cells.iter().any(|cell| cell.contains(['\r', '\n'])).then_some(row));
            row += 1;
        }
        Ok((self.reader.get_ref().get_ref().0.blank_lines, spanning))
    }
}

#[derive(Clone, Copy)]
enum Position {
    LineStart,
    /// After a CR, which an LF may follow in the same line end.
    Returned,
    CellStart,
    Bare,
    Quoted,
    /// After a quote that closes the cell, unless another follows.
    Closed,
    /// Among spaces after a closed cell.
    Padding,
}

/// Refuses what is not text, a row that would fill memory, and a stray quote, which the parser would let join rows.
struct Guarded<'a> {
    input: Box<dyn Read + 'a>,
    dialect: Dialect,
    position: Position,
    row_bytes: usize,
    blank_lines: u64,
    fault: Option<String>,
}

impl Guarded<'_> {
    fn step(&mut self, byte: u8) -> Result<(), String> {
        use Position::*;
        self.blank_lines += u64::from(matches!((self.position, byte), (LineStart, b'\r' | b'\n') | (Returned, b'\r')));
        self.position = match (self.position, byte) {
            (_, 0) => return Err(lines::HOLDS_NUL.into()),
            (Quoted, b'"') => Closed,
            (Quoted, _) => Quoted,
            (LineStart | Returned | CellStart | Closed, b'"') if self.dialect.is_quoted => Quoted,
            (_, b'\r') => Returned,
            (_, b'\n') => LineStart,
            _ if byte == self.dialect.delimiter => CellStart,
            (Closed | Padding, b' ') => Padding,
            (Closed | Padding, _) => return Err(format!("a quote opens a cell and does not end it; {QUOTE_ADVICE}")),
            _ => Bare,
        };
        Ok(())
    }
}

impl Read for Guarded<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let read = if self.fault.is_some() { 0 } else { self.input.read(buffer)? };
        // The rows before a fault are still given, so that the error names the right one.
        let is_fault = |&byte: &u8| self.step(byte).map_err(|fault| self.fault = Some(fault)).is_err();
        let len = buffer[..read].iter().position(is_fault).unwrap_or(read);
        self.row_bytes += len;
        match (&self.fault, self.row_bytes > MAX_ROW_BYTES) {
            (Some(fault), _) if len == 0 => Err(io::Error::other(fault.clone())),
            (_, true) => Err(io::Error::other("it is longer than 16 MiB; is a quote never closed?")),
            _ => Ok(len),
        }
    }
}
