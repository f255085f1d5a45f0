//! A folder of compiled kernels in `$OUT_DIR`, filled from a cache where that matches.
//!
//! A kernel's own folder is named by a hash of all that goes into it, so a stale entry is never found.

use std::path::{Path, PathBuf};
use std::{env, fs};

use sha2::{Digest, Sha256};

use super::source::Source;
use super::{Result, at, watch, write};

const REBUILD: &str = "WARPLINE_REBUILD_PTX";

pub struct Outputs {
    folder: PathBuf,
    cache: Option<PathBuf>,
    rebuild: bool,
    entries: Vec<PathBuf>,
}

impl Outputs {
    pub fn new(folder: PathBuf, cache: Option<&Path>) -> Self {
        println!("cargo:rerun-if-env-changed={REBUILD}");
        cache.filter(|cache| cache.exists()).inspect(|cache| watch(cache));
        let rebuild = env::var_os(REBUILD).is_some_and(|value| value == "1");
        Self { folder, cache: cache.map(Path::to_owned), rebuild, entries: Vec::new() }
    }

    /// The name of a kernel's folder.
    pub fn entry(&mut self, name: &str, flags: &[&str], source: &Source, settings: &[String]) -> PathBuf {
        let mut hash = Sha256::new_with_prefix(flags.join(" "));
        source.files.iter().map(|(_, text)| text).chain(settings).for_each(|text| hash.update(text));
        let entry = PathBuf::from(format!("{name}-{:.16}", format!("{:x}", hash.finalize())));
        self.entries.push(self.folder.join(&entry));
        entry
    }

    /// Where a file of an entry goes, and whether it is yet to be compiled.
    pub fn place(&self, file: &Path) -> Result<(PathBuf, bool)> {
        let output = self.folder.join(file);
        let cached = self.cache.as_ref().map(|cache| cache.join(file));
        if let Some(cached) = cached.filter(|cached| cached.exists() && !self.rebuild) {
            write(&output, fs::read(&cached).map_err(at(&cached))?)?;
        }
        let is_missing = self.rebuild || !output.exists();
        Ok((output, is_missing))
    }

    /// Removes what earlier builds left behind.
    pub fn prune(&self) -> Result<()> {
        let paths = fs::read_dir(&self.folder).into_iter().flatten().flatten().map(|entry| entry.path());
        paths
            .filter(|path| !self.entries.contains(path))
            .try_for_each(|path| fs::remove_dir_all(&path).map_err(at(&path)))
    }

    /// The error for a compiler that is needed and cannot be run.
    pub fn needs(&self, source: &Path, compiler: &str, error: &str) -> String {
        let why = if self.rebuild { format!("{REBUILD} is set") } else { "nothing in the cache matches it".into() };
        let (source, variable) = (source.display(), compiler.to_uppercase());
        format!("{source} needs {compiler}, because {why}. Put {compiler} on PATH or name it in {variable} ({error})")
    }
}

/// Renamed into place, so that an interrupted build leaves no half file to be trusted later.
pub fn publish(output: &Path, contents: &[u8]) -> Result<()> {
    let partial = output.with_extension("partial");
    write(&partial, contents)?;
    fs::rename(&partial, output).map_err(at(output))
}
