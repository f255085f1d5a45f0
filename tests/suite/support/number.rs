//! Element types, and the wider arithmetic in which the host computes what they should hold.

use std::fmt::Debug;
use std::num::Wrapping;
use std::ops::{Add, Mul};

use fastrand::Rng;
use warpline::{Complex, Element, bf16, f16};

pub trait Number: Element {
    /// `f64` parts for floats, and wrapping 64 bits for integers.
    type Wide: Copy + Debug + Default + Add<Output = Self::Wide> + Mul<Output = Self::Wide>;

    /// Any value of an integer type, or a float within 1 of zero.
    fn random(rng: &mut Rng) -> Self;
    fn nearest_to(value: f64) -> Self;
    fn wide(self) -> Self::Wide;
    /// The real part.
    fn real(self) -> f64;
    /// Whether this is `wanted` once rounded, given `slack` in epsilons of the accumulator.
    fn is_near(self, wanted: Self::Wide, slack: f64) -> bool;

    /// All ones: a NaN in every float type.
    fn poison() -> Self {
        bytemuck::pod_read_unaligned(&[0xff; 16][..size_of::<Self>()])
    }
}

macro_rules! integers {
    ($($rust:ty),*) => {$(
        impl Number for $rust {
            type Wide = Wrapping<i64>;

            fn random(rng: &mut Rng) -> Self {
                rng.u64(..) as Self
            }

            fn nearest_to(value: f64) -> Self {
                value as Self
            }

            fn wide(self) -> Self::Wide {
                Wrapping(self.into())
            }

            fn real(self) -> f64 {
                self as f64
            }

            fn is_near(self, wanted: Self::Wide, _: f64) -> bool {
                self == wanted.0 as Self
            }
        }
    )*};
}

macro_rules! floats {
    ($($rust:ty: $own:ty, $accumulator:ty, $narrow:expr, $widen:expr;)*) => {$(
        impl Number for $rust {
            type Wide = Complex<f64>;

            fn random(rng: &mut Rng) -> Self {
                $narrow(Complex::new(rng.f64() * 2.0 - 1.0, rng.f64() * 2.0 - 1.0))
            }

            fn nearest_to(value: f64) -> Self {
                $narrow(Complex::from(value))
            }

            fn wide(self) -> Self::Wide {
                $widen(self)
            }

            fn real(self) -> f64 {
                self.wide().re
            }

            fn is_near(self, wanted: Self::Wide, slack: f64) -> bool {
                let rounding = f64::from(<$own>::EPSILON) * wanted.norm().max(<$own>::MIN_POSITIVE.into());
                let (got, allowed) = (self.wide(), rounding + slack * f64::from(<$accumulator>::EPSILON));
                got == wanted || (got.is_nan() && wanted.is_nan()) || (wanted.is_finite() && (got - wanted).norm() <= allowed)
            }
        }
    )*};
}

type Wide = Complex<f64>;

integers!(u8, i16, i32, u32, i64);
floats! {
    f16: f16, f32, |z: Wide| f16::from_f64(z.re), |x: f16| Wide::from(x.to_f64());
    bf16: bf16, f32, |z: Wide| bf16::from_f64(z.re), |x: bf16| Wide::from(x.to_f64());
    f32: f32, f32, |z: Wide| z.re as f32, |x: f32| Wide::from(f64::from(x));
    f64: f64, f64, |z: Wide| z.re, Wide::from;
    Complex<f32>: f32, f32, |z: Wide| Complex::new(z.re as f32, z.im as f32), |z: Complex<f32>| Wide::new(z.re.into(), z.im.into());
    Complex<f64>: f64, f64, std::convert::identity, std::convert::identity;
}

/// Calls a generic function with each of the listed types, or of all, that the device computes with.
macro_rules! for_types {
    ($stream:expr, $function:ident $arguments:tt) => {
        for_types!($stream, $function $arguments, u8, i32, u32, i64, warpline::f16, warpline::bf16, f32, f64,
            warpline::Complex<f32>, warpline::Complex<f64>)
    };
    ($stream:expr, $function:ident $arguments:tt, $($rust:ty),+) => {$(
        if $stream.engine().info().capabilities.supports(<$rust as warpline::Element>::DTYPE) {
            $function::<$rust> $arguments?;
        }
    )+};
}
pub(crate) use for_types;
