//! What the planner knows of a product: its sizes, `[batches, m, k]` by `[batches, n, k]`, its layouts and its
//! epilogue.

use super::operands::Storage;
use super::terms::{Kind, Terms};
use crate::build::abi::DType;
use crate::runtime::Tensor;
use crate::runtime::layout::Layout;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Sizes {
    pub batches: usize,
    pub m: usize,
    pub n: usize,
    pub k: usize,
}

impl Sizes {
    pub fn of(a: &Layout, b: &Layout) -> Self {
        Self { batches: a.shape[0], m: a.shape[1], n: b.shape[1], k: a.shape[2] }
    }

    pub fn results(self) -> usize {
        self.batches.saturating_mul(self.m).saturating_mul(self.n)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Purpose {
    /// The sums as they are.
    Sums,
    /// The sums with scales, a bias, an activation or a residual.
    Results,
    /// Results with a deferred layer norm.
    Deferred,
    /// A search's best score in each group of columns. It may need the norms of B's rows.
    Maxima { needs_norms: bool },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Problem {
    pub dtype: DType,
    pub sizes: Sizes,
    pub purpose: Purpose,
    /// `None` if the epilogue is not one of those that the ping-pong kernel is compiled for.
    pub kind: Option<Kind>,
    /// Of A and of B.
    pub storage: [Storage; 2],
}

impl Problem {
    pub fn new(a: &Tensor, b: &Tensor, purpose: Purpose) -> Self {
        let (sizes, storage) = (Sizes::of(a.layout(), b.layout()), [a, b].map(Storage::of));
        Self { dtype: a.dtype(), sizes, purpose, kind: None, storage }
    }

    /// The product with this epilogue and a result of `dtype`.
    pub fn with_terms(a: &Tensor, b: &Tensor, terms: &Terms<'_>, dtype: DType) -> Self {
        let plain = if terms.is_empty() { Purpose::Sums } else { Purpose::Results };
        let purpose = if terms.norm.is_some() { Purpose::Deferred } else { plain };
        Self { kind: terms.kind(a.dtype(), dtype), ..Self::new(a, b, purpose) }
    }

    /// A product of new contiguous operands, whose result is of halves where it can be. A deferred norm comes with a
    /// GELU.
    pub fn dense(dtype: DType, sizes @ Sizes { batches, m, n, k }: Sizes, purpose: Purpose) -> Self {
        let kind = match purpose {
            Purpose::Sums | Purpose::Results => Some(Kind::Project),
            Purpose::Deferred => Some(Kind::Expand),
            Purpose::Maxima { .. } => None,
        };
        Self { dtype, sizes, purpose, kind, storage: [m, n].map(|rows| Storage::dense(dtype, batches * rows, k)) }
    }

    /// Its name in a tuning table.
    pub fn operation(&self) -> &'static str {
        match self.purpose {
            Purpose::Sums | Purpose::Results => "product",
            Purpose::Deferred => "encoder",
            Purpose::Maxima { .. } => "search",
        }
    }

    /// Its class of shape in a tuning table. Within one, a method's time is about proportional to its work.
    pub fn class(&self, multiprocessors: usize) -> &'static str {
        let Sizes { batches, m, n, k } = self.sizes;
        let (share, is_short) = (self.sizes.results() / multiprocessors, k <= 512);
        let by_size = match share {
            ..=3072 => "small",
            3073..=24_576 if is_short => "medium-short",
            3073..=24_576 => "medium-long",
            _ if is_short => "large-short",
            _ => "large-long",
        };
        let is_batch = k <= 32 || (is_short && batches >= multiprocessors);
        // With a tile for every multiprocessor, a thin product is bound by memory and no longer by latency.
        let is_wide = usize::from(batches.saturating_mul(m.max(n)) > 64 * multiprocessors);
        match (self.purpose, m.min(n), m.max(n)) {
            (Purpose::Deferred, ..) => by_size,
            (Purpose::Maxima { .. }, ..) if m <= 32 => "32-queries",
            (Purpose::Maxima { .. }, ..) if m <= 64 => "64-queries",
            (Purpose::Maxima { .. }, ..) if m <= 128 => "128-queries",
            (Purpose::Maxima { .. }, ..) => "many-queries",
            (_, _, ..=16) if is_batch => "16x16",
            (_, _, ..=32) if is_batch => "32x32",
            (_, ..=1, _) => ["1-row", "1-row-wide"][is_wide],
            (_, ..=16, _) if n < m => "16-columns",
            (_, ..=4, _) => ["4-rows", "4-rows-wide"][is_wide],
            (_, ..=16, _) => ["16-rows", "16-rows-wide"][is_wide],
            _ if k >= 4096 && share <= 3072 => "deep",
            (_, ..=64, _) if n < m && (share > 3072 || !is_short) => "64-columns",
            (_, ..=64, _) if share > 3072 || !is_short => "64-rows",
            _ => by_size,
        }
    }
}
