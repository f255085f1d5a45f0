//! An ordered queue of work: allocation and launch.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use smallvec::SmallVec;

use super::accesses::{self, Mode};
use super::allocation::{Allocation, Home};
use super::arg::{self, Arg};
use super::element::Element;
use super::engine::Engine;
use super::kernel::Kernel;
use super::layout::{Layout, element_count};
use super::pending::{Pending, Step};
use super::recorder::Recorder;
use super::tensor::{Core, Tensor};
use super::timeline::Timeline;
use super::timelines::Lease;
use crate::backend::{Capabilities, Grid, Memory};
use crate::build::abi::DType;
use crate::error::{Error, Result, require};

/// An ordered queue of work on an engine's device. Clones are the same queue.
///
/// Calls enqueue and return. Work on other streams may run at the same time; where it shares a
/// tensor, the engine orders it.
#[derive(Clone)]
pub struct Stream {
    target: Arc<Target>,
    /// Tells streams apart in a profile.
    pub(super) id: u64,
    pub(super) name: Option<Arc<str>>,
    engine: Engine,
}

pub(super) enum Target {
    Timeline(Lease),
    Recorder(Recorder),
}

impl Engine {
    /// A new ordered queue of work, cheap enough for one a request.
    pub fn stream(&self) -> Result<Stream> {
        self.check()?;
        Ok(Stream::on_timeline(self, self.0.timelines.lease()?))
    }

    /// Resolves when all work enqueued so far, on every stream, has run.
    pub fn drain(&self) -> Pending<()> {
        let marks = || self.0.timelines.all().iter().map(|timeline| timeline.latest()).collect();
        Pending::new(self, self.check().and_then(|()| Step::after_all(marks(), || Ok(()))))
    }
}

impl Stream {
    pub(super) fn new(engine: &Engine, target: Target) -> Self {
        static CREATED: AtomicU64 = AtomicU64::new(1);
        Self {
            target: Arc::new(target),
            id: CREATED.fetch_add(1, Ordering::Relaxed),
            name: None,
            engine: engine.clone(),
        }
    }

    pub(super) fn on_timeline(engine: &Engine, lease: Lease) -> Self {
        Self::new(engine, Target::Timeline(lease))
    }

    /// The engine that this stream belongs to.
    pub fn engine(&self) -> &Engine {
        &self.engine
    }

    /// Names the stream in profiles and in nsys.
    #[must_use]
    pub fn named(mut self, name: &str) -> Self {
        self.timeline().iter().for_each(|timeline| timeline.queue().set_name(name));
        self.name = Some(name.into());
        self
    }

    /// A new tensor of zeros.
    pub fn zeros<T: Element>(&self, shape: impl AsRef<[usize]>) -> Result<Tensor<T>> {
        self.zeros_of(T::DTYPE, shape).map(Tensor::cast)
    }

    /// As [`zeros`](Self::zeros), for a type that is known only at run time.
    ///
    /// ```
    /// # use warpline::{DType, Engine};
    /// # let stream = Engine::builder().build()?.stream()?;
    /// let counts = stream.zeros_of(DType::U32, [2])?;
    /// assert_eq!(stream.download(&counts.typed::<u32>()?).wait()?, [0, 0]);
    /// # Ok::<(), warpline::Error>(())
    /// ```
    pub fn zeros_of(&self, dtype: DType, shape: impl AsRef<[usize]>) -> Result<Tensor> {
        let mut tensor = self.allocate(dtype, shape.as_ref(), self.timeline().ok())?;
        let _operation = self.operation("zeros", super::Work::bytes(tensor.bytes()));
        self.fill(&mut tensor, &[0]).map(|()| tensor)
    }

    /// A new tensor for a kernel to fill. Until then it holds whatever the engine last kept there,
    /// which may be another caller's data.
    pub fn empty<T: Element>(&self, shape: impl AsRef<[usize]>) -> Result<Tensor<T>> {
        self.output(T::DTYPE, shape.as_ref()).map(Tensor::cast)
    }

    /// As [`empty`](Self::empty), for a type that is known only at run time.
    pub fn empty_of(&self, dtype: DType, shape: impl AsRef<[usize]>) -> Result<Tensor> {
        self.output(dtype, shape.as_ref())
    }

    /// Resolves when the work enqueued so far on this stream has run.
    pub fn fence(&self) -> Pending<()> {
        Pending::new(
            &self.engine,
            self.timeline().and_then(|timeline| Step::after(timeline.tick()?, || Ok(Step::Done(())))),
        )
    }

    /// Enqueues a kernel, after the work that last wrote its inputs or used its outputs. An empty
    /// grid launches nothing.
    ///
    /// # Safety
    /// With this grid and these arguments, the kernel ends, stays within the views that it is given,
    /// writes only to those declared `&mut`, and has no data race of its own.
    pub unsafe fn launch(&self, kernel: &Kernel, grid: Grid, args: &[Arg<'_>]) -> Result<()> {
        let (name, params) = (kernel.name(), &kernel.signature()?.params);
        require!(args.len() == params.len(), "kernel `{name}` takes {} arguments, not {}", params.len(), args.len());
        let mut uses = SmallVec::<[_; 8]>::new();
        for (arg, param) in args.iter().zip(params) {
            let refuse = |why: &str| Error::InvalidInput(format!("argument `{}` of kernel `{name}` {why}", param.name));
            if let Some((core, mode)) = arg.tensor() {
                self.check_usable(core)?;
                arg::check_view(core, mode, param.kind).map_err(|why| refuse(&why))?;
                uses.push((core.allocation.accesses(), mode));
            } else if !arg.is_value_of(&param.kind) {
                return Err(refuse(arg::MISMATCH));
            }
        }
        if grid.is_empty() {
            return Ok(());
        }

        let program = self.engine.0.programs.get(&self.engine.0.device, self.capabilities(), kernel)?;
        let grid = grid.shared_bytes(grid.shared_bytes.max(kernel.shared_bytes));
        let launch = program.raw.prepare(grid, args.iter().map(Arg::value))?;
        let submit = || {
            let timeline = match &*self.target {
                Target::Timeline(lease) => &lease.timeline,
                Target::Recorder(recorder) => {
                    return recorder.record(launch, program, args.iter().filter_map(Arg::tensor));
                }
            };
            timeline.admit()?;
            let _timing = self.time_kernel(name);
            // SAFETY: `uses` orders the launch and keeps its memory, and the record below keeps its program;
            // the rest is the caller's condition.
            let mark = accesses::enqueue(timeline, &uses, |queue| unsafe { queue.launch(launch) })?;
            // Nothing writes a program, so there was nothing to wait for.
            program.accesses.record(Mode::Read, &mark);
            Ok(())
        };
        match &self.engine.0.auditor {
            None => submit(),
            Some(auditor) => auditor.watch(self, kernel, args, submit),
        }
    }

    pub(crate) fn capabilities(&self) -> &Capabilities {
        self.engine.capabilities()
    }

    /// A new contiguous tensor that a kernel will fill.
    pub(crate) fn output(&self, dtype: DType, shape: &[usize]) -> Result<Tensor> {
        let mut tensor = self.allocate(dtype, shape, self.timeline().ok())?;
        if self.engine.0.poison {
            // Guards also need the padding poisoned, or they would miss zeros written over zeros.
            let is_guarded = self.engine.guard_bytes() > 0;
            let bytes = if is_guarded { tensor.core.allocation.block.class.1 } else { tensor.bytes() };
            tensor.with_view_as(DType::U8, Layout::contiguous(&[bytes]), |bytes| self.fill(bytes, &[u8::MAX]))?;
        }
        Ok(tensor)
    }

    /// A new contiguous tensor, whose first write will come from `timeline`.
    pub(super) fn allocate(&self, dtype: DType, shape: &[usize], timeline: Option<&Arc<Timeline>>) -> Result<Tensor> {
        let bytes = element_count(shape)? * dtype.size() + self.engine.guard_bytes();
        let allocation = match self.recorder() {
            None => Allocation::new(&self.engine, Memory::Device, bytes, timeline)?,
            Some(recorder) => recorder.scratch(&self.engine, bytes)?,
        };
        Ok(Tensor::new(allocation, Layout::contiguous(shape), dtype))
    }

    pub(super) fn recorder(&self) -> Option<&Recorder> {
        if let Target::Recorder(recorder) = &*self.target { Some(recorder) } else { None }
    }

    /// The timeline, unless this stream is recording a graph.
    pub(super) fn timeline(&self) -> Result<&Arc<Timeline>> {
        match &*self.target {
            Target::Timeline(lease) => Ok(&lease.timeline),
            Target::Recorder(_) => {
                Err(Error::InvalidInput("a graph records only kernels, and no transfer or wait".into()))
            }
        }
    }

    /// Whether all work so far has run.
    #[cfg(feature = "embed")]
    pub(crate) fn is_idle(&self) -> Result<bool> {
        self.timeline()?.latest().poll()
    }

    pub(crate) fn check_can_wait(&self) -> Result<()> {
        self.timeline().map(drop)
    }

    pub(crate) fn check_usable(&self, core: &Core) -> Result<()> {
        require!(core.allocation.engine.is(&self.engine), "the tensor belongs to another engine");
        if let Home::Recording(arena) = &core.allocation.home {
            require!(
                self.recorder().is_some_and(|recorder| recorder.owns(arena)),
                "the tensor belongs to a graph's recording"
            );
        }
        Ok(())
    }
}

impl fmt::Debug for Stream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Stream").field("id", &self.id).field("name", &self.name).finish()
    }
}
