//! Filtered search, by pre-filtering: searches one segment for a batch whose queries have different filters.
//!
//! A filtered query scores every row that it may find, and no other, so it loses no recall to its filter. Where many
//! queries share a wide filter, its rows are copied out and searched by one product.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::Filter;
use super::scan::Ranges;
use super::segment::Segment;
use super::store::{Best, runs};
use crate::error::Result;
use crate::ops;
use crate::runtime::{Stream, Tensor};

/// Copying a filter's rows pays only if this many queries share them, and would read `MIN_SHARED_BYTES` in all. A copy
/// reads its rows twice and writes them once, and its launches take as long as reading those bytes.
const MIN_SHARING_QUERIES: usize = 6;
const MIN_SHARED_BYTES: usize = 128 << 20;
const MAX_COPY_BYTES: usize = 256 << 20;
/// Filters of fewer rows than this go in one launch, whatever their sizes.
const SMALL: usize = 1024;

/// The queries that have one filter.
pub struct Group<'a> {
    filter: &'a Filter,
    members: Vec<u32>,
}

/// The results of some of a batch's queries, from some of a segment's rows.
pub struct Part {
    /// In ascending order.
    pub members: Vec<u32>,
    pub best: Best,
}

pub fn groups<'a>(filters: impl Iterator<Item = &'a Filter>) -> Vec<Group<'a>> {
    let (mut groups, mut places) = (Vec::new(), FxHashMap::default());
    for (filter, query) in filters.zip(0..) {
        let place = *places.entry(filter.identity()).or_insert(groups.len());
        if place == groups.len() {
            groups.push(Group { filter, members: Vec::new() });
        }
        groups[place].members.push(query);
    }
    groups
}

pub struct Batch<'a> {
    pub stream: &'a Stream,
    pub segment: &'a Segment,
    pub queries: &'a Tensor,
    pub k: usize,
    pub effort: f32,
}

impl Batch<'_> {
    pub fn search(&self, groups: &[Group<'_>]) -> Result<Vec<Part>> {
        let (catalog, mut parts) = (&self.segment.catalog, Vec::new());
        let (mut labelled, mut listed, mut list) = (Vec::new(), Vec::new(), Vec::new());
        for Group { filter, members } in groups {
            match (filter.label, &filter.ids) {
                (None, None) => {
                    let best = self.segment.search(self.stream, &self.queries_of(members)?, self.k, self.effort)?;
                    parts.push(Part { members: members.clone(), best });
                }
                (Some(label), None) => labelled.push((catalog.range_of(label), &members[..])),
                (label, Some(ids)) => {
                    let (start, rows) = (list.len(), self.segment.rows_of(ids));
                    list.extend(
                        rows.into_iter().filter(|&row| label.is_none_or(|it| it == catalog.labels[row as usize])),
                    );
                    listed.push((start..list.len(), &members[..]));
                }
            }
        }
        self.search_ranges(&catalog.by_label, labelled, &mut parts)?;
        if !list.is_empty() {
            self.search_ranges(&self.stream.upload(&list, [list.len()])?, listed, &mut parts)?;
        }
        Ok(parts)
    }

    /// Each range of `list` is for the queries beside it.
    fn search_ranges(
        &self,
        list: &Tensor<u32>,
        mut ranges: Vec<(Range<usize>, &[u32])>,
        parts: &mut Vec<Part>,
    ) -> Result<()> {
        let is_shared = |(range, members): &mut (Range<usize>, &[u32])| {
            let bytes = (members.len() * range.len()).saturating_mul(self.segment.store.row_bytes());
            members.len() >= MIN_SHARING_QUERIES && bytes >= MIN_SHARED_BYTES
        };
        for (range, members) in ranges.extract_if(.., is_shared) {
            self.search_copies(&list.slice(0, range)?, members, parts)?;
        }
        ranges.retain(|(range, _)| !range.is_empty());
        ranges.sort_unstable_by_key(|(range, _)| std::cmp::Reverse(range.len()));
        // A launch has the same room for each of its queries, so it takes ranges of like lengths.
        let mut rest = &ranges[..];
        while let Some(span) = rest.first().map(|(longest, _)| longest.len()) {
            let alike;
            (alike, rest) = rest.split_at(rest.partition_point(|(range, _)| span <= SMALL || 4 * range.len() >= span));
            let mut each = Vec::from_iter(alike.iter().flat_map(|(range, members)| {
                members.iter().map(|&query| (query, [range.start as u32, range.end as u32]))
            }));
            each.sort_unstable();
            let (members, bounds): (Vec<u32>, Vec<[u32; 2]>) = each.into_iter().unzip();
            let ranges = Ranges {
                bounds: self.stream.upload(bounds.as_flattened(), [members.len(), 1, 2])?,
                span,
                list: Some(list),
            };
            let best = self.segment.store.scan(self.stream, &self.queries_of(&members)?, &ranges, self.k)?;
            parts.push(Part { members, best });
        }
        Ok(())
    }

    fn search_copies(&self, rows: &Tensor<u32>, members: &[u32], parts: &mut Vec<Part>) -> Result<()> {
        let (stream, store, queries) = (self.stream, &self.segment.store, self.queries_of(members)?);
        if rows.len() == store.rows() {
            parts.push(Part { members: members.into(), best: store.search(stream, &queries, self.k, self.effort)? });
            return Ok(());
        }
        for run in runs(rows.len(), MAX_COPY_BYTES / store.row_bytes()) {
            let rows = rows.slice(0, run)?;
            let mut best = store.subset(stream, &rows)?.search(stream, &queries, self.k, self.effort)?;
            best.rows = ops::gather_or_zero(stream, &rows, 0, &best.rows)?;
            parts.push(Part { members: members.into(), best });
        }
        Ok(())
    }

    fn queries_of(&self, members: &[u32]) -> Result<Tensor> {
        if members.len() == self.queries.shape()[0] {
            return Ok(self.queries.clone());
        }
        ops::gather_or_zero(self.stream, self.queries, 0, &self.stream.upload(members, [members.len()])?)
    }
}
