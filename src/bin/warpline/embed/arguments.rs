//! The options of `warpline embed`.

use std::path::PathBuf;

use clap::{Args, ValueEnum};
use warpline::DType;
use warpline::embed::{DEFAULT_MODEL, Input, Options};

use super::{inputs, shards};
use crate::files::{self, Files, Output};
use crate::model_folder::MODEL_FILES;
use crate::table::Format;

#[derive(Args)]
pub struct Arguments {
    /// A file of lines, JSON Lines, CSV or Parquet; a folder of such shards; or - for standard input
    pub texts: PathBuf,
    /// How the input holds its texts [default: by its suffix, but for CSV only with --column or a Parquet output]
    #[arg(long, value_enum, value_name = "FORMAT")]
    pub input_format: Option<Format>,
    /// The column or the field that holds the texts [default: text]
    #[arg(long, value_name = "NAME")]
    pub column: Option<String>,
    /// OUT.npy, with a float32 row for each text; OUT.parquet, which also keeps the input's columns; a folder, for a
    /// folder of shards; or - for .npy on standard output
    #[arg(short, long, value_name = "OUT")]
    pub output: PathBuf,
    /// The column of vectors in Parquet
    #[arg(long, value_name = "NAME", default_value = "embedding")]
    pub output_column: String,
    /// A model's folder, or its id on the Hugging Face hub
    #[arg(long, value_name = "ID_OR_FOLDER", default_value = DEFAULT_MODEL)]
    pub model: PathBuf,
    /// The branch, tag or commit of a model on the hub
    #[arg(long, default_value = "main")]
    pub revision: String,
    /// The type in which the model runs [default: bf16 for Llama, Mistral, Qwen and Gemma, else f16]
    #[arg(long, value_enum)]
    dtype: Option<Precision>,
    /// Put this before each text, in place of the model's default prompt
    #[arg(long, value_name = "TEXT")]
    pub prompt: Option<String>,
    /// Put one of the model's own prompts before each text
    #[arg(long, value_name = "NAME", conflicts_with = "prompt")]
    pub prompt_name: Option<String>,
    /// Refuse a text that is longer than the model reads, in place of cutting it
    #[arg(long)]
    pub no_truncate: bool,
    /// Split each text into chunks of at most this many tokens, and write a row of Parquet for each chunk
    #[arg(long, value_name = "N")]
    pub chunk_tokens: Option<usize>,
    /// The tokens that a chunk shares with the one before
    #[arg(long, value_name = "N", default_value_t = 0, requires = "chunk_tokens")]
    pub chunk_overlap: usize,
}

#[derive(Clone, Copy, ValueEnum)]
enum Precision {
    F16,
    Bf16,
    F32,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Destination {
    Npy,
    Parquet,
    /// A folder, with a file of Parquet for each input.
    Shards,
}

impl Arguments {
    pub fn destination(&self) -> Destination {
        let is_parquet = Format::of_name(&self.output) == Some(Format::Parquet);
        let is_folder = self.output.is_dir() || self.output.to_string_lossy().ends_with(std::path::is_separator);
        let is_file = is_parquet || files::suffix(&self.output) == "npy" || files::is_standard(&self.output);
        match self.texts.is_dir() && (is_folder || !is_file) {
            true => Destination::Shards,
            false if is_parquet => Destination::Parquet,
            false => Destination::Npy,
        }
    }

    pub fn files(&self) -> Files {
        let mut inputs = Vec::from_iter(MODEL_FILES.iter().map(|name| self.model.join(name)));
        // A folder that cannot be listed is reported when it is read.
        let tables = inputs::find(self, &mut Vec::new()).unwrap_or_default();
        let outputs = match self.destination() {
            Destination::Npy => vec![Output::new("-o", &self.output, Some("npy"))],
            Destination::Parquet => vec![Output::new("-o", &self.output, Some("parquet"))],
            Destination::Shards => {
                // A job reads its finished shards too.
                inputs.extend(tables.iter().flat_map(|table| shards::output_of(self, table)));
                Vec::new()
            }
        };
        inputs.extend(tables);
        Files { inputs, outputs }
    }

    pub fn options(&self) -> Options {
        let dtype = self.dtype.map(|precision| match precision {
            Precision::F16 => DType::F16,
            Precision::Bf16 => DType::BF16,
            Precision::F32 => DType::F32,
        });
        // The pipeline bounds its own calls in flight, which are more with more GPUs.
        dtype.into_iter().fold(Options::new().queue_bytes(usize::MAX / 4), Options::dtype)
    }

    pub fn input(&self, texts: impl IntoIterator<Item = impl Into<String>>) -> Input {
        let input = Input::texts(texts).truncate(!self.no_truncate);
        self.prompt_name.iter().fold(self.prompt.iter().fold(input, Input::prompt), Input::prompt_name)
    }
}
