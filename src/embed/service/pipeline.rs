//! The stages behind the calls: threads that tokenise, and threads that keep the device busy.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use parking_lot::Mutex;

use super::backlog::{Backlog, Share};
use super::call::Call;
use super::delivery::Piece;
use super::precedence::Precedence;
use super::runner::Runner;
use super::turns::Turns;
use crate::backend::exit::Busy;
use crate::embed::input::Items;
use crate::embed::sequences::Sequences;
use crate::embed::tokenize::{Cutting, Lead, Tokenizer};
use crate::error::{Error, Result};
use crate::runtime::Pending;

/// Calls take turns by pieces, and about this many pieces fill a batch.
const PIECES_PER_BATCH: usize = 16;
/// How far the tokenising threads may run ahead of each device, with room for their vectors' spare capacity.
const BATCHES_AHEAD: usize = 8;

/// One queue, from its callers to its devices.
pub struct Pipeline {
    pub tokenizer: Arc<Tokenizer>,
    pub stations: Vec<Station>,
    pub backlog: Backlog,
    pub unread: Turns<Stretch>,
    pub ready: Turns<Piece>,
    /// The smallest limit on a batch among its devices.
    pub batch_tokens: usize,
}

/// A queue's use of one device.
pub struct Station {
    pub runner: Mutex<Runner>,
    /// The urgent queue's batches claim this, to hold bulk work back. `None` in the bulk queue.
    precedence: Option<Arc<Precedence>>,
    is_lost: AtomicBool,
}

impl Station {
    pub fn new(runner: Runner, precedence: Option<Arc<Precedence>>) -> Self {
        Self { runner: Mutex::new(runner), precedence, is_lost: AtomicBool::new(false) }
    }

    fn is_lost(&self) -> bool {
        self.is_lost.load(Ordering::SeqCst)
    }
}

/// Some neighbouring inputs of one call, not yet tokenised.
pub struct Stretch {
    pub source: Arc<Source>,
    pub range: Range<usize>,
}

pub struct Source {
    pub items: Items,
    pub prompt: String,
    pub query: Option<String>,
    pub cutting: Cutting,
    pub lead: std::sync::OnceLock<Result<Lead>>,
}

impl Pipeline {
    pub fn new(tokenizer: &Arc<Tokenizer>, stations: Vec<Station>, queue_bytes: usize) -> Arc<Self> {
        let batches = Vec::from_iter(stations.iter().map(|station| station.runner.lock().batch_tokens));
        let backlog = Backlog::new(queue_bytes, BATCHES_AHEAD * batches.iter().sum::<usize>() * size_of::<[u32; 2]>());
        let (tokenizer, batch_tokens) = (tokenizer.clone(), batches.into_iter().min().unwrap_or(0));
        Arc::new(Self { tokenizer, stations, backlog, unread: Turns::new(), ready: Turns::new(), batch_tokens })
    }

    /// `hold` counts the memory of each piece.
    pub fn tokenize(
        &self,
        source: &Source,
        range: Range<usize>,
        hold: impl Fn(usize) -> Vec<Share>,
    ) -> Result<Vec<Piece>> {
        let lead =
            source.lead.get_or_init(|| self.tokenizer.lead(&source.prompt, source.query.as_deref(), source.cutting));
        let (lead, mut pieces) = (lead.as_ref().map_err(Clone::clone)?, Vec::<(usize, Sequences)>::new());
        let (mut one, most) = (Sequences::default(), self.batch_tokens / PIECES_PER_BATCH);
        for index in range {
            self.tokenizer.push(lead, &source.items, index, &mut one)?;
            match pieces.last_mut() {
                Some((_, last)) if last.tokens.len() + one.tokens.len() <= most => last.append(&mut one),
                _ => pieces.push((index, std::mem::take(&mut one))),
            }
        }
        let tokenized = Instant::now();
        let piece = |(first, sequences): (usize, Sequences)| Piece {
            first,
            tokenized,
            _held: hold(sequences.bytes()),
            sequences,
        };
        Ok(pieces.into_iter().map(piece).collect())
    }

    /// The main loop of a tokenising thread.
    pub fn read(&self) {
        let may_go = |call: &Call| self.backlog.has_room_ahead(&call.waiting);
        while let Some((call, Stretch { source, range })) = self.unread.next(may_go) {
            match self.tokenize(&source, range, |bytes| self.backlog.hold_ahead(&call.waiting, bytes)) {
                Ok(pieces) => self.ready.push(&call, pieces),
                Err(error) => call.fail(error),
            }
        }
    }

    /// The main loop of a batching thread, which has one batch in flight on one device.
    pub fn dispatch(&self, station: usize) {
        let station = &self.stations[station];
        while self.ready.wait() {
            // A lost device fails its batches at once, and so would take them all from the others.
            if station.is_lost() && !self.stations.iter().all(Station::is_lost) {
                return self.ready.recheck();
            }
            let Some(_busy) = Busy::begin() else { return };
            let _claim = station.precedence.as_deref().map(Precedence::claim);
            // What comes during the wait for the runner joins the batch.
            let (mut runner, mut tokens) = (station.runner.lock(), 0);
            let pieces = self.ready.take(|Piece { sequences, .. }| {
                let is_first = tokens == 0;
                tokens += sequences.tokens.len();
                is_first || tokens <= runner.batch_tokens
            });
            let calls: Vec<Arc<Call>> = pieces.iter().map(|(call, _)| call.clone()).collect();
            let batch = (!pieces.is_empty()).then(|| runner.launch(pieces));
            drop(runner);
            self.unread.recheck();
            if let Some(Err(error)) = batch.map(Pending::wait) {
                station.is_lost.fetch_or(matches!(error, Error::DeviceLost(_)), Ordering::SeqCst);
                calls.iter().for_each(|call| call.fail(error.clone()));
            }
        }
    }
}
