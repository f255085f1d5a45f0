//! Autotuning: fits the choice of kernels to one GPU, offline.
//!
//! Planners choose among tiles and methods by a table of measured rates. The built-in tables serve until a [`Tuner`]
//! has timed the candidates on the GPU at hand. Nothing is timed while an engine serves, so results repeat bit for bit
//! under one file. They may differ in their last bits from those under another.
//!
//! ```no_run
//! use warpline::{Engine, tuning::Tuner};
//!
//! let tuning = Tuner::new().run(&Engine::builder().build()?)?;
//! std::fs::write("tuning.json", tuning.to_string())?;
//! let engine = Engine::builder().tuning("tuning.json").build()?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod classes;
mod file;
pub(crate) mod table;
mod trial;
mod tuner;

pub use file::Tuning;
pub(crate) use file::read;
#[doc(hidden)]
pub use table::force;
pub use tuner::Tuner;
#[doc(hidden)]
pub use tuner::candidates;
