//! An inverted file (IVF-Flat): a segment's rows lie in the order of their nearest centroids, and a search probes the
//! lists of the centroids that are nearest to its query.
//!
//! A long list is cut into pieces that each repeat its centroid. So every probe costs about the same, and has a fixed
//! share of the scratch.

use super::kmeans;
use super::scan::{self, Ranges};
use super::shared_scan;
use super::store::{Best, Store};
use crate::error::Result;
use crate::ops::{self, Metric};
use crate::runtime::{Stream, Tensor};

/// The recall of the ten nearest that the default probes reach on the segment's own rows. It leaves a margin above
/// 0.95.
const TARGET_RECALL: f64 = 0.96;
const CALIBRATION_K: usize = 10;
const CALIBRATION_QUERIES: usize = 4096;
const MAX_CALIBRATED_PROBES: usize = 1024;
pub const MAX_PIECE: usize = 1024;
/// In a cluster that lies this many of its radii from the origin, cancellation takes half the bits of an `f32` score.
const MAX_RADII: f32 = 64.0;

#[derive(Clone)]
pub struct Lists {
    /// One for each piece.
    pub centroids: Store,
    /// Where each piece starts, and then where the last ends.
    pub offsets: Vec<u32>,
    /// `[pieces, 2]`: each piece's start and end, on the device.
    bounds: Tensor<u32>,
    /// The longest piece's rows, rounded up to whole groups.
    span: usize,
    /// The pieces that a search with `k` = 10 reads by default: FAISS's `nprobe`.
    pub probes: usize,
    /// Whether a large batch may use [`shared_scan`]. That needs tensor cores, and ranks rows by `dot + term`.
    allows_shared_scan: bool,
}

/// Clusters the rows. Gives a centroid for each piece, the pieces' offsets, and the rows in their new order.
pub fn train(stream: &Stream, vectors: &Tensor, metric: Metric) -> Result<(Tensor, Vec<u32>, Vec<u32>)> {
    let rows = vectors.shape()[0];
    let count = (2 * rows.isqrt()).min(rows.div_ceil(32));
    let (centroids, nearest) = kmeans::cluster(stream, vectors, count, metric)?;
    // A row whose every distance is NaN has no nearest centroid.
    let list_of = |row: usize| (nearest[row] as usize).min(count - 1);
    let mut starts = vec![0; count + 1];
    (0..rows).for_each(|row| starts[list_of(row) + 1] += 1);
    (0..count).for_each(|list| starts[list + 1] += starts[list]);
    let (mut order, mut next) = (vec![0; rows], starts.clone());
    for row in 0..rows {
        order[next[list_of(row)]] = row as u32;
        next[list_of(row)] += 1;
    }

    let longest = (rows / count).next_power_of_two().min(MAX_PIECE);
    let pieces = (0..count).flat_map(|list| {
        (starts[list]..starts[list + 1]).step_by(longest).map(move |start| (list as u32, start as u32))
    });
    let (owners, mut offsets): (Vec<u32>, Vec<u32>) = pieces.unzip();
    offsets.push(rows as u32);
    Ok((ops::gather_or_zero(stream, &centroids, 0, &stream.upload(&owners, [owners.len()])?)?, offsets, order))
}

impl Lists {
    /// No piece is empty.
    pub fn new(stream: &Stream, store: &Store, centroids: Tensor, offsets: Vec<u32>, probes: usize) -> Result<Self> {
        let bounds = Vec::from_iter(offsets.windows(2).flatten().copied());
        let longest = offsets.windows(2).map(|piece| piece[1] - piece[0]).max().unwrap_or(0);
        let centroids = Store::new(stream, centroids, None, if store.by_distance { Metric::L2 } else { Metric::Dot })?;
        Ok(Self {
            allows_shared_scan: shared_scan::suits(stream.capabilities(), &store.vectors)
                && !(store.by_distance && is_far_off_centre(stream, store, &centroids, &offsets)?),
            centroids,
            bounds: stream.upload(&bounds, [offsets.len() - 1, 2])?,
            span: (longest as usize).next_multiple_of(shared_scan::GROUP),
            offsets,
            probes,
        })
    }

    fn pieces(&self) -> usize {
        self.offsets.len() - 1
    }

    fn piece_of(&self, row: u32) -> usize {
        self.offsets.partition_point(|&start| start <= row) - 1
    }

    /// A copy that does not probe any piece that has lost its last live row. `rows` are the newly dead, in order.
    pub fn without(&self, stream: &Stream, rows: &[u32], is_live: impl Fn(u32) -> bool) -> Result<Self> {
        let mut emptied = Vec::from_iter(rows.iter().map(|&row| self.piece_of(row) as u32));
        emptied.dedup();
        emptied.retain(|&piece| !(self.offsets[piece as usize]..self.offsets[piece as usize + 1]).any(&is_live));
        if emptied.is_empty() {
            return Ok(self.clone());
        }
        Ok(Self { centroids: self.centroids.without(stream, &emptied)?, ..self.clone() })
    }

    pub fn bytes(&self) -> usize {
        self.centroids.bytes() + self.bounds.bytes()
    }

    /// Takes the fewest probes with which some of the rows, as queries, find enough of their exact neighbours.
    pub fn calibrate(&mut self, stream: &Stream, store: &Store) -> Result<()> {
        let sample = kmeans::sample(store.rows(), CALIBRATION_QUERIES.min(store.rows().div_ceil(16)));
        let queries = ops::gather_or_zero(stream, &store.vectors, 0, &stream.upload(&sample, [sample.len()])?)?;
        let best = store.nearest(stream, &queries, CALIBRATION_K + 1)?;
        let (neighbours, scores) = stream.download(&best.rows).zip(stream.download(&best.scores)).wait()?;
        let probed = self.centroids.nearest(stream, &queries, MAX_CALIBRATED_PROBES.min(self.pieces() / 2 + 1))?.rows;
        let probed = stream.download(&probed).wait()?;

        let mut needed = Vec::new();
        let (found, ranked) = (neighbours.len() / sample.len(), probed.len() / sample.len());
        for ((rows, scores), pieces) in neighbours.chunks(found).zip(scores.chunks(found)).zip(probed.chunks(ranked)) {
            // The best is the row itself, or one of its copies. These share its list, and say nothing of a new query.
            needed.extend(rows.iter().zip(scores).filter(|&(_, &score)| score != scores[0]).map(|(&row, _)| {
                let piece = self.piece_of(row);
                pieces.iter().position(|&probed| probed as usize == piece).map_or(self.pieces(), |rank| rank + 1)
            }));
        }
        needed.sort_unstable();
        self.probes =
            needed.get((needed.len() as f64 * TARGET_RECALL) as usize).map_or(self.pieces(), |&probes| probes);
        Ok(())
    }

    /// As [`scan::best`], or `None` where a pass over all the rows is quicker.
    pub fn search(
        &self,
        stream: &Stream,
        store: &Store,
        queries: &Tensor,
        k: usize,
        effort: f32,
    ) -> Result<Option<Best>> {
        let (count, pieces) = (queries.shape()[0], self.pieces());
        // Farther neighbours are spread over more lists.
        let wanted = self.probes as f32 * (k as f32 / CALIBRATION_K as f32).max(1.0).sqrt() * effort;
        let probes = (wanted.ceil() as usize).max((4 * k).div_ceil(store.rows() / pieces + 1)).min(pieces);
        let is_shared = count * probes >= 2 * pieces && self.allows_shared_scan;
        let passes = count.div_ceil(queries_per_pass(stream, store));
        if 2 * probes > pieces || (!is_shared && count * probes > passes * pieces) {
            return Ok(None);
        }
        let at_once = shared_scan::most_queries(stream.capabilities(), store, probes * self.span, pieces);
        let best = Best::in_batches(stream, count, at_once, |batch| {
            let queries = queries.slice(0, batch)?;
            let probed = match is_shared {
                true => shared_scan::nearest_pieces(stream, &self.centroids, &queries, probes)?,
                false => self.centroids.nearest(stream, &queries, probes)?.rows,
            };
            let mut ranges =
                Ranges { bounds: ops::gather_or_zero(stream, &self.bounds, 0, &probed)?, span: self.span, list: None };
            if is_shared {
                ranges = shared_scan::best_groups(stream, store, &queries, &probed, pieces, &ranges, k)?;
            }
            scan::best(stream, store, &queries, &ranges, k)
        });
        best.map(Some)
    }
}

/// Whether over one row in a hundred is in a piece that is so far from the origin, for its radius, that its distances
/// cancel out of `dot + term`. A piece's first row stands for its radius.
fn is_far_off_centre(stream: &Stream, store: &Store, centroids: &Store, offsets: &[u32]) -> Result<bool> {
    let starts = stream.upload(&offsets[..centroids.rows()], [centroids.rows()])?;
    let firsts = ops::gather_or_zero(stream, &store.vectors, 0, &starts)?;
    let margins = ops::map(stream, (&firsts, &centroids.vectors), |(row, centroid)| {
        let (row, centroid) = (row.cast::<f32>(), centroid.cast::<f32>());
        ((row - centroid) * MAX_RADII).powi(2) - centroid.powi(2)
    })?;
    let margins = stream.download(&ops::sum(stream, &margins, 1)?).wait()?;
    let far = margins.iter().zip(offsets.windows(2)).filter(|(margin, _)| **margin < 0.0);
    // A lone row is its own centroid, wherever it lies.
    let rows: usize = far.map(|(_, piece)| (piece[1] - piece[0]) as usize).filter(|&rows| rows > 1).sum();
    Ok(100 * rows > store.rows())
}

/// About how many queries an exact search serves in the time that it takes to read the rows.
fn queries_per_pass(stream: &Stream, store: &Store) -> usize {
    let (device, dtype) = (stream.capabilities(), store.vectors.dtype());
    let has_tensor_cores = device.has_cooperative(dtype) || shared_scan::has_tensor_cores(device, dtype);
    if has_tensor_cores { 128 } else { 16 }
}
