//! Device to host.

use std::collections::VecDeque;
use std::ops::Range;

use super::Work;
use super::accesses::{self, Mode};
use super::allocation::Allocation;
use super::element::Element;
use super::host_buffer::HostBuffer;
use super::pending::{Pending, Step};
use super::span::{Operation, Timing};
use super::stream::Stream;
use super::tensor::Tensor;
use super::timeline::Mark;
use crate::backend::Memory;
use crate::error::{Error, Result, require};

/// Staging slots that one download keeps in flight.
pub(super) const SLOTS: usize = 4;

impl Stream {
    /// The elements of any view, in row-major order.
    ///
    /// A large tensor comes in chunks, as the result is awaited. Until then it counts as a handle
    /// on the tensor.
    pub fn download<T: Element>(&self, tensor: &Tensor<T>) -> Pending<Vec<T>> {
        let no_room = |()| Error::OutOfMemory(format!("the host has no room for {} bytes", tensor.bytes()));
        self.download_to(tensor, || bytemuck::allocation::try_zeroed_vec(tensor.len()).map_err(no_room))
    }

    /// As `download`, into a used vector. A new one's page faults cost more than the transfer.
    #[cfg(feature = "codec")]
    pub(crate) fn download_over(&self, tensor: &Tensor<u8>, mut used: Vec<u8>) -> Pending<Vec<u8>> {
        used.reserve_exact(tensor.len().saturating_sub(used.len()));
        used.resize(tensor.len(), 0);
        self.download_to(tensor, || Ok(used))
    }

    fn download_to<T: Element>(&self, tensor: &Tensor<T>, vector: impl FnOnce() -> Result<Vec<T>>) -> Pending<Vec<T>> {
        let start = |(operation, source)| Download::start(self, operation, source, vector()?, self.chunk_bytes());
        Pending::new(self.engine(), self.begin_download(tensor).and_then(start))
    }

    /// As [`download`](Self::download), but into a buffer of the same length, at the bus's speed on
    /// CUDA.
    pub fn download_into<T: Element>(&self, tensor: &Tensor<T>, buffer: HostBuffer<T>) -> Pending<HostBuffer<T>> {
        let start = || {
            require!(
                buffer.len() == tensor.len(),
                "a buffer of {} elements cannot take shape {:?}",
                buffer.len(),
                tensor.shape()
            );
            require!(buffer.allocation.engine.is(self.engine()), "the host buffer belongs to another engine");
            let (operation, source) = self.begin_download(tensor)?;
            if !self.capabilities().pinned_memory || source.is_empty() {
                return Download::start(self, operation, source, buffer, self.chunk_bytes());
            }
            let received = self.receive(&source, byte_range(&source), &buffer.allocation)?;
            Step::after(received, || Ok(Step::Done(buffer)))
        };
        Pending::new(self.engine(), start())
    }

    pub(super) fn begin_download<T>(&self, tensor: &Tensor<T>) -> Result<(Operation, Tensor)> {
        self.engine().check()?;
        self.timeline()?.admit()?;
        let source = self.contiguous(tensor.as_untyped())?;
        Ok((self.operation("download", Work::bytes(source.bytes())), source))
    }

    /// Enqueues a copy of `bytes` of the source's allocation, which `host` has room for.
    fn receive(&self, source: &Tensor, bytes: Range<usize>, host: &Allocation) -> Result<Mark> {
        let device = &source.core.allocation;
        let uses = [(device.accesses(), Mode::Read), (host.accesses(), Mode::Write)];
        // SAFETY: `uses` orders the copy and keeps both buffers, and it stays within them.
        accesses::enqueue(self.timeline()?, &uses, |queue| unsafe {
            queue.download(host.buffer(), device.buffer(), bytes.start, bytes.len())
        })
    }
}

/// Where a contiguous tensor lies in its allocation.
fn byte_range(tensor: &Tensor) -> Range<usize> {
    let start = tensor.layout().offset * tensor.dtype().size();
    start..start + tensor.bytes()
}

/// Takes a download's chunks, in order.
pub(super) trait Sink: Send + Sync + 'static {
    /// Work that must finish before the next chunk can be taken.
    fn busy_until(&self) -> Option<Mark> {
        None
    }

    /// Takes the bytes at `offset` of the tensor, without blocking.
    fn accept(&mut self, offset: usize, bytes: &[u8]) -> Result<()>;
}

fn place<T: Element>(elements: &mut [T], offset: usize, bytes: &[u8]) -> Result<()> {
    bytemuck::cast_slice_mut(elements)[offset..][..bytes.len()].copy_from_slice(bytes);
    Ok(())
}

impl<T: Element> Sink for Vec<T> {
    fn accept(&mut self, offset: usize, bytes: &[u8]) -> Result<()> {
        place(self, offset, bytes)
    }
}

impl<T: Element> Sink for HostBuffer<T> {
    fn accept(&mut self, offset: usize, bytes: &[u8]) -> Result<()> {
        place(self, offset, bytes)
    }
}

/// A download through a ring of staging slots. Ranges count bytes of the source's allocation.
pub(super) struct Download<S> {
    stream: Stream,
    source: Tensor,
    sink: S,
    chunk: usize,
    /// Widened to the device's copy alignment.
    unrequested: Range<usize>,
    in_flight: VecDeque<(Allocation, Range<usize>, Mark)>,
    /// Open until the last chunk has been requested.
    timing: Option<Timing>,
}

impl<S: Sink> Download<S> {
    /// `chunk` is a multiple of 16 bytes.
    pub fn start(stream: &Stream, mut operation: Operation, source: Tensor, sink: S, chunk: usize) -> Result<Step<S>> {
        let (wanted, alignment) = (byte_range(&source), stream.capabilities().copy_alignment);
        let unrequested = wanted.start / alignment * alignment..wanted.end.next_multiple_of(alignment);
        let chunk = chunk.min(unrequested.len());
        let mut download = Self {
            stream: stream.clone(),
            source,
            sink,
            chunk,
            unrequested,
            in_flight: VecDeque::new(),
            timing: operation.timing.take(),
        };
        while download.in_flight.len() < SLOTS && !download.unrequested.is_empty() {
            download.request(Allocation::new(stream.engine(), Memory::Download, chunk, None)?)?;
        }
        download.advance()
    }

    fn request(&mut self, slot: Allocation) -> Result<()> {
        let bytes = self.unrequested.start..self.unrequested.end.min(self.unrequested.start + self.chunk);
        self.unrequested.start = bytes.end;
        let received = self.stream.receive(&self.source, bytes.clone(), &slot)?;
        received.fence()?;
        self.timing.take_if(|_| self.unrequested.is_empty());
        self.in_flight.push_back((slot, bytes, received));
        Ok(())
    }

    fn advance(mut self) -> Result<Step<S>> {
        if let Some(busy) = self.sink.busy_until().filter(|mark| !self.in_flight.is_empty() && !mark.has_passed()) {
            return Step::after(busy, || self.advance());
        }
        let Some((slot, bytes, received)) = self.in_flight.pop_front() else { return Ok(Step::Done(self.sink)) };
        Step::after(received, move || {
            let wanted = byte_range(&self.source);
            let (start, end) = (bytes.start.max(wanted.start), bytes.end.min(wanted.end));
            let mut accepted = Ok(());
            let accept =
                |staged: &[u8]| accepted = self.sink.accept(start - wanted.start, &staged[start - bytes.start..]);
            // SAFETY: the copy into the slot has finished, and the slot is ours alone.
            unsafe { slot.buffer().read(end - bytes.start, accept) }.and(accepted)?;
            if !self.unrequested.is_empty() {
                self.request(slot)?;
            }
            self.advance()
        })
    }
}
