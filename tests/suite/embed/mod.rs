//! Text embedding, against the host's `f64` on random weights and sentence-transformers on real ones.

mod cli;
mod folders;
mod http;
mod hub;
mod network;
#[path = "../../../src/bin/warpline/random_model.rs"]
mod random_model;
mod real;
mod sharing;

use std::path::{Path, PathBuf};

use fastrand::Rng;
use tempfile::TempDir;
use warpline::embed::{Download, Embedder, Input, Options};

use crate::support::{Case, Outcome, Stop, Target};
use random_model::{RandomModel, Shape, relative_error};

pub const CHILDREN: &[(&str, fn())] =
    &[("download", hub::download), ("exit while embedding", sharing::exit_while_embedding)];

/// Those that differ by tier.
pub fn kernel_cases() -> Vec<Case> {
    network::cases()
}

pub fn cases() -> Vec<Case> {
    [real::cases(), sharing::cases(), cli::cases(), http::cases()].concat()
}

pub fn host_cases() -> Vec<Case> {
    [folders::cases(), hub::cases()].concat()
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

    fn path(&self) -> &Path {
        self.folder.path()
    }

    fn load(&self, target: &Target, options: Options) -> Outcome<Embedder> {
        Ok(Embedder::load(target.open()?, self.path(), options)?)
    }

    #[track_caller]
    fn assert_embeds(&self, values: &[f32], sequences: &[Vec<u32>], tolerance: f64) {
        for (i, (got, ids)) in values.chunks(values.len() / sequences.len()).zip(sequences).enumerate() {
            let error = relative_error(got, &self.model.embed(ids));
            assert!(error < tolerance, "text {i}, of {} tokens, is off by {error}", ids.len());
        }
    }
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
    let is_required = std::env::var("WARPLINE_REQUIRE").is_ok_and(|list| list.contains("models"));
    Download::new(id).fetch().map_err(|error| if is_required { error.into() } else { Stop::Skip(error.to_string()) })
}
