//! Each family turns `config.json` into a [`Description`]. A new one is a file here, and a line in the table.

mod bert;
mod distilbert;
mod gemma3;
mod gte;
mod llama;
mod mistral;
mod modernbert;
mod mpnet;
mod nomic_bert;
mod qwen;
mod roberta;

use super::config::Config;
use super::description::Description;
use crate::error::Result;
use crate::nn::Heads;

type Describe = fn(&Config) -> Result<Description>;

/// By `model_type`.
const FAMILIES: [(&str, Describe); 14] = [
    ("bert", bert::describe),
    ("distilbert", distilbert::describe),
    ("gemma3_text", gemma3::describe),
    ("gte", gte::describe),
    ("llama", llama::describe),
    ("mistral", mistral::describe),
    ("modernbert", modernbert::describe),
    ("mpnet", mpnet::describe),
    ("new", gte::describe),
    ("nomic_bert", nomic_bert::describe),
    ("qwen2", qwen::describe_2),
    ("qwen3", qwen::describe_3),
    ("roberta", roberta::describe),
    ("xlm-roberta", roberta::describe_xlm),
];

pub fn describe(config: &Config) -> Result<Description> {
    let kind = &config.json["model_type"];
    let Some((_, describe)) = FAMILIES.iter().find(|(name, _)| kind == name) else {
        return config.refuse(format!("architecture {kind} (not {})", FAMILIES.map(|(name, _)| name).join(", ")));
    };
    config.only("quantization_config", serde_json::Value::Null)?;
    if config.json["per_layer_config"].as_object().is_some_and(|layers| !layers.is_empty()) {
        return config.refuse("per_layer_config");
    }
    let description @ Description { hidden, numbering, .. } = describe(config)?;
    check_remote_code(config)?;
    let Heads { queries, key_values, size } = description.layers.heads;
    if numbering.max_tokens == 0 || numbering.types > 256 || !queries.is_multiple_of(key_values) {
        return Err(config.fault("its positions or types are out of range, or the key heads do not divide the heads"));
    }
    if size > Heads::MAX_SIZE {
        return config.refuse(format!("heads of size {size} (the most is {})", Heads::MAX_SIZE));
    }
    if !hidden.is_multiple_of(8) {
        return config.refuse(format!("hidden_size {hidden} (not a multiple of 8)"));
    }
    Ok(description)
}

/// `auto_map` names Python of the model's own, which may differ from its `model_type` in ways that no setting shows.
/// Stella's, for one, takes the causal mask off Qwen2.
fn check_remote_code(config: &Config) -> Result<()> {
    let mut classes = config.json["auto_map"].as_object().into_iter().flatten();
    let Some((_, class)) = classes.find(|(key, _)| key.starts_with("AutoModel")) else { return Ok(()) };
    match config.text("model_type")?.unwrap_or_default() {
        // These families' descriptions follow their remote code.
        "gte" | "new" | "nomic_bert" => Ok(()),
        // The first release loaded such folders, so they still load.
        kind @ ("bert" | "distilbert" | "mpnet" | "roberta" | "xlm-roberta") => {
            tracing::warn!("the remote code {class} in auto_map is not run; the model runs as a standard {kind}");
            Ok(())
        }
        kind => config.refuse(format!("the remote code {class} (remove auto_map to run a standard {kind})")),
    }
}
