//! Activation functions and their gradients.

use std::f64::consts::{FRAC_2_SQRT_PI, SQRT_2};

use super::{check_alike, map};
use crate::error::Result;
use crate::expr::Expr;
use crate::runtime::{Stream, Tensor};

/// An activation function. Most are also methods of [`Expr`], to fuse with other work.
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
    /// GELU's approximation by `tanh`, which is up to 5e-4 from it.
    #[doc(alias = "gelu_new", alias = "gelu_pytorch_tanh")]
    GeluTanh,
    /// `x sigmoid(x)`.
    #[doc(alias = "swish")]
    Silu,
}

/// `(1 + tanh u) / 2` is `sigmoid(2u)`, where `2u = SLOPE (x + CUBIC x^3)`.
const SLOPE: f64 = SQRT_2 * FRAC_2_SQRT_PI;
const CUBIC: f64 = 0.044715;

fn twice_u<T>(x: Expr<T>) -> Expr<T> {
    (x * x * CUBIC + 1.0) * x * SLOPE
}

impl Activation {
    /// The number by which the matmul kernels know this function. They take 0 for no activation.
    pub(crate) fn code(self) -> u32 {
        self as u32 + 1
    }

    pub(crate) fn of<T>(self, x: Expr<T>) -> Expr<T> {
        match self {
            Self::Relu => x.relu(),
            Self::Sigmoid => x.sigmoid(),
            Self::Tanh => x.tanh(),
            Self::Gelu => x.gelu(),
            Self::GeluTanh => x * twice_u(x).sigmoid(),
            Self::Silu => x.silu(),
        }
    }
}

/// Applies an activation function to each element.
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

/// The backward pass of [`activate`]: `dy * f'(x)`, where `dy` is the gradient at the output.
///
/// ```
/// # use warpline::*;
/// # let stream = Engine::builder().build()?.stream()?;
/// let (x, dy) = (stream.upload(&[-1.0_f32, 2.0], [2])?, stream.upload(&[5.0_f32, 7.0], [2])?);
/// let dx = ops::activation_grad(&stream, ops::Activation::Relu, &x, &dy)?;
/// assert_eq!(stream.download(&dx).wait()?, [0.0, 7.0]);
/// # Ok::<(), warpline::Error>(())
/// ```
pub fn activation_grad<T>(stream: &Stream, activation: Activation, x: &Tensor<T>, dy: &Tensor<T>) -> Result<Tensor<T>> {
    check_alike("activation_grad", x, dy)?;
    // The slope is written as a product of two sigmoids, which keeps its precision where the function saturates.
    let logistic_slope = |x: Expr<T>| x.sigmoid() * (-x).sigmoid();
    map(stream, (x, dy), |(x, dy)| match activation {
        Activation::Relu => x.gt(0).select(dy, 0),
        Activation::Sigmoid => dy * logistic_slope(x),
        Activation::Tanh => dy * logistic_slope(x * 2) * 4,
        Activation::Gelu => dy * x.gelu_slope(),
        Activation::GeluTanh => {
            // Far from zero the second term vanishes, and its factors would overflow.
            let near = x.clip(-32, 32);
            dy * (twice_u(x).sigmoid()
                + near * logistic_slope(twice_u(x)) * (near * near * (3.0 * CUBIC) + 1.0) * SLOPE)
        }
        Activation::Silu => dy * (x.sigmoid() + x * logistic_slope(x)),
    })
}
