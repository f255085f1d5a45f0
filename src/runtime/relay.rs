//! Copies from one engine to another: a download whose chunks are uploaded as they arrive.

use std::collections::VecDeque;

use super::allocation::Allocation;
use super::download::{Download, SLOTS, Sink};
use super::pending::Pending;
use super::stream::Stream;
use super::tensor::Tensor;
use super::timeline::Mark;
use super::upload::send;
use crate::backend::Memory;
use crate::error::Result;

impl Stream {
    /// A contiguous copy of any view, on the engine of `destination`, which may have another device and back end.
    ///
    /// The data passes through the host in chunks, as the result is awaited. Until then it counts as a handle on
    /// the tensor.
    ///
    /// ```
    /// # use warpline::Engine;
    /// let (here, there) = (Engine::builder().build()?.stream()?, Engine::builder().build()?.stream()?);
    /// let moved = here.copy_to(&here.upload(&[1, 2, 3], [3])?, &there).wait()?;
    /// assert_eq!(there.download(&moved).wait()?, [1, 2, 3]);
    /// # Ok::<(), warpline::Error>(())
    /// ```
    #[doc(alias = "to", alias = "to_device")]
    pub fn copy_to<T: 'static>(&self, tensor: &Tensor<T>, destination: &Self) -> Pending<Tensor<T>> {
        Pending::start(self.engine(), || {
            self.check_usable(&tensor.core)?;
            if destination.engine().is(self.engine()) {
                return Ok(Pending::ready(self.engine(), destination.copy(tensor)?));
            }
            let chunk = self.chunk_bytes().min(destination.chunk_bytes());
            let relay = Relay::new(destination, tensor.as_untyped(), chunk)?;
            // Chunks must start where both devices can copy.
            let is_aligned = (tensor.layout().offset * tensor.dtype().size()).is_multiple_of(16);
            let aligned = if is_aligned { tensor } else { &self.copy(tensor)? };
            let (operation, source) = self.begin_download(aligned)?;
            let relayed = Pending::new(self.engine(), Download::start(self, operation, source, relay, chunk));
            Ok(relayed.then(|relay| Ok(relay.target.cast())))
        })
    }
}

/// Uploads each chunk through a ring of staging slots. All are taken at the start, so that no poll waits for memory.
struct Relay {
    stream: Stream,
    target: Tensor,
    /// The next to use comes first, each with its last upload.
    slots: VecDeque<(Allocation, Option<Mark>)>,
}

impl Relay {
    fn new(stream: &Stream, like: &Tensor, chunk: usize) -> Result<Self> {
        let timeline = stream.timeline()?;
        timeline.admit()?;
        let target = stream.allocate(like.dtype(), like.shape(), Some(timeline))?;
        let slot = |_| Ok((Allocation::new(stream.engine(), Memory::Upload, chunk.min(like.bytes()), None)?, None));
        let slots = (0..like.bytes().div_ceil(chunk).min(SLOTS)).map(slot).collect::<Result<_>>()?;
        Ok(Self { stream: stream.clone(), target, slots })
    }
}

impl Sink for Relay {
    fn busy_until(&self) -> Option<Mark> {
        self.slots.front()?.1.clone()
    }

    fn accept(&mut self, offset: usize, bytes: &[u8]) -> Result<()> {
        let (slot, last_upload) = &mut self.slots[0];
        // SAFETY: the slot is ours alone and holds a chunk, and the download has waited for its last upload.
        unsafe { slot.buffer().write(bytes) }?;
        // Both buffers are padded to 16 bytes.
        let len = bytes.len().next_multiple_of(self.stream.capabilities().copy_alignment);
        let sent = send(self.stream.timeline()?, slot, &self.target.core.allocation, offset, len)?;
        // Else the wait for this slot would take in the chunks after it.
        sent.fence()?;
        *last_upload = Some(sent);
        self.slots.rotate_left(1);
        Ok(())
    }
}
