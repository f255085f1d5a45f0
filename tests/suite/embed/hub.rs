//! Downloads, from a stand-in for the hub on the loopback address.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::path::Path;
use std::sync::{Arc, Mutex};

use serde_json::json;
use warpline::embed::{Download, Options};

use super::{SMALL, Saved};
use crate::support::{Outcome, Target, cases, succeed};

cases![a_model_is_fetched_once_and_whole];

const COMMIT: &str = "0123456789abcdef0123456789abcdef01234567";
const FILES: [&str; 4] = ["config.json", "tokenizer.json", "model.safetensors", "pytorch_model.bin"];

/// Prints the bytes that were reported, and the folder or the error.
pub fn download() {
    let (wanted, mut reported) = (std::env::var("MODEL").unwrap(), 0);
    let (id, revision) = wanted.split_once('@').unwrap();
    let folder = Download::new(id)
        .revision(revision)
        .progress(|_, done, size| reported += done * u64::from(Some(done) == size))
        .fetch();
    print!("{reported} {}", folder.map_or_else(|error| error.to_string(), |folder| folder.display().to_string()));
}

#[derive(Default)]
struct Hub {
    requests: Vec<String>,
    cuts_weights: bool,
    is_down: bool,
}

fn serve(listener: TcpListener, folder: &Path, hub: &Mutex<Hub>) {
    for mut stream in listener.incoming().flatten() {
        let head: Vec<String> =
            BufReader::new(&stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
        let (path, mut hub) = (head[0].split(' ').nth(1).unwrap(), hub.lock().unwrap());
        hub.requests.push(path.into());
        let listing = json!({"sha": COMMIT, "siblings": FILES.map(|name| json!({"rfilename": name}))});
        let (status, body) = match path.strip_prefix(&format!("/owner/model/resolve/{COMMIT}/")) {
            _ if hub.is_down => (503, Vec::new()),
            _ if !head.iter().any(|line| line.ends_with("Bearer secret")) => (401, Vec::new()),
            Some(name) => (200, fs::read(folder.join(name)).unwrap()),
            None if path == "/api/models/owner/model/revision/refs%2Fpr%2F1" => (200, listing.to_string().into()),
            None => (404, Vec::new()),
        };
        let sent = if hub.cuts_weights && path.ends_with("safetensors") { body.len() / 2 } else { body.len() };
        let head = format!("HTTP/1.1 {status} X\r\nContent-Length: {}\r\nConnection: close\r\n\r\n", body.len());
        stream.write_all(&[head.as_bytes(), &body[..sent]].concat()).unwrap();
    }
}

fn a_model_is_fetched_once_and_whole(target: &Target) -> Outcome {
    let (saved, home, listener) = (Saved::new(SMALL)?, tempfile::tempdir()?, TcpListener::bind("127.0.0.1:0")?);
    let (endpoint, hub) = (format!("http://{}", listener.local_addr()?), Arc::new(Mutex::new(Hub::default())));
    let (folder, shared) = (saved.path().to_owned(), hub.clone());
    std::thread::spawn(move || serve(listener, &folder, &shared));
    fs::write(home.path().join("token"), "secret\n")?;
    let fetch = |model: &str, offline: &str| {
        let mut child = target.child("download");
        let settings = [
            ("HF_ENDPOINT", &*endpoint),
            ("HF_HUB_OFFLINE", offline),
            ("HF_HUB_CACHE", ""),
            ("HUGGINGFACE_HUB_CACHE", ""),
            ("HF_TOKEN", ""),
            ("HF_TOKEN_PATH", ""),
            ("HF_HOME", "~"),
            ("NO_PROXY", "*"),
        ];
        succeed(child.envs(settings).env("HOME", home.path()).env("MODEL", model))
    };
    let (model, repository) = ("owner/model@refs/pr/1", home.path().join("hub/models--owner--model"));
    let snapshot = repository.join("snapshots").join(COMMIT);

    for (model, offline, words) in [
        (model, "1", "not in the cache"),
        ("owner/absent@main", "", "no model owner/absent"),
        ("../x@main", "", "not a model id"),
        ("a/b@../x", "", "not a branch"),
    ] {
        assert!(fetch(model, offline)?.contains(words), "{model}");
    }
    hub.lock().unwrap().cuts_weights = true;
    assert!(fetch(model, "")?.contains("cannot download owner/model: model.safetensors"));
    assert_eq!(fs::read_dir(&snapshot)?.count(), 2);

    *hub.lock().unwrap() = Hub::default();
    let weights = fs::metadata(saved.path().join("model.safetensors"))?.len();
    assert_eq!(fetch(model, "")?, format!("{weights} {}", snapshot.display()));
    assert_eq!(fs::read_to_string(repository.join("refs/refs/pr/1"))?, COMMIT);
    assert_eq!(warpline::embed::Embedder::load(target.open()?, &snapshot, Options::new())?.dimension(), SMALL.hidden);
    for (offline, is_down) in [("", false), ("1", false), ("", true)] {
        hub.lock().unwrap().is_down = is_down;
        assert_eq!(fetch(model, offline)?, format!("0 {}", snapshot.display()));
    }
    assert_eq!(hub.lock().unwrap().requests.len(), 4);
    // As a tool that reads no modules would leave it.
    fs::remove_dir_all(repository.join(".no_exist"))?;
    assert!(fetch(model, "1")?.contains("lacks modules.json"));
    Ok(())
}
