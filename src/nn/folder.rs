//! A folder's files, with errors that name them.

use std::fmt::Display;
use std::fs;
use std::path::{Component, Path, PathBuf};

use serde::de::DeserializeOwned;

use crate::error::{Error, Result, require};

#[derive(Clone)]
pub struct Folder(PathBuf);

impl Folder {
    pub fn open(path: &Path) -> Result<Self> {
        require!(path.is_dir(), "{} is not a model's folder", path.display());
        Ok(Self(path.to_owned()))
    }

    pub fn holding(file: &Path) -> Self {
        Self(file.parent().unwrap_or(file).to_owned())
    }

    pub fn within(&self, name: &str) -> Result<Self> {
        self.path(name).map(Self)
    }

    /// Some names come from a model's own files, so a name that leads out of the folder is refused.
    pub fn path(&self, name: &str) -> Result<PathBuf> {
        let stays = Path::new(name).components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir));
        let outside = || Error::Corrupt(format!("{} refers to {name:?}, which is outside it", self.0.display()));
        stays.then(|| self.0.join(name)).ok_or_else(outside)
    }

    pub fn has(&self, name: &str) -> bool {
        // A broken link counts, so that reading it fails and no default takes its place.
        self.0.join(name).symlink_metadata().is_ok()
    }

    fn bytes(&self, name: &str) -> Result<Vec<u8>> {
        let bytes = fs::read(self.path(name)?).map_err(|error| self.unreadable(name, error))?;
        self.refuse_pointer(name, &bytes).map(|()| bytes)
    }

    pub fn refuse_pointer(&self, name: &str, bytes: &[u8]) -> Result<()> {
        if bytes.starts_with(b"version https://git-lfs") {
            return Err(self.fault(name, "it is a Git LFS pointer; run `git lfs pull`"));
        }
        Ok(())
    }

    pub fn text(&self, name: &str) -> Result<String> {
        let text = String::from_utf8(self.bytes(name)?).map_err(|_| self.fault(name, "it is not UTF-8"))?;
        Ok(text.strip_prefix('\u{feff}').map(str::to_owned).unwrap_or(text))
    }

    pub fn json<T: DeserializeOwned>(&self, name: &str) -> Result<T> {
        serde_json::from_str(&self.text(name)?).map_err(|error| self.fault(name, error))
    }

    pub fn json_or_default<T: DeserializeOwned + Default>(&self, name: &str) -> Result<T> {
        if self.has(name) { self.json(name) } else { Ok(T::default()) }
    }

    pub fn fault(&self, name: &str, why: impl Display) -> Error {
        Error::Corrupt(format!("{}: {why}", self.0.join(name).display()))
    }

    pub fn unreadable(&self, name: &str, why: impl Display) -> Error {
        Error::Io(format!("cannot read {}: {why}", self.0.join(name).display()))
    }

    pub fn unsupported(&self, name: &str, what: impl Display) -> Error {
        Error::Unsupported(format!("{what}, in {}", self.0.join(name).display()))
    }
}
