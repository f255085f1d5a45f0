//! The archive, as `docs/archive.md` specifies it.

use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom, Write};
use std::ops::Range;

use crc32fast::Hasher;
use tempfile::SpooledTempFile;

use super::{Block, Form, Framer, Item, Name, Parser, SPOOL_BYTES, Source, intact};
use crate::Error;
use crate::codec::TILE_BYTES;

pub const MAGIC: [u8; 8] = *b"\x89WLA\r\n\x1a\n";
const END_MAGIC: [u8; 4] = *b"WLA\x89";
const VERSION: u32 = 1;
const HEADER_BYTES: u64 = 12;
const RECORD_HEAD_BYTES: u64 = 12;
const FOOTER_BYTES: usize = 24;
const TILE: u64 = TILE_BYTES as u64;

/// The tiles so far.
#[derive(Clone, Copy)]
struct Tally {
    plain_bytes: u64,
    /// Where the next record starts.
    offset: u64,
}

impl Tally {
    const START: Self = Self { plain_bytes: 0, offset: HEADER_BYTES };

    fn tiles(self) -> u64 {
        self.plain_bytes.div_ceil(TILE)
    }

    /// Gives the tile's entry in the index.
    fn add(&mut self, stored_len: usize, plain_len: usize) -> [u8; 8] {
        let entry = self.offset.to_le_bytes();
        self.offset += RECORD_HEAD_BYTES + stored_len as u64;
        self.plain_bytes += plain_len as u64;
        entry
    }

    fn footer(self) -> Vec<u8> {
        let fields =
            [self.plain_bytes.to_le_bytes(), self.offset.wrapping_add(RECORD_HEAD_BYTES).to_le_bytes()].concat();
        [&fields[..], &crc32fast::hash(&fields).to_le_bytes(), &END_MAGIC].concat()
    }
}

fn checksum(tile: u64, plain_len: usize, stored: &[u8]) -> u32 {
    let mut hasher = Hasher::new();
    hasher.update(&tile.to_le_bytes());
    hasher.update(&(plain_len as u32).to_le_bytes());
    hasher.update(stored);
    hasher.finalize()
}

pub struct Writer {
    tally: Tally,
    index: SpooledTempFile,
}

impl Writer {
    pub fn begin(output: &mut dyn Write) -> io::Result<Self> {
        output.write_all(&[&MAGIC[..], &VERSION.to_le_bytes()].concat())?;
        Ok(Self { tally: Tally::START, index: tempfile::spooled_tempfile(SPOOL_BYTES) })
    }
}

impl Framer for Writer {
    fn tile(&mut self, output: &mut dyn Write, plain: &[u8], coded: &[u8]) -> io::Result<()> {
        let stored = if coded.len() < plain.len() { coded } else { plain };
        let head = [stored.len() as u32, plain.len() as u32, checksum(self.tally.tiles(), plain.len(), stored)];
        output.write_all(head.map(u32::to_le_bytes).as_flattened())?;
        output.write_all(stored)?;
        self.index.write_all(&self.tally.add(stored.len(), plain.len()))
    }

    fn end(&mut self, output: &mut dyn Write) -> io::Result<()> {
        output.write_all(&[0; RECORD_HEAD_BYTES as usize])?;
        self.index.rewind()?;
        io::copy(&mut self.index, output)?;
        output.write_all(&self.tally.footer())
    }
}

/// Reads the header, from its fifth byte.
fn check_header(source: &mut Source<dyn BufRead + '_>) -> io::Result<()> {
    intact!(source.array::<4>("the header")? == MAGIC[4..], "the header is damaged, as by a transfer in text mode");
    match source.word("the header")? {
        VERSION => Ok(()),
        other => {
            Err(Error::Unsupported(format!("the archive has version {other}, and this build reads {VERSION}")).into())
        }
    }
}

/// A tile and its plain length, or `None` at the end mark.
fn read_record(
    source: &mut Source<dyn BufRead + '_>,
    tile: u64,
    stored: &mut Vec<u8>,
) -> io::Result<Option<(Block, usize)>> {
    let name = Name("tile", tile);
    let (size, len, sum) = (source.word(name)? as usize, source.word(name)? as usize, source.word(name)?);
    if (size, len, sum) == (0, 0, 0) {
        return Ok(None);
    }
    intact!(0 < size && size <= len && len <= TILE_BYTES, "{name} has an impossible size");
    source.declare(len as u64)?;
    let bytes = source.append(size, stored, name)?;
    intact!(sum == checksum(tile, len, &stored[bytes.clone()]), "{name} fails its checksum");
    let form = if size == len { Form::Raw } else { Form::Exactly(len) };
    Ok(Some((Block { name, form, bytes, is_hashed: false }, len)))
}

/// Reads from start to end.
pub struct Reader {
    tally: Tally,
    /// Of the index that the tiles so far call for.
    index: Hasher,
}

impl Reader {
    pub fn begin(source: &mut Source<dyn BufRead + '_>) -> io::Result<Self> {
        check_header(source).map(|()| Self { tally: Tally::START, index: Hasher::new() })
    }
}

impl Parser for Reader {
    fn next(&mut self, source: &mut Source<dyn BufRead + '_>, stored: &mut Vec<u8>) -> io::Result<Option<Item>> {
        if let Some((block, len)) = read_record(source, self.tally.tiles(), stored)? {
            intact!(self.tally.plain_bytes.is_multiple_of(TILE), "{} follows a short tile", block.name);
            self.index.update(&self.tally.add(block.bytes.len(), len));
            return Ok(Some(Item::Block(block)));
        }
        let mut index = Hasher::new();
        (0..self.tally.tiles()).try_for_each(|_| source.array::<8>("the index").map(|entry| index.update(&entry)))?;
        intact!(
            index.finalize() == self.index.clone().finalize(),
            "the index does not match the {} tiles before it",
            self.tally.tiles()
        );
        intact!(
            source.array::<FOOTER_BYTES>("the footer")?[..] == self.tally.footer(),
            "the footer does not match the {} tiles before it",
            self.tally.tiles()
        );
        intact!(source.has_ended()?, "data follows the archive's end");
        Ok(None)
    }
}

/// Reads at any tile.
#[derive(Debug)]
pub struct Index {
    pub plain_bytes: u64,
    offset: u64,
}

fn source_at<R: Read + Seek>(file: &mut R, offset: u64) -> io::Result<Source<BufReader<&mut R>>> {
    file.seek(SeekFrom::Start(offset))?;
    Ok(Source::new(BufReader::new(file), u64::MAX))
}

impl Index {
    pub fn read(file: &mut (impl Read + Seek)) -> io::Result<Self> {
        let mut start = source_at(file, 0)?;
        if start.array::<4>("the header")? != MAGIC[..4] {
            return Err(Error::InvalidInput("the input is not a Warpline archive".into()).into());
        }
        check_header(&mut start)?;

        let index_end = file.seek(SeekFrom::End(0))?.saturating_sub(FOOTER_BYTES as u64);
        let footer: [u8; FOOTER_BYTES] = source_at(file, index_end)?.array("the footer")?;
        let [plain_bytes, offset] = [0, 1].map(|field| u64::from_le_bytes(footer.as_chunks().0[field]));
        let tally = Tally { plain_bytes, offset: offset.wrapping_sub(RECORD_HEAD_BYTES) };
        let fits = index_end.checked_sub(offset) == Some(8 * tally.tiles());
        intact!(fits && footer[..] == tally.footer(), "the archive is cut short, or its footer is damaged");
        Ok(Self { plain_bytes, offset })
    }

    /// Replaces `stored` with some of the archive's tiles.
    pub(in crate::codec) fn fetch(
        &self,
        file: &mut (impl Read + Seek),
        tiles: Range<u64>,
        stored: &mut Vec<u8>,
    ) -> io::Result<Vec<Block>> {
        let start = u64::from_le_bytes(source_at(file, self.offset + 8 * tiles.start)?.array("the index")?);
        intact!(start < self.offset, "tile {} has an impossible place in the index", tiles.start);
        let (mut source, mut blocks) = (source_at(file, start)?, Vec::new());
        stored.clear();
        for tile in tiles {
            let record = read_record(&mut source, tile, stored)?;
            let record = record.filter(|(_, len)| *len as u64 == TILE.min(self.plain_bytes - tile * TILE));
            intact!(record.is_some(), "tile {tile} does not have the length that the footer gives it");
            blocks.extend(record.map(|(block, _)| block));
        }
        Ok(blocks)
    }
}
