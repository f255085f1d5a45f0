//! The folder of a model that the user names, and its settings.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde_json::Value;
use warpline::embed::Download;

use crate::progress::bar;

/// The files of a model's folder that decide its vectors, besides any shards of its weights.
pub const MODEL_FILES: [&str; 15] = [
    "added_tokens.json",
    "config.json",
    "config_sentence_transformers.json",
    "merges.txt",
    "model.safetensors",
    "modules.json",
    "sentence_bert_config.json",
    "sentence_distilbert_config.json",
    "sentence_roberta_config.json",
    "sentence_xlm-roberta_config.json",
    "special_tokens_map.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "vocab.json",
    "vocab.txt",
];

/// Downloads the model, unless its name is a path.
pub fn find(model: &Path, revision: &str) -> Result<PathBuf> {
    if model.exists() || model.is_absolute() || model.starts_with(".") || model.starts_with("..") {
        return Ok(model.into());
    }
    let bar = bar("{msg} {wide_bar} {bytes}/{total_bytes}", None)?;
    let download = Download::new(model.to_string_lossy()).revision(revision).progress(|name, done, size| {
        bar.set_message(name.to_owned());
        bar.set_length(size.unwrap_or(done));
        bar.set_position(done);
    });
    Ok(download.fetch()?)
}

/// Null if the file is missing or damaged, which loading the model reports.
pub fn settings(folder: &Path, name: &str) -> Value {
    let bytes = fs::read(folder.join(name)).unwrap_or_default();
    serde_json::from_slice(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes)).unwrap_or_default()
}

/// A folder's `config.json` and `modules.json`, which together tell its kind of model.
pub struct Architecture {
    pub config: Value,
    modules: Value,
}

impl Architecture {
    pub fn read(folder: &Path) -> Self {
        Self { config: settings(folder, "config.json"), modules: settings(folder, "modules.json") }
    }

    /// The transformers class that saved the model, such as `BertModel`.
    pub fn class(&self) -> &str {
        self.config["architectures"][0].as_str().unwrap_or_default()
    }

    /// The `path` of each sentence-transformers module of a class, such as `Dense`.
    pub fn module_paths(&self, class: &str) -> Vec<&Value> {
        let ending = format!(".{class}");
        let is_one = |module: &&Value| module["type"].as_str().is_some_and(|name| name.ends_with(&ending));
        self.modules.as_array().into_iter().flatten().filter(is_one).map(|module| &module["path"]).collect()
    }

    pub fn has_module(&self, class: &str) -> bool {
        !self.module_paths(class).is_empty()
    }

    /// Whether the model was saved with a classifier's head, and has not been given a pooling module since.
    pub fn is_classifier(&self) -> bool {
        self.class().ends_with("ForSequenceClassification") && !self.has_module("Pooling")
    }
}
