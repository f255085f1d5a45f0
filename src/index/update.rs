//! A change to an index, by copy-on-write. It works on its own list of the segments, which searches see only when the
//! change is whole.
//!
//! New vectors make new segments, which are merged as in a log-structured merge (LSM) tree: each ends over four times
//! as large as the one before it, or too large to merge. So there are few segments, and a row is copied a few times for
//! each factor of five in the index's size.

use super::builder::{Builder, Given, MIN_TRAINED_ROWS, Source, max_rows};
use super::segment::Segment;
use super::store::runs;
use super::{Kind, Options};
use crate::error::{Error, Result};
use crate::runtime::{Engine, Stream, Tensor};

const GROWTH: usize = 4;

pub struct Update<'a> {
    options: &'a Options,
    streams: Vec<Stream>,
    segments: Vec<Segment>,
    /// What new codes are relative to.
    centre: Option<Tensor<f32>>,
}

impl<'a> Update<'a> {
    pub fn new(options: &'a Options, engines: &[Engine], segments: &[Segment]) -> Result<Self> {
        let streams = engines.iter().map(|engine| Ok(engine.stream()?.named("index"))).collect::<Result<_>>()?;
        Ok(Self { options, streams, segments: segments.to_vec(), centre: None })
    }

    /// The segments, once the devices have made them.
    pub fn finish(self) -> Result<Vec<Segment>> {
        self.streams.iter().try_for_each(|stream| stream.fence().wait()).map(|()| self.segments)
    }

    /// Removes the ascending `ids`, and returns how many of them were there.
    pub fn remove(&mut self, ids: &[u64]) -> Result<usize> {
        let (mut removed, mut kept) = (0, Vec::new());
        for segment in &self.segments {
            let rows = segment.rows_of(ids);
            removed += rows.len();
            if rows.is_empty() {
                kept.push(segment.clone());
            } else if rows.len() < segment.live {
                kept.push(segment.without(&self.streams[segment.engine], &rows)?);
            }
        }
        self.segments = kept;
        Ok(removed)
    }

    /// Adds vectors whose ids are not in the index. The engines with the fewest rows take them.
    pub fn add(&mut self, given: &Given<'_>) -> Result<()> {
        self.keep_centre();
        let (count, engines) = (given.ids.len(), 0..self.streams.len());
        let share = count.div_ceil(engines.len()).max(MIN_TRAINED_ROWS);
        for rows in runs(count, engines.clone().map(|engine| self.max_rows(engine)).fold(share, usize::min)) {
            let load = |&engine: &usize| {
                self.segments.iter().filter(|it| it.engine == engine).map(|it| it.live).sum::<usize>()
            };
            let engine = engines.clone().min_by_key(load).unwrap_or(0);
            let segment = self.builder(engine).build(&[Source::Given(given, rows)])?;
            self.segments.push(segment);
            self.keep_centre();
        }
        Ok(())
    }

    /// Merges segments of like size, and rewrites any of which a quarter is dead. That can wait, if memory is short.
    pub fn tidy(&mut self) -> Result<()> {
        self.keep_centre();
        let is_like = |total: usize, next: usize| next <= (GROWTH * total).max(MIN_TRAINED_ROWS);
        for group in self.groups(is_like) {
            let is_tidy = matches!(&group[..], [alone] if 4 * alone.live > 3 * alone.store.rows());
            match if is_tidy { Ok(None) } else { self.merge(&group).map(Some) } {
                Ok(Some(merged)) => self.segments.push(merged),
                Ok(None) | Err(Error::OutOfMemory(_)) => self.segments.extend(group),
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    /// Makes the fewest segments, with a new centre or new centroids.
    pub fn rebuild(&mut self) -> Result<()> {
        // The largest goes first, since it chooses the centre.
        let mut groups = self.groups(|_, _| true);
        groups.sort_by_key(|group| std::cmp::Reverse(group.iter().map(|segment| segment.live).sum::<usize>()));
        for group in groups {
            self.segments.push(self.merge(&group)?);
            self.keep_centre();
        }
        Ok(())
    }

    /// Takes the segments out, in groups that can be merged. From the smallest up, a segment joins the group before it
    /// if it fits and `joins(the group's rows, its rows)` holds.
    fn groups(&mut self, joins: impl Fn(usize, usize) -> bool) -> Vec<Vec<Segment>> {
        self.segments.sort_by_key(|segment| (segment.engine, segment.live));
        let (mut groups, mut total) = (Vec::<Vec<Segment>>::new(), 0);
        for segment in std::mem::take(&mut self.segments) {
            let (live, fits) = (segment.live, total + segment.live <= self.max_rows(segment.engine));
            match groups.last_mut().filter(|group| group[0].engine == segment.engine && fits && joins(total, live)) {
                Some(group) => group.push(segment),
                None => {
                    groups.push(vec![segment]);
                    total = 0;
                }
            }
            total += live;
        }
        groups
    }

    fn merge(&self, group: &[Segment]) -> Result<Segment> {
        self.builder(group[0].engine).build(&Vec::from_iter(group.iter().map(Source::Held)))
    }

    fn keep_centre(&mut self) {
        let found = self.segments.iter().find_map(|segment| Some(segment.store.codes.as_ref()?.centre.clone()));
        self.centre = self.centre.take().or(found);
    }

    fn builder(&self, engine: usize) -> Builder<'_> {
        Builder { options: self.options, stream: &self.streams[engine], engine, centre: self.centre.as_ref() }
    }

    fn max_rows(&self, engine: usize) -> usize {
        let element_bytes = if self.options.kind == Kind::Quantized { 1 } else { self.options.float_type().size() };
        max_rows(self.streams[engine].capabilities(), self.options, element_bytes)
    }
}
