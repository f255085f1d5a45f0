//! An engine's options.

use std::fmt::Display;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use super::audit::Audit;
use super::engine::{Engine, Settings};
use super::pool::BufferLocation;
use super::timeline::Backpressure;
use crate::backend::{self, BackendPreference, Capabilities};
use crate::build::abi::Tier;
use crate::error::{Error, Result, require};
use crate::tuning::{self, table::Table};

/// Options for an [`Engine`], from [`Engine::builder`].
#[derive(Clone, Debug)]
#[must_use]
pub struct EngineBuilder {
    backend: Option<BackendPreference>,
    device: Option<usize>,
    allow_software: bool,
    max_tier: Option<Tier>,
    max_shared_memory: Option<usize>,
    max_launch_flops: Option<u64>,
    cache_folder: Option<PathBuf>,
    tuning: Option<PathBuf>,
    settings: Settings,
}

impl Engine {
    /// Starts choosing options.
    pub fn builder() -> EngineBuilder {
        EngineBuilder::new()
    }
}

impl EngineBuilder {
    fn new() -> Self {
        // Under the depth at which the CUDA driver itself blocks a launch, with no deadline.
        let backpressure = Backpressure { max_in_flight: 512, max_stall: Duration::from_secs(60) };
        let settings = Settings {
            device_cap: None,
            host_cap: (1_usize << 30).saturating_mul(4),
            backpressure,
            poison: false,
            audit: None,
        };
        Self {
            backend: None,
            device: None,
            allow_software: true,
            max_tier: None,
            max_shared_memory: None,
            max_launch_flops: None,
            cache_folder: None,
            tuning: None,
            settings,
        }
    }

    /// The back end. The default is `WARPLINE_BACKEND`, else [`BackendPreference::Auto`].
    pub fn backend(mut self, preference: BackendPreference) -> Self {
        self.backend = Some(preference);
        self
    }

    /// The GPU, by its index in [`Engine::devices`]. The default is the first that opens.
    pub fn device(mut self, index: usize) -> Self {
        self.device = Some(index);
        self
    }

    /// Whether a software adapter may serve. The default is yes, with a `tracing` warning.
    pub fn allow_software(mut self, allow: bool) -> Self {
        self.allow_software = allow;
        self
    }

    /// Runs no CUDA kernel above this tier. The default is `WARPLINE_MAX_TIER`, else no cap.
    pub fn max_tier(mut self, tier: Tier) -> Self {
        self.max_tier = Some(tier);
        self
    }

    /// Gives a block at most this many bytes of shared memory, as a smaller GPU would. The least is
    /// 16 KiB, and CUDA keeps the 48 KiB that all its devices have. The default is
    /// `WARPLINE_MAX_SHARED_MEMORY`, else no cap.
    ///
    /// ```
    /// let engine = warpline::Engine::builder().max_shared_memory(48 << 10).build()?;
    /// assert!(engine.info().capabilities.shared_bytes <= 48 << 10);
    /// # Ok::<(), warpline::Error>(())
    /// ```
    pub fn max_shared_memory(mut self, bytes: usize) -> Self {
        self.max_shared_memory = Some(bytes);
        self
    }

    /// Cuts long work into launches of about this many floating-point operations, so that a
    /// display's watchdog does not reset the GPU. `u64::MAX` cuts nothing. The default is
    /// `WARPLINE_MAX_LAUNCH_FLOPS`, else 2³⁰ for each multiprocessor of a GPU that may have a watchdog.
    ///
    /// ```
    /// let engine = warpline::Engine::builder().max_launch_flops(1 << 32).build()?;
    /// assert_eq!(engine.info().capabilities.max_launch_flops, Some(1 << 32));
    /// # Ok::<(), warpline::Error>(())
    /// ```
    pub fn max_launch_flops(mut self, flops: u64) -> Self {
        self.max_launch_flops = Some(flops);
        self
    }

    /// Keeps compiled kernels in `folder`, which processes may share. A damaged entry, or a folder
    /// that cannot be written, only costs time. The folder must be as trusted as the program.
    pub fn cache_folder(mut self, folder: impl Into<PathBuf>) -> Self {
        self.cache_folder = Some(folder.into());
        self
    }

    /// Plans by a file that [`Tuner`](crate::tuning::Tuner) or `warpline tune` wrote. The default is `WARPLINE_TUNING`,
    /// else the built-in table. A file for another device is passed over, with a `tracing` warning; one that is missing
    /// or damaged fails [`build`](Self::build).
    pub fn tuning(mut self, file: impl Into<PathBuf>) -> Self {
        self.tuning = Some(file.into());
        self
    }

    /// The most bytes that a pool holds. The defaults are the device's memory, or 4 GiB where its
    /// driver does not tell, and 4 GiB of host memory.
    pub fn memory_cap(mut self, location: BufferLocation, bytes: usize) -> Self {
        match location {
            BufferLocation::Device => self.settings.device_cap = Some(bytes),
            BufferLocation::Host => self.settings.host_cap = bytes,
        }
        self
    }

    /// How many launches and copies a device queue holds before a caller stalls. The default is 512.
    pub fn max_in_flight(mut self, count: usize) -> Self {
        self.settings.backpressure.max_in_flight = count as u64;
        self
    }

    /// How long a caller may stall for a place in a queue, or for memory that queued work still
    /// uses, before it gets [`Error::Overloaded`]. The default is a minute.
    pub fn max_stall(mut self, limit: Duration) -> Self {
        self.settings.backpressure.max_stall = limit;
        self
    }

    /// Fills each new tensor with ones, a NaN in every float type, to expose a kernel that leaves
    /// part of its output unwritten. For tests.
    pub fn poison_allocations(mut self, poison: bool) -> Self {
        self.settings.poison = poison;
        self
    }

    /// For this crate's own tests, and not part of the stable interface.
    #[doc(hidden)]
    pub fn audit(mut self, audit: Audit) -> Self {
        self.settings.audit = Some(audit);
        self
    }

    /// Opens the device. This blocks, for a few tenths of a second.
    pub fn build(self) -> Result<Engine> {
        require!(self.settings.backpressure.max_in_flight > 0, "max_in_flight must be at least 1");
        let max_shared_bytes = or_from_env(self.max_shared_memory, "WARPLINE_MAX_SHARED_MEMORY")?.unwrap_or(usize::MAX);
        let least = Capabilities::MIN_SHARED_BYTES;
        require!(max_shared_bytes >= least, "max_shared_memory must be at least {least} bytes, not {max_shared_bytes}");
        let max_launch_flops = or_from_env(self.max_launch_flops, "WARPLINE_MAX_LAUNCH_FLOPS")?;
        require!(max_launch_flops != Some(0), "max_launch_flops must be at least 1");
        let tuning =
            self.tuning.or(std::env::var_os("WARPLINE_TUNING").filter(|path| !path.is_empty()).map(Into::into));
        let stored = tuning.as_deref().map(tuning::read).transpose()?.flatten();
        let (device, mut info) = backend::open(&backend::Options {
            preference: or_from_env(self.backend, "WARPLINE_BACKEND")?.unwrap_or_default(),
            device: self.device,
            allow_software: self.allow_software,
            max_tier: or_from_env(self.max_tier, "WARPLINE_MAX_TIER")?,
            max_shared_bytes,
            max_launch_flops,
            cache_folder: self.cache_folder,
        })?;
        for skipped in &info.skipped {
            tracing::info!(backend = %skipped.backend, reason = skipped.reason, "passed over");
        }
        if info.software {
            tracing::warn!(device = info.device, "running on a software adapter, far slower than a GPU");
        }
        let mut table = Table::built_in(&info.capabilities);
        match (tuning, stored.filter(|stored| stored.is_for(&info))) {
            (path, Some(stored)) => (table, info.tuning) = (stored.over(table), path),
            (Some(path), None) => {
                tracing::warn!(?path, "the tuning file is for another device or version, and is not used")
            }
            (None, None) => {}
        }
        Engine::start(device, info, table, self.settings)
    }
}

fn or_from_env<T: FromStr<Err: Display>>(chosen: Option<T>, variable: &str) -> Result<Option<T>> {
    match std::env::var_os(variable).filter(|text| chosen.is_none() && !text.is_empty()) {
        Some(text) => text
            .to_string_lossy()
            .trim()
            .parse()
            .map(Some)
            .map_err(|why| Error::InvalidInput(format!("{variable}: {why}"))),
        None => Ok(chosen),
    }
}
