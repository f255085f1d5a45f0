//! Sorting and top-k selection. All are stable: equal elements keep their order, and -0 equals +0.

mod best;
mod network;
mod order;
pub(crate) mod radix;
mod select;

pub(super) use order::Order;
use radix::Payload;

use super::indexing::take_along_rows;
use super::rows::Rows;
use super::{cast, check_operand};
use crate::build::abi::DType;
use crate::error::{Error, Result, require};
use crate::runtime::{Stream, Tensor, Work, check_arithmetic};

/// The best few of each row, best first.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TopK<T> {
    /// The elements, or the scores.
    pub values: Tensor<T>,
    /// Where each was found.
    pub indices: Tensor<u32>,
}

/// The elements in ascending order along `axis`, or with `None`, of the flattened tensor. NaN is last.
///
/// ```
/// # use warpline::{Engine, ops};
/// # let stream = Engine::builder().build()?.stream()?;
/// let x = stream.upload(&[3, -1, 2, -1], [4])?;
/// assert_eq!(stream.download(&ops::sort(&stream, &x, -1)?).wait()?, [-1, -1, 2, 3]);
/// assert_eq!(stream.download(&ops::argsort(&stream, &x, -1)?).wait()?, [1, 3, 2, 0]);
/// assert_eq!(stream.download(&ops::top_k(&stream, &x, 2)?.indices).wait()?, [0, 2]);
/// # Ok::<(), warpline::Error>(())
/// ```
pub fn sort<T>(stream: &Stream, x: &Tensor<T>, axis: impl Into<Option<isize>>) -> Result<Tensor<T>> {
    let _operation = stream.operation("sort", Work::bytes(2 * x.bytes()));
    let rows = keys(stream, "sort", x, axis.into())?;
    let sorted = match rows.matrix.shape()[1] > select::capacity(stream.capabilities(), x.dtype()) && !x.is_empty() {
        true => radix::sort(stream, &rows.matrix, Order::Ascending, Payload::None)?.0,
        false if network::suits(stream.capabilities(), &rows.matrix) => {
            network::sort(stream, &rows.matrix, false)?[0].clone()
        }
        false => sort_with_positions(stream, &rows.matrix)?[0].clone(),
    };
    rows.restore(stream, &sorted).map(Tensor::cast)
}

/// The positions along `axis` that would [`sort`] the elements.
pub fn argsort<T>(stream: &Stream, x: &Tensor<T>, axis: impl Into<Option<isize>>) -> Result<Tensor<u32>> {
    let _operation = stream.operation("argsort", Work::bytes(x.bytes() + 4 * x.len()));
    let rows = keys(stream, "argsort", x, axis.into())?;
    rows.restore(stream, &sort_with_positions(stream, &rows.matrix)?[1]).map(Tensor::cast)
}

/// Sorts `keys` as [`sort`] does, and moves each of the same-shaped `values` with its key.
///
/// ```
/// # use warpline::*;
/// # let stream = Engine::builder().build()?.stream()?;
/// let (keys, values) = (stream.upload(&[3, 1, 2], [3])?, stream.upload(&[30, 10, 20], [3])?);
/// let (_, moved) = ops::sort_pairs(&stream, &keys, &values, -1)?;
/// assert_eq!(stream.download(&moved).wait()?, [10, 20, 30]);
/// # Ok::<(), warpline::Error>(())
/// ```
#[doc(alias = "sort_by_key")]
pub fn sort_pairs<K, V>(
    stream: &Stream,
    keys: &Tensor<K>,
    values: &Tensor<V>,
    axis: impl Into<Option<isize>>,
) -> Result<(Tensor<K>, Tensor<V>)> {
    require!(keys.shape() == values.shape(), "cannot pair {keys:?} with {values:?}");
    let (axis, dtype) = (axis.into(), values.dtype());
    let _operation = stream.operation("sort_pairs", Work::bytes(2 * (keys.bytes() + values.bytes())));
    let rows = self::keys(stream, "sort_pairs", keys, axis)?;
    let values = Rows::new(stream, values.as_untyped(), axis)?.matrix;
    let is_long = values.shape()[1] > select::capacity(stream.capabilities(), keys.dtype());
    let [keys, values] = if dtype.size() == 4 && is_long && !keys.is_empty() {
        let words = Payload::Values(stream.contiguous(&values)?.reinterpret::<u32>()?.into_untyped());
        let (keys, Payload::Values(words)) = radix::sort(stream, &rows.matrix, Order::Ascending, words)? else {
            unreachable!("values come back as values")
        };
        [keys, words.view_as(dtype, words.layout().clone())]
    } else {
        let [keys, positions] = sort_with_positions(stream, &rows.matrix)?;
        [keys, take_along_rows(stream, &values, &positions)?]
    };
    Ok((rows.restore(stream, &keys)?.cast(), rows.restore(stream, &values)?.cast()))
}

/// The `k` largest along the last axis, largest first. NaN is the largest of all. For those of a whole
/// tensor, reshape it to one axis.
///
/// # Errors
/// [`Error::InvalidInput`] if `k` exceeds the length of the last axis.
#[doc(alias = "topk", alias = "argpartition")]
pub fn top_k<T>(stream: &Stream, x: &Tensor<T>, k: usize) -> Result<TopK<T>> {
    check_operand(stream, x)?;
    let _operation = stream.operation("top_k", Work::bytes(x.bytes()));
    let rows = keys(stream, "top_k", x, Some(-1))?;
    require!(k <= rows.matrix.shape()[1], "cannot take the top {k} of shape {:?}", x.shape());
    let [values, indices] = first(stream, &rows.matrix, Order::Largest, k)?;
    Ok(TopK { values: rows.restore(stream, &values)?.cast(), indices: rows.restore(stream, &indices)?.cast() })
}

/// The position of the first largest element along `axis`, or with `None`, in the flattened tensor. A NaN counts as the
/// largest.
///
/// ```
/// # use warpline::*;
/// # let stream = Engine::builder().build()?.stream()?;
/// let x = stream.upload(&[1, 9, 9, 0], [4])?;
/// assert_eq!(stream.download(&ops::argmax(&stream, &x, -1)?).wait()?, [1]);
/// assert_eq!(stream.download(&ops::argmin(&stream, &x, -1)?).wait()?, [3]);
/// # Ok::<(), warpline::Error>(())
/// ```
///
/// # Errors
/// [`Error::InvalidInput`] over no elements.
pub fn argmax<T>(stream: &Stream, x: &Tensor<T>, axis: impl Into<Option<isize>>) -> Result<Tensor<u32>> {
    position_of_first(stream, "argmax", x, axis.into(), Order::Largest)
}

/// The position of the first smallest element, or of the first NaN. Otherwise it is as [`argmax`].
pub fn argmin<T>(stream: &Stream, x: &Tensor<T>, axis: impl Into<Option<isize>>) -> Result<Tensor<u32>> {
    position_of_first(stream, "argmin", x, axis.into(), Order::Smallest)
}

fn position_of_first<T>(
    stream: &Stream,
    name: &'static str,
    x: &Tensor<T>,
    axis: Option<isize>,
    order: Order,
) -> Result<Tensor<u32>> {
    check_operand(stream, x)?;
    let _operation = stream.operation(name, Work::bytes(x.bytes()));
    let resolved = axis.map(|axis| x.layout().axis(axis)).transpose()?;
    if !x.dtype().is_complex()
        && let Some(positions) = best::position_of_first(stream, x.as_untyped(), resolved, order)?
    {
        return Ok(positions.cast());
    }
    let rows = keys(stream, name, x, axis)?;
    require!(rows.matrix.shape()[1] > 0, "{name} needs at least one element, but the shape is {:?}", x.shape());
    first(stream, &rows.matrix, order, 1)?[1].reshape(&rows.kept).map(Tensor::cast)
}

fn keys<T>(stream: &Stream, name: &str, x: &Tensor<T>, axis: Option<isize>) -> Result<Rows> {
    check_arithmetic(x.dtype())?;
    if x.dtype().is_complex() {
        return Err(Error::Unsupported(format!("{name} of {}", x.dtype())));
    }
    let len = axis.map_or(Ok(x.len()), |axis| x.layout().axis(axis).map(|axis| x.shape()[axis]))?;
    if len > MAX_LEN {
        return Err(Error::Unsupported(format!("{name} numbers elements in 32 bits, so at most {MAX_LEN}, not {len}")));
    }
    Rows::new(stream, x.as_untyped(), axis)
}

/// It leaves room to round a row up to whole tiles.
pub(super) const MAX_LEN: usize = u32::MAX as usize - (1 << 16);

fn sort_with_positions(stream: &Stream, matrix: &Tensor) -> Result<[Tensor; 2]> {
    if network::suits(stream.capabilities(), matrix) {
        return network::sort(stream, matrix, true);
    }
    first(stream, matrix, Order::Ascending, matrix.shape()[1])
}

pub(super) fn first(stream: &Stream, matrix: &Tensor, order: Order, k: usize) -> Result<[Tensor; 2]> {
    let shape = [matrix.shape()[0], k];
    if shape.contains(&0) {
        return Ok([stream.output(matrix.dtype(), &shape)?, stream.output(DType::U32, &shape)?]);
    }
    if matrix.dtype() == DType::I16 {
        let [values, positions] = select::first(stream, &cast(stream, matrix, DType::I32)?, order, k)?;
        return Ok([cast(stream, &values, DType::I16)?, positions]);
    }
    select::first(stream, matrix, order, k)
}
