//! Loads, stores and atomics on an array whose element type is known at run time, with their bounds checks.

use std::panic::Location;

use smallvec::SmallVec;

use super::element;
use super::ir::trace::{self, Trace};
use super::ir::{Access, Atomic, Id, Kind, Memory, NONE, Op, Parameter, Real, Space, Step};
use super::value::{Expr, Mask, Operand};
use crate::build::abi::DType;
use crate::error::Error;
use crate::runtime::Untyped;

/// The most elements in a checked buffer.
pub const MAX_LEN: usize = 1 << 31;
/// More shared elements than any device has room for.
const MAX_SHARED_LEN: usize = 1 << 24;
const MAX_MEMORIES: usize = 256;
/// The largest constant offset, in elements. PTX holds it in bytes, in a signed 32 bits.
const MAX_OFFSET: u32 = 1 << 26;

/// The registers that one access moves. A *cell* is a number of the element's own kind, or a word of narrow elements.
pub type Cells = SmallVec<[Real; 4]>;

/// A buffer or shared memory, in items of `width` elements.
#[derive(Clone, Copy, Debug)]
pub struct Array {
    pub dtype: DType,
    memory: u16,
    /// The bytes that an element takes. In shared memory that is at least a word, since shaders cannot store less.
    element_bytes: usize,
    width: usize,
    /// The elements from one index to the next.
    pitch: usize,
    len: Real,
}

impl Array {
    /// Declares a kernel's next parameter. Its length is unknown, so the kernel must be unchecked.
    #[track_caller]
    pub fn buffer(dtype: DType, writes: bool) -> Self {
        let parameter = Real::declare(Parameter::Buffer { dtype, writes }).into();
        Self::declare(dtype, dtype.size(), Space::Global { parameter, writes }, Real::word(0))
    }

    /// Declares a kernel's next two parameters: a buffer, and its length.
    #[track_caller]
    pub fn sized_buffer(dtype: DType, writes: bool) -> Self {
        let buffer = Self::buffer(dtype, writes);
        Self { len: Real::parameter(Kind::U32).at_most(MAX_LEN as u32), ..buffer }
    }

    #[track_caller]
    pub fn shared(dtype: DType, len: usize) -> Self {
        if len > MAX_SHARED_LEN {
            trace::fail(Error::InvalidInput(format!("no device has the shared memory for {len} elements")));
        }
        Self::declare(dtype, dtype.size().max(4), Space::Shared { len }, Real::word(len as u32))
    }

    #[track_caller]
    fn declare(dtype: DType, element_bytes: usize, space: Space, len: Real) -> Self {
        let site = Location::caller();
        let declare = |trace: &mut Trace| {
            if trace.is_formula() || trace.memories.len() == MAX_MEMORIES {
                let message = format!("a kernel has at most {MAX_MEMORIES} arrays, and a map has none");
                trace.fail_at(site, Error::InvalidInput(message));
                return 0;
            }
            trace.memories.push(Memory { space, cell: element::cell(dtype), element_bytes, site });
            trace.memories.len() as u16 - 1
        };
        Self { dtype, memory: trace::with(declare).unwrap_or(0), element_bytes, width: 1, pitch: 1, len }
    }

    /// A buffer's whole packets of `width` elements. A packet is one element, or 4, 8 or 16 bytes.
    pub fn packets(self, width: usize) -> Self {
        Self { width, pitch: width, len: self.len / width as f64, ..self }
    }

    /// As `packets`, for an unchecked kernel, in which a packet's index is that of its first element.
    pub fn in_runs(self, width: usize) -> Self {
        Self { width, ..self }
    }

    /// The number of items.
    pub fn len(self) -> Expr<u32> {
        Expr::word(self.len)
    }

    #[track_caller]
    pub fn load<T>(self, index: impl Operand<u32>) -> Expr<T> {
        self.unpack(&self.load_cells(index.into_expr(DType::U32)))[0]
    }

    #[track_caller]
    pub fn store(self, index: impl Operand<u32>, value: impl Operand<Untyped>) {
        self.store_packet(index.into_expr(DType::U32), &[value.into_expr(self.dtype)], Mask::always());
    }

    pub fn load_packet<T>(self, index: Expr<u32>) -> Vec<Expr<T>> {
        self.unpack(&self.load_cells(index))
    }

    pub fn store_packet<T>(self, index: Expr<u32>, values: &[Expr<T>], guard: Mask) {
        let cells = self.pack(values);
        let value = if let [cell] = cells[..] { cell } else { Real::record(Op::Group, cells[0].kind, &cells) };
        self.access(Op::Store, index, guard, &[value]);
    }

    /// `operands` are the value and, for an exchange that compares, the one expected.
    pub fn atomic<T>(self, atomic: Atomic, index: Expr<u32>, operands: &[Real]) -> Expr<T> {
        let earlier = self.access(|access| Op::Atomic(access, atomic), index, Mask::always(), operands);
        Expr::new(self.dtype, earlier, earlier)
    }

    pub fn load_cells(self, index: Expr<u32>) -> Cells {
        let whole = self.access(Op::Load, index, Mask::always(), &[]);
        match self.cells() {
            1 => Cells::from_slice(&[whole]),
            cells => (0..cells).map(|cell| whole.apply(Op::Part(cell as u8))).collect(),
        }
    }

    pub fn zero_cells(self) -> Cells {
        Cells::from_elem(Real::from_bits(element::cell(self.dtype), 0), self.cells())
    }

    fn cells(self) -> usize {
        (self.width * self.element_bytes).div_ceil(element::cell(self.dtype).size())
    }

    /// The elements of an item.
    pub fn unpack<T>(self, cells: &[Real]) -> Vec<Expr<T>> {
        let (dtype, size) = (self.dtype, self.dtype.size());
        let part = |element: usize, part: usize| match size {
            4.. => cells[element * size / cells[0].kind.size() + part],
            _ => element::widen(dtype, cells[element * size / 4] >> (element * size % 4 * 8) as u32),
        };
        (0..self.width).map(|element| Expr::from_parts(dtype, |which| part(element, which))).collect()
    }

    fn pack<T>(self, values: &[Expr<T>]) -> Cells {
        let size = self.dtype.size();
        if size >= 4 {
            return values.iter().flat_map(|value| value.parts()).collect();
        }
        let shifted =
            |(value, place): (&Expr<T>, u32)| element::narrow(self.dtype, value.re) << (8 * size as u32 * place);
        let word =
            |values: &[Expr<T>]| values.iter().zip(0..).map(shifted).fold(Real::word(0), |word, bits| word | bits);
        values.chunks(4 / size).map(word).collect()
    }

    fn access(self, op: impl FnOnce(Access) -> Op, index: Expr<u32>, guard: Mask, operands: &[Real]) -> Real {
        let (inside, element) = (index.re.lt(self.len), index.re * self.pitch as f64);
        let is_settled = |trace: &mut Trace| {
            let inside = inside.id_in(trace);
            // A branch that is never taken knows `false` to hold, but GLSL refuses a bad constant index even there.
            let is_known = trace.holds(inside) && trace.literal_of(inside) != Some(0);
            trace.settings.as_ref().is_some_and(|settings| !settings.checked) || is_known
        };
        let guard = if trace::with(is_settled) == Some(true) { guard.0 } else { guard.0 & inside };
        let (base, offset) = Some(element.split()).filter(|(_, offset)| *offset < MAX_OFFSET).unwrap_or((element, 0));
        let op = op(Access { memory: self.memory, bytes: (self.width * self.element_bytes) as u8, offset });
        let kind = element::cell(self.dtype);
        Real::from_steps(kind, |trace| {
            let guard = Some(guard.id_in(trace)).filter(|&guard| trace.literal_of(guard) != Some(1)).unwrap_or(NONE);
            let mut inputs = SmallVec::<[Id; 4]>::from_slice(&[base.id_in(trace), guard]);
            inputs.extend(operands.iter().map(|operand| operand.id_in(trace)));
            trace.push(Step::new(op, kind, &inputs))
        })
    }
}
