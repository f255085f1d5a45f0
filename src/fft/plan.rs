//! Dense transforms over one or more axes.

use std::marker::PhantomData;

use super::axes::{Axes, Norm};
use super::line::{Kind, Line};
use super::sample::{Sample, precision};
use crate::build::abi::DType;
use crate::error::{Result, require};
use crate::ops;
use crate::runtime::layout::Dims;
use crate::runtime::{Stream, Tensor, Work};

/// The spectrum of a real or complex signal, `X[k] = sum(x[j] exp(-2 pi i j k / n))`: `numpy.fft.fft`, `fft2` and
/// `fftn`.
///
/// ```
/// # use warpline::*;
/// # let stream = Engine::builder().build()?.stream()?;
/// let spectrum = fft::fft(&stream, &stream.upload(&[3.0_f32, 1.0], [2])?, -1)?;
/// assert_eq!(stream.download(&spectrum).wait()?, [4.0_f32, 2.0].map(Complex::from));
/// let signal = fft::ifft(&stream, &spectrum, -1)?;
/// assert_eq!(stream.download(&signal).wait()?, [3.0_f32, 1.0].map(Complex::from));
/// # Ok::<(), warpline::Error>(())
/// ```
///
/// # Errors
/// [`Error::InvalidInput`](crate::Error::InvalidInput) if an axis is missing or repeats, or a length is 0.
/// [`Error::Unsupported`](crate::Error::Unsupported) for over 2³⁰ points along an axis, or over 2²⁹ with a prime factor
/// over 31.
#[doc(alias = "fft2", alias = "fftn")]
pub fn fft<T: Sample>(stream: &Stream, x: &Tensor<T>, axes: impl Into<Axes>) -> Result<Tensor<T::Complex>> {
    Plan::new(stream, Kind::Forward, x, &axes.into())?.run(stream, x)
}

/// The signal of a spectrum: `numpy.fft.ifft`, `ifft2` and `ifftn`.
#[doc(alias = "ifft2", alias = "ifftn")]
pub fn ifft<T: Sample>(stream: &Stream, x: &Tensor<T>, axes: impl Into<Axes>) -> Result<Tensor<T::Complex>> {
    Plan::new(stream, Kind::Inverse, x, &axes.into())?.run(stream, x)
}

/// The first `n / 2 + 1` points of a real signal's spectrum: `numpy.fft.rfft`, `rfft2` and `rfftn`.
#[doc(alias = "rfft2", alias = "rfftn")]
pub fn rfft<T: Sample<Real = T>>(stream: &Stream, x: &Tensor<T>, axes: impl Into<Axes>) -> Result<Tensor<T::Complex>> {
    Plan::new(stream, Kind::RealForward, x, &axes.into())?.run(stream, x)
}

/// The inverse of [`rfft`]. From `m` points it gives `2 (m - 1)`, so an odd length needs [`Axes::lengths`].
#[doc(alias = "irfft2", alias = "irfftn")]
pub fn irfft<T: Sample>(stream: &Stream, x: &Tensor<T>, axes: impl Into<Axes>) -> Result<Tensor<T::Real>> {
    Plan::new(stream, Kind::RealInverse, x, &axes.into())?.run(stream, x)
}

/// A transform from `I` to `O`, made ahead, for any stream or graph of one engine.
///
/// A constructor takes the arguments of the function of its name, and runs once on that tensor so that
/// its kernels are compiled. The plan then takes any tensor with the same lengths along the transform's axes.
///
/// ```
/// # use warpline::*;
/// # let stream = Engine::builder().build()?.stream()?;
/// let plan = fft::Plan::rfft(&stream, &stream.zeros::<f32>([1, 8])?, -1)?;
/// assert_eq!(plan.run(&stream, &stream.zeros::<f32>([3, 8])?)?.shape(), [3, 5]);
/// # Ok::<(), warpline::Error>(())
/// ```
#[derive(Debug)]
pub struct Plan<I, O> {
    kind: Kind,
    dtype: DType,
    shape: Dims,
    /// In the order in which they run.
    lines: Vec<(usize, Line)>,
    types: PhantomData<fn(I) -> O>,
}

impl<T: Sample> Plan<T, T::Complex> {
    /// A plan for [`fft`].
    pub fn fft(stream: &Stream, like: &Tensor<T>, axes: impl Into<Axes>) -> Result<Self> {
        Self::warm(stream, Kind::Forward, like, &axes.into())
    }

    /// A plan for [`ifft`].
    pub fn ifft(stream: &Stream, like: &Tensor<T>, axes: impl Into<Axes>) -> Result<Self> {
        Self::warm(stream, Kind::Inverse, like, &axes.into())
    }

    /// A plan for [`rfft`].
    pub fn rfft(stream: &Stream, like: &Tensor<T>, axes: impl Into<Axes>) -> Result<Self>
    where
        T: Sample<Real = T>,
    {
        Self::warm(stream, Kind::RealForward, like, &axes.into())
    }
}

impl<T: Sample> Plan<T, T::Real> {
    /// A plan for [`irfft`].
    pub fn irfft(stream: &Stream, like: &Tensor<T>, axes: impl Into<Axes>) -> Result<Self> {
        Self::warm(stream, Kind::RealInverse, like, &axes.into())
    }
}

impl<I, O> Plan<I, O> {
    fn warm(stream: &Stream, kind: Kind, like: &Tensor<I>, options: &Axes) -> Result<Self> {
        Self::new(stream, kind, like, options).and_then(|plan| plan.run(stream, like).map(|_| plan))
    }

    fn new(stream: &Stream, kind: Kind, x: &Tensor<I>, options: &Axes) -> Result<Self> {
        let (real, axes) = (precision(stream, x)?, options.resolve(x.layout())?);
        require!(kind != Kind::RealForward || !x.dtype().is_complex(), "rfft needs a real signal, not {x:?}");
        let last = axes.len() - 1;
        let mut lengths: Dims = axes.iter().map(|&axis| x.shape()[axis]).collect();
        if kind == Kind::RealInverse {
            lengths[last] = 2 * lengths[last].saturating_sub(1);
        }
        let lengths = options.lengths.clone().unwrap_or(lengths);
        let line = |i: usize| {
            let scale = match (options.norm, kind.is_inverse()) {
                (Norm::Ortho, _) => (lengths[i] as f64).sqrt().recip(),
                (Norm::Backward, true) | (Norm::Forward, false) => (lengths[i] as f64).recip(),
                _ => 1.0,
            };
            let complex = if kind.is_inverse() { Kind::Inverse } else { Kind::Forward };
            let new = if axes[i] + 1 == x.shape().len() { Line::for_rows } else { Line::new };
            Ok((axes[i], new(stream, real, if i == last { kind } else { complex }, lengths[i], scale)?))
        };
        let mut lines = (0..=last).map(line).collect::<Result<Vec<_>>>()?;
        if kind != Kind::RealInverse {
            lines.reverse();
        }
        Ok(Self { kind, dtype: x.dtype(), shape: Dims::from_slice(x.shape()), lines, types: PhantomData })
    }

    /// Enqueues the transform of `x`.
    ///
    /// # Errors
    /// [`Error::InvalidInput`](crate::Error::InvalidInput) if `x` differs from the planned tensor in its type, its
    /// number of axes, or its length along an axis of the transform.
    pub fn run(&self, stream: &Stream, x: &Tensor<I>) -> Result<Tensor<O>> {
        precision(stream, x)?;
        let has_length = |&(axis, _): &(usize, Line)| x.shape()[axis] == self.shape[axis];
        let fits = x.dtype() == self.dtype && x.shape().len() == self.shape.len() && self.lines.iter().all(has_length);
        require!(fits, "a plan for {} of shape {:?} cannot take {x:?}", self.dtype, self.shape);
        let name = ["fft", "ifft", "rfft", "irfft"][self.kind as usize];
        let _operation = stream.operation(name, Work::bytes(2 * x.bytes()));
        let mut y = x.as_untyped().clone();
        if self.kind == Kind::RealInverse && !y.dtype().is_complex() {
            y = ops::map(stream, &y, |x| x.cast_to(self.dtype.complex()))?;
        }
        self.lines.iter().try_fold(y, |y, (axis, line)| line.run(stream, &y, *axis, None)).map(Tensor::cast)
    }
}
