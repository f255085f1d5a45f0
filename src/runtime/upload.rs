//! Host to device.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::accesses::{self, Mode};
use super::allocation::Allocation;
use super::element::Element;
use super::host_buffer::HostBuffer;
use super::layout::element_count;
use super::pending::{Pending, Step};
use super::pool::BufferLocation;
use super::stream::Stream;
use super::tensor::Tensor;
use super::timeline::{Mark, Timeline};
use super::{Work, parallel};
use crate::backend::Memory;
use crate::error::{Result, require};

/// Large enough to fill the bus, and small enough that the first copy starts early.
const CHUNK_BYTES: usize = 2 << 20;
/// Each thread fills one slot of its ring while the device empties the other.
const SLOTS_PER_THREAD: usize = 2;
/// One core copies at a fraction of the bus's speed; more than this many fight over memory.
const MAX_THREADS: usize = 8;
const MIN_CHUNKS_PER_THREAD: usize = 4;

impl Stream {
    /// A new tensor with a copy of `data`, in row-major order.
    ///
    /// It has finished with the slice when it returns, so it blocks for as long as the host takes
    /// to copy it.
    pub fn upload<T: Element>(&self, data: &[T], shape: impl AsRef<[usize]>) -> Result<Tensor<T>> {
        let shape = shape.as_ref();
        require!(element_count(shape)? == data.len(), "{} elements do not fill shape {shape:?}", data.len());
        let _operation = self.operation("upload", Work::bytes(size_of_val(data)));
        self.beside_compute(size_of_val(data), |timeline| {
            let tensor = self.allocate(T::DTYPE, shape, Some(timeline))?;
            self.stage(timeline, bytemuck::cast_slice(data), &tensor.core.allocation, 0)?;
            Ok(tensor.cast())
        })
    }

    /// Overwrites `target` with `data`, in row-major order, and blocks as [`upload`](Self::upload) does. `target` may
    /// be a view, such as that of [`Tensor::slice_mut`], and must be the only handle on its memory.
    pub fn upload_into<T: Element>(&self, data: &[T], target: &mut Tensor<T>) -> Result<()> {
        self.check_usable(&target.core)?;
        target.check_writable()?;
        require!(target.len() == data.len(), "{} elements do not fill shape {:?}", data.len(), target.shape());
        let (offset, bytes) = (target.layout().offset * size_of::<T>(), size_of_val(data));
        let alignment = self.capabilities().copy_alignment;
        if !(target.is_contiguous() && offset.is_multiple_of(alignment) && bytes.is_multiple_of(alignment)) {
            return self.copy_into(&self.upload(data, target.shape())?, target);
        }
        let _operation = self.operation("upload", Work::bytes(bytes));
        self.beside_compute(bytes, |timeline| {
            self.stage(timeline, bytemuck::cast_slice(data), &target.core.allocation, offset)
        })
    }

    /// A new tensor of one axis with a copy of `buffer`, made at the bus's speed on CUDA. The
    /// second value hands the buffer back, also when the first is an error.
    pub fn upload_buffer<T: Element>(&self, buffer: HostBuffer<T>) -> (Result<Tensor<T>>, Pending<HostBuffer<T>>) {
        let tensor = if self.capabilities().pinned_memory {
            self.upload_pinned(&buffer)
        } else {
            self.upload(&buffer, [buffer.len()])
        };
        let marks = buffer.allocation.accesses().unfinished().into_vec();
        (tensor, Pending::new(self.engine(), Step::after_all(marks, || Ok(buffer))))
    }

    fn upload_pinned<T: Element>(&self, buffer: &HostBuffer<T>) -> Result<Tensor<T>> {
        require!(buffer.allocation.engine.is(self.engine()), "the host buffer belongs to another engine");
        let bytes = size_of_val(&buffer[..]);
        let _operation = self.operation("upload", Work::bytes(bytes));
        self.beside_compute(bytes, |timeline| {
            let tensor = self.allocate(T::DTYPE, &[buffer.len()], Some(timeline))?;
            if bytes > 0 {
                timeline.admit()?;
                send(timeline, &buffer.allocation, &tensor.core.allocation, 0, bytes)?;
            }
            Ok(tensor.cast())
        })
    }

    /// Runs a large upload on a timeline of its own, so that it overlaps this stream's earlier work,
    /// and orders this stream's later work after it. A small one is not worth the event.
    fn beside_compute<R>(&self, bytes: usize, upload: impl FnOnce(&Arc<Timeline>) -> Result<R>) -> Result<R> {
        let own = self.timeline()?;
        if bytes < CHUNK_BYTES {
            return upload(own);
        }
        let lease = self.engine().0.timelines.lease()?;
        let uploaded = upload(&lease.timeline)?;
        own.follow(&lease.timeline.latest()).map(|()| uploaded)
    }

    /// The size of a staging slot. Under a small cap, one transfer leaves room for others.
    pub(super) fn chunk_bytes(&self) -> usize {
        (self.engine().memory(BufferLocation::Host).cap / 64 / 16 * 16).clamp(16, CHUNK_BYTES)
    }

    /// Copies `bytes` to `start` in `target` through rings of staging slots. The length is rounded up to the device's
    /// copy alignment, of which `start` is a multiple.
    pub(super) fn stage(
        &self,
        timeline: &Arc<Timeline>,
        bytes: &[u8],
        target: &Allocation,
        start: usize,
    ) -> Result<()> {
        let (engine, chunk) = (self.engine(), self.chunk_bytes());
        let wanted = (bytes.len() / chunk / MIN_CHUNKS_PER_THREAD).min(MAX_THREADS);
        let threads =
            if wanted > 1 { wanted.min(std::thread::available_parallelism().map_or(1, usize::from)) } else { 1 };
        let next = AtomicUsize::new(0);
        parallel::run(threads, || {
            let mut ring: VecDeque<(Allocation, Mark)> = VecDeque::new();
            loop {
                let offset = next.fetch_add(chunk, Ordering::Relaxed);
                let Some(part) = bytes.get(offset..).and_then(|rest| rest.chunks(chunk).next()) else { return Ok(()) };
                let slot = match if ring.len() == SLOTS_PER_THREAD { ring.pop_front() } else { None } {
                    Some((slot, sent)) => {
                        engine.0.timelines.backpressure.stall_for(&sent, "staging memory").map(|()| slot)?
                    }
                    None => Allocation::new(engine, Memory::Upload, chunk.min(bytes.len()), None)?,
                };
                // SAFETY: the slot is ours alone, idle, and no smaller than the part.
                unsafe { slot.buffer().write(part) }?;
                // Both buffers are padded to 16 bytes.
                let len = part.len().next_multiple_of(self.capabilities().copy_alignment);
                timeline.admit()?;
                let sent = send(timeline, &slot, target, start + offset, len)?;
                if bytes.len() > chunk {
                    // Else the wait for this slot would take in the chunks after it.
                    sent.fence()?;
                    ring.push_back((slot, sent));
                }
            }
        })
    }
}

/// Enqueues a copy of `len` bytes, which both allocations have room for.
pub(super) fn send(
    timeline: &Arc<Timeline>,
    host: &Allocation,
    device: &Allocation,
    offset: usize,
    len: usize,
) -> Result<Mark> {
    let uses = [(host.accesses(), Mode::Read), (device.accesses(), Mode::Write)];
    // SAFETY: `uses` orders the copy and keeps both buffers, and it stays within them.
    accesses::enqueue(timeline, &uses, |queue| unsafe { queue.upload(host.buffer(), device.buffer(), offset, len) })
}
