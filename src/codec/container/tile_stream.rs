//! DirectStorage's GDeflate stream: a header, a table of offsets, then the tiles.

use std::io::{self, BufRead, Seek, Write};

use tempfile::SpooledTempFile;

use super::{Block, Form, Framer, Item, Name, Parser, SPOOL_BYTES, Source, intact};
use crate::Error;
use crate::codec::{Codec, TILE_BYTES};

/// The codec's number, and its complement.
pub const MAGIC: [u8; 2] = [4, !4];
pub const MAX_PLAIN_BYTES: u64 = u16::MAX as u64 * TILE_BYTES as u64;
/// The only tile size that is defined, in the two low bits of the header's second word. The next 18
/// bits hold the length of the last tile, or zero if it is full.
const TILES_OF_64_KIB: u32 = 1;

pub fn too_large() -> Error {
    Error::InvalidInput("a GDeflate tile stream holds under 4 GiB; the archive has no such limit".into())
}

pub struct Writer {
    tiles: SpooledTempFile,
    /// Where each tile starts. The first would be zero, and holds the last one's size in its place.
    table: Vec<u32>,
    end: u64,
    last_len: usize,
}

impl Writer {
    pub fn new() -> Self {
        Self { tiles: tempfile::spooled_tempfile(SPOOL_BYTES), table: Vec::new(), end: 0, last_len: 0 }
    }
}

impl Framer for Writer {
    fn tile(&mut self, _: &mut dyn Write, plain: &[u8], coded: &[u8]) -> io::Result<()> {
        self.table.push(self.end.try_into().map_err(|_| too_large())?);
        self.table[0] = coded.len() as u32;
        (self.end, self.last_len) = (self.end + coded.len() as u64, plain.len() % TILE_BYTES);
        self.tiles.write_all(coded)
    }

    fn end(&mut self, output: &mut dyn Write) -> io::Result<()> {
        output.write_all(&MAGIC)?;
        output.write_all(&(self.table.len() as u16).to_le_bytes())?;
        let sizes = TILES_OF_64_KIB | (self.last_len as u32) << 2;
        [sizes].iter().chain(&self.table).try_for_each(|word| output.write_all(&word.to_le_bytes()))?;
        self.tiles.rewind()?;
        io::copy(&mut self.tiles, output).map(drop)
    }
}

pub struct Reader {
    table: Vec<u32>,
    last_len: usize,
    next: usize,
}

impl Reader {
    pub fn begin(start: [u8; 4], source: &mut Source<dyn BufRead + '_>) -> io::Result<Self> {
        let (tiles, sizes) = (u16::from_le_bytes([start[2], start[3]]), source.word("the header")?);
        let last_len = Some(sizes as usize >> 2 & 0x3ffff).filter(|&len| len > 0).unwrap_or(TILE_BYTES);
        intact!(sizes & 3 == TILES_OF_64_KIB && last_len <= TILE_BYTES, "the header has an impossible tile size");
        source.declare((u64::from(tiles) * TILE_BYTES as u64).saturating_sub((TILE_BYTES - last_len) as u64))?;
        let table = (0..tiles).map(|_| source.word("the table of tiles")).collect::<io::Result<_>>()?;
        Ok(Self { table, last_len, next: 0 })
    }
}

impl Parser for Reader {
    fn next(&mut self, source: &mut Source<dyn BufRead + '_>, stored: &mut Vec<u8>) -> io::Result<Option<Item>> {
        let (tile, name) = (self.next, Name("tile", self.next as u64));
        let Some(&start) = self.table.get(tile) else {
            intact!(source.has_ended()?, "data follows the last tile");
            return Ok(None);
        };
        let (size, len) = match self.table.get(tile + 1) {
            Some(end) => (end.wrapping_sub(if tile == 0 { 0 } else { start }) as usize, TILE_BYTES),
            None => (self.table[0] as usize, self.last_len),
        };
        intact!(size <= Codec::GDeflate.max_stored_bytes(), "{name} has an impossible size");
        self.next += 1;
        let bytes = source.append(size, stored, name)?;
        Ok(Some(Item::Block(Block { name, form: Form::Exactly(len), bytes, is_hashed: false })))
    }
}
