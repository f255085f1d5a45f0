//! The short-time Fourier transform (STFT).

use super::line::{Kind, Line};
use super::sample::{Sample, precision};
use crate::error::{Result, require};
use crate::ops::{self, PadMode};
use crate::runtime::{Stream, Tensor, Work};

/// The spectra of frames along the last axis, one every `hop` samples, each as long as `window` and
/// multiplied by it.
///
/// The last axis becomes `[frames, bins]`, where a real signal has `len / 2 + 1` bins. The signal is
/// not padded, so samples after the last whole frame are left out. Frames are never copied. A NaN spoils
/// only the frames that hold it.
///
/// ```
/// # use warpline::{Engine, fft};
/// # let stream = Engine::builder().build()?.stream()?;
/// let (audio, window) = (stream.zeros::<f32>([16_000])?, fft::Window::Hann.periodic(&stream, 400)?);
/// assert_eq!(fft::stft(&stream, &audio, &window, 160)?.shape(), [98, 201]);
/// # Ok::<(), warpline::Error>(())
/// ```
///
/// # Errors
/// [`Error::InvalidInput`](crate::Error::InvalidInput) if `hop` is 0, or `window` is not one axis of the signal's
/// precision, or is empty or longer than the signal.
#[doc(alias = "spectrogram")]
pub fn stft<T: Sample>(
    stream: &Stream,
    x: &Tensor<T>,
    window: &Tensor<T::Real>,
    hop: usize,
) -> Result<Tensor<T::Complex>> {
    let real = precision(stream, x)?;
    require!(window.dtype() == real && window.shape().len() == 1, "{window:?} cannot be a window on {x:?}");
    let frames = x.as_untyped().windows(-1, window.len(), hop)?;
    let _operation = stream.operation("stft", Work::bytes(x.bytes() + frames.bytes()));
    let kind = if x.dtype().is_complex() { Kind::Forward } else { Kind::RealForward };
    let (line, window) = (Line::new(stream, real, kind, window.len(), 1.0)?, stream.contiguous(window.as_untyped())?);
    line.run(stream, &frames, x.shape().len(), Some(&window)).map(Tensor::cast)
}

/// As [`stft`], with frame `i` centred on sample `i * hop`: the signal is first padded by half a window at each end.
/// PyTorch pads by [`PadMode::Reflect`], and SciPy and librosa by [`PadMode::Zero`].
/// [`istft_centered`](super::istft_centered) inverts it.
pub fn stft_centered<T: Sample>(
    stream: &Stream,
    x: &Tensor<T>,
    window: &Tensor<T::Real>,
    hop: usize,
    mode: PadMode,
) -> Result<Tensor<T::Complex>> {
    let mut widths = vec![[0; 2]; x.layout().axis(-1)?];
    widths.push([window.len() / 2; 2]);
    stft(stream, &ops::pad(stream, x, &widths, mode)?, window, hop)
}
