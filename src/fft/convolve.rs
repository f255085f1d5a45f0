//! Linear convolution, as a product of spectra.

use super::sample::{Sample, precision};
use super::{Axes, fft, ifft, irfft, lengths, rfft};
use crate::error::{Result, require};
use crate::ops;
use crate::runtime::{Stream, Tensor, Work};

/// How much of a convolution of lengths `m` and `n` to keep, as `numpy.convolve`'s `mode` has it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Overlap {
    /// All `m + n - 1` points.
    #[default]
    Full,
    /// The middle `max(m, n)`.
    Same,
    /// The `|m - n| + 1` at which one lies wholly within the other.
    Valid,
}

/// The convolution of `a` and `b` along their last axes. The other axes broadcast.
///
/// ```
/// # use warpline::{Engine, fft};
/// # let stream = Engine::builder().build()?.stream()?;
/// let (x, filter) = (stream.upload(&[1.0_f32, 2.0, 3.0], [3])?, stream.upload(&[0.5, 0.5], [2])?);
/// let means = fft::convolve(&stream, &x, &filter, fft::Overlap::Valid)?;
/// assert_eq!(stream.download(&means).wait()?, [1.5, 2.5]);
/// # Ok::<(), warpline::Error>(())
/// ```
pub fn convolve<T: Sample>(stream: &Stream, a: &Tensor<T>, b: &Tensor<T>, overlap: Overlap) -> Result<Tensor<T>> {
    precision(stream, a)?;
    let [m, n] = [a, b].map(|x| x.shape().last().copied().unwrap_or(0));
    require!(a.dtype() == b.dtype() && m > 0 && n > 0, "cannot convolve {a:?} with {b:?}");
    let _operation = stream.operation("convolve", Work::bytes(2 * (a.bytes() + b.bytes())));
    let (short, long) = (m.min(n), m.max(n));
    let (first, count) = match overlap {
        Overlap::Full => (0, m + n - 1),
        Overlap::Same => ((short - 1) / 2, long),
        Overlap::Valid => (short - 1, long - short + 1),
    };
    // What wraps round the end may land on the points that are dropped.
    let axes = || Axes::from(-1).lengths([lengths::padded(m + n - 1 - first)]);
    let is_complex = a.dtype().is_complex();
    let spectrum = |x: &Tensor| if is_complex { fft(stream, x, axes()) } else { rfft(stream, x, axes()) };
    let product: Tensor = ops::map(stream, (&spectrum(a.as_untyped())?, &spectrum(b.as_untyped())?), |(a, b)| a * b)?;
    let whole = if is_complex { ifft(stream, &product, axes()) } else { irfft(stream, &product, axes()) }?;
    stream.copy(&whole.slice(-1, first..first + count)?).map(Tensor::cast)
}
