//! Makes a segment from new vectors, or from the live rows of other segments.

use std::ops::Range;

use super::catalog::{Catalog, inverse, order_of};
use super::codes::{self, Codes};
use super::lists::{self, Lists};
use super::segment::Segment;
use super::store::{Store, place_rows, runs};
use super::vectors::{self, Rows};
use super::{Kind, Options, kmeans};
use crate::backend::Capabilities;
use crate::build::abi::DType;
use crate::error::{Error, Result};
use crate::kernel::MAX_LEN;
use crate::ops;
use crate::runtime::{Stream, Tensor};

/// A smaller segment says too little about the data for a centre or centroids, and is searched exactly.
pub const MIN_TRAINED_ROWS: usize = 4096;
/// The most elements that are moved at once.
const MAX_CHUNK: usize = 1 << 24;
const MAX_ROWS: usize = 1 << 24;
/// How much finer the codes must become for a centre to be replaced.
const MIN_GAIN: f32 = 1.25;
/// The place of a row that is left out.
const NOWHERE: u32 = u32::MAX;

/// What a caller adds.
pub struct Given<'a> {
    pub ids: &'a [u64],
    pub labels: Option<&'a [u32]>,
    pub vectors: Rows<'a>,
}

pub enum Source<'a> {
    Given(&'a Given<'a>, Range<usize>),
    Held(&'a Segment),
}

/// The most rows in a segment whose elements have this size. One launch can read it, and a merge needs only a small
/// share of the device's memory.
pub fn max_rows(device: &Capabilities, options: &Options, element_bytes: usize) -> usize {
    let bytes = device
        .max_binding_bytes
        .min(device.max_buffer_bytes)
        .min(device.memory_bytes.map_or(usize::MAX, |all| all / 16));
    ((bytes / element_bytes).min(MAX_LEN) / options.width()).clamp(1, MAX_ROWS)
}

/// The rows that are moved at once.
pub fn chunk_rows(stream: &Stream, options: &Options) -> usize {
    MAX_CHUNK.min(stream.capabilities().max_binding_bytes / 4) / options.width()
}

impl Source<'_> {
    fn rows(&self) -> usize {
        match self {
            Self::Given(_, rows) => rows.len(),
            Self::Held(segment) => segment.store.rows(),
        }
    }

    fn codes(&self) -> Option<&Codes> {
        if let Self::Held(segment) = self { segment.store.codes.as_ref() } else { None }
    }

    /// The id and the label of a row, unless it is dead.
    fn entry(&self, row: usize) -> Option<(u64, u32)> {
        match self {
            Self::Given(given, rows) => {
                Some((given.ids[rows.start + row], given.labels.map_or(0, |labels| labels[rows.start + row])))
            }
            Self::Held(held) => held.is_live(row as u32).then(|| (held.catalog.ids[row], held.catalog.labels[row])),
        }
    }
}

pub struct Builder<'a> {
    pub options: &'a Options,
    pub stream: &'a Stream,
    pub engine: usize,
    /// The centre of the index's codes, if it has any yet. Codes with one centre can be merged with no further loss.
    pub centre: Option<&'a Tensor<f32>>,
}

impl Builder<'_> {
    /// The sources have at least one live row, and no id twice.
    pub fn build(&self, sources: &[Source<'_>]) -> Result<Segment> {
        let (stream, options) = (self.stream, self.options);
        let (mut ids, mut labels, mut places) = (Vec::new(), Vec::new(), Vec::new());
        for entry in sources.iter().flat_map(|source| (0..source.rows()).map(|row| source.entry(row))) {
            places.push(entry.map_or(NOWHERE, |_| ids.len() as u32));
            ids.extend(entry.map(|(id, _)| id));
            labels.extend(entry.map(|(_, label)| label));
        }
        if let Some(order) = order_of(&ids) {
            (ids, labels) = (permuted(&ids, &order), permuted(&labels, &order));
            renumber(&mut places, &inverse(&order));
        }

        let is_trained = ids.len() >= MIN_TRAINED_ROWS;
        let has_codes = sources.iter().any(|source| source.codes().is_some());
        let (mut lists, mut by_id) = (None, None);
        let store = match options.kind {
            Kind::Quantized if is_trained || has_codes => self.encode(sources, &places, ids.len())?,
            Kind::Clustered if is_trained => {
                let vectors = self.collect(sources, &places, ids.len(), options.float_type())?;
                let (centroids, offsets, order) = lists::train(stream, &vectors, options.metric)?;
                let vectors = ops::gather_or_zero(stream, &{ vectors }, 0, &stream.upload(&order, [order.len()])?)?;
                (ids, labels, by_id) = (permuted(&ids, &order), permuted(&labels, &order), Some(inverse(&order)));
                let store = Store::new(stream, vectors, None, options.metric)?;
                lists.insert(Lists::new(stream, &store, centroids, offsets, 0)?).calibrate(stream, &store)?;
                store
            }
            _ => Store::new(
                stream,
                self.collect(sources, &places, ids.len(), options.float_type())?,
                None,
                options.metric,
            )?,
        };
        Ok(Segment::new(self.engine, store, lists, Catalog::new(stream, ids, labels, by_id)?))
    }

    fn collect(&self, sources: &[Source<'_>], places: &[u32], rows: usize, dtype: DType) -> Result<Tensor> {
        let mut vectors = self.stream.output(dtype, &[rows, self.options.width()])?;
        self.for_each_chunk(sources, places, dtype, |chunk, places| {
            place_rows(self.stream, chunk, places, &mut vectors)
        })?;
        Ok(vectors)
    }

    fn encode(&self, sources: &[Source<'_>], places: &[u32], rows: usize) -> Result<Store> {
        let stream = self.stream;
        let centre = match self.centre {
            Some(centre) => Rows::from(centre).matrix(stream, 0..1, centre.len())?.reshape([centre.len()])?.cast(),
            None => self.find_centre(sources, places, rows)?,
        };
        let (mut vectors, mut scales) =
            (stream.output(DType::I8, &[rows, self.options.width()])?, stream.output(DType::F32, &[rows])?);
        self.for_each_chunk(sources, places, DType::F32, |chunk, places| {
            let (own_codes, own_scales) = codes::encode(stream, chunk, &centre)?;
            place_rows(stream, &own_codes, places, &mut vectors)?;
            place_rows(stream, own_scales.as_untyped(), places, &mut scales)
        })?;
        Store::new(stream, vectors, Some(Codes { scales: scales.cast(), centre }), self.options.metric)
    }

    /// The medians of a sample. One outlier would drag the mean, and so coarsen every code.
    fn find_centre(&self, sources: &[Source<'_>], places: &[u32], rows: usize) -> Result<Tensor<f32>> {
        let sample = kmeans::sample(rows, MIN_TRAINED_ROWS.min(chunk_rows(self.stream, self.options)));
        let (mut in_sample, mut places) = (vec![NOWHERE; rows], places.to_vec());
        sample.iter().zip(0..).for_each(|(&row, place)| in_sample[row as usize] = place);
        renumber(&mut places, &in_sample);
        let (stream, sample) = (self.stream, self.collect(sources, &places, sample.len(), DType::F32)?.cast::<f32>());
        let medians = stream.copy(&ops::median(stream, &sample, 0)?)?;
        let Some(old) = sources.iter().find_map(Source::codes).map(|codes| &codes.centre) else { return Ok(medians) };
        // A new centre rounds every code once more, so it must clearly shrink the quantisation step. A row's step is
        // proportional to its L-infinity distance from the centre.
        let median_radius = |centre: &Tensor<f32>| {
            let gaps = ops::map(stream, (&sample, centre), |(x, centre)| (x - centre).abs())?;
            stream.download(&ops::median(stream, &ops::max(stream, &gaps, 1)?, 0)?).wait().map(|median| median[0])
        };
        Ok(if median_radius(old)? > MIN_GAIN * median_radius(&medians)? { medians } else { old.clone() })
    }

    /// Calls `put` for each chunk of the sources' rows, with the rows as `dtype` and their places in the new segment.
    fn for_each_chunk(
        &self,
        sources: &[Source<'_>],
        mut places: &[u32],
        dtype: DType,
        mut put: impl FnMut(&Tensor, &Tensor<u32>) -> Result<()>,
    ) -> Result<()> {
        for source in sources {
            for rows in runs(source.rows(), chunk_rows(self.stream, self.options)) {
                let own;
                (own, places) = places.split_at(rows.len());
                put(&self.read(source, rows, dtype)?, &self.stream.upload(own, [own.len()])?)?;
            }
        }
        Ok(())
    }

    fn read(&self, source: &Source<'_>, rows: Range<usize>, dtype: DType) -> Result<Tensor> {
        let (stream, options) = (self.stream, self.options);
        let (given, rows) = match source {
            Source::Held(segment) => return ops::cast(stream, &segment.store.decode(stream, rows)?, dtype),
            Source::Given(given, all) => (given, all.start + rows.start..all.start + rows.end),
        };
        let matrix = given.vectors.matrix(stream, rows.clone(), options.dimensions)?;
        let (prepared, faults) = vectors::prepare(stream, options, &matrix, dtype)?;
        let Some((row, why)) = vectors::first_fault(options, &stream.download(&faults).wait()?) else {
            return Ok(prepared);
        };
        let row = rows.start + row;
        Err(Error::InvalidInput(format!("the vector in row {row}, with id {}, {why}", given.ids[row])))
    }
}

fn permuted<T: Copy>(values: &[T], order: &[u32]) -> Vec<T> {
    order.iter().map(|&from| values[from as usize]).collect()
}

fn renumber(places: &mut [u32], new: &[u32]) {
    places.iter_mut().filter(|place| **place != NOWHERE).for_each(|place| *place = new[*place as usize]);
}
