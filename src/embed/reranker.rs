//! A query and passages in, scores out.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use super::model::{Model, Task};
use super::service::Service;
use super::{Input, Options};
use crate::error::Result;
use crate::runtime::{Engine, Pending};

/// A cross-encoder on one engine, shared and batched as an [`Embedder`](super::Embedder) is.
#[derive(Clone)]
pub struct Reranker(Arc<Service>);

impl Reranker {
    /// Loads the folder of a sequence classifier with one label. Blocks to read it and to compile its
    /// kernels.
    pub fn load(engine: &Engine, folder: impl AsRef<Path>, options: Options) -> Result<Self> {
        Service::start(engine, &Model::read(folder.as_ref(), Task::Rerank)?, options).map(Arc::new).map(Self)
    }

    /// How well each passage answers the query, in the passages' order; higher is better. The
    /// passages are texts, and a prompt goes before the query. Of a pair that is too long, the
    /// longer part is cut first.
    pub fn score(&self, query: &str, passages: Input) -> Pending<Vec<f32>> {
        self.0.to_host(Some(query), passages).then(|(scores, _)| Ok(scores))
    }
}

impl fmt::Debug for Reranker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reranker").finish_non_exhaustive()
    }
}
