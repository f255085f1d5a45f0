//! What is done to a product's sums before they are rounded.

use crate::error::{Result, require};
use crate::ops::{Activation, check_float, map_in_place};
use crate::runtime::{Stream, Tensor, Untyped};

/// The options of [`matmul_fused`](crate::ops::matmul_fused).
#[derive(Debug)]
#[must_use]
pub struct Epilogue<'a, T = Untyped> {
    pub(super) bias: Option<&'a Tensor<T>>,
    pub(super) activation: Option<Activation>,
    pub(super) residual: Option<&'a Tensor<T>>,
}

impl<T> Default for Epilogue<'_, T> {
    fn default() -> Self {
        Self { bias: None, activation: None, residual: None }
    }
}

impl<T> Clone for Epilogue<'_, T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Epilogue<'_, T> {}

impl<'a, T> Epilogue<'a, T> {
    /// One that does nothing.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a vector, with an element for each column of the result.
    pub fn bias(self, bias: &'a Tensor<T>) -> Self {
        Self { bias: Some(bias), ..self }
    }

    /// Applies a function after the bias.
    pub fn activation(self, activation: Activation) -> Self {
        Self { activation: Some(activation), ..self }
    }

    /// Adds, last, a tensor that broadcasts to the result.
    pub fn residual(self, residual: &'a Tensor<T>) -> Self {
        Self { residual: Some(residual), ..self }
    }

    pub(super) fn untyped(self) -> Epilogue<'a> {
        let [bias, residual] = [self.bias, self.residual].map(|tensor| tensor.map(Tensor::as_untyped));
        Epilogue { bias, activation: self.activation, residual }
    }
}

impl Epilogue<'_> {
    pub(super) fn check(&self, stream: &Stream, a: &Tensor, shape: &[usize], columns: usize) -> Result<()> {
        for tensor in self.bias.into_iter().chain(self.residual) {
            stream.check_usable(&tensor.core)?;
            require!(tensor.dtype() == a.dtype(), "cannot add {} to a product of {}", tensor.dtype(), a.dtype());
        }
        if let Some(bias) = self.bias {
            require!(bias.shape() == [columns], "the bias has shape {:?}, not [{columns}]", bias.shape());
        }
        self.residual.map_or(Ok(()), |residual| residual.broadcast(shape).map(drop))?;
        self.activation.map_or(Ok(()), |_| check_float(stream, "an activation", a))
    }

    pub(super) fn is_empty(&self) -> bool {
        self.bias.is_none() && self.activation.is_none() && self.residual.is_none()
    }

    /// Whether its tensors can be read in whole chunks of 16 bytes.
    pub(super) fn has_aligned_rows(&self, columns: usize) -> bool {
        self.bias.iter().chain(&self.residual).all(|tensor| tensor.has_aligned_rows() && columns.is_multiple_of(8))
    }

    /// As the kernels number them.
    pub(super) fn activation_code(&self) -> u32 {
        self.activation.map_or(0, |activation| activation as u32 + 1)
    }

    /// Finishes `sums`, of the accumulator's type, into `c` with a map.
    pub(super) fn apply(&self, stream: &Stream, sums: &Tensor, c: &mut Tensor) -> Result<()> {
        let inputs = (sums, self.bias.unwrap_or(sums), self.residual.unwrap_or(sums));
        map_in_place(stream, c, inputs, |c, (sum, bias, residual)| {
            let biased = self.bias.map_or(sum, |_| sum + bias.cast_to(sum.dtype));
            let activated = self.activation.map_or(biased, |activation| activation.of(biased));
            self.residual.map_or(activated, |_| activated + residual.cast_to(sum.dtype)).cast_to(c.dtype)
        })
    }
}
