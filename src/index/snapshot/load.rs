//! Puts a snapshot's segments on the engines. A segment is cut where it is too large for a buffer, or for one engine's
//! share of the rows.

use std::fs::File;
use std::ops::Range;
use std::path::Path;

use memmap2::Mmap;

use super::parse::{Stored, StoredLists, parse};
use crate::build::abi::DType;
use crate::error::{Error, Result};
use crate::index::Options;
use crate::index::builder::{MIN_TRAINED_ROWS, max_rows};
use crate::index::catalog::{Catalog, order_of};
use crate::index::codes::Codes;
use crate::index::lists::Lists;
use crate::index::segment::Segment;
use crate::index::store::{Store, runs};
use crate::runtime::layout::Layout;
use crate::runtime::{Engine, Stream, Tensor};

pub fn load(engines: &[Engine], path: &Path) -> Result<(Options, Vec<Segment>)> {
    let unreadable = |why: String| Error::Io(format!("cannot read {}: {why}", path.display()));
    if path.metadata().is_ok_and(|metadata| !metadata.is_file()) {
        return Err(unreadable("a snapshot is a plain file, not a folder or a pipe".into()));
    }
    // SAFETY: a save renames a new file over this one and never writes to it, and `Index::load` asks the same of
    // others.
    let bytes =
        File::open(path).and_then(|file| unsafe { Mmap::map(&file) }).map_err(|error| unreadable(error.to_string()))?;
    let (options, stored) = parse(&bytes).map_err(|error| match error {
        Error::Corrupt(why) => Error::Corrupt(format!("{}: {why}", path.display())),
        error => error,
    })?;

    let streams = engines.iter().map(Engine::stream).collect::<Result<Vec<_>>>()?;
    let total: usize = stored.iter().map(|segment| segment.ids.len()).sum();
    let (mut segments, mut loads) = (Vec::new(), vec![0; engines.len()]);
    for stored in &stored {
        let limits = engines.iter().map(|engine| max_rows(engine.capabilities(), &options, stored.dtype.size()));
        for rows in runs(stored.ids.len(), limits.fold(total.div_ceil(engines.len()).max(MIN_TRAINED_ROWS), usize::min))
        {
            let engine = (0..engines.len()).min_by_key(|&engine| loads[engine]).unwrap_or(0);
            loads[engine] += rows.len();
            segments.push(upload(&streams[engine], engine, &options, stored, rows)?);
        }
    }
    streams.iter().try_for_each(|stream| stream.fence().wait()).map(|()| (options, segments))
}

fn upload(
    stream: &Stream,
    engine: usize,
    options: &Options,
    stored: &Stored<'_>,
    rows: Range<usize>,
) -> Result<Segment> {
    let row_bytes = options.width() * stored.dtype.size();
    let vectors = matrix(stream, &stored.vectors[rows.start * row_bytes..rows.end * row_bytes], stored.dtype, options)?;
    let codes = stored.codes.as_ref().map(|[scales, centre]| -> Result<_> {
        Ok(Codes {
            scales: stream.upload(&scales[rows.clone()], [rows.len()])?,
            centre: stream.upload(centre, [centre.len()])?,
        })
    });
    let store = Store::new(stream, vectors, codes.transpose()?, options.metric)?;
    let lists = stored.lists.as_ref().map(|StoredLists { centroids, offsets, probes }| {
        let (mut own_centroids, mut own_offsets) = (Vec::new(), vec![0]);
        for (centroid, end) in centroids.chunks(row_bytes).zip(&offsets[1..]) {
            let end = ((*end as usize).clamp(rows.start, rows.end) - rows.start) as u32;
            if own_offsets.last() != Some(&end) {
                own_centroids.extend_from_slice(centroid);
                own_offsets.push(end);
            }
        }
        Lists::new(stream, &store, matrix(stream, &own_centroids, stored.dtype, options)?, own_offsets, *probes)
    });
    let (ids, labels) = (&stored.ids[rows.clone()], &stored.labels[rows.clone()]);
    let catalog = Catalog::new(stream, ids.into(), labels.into(), order_of(ids))?;
    let lists = lists.transpose()?;
    Ok(Segment::new(engine, store, lists, catalog))
}

fn matrix(stream: &Stream, bytes: &[u8], dtype: DType, options: &Options) -> Result<Tensor> {
    let shape = [bytes.len() / dtype.size() / options.width(), options.width()];
    Ok(stream.upload(bytes, [bytes.len()])?.into_untyped().view_as(dtype, Layout::contiguous(&shape)))
}
