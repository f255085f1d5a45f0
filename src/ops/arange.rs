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
/// [`Error::InvalidInput`](crate::Error::InvalidInput) if the step is zero, an argument is not finite or is an integer
/// past ±2⁵³, there are over 2³² numbers, or `T` is an integer type that cannot hold one of them.
pub fn arange<T: Element>(
    stream: &Stream,
    start: impl Number,
    stop: impl Number,
    step: impl Number,
) -> Result<Tensor<T>> {
    let (start, stop, step, dtype) = (start.exact()?, stop.exact()?, step.exact()?, T::DTYPE);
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

/// A bound or a step of [`arange`]: `f32`, `f64`, or an integer of up to 64 bits. Sealed.
pub trait Number: sealed::Exact {}

mod sealed {
    pub trait Exact {
        fn exact(self) -> crate::Result<f64>;
    }
}

macro_rules! numbers {
    ($($float:ty)*; $($integer:ty)*) => {
        $(impl Number for $float {}
        impl sealed::Exact for $float {
            fn exact(self) -> Result<f64> {
                Ok(self.into())
            }
        })*
        $(impl Number for $integer {}
        impl sealed::Exact for $integer {
            fn exact(self) -> Result<f64> {
                require!((self as i128).abs() <= 1 << 53, "arange takes integers within ±2^53, not {self}");
                Ok(self as f64)
            }
        })*
    };
}

numbers!(f32 f64; i8 i16 i32 i64 isize u8 u16 u32 u64 usize);
