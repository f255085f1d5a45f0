//! The example service's routes, over loopback connections.

#[path = "../../../examples/embedding_service/app/mod.rs"]
mod app;

use std::io;
use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use base64::prelude::{BASE64_STANDARD, Engine as _};
use fastrand::Rng;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio::runtime::Runtime;
use warpline::embed::{DEFAULT_MODEL, Embedder, Input, Options, Reranker};
use warpline::f16;

use super::{CLOSE, SMALL, Saved, downloaded, relative_error, sequences, text_of};
use crate::support::{Outcome, Target, cases};

cases![the_routes_answer_and_refuse, many_clients_get_right_answers_or_quick_refusals];

struct Client(BufReader<TcpStream>);

impl Client {
    async fn new(address: SocketAddr) -> io::Result<Self> {
        Ok(Self(BufReader::new(TcpStream::connect(address).await?)))
    }

    async fn send(&mut self, line: &str, body: &str) -> io::Result<(u16, Value)> {
        let request = format!(
            "{line} HTTP/1.1\r\nHost: x\r\nContent-Type: application/json\r\nContent-Length: {}\r\n\r\n{body}",
            body.len()
        );
        self.0.write_all(request.as_bytes()).await?;
        let mut head = String::new();
        while self.0.read_line(&mut head).await? > 2 {}
        let len = head.lines().find_map(|line| line.strip_prefix("content-length: ")).unwrap().parse().unwrap();
        let mut body = vec![0; len];
        self.0.read_exact(&mut body).await?;
        Ok((head[9..12].parse().unwrap(), serde_json::from_slice(&body).unwrap_or_default()))
    }
}

/// The reranker has random weights.
fn serve(
    target: &Target,
    runtime: &Runtime,
    model: &Path,
    options: Options,
) -> Outcome<(SocketAddr, Embedder, Reranker)> {
    let (mut saved, engine) = (Saved::new(SMALL)?, target.builder().poison_allocations(false).build()?);
    let square = saved.model.tensors["encoder.layer.0.attention.self.key.weight"].clone();
    let row: (_, Vec<f16>) = (vec![1, SMALL.hidden], square.1[..SMALL.hidden].into());
    saved.model.tensors.extend([("pooler.dense.weight".into(), square), ("classifier.weight".into(), row)]);
    saved.model.save(saved.path())?;
    let config = saved.path().join("config.json");
    std::fs::write(
        &config,
        std::fs::read_to_string(&config)?.replacen('{', r#"{"architectures": ["BertForSequenceClassification"],"#, 1),
    )?;
    let (embedder, reranker) =
        (Embedder::load(&engine, model, options)?, Reranker::load(&engine, saved.path(), Options::new())?);

    let _inside = runtime.enter();
    let (listener, app) =
        (app::listen("127.0.0.1:0".parse()?)?, app::App::new(&engine, "ours", embedder.clone(), reranker.clone()));
    let address = listener.local_addr()?;
    runtime.spawn(axum::serve(listener, app::router(app)).into_future());
    Ok((address, embedder, reranker))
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

fn the_routes_answer_and_refuse(target: &Target) -> Outcome {
    let (saved, runtime) = (Saved::new(SMALL)?, Runtime::new()?);
    let (address, _, reranker) = serve(target, &runtime, saved.path(), Options::new())?;
    let send = |line: &str, body: Value| {
        runtime.block_on(async { Client::new(address).await?.send(line, &body.to_string()).await })
    };
    let ids = sequences(&mut Rng::with_seed(134), [6; 50]);
    let texts: Vec<_> = ids.iter().map(|ids| text_of(ids)).collect();

    for (input, count) in [(json!(texts[0]), 1), (json!(texts), 50), (json!(ids[0]), 1), (json!(ids), 50)] {
        for format in [json!(null), json!("float"), json!("base64")] {
            let (status, answer) =
                send("POST /v1/embeddings", json!({"model": "any", "input": input, "encoding_format": format}))?;
            assert_eq!(
                (status, &answer["usage"]["total_tokens"], &answer["data"][count - 1]["index"]),
                (200, &json!(6 * count), &json!(count - 1))
            );
            assert_eq!(answer["data"][0]["embedding"].is_string(), format == "base64");
            saved.assert_embeds(&vectors(&answer), &ids[..count], CLOSE);
        }
    }
    let refused = [
        (json!({"input": []}), 400),
        (json!({"input": [[999]]}), 400),
        (json!({"input": {"a": 1}}), 400),
        (json!({"input": "5", "dimensions": 3}), 400),
        (json!({"input": "5 ".repeat(600), "truncate": false}), 400),
        (json!({"input": vec![""; 2049]}), 400),
        (json!({"input": "5".repeat(4 << 20)}), 413),
    ];
    for (body, wanted) in refused {
        let (status, answer) = send("POST /v1/embeddings", body)?;
        assert!(status == wanted && answer["error"]["message"].is_string(), "{status} {answer}");
    }
    assert_eq!(send("GET /health", json!(null))?.0, 200);

    assert_eq!(send("POST /search", json!({"query": "5"}))?.1, json!({"results": []}));
    for part in [0..30, 30..31, 31..33, 33..36] {
        assert_eq!(
            send("POST /documents", json!({"texts": texts[part.clone()]}))?.1["ids"],
            json!(Vec::from_iter(part))
        );
    }
    let results = send("POST /search", json!({"query": texts[32], "k": 100}))?.1["results"].as_array().unwrap().clone();
    let scores = reranker.score(&texts[32], Input::texts(&texts[..36])).wait()?;
    assert!(results.len() == 36 && results.is_sorted_by_key(|result| -result["score"].as_f64().unwrap()));
    for result in results {
        let id = result["id"].as_u64().unwrap() as usize;
        assert!(
            result["text"] == texts[id]
                && (result["score"].as_f64().unwrap() - f64::from(scores.values[id])).abs() < 0.01
        );
    }
    Ok(())
}

/// With `WARPLINE_LOAD_SECONDS` it runs MiniLM for that long, and its figures are worth reading.
fn many_clients_get_right_answers_or_quick_refusals(target: &Target) -> Outcome {
    const CLIENTS: u64 = 500;
    let (saved, seconds) =
        (Saved::new(SMALL)?, std::env::var("WARPLINE_LOAD_SECONDS").ok().map(|text| text.parse().unwrap()));
    let model = seconds.map_or_else(|| Ok(saved.path().into()), |_| downloaded(DEFAULT_MODEL))?;
    let texts = Arc::new(Vec::from_iter(
        sequences(&mut Rng::with_seed(135), (0..200).map(|i| 8 + i % 90)).iter().map(|ids| text_of(ids)),
    ));
    for queue_bytes in [64 << 20, 64 << 10] {
        let (server, clients) = (Runtime::new()?, Runtime::new()?);
        let (address, embedder, _) = serve(target, &server, &model, Options::new().queue_bytes(queue_bytes))?;
        let alone = |text: &String| {
            embedder.embed(Input::texts([text])).wait().map(|one| Vec::from_iter(one.values.into_iter().map(f64::from)))
        };
        let wanted = Arc::new(texts.iter().map(alone).collect::<Result<Vec<_>, _>>()?);

        let start = Instant::now();
        let client = |seed| {
            let (texts, wanted, mut rng) = (texts.clone(), wanted.clone(), Rng::with_seed(seed));
            clients.spawn(async move {
                let (mut client, mut log) = (Client::new(address).await?, Vec::new());
                while log.is_empty() || start.elapsed().as_secs_f64() < seconds.unwrap_or(0.3) {
                    let (pick, asked) = (rng.usize(..texts.len()), Instant::now());
                    let body = json!({"input": texts[pick], "encoding_format": "base64"}).to_string();
                    let (status, answer) = client.send("POST /v1/embeddings", &body).await?;
                    log.push((status, asked.elapsed(), answer["usage"]["total_tokens"].as_u64().unwrap_or(0)));
                    match status {
                        200 => assert!(relative_error(&vectors(&answer), &wanted[pick]) < 0.014),
                        429 => tokio::time::sleep(Duration::from_millis(10)).await,
                        _ => panic!("{status} {answer}"),
                    }
                }
                io::Result::Ok(log)
            })
        };
        let logs = Vec::from_iter((0..CLIENTS).map(client)).into_iter().map(|task| Ok(clients.block_on(task)??));
        let (mut log, elapsed) = (logs.collect::<Outcome<Vec<_>>>()?.concat(), start.elapsed().as_secs_f64());
        log.sort_unstable();
        for group in log.chunk_by(|a, b| a.0 == b.0) {
            let (status, [median, slow]) = (group[0].0, [50, 99].map(|percent| group[group.len() * percent / 100].1));
            let (rate, tokens) =
                (group.len() as f64 / elapsed, group.iter().map(|entry| entry.2).sum::<u64>() / group.len() as u64);
            println!(
                "load, queue of {queue_bytes}: status {status}, {rate:.0}/s of {tokens} tokens, median {median:.2?}, 99th {slow:.2?}"
            );
            assert!(status == 200 || (queue_bytes < 1 << 20 && median < Duration::from_secs(2)));
        }
        assert_eq!(log[0].0, 200);
    }
    Ok(())
}
