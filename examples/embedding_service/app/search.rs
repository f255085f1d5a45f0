//! `POST /documents` and `POST /search`: the nearest vectors, and then a cross-encoder's order.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use axum::extract::rejection::JsonRejection;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::task::block_in_place;
use warpline::embed::Input;
use warpline::ops::{self, Metric, Search};
use warpline::{Stream, Tensor, f16};

use super::{App, DEADLINE, Failure, MAX_INPUTS, check_count};

const MAX_DOCUMENTS: usize = 1 << 20;
const MAX_LIBRARY_BYTES: usize = 1 << 30;
const MAX_RESULTS: usize = 100;
/// The reranker sees this many candidates for each result.
const CANDIDATES_EACH: usize = 4;

/// Held in memory, and lost when the service stops.
#[derive(Default)]
pub struct Library {
    texts: Vec<String>,
    bytes: usize,
    /// Each is larger than the next, so there are few, and a vector is seldom copied.
    segments: Vec<Tensor<f16>>,
}

impl Library {
    fn append(&mut self, stream: &Stream, mut new: Tensor<f16>) -> warpline::Result<()> {
        let mut kept = &self.segments[..];
        while let [rest @ .., last] = kept
            && last.len() <= 2 * new.len()
        {
            (kept, new) = (rest, ops::concatenate(stream, &[last, &new], 0)?);
        }
        self.segments.truncate(kept.len());
        self.segments.push(new);
        Ok(())
    }
}

#[derive(Deserialize)]
pub struct Documents {
    texts: Vec<String>,
}

#[derive(Deserialize)]
pub struct Query {
    query: String,
    k: Option<usize>,
}

pub async fn add(
    State(app): State<Arc<App>>,
    request: Result<Json<Documents>, JsonRejection>,
) -> Result<Json<Value>, Failure> {
    let Json(Documents { texts }) = request?;
    check_count("texts", texts.len(), MAX_INPUTS)?;
    let new = app.embedder.embed_tensor::<f16>(Input::texts(&texts).prompt_name("document")).timeout(DEADLINE).await?;

    let mut library = app.library.write().await;
    let (ids, bytes) = (
        library.texts.len()..library.texts.len() + texts.len(),
        library.bytes + texts.iter().map(String::len).sum::<usize>(),
    );
    if ids.end > MAX_DOCUMENTS || bytes > MAX_LIBRARY_BYTES {
        return Err(Failure::bad_request(format!("the library holds {MAX_DOCUMENTS} documents or 1 GiB of text")));
    }
    // An operation blocks while it compiles, at its first use.
    block_in_place(|| library.append(&app.engine.stream()?, new))?;
    library.bytes = bytes;
    library.texts.extend(texts);
    Ok(Json(json!({"ids": Vec::from_iter(ids)})))
}

pub async fn find(
    State(app): State<Arc<App>>,
    request: Result<Json<Query>, JsonRejection>,
) -> Result<Json<Value>, Failure> {
    let Json(Query { query, k }) = request?;
    let k = k.unwrap_or(5);
    check_count("k", k, MAX_RESULTS)?;
    let segments = app.library.read().await.segments.clone();
    let count = (CANDIDATES_EACH * k).min(segments.iter().map(|segment| segment.shape()[0]).sum());
    if count == 0 {
        return Ok(Json(json!({"results": []})));
    }

    let wanted =
        app.embedder.embed_tensor::<f16>(Input::texts([&query]).prompt_name("query")).timeout(DEADLINE).await?;
    let (stream, segments) = (app.engine.stream()?, Vec::from_iter(&segments));
    let near = block_in_place(|| ops::nearest(&stream, &wanted, &segments, Search::new(count).metric(Metric::Cosine)))?;
    let ids = stream.download(&near.indices).timeout(DEADLINE).await?;

    let library = app.library.read().await;
    let texts: Vec<String> = ids.iter().map(|&id| library.texts[id as usize].clone()).collect();
    drop(library);
    let scores = app.reranker.score(&query, Input::texts(&texts)).timeout(DEADLINE).await?.values;
    let mut order: Vec<usize> = (0..count).collect();
    order.sort_by(|&a, &b| scores[b].total_cmp(&scores[a]));
    let results = order.into_iter().take(k).map(|i| json!({"id": ids[i], "text": texts[i], "score": scores[i]}));
    Ok(Json(json!({"results": Vec::from_iter(results)})))
}
