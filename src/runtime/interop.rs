//! Sharing memory and streams with other CUDA libraries, by raw handle.

use std::sync::Arc;

use super::accesses::{self, Mode, Tracked};
use super::allocation::{Allocation, Home};
use super::element::Element;
use super::engine::Engine;
use super::layout::{Layout, element_count};
use super::pool::Block;
use super::stream::Stream;
use super::tensor::{Core, Tensor};
use super::timeline::Timeline;
use crate::backend::cuda::sys::types::{CUdeviceptr, CUstream};
use crate::backend::{Buffer, Device, Memory, Queue, cuda};
use crate::error::{Error, Result, require};

/// `CU_STREAM_PER_THREAD`, a macro of `cuda.h` that bindgen leaves out.
const STREAM_PER_THREAD: usize = 2;

/// A tensor's memory and a stream, lent to another CUDA library.
///
/// Work that the library enqueues on [`stream`](Self::stream) while the loan lives comes after the
/// engine's earlier uses of the tensor and before its later ones, on every stream. Both handles
/// belong to the device's primary context.
#[must_use = "the loan ends when this is dropped"]
pub struct CudaLoan<'a> {
    tensor: &'a Core,
    mode: Mode,
    timeline: &'a Arc<Timeline>,
    pointer: CUdeviceptr,
    stream: CUstream,
}

fn not_cuda() -> Error {
    Error::Unsupported("this engine does not run on CUDA".into())
}

impl Engine {
    /// A stream that enqueues on another library's. Null is the default stream.
    ///
    /// # Errors
    /// [`Error::InvalidInput`] for `CU_STREAM_PER_THREAD`, which names another stream on each thread.
    ///
    /// # Safety
    /// `stream` belongs to the primary context of this engine's device. It outlives the result, its
    /// clones, and the futures, timers and spans made from them. It does not capture a graph while
    /// they are in use, since the engine could not see that work finish.
    pub unsafe fn borrow_cuda_stream(&self, stream: CUstream) -> Result<Stream> {
        #[allow(irrefutable_let_patterns)]
        let Device::Cuda(device) = &*self.0.device else { return Err(not_cuda()) };
        require!(
            stream.addr() != STREAM_PER_THREAD,
            "CU_STREAM_PER_THREAD names another stream on each thread, so its work has no order; \
             borrow a created stream"
        );
        // SAFETY: the caller's condition; a lease records its last event when it is dropped.
        Ok(Stream::on_timeline(self, self.0.timelines.adopt(unsafe { device.borrow_queue(stream) }.into())))
    }
}

impl Stream {
    /// A row-major tensor over another library's memory. Dropping its last handle blocks until the
    /// engine's work on it has run.
    ///
    /// # Safety
    /// `pointer` is device memory of this engine's primary context, large enough for `shape`. Earlier
    /// work on it precedes this point of this stream. Until the last handle is dropped, it stays
    /// allocated, and the owner uses it only under a [`CudaLoan`].
    pub unsafe fn borrow_cuda_memory<T: Element>(
        &self,
        pointer: CUdeviceptr,
        shape: impl AsRef<[usize]>,
    ) -> Result<Tensor<T>> {
        let (timeline, _) = self.cuda_timeline()?;
        let bytes = element_count(shape.as_ref())? * size_of::<T>();
        require!(pointer.is_multiple_of(size_of::<T>() as u64), "the pointer is not aligned for {}", T::DTYPE);
        let block =
            Block { buffer: Tracked::new(cuda::Buffer::borrowed(pointer).into()), class: (Memory::Device, bytes) };
        block.buffer.accesses.record(Mode::Write, &timeline.tick()?);
        let allocation = Allocation { block, home: Home::Elsewhere, engine: self.engine().clone() };
        Ok(Tensor::new(allocation, Layout::contiguous(shape.as_ref()), T::DTYPE))
    }

    /// Lends this stream, and a tensor to be read.
    pub fn lend_cuda<'a, T>(&'a self, tensor: &'a Tensor<T>) -> Result<CudaLoan<'a>> {
        self.lend(&tensor.core, Mode::Read)
    }

    /// Lends this stream, and a tensor to be read and written. It must be the only handle.
    pub fn lend_cuda_mut<'a, T>(&'a self, tensor: &'a mut Tensor<T>) -> Result<CudaLoan<'a>> {
        tensor.check_writable()?;
        self.lend(&tensor.core, Mode::Write)
    }

    fn lend<'a>(&'a self, tensor: &'a Core, mode: Mode) -> Result<CudaLoan<'a>> {
        self.check_usable(tensor)?;
        let (timeline, stream) = self.cuda_timeline()?;
        #[allow(irrefutable_let_patterns)]
        let Buffer::Cuda(buffer) = tensor.allocation.buffer() else { return Err(not_cuda()) };
        accesses::enqueue(timeline, &[(tensor.allocation.accesses(), mode)], |_| Ok(()))?;
        let pointer = buffer.address + (tensor.layout.offset * tensor.dtype.size()) as u64;
        Ok(CudaLoan { tensor, mode, timeline, pointer, stream })
    }

    fn cuda_timeline(&self) -> Result<(&Arc<Timeline>, CUstream)> {
        let timeline = self.timeline()?;
        #[allow(irrefutable_let_patterns)]
        let Queue::Cuda(queue) = timeline.queue() else { return Err(not_cuda()) };
        Ok((timeline, queue.raw()))
    }
}

impl CudaLoan<'_> {
    /// The address of the view's first element.
    pub fn pointer(&self) -> CUdeviceptr {
        self.pointer
    }

    /// The stream on which to use it.
    pub fn stream(&self) -> CUstream {
        self.stream
    }
}

impl Drop for CudaLoan<'_> {
    fn drop(&mut self) {
        // This fails only on a lost device.
        if let Ok(mark) = self.timeline.tick() {
            self.tensor.allocation.accesses().record(self.mode, &mark);
        }
    }
}

impl std::fmt::Debug for CudaLoan<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("CudaLoan").field("pointer", &self.pointer).field("stream", &self.stream).finish()
    }
}
