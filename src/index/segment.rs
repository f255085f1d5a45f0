//! An immutable part of an index, on one engine. A removal makes another segment, which shares the vectors and has
//! tombstones for the *dead* rows.

use std::sync::Arc;

use super::catalog::Catalog;
use super::lists::Lists;
use super::store::{Best, Store};
use crate::error::Result;
use crate::runtime::{Stream, Tensor};

#[derive(Clone)]
pub struct Segment {
    /// Its number among the index's engines.
    pub engine: usize,
    /// Without lists, its rows are in the order of their ids, so that equal scores go by id.
    pub store: Store,
    pub lists: Option<Arc<Lists>>,
    pub catalog: Arc<Catalog>,
    /// A bit for each row.
    dead: Arc<Vec<u64>>,
    /// The rows that are not dead.
    pub live: usize,
}

impl Segment {
    pub fn new(engine: usize, store: Store, lists: Option<Lists>, catalog: Catalog) -> Self {
        let (live, lists) = (store.rows(), lists.map(Arc::new));
        Self { engine, store, lists, catalog: catalog.into(), dead: vec![0; live.div_ceil(64)].into(), live }
    }

    pub fn is_live(&self, row: u32) -> bool {
        self.dead[row as usize / 64] >> (row % 64) & 1 == 0
    }

    pub fn live_rows(&self) -> impl Iterator<Item = u32> {
        (0..self.store.rows() as u32).filter(|&row| self.is_live(row))
    }

    /// The live rows of the ascending `ids`, in ascending order.
    pub fn rows_of(&self, ids: &[u64]) -> Vec<u32> {
        let mut rows = self.catalog.rows_of(ids);
        rows.retain(|&row| self.is_live(row));
        rows
    }

    /// A copy in which these ascending rows, which are live now, are dead.
    pub fn without(&self, stream: &Stream, rows: &[u32]) -> Result<Self> {
        let (store, mut dead) = (self.store.without(stream, rows)?, Vec::clone(&self.dead));
        rows.iter().for_each(|&row| dead[row as usize / 64] |= 1 << (row % 64));
        let segment = Self { store, dead: dead.into(), live: self.live - rows.len(), ..self.clone() };
        let lists = self.lists.as_ref().map(|lists| lists.without(stream, rows, |row| segment.is_live(row)));
        Ok(Self { lists: lists.transpose()?.map(Arc::new), ..segment })
    }

    pub fn device_bytes(&self) -> usize {
        self.store.bytes() + self.catalog.device_bytes() + self.lists.as_ref().map_or(0, |lists| lists.bytes())
    }

    /// Searches the segment with no filter: by its inverted lists if it has them and they are quicker, and otherwise
    /// whole.
    pub fn search(&self, stream: &Stream, queries: &Tensor, k: usize, effort: f32) -> Result<Best> {
        let probed = self.lists.as_ref().map(|lists| lists.search(stream, &self.store, queries, k, effort));
        probed.transpose()?.flatten().map_or_else(|| self.store.search(stream, queries, k, effort), Ok)
    }
}
