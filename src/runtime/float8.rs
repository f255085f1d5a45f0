//! The 8-bit float.

use std::fmt;

/// An 8-bit float with four bits of exponent and three of fraction: the Open Compute Project's E4M3, and PyTorch's
/// `float8_e4m3fn`. It reaches 448, and has a NaN but no infinity.
///
/// ```
/// use warpline::e4m3;
/// assert_eq!([0.3, -1e9].map(|x| e4m3::from_f32(x).to_f32()), [0.3125, -448.0]);
/// ```
#[allow(non_camel_case_types)]
#[derive(Clone, Copy, Default)]
#[repr(transparent)]
pub struct e4m3(u8);

// SAFETY: it is one byte, and zero is a value.
unsafe impl bytemuck::Zeroable for e4m3 {}
// SAFETY: it is one byte, and every byte is a value.
unsafe impl bytemuck::Pod for e4m3 {}

const SIGN: u8 = 0x80;
const NAN: u8 = 0x7f;
/// What the exponent's bias differs by, in the bits of an `f32`.
const REBIAS: u32 = (127 - 7) << 23;
const LEAST_NORMAL: f32 = 1.0 / 64.0;
/// The last bit of an `f32` of this size is worth as much as the least subnormal.
const SUBNORMAL_ANCHOR: f32 = 16384.0;

impl e4m3 {
    /// The value with these bits.
    pub const fn from_bits(bits: u8) -> Self {
        Self(bits)
    }

    /// Its bits.
    pub const fn to_bits(self) -> u8 {
        self.0
    }

    /// The nearest value, with ties to even. Anything past 448 gives 448, with its sign.
    pub fn from_f32(x: f32) -> Self {
        let (size, bits) = (x.abs(), x.abs().to_bits());
        let magnitude = match size {
            _ if size.is_nan() => return Self(NAN),
            ..LEAST_NORMAL => (size + SUBNORMAL_ANCHOR).to_bits() - SUBNORMAL_ANCHOR.to_bits(),
            _ => ((bits - REBIAS + 0x7_ffff + ((bits >> 20) & 1)) >> 20).min(u32::from(NAN - 1)),
        };
        Self(magnitude as u8 | if x.is_sign_negative() { SIGN } else { 0 })
    }

    /// The same value, exactly.
    pub fn to_f32(self) -> f32 {
        let magnitude = match self.0 & !SIGN {
            NAN => f32::NAN,
            steps @ ..8 => f32::from(steps) * (LEAST_NORMAL / 8.0),
            bits => f32::from_bits((u32::from(bits) << 20) + REBIAS),
        };
        if self.0 & SIGN == 0 { magnitude } else { -magnitude }
    }
}

impl PartialEq for e4m3 {
    fn eq(&self, other: &Self) -> bool {
        self.to_f32() == other.to_f32()
    }
}

impl fmt::Display for e4m3 {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.to_f32(), f)
    }
}

impl fmt::Debug for e4m3 {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.to_f32().fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::e4m3;

    #[test]
    fn each_value_is_the_formats_and_takes_all_that_is_nearest_to_it() {
        let value = |bits: u8| {
            let (exponent, fraction) = (i32::from(bits >> 3), f32::from(bits & 7) / 8.0);
            if exponent == 0 { fraction / 64.0 } else { (1.0 + fraction) * 2_f32.powi(exponent - 7) }
        };
        let encode = |x| e4m3::from_f32(x).to_bits();
        for bits in 0..0x7e {
            assert_eq!([bits, bits | 0x80].map(|bits| e4m3::from_bits(bits).to_f32()), [value(bits), -value(bits)]);
            let middle = value(bits).midpoint(value(bits + 1));
            assert_eq!([middle.next_down(), middle, middle.next_up()].map(encode), [bits, bits + bits % 2, bits + 1]);
        }
        assert_eq!([448.0, 1e30, f32::NEG_INFINITY, f32::NAN, -0.0].map(encode), [0x7e, 0x7e, 0xfe, 0x7f, 0x80]);
        assert!(e4m3::from_bits(0xff).to_f32().is_nan());
    }
}
