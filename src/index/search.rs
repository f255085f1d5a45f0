//! What a search asks for, and what it finds.

use std::sync::Arc;

use rustc_hash::FxHashSet;

use super::{Options, Rows};
use crate::error::{Error, Result, require};

const MAX_K: usize = 1 << 14;
/// The most memory that one search may take, and also all the waiting searches together.
pub(super) const MAX_BYTES: usize = 256 << 20;

/// A vector that a search has found.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Hit {
    /// The id that it was added with.
    pub id: u64,
    /// Its dot product, cosine or Euclidean distance with the query.
    pub score: f32,
}

/// The vectors that a query may find. It is cheap to clone.
#[derive(Clone, Debug, Default)]
#[must_use]
#[doc(alias = "IDSelector")]
pub struct Filter {
    pub(super) label: Option<u32>,
    /// In ascending order.
    pub(super) ids: Option<Arc<[u64]>>,
}

impl Filter {
    /// A filter that allows every vector.
    pub fn new() -> Self {
        Self::default()
    }

    /// Allows only the vectors with this label.
    pub fn label(self, label: u32) -> Self {
        Self { label: Some(label), ..self }
    }

    /// Allows only the vectors with one of these ids, which need not be in the index.
    pub fn ids(self, ids: impl IntoIterator<Item = u64>) -> Self {
        let mut ids = Vec::from_iter(ids);
        ids.sort_unstable();
        ids.dedup();
        Self { ids: Some(ids.into()), ..self }
    }

    pub(super) fn allows_all(&self) -> bool {
        self.label.is_none() && self.ids.is_none()
    }

    /// A key that a filter shares with its clones, so that their rows are looked up once.
    pub(super) fn identity(&self) -> (Option<u32>, Option<*const u64>) {
        (self.label, self.ids.as_ref().map(|ids| ids.as_ptr()))
    }
}

/// The argument of [`Index::search`](super::Index::search).
#[derive(Clone, Debug)]
#[must_use]
pub struct Search {
    pub(super) queries: Rows<'static>,
    pub(super) k: usize,
    pub(super) effort: f32,
    filters: Filters,
}

#[derive(Clone, Debug)]
enum Filters {
    ForAll(Filter),
    ForEach(Vec<Filter>),
}

impl Search {
    /// A search for each query's best `k` vectors. `k` is at most 16,384.
    pub fn new<'a>(queries: impl Into<Rows<'a>>, k: usize) -> Self {
        Self { queries: queries.into().into_owned(), k, effort: 1.0, filters: Filters::ForAll(Filter::new()) }
    }

    /// One filter for all the queries.
    pub fn filter(self, filter: Filter) -> Self {
        Self { filters: Filters::ForAll(filter), ..self }
    }

    /// A filter for each query.
    pub fn filters(self, filters: impl IntoIterator<Item = Filter>) -> Self {
        Self { filters: Filters::ForEach(filters.into_iter().collect()), ..self }
    }

    /// Trades speed for recall. It multiplies the lists that a clustered index reads, and the rows that a quantized one
    /// scores again. The default is 1, and with infinity every row is scored in full.
    #[doc(alias = "nprobe")]
    pub fn effort(self, effort: f32) -> Self {
        Self { effort, ..self }
    }

    pub(super) fn filter_of(&self, query: usize) -> &Filter {
        match &self.filters {
            Filters::ForAll(filter) => filter,
            Filters::ForEach(filters) => &filters[query],
        }
    }

    /// Gives the number of queries, and the bytes that they, their filters and their results take.
    pub(super) fn check(&self, options: &Options) -> Result<(usize, usize)> {
        let count = self.queries.count(options.dimensions)?;
        let is_positive = self.effort > 0.0;
        require!(is_positive, "the effort must be above 0, not {}", self.effort);
        require!(self.k <= MAX_K, "a search finds at most {MAX_K} for each query, not {}", self.k);
        let filters = match &self.filters {
            Filters::ForAll(filter) => std::slice::from_ref(filter),
            Filters::ForEach(filters) if filters.len() == count => filters,
            Filters::ForEach(filters) => {
                return Err(Error::InvalidInput(format!("{} filters cannot go with {count} queries", filters.len())));
            }
        };
        let mut seen = FxHashSet::default();
        let distinct = filters.iter().filter(|filter| filter.ids.is_some() && seen.insert(filter.identity()));
        let ids: usize = distinct.map(|filter| filter.ids.as_ref().map_or(0, |ids| ids.len())).sum();
        let each = 4 * options.dimensions + size_of::<Hit>() * self.k + size_of::<Vec<Hit>>();
        let bytes = count.saturating_mul(each).saturating_add(8 * ids);
        require!(
            bytes <= MAX_BYTES,
            "a search's queries, ids and results take at most {MAX_BYTES} bytes, not {bytes}; split it"
        );
        Ok((count, bytes))
    }
}
