//! Vectors as callers give them, and the kernel that validates, pads and normalises them for storing or searching.

use std::borrow::Cow;
use std::ops::Range;

use super::Options;
use crate::backend::Grid;
use crate::build::abi::DType;
use crate::error::{Error, Result, require};
use crate::kernel::{AnyIn, AnyOut, BuiltIn, Expr, Out, SUBGROUP, Word};
use crate::ops::{self, Metric};
use crate::runtime::{Stream, Tensor, Untyped};

/// Below this, no score of two vectors overflows `f32`.
const MAX_ELEMENT: f32 = 1e15;
const MAX_HALF: f32 = 65_504.0;

/// Vectors, one after another: `f32` on the host, or a tensor of `f16`, `bf16` or `f32` whose last axis is a vector.
///
/// A slice, an array, a `Vec` or a `&Tensor` converts to it.
#[derive(Clone, Debug)]
pub struct Rows<'a>(Place<'a>);

#[derive(Clone, Debug)]
enum Place<'a> {
    Host(Cow<'a, [f32]>),
    Device(Tensor),
}

impl<'a> From<&'a [f32]> for Rows<'a> {
    fn from(values: &'a [f32]) -> Self {
        Self(Place::Host(values.into()))
    }
}

impl<'a, const N: usize> From<&'a [f32; N]> for Rows<'a> {
    fn from(values: &'a [f32; N]) -> Self {
        values.as_slice().into()
    }
}

impl<'a> From<&'a Vec<f32>> for Rows<'a> {
    fn from(values: &'a Vec<f32>) -> Self {
        values.as_slice().into()
    }
}

impl From<Vec<f32>> for Rows<'_> {
    fn from(values: Vec<f32>) -> Self {
        Self(Place::Host(values.into()))
    }
}

impl<T> From<&Tensor<T>> for Rows<'_> {
    fn from(tensor: &Tensor<T>) -> Self {
        Self(Place::Device(tensor.as_untyped().clone()))
    }
}

impl Rows<'_> {
    pub(super) fn into_owned(self) -> Rows<'static> {
        match self.0 {
            Place::Host(values) => values.into_owned().into(),
            Place::Device(tensor) => Rows(Place::Device(tensor)),
        }
    }

    /// How many there are.
    pub(super) fn count(&self, dimensions: usize) -> Result<usize> {
        match &self.0 {
            Place::Host(values) => {
                let len = values.len();
                require!(
                    len.is_multiple_of(dimensions),
                    "{len} numbers are not whole vectors of {dimensions} dimensions"
                );
                Ok(len / dimensions)
            }
            Place::Device(tensor) => {
                let (shape, dtype) = (tensor.shape(), tensor.dtype());
                let fits = shape.len() <= 2 && shape.last() == Some(&dimensions);
                require!(fits, "the index has {dimensions} dimensions, and these vectors have shape {shape:?}");
                match dtype {
                    DType::F16 | DType::BF16 | DType::F32 => Ok(tensor.len() / dimensions),
                    _ => Err(Error::Unsupported(format!("vectors of {dtype}; use f16, bf16 or f32"))),
                }
            }
        }
    }

    pub(super) fn on_host(&self) -> Option<&[f32]> {
        if let Place::Host(values) = &self.0 { Some(values) } else { None }
    }

    /// Some of them, as a matrix on the stream's engine.
    pub(super) fn matrix(&self, stream: &Stream, rows: Range<usize>, dimensions: usize) -> Result<Tensor> {
        let shape = [rows.len(), dimensions];
        let tensor = match &self.0 {
            Place::Host(values) => {
                return stream.upload(&values[rows.start * dimensions..rows.end * dimensions], shape).map(Tensor::cast);
            }
            Place::Device(one) if one.shape().len() == 1 => one.unsqueeze(0)?,
            Place::Device(matrix) => matrix.slice(0, rows)?,
        };
        if tensor.engine().is(stream.engine()) {
            return Ok(tensor);
        }
        let source = tensor.engine().stream()?;
        let values = source.download(&ops::cast(&source, &tensor, DType::F32)?.cast::<f32>()).wait()?;
        stream.upload(&values, shape).map(Tensor::cast)
    }
}

/// Why a vector is refused. The kernel writes 0 for a sound one.
#[derive(Clone, Copy)]
enum Fault {
    NotFinite = 1,
    TooLarge,
    Zero,
}

/// Returns the matrix's rows as `dtype`, padded, and for the cosine of unit length. With them comes a fault code for
/// each row, which [`first_fault`] reads. A faulty row becomes zeros, so that it cannot harm a batch.
pub fn prepare(stream: &Stream, options: &Options, matrix: &Tensor, dtype: DType) -> Result<(Tensor, Tensor<u32>)> {
    let (count, width) = (matrix.shape()[0], options.width());
    let (mut prepared, mut faults) = (stream.output(dtype, &[count, width])?, stream.empty([count])?);
    let limit = largest_element(options).to_bits();
    let arguments = (matrix, &mut prepared, &mut faults, options.dimensions as u32, width as u32, limit);
    PREPARE.launch(stream, options.metric == Metric::Cosine, Grid::threads(count * SUBGROUP as usize), arguments)?;
    Ok((prepared, faults))
}

fn largest_element(options: &Options) -> f32 {
    match (options.metric, options.float_type()) {
        (Metric::Cosine, _) => f32::MAX,
        (_, DType::F16) => MAX_HALF,
        _ => MAX_ELEMENT,
    }
}

/// The first faulty row, and the end of a sentence about it.
pub fn first_fault(options: &Options, faults: &[u32]) -> Option<(usize, String)> {
    let row = faults.iter().position(|&fault| fault != 0)?;
    let why = match faults[row] {
        fault if fault == Fault::NotFinite as u32 => "has a NaN or an infinity".into(),
        fault if fault == Fault::Zero as u32 => "is all zeros, and so has no cosine".into(),
        _ => format!(
            "has an element past {:e}, the most for an index of {}",
            largest_element(options),
            options.float_type()
        ),
    };
    Some((row, why))
}

type Prepare = (AnyIn, AnyOut, Out<u32>, Word, Word, Word);

/// A subgroup takes a row. Magnitudes are compared as bits, which puts a NaN above infinity on every device.
const PREPARE: BuiltIn<bool, Prepare> = BuiltIn {
    name: "prepare_vectors",
    threads: 256,
    body: |k, normalises, (x, y, faults, dimensions, width, limit)| {
        let row = k.thread_index() / SUBGROUP;
        let load = |column: Expr<u32>| x.load::<Untyped>(row * dimensions + column).cast::<f32>();
        let top = k.var(0_u32);
        k.for_range(k.lane()..dimensions, SUBGROUP, |column| {
            top.set(top.get().max(load(column).to_bits() & 0x7fff_ffff))
        });
        let top = k.subgroup_reduce(top.get(), Expr::max);
        let mut fault = top.gt(limit).cast::<u32>() * Fault::TooLarge as u32;
        fault = top.lt(f32::INFINITY.to_bits()).select(fault, Fault::NotFinite as u32);

        // A power of two brings the largest element near 1, so that squares neither overflow nor vanish.
        let mut scales: [Expr<f32>; 2] = [1.0.into(); 2];
        if normalises {
            fault = top.ge(f32::MIN_POSITIVE.to_bits()).select(fault, Fault::Zero as u32);
            let (power, squares) = (Expr::<f32>::from_bits((254 - (top >> 23).min(253)) << 23), k.var(0.0_f32));
            k.for_range(k.lane()..dimensions, SUBGROUP, |column| {
                squares.set(squares.get() + (load(column) * power).powi(2))
            });
            scales = [power, k.subgroup_sum(squares.get()).rsqrt()];
        }
        k.when(k.lane().eq(0), || faults.store(row, fault));
        k.for_range(k.lane()..width / 2, SUBGROUP, |pair| {
            let values = [pair * 2, pair * 2 + 1]
                .map(|column| (column.lt(dimensions) & fault.eq(0)).select(load(column) * scales[0] * scales[1], 0.0));
            y.packets(2).store_packet(row * (width / 2) + pair, &values, row.lt(faults.len()));
        });
    },
};
