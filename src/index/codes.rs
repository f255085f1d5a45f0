//! Scalar quantisation (SQ8): a vector is kept as `centre + scale * code`, with an `i8` for each element.
//!
//! A search quantises its queries in the same way, multiplies the queries' codes by the rows', and keeps each group's
//! best score. It then reranks the best groups with the queries as they were given.

use std::ops::Range;

use super::scan::{self, Ranges};
use super::store::{Best, Store, runs};
use crate::backend::Grid;
use crate::build::abi::DType;
use crate::error::Result;
use crate::kernel::{BuiltIn, Expr, In, Out, SUBGROUP};
use crate::ops::matmul::scaled::scaled_product;
use crate::ops::matmul::{Plan, Problem, Purpose, Scoring, Terms};
use crate::ops::nearest::select;
use crate::ops::quantize::{quantize_as, widen};
use crate::ops::reduce::{self, Op};
use crate::ops::rows::one_batch;
use crate::ops::{self, Epilogue, Metric};
use crate::runtime::{Stream, Tensor};

/// The most maxima, or scores, in one piece of scratch.
const MAX_SCRATCH: usize = 1 << 25;
/// Without tensor cores for bytes, up to this many queries are quicker to score one by one.
const MAX_SCANNED_QUERIES: usize = 4;

#[derive(Clone)]
pub struct Codes {
    /// One for each row.
    pub scales: Tensor<f32>,
    pub centre: Tensor<f32>,
}

/// Codes and their scales. Encoding what has been decoded gives the same codes again.
pub fn encode(stream: &Stream, vectors: &Tensor, centre: &Tensor<f32>) -> Result<(Tensor, Tensor<f32>)> {
    quantize_as(stream, &centred(stream, vectors, centre)?, DType::I8)
}

fn centred(stream: &Stream, vectors: &Tensor, centre: &Tensor<f32>) -> Result<Tensor> {
    ops::map(stream, (vectors, centre), |(x, centre)| x.cast::<f32>() - centre).map(Tensor::into_untyped)
}

impl Codes {
    pub fn decode(&self, stream: &Stream, codes: Tensor, rows: Range<usize>) -> Result<Tensor> {
        let mut vectors = widen(stream, &codes, Some(&self.scales.slice(0, rows)?), DType::F32)?.cast::<f32>();
        ops::map_in_place(stream, &mut vectors, &self.centre, |x, centre| x + centre)?;
        Ok(vectors.into_untyped())
    }

    /// As [`scan::best`], for `f32` queries as they were given.
    pub fn scan(
        &self,
        stream: &Stream,
        store: &Store,
        queries: &Tensor,
        ranges: &Ranges<'_>,
        k: usize,
    ) -> Result<Best> {
        if store.by_distance {
            return scan::best(stream, store, &centred(stream, queries, &self.centre)?, ranges, k);
        }
        let mut best = scan::best(stream, store, queries, ranges, k)?;
        let of_centre = ops::map(stream, (queries, &self.centre), |(query, centre)| query.cast::<f32>() * centre)?;
        let of_centre = ops::sum(stream, &of_centre, 1)?.unsqueeze(1)?;
        ops::map_in_place(stream, &mut best.scores, &of_centre, |score, of_centre| score + of_centre)?;
        Ok(best)
    }

    pub fn search(&self, stream: &Stream, store: &Store, queries: &Tensor, k: usize, effort: f32) -> Result<Best> {
        let (count, rows) = (queries.shape()[0], store.rows());
        let chosen = (((k + k / 4 + 4) as f32 * effort) as usize).clamp(k, k.max(rows));
        // Larger groups have fewer maxima to rank, and more rows to score again.
        let group = if chosen * 40 * store.row_bytes() > rows { 8 } else { 64 };
        let has_tensor_cores = first_pass(stream, &store.vectors.slice(0, ..1)?, store)?.is_some();
        if 4 * chosen * group > rows || (!has_tensor_cores && count <= MAX_SCANNED_QUERIES) {
            return self.scan(stream, store, queries, &Ranges::whole(stream, count, rows)?, k);
        }
        Best::in_batches(stream, count, (MAX_SCRATCH / rows.div_ceil(group)).min(4096), |batch| {
            let queries = queries.slice(0, batch)?;
            let groups = select::positions(stream, &self.maxima(stream, store, &queries, group)?, chosen)?;
            self.scan(stream, store, &queries, &Ranges::groups(stream, &groups, group, rows)?, k)
        })
    }

    fn encode_queries(&self, stream: &Stream, store: &Store, queries: &Tensor) -> Result<(Tensor, Tensor<f32>)> {
        if store.by_distance {
            return encode(stream, queries, &self.centre);
        }
        let (mut centred, grid) =
            (stream.empty(queries.shape())?, Grid::threads(queries.shape()[0] * SUBGROUP as usize));
        STRETCH.launch(stream, (), grid, (&queries.clone().cast(), &self.centre, &mut centred))?;
        quantize_as(stream, centred.as_untyped(), DType::I8)
    }

    /// The group maxima of the quantised queries' scores, as `[queries, groups]`.
    fn maxima(&self, stream: &Stream, store: &Store, queries: &Tensor, group: usize) -> Result<Tensor> {
        let (count, rows) = (queries.shape()[0], store.rows());
        let (codes, scales) = self.encode_queries(stream, store, queries)?;
        let mut maxima = stream.output(DType::F32, &[count, rows.div_ceil(group)])?;
        if let Some(plan) = first_pass(stream, &codes, store)? {
            let (row_scales, column_scales) = (Some(&scales), Some(&self.scales));
            let terms = Terms { row_scales, column_scales, bias: Some(store.terms.as_untyped()), ..Terms::default() };
            let (operands, scoring) =
                ([&one_batch(&codes)?, &one_batch(&store.vectors)?], Scoring { group, metric: Metric::Dot });
            let layout = one_batch(&maxima)?.layout().clone();
            maxima.with_layout(layout, |maxima| plan.maxima(stream, operands, &terms, scoring, maxima))?;
            return Ok(maxima);
        }
        for groups in runs(maxima.shape()[1], MAX_SCRATCH / count.max(store.row_bytes()) / group) {
            let own = groups.start * group..rows.min(groups.end * group);
            let data = (&store.vectors.slice(0, own.clone())?, &self.scales.slice(0, own.clone())?);
            let terms = store.terms.as_untyped().slice(0, own)?;
            let scores = scaled_product(stream, (&codes, &scales), data, Epilogue::new().bias(&terms), DType::F32)?;
            let window = maxima.layout().window([&(0..count), &groups]);
            maxima.with_layout(window, |maxima| reduce::by_groups(stream, Op::Max, &scores, group, maxima))?;
        }
        Ok(maxima)
    }
}

/// The product that keeps only maxima, where the device has one for bytes.
fn first_pass(stream: &Stream, queries: &Tensor, store: &Store) -> Result<Option<Plan>> {
    let purpose = Purpose::Maxima { needs_norms: false };
    Ok(Plan::new(stream, &Problem::new(&one_batch(queries)?, &one_batch(&store.vectors)?, purpose)))
}

type Stretch = (In<f32>, In<f32>, Out<f32>);

/// Centres each query, with a subgroup for each. One that is much shorter than the centre would vanish in the rounding
/// of the difference, so it is first stretched to the centre's size, which changes no rank by dot product.
const STRETCH: BuiltIn<(), Stretch> = BuiltIn {
    name: "stretch_queries",
    threads: 256,
    body: |k, (), (queries, centre, centred)| {
        let (first, tops) = (k.thread_index() / SUBGROUP * centre.len(), [k.var(0.0_f32), k.var(0.0_f32)]);
        k.for_range(k.lane()..centre.len(), SUBGROUP, |column| {
            tops[0].set(tops[0].get().max(queries.load(first + column).abs()));
            tops[1].set(tops[1].get().max(centre.load(column).abs()));
        });
        let [own, of_centre] = tops.map(|top| k.subgroup_reduce(top.get(), Expr::max));
        let is_short = own.lt(of_centre) & own.ge(f32::MIN_POSITIVE);
        k.for_range(k.lane()..centre.len(), SUBGROUP, |column| {
            let value = queries.load(first + column);
            centred.store(first + column, is_short.select(value / own * of_centre, value) - centre.load(column));
        });
    },
};
