//! NomicBERT: BERT with rotary positions and SwiGLU.

use serde_json::Value;

use super::bert;
use crate::embed::model::config::Config;
use crate::embed::model::description::*;
use crate::embed::sequences::Numbering;
use crate::error::Result;
use crate::nn::{Heads, Mask};
use crate::ops::Activation;

/// The keys of Nomic's remote code, each with transformers' key for the same setting.
const KEYS: [(&str, &str); 7] = [
    ("n_layer", "num_hidden_layers"),
    ("n_embd", "hidden_size"),
    ("n_head", "num_attention_heads"),
    ("n_inner", "intermediate_size"),
    ("n_positions", "max_position_embeddings"),
    ("layer_norm_epsilon", "layer_norm_eps"),
    ("rotary_emb_base", "rope_theta"),
];
/// Options of the remote code that are not implemented, and so must be off.
const SWITCHES: [&str; 7] =
    ["prenorm", "causal", "use_rms_norm", "parallel_block", "rotary_emb_interleaved", "rotary_head_dim", "norm_mlp"];

pub fn describe(config: &Config) -> Result<Description> {
    SWITCHES.iter().try_for_each(|switch| config.only(switch, false))?;
    config.only("activation_function", "swiglu")?;
    config.only("moe_every_n_layers", 0)?;
    config.only("rotary_emb_fraction", 1)?;
    config.only("rotary_emb_scale_base", Value::Null)?;
    let config = config.renamed(&Vec::from_iter(KEYS.into_iter().filter(|(_, usual)| config.json[usual].is_null())));
    let bert = bert::with_any_positions(&config)?;
    // Past the trained length, the remote code's dynamic NTK scaling depends on the batch's longest text. So texts are
    // cut at that length.
    let scales = config.number("rotary_scaling_factor")?.is_some();
    let trained = if scales { config.size_or("max_trained_positions", 2048)? } else { usize::MAX };
    let size = config.size_or("head_dim", bert.layers.heads.size)?;
    let halves = [
        Sublayer::post_norm(&["attn.Wqkv"], "attn.out_proj", "norm1"),
        Sublayer::post_norm(&["mlp.fc12", "mlp.fc11"], "mlp.fc2", "norm2"),
    ];
    let (count, heads) = (bert.layers.scope_of.len(), Heads::new(bert.layers.heads.queries, size));
    let inner = (bert.layers.intermediate, config.activation_or("hidden_act", Activation::Silu)?);
    Ok(Description {
        prefixes: &["nomic_bert.", "bert."],
        numbering: Numbering { max_tokens: bert.numbering.max_tokens.min(trained), ..bert.numbering },
        look_up: LookUp { positions: None, norm: Some("emb_ln"), ..bert.look_up },
        layers: Layers {
            scopes: vec![Scope { mask: Mask::Full, rotary: Some(config.rotary(size, 1000.0)?) }],
            gate: Gate::First,
            ..Layers::new("encoder.layers", count, heads, halves, inner)
        },
        masked_lm: None,
        ..bert
    })
}
