//! One GPU and all that is shared on it.

use std::fmt;
use std::sync::Arc;

use super::audit::{Audit, Auditor};
use super::completion::Completion;
use super::element::check_arithmetic;
use super::kernel::Kernel;
use super::pool::{BufferLocation, MemoryStats, Pool};
use super::profiler::Profiler;
use super::programs::Programs;
use super::timeline::Backpressure;
use super::timelines::Timelines;
use crate::backend::{self, AutoRepresentation, Capabilities, Device, DeviceInfo, EngineInfo, Process};
use crate::build::abi::DType;
use crate::error::{Error, Result};
use crate::tuning::table::Table;

/// One GPU, with its memory pools and loaded kernels. Clones share it.
///
/// Streams, tensors and futures keep their engine alive. Dropping the last of them all waits for
/// queued work, then releases the device.
#[derive(Clone)]
pub struct Engine(pub(super) Arc<Shared>);

pub(super) struct Shared {
    /// First, so that its thread has stopped before the rest is dropped.
    pub completion: Completion,
    pub profiler: Profiler,
    pub programs: Programs,
    device_pool: Pool,
    host_pool: Pool,
    pub timelines: Arc<Timelines>,
    pub device: Arc<Device>,
    pub process: Process,
    info: EngineInfo,
    table: Table,
    pub poison: bool,
    pub auditor: Option<Auditor>,
}

#[derive(Clone, Debug)]
pub(super) struct Settings {
    pub device_cap: Option<usize>,
    pub host_cap: usize,
    pub backpressure: Backpressure,
    pub poison: bool,
    pub audit: Option<Audit>,
}

impl Engine {
    /// This machine's GPUs, each once, without those that `CUDA_VISIBLE_DEVICES` hides.
    pub fn devices() -> Vec<DeviceInfo> {
        backend::list_devices()
    }

    pub(super) fn start(device: Device, info: EngineInfo, table: Table, settings: Settings) -> Result<Self> {
        let (device, backpressure) = (Arc::new(device), settings.backpressure);
        let timelines = Arc::new(Timelines::new(&device, backpressure));
        let device_cap = settings.device_cap.unwrap_or(info.capabilities.default_memory_cap());
        Ok(Self(Arc::new(Shared {
            completion: Completion::start(timelines.clone())?,
            profiler: Profiler::default(),
            programs: Programs::default(),
            device_pool: Pool::new(
                &device,
                BufferLocation::Device,
                device_cap,
                info.capabilities.max_buffer_bytes,
                backpressure,
            ),
            host_pool: Pool::new(&device, BufferLocation::Host, settings.host_cap, usize::MAX, backpressure),
            timelines,
            device,
            process: Process::current(),
            info,
            table,
            poison: settings.poison,
            auditor: settings.audit.map(Auditor::new),
        })))
    }

    /// What the engine chose, why, and what the device can do.
    pub fn info(&self) -> &EngineInfo {
        &self.0.info
    }

    /// Fails once the device has faulted. Never blocks.
    ///
    /// It also has the engine look at work that nobody waits for, so a fault there shows in a
    /// later call.
    pub fn health(&self) -> Result<()> {
        self.check().map(|()| self.0.completion.probe())
    }

    /// A pool's size now.
    pub fn memory(&self, location: BufferLocation) -> MemoryStats {
        self.pool(location).stats()
    }

    /// Gives a pool's cached memory back to the driver. Blocks for work that still uses it.
    pub fn trim(&self, location: BufferLocation) -> Result<()> {
        self.0.process.check()?;
        self.pool(location).trim()
    }

    /// Compiles a kernel now, in place of at its first launch. Blocks.
    pub fn load(&self, kernel: &Kernel) -> Result<()> {
        self.0.process.check()?;
        self.0.programs.get(&self.0.device, self.capabilities(), kernel).map(drop)
    }

    /// The code that this engine's driver gets for a kernel.
    pub fn representation(&self, kernel: &Kernel) -> Result<AutoRepresentation> {
        Ok(kernel.module(self.capabilities())?.code)
    }

    pub(crate) fn capabilities(&self) -> &Capabilities {
        &self.0.info.capabilities
    }

    pub(crate) fn table(&self) -> &Table {
        &self.0.table
    }

    /// Whether this is a forked child, where a lock that a thread of the parent held is held for good.
    #[cfg(any(feature = "embed", feature = "index"))]
    pub(crate) fn is_inherited(&self) -> bool {
        !self.0.process.is_current()
    }

    pub(crate) fn check(&self) -> Result<()> {
        self.0.process.check()?;
        self.0.device.health()
    }

    pub(crate) fn check_supports(&self, dtype: DType) -> Result<()> {
        check_arithmetic(dtype)?;
        if self.capabilities().supports(dtype) {
            return Ok(());
        }
        Err(Error::Unsupported(format!("{} has no {dtype} arithmetic", self.info().device)))
    }

    pub(crate) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    pub(super) fn pool(&self, location: BufferLocation) -> &Pool {
        match location {
            BufferLocation::Device => &self.0.device_pool,
            BufferLocation::Host => &self.0.host_pool,
        }
    }
}

impl Drop for Engine {
    #[inline]
    fn drop(&mut self) {
        // A forked child must not close its parent's device, so the last handle is never given up.
        if !self.0.process.is_current() {
            std::mem::forget(self.0.clone());
        }
    }
}

impl fmt::Debug for Engine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Engine({}, {:?})", self.info().backend, self.info().device)
    }
}

#[cfg(all(test, feature = "wgpu"))]
mod tests {
    use super::*;
    use crate::backend::BackendPreference;

    #[test]
    #[ignore = "needs a wgpu adapter"]
    fn a_lost_wgpu_device_fails_every_waiter_and_health() {
        let engine = Engine::builder().backend(BackendPreference::Wgpu).build().unwrap();
        let stream = engine.stream().unwrap();
        let x = stream.upload(&[1_u32; 1000], [1000]).unwrap();
        #[allow(irrefutable_let_patterns)]
        let Device::Wgpu(device) = &*engine.0.device else { unreachable!() };
        device.destroy();

        let waiters: Vec<_> = (0..4).map(|_| stream.download(&x)).collect();
        let is_lost = |result: Result<()>| matches!(result, Err(Error::DeviceLost(_)));
        assert!(waiters.into_iter().all(|waiter| is_lost(pollster::block_on(waiter).map(drop))));
        assert!(is_lost(stream.fence().wait()) && is_lost(engine.health()) && is_lost(stream.copy(&x).map(drop)));
    }
}
