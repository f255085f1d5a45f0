//! Warnings about uses of a model that will run, but are probably not what was meant.

use std::path::Path;

use anyhow::Result;
use warpline::embed::Embedder;

use super::Arguments;
use crate::model_folder::{Architecture, settings};

pub fn about_model(arguments: &Arguments, folder: &Path, embedder: &Embedder) -> Result<Vec<String>> {
    let (mut doubts, model) = (Vec::new(), arguments.model.display());
    // Every model answers to `query` and `document`, if only with an empty prompt.
    if let Some(name) = &arguments.prompt_name
        && embedder.tokenizer().prompt(name)?.is_empty()
    {
        doubts.push(format!("the model defines no text for the prompt {name:?}, so none is added; see --prompt"));
    }
    let saved = Architecture::read(folder);
    if saved.is_classifier() {
        doubts.push(format!("{model} is a reranker or a classifier, so its vectors are not trained for search"));
    }
    // GTE and NomicBERT are implemented as their remote code has them.
    let is_followed = matches!(saved.config["model_type"].as_str(), Some("gte" | "new" | "nomic_bert"));
    if !is_followed && !saved.config["auto_map"]["AutoModel"].is_null() {
        doubts.push(format!("{model} has remote code, which is not run, so its vectors may differ from Python's"));
    }
    if has_unused_chat_template(folder) {
        doubts.push(format!("{model} has a chat template, which is not applied; see --prompt"));
    }
    Ok(doubts)
}

/// sentence-transformers 6 would put each text inside the chat template.
fn has_unused_chat_template(folder: &Path) -> bool {
    let is_stated = !settings(folder, "tokenizer_config.json")["chat_template"].is_null();
    !folder.join("modules.json").exists() && (is_stated || folder.join("chat_template.jinja").exists())
}
