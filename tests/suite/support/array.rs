//! Arrays on the host, and their copies on the device in awkward layouts.

use fastrand::Rng;
use warpline::{Stream, Tensor};

use super::Outcome;
use super::number::Number;

/// Row-major.
#[derive(Clone, Debug)]
pub struct Array<T> {
    pub values: Vec<T>,
    pub shape: Vec<usize>,
}

/// The position of each element of a strided view, in row-major order.
pub fn positions(shape: &[usize], strides: &[usize], offset: usize) -> Vec<usize> {
    let extend = |starts: Vec<usize>, (&len, &stride): (&usize, &usize)| {
        starts.into_iter().flat_map(|start| (0..len).map(move |i| start + i * stride)).collect()
    };
    shape.iter().zip(strides).fold(vec![offset], extend)
}

pub fn row_major_strides(shape: &[usize]) -> Vec<usize> {
    (1..=shape.len()).map(|axis| shape[axis..].iter().product()).collect()
}

/// A length up to `most`, often at or beside a power of two.
pub fn awkward_len(rng: &mut Rng, most: usize) -> usize {
    let power = 1 << rng.u32(..=most.ilog2());
    [power - 1, power, power + 1, rng.usize(1..=power), rng.usize(1..=most)][rng.usize(..5)].clamp(1, most)
}

/// A shape of up to `rank` axes and `most` elements.
pub fn awkward_shape(rng: &mut Rng, rank: usize, mut most: usize) -> Vec<usize> {
    let mut shape = vec![0; rng.usize(1..=rank)];
    for len in &mut shape {
        *len = awkward_len(rng, most);
        most /= *len;
    }
    rng.shuffle(&mut shape);
    shape
}

impl<T: Number> Array<T> {
    pub fn random(rng: &mut Rng, shape: &[usize]) -> Self {
        Self { values: (0..shape.iter().product()).map(|_| T::random(rng)).collect(), shape: shape.to_vec() }
    }

    pub fn upload(&self, stream: &Stream) -> Outcome<Tensor<T>> {
        Ok(stream.upload(&self.values, &self.shape)?)
    }

    /// The same array as a view, which may be permuted, offset and stepped, with poison in the gaps.
    pub fn upload_strided(&self, rng: &mut Rng, stream: &Stream) -> Outcome<Tensor<T>> {
        let rank = self.shape.len();
        let mut order: Vec<usize> = (0..rank).collect();
        if rng.bool() {
            rng.shuffle(&mut order);
        }
        let mut margin = || if rng.u8(..5) == 0 { [1, 3, 8][rng.usize(..3)] } else { 0 };
        let margins: Vec<[usize; 2]> = (0..rank).map(|_| [margin(), margin()]).collect();
        let step = if rng.u8(..8) == 0 { 2 } else { 1 };

        let padded = order.iter().map(|&axis| margins[axis][0] + self.shape[axis] + margins[axis][1]);
        let stored: Vec<usize> = padded.chain([step]).collect();
        let places: Vec<usize> = (0..rank).map(|axis| order.iter().position(|&at| at == axis).unwrap()).collect();
        let strides: Vec<usize> = places.iter().map(|&place| row_major_strides(&stored)[place]).collect();
        let offset = margins.iter().zip(&strides).map(|([before, _], stride)| before * stride).sum();
        let mut storage = vec![T::poison(); stored.iter().product()];
        positions(&self.shape, &strides, offset).into_iter().zip(&self.values).for_each(|(at, x)| storage[at] = *x);

        let mut view = stream.upload(&storage, &stored)?.slice(-1, ..1)?.reshape(&stored[..rank])?.permute(places)?;
        for (axis, ([before, _], len)) in (0..).zip(margins.iter().zip(&self.shape)) {
            view = view.slice(axis, *before..before + len)?;
        }
        Ok(view)
    }

    /// The shape without `axis`, and the elements along it for each place in that shape.
    pub fn lines(&self, axis: Option<usize>) -> (Vec<usize>, Vec<Vec<T>>) {
        let Some(axis) = axis else { return (Vec::new(), vec![self.values.clone()]) };
        let (mut shape, mut strides) = (self.shape.clone(), row_major_strides(&self.shape));
        let (len, stride) = (shape.remove(axis), strides.remove(axis));
        let line = |start| (0..len).map(|i| self.values[start + i * stride]).collect();
        let lines = positions(&shape, &strides, 0).into_iter().map(line).collect();
        (shape, lines)
    }
}

pub fn read<T: Number>(stream: &Stream, tensor: &Tensor<T>) -> Outcome<Vec<T>> {
    Ok(stream.download(tensor).wait()?)
}

#[track_caller]
pub fn assert_near<T: Number>(got: &[T], wanted: &[T::Wide], slack: f64, case: &str) {
    assert_eq!(got.len(), wanted.len(), "{case}");
    if let Some(at) = got.iter().zip(wanted).position(|(got, wanted)| !got.is_near(*wanted, slack)) {
        panic!("{} {case}: element {at} is {:?}, not {:?}", T::DTYPE, got[at], wanted[at]);
    }
}

#[track_caller]
pub fn assert_same_bits<T: Number>(got: &[T], wanted: &[T], case: &str) {
    assert_eq!(got.len(), wanted.len(), "{case}");
    if let Some(at) = got.iter().zip(wanted).position(|(a, b)| bytemuck::bytes_of(a) != bytemuck::bytes_of(b)) {
        panic!("{} {case}: element {at} is {:?}, not {:?}", T::DTYPE, got[at], wanted[at]);
    }
}
