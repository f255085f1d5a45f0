//! The library's routes. A search finds the nearest vectors, and then takes a cross-encoder's order.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use axum::extract::rejection::JsonRejection;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::task::block_in_place;
use warpline::embed::Input;
use warpline::f16;
use warpline::index::{Filter, Search};

use super::{App, Failure, MAX_INPUTS, check_count};

/// An answer holds its documents whole, so this bounds its size.
const MAX_DOCUMENT_BYTES: usize = 256 << 10;
const MAX_RESULTS: usize = 100;
/// The reranker sees this many candidates for each result.
const CANDIDATES_EACH: usize = 4;
/// The start of a candidate that the reranker is given. A model reads far less, and the rest would fill its queue.
const RERANKED_BYTES: usize = 32 << 10;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Documents {
    texts: Vec<String>,
    ids: Option<Vec<u64>>,
    tenant: Option<u32>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Deletion {
    ids: Vec<u64>,
    tenant: Option<u32>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Query {
    query: String,
    k: Option<usize>,
    tenant: Option<u32>,
}

pub async fn add(
    State(app): State<Arc<App>>,
    request: Result<Json<Documents>, JsonRejection>,
) -> Result<Json<Value>, Failure> {
    let Json(Documents { texts, ids, tenant }) = request?;
    check_count("texts", texts.len(), MAX_INPUTS)?;
    if let Some((index, text)) = texts.iter().enumerate().find(|(_, text)| text.len() > MAX_DOCUMENT_BYTES) {
        let limit = format!("a document holds at most {MAX_DOCUMENT_BYTES}; split it into passages");
        return Err(Failure::bad_request(format!("text {index} has {} bytes, and {limit}", text.len())));
    }
    let vectors = app.embedder.embed_tensor::<f16>(Input::texts(&texts).prompt_name("document")).await?;
    let ids = block_in_place(|| app.library.add(tenant.unwrap_or(0), ids, texts, &vectors))?;
    Ok(Json(json!({"ids": ids})))
}

pub async fn delete(
    State(app): State<Arc<App>>,
    request: Result<Json<Deletion>, JsonRejection>,
) -> Result<Json<Value>, Failure> {
    let Json(Deletion { ids, tenant }) = request?;
    check_count("ids", ids.len(), MAX_INPUTS)?;
    Ok(Json(json!({"deleted": block_in_place(|| app.library.delete(tenant.unwrap_or(0), ids))?})))
}

pub async fn find(
    State(app): State<Arc<App>>,
    request: Result<Json<Query>, JsonRejection>,
) -> Result<Json<Value>, Failure> {
    let Json(Query { query, k, tenant }) = request?;
    let (k, tenant) = (k.unwrap_or(5), tenant.unwrap_or(0));
    check_count("k", k, MAX_RESULTS)?;

    let wanted = app.embedder.embed_tensor::<f16>(Input::texts([&query]).prompt_name("query")).await?;
    let search = Search::new(&wanted, CANDIDATES_EACH * k).filter(Filter::new().label(tenant));
    let hits = app.library.index.search(search).await?.concat();
    let found = Vec::from_iter(hits.iter().filter_map(|hit| Some((hit.id, app.library.text(tenant, hit.id)?))));
    if found.is_empty() {
        return Ok(Json(json!({"results": []})));
    }

    let starts = Input::texts(found.iter().map(|(_, text)| prefix(text, RERANKED_BYTES)));
    let mut ranked = Vec::from_iter(app.reranker.score(&query, starts).await?.values.into_iter().zip(found));
    ranked.sort_by(|(a, _), (b, _)| b.total_cmp(a));
    let results = ranked.into_iter().take(k).map(|(score, (id, text))| json!({"id": id, "text": text, "score": score}));
    Ok(Json(json!({"results": Vec::from_iter(results)})))
}

/// The whole characters in the first `bytes`.
fn prefix(text: &str, bytes: usize) -> &str {
    (0..=bytes.min(text.len())).rev().find_map(|end| text.get(..end)).unwrap_or_default()
}
