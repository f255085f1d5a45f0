//! Rotary position embeddings (RoPE) and their scaling, as `config.json` states them in transformers 4 and 5.

use serde_json::{Map, Value};

use super::config::Config;
use crate::error::Result;
use crate::nn::Frequencies;

const TRAINED: &str = "original_max_position_embeddings";

impl Config {
    /// The frequencies of a model whose layers all share them. `base` is the family's default `rope_theta`.
    pub fn rotary(&self, head_size: usize, base: f64) -> Result<Frequencies> {
        // transformers takes an empty `rope_scaling` for none.
        let is_unscaled =
            self.json["rope_scaling"].as_object().map_or(self.json["rope_scaling"].is_null(), Map::is_empty);
        let stated = if is_unscaled { "rope_parameters" } else { "rope_scaling" };
        self.frequencies(&self.json[stated], head_size, self.number_or("rope_theta", base)?)
    }

    /// The frequencies of one of a model's `layer_types`. Older files give that type's base under `base_key`, and have
    /// one `rope_scaling`, which applies to it if `is_scaled`.
    pub fn rotary_of(
        &self,
        layer_type: &str,
        head_size: usize,
        (base_key, base): (&str, f64),
        is_scaled: bool,
    ) -> Result<Frequencies> {
        let sources = [Some(&self.json["rope_parameters"][layer_type]), is_scaled.then(|| &self.json["rope_scaling"])];
        let merged: Map<_, _> =
            sources.into_iter().flatten().filter_map(Value::as_object).flatten().map(clone).collect();
        self.frequencies(&merged.into(), head_size, self.number_or(base_key, base)?)
    }

    fn frequencies(&self, parameters: &Value, head_size: usize, base: f64) -> Result<Frequencies> {
        let rope = self.within(parameters);
        let is_flat = parameters.as_object().map_or(parameters.is_null(), |flat| !flat.values().any(Value::is_object));
        if !is_flat {
            return self.refuse(format!("the rotary settings {parameters}"));
        }
        [self, &rope].iter().try_for_each(|config| config.only("partial_rotary_factor", 1))?;
        if !head_size.is_multiple_of(8) {
            return self.refuse(format!("rotary positions on heads of size {head_size} (not a multiple of 8)"));
        }
        let base = rope.number_or("rope_theta", base)?;
        let needed =
            |key: &str| rope.number(key)?.ok_or_else(|| self.fault(format!("its rotary scaling has no {key}")));
        let trained = || {
            let stated = self.size_if_any(TRAINED)?.or(rope.size_if_any(TRAINED)?);
            stated.map_or_else(|| self.size("max_position_embeddings"), Ok)
        };
        let plain = Frequencies::new(head_size, base);
        match rope.text("rope_type")?.or(rope.text("type")?).unwrap_or("default") {
            // Dynamic scaling starts past `max_position_embeddings`, where texts are cut.
            "default" | "dynamic" => Ok(plain),
            "linear" => Ok(plain.linear(needed("factor")?)),
            "llama3" => {
                let turns = [needed("low_freq_factor")?, needed("high_freq_factor")?];
                Ok(plain.llama3(needed("factor")?, trained()?, turns))
            }
            "yarn" => {
                rope.only("truncate", true)?;
                rope.only("mscale_all_dim", 0)?;
                let turns = [rope.number_or("beta_slow", 1.0)?, rope.number_or("beta_fast", 32.0)?];
                let scaled = plain.yarn(needed("factor")?, trained()?, turns);
                Ok(rope.number("attention_factor")?.into_iter().fold(scaled, Frequencies::amplitude))
            }
            // GTE's remote code, for heads of size d: frequency i is (base * factor)^(-2i/d) / factor^(2/d).
            "ntk" => {
                rope.only("mixed_b", Value::Null)?;
                let factor = needed("factor")?;
                Ok(Frequencies::new(head_size, base * factor).linear(factor.powf(2.0 / head_size as f64)))
            }
            other => self.refuse(format!("rotary scaling {other:?}")),
        }
    }
}

fn clone((key, value): (&String, &Value)) -> (String, Value) {
    (key.clone(), value.clone())
}
