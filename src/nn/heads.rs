//! The layout of a token's queries, keys and values.

use super::Packed;
use crate::error::{Error, Result, require};
use crate::runtime::Tensor;

/// The layout of a token's row: its query heads, then its key heads, then its value heads, as a fused QKV projection
/// gives them.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct Heads {
    pub(crate) queries: usize,
    pub(crate) key_values: usize,
    pub(crate) size: usize,
}

impl Heads {
    pub(crate) const MAX_SIZE: usize = 256;

    /// `count` heads each of queries, keys and values. A head has `size` elements, at most 256.
    pub fn new(count: usize, size: usize) -> Self {
        Self { queries: count, key_values: count, size }
    }

    /// Fewer heads of keys and of values, each of which serves a run of query heads: grouped-query attention.
    #[doc(alias = "num_key_value_heads", alias = "gqa")]
    pub fn key_values(self, count: usize) -> Self {
        Self { key_values: count, ..self }
    }

    /// The same heads at the next size that attention has kernels for.
    pub(crate) fn padded(&self) -> Self {
        Self { size: self.size.next_power_of_two().max(32), ..*self }
    }

    /// The heads of all three kinds.
    pub(crate) fn count(&self) -> usize {
        self.queries.saturating_add(self.key_values.saturating_mul(2))
    }

    pub(super) fn check<T>(&self, what: &str, packed: &Packed, qkv: &Tensor<T>) -> Result<()> {
        let &Self { queries, key_values, size } = self;
        let is_grouped = queries > 0 && size > 0 && queries.is_multiple_of(key_values);
        require!(is_grouped, "{what} cannot share {key_values} key heads among {queries} heads of {size}");
        if size > Self::MAX_SIZE {
            return Err(Error::Unsupported(format!("heads of size {size} (the most is {})", Self::MAX_SIZE)));
        }
        packed.check_rows(what, qkv)?;
        let width = self.count().saturating_mul(size);
        require!(
            qkv.shape()[1..] == [width],
            "{what} with {self:?} takes rows of {width}, not shape {:?}",
            qkv.shape()
        );
        // The kernels count heads, and the elements of a tile's rows, in 32 bits.
        if width >= 1 << 24 || packed.tokens() * self.count() >= 1 << 31 {
            return Err(Error::Unsupported(format!("{what} of shape {:?}", qkv.shape())));
        }
        Ok(())
    }
}
