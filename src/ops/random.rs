//! Seeded random numbers, from the counter-based Threefry-2x32 generator with 20 rounds (Salmon,
//! Moraes, Dror and Shaw, 2011). The seed is its key, and an element's index its counter.

use std::f64::consts::TAU;

use super::map::generate;
use crate::build::abi::DType;
use crate::error::{Error, Result};
use crate::kernel::formula::position;
use crate::kernel::ir::{Kind, Op, Real};
use crate::kernel::{Expr, element};
use crate::runtime::{Element, Stream, Tensor, Work};

/// Uniform floats in `[0, 1)`, or integers over their type's whole range.
///
/// An element depends only on the seed, the type and its row-major index, and has the same bits on
/// every device. It is not for cryptography.
///
/// ```
/// # use warpline::*;
/// # let stream = Engine::builder().build()?.stream()?;
/// let draw = |seed| stream.download(&ops::uniform::<f32>(&stream, [100], seed)?).wait();
/// assert_eq!(draw(7)?, draw(7)?);
/// assert!(draw(8)?.iter().all(|x| (0.0..1.0).contains(x)));
/// # Ok::<(), Error>(())
/// ```
#[doc(alias = "rand", alias = "random")]
pub fn uniform<T: Element>(stream: &Stream, shape: impl AsRef<[usize]>, seed: u64) -> Result<Tensor<T>> {
    random(stream, "uniform", shape.as_ref(), seed, |[first, second]| match T::DTYPE {
        DType::F16 => fraction(first, 11, Kind::F32),
        DType::BF16 => fraction(first, 8, Kind::F32),
        DType::F32 => fraction(first, 24, Kind::F32),
        DType::F64 => fraction(first, 26, Kind::F64) + fraction(second, 27, Kind::F64) * 0.5_f64.powi(26),
        DType::I64 => first.convert(Kind::I64) * 2.0_f64.powi(32) + second.convert(Kind::I64),
        dtype => first.convert(element::kind(dtype)),
    })
}

/// Normal floats with mean 0 and variance 1, by the Box-Muller transform in `f32`, so within 6.7 of zero. An element
/// depends only on the seed, the type and its row-major index, and agrees between devices to 1e-5.
///
/// ```
/// # use warpline::*;
/// # let stream = Engine::builder().build()?.stream()?;
/// let noise = ops::normal::<f32>(&stream, [10_000], 1)?;
/// assert!(stream.download(&ops::mean(&stream, &noise, None)?).wait()?[0].abs() < 0.05);
/// # Ok::<(), warpline::Error>(())
/// ```
#[doc(alias = "randn", alias = "standard_normal")]
pub fn normal<T: Element>(stream: &Stream, shape: impl AsRef<[usize]>, seed: u64) -> Result<Tensor<T>> {
    if T::DTYPE.is_integer() {
        return Err(Error::Unsupported(format!("normal numbers of {}", T::DTYPE)));
    }
    random(stream, "normal", shape.as_ref(), seed, |[first, second]| {
        let above_zero = (first | 1.0).convert(Kind::F32) * 0.5_f64.powi(32);
        let radius = (above_zero.call("ln") * -2.0).apply(Op::Sqrt);
        (radius * (fraction(second, 24, Kind::F32) * TAU).call("cos")).convert(element::kind(T::DTYPE))
    })
}

fn random<T: Element>(
    stream: &Stream,
    name: &'static str,
    shape: &[usize],
    seed: u64,
    shape_bits: impl FnOnce([Real; 2]) -> Real,
) -> Result<Tensor<T>> {
    if T::DTYPE.is_complex() {
        return Err(Error::Unsupported(format!("{name} numbers of {}; reinterpret real ones", T::DTYPE)));
    }
    let bytes = shape.iter().fold(size_of::<T>(), |bytes, &len| bytes.saturating_mul(len));
    let _operation = stream.operation(name, Work::bytes(bytes));
    generate(stream, shape, || {
        let key = [seed & 0xffff_ffff, seed >> 32].map(|word| Real::scalar(Kind::U32, word));
        let value = shape_bits(threefry(key, [false, true].map(|high| position(None, high))));
        Expr::new(T::DTYPE, value, value).with(value)
    })
}

/// The leading `bits` of a word, as an exact fraction.
fn fraction(word: Real, bits: u8, kind: Kind) -> Real {
    (word >> u32::from(32 - bits)).convert(kind) * 0.5_f64.powi(bits.into())
}

fn threefry([low, high]: [Real; 2], counter: [Real; 2]) -> [Real; 2] {
    const ROTATIONS: [[u8; 4]; 2] = [[13, 15, 26, 6], [17, 29, 16, 24]];
    let keys = [low, high, low ^ high ^ f64::from(0x1bd1_1bda)];
    let (mut a, mut b) = (counter[0] + low, counter[1] + high);
    for group in 1..=5 {
        for bits in ROTATIONS[(group + 1) % 2] {
            a = a + b;
            b = b.apply(Op::RotateLeft(bits)) ^ a;
        }
        (a, b) = (a + keys[group % 3], b + (keys[(group + 1) % 3] + group as f64));
    }
    [a, b]
}
