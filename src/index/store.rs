//! A matrix of vectors on a device, as floats or as codes, and the search of all of it.

use std::ops::Range;

use super::codes::Codes;
use super::scan::{self, Ranges};
use crate::backend::Grid;
use crate::build::abi::DType;
use crate::error::Result;
use crate::kernel::{BuiltIn, In, Out, Word};
use crate::ops::{self, Metric};
use crate::runtime::layout::Layout;
use crate::runtime::{Stream, Tensor};

#[derive(Clone)]
pub struct Store {
    /// Contiguous, and small enough for one launch to read.
    pub vectors: Tensor,
    /// The scales and the centre, if `vectors` are `i8` codes.
    pub codes: Option<Codes>,
    /// Whether rows rank by their distance, and not by their dot product.
    pub by_distance: bool,
    /// A term for each row, such that `dot + term` ranks it. For a distance it is `-|row|² / 2`, and a dead row has
    /// -infinity.
    pub terms: Tensor<f32>,
    /// A mask, once some row is dead.
    live: Option<Tensor<u8>>,
}

/// Each query's best rows, best first. Where there are too few, the rest have infinite scores.
pub struct Best {
    pub scores: Tensor<f32>,
    pub rows: Tensor<u32>,
    pub measure: Measure,
}

/// What a score is.
#[derive(Clone, Copy)]
pub enum Measure {
    Product,
    Distance,
    /// Minus the squared distance.
    NegatedSquare,
}

impl Best {
    /// Joins the results of `count` queries, which `search` takes at most `at_once` at a time.
    pub fn in_batches(
        stream: &Stream,
        count: usize,
        at_once: usize,
        search: impl Fn(Range<usize>) -> Result<Self>,
    ) -> Result<Self> {
        if count <= at_once.max(1) {
            return search(0..count);
        }
        let parts = runs(count, at_once).map(search).collect::<Result<Vec<_>>>()?;
        let (scores, rows): (Vec<_>, Vec<_>) = parts.iter().map(|part| (&part.scores, &part.rows)).unzip();
        Ok(Self {
            scores: ops::concatenate(stream, &scores, 0)?,
            rows: ops::concatenate(stream, &rows, 0)?,
            ..parts[0]
        })
    }
}

/// `0..len` in runs of about equal length, each of at most `most`, or of one.
pub fn runs(len: usize, most: usize) -> impl Iterator<Item = Range<usize>> {
    let step = len.div_ceil(len.div_ceil(most.max(1)).max(1)).max(1);
    (0..len).step_by(step).map(move |start| start..len.min(start + step))
}

impl Store {
    pub fn new(stream: &Stream, vectors: Tensor, codes: Option<Codes>, metric: Metric) -> Result<Self> {
        // Decoded vectors are not quite of unit length, which skews their distance from a near query less than their
        // dot product with it.
        let by_distance = metric == Metric::L2 || (metric == Metric::Cosine && codes.is_some());
        let (rows, width) = (vectors.shape()[0], vectors.shape()[1]);
        let mut store = Self { terms: stream.zeros([rows])?, vectors, codes, by_distance, live: None };
        let (probe, factor) = match &store.codes {
            Some(_) if by_distance => (stream.zeros_of(DType::F32, [1, width])?, 0.5),
            Some(codes) => (codes.centre.as_untyped().unsqueeze(0)?, 1.0),
            None if by_distance => (stream.zeros_of(store.vectors.dtype(), [1, width])?, 0.5),
            None => return Ok(store),
        };
        let scores = scan::scores(stream, &store, &probe, &Ranges::whole(stream, 1, rows)?, by_distance)?;
        store.terms = ops::map(stream, &scores.reshape([scores.len()])?.slice(0, ..rows)?, |score| score * factor)?;
        Ok(store)
    }

    pub fn rows(&self) -> usize {
        self.vectors.shape()[0]
    }

    pub fn row_bytes(&self) -> usize {
        self.vectors.shape()[1] * self.vectors.dtype().size()
    }

    pub fn bytes(&self) -> usize {
        let scales = self.codes.as_ref().map_or(0, |codes| codes.scales.bytes());
        self.vectors.bytes() + self.terms.bytes() + scales + self.live.as_ref().map_or(0, Tensor::bytes)
    }

    /// A store that shares these vectors, and in which `rows` are dead too.
    pub fn without(&self, stream: &Stream, rows: &[u32]) -> Result<Self> {
        let (mut terms, dead) = (stream.copy(&self.terms)?, ops::full(stream, [rows.len()], f32::NEG_INFINITY)?);
        place_rows(stream, dead.as_untyped(), &stream.upload(rows, [rows.len()])?, terms.cast_mut())?;
        let live = ops::map(stream, &terms, |term| term.ge(f32::MIN).cast())?;
        Ok(Self { terms, live: Some(live), ..self.clone() })
    }

    /// A copy of some rows.
    pub fn subset(&self, stream: &Stream, rows: &Tensor<u32>) -> Result<Self> {
        let codes = |codes: &Codes| {
            ops::gather_or_zero(stream, &codes.scales, 0, rows)
                .map(|scales| Codes { scales, centre: codes.centre.clone() })
        };
        Ok(Self {
            vectors: ops::gather_or_zero(stream, &self.vectors, 0, rows)?,
            codes: self.codes.as_ref().map(codes).transpose()?,
            by_distance: self.by_distance,
            terms: ops::gather_or_zero(stream, &self.terms, 0, rows)?,
            live: self.live.as_ref().map(|live| ops::gather_or_zero(stream, live, 0, rows)).transpose()?,
        })
    }

    /// Some rows, as floats.
    pub fn decode(&self, stream: &Stream, rows: Range<usize>) -> Result<Tensor> {
        let vectors = self.vectors.slice(0, rows.clone())?;
        self.codes.as_ref().map_or(Ok(vectors.clone()), |codes| codes.decode(stream, vectors, rows))
    }

    pub fn query_type(&self) -> DType {
        if self.codes.is_some() { DType::F32 } else { self.vectors.dtype() }
    }

    /// Searches all the rows. Only codes heed the effort.
    pub fn search(&self, stream: &Stream, queries: &Tensor, k: usize, effort: f32) -> Result<Best> {
        match &self.codes {
            Some(codes) => codes.search(stream, self, queries, k, effort),
            None => self.nearest(stream, queries, k),
        }
    }

    /// Scores each query's own rows in full.
    pub fn scan(&self, stream: &Stream, queries: &Tensor, ranges: &Ranges<'_>, k: usize) -> Result<Best> {
        match &self.codes {
            Some(codes) => codes.scan(stream, self, queries, ranges, k),
            None => scan::best(stream, self, queries, ranges, k),
        }
    }

    /// The exact search of floats.
    pub fn nearest(&self, stream: &Stream, queries: &Tensor, k: usize) -> Result<Best> {
        let mut search = ops::Search::new(k.min(self.rows()));
        if self.by_distance {
            search = search.metric(Metric::L2);
        }
        if self.by_distance || self.live.is_some() {
            search = self.live.iter().fold(search.terms(&self.terms), |search, live| search.live(live));
        }
        let found = ops::nearest(stream, queries, &[&self.vectors], search)?;
        let measure = if self.by_distance { Measure::Distance } else { Measure::Product };
        Ok(Best { scores: found.values, rows: found.indices, measure })
    }
}

/// Copies each row of a contiguous `source` to the row of `target` that `places` names, unless that is out of range. No
/// place repeats, and a row is whole words.
pub fn place_rows(stream: &Stream, source: &Tensor, places: &Tensor<u32>, target: &mut Tensor) -> Result<()> {
    let (words, rows) = (source.bytes() / places.len() / 4, target.shape()[0]);
    let source = source.view_as(DType::U32, words_of(source));
    target.with_view_as(DType::U32, words_of(target), |target| {
        let arguments = (&source.cast(), places, target.cast_mut(), words as u32, rows as u32);
        PLACE_ROWS.launch(stream, (), Grid::threads(places.len() * words), arguments)
    })
}

fn words_of(tensor: &Tensor) -> Layout {
    Layout::new(&[tensor.bytes() / 4], &[1], tensor.layout().offset * tensor.dtype().size() / 4)
}

type PlaceRows = (In<u32>, In<u32>, Out<u32>, Word, Word);

const PLACE_ROWS: BuiltIn<(), PlaceRows> = BuiltIn {
    name: "place_rows",
    threads: 256,
    body: |k, (), (source, places, target, words, rows)| {
        let (at, place) = (k.thread_index(), places.load(k.thread_index() / words));
        k.when(at.lt(source.len()) & place.lt(rows), || target.store(place * words + at % words, source.load(at)));
    },
};
