//! GTE, whose remote code calls it `new`: BERT with rotary positions and a gated feed-forward.

use super::bert;
use crate::embed::model::config::Config;
use crate::embed::model::description::*;
use crate::error::Result;
use crate::nn::Mask;

pub fn describe(config: &Config) -> Result<Description> {
    config.only("position_embedding_type", "rope")?;
    config.only("layer_norm_type", "layer_norm")?;
    config.only("pack_qkv", true)?;
    config.only("logn_attention_scale", false)?;
    let (mut config, types) = (config.clone(), config.count("type_vocab_size")?.unwrap_or(1));
    config.json["type_vocab_size"] = types.max(1).into();
    let bert = bert::with_any_positions(&config)?;
    let base = if config.json["model_type"] == "new" { 10_000.0 } else { 160_000.0 };
    let transform =
        Transform { dense: "lm_head.dense", activation: bert.layers.activation, norm: Some("lm_head.norm") };
    Ok(Description {
        prefixes: &["new.", "gte."],
        tokenizer: TokenizerClass::Usually("XLMRobertaTokenizer"),
        look_up: LookUp { positions: None, types: bert.look_up.types.filter(|_| types > 0), ..bert.look_up },
        layers: Layers {
            attention: Sublayer::post_norm(&["attention.qkv_proj"], "attention.o_proj", "attn_ln"),
            scopes: vec![Scope { mask: Mask::Full, rotary: Some(config.rotary(bert.layers.heads.size, base)?) }],
            feed_forward: Sublayer::post_norm(&["mlp.up_gate_proj"], "mlp.down_proj", "mlp_ln"),
            gate: Gate::Second,
            ..bert.layers
        },
        masked_lm: Some(MaskedLm { transform, decoder: "lm_head.decoder", bias: "lm_head.decoder" }),
        ..bert
    })
}
