//! One thread reads the tables and calls the model, while another waits for the vectors and writes them.
//!
//! The reader runs a few calls ahead, from one shard into the next, so the GPUs stay busy and memory stays bounded.

use std::sync::mpsc::{self, SyncSender};
use std::thread;

use anyhow::{Context, Result, anyhow, ensure};
use arrow_array::RecordBatch;
use warpline::embed::{Embedder, Vectors};
use warpline::{Engine, Pending};

use super::chunks::{Chunk, Chunker};
use super::{Arguments, Job};
use crate::progress::bar;
use crate::table::Table;

/// A call also ends with its batch of rows, which bounds its bytes.
const CALL_TEXTS: usize = 1024;
const CALLS_IN_FLIGHT_EACH: usize = 6;

/// The rows of one call.
pub struct Part<'a> {
    pub table: &'a Table,
    pub batch: RecordBatch,
    /// The table's row that is the batch's first.
    pub first: u64,
    pub chunks: Vec<Chunk>,
}

/// A job's parts in order, each with a vector for each of its chunks that is not null.
pub type Parts<'p, 'a> = &'p mut dyn Iterator<Item = Result<(Part<'a>, Vec<f32>)>>;

/// `None` ends a job.
type Message<'a> = Result<Option<(Part<'a>, Pending<Vectors>)>>;

#[derive(Default)]
pub struct Tally {
    pub texts: usize,
    pub tokens: usize,
}

pub struct Pipeline<'a> {
    arguments: &'a Arguments,
    embedder: &'a Embedder,
    chunker: Chunker<'a>,
    calls_in_flight: usize,
}

impl<'a> Pipeline<'a> {
    pub fn new(engines: &[Engine], arguments: &'a Arguments, embedder: &'a Embedder, chunker: Chunker<'a>) -> Self {
        Self { arguments, embedder, chunker, calls_in_flight: CALLS_IN_FLIGHT_EACH * engines.len() }
    }

    /// Gives `write` each job, and its rows in order.
    pub fn run(&self, jobs: &'a [Job], mut write: impl FnMut(&Job, Parts<'_, 'a>) -> Result<()>) -> Result<Tally> {
        let rows = jobs.iter().flat_map(|job| &job.tables).map(|table| table.rows).sum();
        let (bar, mut tally) =
            (bar("{wide_bar} {human_pos}/{human_len} rows, {eta} left", Some(rows))?, Tally::default());
        thread::scope(|scope| {
            let (sender, receiver) = mpsc::sync_channel(self.calls_in_flight);
            thread::Builder::new().spawn_scoped(scope, move || {
                if let Err(error) = jobs.iter().try_for_each(|job| self.read(job, &sender)) {
                    let _ = sender.send(Err(error));
                }
            })?;
            let mut next = || {
                let Some((part, vectors)) = receiver.recv().context("the reader stopped")?? else { return Ok(None) };
                let vectors = vectors.wait().map_err(|error| self.blame(&part, error))?;
                tally.texts += vectors.inputs.len();
                tally.tokens += vectors.tokens;
                bar.inc(part.chunks.iter().filter(|chunk| chunk.start == 0).count() as u64);
                Ok(Some((part, vectors.values)))
            };
            jobs.iter().try_for_each(|job| write(job, &mut std::iter::from_fn(|| next().transpose())))
        })?;
        Ok(tally)
    }

    fn read(&self, job: &'a Job, sender: &SyncSender<Message<'a>>) -> Result<()> {
        let send = |message| sender.send(Ok(message)).map_err(|_| anyhow!("the writer stopped"));
        for table in &job.tables {
            let read = || {
                let mut first = 0;
                for batch in table.batches()? {
                    let batch = batch?;
                    let mut chunks = self.chunker.split(table, table.texts(&batch, first)?, first)?.into_iter();
                    while chunks.len() > 0 {
                        let chunks = Vec::from_iter(chunks.by_ref().take(CALL_TEXTS));
                        let vectors = self.call(&chunks);
                        send(Some((Part { table, batch: batch.clone(), first, chunks }, vectors)))?;
                    }
                    first += batch.num_rows() as u64;
                }
                ensure!(first == table.rows, "it has {first} rows, not {}; it is damaged, or it changed", table.rows);
                Ok(())
            };
            read().with_context(|| format!("cannot read {}", table.path.display()))?;
        }
        send(None)
    }

    fn call(&self, chunks: &[Chunk]) -> Pending<Vectors> {
        self.embedder.embed(self.arguments.input(chunks.iter().filter_map(|chunk| chunk.text.as_deref())))
    }

    /// The error of the first row that fails alone, with its place.
    fn blame(&self, part: &Part<'_>, error: warpline::Error) -> anyhow::Error {
        let alone = |chunk: &[Chunk]| self.call(chunk).wait().err().map(|error| (error, chunk[0].row));
        match part.chunks.chunks(1).find_map(alone) {
            Some((error, row)) => {
                let place = format!("{}, {}", part.table.path.display(), part.table.place(row));
                anyhow!(error.to_string().replace("input 0", &place))
            }
            None => error.into(),
        }
    }
}
