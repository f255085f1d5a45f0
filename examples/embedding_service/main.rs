//! An HTTP service: OpenAI's embeddings route, and semantic search with reranking.
//!
//! `cargo run --release --features hub --example embedding_service`

mod app;

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use clap::Parser;
use warpline::Engine;
use warpline::embed::{DEFAULT_MODEL, Download, Embedder, Options, Reranker};

const SAVE_PERIOD: Duration = Duration::from_secs(60);

#[derive(Parser)]
struct Arguments {
    /// The service has no authentication, so open it to a network only behind something that has
    #[arg(long, default_value = "127.0.0.1:8080")]
    address: SocketAddr,
    /// A folder, or an id on the Hugging Face hub
    #[arg(long, default_value = DEFAULT_MODEL)]
    model: String,
    /// A folder, or an id on the Hugging Face hub
    #[arg(long, default_value = "cross-encoder/ms-marco-MiniLM-L6-v2")]
    reranker: String,
    /// A folder that keeps the documents over a restart
    #[arg(long)]
    library: Option<PathBuf>,
    /// The GPU, by its number in `warpline info`
    #[arg(long)]
    device: Option<usize>,
}

fn folder(model: &str) -> warpline::Result<PathBuf> {
    if Path::new(model).is_dir() {
        return Ok(model.into());
    }
    let report = |name: &str, done, size| {
        if Some(done) == size {
            eprintln!("downloaded {model}: {name}");
        }
    };
    Download::new(model).progress(report).fetch()
}

fn main() -> anyhow::Result<()> {
    let arguments = Arguments::parse();
    // All that blocks is done before the port opens, so an open port means that the service is ready.
    let engine =
        arguments.device.into_iter().fold(Engine::builder(), |builder, device| builder.device(device)).build()?;
    let options = Options::new().queue_bytes(64 << 20);
    let embedder = Embedder::load(&engine, folder(&arguments.model)?, options)?;
    let reranker = Reranker::load(&engine, folder(&arguments.reranker)?, options)?;
    let library = app::Library::open(&engine, &arguments.model, embedder.dimension(), arguments.library.as_deref())?;
    let router = app::router(app::App::new(&engine, &arguments.model, embedder, reranker, library.clone()));

    tokio::runtime::Runtime::new()?.block_on(async {
        let (listener, stop) = (app::listen(arguments.address)?, stop_signal()?);
        println!("listening on http://{} with {}", listener.local_addr()?, engine.info().device);
        let deadlines = app::Deadlines::default();
        tokio::select! {
            () = app::serve(listener, router, deadlines, stop) => {}
            () = save_often(&library) => {}
        }
        library.save()?;
        Ok(engine.drain().timeout(deadlines.stall).await?)
    })
}

async fn save_often(library: &Arc<app::Library>) {
    loop {
        tokio::time::sleep(SAVE_PERIOD).await;
        let library = library.clone();
        if let Ok(Err(error)) = tokio::task::spawn_blocking(move || library.save()).await {
            eprintln!("cannot save the library: {error:#}");
        }
    }
}

/// Ctrl-C, or the signal that a container gets.
fn stop_signal() -> std::io::Result<impl Future<Output = ()>> {
    #[cfg(unix)]
    let mut terminate = tokio::signal::unix::signal(tokio::signal::unix::SignalKind::terminate())?;
    #[cfg(windows)]
    let mut terminate = tokio::signal::windows::ctrl_shutdown()?;
    Ok(async move {
        tokio::select! {
            _ = tokio::signal::ctrl_c() => {}
            _ = terminate.recv() => {}
        }
    })
}
