//! The stages behind the calls: threads that tokenise, and threads that keep the device busy.

use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;

use super::call::Call;
use super::runner::{Piece, Runner};
use super::turns::Turns;
use crate::backend::exit::Busy;
use crate::embed::input::Items;
use crate::embed::sequences::Sequences;
use crate::embed::tokenize::{Lead, Tokenizer};
use crate::error::Result;

/// Calls take turns by pieces of this share of a batch.
const PIECES_PER_BATCH: usize = 16;

pub struct Pipeline {
    pub tokenizer: Tokenizer,
    pub runner: Mutex<Runner>,
    pub unread: Turns<Stretch>,
    pub ready: Turns<Piece>,
    pub batch_tokens: usize,
}

/// Some neighbouring inputs of one call.
pub struct Stretch {
    pub source: Arc<Source>,
    pub range: Range<usize>,
}

pub struct Source {
    pub items: Items,
    pub prompt: String,
    pub query: Option<String>,
    pub truncate: bool,
    pub lead: std::sync::OnceLock<Result<Lead>>,
}

impl Pipeline {
    pub fn tokenize(&self, source: &Source, range: Range<usize>) -> Result<Vec<Piece>> {
        let lead =
            source.lead.get_or_init(|| self.tokenizer.lead(&source.prompt, source.query.as_deref(), source.truncate));
        let (lead, mut pieces) = (lead.as_ref().map_err(Clone::clone)?, Vec::<Piece>::new());
        let (mut one, most) = (Sequences::default(), self.batch_tokens / PIECES_PER_BATCH);
        for index in range {
            self.tokenizer.push(lead, &source.items, index, &mut one)?;
            match pieces.last_mut().map(|piece| &mut piece.sequences) {
                Some(last) if last.tokens.len() + one.tokens.len() <= most => {
                    last.tokens.append(&mut one.tokens);
                    last.extents.append(&mut one.extents);
                }
                _ => pieces.push(Piece { first: index, sequences: std::mem::take(&mut one) }),
            }
        }
        Ok(pieces)
    }

    /// The life of a tokenising thread.
    pub fn read(&self) {
        while self.unread.wait() {
            let mut is_first = true;
            for (call, Stretch { source, range }) in self.unread.take(|_| std::mem::take(&mut is_first)) {
                match self.tokenize(&source, range) {
                    Ok(pieces) => self.ready.push(&call, pieces),
                    Err(error) => call.fail(error),
                }
            }
        }
    }

    /// The life of a batching thread, which has one batch in flight.
    pub fn dispatch(&self) {
        while self.ready.wait() {
            let Some(_busy) = Busy::begin() else { return };
            // What comes during the wait for the runner joins the batch.
            let (mut runner, mut tokens) = (self.runner.lock(), 0);
            let pieces = self.ready.take(|Piece { sequences, .. }| {
                let is_first = tokens == 0;
                tokens += sequences.tokens.len();
                is_first || tokens <= self.batch_tokens
            });
            if pieces.is_empty() {
                continue;
            }
            let calls: Vec<Arc<Call>> = pieces.iter().map(|(call, _)| call.clone()).collect();
            let batch = runner.launch(pieces);
            drop(runner);
            if let Err(error) = batch.wait() {
                calls.iter().for_each(|call| call.fail(error.clone()));
            }
        }
    }
}
