//! The lines of a text file.

use std::io::{BufRead, BufReader, Read};

use anyhow::{Context, Result, anyhow, ensure};
use encoding_rs_io::DecodeReaderBytesBuilder;

use super::MAX_ROW_BYTES;

pub const HOLDS_NUL: &str = "it holds a NUL byte, so the file is binary, compressed, or UTF-16 with no byte-order mark";
pub const NOT_UTF8: &str = "it is not UTF-8; save the file as UTF-8";

/// The input is UTF-8, or UTF-16 with a byte-order mark.
pub fn decoded<R: Read>(input: R) -> impl Read + use<R> {
    DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(input)
}

/// Gives what `parse` makes of each line, or an error with the line's number.
pub fn read<T>(input: impl Read, mut parse: impl FnMut(String) -> Result<T>) -> impl Iterator<Item = Result<T>> {
    let mut reader = BufReader::with_capacity(1 << 16, decoded(input));
    (1_u64..).map_while(move |number| {
        let line = next_line(&mut reader, number == 1).transpose()?;
        Some(line.and_then(&mut parse).with_context(|| format!("line {number}")))
    })
}

fn next_line(reader: &mut impl BufRead, is_first: bool) -> Result<Option<String>> {
    let mut bytes = Vec::new();
    if reader.take(MAX_ROW_BYTES as u64 + 1).read_until(b'\n', &mut bytes)? == 0 {
        return Ok(None);
    }
    ensure!(bytes.len() <= MAX_ROW_BYTES, "it is longer than 16 MiB");
    ensure!(!bytes.contains(&0), HOLDS_NUL);
    let has_feed = bytes.pop_if(|byte| *byte == b'\n').is_some();
    bytes.pop_if(|byte| *byte == b'\r');
    ensure!(
        has_feed || !is_first || !bytes.contains(&b'\r'),
        "the file's lines end in CR alone; save it with LF or CRLF"
    );
    String::from_utf8(bytes).map(Some).map_err(|_| anyhow!(NOT_UTF8))
}
