//! What follows the encoder for each task: sentence-transformers' modules, a classifier, or a language model's head.

use serde_json::Value;

use super::config::{self, Config};
use super::description::{Classifier, Description, MaskedLm, Name, Transform};
use super::modules::{self, Module};
use super::settings::{ModelConfig, SENTENCE_MODEL};
use crate::error::Result;
use crate::nn::Pooling;
use crate::nn::folder::Folder;
use crate::ops::Activation;

/// Qwen3-Reranker was trained on pairs inside this chat.
pub const YES_NO_OPENING: &str = "<|im_start|>system\nJudge whether the Document meets the requirements based on the \
    Query and the Instruct provided. Note that the answer can only be \"yes\" or \"no\".<|im_end|>\n<|im_start|>user\n";
pub const YES_NO_CLOSING: &str = "<|im_end|>\n<|im_start|>assistant\n<think>\n\n</think>\n\n";
pub const YES_NO_INSTRUCTION: &str = "Given a web search query, retrieve relevant passages that answer the query";
pub const CHAT_TEMPLATE: &str = "chat_template.jinja";

#[derive(Default)]
pub struct Head {
    /// Turns each token's vector into weights of the vocabulary, ahead of pooling.
    pub splade: Option<Splade>,
    pub poolings: Vec<Pooling>,
    /// Whether the prompt's tokens are left out of pooling: `include_prompt: false`.
    pub skips_prompt: bool,
    /// The padding id of a classifier that pools the last token. It pools the last token that has another id.
    pub trailing_padding: Option<u32>,
    pub stages: Vec<Stage>,
    /// A classifier's labels, in the order of its outputs.
    pub labels: Vec<String>,
    /// Whether exactly one label is true of a text.
    pub are_labels_exclusive: bool,
}

pub struct Splade {
    pub head: MaskedLm,
    /// Whether `ln(1 + x)` is applied a second time.
    pub saturates_twice: bool,
    /// A vector keeps only this many of its largest weights.
    pub max_active_dims: Option<usize>,
}

/// A step after pooling. A stage with no folder has its weights in the encoder's files.
pub enum Stage {
    Dense {
        folder: Option<Folder>,
        name: Name,
        outputs: Option<usize>,
        activation: Option<Activation>,
    },
    LayerNorm {
        folder: Option<Folder>,
        name: Name,
    },
    Normalize,
    Truncate(usize),
    /// A language model's logit for "yes" less that for "no", or for the two ids that the folder gives.
    YesNo {
        ids: Option<[u32; 2]>,
        activation: Option<Activation>,
    },
}

impl Head {
    pub fn of_embedder(root: &Folder, modules: &[Module], config: &Config) -> Result<Self> {
        let mut head = match modules.first() {
            None => {
                let is_causal = config.was_saved_as("ForCausalLM") && config.flag_or("is_causal", true)?;
                Self { poolings: vec![if is_causal { Pooling::Last } else { Pooling::Mean }], ..Self::default() }
            }
            Some(first) => first.pooling(root)?,
        };
        for module in modules.iter().skip(1) {
            head.stages.extend(module.stage(root)?);
        }
        match root.json_or_default::<ModelConfig>(SENTENCE_MODEL)?.truncate_dim {
            Some(0) => return Err(root.fault(SENTENCE_MODEL, "truncate_dim is zero")),
            len => head.stages.extend(len.map(Stage::Truncate)),
        }
        Ok(head)
    }

    pub fn of_reranker(
        root: &Folder,
        encoder: &Folder,
        modules: &[Module],
        config: &Config,
        description: &Description,
    ) -> Result<Self> {
        let saved = root.json_or_default::<ModelConfig>(SENTENCE_MODEL)?.activation_fn;
        let older = [
            &config.json["sentence_transformers"]["activation_fn"],
            &config.json["sbert_ce_default_activation_function"],
        ];
        let last = saved.as_deref().or(older.into_iter().find_map(Value::as_str)).unwrap_or("Sigmoid");
        let activation = modules::activation(encoder, config::FILE, last)?;
        if config.was_saved_as("Qwen3ForCausalLM") {
            return Self::of_yes_no(root, encoder, modules, activation);
        }
        let labels = labels(config, 1)?;
        let head = Self::classifying(root, modules, config, description, labels, activation)?;
        match head.labels.len() {
            1 => Ok(head),
            labels => config.refuse(format!("reranking with {labels} labels, which a Classifier can give")),
        }
    }

    fn of_yes_no(root: &Folder, encoder: &Folder, modules: &[Module], activation: Option<Activation>) -> Result<Self> {
        let ids = match modules {
            [] => None,
            [score] => Some(score.answer_ids(root)?),
            [_, further, ..] => return Err(further.refusal(root)),
        };
        // Such a folder is meant for its own template, and only Qwen3-Reranker's is built in.
        if ids.is_some() && !encoder.text(CHAT_TEMPLATE)?.contains("Judge whether the Document meets the requirements")
        {
            return Err(encoder.unsupported(CHAT_TEMPLATE, "a chat template that is not Qwen3-Reranker's"));
        }
        Ok(Self { poolings: vec![Pooling::Last], stages: vec![Stage::YesNo { ids, activation }], ..Self::default() })
    }

    /// A classifier's head, which ends at the logits.
    pub fn of_classifier(
        root: &Folder,
        modules: &[Module],
        config: &Config,
        description: &Description,
    ) -> Result<Self> {
        let head = Self::classifying(root, modules, config, description, labels(config, 2)?, None)?;
        let are_labels_exclusive =
            head.labels.len() > 1 && config.text("problem_type")? != Some("multi_label_classification");
        Ok(Self { are_labels_exclusive, ..head })
    }

    fn classifying(
        root: &Folder,
        modules: &[Module],
        config: &Config,
        description: &Description,
        labels: Vec<String>,
        activation: Option<Activation>,
    ) -> Result<Self> {
        if !config.was_saved_as("ForSequenceClassification") {
            return config
                .refuse(format!("scoring with {}, which is no sequence classifier", config.json["architectures"]));
        }
        if let Some(module) = modules.first() {
            return Err(module.refusal(root));
        }
        let (Classifier { pooling, transform, output }, mut stages) = (&description.classifier, Vec::new());
        if let Some(Transform { dense, activation, norm }) = *transform {
            stages.push(Stage::Dense { folder: None, name: dense, outputs: None, activation: Some(activation) });
            stages.extend(norm.map(|name| Stage::LayerNorm { folder: None, name }));
        }
        stages.push(Stage::Dense { folder: None, name: output, outputs: Some(labels.len()), activation });
        let padding = if *pooling == Pooling::Last { config.count("pad_token_id")? } else { None };
        let trailing_padding = padding.map(|id| id as u32);
        Ok(Self { poolings: vec![*pooling], trailing_padding, stages, labels, ..Self::default() })
    }

    pub fn of_splade(root: &Folder, modules: &[Module], config: &Config, description: &Description) -> Result<Self> {
        let Some(head) = description.masked_lm.filter(|_| config.was_saved_as("ForMaskedLM")) else {
            let saved = &config.json["architectures"];
            return config
                .refuse(format!("sparse vectors from {saved}, which is no masked language model that is known"));
        };
        let (pooling, saturates_twice) = match modules {
            [] => (Pooling::Max, false),
            [only] => only.splade_pooling(root)?,
            [_, further, ..] => return Err(further.refusal(root)),
        };
        let max_active_dims = root.json_or_default::<ModelConfig>(SENTENCE_MODEL)?.max_active_dims;
        if max_active_dims == Some(0) {
            return Err(root.fault(SENTENCE_MODEL, "max_active_dims is zero"));
        }
        let splade = Some(Splade { head, saturates_twice, max_active_dims });
        Ok(Self { splade, poolings: vec![pooling], ..Self::default() })
    }

    pub fn is_yes_no(&self) -> bool {
        matches!(self.stages[..], [Stage::YesNo { .. }])
    }

    /// Takes away the last normalisation of vectors, or the last activation of scores.
    pub fn drop_rescaling(&mut self) {
        if self.normalizes() {
            let last = self.stages.iter().rposition(|stage| matches!(stage, Stage::Normalize));
            last.into_iter().for_each(|index| drop(self.stages.remove(index)));
        }
        match self.stages.last_mut() {
            Some(Stage::YesNo { activation, .. }) => *activation = None,
            Some(Stage::Dense { activation, .. }) if !self.labels.is_empty() => *activation = None,
            _ => {}
        }
    }

    /// Whether its vectors have length one.
    pub fn normalizes(&self) -> bool {
        matches!(self.stages[..], [.., Stage::Normalize] | [.., Stage::Normalize, Stage::Truncate(_)])
    }
}

/// The names in `id2label`. `usual` is the number of labels if the file gives neither that nor `num_labels`.
fn labels(config: &Config, usual: usize) -> Result<Vec<String>> {
    let Some(names) = config.json["id2label"].as_object().filter(|names| !names.is_empty()) else {
        return Ok((0..config.size_or("num_labels", usual)?).map(|index| format!("LABEL_{index}")).collect());
    };
    let name = |index: usize| match names.get(&index.to_string()) {
        Some(Value::String(name)) => Ok(name.clone()),
        Some(other) => Ok(other.to_string()),
        None => Err(config.fault(format!("id2label has no label {index}"))),
    };
    (0..names.len()).map(name).collect()
}
