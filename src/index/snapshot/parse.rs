//! Checks a snapshot's bytes, and finds its segments in them. It trusts nothing, even under a sound checksum.

use std::collections::HashMap;

use safetensors::tensor::Metadata;
use safetensors::{Dtype, SafeTensors};

use super::{CHECKSUM, FLOATS, KINDS, METRICS, VERSION, VERSION_KEY, stored_type};
use crate::build::abi::DType;
use crate::error::{Error, Result};
use crate::index::lists::MAX_PIECE;
use crate::index::{Kind, Options};

pub struct Stored<'a> {
    pub ids: Vec<u64>,
    pub labels: Vec<u32>,
    pub dtype: DType,
    pub vectors: &'a [u8],
    /// The scales, and the centre.
    pub codes: Option<[Vec<f32>; 2]>,
    pub lists: Option<StoredLists<'a>>,
}

pub struct StoredLists<'a> {
    pub centroids: &'a [u8],
    /// They rise from 0 to the number of rows. A piece may be empty.
    pub offsets: Vec<u32>,
    pub probes: usize,
}

struct Tensors<'a> {
    metadata: Metadata,
    data: &'a [u8],
}

fn damaged(why: impl Into<String>) -> Error {
    Error::Corrupt(why.into())
}

pub fn parse(bytes: &[u8]) -> Result<(Options, Vec<Stored<'_>>)> {
    let (header, metadata) = SafeTensors::read_metadata(bytes)
        .map_err(|error| damaged(format!("it is cut off, or is not a snapshot of an index ({error})")))?;
    let settings = metadata.metadata().clone().unwrap_or_default();
    let version =
        settings.get(VERSION_KEY).ok_or_else(|| damaged("it holds tensors, but is not a snapshot of an index"))?;
    if version != VERSION {
        return Err(Error::Unsupported(format!(
            "a snapshot of version {version:?}; this release reads version {VERSION}"
        )));
    }
    let tensors = Tensors { metadata, data: &bytes[size_of::<u64>() + header..] };
    let stored = tensors.bytes(CHECKSUM, Dtype::U32, &[1])?;
    if stored != crc32fast::hash(&bytes[..bytes.len() - stored.len()]).to_le_bytes() {
        return Err(damaged("its checksum does not match, so it has been altered"));
    }

    let options = Options::new(setting(&settings, "dimensions", |text| text.parse().ok())?)
        .metric(setting(&settings, "metric", named(METRICS))?)
        .kind(setting(&settings, "kind", named(KINDS))?)
        .dtype(setting(&settings, "dtype", named(FLOATS))?)
        .note(setting(&settings, "note", |text| Some(text.to_owned()))?);
    options.check().map_err(|error| damaged(error.to_string()))?;
    let count: usize = setting(&settings, "segments", |text| text.parse().ok())?;
    let segments = (0..count).map(|number| tensors.segment(&options, number)).collect::<Result<Vec<_>>>()?;
    // A tensor that no segment reads would be lost in silence. Beside the one checksum, a segment has ids, labels and
    // vectors; codes add scales and a centre; and lists add centroids, offsets and probes.
    let taken = segments.iter().map(|it| 3 + 2 * usize::from(it.codes.is_some()) + 3 * usize::from(it.lists.is_some()));
    if 1 + taken.sum::<usize>() != tensors.metadata.tensors().len() {
        return Err(damaged(format!("it has tensors that belong to none of its {count} segments")));
    }
    let mut ids = Vec::from_iter(segments.iter().flat_map(|segment| segment.ids.iter().copied()));
    ids.sort_unstable();
    match ids.windows(2).find(|pair| pair[0] == pair[1]) {
        Some(pair) => Err(damaged(format!("it has the id {} twice", pair[0]))),
        None => Ok((options, segments)),
    }
}

fn setting<T>(settings: &HashMap<String, String>, key: &str, read: impl Fn(&str) -> Option<T>) -> Result<T> {
    settings.get(key).and_then(|text| read(text)).ok_or_else(|| damaged(format!("its {key} is missing or unknown")))
}

fn named<T: Copy>(names: [(T, &'static str); 3]) -> impl Fn(&str) -> Option<T> {
    move |text| names.iter().find(|(_, name)| *name == text).map(|(value, _)| *value)
}

impl<'a> Tensors<'a> {
    fn bytes(&self, name: &str, dtype: Dtype, shape: &[usize]) -> Result<&'a [u8]> {
        let info = self.metadata.info(name).filter(|info| info.dtype == dtype && info.shape == shape);
        let bytes = info.and_then(|info| self.data.get(info.data_offsets.0..info.data_offsets.1));
        bytes.ok_or_else(|| damaged(format!("it has no tensor {name} of {dtype} and shape {shape:?}")))
    }

    /// A copy, because a file need not align its elements.
    fn values<T: bytemuck::Pod>(&self, name: &str, dtype: Dtype, len: usize) -> Result<Vec<T>> {
        self.bytes(name, dtype, &[len]).map(bytemuck::pod_collect_to_vec)
    }

    /// The length of a tensor's first axis, if there is such a tensor.
    fn rows(&self, name: &str) -> Option<usize> {
        self.metadata.info(name)?.shape.first().copied()
    }

    fn segment(&self, options: &Options, number: usize) -> Result<Stored<'a>> {
        let (name, width) = (|part: &str| format!("{number}.{part}"), options.width());
        let rows = self.rows(&name("ids")).unwrap_or(0);
        let has_codes = options.kind == Kind::Quantized && self.rows(&name("scales")).is_some();
        let pieces = self.rows(&name("centroids")).filter(|_| options.kind == Kind::Clustered);
        let dtype = if has_codes { DType::I8 } else { options.float_type() };
        let ids = self.values(&name("ids"), Dtype::U64, rows)?;

        let codes =
            || Ok([self.values(&name("scales"), Dtype::F32, rows)?, self.values(&name("centre"), Dtype::F32, width)?]);
        let lists = |pieces: usize| {
            let centroids = self.bytes(&name("centroids"), stored_type(dtype), &[pieces, width])?;
            let offsets: Vec<u32> = self.values(&name("offsets"), Dtype::U32, pieces + 1)?;
            let is_sound = |piece: &[u32]| piece[1].checked_sub(piece[0]).is_some_and(|len| len as usize <= MAX_PIECE);
            if offsets[0] != 0 || offsets[pieces] as usize != rows || !offsets.windows(2).all(is_sound) {
                return Err(damaged(format!("{} do not cut its rows into pieces", name("offsets"))));
            }
            match self.values::<u32>(&name("probes"), Dtype::U32, 1)?[0] as usize {
                0 => Err(damaged(format!("{} is 0", name("probes")))),
                probes => Ok(StoredLists { centroids, offsets, probes }),
            }
        };
        Ok(Stored {
            ids,
            labels: self.values(&name("labels"), Dtype::U32, rows)?,
            dtype,
            vectors: self.bytes(&name("vectors"), stored_type(dtype), &[rows, width])?,
            codes: has_codes.then(codes).transpose()?,
            lists: pieces.map(lists).transpose()?,
        })
    }
}

/// The fuzzer's target. It mends the checksum, which would stop nearly every input.
#[cfg(fuzzing)]
pub fn fuzz(bytes: &[u8]) {
    let _ = parse(bytes);
    let body = &bytes[..bytes.len().saturating_sub(4)];
    let _ = parse(&[body, &crc32fast::hash(body).to_le_bytes()].concat());
}
