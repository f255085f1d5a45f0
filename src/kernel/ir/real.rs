//! A handle on one SSA value, which is a number or a boolean. Every element type is written in these.

use std::ops::{Add, BitAnd, BitOr, BitXor, Div, Mul, Neg, Not, Shl, Shr, Sub};

use super::trace::{self, Trace};
use super::{Id, Kind, NONE, Op, Parameter, Site, Step};
use crate::error::Error;

/// A map's scalars are launch arguments, of which CUDA allows 4 KiB.
const MAX_SCALARS: usize = 256;

#[derive(Clone, Copy, Debug)]
pub struct Real {
    trace: u32,
    id: Id,
    pub kind: Kind,
}

impl Real {
    /// The result of some steps in the current trace. Outside any, it is a value that every trace refuses.
    pub fn from_steps(kind: Kind, steps: impl FnOnce(&mut Trace) -> Id) -> Self {
        let made = trace::with(|trace| Self { trace: trace.serial, id: steps(trace), kind });
        made.unwrap_or(Self { trace: u32::MAX, id: 0, kind })
    }

    pub fn record(op: Op, kind: Kind, inputs: &[Self]) -> Self {
        Self::from_steps(kind, |trace| {
            let step = Self::step(trace, op, kind, inputs);
            trace.push(step)
        })
    }

    /// As `record`, for a step whose line a later error may name.
    pub fn record_at(site: Site, op: Op, kind: Kind, inputs: &[Self]) -> Self {
        Self::from_steps(kind, |trace| {
            let step = Self::step(trace, op, kind, inputs);
            trace.push_at(site, step)
        })
    }

    fn step(trace: &mut Trace, op: Op, kind: Kind, inputs: &[Self]) -> Step {
        Step { op, kind, inputs: std::array::from_fn(|i| inputs.get(i).map_or(NONE, |input| input.id_in(trace))) }
    }

    pub fn id_in(self, trace: &mut Trace) -> Id {
        if self.trace != trace.serial {
            trace.fail(Error::InvalidInput("an expression was used outside the map or kernel that made it".into()));
        }
        trace.check_in_scope(self.id);
        self.id
    }

    /// Bits that are fixed in the code.
    pub fn from_bits(kind: Kind, bits: u64) -> Self {
        Self::record(Op::Literal(if kind.size() == 8 { bits } else { bits & 0xffff_ffff }), kind, &[])
    }

    pub fn word(value: u32) -> Self {
        Self::from_bits(Kind::U32, value.into())
    }

    /// A constant of this value's kind, fixed in the code.
    pub fn literal(self, value: f64) -> Self {
        Self::from_bits(self.kind, self.kind.bits(value))
    }

    /// A value from the host: a launch argument in a map, so that another value compiles nothing, and else a literal.
    pub fn scalar(kind: Kind, bits: u64) -> Self {
        let slot = |trace: &mut Trace| {
            let slot = trace.is_formula().then_some(trace.formula.scalars.len().min(MAX_SCALARS))?;
            match slot {
                MAX_SCALARS => trace.fail(Error::InvalidInput(format!("a map has at most {MAX_SCALARS} scalars"))),
                _ => trace.formula.scalars.push((kind, bits)),
            }
            Some(Op::Argument { parameter: slot as u16, item: 0 })
        };
        trace::with(slot).flatten().map_or_else(|| Self::from_bits(kind, bits), |op| Self::record(op, kind, &[]))
    }

    /// Declares a kernel's next parameter, and gives its number.
    pub fn declare(parameter: Parameter) -> u16 {
        let declare = |trace: &mut Trace| {
            trace.parameters.push(parameter);
            trace.parameters.len() as u16 - 1
        };
        trace::with(declare).unwrap_or(0)
    }

    /// A kernel's next parameter.
    pub fn parameter(kind: Kind) -> Self {
        Self::record(Op::Argument { parameter: Self::declare(Parameter::Scalar(kind)), item: 0 }, kind, &[])
    }

    pub fn apply(self, op: Op) -> Self {
        Self::record(op, self.kind, &[self])
    }

    pub fn call(self, function: &'static str) -> Self {
        self.apply(Op::Call(function))
    }

    pub fn combine(self, op: Op, other: Self) -> Self {
        Self::record(op, self.kind, &[self, other])
    }

    pub fn lt(self, other: Self) -> Self {
        Self::record(Op::Less, Kind::Bool, &[self, other])
    }

    pub fn le(self, other: Self) -> Self {
        Self::record(Op::LessOrEqual, Kind::Bool, &[self, other])
    }

    pub fn eq(self, other: Self) -> Self {
        Self::record(Op::Equal, Kind::Bool, &[self, other])
    }

    pub fn is_nan(self) -> Self {
        if self.kind.is_float() { Self::record(Op::IsNan, Kind::Bool, &[self]) } else { Self::from_bits(Kind::Bool, 0) }
    }

    pub fn select(self, yes: Self, no: Self) -> Self {
        Self::record(Op::Select, yes.kind, &[self, yes, no])
    }

    pub fn convert(self, kind: Kind) -> Self {
        match self.kind {
            from if from == kind => self,
            Kind::Bool => self.select(Self::from_bits(kind, kind.bits(1.0)), Self::from_bits(kind, 0)),
            _ => Self::record(Op::Convert, kind, &[self]),
        }
    }

    /// The same bits as another kind of the same size.
    pub fn bitcast(self, kind: Kind) -> Self {
        if kind == self.kind { self } else { Self::record(Op::Bitcast, kind, &[self]) }
    }

    /// A NaN wins, as in NumPy.
    pub fn max(self, other: Self) -> Self {
        match self.kind.is_float() {
            true => (other.lt(self) | self.is_nan()).select(self, other),
            false => self.combine(Op::Max, other),
        }
    }

    pub fn min(self, other: Self) -> Self {
        match self.kind.is_float() {
            true => (self.lt(other) | self.is_nan()).select(self, other),
            false => self.combine(Op::Min, other),
        }
    }

    /// The remainder of a `u32`, by a divisor that is not zero.
    pub fn remainder(self, divisor: Self) -> Self {
        let (least, most) = divisor.bounds();
        let (base, offset) = if least == most { self.split() } else { (self, 0) };
        let rest = if offset == 0 { self } else { base + f64::from(offset % most.max(1)) };
        match rest.bounds().1 {
            largest if largest < least => rest,
            _ if least == most && most.is_power_of_two() => rest & f64::from(most - 1),
            _ => (rest - rest / divisor * divisor).at_most(most.saturating_sub(1)),
        }
    }

    /// The least and the most that a `u32` is known to be.
    pub fn bounds(self) -> (u32, u32) {
        let known = |trace: &mut Trace| {
            let id = self.id_in(trace);
            (!trace.is_formula()).then(|| (trace.least(id), trace.most(id)))
        };
        trace::with(known).flatten().unwrap_or((0, u32::MAX))
    }

    /// A `u32` as a base and a constant, whose sum does not wrap.
    pub fn split(self) -> (Self, u32) {
        match trace::with(|trace| (!trace.is_formula()).then(|| trace.without_wrapping(self.id))).flatten() {
            Some((NONE, offset)) => (Self::word(0), offset),
            Some((id, offset)) => (Self { id, ..self }, offset),
            None => (self, 0),
        }
    }

    /// States a bound that holds wherever this `u32` can be used. Bounds checks trust it.
    pub fn at_most(self, most: u32) -> Self {
        Self::from_steps(self.kind, |trace| {
            let id = self.id_in(trace);
            trace.promise_at_most(id, most);
            id
        })
    }

    /// A new variable that starts with this value.
    pub fn variable(self) -> Self {
        self.apply(Op::Variable)
    }

    pub fn read(self) -> Self {
        self.apply(Op::Read)
    }

    pub fn assign(self, value: Self) {
        Self::record(Op::Assign, self.kind, &[self, value]);
    }
}

macro_rules! binary {
    ($($trait:ident $method:ident $op:ident;)*) => {$(
        impl $trait for Real {
            type Output = Self;

            fn $method(self, other: Self) -> Self {
                self.combine(Op::$op, other)
            }
        }

        impl $trait<f64> for Real {
            type Output = Self;

            fn $method(self, other: f64) -> Self {
                self.$method(self.literal(other))
            }
        }
    )*};
}

binary! {
    Add add Add;
    Sub sub Subtract;
    Mul mul Multiply;
    Div div Divide;
    BitAnd bitand And;
    BitOr bitor Or;
    BitXor bitxor Xor;
}

impl Shl<u32> for Real {
    type Output = Self;

    fn shl(self, bits: u32) -> Self {
        self.combine(Op::ShiftLeft, Self::word(bits))
    }
}

impl Shr<u32> for Real {
    type Output = Self;

    fn shr(self, bits: u32) -> Self {
        self.combine(Op::ShiftRight, Self::word(bits))
    }
}

impl Neg for Real {
    type Output = Self;

    fn neg(self) -> Self {
        if self.kind.is_float() { self.apply(Op::Negate) } else { self.literal(0.0) - self }
    }
}

impl Not for Real {
    type Output = Self;

    fn not(self) -> Self {
        self.apply(Op::Not)
    }
}
