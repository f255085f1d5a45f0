//! Exact, brute-force search for the k nearest neighbours (k-NN).
//!
//! One pass over the data keeps only the best score in each group of rows. A query's best k rows lie in its best k
//! groups, so only those groups are scored again, and sorted. A batched Euclidean search first *settles* the groups
//! whose rank that pass's rounding leaves in doubt, by their exact distances.

mod maxima;
mod scores;
pub(crate) mod select;
mod settle;

use std::ops::Range;

#[cfg(feature = "index")]
pub(crate) use scores::lanes_for;
use scores::{Columns, Scorer};

use super::rows::Rows;
use super::sort::MAX_LEN;
use super::{TopK, full, map};
use crate::backend::Capabilities;
use crate::build::abi::DType;
use crate::error::{Error, Result, require};
use crate::runtime::layout::Dims;
use crate::runtime::{Stream, Tensor, Work};

/// A part's rows, unless it is its segment's last, are a multiple of the widest tile.
const TILE: usize = 256;
/// The most `f32` scores in one piece of scratch.
const MAX_SCORES: usize = 1 << 24;
const MAX_DIMENSIONS: usize = 1 << 16;
const MAX_K: usize = 1 << 16;

/// How near a row is to a query.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Metric {
    /// The dot product, largest first.
    #[default]
    #[doc(alias = "METRIC_INNER_PRODUCT")]
    Dot,
    /// The cosine, largest first. It is 0 with a vector of zeros.
    Cosine,
    /// The Euclidean distance, smallest first.
    #[doc(alias = "METRIC_L2", alias = "euclidean")]
    L2,
}

/// The options of [`nearest`].
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Search<'a> {
    k: usize,
    metric: Metric,
    live: Option<&'a Tensor<u8>>,
    terms: Option<&'a Tensor<f32>>,
}

impl<'a> Search<'a> {
    /// The best `k` rows for each query, by dot product.
    pub fn new(k: usize) -> Self {
        Self { k, metric: Metric::Dot, live: None, terms: None }
    }

    /// How rows are ranked.
    pub fn metric(self, metric: Metric) -> Self {
        Self { metric, ..self }
    }

    /// One byte for each row of all the segments. Rows with a 0 are passed over, whatever they hold.
    pub fn live(self, mask: &'a Tensor<u8>) -> Self {
        Self { live: Some(mask), ..self }
    }

    /// A term for each row, such that `dot + term` ranks it. Keeping these saves a pass. The term is 0 for the dot
    /// product, and -infinity for a dead row. For a distance it is `-|row|² / 2`, summed by at least [`lanes_for`]
    /// threads. The tensor is contiguous, and the cosine cannot take one.
    #[cfg(feature = "index")]
    pub(crate) fn terms(self, terms: &'a Tensor<f32>) -> Self {
        Self { terms: Some(terms), ..self }
    }
}

/// Rows of one segment that one launch can read.
struct Part {
    data: Tensor,
    live: Option<Tensor<u8>>,
    terms: Option<Tensor<f32>>,
    first_row: usize,
    first_group: usize,
}

impl Part {
    fn new(data: Tensor) -> Self {
        Self { data, live: None, terms: None, first_row: 0, first_group: 0 }
    }

    /// Some of its rows, with the same place among all the rows and groups.
    fn slice(&self, rows: Range<usize>) -> Result<Self> {
        let live = self.live.as_ref().map(|mask| mask.slice(0, rows.clone())).transpose()?;
        let terms = self.terms.as_ref().map(|terms| terms.slice(0, rows.clone())).transpose()?;
        Ok(Self { data: self.data.slice(0, rows)?, live, terms, ..*self })
    }
}

/// For each query, the nearest rows of `segments`, which are numbered through as if joined.
///
/// The last axis of `queries`, and the second of each segment, is a vector of `f16`, `bf16` or `f32`.
/// The result has `k` in place of that axis. Equal scores go by row. If fewer than `k` rows exist, are live
/// and have a score that is not NaN, the rest have index `u32::MAX` and an infinitely bad score.
///
/// ```
/// # use warpline::{Engine, ops};
/// # let stream = Engine::builder().build()?.stream()?;
/// let old = stream.upload(&[0.0_f32, 0.0, 9.0, 9.0], [2, 2])?;
/// let new = stream.upload(&[3.0, 4.0], [1, 2])?;
/// let query = stream.upload(&[3.0, 4.0], [2])?;
/// let found = ops::nearest(&stream, &query, &[&old, &new], ops::Search::new(2).metric(ops::Metric::L2))?;
/// assert_eq!(stream.download(&found.indices).wait()?, [2, 0]);
/// # Ok::<(), warpline::Error>(())
/// ```
///
/// # Errors
/// [`Error::InvalidInput`] if the vectors differ in length or type, or the mask does not have a byte for each row.
/// [`Error::Unsupported`] for any other type, or if `k` or the dimensions exceed 65,536.
#[doc(alias = "knn")]
pub fn nearest<T>(
    stream: &Stream,
    queries: &Tensor<T>,
    segments: &[&Tensor<T>],
    search: Search<'_>,
) -> Result<TopK<f32>> {
    let (len, total) = check(queries, segments, search)?;
    let bytes = (total * len * queries.dtype().size()) as u64;
    let _operation =
        stream.operation("nearest", Work { bytes, flops: (2 * total as u64).saturating_mul(queries.len() as u64) });
    let queries = Rows::new(stream, queries.as_untyped(), Some(-1))?;
    let shape: Dims = queries.kept.iter().copied().chain([search.k]).collect();
    let (count, k) = (queries.matrix.shape()[0], search.k.min(total));
    let padding = || {
        let worst = if search.metric == Metric::L2 { f32::INFINITY } else { f32::NEG_INFINITY };
        Ok([full(stream, [count, search.k], worst)?.cast(), full(stream, [count, search.k], u32::MAX)?.cast()])
    };
    let finish = |[values, indices]: [Tensor; 2]| {
        Ok(TopK { values: values.reshape(&shape)?.cast(), indices: indices.reshape(&shape)?.cast() })
    };
    if count == 0 || k == 0 {
        return padding().and_then(finish);
    }

    let group = group_size([count, total, k], len * queries.matrix.dtype().size(), search.metric);
    let (parts, groups) = cut(stream, segments, search, group)?;
    // Enough queries to keep the tensor cores busy, even where their maxima then take more scratch.
    let widest = groups.max(k.min(groups) * group);
    let fitting = (stream.capabilities().max_binding_bytes / 4 / widest.max(len)).max(1);
    let batch = (MAX_SCORES / widest).max(if widest == groups { 256 } else { 1 }).min(fitting).min(4096);
    let batch = batch.min(most_at_once(stream, flops_per_query(&parts, k * group)));
    let search_batch = |range: Range<usize>| {
        let queries = stream.contiguous(&queries.matrix.slice(0, range)?)?;
        let scorer = Scorer { stream, queries: &queries, metric: search.metric, group };
        let [scores, rows] = match count == 1 && total <= MAX_SCORES {
            true => by_rows(&scorer, &parts, total, k),
            false => by_groups(&scorer, &parts, groups, k),
        }?;
        let distances = || map(stream, &scores, |negated_square| negated_square.abs().sqrt());
        Ok([if search.metric == Metric::L2 { distances()? } else { scores }, rows])
    };
    if count <= batch && k == search.k {
        return search_batch(0..count).and_then(finish);
    }
    // The results come first, so that a search too large to hold them fails before it has begun.
    let mut found: [Tensor; 2] = padding()?;
    for start in (0..count).step_by(batch) {
        let range = start..count.min(start + batch);
        for (all, own) in found.iter_mut().zip(search_batch(range.clone())?) {
            all.with_layout(all.layout().window([&range, &(0..k)]), |place| stream.copy_view(&own, place))?;
        }
    }
    finish(found)
}

/// Gives the vectors' length, and the rows in all.
fn check<T>(queries: &Tensor<T>, segments: &[&Tensor<T>], search: Search<'_>) -> Result<(usize, usize)> {
    if !matches!(queries.dtype(), DType::F16 | DType::BF16 | DType::F32) {
        return Err(Error::Unsupported(format!("nearest in {}; use f16, bf16 or f32", queries.dtype())));
    }
    let len = queries.shape().last().copied().unwrap_or(0);
    require!(len > 0, "a query needs at least one element, but the shape is {:?}", queries.shape());
    for segment in segments {
        let fits = segment.dtype() == queries.dtype() && matches!(*segment.shape(), [_, columns] if columns == len);
        require!(fits, "cannot search {segment:?} with queries of {queries:?}");
    }
    let total = segments.iter().fold(0_usize, |total, segment| total.saturating_add(segment.shape()[0]));
    if let Some(mask) = search.live {
        require!(mask.shape() == [total], "the mask has shape {:?}, not [{total}]", mask.shape());
    }
    if len > MAX_DIMENSIONS || search.k > MAX_K || total > MAX_LEN {
        let limits = format!("{MAX_DIMENSIONS} dimensions, a k of {MAX_K} and {MAX_LEN} rows");
        return Err(Error::Unsupported(format!("nearest takes at most {limits}")));
    }
    Ok((len, total))
}

/// The rows in a group, for the least traffic. Larger groups have fewer maxima to rank, and more rows to score again.
fn group_size([count, total, k]: [usize; 3], row_bytes: usize, metric: Metric) -> usize {
    // A maximum is written and then ranked, which for a large k takes as long as moving 32 bytes. A Euclidean search
    // settles it between two rankings.
    let ranking = if k > 256 { 32 } else { 8 };
    let of_maximum = if metric == Metric::L2 && count > 1 { 12 + 2 * ranking } else { 4 + ranking };
    // A single score also passes through a map, and needs a pass for its row's norm.
    let of_score = of_maximum + 12 + if metric == Metric::Dot { 0 } else { (row_bytes / count) as u64 };
    let bytes = |&group: &usize| {
        let (maxima, rescored) = (total.div_ceil(group) as u64, total.min(k * group) as u64);
        maxima * if group == 1 { of_score } else { of_maximum } + rescored * (row_bytes as u64 + 32)
    };
    [64, 8, 1].into_iter().min_by_key(bytes).unwrap_or(1)
}

/// How many items of this cost one launch may take.
fn most_at_once(stream: &Stream, flops_each: u64) -> usize {
    let most = stream.capabilities().max_launch_flops.map_or(u64::MAX, |flops| flops / flops_each.max(1));
    usize::try_from(most).unwrap_or(usize::MAX).max(1)
}

/// What it costs to read one row of a matrix and score it.
fn flops_per_row(matrix: &Tensor) -> u64 {
    (matrix.shape()[1] * matrix.dtype().size()) as u64 * Capabilities::FLOPS_PER_BYTE
}

/// The most that a query adds to one launch: to the pass on the tensor cores, or to the scoring of its groups.
fn flops_per_query(parts: &[Part], rescored: usize) -> u64 {
    let of_part = |Part { data, .. }: &Part| {
        let rescoring = data.shape()[0].min(rescored) as u64 * flops_per_row(data);
        rescoring.max(2 * data.len() as u64 / Capabilities::TENSOR_CORE_SPEEDUP)
    };
    parts.iter().map(of_part).max().unwrap_or(0)
}

/// Cuts the segments into parts, and also returns the number of groups. Each part starts a new group.
fn cut<T>(stream: &Stream, segments: &[&Tensor<T>], search: Search<'_>, group: usize) -> Result<(Vec<Part>, usize)> {
    let live = search.live.map(|mask| stream.contiguous(mask.as_untyped())).transpose()?;
    let (mut parts, mut first_row, mut first_group) = (Vec::new(), 0, 0);
    for segment in segments {
        let matrix = Rows::new(stream, segment.as_untyped(), Some(1))?.matrix;
        let row_bytes = matrix.strides()[0].max(matrix.shape()[1]) * matrix.dtype().size();
        let in_time = most_at_once(stream, flops_per_row(&matrix)).max(TILE);
        let most =
            ((stream.capabilities().max_binding_bytes / row_bytes).min(MAX_SCORES).min(in_time) / TILE * TILE).max(1);
        for start in (0..matrix.shape()[0]).step_by(most) {
            let rows = most.min(matrix.shape()[0] - start);
            let live = live.as_ref().map(|mask| mask.slice(0, first_row..first_row + rows)).transpose()?;
            parts.push(Part {
                data: matrix.slice(0, start..start + rows)?,
                live: live.map(Tensor::cast),
                terms: search.terms.map(|terms| terms.slice(0, first_row..first_row + rows)).transpose()?,
                first_row,
                first_group,
            });
            (first_row, first_group) = (first_row + rows, first_group + rows.div_ceil(group));
        }
    }
    Ok((parts, first_group))
}

/// A lone query's scores are few enough to keep, which takes fewer launches.
fn by_rows(scorer: &Scorer<'_>, parts: &[Part], total: usize, k: usize) -> Result<[Tensor; 2]> {
    let stream = scorer.stream;
    let mut all = stream.output(DType::F32, &[1, total])?;
    for part in parts {
        let own = all.layout().window([&(0..1), &(part.first_row..part.first_row + part.data.shape()[0])]);
        all.with_layout(own, |scores| scorer.run(part, Columns::Rows, scores.cast_mut()))?;
    }
    let best = select::ranked(stream, &all, None, k)?[1].clone().cast();
    // Scoring the chosen rows again gives their ids, with `u32::MAX` for any that is dead.
    let (mut scores, mut ids) = (stream.empty([1, k])?, stream.empty([1, k])?);
    parts.iter().try_for_each(|part| scorer.run(part, Columns::Chosen(&best, &mut ids), &mut scores))?;
    Ok([scores.cast(), ids.cast()])
}

fn by_groups(scorer: &Scorer<'_>, parts: &[Part], groups: usize, k: usize) -> Result<[Tensor; 2]> {
    let (stream, count) = (scorer.stream, scorer.queries.shape()[0]);
    let (mut maxima, mut has_computed_norms) = (stream.output(DType::F32, &[count, groups])?, false);
    for part in parts {
        let own = part.first_group..part.first_group + part.data.shape()[0].div_ceil(scorer.group);
        let own = maxima.layout().window([&(0..count), &own]);
        has_computed_norms |= maxima.with_layout(own, |maxima| maxima::find(scorer, part, maxima))?;
    }
    // A lone query's maxima are of true distances already.
    if scorer.metric == Metric::L2 && count > 1 && groups > k {
        settle::settle(scorer, parts, &mut maxima, k, has_computed_norms)?;
    }
    // The chosen groups ascend, so that equal scores go by row.
    let chosen = select::positions(stream, &maxima, k.min(groups))?;

    let shape = [count, chosen.shape()[1] * scorer.group];
    let (mut scores, mut ids) = (stream.empty(shape)?, stream.empty(shape)?);
    parts.iter().try_for_each(|part| scorer.run(part, Columns::Groups(&chosen, &mut ids), &mut scores))?;
    select::ranked(stream, scores.as_untyped(), Some(ids.as_untyped()), k)
}
