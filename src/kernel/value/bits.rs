//! The bits of integers and of floats.

use super::Expr;
use crate::build::abi::DType;
use crate::kernel::ir::{Kind, Op, Real};

impl<T> Expr<T> {
    #[track_caller]
    pub(super) fn integer(self) -> Real {
        self.only(self.dtype.is_integer(), "a bit operation")
    }

    #[track_caller]
    pub(super) fn bitwise(self, other: Self, op: Op) -> Self {
        self.with(self.integer().combine(op, other.re))
    }

    /// Devices disagree about a shift by the width or more, so none is given one. A negative count is too large.
    #[track_caller]
    pub(super) fn shift(self, count: Self, op: Op) -> Self {
        let (x, count) = (self.integer(), count.re);
        let (zero, last) = (x.literal(0.0), 8 * x.kind.size() as u32 - 1);
        let is_within = zero.le(count) & count.le(x.literal(last.into()));
        let shifted = x.combine(op, count.convert(Kind::U32) & f64::from(last));
        let beyond = if op == Op::ShiftRight && x.kind != Kind::U32 { x >> last } else { zero };
        self.with(is_within.select(shifted, beyond))
    }
}

impl Expr<u32> {
    /// The number of bits that are set.
    #[doc(alias = "popcount", alias = "bitwise_count")]
    pub fn count_ones(self) -> Self {
        self.with(self.only(self.dtype == DType::U32, "count_ones").apply(Op::CountOnes))
    }
}

impl Expr<f32> {
    /// The number's bits.
    pub fn to_bits(self) -> Expr<u32> {
        Expr::word(self.only(self.dtype == DType::F32, "to_bits").bitcast(Kind::U32))
    }

    /// The number with these bits.
    pub fn from_bits(bits: Expr<u32>) -> Self {
        let value = bits.only(bits.dtype == DType::U32, "from_bits").bitcast(Kind::F32);
        Self::new(DType::F32, value, value)
    }
}
