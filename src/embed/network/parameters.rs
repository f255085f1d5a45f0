//! Weights on the device, in the model's type.

use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};

use crate::build::abi::DType;
use crate::embed::model::Weights;
use crate::error::Result;
use crate::ops::{self, Epilogue};
use crate::runtime::{Element, Stream, Tensor};

#[derive(Clone, Copy)]
pub struct Loader<'a> {
    pub stream: &'a Stream,
    pub weights: &'a Weights,
    pub dtype: DType,
}

/// A matrix of outputs by inputs, or a layer norm's scales, and then a bias.
pub struct Affine {
    pub weight: Tensor,
    pub bias: Tensor,
}

impl Loader<'_> {
    pub fn upload(self, values: &[f32], shape: &[usize]) -> Result<Tensor> {
        match self.dtype {
            DType::F16 => self.upload_halves::<f16>(values, shape),
            DType::BF16 => self.upload_halves::<bf16>(values, shape),
            _ => self.stream.upload(values, shape).map(Tensor::into_untyped),
        }
    }

    fn upload_halves<T: Element>(self, values: &[f32], shape: &[usize]) -> Result<Tensor>
    where
        [T]: HalfFloatSliceExt,
    {
        let mut halves = vec![T::zeroed(); values.len()];
        halves.convert_from_f32_slice(values);
        self.stream.upload(&halves, shape).map(Tensor::into_untyped)
    }

    pub fn tensor(self, name: &str, shape: &[usize]) -> Result<Tensor> {
        self.upload(&self.weights.get(name, shape)?, shape)
    }

    pub fn affine(self, name: &str, shape: &[usize]) -> Result<Affine> {
        Ok(Affine {
            weight: self.tensor(&format!("{name}.weight"), shape)?,
            bias: self.tensor(&format!("{name}.bias"), &shape[..1])?,
        })
    }
}

impl Affine {
    pub fn multiply<'a>(&'a self, stream: &Stream, x: &Tensor, epilogue: Epilogue<'a>) -> Result<Tensor> {
        ops::matmul_fused(stream, x, &self.weight.t(), epilogue.bias(&self.bias))
    }
}

/// The elements in 16 bytes.
pub fn packet_width(dtype: DType) -> usize {
    16 / dtype.size()
}
