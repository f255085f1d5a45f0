//! Arrays on the host, whose element type is known only at run time.

use std::any::Any;

use anyhow::{Context, Result};
use warpline::{Complex, DType, Element, Stream, Tensor, f16};

/// Evaluates `$body` with `$T` as the Rust type for `$dtype`, one that NumPy also has.
macro_rules! with_type {
    ($dtype:expr, $T:ident => $body:expr) => {
        with_type!(@arms $dtype, $T, $body, U8 u8, I32 i32, U32 u32, I64 i64, F16 warpline::f16, F32 f32, F64 f64,
            C32 warpline::Complex<f32>, C64 warpline::Complex<f64>)
    };
    (@arms $dtype:expr, $T:ident, $body:expr, $($name:ident $rust:ty),*) => {
        match $dtype {
            $(warpline::DType::$name => {
                type $T = $rust;
                $body
            })*
            other => unreachable!("no file holds {other}"),
        }
    };
}
pub(crate) use with_type;

/// Any element, without loss.
#[derive(Clone, Copy)]
pub enum Scalar {
    Integer(i128),
    Float(Complex<f64>),
}

impl Scalar {
    pub fn to_complex(self) -> Complex<f64> {
        match self {
            Self::Integer(value) => Complex::from(value as f64),
            Self::Float(value) => value,
        }
    }
}

pub trait Number: Element {
    fn to_scalar(self) -> Scalar;
    /// `None` if the value is out of this type's range.
    fn from_scalar(value: Scalar) -> Option<Self>;
}

macro_rules! integers {
    ($($rust:ty),*) => {$(
        impl Number for $rust {
            fn to_scalar(self) -> Scalar {
                Scalar::Integer(self.into())
            }

            fn from_scalar(value: Scalar) -> Option<Self> {
                if let Scalar::Integer(value) = value { value.try_into().ok() } else { None }
            }
        }
    )*};
}

macro_rules! floats {
    ($($rust:ty: $widen:expr, $narrow:expr;)*) => {$(
        impl Number for $rust {
            fn to_scalar(self) -> Scalar {
                Scalar::Float($widen(self))
            }

            fn from_scalar(value: Scalar) -> Option<Self> {
                let wide = value.to_complex();
                Some($narrow(wide)).filter(|&narrow| Complex::is_finite($widen(narrow)) == wide.is_finite())
            }
        }
    )*};
}

integers!(u8, i32, u32, i64);
floats! {
    f16: |x: f16| Complex::from(x.to_f64()), |z: Complex<f64>| f16::from_f64(z.re);
    f32: |x: f32| Complex::from(f64::from(x)), |z: Complex<f64>| z.re as f32;
    f64: Complex::<f64>::from, |z: Complex<f64>| z.re;
    Complex<f32>: |z: Complex<f32>| Complex::<f64>::new(z.re.into(), z.im.into()),
        |z: Complex<f64>| Complex::new(z.re as f32, z.im as f32);
    Complex<f64>: std::convert::identity, std::convert::identity;
}

pub struct Array {
    pub shape: Vec<usize>,
    pub dtype: DType,
    /// Whether the first axis is the densest.
    fortran: bool,
    /// A `Vec` of the type that `dtype` names.
    values: Box<dyn Any>,
}

impl Array {
    pub fn new<T: Number>(values: Vec<T>, shape: Vec<usize>, fortran: bool) -> Self {
        Self { shape, dtype: T::DTYPE, fortran, values: Box::new(values) }
    }

    pub fn values<T: Number>(&self) -> &[T] {
        self.values.downcast_ref::<Vec<T>>().expect("`with_type` names the array's own type")
    }

    pub fn scalars(&self) -> Box<dyn Iterator<Item = Scalar> + '_> {
        with_type!(self.dtype, T => Box::new(self.values::<T>().iter().map(|value| value.to_scalar())))
    }

    pub fn convert(self, dtype: DType) -> Result<Self> {
        if dtype == self.dtype { Ok(self) } else { self.copy_as(dtype) }
    }

    /// As [`Self::convert`], with a note if that changes any value.
    pub fn narrow(self, dtype: DType, note: &mut dyn FnMut(String)) -> Result<Self> {
        if dtype == self.dtype {
            return Ok(self);
        }
        let narrow = self.copy_as(dtype)?;
        let (mut rounded, mut vanished, mut total) = (0_usize, 0_usize, 0_usize);
        for (before, after) in self.scalars().zip(narrow.scalars()) {
            let (before, after) = (before.to_complex(), after.to_complex());
            // A device may flush a denormal to zero.
            let is_tiny = |part: f64| part != 0.0 && part.abs() < f32::MIN_POSITIVE.into();
            vanished += usize::from(is_tiny(before.re) || is_tiny(before.im));
            rounded += usize::from(before != after && !before.is_nan());
            total += 1;
        }
        if vanished > 0 {
            note(format!("{vanished} of its {total} values are too small for {dtype}, and may be taken as 0"));
        } else if rounded > 0 {
            note(format!("{rounded} of its {total} values are rounded to fit {dtype}"));
        }
        Ok(narrow)
    }

    fn copy_as(&self, dtype: DType) -> Result<Self> {
        with_type!(dtype, T => {
            let values = self.scalars().map(T::from_scalar).collect::<Option<_>>();
            Ok(Self::new(values.with_context(|| format!("a value does not fit {dtype}"))?, self.shape.clone(), self.fortran))
        })
    }

    /// A matrix in row-major order. An array of any other rank stays as it is.
    pub fn into_row_major(self) -> Self {
        let (&[rows, columns], true) = (&self.shape[..], self.fortran) else { return self };
        with_type!(self.dtype, T => {
            let values = self.values::<T>();
            Self::new((0..values.len()).map(|at| values[at % columns * rows + at / columns]).collect(), self.shape.clone(), false)
        })
    }

    pub fn upload(&self, stream: &Stream) -> Result<Tensor> {
        let mut axes: Vec<usize> = (0..self.shape.len()).collect();
        if self.fortran {
            axes.reverse();
        }
        let stored: Vec<usize> = axes.iter().map(|&axis| self.shape[axis]).collect();
        let tensor = with_type!(self.dtype, T => stream.upload(self.values::<T>(), stored)?.into_untyped());
        Ok(tensor.permute(axes)?)
    }

    pub fn download(stream: &Stream, tensor: &Tensor) -> Result<Self> {
        let shape = tensor.shape().to_vec();
        Ok(with_type!(tensor.dtype(), T => Self::new(stream.download(&tensor.typed::<T>()?).wait()?, shape, false)))
    }
}

/// The type in which NumPy would combine the two.
pub fn promote(a: DType, b: DType) -> DType {
    // The bytes of the narrowest float that NumPy deems to hold the type.
    let precision = |dtype| match dtype {
        DType::U8 | DType::F16 => 2,
        DType::F32 | DType::C32 => 4,
        _ => 8,
    };
    match (a, b, precision(a).max(precision(b))) {
        _ if a == b => a,
        (DType::U8, other, _) | (other, DType::U8, _) => other,
        _ if a.is_integer() && b.is_integer() => DType::I64,
        (.., 4) if a.is_complex() || b.is_complex() => DType::C32,
        _ if a.is_complex() || b.is_complex() => DType::C64,
        (.., 4) => DType::F32,
        _ => DType::F64,
    }
}

/// The type that stands in for a 64-bit one, on a device without it.
pub fn narrower(dtype: DType) -> DType {
    match dtype {
        DType::I64 => DType::I32,
        DType::C64 => DType::C32,
        _ => DType::F32,
    }
}
