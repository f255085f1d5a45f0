//! Host memory that transfers can use as it is.

use std::fmt;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};

use super::allocation::Allocation;
use super::element::Element;
use super::engine::Engine;
use super::layout::element_count;
use crate::backend::Memory;
use crate::error::Result;

/// A slice in the engine's host pool. On CUDA it is pinned, and copies at the bus's speed.
///
/// A transfer takes it by value and hands it back when the device has finished with it.
///
/// ```
/// # use warpline::*;
/// # let engine = Engine::builder().build()?;
/// # let stream = engine.stream()?;
/// let buffer = stream.download_into(&ops::full(&stream, [3], 7_u32)?, engine.host_buffer(3)?).wait()?;
/// assert_eq!(buffer[..], [7, 7, 7]);
/// # Ok::<(), Error>(())
/// ```
pub struct HostBuffer<T> {
    pub(super) allocation: Allocation,
    len: usize,
    element: PhantomData<T>,
}

impl Engine {
    /// A host buffer of `len` zeros.
    pub fn host_buffer<T: Element>(&self, len: usize) -> Result<HostBuffer<T>> {
        let bytes = element_count(&[len])? * size_of::<T>();
        let allocation = Allocation::new(self, Memory::Host, bytes, None)?;
        // SAFETY: the allocation is ours alone, idle, and at least this long.
        unsafe { allocation.buffer().host_address().write_bytes(0, bytes) };
        Ok(HostBuffer { allocation, len, element: PhantomData })
    }
}

impl<T: Element> Deref for HostBuffer<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        // SAFETY: the memory is aligned and initialised, and no transfer writes to a buffer that its
        // user holds.
        unsafe { std::slice::from_raw_parts(self.allocation.buffer().host_address().cast().as_ptr(), self.len) }
    }
}

impl<T: Element> DerefMut for HostBuffer<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: as for `deref`; no transfer reads it either, and any bytes are a valid `T`.
        unsafe { std::slice::from_raw_parts_mut(self.allocation.buffer().host_address().cast().as_ptr(), self.len) }
    }
}

impl<T: Element> fmt::Debug for HostBuffer<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "HostBuffer<{}>[{}]", T::DTYPE, self.len)
    }
}
