//! Compressed input, which may be cut short or claim anything.

use std::fmt::Display;
use std::io::{self, BufRead, Read};
use std::ops::Range;

use super::intact;
use crate::error::{Result, require};

/// Each read takes the name of what it is reading, for its error.
pub struct Source<R: ?Sized> {
    limit: u64,
    declared: u64,
    reader: R,
}

impl<R> Source<R> {
    pub fn new(reader: R, limit: u64) -> Self {
        Self { limit, declared: 0, reader }
    }
}

impl<R: BufRead + ?Sized> Source<R> {
    pub fn has_ended(&mut self) -> io::Result<bool> {
        loop {
            match self.reader.fill_buf() {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                result => return result.map(<[u8]>::is_empty),
            }
        }
    }

    pub fn array<const N: usize>(&mut self, name: impl Display) -> io::Result<[u8; N]> {
        let mut bytes = [0; N];
        let read = self.reader.read_exact(&mut bytes);
        intact!(!read.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::UnexpectedEof), "{name} is cut short");
        read.map(|()| bytes)
    }

    pub fn word(&mut self, name: impl Display) -> io::Result<u32> {
        self.array(name).map(u32::from_le_bytes)
    }

    /// Appends `len` bytes, and gives their place. Memory grows only as they arrive.
    pub fn append(&mut self, len: usize, bytes: &mut Vec<u8>, name: impl Display) -> io::Result<Range<usize>> {
        intact!((&mut self.reader).take(len as u64).read_to_end(bytes)? == len, "{name} is cut short");
        Ok(bytes.len() - len..bytes.len())
    }

    pub fn skip(&mut self, len: u64, name: impl Display) -> io::Result<()> {
        intact!(io::copy(&mut (&mut self.reader).take(len), &mut io::sink())? == len, "{name} is cut short");
        Ok(())
    }

    /// Takes a header's word that this many more bytes will be made.
    pub fn declare(&mut self, plain_bytes: u64) -> Result<()> {
        self.declared = self.declared.saturating_add(plain_bytes);
        check_limit(self.declared, self.limit)
    }
}

pub fn check_limit(plain_bytes: u64, limit: u64) -> Result<()> {
    require!(plain_bytes <= limit, "the data holds {plain_bytes} bytes or more, past the limit of {limit}");
    Ok(())
}
