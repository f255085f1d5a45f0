//! Decompression as a `Read` stream.

use std::collections::VecDeque;
use std::fmt;
use std::hash::Hasher;
use std::io::{self, BufRead, BufReader, Read};
use std::ops::Range;

use twox_hash::XxHash32;

use super::container::{self, Block, Form, Format, Item, Parser, Source, intact};
use super::decompress::{Outcome, decode};
use super::progress::{Counted, Failure, Progress};
use super::{BATCHES_IN_FLIGHT, Chunk, batch_bytes};
use crate::{DType, Engine, Pending};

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
    in_flight: VecDeque<Batch>,
    ready: Ready,
    /// Of the LZ4 frame so far.
    content: (XxHash32, u64),
    progress: Progress,
    failure: Failure,
}

struct Batch {
    stored: Vec<u8>,
    items: Vec<Item>,
    /// The coded blocks, and the room that each has in the device's output.
    chunks: Vec<Chunk>,
    decoded: Pending<(Vec<Outcome>, Vec<u8>)>,
}

/// A checked batch: the device's output, the input with its raw blocks, and the pieces of them in order.
#[derive(Default)]
struct Ready {
    buffers: [Vec<u8>; 2],
    pieces: VecDeque<(usize, Range<usize>)>,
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
            in_flight: VecDeque::new(),
            ready: Ready::default(),
            content: Default::default(),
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
            while self.parser.is_some() && self.in_flight.len() < BATCHES_IN_FLIGHT {
                self.submit(std::mem::take(&mut spare))?;
            }
            let Some(batch) = self.in_flight.pop_front() else { break };
            self.ready = self.check(batch)?;
        }
        Ok(())
    }

    fn submit(&mut self, [plain, mut stored]: [Vec<u8>; 2]) -> io::Result<()> {
        stored.clear();
        let (mut items, mut chunks, mut room) = (Vec::new(), Vec::new(), 0);
        while let Some(parser) = &mut self.parser
            && stored.len().max(room) < batch_bytes(self.engine.capabilities())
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

        let mut decoded = Pending::ready(&self.engine, Default::default());
        if let Some(last) = chunks.last() {
            let stream = self.engine.stream()?;
            let input = stream.upload(&stored[..last.stored.end], [last.stored.end])?;
            let mut output = stream.output(DType::U8, &[room])?;
            let outcomes = decode(&stream, self.format.codec(), &input, &chunks, &mut output)?;
            decoded = outcomes.zip(stream.download_over(&output.cast(), plain));
        }
        self.in_flight.push_back(Batch { stored, items, chunks, decoded });
        Ok(())
    }

    fn check(&mut self, Batch { stored, items, chunks, decoded }: Batch) -> io::Result<Ready> {
        let (outcomes, output) = decoded.wait()?;
        let (mut ready, mut coded) = (Ready { buffers: [output, stored], pieces: VecDeque::new() }, 0);
        for item in items {
            let Block { name, form, bytes, is_hashed } = match item {
                Item::Block(block) => block,
                Item::FrameEnd { frame, checksum, size } => {
                    self.end_frame(frame, checksum, size)?;
                    continue;
                }
            };
            let (buffer, range) = match form {
                Form::Raw | Form::HostDecoded => (1, bytes),
                Form::Exactly(_) | Form::AtMost(_) => {
                    let (outcome, room) = (&outcomes[coded], &chunks[coded].plain);
                    coded += 1;
                    if let Form::Exactly(len) = form {
                        outcome.exactly(len, name)?;
                    }
                    (0, room.start..room.start + outcome.len(name)?)
                }
            };
            if is_hashed {
                self.content.0.write(&ready.buffers[buffer][range.clone()]);
            }
            self.content.1 += range.len() as u64;
            self.source.check_limit(self.progress.plain_bytes() + range.len() as u64)?;
            self.progress.add_plain(range.len(), matches!(form, Form::HostDecoded));
            match ready.pieces.back_mut() {
                Some((same, last)) if *same == buffer && last.end == range.start => last.end = range.end,
                _ => ready.pieces.extend((!range.is_empty()).then_some((buffer, range))),
            }
        }
        Ok(ready)
    }

    fn end_frame(&mut self, frame: u64, checksum: Option<u32>, size: Option<u64>) -> io::Result<()> {
        let (hash, len) = std::mem::take(&mut self.content);
        let size = size.unwrap_or(len);
        intact!(size == len, "frame {frame} holds {len} bytes, not the {size} declared");
        intact!(checksum.is_none_or(|checksum| checksum == hash.finish_32()), "frame {frame} fails its checksum");
        Ok(())
    }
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
