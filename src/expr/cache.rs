//! The kernels of recent maps, shared by the process.

use std::sync::{Arc, LazyLock};

use super::emit;
use super::trace::Formula;
use crate::error::Result;
use crate::runtime::recent::Recent;
use crate::runtime::{Engine, Kernel};

/// The kernel in which a thread takes `width` neighbouring elements at once.
pub fn kernel(engine: &Engine, formula: &Formula, width: usize) -> Result<Arc<Kernel>> {
    /// One for each language, and for whether kernels move packets.
    static CACHES: LazyLock<[Recent<Formula, Arc<Kernel>>; 4]> = LazyLock::new(|| [512; 4].map(Recent::new));
    let cache = &CACHES[2 * usize::from(engine.capabilities().tier.is_some()) + usize::from(width > 1)];
    cache.get(formula, || emit::kernel(engine, formula, width).map(Arc::new))
}
