//! One call, from its admission to its answer.

use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;

use super::backlog::{Share, Tally};
use crate::build::abi::DType;
use crate::embed::{SparseVector, Times, Usage};
use crate::error::{Error, Result};
use crate::runtime::promise::Promise;
use crate::runtime::{Engine, Pending, Stream, Tensor};
use crate::{nn, ops};

/// What a call wants for each input.
#[derive(Clone, Copy, PartialEq)]
pub enum Want {
    Row,
    TensorRow(DType),
    /// The elements of its row that are not zero.
    SparseRow,
    TokenRows,
}

/// How much of each of the model's rows a call gets.
#[derive(Clone, Copy)]
pub struct Width {
    pub len: usize,
    pub is_cut: bool,
    /// Whether that part is scaled to length one.
    pub is_rescaled: bool,
}

/// Besides `inputs` and `times`, only the field that the call wants is filled.
#[derive(Default)]
pub struct Answer {
    pub inputs: Vec<Usage>,
    pub times: Times,
    pub values: Vec<f32>,
    pub tensor: Option<Tensor>,
    pub sparse: Vec<SparseVector>,
    pub token_values: Vec<Vec<f32>>,
}

pub struct Call {
    /// `None` once it has been answered. Callers wait for this lock, so it is only ever held briefly.
    open: Mutex<Option<Open>>,
    /// The caller's tensor has a lock of its own, because writing to it can compile a kernel.
    tensor: Mutex<Option<Tensor>>,
    /// The engine that holds the caller's tensor.
    engine: Engine,
    pub want: Want,
    pub width: Width,
    pub since: Instant,
    /// The bytes of its tokens that wait for the device.
    pub waiting: Tally,
    is_split: bool,
}

struct Open {
    answer: Answer,
    rows_left: usize,
    shares: [Share; 2],
    promise: Promise<Answer>,
}

impl Answer {
    /// An empty answer with room for `rows` inputs.
    pub fn new(engine: &Engine, want: Want, rows: usize, width: usize) -> Result<Self> {
        let mut answer = Self { inputs: vec![Usage::default(); rows], ..Self::default() };
        match want {
            Want::Row => answer.values = vec![0.0; rows * width],
            Want::TensorRow(dtype) => answer.tensor = Some(engine.stream()?.output(dtype, &[rows, width])?),
            Want::SparseRow => answer.sparse = vec![SparseVector::default(); rows],
            Want::TokenRows => answer.token_values = vec![Vec::new(); rows],
        }
        Ok(answer)
    }
}

impl Call {
    /// A call that `is_split` joins a queue more than once.
    pub fn new(
        engine: &Engine,
        shares: [Share; 2],
        mut answer: Answer,
        (want, width): (Want, Width),
        is_split: bool,
    ) -> (Arc<Self>, Pending<Answer>) {
        let ((promise, pending), tensor) = (Promise::new(engine), Mutex::new(answer.tensor.take()));
        let open = Mutex::new(Some(Open { rows_left: answer.inputs.len(), answer, shares, promise }));
        let (engine, since, waiting) = (engine.clone(), Instant::now(), Tally::default());
        (Arc::new(Self { open, tensor, engine, want, width, since, waiting, is_split }), pending)
    }

    pub fn is_split(&self) -> bool {
        self.is_split
    }

    /// False once it has failed, or its caller has gone.
    pub fn is_wanted(&self) -> bool {
        self.open.lock().as_ref().is_some_and(|open| !open.promise.is_abandoned())
    }

    /// Whether its rows go from that engine's batches straight into a tensor.
    pub fn has_tensor_on(&self, engine: &Engine) -> bool {
        matches!(self.want, Want::TensorRow(_)) && self.engine.is(engine)
    }

    /// Enqueues a copy of the model's `rows` into the caller's tensor.
    pub fn write(&self, stream: &Stream, first: usize, rows: &Tensor<f32>) -> Result<()> {
        let rows = rows.slice(1, ..self.width.len)?;
        let rows = &if self.width.is_rescaled { nn::normalize(stream, &rows)? } else { rows };
        let mut tensor = self.tensor.lock();
        let Some(tensor) = tensor.as_mut() else { return Ok(()) };
        tensor.with_layout(tensor.layout().window([&(first..first + rows.shape()[0])]), |part| {
            ops::map_in_place(stream, part, rows, |old, new| new.cast_to(old.dtype))
        })
    }

    /// As [`write`](Self::write), for rows that another engine made.
    pub fn write_from_host(&self, first: usize, rows: &[f32], count: usize) -> Result<()> {
        let stream = &self.engine.stream()?;
        self.write(stream, first, &stream.upload(rows, [count, rows.len() / count])?)
    }

    /// Takes the results of the inputs from `first` on: for each, its row or its tokens' rows. Where the row has gone
    /// into a tensor, any values that show whether it is finite will do.
    pub fn receive<'a>(
        &self,
        first: usize,
        inputs: &[Usage],
        times: Times,
        results: impl Iterator<Item = &'a [f32]> + Clone,
    ) {
        let is_finite = |values: &[f32]| values.iter().fold(true, |all, value| all & value.is_finite());
        if let Some(input) = results.clone().position(|values| !is_finite(values)) {
            let why = format!("the model's activations overflowed on input {}; load it as bf16 or f32", first + input);
            return self.fail(Error::Unsupported(why));
        }
        // These copies take long, so they are made outside the lock.
        let sparse = results.clone().take_while(|_| self.want == Want::SparseRow).map(SparseVector::of_dense).collect();
        let token_values = results.clone().take_while(|_| self.want == Want::TokenRows).map(Vec::from).collect();

        let mut slot = self.open.lock();
        let Some(open) = slot.as_mut() else { return };
        let (answer, places, len) = (&mut open.answer, first..first + inputs.len(), self.width.len);
        match self.want {
            Want::Row => {
                let rows = answer.values[first * len..].chunks_mut(len);
                rows.zip(results).for_each(|(row, whole)| self.width.cut(whole, row));
            }
            Want::TensorRow(_) => {}
            Want::SparseRow => move_to(&mut answer.sparse[first..], sparse),
            Want::TokenRows => move_to(&mut answer.token_values[first..], token_values),
        }
        answer.inputs[places].copy_from_slice(inputs);
        answer.times = times;
        open.rows_left -= inputs.len();
        let finished = slot.take_if(|open| open.rows_left == 0);
        drop(slot);
        if let Some(mut open) = finished {
            // Every row has been written, so this lock is free.
            open.answer.tensor = self.tensor.lock().take();
            open.close(Ok(()));
        }
    }

    pub fn fail(&self, error: Error) {
        let open = self.open.lock().take();
        open.into_iter().for_each(|open| open.close(Err(error.clone())));
    }
}

fn move_to<T>(places: &mut [T], items: Vec<T>) {
    places.iter_mut().zip(items).for_each(|(place, item)| *place = item);
}

impl Width {
    fn cut(self, whole: &[f32], part: &mut [f32]) {
        part.copy_from_slice(&whole[..self.len]);
        if self.is_rescaled {
            let length = part.iter().map(|value| value * value).sum::<f32>().sqrt().max(1e-12);
            part.iter_mut().for_each(|value| *value /= length);
        }
    }
}

impl Open {
    fn close(self, outcome: Result<()>) {
        // First, so that the caller finds room for its next call.
        drop(self.shares);
        self.promise.keep(outcome.map(|()| self.answer));
    }
}
