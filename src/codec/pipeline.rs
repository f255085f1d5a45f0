//! Finishes an encoder's or a decoder's batches on helper threads, so that waiting for the device, downloading and
//! checksumming overlap the caller's I/O.

use std::collections::VecDeque;
use std::{io, mem};

use super::BATCHES_IN_FLIGHT;
use crate::runtime::blocking::offload;
use crate::runtime::promise::Promise;
use crate::{Engine, Pending, Result};

/// Runs steps one at a time and in order. They share a `State`, and each gives an `Output`.
pub(super) struct Pipeline<State, Output> {
    engine: Engine,
    /// As the last step leaves it. A step that fails passes none on, which cancels the later ones.
    state: Pending<State>,
    outputs: VecDeque<Pending<io::Result<Output>>>,
}

impl<State: Send + 'static, Output: Send + 'static> Pipeline<State, Output> {
    pub fn new(engine: &Engine, state: State) -> Self {
        Self { engine: engine.clone(), state: Pending::ready(engine, state), outputs: VecDeque::new() }
    }

    pub fn is_full(&self) -> bool {
        self.outputs.len() >= BATCHES_IN_FLIGHT
    }

    /// `fetch` gives the step its input, and runs at once, beside the earlier steps.
    pub fn push<Input>(
        &mut self,
        fetch: impl FnOnce() -> Result<Input> + Send + 'static,
        step: impl FnOnce(&mut State, Input) -> io::Result<Output> + Send + 'static,
    ) -> Result<()> {
        let (pass_on, next) = Promise::new(&self.engine);
        let (previous, engine) = (mem::replace(&mut self.state, next), self.engine.clone());
        self.outputs.push_back(offload(&self.engine, move || {
            let input = fetch();
            // Jobs start in order, so the one that this waits for already has a thread.
            let mut state = previous.wait()?;
            let output = input.map_err(io::Error::from).and_then(|input| step(&mut state, input));
            let output = output.inspect(|_| pass_on.keep(Ok(state)));
            Ok(Pending::ready(&engine, output))
        })?);
        Ok(())
    }

    /// Waits for the oldest step's output. `None` if all have been taken.
    pub fn pop(&mut self) -> io::Result<Option<Output>> {
        self.outputs.pop_front().map(|output| output.wait()?).transpose()
    }

    /// Waits for the last step, and gives the state that it left.
    pub fn finish(mut self) -> Result<State> {
        let (_, broken) = Promise::new(&self.engine);
        mem::replace(&mut self.state, broken).wait()
    }
}

impl<State, Output> Drop for Pipeline<State, Output> {
    /// Waits, so that a dropped stream holds no memory and no handle on its engine.
    fn drop(&mut self) {
        self.outputs.drain(..).for_each(|output| drop(output.wait()));
    }
}
