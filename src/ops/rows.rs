//! Any axis of any view, as the contiguous rows of a matrix.

use std::ops::Range;

use crate::error::Result;
use crate::runtime::layout::{Dims, Layout};
use crate::runtime::{Stream, Tensor, split};

pub struct Rows {
    /// A view where one can have this shape, and otherwise a copy.
    pub matrix: Tensor,
    /// The lengths of the other axes.
    pub kept: Dims,
    axis: usize,
}

impl Rows {
    /// With no axis, the one row is the whole tensor in row-major order.
    pub fn new(stream: &Stream, x: &Tensor, axis: Option<isize>) -> Result<Self> {
        stream.check_usable(&x.core)?;
        let (moved, kept, axis) = match axis {
            None => (x.clone(), Dims::new(), 0),
            Some(axis) => {
                let axis = x.layout().axis(axis)?;
                let others = || (0..x.shape().len()).filter(|&other| other != axis);
                (
                    x.view(x.layout().select(others().chain([axis]))),
                    others().map(|other| x.shape()[other]).collect(),
                    axis,
                )
            }
        };
        let shape = [kept.iter().product(), moved.shape()[kept.len()..].iter().product()];
        let matrix = match moved.layout().reshape(&shape).filter(|layout| layout.strides[1] == 1 || shape[1] == 1) {
            Some(layout) => x.view(layout),
            None => stream.copy(&moved)?.reshape(shape)?,
        };
        Ok(Self { matrix, kept, axis })
    }

    /// Undoes `new` for a contiguous `result` that has a row for each of `matrix`: it restores the other axes, and
    /// moves the working axis back to its place.
    pub fn restore(&self, stream: &Stream, result: &Tensor) -> Result<Tensor> {
        let last = self.kept.len();
        let shape: Dims = self.kept.iter().copied().chain([result.shape()[1]]).collect();
        let axes = (0..self.axis).chain([last]).chain(self.axis..last);
        stream.contiguous(&result.view(Layout::contiguous(&shape).select(axes)))
    }
}

/// Runs of rows over which each matrix fits a binding. A single row that does not is left for the
/// launch to refuse, which names the limit.
pub fn batches<const N: usize>(stream: &Stream, matrices: [&Tensor; N]) -> Vec<Range<usize>> {
    batches_within(stream, matrices, usize::MAX)
}

/// As `batches`, with at most `limit` bytes of each matrix too.
pub fn batches_within<const N: usize>(stream: &Stream, matrices: [&Tensor; N], limit: usize) -> Vec<Range<usize>> {
    let bytes = |rows: usize, x: &Tensor| (rows.saturating_sub(1) * x.strides()[0] + x.shape()[1]) * x.dtype().size();
    let spans = |extents: &[usize]| matrices.map(|matrix| bytes(extents[0], matrix));
    let pieces = split::to_fit(&matrices[0].shape()[..1], stream.capabilities().max_binding_bytes.min(limit), spans);
    pieces.into_iter().map(|piece| piece[0].clone()).collect()
}

/// A view of some rows.
pub fn take(matrix: &Tensor, rows: &Range<usize>) -> Tensor {
    matrix.view(matrix.layout().window([rows]))
}

/// A matrix as a batch of one.
pub fn one_batch(matrix: &Tensor) -> Result<Tensor> {
    matrix.reshape([1, matrix.shape()[0], matrix.shape()[1]])
}

/// Calls `body` with a writable view of some rows.
pub fn write<R>(matrix: &mut Tensor, rows: &Range<usize>, body: impl FnOnce(&mut Tensor) -> R) -> R {
    matrix.with_layout(matrix.layout().window([rows]), body)
}

/// The elements that a thread can load at once from the rows of all these matrices.
pub fn packet_width(matrices: &[&Tensor]) -> usize {
    let width = 16 / matrices[0].dtype().size();
    let is_whole =
        |matrix: &&Tensor| matrix.has_aligned_rows() && matrix.shape().last().is_some_and(|len| len % width == 0);
    if matrices.iter().all(is_whole) { width } else { 1 }
}
