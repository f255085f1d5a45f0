//! MPNet: RoBERTa with a relative position bias in attention, and no token types.

use super::roberta;
use crate::embed::model::config::Config;
use crate::embed::model::description::*;
use crate::embed::sequences::Numbering;
use crate::error::Result;

pub fn describe(config: &Config) -> Result<Description> {
    let roberta = roberta::with_padding(config, 1)?;
    let project = &["attention.attn.q", "attention.attn.k", "attention.attn.v"];
    Ok(Description {
        prefixes: &["mpnet."],
        tokenizer: TokenizerClass::Usually("MPNetTokenizer"),
        numbering: Numbering { types: 1, ..roberta.numbering },
        look_up: LookUp { types: None, ..roberta.look_up },
        layers: Layers {
            attention: Sublayer::post_norm(project, "attention.attn.o", "attention.LayerNorm"),
            distance_bias: Some("encoder.relative_attention_bias"),
            ..roberta.layers
        },
        ..roberta
    })
}
