#![doc = include_str!("../README.md")]

// Generated kernel code names the crate in the same way here and in users' crates.
extern crate self as warpline;

#[cfg_attr(not(feature = "build"), doc(hidden))]
pub mod build;

// A build script's copy of the crate has no back end, and so none of the rest.
#[cfg(any(feature = "cuda", feature = "wgpu"))]
mod backend;
#[cfg(all(feature = "codec", any(feature = "cuda", feature = "wgpu")))]
pub mod codec;
#[cfg(all(feature = "embed", any(feature = "cuda", feature = "wgpu")))]
pub mod embed;
#[cfg(any(feature = "cuda", feature = "wgpu"))]
mod error;
#[cfg(any(feature = "cuda", feature = "wgpu"))]
pub mod expr;
#[cfg(any(feature = "cuda", feature = "wgpu"))]
pub mod fft;
#[cfg(all(feature = "index", any(feature = "cuda", feature = "wgpu")))]
pub mod index;
#[cfg(any(feature = "cuda", feature = "wgpu"))]
pub mod kernel;
#[cfg(all(feature = "nn", any(feature = "cuda", feature = "wgpu")))]
pub mod nn;
#[cfg(any(feature = "cuda", feature = "wgpu"))]
pub mod ops;
#[cfg(any(feature = "cuda", feature = "wgpu"))]
mod runtime;
#[cfg(any(feature = "cuda", feature = "wgpu"))]
pub mod tuning;

#[cfg(any(feature = "cuda", feature = "wgpu"))]
#[doc(hidden)]
pub use runtime::Audit;
#[cfg(feature = "cuda")]
pub use {backend::cuda::sys::types as cuda_sys, runtime::CudaLoan};
#[cfg(any(feature = "cuda", feature = "wgpu"))]
pub use {
    backend::{AutoRepresentation, Backend, BackendPreference, Capabilities, DeviceInfo, EngineInfo, Grid, Skipped},
    build::abi::{DType, Tier},
    error::{Error, Result},
    half::{bf16, f16},
    num_complex::Complex,
    runtime::{
        Arg, BufferLocation, Element, Engine, EngineBuilder, Graph, GraphInput, GraphOutput, HostBuffer, Kernel,
        KernelBuilder, MemoryStats, Pending, Profile, ProfileRow, Recording, SliceMut, Span, SpanKind, Stream, Tensor,
        Timer, Untyped, e4m3,
    },
};
