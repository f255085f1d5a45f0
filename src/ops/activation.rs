//! Activation functions and their gradients.

use super::{check_alike, map};
use crate::error::Result;
use crate::expr::Expr;
use crate::runtime::{Stream, Tensor};

/// An activation function. Each is also a method of [`Expr`], to fuse with other work.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Activation {
    /// `max(x, 0)`.
    Relu,
    /// `1 / (1 + exp(-x))`.
    Sigmoid,
    /// The hyperbolic tangent.
    Tanh,
    /// `x` times the normal distribution function of `x`.
    Gelu,
}

impl Activation {
    pub(super) fn of<T>(self, x: Expr<T>) -> Expr<T> {
        match self {
            Self::Relu => x.relu(),
            Self::Sigmoid => x.sigmoid(),
            Self::Tanh => x.tanh(),
            Self::Gelu => x.gelu(),
        }
    }
}

/// The function of each element.
///
/// ```
/// # use warpline::*;
/// # let stream = Engine::builder().build()?.stream()?;
/// let x = stream.upload(&[-1.0_f32, 2.0], [2])?;
/// assert_eq!(stream.download(&ops::activate(&stream, ops::Activation::Relu, &x)?).wait()?, [0.0, 2.0]);
/// # Ok::<(), Error>(())
/// ```
pub fn activate<T>(stream: &Stream, activation: Activation, x: &Tensor<T>) -> Result<Tensor<T>> {
    map(stream, x, |x| activation.of(x))
}

/// The gradient with respect to the function's input `x`, given `dy`, that with respect to its output.
pub fn activation_grad<T>(stream: &Stream, activation: Activation, x: &Tensor<T>, dy: &Tensor<T>) -> Result<Tensor<T>> {
    check_alike("activation_grad", x, dy)?;
    // As a product of two sigmoids, which keeps its precision where the function saturates.
    let logistic_slope = |x: Expr<T>| x.sigmoid() * (-x).sigmoid();
    map(stream, (x, dy), |(x, dy)| match activation {
        Activation::Relu => x.gt(0).select(dy, 0),
        Activation::Sigmoid => dy * logistic_slope(x),
        Activation::Tanh => dy * logistic_slope(x * 2) * 4,
        Activation::Gelu => dy * x.gelu_slope(),
    })
}
