//! Kernels written once, in Rust, for every GPU.
//!
//! This is an embedded language with a tracing JIT. A closure runs once on the host, on values that record what is done
//! to them. The record is printed as PTX or WGSL at run time, so there is no compiler to install. `docs/language.md`
//! teaches the language, and states what a race can do.
//!
//! ```
//! use warpline::kernel::{self, Context, In, Out, Scalar};
//! # use warpline::{Engine, Grid};
//! # let stream = Engine::builder().build()?.stream()?;
//! let saxpy = kernel::define("saxpy", |k: Context, a: Scalar<f32>, x: In<f32>, y: Out<f32>| {
//!     let i = k.thread_index();
//!     y.store(i, a * x.load(i) + y.load(i));
//! })?;
//!
//! let (x, mut y) = (stream.upload(&[1.0, 2.0], [2])?, stream.upload(&[10.0, 20.0], [2])?);
//! saxpy.launch(&stream, Grid::threads(2), (3.0, &x, &mut y))?;
//! assert_eq!(stream.download(&y).wait()?, [13.0, 26.0]);
//! # Ok::<(), warpline::Error>(())
//! ```

mod array;
mod built_in;
mod context;
pub(crate) mod element;
pub(crate) mod formula;
pub(crate) mod ir;
mod launch;
mod memory;
mod parameters;
pub(crate) mod print;
mod program;
mod subgroup;
mod value;

pub(crate) use array::{Array, Cells, MAX_LEN};
pub(crate) use built_in::BuiltIn;
pub use context::{Context, Var};
pub use memory::{AtomicElement, In, Out, Shared};
pub(crate) use parameters::{AnyIn, AnyOut, Word};
pub use parameters::{Body, Parameter, Parameters, Scalar};
pub(crate) use program::MAX_BUFFERS;
pub use program::{Builder, Program, builder, define};
pub use subgroup::SUBGROUP;
pub use value::{Expr, Mask, Operand};

pub(crate) mod sealed {
    pub trait Sealed {}
    pub trait SealedBody<P> {}
}
