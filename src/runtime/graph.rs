//! Work recorded once and replayed as one submission.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use super::Work;
use super::accesses::{self, Mode};
use super::allocation::{Allocation, Arena, Home};
use super::arg::{self, Arg};
use super::element::Element;
use super::engine::Engine;
use super::layout::{Layout, element_count};
use super::recorder::{Recorder, Tape};
use super::stream::{Stream, Target};
use super::tensor::Tensor;
use crate::backend::Replay;
use crate::error::{Error, Result, require};

/// Operations recorded once, for fixed shapes, and replayed with one call to the driver.
///
/// A graph owns its inputs, outputs and scratch. Other tensors that it reads stay alive, and cannot
/// be written, for as long as it lives, unless [`Recording::state`] declares them.
///
/// ```
/// use warpline::{Engine, Graph, ops};
///
/// let engine = Engine::builder().build()?;
/// let (mut graph, (input, output)) = Graph::record(&engine, |recording| {
///     let (input, x) = recording.input::<f32>([2, 2])?;
///     let sums = ops::sum(recording.stream(), &x, 1)?;
///     Ok((input, recording.output(&sums)?))
/// })?;
///
/// let stream = engine.stream()?;
/// graph.write(&stream, input, &[1.0, 2.0, 3.0, 4.0])?;
/// graph.replay(&stream)?;
/// assert_eq!(stream.download(&graph.output(&stream, output)?).wait()?, [3.0, 7.0]);
/// # Ok::<(), warpline::Error>(())
/// ```
pub struct Graph {
    replay: Replay,
    /// Each input, and whether it has been written.
    inputs: Vec<(Tensor, bool)>,
    outputs: Vec<Tensor>,
    replayed: bool,
    tape: Tape,
    arena: Arc<Arena>,
    id: u64,
    engine: Engine,
}

/// A graph being recorded, given to the closure of [`Graph::record`].
#[derive(Debug)]
pub struct Recording {
    stream: Stream,
    inputs: Vec<Tensor>,
    outputs: Vec<Tensor>,
}

macro_rules! ports {
    ($($(#[$doc:meta])* $name:ident,)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug)]
        pub struct $name<T> {
            graph: u64,
            index: usize,
            element: PhantomData<T>,
        }
    )*};
}

ports! {
    /// Names one input of a [`Graph`].
    GraphInput,
    /// Names one output of a [`Graph`].
    GraphOutput,
}

impl Recording {
    /// The stream to run operations on. It takes no transfer and no wait.
    pub fn stream(&self) -> &Stream {
        &self.stream
    }

    /// Declares an input: its name for later, and the tensor to compute from.
    pub fn input<T: Element>(&mut self, shape: impl AsRef<[usize]>) -> Result<(GraphInput<T>, Tensor<T>)> {
        let shape = shape.as_ref();
        let allocation = self.recorder().fresh(self.stream.engine(), element_count(shape)? * size_of::<T>())?;
        let tensor = Tensor::new(allocation, Layout::contiguous(shape), T::DTYPE);
        self.inputs.push(tensor.clone());
        Ok((GraphInput { graph: self.stream.id, index: self.inputs.len() - 1, element: PhantomData }, tensor.cast()))
    }

    /// Declares an output.
    pub fn output<T: Element>(&mut self, tensor: &Tensor<T>) -> Result<GraphOutput<T>> {
        self.stream.check_usable(&tensor.core)?;
        // A handle on state would keep every replay from writing it.
        let is_state = self.recorder().is_state(&tensor.core);
        self.outputs.push(if is_state { self.stream.copy(tensor)? } else { tensor.clone() }.into_untyped());
        Ok(GraphOutput { graph: self.stream.id, index: self.outputs.len() - 1, element: PhantomData })
    }

    /// Declares a tensor that the graph may read and write, and that stays yours between replays, such as a cache or
    /// a running sum. Declare it before its first use, and lend it to each [`Graph::replay_with`].
    ///
    /// ```
    /// # use warpline::{Arg, Engine, Graph, ops};
    /// # let engine = Engine::builder().build()?;
    /// # let stream = engine.stream()?;
    /// let mut totals = stream.zeros::<i32>([3])?;
    /// let (mut graph, input) = Graph::record(&engine, |recording| {
    ///     recording.state(&mut totals)?;
    ///     let (input, x) = recording.input::<i32>([2])?;
    ///     ops::map_in_place(recording.stream(), &mut *totals.slice_mut(0, 1..)?, &x, |total, x| total + x)?;
    ///     Ok(input)
    /// })?;
    /// graph.write(&stream, input, &[1, 2])?;
    /// graph.replay_with(&stream, [Arg::write(&mut totals)])?;
    /// graph.replay_with(&stream, [Arg::write(&mut totals)])?;
    /// assert_eq!(stream.download(&totals).wait()?, [0, 2, 4]);
    /// # Ok::<(), warpline::Error>(())
    /// ```
    pub fn state<T>(&mut self, tensor: &mut Tensor<T>) -> Result<()> {
        self.stream.check_usable(&tensor.core)?;
        let is_scratch = matches!(tensor.core.allocation.home, Home::Recording(_));
        require!(!is_scratch, "a graph's state must be made outside its recording");
        tensor.check_writable()?;
        self.recorder().declare_state(&tensor.core)
    }

    fn recorder(&self) -> &Recorder {
        self.stream.recorder().expect("a recording's stream records")
    }
}

/// A recorded tensor, as one that ordinary streams accept.
fn outside(tensor: &Tensor) -> Tensor {
    let Allocation { block, home: Home::Recording(_), engine } = &*tensor.core.allocation else {
        return tensor.clone();
    };
    Tensor::new(
        Allocation { block: block.clone(), home: Home::Elsewhere, engine: engine.clone() },
        tensor.layout().clone(),
        tensor.dtype(),
    )
}

impl Graph {
    /// Records what `body` enqueues, without running it, and returns what `body` returns. Blocks to
    /// compile the kernels.
    pub fn record<R>(engine: &Engine, body: impl FnOnce(&mut Recording) -> Result<R>) -> Result<(Self, R)> {
        let stream = Stream::new(engine, Target::Recorder(Recorder::new()));
        let mut recording = Recording { stream, inputs: Vec::new(), outputs: Vec::new() };
        let value = body(&mut recording)?;
        let mut tape = recording.recorder().finish()?;
        let graph = Self {
            replay: engine.0.device.replay(std::mem::take(&mut tape.launches))?,
            inputs: recording.inputs.iter().map(|input| (outside(input), false)).collect(),
            outputs: recording.outputs.iter().map(outside).collect(),
            replayed: false,
            tape,
            arena: recording.recorder().arena.clone(),
            id: recording.stream.id,
            engine: engine.clone(),
        };
        Ok((graph, value))
    }

    /// Sets an input from the host. It keeps that value until it is set again.
    pub fn write<T: Element>(&mut self, stream: &Stream, input: GraphInput<T>, data: &[T]) -> Result<()> {
        self.set(stream, input, |target| {
            require!(data.len() == target.len(), "{} elements do not fill shape {:?}", data.len(), target.shape());
            let _operation = stream.operation("upload", Work::bytes(target.bytes()));
            stream.stage(stream.timeline()?, bytemuck::cast_slice(data), &target.core.allocation, 0)
        })
    }

    /// Sets an input from a tensor of its shape.
    pub fn write_tensor<T: Element>(
        &mut self,
        stream: &Stream,
        input: GraphInput<T>,
        tensor: &Tensor<T>,
    ) -> Result<()> {
        self.set(stream, input, |target| {
            require!(
                tensor.shape() == target.shape(),
                "the input has shape {:?}, not {:?}",
                target.shape(),
                tensor.shape()
            );
            let _operation = stream.operation("copy", Work::bytes(2 * target.bytes()));
            stream.copy_view(tensor.as_untyped(), target)
        })
    }

    fn set<T>(
        &mut self,
        stream: &Stream,
        input: GraphInput<T>,
        write: impl FnOnce(&mut Tensor) -> Result<()>,
    ) -> Result<()> {
        self.check(stream, input.graph)?;
        let (target, written) = &mut self.inputs[input.index];
        write(target).map(|()| *written = true)
    }

    /// Enqueues the recorded work.
    pub fn replay(&mut self, stream: &Stream) -> Result<()> {
        self.replay_with(stream, [])
    }

    /// Enqueues the recorded work of a graph that has state. `state` lends each tensor that [`Recording::state`]
    /// declared, by [`Arg::write`], in any order.
    ///
    /// # Errors
    /// [`Error::InvalidInput`] if one is missing, was not declared, or is not the only handle on its memory.
    pub fn replay_with<'a>(&mut self, stream: &Stream, state: impl IntoIterator<Item = Arg<'a>>) -> Result<()> {
        self.check(stream, self.id)?;
        let state = state.into_iter().map(|arg| self.borrow_state(&arg)).collect::<Result<Vec<_>>>()?;
        // Each is the only handle on its memory, so none is there twice.
        let (lent, declared) = (state.len(), self.tape.state.len());
        require!(lent == declared, "the graph has {declared} state tensors, and `replay_with` was lent {lent}");
        require!(self.inputs.iter().all(|(_, written)| *written), "an input of the graph has not been written");
        let (timeline, leases) = (stream.timeline()?, self.arena.leases.lock());
        let uses: Vec<_> = (leases.iter().map(|lease| (lease.accesses(), Mode::Write)))
            .chain(state.iter().map(|tensor| (tensor.accesses(), Mode::Write)))
            .chain(self.tape.captured.iter().map(|tensor| (tensor.accesses(), Mode::Read)))
            .chain(self.tape.programs.iter().map(|program| (&program.accesses, Mode::Read)))
            .collect();
        timeline.admit()?;
        let _operation = stream.operation("graph", Work::default());
        // SAFETY: `uses` orders and keeps all that the launches use, each of which was vouched for.
        accesses::enqueue(timeline, &uses, |queue| unsafe { queue.replay(&self.replay) })?;
        self.replayed = true;
        Ok(())
    }

    fn borrow_state<'a>(&self, lent: &Arg<'a>) -> Result<&'a Allocation> {
        let refuse = |why: &str| Error::InvalidInput(format!("a tensor lent to the graph {why}"));
        let Some((core, Mode::Write)) = lent.tensor() else { return Err(refuse("needs `Arg::write`")) };
        if !self.tape.is_state(core) {
            return Err(refuse("is not its state"));
        }
        arg::check_writable(core).map_err(|why| refuse(&why))?;
        Ok(&core.allocation)
    }

    /// A copy of an output of the latest replay.
    pub fn output<T: Element>(&self, stream: &Stream, output: GraphOutput<T>) -> Result<Tensor<T>> {
        self.check(stream, output.graph)?;
        require!(self.replayed, "the graph has not been replayed");
        stream.copy(&self.outputs[output.index]).map(Tensor::cast)
    }

    /// As `output`, for reads that are all enqueued before the next replay. It is a copy only if a
    /// download would fetch it later, in chunks.
    #[cfg(feature = "embed")]
    pub(crate) fn lend_output<T: Element>(&self, stream: &Stream, output: GraphOutput<T>) -> Result<Tensor<T>> {
        let own = &self.outputs[output.index];
        if own.bytes() <= stream.chunk_bytes() { Ok(own.clone().cast()) } else { self.output(stream, output) }
    }

    fn check(&self, stream: &Stream, graph: u64) -> Result<()> {
        require!(graph == self.id, "that input or output belongs to another graph");
        require!(stream.engine().is(&self.engine), "the graph belongs to another engine");
        stream.timeline().map(drop)
    }
}

impl fmt::Debug for Graph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Graph").field("inputs", &self.inputs).field("outputs", &self.outputs).finish_non_exhaustive()
    }
}
