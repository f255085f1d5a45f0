//! The files of a repository that a model is loaded from.

use crate::embed::model::{ADAPTER, CHAT_TEMPLATE, SENTENCE_ENCODER, module_folders};
use crate::error::Result;
use crate::nn::folder::Folder;
use crate::nn::weights::shard_names;

/// A model loads without this file, and then gives other vectors.
pub const MODULES: &str = "modules.json";
const CONFIG: &str = "config.json";
const WEIGHTS: [&str; 2] = ["model.safetensors", "model.safetensors.index.json"];

/// What follows when a cached copy lacks a file, and the cache does not say whether the repository has it.
#[derive(Clone, Copy, PartialEq)]
pub enum Need {
    /// The copy is unfinished.
    Essential,
    /// The hub should be asked, but the copy serves if it does not answer.
    Usual,
    /// Nothing: few models depend on the file.
    Rare,
}

/// Calls `visit` for each file, with the names that it may have, best first.
///
/// `visit` may put the file in place, since some files name others. The encoder's weights come last, so a
/// download that was cut short never loads with a setting missing.
pub fn walk(root: &Folder, mut visit: impl FnMut(&[String], Need) -> Result<()>) -> Result<()> {
    let mut want = |folder: &str, names: &[&str], need| {
        visit(&Vec::from_iter(names.iter().map(|name| name_within(folder, name))), need)
    };
    want("", &[MODULES], Need::Essential)?;
    let sentence_setting = if root.has(MODULES) { Need::Usual } else { Need::Rare };
    want("", &["config_sentence_transformers.json"], sentence_setting)?;

    let mut folders = module_folders(root)?;
    let encoder = folders.pop().unwrap_or_default();
    for folder in &folders {
        // sentence-transformers ends a folder's name with its module's class.
        let has_no_files = folder.ends_with("Normalize");
        let has_no_weights = has_no_files || ["Pooling", "Dropout", "LogitScore"].iter().any(|it| folder.ends_with(it));
        want(folder, &[CONFIG], if has_no_files { Need::Rare } else { Need::Usual })?;
        weights(root, folder, if has_no_weights { Need::Rare } else { Need::Usual }, &mut want)?;
    }
    if folders.iter().any(|folder| folder.ends_with("LogitScore")) {
        want(&encoder, &[CHAT_TEMPLATE], Need::Usual)?;
    }
    want(&encoder, &SENTENCE_ENCODER, sentence_setting)?;
    want(&encoder, &[ADAPTER], Need::Rare)?;
    want(&encoder, &[CONFIG], Need::Essential)?;
    want(&encoder, &["tokenizer_config.json"], Need::Usual)?;
    want(&encoder, &["special_tokens_map.json"], Need::Rare)?;
    want(&encoder, &["added_tokens.json"], Need::Rare)?;
    want(&encoder, &["tokenizer.json", "vocab.txt", "vocab.json"], Need::Essential)?;
    let within = root.within(&encoder)?;
    if within.has("vocab.json") && !within.has("tokenizer.json") {
        want(&encoder, &["merges.txt"], Need::Essential)?;
    }
    weights(root, &encoder, Need::Essential, &mut want)
}

fn weights(
    root: &Folder,
    folder: &str,
    need: Need,
    want: &mut impl FnMut(&str, &[&str], Need) -> Result<()>,
) -> Result<()> {
    want(folder, &WEIGHTS, need)?;
    let within = root.within(folder)?;
    if within.has(WEIGHTS[0]) {
        return Ok(());
    }
    shard_names(&within)?.iter().try_for_each(|shard| want(folder, &[shard], Need::Essential))
}

/// The name as the hub lists it.
fn name_within(folder: &str, name: &str) -> String {
    let parts = folder.split('/').chain(name.split('/')).filter(|part| !matches!(*part, "" | "."));
    Vec::from_iter(parts).join("/")
}
