//! A kernel whose buffers come with their lengths, and its launch, which is safe if its accesses are checked.

use std::sync::OnceLock;

use smallvec::SmallVec;

use super::array::MAX_LEN;
use super::context::Context;
use super::ir::{Code, Kind, Real, Settings, Space, trace};
use super::parameters::{Arguments, Bound, Parameters};
use super::value::Expr;
use super::{element, print};
use crate::backend::Grid;
use crate::build::abi::DType;
use crate::error::{Error, Result, require};
use crate::runtime::{Arg, Engine, Kernel, Stream, Tensor};

#[derive(Debug)]
pub struct Definition {
    pub code: Code,
    /// For each buffer, the bytes of its widest access.
    alignments: Vec<usize>,
    /// As WGSL and as PTX, each printed when it is first needed.
    printed: [OnceLock<Result<Kernel>>; 2],
}

impl Definition {
    pub fn new<P: Parameters>(settings: Settings, given: &[DType], body: impl FnOnce(Context, P)) -> Result<Self> {
        let (threads, mut declared) = (settings.threads as usize, 0);
        let code = trace::kernel(settings, || {
            let (k, parameters) = (Context::new(threads, Expr::word(Real::parameter(Kind::U32))), P::declare(given));
            declared = trace::with(|trace| trace.parameters.len()).unwrap_or(0);
            // wgpu folds a long grid into two dimensions, which can add blocks past its end.
            k.when(k.block().lt(k.blocks()), || body(k, parameters));
        })?;
        require!(code.parameters.len() == declared, "a kernel's parameters are those of its closure, and no others");
        let buffers = code.memories.iter().take_while(|memory| matches!(memory.space, Space::Global { .. }));
        let widest = |memory| code.accesses(memory).map(|(access, _)| usize::from(access.bytes)).max().unwrap_or(1);
        let alignments = (0..buffers.count()).map(widest).collect();
        Ok(Self { code, alignments, printed: Default::default() })
    }

    pub fn kernel(&self, engine: &Engine) -> Result<&Kernel> {
        print::check_fits(&self.code, engine)?;
        let printed = &self.printed[usize::from(engine.capabilities().tier.is_some())];
        printed.get_or_init(|| print::kernel(&self.code, engine.capabilities())).as_ref().map_err(Error::clone)
    }

    /// # Safety
    /// The arguments are for the parameters that it was defined with. If it is unchecked, it stays within them.
    pub unsafe fn launch(&self, stream: &Stream, grid: Grid, mut arguments: Arguments<'_>) -> Result<()> {
        let Settings { name, threads, .. } = &self.code.settings;
        let (kernel, blocks) = (self.kernel(stream.engine())?, grid.block_count(*threads));
        if blocks > (1 << 32) / *threads as usize || blocks > i32::MAX as usize {
            return Err(Error::Unsupported(format!("kernel `{name}` numbers at most 2^32 threads, and 2^31 blocks")));
        }
        let buffers = arguments.iter().enumerate().filter(|(_, argument)| !matches!(argument, Bound::Value(..)));
        let mut copies: SmallVec<[Option<Tensor>; 8]> = SmallVec::new();
        for ((position, buffer), &alignment) in buffers.zip(&self.alignments) {
            let refuse = |why: String| format!("argument {} of kernel `{name}` {why}", position + 1);
            copies.push(dense_copy(stream, buffer, alignment, refuse)?);
        }

        let (mut args, mut copies) = (SmallVec::<[Arg<'_>; 16]>::new(), copies.iter());
        args.push(Arg::scalar(blocks as u32));
        for argument in &mut arguments {
            match argument {
                Bound::Read(tensor, _) => {
                    let tensor = copies.next().and_then(Option::as_ref).unwrap_or(tensor);
                    args.extend([Arg::read(tensor), Arg::scalar(tensor.len() as u32)]);
                }
                Bound::Write(tensor, _) => {
                    let (len, _no_copy) = (tensor.len() as u32, copies.next());
                    args.extend([Arg::write(tensor), Arg::scalar(len)]);
                }
                Bound::Value(dtype, bytes) => {
                    let (cell, bits) = (element::cell(*dtype), u128::from_le_bytes(*bytes));
                    let parts = 0..1 + usize::from(dtype.is_complex());
                    args.extend(parts.map(|part| cell.argument((bits >> (8 * cell.size() * part)) as u64)));
                }
            }
        }
        // SAFETY: each buffer is contiguous, aligned for its accesses, and comes with its true length. A checked kernel
        // tests each index against that, and its loops end, so a race can only spoil the values in its own outputs.
        unsafe { stream.launch(kernel, Grid::blocks(blocks).flops(grid.flops), &args) }
    }
}

/// A copy of an input that the kernel cannot read where it lies.
fn dense_copy(
    stream: &Stream,
    buffer: &Bound<'_>,
    alignment: usize,
    refuse: impl Fn(String) -> String,
) -> Result<Option<Tensor>> {
    let (tensor, width): (&Tensor, _) = match buffer {
        Bound::Read(tensor, width) => (tensor, width),
        Bound::Write(tensor, width) => (tensor, width),
        Bound::Value(..) => return Ok(None),
    };
    if tensor.len() > MAX_LEN {
        return Err(Error::Unsupported(refuse("has over 2^31 elements; launch it on slices".into())));
    }
    let len = tensor.len();
    require!(len.is_multiple_of(*width), "{}", refuse(format!("has {len} elements, not whole packets of {width}")));
    let start = tensor.offset_from_alignment() * tensor.dtype().size();
    if tensor.is_contiguous() && start.is_multiple_of(alignment) {
        return Ok(None);
    }
    let needs = if tensor.is_contiguous() { format!("aligned to {alignment} bytes") } else { "contiguous".into() };
    require!(matches!(buffer, Bound::Read(..)), "{}", refuse(format!("is written, and so must be {needs}")));
    stream.copy(tensor).map(Some)
}
