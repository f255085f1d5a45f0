//! DistilBERT: BERT under other names, with no token types.

use super::bert;
use crate::embed::model::config::Config;
use crate::embed::model::description::*;
use crate::embed::sequences::Numbering;
use crate::error::Result;
use crate::ops::Activation;

/// DistilBERT's keys, each with BERT's key for the same setting. A file may carry both.
const KEYS: [(&str, &str); 5] = [
    ("n_layers", "num_hidden_layers"),
    ("dim", "hidden_size"),
    ("n_heads", "num_attention_heads"),
    ("hidden_dim", "intermediate_size"),
    ("activation", "hidden_act"),
];

pub fn describe(config: &Config) -> Result<Description> {
    let bert = bert::describe(&config.renamed(&KEYS))?;
    let project = &["attention.q_lin", "attention.k_lin", "attention.v_lin"];
    let transform =
        Transform { dense: "vocab_transform", activation: bert.layers.activation, norm: Some("vocab_layer_norm") };
    Ok(Description {
        prefixes: &["distilbert."],
        numbering: Numbering { types: 1, ..bert.numbering },
        epsilon: 1e-12,
        look_up: LookUp { types: None, ..bert.look_up },
        layers: Layers {
            stack: "transformer.layer",
            attention: Sublayer::post_norm(project, "attention.out_lin", "sa_layer_norm"),
            feed_forward: Sublayer::post_norm(&["ffn.lin1"], "ffn.lin2", "output_layer_norm"),
            ..bert.layers
        },
        classifier: Classifier::of_first("pre_classifier", Activation::Relu, "classifier"),
        masked_lm: Some(MaskedLm { transform, decoder: "vocab_projector", bias: "vocab_projector" }),
        ..bert
    })
}
