//! Tensors in safetensors files.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::fs::File;
use std::ops::Range;
use std::path::Path;

use memmap2::Mmap;
use safetensors::tensor::TensorInfo;
use safetensors::{Dtype, SafeTensors};
use serde::Deserialize;

use super::folder::Folder;
use crate::build::abi::DType;
use crate::error::{Error, Result};
use crate::ops;
use crate::runtime::layout::Layout;
use crate::runtime::{Stream, Tensor};

const FILE: &str = "model.safetensors";
const INDEX: &str = "model.safetensors.index.json";
const CONVERSION: &str = "it is missing, and weights are read from safetensors alone. To convert pytorch_model.bin, run \
    `SentenceTransformer(model).save(folder)` in Python, or `CrossEncoder(model).save(folder)` for a reranker, and load that folder";

/// A model's tensors, by name. The files are mapped into memory, and a tensor is read when it is asked for.
///
/// No program may write to the files while this lives, because reading a mapped file that has been cut short ends the
/// process. Replacing a file by renaming another over it, as downloads do, is harmless.
///
/// ```
/// # use warpline::*;
/// # let stream = Engine::builder().build()?.stream()?;
/// # let folder = tempfile::tempdir().unwrap();
/// # let path = folder.path().join("model.safetensors");
/// # let header: &[u8] = br#"{"table":{"dtype":"F32","shape":[2,1],"data_offsets":[0,8]}}"#;
/// # let (len, rows) = ((header.len() as u64).to_le_bytes(), [5.0_f32, 7.0].map(f32::to_le_bytes));
/// # std::fs::write(&path, [&len[..], header, rows.as_flattened()].concat()).unwrap();
/// let weights = nn::Weights::open(&path)?; // its one tensor, "table", is [[5], [7]]
/// assert_eq!(weights.tensor(&stream, "table", DType::F16)?.shape(), [2, 1]);
///
/// let table = nn::Embedding::load(&stream, &weights, "table", DType::F32)?;
/// let found = table.run(&stream, &stream.upload(&[1_u32, 0], [2])?)?;
/// assert_eq!(stream.download(&found.typed::<f32>()?).wait()?, [7.0, 5.0]);
/// # Ok::<(), warpline::Error>(())
/// ```
#[doc(alias = "safetensors", alias = "state_dict")]
pub struct Weights {
    folder: Folder,
    /// The file that errors name.
    name: String,
    files: Vec<Mmap>,
    tensors: BTreeMap<String, Stored>,
}

pub(crate) struct Stored {
    file: usize,
    /// Where its file's data starts.
    start: usize,
    info: TensorInfo,
}

#[derive(Default, Deserialize)]
struct Index {
    weight_map: BTreeMap<String, String>,
}

/// The files of a sharded checkpoint, or none if the folder has no index of shards.
pub(crate) fn shard_names(folder: &Folder) -> Result<BTreeSet<String>> {
    Ok(folder.json_or_default::<Index>(INDEX)?.weight_map.into_values().collect())
}

impl Stored {
    pub fn shape(&self) -> &[usize] {
        &self.info.shape
    }
}

impl Weights {
    /// Opens a safetensors file, or a folder that has `model.safetensors` or an index of shards.
    ///
    /// # Errors
    /// [`Error::Io`] if a file cannot be read, and [`Error::Corrupt`] if it is cut off or has another format.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        if path.is_dir() {
            return Self::in_folder(&Folder::open(path)?);
        }
        let name = path.file_name().and_then(|name| name.to_str());
        let name =
            name.ok_or_else(|| Error::Io(format!("cannot read {}: it names no file in UTF-8", path.display())))?;
        Self::map(&Folder::holding(path), name, [name.to_owned()].into())
    }

    pub(crate) fn in_folder(folder: &Folder) -> Result<Self> {
        let names = if folder.has(FILE) { [FILE.to_owned()].into() } else { shard_names(folder)? };
        if names.is_empty() {
            return Err(folder.unreadable(FILE, CONVERSION));
        }
        Self::map(folder, FILE, names)
    }

    fn map(folder: &Folder, name: &str, files: BTreeSet<String>) -> Result<Self> {
        let mut weights =
            Self { folder: folder.clone(), name: name.into(), files: Vec::new(), tensors: BTreeMap::new() };
        for name in &files {
            // SAFETY: nothing in this crate writes to a model's files, and the type's documentation asks the same of
            // others.
            let bytes = File::open(folder.path(name)?).and_then(|file| unsafe { Mmap::map(&file) });
            let bytes = bytes.map_err(|error| folder.unreadable(name, error))?;
            folder.refuse_pointer(name, &bytes)?;
            let damaged = |error| folder.fault(name, format!("it is cut off, or is not a safetensors file ({error})"));
            let (header, metadata) = SafeTensors::read_metadata(&bytes).map_err(damaged)?;
            let (file, start) = (weights.files.len(), size_of::<u64>() + header);
            let stored = |(name, info): (String, &TensorInfo)| (name, Stored { file, start, info: info.clone() });
            weights.tensors.extend(metadata.tensors().into_iter().map(stored));
            weights.files.push(bytes);
        }
        Ok(weights)
    }

    pub(crate) fn rename(self, new_name: impl Fn(&str) -> String) -> Self {
        Self { tensors: self.tensors.into_iter().map(|(name, stored)| (new_name(&name), stored)).collect(), ..self }
    }

    /// The tensors' names, in order.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.tensors.keys().map(String::as_str)
    }

    /// A tensor's shape, if there is one of that name.
    pub fn shape(&self, name: &str) -> Option<&[usize]> {
        self.tensors.get(name).map(Stored::shape)
    }

    /// Uploads a tensor of floats, and casts it to `dtype` on the device. It blocks as [`Stream::upload`] does.
    ///
    /// # Errors
    /// [`Error::Corrupt`] if there is none of that name, and [`Error::Unsupported`] if it is stored as another type
    /// than F16, BF16, F32 or F64. F64 is rounded to `f32` first.
    pub fn tensor(&self, stream: &Stream, name: &str, dtype: DType) -> Result<Tensor> {
        let shape = self.stored(name)?.shape();
        self.upload(stream, name, 0, shape, dtype)
    }

    /// Some rows of a tensor. The caller has checked that it is a matrix with those rows.
    pub(crate) fn rows(&self, stream: &Stream, name: &str, rows: Range<usize>, dtype: DType) -> Result<Tensor> {
        let width = self.stored(name)?.shape()[1];
        self.upload(stream, name, rows.start * width, &[rows.len(), width], dtype)
    }

    pub(crate) fn stored(&self, name: &str) -> Result<&Stored> {
        self.tensors.get(name).ok_or_else(|| self.folder.fault(&self.name, format!("it has no tensor {name}")))
    }

    pub(crate) fn check_shape(&self, name: &str, wanted: &[usize]) -> Result<()> {
        let shape = self.stored(name)?.shape();
        let why = || format!("{name} has shape {shape:?}, and the configuration says {wanted:?}");
        if shape == wanted { Ok(()) } else { Err(self.folder.fault(&self.name, why())) }
    }

    /// The elements from `first` on that fill `shape`.
    fn upload(&self, stream: &Stream, name: &str, first: usize, shape: &[usize], dtype: DType) -> Result<Tensor> {
        let Stored { file, start, info } = self.stored(name)?;
        let stored = match info.dtype {
            Dtype::F16 => DType::F16,
            Dtype::BF16 => DType::BF16,
            Dtype::F32 => DType::F32,
            Dtype::F64 => DType::F64,
            other => return Err(self.folder.unsupported(&self.name, format!("{name} as {other}"))),
        };
        let len = crate::runtime::layout::element_count(shape)?;
        let (map, offset) = (&self.files[*file], start + info.data_offsets.0 + first * stored.size());
        let bytes = &map[offset..][..len * stored.size()];
        let uploaded = if stored == DType::F64 {
            // Many devices have no `f64`.
            let narrow = bytes.as_chunks().0.iter().map(|item| f64::from_le_bytes(*item) as f32);
            stream.upload(&Vec::from_iter(narrow), shape)?.into_untyped()
        } else {
            // It is uploaded as bytes, because a file need not align its elements.
            stream.upload(bytes, [bytes.len()])?.into_untyped().view_as(stored, Layout::contiguous(shape))
        };
        // Pages that have been read would count against the process until the whole model is loaded.
        #[cfg(unix)]
        // SAFETY: the map is shared and only read, so a page that is dropped comes back the same.
        let _ = unsafe { map.unchecked_advise_range(memmap2::UncheckedAdvice::DontNeed, offset, bytes.len()) };
        ops::cast(stream, &uploaded, dtype)
    }
}

impl fmt::Debug for Weights {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Weights").field("tensors", &self.tensors.len()).finish_non_exhaustive()
    }
}
