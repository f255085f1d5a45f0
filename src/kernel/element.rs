//! How each element type is computed with and stored. A new type is added to the language here, and nowhere else.

use super::ir::{Kind, Op, Real, trace};
use crate::build::abi::DType;

/// What each part of an element is computed in.
pub fn kind(dtype: DType) -> Kind {
    match dtype {
        DType::U8 | DType::U32 => Kind::U32,
        DType::I8 | DType::I16 | DType::I32 => Kind::I32,
        DType::I64 => Kind::I64,
        DType::E4M3 | DType::F16 | DType::BF16 | DType::F32 | DType::C32 => Kind::F32,
        DType::F64 | DType::C64 => Kind::F64,
    }
}

/// The kind in which memory holds a type: its own, or for a type under four bytes, words of its bits.
pub fn cell(dtype: DType) -> Kind {
    if dtype.size() < 4 { Kind::U32 } else { kind(dtype) }
}

/// The value of a type under four bytes, from the low bits of a word.
pub fn widen(dtype: DType, word: Real) -> Real {
    let spare = 32 - 8 * dtype.size() as u32;
    match dtype {
        DType::F16 => Real::record(Op::FromHalf, Kind::F32, &[word & 65535.0]),
        DType::BF16 => (word << 16).bitcast(Kind::F32),
        DType::E4M3 => from_e4m3(word),
        _ if kind(dtype) == Kind::I32 => (word << spare).bitcast(Kind::I32) >> spare,
        _ => word & f64::from(u32::MAX >> spare),
    }
}

/// A word that has just the bits of a type under four bytes. Floats round to the nearest, and integers wrap.
pub fn narrow(dtype: DType, value: Real) -> Real {
    match dtype {
        DType::F16 => Real::record(Op::ToHalf, Kind::U32, &[value]),
        DType::BF16 => value.is_nan().select(Real::word(0x7fff), shift_to_nearest(value.bitcast(Kind::U32), 16)),
        DType::E4M3 => to_e4m3(value),
        _ => value.bitcast(Kind::U32) & f64::from(u32::MAX >> (32 - 8 * dtype.size())),
    }
}

/// The value that `dtype` would hold once stored.
pub fn round(dtype: DType, value: Real) -> Real {
    match dtype.size() {
        4.. => value,
        // A map records the rounding as one step, which keeps its formula quick to record.
        _ if trace::with(|trace| trace.is_formula()) == Some(true) => value.apply(Op::Round(dtype)),
        _ => widen(dtype, narrow(dtype, value)),
    }
}

/// A right shift that rounds, with ties to even.
fn shift_to_nearest(word: Real, bits: u32) -> Real {
    (word + ((word >> bits) & 1.0) + f64::from((1 << (bits - 1)) - 1)) >> bits
}

/// What the biases of e4m3's and `f32`'s exponents differ by, in the bits of an `f32`.
const E4M3_REBIAS: u32 = (127 - 7) << 23;

fn from_e4m3(word: Real) -> Real {
    let size = word & 127.0;
    let subnormal = (size.convert(Kind::F32) * (1.0 / 512.0)).bitcast(Kind::U32);
    let finite = size.lt(Real::word(8)).select(subnormal, (size << 20) + f64::from(E4M3_REBIAS));
    (size.eq(Real::word(127)).select(Real::word(0x7fc0_0000), finite) | ((word & 128.0) << 24)).bitcast(Kind::F32)
}

/// It saturates, as [`e4m3::from_f32`](crate::e4m3::from_f32) does.
fn to_e4m3(value: Real) -> Real {
    let size = value.apply(Op::Abs);
    let is_subnormal = size.lt(size.literal(1.0 / 64.0));
    let subnormal = (is_subnormal.select(size, size.literal(0.0)) * 512.0).apply(Op::Nearest).convert(Kind::U32);
    let normal = shift_to_nearest(size.bitcast(Kind::U32) - f64::from(E4M3_REBIAS), 20).min(Real::word(126));
    let sign = (value.bitcast(Kind::U32) >> 24) & 128.0;
    value.is_nan().select(Real::word(127), is_subnormal.select(subnormal, normal) | sign)
}
