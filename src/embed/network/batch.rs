//! A batch of tokenised texts, as one upload.

use crate::embed::sequences::{Sequences, TYPE_SHIFT};
use crate::error::Result;
use crate::nn::Packed;
use crate::nn::packed::{Capacity, Extent};
use crate::runtime::Tensor;

/// A token's id, position and type.
const PLANES: usize = 3;

/// Views of one upload. Every id, position, type and span in it is in range.
pub struct Batch {
    /// All the ids, then the positions, then the types.
    pub(super) tokens: Tensor<u32>,
    pub(super) packed: Packed,
}

pub fn extents<'a>(parts: &'a [&Sequences]) -> impl Iterator<Item = Extent> + 'a {
    parts.iter().flat_map(|part| &part.extents).copied()
}

impl Batch {
    pub fn words(capacity: Capacity) -> usize {
        PLANES * capacity.tokens + capacity.table_words()
    }

    /// The upload's contents. Spare capacity holds zeros, which mean token 0 at position 0, and empty spans.
    pub fn pack(capacity: Capacity, parts: &[&Sequences]) -> Vec<u32> {
        let mut words = Vec::with_capacity(Self::words(capacity));
        for (plane, (word, shift, mask)) in
            (1..).zip([(0, 0, u32::MAX), (1, 0, (1 << TYPE_SHIFT) - 1), (1, TYPE_SHIFT, u32::MAX)])
        {
            parts.iter().for_each(|part| words.extend(part.tokens.iter().map(|token| token[word] >> shift & mask)));
            words.resize(plane * capacity.tokens, 0);
        }
        capacity.push_tables(&mut words, extents(parts));
        words
    }

    /// `words` holds what [`pack`](Self::pack) gave.
    pub fn new(capacity: Capacity, words: &Tensor<u32>) -> Result<Self> {
        let (count, tables) = (capacity.tokens, words.slice(0, PLANES * capacity.tokens..)?);
        let packed = Packed::of_tables(capacity, words.slice(0, count..2 * count)?, &tables)?;
        Ok(Self { tokens: words.slice(0, ..PLANES * count)?, packed })
    }

    pub(super) fn ids(&self) -> Result<Tensor<u32>> {
        self.tokens.slice(0, ..self.packed.tokens())
    }

    pub(super) fn types(&self) -> Result<Tensor<u32>> {
        self.tokens.slice(0, 2 * self.packed.tokens()..)
    }
}
