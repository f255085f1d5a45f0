//! The formats of files: all of their reading and writing, and nothing of the device.

mod archive;
mod lz4_frame;
mod source;
mod tile_stream;

use std::fmt;
use std::io::{self, BufRead, Write};
use std::ops::Range;

pub(super) use archive::Index;
pub(super) use source::{Source, check_limit};

use super::Codec;
use crate::Error;

/// What a writer may hold in memory before it moves to a temporary file.
const SPOOL_BYTES: usize = 16 << 20;

/// How a file or a stream holds its compressed tiles.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Format {
    /// GDeflate tiles with a checksum each, and an index.
    #[default]
    Archive,
    /// DirectStorage's stream of GDeflate tiles. It has no checksum, and holds under 4 GiB.
    TileStream,
    /// LZ4 frames.
    Lz4,
}

impl Format {
    /// Fails if the format cannot hold an original of this length.
    pub fn check_fits(self, plain_bytes: u64) -> crate::Result<()> {
        if self == Self::TileStream && plain_bytes > tile_stream::MAX_PLAIN_BYTES {
            return Err(tile_stream::too_large());
        }
        Ok(())
    }

    pub(super) fn codec(self) -> Codec {
        if self == Self::Lz4 { Codec::Lz4 } else { Codec::GDeflate }
    }

    pub(super) fn begin(self, output: &mut dyn Write) -> io::Result<Box<dyn Framer + Send + Sync>> {
        Ok(match self {
            Self::Archive => Box::new(archive::Writer::begin(output)?),
            Self::TileStream => Box::new(tile_stream::Writer::new()),
            Self::Lz4 => Box::new(lz4_frame::Writer::begin(output)?),
        })
    }
}

/// Writes a format. Every tile but the last is full.
pub(super) trait Framer {
    fn tile(&mut self, output: &mut dyn Write, plain: &[u8], coded: &[u8]) -> io::Result<()>;
    fn end(&mut self, output: &mut dyn Write) -> io::Result<()>;
}

/// Reads a format. A block's sizes are within its codec's limits.
pub(super) trait Parser {
    /// Appends a block's bytes to `stored`. `None` means that the input has ended as it should.
    fn next(&mut self, source: &mut Source<dyn BufRead + '_>, stored: &mut Vec<u8>) -> io::Result<Option<Item>>;
}

pub(super) enum Item {
    Block(Block),
    /// What an LZ4 frame claims of all its blocks' content.
    FrameEnd {
        frame: u64,
        checksum: Option<u32>,
        size: Option<u64>,
    },
}

pub(super) struct Block {
    pub name: Name,
    pub form: Form,
    pub bytes: Range<usize>,
    /// Whether its frame ends with a checksum.
    pub is_hashed: bool,
}

#[derive(Clone, Copy)]
pub(super) enum Form {
    /// Coded, from this many bytes.
    Exactly(usize),
    AtMost(usize),
    Raw,
    HostDecoded,
}

/// A part of a file, for messages: its kind, and its number from zero.
#[derive(Clone, Copy)]
pub(super) struct Name(&'static str, u64);

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.0, self.1)
    }
}

/// Returns `Error::Corrupt` with a formatted message unless the condition holds.
macro_rules! intact {
    ($condition:expr, $($message:tt)+) => {
        if !$condition {
            return Err($crate::Error::Corrupt(format!($($message)+)).into());
        }
    };
}
pub(super) use intact;

pub(super) fn recognise(source: &mut Source<dyn BufRead + '_>) -> io::Result<(Format, Box<dyn Parser + Send + Sync>)> {
    intact!(!source.has_ended()?, "the input is empty");
    let start = source.array("the header")?;
    if start == archive::MAGIC[..4] {
        Ok((Format::Archive, Box::new(archive::Reader::begin(source)?)))
    } else if start[..2] == tile_stream::MAGIC {
        Ok((Format::TileStream, Box::new(tile_stream::Reader::begin(start, source)?)))
    } else if let Some(reader) = lz4_frame::Reader::begin(u32::from_le_bytes(start)) {
        Ok((Format::Lz4, Box::new(reader)))
    } else {
        Err(Error::InvalidInput("the input is not a Warpline archive, a GDeflate tile stream or an LZ4 frame".into())
            .into())
    }
}

/// Runs every parser over `bytes`, and checks what the kernels rely on.
#[cfg(fuzzing)]
#[doc(hidden)]
pub fn parse_without_decoding(bytes: &[u8]) -> io::Result<()> {
    let check = |codec: Codec, block: &Block, stored: &[u8]| {
        assert!(stored[block.bytes.clone()].len() <= codec.max_stored_bytes());
        assert!(!matches!(block.form, Form::Exactly(len) | Form::AtMost(len) if len > codec.max_plain_bytes()));
    };
    let (mut file, mut stored) = (io::Cursor::new(bytes), Vec::new());
    if let Ok(index) = Index::read(&mut file) {
        let tiles = index.plain_bytes.div_ceil(super::TILE_BYTES as u64);
        let blocks = index.fetch(&mut file, tiles / 2..tiles, &mut stored).unwrap_or_default();
        blocks.iter().for_each(|block| check(Codec::GDeflate, block, &stored));
    }
    let mut source = Source::new(bytes, u64::MAX);
    let (format, mut parser) = recognise(&mut source)?;
    while let Some(item) = parser.next(&mut source, &mut stored)? {
        if let Item::Block(block) = item {
            check(format.codec(), &block, &stored);
        }
        stored.clear();
    }
    Ok(())
}
