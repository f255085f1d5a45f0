//! What is fixed when an index is made.

use crate::build::abi::DType;
use crate::error::{Error, Result, require};
use crate::ops::Metric;

pub(super) const MAX_DIMENSIONS: usize = 8192;
const MAX_NOTE_BYTES: usize = 64 << 10;
/// Rows are padded with zeros to a multiple of this, so that every type is read in whole packets.
const ROW_ALIGNMENT: usize = 16;

/// How an index keeps and searches its vectors. `docs/index.md` says which to choose.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Kind {
    /// Every search reads every vector.
    #[default]
    #[doc(alias = "IndexFlat")]
    Exact,
    /// Vectors are kept only as 8-bit codes. A search ranks them all with an 8-bit query, and scores the best again
    /// with the query itself.
    #[doc(alias = "IndexScalarQuantizer", alias = "SQ8")]
    Quantized,
    /// An inverted file: vectors are listed by their k-means centroid, and a search reads the nearest lists.
    #[doc(alias = "IndexIVFFlat", alias = "IVF")]
    Clustered,
}

/// The options of [`Index::new`](super::Index::new).
#[derive(Clone, Debug)]
#[must_use]
pub struct Options {
    pub(super) dimensions: usize,
    pub(super) metric: Metric,
    pub(super) kind: Kind,
    dtype: Option<DType>,
    pub(super) note: String,
}

impl Options {
    /// An exact index by dot product, of vectors with 1 to 8,192 elements.
    pub fn new(dimensions: usize) -> Self {
        Self { dimensions, metric: Metric::Dot, kind: Kind::Exact, dtype: None, note: String::new() }
    }

    /// How vectors are ranked.
    pub fn metric(self, metric: Metric) -> Self {
        Self { metric, ..self }
    }

    /// How vectors are kept and searched.
    pub fn kind(self, kind: Kind) -> Self {
        Self { kind, ..self }
    }

    /// What vectors and queries are rounded to: `F16`, `BF16` or `F32`. Halves take half the memory, and search a batch
    /// on tensor cores. The default is `F32`, except that a clustered index by cosine takes `F16`. A quantized index
    /// uses this type only for new vectors, while they are too few to encode.
    pub fn dtype(self, dtype: DType) -> Self {
        Self { dtype: Some(dtype), ..self }
    }

    /// Your own text of up to 64 KiB, such as the model's name, which snapshots carry.
    pub fn note(self, note: impl Into<String>) -> Self {
        Self { note: note.into(), ..self }
    }

    pub(super) fn check(&self) -> Result<()> {
        let (dimensions, dtype) = (self.dimensions, self.float_type());
        require!(
            (1..=MAX_DIMENSIONS).contains(&dimensions),
            "an index takes 1 to {MAX_DIMENSIONS} dimensions, not {dimensions}"
        );
        require!(
            self.note.len() <= MAX_NOTE_BYTES,
            "a note has at most {MAX_NOTE_BYTES} bytes, not {}",
            self.note.len()
        );
        match dtype {
            DType::F16 | DType::BF16 | DType::F32 => Ok(()),
            _ => Err(Error::Unsupported(format!("an index of {dtype}; use f16, bf16 or f32"))),
        }
    }

    pub(super) fn float_type(&self) -> DType {
        // Only unit vectors are sure to fit `f16`.
        let suits_halves = (self.kind, self.metric) == (Kind::Clustered, Metric::Cosine);
        self.dtype.unwrap_or(if suits_halves { DType::F16 } else { DType::F32 })
    }

    /// The elements in a stored row.
    pub(super) fn width(&self) -> usize {
        self.dimensions.next_multiple_of(ROW_ALIGNMENT)
    }
}
