//! Gather and scatter. Each moves slices between a *table*, which the indices point into, and a *list*, which has a
//! slice for each index.

use super::rows::Rows;
use crate::backend::Grid;
use crate::error::{Error, Result, require};
use crate::runtime::kernels::{CheckIndices, Gather};
use crate::runtime::layout::{Dims, Layout, broadcast_shapes, span, widen};
use crate::runtime::{Pending, Stream, Tensor, Work, split};

/// As in `cuda/ops/gather.cu`.
const ITEMS: usize = 4;
/// Fewer threads on an item would no longer read whole sectors together.
const MIN_SPREAD: usize = 16;

/// The slices of `x` along `axis` that `indices` name, as `numpy.take` has it: the axes of `indices`
/// take that axis's place.
///
/// Only the device can see an index that is out of range, so the result must be awaited. The work
/// itself is enqueued at once.
///
/// ```
/// # use warpline::{Engine, ops};
/// # let stream = Engine::builder().build()?.stream()?;
/// let table = stream.upload(&[1, 2, 3, 4, 5, 6], [3, 2])?;
/// let picked = ops::gather(&stream, &table, 0, &stream.upload(&[2, 0], [2])?).wait()?;
/// assert_eq!(stream.download(&picked).wait()?, [5, 6, 1, 2]);
/// assert!(ops::gather(&stream, &table, 0, &stream.upload(&[3], [1])?).wait().is_err());
/// # Ok::<(), warpline::Error>(())
/// ```
///
/// # Errors
/// [`Error::InvalidInput`] if an index is out of range.
pub fn gather<T: 'static>(stream: &Stream, x: &Tensor<T>, axis: isize, indices: &Tensor<u32>) -> Pending<Tensor<T>> {
    Pending::start(stream.engine(), || {
        stream.check_can_wait()?;
        let list = gather_or_zero(stream, x, axis, indices)?;
        let rows = x.shape()[x.layout().axis(axis)?];
        let claims = check(stream, &flat(stream, indices)?, rows, Check::Report)?;
        Ok(verdict(stream, &claims, rows)?.then(|()| Ok(list)))
    })
}

/// As [`gather`], but an index that is out of range gives zeros. It only enqueues, so a graph can hold it.
///
/// ```
/// # use warpline::{Engine, ops};
/// # let stream = Engine::builder().build()?.stream()?;
/// let table = stream.upload(&[1, 2, 3, 4, 5, 6], [3, 2])?;
/// let picked = ops::gather_or_zero(&stream, &table, 0, &stream.upload(&[2, u32::MAX], [2])?)?;
/// assert_eq!(stream.download(&picked).wait()?, [5, 6, 0, 0]);
/// # Ok::<(), warpline::Error>(())
/// ```
#[doc(alias = "take", alias = "index_select")]
pub fn gather_or_zero<T>(stream: &Stream, x: &Tensor<T>, axis: isize, indices: &Tensor<u32>) -> Result<Tensor<T>> {
    let ([outer, rows, inner], shape) = arrange(x.layout(), axis, indices)?;
    let mut list = stream.output(x.dtype(), &shape)?;
    let _operation = stream.operation("gather", Work::bytes(2 * list.bytes() + indices.bytes()));
    let (table, indices) = (reshaped(stream, x.as_untyped(), &[outer, rows, inner])?, flat(stream, indices)?);
    if rows == 0 {
        return stream.fill(&mut list, &[0]).map(|()| list.cast());
    }
    let items = Layout::contiguous(&[outer, indices.len(), inner]);
    let indices = indices.broadcast([outer, indices.len()])?;
    list.with_layout(items, |list| transfer(stream, &table, list, &indices, None))?;
    Ok(list.cast())
}

/// For each line of `x` along `axis`, the elements that the same line of `indices` names, as `numpy.take_along_axis`
/// and `torch.gather` have it. `x` and `indices` have the same number of axes, and all but `axis` broadcast. It is
/// awaited, and fails, as [`gather`] does.
///
/// ```
/// # use warpline::{Engine, ops};
/// # let stream = Engine::builder().build()?.stream()?;
/// let (scores, labels) = (stream.upload(&[1, 2, 3, 4, 5, 6], [2, 3])?, stream.upload(&[2, 0], [2, 1])?);
/// let chosen = ops::take_along_axis(&stream, &scores, -1, &labels).wait()?;
/// assert_eq!(stream.download(&chosen).wait()?, [3, 4]);
/// # Ok::<(), warpline::Error>(())
/// ```
#[doc(alias = "take_along_dim")]
pub fn take_along_axis<T: 'static>(
    stream: &Stream,
    x: &Tensor<T>,
    axis: isize,
    indices: &Tensor<u32>,
) -> Pending<Tensor<T>> {
    Pending::start(stream.engine(), || {
        stream.check_can_wait()?;
        let (([_, len, _], _), at) = (arrange(x.layout(), axis, indices)?, x.layout().axis(axis)?);
        let resized = |shape: &[usize], len: usize| {
            Dims::from_iter((0..shape.len()).map(|i| if i == at { len } else { shape[i] }))
        };
        let lines = broadcast_shapes(&resized(x.shape(), 1), &resized(indices.shape(), 1));
        let lines = lines.filter(|_| indices.shape().len() == x.shape().len());
        let lines =
            lines.ok_or_else(|| Error::InvalidInput(format!("cannot take {indices:?} along axis {axis} of {x:?}")))?;
        let in_rows = |x: &Tensor| Rows::new(stream, &x.broadcast(resized(&lines, x.shape()[at]))?, Some(axis));
        let _operation = stream.operation("take_along_axis", Work::bytes(indices.len() * (4 + 2 * x.dtype().size())));
        let (table, list) = (in_rows(x.as_untyped())?, in_rows(indices.as_untyped())?);
        let taken = list.restore(stream, &take_along_rows(stream, &table.matrix, &list.matrix)?)?;
        let claims = check(stream, &flat(stream, indices)?, len, Check::Report)?;
        Ok(verdict(stream, &claims, len)?.then(|()| Ok(taken.cast())))
    })
}

/// Sets the slices of `target` along `axis` that `indices` name, to `values`, which broadcasts to the
/// shape that [`gather`] would give. Where an index repeats, its last value stays.
///
/// ```
/// # use warpline::*;
/// # let stream = Engine::builder().build()?.stream()?;
/// let (mut slots, places) = (stream.zeros::<i32>([3])?, stream.upload(&[2_u32, 0], [2])?);
/// ops::scatter(&stream, &mut slots, 0, &places, &stream.upload(&[7, 8], [2])?).wait()?;
/// assert_eq!(stream.download(&slots).wait()?, [8, 0, 7]);
/// # Ok::<(), warpline::Error>(())
/// ```
///
/// # Errors
/// [`Error::InvalidInput`] if `target` is not the only handle on its memory, or an index is out of range. Nothing is
/// then written.
#[doc(alias = "put", alias = "index_put_")]
pub fn scatter<T>(
    stream: &Stream,
    target: &mut Tensor<T>,
    axis: isize,
    indices: &Tensor<u32>,
    values: &Tensor<T>,
) -> Pending<()> {
    Pending::start(stream.engine(), || {
        stream.check_can_wait()?;
        let claims = enqueue_scatter(stream, target.cast_mut(), axis, indices, values.as_untyped(), Check::Both)?;
        verdict(stream, &claims, target.shape()[target.layout().axis(axis)?])
    })
}

/// As [`scatter`], but an index that is out of range is passed over, and the rest are written. It only enqueues, so
/// a graph can hold it.
///
/// ```
/// # use warpline::{Engine, ops};
/// # let stream = Engine::builder().build()?.stream()?;
/// let (mut slots, places) = (stream.zeros::<i32>([3])?, stream.upload(&[2, u32::MAX, 0], [3])?);
/// ops::scatter_or_skip(&stream, &mut slots, 0, &places, &stream.upload(&[7, 8, 9], [3])?)?;
/// assert_eq!(stream.download(&slots).wait()?, [9, 0, 7]);
/// # Ok::<(), warpline::Error>(())
/// ```
#[doc(alias = "index_copy_")]
pub fn scatter_or_skip<T>(
    stream: &Stream,
    target: &mut Tensor<T>,
    axis: isize,
    indices: &Tensor<u32>,
    values: &Tensor<T>,
) -> Result<()> {
    enqueue_scatter(stream, target.cast_mut(), axis, indices, values.as_untyped(), Check::Claim).map(drop)
}

/// Enqueues a scatter, and returns what [`check`] found in its indices.
fn enqueue_scatter(
    stream: &Stream,
    target: &mut Tensor,
    axis: isize,
    indices: &Tensor<u32>,
    values: &Tensor,
    wanted: Check,
) -> Result<Tensor<u32>> {
    stream.check_usable(&target.core)?;
    target.check_writable()?;
    require!(values.dtype() == target.dtype(), "cannot scatter {} into {}", values.dtype(), target.dtype());
    let (table @ [outer, rows, inner], shape) = arrange(target.layout(), axis, indices)?;
    let list = reshaped(stream, &values.broadcast(shape)?, &[outer, indices.len(), inner])?;
    let _operation = stream.operation("scatter", Work::bytes(2 * list.bytes() + indices.bytes()));
    let indices = flat(stream, indices)?;
    let (claims, indices) = (check(stream, &indices, rows, wanted)?, indices.broadcast([outer, indices.len()])?);
    let write = |table: &mut Tensor| transfer(stream, &list, table, &indices, Some(&claims));
    match target.layout().reshape(&table) {
        Some(layout) => target.with_layout(layout, write)?,
        None => {
            let mut dense = stream.copy(target)?;
            dense.with_layout(Layout::contiguous(&table), write)?;
            stream.copy_view(&dense, target)?;
        }
    }
    Ok(claims)
}

/// `matrix[row, indices[row, i]]`, or zero for an index out of range.
pub(crate) fn take_along_rows(stream: &Stream, matrix: &Tensor, indices: &Tensor) -> Result<Tensor> {
    let mut list = stream.output(matrix.dtype(), indices.shape())?;
    let table = matrix.reshape([matrix.shape()[0], matrix.shape()[1], 1])?;
    let (items, indices) = (Layout::contiguous(&[indices.shape()[0], indices.shape()[1], 1]), indices.typed()?);
    list.with_layout(items, |list| transfer(stream, &table, list, &indices, None)).map(|()| list)
}

/// `target[indices[i]] = values[i]` in a contiguous tensor, for indices that are known to be in range.
pub(crate) fn put(stream: &Stream, target: &mut Tensor, indices: &Tensor<u32>, values: &Tensor) -> Result<()> {
    let (claims, count) = (check(stream, indices, target.len(), Check::Both)?, indices.len());
    let (list, indices) = (values.reshape([1, count, 1])?, indices.reshape([1, count])?);
    let table = Layout::contiguous(&[1, target.len(), 1]);
    target.with_layout(table, |table| transfer(stream, &list, table, &indices, Some(&claims)))
}

/// The table as `[outer, rows, inner]`, and the shape of the list.
pub(super) fn arrange(table: &Layout, axis: isize, indices: &Tensor<u32>) -> Result<([usize; 3], Dims)> {
    let axis = table.axis(axis)?;
    let (before, after) = (&table.shape[..axis], &table.shape[axis + 1..]);
    if indices.len().max(table.shape[axis]) > u32::MAX as usize - 2 {
        return Err(Error::Unsupported("indices have 32 bits, so the axis and their count must be under 2^32".into()));
    }
    let shape = before.iter().chain(indices.shape()).chain(after).copied().collect();
    Ok(([before.iter().product(), table.shape[axis], after.iter().product()], shape))
}

pub(super) fn reshaped(stream: &Stream, x: &Tensor, shape: &[usize]) -> Result<Tensor> {
    stream.check_usable(&x.core)?;
    x.layout().reshape(shape).map_or_else(|| stream.copy(x)?.reshape(shape), |layout| Ok(x.view(layout)))
}

pub(super) fn flat(stream: &Stream, indices: &Tensor<u32>) -> Result<Tensor<u32>> {
    stream.contiguous(indices.as_untyped())?.reshape([indices.len()]).map(Tensor::cast)
}

/// What a pass over the indices finds.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Check {
    /// Whether one is out of range.
    Report,
    /// The last item that names each row.
    Claim,
    Both,
}

/// Runs `cuda/ops/check_indices.cu`. Word 0 says whether an index is out of range, and word 1 is the largest such
/// index. The *claims* follow, if they are wanted: for each row, the last item that names it, which alone may write it.
pub(super) fn check(stream: &Stream, indices: &Tensor<u32>, bound: usize, wanted: Check) -> Result<Tensor<u32>> {
    let (claim, report) = (wanted != Check::Report, wanted != Check::Claim);
    let mut claims = stream.zeros::<u32>([2 + if claim { bound } else { 0 }])?;
    // A claim is a place in the whole list, so only a gather's list can be checked in parts.
    let most = if claim { usize::MAX } else { stream.capabilities().max_binding_bytes / 4 };
    for first in (0..indices.len()).step_by(most) {
        let count = most.min(indices.len() - first);
        let indices = &indices.slice(0, first..first + count)?;
        let kernel = CheckIndices {
            indices,
            claims: claims.cast_mut(),
            count,
            bound,
            claim: claim.into(),
            report: report.into(),
        };
        // SAFETY: it reads `count` indices, and claims, atomically, only those below the bound.
        unsafe { kernel.launch(stream, Grid::threads(count)) }?;
    }
    Ok(claims)
}

pub(super) fn verdict(stream: &Stream, claims: &Tensor<u32>, len: usize) -> Result<Pending<()>> {
    Ok(stream.download(&claims.slice(0, ..2)?).then(move |fault| {
        require!(fault[0] == 0, "index {} is out of range for an axis of length {len}", fault[1]);
        Ok(())
    }))
}

/// Runs `cuda/ops/gather.cu`. With `claims`, the destination is the table; else the source is.
fn transfer(
    stream: &Stream,
    source: &Tensor,
    destination: &mut Tensor,
    indices: &Tensor<u32>,
    claims: Option<&Tensor<u32>>,
) -> Result<()> {
    if source.is_empty() || destination.is_empty() {
        return Ok(());
    }
    let (mut from, mut to) = (source.layout().clone(), destination.layout().clone());
    let dtype = widen(source.dtype(), &mut [(&mut from, source.misalignment()), (&mut to, destination.misalignment())]);
    let (table, list) = if claims.is_some() { (to, from) } else { (from, to) };
    let bound = table.shape[1] as u32;
    let (limit, width) = (stream.capabilities().max_binding_bytes, dtype.size());
    let spans = |extents: &[usize]| {
        let [outer, count, inner, rows] = [0, 1, 2, 3].map(|axis| extents[axis]);
        [
            span(&[outer, rows, inner], &table.strides) * width,
            span(&[outer, count, inner], &list.strides) * width,
            span(&[outer, count], indices.strides()) * 4,
            // Threads are numbered in 32 bits.
            limit.saturating_add((outer * count * inner).saturating_sub(1 << 31)),
        ]
    };
    for piece in split::to_fit(&[list.shape[0], list.shape[1], list.shape[2], table.shape[1]], limit, spans) {
        let [outer, items, inner, rows] = [0, 1, 2, 3].map(|axis| &piece[axis]);
        let (table, list) = (table.window([outer, rows, inner]), list.window([outer, items, inner]));
        let spread = inner.len().div_ceil(ITEMS).max(inner.len().min(MIN_SPREAD));
        let (indices, total) =
            (&indices.view(indices.layout().window([outer, items])), outer.len() * items.len() * spread);
        let [table_strides, list_strides] = &[&table, &list].map(|layout| [0, 1, 2].map(|axis| layout.strides[axis]));
        let (from, to) = if claims.is_some() { (list, table) } else { (table, list) };
        destination.with_view_as(dtype, to, |destination| {
            let kernel = Gather {
                source: &source.view_as(dtype, from),
                destination,
                indices,
                claims: claims.unwrap_or(indices),
                scatter: claims.is_some().into(),
                total: total as u32,
                count: items.len() as u32,
                inner: inner.len() as u32,
                spread: spread as u32,
                first_item: items.start as u32,
                first_row: rows.start,
                rows: rows.len(),
                bound,
                table_strides,
                list_strides,
                index_strides: &[indices.strides()[0], indices.strides()[1]],
                width,
            };
            // SAFETY: an index outside the table's rows touches no row, and a scatter's claims leave
            // each row one writer.
            unsafe { kernel.launch(stream, Grid::threads(total)) }
        })?;
    }
    Ok(())
}
