//! How a model is run.

use crate::build::abi::DType;
use crate::nn::Pooling;

/// The options of [`Embedder::load`](super::Embedder::load), and of the other models' `load`.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Options {
    pub(super) dtype: Option<DType>,
    pub(super) quantized: Option<DType>,
    pub(super) batch_tokens: Option<usize>,
    pub(super) queue_bytes: usize,
    pub(super) max_tokens: usize,
    pub(super) pooling: Option<Pooling>,
    pub(super) is_raw: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            dtype: None,
            quantized: None,
            batch_tokens: None,
            queue_bytes: 256 << 20,
            max_tokens: usize::MAX,
            pooling: None,
            is_raw: false,
        }
    }
}

impl Options {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// The type of the weights and activations: `F16`, `BF16` or `F32`. The default is `BF16` for Llama, Mistral, Qwen
    /// and Gemma, whose activations can pass the range of `F16`, and `F16` for the others.
    pub fn dtype(self, dtype: DType) -> Self {
        Self { dtype: Some(dtype), ..self }
    }

    /// Keeps the layers' weights as `I8` or `E4M3`, and rounds each product's input to the same. That halves their
    /// memory, at a cost in accuracy that `docs/models.md` gives. All else stays in the model's type.
    #[doc(alias = "quantise", alias = "int8", alias = "fp8")]
    pub fn quantize(self, dtype: DType) -> Self {
        Self { quantized: Some(dtype), ..self }
    }

    /// Reads at most this many tokens of an input, if the model's own limit is higher.
    #[doc(alias = "max_seq_length")]
    pub fn max_tokens(self, tokens: usize) -> Self {
        Self { max_tokens: tokens, ..self }
    }

    /// The pooling mode of an [`Embedder`](super::Embedder), in place of the one that its folder names. The other
    /// models refuse it.
    #[doc(alias = "pooling_mode")]
    pub fn pooling(self, pooling: Pooling) -> Self {
        Self { pooling: Some(pooling), ..self }
    }

    /// Leaves out a last step that only rescales: an embedder's normalisation, or a reranker's activation. The other
    /// models have no such step.
    #[doc(alias = "raw_scores", alias = "logits")]
    pub fn raw(self, is_raw: bool) -> Self {
        Self { is_raw, ..self }
    }

    /// The most tokens in a batch; a longer text gets a batch to itself. The default is 256 for each
    /// of the device's multiprocessors.
    pub fn batch_tokens(self, tokens: usize) -> Self {
        Self { batch_tokens: Some(tokens), ..self }
    }

    /// The bound on the memory of unanswered calls: their inputs, their results, and their tokens that
    /// wait for the device. Past it a call gets [`Error::Overloaded`](crate::Error::Overloaded), and one
    /// call's inputs and results may take only half of it. The default is 256 MiB. [Urgent](super::Input::urgent) calls
    /// have a second queue with the same bound.
    ///
    /// A full queue still tokenises about eight batches ahead, at 8 bytes a token, to keep the device busy.
    pub fn queue_bytes(self, bytes: usize) -> Self {
        Self { queue_bytes: bytes, ..self }
    }
}
