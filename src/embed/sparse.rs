//! Texts in, SPLADE's sparse vectors out.

use std::sync::Arc;

use super::model::Task;
use super::service::{Answer, Service, Want};
use super::shared::shared_methods;
use super::{Input, Times, Usage};
use crate::runtime::Pending;

/// A SPLADE model, which weighs the words of its vocabulary for each text. It is shared and batched as an
/// [`Embedder`](super::Embedder) is.
///
/// ```no_run
/// # use warpline::embed::{Input, Options, SparseEmbedder};
/// # let engine = warpline::Engine::builder().build()?;
/// let splade = SparseEmbedder::load(&engine, "splade-folder", Options::new())?;
/// let vector = &splade.embed(Input::texts(["A cat sat."])).wait()?.values[0];
/// for (&id, weight) in vector.indices.iter().zip(&vector.values) {
///     println!("{:?}: {weight}", splade.tokenizer().piece(id));
/// }
/// # Ok::<(), warpline::Error>(())
/// ```
#[derive(Clone)]
#[doc(alias = "splade", alias = "SparseEncoder")]
pub struct SparseEmbedder(Arc<Service>);

/// The answer of [`SparseEmbedder::embed`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct SparseVectors {
    /// One for each input, in order.
    pub values: Vec<SparseVector>,
    /// How much the model read of each input.
    pub inputs: Vec<Usage>,
    /// Where the call's time went.
    pub times: Times,
}

/// The words that have a weight.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct SparseVector {
    /// Their ids, in rising order.
    pub indices: Vec<u32>,
    /// Their weights, which are positive.
    pub values: Vec<f32>,
}

shared_methods! {
    SparseEmbedder, Task::Sparse,
    /// Loads the folder of a masked language model. Blocks to read it and to compile its kernels.
}

impl SparseEmbedder {
    /// The size of the vocabulary, which every index is below.
    pub fn dimension(&self) -> usize {
        self.0.width
    }

    /// A sparse vector for each input. If the folder sets `max_active_dims`, each keeps only that many weights, the
    /// largest.
    ///
    /// While a call waits, each vector counts as a dense one against
    /// [`Options::queue_bytes`](super::Options::queue_bytes).
    ///
    /// # Errors
    /// Those of [`Embedder::embed`](super::Embedder::embed).
    #[doc(alias = "encode")]
    pub fn embed(&self, input: Input) -> Pending<SparseVectors> {
        let max_active_dims = self.0.head.splade.as_ref().and_then(|splade| splade.max_active_dims);
        self.0.call(None, input, Want::SparseRow).map(move |Answer { sparse: mut vectors, inputs, times, .. }| {
            if let Some(count) = max_active_dims {
                vectors.iter_mut().for_each(|vector| vector.keep_largest(count));
            }
            SparseVectors { values: vectors, inputs, times }
        })
    }
}

impl SparseVector {
    pub(super) fn of_dense(row: &[f32]) -> Self {
        let (indices, values) =
            (0..).zip(row).filter(|(_, weight)| **weight != 0.0).map(|(id, weight)| (id, *weight)).unzip();
        Self { indices, values }
    }

    fn keep_largest(&mut self, count: usize) {
        let mut entries: Vec<(u32, f32)> = self.indices.iter().copied().zip(self.values.iter().copied()).collect();
        entries.sort_by(|a, b| b.1.total_cmp(&a.1));
        entries.truncate(count);
        entries.sort_by_key(|&(id, _)| id);
        let (indices, values) = entries.into_iter().unzip();
        *self = Self { indices, values };
    }
}
