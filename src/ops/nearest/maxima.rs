//! The pass over all the data, which keeps each group's best score.

use super::scores::{Columns, Scorer};
use super::{GROUP, MAX_SCORES, Metric, Part, TILE};
use crate::backend::Grid;
use crate::error::Result;
use crate::ops::map_in_place;
use crate::ops::matmul::operands::aligned;
use crate::ops::matmul::{Epilogue, multiply_into, wgmma};
use crate::ops::reduce::{self, Op};
use crate::ops::rows::one_batch;
use crate::runtime::Tensor;
use crate::runtime::kernels::NearestWgmma;

/// Fills `maxima`, which has a row for each query and a column for each of the part's groups.
pub fn find(scorer: &Scorer<'_>, part: &Part, maxima: &mut Tensor) -> Result<()> {
    let (stream, count) = (scorer.stream, scorer.queries.shape()[0]);
    // For a single query, a product with an all but empty tile gains nothing.
    if count > 1 && wgmma::can_run(stream.capabilities(), part.data.dtype()) && part.data.has_aligned_rows() {
        return in_registers(scorer, part, maxima);
    }
    let (rows, step) = (part.data.shape()[0], (MAX_SCORES / count).div_ceil(TILE) * TILE);
    for start in (0..rows).step_by(step) {
        let range = start..rows.min(start + step);
        let live = part.live.as_ref().map(|mask| mask.slice(0, range.clone())).transpose()?;
        let chunk = Part { data: part.data.slice(0, range.clone())?, live, ..*part };
        let mut scores = stream.empty([count, range.len()])?;
        if count > 1 {
            by_product(scorer, &chunk, &mut scores)?;
        } else {
            scorer.run(&chunk, Columns::Rows, &mut scores)?;
        }
        let own = maxima.layout().window([&(0..count), &(start / GROUP..range.end.div_ceil(GROUP))]);
        maxima.with_layout(own, |maxima| reduce::by_groups(stream, Op::Max, scores.as_untyped(), GROUP, maxima))?;
    }
    Ok(())
}

fn by_product(scorer: &Scorer<'_>, part: &Part, scores: &mut Tensor<f32>) -> Result<()> {
    let (stream, queries, data) = (scorer.stream, one_batch(scorer.queries)?, one_batch(&part.data)?);
    let layout = one_batch(scores.as_untyped())?.layout().clone();
    scores.cast_mut().with_layout(layout, |dots| multiply_into(stream, &queries, &data, &Epilogue::new(), dots))?;
    let terms = scorer.terms(part)?.slice(1, ..data.shape()[1])?;
    map_in_place(stream, scores, &terms, |dot, term| {
        let score = if scorer.metric == Metric::Cosine { dot * term } else { dot + term };
        (!score.is_nan()).select(score, f32::NEG_INFINITY)
    })
}

fn in_registers(scorer: &Scorer<'_>, part: &Part, maxima: &mut Tensor) -> Result<()> {
    let stream = scorer.stream;
    let readable = |matrix: &Tensor| aligned(stream, &one_batch(matrix)?, false).map(|(stored, _)| stored);
    let (a, b, count) = (&readable(scorer.queries)?, &readable(&part.data)?, maxima.shape()[0]);
    let cluster = if count > wgmma::TILE_ROWS && stream.capabilities().multiprocessors > 1 { 2 } else { 1 };
    let (m_tiles, n_tiles) = (count.div_ceil(cluster * wgmma::TILE_ROWS), b.shape()[1].div_ceil(TILE));
    let blocks = (m_tiles * n_tiles).min(stream.capabilities().multiprocessors / cluster) * cluster;
    let has_terms = scorer.metric != Metric::Dot || part.live.is_some();
    let kernel = NearestWgmma {
        a,
        b,
        terms: &if has_terms { scorer.terms(part) } else { stream.empty([]) }?,
        has_terms: has_terms.into(),
        scales: (scorer.metric == Metric::Cosine).into(),
        groups: maxima.shape()[1] as u32,
        stride: maxima.strides()[0],
        maxima: maxima.cast_mut(),
        batches: 1,
        m: count as u32,
        n: b.shape()[1] as u32,
        m_tiles: m_tiles as u32,
        n_tiles: n_tiles as u32,
        k_steps: a.shape()[2].div_ceil(wgmma::TILE_DEPTH) as u32,
        a_batched: 0,
        b_batched: 0,
        cluster,
    };
    // SAFETY: TMA keeps its loads within the views, any terms cover whole tiles, and the maxima are
    // checked. The grid is whole clusters, and the shared memory is what the kernel lays out.
    unsafe { kernel.launch(stream, Grid::blocks(blocks).shared_bytes(wgmma::SHARED_BYTES)) }
}
