//! Layer norm and RMS norm, with their weights.

use crate::build::abi::DType;
use crate::error::Result;
use crate::ops::normalize::{RowNorm, normalize};
use crate::ops::quantize::{quantize_as, quantize_normalized};
use crate::runtime::{Stream, Tensor};

/// The longest row that is normalised as it is quantised, which reads it up to four times.
const MAX_FUSED_LEN: usize = 1 << 16;

/// A norm of each row of the last axis. Its weights have the type of the rows that it reads. It sums in `f32`.
///
/// ```
/// # use warpline::*;
/// # let stream = Engine::builder().build()?.stream()?;
/// let norm = nn::Norm::rms(&stream.upload(&[1.0_f32, 3.0], [2])?, 0.0);
/// let y = stream.download(&norm.run(&stream, &stream.upload(&[2.0_f32, -2.0], [1, 2])?)?).wait()?;
/// assert!((y[0] - 1.0).abs() < 1e-4 && (y[1] + 3.0).abs() < 1e-4);
/// # Ok::<(), warpline::Error>(())
/// ```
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
    ///
    /// # Errors
    /// [`Error::InvalidInput`](crate::Error::InvalidInput) unless the weights are one axis with the length and the type
    /// of a row of `x`, and epsilon is at least 0.
    pub fn run<T>(&self, stream: &Stream, x: &Tensor<T>) -> Result<Tensor<T>> {
        self.run_as(stream, x, x.dtype()).map(Tensor::cast)
    }

    /// As [`run`](Self::run), with a result of `dtype`. One pass takes a residual stream of `f32` to the halves that a
    /// product reads.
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
