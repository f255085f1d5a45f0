//! Element types, as values.

use std::fmt;

/// The type of a tensor's elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum DType {
    /// `u8`.
    U8,
    /// `i32`.
    I32,
    /// `u32`.
    U32,
    /// `i64`. Arithmetic needs a device that has it.
    I64,
    /// IEEE half precision.
    F16,
    /// bfloat16.
    BF16,
    /// `f32`.
    F32,
    /// `f64`. Arithmetic needs a device that has it.
    F64,
    /// `Complex<f32>`.
    C32,
    /// `Complex<f64>`. Arithmetic needs a device that has `f64`.
    C64,
    /// `i8`, for [quantised products](crate::ops::matmul_scaled). It has no other arithmetic.
    I8,
    /// An [8-bit float](crate::e4m3), for [quantised products](crate::ops::matmul_scaled). It has no other arithmetic.
    E4M3,
    /// `i16`.
    I16,
}

impl DType {
    /// Bytes in one element.
    pub const fn size(self) -> usize {
        match self {
            Self::U8 | Self::I8 | Self::E4M3 => 1,
            Self::I16 | Self::F16 | Self::BF16 => 2,
            Self::I32 | Self::U32 | Self::F32 => 4,
            Self::I64 | Self::F64 | Self::C32 => 8,
            Self::C64 => 16,
        }
    }

    /// Whether this is `u8`, `i8`, `i16`, `i32`, `u32` or `i64`.
    pub const fn is_integer(self) -> bool {
        matches!(self, Self::U8 | Self::I8 | Self::I16 | Self::I32 | Self::U32 | Self::I64)
    }

    /// Whether this is one of the complex types.
    pub const fn is_complex(self) -> bool {
        matches!(self, Self::C32 | Self::C64)
    }

    /// Whether this is a real floating-point type.
    pub const fn is_float(self) -> bool {
        !self.is_integer() && !self.is_complex()
    }

    /// Whether this type only holds quantised values.
    pub(crate) const fn is_quantized(self) -> bool {
        matches!(self, Self::I8 | Self::E4M3)
    }

    /// The type of a complex number's parts. Any other type is unchanged.
    pub(crate) fn real(self) -> Self {
        match self {
            Self::C32 => Self::F32,
            Self::C64 => Self::F64,
            other => other,
        }
    }

    /// The complex type with parts of `f32` or `f64`. Any other type is unchanged.
    pub(crate) fn complex(self) -> Self {
        match self {
            Self::F32 => Self::C32,
            Self::F64 => Self::C64,
            other => other,
        }
    }

    /// The values of an integer type.
    pub(crate) fn range(self) -> Option<std::ops::RangeInclusive<i128>> {
        let count = 1_i128.checked_shl(8 * self.size() as u32).filter(|_| self.is_integer())?;
        Some(if matches!(self, Self::U8 | Self::U32) { 0..=count - 1 } else { -count / 2..=count / 2 - 1 })
    }

    pub(crate) fn parse(name: &str) -> Option<Self> {
        use DType::*;
        [U8, I32, U32, I64, F16, BF16, F32, F64, C32, C64, I8, E4M3, I16].into_iter().find(|t| t.to_string() == name)
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}
