//! sentence-transformers' modules: `modules.json`, and each one's own settings.

use serde::Deserialize;
use serde_json::{Map, Value};

use super::{Head, Stage};
use crate::error::Result;
use crate::nn::Pooling;
use crate::nn::folder::Folder;
use crate::ops::Activation;

pub const FILE: &str = "modules.json";
const CONFIG: &str = "config.json";

/// Each mode, with its name and its older flag, in the order in which several flags are joined.
const POOLINGS: [(Pooling, &str, &str); 6] = [
    (Pooling::First, "cls", "pooling_mode_cls_token"),
    (Pooling::Max, "max", "pooling_mode_max_tokens"),
    (Pooling::Mean, "mean", "pooling_mode_mean_tokens"),
    (Pooling::MeanSqrtLen, "mean_sqrt_len_tokens", "pooling_mode_mean_sqrt_len_tokens"),
    (Pooling::WeightedMean, "weightedmean", "pooling_mode_weightedmean_tokens"),
    (Pooling::Last, "lasttoken", "pooling_mode_lasttoken"),
];

#[derive(Deserialize)]
pub struct Module {
    path: String,
    #[serde(rename = "type")]
    class: String,
}

#[derive(Default, Deserialize)]
struct StageConfig {
    out_features: Option<usize>,
    activation_function: Option<String>,
    use_residual: Option<bool>,
    module_input_name: Option<String>,
    module_output_name: Option<String>,
}

/// The encoder's folder, and the modules after it.
pub fn read(root: &Folder) -> Result<(Folder, Vec<Module>)> {
    let mut modules = root.json_or_default::<Vec<Module>>(FILE)?.into_iter();
    match modules.next() {
        None => Ok((root.clone(), Vec::new())),
        Some(first) if matches!(first.kind(), Some("Transformer" | "MLMTransformer")) => {
            Ok((root.within(&first.path)?, modules.collect()))
        }
        Some(first) => Err(first.refusal(root)),
    }
}

/// The folders that hold a model's files, with the encoder's last.
#[cfg(feature = "hub")]
pub fn folders(root: &Folder) -> Result<Vec<String>> {
    Ok(root.json_or_default::<Vec<Module>>(FILE)?.into_iter().rev().map(|module| module.path).collect())
}

impl Module {
    /// The class's name without its Python module, since sentence-transformers has moved classes between versions.
    fn kind(&self) -> Option<&str> {
        self.class.strip_prefix("sentence_transformers.")?.rsplit('.').next()
    }

    pub fn refusal(&self, root: &Folder) -> crate::Error {
        root.unsupported(FILE, format!("module {:?} at this place", self.class))
    }

    /// Its folder, if it is of that kind.
    fn expect(&self, root: &Folder, kind: &str) -> Result<Folder> {
        if self.kind() == Some(kind) { root.within(&self.path) } else { Err(self.refusal(root)) }
    }

    /// What it does to a text's vector, if anything.
    pub fn stage(&self, root: &Folder) -> Result<Option<Stage>> {
        let folder = root.within(&self.path)?;
        Ok(Some(match self.kind() {
            Some("Normalize") => check_stage(&folder, folder.json_or_default(CONFIG)?).map(|_| Stage::Normalize)?,
            Some("Dense") => {
                let config = check_stage(&folder, folder.json(CONFIG)?)?;
                let activation = activation(&folder, CONFIG, config.activation_function.as_deref().unwrap_or("Tanh"))?;
                Stage::Dense { folder: Some(folder), name: "linear", outputs: config.out_features, activation }
            }
            Some("LayerNorm") => {
                check_stage(&folder, folder.json_or_default(CONFIG)?)?;
                Stage::LayerNorm { folder: Some(folder), name: "norm" }
            }
            // It acts only in training.
            Some("Dropout") => return Ok(None),
            _ => return Err(self.refusal(root)),
        }))
    }

    /// The ids whose logits a `LogitScore` subtracts.
    pub fn answer_ids(&self, root: &Folder) -> Result<[u32; 2]> {
        #[derive(Deserialize)]
        struct Answers {
            true_token_id: u32,
            false_token_id: Option<u32>,
        }
        let folder = self.expect(root, "LogitScore")?;
        let Answers { true_token_id, false_token_id } = folder.json(CONFIG)?;
        Ok([true_token_id, false_token_id.ok_or_else(|| folder.unsupported(CONFIG, "a score with no false_token_id"))?])
    }

    /// The pooling of a `SpladePooling`, and whether it saturates twice.
    pub fn splade_pooling(&self, root: &Folder) -> Result<(Pooling, bool)> {
        let folder = self.expect(root, "SpladePooling")?;
        let config: Value = folder.json_or_default(CONFIG)?;
        let is_second = |key: &str, [usual, second]: [&str; 2]| match &config[key] {
            value if value.is_null() || value == usual || value == second => Ok(value == second),
            other => Err(folder.unsupported(CONFIG, format!("{key} {other}"))),
        };
        let pooling = if is_second("pooling_strategy", ["max", "sum"])? { Pooling::Sum } else { Pooling::Max };
        Ok((pooling, is_second("activation_function", ["relu", "log1p_relu"])?))
    }

    /// A head that does no more than this `Pooling`.
    pub fn pooling(&self, root: &Folder) -> Result<Head> {
        let folder = self.expect(root, "Pooling")?;
        let config: Map<String, Value> = folder.json(CONFIG)?;
        let named = |name: &Value| {
            let known = POOLINGS.iter().find(|(_, known, _)| name == known).map(|(mode, ..)| *mode);
            known.ok_or_else(|| folder.unsupported(CONFIG, format!("pooling mode {name}")))
        };
        let is_set = |flag: &str| config.get(flag).and_then(Value::as_bool);
        let mut poolings: Vec<_> = match config.get("pooling_mode") {
            Some(Value::Array(names)) => names.iter().map(named).collect::<Result<_>>()?,
            None | Some(Value::Null) => {
                POOLINGS.iter().filter(|known| is_set(known.2) == Some(true)).map(|known| known.0).collect()
            }
            Some(name) => vec![named(name)?],
        };
        if poolings.is_empty() {
            poolings.push(Pooling::Mean);
        }
        Ok(Head { poolings, skips_prompt: is_set("include_prompt") == Some(false), ..Head::default() })
    }
}

fn check_stage(folder: &Folder, config: StageConfig) -> Result<StageConfig> {
    let ends = [&config.module_input_name, &config.module_output_name];
    if let Some(other) = ends.into_iter().flatten().find(|&name| name != "sentence_embedding") {
        return Err(folder.unsupported(CONFIG, format!("a module on {other:?}")));
    }
    if config.use_residual == Some(true) { Err(folder.unsupported(CONFIG, "use_residual")) } else { Ok(config) }
}

/// The activation that a PyTorch class names, such as `torch.nn.modules.activation.Tanh`.
pub fn activation(folder: &Folder, file: &str, class: &str) -> Result<Option<Activation>> {
    match class.rsplit('.').next() {
        Some("Identity") => Ok(None),
        Some("Tanh") => Ok(Some(Activation::Tanh)),
        Some("Sigmoid") => Ok(Some(Activation::Sigmoid)),
        Some("ReLU") => Ok(Some(Activation::Relu)),
        Some("GELU") => Ok(Some(Activation::Gelu)),
        Some("SiLU") => Ok(Some(Activation::Silu)),
        _ => Err(folder.unsupported(file, format!("activation {class:?}"))),
    }
}
