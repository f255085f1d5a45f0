//! The LZ4 frame format, with its skippable and legacy frames.

use std::hash::Hasher;
use std::io::{self, BufRead, Write};

use twox_hash::XxHash32;

use super::{Block, Form, Framer, Item, Name, Parser, Source, intact};
use crate::Error;

const MAGIC: u32 = 0x184d_2204;
const LEGACY_MAGIC: u32 = 0x184c_2102;
/// Its low four bits are free.
const SKIPPABLE_MAGIC: u32 = 0x184d_2a50;

const VERSION_1: u8 = 0x40;
const INDEPENDENT: u8 = 0x20;
const BLOCK_CHECKSUMS: u8 = 0x10;
const CONTENT_SIZE: u8 = 0x08;
const CONTENT_CHECKSUM: u8 = 0x04;
const DICTIONARY: u8 = 0x01;
const BLOCKS_OF_64_KIB: u8 = 0x40;
/// In a block's size.
const RAW: u32 = 1 << 31;

const LEGACY_BLOCK_BYTES: usize = 8 << 20;
const WINDOW_BYTES: usize = 1 << 16;
/// No byte of a block stands for more.
const MAX_RATIO: usize = 255;

fn header_checksum(descriptor: &[u8]) -> u8 {
    (XxHash32::oneshot(0, descriptor) >> 8) as u8
}

pub struct Writer(XxHash32);

impl Writer {
    pub fn begin(output: &mut dyn Write) -> io::Result<Self> {
        let descriptor = [VERSION_1 | INDEPENDENT | CONTENT_CHECKSUM, BLOCKS_OF_64_KIB];
        output.write_all(&[&MAGIC.to_le_bytes()[..], &descriptor, &[header_checksum(&descriptor)]].concat())?;
        Ok(Self(XxHash32::default()))
    }
}

impl Framer for Writer {
    fn tile(&mut self, output: &mut dyn Write, plain: &[u8], coded: &[u8]) -> io::Result<()> {
        self.0.write(plain);
        let (stored, flag) = if coded.len() < plain.len() { (coded, 0) } else { (plain, RAW) };
        output.write_all(&(stored.len() as u32 | flag).to_le_bytes())?;
        output.write_all(stored)
    }

    fn end(&mut self, output: &mut dyn Write) -> io::Result<()> {
        output.write_all([0, self.0.finish_32()].map(u32::to_le_bytes).as_flattened())
    }
}

#[derive(Clone, Copy)]
struct Frame {
    is_legacy: bool,
    flags: u8,
    block_bytes: usize,
    size: Option<u64>,
}

impl Frame {
    const LEGACY: Self = Self { is_legacy: true, flags: INDEPENDENT, block_bytes: LEGACY_BLOCK_BYTES, size: None };

    fn read(source: &mut Source<dyn BufRead + '_>, name: Name) -> io::Result<Self> {
        let [flags, sizes] = source.array(name)?;
        let mut descriptor = vec![flags, sizes];
        let size = (flags & CONTENT_SIZE != 0).then(|| source.array::<8>(name)).transpose()?;
        descriptor.extend(size.iter().flatten());
        source.append(if flags & DICTIONARY != 0 { 4 } else { 0 }, &mut descriptor, name)?;
        intact!(source.array(name)? == [header_checksum(&descriptor)], "the header of {name} fails its checksum");
        intact!(flags & 0xc2 == VERSION_1 && sizes & 0xcf == 0x40, "{name} has flags that LZ4 does not define");
        if flags & DICTIONARY != 0 {
            return Err(Error::Unsupported(format!("{name} needs a dictionary")).into());
        }
        let size = size.map(u64::from_le_bytes);
        source.declare(size.unwrap_or(0))?;
        Ok(Self { is_legacy: false, flags, block_bytes: 1 << (8 + 2 * (sizes >> 4)), size })
    }

    fn has(self, flag: u8) -> bool {
        self.flags & flag != 0
    }
}

fn is_magic(word: u32) -> bool {
    matches!(word, MAGIC | LEGACY_MAGIC) || word & !15 == SKIPPABLE_MAGIC
}

#[derive(Default)]
pub struct Reader {
    /// The next frame's magic number, where it has already been read.
    magic: Option<u32>,
    open: Option<Frame>,
    frames: u64,
    blocks: u64,
    /// The end of the open frame's content, which linked blocks refer to.
    window: Vec<u8>,
}

impl Reader {
    pub fn begin(magic: u32) -> Option<Self> {
        is_magic(magic).then(|| Self { magic: Some(magic), ..Self::default() })
    }

    /// `None` at the end of the input.
    fn open_frame(&mut self, source: &mut Source<dyn BufRead + '_>) -> io::Result<Option<Frame>> {
        self.window.clear();
        while self.magic.is_some() || !source.has_ended()? {
            let name = Name("frame", self.frames);
            match self.magic.take().map_or_else(|| source.word(name), Ok)? {
                MAGIC => return Frame::read(source, name).map(Some),
                LEGACY_MAGIC => return Ok(Some(Frame::LEGACY)),
                magic => intact!(is_magic(magic), "what follows {} frames is not LZ4", self.frames),
            }
            let len = source.word(name)?;
            source.skip(len.into(), name)?;
            self.frames += 1;
        }
        Ok(None)
    }

    /// The next block's size word, or `None` at the end of the frame.
    fn size_word(
        &mut self,
        frame: Frame,
        source: &mut Source<dyn BufRead + '_>,
        name: Name,
    ) -> io::Result<Option<u32>> {
        if !frame.is_legacy {
            return Ok(Some(source.word(name)?).filter(|&word| word != 0));
        }
        // A legacy frame has no end mark.
        let word = if source.has_ended()? { None } else { Some(source.word(name)?) };
        self.magic = word.filter(|&word| is_magic(word));
        Ok(word.filter(|&word| !is_magic(word)))
    }

    /// Replaces the block at the end of `stored` with its content. Each block needs the one before
    /// it, which leaves the device nothing to do at once.
    fn decode_linked(&mut self, block: &mut Block, stored: &mut Vec<u8>) -> io::Result<()> {
        if let Form::AtMost(room) = block.form {
            let (coded, start) = (stored.split_off(block.bytes.start), block.bytes.start);
            stored.resize(start + room, 0);
            let len = lz4_flex::block::decompress_into_with_dict(&coded, &mut stored[start..], &self.window)
                .map_err(|error| Error::Corrupt(format!("{} does not decode: {error}", block.name)))?;
            stored.truncate(start + len);
            (block.form, block.bytes) = (Form::HostDecoded, start..start + len);
        }
        self.window.extend_from_slice(&stored[block.bytes.start.max(stored.len().saturating_sub(WINDOW_BYTES))..]);
        // Trimming after every block would make tiny ones costly.
        if self.window.len() >= 2 * WINDOW_BYTES {
            self.window.drain(..self.window.len() - WINDOW_BYTES);
        }
        Ok(())
    }
}

impl Parser for Reader {
    fn next(&mut self, source: &mut Source<dyn BufRead + '_>, stored: &mut Vec<u8>) -> io::Result<Option<Item>> {
        if self.open.is_none() {
            self.open = self.open_frame(source)?;
        }
        let Some(frame) = self.open else { return Ok(None) };
        let (name, is_hashed) = (Name("block", self.blocks), frame.has(CONTENT_CHECKSUM));
        let Some(word) = self.size_word(frame, source, name)? else {
            let checksum = is_hashed.then(|| source.word(Name("frame", self.frames))).transpose()?;
            (self.open, self.frames) = (None, self.frames + 1);
            return Ok(Some(Item::FrameEnd { frame: self.frames - 1, checksum, size: frame.size }));
        };
        self.blocks += 1;

        // A legacy block is never raw, so it can outgrow its content.
        let (size, most) =
            if frame.is_legacy { (word, frame.block_bytes * 129 / 128) } else { (word & !RAW, frame.block_bytes) };
        intact!(size as usize <= most, "{name} has an impossible size");
        let bytes = source.append(size as usize, stored, name)?;
        if frame.has(BLOCK_CHECKSUMS) {
            intact!(source.word(name)? == XxHash32::oneshot(0, &stored[bytes.clone()]), "{name} fails its checksum");
        }
        let form =
            if word & RAW != 0 { Form::Raw } else { Form::AtMost(frame.block_bytes.min(MAX_RATIO * bytes.len())) };
        let mut block = Block { name, form, bytes, is_hashed };
        if !frame.has(INDEPENDENT) {
            self.decode_linked(&mut block, stored)?;
        }
        Ok(Some(Item::Block(block)))
    }
}
