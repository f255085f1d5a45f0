//! Checks a stream's decoded batches against the sizes and checksums that its format declares.

use std::collections::VecDeque;
use std::hash::Hasher;
use std::io;
use std::ops::Range;

use twox_hash::XxHash32;

use super::Chunk;
use super::container::{Block, Form, Item, check_limit, intact};
use super::decompress::Outcome;
use super::progress::Progress;

/// A batch that has come back from the device.
pub(super) struct Batch {
    pub stored: Vec<u8>,
    pub items: Vec<Item>,
    /// The coded blocks, and the room that each has in `decoded`.
    pub chunks: Vec<Chunk>,
    pub outcomes: Vec<Outcome>,
    pub decoded: Vec<u8>,
}

/// A checked batch: the device's output, the input with its raw blocks, and the pieces of them in order.
#[derive(Default)]
pub(super) struct Ready {
    pub buffers: [Vec<u8>; 2],
    pub pieces: VecDeque<(usize, Range<usize>)>,
}

pub(super) struct Verifier {
    /// The checksum and the length of the LZ4 frame so far.
    content: (XxHash32, u64),
    limit: u64,
    progress: Progress,
}

impl Verifier {
    pub fn new(limit: u64, progress: Progress) -> Self {
        Self { content: Default::default(), limit, progress }
    }

    pub fn check(&mut self, Batch { stored, items, chunks, outcomes, decoded }: Batch) -> io::Result<Ready> {
        let (mut ready, mut coded) = (Ready { buffers: [decoded, stored], pieces: VecDeque::new() }, 0);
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
            check_limit(self.progress.plain_bytes() + range.len() as u64, self.limit)?;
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
