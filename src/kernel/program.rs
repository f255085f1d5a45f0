//! Defining a kernel, and launching it.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use super::ir::{Settings, Space};
use super::launch::Definition;
use super::parameters::{Body, Parameters};
use crate::backend::{AutoRepresentation, Grid};
use crate::build::abi::is_identifier;
use crate::error::{Result, require};
use crate::runtime::{Engine, Stream};

const DEFAULT_THREADS: usize = 256;
const MAX_THREADS: u32 = 1024;
/// These buffers and one for the scalars fill the eight bindings that every adapter has.
pub const MAX_BUFFERS: usize = 7;

/// Defines a kernel with blocks of 256 threads, by running `body` once. [`builder`] has the options.
///
/// # Errors
/// [`Error::InvalidInput`](crate::Error::InvalidInput) for a mistake in the closure, such as a barrier that only some
/// threads reach, and [`Error::Unsupported`](crate::Error::Unsupported) for a function that a type lacks. The message
/// names the line.
pub fn define<P: Parameters>(name: &str, body: impl Body<P>) -> Result<Program<P>> {
    builder(name).define(body)
}

/// Starts a kernel's definition. Its name is letters, digits and underscores, and profilers show it.
///
/// ```
/// # use warpline::kernel::{self, Context, Out};
/// let lanes = kernel::builder("lanes").threads(64).define(|k: Context, y: Out<u32>| {
///     y.store(k.thread_index(), k.lane());
/// })?;
/// # Ok::<(), warpline::Error>(())
/// ```
pub fn builder(name: &str) -> Builder {
    Builder(Settings::new(name, DEFAULT_THREADS))
}

/// A kernel's options, from [`builder`].
#[derive(Clone, Debug)]
#[must_use]
pub struct Builder(Settings);

impl Builder {
    /// The threads in a block. Every device allows 256, and most allow 1,024.
    pub fn threads(self, threads: u32) -> Self {
        Self(Settings { threads, ..self.0 })
    }

    /// Drops the bounds checks, and the bound on [`repeat_while`](super::Context::repeat_while).
    ///
    /// # Safety
    /// In every launch of the program, each index is in range, and each loop ends.
    pub unsafe fn unchecked(self) -> Self {
        Self(Settings { checked: false, ..self.0 })
    }

    /// As [`define`].
    pub fn define<P: Parameters>(self, body: impl Body<P>) -> Result<Program<P>> {
        let Settings { name, threads, .. } = &self.0;
        require!(is_identifier(name), "a kernel's name is letters, digits and underscores, unlike {name:?}");
        require!((1..=MAX_THREADS).contains(threads), "a block has 1 to {MAX_THREADS} threads, not {threads}");
        let definition = Definition::new(self.0, &[], |k, parameters| body.run(k, parameters))?;
        let buffers = definition.code.memories.iter().filter(|memory| matches!(memory.space, Space::Global { .. }));
        require!(buffers.count() <= MAX_BUFFERS, "a kernel takes at most {MAX_BUFFERS} buffers");
        Ok(Program { definition: Arc::new(definition), parameters: PhantomData })
    }
}

/// A defined kernel, whose closure takes the parameters `P`. It belongs to no engine, and each one compiles it on first
/// use. Clones share it.
pub struct Program<P> {
    definition: Arc<Definition>,
    parameters: PhantomData<fn(P)>,
}

impl<P: Parameters> Program<P> {
    /// Enqueues the kernel, with a tuple of one argument for each parameter. An empty grid launches nothing.
    ///
    /// # Errors
    /// [`Error::InvalidInput`](crate::Error::InvalidInput) if an output is shared, or is not contiguous.
    /// [`Error::Unsupported`](crate::Error::Unsupported) if the device lacks a type, the threads or the shared memory;
    /// or if a buffer has over 2³¹ elements, or on wgpu exceeds a binding.
    pub fn launch(&self, stream: &Stream, grid: Grid, arguments: P::Arguments<'_>) -> Result<()> {
        // SAFETY: `P` declared the parameters and binds the arguments. Whoever dropped the checks vouched for the rest.
        unsafe { self.definition.launch(stream, grid, P::bind(arguments)) }
    }

    /// Compiles the kernel now, so that its first launch need not. Blocks.
    pub fn prepare(&self, engine: &Engine) -> Result<()> {
        engine.load(self.definition.kernel(engine)?)
    }

    /// The PTX or the WGSL that this engine's driver gets.
    pub fn representation(&self, engine: &Engine) -> Result<AutoRepresentation> {
        engine.representation(self.definition.kernel(engine)?)
    }
}

impl<P> Clone for Program<P> {
    fn clone(&self) -> Self {
        Self { definition: self.definition.clone(), parameters: PhantomData }
    }
}

impl<P> fmt::Debug for Program<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Program({})", self.definition.code.settings.name)
    }
}
