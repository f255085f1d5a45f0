//! The kernels that an engine has loaded.

use std::sync::{Arc, OnceLock, Weak};

use parking_lot::{Mutex, RwLock};
use rustc_hash::FxHashMap;

use super::accesses::Tracked;
use super::kernel::Kernel;
use crate::backend::{Capabilities, Device, Program, nvtx};
use crate::build::abi::Signature;
use crate::error::Result;

/// Keyed by the address of a kernel's signature.
#[derive(Default)]
pub struct Programs(RwLock<FxHashMap<usize, Arc<Entry>>>);

struct Entry {
    /// Keeps that address from being reused, and tells when the kernel has been dropped.
    kernel: Weak<Signature>,
    /// Threads that want one kernel compile it once, and hold up no other kernel.
    loading: Mutex<()>,
    program: OnceLock<Arc<Tracked<Program>>>,
}

impl Programs {
    pub fn get(&self, device: &Device, capabilities: &Capabilities, kernel: &Kernel) -> Result<Arc<Tracked<Program>>> {
        let signature = kernel.signature()?;
        let key = Arc::as_ptr(signature).addr();
        if let Some(program) = self.0.read().get(&key).and_then(|entry| entry.program.get()) {
            return Ok(program.clone());
        }

        self.unload_dropped();
        let new = || {
            Arc::new(Entry { kernel: Arc::downgrade(signature), loading: Mutex::default(), program: OnceLock::new() })
        };
        let entry = self.0.write().entry(key).or_insert_with(new).clone();
        let _loading = entry.loading.lock();
        if let Some(program) = entry.program.get() {
            return Ok(program.clone());
        }
        let _ranges =
            (nvtx::ThreadRange::push("compile"), tracing::debug_span!("compile", kernel = kernel.name()).entered());
        let program = Tracked::new(device.load(kernel.module(capabilities)?)?);
        Ok(entry.program.get_or_init(|| program).clone())
    }

    /// Unloads the programs of dropped kernels that no graph holds and no queued work runs.
    fn unload_dropped(&self) {
        let is_unused = |program: &Arc<Tracked<Program>>| {
            Arc::strong_count(program) == 1 && program.accesses.unfinished().is_empty()
        };
        let is_dead = |_: &usize, entry: &mut Arc<Entry>| {
            entry.kernel.strong_count() == 0 && entry.program.get().is_none_or(is_unused)
        };
        // Collected, so that the driver is called after the lock is released.
        let _dead: Vec<_> = self.0.write().extract_if(is_dead).collect();
    }
}
