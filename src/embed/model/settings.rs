//! How a model wants its text: length, case and prompts.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::{Architecture, Folder};
use crate::error::Result;

pub const SENTENCE_MODEL: &str = "config_sentence_transformers.json";
const SENTENCE_ENCODER: &str = "sentence_bert_config.json";
const TOKENIZER: &str = "tokenizer_config.json";

pub struct TextSettings {
    pub max_tokens: usize,
    /// Lower-casing ahead of any tokenizer.
    pub lowercase: bool,
    pub bert: BertOverrides,
    pub prompts: BTreeMap<String, String>,
    pub default_prompt: String,
}

/// These win over the normaliser in a BERT `tokenizer.json`.
#[derive(Clone, Copy, Default, Deserialize)]
pub struct BertOverrides {
    pub do_lower_case: Option<bool>,
    pub strip_accents: Option<bool>,
    pub tokenize_chinese_chars: Option<bool>,
}

#[derive(Default, Deserialize)]
struct TokenizerConfig {
    /// 1e30 stands for no limit.
    model_max_length: Option<f64>,
    truncation_side: Option<String>,
    #[serde(flatten)]
    bert: BertOverrides,
}

#[derive(Default, Deserialize)]
struct EncoderConfig {
    max_seq_length: Option<usize>,
    do_lower_case: Option<bool>,
}

#[derive(Default, Deserialize)]
pub struct ModelConfig {
    prompts: Option<BTreeMap<String, Option<String>>>,
    default_prompt_name: Option<String>,
    pub truncate_dim: Option<usize>,
    pub activation_fn: Option<String>,
}

impl TextSettings {
    pub fn read(root: &Folder, encoder: &Folder, architecture: &Architecture) -> Result<Self> {
        let tokenizer: TokenizerConfig = encoder.json_or_default(TOKENIZER)?;
        if let Some(side) = tokenizer.truncation_side.filter(|side| side != "right") {
            return Err(encoder.unsupported(TOKENIZER, format!("truncation_side {side:?}")));
        }
        let EncoderConfig { max_seq_length, do_lower_case } = encoder.json_or_default(SENTENCE_ENCODER)?;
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
            max_tokens: wanted.unwrap_or(usize::MAX).min(architecture.max_tokens()),
            lowercase: do_lower_case == Some(true),
            bert: tokenizer.bert,
            default_prompt: default_prompt.transpose()?.unwrap_or_default(),
            prompts,
        })
    }
}
