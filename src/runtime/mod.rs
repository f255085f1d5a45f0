//! Engines, streams and tensors: all ordering and ownership, written once above the back ends.

mod accesses;
mod allocation;
mod arg;
mod audit;
pub(crate) mod blocking;
mod builder;
mod completion;
mod copy;
mod display;
mod download;
mod element;
mod engine;
mod float8;
mod graph;
mod host_buffer;
#[cfg(feature = "cuda")]
mod interop;
mod kernel;
pub(crate) mod layout;
pub(crate) mod parallel;
mod pending;
mod pool;
mod profile;
mod profiler;
mod programs;
pub(crate) mod promise;
pub(crate) mod recent;
mod recorder;
mod relay;
mod signal;
mod slice_mut;
mod span;
pub(crate) mod split;
mod stream;
mod tensor;
mod timeline;
mod timelines;
#[cfg(all(test, feature = "wgpu"))]
pub(crate) mod translation;
mod upload;

/// The built-in kernels, as `build.rs` declares them.
pub(crate) mod kernels {
    include!(concat!(env!("OUT_DIR"), "/kernels.rs"));

    /// All but the maths library, which is only ever spliced into generated kernels.
    pub fn launchable() -> Vec<&'static super::Kernel> {
        all().into_iter().filter(|kernel| kernel.name() != MathsLibrary::variants()[0].name()).collect()
    }
}

pub use arg::Arg;
pub use audit::Audit;
pub use builder::EngineBuilder;
pub use element::{Element, Untyped};
pub(crate) use element::{check_arithmetic, rust_name};
pub use engine::Engine;
pub use float8::e4m3;
pub use graph::{Graph, GraphInput, GraphOutput, Recording};
pub use host_buffer::HostBuffer;
#[cfg(feature = "cuda")]
pub use interop::CudaLoan;
pub use kernel::{Kernel, KernelBuilder};
pub use pending::Pending;
pub use pool::{BufferLocation, MemoryStats};
pub(crate) use profile::Work;
pub use profile::{Profile, ProfileRow, SpanKind};
pub use slice_mut::SliceMut;
pub use span::{Span, Timer};
pub use stream::Stream;
pub use tensor::Tensor;
