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
    if Architecture::read(folder).is_classifier() {
        doubts.push(format!("{model} is a reranker or a classifier, so its vectors are not trained for search"));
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
