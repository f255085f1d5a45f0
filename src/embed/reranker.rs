//! A query and passages in, scores out.

use std::sync::Arc;

use super::model::Task;
use super::service::{Answer, Service, Want};
use super::shared::shared_methods;
use super::{Input, Times, Usage, usage};
use crate::runtime::Pending;

/// A cross-encoder, shared and batched as an [`Embedder`](super::Embedder) is.
///
/// ```no_run
/// # #[cfg(feature = "hub")] {
/// use warpline::embed::{Download, Input, Options, Reranker};
/// # let engine = warpline::Engine::builder().build()?;
///
/// let folder = Download::new("cross-encoder/ms-marco-MiniLM-L6-v2").fetch()?;
/// let reranker = Reranker::load(&engine, folder, Options::new())?;
/// let scores = reranker.score("Where is Paris?", Input::texts(["Bread is baked.", "Paris is in France."])).wait()?;
/// assert!(scores.values[1] > scores.values[0]);
/// # }
/// # Ok::<(), warpline::Error>(())
/// ```
#[derive(Clone)]
#[doc(alias = "CrossEncoder")]
pub struct Reranker(Arc<Service>);

/// The answer of [`Reranker::score`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Scores {
    /// One for each passage, in order; higher is better.
    pub values: Vec<f32>,
    /// The tokens that the model read, special ones included.
    pub tokens: usize,
    /// How much it read of each pair.
    pub inputs: Vec<Usage>,
    /// Where the call's time went.
    pub times: Times,
}

shared_methods! {
    Reranker, Task::Rerank,
    /// Loads the folder of a sequence classifier with one label, or of Qwen3-Reranker. Blocks to read it and to compile
    /// its kernels.
}

impl Reranker {
    /// How well each passage answers the query. The passages are texts, and a prompt goes before the
    /// query. Of a pair that is too long, the longer part is cut first.
    ///
    /// Qwen3-Reranker takes a prompt as its instruction, and the end of the passage is cut first.
    ///
    /// # Errors
    /// Those of [`Embedder::embed`](super::Embedder::embed), and [`InvalidInput`](crate::Error::InvalidInput) if the
    /// passages are pairs or token ids.
    #[doc(alias = "predict", alias = "rank", alias = "rerank")]
    pub fn score(&self, query: &str, passages: Input) -> Pending<Scores> {
        let scores =
            |Answer { values, inputs, times, .. }| Scores { values, tokens: usage::total(&inputs), inputs, times };
        self.0.call(Some(query), passages, Want::Row).map(scores)
    }
}
