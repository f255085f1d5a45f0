//! Device memory and pinned host memory.

use std::ptr::{self, NonNull};
use std::sync::Arc;

use super::context::{Context, call};
use super::sys::types::CUdeviceptr;
use crate::backend::Memory;
use crate::error::Result;

pub struct Buffer {
    /// With unified addressing, host and device memory share one address space.
    pub address: CUdeviceptr,
    /// `None` for memory that another library owns.
    owner: Option<(Arc<Context>, Memory)>,
}

impl Buffer {
    pub(super) fn allocate(context: &Arc<Context>, memory: Memory, bytes: usize) -> Result<Self> {
        let mut address = 0;
        if memory == Memory::Device {
            // SAFETY: writes one address.
            unsafe { call!(context, cuMemAlloc_v2(&mut address, bytes)) }?;
        } else {
            let mut host = ptr::null_mut();
            // SAFETY: writes one address.
            unsafe { call!(context, cuMemHostAlloc(&mut host, bytes, 0)) }?;
            address = host.expose_provenance() as CUdeviceptr;
        }
        Ok(Self { address, owner: Some((context.clone(), memory)) })
    }

    pub fn borrowed(address: CUdeviceptr) -> Self {
        Self { address, owner: None }
    }

    pub fn misalignment(&self) -> usize {
        self.address as usize % 16
    }

    pub fn host_address(&self) -> NonNull<u8> {
        NonNull::new(ptr::with_exposed_provenance_mut(self.address as usize)).unwrap_or(NonNull::dangling())
    }

    /// # Safety
    /// As for [`crate::backend::Buffer::write`].
    pub unsafe fn write(&self, bytes: &[u8]) -> Result<()> {
        // SAFETY: the caller's condition.
        unsafe { self.host_address().as_ptr().copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
        Ok(())
    }

    /// # Safety
    /// As for [`crate::backend::Buffer::read`].
    pub unsafe fn read(&self, len: usize, reader: impl FnOnce(&[u8])) -> Result<()> {
        // SAFETY: the caller's condition.
        reader(unsafe { std::slice::from_raw_parts(self.host_address().as_ptr(), len) });
        Ok(())
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        // SAFETY: the address came from the matching call, and the runtime has waited for its uses.
        let _ = unsafe {
            match &self.owner {
                Some((context, Memory::Device)) => call!(context, cuMemFree_v2(self.address)),
                Some((context, _)) => call!(context, cuMemFreeHost(self.host_address().as_ptr().cast())),
                None => Ok(()),
            }
        };
    }
}
