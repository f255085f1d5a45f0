//! Kernel compilation for build scripts (feature `build`): see `docs/kernels.md`.
//!
//! The crate's own `build.rs` includes these files, so they import nothing from the rest of it.

#[allow(dead_code, unused_imports, reason = "each combination of features uses a different part")]
pub(crate) mod abi;
#[cfg(feature = "build")]
mod compile;

#[cfg(feature = "build")]
pub use compile::Kernels;
