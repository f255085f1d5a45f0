//! What a file of Parquet records of how its vectors were made.

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use sha2::{Digest, Sha256};
use walkdir::WalkDir;
use warpline::embed::Embedder;

use super::Arguments;
use crate::model_folder::MODEL_FILES;
use crate::table::{self, DEFAULT_COLUMN, Format};

/// Its name among the file's keys and values.
pub const KEY: &str = "warpline";
const VERSION: u32 = 1;

#[derive(Clone, Serialize, Deserialize)]
pub struct Provenance {
    version: u32,
    model: String,
    /// The commit of a model from the hub, or a digest of a folder's files.
    revision: String,
    dtype: String,
    pub dimension: usize,
    /// `None` is the model's default.
    prompt: Option<String>,
    column: String,
    output_column: String,
    chunk_tokens: Option<usize>,
    chunk_overlap: usize,
    pub source: Option<Source>,
}

/// A shard's input, and how it was read.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Source {
    bytes: u64,
    crc32: u32,
    /// `None` is the format that the suffix tells.
    input_format: Option<Format>,
    #[serde(default)]
    no_truncate: bool,
}

impl Provenance {
    pub fn of(arguments: &Arguments, folder: &Path, embedder: &Embedder) -> Result<Self> {
        let named = arguments.prompt_name.as_ref().map(|name| embedder.tokenizer().prompt(name)).transpose()?;
        let revision = match folder.file_name().filter(|_| folder != arguments.model) {
            Some(commit) => commit.to_string_lossy().into(),
            None => digest(folder).with_context(|| format!("cannot read {}", folder.display()))?,
        };
        Ok(Self {
            version: VERSION,
            model: arguments.model.to_string_lossy().into(),
            revision,
            dtype: embedder.dtype().to_string(),
            dimension: embedder.dimension(),
            prompt: named.or(arguments.prompt.as_deref()).map(Into::into),
            column: arguments.column.as_deref().unwrap_or(DEFAULT_COLUMN).into(),
            output_column: arguments.output_column.clone(),
            chunk_tokens: arguments.chunk_tokens,
            chunk_overlap: arguments.chunk_overlap,
            source: None,
        })
    }

    pub fn read(path: &Path) -> Result<Self> {
        let reader = table::parquet::open(File::open(path)?)?;
        let record = reader.schema().metadata().get(KEY).context("it records no model")?;
        let record: Value = serde_json::from_str(record).context("its record of the model is damaged")?;
        ensure!(record["version"] == VERSION, "another version of Warpline wrote it");
        serde_json::from_value(record).context("its record of the model is damaged")
    }

    /// Whether the file is an output of this command. One that cannot be read is reported later.
    pub fn is_in(path: &Path) -> bool {
        let reader = || table::parquet::open(File::open(path)?);
        Format::of_name(path) == Some(Format::Parquet)
            && reader().is_ok_and(|reader| reader.schema().metadata().contains_key(KEY))
    }

    pub fn to_json(&self, source: Option<Source>) -> Result<String> {
        Ok(serde_json::to_string(&Self { source, ..self.clone() })?)
    }

    /// Why vectors that were made in this way cannot stand beside `ours`. A model may have another name or place.
    pub fn difference(&self, ours: &Self) -> Result<Option<String>> {
        if self.revision != ours.revision {
            let [theirs, ours] = [self, ours].map(|it| format!("{} at revision {}", it.model, it.revision));
            return Ok(Some(format!("{theirs}, not {ours}")));
        }
        let settings = |it: &Self| serde_json::to_value(Self { model: String::new(), source: None, ..it.clone() });
        let (theirs, ours) = (settings(self)?, settings(ours)?);
        let other = theirs.as_object().into_iter().flatten().find(|(name, value)| ours[name] != **value);
        Ok(other.map(|(name, value)| format!("{name} {value}, not {}", ours[name])))
    }
}

impl Source {
    pub fn of(path: &Path, arguments: &Arguments) -> io::Result<Self> {
        let (mut checksum, mut bytes) = (crc32fast::Hasher::new(), 0);
        let mut file = BufReader::with_capacity(1 << 20, File::open(path)?);
        while let len @ 1.. = file.fill_buf()?.len() {
            checksum.update(file.buffer());
            file.consume(len);
            bytes += len as u64;
        }
        let input_format = arguments.input_format.filter(|&format| Some(format) != Format::of_name(path));
        Ok(Self { bytes, crc32: checksum.finalize(), input_format, no_truncate: arguments.no_truncate })
    }

    /// Why the output that was made from `earlier` does not serve. One in which no text was cut serves either way.
    pub fn change_since(self, earlier: Option<Self>) -> Option<&'static str> {
        match earlier.filter(|earlier| (earlier.bytes, earlier.crc32) == (self.bytes, self.crc32)) {
            None => Some("it has changed"),
            Some(earlier) if earlier.input_format != self.input_format => Some("it was read in another --input-format"),
            Some(earlier) if self.no_truncate && !earlier.no_truncate => Some("it was read without --no-truncate"),
            Some(_) => None,
        }
    }
}

/// Of the weights and the settings, in the folder and in its modules' folders.
fn digest(folder: &Path) -> Result<String> {
    let mut digest = Sha256::new();
    let walk = WalkDir::new(folder).min_depth(1).max_depth(2).sort_by_file_name().into_iter();
    for entry in walk.filter_entry(|entry| !super::inputs::is_hidden(entry)) {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy();
        if name.ends_with(".safetensors") || MODEL_FILES.contains(&&*name) {
            digest.update(name.as_bytes());
            io::copy(&mut BufReader::with_capacity(1 << 20, File::open(entry.path())?), &mut digest)?;
        }
    }
    Ok(format!("sha256:{:x}", digest.finalize()))
}
