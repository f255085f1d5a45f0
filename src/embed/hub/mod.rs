//! A model's files from the Hugging Face hub.

mod cache;

use std::collections::BTreeSet;
use std::fs;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::Deserialize;
use ureq::tls::{RootCerts, TlsConfig};

use super::model::folder::Folder;
use super::model::{SENTENCE_ENCODER, module_folders, shard_names};
use crate::error::{Error, Result, require};
use cache::{MODULES, Repository, store, variable};

const ENDPOINT: &str = "https://huggingface.co";
const PATIENCE: Duration = Duration::from_secs(30);
/// For one file's body; the client has no limit on a silence alone.
const BODY_PATIENCE: Duration = Duration::from_secs(3600);
/// Weights come last, so a download that was cut short never loads with a setting missing.
const ROOT_FILES: [&str; 2] = [MODULES, "config_sentence_transformers.json"];
const MODULE_FILES: [&str; 5] =
    ["config.json", "tokenizer_config.json", "tokenizer.json", "model.safetensors.index.json", "model.safetensors"];

type Progress<'a> = Box<dyn FnMut(&str, u64, Option<u64>) + Send + 'a>;

/// Fetches what a model's folder needs, and no other file.
///
/// It follows `HF_HOME`, `HF_HUB_CACHE`, `HF_ENDPOINT`, `HF_TOKEN`, `HF_TOKEN_PATH`, `HF_HUB_OFFLINE`
/// and the proxy variables, and trusts the system's certificates.
#[must_use]
pub struct Download<'a> {
    id: String,
    revision: String,
    progress: Progress<'a>,
}

#[derive(Deserialize)]
struct Listing {
    sha: String,
    siblings: Vec<Sibling>,
}

#[derive(Deserialize)]
struct Sibling {
    rfilename: String,
}

impl<'a> Download<'a> {
    /// The `main` revision of a model such as `sentence-transformers/all-MiniLM-L6-v2`.
    pub fn new(id: impl Into<String>) -> Self {
        Self { id: id.into(), revision: "main".into(), progress: Box::new(|_, _, _| {}) }
    }

    /// A branch, a tag or a commit.
    pub fn revision(self, revision: impl Into<String>) -> Self {
        Self { revision: revision.into(), ..self }
    }

    /// Calls `report` with a file's name, its bytes so far, and its size if that is known.
    pub fn progress(self, report: impl FnMut(&str, u64, Option<u64>) + Send + 'a) -> Self {
        Self { progress: Box::new(report), ..self }
    }

    /// Blocks, and gives the folder. If the hub cannot be reached, a cached copy serves.
    pub fn fetch(mut self) -> Result<PathBuf> {
        let Self { id, revision, .. } = &self;
        require!(is_plain(id) && id.split('/').count() <= 2, "{id:?} is not a model id, such as owner/name");
        require!(is_plain(revision), "{revision:?} is not a branch, a tag or a commit");
        let (repository, agent) = (Repository::of(id)?, agent());
        let listing = match (self.list(&agent), repository.cached(revision)) {
            (Err(Error::Unavailable(_)), Some((folder, true))) => return Ok(folder),
            (Err(Error::Unavailable(why)), Some((folder, false))) => {
                let hint = format!("if the model has none, load {} as a folder", folder.display());
                return Err(Error::Unavailable(format!("{why}; the cached copy lacks {MODULES}: {hint}")));
            }
            (listing, _) => listing?,
        };
        let commit = &listing.sha;
        let path = repository.snapshot(commit).ok_or_else(|| self.failure("the hub named no commit"))?;
        let unwritable = |error| Error::Io(format!("cannot write the model cache at {}: {error}", path.display()));
        fs::create_dir_all(&path).map_err(unwritable)?;
        let (root, listed): (_, BTreeSet<_>) =
            (Folder::open(&path)?, listing.siblings.iter().map(|file| &file.rfilename).collect());

        let mut get = |folder: &str, name: &str| {
            let name = if folder.is_empty() { name.to_owned() } else { format!("{folder}/{name}") };
            let target = root.path(&name)?;
            if listed.contains(&name) && !target.exists() { self.get(&agent, commit, &name, &target) } else { Ok(()) }
        };
        ROOT_FILES.iter().try_for_each(|name| get("", name))?;
        let folders = module_folders(&root)?;
        for folder in if folders.is_empty() { vec![String::new()] } else { folders } {
            SENTENCE_ENCODER.iter().chain(&MODULE_FILES).try_for_each(|name| get(&folder, name))?;
            shard_names(&root.within(&folder)?)?.iter().try_for_each(|name| get(&folder, name))?;
        }
        repository.record(&self.revision, commit, root.has(MODULES)).map_err(unwritable)?;
        Ok(path)
    }

    fn list(&self, agent: &ureq::Agent) -> Result<Listing> {
        if variable("HF_HUB_OFFLINE").is_some_and(|value| ["1", "true", "yes", "on"].contains(&&*value.to_lowercase()))
        {
            return Err(self.failure("HF_HUB_OFFLINE is set, and it is not in the cache"));
        }
        let mut body =
            self.request(agent, &format!("api/models/{}/revision/{}", self.id, self.revision.replace('/', "%2F")))?;
        let text = body.read_to_vec().map_err(|error| self.failure(error))?;
        serde_json::from_slice(&text)
            .map_err(|error| self.failure(format!("the hub's answer is not a listing: {error}")))
    }

    fn get(&mut self, agent: &ureq::Agent, commit: &str, name: &str, target: &Path) -> Result<()> {
        let body = self.request(agent, &format!("{}/resolve/{commit}/{name}", self.id))?;
        let (size, mut reader, mut done) = (body.content_length(), body.into_reader(), 0);
        let stored = store(target, |file| {
            while let count @ 1.. = io::copy(&mut reader.by_ref().take(1 << 20), file)? {
                done += count;
                (self.progress)(name, done, size);
            }
            Ok(())
        });
        stored.map_err(|error| self.failure(format!("{name}: {error}")))
    }

    fn request(&self, agent: &ureq::Agent, path: &str) -> Result<ureq::Body> {
        let endpoint = variable("HF_ENDPOINT").unwrap_or_else(|| ENDPOINT.into());
        let mut request = agent.get(format!("{}/{path}", endpoint.trim_end_matches('/')));
        if let Some(token) = cache::token() {
            request = request.header("Authorization", format!("Bearer {}", token.trim()));
        }
        match request.call() {
            Ok(response) => Ok(response.into_body()),
            Err(ureq::Error::StatusCode(status @ (401 | 403 | 404))) => Err(Error::InvalidInput(format!(
                "the hub has no model {} at {}, or it needs HF_TOKEN (status {status})",
                self.id, self.revision
            ))),
            Err(error) => Err(self.failure(error)),
        }
    }

    fn failure(&self, why: impl std::fmt::Display) -> Error {
        Error::Unavailable(format!("cannot download {}: {why}", self.id))
    }
}

impl std::fmt::Debug for Download<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Download({}@{})", self.id, self.revision)
    }
}

fn agent() -> ureq::Agent {
    let tls = TlsConfig::builder().root_certs(RootCerts::PlatformVerifier);
    let config = ureq::Agent::config_builder()
        .tls_config(tls.build())
        .user_agent(concat!("warpline/", env!("CARGO_PKG_VERSION")))
        .redirect_auth_headers(ureq::config::RedirectAuthHeaders::SameHost)
        .timeout_connect(Some(PATIENCE))
        .timeout_recv_response(Some(10 * PATIENCE))
        .timeout_recv_body(Some(BODY_PATIENCE));
    config.build().into()
}

/// Safe in an address and in a path.
fn is_plain(name: &str) -> bool {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte);
    name.split('/').all(|part| !part.is_empty() && !part.starts_with('.') && part.bytes().all(is_allowed))
}
