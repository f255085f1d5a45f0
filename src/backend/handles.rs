//! The interface that both back ends have, dispatched by enum.

use std::ptr::NonNull;
use std::time::Duration;

#[cfg(feature = "cuda")]
use super::cuda;
#[cfg(feature = "wgpu")]
use super::wgpu;
use super::{Grid, Module, Value};
use crate::error::Result;

macro_rules! handles {
    ($($(#[$doc:meta])* $name:ident,)*) => {$(
        $(#[$doc])*
        #[allow(clippy::large_enum_variant, reason = "an engine only ever holds one variant")]
        pub enum $name {
            #[cfg(feature = "cuda")]
            Cuda(cuda::$name),
            #[cfg(feature = "wgpu")]
            Wgpu(wgpu::$name),
        }

        #[cfg(feature = "cuda")]
        impl From<cuda::$name> for $name {
            fn from(handle: cuda::$name) -> Self {
                Self::Cuda(handle)
            }
        }

        #[cfg(feature = "wgpu")]
        impl From<wgpu::$name> for $name {
            fn from(handle: wgpu::$name) -> Self {
                Self::Wgpu(handle)
            }
        }
    )*};
}

handles! {
    /// An open GPU.
    Device,
    /// One allocation, freed on drop.
    Buffer,
    /// Runs what it is given in order.
    Queue,
    /// A point in a queue, which can be polled.
    Event,
    /// A point in a queue, at which the device reads its clock.
    Timestamp,
    /// A loaded kernel.
    Program,
    /// A program with its grid and arguments.
    Launch,
    /// A list of launches, prepared to run many times.
    Replay,
}

/// Unwraps handles of one back end, and evaluates the same expression for either.
macro_rules! dispatch {
    ($($kind:ident($name:pat) = $handle:expr),+ => $body:expr) => {
        match ($($handle,)+) {
            #[cfg(feature = "cuda")]
            ($($kind::Cuda($name),)+) => $body,
            #[cfg(feature = "wgpu")]
            ($($kind::Wgpu($name),)+) => $body,
            #[allow(unreachable_patterns)]
            _ => unreachable!("the runtime keeps each engine's handles apart"),
        }
    };
}

/// Where a buffer lives. On CUDA the last three are all pinned host memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Memory {
    Device,
    /// The host writes it, and the device copies from it.
    Upload,
    /// The device copies to it, and the host reads it.
    Download,
    /// Has an address on the host.
    Host,
}

impl Device {
    /// Fails with the fault that ended this device, once one has been seen. Never blocks.
    pub fn health(&self) -> Result<()> {
        dispatch!(Self(device) = self => device.fault().map_or(Ok(()), |fault| Err(fault.clone())))
    }

    /// `bytes` is a positive multiple of 16.
    pub fn allocate(&self, memory: Memory, bytes: usize) -> Result<Buffer> {
        dispatch!(Self(device) = self => device.allocate(memory, bytes).map(Into::into))
    }

    /// How many queues the device can have, or can make good use of.
    pub fn max_queues(&self) -> usize {
        dispatch!(Self(device) = self => device.max_queues())
    }

    pub fn queue(&self) -> Result<Queue> {
        dispatch!(Self(device) = self => device.queue().map(Into::into))
    }

    pub fn load(&self, module: Module<'_>) -> Result<Program> {
        dispatch!(Self(device) = self => device.load(module).map(Into::into))
    }

    pub fn replay(&self, launches: Vec<Launch>) -> Result<Replay> {
        match self {
            #[cfg(feature = "cuda")]
            Self::Cuda(device) => device.replay(launches.into_iter().filter_map(Launch::into_cuda)).map(Into::into),
            #[cfg(feature = "wgpu")]
            Self::Wgpu(device) => device.replay(launches.into_iter().filter_map(Launch::into_wgpu)).map(Into::into),
        }
    }
}

#[allow(unreachable_patterns, clippy::manual_map)]
impl Launch {
    #[cfg(feature = "cuda")]
    fn into_cuda(self) -> Option<cuda::Launch> {
        match self {
            Self::Cuda(launch) => Some(launch),
            _ => None,
        }
    }

    #[cfg(feature = "wgpu")]
    fn into_wgpu(self) -> Option<wgpu::Launch> {
        match self {
            Self::Wgpu(launch) => Some(launch),
            _ => None,
        }
    }
}

impl Buffer {
    /// How far the buffer starts past a multiple of 16 bytes. Only borrowed memory can.
    pub fn misalignment(&self) -> usize {
        dispatch!(Self(buffer) = self => buffer.misalignment())
    }

    /// The address of `Memory::Host`, aligned to 16 bytes.
    pub fn host_address(&self) -> NonNull<u8> {
        dispatch!(Self(buffer) = self => buffer.host_address())
    }

    /// Fills the start of `Memory::Upload`. An `upload` must follow before the next `write`.
    ///
    /// # Safety
    /// `bytes` fit, and neither the device nor another thread is using the buffer.
    pub unsafe fn write(&self, bytes: &[u8]) -> Result<()> {
        // SAFETY: the caller's condition.
        dispatch!(Self(buffer) = self => unsafe { buffer.write(bytes) })
    }

    /// Shows `reader` the first `len` bytes of `Memory::Download`.
    ///
    /// # Safety
    /// A `download` of at least `len` bytes to the buffer has finished, and none is under way.
    pub unsafe fn read(&self, len: usize, reader: impl FnOnce(&[u8])) -> Result<()> {
        // SAFETY: the caller's condition.
        dispatch!(Self(buffer) = self => unsafe { buffer.read(len, reader) })
    }
}

impl Program {
    /// Checks the grid and arguments against the device's limits, and packs them.
    pub fn prepare<'a>(&self, grid: Grid, values: impl Iterator<Item = Value<'a>>) -> Result<Launch> {
        dispatch!(Self(program) = self => program.prepare(grid, values).map(Into::into))
    }
}

/// Each `unsafe` method has the same condition: the buffers and programs that the work uses stay
/// alive until it has run, it stays within their bounds, and nothing else races with it.
#[allow(clippy::missing_safety_doc)]
impl Queue {
    pub unsafe fn launch(&self, launch: Launch) -> Result<()> {
        // SAFETY: the caller's condition.
        dispatch!(Self(queue) = self, Launch(launch) = launch => unsafe { queue.launch(launch) })
    }

    pub unsafe fn replay(&self, replay: &Replay) -> Result<()> {
        // SAFETY: the caller's condition.
        dispatch!(Self(queue) = self, Replay(replay) = replay => unsafe { queue.replay(replay) })
    }

    /// Copies the first `len` bytes of `host` to `offset` in `device`.
    pub unsafe fn upload(&self, host: &Buffer, device: &Buffer, offset: usize, len: usize) -> Result<()> {
        // SAFETY: the caller's condition.
        dispatch!(Self(queue) = self, Buffer(host) = host, Buffer(device) = device => unsafe { queue.upload(host, device, offset, len) })
    }

    /// Copies `len` bytes at `offset` in `device` to the start of `host`.
    pub unsafe fn download(&self, host: &Buffer, device: &Buffer, offset: usize, len: usize) -> Result<()> {
        // SAFETY: the caller's condition.
        dispatch!(Self(queue) = self, Buffer(host) = host, Buffer(device) = device => unsafe { queue.download(host, device, offset, len) })
    }

    pub fn event(&self) -> Result<Event> {
        dispatch!(Self(queue) = self => queue.event().map(Into::into))
    }

    /// Holds this queue's later work until `event`, of another queue, has passed.
    pub fn wait_for(&self, event: &Event) -> Result<()> {
        dispatch!(Self(queue) = self, Event(event) = event => queue.wait_for(event))
    }

    pub fn timestamp(&self) -> Result<Timestamp> {
        dispatch!(Self(queue) = self => queue.timestamp().map(Into::into))
    }

    /// Names the queue for outside profilers.
    pub fn set_name(&self, name: &str) {
        dispatch!(Self(queue) = self => queue.set_name(name))
    }
}

impl Event {
    /// Whether all that preceded the event has finished. Never waits for the device.
    pub fn has_passed(&self) -> Result<bool> {
        dispatch!(Self(event) = self => event.has_passed())
    }
}

impl Timestamp {
    /// The time since `earlier`. An event after each of the two must have passed.
    pub fn since(&self, earlier: &Self) -> Result<Duration> {
        dispatch!(Self(end) = self, Self(start) = earlier => end.since(start))
    }
}
