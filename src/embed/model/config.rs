//! The values of `config.json`, each checked as it is read.

use std::fmt::Display;

use serde_json::Value;

use crate::embed::sequences::TYPE_SHIFT;
use crate::error::{Error, Result};
use crate::nn::Heads;
use crate::nn::folder::Folder;
use crate::ops::Activation;

pub const FILE: &str = "config.json";
/// Far past any model, and small enough that no product of two sizes overflows.
const MAX_SIZE: u64 = 1 << TYPE_SHIFT;

/// A model's `config.json`. A null counts as missing, unless a method says otherwise.
#[derive(Clone)]
pub struct Config {
    folder: Folder,
    pub json: Value,
}

impl Config {
    pub fn read(folder: &Folder) -> Result<Self> {
        let config = Self { folder: folder.clone(), json: folder.json(FILE)? };
        if config.json["model_type"].is_string() { Ok(config) } else { Err(config.fault("it has no model_type")) }
    }

    /// The same file, seen through one of its objects.
    pub fn within(&self, json: &Value) -> Self {
        Self { folder: self.folder.clone(), json: json.clone() }
    }

    /// A copy in which each pair's first key, if it is there, gives the second its value.
    pub fn renamed(&self, pairs: &[(&str, &str)]) -> Self {
        let mut renamed = self.clone();
        for &(own, usual) in pairs.iter().filter(|(own, _)| !self.json[own].is_null()) {
            renamed.json[usual] = self.json[own].clone();
        }
        renamed
    }

    pub fn fault(&self, why: impl Display) -> Error {
        self.folder.fault(FILE, why)
    }

    pub fn refuse<T>(&self, what: impl Display) -> Result<T> {
        Err(self.folder.unsupported(FILE, what))
    }

    fn get<'a, T>(&'a self, key: &str, kind: &str, read: impl Fn(&'a Value) -> Option<T>) -> Result<Option<T>> {
        let value = Some(&self.json[key]).filter(|value| !value.is_null());
        value.map(|value| read(value).ok_or_else(|| self.fault(format!("{key} is {value}, {kind}")))).transpose()
    }

    /// A whole number that may be zero.
    pub fn count(&self, key: &str) -> Result<Option<usize>> {
        self.get(key, "which is not a whole number, or is out of range", |value| {
            value.as_u64().filter(|&n| n < MAX_SIZE).map(|n| n as usize)
        })
    }

    pub fn size_if_any(&self, key: &str) -> Result<Option<usize>> {
        match self.count(key)? {
            Some(0) => Err(self.fault(format!("{key} is zero"))),
            size => Ok(size),
        }
    }

    pub fn size_or(&self, key: &str, default: usize) -> Result<usize> {
        Ok(self.size_if_any(key)?.unwrap_or(default))
    }

    pub fn size(&self, key: &str) -> Result<usize> {
        self.size_if_any(key)?.ok_or_else(|| self.fault(format!("it has no {key}")))
    }

    /// A size for which null means none, and only a missing key means the default.
    pub fn nullable_size_or(&self, key: &str, default: usize) -> Result<Option<usize>> {
        if self.json.get(key).is_some() { self.size_if_any(key) } else { Ok(Some(default)) }
    }

    pub fn number(&self, key: &str) -> Result<Option<f64>> {
        self.get(key, "not a number of at least zero", |value| value.as_f64().filter(|&number| number >= 0.0))
    }

    pub fn number_or(&self, key: &str, default: f64) -> Result<f64> {
        Ok(self.number(key)?.unwrap_or(default))
    }

    pub fn flag_or(&self, key: &str, default: bool) -> Result<bool> {
        Ok(self.get(key, "not true or false", Value::as_bool)?.unwrap_or(default))
    }

    pub fn text(&self, key: &str) -> Result<Option<&str>> {
        self.get(key, "not a name", Value::as_str)
    }

    /// Refuses a setting unless it is missing or has the one value that is implemented.
    pub fn only(&self, key: &str, implemented: impl Into<Value>) -> Result<()> {
        let (value, implemented) = (&self.json[key], implemented.into());
        let is_same_number = value.is_number() && value.as_f64() == implemented.as_f64();
        if value.is_null() || *value == implemented || is_same_number {
            Ok(())
        } else {
            self.refuse(format!("{key} {value}"))
        }
    }

    pub fn activation_or(&self, key: &str, default: Activation) -> Result<Activation> {
        match self.text(key)? {
            None => Ok(default),
            Some("gelu" | "gelu_python") => Ok(Activation::Gelu),
            Some("gelu_new" | "gelu_fast" | "gelu_accurate" | "gelu_pytorch_tanh" | "gelu_python_tanh") => {
                Ok(Activation::GeluTanh)
            }
            Some("relu") => Ok(Activation::Relu),
            Some("silu" | "swish") => Ok(Activation::Silu),
            Some(other) => self.refuse(format!("activation {other:?}")),
        }
    }

    /// Plain multi-head attention: `head_dim = hidden_size / num_attention_heads`, with a key head for each query head.
    pub fn heads(&self) -> Result<Heads> {
        let (hidden, count) = (self.size("hidden_size")?, self.size("num_attention_heads")?);
        if !hidden.is_multiple_of(count) {
            return Err(self.fault("the heads do not divide hidden_size"));
        }
        Ok(Heads::new(count, hidden / count))
    }

    /// For each layer, 1 if it has a sliding window and else 0: from `layer_types`, or else by the family's rule.
    pub fn sliding_layers(&self, slides: impl Fn(usize) -> bool) -> Result<Vec<u8>> {
        let count = self.size("num_hidden_layers")?;
        let is_whole = |types: &&Vec<Value>| types.len() >= count;
        let Some(types) = self.get("layer_types", "not a list of all layers", |it| it.as_array().filter(is_whole))?
        else {
            return Ok((0..count).map(|layer| slides(layer).into()).collect());
        };
        let scope = |kind: &Value| match kind.as_str() {
            Some("full_attention") => Ok(0),
            Some("sliding_attention") => Ok(1),
            _ => self.refuse(format!("layer type {kind}")),
        };
        types[..count].iter().map(scope).collect()
    }

    /// Whether the transformers class that saved the model, the first of `architectures`, has a name with this ending.
    pub fn was_saved_as(&self, ending: &str) -> bool {
        self.json["architectures"][0].as_str().is_some_and(|name| name.ends_with(ending))
    }
}
