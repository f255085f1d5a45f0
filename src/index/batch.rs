//! Runs searches as one batch over one state of an index, and merges the segments' results on the host.

use std::ops::Range;

use super::filtered::{self, Batch, Part};
use super::segment::Segment;
use super::store::Measure;
use super::{Hit, Kind, Options, Rows, Search, vectors};
use crate::build::abi::DType;
use crate::error::Result;
use crate::ops::{self, Metric};
use crate::runtime::{Engine, Stream, Tensor};

/// A batch has at most this many queries, elements of queries, and results.
const MAX_QUERIES: usize = 1 << 14;
const MAX_ELEMENTS: usize = 1 << 24;
const MAX_RESULTS: usize = 1 << 22;
/// Up to this `k`, hits are inserted one by one into room that was reserved while the device worked.
const RESERVED_HITS: usize = 32;

pub fn max_queries(options: &Options, k: usize) -> usize {
    MAX_QUERIES.min(MAX_ELEMENTS / options.width()).min(MAX_RESULTS / k.max(1))
}

/// The searches in a batch, each with the range of its queries that takes part. They have the same `k` and effort, and
/// there is at least one query.
pub type Members<'a> = [(&'a Search, Range<usize>)];

/// Each query's hits, and its fault as [`vectors::prepare`] gives it.
pub fn run(
    options: &Options,
    engines: &[Engine],
    segments: &[Segment],
    members: &Members<'_>,
) -> Result<(Vec<Vec<Hit>>, Vec<u32>)> {
    let Search { k, effort, .. } = *members[0].0;
    let (mut hits, faults) = search(options, engines, segments, members, effort)?;
    let expected = k.min(segments.iter().map(|segment| segment.live).sum());
    if options.kind != Kind::Clustered || hits.iter().all(|hits| hits.len() >= expected) {
        return Ok((hits, faults));
    }
    // The lists that a query has probed may hold too few rows, as those of outliers do. It then reads every row.
    let queries = members.iter().flat_map(|(search, own)| own.clone().map(|query| (*search, query..query + 1)));
    let (short, places): (Vec<_>, Vec<_>) = queries
        .zip(&mut hits)
        .filter(|((search, query), hits)| hits.len() < expected && search.filter_of(query.start).allows_all())
        .unzip();
    if !short.is_empty() {
        let (whole, _) = search(options, engines, segments, &short, f32::INFINITY)?;
        places.into_iter().zip(whole).for_each(|(place, hits)| *place = hits);
    }
    Ok((hits, faults))
}

fn search(
    options: &Options,
    engines: &[Engine],
    segments: &[Segment],
    members: &Members<'_>,
    effort: f32,
) -> Result<(Vec<Vec<Hit>>, Vec<u32>)> {
    let k = members[0].0.k;
    let filters = members.iter().flat_map(|(search, queries)| queries.clone().map(|query| search.filter_of(query)));
    let groups = filtered::groups(filters);
    let dtype = if options.kind == Kind::Quantized { DType::F32 } else { options.float_type() };

    // Every engine gets its work before the first is waited for.
    let (mut all_faults, mut downloads) = (None, Vec::new());
    for (number, engine) in engines.iter().enumerate() {
        let stream = &engine.stream()?;
        let (queries, faults) = vectors::prepare(stream, options, &joined(stream, options, members)?, dtype)?;
        all_faults.get_or_insert_with(|| stream.download(&faults));
        for segment in segments.iter().filter(|segment| segment.engine == number && k > 0) {
            let queries = &ops::cast(stream, &queries, segment.store.query_type())?;
            for Part { members, best } in (Batch { stream, segment, queries, k, effort }).search(&groups)? {
                let ids = ops::gather_or_zero(stream, &segment.catalog.device_ids, 0, &best.rows)?;
                downloads.push((members, best.measure, stream.download(&best.scores).zip(stream.download(&ids))));
            }
        }
    }

    // Each segment's hits are merged while the device searches the next.
    let faults = all_faults.expect("an index has an engine").wait()?;
    let mut hits = Vec::from_iter(faults.iter().map(|_| Vec::with_capacity(k.min(RESERVED_HITS))));
    for (members, measure, found) in downloads {
        let (scores, ids) = found.wait()?;
        let (each, ids) = (scores.len() / members.len(), ids.as_chunks().0);
        for ((query, scores), ids) in members.into_iter().zip(scores.chunks(each)).zip(ids.chunks(each)) {
            let hit = |(&score, &[low, high]): (&f32, &[u32; 2])| Hit {
                id: u64::from(high) << 32 | u64::from(low),
                score: reported(score, measure, options.metric),
            };
            let found = scores.iter().zip(ids).filter(|(score, _)| score.is_finite()).map(hit);
            merge(&mut hits[query as usize], found, k, options.metric);
        }
    }
    Ok((hits, faults))
}

fn joined(stream: &Stream, options: &Options, members: &Members<'_>) -> Result<Tensor> {
    let len = options.dimensions;
    let matrix = |(search, queries): &(&Search, Range<usize>)| search.queries.matrix(stream, queries.clone(), len);
    if let [alone] = members {
        return matrix(alone);
    }
    let on_host = members.iter().map(|(search, own)| Some(&search.queries.on_host()?[own.start * len..own.end * len]));
    if let Some(values) = on_host.collect::<Option<Vec<_>>>().map(|parts| parts.concat()) {
        return Rows::from(&values).matrix(stream, 0..values.len() / len, len);
    }
    let parts =
        members.iter().map(|member| ops::cast(stream, &matrix(member)?, DType::F32)).collect::<Result<Vec<_>>>()?;
    ops::concatenate(stream, &Vec::from_iter(&parts), 0)
}

/// A segment's score as the metric has it. Adding zero turns -0 into +0, so that they compare equal.
fn reported(score: f32, measure: Measure, metric: Metric) -> f32 {
    0.0 + match (measure, metric) {
        (Measure::NegatedSquare, Metric::L2) => (-score).sqrt(),
        (Measure::NegatedSquare, _) => 1.0 + score / 2.0,
        (Measure::Product | Measure::Distance, _) => score,
    }
}

/// Keeps the best `k` of `hits`, which are in order, and of `more`. Equal scores go by id.
fn merge(hits: &mut Vec<Hit>, more: impl Iterator<Item = Hit>, k: usize, metric: Metric) {
    let sign = if metric == Metric::L2 { 1.0 } else { -1.0 };
    let order = |a: &Hit, b: &Hit| (sign * a.score).total_cmp(&(sign * b.score)).then(a.id.cmp(&b.id));
    if k > RESERVED_HITS {
        hits.extend(more);
        // The stable sort merges runs that are in order already.
        hits.sort_by(order);
        return hits.truncate(k);
    }
    for hit in more {
        let place = hits.iter().rposition(|kept| order(kept, &hit).is_le()).map_or(0, |before| before + 1);
        if place < k {
            hits.truncate(k - 1);
            hits.insert(place, hit);
        }
    }
}
