//! The documents, and the index of their vectors. A real service would keep the documents in its database.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{BufReader, BufWriter, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError, RwLock, RwLockReadGuard};

use anyhow::{Context, ensure};
use serde::{Deserialize, Serialize};
use warpline::index::{Index, Metric, Options};
use warpline::{DType, Engine, Tensor, f16};

use super::Failure;

const MAX_DOCUMENTS: usize = 1 << 20;
const MAX_BYTES: usize = 1 << 30;
/// JavaScript reads no larger number exactly.
const MAX_ID: u64 = (1 << 53) - 1;
const DOCUMENTS: &str = "documents.json";

/// Its methods block, except `text`.
pub struct Library {
    pub index: Index,
    documents: RwLock<Documents>,
    /// Held by a change, so that the index and the documents agree. It has the version that is on disk.
    saved: Mutex<u64>,
    folder: Option<PathBuf>,
}

#[derive(Default, Deserialize, Serialize)]
struct Documents {
    /// Counts the changes, and names the snapshot that goes with these documents.
    version: u64,
    next_id: u64,
    bytes: usize,
    by_id: HashMap<u64, Document>,
}

#[derive(Deserialize, Serialize)]
struct Document {
    tenant: u32,
    text: String,
}

fn snapshot(folder: &Path, version: u64) -> PathBuf {
    folder.join(format!("vectors-{version}.safetensors"))
}

impl Library {
    /// With what `folder` holds. Without one, it is lost when the service stops.
    pub fn open(engine: &Engine, model: &str, dimensions: usize, folder: Option<&Path>) -> anyhow::Result<Arc<Self>> {
        let mut index =
            Index::new(engine, Options::new(dimensions).metric(Metric::Cosine).dtype(DType::F16).note(model))?;
        let mut documents = Documents::default();
        if let Some(folder) = folder {
            let unreadable = || format!("cannot read {}", folder.join(DOCUMENTS).display());
            match fs::create_dir_all(folder).and_then(|()| File::open(folder.join(DOCUMENTS))) {
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                file => {
                    documents = serde_json::from_reader(BufReader::new(file.with_context(unreadable)?))
                        .with_context(unreadable)?;
                    index = Index::load(engine, snapshot(folder, documents.version))?;
                }
            }
        }
        let is_same_model = index.note() == model && index.dimensions() == dimensions;
        ensure!(is_same_model, "the library's vectors are from the model {:?}, not {model:?}", index.note());
        let (saved, folder) = (Mutex::new(documents.version), folder.map(PathBuf::from));
        Ok(Arc::new(Self { index, documents: documents.into(), saved, folder }))
    }

    fn documents(&self) -> RwLockReadGuard<'_, Documents> {
        self.documents.read().unwrap_or_else(PoisonError::into_inner)
    }

    /// `None` if it has been deleted since a search found it.
    pub fn text(&self, tenant: u32, id: u64) -> Option<String> {
        self.documents()
            .by_id
            .get(&id)
            .filter(|document| document.tenant == tenant)
            .map(|document| document.text.clone())
    }

    /// Adds or replaces documents, and gives their ids.
    pub fn add(
        &self,
        tenant: u32,
        ids: Option<Vec<u64>>,
        texts: Vec<String>,
        vectors: &Tensor<f16>,
    ) -> Result<Vec<u64>, Failure> {
        let (_turn, documents) = (self.saved.lock(), self.documents());
        let ids = ids.unwrap_or_else(|| (documents.next_id..).take(texts.len()).collect());
        let replaced = Vec::from_iter(ids.iter().filter_map(|id| documents.by_id.get(id)));
        let bytes = documents.bytes + texts.iter().map(String::len).sum::<usize>();
        let bytes = bytes.saturating_sub(replaced.iter().map(|document| document.text.len()).sum());
        if ids.iter().any(|&id| id > MAX_ID) || replaced.iter().any(|document| document.tenant != tenant) {
            return Err(Failure::bad_request(format!("an id is over {MAX_ID}, or belongs to another tenant")));
        }
        if documents.by_id.len() + ids.len() - replaced.len() > MAX_DOCUMENTS || bytes > MAX_BYTES {
            return Err(Failure::bad_request(format!("the library holds {MAX_DOCUMENTS} documents or 1 GiB of text")));
        }
        drop(documents);
        self.index.add_labeled(&ids, &vec![tenant; ids.len()], vectors)?;

        let mut documents = self.documents.write().unwrap_or_else(PoisonError::into_inner);
        documents.by_id.extend(ids.iter().zip(texts).map(|(&id, text)| (id, Document { tenant, text })));
        documents.next_id = ids.iter().map(|id| id + 1).fold(documents.next_id, u64::max);
        documents.bytes = bytes;
        documents.version += 1;
        Ok(ids)
    }

    /// Deletes those that are the tenant's, and tells how many there were.
    pub fn delete(&self, tenant: u32, mut ids: Vec<u64>) -> Result<usize, Failure> {
        let _turn = self.saved.lock();
        ids.retain(|id| self.documents().by_id.get(id).is_some_and(|document| document.tenant == tenant));
        let count = self.index.remove(&ids)?;

        let mut documents = self.documents.write().unwrap_or_else(PoisonError::into_inner);
        documents.bytes -=
            ids.iter().filter_map(|id| documents.by_id.remove(id)).map(|it| it.text.len()).sum::<usize>();
        documents.version += 1;
        Ok(count)
    }

    /// The documents are renamed into place last, so a crash leaves the earlier pair of files whole.
    pub fn save(&self) -> anyhow::Result<()> {
        let (mut saved, documents) = (self.saved.lock().unwrap_or_else(PoisonError::into_inner), self.documents());
        let Some(folder) = self.folder.as_ref().filter(|_| *saved != documents.version) else { return Ok(()) };
        self.index.save(snapshot(folder, documents.version))?;
        let mut file = BufWriter::new(tempfile::NamedTempFile::new_in(folder)?);
        serde_json::to_writer(&mut file, &*documents)?;
        file.flush().and_then(|()| file.get_ref().as_file().sync_all())?;
        file.into_inner()?.persist(folder.join(DOCUMENTS))?;
        // The first save has no earlier snapshot.
        let _ = fs::remove_file(snapshot(folder, std::mem::replace(&mut saved, documents.version)));
        Ok(())
    }
}
