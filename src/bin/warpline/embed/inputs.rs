//! Which files of a folder are its shards.

use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use same_file::is_same_file;
use walkdir::{DirEntry, WalkDir};

use super::Arguments;
use super::arguments::Destination;
use super::provenance::Provenance;
use super::shards::LOCK;
use crate::table::{COMPRESSED, Format, uncompressed_name};

/// A file alone, or a folder's shards in the order of their names.
pub fn find(arguments: &Arguments, doubts: &mut Vec<String>) -> Result<Vec<PathBuf>> {
    let folder = &arguments.texts;
    if !folder.is_dir() {
        return Ok(vec![folder.clone()]);
    }
    let is_output = |entry: &DirEntry| {
        arguments.destination() == Destination::Shards
            && entry.file_type().is_dir()
            && is_same_file(entry.path(), &arguments.output).unwrap_or(false)
    };
    let walk = WalkDir::new(folder).min_depth(1).follow_links(true).sort_by_file_name().into_iter();
    let entries = walk.filter_entry(|entry| !is_hidden(entry) && !is_output(entry)).collect::<Result<Vec<_>, _>>();
    let entries = entries.with_context(|| format!("cannot read {}", folder.display()))?;
    // A refused job leaves its lock too, so the lock alone does not show that a file is an output.
    let is_earlier_output = |entry: &DirEntry| {
        let mut subfolders = entry.path().ancestors().take(entry.depth()).skip(1);
        subfolders.any(|subfolder| subfolder.join(LOCK).exists()) && Provenance::is_in(entry.path())
    };
    let files = entries.into_iter().filter(|entry| entry.file_type().is_file() && !is_earlier_output(entry));
    let files = Vec::from_iter(files.map(DirEntry::into_path));

    // A data set often has a README.txt, so plain text counts only where there is no table.
    let has = |format| files.iter().any(|path| Format::of_name(path) == Some(format));
    let formats = match arguments.input_format {
        Some(Format::UnquotedCsv) if has(Format::Csv) => vec![Some(Format::Csv)],
        Some(format) if has(format) => vec![Some(format)],
        Some(_) => return nonempty(files, arguments),
        None if [Format::Parquet, Format::Csv, Format::Jsonl].into_iter().any(has) => {
            vec![Some(Format::Parquet), Some(Format::Csv), Some(Format::Jsonl)]
        }
        None => vec![Some(Format::Text)],
    };
    let (shards, others): (Vec<_>, Vec<_>) =
        files.into_iter().partition(|path| formats.contains(&Format::of_name(path)));
    for other in &others {
        let is_shard = |name: PathBuf| shards.is_empty() || formats.contains(&Format::of_name(&name)) && !name.exists();
        ensure!(!uncompressed_name(other).is_some_and(is_shard), "cannot read {}: {COMPRESSED}", other.display());
    }
    if let Some(other) = others.first() {
        doubts.push(format!("{} files are left out for their suffix, such as {}", others.len(), other.display()));
    }
    nonempty(shards, arguments)
}

/// Spark and Arrow keep their own files under such names.
pub fn is_hidden(entry: &DirEntry) -> bool {
    entry.file_name().to_string_lossy().starts_with(['.', '_'])
}

fn nonempty(shards: Vec<PathBuf>, arguments: &Arguments) -> Result<Vec<PathBuf>> {
    let folder = arguments.texts.display();
    ensure!(!shards.is_empty(), "{folder} has no .parquet, .csv, .tsv, .jsonl or .txt file; see --input-format");
    Ok(shards)
}

/// An output beside its inputs would give their rows twice. Outputs alone may be embedded again, by another model.
pub fn check_unmixed(shards: &[PathBuf]) -> Result<()> {
    // A file alone may be a pipe, which can be read only once.
    if shards.len() > 1
        && let (outputs, others) = shards.iter().partition::<Vec<_>, _>(|path| Provenance::is_in(path))
        && let Some((output, other)) = outputs.first().zip(others.first())
    {
        bail!("{} is an earlier output, among inputs such as {}; move it away", output.display(), other.display());
    }
    Ok(())
}
