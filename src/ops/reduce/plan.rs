//! How one pass of a reduction maps to threads.

use crate::backend::Capabilities;
use crate::error::Result;
use crate::runtime::layout::{Layout, span};
use crate::runtime::split;

const THREADS: usize = 256;
/// What a lane reads of a dense row: enough to repay the block's start and its final exchange, and
/// little enough that the last wave of blocks is short.
const BYTES_PER_LANE: usize = 256;
/// A lane of a short row still gets one round of four 16-byte loads.
const MIN_BYTES_PER_LANE: usize = 64;
/// Where the reduced axis is not the contiguous one, a lane's usual and least shares are counted in elements.
const ITEMS_PER_LANE: usize = 64;
const MIN_ITEMS_PER_LANE: usize = 8;
/// Outputs side by side in such a block: two warps' worth of neighbouring memory.
const MAX_SLOTS: usize = 64;

/// A pass from `[outer, inner, len]` to `[outer, inner, chunks]`.
#[derive(Debug)]
pub struct Pass {
    /// Threads that share a chunk; a power of two.
    pub lanes: usize,
    /// Whether they are neighbours in the block.
    pub adjacent: bool,
    /// Elements in a chunk.
    pub chunk: usize,
    pub chunks: usize,
}

impl Pass {
    pub fn plan(device: &Capabilities, input: &Layout, element_bytes: usize) -> Self {
        let (len, stride, outputs) = (input.shape[2], input.strides[2], input.shape[0] * input.shape[1]);
        let adjacent = (0..2).all(|axis| input.shape[axis] == 1 || input.strides[axis] >= stride);
        let (lanes, per_lane) = if adjacent {
            (
                (len * element_bytes / MIN_BYTES_PER_LANE).next_power_of_two().min(THREADS),
                BYTES_PER_LANE / element_bytes,
            )
        } else {
            (
                (len / MIN_ITEMS_PER_LANE)
                    .next_power_of_two()
                    .min(THREADS / outputs.next_power_of_two().min(MAX_SLOTS)),
                ITEMS_PER_LANE,
            )
        };
        // A further pass costs more than a chunk of twice the size.
        let chunk = if len <= 2 * lanes * per_lane { len } else { lanes * per_lane };
        let in_one_binding = 1 + (device.max_binding_bytes / element_bytes - 1).checked_div(stride).unwrap_or(len);
        let chunk = chunk.min(in_one_binding).max(1);
        Self { lanes, adjacent, chunk, chunks: len.div_ceil(chunk).max(1) }
    }

    /// The same, with chunks of another length.
    pub fn with_chunk(self, input: &Layout, chunk: usize) -> Self {
        Self { chunk, chunks: input.shape[2].div_ceil(chunk), ..self }
    }

    /// The results, with no gaps.
    pub fn dense_output(&self, input: &Layout) -> Layout {
        Layout::contiguous(&[input.shape[0], input.shape[1], self.chunks])
    }

    pub fn blocks(&self, outputs: usize, chunks: usize) -> usize {
        outputs.div_ceil(THREADS / self.lanes) * chunks
    }

    /// Calls `launch` with the input and output of each launch. `widths` are their elements' bytes.
    pub fn for_each_piece(
        &self,
        device: &Capabilities,
        [input, output]: [&Layout; 2],
        widths: [usize; 2],
        mut launch: impl FnMut(&Layout, Layout) -> Result<()>,
    ) -> Result<()> {
        // Windows and broadcasts are read many times over, so their span does not bound a launch's time.
        let most_reads = device.max_launch_flops.map_or(usize::MAX, |flops| {
            let reads = usize::try_from(flops / Capabilities::FLOPS_PER_BYTE).unwrap_or(usize::MAX) / widths[0];
            reads.max(input.len() / split::MAX_LAUNCHES)
        });
        let widest = (input.span() * widths[0]).max(output.span() * widths[1]);
        if widest <= device.max_binding_bytes && input.len() <= most_reads {
            return launch(input, output.clone());
        }
        let len = input.shape[2];
        let excess = |extents: &[usize]| {
            let read = [extents[0], extents[1], (extents[2] * self.chunk).min(len)];
            let spans = [span(&read, &input.strides) * widths[0], span(extents, &output.strides) * widths[1]];
            let beyond_binding: usize = spans.iter().map(|span| span.saturating_sub(device.max_binding_bytes)).sum();
            beyond_binding + read.iter().product::<usize>().saturating_sub(most_reads)
        };
        split::without_excess(&output.shape, excess).iter().try_for_each(|piece| {
            let read = piece[2].start * self.chunk..(piece[2].end * self.chunk).min(len);
            launch(&input.window([&piece[0], &piece[1], &read]), output.window(piece))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_sum_takes_two_passes_on_an_h100() {
        let plan = |len| Pass::plan(&Capabilities::h100(), &Layout::contiguous(&[1, 1, len]), 4);
        assert_eq!(plan(plan(1 << 28).chunks).chunks, 1);
    }

    #[test]
    fn every_launch_fits_lavapipes_binding_and_loop_budget() {
        let (device, mut rng) = (Capabilities::lavapipe(), fastrand::Rng::with_seed(3));
        for _ in 0..500 {
            let mut bits = [rng.usize(..10), rng.usize(..10), rng.usize(..10)];
            bits[rng.usize(..3)] += rng.usize(..4);
            let shape = bits.map(|bits| rng.usize(1..=1 << bits));
            let input = Layout::contiguous(&shape).select([[0, 1, 2], [0, 2, 1], [1, 2, 0]][rng.usize(..3)]);
            let pass = Pass::plan(&device, &input, 8);
            assert!(pass.chunk.div_ceil(pass.lanes) < device.loop_budget.unwrap());
            let mut read = 0;
            let check = |from: &Layout, to: Layout| {
                assert!(from.span().max(to.span()) * 8 <= device.max_binding_bytes);
                read += from.len();
                Ok(())
            };
            pass.for_each_piece(&device, [&input, &pass.dense_output(&input)], [8; 2], check).unwrap();
            assert_eq!(read, input.len());
        }
    }
}
