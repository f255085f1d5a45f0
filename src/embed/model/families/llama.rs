//! Llama: pre-norm layers with RMS norms, rotary positions, grouped-query attention and SwiGLU.

use crate::build::abi::DType;
use crate::embed::model::config::Config;
use crate::embed::model::description::*;
use crate::embed::sequences::Numbering;
use crate::error::Result;
use crate::nn::{Heads, Mask, Pooling};
use crate::ops::Activation;

pub fn describe(config: &Config) -> Result<Description> {
    let llama = with_head_size(config, None)?;
    let scopes = vec![scope(config, llama.layers.heads.size, None)?];
    Ok(Description { layers: Layers { scopes, ..llama.layers }, ..llama })
}

/// Llama without its scopes, which the caller supplies: families state their masks and rotary positions differently.
/// `size` is the family's default `head_dim`, where that is not `hidden_size / num_attention_heads`.
pub fn with_head_size(config: &Config, size: Option<usize>) -> Result<Description> {
    let count = config.size("num_attention_heads")?;
    let size = config.size_if_any("head_dim")?.or(size).map_or_else(|| config.heads().map(|heads| heads.size), Ok)?;
    let heads = Heads::new(count, size).key_values(config.size_or("num_key_value_heads", count)?);
    let project = &["self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"];
    let halves = [
        Sublayer::pre_norm("input_layernorm", project, "self_attn.o_proj"),
        Sublayer::pre_norm("post_attention_layernorm", &["mlp.gate_proj", "mlp.up_proj"], "mlp.down_proj"),
    ];
    let inner = (config.size("intermediate_size")?, config.activation_or("hidden_act", Activation::Silu)?);
    Ok(Description {
        prefixes: &["model."],
        tokenizer: TokenizerClass::Usually("TokenizersBackend"),
        // These models are trained in bf16, and many have activations past the range of f16.
        dtype: DType::BF16,
        numbering: Numbering::plain(config.size("vocab_size")?, config.size("max_position_embeddings")?),
        hidden: config.size("hidden_size")?,
        norm: NormKind::Rms,
        epsilon: config.number_or("rms_norm_eps", 1e-6)?,
        look_up: LookUp::of("embed_tokens"),
        layers: Layers {
            gate: Gate::First,
            ..Layers::new("layers", config.size("num_hidden_layers")?, heads, halves, inner)
        },
        final_norm: Some("norm"),
        classifier: Classifier { pooling: Pooling::Last, transform: None, output: "score" },
        masked_lm: None,
    })
}

pub fn scope(config: &Config, head_size: usize, window: Option<usize>) -> Result<Scope> {
    Ok(Scope {
        mask: mask(config.flag_or("is_causal", true)?, window),
        rotary: Some(config.rotary(head_size, 10_000.0)?),
    })
}

/// As in transformers, a causal sliding window sees `0 <= query - key < window`, and a bidirectional one sees
/// `|query - key| <= window`.
pub fn mask(is_causal: bool, window: Option<usize>) -> Mask {
    match (is_causal, window) {
        (true, None) => Mask::Causal,
        (false, None) => Mask::Full,
        (true, Some(window)) => Mask::Window { before: window - 1, after: 0 },
        (false, Some(window)) => Mask::Window { before: window, after: window },
    }
}
