//! Catches writes just outside a view, by `cuda/runtime/guard_bytes.cu`. A sanitizer cannot see those that stay in the
//! pool's padding, or in the rest of a larger tensor.

use std::ops::Range;

use super::{GuardState, Guards};
use crate::backend::{Grid, Memory};
use crate::build::abi::DType;
use crate::error::{Result, require};
use crate::runtime::accesses::{Mode, Tracked};
use crate::runtime::allocation::{Allocation, Home};
use crate::runtime::arg::Arg;
use crate::runtime::kernel::Kernel;
use crate::runtime::kernels::GuardBytes;
use crate::runtime::layout::Layout;
use crate::runtime::pool::Block;
use crate::runtime::stream::Stream;
use crate::runtime::tensor::{Core, Tensor};

/// The bytes that are watched on each side of a view, one for each of the kernel's threads.
pub const GUARD_BYTES: usize = 256;
/// The most views that one kernel can write.
const SLOTS: usize = 16;
const SCRATCH_WORDS: usize = 4 + SLOTS * GUARD_BYTES;

impl Guards {
    pub fn around(
        &self,
        stream: &Stream,
        kernel: &Kernel,
        args: &[Arg<'_>],
        launch: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let written = args.iter().filter_map(Arg::tensor).filter(|(_, mode)| *mode == Mode::Write);
        let watched: Vec<_> = written
            .map(|(core, _)| (core, sides(core)))
            .filter(|(_, sides)| sides.iter().any(|side| !side.is_empty()))
            .collect();
        if watched.is_empty() || std::ptr::eq(kernel, &GuardBytes::variants()[0]) {
            return launch();
        }
        require!(watched.len() <= SLOTS, "kernel `{}` writes too many views to guard", kernel.name());

        // The lock keeps the scratch to one launch at a time.
        let mut state = self.0.lock();
        let (mut scratch, is_first) = (state.scratch(stream)?, state.suspects.is_empty());
        let mut run = |suspect: usize| {
            watched.iter().zip(0..).try_for_each(|((core, [before, after]), slot)| {
                let kernel = GuardBytes {
                    before: &alias(stream, &core.allocation.block, DType::U8, before.clone()).cast(),
                    after: &alias(stream, &core.allocation.block, DType::U8, after.clone()).cast(),
                    scratch: &mut scratch,
                    before_len: before.len() as u32,
                    after_len: after.len() as u32,
                    slot,
                    suspect: suspect as u32,
                    clear: (is_first && suspect == 0).into(),
                };
                // SAFETY: it reads within the two lengths, and writes its own slot. Threads that set the first word
                // all store one value.
                unsafe { kernel.launch(stream, Grid::blocks(1)) }
            })
        };
        run(0)?;
        let known = state.suspects.iter().position(|name| name == kernel.name());
        state.suspects.extend(known.is_none().then(|| kernel.name().into()));
        launch()?;
        run(known.map_or(state.suspects.len(), |index| index + 1))
    }

    pub fn take_culprit(&self, stream: &Stream) -> Result<Option<String>> {
        let mut state = self.0.lock();
        let suspects = std::mem::take(&mut state.suspects);
        if suspects.is_empty() {
            return Ok(None);
        }
        let place = stream.download(&state.scratch(stream)?.slice(0, ..1)?).wait()?[0] as usize;
        Ok(place.checked_sub(1).and_then(|index| suspects.into_iter().nth(index)))
    }
}

impl GuardState {
    fn scratch(&mut self, stream: &Stream) -> Result<Tensor<u32>> {
        let class = (Memory::Device, 4 * SCRATCH_WORDS);
        let block = match self.scratch.take() {
            Some(block) => block,
            None => Block { buffer: Tracked::new(stream.engine().0.device.allocate(class.0, class.1)?), class },
        };
        Ok(alias(stream, self.scratch.insert(block), DType::U32, 0..SCRATCH_WORDS).cast())
    }
}

/// The watched bytes of the allocation, before the view's first element and after its last.
fn sides(Core { allocation, layout, dtype }: &Core) -> [Range<usize>; 2] {
    let (start, end) = (layout.offset * dtype.size(), (layout.offset + layout.span()) * dtype.size());
    [start.saturating_sub(GUARD_BYTES)..start, end..allocation.block.class.1.min(end + GUARD_BYTES)]
}

/// A tensor over some elements of a block, which does not count as a handle on the block's own tensor.
fn alias(stream: &Stream, block: &Block, dtype: DType, elements: Range<usize>) -> Tensor {
    let allocation = Allocation { block: block.clone(), home: Home::Elsewhere, engine: stream.engine().clone() };
    let offset = if elements.is_empty() { 0 } else { elements.start };
    Tensor::new(allocation, Layout::new(&[elements.len()], &[1], offset), dtype)
}
