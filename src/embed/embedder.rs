//! Texts in, vectors out.

use std::sync::Arc;

use super::model::Task;
use super::service::{Answer, Service, Want};
use super::shared::shared_methods;
use super::{Input, Times, Usage, usage};
use crate::error::{Error, Result};
use crate::nn::Pooling;
use crate::runtime::{Element, Pending, Tensor};

/// An embedding model. Clones share it, and their calls are merged into batches.
///
/// A call returns at once. Dropping its [`Pending`] drops what has not reached the device, and
/// dropping the last clone waits for the calls that are still wanted.
#[derive(Clone)]
#[doc(alias = "SentenceTransformer")]
pub struct Embedder(Arc<Service>);

/// The answer of [`Embedder::embed`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Vectors {
    /// A row for each input, in order, of [`Embedder::dimension`] values or of [`Input::dimensions`]. All are finite.
    pub values: Vec<f32>,
    /// The tokens that the model read, special ones included.
    pub tokens: usize,
    /// How much it read of each input.
    pub inputs: Vec<Usage>,
    /// Where the call's time went.
    pub times: Times,
}

/// The answer of [`Embedder::embed_tokens`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TokenVectors {
    /// For each input, a row for each token that the model read.
    pub values: Vec<Vec<f32>>,
    /// The length of a row.
    pub dimension: usize,
    /// How much it read of each input.
    pub inputs: Vec<Usage>,
    /// Where the call's time went.
    pub times: Times,
}

shared_methods! {
    Embedder, Task::Embed,
    /// Loads a model's folder. Blocks to read it and to compile its kernels.
}

impl Embedder {
    /// The length of a vector.
    #[doc(alias = "get_embedding_dimension", alias = "get_sentence_embedding_dimension")]
    pub fn dimension(&self) -> usize {
        self.0.width
    }

    /// The most tokens that the model reads of one text, special ones included.
    #[doc(alias = "max_seq_length")]
    pub fn max_tokens(&self) -> usize {
        self.0.tokenizer().max_tokens()
    }

    /// The pooling modes that turn the tokens' vectors into one. The results of several modes are concatenated.
    pub fn poolings(&self) -> &[Pooling] {
        &self.0.head.poolings
    }

    /// The ids that the model reads for a text with no prompt, cut to its length. Blocks to find them.
    pub fn tokenize(&self, text: &str) -> Result<Vec<u32>> {
        self.0.tokenizer().ids(text)
    }

    /// A vector for each input, on the host.
    ///
    /// # Errors
    /// - [`Error::InvalidInput`] for an unknown prompt or token id, a long input that may not be cut, or a call that
    ///   needs over half of [`Options::queue_bytes`](super::Options::queue_bytes).
    /// - [`Error::Overloaded`] if the model's queue is full. The call can be made again later.
    /// - [`Error::Unsupported`] if the activations overflow the model's type.
    #[doc(alias = "encode")]
    pub fn embed(&self, input: Input) -> Pending<Vectors> {
        let vectors =
            |Answer { values, inputs, times, .. }| Vectors { values, tokens: usage::total(&inputs), inputs, times };
        self.0.call(None, input, Want::Row).map(vectors)
    }

    /// The vectors as the rows of a tensor of floats on the first engine, which [`nearest`](crate::ops::nearest) takes.
    ///
    /// # Errors
    /// Those of [`embed`](Self::embed), and [`Error::InvalidInput`] if `T` is not a float.
    #[doc(alias = "convert_to_tensor")]
    pub fn embed_tensor<T: Element>(&self, input: Input) -> Pending<Tensor<T>> {
        let answer = self.0.call(None, input, Want::TensorRow(T::DTYPE));
        answer.then(|answer| answer.tensor.map(Tensor::cast).ok_or(Error::Cancelled))
    }

    /// The last layer's vector for each token, before any pooling or later module. [`max_sim`](crate::nn::max_sim)
    /// scores such vectors.
    ///
    /// Until a text is tokenised, each of its bytes counts as a token against
    /// [`Options::queue_bytes`](super::Options::queue_bytes).
    ///
    /// # Errors
    /// Those of [`embed`](Self::embed).
    #[doc(alias = "embed_all", alias = "token_embeddings", alias = "last_hidden_state")]
    pub fn embed_tokens(&self, input: Input) -> Pending<TokenVectors> {
        let dimension = self.0.token_width;
        let vectors = move |Answer { token_values, inputs, times, .. }| TokenVectors {
            values: token_values,
            dimension,
            inputs,
            times,
        };
        self.0.call(None, input, Want::TokenRows).map(vectors)
    }
}
