//! Operations on tensors. Each enqueues its work on a stream, and returns a new tensor at once.
//!
//! Results follow NumPy, except that they keep the input's type and integers wrap. Half types accumulate in `f32`. The
//! same call on the same device and driver gives the same bits. An operation whose length or error depends on the data
//! returns a [`Pending`](crate::Pending). `docs/operations.md` has the accuracy, scratch memory and limits of each.
//!
//! ```
//! # use warpline::*;
//! # let stream = Engine::builder().build()?.stream()?;
//! let x = stream.upload(&[1, -2, 3, 4], [2, 2])?;
//! let squares = ops::map(&stream, &x, |x| x * x)?;
//! assert_eq!(stream.download(&ops::sum(&stream, &squares, -1)?).wait()?, [5, 25]);
//! # Ok::<(), warpline::Error>(())
//! ```

mod activation;
mod arange;
mod data;
pub(crate) mod indexing;
mod loss;
pub(crate) mod map;
pub(crate) mod matmul;
mod movement;
pub(crate) mod nearest;
pub(crate) mod normalize;
pub(crate) mod quantize;
mod random;
mod rearrange;
pub(crate) mod reduce;
pub(crate) mod rows;
mod scan;
mod short_softmax;
pub(crate) mod sort;
mod warm_up;

pub use activation::{Activation, activate, activation_grad};
pub use arange::{Number, arange};
pub use data::{
    Side, bincount, flatnonzero, histogram, histogram_by_edges, masked_select, median, nonzero, quantiles, scatter_add,
    scatter_add_or_skip, searchsorted, segment_sum, unique,
};
pub use indexing::{gather, gather_or_zero, scatter, scatter_or_skip, take_along_axis};
pub use loss::{cross_entropy, cross_entropy_grad, mse, mse_grad};
pub use map::{Map, cast, map, map_in_place, map_many};
pub use matmul::{Epilogue, matmul, matmul_as, matmul_fused, matmul_scaled};
pub use movement::{concatenate, diagflat, full, stack, transpose};
pub use nearest::{Metric, Search, nearest};
pub use normalize::{layer_norm, softmax, softmax_grad};
pub use quantize::{Quantized, dequantize, quantize};
pub use random::{normal, uniform};
pub use rearrange::{PadMode, flip, pad, pad_with, roll};
pub use reduce::{Over, ReducedAxes, max, mean, min, sum, sum_as, var};
pub use scan::cumsum;
pub use sort::{TopK, argmax, argmin, argsort, sort, sort_pairs, top_k};

use crate::build::abi::DType;
use crate::error::{Error, Result, require};
use crate::runtime::{Stream, Tensor};

/// Checks that `stream` can compute with `tensor`, even if the result turns out to need no launch.
pub(crate) fn check_operand<T>(stream: &Stream, tensor: &Tensor<T>) -> Result<()> {
    stream.check_usable(&tensor.core)?;
    stream.engine().check_supports(tensor.dtype())
}

/// As `check_operand`, for an operation that only real floats have.
fn check_float<T>(stream: &Stream, name: &str, tensor: &Tensor<T>) -> Result<()> {
    check_operand(stream, tensor)?;
    if tensor.dtype().is_float() { Ok(()) } else { Err(Error::Unsupported(format!("{name} of {}", tensor.dtype()))) }
}

/// Checks that two operands have one type and one shape, where broadcasting would hide a mistake.
fn check_alike<T>(name: &str, a: &Tensor<T>, b: &Tensor<T>) -> Result<()> {
    require!(a.dtype() == b.dtype() && a.shape() == b.shape(), "{name} needs operands alike, not {a:?} and {b:?}");
    Ok(())
}

/// The hand-written kernels have no variants for `i16`, so it goes through `i32`, which wraps to the same values.
fn through_i32(stream: &Stream, x: &Tensor, operation: impl FnOnce(&Tensor) -> Result<Tensor>) -> Result<Tensor> {
    cast(stream, &operation(&cast(stream, x, DType::I32)?)?, x.dtype())
}

/// The type in which partial results of `dtype` are kept.
fn accumulator(dtype: DType) -> DType {
    if matches!(dtype, DType::F16 | DType::BF16) || dtype.is_quantized() { DType::F32 } else { dtype }
}
