//! Texts in, vectors out.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use super::model::{Model, Task};
use super::service::Service;
use super::{Input, Options};
use crate::error::Result;
use crate::runtime::{Element, Engine, Pending, Tensor};

/// An embedding model on one engine. Clones share it, and their calls are merged into batches.
///
/// A call returns at once. Dropping its [`Pending`] drops what has not reached the device, and
/// dropping the last clone waits for the calls that are still wanted.
#[derive(Clone)]
pub struct Embedder(Arc<Service>);

/// The answer of [`Embedder::embed`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Vectors {
    /// A row of [`Embedder::dimension`] values for each input, in order. All are finite.
    pub values: Vec<f32>,
    /// The tokens that the model read, special ones included.
    pub tokens: usize,
}

impl Embedder {
    /// Loads a model's folder. Blocks to read it and to compile its kernels.
    pub fn load(engine: &Engine, folder: impl AsRef<Path>, options: Options) -> Result<Self> {
        Service::start(engine, &Model::read(folder.as_ref(), Task::Embed)?, options).map(Arc::new).map(Self)
    }

    /// The length of a vector.
    pub fn dimension(&self) -> usize {
        self.0.width()
    }

    /// The most tokens that the model reads of one text, special ones included.
    pub fn max_tokens(&self) -> usize {
        self.0.tokenizer().max_tokens
    }

    /// The ids that the model reads for a text with no prompt, cut to its length. Blocks to find them.
    pub fn tokenize(&self, text: &str) -> Result<Vec<u32>> {
        self.0.tokenizer().ids(text)
    }

    /// The vectors, on the host.
    pub fn embed(&self, input: Input) -> Pending<Vectors> {
        self.0.to_host(None, input).then(|(values, tokens)| Ok(Vectors { values, tokens }))
    }

    /// The vectors as the rows of a tensor of floats, which [`nearest`](crate::ops::nearest) takes.
    pub fn embed_tensor<T: Element>(&self, input: Input) -> Pending<Tensor<T>> {
        self.0.to_device(input, T::DTYPE).then(|tensor| Ok(tensor.cast()))
    }
}

impl fmt::Debug for Embedder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Embedder").field("dimension", &self.dimension()).finish_non_exhaustive()
    }
}
