//! Operations that only place elements, and so work for every type on every device.

use crate::error::{Error, Result, require};
use crate::runtime::layout::{Dims, Layout};
use crate::runtime::{Element, Stream, Tensor, Work};

/// A contiguous copy with the axes reversed. [`Tensor::t`] and [`Tensor::permute`] are free views.
///
/// ```
/// # use warpline::*;
/// # let stream = Engine::builder().build()?.stream()?;
/// let x = stream.upload(&[1, 2, 3, 4, 5, 6], [2, 3])?;
/// assert_eq!(stream.download(&ops::transpose(&stream, &x)?).wait()?, [1, 4, 2, 5, 3, 6]);
/// # Ok::<(), warpline::Error>(())
/// ```
pub fn transpose<T>(stream: &Stream, x: &Tensor<T>) -> Result<Tensor<T>> {
    stream.copy(&x.view(x.layout().select((0..x.shape().len()).rev())))
}

/// A new tensor with `value` everywhere. To fill one that exists, use
/// [`map_in_place`](super::map_in_place) with [`Expr::constant`](crate::expr::Expr::constant).
#[doc(alias = "ones")]
pub fn full<T: Element>(stream: &Stream, shape: impl AsRef<[usize]>, value: T) -> Result<Tensor<T>> {
    let mut tensor = stream.output(T::DTYPE, shape.as_ref())?;
    let _operation = stream.operation("full", Work::bytes(tensor.bytes()));
    stream.fill(&mut tensor, bytemuck::bytes_of(&value)).map(|()| tensor.cast())
}

/// Joins tensors along `axis`, in which alone their shapes may differ.
///
/// ```
/// # use warpline::*;
/// # let stream = Engine::builder().build()?.stream()?;
/// let (ones, twos) = (ops::full(&stream, [2, 1], 1)?, ops::full(&stream, [2, 2], 2)?);
/// assert_eq!(stream.download(&ops::concatenate(&stream, &[&ones, &twos], 1)?).wait()?, [1, 2, 2, 1, 2, 2]);
/// # Ok::<(), Error>(())
/// ```
#[doc(alias = "cat", alias = "concat")]
pub fn concatenate<T>(stream: &Stream, parts: &[&Tensor<T>], axis: isize) -> Result<Tensor<T>> {
    let first = parts.first().ok_or_else(|| Error::InvalidInput("there is nothing to concatenate".into()))?;
    let (axis, mut shape) = (first.layout().axis(axis)?, Dims::from_slice(first.shape()));
    shape[axis] = 0;
    for part in parts {
        stream.check_usable(&part.core)?;
        let agrees = |other: usize| other == axis || part.shape()[other] == shape[other];
        let fits = part.dtype() == first.dtype() && part.shape().len() == shape.len() && (0..shape.len()).all(agrees);
        require!(fits, "cannot concatenate {first:?} and {part:?} along axis {axis}");
        shape[axis] = shape[axis].saturating_add(part.shape()[axis]);
    }
    let mut joined = stream.output(first.dtype(), &shape)?;
    let _operation = stream.operation("concatenate", Work::bytes(2 * joined.bytes()));
    let mut offset = 0;
    for part in parts {
        let place = Layout::new(part.shape(), joined.strides(), offset);
        offset += part.shape()[axis] * place.strides[axis];
        joined.with_layout(place, |place| stream.copy_view(part.as_untyped(), place))?;
    }
    Ok(joined.cast())
}

/// Joins tensors of one shape along a new axis, which is axis number `axis` of the result.
///
/// ```
/// # use warpline::*;
/// # let stream = Engine::builder().build()?.stream()?;
/// let (xs, ys) = (stream.upload(&[1, 2], [2])?, stream.upload(&[7, 8], [2])?);
/// assert_eq!(stream.download(&ops::stack(&stream, &[&xs, &ys], -1)?).wait()?, [1, 7, 2, 8]);
/// # Ok::<(), Error>(())
/// ```
pub fn stack<T>(stream: &Stream, parts: &[&Tensor<T>], axis: isize) -> Result<Tensor<T>> {
    let slices = parts.iter().map(|part| part.unsqueeze(axis)).collect::<Result<Vec<_>>>()?;
    concatenate(stream, &Vec::from_iter(&slices), axis)
}

/// A square matrix of zeros with the elements of `x`, in row-major order, on its diagonal.
///
/// ```
/// # use warpline::*;
/// # let stream = Engine::builder().build()?.stream()?;
/// let square = ops::diagflat(&stream, &stream.upload(&[1, 2], [2])?)?;
/// assert_eq!(stream.download(&square).wait()?, [1, 0, 0, 2]);
/// # Ok::<(), warpline::Error>(())
/// ```
#[doc(alias = "diag")]
pub fn diagflat<T>(stream: &Stream, x: &Tensor<T>) -> Result<Tensor<T>> {
    stream.check_usable(&x.core)?;
    let mut square = stream.output(x.dtype(), &[x.len(); 2])?;
    let _operation = stream.operation("diagflat", Work::bytes(square.bytes()));
    stream.fill(&mut square, &[0])?;
    let mut diagonal = Layout::contiguous(x.shape());
    diagonal.strides.iter_mut().for_each(|stride| *stride *= x.len() + 1);
    square.with_layout(diagonal, |diagonal| stream.copy_view(x.as_untyped(), diagonal))?;
    Ok(square.cast())
}
