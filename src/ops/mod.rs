//! Operations on tensors. Each enqueues its work on a stream, and returns a new tensor at once.
//!
//! Results follow NumPy, except that they keep the input's type and integers wrap. Half types
//! accumulate in `f32`. The same call on the same device and driver gives the same bits.

mod matmul;
mod reduce;

pub use matmul::matmul;
pub use reduce::{max, mean, min, sum};

use crate::build::abi::DType;
use crate::error::{Error, Result};
use crate::runtime::{Stream, Tensor};

/// Checks that `stream` can compute with `tensor`, even if the result turns out to need no launch.
fn check_operand<T>(stream: &Stream, tensor: &Tensor<T>) -> Result<()> {
    stream.check_usable(&tensor.core)?;
    if stream.capabilities().supports(tensor.dtype()) {
        Ok(())
    } else {
        Err(Error::Unsupported(format!("{} has no {} arithmetic", stream.engine().info().device, tensor.dtype())))
    }
}

/// The type in which partial results of `dtype` are kept.
fn accumulator(dtype: DType) -> DType {
    if matches!(dtype, DType::F16 | DType::BF16) { DType::F32 } else { dtype }
}
