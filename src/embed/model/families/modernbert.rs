//! ModernBERT: pre-norm layers with rotary positions and GeGLU, most of which see only a window.

use crate::build::abi::DType;
use crate::embed::model::config::Config;
use crate::embed::model::description::*;
use crate::embed::sequences::Numbering;
use crate::error::Result;
use crate::nn::{Mask, Pooling};
use crate::ops::Activation;

pub fn describe(config: &Config) -> Result<Description> {
    let heads = config.heads()?;
    // `local_attention` is the window's whole width. `sliding_window` is half of that, and overrides it.
    let reach = config.size_or("sliding_window", config.size_or("local_attention", 128)? / 2)?;
    let global_base = ("global_rope_theta", 160_000.0);
    // In transformers 4, a null here means the global base.
    let shares_base = config.json.get("local_rope_theta").is_some_and(serde_json::Value::is_null);
    let local_base = if shares_base { global_base } else { ("local_rope_theta", 10_000.0) };
    let global = config.rotary_of("full_attention", heads.size, global_base, true)?;
    let local = config.rotary_of("sliding_attention", heads.size, local_base, true)?;
    let period = config.size_or("global_attn_every_n_layers", 3)?;
    let halves = [
        Sublayer::pre_norm("attn_norm", &["attn.Wqkv"], "attn.Wo"),
        Sublayer::pre_norm("mlp_norm", &["mlp.Wi"], "mlp.Wo"),
    ];
    let inner = (config.size("intermediate_size")?, config.activation_or("hidden_activation", Activation::Gelu)?);
    let activation = config.activation_or("classifier_activation", Activation::Gelu)?;
    let transform = Transform { dense: "head.dense", activation, norm: Some("head.norm") };
    let pooling = match config.text("classifier_pooling")? {
        None | Some("cls") => Pooling::First,
        Some("mean") => Pooling::Mean,
        Some(other) => return config.refuse(format!("classifier_pooling {other:?}")),
    };
    Ok(Description {
        prefixes: &["model."],
        tokenizer: TokenizerClass::Always("TokenizersBackend"),
        dtype: DType::F16,
        numbering: Numbering::plain(config.size("vocab_size")?, config.size("max_position_embeddings")?),
        hidden: config.size("hidden_size")?,
        norm: NormKind::Layer,
        epsilon: config.number_or("norm_eps", 1e-5)?,
        look_up: LookUp { norm: Some("embeddings.norm"), ..LookUp::of("embeddings.tok_embeddings") },
        layers: Layers {
            scopes: vec![
                Scope { mask: Mask::Full, rotary: Some(global) },
                Scope { mask: Mask::Window { before: reach, after: reach }, rotary: Some(local) },
            ],
            scope_of: config.sliding_layers(|layer| layer % period != 0)?,
            gate: Gate::First,
            ..Layers::new("layers", 0, heads, halves, inner)
        },
        final_norm: Some("final_norm"),
        classifier: Classifier { pooling, transform: Some(transform), output: "classifier" },
        masked_lm: Some(MaskedLm { transform, decoder: "decoder", bias: "decoder" }),
    })
}
