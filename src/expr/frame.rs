//! The element-wise kernel around a map's formula: its indexing, and its vectorised loads and stores.
//!
//! A thread takes a few packets, a block's width apart, and loads them all before it computes. A packet is up to 16
//! bytes of neighbours along the innermost axis, or one element where a view is not laid out for that. In PTX the first
//! threads also take the tail: the few elements after a row's last packet. WGSL cannot, because a buffer there has one
//! width of access. Indices are 32-bit, so a launch covers at most 2^31 elements. Bound by memory, unless the formula
//! is long.

use std::sync::{Arc, LazyLock};

use crate::build::abi::Tier;
use crate::error::Result;
use crate::kernel::formula::Formula;
use crate::kernel::ir::{Code, Op, Real, Settings, trace};
use crate::kernel::{Array, Cells, Context, Expr, Mask, Var, print};
use crate::runtime::recent::Recent;
use crate::runtime::{Engine, Kernel, Untyped};

pub const THREADS: usize = 256;
/// The axes that one launch walks.
pub const MAX_RANK: usize = 4;

/// The elements in a packet. Each operand's packet is 4, 8 or 16 bytes.
pub fn packet_width(formula: &Formula) -> usize {
    let mut sizes = formula.dtypes().map(|dtype| dtype.size());
    // Past eight elements, the copies of the formula would only slow the compiler.
    let width = (16 / sizes.clone().max().unwrap_or(16)).min(8);
    if sizes.all(|size| size * width >= 4) { width } else { 1 }
}

pub fn packets_per_thread(width: usize) -> usize {
    if width > 1 { 2 } else { 4 }
}

/// The kernel in which a thread takes `width` neighbouring elements at once.
pub fn kernel(engine: &Engine, formula: &Formula, width: usize) -> Result<Arc<Kernel>> {
    /// There is a cache for each of WGSL, PTX and Hopper's PTX, with packets and without.
    static CACHES: LazyLock<[Recent<Formula, Arc<Kernel>>; 6]> = LazyLock::new(|| [512; 6].map(Recent::new));
    let device = engine.capabilities();
    let target = device.tier.map_or(0, |tier| 1 + usize::from(tier == Tier::Sm90a));
    let cache = &CACHES[2 * target + usize::from(width > 1)];
    cache.get(formula, || print::kernel(&code(formula, width, device.tier)?, device).map(Arc::new))
}

fn code(formula: &Formula, width: usize, tier: Option<Tier>) -> Result<Code> {
    let named = Settings::new(format!("map_{}x{width}", formula.outputs[0].0), THREADS);
    trace::kernel(Settings { checked: false, starts_early: tier == Some(Tier::Sm90a), ..named }, || {
        let frame = Frame::declare(formula, width);
        frame.write();
        if tier.is_some() && width > 1 {
            Frame { width: 1, ..frame }.write_tail(width);
        }
    })
}

/// The kernel's parameters, in their order. An operand is an output, an input, or an index, which has no memory.
struct Frame<'a> {
    k: Context,
    formula: &'a Formula,
    width: usize,
    packets: Expr<u32>,
    /// The elements after the last whole packet, in a launch of one axis.
    tail: Expr<u32>,
    rank: Expr<u32>,
    /// This and the strides are innermost first.
    shape: [Expr<u32>; MAX_RANK - 1],
    buffers: Vec<Array>,
    strides: Vec<[Expr<u32>; MAX_RANK]>,
    /// The low and the high word of each index at the launch's first element.
    origins: Vec<[Expr<u32>; 2]>,
    scalars: Vec<Real>,
}

impl<'a> Frame<'a> {
    fn declare(formula: &'a Formula, width: usize) -> Self {
        let [packets, tail, rank, shape @ ..] = Expr::indices::<{ MAX_RANK + 2 }>();
        let buffer = |(operand, dtype)| Array::buffer(dtype, operand < formula.outputs.len());
        let buffers: Vec<Array> = formula.dtypes().enumerate().map(buffer).collect();
        let strides = (0..buffers.len() + formula.indices).map(|_| Expr::indices()).collect();
        let origins = (0..formula.indices).map(|_| Expr::indices()).collect();
        let scalars = formula.steps.iter().filter(|step| matches!(step.op, Op::Argument { .. }));
        let scalars = scalars.map(|step| Real::parameter(step.kind)).collect();
        let k = Context::unchecked(THREADS);
        Self { k, formula, width, packets, tail, rank, shape, buffers, strides, origins, scalars }
    }

    fn write(&self) {
        let turns = packets_per_thread(self.width);
        let first = self.k.block() * (THREADS * turns) + self.k.thread();
        let packets = Vec::from_iter((0..turns).map(|turn| first + turn * THREADS));
        let offsets = Vec::from_iter((0..turns).map(|_| self.strides.iter().map(|_| self.k.var(0_u32)).collect()));
        // A thread past the end loads the last packet, which spares the loads a branch.
        self.locate(0, &Vec::from_iter(packets.iter().map(|packet| packet.min(self.packets - 1))), &offsets);
        let offsets: Vec<Vec<_>> = offsets.iter().map(|row| row.iter().map(|offset| offset.get()).collect()).collect();

        let loaded = Vec::from_iter(offsets.iter().map(|offsets| self.load(offsets)));
        for ((packet, offsets), cells) in packets.iter().zip(&offsets).zip(loaded) {
            self.finish(offsets, &cells, packet.lt(self.packets));
        }
    }

    fn write_tail(&self, packet_width: usize) {
        self.k.when(self.k.block().eq(0) & self.k.thread().lt(self.tail), || {
            let place = self.packets * packet_width + self.k.thread();
            let offsets = Vec::from_iter(self.strides.iter().map(|strides| place * strides[0]));
            self.finish(&offsets, &self.load(&offsets), Mask::always());
        });
    }

    /// Computes a packet's results, and stores them where `guard` holds.
    fn finish(&self, offsets: &[Expr<u32>], cells: &[Cells], guard: Mask) {
        let unpack = |(cells, buffer): (&Cells, &Array)| match cells.is_empty() {
            true => Vec::new(),
            false => buffer.in_runs(self.width).unpack(cells),
        };
        let operands = Vec::from_iter(cells.iter().zip(&self.buffers).map(unpack));
        let results = Vec::from_iter((0..self.width).map(|lane| self.compute(&operands, offsets, lane)));
        for output in 0..self.formula.outputs.len() {
            let values = Vec::from_iter(results.iter().map(|result| result[output]));
            self.buffers[output].in_runs(self.width).store_packet(offsets[output], &values, guard);
        }
    }

    /// Adds `index * stride` to each packet's offsets, for this axis and the outer ones. `rests` are the packets'
    /// numbers, once the inner axes have been divided out.
    fn locate(&self, axis: usize, rests: &[Expr<u32>], offsets: &[Vec<Var<u32>>]) {
        let add = |places: &[Expr<u32>]| {
            for (row, &place) in offsets.iter().zip(places) {
                for (offset, strides) in row.iter().zip(&self.strides) {
                    offset.set(offset.get() + place * (strides[axis] * if axis == 0 { self.width } else { 1 }));
                }
            }
        };
        let Some(&len) = self.shape.get(axis) else { return add(rests) };
        let divide = || {
            let outer = Vec::from_iter(rests.iter().map(|rest| Expr::word(rest.re / len.re)));
            add(&Vec::from_iter(rests.iter().zip(&outer).map(|(&rest, &outer)| rest - outer * len)));
            self.locate(axis + 1, &outer, offsets);
        };
        self.k.when_else(self.rank.gt(axis + 1), divide, || add(rests));
    }

    /// The cells of each buffer that the formula reads. In a map in place, that includes the output.
    fn load(&self, offsets: &[Expr<u32>]) -> Vec<Cells> {
        let load = |(number, buffer): (usize, &Array)| {
            if !self.formula.uses(|op| matches!(op, Op::Operand { operand, .. } if self.buffer_of(operand) == number)) {
                return Cells::new();
            }
            let whole = || buffer.in_runs(self.width).load_cells(offsets[number]);
            if self.width == 1 || number == 0 {
                return whole();
            }
            // An input that is broadcast along the packet has one element, which is copied to each place in it.
            let cells = Cells::from_iter(buffer.in_runs(self.width).zero_cells().into_iter().map(Real::variable));
            let set = |values: Cells| cells.iter().zip(values.iter().cycle()).for_each(|(cell, &to)| cell.assign(to));
            let spread = || {
                let one = buffer.load_cells(offsets[number]);
                match buffer.dtype.size() {
                    size @ ..4 => set(Cells::from_slice(&[one[0] * f64::from(u32::MAX / ((1 << (8 * size)) - 1))])),
                    _ => set(one),
                }
            };
            self.k.when_else(self.strides[number][0].eq(0), spread, || set(whole()));
            cells.into_iter().map(Real::read).collect()
        };
        self.buffers.iter().enumerate().map(load).collect()
    }

    fn buffer_of(&self, operand: u8) -> usize {
        usize::from(operand).checked_sub(1).map_or(0, |input| self.formula.outputs.len() + input)
    }

    fn compute(&self, operands: &[Vec<Expr<Untyped>>], offsets: &[Expr<u32>], lane: usize) -> Vec<Expr<Untyped>> {
        self.formula.apply(|op| match op {
            Op::Argument { parameter, .. } => Some(self.scalars[usize::from(parameter)]),
            Op::Operand { operand, part } => operands[self.buffer_of(operand)][lane].parts().nth(part.into()),
            Op::Position { slot, high } => {
                let ([low, above], operand) = (self.origins[usize::from(slot)], self.buffers.len() + usize::from(slot));
                let sum = low + offsets[operand] + self.strides[operand][0] * lane;
                Some(if high { above + sum.lt(low).cast() } else { sum }.re)
            }
            _ => None,
        })
    }
}

#[cfg(all(test, feature = "wgpu"))]
mod tests {
    use super::*;
    use crate::expr::{self, Arguments};
    use crate::kernel::formula::Traced;
    use crate::runtime::Element;
    use crate::runtime::translation::{modern_device, translates};
    use crate::{Complex, bf16, f16};

    #[test]
    fn maps_translate_for_metal_and_dx12() {
        fn run<T: Element>() {
            let (dtype, dtypes) = (T::DTYPE, [T::DTYPE; 2]);
            let body = |(x, y): (Expr<T>, Expr<T>)| {
                let z = (x.eq(y) | x.is_nan()).select(-x * y / (x - 2), x.cast::<f16>().cast::<u8>().cast::<T>());
                let z = if dtype.is_integer() { (z << x) % (y >> expr::index(0).cast()) } else { z };
                if dtype.is_float() { z.ln().sin().cos().tanh().erf().sqrt().powf(y).gelu().atan2(y) % x } else { z }
            };
            let traced = Traced::record(&dtypes, || [body(Arguments::load(&dtypes)).finish()].into()).unwrap();
            for width in [packet_width(&traced.formula), 1] {
                let kernel = print::kernel(&code(&traced.formula, width, None).unwrap(), &modern_device()).unwrap();
                assert!(translates(&kernel), "{dtype}");
            }
        }
        let integers = [run::<u8>, run::<i16>, run::<i32>, run::<u32>, run::<i64>];
        integers.iter().chain(&[run::<f16>, run::<bf16>, run::<f32>, run::<Complex<f32>>]).for_each(|run| run());
    }
}
