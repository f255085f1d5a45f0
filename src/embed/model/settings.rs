//! How a model wants its text: length, case and prompts.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Map, Value};

use crate::embed::sequences::Numbering;
use crate::error::Result;
use crate::nn::folder::Folder;

pub const SENTENCE_MODEL: &str = "config_sentence_transformers.json";
/// The names of the `Transformer` module's settings. The first that exists is read; all but the first are older names.
pub const SENTENCE_ENCODER: [&str; 4] = [
    "sentence_bert_config.json",
    "sentence_roberta_config.json",
    "sentence_distilbert_config.json",
    "sentence_xlm-roberta_config.json",
];
/// These would override what the other files say, or how a text is read.
const ENCODER_OVERRIDES: [&str; 8] = [
    "tokenizer_args",
    "processor_kwargs",
    "processing_kwargs",
    "config_args",
    "config_kwargs",
    "query_length",
    "document_length",
    "query_expansion",
];
const TOKENIZER: &str = "tokenizer_config.json";

pub struct TextSettings {
    pub max_tokens: usize,
    /// Whether the caller chose that length, and not the folder.
    pub is_callers_length: bool,
    /// Lower-casing ahead of any tokenizer.
    pub lowercase: bool,
    pub prompts: BTreeMap<String, String>,
    pub default_prompt: String,
}

#[derive(Default, Deserialize)]
struct TokenizerConfig {
    /// 1e30 stands for no limit.
    model_max_length: Option<f64>,
}

#[derive(Default, Deserialize)]
struct EncoderConfig {
    max_seq_length: Option<usize>,
    do_lower_case: Option<bool>,
    modality_config: Option<Map<String, Value>>,
    #[serde(flatten)]
    rest: Map<String, Value>,
}

impl EncoderConfig {
    fn read(folder: &Folder, takes_chat: bool) -> Result<Self> {
        let Some(file) = SENTENCE_ENCODER.into_iter().find(|name| folder.has(name)) else { return Ok(Self::default()) };
        let config: Self = folder.json(file)?;
        let is_set = |value: &Value| !value.is_null() && value.as_object().is_none_or(|map| !map.is_empty());
        if let Some(key) = ENCODER_OVERRIDES.into_iter().find(|&key| config.rest.get(key).is_some_and(is_set)) {
            return Err(folder.unsupported(file, key));
        }
        for (modality, how) in config.modality_config.iter().flatten() {
            let output = how["method_output_name"].as_str().unwrap_or_default();
            let is_known = modality == "text" || (modality == "message" && takes_chat);
            if !is_known || !["last_hidden_state", "logits"].contains(&output) {
                return Err(folder.unsupported(file, format!("modality {modality:?} with output {output:?}")));
            }
        }
        Ok(config)
    }
}

#[derive(Default, Deserialize)]
pub struct ModelConfig {
    prompts: Option<BTreeMap<String, Option<String>>>,
    default_prompt_name: Option<String>,
    pub truncate_dim: Option<usize>,
    pub max_active_dims: Option<usize>,
    pub activation_fn: Option<String>,
}

impl TextSettings {
    /// `takes_chat` is true for Qwen3-Reranker, whose chat template is built in.
    pub fn read(root: &Folder, encoder: &Folder, numbering: Numbering, takes_chat: bool) -> Result<Self> {
        let tokenizer: TokenizerConfig = encoder.json_or_default(TOKENIZER)?;
        let EncoderConfig { max_seq_length, do_lower_case, .. } = EncoderConfig::read(encoder, takes_chat)?;
        let wanted = max_seq_length.or(tokenizer.model_max_length.map(|length| length as usize));

        let ModelConfig { prompts, default_prompt_name, .. } = root.json_or_default(SENTENCE_MODEL)?;
        let stated = prompts.into_iter().flatten().map(|(name, prompt)| (name, prompt.unwrap_or_default()));
        // Every model answers to these two names.
        let implied = ["query", "document"].map(|name| (name.to_owned(), String::new()));
        let prompts: BTreeMap<_, _> = implied.into_iter().chain(stated).collect();
        let missing =
            |name| root.fault(SENTENCE_MODEL, format!("the default prompt {name:?} is not among the prompts"));
        let default_prompt = default_prompt_name.map(|name| prompts.get(&name).cloned().ok_or_else(|| missing(name)));
        Ok(Self {
            max_tokens: wanted.unwrap_or(usize::MAX).min(numbering.max_tokens),
            is_callers_length: false,
            lowercase: do_lower_case == Some(true),
            default_prompt: default_prompt.transpose()?.unwrap_or_default(),
            prompts,
        })
    }
}
