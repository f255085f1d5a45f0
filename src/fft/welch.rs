//! Power spectral density, by Welch's method.

use super::sample::{Sample, precision};
use super::{fft, rfft};
use crate::error::{Result, require};
use crate::expr::{self, Expr};
use crate::ops::{self, Over};
use crate::runtime::{Stream, Tensor, Untyped, Work};

/// The power spectral density along the last axis, as `scipy.signal.welch` gives by default: the mean of the frames'
/// periodograms. Each frame has its mean subtracted, and a real signal's spectrum is one-sided. Frames are as for
/// [`stft`](super::stft), and SciPy's hop is half the window. Bin `i` lies at `i * sample_rate / window.len()`.
///
/// ```
/// # use warpline::{Engine, fft, ops};
/// # let stream = Engine::builder().build()?.stream()?;
/// let (noise, window) = (ops::normal::<f32>(&stream, [50_000], 1)?, fft::Window::Hann.periodic(&stream, 64)?);
/// let density = stream.download(&fft::welch(&stream, &noise, &window, 32, 1000.0)?).wait()?;
/// assert!((density[10] - 0.002).abs() < 0.0003); // a variance of 1, spread over 500 Hz
/// # Ok::<(), warpline::Error>(())
/// ```
///
/// # Errors
/// As for [`stft`](super::stft), and [`Error::InvalidInput`](crate::Error::InvalidInput) unless `sample_rate` is
/// positive and finite.
#[doc(alias = "psd", alias = "periodogram")]
pub fn welch<T: Sample>(
    stream: &Stream,
    x: &Tensor<T>,
    window: &Tensor<T::Real>,
    hop: usize,
    sample_rate: f64,
) -> Result<Tensor<T::Real>> {
    let (real, size, window) = (precision(stream, x)?, window.len(), window.as_untyped());
    require!(window.dtype() == real && window.shape().len() == 1, "{window:?} cannot be a window on {x:?}");
    require!(sample_rate > 0.0 && sample_rate.is_finite(), "a sample rate is positive, unlike {sample_rate}");
    let (frames, is_real) = (x.as_untyped().windows(-1, size, hop)?, !x.dtype().is_complex());
    let _operation = stream.operation("welch", Work::bytes(x.bytes()));

    // Far from zero a mean has a large rounding error, so the mean of the centred frame is subtracted too.
    let mean = |frames: &Tensor| ops::mean(stream, frames, Over::axes([-1]).keep());
    let mut centred = ops::map(stream, (&frames, &mean(&frames)?), |(x, mean)| x - mean)?;
    let drift = mean(&centred)?;
    ops::map_in_place(stream, &mut centred, (&drift, window), |x, (drift, weight)| (x - drift).times(weight.re))?;
    let spectra = if is_real { rfft(stream, &centred, -1) } else { fft(stream, &centred, -1) }?;
    let powers = ops::map(stream, &spectra, |z| Expr::<Untyped>::from_parts(real, |_| z.re * z.re + z.im * z.im))?;

    let energy = ops::sum(stream, &ops::map(stream, window, |weight| weight * weight)?, None)?;
    let density: Tensor = ops::map(stream, (&ops::mean(stream, &powers, -2)?, &energy), |(power, energy)| {
        let (density, bin) = (power / (energy * sample_rate), expr::index(-1));
        // Every bin but 0 and the Nyquist frequency stands for a negative frequency as well.
        if is_real { (bin.eq(0) | (bin * 2).eq(size)).select(density, density * 2) } else { density }
    })?;
    Ok(density.cast())
}
