//! Flipping, rolling and padding, which work for every type on every device.

use super::indexing::reshaped;
use super::map::generate;
use super::{concatenate, full, gather_or_zero};
use crate::error::{Error, Result, require};
use crate::expr::{self, Expr};
use crate::runtime::layout::{Dims, Layout};
use crate::runtime::{Element, Stream, Tensor, Work};

/// The elements in reverse order along `axis`, or with `None`, along every axis.
///
/// ```
/// # use warpline::{Engine, ops};
/// # let stream = Engine::builder().build()?.stream()?;
/// let x = stream.upload(&[1, 2, 3, 4, 5, 6], [2, 3])?;
/// assert_eq!(stream.download(&ops::flip(&stream, &x, 1)?).wait()?, [3, 2, 1, 6, 5, 4]);
/// assert_eq!(stream.download(&ops::roll(&stream, &x, 1, None)?).wait()?, [6, 1, 2, 3, 4, 5]);
/// # Ok::<(), warpline::Error>(())
/// ```
#[doc(alias = "reverse")]
pub fn flip<T>(stream: &Stream, x: &Tensor<T>, axis: impl Into<Option<isize>>) -> Result<Tensor<T>> {
    along(stream, "flip", x, axis.into(), |x, axis, len| {
        gather_or_zero(stream, x, axis, &generate(stream, &[len], || -expr::index(0) + (len - 1))?)
    })
}

/// The elements moved `shift` places on along `axis`, or with `None`, in row-major order. Those that leave at one end
/// come back at the other.
pub fn roll<T>(stream: &Stream, x: &Tensor<T>, shift: isize, axis: impl Into<Option<isize>>) -> Result<Tensor<T>> {
    along(stream, "roll", x, axis.into(), |x, axis, len| {
        let cut = len - shift.rem_euclid(len as isize) as usize;
        concatenate(stream, &[&x.slice(axis, cut..)?, &x.slice(axis, ..cut)?], axis)
    })
}

/// Gives `rearrange` a tensor that is not empty, an axis and its length. With no axis, the tensor is flattened for it.
fn along<T>(
    stream: &Stream,
    name: &'static str,
    x: &Tensor<T>,
    axis: Option<isize>,
    rearrange: impl FnOnce(&Tensor, isize, usize) -> Result<Tensor>,
) -> Result<Tensor<T>> {
    let len = axis.map_or(Ok(x.len()), |axis| x.layout().axis(axis).map(|axis| x.shape()[axis]))?;
    if x.is_empty() {
        return stream.copy(x);
    }
    let _operation = stream.operation(name, Work::bytes(2 * x.bytes()));
    let source = reshaped(stream, x.as_untyped(), if axis.is_some() { x.shape() } else { std::slice::from_ref(&len) })?;
    rearrange(&source, axis.unwrap_or(0), len)?.reshape(x.shape()).map(Tensor::cast)
}

/// What [`pad`] puts beyond the ends, shown for `1 2 3` with two more on each side.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum PadMode {
    /// `0 0 1 2 3 0 0`. [`pad_with`] takes another constant.
    #[default]
    Zero,
    /// `1 1 1 2 3 3 3`.
    #[doc(alias = "replicate")]
    Edge,
    /// `3 2 1 2 3 2 1`.
    Reflect,
    /// `2 1 1 2 3 3 2`.
    Symmetric,
    /// `2 3 1 2 3 1 2`.
    #[doc(alias = "circular")]
    Wrap,
}

/// `x` with `[before, after]` more elements along each axis. One such pair serves for every axis.
///
/// ```
/// # use warpline::{Engine, ops::{self, PadMode}};
/// # let stream = Engine::builder().build()?.stream()?;
/// let x = stream.upload(&[1, 2, 3], [3])?;
/// assert_eq!(stream.download(&ops::pad(&stream, &x, &[[2, 1]], PadMode::Reflect)?).wait()?, [3, 2, 1, 2, 3, 2]);
/// assert_eq!(stream.download(&ops::pad_with(&stream, &x, &[[0, 1]], -1)?).wait()?, [1, 2, 3, -1]);
/// # Ok::<(), warpline::Error>(())
/// ```
///
/// # Errors
/// [`Error::InvalidInput`] unless there is one pair of widths, or one for each axis; or if a mode other than
/// [`PadMode::Zero`] is to extend an empty axis.
pub fn pad<T>(stream: &Stream, x: &Tensor<T>, widths: &[[usize; 2]], mode: PadMode) -> Result<Tensor<T>> {
    if mode == PadMode::Zero {
        return inset(stream, x, widths, |shape| stream.zeros_of(x.dtype(), shape).map(Tensor::cast));
    }
    let widths = for_each_axis(x, widths)?;
    let _operation = stream.operation("pad", Work::bytes(2 * x.bytes()));
    let mut padded = None;
    for ((axis, &len), [before, after]) in (0..).zip(x.shape()).zip(widths).filter(|(_, widths)| *widths != [0, 0]) {
        require!(len > 0, "{mode:?} padding cannot extend the empty axis {axis} of {x:?}");
        if before.max(after).saturating_add(2 * len) > u32::MAX as usize {
            return Err(Error::Unsupported(format!(
                "{mode:?} padding numbers twice an axis and its margin in 32 bits"
            )));
        }
        let inner = padded.as_ref().unwrap_or(x);
        let margin = |first: isize, count: usize| {
            gather_or_zero(stream, inner, axis, &generate(stream, &[count], || mode.source(first, len))?)
        };
        let parts = [&margin(-(before as isize), before)?, inner, &margin(len as isize, after)?];
        padded = Some(concatenate(stream, &parts, axis)?);
    }
    padded.map_or_else(|| stream.copy(x), Ok)
}

/// As [`pad`], with `value` beyond the ends: NumPy's `constant_values`.
pub fn pad_with<T: Element>(stream: &Stream, x: &Tensor<T>, widths: &[[usize; 2]], value: T) -> Result<Tensor<T>> {
    inset(stream, x, widths, |shape| full(stream, shape, value))
}

impl PadMode {
    /// In a map over a margin that starts at `first`, the place on an axis of `len` that an element repeats.
    fn source(self, first: isize, len: usize) -> Expr<u32> {
        let in_period = |period: usize| (expr::index(0) + first.rem_euclid(period as isize) as usize) % period;
        let mirrored = |period: usize, mirror: usize| in_period(period).min(-in_period(period) + mirror);
        match self {
            Self::Wrap => in_period(len),
            Self::Symmetric => mirrored(2 * len, 2 * len - 1),
            Self::Reflect if len > 1 => mirrored(2 * len - 2, 2 * len - 2),
            _ => Expr::constant(if first < 0 { 0 } else { len as u32 - 1 }),
        }
    }
}

fn for_each_axis<T>(x: &Tensor<T>, widths: &[[usize; 2]]) -> Result<Vec<[usize; 2]>> {
    let rank = x.shape().len();
    require!(
        widths.len() == 1 || widths.len() == rank,
        "{x:?} needs 1 or {rank} pairs of widths, not {}",
        widths.len()
    );
    Ok(widths.iter().copied().cycle().take(rank).collect())
}

/// Copies `x` into the middle of what `background` gives for the padded shape.
fn inset<T>(
    stream: &Stream,
    x: &Tensor<T>,
    widths: &[[usize; 2]],
    background: impl FnOnce(&[usize]) -> Result<Tensor<T>>,
) -> Result<Tensor<T>> {
    stream.check_usable(&x.core)?;
    let widths = for_each_axis(x, widths)?;
    let grown = |(len, [before, after]): (&usize, &[usize; 2])| len.saturating_add(*before).saturating_add(*after);
    let _operation = stream.operation("pad", Work::bytes(2 * x.bytes()));
    let mut padded = background(&x.shape().iter().zip(&widths).map(grown).collect::<Dims>())?;
    let offset = widths.iter().zip(padded.strides()).map(|([before, _], stride)| before * stride).sum();
    let middle = Layout::new(x.shape(), padded.strides(), offset);
    padded.with_layout(middle, |middle| stream.copy_view(x.as_untyped(), middle.cast_mut())).map(|()| padded)
}
