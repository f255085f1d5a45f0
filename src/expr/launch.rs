//! Runs a traced closure over strided views.

use std::sync::Arc;

use smallvec::SmallVec;

use super::cache;
use super::emit::{MAX_RANK, THREADS, packet_width, packets_per_thread};
use super::trace::{Formula, Kind, Scalar, Traced};
use crate::backend::Grid;
use crate::error::Result;
use crate::runtime::layout::{Dims, Layout, Layouts, collapse_all, innermost_first};
use crate::runtime::{Arg, Engine, Kernel, Stream, Tensor, split};

/// Below this many elements, a second launch for a ragged end costs more than packets save.
const MIN_LEN_TO_SPLIT: usize = 1 << 18;

/// Every kernel that `run` may launch for this formula, the one for dense data first.
pub fn kernels(engine: &Engine, formula: &Formula) -> Result<Vec<Arc<Kernel>>> {
    formula.steps.iter().try_for_each(|step| engine.check_supports(step.kind.dtype()))?;
    [packet_width(formula), 1].into_iter().map(|width| cache::kernel(engine, formula, width)).collect()
}

/// Fills `output`, to whose shape the inputs broadcast. `prepared` is empty, or from `kernels`.
pub fn run(
    stream: &Stream,
    traced: &Traced,
    prepared: &[Arc<Kernel>],
    inputs: &[&Tensor],
    output: &mut Tensor,
) -> Result<()> {
    let formula = &traced.formula;
    formula.steps.iter().try_for_each(|step| stream.engine().check_supports(step.kind.dtype()))?;
    inputs.iter().try_for_each(|input| stream.check_usable(&input.core))?;
    let layouts = walk(output, inputs)?;
    if output.is_empty() {
        return Ok(());
    }

    let misalignments: Dims = [&*output].iter().chain(inputs).map(|tensor| tensor.misalignment()).collect();
    let widths: Dims = formula.operands.iter().map(|dtype| dtype.size()).collect();
    let mut launch = |layouts: Layouts, width: usize| {
        let kernel = match prepared.get(usize::from(width == 1)) {
            Some(kernel) => kernel.clone(),
            None => cache::kernel(stream.engine(), formula, width)?,
        };
        launch(stream, &kernel, &traced.scalars, width, layouts, inputs, output)
    };
    let width = packet_width(formula);
    split::elementwise(layouts, &widths, MAX_RANK, stream.capabilities(), |piece| {
        let len = piece[0].shape.last().copied().unwrap_or(1);
        let has_packets = piece.iter().zip(&misalignments).all(|(layout, &shift)| is_packed(layout, shift, width));
        if has_packets && piece[0].rank() == 1 && len >= MIN_LEN_TO_SPLIT && len % width != 0 {
            let part = |range| piece.iter().map(|layout| layout.window([&range])).collect();
            launch(part(0..len - len % width), width)?;
            return launch(part(len - len % width..len), 1);
        }
        launch(piece, if has_packets && len % width == 0 { width } else { 1 })
    })
}

/// The output's layout and then each input's, with as few axes as possible, in the output's order.
fn walk(output: &Tensor, inputs: &[&Tensor]) -> Result<Layouts> {
    let (mut layouts, operands) = (Layouts::new(), || std::iter::once(output).chain(inputs.iter().copied()));
    if operands().all(|operand| operand.shape() == output.shape() && operand.is_contiguous()) {
        operands().for_each(|operand| layouts.push(Layout::new(&[output.len()], &[1], operand.layout().offset)));
        return Ok(layouts);
    }
    let axes = output.layout().memory_order();
    for operand in operands() {
        layouts.push(operand.layout().broadcast(output.shape())?.select(axes.iter().copied()));
    }
    Ok(collapse_all(&layouts))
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
    scalars: &[Scalar],
    width: usize,
    layouts: Layouts,
    inputs: &[&Tensor],
    output: &mut Tensor,
) -> Result<()> {
    let (packets, rank, origin) = (layouts[0].len() / width, layouts[0].rank(), layouts[0].offset as u64);
    let mut shape: [usize; MAX_RANK] = innermost_first(&layouts[0].shape, 1);
    shape[0] /= width;
    let strides: SmallVec<[[usize; MAX_RANK]; 4]> =
        layouts.iter().map(|layout| innermost_first(&layout.strides, 0)).collect();
    let mut layouts = layouts.into_iter();
    let target = layouts.next().expect("the output's layout is first");
    let views: SmallVec<[Tensor; 3]> = inputs.iter().zip(layouts).map(|(input, layout)| input.view(layout)).collect();

    output.with_layout(target, |output| {
        let mut args: SmallVec<[Arg<'_>; 16]> = SmallVec::new();
        args.extend([Arg::index(packets), Arg::index(rank), Arg::indices(&shape[..MAX_RANK - 1]), Arg::write(output)]);
        args.extend(views.iter().map(Arg::read));
        args.extend(strides.iter().map(|strides| Arg::indices(strides)));
        args.extend(scalars.iter().map(|scalar| match *scalar {
            Scalar::Given(Kind::F64, bits) => Arg::scalar(f64::from_bits(bits)),
            Scalar::Given(Kind::F32, bits) => Arg::scalar(f32::from_bits(bits as u32)),
            Scalar::Given(Kind::I64, bits) => Arg::scalar(bits as i64),
            Scalar::Given(Kind::I32, bits) => Arg::scalar(bits as i32),
            Scalar::Given(Kind::U32 | Kind::Bool, bits) => Arg::scalar(bits as u32),
            Scalar::Origin { high } => Arg::scalar((origin >> if high { 32 } else { 0 }) as u32),
        }));
        // SAFETY: the kernel walks this shape by each view's own strides, in packets only where they
        // are whole and aligned, and one thread writes each output.
        unsafe { stream.launch(kernel, Grid::blocks(packets.div_ceil(THREADS * packets_per_thread(width))), &args) }
    })
}
