//! Layer norm and RMS norm, with their weights.

use crate::build::abi::DType;
use crate::error::Result;
use crate::ops::normalize::{RowNorm, normalize};
use crate::ops::quantize::{quantize_as, quantize_normalized};
use crate::runtime::{Stream, Tensor};

/// The longest row that is normalised as it is quantised, which reads it up to four times.
const MAX_FUSED_LEN: usize = 1 << 16;

/// A norm of each row of the last axis. Its weights have the type of the rows that it reads. It sums in `f32`.
#[derive(Clone, Debug)]
pub struct Norm {
    pub(crate) weight: Tensor,
    /// An RMS norm has none.
    pub(crate) bias: Option<Tensor>,
    pub(crate) epsilon: f64,
}

impl Norm {
    /// `(x - mean) / sqrt(variance + epsilon) * weight + bias`.
    #[doc(alias = "LayerNorm")]
    pub fn layer<T>(weight: &Tensor<T>, bias: &Tensor<T>, epsilon: f64) -> Self {
        Self { weight: weight.as_untyped().clone(), bias: Some(bias.as_untyped().clone()), epsilon }
    }

    /// `x / sqrt(mean(x²) + epsilon) * weight`.
    #[doc(alias = "RMSNorm")]
    pub fn rms<T>(weight: &Tensor<T>, epsilon: f64) -> Self {
        Self { weight: weight.as_untyped().clone(), bias: None, epsilon }
    }

    /// The normalised rows.
    pub fn run<T>(&self, stream: &Stream, x: &Tensor<T>) -> Result<Tensor<T>> {
        self.run_as(stream, x, x.dtype()).map(Tensor::cast)
    }

    /// The same, rounded to `dtype`. One pass takes a residual stream of `f32` to the halves that a product reads.
    pub fn run_as<T>(&self, stream: &Stream, x: &Tensor<T>, dtype: DType) -> Result<Tensor> {
        normalize(stream, x.as_untyped(), self.of_rows(), dtype)
    }

    /// The normalised rows as `bytes`, and their scales.
    pub(super) fn quantize(&self, stream: &Stream, x: &Tensor, bytes: DType) -> Result<(Tensor, Tensor<f32>)> {
        let is_dense = self.bias.iter().chain([&self.weight]).all(|vector| vector.is_contiguous());
        if !is_dense || self.weight.len() > MAX_FUSED_LEN {
            return quantize_as(stream, &self.run(stream, x)?, bytes);
        }
        self.of_rows().check(stream, x)?;
        quantize_normalized(stream, x, Some(self.of_rows()), bytes)
    }

    fn of_rows(&self) -> RowNorm<'_> {
        RowNorm { weight: &self.weight, bias: self.bias.as_ref(), epsilon: self.epsilon }
    }
}
