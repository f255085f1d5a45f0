//! Text embedding, against the host's `f64` on random weights, and sentence-transformers on whole folders.

mod cli;
mod folders;
mod http;
mod hub;
mod network;
#[path = "../../../src/bin/warpline/random_model.rs"]
pub mod random_model;
mod real;
mod retrieval;
mod serve;
mod sharing;
mod tables;
mod tiny;

use std::fs;
use std::path::{Path, PathBuf};

use fastrand::Rng;
use serde_json::{Value, json};
use tempfile::TempDir;
use warpline::embed::{Download, Embedder, Input, Options};

use crate::support::{Case, Outcome, Target};
use random_model::{RandomModel, Shape, relative_error};

pub const CHILDREN: &[(&str, fn())] = &[
    ("download", hub::download),
    ("exit while embedding", sharing::exit_while_embedding),
    ("embed while compiling", sharing::embed_while_compiling),
    ("embed many dots", sharing::embed_many_dots),
];

/// Those that differ by tier.
pub fn kernel_cases() -> Vec<Case> {
    network::cases()
}

pub fn cases() -> Vec<Case> {
    let commands = [cli::cases(), tables::cases(), http::cases(), serve::cases()].concat();
    [real::cases(), tiny::cases(), retrieval::cases(), sharing::cases(), commands].concat()
}

pub fn host_cases() -> Vec<Case> {
    [folders::cases(), hub::cases(), serve::host_cases()].concat()
}

const SMALL: Shape = Shape { words: 300, layers: 2, hidden: 64, heads: 2, intermediate: 96, is_mpnet: false };
/// Of a vector's length, in `f16`: a cosine of 0.99999.
const CLOSE: f64 = 0.0045;

/// A random model, and its folder.
struct Saved {
    model: RandomModel,
    folder: TempDir,
}

impl Saved {
    fn new(shape: Shape) -> Outcome<Self> {
        let (model, folder) = (RandomModel::new(shape, &mut Rng::with_seed(120)), tempfile::tempdir()?);
        model.save(folder.path())?;
        Ok(Self { model, folder })
    }

    /// Changes each value of the tensors whose names end in `ending`, given its index.
    fn change(&mut self, ending: &str, mut change: impl FnMut(usize, f32) -> f32) -> Outcome {
        for (_, (_, values)) in self.model.tensors.iter_mut().filter(|(name, _)| name.ends_with(ending)) {
            values.iter_mut().enumerate().for_each(|(i, x)| *x = warpline::f16::from_f32(change(i, x.to_f32())));
        }
        Ok(self.model.save(self.folder.path())?)
    }

    /// Merges an object's keys into a JSON file, or replaces the file with any other value.
    fn edit(&self, name: &str, changes: Value) -> Outcome {
        let path = self.path().join(name);
        let mut contents = fs::read(&path).map_or(json!({}), |bytes| serde_json::from_slice(&bytes).unwrap());
        match changes {
            Value::Object(changes) => contents.as_object_mut().unwrap().extend(changes),
            whole => contents = whole,
        }
        fs::create_dir_all(path.parent().unwrap())?;
        Ok(fs::write(path, contents.to_string())?)
    }

    fn path(&self) -> &Path {
        self.folder.path()
    }

    fn load(&self, target: &Target, options: Options) -> Outcome<Embedder> {
        Ok(Embedder::load(target.open()?, self.path(), options)?)
    }

    #[track_caller]
    fn assert_embeds(&self, values: &[f32], sequences: &[Vec<u32>], tolerance: f64) {
        assert!(!values.is_empty() && values.len().is_multiple_of(sequences.len()), "{} values", values.len());
        for (i, (got, ids)) in values.chunks(values.len() / sequences.len()).zip(sequences).enumerate() {
            let error = relative_error(got, &self.model.embed(ids));
            assert!(error < tolerance, "text {i}, of {} tokens, is off by {error}", ids.len());
        }
    }
}

/// A `modules.json` of these kinds and paths.
fn modules(kinds: &[(&str, &str)]) -> Value {
    kinds
        .iter()
        .map(|(kind, path)| json!({"type": format!("sentence_transformers.models.{kind}"), "path": path}))
        .collect()
}

/// Whole sequences of these lengths, each at least two.
fn sequences(rng: &mut Rng, lens: impl IntoIterator<Item = usize>) -> Vec<Vec<u32>> {
    let mut sequence =
        |len: usize| [vec![2], (2..len).map(|_| rng.u32(4..SMALL.words as u32)).collect(), vec![3]].concat();
    lens.into_iter().map(&mut sequence).collect()
}

/// What a random model's tokenizer reads as this sequence.
fn text_of(ids: &[u32]) -> String {
    ids[1..ids.len() - 1].iter().map(u32::to_string).collect::<Vec<_>>().join(" ")
}

fn texts_of(sequences: &[Vec<u32>]) -> Input {
    Input::texts(sequences.iter().map(|ids| text_of(ids)))
}

fn downloaded(id: &str) -> Outcome<PathBuf> {
    Ok(Download::new(id).fetch()?)
}
