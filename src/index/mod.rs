//! A vector index on the GPU, for exact or approximate nearest-neighbour (ANN) search, with ids, filters, updates and
//! snapshots. Needs the feature `index`.
//!
//! ```
//! use warpline::index::{Filter, Index, Metric, Options, Search};
//! # let engine = warpline::Engine::builder().build()?;
//! let index = Index::new(&engine, Options::new(2).metric(Metric::L2))?;
//! index.add_labeled(&[70, 80, 90], &[1, 1, 2], &[0.0, 0.0, 3.0, 4.0, 3.0, 3.0])?;
//!
//! let hits = index.search(Search::new(&[3.0, 3.0], 1).filter(Filter::new().label(1))).wait()?;
//! assert_eq!((hits[0][0].id, hits[0][0].score), (80, 1.0));
//! # Ok::<(), warpline::Error>(())
//! ```
//!
//! `docs/index.md` says which [`Kind`] to choose, and has the format of snapshots.

mod batch;
mod builder;
mod catalog;
mod codes;
mod filtered;
mod kmeans;
mod lists;
mod options;
mod queue;
mod scan;
mod search;
mod segment;
mod shared_scan;
mod snapshot;
mod store;
mod update;
mod vectors;

use std::fmt;
use std::io::Write;
use std::path::Path;
use std::sync::Arc;

use parking_lot::Mutex;

pub use options::{Kind, Options};
pub use search::{Filter, Hit, Search};
#[cfg(fuzzing)]
pub use snapshot::fuzz;
pub use vectors::Rows;

use crate::backend::{Thread, start_thread};
use crate::error::{Error, Result, require};
pub use crate::ops::Metric;
use crate::runtime::{Engine, Pending};
use builder::Given;
use queue::Queue;
use segment::Segment;
use update::Update;

/// Vectors with 64-bit ids. Clones share them, and every method may be called from any thread at any time.
///
/// A search never blocks, and sees every change that ended before it was called. Changes, saves and loads block, so an
/// async task gives them to a thread. Changes take turns, and each happens whole or, after any error, not at all.
#[derive(Clone)]
pub struct Index(Arc<Handle>);

struct Handle {
    state: Arc<State>,
    queue: Arc<Queue>,
    thread: Option<Thread>,
    /// A change holds this throughout, so that changes take turns.
    turn: Mutex<()>,
    /// Saves take turns too, or a slow one could put its older state over a later one's.
    saving: Mutex<()>,
}

struct State {
    options: Options,
    engines: Vec<Engine>,
    segments: Mutex<Arc<[Segment]>>,
}

impl State {
    fn segments(&self) -> Arc<[Segment]> {
        self.segments.lock().clone()
    }
}

impl Index {
    /// An empty index.
    ///
    /// # Errors
    /// [`Error::InvalidInput`] unless there are 1 to 8,192 dimensions and the note is within 64 KiB.
    /// [`Error::Unsupported`] for a [`dtype`](Options::dtype) other than `F16`, `BF16` or `F32`.
    pub fn new(engine: &Engine, options: Options) -> Result<Self> {
        Self::new_on(std::slice::from_ref(engine), options)
    }

    /// An empty index whose vectors will be shared out among several engines, which search at the same time.
    pub fn new_on(engines: &[Engine], options: Options) -> Result<Self> {
        require!(!engines.is_empty(), "an index needs at least one engine");
        options.check()?;
        Self::start(engines, options, Vec::new())
    }

    /// Opens what [`save`](Self::save) wrote, on any back end. No program may write to the file meanwhile, except by
    /// renaming another over it.
    ///
    /// # Errors
    /// [`Error::Io`] if the file cannot be read, [`Error::Corrupt`] if it is cut off, altered or not a snapshot, and
    /// [`Error::Unsupported`] if a later version wrote it.
    #[doc(alias = "read_index")]
    pub fn load(engine: &Engine, path: impl AsRef<Path>) -> Result<Self> {
        Self::load_on(std::slice::from_ref(engine), path)
    }

    /// As [`load`](Self::load), for several engines.
    pub fn load_on(engines: &[Engine], path: impl AsRef<Path>) -> Result<Self> {
        require!(!engines.is_empty(), "an index needs at least one engine");
        let (options, segments) = snapshot::load(engines, path.as_ref())?;
        Self::start(engines, options, segments)
    }

    fn start(engines: &[Engine], options: Options, segments: Vec<Segment>) -> Result<Self> {
        let state = Arc::new(State { options, engines: engines.into(), segments: Mutex::new(segments.into()) });
        let queue = Arc::new(Queue::default());
        let (own_queue, own_state) = (queue.clone(), state.clone());
        let thread = start_thread("warpline-index", move || own_queue.serve(&own_state))?;
        Ok(Self(Arc::new(Handle { state, queue, thread: Some(thread), turn: Mutex::new(()), saving: Mutex::new(()) })))
    }

    /// Adds a vector for each id, with the label 0. It replaces any that has that id already.
    ///
    /// # Errors
    /// [`Error::InvalidInput`] if the ids and the vectors differ in number, or an id repeats; if a vector has a NaN, an
    /// infinity or an element that is too large; or, for the cosine, if a vector is all zeros.
    #[doc(alias = "upsert", alias = "add_with_ids")]
    pub fn add<'a>(&self, ids: &'a [u64], vectors: impl Into<Rows<'a>>) -> Result<()> {
        self.insert(&Given { ids, labels: None, vectors: vectors.into() })
    }

    /// As [`add`](Self::add), with a label for each, such as its tenant's number, that a [`Filter`] can ask for.
    pub fn add_labeled<'a>(&self, ids: &'a [u64], labels: &'a [u32], vectors: impl Into<Rows<'a>>) -> Result<()> {
        require!(labels.len() == ids.len(), "{} labels cannot go with {} ids", labels.len(), ids.len());
        self.insert(&Given { ids, labels: Some(labels), vectors: vectors.into() })
    }

    fn insert(&self, given: &Given<'_>) -> Result<()> {
        let count = given.vectors.count(self.dimensions())?;
        require!(count == given.ids.len(), "{} ids cannot go with {count} vectors", given.ids.len());
        let mut ids = given.ids.to_vec();
        ids.sort_unstable();
        if let Some(pair) = ids.windows(2).find(|pair| pair[0] == pair[1]) {
            return Err(Error::InvalidInput(format!("the id {} is given more than once", pair[0])));
        }
        self.change(|update| {
            update.remove(&ids)?;
            update.add(given)?;
            update.tidy()
        })
    }

    /// Removes the vectors with these ids, and returns how many of them the index had.
    ///
    /// ```
    /// # use warpline::index::{Index, Options};
    /// # let engine = warpline::Engine::builder().build()?;
    /// let index = Index::new(&engine, Options::new(2))?;
    /// index.add(&[7, 8], &[1.0_f32, 0.0, 0.0, 1.0])?;
    /// assert_eq!(index.remove(&[7, 99])?, 1);
    /// assert!(index.contains(8) && !index.contains(7));
    /// # Ok::<(), warpline::Error>(())
    /// ```
    #[doc(alias = "delete", alias = "remove_ids")]
    pub fn remove(&self, ids: &[u64]) -> Result<usize> {
        let mut ids = ids.to_vec();
        ids.sort_unstable();
        ids.dedup();
        self.change(|update| update.remove(&ids).and_then(|removed| update.tidy().map(|()| removed)))
    }

    /// Fits the centroids, or the codes' centre, to the vectors as they are now, and frees all the room of removed
    /// ones. Meanwhile the index is in memory twice.
    #[doc(alias = "compact")]
    #[doc(alias = "train")]
    pub fn retrain(&self) -> Result<()> {
        self.change(|update| update.rebuild())
    }

    fn change<T>(&self, body: impl FnOnce(&mut Update<'_>) -> Result<T>) -> Result<T> {
        let state = &self.0.state;
        state.engines[0].check()?;
        let _turn = self.0.turn.lock();
        // This handle outlives the swap below, so that the old segments are not freed under the lock that searches
        // take.
        let old = state.segments();
        let mut update = Update::new(&state.options, &state.engines, &old)?;
        let result = body(&mut update)?;
        let new = update.finish()?.into();
        *state.segments.lock() = new;
        Ok(result)
    }

    /// For each query, its best vectors, best first. Hits with equal scores are in the order of their ids. There are
    /// fewer than `k` only where the index or the filter has fewer. Searches that have the same `k` and effort are
    /// merged into batches, so call it from many tasks at once.
    ///
    /// # Errors
    /// [`Error::InvalidInput`] names a query that [`add`](Self::add) would refuse. Once 256 MiB of
    /// searches wait, more get [`Error::Overloaded`].
    pub fn search(&self, search: Search) -> Pending<Vec<Vec<Hit>>> {
        Pending::start(&self.0.state.engines[0], || self.0.queue.submit(&self.0.state, search))
    }

    /// The share of a search's hits that are as good as those of the same search with infinite effort, from 0 to 1.
    ///
    /// A quantized index has only its codes to compare with, so this leaves out what the codes themselves lose.
    pub fn recall(&self, search: Search) -> Pending<f64> {
        let sign = if self.metric() == Metric::L2 { -1.0 } else { 1.0 };
        let exact = self.search(search.clone().effort(f32::INFINITY));
        self.search(search).zip(exact).map(move |(found, exact)| {
            let good = found.iter().zip(&exact).flat_map(|(found, exact)| {
                // The search and its exact rerun may round a tie differently.
                let least = exact.last().map_or(0.0, |last| sign * last.score - 1e-6 * last.score.abs());
                let ids = rustc_hash::FxHashSet::from_iter(exact.iter().map(|hit| hit.id));
                found.iter().filter(move |hit| ids.contains(&hit.id) || sign * hit.score >= least)
            });
            let wanted: usize = exact.iter().map(Vec::len).sum();
            if wanted == 0 { 1.0 } else { (good.count() as f64 / wanted as f64).min(1.0) }
        })
    }

    /// Writes a snapshot of one state, while searches and changes go on. Any earlier file stays until the new one is
    /// whole and on the disk.
    ///
    /// ```
    /// # use warpline::index::{Index, Options};
    /// # let engine = warpline::Engine::builder().build()?;
    /// # let folder = tempfile::tempdir().unwrap();
    /// # let path = folder.path().join("index.safetensors");
    /// let index = Index::new(&engine, Options::new(2))?;
    /// index.add(&[7], &[1.0_f32, 0.0])?;
    /// index.save(&path)?;
    /// assert!(Index::load(&engine, &path)?.contains(7));
    /// # Ok::<(), warpline::Error>(())
    /// ```
    ///
    /// # Errors
    /// [`Error::Io`] if the file cannot be written. Its folder must be writable too, since the new file is made beside
    /// the old.
    #[doc(alias = "write_index")]
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        let _saving = self.0.saving.lock();
        snapshot::save(path.as_ref(), |file| self.write_to(file))
    }

    /// As [`save`](Self::save), to any writer.
    pub fn write_to(&self, writer: impl Write) -> Result<()> {
        let state = &self.0.state;
        snapshot::write(&state.options, &state.engines, &state.segments(), writer)
    }

    /// The number of vectors.
    #[doc(alias = "ntotal")]
    pub fn len(&self) -> usize {
        self.0.state.segments().iter().map(|segment| segment.live).sum()
    }

    /// Whether the index has no vectors.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Whether a vector has this id.
    pub fn contains(&self, id: u64) -> bool {
        self.0.state.segments().iter().any(|segment| !segment.rows_of(&[id]).is_empty())
    }

    /// The bytes that it holds on its devices, without a search's scratch.
    pub fn device_bytes(&self) -> usize {
        self.0.state.segments().iter().map(Segment::device_bytes).sum()
    }

    /// The elements in a vector.
    pub fn dimensions(&self) -> usize {
        self.0.state.options.dimensions
    }

    /// How the index ranks vectors.
    pub fn metric(&self) -> Metric {
        self.0.state.options.metric
    }

    /// How the index keeps and searches its vectors.
    pub fn kind(&self) -> Kind {
        self.0.state.options.kind
    }

    /// The text of [`Options::note`].
    pub fn note(&self) -> &str {
        &self.0.state.options.note
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        if !self.state.engines[0].is_inherited() {
            self.queue.close();
        }
        self.thread.take().into_iter().for_each(Thread::join);
    }
}

impl fmt::Debug for Index {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Index").field("options", &self.0.state.options).field("len", &self.len()).finish()
    }
}
