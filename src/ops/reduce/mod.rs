//! Reductions: sum, mean, minimum and maximum, by a tree of one or more passes.

pub(super) mod columns;
mod over;
mod plan;
mod variance;

pub use over::{Over, ReducedAxes};
use plan::Pass;
pub use variance::var;

use super::{accumulator, cast, check_operand, through_i32};
use crate::backend::Grid;
use crate::build::abi::DType;
use crate::error::{Error, Result, require};
use crate::runtime::kernels::Reduce;
use crate::runtime::layout::{Dims, Layout};
use crate::runtime::{Stream, Tensor, Work};

/// The kernel numbers the operations in this order.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Op {
    Sum,
    Mean,
    Min,
    Max,
}

/// The sum along `axis`, which counts from the end when negative, or of everything with `None`. [`Over`] names
/// several axes, or keeps them.
///
/// Floats are added in a tree, so the error grows with the logarithm of the length. The result has the type of
/// `x`, so integers wrap; [`sum_as`] widens them.
///
/// ```
/// # use warpline::{Engine, ops};
/// # let stream = Engine::builder().build()?.stream()?;
/// let x = stream.upload(&[1, 2, 3, 4, 5, 6], [2, 3])?;
/// assert_eq!(stream.download(&ops::sum(&stream, &x, -1)?).wait()?, [6, 15]);
/// assert_eq!(stream.download(&ops::sum(&stream, &x, None)?).wait()?, [21]);
/// # Ok::<(), warpline::Error>(())
/// ```
pub fn sum<T>(stream: &Stream, x: &Tensor<T>, axis: impl ReducedAxes) -> Result<Tensor<T>> {
    over_axes(stream, "sum", Op::Sum, x.as_untyped(), &axis.into_over(), x.dtype()).map(Tensor::cast)
}

/// As [`sum`], with the elements converted to `dtype` and added in it, like NumPy's `sum(dtype=...)`.
///
/// It reads `x` once and copies nothing when it widens an integer to `i64`, `u8` to `u32`, or a half type to `f32`.
/// For any other pair of types it first makes a [`cast`].
///
/// ```
/// # use warpline::{DType, Engine, ops};
/// # let stream = Engine::builder().build()?.stream()?;
/// let pixels = stream.upload(&[200_u8; 600], [600])?;
/// let total = ops::sum_as(&stream, &pixels, None, DType::U32)?;
/// assert_eq!(stream.download(&total.typed::<u32>()?).wait()?, [120_000]);
/// # Ok::<(), warpline::Error>(())
/// ```
///
/// # Errors
/// [`Error::Unsupported`] if the device has no arithmetic for one of the two types.
pub fn sum_as<T>(stream: &Stream, x: &Tensor<T>, axis: impl ReducedAxes, dtype: DType) -> Result<Tensor> {
    use DType::{BF16, F16, F32, I32, I64, U8, U32};
    stream.engine().check_supports(dtype)?;
    let has_kernel = matches!((x.dtype(), dtype), (U8 | I32 | U32, I64) | (U8, U32) | (F16 | BF16, F32));
    let x = cast(stream, x, if has_kernel { x.dtype() } else { dtype })?;
    over_axes(stream, "sum", Op::Sum, &x, &axis.into_over(), dtype)
}

/// The mean, with `axis` as for [`sum`]. It is NaN over no elements.
///
/// # Errors
/// [`Error::Unsupported`] for integers, because their own type cannot hold a mean.
pub fn mean<T>(stream: &Stream, x: &Tensor<T>, axis: impl ReducedAxes) -> Result<Tensor<T>> {
    over_axes(stream, "mean", Op::Mean, x.as_untyped(), &axis.into_over(), x.dtype()).map(Tensor::cast)
}

/// The smallest element, with `axis` as for [`sum`]. A NaN propagates, and -0 is below +0.
///
/// ```
/// # use warpline::*;
/// # let stream = Engine::builder().build()?.stream()?;
/// let x = stream.upload(&[4, 1, 2, 3], [2, 2])?;
/// assert_eq!(stream.download(&ops::min(&stream, &x, 0)?).wait()?, [2, 1]);
/// assert_eq!(stream.download(&ops::max(&stream, &x, None)?).wait()?, [4]);
/// # Ok::<(), warpline::Error>(())
/// ```
///
/// # Errors
/// [`Error::InvalidInput`] over no elements, and [`Error::Unsupported`] for complex numbers, which have no order.
#[doc(alias = "amin")]
pub fn min<T>(stream: &Stream, x: &Tensor<T>, axis: impl ReducedAxes) -> Result<Tensor<T>> {
    over_axes(stream, "min", Op::Min, x.as_untyped(), &axis.into_over(), x.dtype()).map(Tensor::cast)
}

/// The largest element; otherwise as [`min`].
#[doc(alias = "amax")]
pub fn max<T>(stream: &Stream, x: &Tensor<T>, axis: impl ReducedAxes) -> Result<Tensor<T>> {
    over_axes(stream, "max", Op::Max, x.as_untyped(), &axis.into_over(), x.dtype()).map(Tensor::cast)
}

/// The sums along an axis, rounded once to `dtype`. `x` may have the type of its accumulator.
pub(super) fn total(stream: &Stream, x: &Tensor, axis: isize, dtype: DType) -> Result<Tensor> {
    reduce(stream, "sum", Op::Sum, x, Some(axis), dtype)
}

/// Reduces each run of neighbouring axes in turn, from the last, and rounds to `dtype` only at the end.
fn over_axes(stream: &Stream, name: &'static str, op: Op, x: &Tensor, over: &Over, dtype: DType) -> Result<Tensor> {
    let (axes, rank) = (over.resolve(x.layout())?, x.shape().len());
    let reduced = match axes[..] {
        _ if axes.len() == rank && rank != 1 => reduce(stream, name, op, x, None, dtype)?,
        [] => reduce(stream, name, op, &x.unsqueeze(-1)?, Some(-1), dtype)?,
        [axis] => reduce(stream, name, op, x, Some(axis as isize), dtype)?,
        _ => {
            let (mut partial, mut left) = (x.clone(), &axes[..]);
            while let [earlier @ .., last] = left {
                let (mut merged, mut axis) = (partial.layout().clone(), *last);
                left = earlier;
                while let [earlier @ .., next] = left
                    && next + 1 == axis
                    && let Some(layout) = merged.merge(*next)
                {
                    (merged, axis, left) = (layout, *next, earlier);
                }
                let dtype = if left.is_empty() { dtype } else { accumulator(dtype) };
                partial = reduce(stream, name, op, &partial.view(merged), Some(axis as isize), dtype)?;
            }
            partial
        }
    };
    if !over.keeps() {
        return Ok(reduced);
    }
    reduced.reshape(Dims::from_iter((0..rank).map(|axis| if axes.contains(&axis) { 1 } else { x.shape()[axis] })))
}

/// The result is of `dtype`.
fn reduce(
    stream: &Stream,
    name: &'static str,
    op: Op,
    x: &Tensor,
    axis: Option<isize>,
    dtype: DType,
) -> Result<Tensor> {
    check_operand(stream, x)?;
    let orders = matches!(op, Op::Min | Op::Max);
    if (op == Op::Mean && dtype.is_integer()) || (orders && dtype.is_complex()) {
        return Err(Error::Unsupported(format!("{name} of {dtype}")));
    }
    if dtype == DType::I16 {
        return through_i32(stream, x, |x| reduce(stream, name, op, x, axis, DType::I32));
    }
    let axis = axis.map(|axis| x.layout().axis(axis)).transpose()?;
    let count = axis.map_or(x.len(), |axis| x.shape()[axis]);
    require!(count > 0 || !orders, "{name} needs at least one element, but the shape is {:?}", x.shape());
    let kept = (0..x.shape().len()).filter(|&kept| axis.is_some_and(|axis| axis != kept));
    let shape: Dims = kept.map(|kept| x.shape()[kept]).collect();

    let results = shape.iter().product::<usize>();
    let _operation = stream.operation(name, Work::bytes(x.bytes() + results * dtype.size()));
    if results == 0 {
        return stream.output(dtype, &shape);
    }
    let mut input = as_three_axes(stream, x, axis)?;
    let swap_last_axes = |x: &Tensor| x.view(x.layout().select([0, 2, 1]));
    // The usual reduction is along rows, and is spared the view.
    if !orders && axis.is_some() && input.strides()[1] == 1 {
        let matrices = swap_last_axes(&input);
        match columns::lanes(stream.capabilities(), &matrices) {
            Some(1) => {
                let divisor = if op == Op::Mean { count } else { 1 };
                return columns::sum(stream, &matrices, 1, divisor, dtype)?.reshape(shape);
            }
            Some(lanes) => input = swap_last_axes(&columns::sum(stream, &matrices, lanes, 1, DType::F32)?),
            None => {}
        }
    }
    loop {
        let pass = Pass::plan(stream.capabilities(), input.layout(), input.dtype().size());
        let (outer, inner) = (input.shape()[0], input.shape()[1]);
        if outer * inner * pass.chunks == results {
            return run(stream, &pass, op, count, &input, stream.output(dtype, &shape)?);
        }
        let partials = stream.output(accumulator(dtype), &[outer, inner, pass.chunks])?;
        let partials = run(stream, &pass, if op == Op::Mean { Op::Sum } else { op }, count, &input, partials)?;
        input = partials.reshape([1, results, partials.len() / results])?;
    }
}

/// The sums of each `chunk` of `[outer, inner, len]`, in the accumulator's type.
pub(super) fn chunk_sums(stream: &Stream, x: &Tensor, chunk: usize) -> Result<Tensor> {
    let pass = Pass::plan(stream.capabilities(), x.layout(), x.dtype().size()).with_chunk(x.layout(), chunk);
    let sums = stream.output(accumulator(x.dtype()), &pass.dense_output(x.layout()).shape)?;
    run(stream, &pass, Op::Sum, 1, x, sums)
}

/// Reduces each `group` of a matrix's columns, the last perhaps short, to one column of `output`.
pub(crate) fn by_groups(stream: &Stream, op: Op, x: &Tensor, group: usize, output: &mut Tensor) -> Result<()> {
    let (rows, whole, rest) = (x.shape()[0], x.shape()[1] / group, x.shape()[1] % group);
    for (first, groups, len) in [(0, whole, group), (whole, 1, rest)].into_iter().filter(|part| part.1 * part.2 > 0) {
        let input = x.slice(1, first * group..first * group + groups * len)?.reshape([rows, groups, len])?;
        let pass = Pass::plan(stream.capabilities(), input.layout(), x.dtype().size()).with_chunk(input.layout(), len);
        let layout = Layout::new(&[rows, groups, 1], &[output.strides()[0], 1, 1], output.layout().offset + first);
        launch(stream, &pass, op, 1, &input, output, layout)?;
    }
    Ok(())
}

/// More elements than any device holds. A view can stand for enough to keep one busy for years.
const MAX_READS: u64 = 1 << 40;

/// `x` as `[outer, inner, len]`, where `len` is `axis`. It is copied only if no view has that shape. With no `axis`,
/// the caller must reduce `outer` and `inner` too.
pub(super) fn as_three_axes(stream: &Stream, x: &Tensor, axis: Option<usize>) -> Result<Tensor> {
    if x.len() as u64 > MAX_READS {
        return Err(Error::Unsupported(format!("a reduction reads at most 2^40 elements, not shape {:?}", x.shape())));
    }
    if x.is_contiguous() {
        let count = |axes: &[usize]| axes.iter().product::<usize>();
        let [outer, len, inner] = axis.map_or([1, x.len(), 1], |axis| {
            [count(&x.shape()[..axis]), x.shape()[axis], count(&x.shape()[axis + 1..])]
        });
        let layout = match inner {
            1 => Layout::new(&[1, outer, len], &[0, len, 1], x.layout().offset),
            _ => Layout::new(&[outer, inner, len], &[len * inner, 1, inner], x.layout().offset),
        };
        return Ok(x.view(layout));
    }
    let arrange = |layout: &Layout| {
        let axes = match axis {
            Some(axis) => (0..layout.rank()).filter(|&other| other != axis).collect(),
            None => layout.memory_order(),
        };
        let mut arranged = layout.select(axes).collapsed();
        if let Some(axis) = axis {
            arranged.shape.push(layout.shape[axis]);
            arranged.strides.push(layout.strides[axis]);
        }
        for _ in 0..3_usize.checked_sub(arranged.rank())? {
            arranged.shape.insert(0, 1);
            arranged.strides.insert(0, 0);
        }
        Some(arranged)
    };
    match arrange(x.layout()) {
        Some(layout) => Ok(x.view(layout)),
        None => as_three_axes(stream, &stream.copy(x)?, axis),
    }
}

/// Fills `output`, whose elements are `[outer, inner, chunks]` in any contiguous shape.
fn run(stream: &Stream, pass: &Pass, op: Op, count: usize, input: &Tensor, mut output: Tensor) -> Result<Tensor> {
    launch(stream, pass, op, count, input, &mut output, pass.dense_output(input.layout())).map(|()| output)
}

fn launch(
    stream: &Stream,
    pass: &Pass,
    op: Op,
    count: usize,
    input: &Tensor,
    output: &mut Tensor,
    layout: Layout,
) -> Result<()> {
    let widths = [input.dtype().size(), output.dtype().size()];
    pass.for_each_piece(stream.capabilities(), [input.layout(), &layout], widths, |from, to| {
        let ([outer, inner, len], chunks) = ([0, 1, 2].map(|axis| from.shape[axis]), to.shape[2]);
        let (input_strides, output_strides) =
            (&[0, 1, 2].map(|axis| from.strides[axis]), &[to.strides[0], to.strides[1]]);
        // The usual piece is the whole, which needs no view of its own.
        let piece = (!std::ptr::eq(from, input.layout())).then(|| input.view(from.clone()));
        output.with_layout(to, |output| {
            let kernel = Reduce {
                input: piece.as_ref().unwrap_or(input),
                output,
                op: op as u32,
                adjacent: pass.adjacent.into(),
                lanes: pass.lanes as u32,
                count_high: (count as u64 >> 32) as u32,
                count_low: count as u32,
                outputs: outer * inner,
                inner,
                len,
                chunk: pass.chunk,
                chunks,
                input_strides,
                output_strides,
            };
            // SAFETY: the kernel reads `[outer, inner, len]` and writes `[outer, inner, chunks]`, each
            // element once, by the views' own strides.
            unsafe { kernel.launch(stream, Grid::blocks(pass.blocks(outer * inner, chunks))) }
        })
    })
}
