//! The first pass of a search, which reads all the data and keeps only the group maxima: each group's best score.

use super::scores::{Columns, Scorer};
use super::{MAX_SCORES, Metric, Part, TILE};
use crate::build::abi::DType;
use crate::error::Result;
use crate::expr::Expr;
use crate::ops::matmul::{Plan, Problem, Purpose, Scoring, Terms, multiply};
use crate::ops::reduce::{self, Op};
use crate::ops::rows::one_batch;
use crate::ops::{map, map_in_place};
use crate::runtime::Tensor;

/// The most bytes of data in one padded copy.
const MAX_COPY_BYTES: usize = 128 << 20;

/// Fills `maxima`, which has a row for each query and a column for each of the part's groups. Tells whether the
/// product found the rows' norms by itself, which it does less exactly.
pub fn find(scorer: &Scorer<'_>, part: &Part, maxima: &mut Tensor) -> Result<bool> {
    let (count, rows, group) = (scorer.queries.shape()[0], part.data.shape()[0], scorer.group);
    let queries = one_batch(scorer.queries)?;
    let needs_norms = scorer.metric != Metric::Dot && part.terms.is_none();
    let plan_for = |data: &Tensor| {
        let purpose = Purpose::Maxima { needs_norms };
        // For a single query, a product with an all but empty tile gains nothing.
        let is_fused = count > 1 && group > 1;
        one_batch(data)
            .map(|data| is_fused.then(|| Plan::new(scorer.stream, &Problem::new(&queries, &data, purpose)))?)
    };
    let whole_plan = plan_for(&part.data)?;
    let step = match whole_plan {
        Some(plan) if plan.copies_b() => MAX_COPY_BYTES / (part.data.bytes() / rows),
        Some(_) => rows,
        None => MAX_SCORES / count,
    };
    let (step, mut has_computed_norms) = (step.max(1).next_multiple_of(TILE), false);
    for range in (0..rows).step_by(step).map(|start| start..rows.min(start + step)) {
        let chunk = part.slice(range.clone())?;
        let plan = if step >= rows || whole_plan.is_none() { whole_plan } else { plan_for(&chunk.data)? };
        has_computed_norms |= needs_norms && plan.is_some_and(|plan| plan.computes_norms());
        let own = maxima.layout().window([&(0..count), &(range.start / group..range.end.div_ceil(group))]);
        maxima.with_layout(own, |maxima| match plan {
            Some(plan) => in_registers(scorer, &plan, &chunk, maxima),
            None => through_memory(scorer, &chunk, maxima),
        })?;
    }
    Ok(has_computed_norms)
}

fn in_registers(scorer: &Scorer<'_>, plan: &Plan, part: &Part, maxima: &mut Tensor) -> Result<()> {
    // With the terms that an index has kept, any metric ranks as `dot + term`.
    let (stream, metric) = (scorer.stream, if part.terms.is_some() { Metric::Dot } else { scorer.metric });
    let has_terms = part.terms.is_some() || (metric != Metric::Dot && !plan.computes_norms());
    let mask = |live: &Tensor<u8>| map(stream, live, |live| live.ne(0).select(live.cast::<f32>() * 0.0, f32::NAN));
    let found = if has_terms { Some(scorer.terms(part)) } else { part.live.as_ref().map(mask) }.transpose()?;
    let terms = match &found {
        Some(factors) if has_terms && metric == Metric::Cosine => {
            Terms { column_scales: Some(factors), ..Terms::default() }
        }
        addends => Terms { bias: addends.as_ref().map(Tensor::as_untyped), ..Terms::default() },
    };
    let (operands, layout) =
        ([&one_batch(scorer.queries)?, &one_batch(&part.data)?], one_batch(maxima)?.layout().clone());
    maxima.with_layout(layout, |maxima| {
        plan.maxima(stream, operands, &terms, Scoring { group: scorer.group, metric }, maxima)
    })
}

fn through_memory(scorer: &Scorer<'_>, part: &Part, maxima: &mut Tensor) -> Result<()> {
    let (stream, shape) = (scorer.stream, [scorer.queries.shape()[0], part.data.shape()[0]]);
    if shape[0] == 1 {
        let mut scores = stream.empty(shape)?;
        scorer.run(part, Columns::Rows, &mut scores)?;
        return reduce::by_groups(stream, Op::Max, scores.as_untyped(), scorer.group, maxima);
    }
    let (queries, data) = (one_batch(scorer.queries)?, one_batch(&part.data)?);
    let mut dots: Tensor<f32> =
        multiply(stream, &queries, &data, &Terms::default(), DType::F32)?.reshape(shape)?.cast();
    let terms = scorer.terms(part)?;
    let score = |dot: Expr<f32>, term: Expr<f32>| {
        let score = if scorer.metric == Metric::Cosine { dot * term } else { dot + term };
        (!score.is_nan()).select(score, f32::NEG_INFINITY)
    };
    if scorer.group == 1 {
        return map_in_place(stream, maxima.cast_mut(), (&dots, &terms), |_, (dot, term)| score(dot, term));
    }
    map_in_place(stream, &mut dots, &terms, score)?;
    reduce::by_groups(stream, Op::Max, dots.as_untyped(), scorer.group, maxima)
}
