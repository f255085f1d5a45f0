//! The routes, and what they share.

mod failure;
mod library;
mod openai;
mod search;
mod server;
mod special_tokens;

use std::sync::Arc;

use axum::Router;
use axum::extract::{DefaultBodyLimit, State};
use axum::routing::{get, post};
use warpline::Engine;
use warpline::embed::{Embedder, Reranker};

use failure::Failure;
pub use library::Library;
pub use server::{Deadlines, listen, serve};
use special_tokens::SpecialTokens;

const MAX_BODY_BYTES: usize = 4 << 20;
const MAX_INPUTS: usize = 2048;

pub struct App {
    engine: Engine,
    model: String,
    embedder: Embedder,
    special_tokens: SpecialTokens,
    reranker: Reranker,
    library: Arc<Library>,
}

impl App {
    pub fn new(engine: &Engine, model: &str, embedder: Embedder, reranker: Reranker, library: Arc<Library>) -> Self {
        let special_tokens = SpecialTokens::of(&embedder);
        Self { engine: engine.clone(), model: model.into(), embedder, special_tokens, reranker, library }
    }
}

pub fn router(app: App) -> Router {
    Router::new()
        .route("/health", get(health))
        .route("/v1/embeddings", post(openai::embeddings))
        .route("/documents", post(search::add))
        .route("/documents/delete", post(search::delete))
        .route("/search", post(search::find))
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
        .with_state(Arc::new(app))
}

async fn health(State(app): State<Arc<App>>) -> Result<&'static str, Failure> {
    Ok(app.engine.health().map(|()| "ok\n")?)
}

fn check_count(name: &str, count: usize, most: usize) -> Result<(), Failure> {
    if (1..=most).contains(&count) {
        Ok(())
    } else {
        Err(Failure::bad_request(format!("{name} must number 1 to {most}, not {count}")))
    }
}
