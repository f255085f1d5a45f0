//! The ids and labels of a segment's rows, and the look-ups from an id or a label back to its rows.

use std::ops::Range;

use crate::error::Result;
use crate::runtime::{Stream, Tensor};

pub struct Catalog {
    pub ids: Vec<u64>,
    /// `[rows, 2]`: the low and high word of each id. Hits get their ids on the device, because on the host each
    /// look-up would miss the cache.
    pub device_ids: Tensor<u32>,
    pub labels: Vec<u32>,
    /// The rows in the order of their ids, unless that is their own order.
    by_id: Option<Vec<u32>>,
    /// The rows in the order of their labels, and then in their own.
    pub by_label: Tensor<u32>,
    /// Each label that occurs, and where its rows start in `by_label`.
    starts: Vec<(u32, u32)>,
}

/// The positions of `keys` in ascending order, with equal keys as they came. `None` if they are in that order.
pub fn order_of<K: Copy + Ord>(keys: &[K]) -> Option<Vec<u32>> {
    (!keys.is_sorted()).then(|| {
        let mut pairs = Vec::from_iter(keys.iter().copied().zip(0_u32..));
        pairs.sort_unstable();
        pairs.into_iter().map(|(_, position)| position).collect()
    })
}

/// The position of each number in `order`, which is a permutation.
pub fn inverse(order: &[u32]) -> Vec<u32> {
    let mut places = vec![0; order.len()];
    order.iter().zip(0..).for_each(|(&from, place)| places[from as usize] = place);
    places
}

impl Catalog {
    /// `by_id` is the [order of](order_of) the ids.
    pub fn new(stream: &Stream, ids: Vec<u64>, labels: Vec<u32>, by_id: Option<Vec<u32>>) -> Result<Self> {
        let rows = order_of(&labels).unwrap_or_else(|| (0..ids.len() as u32).collect());
        let mut starts = Vec::<(u32, u32)>::new();
        for (label, place) in rows.iter().map(|&row| labels[row as usize]).zip(0..) {
            if starts.last().is_none_or(|&(last, _)| last != label) {
                starts.push((label, place));
            }
        }
        let device_ids = stream.upload(bytemuck::cast_slice(&ids), [ids.len(), 2])?;
        Ok(Self { by_label: stream.upload(&rows, [rows.len()])?, device_ids, ids, labels, by_id, starts })
    }

    /// The rows that have one of the ascending `ids`, in ascending order. It walks `ids` or the segment's rows,
    /// whichever are fewer.
    pub fn rows_of(&self, ids: &[u64]) -> Vec<u32> {
        if ids.len() > self.ids.len() {
            return (0..).zip(&self.ids).filter(|(_, id)| ids.binary_search(id).is_ok()).map(|(row, _)| row).collect();
        }
        let row_of = |id: &u64| match &self.by_id {
            Some(rows) => rows.binary_search_by_key(id, |&row| self.ids[row as usize]).ok().map(|at| rows[at]),
            None => self.ids.binary_search(id).ok().map(|row| row as u32),
        };
        let mut rows = Vec::from_iter(ids.iter().filter_map(row_of));
        rows.sort_unstable();
        rows
    }

    pub fn device_bytes(&self) -> usize {
        self.device_ids.bytes() + self.by_label.bytes()
    }

    /// Where a label's rows lie in `by_label`.
    pub fn range_of(&self, label: u32) -> Range<usize> {
        let start = |at: usize| self.starts.get(at).map_or(self.ids.len(), |&(_, start)| start as usize);
        self.starts.binary_search_by_key(&label, |&(label, _)| label).map_or(0..0, |at| start(at)..start(at + 1))
    }
}
