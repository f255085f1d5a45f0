//! A linear layer whose weights are ready for the products.

use super::{Norm, check_dtype, dense_matrix};
use crate::build::abi::DType;
use crate::error::{Error, Result, require};
use crate::ops::matmul::scaled::scaled_product;
use crate::ops::matmul::{gate, product};
use crate::ops::quantize::quantize_as;
use crate::ops::{self, Activation, Epilogue};
use crate::runtime::{Stream, Tensor};

/// `x Wᵀ + bias`, perhaps after a norm, and then an activation or a gate. It never changes, and clones share its
/// weights.
///
/// ```
/// # use warpline::{Engine, nn::Linear, ops::Activation};
/// # let stream = &Engine::builder().build()?.stream()?;
/// let gate_and_value = stream.upload(&[1.0_f32, 1.0, 3.0, 0.0], [2, 2])?;
/// let layer = Linear::new(stream, &gate_and_value, None)?.gated(stream, Activation::Relu)?;
/// let y = layer.run(stream, &stream.upload(&[1.0_f32, 1.0], [1, 2])?)?;
/// assert_eq!(stream.download(&y).wait()?, [6.0]);
/// # Ok::<(), warpline::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Linear {
    weight: Tensor,
    /// For each output, if the weights are 8-bit.
    scales: Option<Tensor<f32>>,
    /// The type of the product's inputs, which is that of the weights before any quantisation.
    dtype: DType,
    /// The bias as `dtype`, and as `f32`.
    biases: Option<[Tensor; 2]>,
    norm: Option<Norm>,
    activation: Option<Activation>,
    /// With a gate, runs of this many gates and of their values alternate among the outputs.
    gate_run: Option<usize>,
}

impl Linear {
    /// `weight` is `[outputs, inputs]`, as PyTorch stores it, and its type is that of the inputs. `bias` is
    /// `[outputs]`.
    ///
    /// # Errors
    /// [`Error::InvalidInput`] for other shapes, and [`Error::Unsupported`] for a type other than `f16`, `bf16` or
    /// `f32`.
    pub fn new<T>(stream: &Stream, weight: &Tensor<T>, bias: Option<&Tensor<T>>) -> Result<Self> {
        let (weight, dtype) = (dense_matrix(stream, "a linear layer", weight)?, weight.dtype());
        let both_types = |bias: &Tensor<T>| {
            require!(bias.shape() == &weight.shape()[..1], "{weight:?} cannot take a bias of {bias:?}");
            let bias = stream.contiguous(bias.as_untyped())?;
            Ok([ops::cast(stream, &bias, dtype)?, ops::cast(stream, &bias, DType::F32)?])
        };
        Ok(Self {
            biases: bias.map(both_types).transpose()?,
            weight,
            scales: None,
            dtype,
            norm: None,
            activation: None,
            gate_run: None,
        })
    }

    /// Applies a norm to the input first (pre-norm). The input must then have the type of the norm's weights. A
    /// quantised layer fuses the norm with quantising its input, where it can, and so does not store the normalised
    /// rows.
    pub fn normalizing(self, norm: Norm) -> Self {
        Self { norm: Some(norm), ..self }
    }

    /// Applies a function to each output, or to each gate.
    pub fn activation(self, activation: Activation) -> Self {
        Self { activation: Some(activation), ..self }
    }

    /// Makes it a gated linear unit, `activation(gate) * value`, with half as many outputs. The first half of the
    /// weight's rows make the gates (`gate_proj`), and the second half the values (`up_proj`).
    ///
    /// With halves, GELU or SiLU, and a multiple of 32 gates, the product's kernel can apply it.
    ///
    /// # Errors
    /// [`Error::InvalidInput`] if the layer has an odd number of outputs.
    #[doc(alias = "glu", alias = "swiglu", alias = "geglu")]
    pub fn gated(mut self, stream: &Stream, activation: Activation) -> Result<Self> {
        let outputs = self.weight.shape()[0];
        require!(outputs.is_multiple_of(2), "a gated layer needs a value for each gate, and has {outputs} outputs");
        if self.gate_run.is_none() && outputs.is_multiple_of(2 * gate::RUN) {
            let scales = self.scales.iter_mut().map(Tensor::cast_mut);
            for tensor in self.biases.iter_mut().flatten().chain(scales).chain([&mut self.weight]) {
                *tensor = gate::interleave(stream, tensor)?;
            }
            self.gate_run = Some(gate::RUN);
        }
        Ok(Self { gate_run: self.gate_run.or(Some(outputs / 2)), ..self }.activation(activation))
    }

    /// Keeps the weights as `I8` or `E4M3`, with a scale for each output. Each run then quantises its input's rows too,
    /// and multiplies as [`ops::matmul_scaled`] does.
    ///
    /// # Errors
    /// [`Error::Unsupported`] for any other `dtype`, or if the layer is quantised already.
    pub fn quantize(self, stream: &Stream, dtype: DType) -> Result<Self> {
        let (weight, scales) = quantize_as(stream, &self.weight, dtype)?;
        Ok(Self { weight, scales: Some(scales), ..self })
    }

    /// The outputs for each row of `x`, which is `[..., inputs]`.
    pub fn run<T>(&self, stream: &Stream, x: &Tensor<T>) -> Result<Tensor<T>> {
        self.run_as(stream, x, x.dtype()).map(Tensor::cast)
    }

    /// As [`run`](Self::run), with a result of `dtype`: the weights' type, or `F32` for sums that are never rounded to
    /// a half.
    pub fn run_as<T>(&self, stream: &Stream, x: &Tensor<T>, dtype: DType) -> Result<Tensor> {
        self.finish(stream, x.as_untyped(), None, dtype)
    }

    /// `residual` plus the layer's outputs for `x`. The result has the residual's type, which is the weights' or `f32`.
    pub fn add_to<T, R>(&self, stream: &Stream, x: &Tensor<T>, residual: &Tensor<R>) -> Result<Tensor<R>> {
        self.finish(stream, x.as_untyped(), Some(residual.as_untyped()), residual.dtype()).map(Tensor::cast)
    }

    fn finish(&self, stream: &Stream, x: &Tensor, residual: Option<&Tensor>, dtype: DType) -> Result<Tensor> {
        let is_readable = self.norm.is_some() || x.dtype() == self.dtype;
        require!(is_readable, "a linear layer of {} cannot take {}", self.dtype, x.dtype());
        check_dtype("a linear layer", dtype)?;
        if ![self.dtype, DType::F32].contains(&dtype) {
            return Err(Error::Unsupported(format!("a linear layer of {} as {dtype}", self.dtype)));
        }
        let bias = self.biases.as_ref().map(|biases| &biases[usize::from(dtype == DType::F32)]);
        let biased = bias.into_iter().fold(Epilogue::new(), Epilogue::bias);
        let Some((run, activation)) = self.gate_run.zip(self.activation) else {
            let activated = self.activation.into_iter().fold(biased, Epilogue::activation);
            return self.multiply(stream, x, residual.into_iter().fold(activated, Epilogue::residual), dtype);
        };
        let gated = match run == gate::RUN && gate::is_in_epilogues(activation, dtype) {
            true => self.multiply(stream, x, biased.gate(activation), dtype),
            false => gate::apply(stream, &self.multiply(stream, x, biased, dtype)?, run, activation),
        };
        residual.into_iter().try_fold(gated?, |gated, residual| {
            ops::map(stream, (&gated, &residual.broadcast(gated.shape())?), |(gated, residual)| gated + residual)
        })
    }

    fn multiply(&self, stream: &Stream, x: &Tensor, epilogue: Epilogue<'_>, dtype: DType) -> Result<Tensor> {
        let Some(scales) = &self.scales else {
            let normalized = self.norm.as_ref().map(|norm| norm.run_as(stream, x, self.dtype)).transpose()?;
            return product(stream, normalized.as_ref().unwrap_or(x), &self.weight.t(), epilogue, dtype);
        };
        let (bytes, row_scales) = match &self.norm {
            Some(norm) => norm.quantize(stream, x, self.weight.dtype()),
            None => quantize_as(stream, x, self.weight.dtype()),
        }?;
        scaled_product(stream, (&bytes, &row_scales), (&self.weight, scales), epilogue, dtype)
    }
}
