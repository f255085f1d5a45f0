//! Conversions between element types.

use super::Expr;
use crate::build::abi::DType;
use crate::kernel::element;
use crate::kernel::ir::{Kind, Real, trace};
use crate::runtime::{Element, check_arithmetic};

impl<T> Expr<T> {
    /// Converts as Rust's `as` does: floats round to the nearest, integers wrap, and a float made an
    /// integer is truncated and saturates, with 0 for a NaN. A complex number made real keeps its
    /// real part. A half type is reached through `f32`, so a wider value rounds twice.
    pub fn cast<U: Element>(self) -> Expr<U> {
        self.cast_to(U::DTYPE)
    }

    /// `U` is `Untyped`, or the type that `dtype` names.
    pub(crate) fn cast_to<U>(self, dtype: DType) -> Expr<U> {
        if let Err(refusal) = check_arithmetic(dtype) {
            trace::with(|trace| trace.is_formula().then(|| trace.fail(refusal)));
        }
        let kind = element::kind(dtype);
        let re = match dtype.range() {
            Some(range) if self.re.kind.is_float() => saturate(self.re, kind, *range.start(), *range.end()),
            _ => element::round(dtype, self.re.convert(kind)),
        };
        let im = match (self.dtype.is_complex(), dtype.is_complex()) {
            (_, false) => re,
            (true, true) => self.im.convert(kind),
            (false, true) => re.literal(0.0),
        };
        Expr::new(dtype, re, im)
    }
}

/// Devices disagree about values out of range, so none is given one.
fn saturate(x: Real, kind: Kind, least: i128, most: i128) -> Real {
    // Both bounds are zero or powers of two, which any float holds exactly.
    let (too_low, too_high) = (x.le(x.literal(least as f64)), x.literal((most + 1) as f64).le(x));
    let converted = (too_low | too_high | x.is_nan()).select(x.literal(0.0), x).convert(kind);
    let [least, most] = [least, most].map(|bound| Real::from_bits(kind, bound as u64));
    too_low.select(least, too_high.select(most, converted))
}
