//! Decompression as a `Read` stream.

use std::fmt;
use std::io::{self, BufRead, BufReader, Read};

use super::container::{self, Block, Form, Format, Item, Parser, Source};
use super::decompress::decode;
use super::pipeline::Pipeline;
use super::progress::{Counted, Failure, Progress};
use super::verify::{Batch, Ready, Verifier};
use super::{Chunk, TILE_BYTES, batch_bytes, stream_tiles};
use crate::{Capabilities, DType, Engine};

/// Bounds a batch of tiny blocks.
const MAX_ITEMS: usize = 1 << 14;
/// Many blocks, so that none costs system calls of its own.
const READ_BYTES: usize = 1 << 18;

/// Decompresses any [`Format`], which it recognises by its first bytes. It reads ahead, so that the
/// device works on later batches while the caller takes this one.
///
/// Its calls block. The data is known to be whole only once a read has given zero bytes.
pub struct Decoder<R> {
    engine: Engine,
    format: Format,
    source: Source<BufReader<Counted<R>>>,
    /// `None` once the input has ended.
    parser: Option<Box<dyn Parser + Send + Sync>>,
    /// The tiles that the next batch aims for. It starts small and doubles, so that the caller's first bytes do not
    /// wait for several whole batches to be read.
    tiles: usize,
    in_flight: Pipeline<Verifier, Ready>,
    /// A fault that reading ahead has met. It waits its turn behind the batches in flight.
    late_fault: Option<io::Error>,
    ready: Ready,
    progress: Progress,
    failure: Failure,
}

impl<R: Read> Decoder<R> {
    /// Reads the start of `input`. Data that declares or makes more than `limit` bytes is refused.
    pub fn new(engine: &Engine, input: R, limit: u64) -> io::Result<Self> {
        let progress = Progress::default();
        let mut source = Source::new(BufReader::with_capacity(READ_BYTES, Counted(input, progress.clone())), limit);
        let (format, parser) = container::recognise(&mut source)?;
        Ok(Self {
            engine: engine.clone(),
            format,
            source,
            parser: Some(parser),
            tiles: stream_tiles(engine.capabilities()) / 8,
            in_flight: Pipeline::new(engine, Verifier::new(limit, progress.clone())),
            late_fault: None,
            ready: Ready::default(),
            progress,
            failure: Failure::default(),
        })
    }

    /// The format of the input.
    pub fn format(&self) -> Format {
        self.format
    }

    /// A handle that watches or cancels this decoder.
    pub fn progress(&self) -> Progress {
        self.progress.clone()
    }

    fn advance(&mut self) -> io::Result<()> {
        self.progress.check()?;
        while self.ready.pieces.is_empty() {
            let mut spare = std::mem::take(&mut self.ready.buffers);
            while self.parser.is_some() && !self.in_flight.is_full() {
                if let Err(fault) = self.submit(std::mem::take(&mut spare)) {
                    (self.late_fault, self.parser) = (Some(fault), None);
                }
            }
            let Some(ready) = self.in_flight.pop()? else { return self.late_fault.take().map_or(Ok(()), Err) };
            self.ready = ready;
        }
        Ok(())
    }

    fn submit(&mut self, [plain, mut stored]: [Vec<u8>; 2]) -> io::Result<()> {
        stored.clear();
        let (mut items, mut chunks, mut room) = (Vec::new(), Vec::new(), 0);
        while let Some(parser) = &mut self.parser
            && !fills_batch(self.engine.capabilities(), self.tiles, stored.len().max(room), items.len())
            && items.len() < MAX_ITEMS
        {
            let item = parser.next(&mut self.source, &mut stored)?;
            if let Some(Item::Block(Block { form: Form::Exactly(len) | Form::AtMost(len), bytes, .. })) = &item {
                chunks.push(Chunk { stored: bytes.clone(), plain: room..room + len });
                room += len;
            }
            self.parser.take_if(|_| item.is_none());
            items.extend(item);
        }
        self.tiles = stream_tiles(self.engine.capabilities()).min(2 * self.tiles);

        // A batch of raw blocks gives the device nothing to do.
        let mut finish = None;
        if let Some(last) = chunks.last() {
            let stream = self.engine.stream()?;
            let input = stream.upload(&stored[..last.stored.end], [last.stored.end])?;
            let mut output = stream.output(DType::U8, &[room])?;
            let outcomes = decode(&stream, self.format.codec(), &input, &chunks, &mut output)?;
            finish = Some(move |plain| outcomes.zip(stream.download_over(&output.cast(), plain)).wait());
        }
        let fetch = move || match finish {
            Some(finish) => finish(plain),
            None => Ok((Vec::new(), plain)),
        };
        Ok(self.in_flight.push(fetch, move |verifier, (outcomes, decoded)| {
            verifier.check(Batch { stored, items, chunks, outcomes, decoded })
        })?)
    }
}

/// A block is one warp's work, so a batch of large blocks needs more bytes to keep the device as busy.
fn fills_batch(device: &Capabilities, tiles: usize, bytes: usize, blocks: usize) -> bool {
    bytes >= if blocks >= tiles { tiles * TILE_BYTES } else { batch_bytes(device) }
}

impl<R: Read> BufRead for Decoder<R> {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        self.failure.check()?;
        let advanced = self.advance();
        self.failure.note(advanced)?;
        Ok(self.ready.pieces.front().map_or(&[], |(buffer, range)| &self.ready.buffers[*buffer][range.clone()]))
    }

    fn consume(&mut self, amount: usize) {
        if let Some((_, range)) = self.ready.pieces.front_mut() {
            range.start += amount.min(range.len());
            if range.start == range.end {
                self.ready.pieces.pop_front();
            }
        }
    }
}

impl<R: Read> Read for Decoder<R> {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        let len = self.fill_buf()?.read(bytes)?;
        self.consume(len);
        Ok(len)
    }
}

impl<R> fmt::Debug for Decoder<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Decoder").field("format", &self.format).finish_non_exhaustive()
    }
}
