//! The raw driver binding, written by `scripts/generate-cuda-sys`.
#![allow(non_camel_case_types, non_snake_case, non_upper_case_globals, missing_docs, dead_code, clippy::all)]
#![allow(clippy::undocumented_unsafe_blocks)]

pub mod functions;
/// Types and constants of the CUDA driver API, as `cuda.h` names them.
///
/// The published `cuda-sys` crate cannot serve in its place: it stops at CUDA 8, and links `cuda`,
/// `cudart` and `cublas` outright, so a binary that uses it cannot start, let alone fall back, on a
/// machine without them.
pub mod types;
