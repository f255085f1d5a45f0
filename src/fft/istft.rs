//! The inverse short-time Fourier transform (ISTFT), by weighted overlap-add.

use super::sample::{Sample, precision};
use super::{Axes, irfft};
use crate::error::{Result, require};
use crate::ops;
use crate::runtime::layout::Dims;
use crate::runtime::{Stream, Tensor, Work};

/// As in SciPy, a sample is not normalised where the sum of the squared windows is no more than this.
const LEAST_WEIGHT: f64 = 1e-10;

/// The real signal whose [`stft`](super::stft) is nearest to `spectra`, which end in `[frames, bins]`. It has
/// `(frames - 1) * hop + window.len()` samples.
///
/// A sample that no window reaches, such as the first under Hann's, cannot be recovered. [`istft_centered`] avoids
/// that.
///
/// ```
/// # use warpline::*;
/// # let stream = Engine::builder().build()?.stream()?;
/// let (x, window) = (stream.upload(&[1.0_f32, 2.0, 3.0, 4.0, 5.0, 6.0], [6])?, ops::full(&stream, [4], 1.0_f32)?);
/// let spectra = fft::stft(&stream, &x, &window, 2)?;
/// let again = stream.download(&fft::istft(&stream, &spectra, &window, 2)?).wait()?;
/// assert!(again.len() == 6 && (again[2] - 3.0).abs() < 1e-5);
/// # Ok::<(), warpline::Error>(())
/// ```
///
/// # Errors
/// [`Error::InvalidInput`](crate::Error::InvalidInput) unless `spectra` are complex, with at least one frame of
/// `window.len() / 2 + 1` bins, and `hop` is from 1 to the window's length.
pub fn istft<T: Sample>(
    stream: &Stream,
    spectra: &Tensor<T>,
    window: &Tensor<T::Real>,
    hop: usize,
) -> Result<Tensor<T::Real>> {
    let (real, size, window) = (precision(stream, spectra)?, window.len(), window.as_untyped());
    require!(window.dtype() == real && window.shape().len() == 1, "{window:?} cannot be a window on {spectra:?}");
    let is_whole = matches!(spectra.shape(), &[.., frames, bins] if frames > 0 && bins == size / 2 + 1);
    require!(is_whole && spectra.dtype().is_complex(), "{spectra:?} are not the frames of a window of {size}");
    require!((1..=size).contains(&hop), "frames of {size} need a hop from 1 to {size}, not {hop}");
    let _operation = stream.operation("istft", Work::bytes(2 * spectra.bytes()));

    let frames = irfft(stream, spectra.as_untyped(), Axes::from(-1).lengths([size]))?;
    let sums = overlap_add(stream, &frames, window, hop)?;
    let count = frames.shape()[frames.shape().len() - 2];
    let weights = overlap_add(stream, &window.broadcast([count, size])?, window, hop)?;
    let signal: Tensor =
        ops::map(stream, (&sums, &weights), |(sum, weight)| weight.gt(LEAST_WEIGHT).select(sum / weight, sum))?;
    Ok(signal.cast())
}

/// The inverse of [`stft_centered`](super::stft_centered), for a signal of `len` samples.
///
/// ```
/// # use warpline::{Engine, fft, ops::{self, PadMode}};
/// # let stream = Engine::builder().build()?.stream()?;
/// let (audio, window) = (ops::uniform::<f32>(&stream, [1000], 1)?, fft::Window::Hann.periodic(&stream, 64)?);
/// let spectra = fft::stft_centered(&stream, &audio, &window, 16, PadMode::Reflect)?;
/// let again = fft::istft_centered(&stream, &spectra, &window, 16, 1000)?;
/// let errors = ops::map(&stream, (&audio, &again), |(a, b)| (a - b).abs())?;
/// assert!(stream.download(&ops::max(&stream, &errors, None)?).wait()?[0] < 1e-5);
/// # Ok::<(), warpline::Error>(())
/// ```
///
/// # Errors
/// As for [`istft`], and [`Error::InvalidInput`](crate::Error::InvalidInput) if the frames do not reach sample
/// `len - 1`. For the length of the signal that they came from, that takes a hop of over half the window.
pub fn istft_centered<T: Sample>(
    stream: &Stream,
    spectra: &Tensor<T>,
    window: &Tensor<T::Real>,
    hop: usize,
    len: usize,
) -> Result<Tensor<T::Real>> {
    let signal = istft(stream, spectra, window, hop)?.slice(-1, window.len() / 2..)?;
    let reached = signal.shape()[signal.shape().len() - 1];
    require!(len <= reached, "the frames reach {reached} samples, not {len}");
    stream.copy(&signal.slice(-1, ..len)?)
}

/// The sum of the windowed frames, each `hop` after the last. A launch adds the same `hop` samples of every frame,
/// which do not overlap, so no atomics are needed.
fn overlap_add(stream: &Stream, frames: &Tensor, window: &Tensor, hop: usize) -> Result<Tensor> {
    let (rank, size) = (frames.shape().len(), window.len());
    let (count, mut shape) = (frames.shape()[rank - 2], Dims::from_slice(frames.shape()));
    (shape[rank - 2], shape[rank - 1]) = (count - 1 + size.div_ceil(hop), hop);
    let mut sums = stream.zeros_of(frames.dtype(), &shape)?;
    for (later, start) in (0..size).step_by(hop).enumerate() {
        let stretch = start..size.min(start + hop);
        let inputs = (&frames.slice(-1, stretch.clone())?, &window.slice(0, stretch.clone())?);
        let mut rows = sums.slice_mut(-2, later..later + count)?;
        ops::map_in_place(stream, &mut *rows.slice_mut(-1, ..stretch.len())?, inputs, |sum, (x, weight)| {
            sum + x * weight
        })?;
    }
    shape[rank - 2] *= hop;
    sums.reshape(&shape[..rank - 1])?.slice(-1, ..(count - 1) * hop + size)
}
