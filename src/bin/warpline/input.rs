//! Input files, where `-` is standard input.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::path::Path;

use anyhow::{Result, ensure};

use crate::files::is_standard;

/// Also gives the length, unless the input is a pipe or a device.
pub fn open(path: &Path) -> Result<(Box<dyn Read + Send>, Option<u64>)> {
    if is_standard(path) {
        return Ok((Box::new(io::stdin()), None));
    }
    let file = File::open(path)?;
    let about = file.metadata()?;
    ensure!(!about.is_dir(), "it is a folder");
    Ok((Box::new(file), about.is_file().then_some(about.len())))
}

/// A file that can be read twice: a pipe is first copied to a temporary one.
pub fn open_seekable(path: &Path) -> Result<File> {
    if !is_standard(path) && path.is_file() {
        return Ok(File::open(path)?);
    }
    let (mut pipe, _) = open(path)?;
    let mut copy = tempfile::tempfile()?;
    io::copy(&mut pipe, &mut copy)?;
    copy.rewind()?;
    Ok(copy)
}

/// The first `len` bytes, or all if there are fewer. The file is left at its start.
pub fn head(mut file: &File, len: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    file.rewind()?;
    file.take(len).read_to_end(&mut bytes)?;
    file.rewind()?;
    Ok(bytes)
}
