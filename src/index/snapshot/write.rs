//! Writes a snapshot as a stream, so that the host holds only a chunk of it.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::Path;

use safetensors::Dtype;
use serde_json::{Map, json};

use super::{CHECKSUM, FLOATS, KINDS, METRICS, VERSION, VERSION_KEY, stored_type};
use crate::error::{Error, Result};
use crate::index::Options;
use crate::index::builder::chunk_rows;
use crate::index::segment::Segment;
use crate::ops;
use crate::runtime::{Engine, Tensor};

struct Entry<'a> {
    name: String,
    dtype: Dtype,
    shape: Vec<usize>,
    segment: &'a Segment,
    contents: Contents<'a>,
}

enum Contents<'a> {
    Ids,
    Labels,
    Words(Vec<u32>),
    Whole(&'a Tensor),
    /// The live rows of a tensor that has one for each of the segment's.
    Live(&'a Tensor),
}

/// Fills a file beside `path`, and gives it that name once it is on the disk.
pub fn save(path: &Path, contents: impl FnOnce(&mut BufWriter<&File>) -> Result<()>) -> Result<()> {
    let failed = |error: io::Error| Error::Io(format!("cannot write {}: {error}", path.display()));
    // A link keeps pointing to the snapshot.
    let path = fs::canonicalize(path).or_else(|_| std::path::absolute(path)).map_err(failed)?;
    let folder = path.parent().unwrap_or(&path);
    let create = |name: &Path| File::options().write(true).create_new(true).open(name);
    let file =
        tempfile::Builder::new().prefix(".warpline-").suffix(".partial").make_in(folder, create).map_err(failed)?;
    if let Ok(earlier) = fs::metadata(&path) {
        file.as_file().set_permissions(earlier.permissions()).map_err(failed)?;
    }
    contents(&mut BufWriter::new(file.as_file()))?;
    file.as_file().sync_all().and_then(|()| file.persist(&path).map_err(|error| error.error)).map_err(failed)?;
    // The new name must reach the disk too. Windows cannot open a folder for that, and needs no such step.
    if cfg!(unix) { File::open(folder).and_then(|folder| folder.sync_all()).map_err(failed) } else { Ok(()) }
}

pub fn write(options: &Options, engines: &[Engine], segments: &[Segment], mut writer: impl Write) -> Result<()> {
    let mut entries = Vec::from_iter(segments.iter().enumerate().flat_map(|(number, it)| entries_of(number, it)));
    // With the widest types first, every tensor is aligned.
    entries.sort_by_key(|entry| std::cmp::Reverse(entry.dtype.bitsize()));
    let failed = |error: io::Error| Error::Io(format!("cannot write the snapshot: {error}"));
    let mut checksum = crc32fast::Hasher::new();
    let mut put = |bytes: &[u8]| {
        checksum.update(bytes);
        writer.write_all(bytes).map_err(failed)
    };
    let header = header(options, segments, &entries);
    put(&(header.len() as u64).to_le_bytes())?;
    put(header.as_bytes())?;

    for Entry { segment, contents, .. } in &entries {
        let (stream, catalog) = (&engines[segment.engine].stream()?, &segment.catalog);
        let download = |tensor: &Tensor| stream.download(&tensor.reinterpret::<u32>()?).wait();
        let live = || segment.live_rows().map(|row| row as usize);
        match contents {
            Contents::Ids => put(bytemuck::cast_slice(&Vec::from_iter(live().map(|row| catalog.ids[row])))),
            Contents::Labels => put(bytemuck::cast_slice(&Vec::from_iter(live().map(|row| catalog.labels[row])))),
            Contents::Words(words) => put(bytemuck::cast_slice(words)),
            Contents::Whole(tensor) => put(bytemuck::cast_slice(&download(tensor)?)),
            Contents::Live(tensor) => {
                Vec::from_iter(segment.live_rows()).chunks(chunk_rows(stream, options)).try_for_each(|rows| {
                    let chunk = ops::gather_or_zero(stream, tensor, 0, &stream.upload(rows, [rows.len()])?)?;
                    put(bytemuck::cast_slice(&download(&chunk)?))
                })
            }
        }?;
    }
    writer.write_all(&checksum.finalize().to_le_bytes()).and_then(|()| writer.flush()).map_err(failed)
}

fn entries_of(number: usize, segment: &Segment) -> Vec<Entry<'_>> {
    let (store, rows, mut entries) = (&segment.store, segment.live, Vec::new());
    let (dtype, width) = (stored_type(store.vectors.dtype()), store.vectors.shape()[1]);
    let mut add = |name: &str, dtype, shape: &[usize], contents| {
        entries.push(Entry { name: format!("{number}.{name}"), dtype, shape: shape.into(), segment, contents });
    };
    add("ids", Dtype::U64, &[rows], Contents::Ids);
    add("labels", Dtype::U32, &[rows], Contents::Labels);
    add("vectors", dtype, &[rows, width], Contents::Live(&store.vectors));
    if let Some(codes) = &store.codes {
        add("scales", Dtype::F32, &[rows], Contents::Live(codes.scales.as_untyped()));
        add("centre", Dtype::F32, &[width], Contents::Whole(codes.centre.as_untyped()));
    }
    if let Some(lists) = &segment.lists {
        let mut offsets = vec![0];
        for piece in lists.offsets.windows(2) {
            offsets.push(
                offsets[offsets.len() - 1] + (piece[0]..piece[1]).filter(|&row| segment.is_live(row)).count() as u32,
            );
        }
        add("centroids", dtype, &[offsets.len() - 1, width], Contents::Whole(&lists.centroids.vectors));
        add("offsets", Dtype::U32, &[offsets.len()], Contents::Words(offsets));
        add("probes", Dtype::U32, &[1], Contents::Words(vec![lists.probes as u32]));
    }
    entries
}

fn header(options: &Options, segments: &[Segment], entries: &[Entry<'_>]) -> String {
    fn name_of<T: PartialEq>(names: [(T, &'static str); 3], value: T) -> &'static str {
        names.into_iter().find(|(known, _)| *known == value).expect("every option has a name").1
    }
    let metadata = json!({
        VERSION_KEY: VERSION,
        "dimensions": options.dimensions.to_string(),
        "metric": name_of(METRICS, options.metric),
        "kind": name_of(KINDS, options.kind),
        "dtype": name_of(FLOATS, options.float_type()),
        "segments": segments.len().to_string(),
        "note": options.note,
    });
    let (mut header, mut end) = (Map::from_iter([("__metadata__".into(), metadata)]), 0);
    let tensors = entries.iter().map(|entry| (&entry.name[..], entry.dtype, &entry.shape[..]));
    for (name, dtype, shape) in tensors.chain([(CHECKSUM, Dtype::U32, &[1][..])]) {
        let start = end;
        end += shape.iter().product::<usize>() * dtype.bitsize() / 8;
        header.insert(name.into(), json!({"dtype": dtype, "shape": shape, "data_offsets": [start, end]}));
    }
    let text = json!(header).to_string();
    let padding = " ".repeat(text.len().next_multiple_of(8) - text.len());
    text + &padding
}
