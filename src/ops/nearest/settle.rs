//! Makes the group maxima of a batched Euclidean search rank exactly. Their score, `q·r - |r|² / 2`, cancels far from
//! the origin. So `cuda/ops/nearest/settle_groups.cu` bounds its error, and sums `|q - r|²` for the groups whose rank
//! is in doubt.

use super::scores::{Scorer, lanes_for};
use super::{Part, most_at_once, select};
use crate::backend::{Capabilities, Grid};
use crate::error::Result;
use crate::ops::rows;
use crate::runtime::Tensor;
use crate::runtime::kernels::SettleGroups;

/// The groups that a block can hold in doubt.
const MAX_PER_BLOCK: usize = 1024;

/// Rewrites `maxima`, so that the best `k` of each row are the groups that hold the nearest rows. There are more
/// groups than `k`. With `has_computed_norms`, the product found some of the rows' norms.
pub fn settle(
    scorer: &Scorer<'_>,
    parts: &[Part],
    maxima: &mut Tensor,
    k: usize,
    has_computed_norms: bool,
) -> Result<()> {
    let (stream, queries) = (scorer.stream, scorer.queries);
    let (count, len) = (queries.shape()[0], queries.shape()[1]);
    let leaders: Tensor<f32> = select::ranked(stream, maxima, None, k + 1)?[0].typed()?;
    let query_terms = scorer.terms(&Part::new(queries.clone()))?;
    // Every part must use one margin, so this is for the fewest lanes that any has.
    let lanes = if has_computed_norms { 1 } else { lanes_for(len, 16 / queries.dtype().size()) };
    let norm_error = sum_error(len.div_ceil(lanes));
    let no_mask = stream.empty([])?;
    for part in parts {
        let (data, groups) = (&part.data, part.data.shape()[0].div_ceil(scorer.group));
        let width = rows::packet_width(&[queries, data]);
        // At worst each query takes a difference, a square and a sum of every element, which it finds in the cache.
        let flops_per_query = 8 * data.len() as u64;
        let step = most_at_once(stream, flops_per_query).min(count);
        for batch in (0..count).step_by(step).map(|start| start..count.min(start + step)) {
            let per_block = groups_per_block(stream.capabilities(), batch.len() * groups, len);
            let grid =
                Grid::blocks(batch.len() * groups.div_ceil(per_block)).flops(batch.len() as u64 * flops_per_query);
            let own = maxima.layout().window([&batch, &(part.first_group..part.first_group + groups)]);
            maxima.with_layout(own, |maxima| {
                let kernel = SettleGroups {
                    queries: &rows::take(queries, &batch),
                    data,
                    live: part.live.as_ref().unwrap_or(&no_mask),
                    leaders: &leaders.slice(0, batch.clone())?,
                    query_terms: &query_terms.slice(1, batch.clone())?,
                    stride: maxima.strides()[0],
                    maxima: maxima.cast_mut(),
                    count: batch.len() as u32,
                    k: k as u32,
                    per_block: per_block as u32,
                    has_live: part.live.is_some().into(),
                    lanes: lanes_for(len, width) as u32,
                    rows: data.shape()[0] as u32,
                    len: len as u32,
                    group: scorer.group as u32,
                    dot_error: sum_error(len),
                    norm_error,
                    query_stride: len,
                    data_stride: data.strides()[0],
                    width,
                };
                // SAFETY: a block writes only its own groups of one query, of which it can hold `per_block`, and
                // reads a row only if it is below `rows`. Each query has k + 1 leaders and a term.
                unsafe { kernel.launch(stream, grid) }
            })?;
        }
    }
    Ok(())
}

/// The most relative error of a sum of `terms` products in `f32`, with room for joining such sums. Tensor cores
/// truncate, so each step may lose a whole unit in the last place.
fn sum_error(terms: usize) -> f32 {
    (terms + 8) as f32 * f32::EPSILON
}

/// Few enough that the blocks fill the device, and keep to its loop budget, even if every group is in doubt.
fn groups_per_block(device: &Capabilities, groups_of_all_queries: usize, len: usize) -> usize {
    let within_budget = device.loop_budget.map_or(usize::MAX, |budget| budget / (len + 256));
    (groups_of_all_queries / (8 * device.multiprocessors)).min(within_budget).clamp(1, MAX_PER_BLOCK)
}
