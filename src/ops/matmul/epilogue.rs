//! The epilogue of a fused product: a bias, an activation and a residual.

use super::Terms;
use crate::build::abi::DType;
use crate::error::{Error, Result, require};
use crate::ops::Activation;
use crate::runtime::{Stream, Tensor, Untyped};

/// What [`matmul_fused`](crate::ops::matmul_fused) does to its sums before it stores them:
/// `activation(sum + bias) + residual`.
#[derive(Debug)]
#[must_use]
pub struct Epilogue<'a, T = Untyped> {
    pub(super) bias: Option<&'a Tensor<T>>,
    pub(super) activation: Option<Activation>,
    pub(super) residual: Option<&'a Tensor<T>>,
    pub(super) has_gate: bool,
}

impl<T> Default for Epilogue<'_, T> {
    fn default() -> Self {
        Self { bias: None, activation: None, residual: None, has_gate: false }
    }
}

impl<T> Clone for Epilogue<'_, T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Epilogue<'_, T> {}

impl<'a, T> Epilogue<'a, T> {
    /// An epilogue that leaves the sums as they are.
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
        Epilogue { bias, activation: self.activation, residual, has_gate: self.has_gate }
    }
}

impl Epilogue<'_> {
    /// Replaces the activation and the residual by a gate, which must be one that [an epilogue can
    /// apply](super::gate::is_in_epilogues).
    #[cfg_attr(not(feature = "nn"), allow(dead_code))]
    pub(crate) fn gate(self, activation: Activation) -> Self {
        Self { activation: Some(activation), has_gate: true, residual: None, ..self }
    }

    /// The result's columns, if the product has `n`. A gate halves them.
    pub(super) fn outputs(&self, n: usize) -> usize {
        n >> u32::from(self.has_gate)
    }

    pub(super) fn check(&self, stream: &Stream, dtype: DType, shape: &[usize], columns: usize) -> Result<()> {
        for tensor in self.bias.into_iter().chain(self.residual) {
            stream.check_usable(&tensor.core)?;
            require!(tensor.dtype() == dtype, "cannot add {} to a product of {dtype}", tensor.dtype());
        }
        if let Some(bias) = self.bias {
            require!(bias.shape() == [columns], "the bias has shape {:?}, not [{columns}]", bias.shape());
        }
        self.residual.map_or(Ok(()), |residual| residual.broadcast(shape).map(drop))?;
        match self.activation {
            Some(_) if !dtype.is_float() => Err(Error::Unsupported(format!("an activation of {dtype}"))),
            _ => Ok(()),
        }
    }

    /// Calls `body` with the epilogue as contiguous [`Terms`], for a result of `shape` that the kernels see as `dense`.
    pub(super) fn with_terms(
        &self,
        stream: &Stream,
        shape: &[usize],
        dense: [usize; 3],
        body: impl FnOnce(Terms<'_>) -> Result<Tensor>,
    ) -> Result<Tensor> {
        let bias = self.bias.map(|bias| stream.contiguous(bias)).transpose()?;
        let residual = self.residual.map(|it| stream.contiguous(&it.broadcast(shape)?)?.reshape(dense)).transpose()?;
        let (activation, has_gate) = (self.activation, self.has_gate);
        body(Terms { bias: bias.as_ref(), activation, has_gate, residual: residual.as_ref(), ..Terms::default() })
    }
}
