//! Linear convolution, by direct sums or as a product of spectra.

mod direct;

use std::ops::Range;

use super::sample::{Sample, precision};
use super::{Axes, fft, ifft, irfft, lengths, rfft};
use crate::error::{Error, Result, require};
use crate::ops;
use crate::runtime::layout::broadcast_shapes;
use crate::runtime::{Stream, Tensor, Work};

/// At about this length, direct sums take as long as transforms. The limit is the same on every device, because it
/// decides how far a NaN spreads.
const MAX_DIRECT_TAPS: usize = 256;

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

/// How a convolution is computed, as `scipy.signal.convolve`'s `method` has it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum ConvolveMethod {
    /// `Direct` if the shorter operand has at most 256 points, and otherwise `Fft`, on every device.
    #[default]
    Auto,
    /// By the defining sums, as `numpy.convolve` does. A NaN, an infinity or a huge sample affects only the points
    /// whose sums hold it. The time grows as the product of the lengths.
    Direct,
    /// As a product of spectra. Every point of a row has about the same absolute error, which the row's largest
    /// samples set, and one NaN or infinity spoils the whole row.
    Fft,
}

/// The convolution of `a` and `b` along their last axes. The other axes broadcast.
///
/// It uses [`ConvolveMethod::Auto`], so if both operands have over 256 points, one NaN or infinity spoils its whole
/// row. [`convolve_with`] takes another method.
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
    convolve_with(stream, a, b, overlap, ConvolveMethod::Auto)
}

/// As [`convolve`], by a chosen method.
///
/// ```
/// # use warpline::Engine;
/// use warpline::fft::{self, ConvolveMethod, Overlap};
/// # let stream = Engine::builder().build()?.stream()?;
/// let mut samples = vec![1.0_f32; 2000];
/// samples[1000] = f32::NAN;
/// let (x, filter) = (stream.upload(&samples, [2000])?, stream.upload(&[1.0; 300], [300])?);
/// let sums = fft::convolve_with(&stream, &x, &filter, Overlap::Full, ConvolveMethod::Direct)?;
/// assert_eq!(stream.download(&sums).wait()?.iter().filter(|sum| sum.is_nan()).count(), 300);
/// # Ok::<(), warpline::Error>(())
/// ```
///
/// # Errors
/// [`Error::InvalidInput`] if a last axis is missing or empty, or the other axes do not broadcast.
#[doc(alias = "fftconvolve")]
pub fn convolve_with<T: Sample>(
    stream: &Stream,
    a: &Tensor<T>,
    b: &Tensor<T>,
    overlap: Overlap,
    method: ConvolveMethod,
) -> Result<Tensor<T>> {
    convolution(stream, [a.as_untyped(), b.as_untyped()], overlap, method, false).map(Tensor::cast)
}

/// The cross-correlation of `a` with `b` along their last axes, as `numpy.correlate` has it: the convolution of `a`
/// with the conjugate of `b` reversed. NumPy's default is [`Overlap::Valid`]. Otherwise it is as [`convolve`].
///
/// ```
/// # use warpline::{Engine, fft};
/// # let stream = Engine::builder().build()?.stream()?;
/// let (x, rise) = (stream.upload(&[1.0_f32, 4.0, 2.0], [3])?, stream.upload(&[-1.0, 1.0], [2])?);
/// assert_eq!(stream.download(&fft::correlate(&stream, &x, &rise, fft::Overlap::Valid)?).wait()?, [3.0, -2.0]);
/// # Ok::<(), warpline::Error>(())
/// ```
pub fn correlate<T: Sample>(stream: &Stream, a: &Tensor<T>, b: &Tensor<T>, overlap: Overlap) -> Result<Tensor<T>> {
    let mut reversed = ops::flip(stream, b.as_untyped(), -1)?;
    if b.dtype().is_complex() {
        ops::map_in_place(stream, &mut reversed, (), |z, ()| z.conjugate())?;
    }
    // NumPy swaps a shorter first operand and reverses the result, which moves the middle of an even overlap.
    let leans_late = a.shape().last() < b.shape().last();
    convolution(stream, [a.as_untyped(), &reversed], overlap, ConvolveMethod::Auto, leans_late).map(Tensor::cast)
}

fn convolution(
    stream: &Stream,
    [a, b]: [&Tensor; 2],
    overlap: Overlap,
    method: ConvolveMethod,
    leans_late: bool,
) -> Result<Tensor> {
    precision(stream, a).and(precision(stream, b))?;
    let [m, n] = [a, b].map(|x| x.shape().last().copied().unwrap_or(0));
    require!(a.dtype() == b.dtype() && m > 0 && n > 0, "cannot convolve {a:?} with {b:?}");
    let [a_rows, b_rows] = [a, b].map(|x| &x.shape()[..x.shape().len() - 1]);
    let batch = broadcast_shapes(a_rows, b_rows)
        .ok_or_else(|| Error::InvalidInput(format!("the leading axes of {a:?} and {b:?} do not broadcast together")))?;

    let _operation = stream.operation("convolve", Work::bytes((a.bytes() + b.bytes()).saturating_mul(2)));
    let (short, long) = (m.min(n), m.max(n));
    let (first, count) = match overlap {
        Overlap::Full => (0, m + n - 1),
        Overlap::Same => ((short - usize::from(!leans_late)) / 2, long),
        Overlap::Valid => (short - 1, long - short + 1),
    };
    let kept = first..first + count;
    if method == ConvolveMethod::Direct || method == ConvolveMethod::Auto && short <= MAX_DIRECT_TAPS {
        let (signal, filter) = if m >= n { (a, b) } else { (b, a) };
        direct::convolve(stream, signal, filter, &batch, kept)
    } else {
        by_spectra(stream, a, b, m + n - 1, kept)
    }
}

/// The `kept` points of a full convolution of `len`.
fn by_spectra(stream: &Stream, a: &Tensor, b: &Tensor, len: usize, kept: Range<usize>) -> Result<Tensor> {
    // The circular convolution may be shorter than `len`, as long as it holds the kept points, and its wrap-around
    // lands on dropped ones.
    let axes = || Axes::from(-1).lengths([lengths::padded((len - kept.start).max(kept.end))]);
    let is_complex = a.dtype().is_complex();
    let spectrum = |x: &Tensor| if is_complex { fft(stream, x, axes()) } else { rfft(stream, x, axes()) };
    let product: Tensor = ops::map(stream, (&spectrum(a)?, &spectrum(b)?), |(a, b)| a * b)?;
    let whole = if is_complex { ifft(stream, &product, axes()) } else { irfft(stream, &product, axes()) }?;
    stream.copy(&whole.slice(-1, kept)?)
}
