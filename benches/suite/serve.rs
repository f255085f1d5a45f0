//! `warpline serve` on loopback, by the host's clock. Its clients share the cores with it.

#[allow(dead_code)]
#[path = "../../tests/suite/embed/serve/process.rs"]
pub mod process;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use serde_json::json;
use tempfile::TempDir;
use warpline::embed::{DEFAULT_MODEL, Download, Embedder, Input, Options};
use warpline::{DType, Result, Stream};

use crate::embed::random_model::{RandomModel, Shape, relative_error};
use crate::embed::{BERT_BASE, paragraph_texts, random_ids, tolerance};
use crate::harness::{Amount, Suite};
use crate::models::{modernbert, random_folder};
use process::{Server, eventually};

const TEXTS_EACH: usize = 32;
/// Enough to fill the batches that are in flight, while other answers are written.
const CLIENTS: usize = 64;
const BULK_CLIENTS: usize = 8;

/// The command line, if it has been built.
pub fn binary() -> Option<PathBuf> {
    let beside = std::env::current_exe().map(|own| own.with_file_name("warpline")).into_iter();
    beside.chain([env!("CARGO_BIN_EXE_warpline").into()]).find(|path| path.is_file())
}

pub fn run(suite: &mut Suite) -> Result<()> {
    match binary() {
        _ if suite.is_brief => {}
        Some(binary) => throughput(suite, &binary).and_then(|()| query_latency(suite, &binary))?,
        None => eprintln!("skipped the server: the command line has not been built"),
    }
    Ok(())
}

fn start(binary: &Path, model: &Path, flags: &[&str]) -> Server {
    Server::start(
        Command::new(binary).args(["serve", "--device=0", "--pooling=mean", "--model-id"]).arg(model).args(flags),
    )
}

/// The time for the clients to `send` each of `requests` requests once.
fn share_out(requests: usize, send: impl Fn(usize) + Sync) -> Duration {
    let (next, start) = (AtomicUsize::new(0), Instant::now());
    let client = || {
        std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed)).take_while(|&i| i < requests).for_each(&send)
    };
    thread::scope(|scope| (0..CLIENTS).for_each(|_| drop(scope.spawn(client))));
    start.elapsed()
}

/// Random weights, with the vocabulary that BERT and MiniLM share.
pub fn bert_base(vocabulary: &Path, is_software: bool, parent: &Path) -> TempDir {
    let (shape, folder) = (
        if is_software { Shape { layers: 1, ..BERT_BASE } } else { BERT_BASE },
        tempfile::tempdir_in(parent).expect("a folder"),
    );
    RandomModel::new(shape, &mut fastrand::Rng::new()).save(folder.path()).expect("a folder");
    std::fs::copy(vocabulary.join("tokenizer.json"), folder.path().join("tokenizer.json")).expect("a folder");
    folder
}

fn throughput(suite: &mut Suite, binary: &Path) -> Result<()> {
    let Some((texts, Ok(vocabulary))) = paragraph_texts().map(|texts| (texts, Download::new(DEFAULT_MODEL).fetch()))
    else {
        eprintln!("skipped the server's paragraphs: they need WARPLINE_CORPUS and MiniLM's vocabulary");
        return Ok(());
    };
    let is_software = suite.stream.engine().info().software;
    let (folder, requests) = (
        std::cell::LazyCell::new(|| bert_base(&vocabulary, is_software, &std::env::temp_dir())),
        Vec::from_iter(texts.chunks(TEXTS_EACH)),
    );
    let (amount, requests) = (Amount::Items(texts.len(), "texts/s"), &requests);
    for format in ["base64", "float"] {
        suite.timed(&format!("serve bert-base {format}"), amount, |stream| {
            let server = start(binary, folder.path(), &[]);
            let own = Embedder::load(stream.engine(), &*folder, Options::new())?
                .embed(Input::texts(&texts[..1]))
                .wait()?
                .values;
            let served = server.post("/embed", json!({"inputs": texts[0], "normalize": false})).json()[0].take();
            let served: Vec<f64> = serde_json::from_value(served).expect("a vector");
            assert!(relative_error(&own, &served) < tolerance(DType::F16));
            let bodies = Vec::from_iter(
                requests.iter().map(|texts| json!({"input": texts, "encoding_format": format}).to_string()),
            );
            Ok(move |_: &Stream, count| {
                let send = |i: usize| assert_eq!(server.post("/v1/embeddings", &bodies[i % bodies.len()]).status, 200);
                Ok(share_out(count as usize * bodies.len(), send))
            })
        })?;
        suite.timed(&format!("serve bert-base {format}, in process"), amount, |stream| {
            let embedder = Embedder::load(stream.engine(), &*folder, Options::new())?;
            Ok(move |_: &Stream, count| {
                let send = |i: usize| {
                    drop(embedder.embed(Input::texts(requests[i % requests.len()])).wait().expect("vectors"))
                };
                Ok(share_out(count as usize * requests.len(), send))
            })
        })?;
    }
    Ok(())
}

/// Each sample is the 99th percentile of its own 200 queries.
fn query_latency(suite: &mut Suite, binary: &Path) -> Result<()> {
    let (queries, long) = ((200_usize >> suite.shrink).max(2), (8192_usize >> suite.shrink).max(256));
    suite.timed("serve query", Amount::Latency, |stream| {
        let folder = random_folder(modernbert(), stream.engine().info().software);
        let server = start(binary, folder.path(), &["--dtype=bfloat16"]);
        let [query, bulk] = [16, long].map(|len| json!({"inputs": random_ids(len)}).to_string());
        Ok(move |_: &Stream, count| {
            let (is_done, send) = (AtomicBool::new(false), |body: &String| server.post("/embed", body).status);
            let mut answers = thread::scope(|scope| {
                for _ in 0..BULK_CLIENTS {
                    scope.spawn(|| {
                        while !is_done.load(Ordering::Relaxed) {
                            assert_eq!(send(&bulk), 200)
                        }
                    });
                }
                eventually(|| (server.metric("te_queue_size") > 1.0).then_some(()));
                let timed = |start: Instant| (send(&query), start.elapsed());
                let answers = Vec::from_iter((0..queries).map(|_| timed(Instant::now())));
                is_done.store(true, Ordering::Relaxed);
                answers
            });
            assert!(answers.iter().all(|&(status, _)| status == 200));
            answers.sort();
            Ok(answers[queries * 99 / 100].1 * count as u32)
        })
    })
}
