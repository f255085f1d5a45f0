//! A plain index on the host, in `f64`, and the data that the tests give to both.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use warpline::index::{Filter, Hit, Index, Metric, Search};
use warpline::{DType, bf16, f16};

use crate::support::Outcome;

pub const METRICS: [Metric; 3] = [Metric::Dot, Metric::Cosine, Metric::L2];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Data {
    Uniform,
    /// Around a few dozen centres, as embeddings are.
    Clumped,
    /// Clumped, a thousand from the origin.
    OffCentre,
    /// Only a dozen different vectors, of small whole numbers.
    Duplicated,
    /// Clumped, with one in a thousand far away.
    Outliers,
}

impl Data {
    pub fn draw(self, rng: &mut Rng, count: usize, dimensions: usize) -> Vec<f32> {
        let mut values = Vec::new();
        for _ in 0..count {
            let mut centre = Rng::with_seed(rng.u64(..if self == Self::Duplicated { 12 } else { 48 }));
            let far = if self == Self::Outliers && rng.usize(..1000) == 0 { 1e4 } else { 1.0 };
            values.extend((0..dimensions).map(|_| match (self, 2.0 * rng.f32() - 1.0) {
                (Self::Uniform, noise) => noise,
                (Self::Duplicated, _) => centre.i32(1..9) as f32,
                (Self::OffCentre, noise) => 1000.0 + 4.0 * centre.f32() + noise,
                (_, noise) => (4.0 * centre.f32() - 2.0 + noise) * far,
            }));
        }
        values
    }
}

#[derive(Clone, Default)]
pub struct Wanted {
    pub label: Option<u32>,
    pub ids: Option<BTreeSet<u64>>,
}

impl Wanted {
    pub fn filter(&self) -> Filter {
        let filter = self.label.into_iter().fold(Filter::new(), Filter::label);
        self.ids.iter().fold(filter, |filter, ids| filter.ids(ids.iter().rev().copied()))
    }
}

pub struct Model {
    pub metric: Metric,
    pub dtype: DType,
    pub dimensions: usize,
    pub rows: BTreeMap<u64, (u32, Vec<f64>)>,
}

impl Model {
    pub fn new(metric: Metric, dtype: DType, dimensions: usize) -> Self {
        Self { metric, dtype, dimensions, rows: BTreeMap::new() }
    }

    fn stored(&self, vector: &[f32]) -> Vec<f64> {
        let norm = vector.iter().map(|&x| f64::from(x).powi(2)).sum::<f64>().sqrt();
        let round = |x: f64| match self.dtype {
            DType::F16 => f16::from_f32(x as f32).to_f64(),
            DType::BF16 => bf16::from_f32(x as f32).to_f64(),
            _ => x,
        };
        vector.iter().map(|&x| round(f64::from(x) / if self.metric == Metric::Cosine { norm } else { 1.0 })).collect()
    }

    /// To the index too.
    pub fn add(&mut self, index: &Index, ids: &[u64], labels: &[u32], vectors: &[f32]) -> Outcome {
        self.insert(ids, labels, vectors);
        Ok(index.add_labeled(ids, labels, vectors)?)
    }

    pub fn insert(&mut self, ids: &[u64], labels: &[u32], vectors: &[f32]) {
        for ((&id, &label), vector) in ids.iter().zip(labels).zip(vectors.chunks(self.dimensions)) {
            self.rows.insert(id, (label, self.stored(vector)));
        }
    }

    pub fn remove(&mut self, index: &Index, ids: &[u64]) -> Outcome {
        assert_eq!(index.remove(ids)?, ids.iter().filter(|id| self.rows.remove(id).is_some()).count());
        Ok(())
    }

    /// The allowed rows, best first, with scores of which the larger is better, and what their errors are relative to.
    fn ranking(&self, query: &[f32], wanted: &Wanted) -> Vec<(u64, f64, f64)> {
        let query = self.stored(query);
        let is_allowed = |id, label| {
            wanted.label.is_none_or(|it| it == label) && wanted.ids.as_ref().is_none_or(|ids| ids.contains(id))
        };
        let mut all = Vec::from_iter(self.rows.iter().filter(|(id, (label, _))| is_allowed(*id, *label)).map(
            |(&id, (_, row))| {
                let (mut sum, mut size) = (0.0, 0.0);
                for (q, r) in query.iter().zip(row) {
                    let term = if self.metric == Metric::L2 { (q - r) * (q - r) } else { q * r };
                    (sum, size) = (sum + term, size + term.abs());
                }
                if self.metric == Metric::L2 { (id, -sum.sqrt(), sum.sqrt()) } else { (id, sum, size) }
            },
        ));
        all.sort_by(|a, b| b.1.total_cmp(&a.1));
        all
    }

    /// Checks that the hits are allowed, live, different, in order and as many as there can be, with scores within
    /// `tolerance`. Gives how many are among the true best, within `slack`.
    pub fn judge(&self, query: &[f32], wanted: &Wanted, k: usize, hits: &[Hit], [tolerance, slack]: [f64; 2]) -> usize {
        let (ranking, sign) = (self.ranking(query, wanted), if self.metric == Metric::L2 { -1.0 } else { 1.0 });
        assert_eq!(hits.len(), k.min(ranking.len()));
        assert!(
            hits.is_sorted_by(|a, b| (-sign * f64::from(a.score), a.id) < (-sign * f64::from(b.score), b.id)),
            "{hits:?}"
        );
        assert_eq!(BTreeSet::from_iter(hits.iter().map(|hit| hit.id)).len(), hits.len());
        let is_good = |hit: &&Hit| {
            let &(_, score, size) = ranking.iter().find(|row| row.0 == hit.id).expect("a live and allowed id");
            assert!(
                (sign * f64::from(hit.score) - score).abs() <= tolerance * size.max(1.0),
                "{hit:?} against {score}"
            );
            score >= ranking[hits.len() - 1].1 - slack * size
        };
        hits.iter().filter(is_good).count()
    }

    /// Searches the index, and gives its recall. `wanted` repeats if there are more queries.
    pub fn recall(
        &self,
        index: &Index,
        queries: &[f32],
        wanted: &[Wanted],
        k: usize,
        errors: [f64; 2],
    ) -> Outcome<f64> {
        let (filters, count) = (Vec::from_iter(wanted.iter().map(Wanted::filter)), queries.len() / self.dimensions);
        let found = index.search(Search::new(queries, k).filters(filters.into_iter().cycle().take(count))).wait()?;
        assert_eq!((found.len(), index.len()), (count, self.rows.len()));
        let each = queries.chunks(self.dimensions).zip(wanted.iter().cycle()).zip(&found);
        let good: usize = each.map(|((query, wanted), hits)| self.judge(query, wanted, k, hits, errors)).sum();
        Ok((good as f64 / found.iter().map(Vec::len).sum::<usize>() as f64).min(1.0))
    }

    /// Of an exact search. Normalising may round an element the other way.
    pub fn rounding(&self) -> [f64; 2] {
        match (self.metric, self.dtype) {
            (Metric::Cosine, DType::F16) => [3e-4; 2],
            (Metric::Cosine, DType::BF16) => [2e-3; 2],
            _ => [4e-6; 2],
        }
    }

    pub fn assert_exact(&self, index: &Index, queries: &[f32], wanted: &[Wanted], k: usize) -> Outcome {
        assert_eq!(self.recall(index, queries, wanted, k, self.rounding())?, 1.0, "{index:?}");
        Ok(())
    }
}

pub fn unfiltered() -> [Wanted; 1] {
    [Wanted::default()]
}

/// Distinct ids from all over the range, in no order.
pub fn scattered_ids(range: std::ops::Range<u64>) -> Vec<u64> {
    range.map(|number| number.wrapping_mul(0x9e37_79b9_7f4a_7c15)).collect()
}

/// The kernels that `body` launches on an engine that nothing else uses.
pub fn kernels_of(engine: &warpline::Engine, body: impl FnOnce() -> Outcome) -> Outcome<Option<String>> {
    let is_profiled = engine.start_profile().is_ok();
    body()?;
    let names = |profile: warpline::Profile| profile.rows().into_iter().map(|row| row.name + " ").collect();
    Ok(is_profiled.then(|| engine.finish_profile().wait()).transpose()?.map(names))
}
