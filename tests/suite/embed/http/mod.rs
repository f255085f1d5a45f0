//! The example service's routes, over loopback connections.

#[path = "../../../../examples/embedding_service/app/mod.rs"]
mod app;
mod first_release;
mod library;
mod limits;
mod load;

use std::io;
use std::net::SocketAddr;
use std::path::Path;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use serde_json::Value;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio::runtime::Runtime;
use tokio::sync::oneshot;
use tokio::task::JoinHandle;
use warpline::embed::{Embedder, Options, Reranker};
use warpline::f16;

use super::{SMALL, Saved};
use crate::support::{Case, Outcome, Target};
use app::Deadlines;

pub fn cases() -> Vec<Case> {
    [first_release::cases(), library::cases(), limits::cases(), load::cases()].concat()
}

/// For the tests that are not about deadlines, which a busy machine must not fail.
const PATIENT: Deadlines = Deadlines { stall: Duration::from_secs(600), request: Duration::from_secs(600) };

struct Client(BufReader<TcpStream>);

impl Client {
    async fn new(address: SocketAddr) -> io::Result<Self> {
        Ok(Self(BufReader::new(TcpStream::connect(address).await?)))
    }

    async fn send(&mut self, line: &str, body: &str) -> io::Result<(u16, Value)> {
        self.0.write_all(request(line, body).as_bytes()).await?;
        self.answer().await
    }

    /// A body that is not JSON comes as a string.
    async fn answer(&mut self) -> io::Result<(u16, Value)> {
        let mut head = String::new();
        while self.0.read_line(&mut head).await? > 2 {}
        let len = head.lines().find_map(|line| line.strip_prefix("content-length: ")).unwrap().parse().unwrap();
        let mut body = vec![0; len];
        self.0.read_exact(&mut body).await?;
        Ok((
            head[9..12].parse().unwrap(),
            serde_json::from_slice(&body).unwrap_or_else(|_| String::from_utf8_lossy(&body).into()),
        ))
    }
}

fn request(line: &str, body: &str) -> String {
    let headers = format!("Host: x\r\nContent-Type: application/json\r\nContent-Length: {}", body.len());
    format!("{line} HTTP/1.1\r\n{headers}\r\n\r\n{body}")
}

struct Service {
    runtime: Runtime,
    address: SocketAddr,
    embedder: Embedder,
    reranker: Reranker,
    library: std::sync::Arc<app::Library>,
    /// Dropping it is the signal to stop.
    running: Option<oneshot::Sender<()>>,
    server: JoinHandle<()>,
}

impl Service {
    fn start(target: &Target, model: &Path, options: Options, deadlines: Deadlines) -> Outcome<Self> {
        Self::start_in(target, model, options, deadlines, None)
    }

    /// The reranker has random weights, and the example's queue.
    fn start_in(
        target: &Target,
        model: &Path,
        options: Options,
        deadlines: Deadlines,
        folder: Option<&Path>,
    ) -> Outcome<Self> {
        let (mut saved, engine) = (Saved::new(SMALL)?, target.builder().poison_allocations(false).build()?);
        let square = saved.model.tensors["encoder.layer.0.attention.self.key.weight"].clone();
        let row: (_, Vec<f16>) = (vec![1, SMALL.hidden], square.1[..SMALL.hidden].into());
        saved.model.tensors.extend([("pooler.dense.weight".into(), square), ("classifier.weight".into(), row)]);
        saved.model.save(saved.path())?;
        let config = saved.path().join("config.json");
        std::fs::write(
            &config,
            std::fs::read_to_string(&config)?.replacen(
                '{',
                r#"{"architectures": ["BertForSequenceClassification"],"#,
                1,
            ),
        )?;
        let embedder = Embedder::load(&engine, model, options)?;
        let reranker = Reranker::load(&engine, saved.path(), Options::new().queue_bytes(64 << 20))?;

        let library = app::Library::open(&engine, "ours", embedder.dimension(), folder).unwrap();
        let router = app::router(app::App::new(&engine, "ours", embedder.clone(), reranker.clone(), library.clone()));
        let (runtime, (running, stopped)) = (Runtime::new()?, oneshot::channel());
        let listener = runtime.block_on(async { app::listen(([127, 0, 0, 1], 0).into()) })?;
        let address = listener.local_addr()?;
        let server = runtime.spawn(app::serve(listener, router, deadlines, async { stopped.await.unwrap_or(()) }));
        Ok(Self { runtime, address, embedder, reranker, library, running: Some(running), server })
    }

    fn send(&self, line: &str, body: &Value) -> io::Result<(u16, Value)> {
        self.runtime.block_on(async { Client::new(self.address).await?.send(line, &body.to_string()).await })
    }
}

fn vectors(answer: &Value) -> Vec<f32> {
    let row = |item: &Value| match &item["embedding"] {
        Value::String(text) => {
            BASE64_STANDARD.decode(text).unwrap().as_chunks().0.iter().map(|x| f32::from_le_bytes(*x)).collect()
        }
        floats => serde_json::from_value::<Vec<f32>>(floats.clone()).unwrap(),
    };
    answer["data"].as_array().unwrap().iter().flat_map(row).collect()
}
