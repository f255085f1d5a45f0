//! Requests that the service must refuse, and clients that it must not wait for.

use std::io;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt};
use tokio::time::{sleep, timeout};
use warpline::embed::{Input, Options};

use super::super::{SMALL, Saved};
use super::{Client, Deadlines, PATIENT, Service, request};
use crate::support::{Outcome, Target, cases};

cases![
    ids_of_another_tokenizer_are_refused,
    unknown_fields_are_refused,
    large_documents_cannot_spoil_searches,
    a_stalled_client_is_let_go,
    a_stop_answers_what_has_begun_and_then_ends,
];

/// Far more than any deadline that these tests set.
const FOR_EVER: Duration = Duration::from_secs(30);

fn start(target: &Target, deadlines: Deadlines) -> Outcome<Service> {
    Service::start(target, Saved::new(SMALL)?.path(), Options::new(), deadlines)
}

#[track_caller]
fn assert_refused((status, answer): (u16, Value), wanted: u16, words: &str) {
    let message = answer["error"]["message"].as_str().unwrap_or_default();
    assert!(status == wanted && message.contains(words), "{status} {answer}");
}

fn ids_of_another_tokenizer_are_refused(target: &Target) -> Outcome {
    let service = start(target, PATIENT)?;
    let send = |input: Value| service.send("POST /v1/embeddings", &json!({"input": input}));
    let inputs = [
        json!([[791, 5542, 374]]),
        json!([[79, 55, 37]]),
        json!([79, 55, 37]),
        json!([[2, 79]]),
        json!([[79, 3]]),
        json!([[2, 79, 3, 0]]),
        json!([[]]),
    ];
    for input in inputs {
        assert_refused(send(input)?, 400, "check_embedding_ctx_length=False");
    }
    assert_refused(
        send(json!([[2, 79, 3], [79]]))?,
        400,
        "input 1 is not in this model's token ids, which start with [2]",
    );
    assert_eq!(send(json!([[2, 79, 3], [2, 3]]))?.0, 200);
    Ok(())
}

fn unknown_fields_are_refused(target: &Target) -> Outcome {
    let service = start(target, PATIENT)?;
    assert_refused(service.send("POST /search", &json!({"query": "5", "top_k": 1}))?, 400, "top_k");
    assert_refused(service.send("POST /documents", &json!({"texts": ["5"], "id": 7}))?, 400, "`id`");
    Ok(())
}

fn large_documents_cannot_spoil_searches(target: &Target) -> Outcome {
    const LIMIT: usize = 256 << 10;
    let service = start(target, PATIENT)?;
    let add = |texts: &[&str]| service.send("POST /documents", &json!({"texts": texts}));
    for bytes in [LIMIT + 1, 4_000_000] {
        assert_refused(add(&["5", &"5".repeat(bytes)])?, 400, &format!("text 1 has {bytes} bytes"));
    }
    // One overlong word is one token, so the models have little to do. The reranker's cut falls inside a character.
    let text = format!("5 6 7{}8", "é".repeat(LIMIT / 2 - 3));
    assert_eq!(text.len(), LIMIT);
    assert_eq!(add(&[&text])?.1, json!({"ids": [0]}));
    let found = service.send("POST /search", &json!({"query": "5"}))?.1;
    let score = service.reranker.score("5", Input::texts([&text])).wait()?.values[0];
    assert!(found["results"][0]["text"] == text);
    assert!((found["results"][0]["score"].as_f64().unwrap() - f64::from(score)).abs() < 0.01);

    // Together these are more than one call may put in the reranker's queue.
    let text = format!("5{}", " ".repeat(LIMIT - 1));
    for _ in 0..9 {
        assert_eq!(add(&[&*text; 15])?.0, 200);
    }
    let (status, found) = service.send("POST /search", &json!({"query": "5", "k": 34}))?;
    assert_eq!((status, found["results"].as_array().map(Vec::len)), (200, Some(34)));
    Ok(())
}

/// A client that has sent this much, and no more.
async fn stalled(service: &Service, sent: &str) -> io::Result<Client> {
    let mut client = Client::new(service.address).await?;
    client.0.write_all(sent.as_bytes()).await?;
    Ok(client)
}

/// Waits until the service closes the connection.
async fn assert_closed(mut client: Client) {
    assert!(timeout(FOR_EVER, client.0.read_to_end(&mut Vec::new())).await.is_ok(), "the connection stayed open");
}

fn a_stalled_client_is_let_go(target: &Target) -> Outcome {
    let service = start(target, Deadlines { stall: Duration::from_secs(1), request: Duration::from_secs(3) })?;
    let whole = request("POST /search", &format!("{:1000}", r#"{"query": "5"}"#));
    service.runtime.block_on(async {
        let (idle, in_head) = (stalled(&service, "").await?, stalled(&service, &whole[..20]).await?);
        let mut in_body = stalled(&service, &whole[..200]).await?;
        // This one never pauses for long, and never finishes.
        let mut dripping = stalled(&service, &whole[..200]).await?;
        while timeout(Duration::from_millis(50), dripping.0.fill_buf()).await.is_err() {
            dripping.0.write_all(b" ").await?;
        }
        assert_refused(dripping.answer().await?, 503, "within 3s");
        assert_refused(in_body.answer().await?, 408, "stopped arriving");
        for client in [idle, in_head, in_body, dripping] {
            assert_closed(client).await;
        }

        // This one asks and never reads, until the sockets are full and the service hangs up.
        let mut deaf = Client::new(service.address).await?;
        let many = request("POST /search", &json!({"x".repeat(100_000): 0}).to_string());
        let flood = async { while deaf.0.write_all(many.as_bytes()).await.is_ok() {} };
        assert!(timeout(FOR_EVER, flood).await.is_ok(), "the connection stayed open");
        Ok(())
    })
}

fn a_stop_answers_what_has_begun_and_then_ends(target: &Target) -> Outcome {
    let mut service = start(target, Deadlines { request: Duration::from_secs(3), ..PATIENT })?;
    let (running, whole) = (service.running.take(), request("POST /search", r#"{"query": "5"}"#));
    let (begun, rest) = whole.split_at(whole.len() - 3);
    let _stuck = service.runtime.block_on(async {
        let stuck = [stalled(&service, &whole[..20]).await?, stalled(&service, begun).await?];
        // The service says to continue once the request has begun.
        let mut slow = stalled(&service, &begun.replacen("Host", "Expect: 100-continue\r\nHost", 1)).await?;
        while slow.0.read_line(&mut String::new()).await? > 2 {}
        drop(running);
        sleep(Duration::from_millis(100)).await;
        slow.0.write_all(rest.as_bytes()).await?;
        assert_eq!(slow.answer().await?, (200, json!({"results": []})));
        io::Result::Ok(stuck)
    })?;
    let start = Instant::now();
    while !service.server.is_finished() {
        assert!(start.elapsed() < FOR_EVER, "the service never stopped");
        std::thread::sleep(Duration::from_millis(10));
    }
    Ok(())
}
