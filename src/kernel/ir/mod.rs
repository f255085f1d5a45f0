//! The intermediate representation (IR): a list of steps in static single-assignment (SSA) form, with structured
//! control flow.
//!
//! Steps know only the six kinds of number that a device computes in. Element types, complex arithmetic, bounds
//! checks and counted loops are all written in those, above the printers, and so only once.

mod real;
mod simplify;
pub mod trace;
mod uniformity;

use std::panic::Location;

pub use real::Real;

use crate::build::abi::DType;
use crate::runtime::Arg;

/// A step's place in its list.
pub type Id = u32;
/// In place of an input that a step lacks, or of a guard that always holds.
pub const NONE: Id = Id::MAX;
/// A line of the code that defines a kernel.
pub type Site = &'static Location<'static>;

/// A type that a device computes in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    Bool,
    I32,
    U32,
    I64,
    F32,
    F64,
}

impl Kind {
    pub fn dtype(self) -> DType {
        match self {
            Self::Bool | Self::U32 => DType::U32,
            Self::I32 => DType::I32,
            Self::I64 => DType::I64,
            Self::F32 => DType::F32,
            Self::F64 => DType::F64,
        }
    }

    pub fn size(self) -> usize {
        self.dtype().size()
    }

    pub fn is_float(self) -> bool {
        matches!(self, Self::F32 | Self::F64)
    }

    /// The bits of a float, or of a whole number, as this kind holds it.
    pub fn bits(self, value: f64) -> u64 {
        match self {
            Self::F32 => (value as f32).to_bits().into(),
            Self::F64 => value.to_bits(),
            Self::I64 => value as i64 as u64,
            _ => u64::from(value as i64 as u32),
        }
    }

    /// The launch argument that has these bits.
    pub fn argument(self, bits: u64) -> Arg<'static> {
        match self {
            Self::F64 => Arg::scalar(f64::from_bits(bits)),
            Self::F32 => Arg::scalar(f32::from_bits(bits as u32)),
            Self::I64 => Arg::scalar(bits as i64),
            Self::I32 => Arg::scalar(bits as i32),
            Self::U32 | Self::Bool => Arg::scalar(bits as u32),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Op {
    /// Bits that are part of the code.
    Literal(u64),
    /// One item of a parameter. In a formula, one of its scalars.
    Argument {
        parameter: u16,
        item: u8,
    },
    Thread,
    Block,

    /// In a formula, one part of an operand's element. Operand 0 is the target of a map in place.
    Operand {
        operand: u8,
        part: u8,
    },
    /// In a formula, one word of an index of the element.
    Position {
        slot: u8,
        high: bool,
    },
    /// In a formula, an `f32` rounded to a narrower type.
    Round(DType),

    Add,
    Subtract,
    Multiply,
    /// For integers it truncates, and the divisor is neither 0 nor -1.
    Divide,
    MultiplyAdd,
    /// This and the next are for integers.
    Min,
    Max,
    Negate,
    Abs,
    Sqrt,
    /// The device's own approximation, for a finite `f32`.
    Exp2,
    Floor,
    /// To the nearest whole number, with ties to even.
    Nearest,
    /// A function of the maths library, by name.
    Call(&'static str),
    Less,
    LessOrEqual,
    Equal,
    IsNan,
    And,
    Or,
    Xor,
    Not,
    /// This and the next take a `u32` that is less than the width.
    ShiftLeft,
    ShiftRight,
    /// This and the next are for `u32`.
    RotateLeft(u8),
    CountOnes,
    Select,
    /// From a float to an integer, it truncates, and the value is in range.
    Convert,
    Bitcast,
    /// From the low half of a word that has no other bits, and back.
    FromHalf,
    ToHalf,

    /// `[index, guard]`. It gives zeros where the guard fails, and several cells come apart by `Part`.
    Load(Access),
    Part(u8),
    /// The two or four cells of a store.
    Group,
    /// `[index, guard, value]`.
    Store(Access),
    /// `[index, guard, value, expected]`. It gives the earlier value, or zero where the guard fails.
    Atomic(Access, Atomic),

    /// `[initial value]`.
    Variable,
    /// `[variable]`.
    Read,
    /// `[variable, value]`.
    Assign,
    /// `[condition]`. It opens a scope, as `Else` and `Loop` do, and `End` closes that.
    If,
    Else,
    Loop,
    /// `[condition]`. It leaves the loop that it stands directly in, unless the condition holds.
    While,
    End,
    Barrier,
    /// `[word, lane]`, with a lane below 32.
    Shuffle,
}

impl Op {
    /// Whether the step does more than give a value.
    pub fn has_effect(self) -> bool {
        use Op::*;
        matches!(self, Store(_) | Atomic(..) | Assign | If | Else | Loop | While | End | Barrier)
    }

    /// Whether the step has no inputs, and one value throughout a thread. Printers put those first.
    pub fn is_constant(self) -> bool {
        matches!(self, Self::Literal(_) | Self::Argument { .. } | Self::Thread | Self::Block)
    }
}

/// `bytes` of a memory, from element `index + offset`. The offset rides in the instruction, so that neighbouring
/// accesses share one address. Fewer bytes than a cell are its low ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Access {
    pub memory: u16,
    pub bytes: u8,
    pub offset: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Atomic {
    Add,
    Min,
    Max,
    And,
    Or,
    Xor,
    Exchange,
    CompareExchange,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Step {
    pub op: Op,
    pub kind: Kind,
    pub inputs: [Id; 4],
}

impl Step {
    pub fn new(op: Op, kind: Kind, inputs: &[Id]) -> Self {
        Self { op, kind, inputs: std::array::from_fn(|i| inputs.get(i).copied().unwrap_or(NONE)) }
    }

    pub fn inputs(&self) -> impl Iterator<Item = usize> + use<> {
        self.inputs.into_iter().filter(|&id| id != NONE).map(|id| id as usize)
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Parameter {
    Buffer {
        dtype: DType,
        writes: bool,
    },
    Scalar(Kind),
    /// This many `usize` values, each of which fits a `u32`.
    Indices(usize),
}

/// A buffer, or an array in shared memory.
#[derive(Clone, Copy, Debug)]
pub struct Memory {
    pub space: Space,
    /// What loads give and stores take.
    pub cell: Kind,
    pub element_bytes: usize,
    /// Where it was declared.
    pub site: Site,
}

#[derive(Clone, Copy, Debug)]
pub enum Space {
    Global { parameter: usize, writes: bool },
    Shared { len: usize },
}

impl Memory {
    pub fn is_read_only(&self) -> bool {
        matches!(self.space, Space::Global { writes: false, .. })
    }

    /// The cells that an access moves.
    pub fn cells(&self, access: Access) -> usize {
        usize::from(access.bytes).div_ceil(self.cell.size())
    }

    /// What it takes of a block's shared memory.
    pub fn shared_bytes(&self) -> usize {
        if let Space::Shared { len } = self.space { (len.max(1) * self.element_bytes).next_multiple_of(16) } else { 0 }
    }
}

/// What holds for the whole of a kernel.
#[derive(Clone, Debug)]
pub struct Settings {
    pub name: String,
    pub threads: u32,
    /// Whether accesses are checked against their arrays' lengths.
    pub checked: bool,
    /// Fast maths: products fuse with sums, products with a literal zero vanish, and indices are assumed never to wrap.
    pub relaxed: bool,
    /// The blocks that must fit a multiprocessor at once, which bounds the registers of each.
    pub resident: Option<usize>,
    /// Programmatic dependent launch, which only tier 90a has: it starts while the kernel before it ends. No load can
    /// then pass a store, so this suits a kernel that loads everything first.
    pub starts_early: bool,
}

impl Settings {
    pub fn new(name: impl Into<String>, threads: usize) -> Self {
        let (name, threads) = (name.into(), threads as u32);
        Self { name, threads, checked: true, relaxed: false, resident: None, starts_early: false }
    }
}

/// A whole kernel.
#[derive(Debug)]
pub struct Code {
    pub settings: Settings,
    pub parameters: Vec<Parameter>,
    pub memories: Vec<Memory>,
    pub steps: Vec<Step>,
}

impl Code {
    /// The steps that have an effect or lead to one, with the constants first.
    pub fn live_steps(&self) -> Vec<(usize, Step)> {
        let mut is_live = vec![false; self.steps.len()];
        for (id, step) in self.steps.iter().enumerate().rev() {
            is_live[id] |= step.op.has_effect();
            if is_live[id] {
                step.inputs().for_each(|input| is_live[input] = true);
            }
        }
        let mut live: Vec<_> = self.steps.iter().copied().enumerate().filter(|(id, _)| is_live[*id]).collect();
        live.sort_by_key(|(_, step)| !step.op.is_constant());
        live
    }

    /// Each access to a memory, with its step's operation.
    pub fn accesses(&self, memory: usize) -> impl Iterator<Item = (Access, Op)> {
        self.steps.iter().filter_map(move |step| match step.op {
            Op::Load(access) | Op::Store(access) | Op::Atomic(access, _) if usize::from(access.memory) == memory => {
                Some((access, step.op))
            }
            _ => None,
        })
    }

    /// The kind of a step's first input.
    pub fn source_kind(&self, step: &Step) -> Kind {
        step.inputs().next().map_or(step.kind, |input| self.steps[input].kind)
    }
}
