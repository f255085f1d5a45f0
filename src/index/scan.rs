//! Scores ranges of rows that differ for each query, without tensor cores. It serves filters, the inverted lists of a
//! small batch, and the reranking of the groups that a first pass has chosen. Bound by memory.

use super::store::{Best, Measure, Store};
use crate::backend::{Capabilities, Grid};
use crate::error::Result;
use crate::kernel::{AnyIn, BuiltIn, Expr, In, Out, Word};
use crate::ops::nearest::{lanes_for, select};
use crate::runtime::{Stream, Tensor, Untyped};

/// The rows that a thread has in flight.
const ROWS_AT_ONCE: usize = 4;
/// The most scores in one piece of scratch, unless one query needs more.
const MAX_SCORES: usize = 1 << 24;

/// Where each query looks.
pub struct Ranges<'a> {
    /// `[queries, ranges, 2]`: a start and an end.
    pub bounds: Tensor<u32>,
    /// No range is longer.
    pub span: usize,
    /// The row numbers that the ranges index into. With `None`, a range is of the rows themselves.
    pub list: Option<&'a Tensor<u32>>,
}

impl Ranges<'_> {
    /// All of `rows`, for each of `count` queries.
    pub fn whole(stream: &Stream, count: usize, rows: usize) -> Result<Self> {
        Ok(Self { bounds: stream.upload(&[0, rows as u32].repeat(count), [count, 1, 2])?, span: rows, list: None })
    }

    /// A range for each `chosen` group, where the `rows` are cut into groups of `span`.
    pub fn groups(stream: &Stream, chosen: &Tensor<u32>, span: usize, rows: usize) -> Result<Self> {
        let mut bounds = stream.empty([chosen.shape()[0], chosen.shape()[1], 2])?;
        BOUND_GROUPS.launch(
            stream,
            (),
            Grid::threads(chosen.len()),
            (chosen, &mut bounds, span as u32, rows as u32),
        )?;
        Ok(Self { bounds, span, list: None })
    }

    fn padded_span(&self) -> usize {
        self.span.next_multiple_of(ROWS_AT_ONCE)
    }

    fn columns(&self) -> usize {
        self.bounds.shape()[1] * self.padded_span()
    }
}

/// The best `k` of each query's ranges, by the dot product or by minus the squared distance. Ties go by position.
pub fn best(stream: &Stream, store: &Store, queries: &Tensor, ranges: &Ranges<'_>, k: usize) -> Result<Best> {
    let (k, device) = (k.min(ranges.columns()), stream.capabilities());
    let in_time = device.max_launch_flops.map_or(u64::MAX, |flops| flops / flops_per_score(store));
    let at_once = in_time.min(MAX_SCORES as u64) as usize / ranges.columns();
    Best::in_batches(stream, queries.shape()[0], at_once, |batch| {
        let ranges = Ranges { bounds: ranges.bounds.slice(0, batch.clone())?, ..*ranges };
        let all = scores(stream, store, &queries.slice(0, batch)?, &ranges, store.by_distance)?;
        let [scores, positions] = select::ranked(stream, all.as_untyped(), None, k)?;
        let (mut rows, list) = (stream.empty(positions.shape())?, ranges.list.unwrap_or(&ranges.bounds));
        let [k, span, each] = [k, ranges.padded_span(), ranges.bounds.shape()[1]].map(|count| count as u32);
        let arguments = (&positions.cast(), &ranges.bounds, list, &mut rows, k, span, each);
        LOCATE.launch(stream, ranges.list.is_some(), Grid::threads(all.shape()[0] * k as usize), arguments)?;
        let measure = if store.by_distance { Measure::NegatedSquare } else { Measure::Product };
        Ok(Best { scores: scores.cast(), rows, measure })
    })
}

/// `[queries, columns]`. A dead row, or a column past its range's end, gets -infinity.
pub fn scores(
    stream: &Stream,
    store: &Store,
    queries: &Tensor,
    ranges: &Ranges<'_>,
    by_distance: bool,
) -> Result<Tensor<f32>> {
    let (vectors, mut scores) = (&store.vectors, stream.empty([queries.shape()[0], ranges.columns()])?);
    let (len, packet) = (vectors.shape()[1], 16 / vectors.dtype().size());
    // The bound on the rounding of a Euclidean search counts on at least this many lanes for its norms.
    let variant = Variant { lanes: lanes_for(len, packet), by_distance, has_list: ranges.list.is_some() };
    let grid =
        Grid::threads(scores.len() / ROWS_AT_ONCE * variant.lanes).flops(scores.len() as u64 * flops_per_score(store));
    let (scales, list) =
        (store.codes.as_ref().map_or(&store.terms, |codes| &codes.scales), ranges.list.unwrap_or(&ranges.bounds));
    let [packets, span, each] =
        [len / packet, ranges.padded_span(), ranges.bounds.shape()[1]].map(|count| count as u32);
    SCAN.launch(
        stream,
        variant,
        grid,
        (vectors, queries, scales, &store.terms, &ranges.bounds, list, &mut scores, packets, span, each),
    )?;
    Ok(scores)
}

fn flops_per_score(store: &Store) -> u64 {
    store.row_bytes() as u64 * Capabilities::FLOPS_PER_BYTE
}

#[derive(Clone, Copy, Hash)]
struct Variant {
    /// The threads that share a row.
    lanes: usize,
    by_distance: bool,
    has_list: bool,
}

type Scan = (AnyIn, AnyIn, In<f32>, In<f32>, In<[u32; 2]>, In<u32>, Out<[f32; ROWS_AT_ONCE]>, Word, Word, Word);

/// A row has `packets`, and each query has `each` ranges of `span` columns.
const SCAN: BuiltIn<Variant, Scan> = BuiltIn {
    name: "scan_rows",
    threads: 256,
    body: |k, variant, (vectors, queries, scales, terms, bounds, list, scores, packets, span, each)| {
        let Variant { lanes, by_distance, has_list } = variant;
        let (slot, lane) = (k.thread_index() / lanes, k.thread() % lanes);
        let range = slot * ROWS_AT_ONCE / span;
        let ([start, end], query) = (bounds.load(range), range / each);
        let first = start + (slot * ROWS_AT_ONCE - range * span);
        let rows: [_; ROWS_AT_ONCE] = std::array::from_fn(|i| {
            let place = (first + i).min(end - 1);
            if has_list { list.load(place) } else { place }
        });
        let scales = rows.map(|row| if vectors.dtype.is_quantized() { scales.load(row) } else { 1.0.into() });
        let (terms, sums) = (rows.map(|row| terms.load(row)), rows.map(|_| k.var(0.0_f32)));

        let (width, query_width) = (16 / vectors.dtype.size(), 16 / queries.dtype.size());
        let floats = |packet: Vec<Expr<Untyped>>| packet.into_iter().map(Expr::cast::<f32>);
        k.for_range(lane..first.lt(end).select(packets, 0), lanes, |packet| {
            let parts = width / query_width;
            let part = |part| queries.packets(query_width).load_packet((query * packets + packet) * parts + part);
            let wanted = Vec::from_iter((0..parts).map(part).flat_map(floats));
            let held = rows.map(|row| vectors.packets(width).load_packet(row * packets + packet));
            for ((values, sum), scale) in held.into_iter().zip(sums).zip(scales) {
                sum.set(floats(values).zip(&wanted).fold(sum.get(), |sum, (value, &wanted)| {
                    let difference = value.mul_add(-scale, wanted);
                    if by_distance { difference.mul_add(difference, sum) } else { value.mul_add(wanted, sum) }
                }));
            }
        });
        let totals = std::array::from_fn(|i| {
            let sum = (0..lanes.ilog2()).fold(sums[i].get(), |sum, bit| sum + k.shuffle(sum, k.lane() ^ (1 << bit)));
            let score = if by_distance { -sum } else { sum * scales[i] };
            ((first + i).lt(end) & terms[i].ge(f32::MIN) & !score.is_nan()).select(score, f32::NEG_INFINITY)
        });
        k.when(lane.eq(0), || scores.store(slot, totals));
    },
};

type Locate = (In<u32>, In<[u32; 2]>, In<u32>, Out<u32>, Word, Word, Word);

/// Turns the columns of a scan, `kept` for each query, into their rows.
const LOCATE: BuiltIn<bool, Locate> = BuiltIn {
    name: "locate_rows",
    threads: 256,
    body: |k, has_list, (columns, bounds, list, rows, kept, span, each)| {
        let (at, column) = (k.thread_index(), columns.load(k.thread_index()));
        let place = bounds.load(at / kept * each + column / span)[0] + column % span;
        rows.store(at, if has_list { list.load(place) } else { place });
    },
};

type BoundGroups = (In<u32>, Out<[u32; 2]>, Word, Word);

const BOUND_GROUPS: BuiltIn<(), BoundGroups> = BuiltIn {
    name: "bound_groups",
    threads: 256,
    body: |k, (), (chosen, bounds, span, rows)| {
        let start = chosen.load(k.thread_index()) * span;
        bounds.store(k.thread_index(), [start, (start + span).min(rows)]);
    },
};
