//! Variable-length sequences, packed with no padding between them, and the tables that say where each lies. The tables
//! do the work of FlashAttention's `cu_seqlens`.

use crate::error::{Result, require};
use crate::runtime::{Stream, Tensor};

/// The queries in a tile of attention.
pub(super) const QUERIES: usize = 64;
/// The words of a span: a sequence's first token and its length, then a place in it.
pub(super) const SPAN: usize = 3;
/// Keeps a token's index, plus any window, within an `i32`.
pub(super) const MAX_TOKENS: usize = 1 << 29;

/// Where each sequence lies among the rows of a tensor. It never changes, and clones share it.
///
/// ```
/// # use warpline::*;
/// # let stream = Engine::builder().build()?.stream()?;
/// let packed = nn::Packed::new(&stream, &[3, 2])?;
/// assert_eq!(packed.tokens(), 5);
/// assert_eq!(stream.download(packed.positions()).wait()?, [0, 1, 2, 0, 1]);
/// # Ok::<(), warpline::Error>(())
/// ```
#[derive(Clone, Debug)]
#[doc(alias = "cu_seqlens", alias = "varlen")]
pub struct Packed {
    pub(crate) capacity: Capacity,
    positions: Tensor<u32>,
    /// A span for each sequence, whose place is the first token to pool.
    pub(super) sequences: Tensor<u32>,
    /// A span for each tile, whose place is its first query.
    pub(super) tiles: Tensor<u32>,
}

#[derive(Clone, Copy)]
pub(crate) struct Extent {
    pub len: usize,
    /// The leading tokens that pooling leaves out.
    pub skip: usize,
}

/// The sizes that kernels are launched for. The sequences of a graph's replay may leave some of each unused.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Capacity {
    pub tokens: usize,
    pub sequences: usize,
    pub tiles: usize,
    /// No sequence is longer.
    pub longest: usize,
}

impl Packed {
    /// Sequences of these lengths, in order. It uploads their tables, so make it before recording a graph.
    ///
    /// # Errors
    /// [`Error::InvalidInput`](crate::Error::InvalidInput) for more than 2²⁹ tokens.
    pub fn new(stream: &Stream, lengths: &[usize]) -> Result<Self> {
        let tokens = lengths.iter().fold(0_usize, |sum, &len| sum.saturating_add(len));
        require!(tokens.max(lengths.len()) <= MAX_TOKENS, "{tokens} tokens are too many to pack");
        let extents = || lengths.iter().map(|&len| Extent { len, skip: 0 });
        let (capacity, mut words) = (Capacity::of(extents()), Vec::new());
        words.extend(lengths.iter().flat_map(|&len| 0..len as u32));
        capacity.push_tables(&mut words, extents());
        let words = stream.upload(&words, [words.len()])?;
        Self::of_tables(capacity, words.slice(0, ..tokens)?, &words.slice(0, tokens..)?)
    }

    /// `tables` holds what [`Capacity::push_tables`] gave, and no kernel writes it. The kernels trust both tensors.
    pub(crate) fn of_tables(capacity: Capacity, positions: Tensor<u32>, tables: &Tensor<u32>) -> Result<Self> {
        let split = SPAN * capacity.sequences;
        Ok(Self { capacity, positions, sequences: tables.slice(0, ..split)?, tiles: tables.slice(0, split..)? })
    }

    /// The tokens of all the sequences.
    pub fn tokens(&self) -> usize {
        self.capacity.tokens
    }

    /// Each token's place in its sequence, from zero, which an [`Embedding`](super::Embedding) of positions takes.
    #[doc(alias = "position_ids")]
    pub fn positions(&self) -> &Tensor<u32> {
        &self.positions
    }

    pub(super) fn check_rows<T>(&self, what: &str, x: &Tensor<T>) -> Result<()> {
        let tokens = self.tokens();
        require!(x.shape().first() == Some(&tokens), "{what} of {tokens} tokens cannot take shape {:?}", x.shape());
        Ok(())
    }
}

impl Capacity {
    pub fn of(extents: impl Iterator<Item = Extent>) -> Self {
        extents.fold(Self::default(), |sum, Extent { len, .. }| Self {
            tokens: sum.tokens + len,
            sequences: sum.sequences + 1,
            tiles: sum.tiles + len.div_ceil(QUERIES),
            longest: sum.longest.max(len),
        })
    }

    /// Room for this many tokens, in sequences of at least `mean` on average and at most `longest`.
    pub fn for_tokens(tokens: usize, mean: usize, longest: usize) -> Self {
        let sequences = (tokens / mean).max(1);
        Self { tokens, sequences, tiles: sequences + tokens / QUERIES, longest: longest.min(tokens) }
    }

    pub fn holds(self, other: Self) -> bool {
        let has_rows = other.tokens <= self.tokens && other.longest <= self.longest;
        has_rows && other.sequences <= self.sequences && other.tiles <= self.tiles
    }

    pub fn table_words(self) -> usize {
        SPAN * (self.sequences + self.tiles)
    }

    /// Adds the spans of the sequences, and then of their tiles. What is unused gets empty spans.
    pub fn push_tables(self, words: &mut Vec<u32>, extents: impl Iterator<Item = Extent>) {
        let (before, mut tiles, mut start) = (words.len(), Vec::new(), 0);
        for Extent { len, skip } in extents {
            words.extend([start, len, skip].map(|word| word as u32));
            tiles.extend((0..len).step_by(QUERIES).flat_map(|first| [start, len, first].map(|word| word as u32)));
            start += len;
        }
        words.resize(before + SPAN * self.sequences, 0);
        words.append(&mut tiles);
        words.resize(before + self.table_words(), 0);
    }
}
