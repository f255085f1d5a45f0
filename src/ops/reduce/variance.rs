//! The variance, by the corrected two-pass algorithm.

use super::over::ReducedAxes;
use super::{Op, over_axes};
use crate::error::Result;
use crate::ops::{accumulator, check_float, map, map_in_place};
use crate::runtime::{Stream, Tensor, Untyped, Work};

/// The variance, `sum((x - mean)²) / (n - ddof)`. `ddof` is 0 for a population, as in NumPy, and 1 for a sample, as in
/// PyTorch. `axis` is as for [`sum`](super::sum). Data far from zero loses no precision.
///
/// ```
/// # use warpline::{Engine, ops};
/// # let stream = Engine::builder().build()?.stream()?;
/// let x = stream.upload(&[10_001.0_f32, 10_003.0], [2])?;
/// assert_eq!(stream.download(&ops::var(&stream, &x, None, 0)?).wait()?, [1.0]);
/// # Ok::<(), warpline::Error>(())
/// ```
///
/// # Errors
/// [`Error::Unsupported`](crate::Error::Unsupported) for integers and complex numbers, because the result would have
/// another type.
#[doc(alias = "variance", alias = "std")]
pub fn var<T>(stream: &Stream, x: &Tensor<T>, axis: impl ReducedAxes, ddof: usize) -> Result<Tensor<T>> {
    check_float(stream, "var", x)?;
    let (x, over, wide) = (x.as_untyped(), axis.into_over(), accumulator(x.dtype()));
    let count: usize = over.resolve(x.layout())?.iter().map(|&axis| x.shape()[axis]).product();
    let _operation = stream.operation("var", Work::bytes(x.bytes()));
    let mean = |x: &Tensor| over_axes(stream, "mean", Op::Mean, x, &over.clone().keep(), wide);
    let mut centred = map(stream, (x, &mean(x)?), |(x, mean)| x.cast_to::<Untyped>(wide) - mean)?;
    // This second mean is the rounding error of the first.
    let drift = mean(&centred)?;
    map_in_place(stream, &mut centred, &drift, |x, drift| (x - drift).powi(2))?;
    let squares = over_axes(stream, "sum", Op::Sum, &centred, &over, wide)?;
    map(stream, &squares, |sum| (sum / count.saturating_sub(ddof) as f64).cast_to(x.dtype()))
}
