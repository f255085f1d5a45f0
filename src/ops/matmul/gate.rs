//! Gated linear units (SwiGLU, GeGLU): `activation(gate) * value`, where the gates and the values are each half of a
//! product's outputs.

use crate::build::abi::DType;
use crate::error::Result;
use crate::ops::{Activation, map};
use crate::runtime::layout::Dims;
use crate::runtime::{Stream, Tensor};

/// For an epilogue, the outputs alternate between this many gates and their values, so that one thread holds a gate and
/// its value.
pub const RUN: usize = 32;

/// Whether an epilogue can apply this gate, for a result of `dtype`.
#[cfg_attr(not(feature = "nn"), allow(dead_code))]
pub fn is_in_epilogues(activation: Activation, dtype: DType) -> bool {
    dtype.size() == 2 && matches!(activation, Activation::Gelu | Activation::GeluTanh | Activation::Silu)
}

/// Reorders the first axis from `[gates, values]` to alternating runs of [`RUN`].
#[cfg_attr(not(feature = "nn"), allow(dead_code))]
pub fn interleave(stream: &Stream, outputs: &Tensor) -> Result<Tensor> {
    let runs = outputs.reshape([2, outputs.shape()[0] / (2 * RUN), RUN, outputs.shape()[1..].iter().product()])?;
    stream.copy(&runs.permute([1, 0, 2, 3])?)?.reshape(outputs.shape())
}

/// The gate as a pass of its own, over contiguous rows in which runs of `run` alternate.
pub fn apply(stream: &Stream, both: &Tensor, run: usize, activation: Activation) -> Result<Tensor> {
    let mut shape = Dims::from_slice(both.shape());
    shape.last_mut().into_iter().for_each(|outputs| *outputs /= 2);
    let pairs = both.reshape([both.len() / (2 * run).max(1), 2 * run])?;
    let (gates, values) = (&pairs.slice(1, ..run)?, &pairs.slice(1, run..)?);
    let gated: Tensor = map(stream, (gates, values), |(gate, value)| activation.of(gate) * value)?;
    gated.reshape(shape)
}
