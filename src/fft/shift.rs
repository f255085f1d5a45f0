//! Moving the zero frequency to the middle of a spectrum, and back.

use super::axes::Axes;
use crate::error::{Result, require};
use crate::ops;
use crate::runtime::{Stream, Tensor};

/// Rolls each of the axes by half its length, so that its frequencies ascend. NumPy's default is [`Axes::all`]. It
/// refuses `axes` with lengths, and their normalisation has no effect.
///
/// ```
/// # use warpline::{Engine, fft};
/// # let stream = Engine::builder().build()?.stream()?;
/// let frequencies = stream.upload(&[0, 1, 2, -2, -1], [5])?;
/// assert_eq!(stream.download(&fft::fftshift(&stream, &frequencies, -1)?).wait()?, [-2, -1, 0, 1, 2]);
/// # Ok::<(), warpline::Error>(())
/// ```
pub fn fftshift<T>(stream: &Stream, x: &Tensor<T>, axes: impl Into<Axes>) -> Result<Tensor<T>> {
    roll_by_halves(stream, x, &axes.into(), 1)
}

/// The inverse of [`fftshift`], from which it differs for an odd length.
pub fn ifftshift<T>(stream: &Stream, x: &Tensor<T>, axes: impl Into<Axes>) -> Result<Tensor<T>> {
    roll_by_halves(stream, x, &axes.into(), -1)
}

fn roll_by_halves<T>(stream: &Stream, x: &Tensor<T>, axes: &Axes, sign: isize) -> Result<Tensor<T>> {
    require!(axes.lengths.is_none(), "a shift of frequencies takes no lengths");
    let roll = |x: Tensor<T>, axis: usize| ops::roll(stream, &x, sign * (x.shape()[axis] / 2) as isize, axis as isize);
    axes.resolve(x.layout())?.into_iter().try_fold(x.clone(), roll)
}
