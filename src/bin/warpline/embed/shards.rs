//! A folder of outputs, one for each input, that a job can go on filling after it was killed.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use rayon::prelude::*;
use walkdir::WalkDir;

use super::provenance::{Provenance, Source};
use super::{Arguments, Job, inputs};
use crate::files;
use crate::output::TEMPORARY_PREFIX;
use crate::table::{Format, Request, Table};

pub const LOCK: &str = ".warpline.lock";

pub struct Shards {
    /// Each output, and its input.
    planned: BTreeMap<PathBuf, PathBuf>,
    /// Every file of Parquet that the folder holds.
    finished: BTreeMap<PathBuf, Provenance>,
    /// Keeps out a second job, which could bring another model.
    _lock: File,
}

impl Shards {
    pub fn open(arguments: &Arguments, inputs: &[PathBuf]) -> Result<Self> {
        let folder = &arguments.output;
        Self::lock(arguments, inputs).with_context(|| format!("cannot write shards in {}", folder.display()))
    }

    fn lock(arguments: &Arguments, inputs: &[PathBuf]) -> Result<Self> {
        let (folder, mut planned) = (&arguments.output, BTreeMap::new());
        for input in inputs {
            if let Some(other) = planned.insert(output_of(arguments, input)?, input.clone()) {
                bail!("{} and {} would have the same output", other.display(), input.display());
            }
        }
        ensure!(!folder.is_file(), "it is a file");
        fs::create_dir_all(folder)?;
        ensure!(!same_file::is_same_file(folder, &arguments.texts)?, "it is also the input");
        let lock = File::create(folder.join(LOCK))?;
        // Some network file systems have no locks, and the job still runs there.
        ensure!(
            !matches!(fs4::FileExt::try_lock(&lock), Err(fs4::TryLockError::WouldBlock)),
            "another job is writing there"
        );

        let mut finished = BTreeMap::new();
        // A write follows a link, which may lead among the inputs.
        let walk = WalkDir::new(folder).min_depth(1).follow_links(true).into_iter();
        for entry in walk.filter_entry(|entry| !entry.file_type().is_dir() || !inputs::is_hidden(entry)) {
            let entry = entry?;
            let path = entry.path();
            if entry.file_name().to_string_lossy().starts_with(TEMPORARY_PREFIX) {
                fs::remove_file(path)?;
            } else if path.is_file() && !inputs::is_hidden(&entry) && Format::of_name(path) == Some(Format::Parquet) {
                let advice = || format!("{} is not a finished shard; move it, or give another -o", path.display());
                finished.insert(path.into(), Provenance::read(path).with_context(advice)?);
            }
        }
        Ok(Self { planned, finished, _lock: lock })
    }

    /// The shards that have no output, or whose input has changed since, or is now read in another way.
    pub fn unfinished(
        &self,
        arguments: &Arguments,
        request: Request<'_>,
        doubts: &mut Vec<String>,
    ) -> Result<Vec<Job>> {
        let job = |(output, input): (&PathBuf, &PathBuf)| {
            let source = Source::of(input, arguments).with_context(|| format!("cannot read {}", input.display()))?;
            let change = match self.finished.get(output).map(|earlier| source.change_since(earlier.source)) {
                Some(None) => return Ok(None),
                change => change.flatten(),
            };
            let mut table = Table::open(input, request)?;
            table.doubts.extend(change.map(|change| format!("{change}, and is embedded again")));
            fs::create_dir_all(output.parent().unwrap_or(Path::new(".")))?;
            Ok(Some(Job { tables: vec![table], output: output.clone(), source: Some(source) }))
        };
        if let Some(stray) = self.finished.keys().find(|output| !self.planned.contains_key(*output)) {
            doubts.push(format!("some outputs have no input here, such as {}; they are kept", stray.display()));
        }
        // The first fault by name is reported, whichever thread meets one first.
        let jobs: Vec<Result<_>> = self.planned.par_iter().map(job).collect();
        jobs.into_iter().filter_map(Result::transpose).collect()
    }

    pub fn check_alike(&self, ours: &Provenance) -> Result<()> {
        for (path, theirs) in &self.finished {
            if let Some(difference) = theirs.difference(ours)? {
                bail!(
                    "{} was made with {difference}; vectors must not be mixed, so give the same, or another -o",
                    path.display()
                );
            }
        }
        Ok(())
    }
}

/// A suffix that names no format stays, since it may be all that tells `part.0` from `part.1`.
pub fn output_of(arguments: &Arguments, input: &Path) -> Result<PathBuf> {
    let mut output = arguments.output.join(input.strip_prefix(&arguments.texts)?);
    if Format::of_name(input).is_some() || files::suffix(input) == "json" {
        output.set_extension("");
    }
    output.as_mut_os_string().push(".parquet");
    Ok(output)
}
