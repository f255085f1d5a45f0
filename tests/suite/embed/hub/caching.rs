//! Which files are fetched, and when the cached ones serve.

use std::fs;
use std::time::{Duration, Instant};

use serde_json::json;
use warpline::embed::{Embedder, Options};

use super::super::{SMALL, Saved};
use super::mock::{COMMIT, Fault};
use super::{User, WEIGHTS, at_once};
use crate::support::{Outcome, Target, cases, succeed};

cases![
    a_model_is_fetched_once_and_loads,
    only_the_files_that_are_read_are_fetched,
    a_cached_model_serves_soon_whatever_the_hub_does,
    a_cached_model_serves_if_its_update_fails,
    a_pinned_commit_asks_nothing,
    an_unfinished_copy_is_completed_and_never_served,
];

const OFFLINE: &[(&str, &str)] = &[("HF_HUB_OFFLINE", "1")];

fn a_model_is_fetched_once_and_loads(target: &Target) -> Outcome {
    let saved = Saved::new(SMALL)?;
    let files =
        ["config.json", "tokenizer.json", WEIGHTS].map(|name| (name, fs::read(saved.path().join(name)).unwrap()));
    let bytes: usize = files.iter().map(|(_, bytes)| bytes.len()).sum();
    let user = User::with(files)?;
    for (model, words) in
        [("owner/absent@main", "no model owner/absent"), ("../x@main", "not a model id"), ("a/b@../x", "not a branch")]
    {
        assert!(succeed(&mut user.command(model))?.contains(words), "{model}");
    }
    for reported in [bytes, 0] {
        user.hub.take_log();
        let printed = succeed(&mut user.command("owner/model@refs/pr/1"))?;
        assert_eq!(printed, format!("{reported} {}", user.snapshot().display()));
    }
    assert_eq!(user.hub.take_log().len(), 1);
    assert_eq!(fs::read_to_string(user.repository().join("refs/refs/pr/1"))?, COMMIT);
    assert_eq!(Embedder::load(target.open()?, user.snapshot(), Options::new())?.dimension(), SMALL.hidden);
    Ok(())
}

const MODULES: [(&str, &str); 4] =
    [("", "Transformer"), ("1_Pooling", "Pooling"), ("./2 Dense", "Dense"), ("3_Normalize", "Normalize")];

/// A sentence-transformers repository with these files, and weights in one shard.
fn sentence_model(names: &[&str]) -> Outcome<User> {
    let modules =
        MODULES.map(|(path, class)| json!({"path": path, "type": format!("sentence_transformers.models.{class}")}));
    let contents = |name: &str| match name {
        "modules.json" => json!(modules),
        "model.safetensors.index.json" => json!({"weight_map": {"a": "model-1-of-1.safetensors"}}),
        _ => json!({"name": name}),
    };
    User::with(names.iter().map(|&name| (name, contents(name).to_string().into())))
}

const READ: [&str; 12] = [
    "modules.json",
    "config_sentence_transformers.json",
    "2 Dense/config.json",
    "2 Dense/model.safetensors",
    "1_Pooling/config.json",
    "sentence_bert_config.json",
    "config.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "vocab.txt",
    "model.safetensors.index.json",
    "model-1-of-1.safetensors",
];

fn only_the_files_that_are_read_are_fetched(_: &Target) -> Outcome {
    let unread = ["README.md", "pytorch_model.bin", "onnx/model.onnx", "2 Dense/pytorch_model.bin"];
    let vocabularies: [&[_]; 3] = [&["tokenizer.json"], &["vocab.txt"], &["vocab.json", "merges.txt"]];
    let [before, after] = [&READ[..9], &READ[10..]];
    for best in 0..vocabularies.len() {
        let user = sentence_model(&[before, after, &unread, &vocabularies[best..].concat()].concat())?;
        user.fetch("main", &[])?;
        let log = user.hub.take_log();
        let lines = log.iter().filter_map(|request| request.line.strip_prefix("GET /owner/model/resolve/"));
        let fetched = Vec::from_iter(lines.map(|line| line.split_once('/').unwrap().1.replace("%20", " ")));
        assert_eq!(fetched, [before, vocabularies[best], after].concat());
    }
    // Loading refuses an adapter, so it must be able to see one.
    let user = sentence_model(&[READ.as_slice(), ["adapter_config.json"].as_slice()].concat())?;
    user.fetch("main", &[])?;
    assert!(user.snapshot().join("adapter_config.json").exists());
    Ok(())
}

fn a_cached_model_serves_soon_whatever_the_hub_does(_: &Target) -> Outcome {
    let statuses = [401, 403, 404, 429, 500, 503, 200].map(|status| Fault::Status(status, "Retry-After: 100\r\n"));
    at_once(statuses.into_iter().chain([Fault::Silence, Fault::HangUp, Fault::Stall(5)]), |fault| {
        let user = User::new()?;
        user.assert_fetches("main", &[])?;
        user.hub.take_log();
        user.hub.state().faults = vec![("", fault); 9];
        let start = Instant::now();
        user.assert_fetches("main", &[("HF_HUB_ETAG_TIMEOUT", "18446744073709551615")])?;
        assert!(start.elapsed() < Duration::from_secs(9), "{fault:?} took {:?}", start.elapsed());
        assert_eq!(user.hub.take_log().len(), 1, "{fault:?}");
        Ok(())
    })
}

fn a_cached_model_serves_if_its_update_fails(_: &Target) -> Outcome {
    let (user, newer) = (User::new()?, "a".repeat(40));
    user.assert_fetches("main", &[])?;
    user.hub.state().commit = newer.clone();
    user.hub.state().faults = vec![("GET safetensors", Fault::Status(403, ""))];
    user.assert_fetches("main", &[])?;
    assert!(user.fetch("main", &[])?.ends_with(&newer));
    assert!(user.fetch("main", OFFLINE)?.ends_with(&newer));
    Ok(())
}

fn a_pinned_commit_asks_nothing(_: &Target) -> Outcome {
    let asks = |user: &User| {
        user.hub.take_log();
        assert_eq!(user.fetch(COMMIT, &[])?, user.snapshot().display().to_string());
        Outcome::Ok(!user.hub.take_log().is_empty())
    };
    let (plain, sentence) = (User::new()?, sentence_model(&READ)?);
    for user in [&plain, &sentence] {
        assert_eq!([asks(user)?, asks(user)?], [true, false]);
    }
    // Other tools leave no notes of what a repository lacks.
    fs::remove_dir_all(sentence.repository().join(".no_exist"))?;
    assert!(!asks(&sentence)?);
    // They may also pass over a setting, without which the vectors would differ.
    fs::remove_file(sentence.snapshot().join("sentence_bert_config.json"))?;
    assert_eq!([asks(&sentence)?, asks(&sentence)?], [true, false]);
    assert!(sentence.snapshot().join("sentence_bert_config.json").exists());
    Ok(())
}

fn an_unfinished_copy_is_completed_and_never_served(_: &Target) -> Outcome {
    let user = User::new()?;
    user.assert_fails("main", OFFLINE, &["Unavailable", "not in the cache"])?;
    user.hub.state().faults = vec![("GET safetensors", Fault::Status(403, ""))];
    user.assert_fails(COMMIT, &[], &["InvalidInput", "gated", "403"])?;
    user.assert_fails(COMMIT, OFFLINE, &["Unavailable", "lacks model.safetensors"])?;
    user.assert_fetches(COMMIT, &[])?;
    // As a tool that reads no modules would leave it.
    fs::remove_dir_all(user.repository().join(".no_exist"))?;
    user.assert_fails(COMMIT, OFFLINE, &["Unavailable", "lacks modules.json", "as a folder"])
}
