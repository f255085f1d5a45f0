//! One model's part of the cache that Hugging Face's own tools use.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::{env, fs};

use crate::error::{Error, Result};

/// A model loads without this file, and then gives other vectors.
pub const MODULES: &str = "modules.json";

pub struct Repository(PathBuf);

impl Repository {
    pub fn of(id: &str) -> Result<Self> {
        let named = ["HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"].into_iter().find_map(path_variable);
        let no_home = || Error::Unavailable("there is no home folder for the model cache; set HF_HOME".into());
        let cache = named.or_else(|| Some(home()?.join("hub"))).ok_or_else(no_home)?;
        Ok(Self(cache.join(format!("models--{}", id.replace('/', "--")))))
    }

    pub fn snapshot(&self, commit: &str) -> Option<PathBuf> {
        let is_commit = commit.len() == 40 && commit.bytes().all(|byte| byte.is_ascii_hexdigit());
        is_commit.then(|| self.0.join("snapshots").join(commit))
    }

    /// The revision's folder, and whether it is known to be whole: other tools fetch only some files.
    pub fn cached(&self, revision: &str) -> Option<(PathBuf, bool)> {
        let commit = fs::read_to_string(self.reference(revision)).unwrap_or_else(|_| revision.into());
        let folder = self.snapshot(commit.trim()).filter(|folder| folder.is_dir())?;
        let is_whole = folder.join(MODULES).exists() || self.no_modules_mark(commit.trim()).exists();
        Some((folder, is_whole))
    }

    /// Notes a finished download. It writes only what has changed, since a cache may be read-only.
    pub fn record(&self, revision: &str, commit: &str, has_modules: bool) -> io::Result<()> {
        if !has_modules && !self.no_modules_mark(commit).exists() {
            // Without it the model still loads whenever the hub answers.
            let _ = store(&self.no_modules_mark(commit), |_| Ok(()));
        }
        let reference = self.reference(revision);
        if revision == commit || fs::read_to_string(&reference).is_ok_and(|known| known == commit) {
            return Ok(());
        }
        store(&reference, |file| file.write_all(commit.as_bytes()))
    }

    fn reference(&self, revision: &str) -> PathBuf {
        self.0.join("refs").join(revision)
    }

    fn no_modules_mark(&self, commit: &str) -> PathBuf {
        self.0.join(".no_exist").join(commit).join(MODULES)
    }
}

/// Writes a file that appears whole or not at all, whoever else is writing it.
pub fn store(path: &Path, contents: impl FnOnce(&mut fs::File) -> io::Result<()>) -> io::Result<()> {
    let folder = path.parent().unwrap_or(path);
    fs::create_dir_all(folder)?;
    let mut builder = tempfile::Builder::new();
    #[cfg(unix)]
    builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o666));
    let mut staged = builder.tempfile_in(folder)?;
    contents(staged.as_file_mut())?;
    Ok(staged.persist(path).map(drop)?)
}

pub fn token() -> Option<String> {
    let file = || path_variable("HF_TOKEN_PATH").or_else(|| Some(home()?.join("token")));
    variable("HF_TOKEN").or_else(|| fs::read_to_string(file()?).ok())
}

pub fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

/// A `~` reaches us from files that no shell reads, such as a Dockerfile.
fn path_variable(name: &str) -> Option<PathBuf> {
    let path = PathBuf::from(variable(name)?);
    path.strip_prefix("~").map_or(Some(path.clone()), |rest| Some(env::home_dir()?.join(rest)))
}

fn home() -> Option<PathBuf> {
    let caches = || path_variable("XDG_CACHE_HOME").or_else(|| Some(env::home_dir()?.join(".cache")));
    path_variable("HF_HOME").or_else(|| Some(caches()?.join("huggingface")))
}
