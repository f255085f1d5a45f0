//! Device to device, over a table of chunks.

use std::fmt::Display;

use super::{Chunk, Codec, table};
use crate::error::{Error, Result, require};
use crate::runtime::Work;
use crate::runtime::kernels::{GdeflateDecode, Lz4Decode};
use crate::runtime::layout::Layout;
use crate::{Grid, Pending, Stream, Tensor};

/// The reference encoder writes fewer than ten. This bounds the time that a hostile tile can take.
const MAX_BLOCKS: usize = 4096;
/// The loop iterations to allow for the header of a GDeflate block.
const ITERATIONS_PER_BLOCK: usize = 512;
const RESULT_WORDS: usize = 4;

/// Decompresses each chunk of `stored` to its place in the bytes of `plain`, a contiguous tensor.
///
/// Chunks may come in any order and at any alignment, and bytes that none covers are left as they were. The
/// data is sound only if the result is `Ok`; [`Error::Corrupt`] names the first chunk that is not.
pub fn decompress<T>(
    stream: &Stream,
    codec: Codec,
    stored: &Tensor<u8>,
    chunks: &[Chunk],
    plain: &mut Tensor<T>,
) -> Pending<()> {
    Pending::start(stream.engine(), || {
        check_target(stream, plain)?;
        check_chunks(codec, chunks, stored.len(), plain.bytes())?;
        let lens: Vec<usize> = chunks.iter().map(|chunk| chunk.plain.len()).collect();
        let outcomes = decode(stream, codec, &table::bytes_of(stream, stored)?, chunks, plain.cast_mut())?;
        Ok(outcomes.then(move |outcomes| {
            let mut expected = outcomes.iter().zip(lens).enumerate();
            expected.try_for_each(|(index, (outcome, len))| outcome.exactly(len, format_args!("chunk {index}")))
        }))
    })
}

pub(super) fn check_target<T>(stream: &Stream, plain: &mut Tensor<T>) -> Result<()> {
    stream.check_can_wait()?;
    stream.check_usable(&plain.core)?;
    require!(plain.is_contiguous(), "the tensor to decompress into must be contiguous");
    plain.check_writable()
}

fn check_chunks(codec: Codec, chunks: &[Chunk], stored_bytes: usize, plain_bytes: usize) -> Result<()> {
    for (index, Chunk { stored, plain }) in chunks.iter().enumerate() {
        for (side, range, size, most) in [
            ("stored", stored, stored_bytes, codec.max_stored_bytes()),
            ("plain", plain, plain_bytes, codec.max_plain_bytes()),
        ] {
            require!(
                range.start <= range.end && range.end <= size,
                "chunk {index}: {range:?} is not within the {size} {side} bytes"
            );
            require!(
                range.len() <= most,
                "chunk {index} has {} {side} bytes, and the limit for {codec:?} is {most}",
                range.len()
            );
        }
    }
    let mut places: Vec<_> =
        chunks.iter().map(|chunk| &chunk.plain).enumerate().filter(|(_, to)| !to.is_empty()).collect();
    places.sort_unstable_by_key(|(_, to)| to.start);
    for pair in places.windows(2) {
        require!(pair[0].1.end <= pair[1].1.start, "chunks {} and {} overlap in the output", pair[0].0, pair[1].0);
    }
    Ok(())
}

/// What a decoder reports of a chunk.
pub(super) struct Outcome {
    fault: u32,
    len: usize,
    max_blocks: usize,
}

impl Outcome {
    /// The bytes made. The faults are those of `cuda/codec/include/expand.cuh`.
    pub fn len(&self, name: impl Display) -> Result<usize> {
        let why = match self.fault {
            0 => return Ok(self.len),
            1 => "is cut short",
            2 => "holds more than its declared size",
            3 => "has a match that lies outside it",
            4 => "has an invalid Huffman code",
            5 => "has a block of an unknown type",
            6 => {
                let most = self.max_blocks;
                return Err(Error::Unsupported(format!("{name} has over {most} blocks, the limit on this device")));
            }
            _ => "does not end",
        };
        Err(Error::Corrupt(format!("{name} {why}")))
    }

    pub fn exactly(&self, declared: usize, name: impl Display) -> Result<()> {
        match self.len(&name)? {
            len if len == declared => Ok(()),
            len => Err(Error::Corrupt(format!("{name} holds {len} bytes, not the {declared} declared"))),
        }
    }
}

/// Decodes each chunk to the start of its `plain` range. The chunks are such as `check_chunks` passes.
pub(super) fn decode(
    stream: &Stream,
    codec: Codec,
    stored: &Tensor<u8>,
    chunks: &[Chunk],
    plain: &mut Tensor,
) -> Result<Pending<Vec<Outcome>>> {
    let bytes = chunks.iter().map(|chunk| chunk.stored.len() + chunk.plain.len()).sum();
    let _operation = stream.operation("decompress", Work::bytes(bytes));
    let budget = stream.capabilities().loop_budget;
    let max_blocks = budget.map_or(MAX_BLOCKS, |budget| budget / ITERATIONS_PER_BLOCK);
    let mut results = stream.empty::<u32>([RESULT_WORDS * chunks.len()])?;

    table::for_each_group(stream, stored, plain, chunks, |input, output, table, members| {
        let (count, grid) = (members.len() as u32, Grid::blocks(members.len()));
        let own_results = Layout::new(&[RESULT_WORDS * members.len()], &[1], RESULT_WORDS * members.start);
        results.with_layout(own_results, |results| match codec {
            Codec::GDeflate => {
                let kernel =
                    GdeflateDecode { input, output, chunks: table, results, count, max_blocks: max_blocks as u32 };
                // SAFETY: on any data, it keeps to each chunk's ranges, which are within the views and disjoint.
                unsafe { kernel.launch(stream, grid) }
            }
            Codec::Lz4 => {
                // A byte takes at most one loop iteration.
                let window = budget.unwrap_or(codec.max_plain_bytes());
                let longest = chunks[members].iter().map(|chunk| chunk.plain.len()).fold(1, usize::max);
                (0..longest).step_by(window).try_for_each(|first| {
                    let (first_byte, end_byte) = (first as u32, (first + window) as u32);
                    // SAFETY: as above; and a launch resumes only from what the one before it left.
                    unsafe {
                        Lz4Decode { input, output, chunks: table, results, count, first_byte, end_byte }
                            .launch(stream, grid)
                    }
                })
            }
        })
    })?;
    let outcome = move |words: &[u32]| Outcome { fault: words[0], len: words[1] as usize, max_blocks };
    Ok(stream.download(&results).then(move |words| Ok(words.chunks(RESULT_WORDS).map(outcome).collect())))
}
