//! Deterministic scatter-add: a stable sort by index, and then a segmented sum over each run of equal indices.

use super::search_sorted::{Side, searchsorted};
use super::segments::range_sums;
use crate::error::{Result, require};
use crate::kernel::Expr;
use crate::ops::indexing::{self, Check};
use crate::ops::sort::radix::{self, Payload};
use crate::ops::{self, check_operand};
use crate::runtime::layout::{Dims, Layout};
use crate::runtime::{Pending, Stream, Tensor, Untyped, Work};

/// `target[indices] += values` along `axis`, where a repeated index adds all its values. The arguments are as for
/// [`scatter`](crate::ops::scatter). It uses no float atomics, so every run gives the same bits.
///
/// ```
/// # use warpline::{Engine, ops};
/// # let stream = Engine::builder().build()?.stream()?;
/// let (mut totals, shops) = (stream.zeros::<f32>([3])?, stream.upload(&[2, 0, 2], [3])?);
/// ops::scatter_add(&stream, &mut totals, 0, &shops, &stream.upload(&[1.5, 4.0, 2.0], [3])?).wait()?;
/// assert_eq!(stream.download(&totals).wait()?, [4.0, 0.0, 3.5]);
/// # Ok::<(), warpline::Error>(())
/// ```
///
/// # Errors
/// [`Error::InvalidInput`](crate::Error::InvalidInput) if an index is out of range, and then nothing is added.
#[doc(alias = "index_add_", alias = "add.at")]
pub fn scatter_add<T>(
    stream: &Stream,
    target: &mut Tensor<T>,
    axis: isize,
    indices: &Tensor<u32>,
    values: &Tensor<T>,
) -> Pending<()> {
    Pending::start(stream.engine(), || {
        stream.check_can_wait()?;
        let len = target.shape()[target.layout().axis(axis)?];
        let report = indexing::check(stream, &indexing::flat(stream, indices)?, len, Check::Report)?;
        add(stream, target.cast_mut(), axis, indices, values.as_untyped(), Some(&report))?;
        indexing::verdict(stream, &report, len)
    })
}

/// As [`scatter_add`], but an index that is out of range is passed over. It only enqueues, so a graph can hold it.
pub fn scatter_add_or_skip<T>(
    stream: &Stream,
    target: &mut Tensor<T>,
    axis: isize,
    indices: &Tensor<u32>,
    values: &Tensor<T>,
) -> Result<()> {
    add(stream, target.cast_mut(), axis, indices, values.as_untyped(), None)
}

/// With `report`, which is the result of checking the indices, one bad index stops every addition.
fn add(
    stream: &Stream,
    target: &mut Tensor,
    axis: isize,
    indices: &Tensor<u32>,
    values: &Tensor,
    report: Option<&Tensor<u32>>,
) -> Result<()> {
    check_operand(stream, target)?;
    target.check_writable()?;
    require!(values.dtype() == target.dtype(), "cannot add {} to {}", values.dtype(), target.dtype());
    let (([outer, len, inner], shape), count) = (indexing::arrange(target.layout(), axis, indices)?, indices.len());
    let list = indexing::reshaped(stream, &values.broadcast(shape)?, &[outer, count, inner])?;
    let keys = indexing::flat(stream, indices)?;
    if list.is_empty() || len == 0 {
        return Ok(());
    }
    let _operation = stream.operation("scatter_add", Work::bytes(list.bytes() + indices.bytes()));
    let (keys, largest) = match report {
        Some(_) => (keys, len - 1),
        None => (ops::map(stream, &keys, |index| index.min(len))?, len),
    };
    let (keys, list) = sort_by_keys(stream, &keys, largest, &list.permute([1, 0, 2])?)?;

    // With fewer indices than places, only the places that they name are touched.
    let is_sparse = count < len;
    let places = if is_sparse { keys.clone() } else { ops::arange(stream, 0, len as u32, 1)? };
    let [starts, ends] = [Side::Left, Side::Right].map(|side| searchsorted(stream, &keys, &places, side));
    let sums = range_sums(stream, list, &starts?, &ends?)?;
    let (at, mut moved) = (target.layout().axis(axis)?, Dims::from_slice(target.shape()));
    moved[at] = places.len();
    moved[..=at].rotate_right(1);
    let sums = &sums.view(Layout::contiguous(&moved).select((1..=at).chain([0]).chain(at + 1..moved.len())));

    let fault = &report.map_or_else(|| stream.zeros([]), |report| report.slice(0, ..1)?.reshape([]))?;
    let plus = |old: Expr<Untyped>, (sum, fault): (Expr<Untyped>, Expr<u32>)| {
        fault.eq(0).select((old.cast_to::<Untyped>(sum.dtype) + sum).cast_to(old.dtype), old)
    };
    if !is_sparse {
        return ops::map_in_place(stream, target, (sums, fault), plus);
    }
    let mut touched = ops::gather_or_zero(stream, target, axis, &places)?;
    ops::map_in_place(stream, &mut touched, (sums, fault), plus)?;
    ops::scatter_or_skip(stream, target, axis, &places, &touched)
}

/// The keys in order, and the list's slices in that order, as the rows of a contiguous matrix.
fn sort_by_keys(stream: &Stream, keys: &Tensor<u32>, largest: usize, list: &Tensor) -> Result<(Tensor<u32>, Tensor)> {
    let (count, dtype) = (keys.len(), list.dtype());
    let rides_along = list.len() == count && dtype.size() == 4;
    let payload = match rides_along {
        true => Payload::Values(stream.contiguous(list)?.reshape([1, count])?.reinterpret::<u32>()?.into_untyped()),
        false => Payload::Positions,
    };
    let bytes = largest.max(1).ilog2() / 8 + 1;
    let (keys, Payload::Values(moved)) =
        radix::sort_by_low_bytes(stream, &keys.as_untyped().unsqueeze(0)?, bytes, payload)?
    else {
        unreachable!("a payload comes back as values")
    };
    let list = match rides_along {
        true => moved.view_as(dtype, moved.layout().clone()),
        false => ops::gather_or_zero(stream, list, 0, &moved.cast())?,
    };
    Ok((keys.reshape([count])?.cast(), list.reshape([count, list.len() / count])?))
}
