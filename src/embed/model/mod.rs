//! A model's folder, read and checked on the host.

mod config;
pub mod description;
mod families;
mod head;
mod modules;
mod rope;
mod settings;

use std::path::Path;

pub use description::Description;
#[cfg(feature = "hub")]
pub use head::CHAT_TEMPLATE;
pub use head::{Head, Splade, Stage, YES_NO_CLOSING, YES_NO_INSTRUCTION, YES_NO_OPENING};
#[cfg(feature = "hub")]
pub use modules::folders as module_folders;
#[cfg(feature = "hub")]
pub use settings::SENTENCE_ENCODER;
pub use settings::TextSettings;

use super::Options;
use crate::error::{Result, require};
use crate::nn::Weights;
use crate::nn::folder::Folder;
use config::Config;

/// Marks a PEFT adapter, such as LoRA, which transformers applies on top of the folder's weights.
pub const ADAPTER: &str = "adapter_config.json";

#[derive(Clone, Copy, PartialEq)]
pub enum Task {
    Embed,
    Rerank,
    Classify,
    Sparse,
}

/// A model's settings. The encoder's weights and the vocabulary are large, and are read later.
pub struct Model {
    /// The folder that holds the encoder's weights and the vocabulary.
    pub encoder: Folder,
    pub description: Description,
    pub text: TextSettings,
    pub head: Head,
}

impl Model {
    pub fn read(path: &Path, task: Task, options: Options) -> Result<Self> {
        require!(options.pooling.is_none() || task == Task::Embed, "only an embedder's pooling can be chosen");
        let root = Folder::open(path)?;
        let (encoder, modules) = modules::read(&root)?;
        if encoder.has(ADAPTER) {
            return Err(encoder.unsupported(ADAPTER, "a PEFT adapter that is not merged into the weights"));
        }
        let config = Config::read(&encoder)?;
        let description = families::describe(&config)?;
        if task == Task::Embed && !root.has(modules::FILE) && has_chat_template(&encoder)? {
            tracing::warn!("{} has a chat template, which is not applied; give its text as a prompt", path.display());
        }
        let mut head = match task {
            Task::Embed => Head::of_embedder(&root, &modules, &config)?,
            Task::Rerank => Head::of_reranker(&root, &encoder, &modules, &config, &description)?,
            Task::Classify => Head::of_classifier(&root, &modules, &config, &description)?,
            Task::Sparse => Head::of_splade(&root, &modules, &config, &description)?,
        };
        if let Some(pooling) = options.pooling {
            head.poolings = vec![pooling];
        }
        if options.is_raw {
            head.drop_rescaling();
        }
        let mut text = TextSettings::read(&root, &encoder, description.numbering, head.is_yes_no())?;
        if options.max_tokens < text.max_tokens {
            (text.max_tokens, text.is_callers_length) = (options.max_tokens, true);
        }
        Ok(Self { text, encoder, description, head })
    }

    /// The encoder's weights, under the names that its description uses.
    pub fn weights(&self) -> Result<Weights> {
        Ok(Weights::in_folder(&self.encoder)?.rename(|name| {
            let name = self.description.prefixes.iter().find_map(|prefix| name.strip_prefix(prefix)).unwrap_or(name);
            name.replace("LayerNorm.gamma", "LayerNorm.weight").replace("LayerNorm.beta", "LayerNorm.bias")
        }))
    }
}

/// sentence-transformers 6 puts each text inside the chat template, if the folder has no `modules.json`.
fn has_chat_template(folder: &Folder) -> Result<bool> {
    let settings: serde_json::Value = folder.json_or_default("tokenizer_config.json")?;
    Ok(folder.has(head::CHAT_TEMPLATE) || !settings["chat_template"].is_null())
}
