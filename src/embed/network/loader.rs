//! Weights as the blocks want them: checked against the description, and joined, padded and cast on the device.

use crate::build::abi::DType;
use crate::embed::model::description::{Description, NormKind};
use crate::error::Result;
use crate::nn::{Embedding, Linear, Norm, Weights};
use crate::ops;
use crate::ops::normalize::along;
use crate::runtime::{Stream, Tensor};

#[derive(Clone, Copy)]
pub struct Loader<'a> {
    pub stream: &'a Stream,
    pub weights: &'a Weights,
    pub description: &'a Description,
    /// The type of the products' inputs.
    pub dtype: DType,
}

/// A matrix of outputs by inputs, and its bias.
pub struct Affine {
    pub weight: Tensor,
    pub bias: Option<Tensor>,
}

impl Loader<'_> {
    pub fn tensor(self, name: &str, shape: &[usize], dtype: DType) -> Result<Tensor> {
        self.weights.check_shape(name, shape)?;
        self.weights.tensor(self.stream, name, dtype)
    }

    pub fn bias(self, module: &str, len: usize, dtype: DType) -> Result<Option<Tensor>> {
        let name = &format!("{module}.bias");
        self.weights.shape(name).map(|_| self.tensor(name, &[len], dtype)).transpose()
    }

    /// A vector of the hidden size for each of `rows` ids.
    pub fn table(self, module: &str, rows: usize) -> Result<Embedding> {
        let name = &format!("{module}.weight");
        self.weights.check_shape(name, &[rows, self.description.hidden])?;
        Embedding::load(self.stream, self.weights, name, self.dtype)
    }

    pub fn affine(self, module: &str, [outputs, inputs]: [usize; 2], dtype: DType) -> Result<Affine> {
        let weight = self.tensor(&format!("{module}.weight"), &[outputs, inputs], dtype)?;
        Ok(Affine { weight, bias: self.bias(module, outputs, dtype)? })
    }

    /// One fused projection, such as QKV: from modules with these numbers of outputs, or from one that has them all.
    pub fn joined(self, modules: &[String], outputs: &[usize], inputs: usize, dtype: DType) -> Result<Affine> {
        if let [whole] = modules {
            return self.affine(whole, [outputs.iter().sum(), inputs], dtype);
        }
        let part = |(module, &outputs): (&String, _)| self.affine(module, [outputs, inputs], dtype);
        let parts = modules.iter().zip(outputs).map(part).collect::<Result<Vec<_>>>()?;
        let bias = || {
            let biases = parts.iter().map(|part| part.bias_or_zeros(self.stream)).collect::<Result<Vec<_>>>()?;
            ops::concatenate(self.stream, &Vec::from_iter(&biases), 0)
        };
        Ok(Affine {
            weight: ops::concatenate(self.stream, &Vec::from_iter(parts.iter().map(|part| &part.weight)), 0)?,
            bias: parts.iter().any(|part| part.bias.is_some()).then(bias).transpose()?,
        })
    }

    /// A layer norm or an RMS norm, as the model has, for rows of `len` and `dtype`.
    pub fn norm(self, module: &str, len: usize, dtype: DType) -> Result<Norm> {
        let (weight, epsilon) = (self.tensor(&format!("{module}.weight"), &[len], dtype)?, self.description.epsilon);
        Ok(match self.description.norm {
            NormKind::Layer => {
                let bias = self.bias(module, len, dtype)?.map_or_else(|| self.stream.zeros_of(dtype, [len]), Ok)?;
                Norm::layer(&weight, &bias, epsilon)
            }
            NormKind::Rms => Norm::rms(&weight, epsilon),
            NormKind::RmsFromZero => Norm::rms(&ops::map(self.stream, &weight, |weight| weight + 1.0)?, epsilon),
        })
    }
}

impl Affine {
    pub fn bias_or_zeros(&self, stream: &Stream) -> Result<Tensor> {
        self.bias.clone().map_or_else(|| stream.zeros_of(self.weight.dtype(), &self.weight.shape()[..1]), Ok)
    }

    /// The same change to the weights and the bias, whose first axis is the outputs.
    pub fn change_outputs(self, change: impl Fn(&Tensor) -> Result<Tensor>) -> Result<Self> {
        Ok(Self { weight: change(&self.weight)?, bias: self.bias.as_ref().map(change).transpose()? })
    }

    pub fn linear(self, stream: &Stream, dtype: DType) -> Result<Linear> {
        let Self { weight, bias } = self.change_outputs(|tensor| ops::cast(stream, tensor, dtype))?;
        Linear::new(stream, &weight, bias.as_ref())
    }
}

/// `x` with zeros after each run of `size` along `axis`, up to `padded`.
pub fn pad_runs(stream: &Stream, x: &Tensor, axis: usize, [size, padded]: [usize; 2]) -> Result<Tensor> {
    if size == padded {
        return Ok(x.clone());
    }
    let (mut shape, inner) = (x.shape().to_vec(), x.shape()[axis + 1..].iter().product::<usize>());
    let heads = x.len() / (size * inner);
    let mut wide = stream.zeros_of(x.dtype(), [heads, padded * inner])?;
    stream.copy_into(&x.reshape([heads, size * inner])?, &mut *wide.slice_mut(1, ..size * inner)?)?;
    shape[axis] = shape[axis] / size * padded;
    wide.reshape(shape)
}

/// `x` less its mean along `axis`.
pub fn centred(stream: &Stream, x: &Tensor, axis: isize) -> Result<Tensor> {
    ops::map(stream, (x, &along(stream, ops::mean, x, axis)?), |(x, mean)| x - mean)
}
