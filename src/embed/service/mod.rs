//! Dynamic batching: a model shared between callers, with admission control and the threads that tokenise and dispatch.

mod backlog;
mod call;
mod delivery;
mod meter;
mod pipeline;
mod precedence;
mod runner;
mod turns;

use std::path::Path;
use std::sync::Arc;
use std::thread;

pub use call::{Answer, Want};
pub use meter::Stats;

use super::input::{Items, Prompt};
use super::model::{Head, Model, Task};
use super::network::Network;
use super::tokenize::Tokenizer;
use super::{Input, Options};
use crate::backend::{Thread, start_thread};
use crate::build::abi::DType;
use crate::error::{Error, Result, require};
use crate::runtime::{Engine, Pending};
use call::{Call, Width};
use delivery::Tallies;
use pipeline::{Pipeline, Source, Station, Stretch};
use precedence::Precedence;
use runner::Runner;

/// A batch's default tokens for each multiprocessor: two waves of the largest matrix tiles.
const BATCH_TOKENS_EACH: usize = 256;
/// One batch runs while the next is packed and enqueued.
const BATCHES_IN_FLIGHT: usize = 2;
/// Urgent calls have threads of their own to tokenise them, since the others may all be on long texts.
const URGENT_READERS: usize = 2;
/// A caller tokenises this much itself, which is quicker than waking a thread.
const INLINE_TEXT_BYTES: usize = 512;
const INLINE_TOKEN_BYTES: usize = 256 << 10;
/// The input that a tokenising thread takes from a call at one turn.
const STRETCH_BYTES: usize = 8 << 10;
/// What an input costs besides its own bytes.
const ITEM_BYTES: usize = 64;

pub struct Service {
    bulk: Arc<Pipeline>,
    urgent: Arc<Pipeline>,
    readers: Vec<Thread>,
    dispatchers: Vec<Thread>,
    tallies: Tallies,
    pub head: Head,
    pub dtype: DType,
    /// The floats in a text's row, and in a token's.
    pub width: usize,
    pub token_width: usize,
    /// The first engine, which holds the tensors that calls return.
    engine: Engine,
}

impl Service {
    pub fn start(engines: &[Engine], folder: &Path, task: Task, options: Options) -> Result<Arc<Self>> {
        let engine = engines.first().ok_or_else(|| Error::InvalidInput("a model needs an engine".into()))?.clone();
        let model = Model::read(folder, task, options)?;
        require!(options.batch_tokens != Some(0), "a batch needs room for a token");
        let (mut tokenizer, tallies) = (Tokenizer::load(&model)?, Tallies::default());
        let (mut bulk, mut urgent, mut width) = (Vec::new(), Vec::new(), 0);
        let mut dtype = model.description.dtype;
        for engine in engines {
            let stream = engine.stream()?.named("embed");
            let network = Arc::new(Network::load(&stream, &model, options, tokenizer.answers())?);
            (width, tokenizer.runnable) = (network.width(), tokenizer.runnable.min(network.longest));
            dtype = network.dtype;
            let wanted = options.batch_tokens.unwrap_or(BATCH_TOKENS_EACH * engine.capabilities().multiprocessors);
            let (batch_tokens, precedence) = (wanted.min(network.max_batch_tokens), Arc::<Precedence>::default());
            let runner = |stream, yields| Runner::new(stream, network.clone(), batch_tokens, yields, tallies.clone());
            bulk.push(Station::new(runner(stream, Some(precedence.clone()))?, None));
            urgent.push(Station::new(runner(engine.stream()?.named("embed, urgent"), None)?, Some(precedence)));
        }
        let tokenizer = Arc::new(tokenizer);
        let [bulk, urgent] = [bulk, urgent].map(|stations| Pipeline::new(&tokenizer, stations, options.queue_bytes));
        let (readers, dispatchers, token_width) = (Vec::new(), Vec::new(), model.description.hidden);
        let mut service =
            Self { bulk, urgent, readers, dispatchers, tallies, head: model.head, dtype, width, token_width, engine };

        let cores = thread::available_parallelism().map_or(1, usize::from);
        let threads =
            [(service.bulk.clone(), BATCHES_IN_FLIGHT, cores), (service.urgent.clone(), 1, cores.min(URGENT_READERS))];
        for (pipeline, in_flight, readers) in threads {
            for station in (0..in_flight).flat_map(|_| 0..engines.len()) {
                let pipeline = pipeline.clone();
                service.dispatchers.push(start_thread("warpline-batch", move || pipeline.dispatch(station))?);
            }
            for pipeline in std::iter::repeat_n(pipeline, readers) {
                service.readers.push(start_thread("warpline-text", move || pipeline.read())?);
            }
        }
        Ok(Arc::new(service))
    }

    pub fn tokenizer(&self) -> &Tokenizer {
        &self.bulk.tokenizer
    }

    pub fn batch_tokens(&self) -> usize {
        self.bulk.batch_tokens
    }

    pub fn stats(&self) -> Stats {
        let [bulk, urgent] = [&self.bulk, &self.urgent].map(|pipeline| pipeline.backlog.load());
        Stats { waiting_calls: bulk.0 + urgent.0, waiting_bytes: bulk.1 + urgent.1, ..self.tallies.lock().clone() }
    }

    /// With a query, each input is the second of a pair.
    pub fn call(&self, query: Option<&str>, input: Input, want: Want) -> Pending<Answer> {
        Pending::start(&self.engine, || self.submit(query, input, want))
    }

    fn width_for(&self, want: Want, dimensions: Option<usize>) -> Result<Width> {
        if let Want::TensorRow(dtype) = want {
            require!(dtype.is_float(), "vectors cannot be {dtype}");
            self.engine.check_supports(dtype)?;
        }
        let Some(len) = dimensions else { return Ok(Width { len: self.width, is_cut: false, is_rescaled: false }) };
        let is_vector =
            matches!(want, Want::Row | Want::TensorRow(_)) && self.head.labels.is_empty() && !self.head.is_yes_no();
        require!(is_vector, "only a text's dense vector can have fewer dimensions");
        require!((1..=self.width).contains(&len), "the model's vectors have {} dimensions, not {len}", self.width);
        Ok(Width { len, is_cut: true, is_rescaled: self.head.normalizes() })
    }

    fn submit(&self, query: Option<&str>, input: Input, want: Want) -> Result<Pending<Answer>> {
        // In a forked child this fails before it takes a lock that a thread of the parent may have held.
        self.engine.check()?;
        let Input { items, prompt, truncate, keep, dimensions, is_urgent } = input;
        let (pipeline, tokenizer) = (if is_urgent { &self.urgent } else { &self.bulk }, self.tokenizer());
        let (rows, width, are_texts) =
            (items.len(), self.width_for(want, dimensions)?, !matches!(items, Items::Tokens(_)));
        require!(
            are_texts || (query.is_none() && matches!(prompt, Prompt::Default)),
            "token ids take no prompt and no query"
        );
        require!(query.is_none() || !matches!(items, Items::Pairs(_)), "pairs take no query");
        let prompt = if are_texts { tokenizer.text_of(&prompt)? } else { "" };
        let lead_bytes = prompt.len() + query.map_or(0, str::len);
        let bytes_of = |index| lead_bytes + items.bytes(index);
        let bytes: usize = (0..rows).map(bytes_of).sum();
        let floats = match (want, &items) {
            (Want::TokenRows, Items::Tokens(all)) => {
                all.iter().map(|ids| ids.len().min(tokenizer.max_tokens()) * self.token_width).sum()
            }
            (Want::TokenRows, _) => {
                (0..rows).map(|index| tokenizer.most_tokens(bytes_of(index)) * self.token_width).sum()
            }
            _ => rows * width.len,
        };
        let shares = pipeline.backlog.admit(bytes + rows * ITEM_BYTES + floats * size_of::<f32>())?;

        let answer = Answer::new(&self.engine, want, rows, width.len)?;
        if rows == 0 {
            return Ok(Pending::ready(&self.engine, answer));
        }
        let is_inline = bytes + rows <= if are_texts { INLINE_TEXT_BYTES } else { INLINE_TOKEN_BYTES };
        let stretches = if is_inline { Vec::new() } else { cut(rows, bytes_of) };
        let (prompt, query, cutting) = (prompt.into(), query.map(Into::into), tokenizer.cutting(truncate, keep));
        let source = Source { items, prompt, query, cutting, lead: Default::default() };
        let is_alone = !is_urgent && pipeline.backlog.holds_only(&shares);
        let (call, answer) = Call::new(&self.engine, shares, answer, (want, width), stretches.len() > 1);
        if !is_inline {
            let source = Arc::new(source);
            pipeline
                .unread
                .push(&call, stretches.into_iter().map(|range| Stretch { source: source.clone(), range }).collect());
            return Ok(answer);
        }

        let pieces = pipeline.tokenize(&source, 0..rows, |bytes| pipeline.backlog.hold(bytes))?;
        // With nothing to merge with, a small call goes straight to the device and waits for it itself.
        match pipeline.stations[0].runner.try_lock().filter(|runner| is_alone && runner.is_free_for(&call, &pieces)) {
            Some(mut runner) => Ok(runner
                .launch(pieces.into_iter().map(|piece| (call.clone(), piece)).collect())
                .and_then(|()| Ok(answer))),
            None => {
                pipeline.ready.push(&call, pieces);
                Ok(answer)
            }
        }
    }
}

/// Ranges of inputs that each have about a stretch's bytes.
fn cut(count: usize, bytes_of: impl Fn(usize) -> usize) -> Vec<std::ops::Range<usize>> {
    let (mut ranges, mut start, mut bytes) = (Vec::new(), 0, 0);
    for index in 0..count {
        bytes += bytes_of(index) + ITEM_BYTES;
        if bytes >= STRETCH_BYTES || index + 1 == count {
            ranges.push(start..index + 1);
            (start, bytes) = (index + 1, 0);
        }
    }
    ranges
}

impl Drop for Service {
    fn drop(&mut self) {
        if self.engine.is_inherited() {
            return self.readers.drain(..).chain(self.dispatchers.drain(..)).for_each(Thread::join);
        }
        [&self.bulk, &self.urgent].into_iter().for_each(|pipeline| pipeline.unread.close());
        self.readers.drain(..).for_each(Thread::join);
        [&self.bulk, &self.urgent].into_iter().for_each(|pipeline| pipeline.ready.close());
        self.dispatchers.drain(..).for_each(Thread::join);
    }
}
