//! A GPU compute engine that Rust services embed. It runs its own CUDA kernels on NVIDIA GPUs, with nothing installed
//! but the driver, and runs through wgpu everywhere else.
//!
//! An [`Engine`] is one GPU. Operations on [`Tensor`]s are enqueued on a [`Stream`], and a result that comes back to
//! the host is a [`Pending`], to await or to wait for.
//!
//! ```
//! use warpline::{Engine, ops};
//!
//! let engine = Engine::builder().build()?; // CUDA, else wgpu; Clone + Send + Sync
//! let stream = engine.stream()?; // an ordered queue, cheap enough for one a request
//! let x = stream.upload(&[1.0_f32, 2.0, 3.0, 4.0], [2, 2])?;
//! let gram = ops::matmul(&stream, &x, &x.t())?; // enqueued; returns at once
//! let y = ops::map(&stream, (&gram, &x), |(g, x)| (g - 4.0 * x).relu())?; // one fused kernel
//! let best = ops::top_k(&stream, &y, 1)?;
//! assert_eq!(stream.download(&best.values).wait()?, [3.0, 9.0]); // or .await, on any executor
//! # Ok::<(), warpline::Error>(())
//! ```
//!
//! | Module | Feature | Has |
//! |---|---|---|
//! | [`ops`] | | Maps, reductions, sorts, matrix products and nearest neighbours |
//! | [`fft`] | | Fourier transforms and signal processing |
//! | [`kernel`] | | Your own kernels, written once in Rust |
//! | [`tuning`] | | The choice of kernels for your GPU |
//! | [`embed`] | `embed`; `hub` for downloads | Text embedding, reranking and classifying |
//! | [`index`] | `index` | A vector index with filters, updates and snapshots |
//! | [`nn`] | `nn` | Attention, linear layers and norms, for your own models |
//! | [`codec`] | `codec` | GDeflate and LZ4 |
//! | [`build`] | `build` | Compiling CUDA, WGSL and GLSL kernels in a build script |
//!
//! The manual is the crate's `README.md` and its `docs` folder.

// The table links to modules that a feature can leave out.
#![cfg_attr(not(all(feature = "cli", feature = "build")), allow(rustdoc::broken_intra_doc_links))]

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
#[cfg(all(doctest, feature = "cli"))]
mod manual;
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
