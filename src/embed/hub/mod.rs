//! A model's files from the Hugging Face hub.

mod cache;
mod client;
mod environment;
mod files;
mod retry;
mod transfer;

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fmt, fs};

use crate::error::{Error, Result, require};
use crate::nn::folder::Folder;
use cache::{Repository, is_commit};
use client::{Client, Listing};
use files::{MODULES, Need};
use retry::{Backoff, Failure};
use transfer::Transfer;

/// How long the hub has to say whether a cached copy is out of date.
const REFRESH_DEADLINE: Duration = Duration::from_secs(3);

type Progress<'a> = Box<dyn FnMut(&str, u64, Option<u64>) + Send + 'a>;

/// Fetches what a model's folder needs, and no other file, into Hugging Face's usual cache.
///
/// It retries, resumes, and checks each file's size and hash. It follows `huggingface_hub`'s variables, such as
/// `HF_HOME`, `HF_ENDPOINT`, `HF_TOKEN` and `HF_HUB_OFFLINE`, and the proxy variables. It trusts the system's
/// certificates.
#[must_use]
#[doc(alias = "snapshot_download")]
pub struct Download<'a> {
    id: String,
    revision: String,
    progress: Progress<'a>,
}

/// What the cache holds of a revision.
enum Cached {
    Nothing,
    /// Other tools fetch only some files, and a download may have been cut short.
    Unfinished {
        folder: PathBuf,
        lacks: String,
    },
    /// `is_settled` means that the hub has no further file that loading would read.
    Usable {
        folder: PathBuf,
        is_settled: bool,
    },
}

impl<'a> Download<'a> {
    /// The `main` revision of a model such as `sentence-transformers/all-MiniLM-L6-v2`.
    pub fn new(id: impl Into<String>) -> Self {
        Self { id: id.into(), revision: "main".into(), progress: Box::new(|_, _, _| {}) }
    }

    /// A branch, a tag or a commit. A cached commit, given by all its 40 digits, needs no request.
    pub fn revision(self, revision: impl Into<String>) -> Self {
        Self { revision: revision.into(), ..self }
    }

    /// Calls `report` with a file's name, its bytes so far, and its size if that is known.
    pub fn progress(self, report: impl FnMut(&str, u64, Option<u64>) + Send + 'a) -> Self {
        Self { progress: Box::new(report), ..self }
    }

    /// Blocks, and gives the folder. If the hub refuses, fails or is silent, a cached copy is used.
    ///
    /// # Errors
    ///
    /// With no cached copy: [`Error::InvalidInput`] if the hub has no such model or refuses the token,
    /// [`Error::Unavailable`] if the download fails, and [`Error::Io`] if the cache cannot be written.
    pub fn fetch(mut self) -> Result<PathBuf> {
        let Self { id, revision, .. } = &self;
        require!(is_plain(id) && id.split('/').count() <= 2, "{id:?} is not a model id, such as owner/name");
        require!(is_plain(revision), "{revision:?} is not a branch, a tag or a commit");
        let repository = Repository::of(id)?;
        match Cached::find(&repository, revision) {
            Cached::Usable { folder, is_settled: true } if is_commit(revision) => Ok(folder),
            Cached::Usable { folder, .. } if environment::offline_variable().is_some() => Ok(folder),
            Cached::Usable { folder, .. } => self.update(&repository, true).or_else(|error| {
                tracing::warn!("using the cached copy at {}: {error}", folder.display());
                Ok(folder)
            }),
            Cached::Unfinished { folder, lacks } => self.update(&repository, false).map_err(|error| match error {
                Error::Unavailable(why) if lacks == MODULES && folder.join("config.json").exists() => {
                    let hint = format!("if the model has none, load {} as a folder", folder.display());
                    Error::Unavailable(format!("{why}; the cached copy lacks {MODULES}: {hint}"))
                }
                Error::Unavailable(why) => Error::Unavailable(format!("{why}; the cached copy lacks {lacks}")),
                other => other,
            }),
            Cached::Nothing => self.update(&repository, false),
        }
    }

    /// Brings the cache up to the hub's present commit for the revision.
    fn update(&mut self, repository: &Repository, has_fallback: bool) -> Result<PathBuf> {
        if let Some(variable) = environment::offline_variable() {
            return Err(self.unavailable(format!("{variable} is set, and it is not in the cache")));
        }
        let client = Client::new(&self.id)?;
        let Listing { commit, names: listed } =
            self.list(&client, has_fallback).map_err(|failure| self.error(None, failure))?;
        if !is_commit(&commit) {
            return Err(self.unavailable("the hub named no commit"));
        }
        let path = repository.snapshot(&commit);
        let unwritable = |error| Error::Io(format!("cannot write the model cache at {}: {error}", path.display()));
        fs::create_dir_all(&path).map_err(unwritable)?;
        let root = Folder::open(&path)?;
        files::walk(&root, |names, need| {
            for name in names {
                let target = root.path(name)?;
                if target.exists() {
                    break;
                } else if listed.contains(name) {
                    return self.get(&client, repository, &commit, name, &target).map_err(|failure| match failure {
                        Failure::Disk(error) => unwritable(error),
                        other => self.error(Some(name), other),
                    });
                } else if need != Need::Rare {
                    repository.mark_absent(&commit, name);
                }
            }
            Ok(())
        })?;
        repository.record(&self.revision, &commit).map_err(unwritable)?;
        Ok(path)
    }

    fn list(&self, client: &Client, has_fallback: bool) -> Result<Listing, Failure> {
        if has_fallback {
            return client.list(&self.revision, Some(REFRESH_DEADLINE));
        }
        let mut backoff = Backoff::default();
        loop {
            match client.list(&self.revision, None) {
                Err(failure) if !failure.is_unreachable() => backoff.pause_after(failure)?,
                outcome => return outcome,
            }
        }
    }

    fn get(
        &mut self,
        client: &Client,
        repository: &Repository,
        commit: &str,
        name: &str,
        target: &Path,
    ) -> Result<(), Failure> {
        let mut partial = repository.partial(commit, name).map_err(Failure::Disk)?;
        // Another download may have finished since the caller looked, and `partial` may be its file.
        if target.exists() {
            return Ok(());
        }
        let progress = &mut |done, size| (self.progress)(name, done, size);
        Transfer { client, commit, name, progress }.complete(&mut partial.file)?;
        partial.publish(target).map_err(Failure::Disk)
    }

    fn error(&self, file: Option<&str>, failure: Failure) -> Error {
        let Self { id, revision, .. } = self;
        match (file, &failure) {
            (None, Failure::Status(status @ (401 | 403 | 404), _)) => Error::InvalidInput(format!(
                "the hub has no model {id} at {revision}, or it needs HF_TOKEN (status {status})"
            )),
            (Some(name), Failure::Status(status @ (401 | 403), _)) => Error::InvalidInput(format!(
                "the hub refuses {name} of {id}; a gated model needs an HF_TOKEN with access (status {status})"
            )),
            (Some(name), _) => self.unavailable(format!("{name}: {failure}")),
            (None, _) => self.unavailable(failure),
        }
    }

    fn unavailable(&self, why: impl fmt::Display) -> Error {
        Error::Unavailable(format!("cannot download {}: {why}", self.id))
    }
}

impl Cached {
    fn find(repository: &Repository, revision: &str) -> Self {
        let Some(commit) = repository.cached_commit(revision) else { return Self::Nothing };
        let (folder, mut lacks, mut is_settled) = (repository.snapshot(&commit), None, true);
        let note = |names: &[String], need| {
            let is_known = names.iter().any(|name| folder.join(name).exists())
                || names.iter().all(|name| repository.is_known_absent(&commit, name));
            if !is_known && need == Need::Essential {
                lacks.get_or_insert_with(|| names[0].clone());
            }
            is_settled &= is_known || need == Need::Rare;
            Ok(())
        };
        // A file that cannot be read is left for the loader, whose message names it.
        let is_readable = Folder::open(&folder).and_then(|root| files::walk(&root, note)).is_ok();
        match lacks {
            Some(lacks) => Self::Unfinished { folder, lacks },
            None => Self::Usable { folder, is_settled: is_settled && is_readable },
        }
    }
}

impl fmt::Debug for Download<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Download({}@{})", self.id, self.revision)
    }
}

/// Safe in an address and in a path.
fn is_plain(name: &str) -> bool {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte);
    name.split('/').all(|part| !part.is_empty() && !part.starts_with('.') && part.bytes().all(is_allowed))
}
