//! One recorded number or boolean, in which everything else is written.

use std::ops::{Add, BitAnd, BitOr, BitXor, Div, Mul, Neg, Not, Sub};

use super::trace::{self, Id, Kind, Op, Scalar, Step, Trace};
use crate::error::Error;

#[derive(Clone, Copy, Debug)]
pub struct Real {
    trace: u32,
    id: Id,
    pub kind: Kind,
}

/// The bits of a whole number, or a float, as `kind` holds it.
pub fn bits(kind: Kind, value: f64) -> u64 {
    match kind {
        Kind::F32 => (value as f32).to_bits().into(),
        Kind::F64 => value.to_bits(),
        _ => value as i64 as u64,
    }
}

impl Real {
    pub fn record(op: Op, kind: Kind, inputs: &[Self]) -> Self {
        let push = |trace: &mut Trace| {
            let mut ids = [inputs.first().map_or(0, |first| first.id); 3];
            ids.iter_mut().zip(inputs).for_each(|(id, input)| *id = input.id_in(trace));
            Self { trace: trace.serial, id: trace.push(Step { op, kind, inputs: ids }), kind }
        };
        trace::with(push).unwrap_or(Self { trace: u32::MAX, id: 0, kind })
    }

    pub fn id_in(self, trace: &mut Trace) -> Id {
        if self.trace != trace.serial {
            trace.fail(Error::InvalidInput("an expression was used outside the map that made it".into()));
        }
        self.id
    }

    pub fn scalar(scalar: Scalar) -> Self {
        let kind = if let Scalar::Given(kind, _) = scalar { kind } else { Kind::U32 };
        Self::record(Op::Scalar(trace::with(|trace| trace.push_scalar(scalar)).unwrap_or(0)), kind, &[])
    }

    /// The low and high words of where the output's element lies in its allocation.
    pub fn position() -> [Self; 2] {
        let [low, high] = [false, true].map(|high| Self::scalar(Scalar::Origin { high }));
        let sum = low + Self::record(Op::Offset, Kind::U32, &[]);
        [sum, high + sum.lt(low).convert(Kind::U32)]
    }

    /// A constant of this value's kind, fixed in the code.
    pub fn literal(self, value: f64) -> Self {
        Self::record(Op::Literal(bits(self.kind, value)), self.kind, &[])
    }

    pub fn apply(self, op: Op) -> Self {
        Self::record(op, self.kind, &[self])
    }

    pub fn call(self, function: &'static str) -> Self {
        self.apply(Op::Call(function))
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
        if self.kind.is_float() { Self::record(Op::IsNan, Kind::Bool, &[self]) } else { self.lt(self) }
    }

    pub fn select(self, yes: Self, no: Self) -> Self {
        Self::record(Op::Select, yes.kind, &[self, yes, no])
    }

    pub fn convert(self, kind: Kind) -> Self {
        match self.kind {
            from if from == kind => self,
            Kind::Bool => {
                let [one, zero] = [1.0, 0.0].map(|value| Self::record(Op::Literal(bits(kind, value)), kind, &[]));
                self.select(one, zero)
            }
            _ => Self::record(Op::Convert, kind, &[self]),
        }
    }

    /// A NaN wins, as in NumPy.
    pub fn max(self, other: Self) -> Self {
        (other.lt(self) | self.is_nan()).select(self, other)
    }

    pub fn min(self, other: Self) -> Self {
        (self.lt(other) | self.is_nan()).select(self, other)
    }
}

macro_rules! binary {
    ($($trait:ident $method:ident $op:ident,)*) => {$(
        impl $trait for Real {
            type Output = Self;

            fn $method(self, other: Self) -> Self {
                Self::record(Op::$op, self.kind, &[self, other])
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

binary!(Add add Add, Sub sub Subtract, Mul mul Multiply, Div div Divide, BitAnd bitand And, BitOr bitor Or, BitXor bitxor Xor,);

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
