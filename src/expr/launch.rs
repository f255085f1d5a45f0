//! Runs a traced closure over strided views.

use std::sync::Arc;

use smallvec::SmallVec;

use super::frame::{self, MAX_RANK, THREADS, packet_width, packets_per_thread};
use crate::backend::Grid;
use crate::error::{Error, Result};
use crate::kernel::formula::{Formula, Traced};
use crate::kernel::ir::Op;
use crate::runtime::layout::{Dims, Layout, Layouts, collapse_all, innermost_first};
use crate::runtime::{Arg, Engine, Kernel, Stream, Tensor, split};

/// Below this many elements, a shader's second launch for a ragged end costs more than packets save.
const MIN_LEN_TO_SPLIT: usize = 1 << 18;

/// Every kernel that `run` may launch for this formula, the one for dense data first.
pub fn kernels(engine: &Engine, formula: &Formula) -> Result<Vec<Arc<Kernel>>> {
    formula.steps.iter().try_for_each(|step| engine.check_supports(step.kind.dtype()))?;
    [packet_width(formula), 1].into_iter().map(|width| frame::kernel(engine, formula, width)).collect()
}

/// Fills `outputs`, which have one shape, to which the inputs broadcast. `prepared` is empty, or from `kernels`.
pub fn run(
    stream: &Stream,
    traced: &Traced,
    prepared: &[Arc<Kernel>],
    inputs: &[&Tensor],
    outputs: &mut [Tensor],
) -> Result<()> {
    let formula = &traced.formula;
    formula.steps.iter().try_for_each(|step| stream.engine().check_supports(step.kind.dtype()))?;
    inputs.iter().try_for_each(|input| stream.check_usable(&input.core))?;
    let layouts = walk(traced, outputs, inputs)?;
    if outputs[0].is_empty() {
        return Ok(());
    }

    let misalignments: Dims = outputs.iter().chain(inputs.iter().copied()).map(Tensor::misalignment).collect();
    let widths: Dims = formula.dtypes().map(|dtype| dtype.size()).chain(traced.axes.iter().map(|_| 1)).collect();
    let mut launch = |layouts: Layouts, width: usize| {
        let kernel = match prepared.get(usize::from(width == 1)) {
            Some(kernel) => kernel.clone(),
            None => frame::kernel(stream.engine(), formula, width)?,
        };
        launch(stream, &kernel, traced, width, layouts, inputs, outputs)
    };
    let width = packet_width(formula);
    split::elementwise(layouts, &widths, MAX_RANK, stream.capabilities(), |piece| {
        let len = piece[0].shape.last().copied().unwrap_or(1);
        let has_packets = piece.iter().zip(&misalignments).all(|(layout, &shift)| is_packed(layout, shift, width));
        let is_ragged_row = has_packets && piece[0].rank() == 1 && len % width != 0;
        if is_ragged_row && len > width && stream.capabilities().tier.is_some() {
            return launch(piece, width);
        }
        if is_ragged_row && len >= MIN_LEN_TO_SPLIT {
            let part = |range| piece.iter().map(|layout| layout.window([&range])).collect();
            launch(part(0..len - len % width), width)?;
            return launch(part(len - len % width..len), 1);
        }
        launch(piece, if has_packets && len % width == 0 { width } else { 1 })
    })
}

/// The layout of each output, input and index, with as few axes as possible, in the first output's order.
fn walk(traced: &Traced, outputs: &[Tensor], inputs: &[&Tensor]) -> Result<Layouts> {
    let (mut layouts, operands) = (Layouts::new(), || outputs.iter().chain(inputs.iter().copied()));
    let first = &outputs[0];
    if traced.axes.is_empty() && operands().all(|operand| operand.shape() == first.shape() && operand.is_contiguous()) {
        operands().for_each(|operand| layouts.push(Layout::new(&[first.len()], &[1], operand.layout().offset)));
        return Ok(layouts);
    }
    let axes = first.layout().memory_order();
    for operand in operands() {
        layouts.push(operand.layout().broadcast(first.shape())?.select(axes.iter().copied()));
    }
    for &axis in &traced.axes {
        layouts.push(index_layout(&traced.formula, first.shape(), axis)?.select(axes.iter().copied()));
    }
    Ok(collapse_all(&layouts))
}

/// The layout in which an element's offset is its index, so that the index survives merging and splitting the axes.
fn index_layout(formula: &Formula, shape: &[usize], axis: Option<isize>) -> Result<Layout> {
    let mut layout = Layout::contiguous(shape);
    if let Some(axis) = axis {
        let axis = layout.axis(axis)?;
        layout.strides = (0..shape.len()).map(|other| usize::from(other == axis)).collect();
    }
    if layout.span() as u64 > 1 << 32 && !formula.uses(|op| matches!(op, Op::Position { high: true, .. })) {
        return Err(Error::Unsupported(format!("an index has 32 bits, too few for shape {shape:?}")));
    }
    Ok(layout)
}

/// Whether each run of `width` along the last axis is one aligned packet, or one repeated element.
fn is_packed(layout: &Layout, misalignment: usize, width: usize) -> bool {
    match &layout.strides[..] {
        [.., 0] => true,
        [outer @ .., 1] => outer.iter().chain([&(layout.offset + misalignment)]).all(|step| step % width == 0),
        _ => false,
    }
}

fn launch(
    stream: &Stream,
    kernel: &Kernel,
    traced: &Traced,
    width: usize,
    layouts: Layouts,
    inputs: &[&Tensor],
    outputs: &mut [Tensor],
) -> Result<()> {
    let (packets, shape) = (layouts[0].len() / width, innermost_first::<MAX_RANK>(&layouts[0].shape, 1));
    let extents = [packets, shape[0] % width, layouts[0].rank(), shape[0] / width, shape[1], shape[2]];
    let strides: SmallVec<[[usize; MAX_RANK]; 4]> =
        layouts.iter().map(|layout| innermost_first(&layout.strides, 0)).collect();
    let mut layouts = layouts.into_iter();
    // A view would be a second handle, so each output lends its own, and gets its layout back below.
    let lend = |(output, piece): (&mut Tensor, Layout)| std::mem::replace(&mut output.core.layout, piece);
    let wholes: SmallVec<[Layout; 1]> = outputs.iter_mut().zip(&mut layouts).map(lend).collect();
    let views: SmallVec<[Tensor; 3]> =
        inputs.iter().zip(&mut layouts).map(|(input, piece)| input.view(piece)).collect();
    let words = |origin: u64| [origin as u32 as usize, (origin >> 32) as usize];
    let origins: SmallVec<[[usize; 2]; 1]> = layouts.map(|index| words(index.offset as u64)).collect();

    let mut args: SmallVec<[Arg<'_>; 16]> = SmallVec::new();
    args.push(Arg::indices(&extents));
    args.extend(outputs.iter_mut().map(Arg::write).chain(views.iter().map(Arg::read)));
    args.extend(strides.iter().map(|strides| Arg::indices(strides)).chain(origins.iter().map(|it| Arg::indices(it))));
    args.extend(traced.scalars.iter().map(|&(kind, bits)| kind.argument(bits)));
    let grid = Grid::blocks(packets.div_ceil(THREADS * packets_per_thread(width)));
    // SAFETY: the kernel walks this shape by each view's own strides, in packets only where they are whole and aligned,
    // and one thread writes each output.
    let result = unsafe { stream.launch(kernel, grid, &args) };
    drop(args);
    outputs.iter_mut().zip(wholes).for_each(|(output, whole)| output.core.layout = whole);
    result
}
