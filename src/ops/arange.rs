//! Evenly spaced numbers.

use super::map::generate;
use crate::build::abi::DType;
use crate::error::{Result, require};
use crate::expr;
use crate::runtime::{Element, Stream, Tensor, Untyped};

/// The numbers from `start`, every `step`, up to but without `stop`. The step may be negative.
///
/// ```
/// # use warpline::{Engine, ops};
/// # let stream = Engine::builder().build()?.stream()?;
/// assert_eq!(stream.download(&ops::arange::<u8>(&stream, 5, 0, -2)?).wait()?, [5, 3, 1]);
/// assert_eq!(stream.download(&ops::arange::<f32>(&stream, 0, 1, 0.25)?).wait()?, [0.0, 0.25, 0.5, 0.75]);
/// # Ok::<(), warpline::Error>(())
/// ```
///
/// # Errors
/// [`Error::InvalidInput`](crate::Error::InvalidInput) if the step is zero, an argument is not finite, there are over
/// 2³² numbers, or `T` is an integer type that cannot hold one of them.
pub fn arange<T: Element>(
    stream: &Stream,
    start: impl Into<f64>,
    stop: impl Into<f64>,
    step: impl Into<f64>,
) -> Result<Tensor<T>> {
    let (start, stop, step, dtype) = (start.into(), stop.into(), step.into(), T::DTYPE);
    let len = ((stop - start) / step).ceil().max(0.0);
    let is_finite = [start, stop, step].iter().all(|number| number.is_finite());
    require!(is_finite && step != 0.0 && len <= 2.0_f64.powi(32), "cannot count from {start} to {stop} by {step}");
    if len == 0.0 {
        return stream.empty([0]);
    }
    let last = start + (len - 1.0) * step;
    let holds = |number: f64| dtype.range().is_none_or(|range| range.contains(&(number as i128)));
    require!(holds(start) && holds(last), "{dtype} cannot hold the numbers from {start} to {last}");
    let wide = if dtype.size() < 4 && dtype.is_integer() { DType::I32 } else { super::accumulator(dtype) };
    generate(stream, &[len as usize], || {
        let distance = expr::index(0).cast_to::<Untyped>(wide) * step.abs();
        (if step < 0.0 { -distance } else { distance } + start).cast()
    })
}
