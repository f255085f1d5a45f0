//! The routes, and what they share.

mod failure;
mod openai;
mod search;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::{DefaultBodyLimit, State};
use axum::routing::{get, post};
use tokio::net::{TcpListener, TcpSocket};
use warpline::Engine;
use warpline::embed::{Embedder, Reranker};

use failure::Failure;

const MAX_BODY_BYTES: usize = 4 << 20;
const MAX_INPUTS: usize = 2048;
const DEADLINE: Duration = Duration::from_secs(60);

pub struct App {
    engine: Engine,
    model: String,
    embedder: Embedder,
    reranker: Reranker,
    library: tokio::sync::RwLock<search::Library>,
}

impl App {
    pub fn new(engine: &Engine, model: &str, embedder: Embedder, reranker: Reranker) -> Self {
        Self { engine: engine.clone(), model: model.into(), embedder, reranker, library: Default::default() }
    }
}

pub fn router(app: App) -> Router {
    Router::new()
        .route("/health", get(health))
        .route("/v1/embeddings", post(openai::embeddings))
        .route("/documents", post(search::add))
        .route("/search", post(search::find))
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
        .with_state(Arc::new(app))
}

/// With the usual backlog of 128, clients that connect together would wait a second to try again.
pub fn listen(address: SocketAddr) -> std::io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(cfg!(unix))?;
    socket.set_nodelay(true)?;
    socket.bind(address)?;
    socket.listen(2048)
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
