//! The epilogue as the kernels take it: what is done to a product's sums before they are rounded.
//! `cuda/ops/matmul/include/epilogue.cuh` describes it.

use crate::build::abi::DType;
use crate::error::Result;
use crate::ops::{Activation, map};
use crate::runtime::{Stream, Tensor};

/// `activation(sum * row_scale * column_scale + bias) + residual`. All the tensors are contiguous.
#[derive(Clone, Copy, Default)]
pub struct Terms<'a> {
    /// For each row of A and of B, which are then one batch.
    pub row_scales: Option<&'a Tensor<f32>>,
    pub column_scales: Option<&'a Tensor<f32>>,
    /// It has the result's type. With a norm it holds pairs: a column's bias, and the residual's scale.
    pub bias: Option<&'a Tensor>,
    pub activation: Option<Activation>,
    /// Whether the activation is a gate that [an epilogue can apply](super::gate::is_in_epilogues). It has no residual.
    pub has_gate: bool,
    /// Of the result's type and shape.
    pub residual: Option<&'a Tensor>,
    pub norm: Option<Norm<'a>>,
}

/// A deferred norm: of the residual if there is one, and else of A. The only activation with it is GELU, or a gate.
#[derive(Clone, Copy)]
pub struct Norm<'a> {
    /// The rows' sums and sums of squares, from the product that made them. With `None` the rows are not normalised.
    pub moments: Option<&'a Tensor<f32>>,
    pub epsilon: f32,
    pub is_rms: bool,
}

/// The epilogues that a layer's kernels are compiled for, as `include/linear.cuh` numbers them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    Project,
    Expand,
    Close,
    Gate,
}

impl Norm<'_> {
    /// A plane of moments has a multiple of this many rows.
    pub(super) const ROWS: usize = 256;
}

impl Terms<'_> {
    pub fn is_empty(&self) -> bool {
        let has_scales = self.row_scales.is_some() || self.column_scales.is_some();
        !has_scales && self.bias.is_none() && self.activation.is_none() && self.residual.is_none()
    }

    /// The kind that has these terms, for operands and a result of these types.
    pub(super) fn kind(&self, operands: DType, result: DType) -> Option<Kind> {
        let kind = match (self.activation, self.residual) {
            _ if self.has_gate => Kind::Gate,
            (None, None) => Kind::Project,
            (None, Some(_)) => Kind::Close,
            (Some(_), _) if self.norm.is_some() => Kind::Expand,
            (Some(_), _) => return None,
        };
        (result.size() == 2 && self.row_scales.is_some() == operands.is_quantized()).then_some(kind)
    }

    /// Whether the product writes its result's moments.
    pub(super) fn closes(&self) -> bool {
        self.norm.is_some() && self.residual.is_some()
    }

    /// As the kernels number them. An encoder's GELU need be only as exact as a half.
    pub(super) fn activation_code(&self) -> u32 {
        const QUICK_GELU: u32 = 7;
        let is_quick = self.norm.is_some() && !self.has_gate;
        self.activation.map_or(0, |activation| if is_quick { QUICK_GELU } else { activation.code() })
    }

    /// Finishes `sums` with a map, for the kernels that have no epilogue. There is no norm or gate.
    pub(super) fn apply(&self, stream: &Stream, sums: &Tensor, dtype: DType) -> Result<Tensor> {
        let column = self.row_scales.map(|scales| scales.as_untyped().reshape([scales.len(), 1])).transpose()?;
        let inputs = [column.as_ref(), self.column_scales.map(Tensor::as_untyped), self.bias, self.residual];
        let [a, b, c, d] = inputs.map(|input| input.unwrap_or(sums));
        map(stream, (sums, a, b, c, d), |(sum, row_scale, column_scale, bias, residual)| {
            let mut value = self.row_scales.map_or(sum, |_| sum * row_scale);
            value = self.column_scales.map_or(value, |_| value * column_scale);
            value = self.bias.map_or(value, |_| value + bias.cast_to(sum.dtype));
            value = self.activation.map_or(value, |activation| activation.of(value));
            self.residual.map_or(value, |_| value + residual.cast_to(sum.dtype)).cast_to(dtype)
        })
    }
}
