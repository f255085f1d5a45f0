//! Top-k selection from each row of scores. A search's rows are few and short, so the launches of the general method
//! would take longer than the search. On CUDA, `cuda/ops/nearest/select_rows.cu` needs only one or two.

use crate::backend::Grid;
use crate::error::Result;
use crate::ops::indexing::take_along_rows;
use crate::ops::sort::{Order, first, sort};
use crate::runtime::kernels::SelectRows;
use crate::runtime::{Stream, Tensor};

const MAX_K: usize = 1024;
/// The scores that a block holds.
const SECTION: usize = 16 * 1024;
const SHORT_ROW: usize = 1024;
const MANY_ROWS: usize = 2048;

/// The largest `k` of contiguous `scores`, which have no NaN, largest first. With them come their `ids`, or else their
/// positions. Ties go by position.
pub fn ranked(stream: &Stream, scores: &Tensor, ids: Option<&Tensor>, k: usize) -> Result<[Tensor; 2]> {
    // The kernel gives a row a whole multiprocessor, and a sort packs several short rows into one.
    let [rows, len] = [0, 1].map(|axis| scores.shape()[axis]);
    if has_kernel(stream, k) && (len > SHORT_ROW || rows < MANY_ROWS) {
        return in_sections(stream, scores, ids, k, true);
    }
    let [values, positions] = first(stream, scores, Order::Largest, k)?;
    Ok([values, ids.map_or(Ok(positions.clone()), |ids| take_along_rows(stream, ids, &positions))?])
}

/// The positions of each row's largest `k` scores, in ascending order of position.
pub fn positions(stream: &Stream, scores: &Tensor, k: usize) -> Result<Tensor<u32>> {
    if has_kernel(stream, k) {
        return in_sections(stream, scores, None, k, false).map(|[_, positions]| positions.cast());
    }
    sort(stream, &first(stream, scores, Order::Largest, k)?[1], 1).map(Tensor::cast)
}

fn has_kernel(stream: &Stream, k: usize) -> bool {
    stream.capabilities().tier.is_some() && k <= MAX_K
}

fn in_sections(stream: &Stream, scores: &Tensor, ids: Option<&Tensor>, k: usize, sorts: bool) -> Result<[Tensor; 2]> {
    let (rows, len) = (scores.shape()[0], scores.shape()[1]);
    let sections = len.div_ceil(SECTION);
    let kept = (sections - 1) * k + k.min(len - (sections - 1) * SECTION);
    let (mut kept_scores, mut kept_ids) = (stream.empty([rows, kept])?, stream.empty([rows, kept])?);
    let kernel = SelectRows {
        scores: &scores.typed()?,
        ids: &ids.unwrap_or(scores).reinterpret()?,
        kept_scores: &mut kept_scores,
        kept_ids: &mut kept_ids,
        len: len as u32,
        k: k as u32,
        sections: sections as u32,
        has_ids: ids.is_some().into(),
        sorts: (sorts && sections == 1).into(),
        stride: len,
        kept_stride: kept,
    };
    // SAFETY: a block reads only below `len`, and writes its own section's share of `kept`.
    unsafe { kernel.launch(stream, Grid::blocks(rows * sections)) }?;
    let (scores, ids) = (kept_scores.cast(), kept_ids.cast());
    if sections == 1 { Ok([scores, ids]) } else { in_sections(stream, &scores, Some(&ids), k, sorts) }
}
