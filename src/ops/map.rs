//! Fused element-wise operations.

use std::marker::PhantomData;
use std::sync::Arc;

use smallvec::SmallVec;

use crate::backend::AutoRepresentation;
use crate::build::abi::DType;
use crate::error::{Error, Result, require};
use crate::expr::{Arguments, Checked, Expr, Inputs, Outputs, TypedArguments, launch};
use crate::kernel::MAX_BUFFERS;
use crate::kernel::formula::{self, Traced};
use crate::runtime::layout::{Dims, broadcast_shapes};
use crate::runtime::{Engine, Kernel, Stream, Tensor, Work};

/// Applies a closure to each element of the inputs, which broadcast together, in one kernel.
///
/// The closure runs once, on the host, to record its steps; see [`Expr`] for what it can do. The
/// first use of a formula compiles it, which [`Map::prepare`] can do ahead.
///
/// ```
/// # use warpline::{Engine, ops};
/// # let stream = Engine::builder().build()?.stream()?;
/// let x = stream.upload(&[1.0_f32, -2.0, 3.0, -4.0], [2, 2])?;
/// let bias = stream.upload(&[1_i32, 3], [2])?;
/// let y = ops::map(&stream, (&x, &bias), |(x, bias)| (x + bias.cast()).relu() * 0.5)?;
/// assert_eq!(stream.download(&y).wait()?, [1.0, 0.5, 2.0, 0.0]);
/// # Ok::<(), warpline::Error>(())
/// ```
///
/// # Errors
/// [`Error::InvalidInput`] if the shapes do not broadcast, or a scalar does not fit the type beside it.
/// [`Error::Unsupported`] if the closure uses a function that its type lacks, or a type that the device lacks.
#[doc(alias = "elementwise", alias = "ufunc")]
pub fn map<I: Inputs, O>(stream: &Stream, inputs: I, body: impl FnOnce(I::Arguments) -> Expr<O>) -> Result<Tensor<O>> {
    let tensors = inputs.tensors();
    let dtypes = dtypes_of(&tensors);
    run_one(stream, &Traced::record(&dtypes, || [body(Arguments::load(&dtypes)).finish()].into())?, &[], &tensors)
}

/// As [`map`], for a closure that gives a tuple of two to four results. The inputs are read once for all of them.
///
/// ```
/// # use warpline::{Engine, ops};
/// # let stream = Engine::builder().build()?.stream()?;
/// let seconds = stream.upload(&[59, 61, 135], [3])?;
/// let (minutes, rest) = ops::map_many(&stream, &seconds, |s| (s / 60, s % 60))?;
/// assert_eq!(stream.download(&minutes).wait()?, [0, 1, 2]);
/// assert_eq!(stream.download(&rest).wait()?, [59, 1, 15]);
/// # Ok::<(), warpline::Error>(())
/// ```
///
/// # Errors
/// As for [`map`], and [`Error::InvalidInput`] for more than seven inputs and outputs in all.
pub fn map_many<I: Inputs, O: Outputs>(
    stream: &Stream,
    inputs: I,
    body: impl FnOnce(I::Arguments) -> O,
) -> Result<O::Tensors> {
    let tensors = inputs.tensors();
    let dtypes = dtypes_of(&tensors);
    let traced = Traced::record(&dtypes, || body(Arguments::load(&dtypes)).finish())?;
    require!(traced.formula.dtypes().count() <= MAX_BUFFERS, "a map has at most {MAX_BUFFERS} inputs and outputs");
    Ok(O::gather(Checked(run(stream, &traced, &[], &tensors)?)).expect("there is a tensor for each result"))
}

/// As [`map`], but overwrites `target`, whose element the closure takes first. It must be the only
/// handle on its memory, and may be a view. The other inputs, `()` for none, broadcast to its shape.
///
/// ```
/// # use warpline::{Engine, ops};
/// # let stream = Engine::builder().build()?.stream()?;
/// let mut weights = stream.upload(&[1.0_f32, 2.0], [2])?;
/// let gradient = stream.upload(&[4.0_f32, 8.0], [2])?;
/// ops::map_in_place(&stream, &mut weights, &gradient, |w, g| w - 0.25 * g)?;
/// assert_eq!(stream.download(&weights).wait()?, [0.0, 0.0]);
/// # Ok::<(), warpline::Error>(())
/// ```
pub fn map_in_place<T, I: Inputs>(
    stream: &Stream,
    target: &mut Tensor<T>,
    inputs: I,
    body: impl FnOnce(Expr<T>, I::Arguments) -> Expr<T>,
) -> Result<()> {
    use crate::expr::Operand;
    stream.check_usable(&target.core)?;
    target.check_writable()?;
    let (tensors, dtype) = (inputs.tensors(), target.dtype());
    let dtypes = dtypes_of(&tensors);
    let record = || [body(formula::operand(0, dtype), Arguments::load(&dtypes)).into_expr(dtype).finish()].into();
    let traced = Traced::record(&dtypes, record)?;
    let _operation = stream.operation("map", work(&tensors, 2 * target.bytes()));
    launch::run(stream, &traced, &[], &tensors, std::slice::from_mut(target.cast_mut()))
}

/// A new tensor of what `body` gives with no inputs.
pub(crate) fn generate<T>(stream: &Stream, shape: &[usize], body: impl FnOnce() -> Expr<T>) -> Result<Tensor<T>> {
    let traced = Traced::record(&[], || [body().finish()].into())?;
    let mut output = stream.output(traced.formula.outputs[0].0, shape)?;
    launch::run(stream, &traced, &[], &[], std::slice::from_mut(&mut output)).map(|()| output.cast())
}

/// `x` as a type that is known only at run time, by the rules of [`Expr::cast`]. If it already has that type, the
/// result shares its memory.
///
/// ```
/// # use warpline::{DType, Engine, ops};
/// # let stream = Engine::builder().build()?.stream()?;
/// let bytes = ops::cast(&stream, &stream.upload(&[-1.0_f32, 2.7, 300.0], [3])?, DType::U8)?;
/// assert_eq!(stream.download(&bytes.typed::<u8>()?).wait()?, [0, 2, 255]);
/// # Ok::<(), warpline::Error>(())
/// ```
///
/// # Errors
/// [`Error::Unsupported`] if the types differ, and the device has no arithmetic for one of them.
#[doc(alias = "astype")]
pub fn cast<T>(stream: &Stream, x: &Tensor<T>, dtype: DType) -> Result<Tensor> {
    stream.check_usable(&x.core)?;
    let x = x.as_untyped();
    if x.dtype() == dtype { Ok(x.clone()) } else { map(stream, x, |x| x.cast_to(dtype)) }
}

/// A map that has been traced and compiled ahead, so that a run only launches it.
///
/// Its scalars keep the values that they had. To vary one, call [`map`] with the same closure,
/// which finds the compiled kernel too.
///
/// ```
/// # use warpline::{Engine, expr::Expr, ops::Map};
/// # let engine = Engine::builder().build()?;
/// # let stream = engine.stream()?;
/// let square = Map::prepare(&engine, |x: Expr<i32>| x * x)?;
/// println!("{}", square.representation()?); // PTX or WGSL
/// let y = square.run(&stream, &stream.upload(&[2, 3], [2])?)?;
/// assert_eq!(stream.download(&y).wait()?, [4, 9]);
/// # Ok::<(), warpline::Error>(())
/// ```
pub struct Map<A, O> {
    traced: Traced,
    kernels: Vec<Arc<Kernel>>,
    engine: Engine,
    types: PhantomData<fn(A) -> O>,
}

impl<A: TypedArguments, O> Map<A, O> {
    /// Compiles the closure for every shape and layout. Blocks.
    pub fn prepare(engine: &Engine, body: impl FnOnce(A) -> Expr<O>) -> Result<Self> {
        let traced = Traced::record(A::DTYPES, || [body(A::load(A::DTYPES)).finish()].into())?;
        let kernels = launch::kernels(engine, &traced.formula)?;
        kernels.iter().try_for_each(|kernel| engine.load(kernel))?;
        Ok(Self { traced, kernels, engine: engine.clone(), types: PhantomData })
    }

    /// As [`map`].
    pub fn run(&self, stream: &Stream, inputs: impl Inputs<Arguments = A>) -> Result<Tensor<O>> {
        let prepared = if stream.engine().is(&self.engine) { &self.kernels[..] } else { &[] };
        run_one(stream, &self.traced, prepared, &inputs.tensors())
    }

    /// The code of the kernel that runs on dense data.
    pub fn representation(&self) -> Result<AutoRepresentation> {
        self.engine.representation(&self.kernels[0])
    }
}

impl<A, O> std::fmt::Debug for Map<A, O> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Map({:?} -> {:?})", self.traced.formula.inputs, self.traced.formula.outputs[0].0)
    }
}

fn dtypes_of(tensors: &[&Tensor]) -> SmallVec<[DType; 8]> {
    tensors.iter().map(|tensor| tensor.dtype()).collect()
}

fn work(inputs: &[&Tensor], written: usize) -> Work {
    Work::bytes(inputs.iter().fold(written, |bytes, input| bytes.saturating_add(input.bytes())))
}

fn run_one<O>(stream: &Stream, traced: &Traced, prepared: &[Arc<Kernel>], inputs: &[&Tensor]) -> Result<Tensor<O>> {
    run(stream, traced, prepared, inputs).map(|mut outputs| outputs.swap_remove(0).cast())
}

fn run(
    stream: &Stream,
    traced: &Traced,
    prepared: &[Arc<Kernel>],
    inputs: &[&Tensor],
) -> Result<SmallVec<[Tensor; 1]>> {
    let shape = inputs.iter().try_fold(Dims::new(), |shape, input| broadcast_shapes(&shape, input.shape()));
    let shape = shape.ok_or_else(|| {
        let shapes: Vec<_> = inputs.iter().map(|input| input.shape()).collect();
        Error::InvalidInput(format!("shapes {shapes:?} do not broadcast together"))
    })?;
    let mut outputs = SmallVec::new();
    for &(dtype, _) in &traced.formula.outputs {
        outputs.push(stream.output(dtype, &shape)?);
    }
    let _operation = stream.operation("map", work(inputs, outputs.iter().map(Tensor::bytes).sum()));
    launch::run(stream, traced, prepared, inputs, &mut outputs).map(|()| outputs)
}
