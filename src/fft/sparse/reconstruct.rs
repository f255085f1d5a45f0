//! From peaks back to a spectrum or a signal.

use std::collections::BTreeMap;

use num_complex::Complex;

use super::grid::Grid;
use super::peaks::Peaks;
use crate::build::abi::DType;
use crate::error::{Result, require};
use crate::fft::line::MAX_LEN;
use crate::fft::{Axes, Sample, ifft};
use crate::ops::{self, indexing};
use crate::runtime::layout::{Dims, element_count};
use crate::runtime::{Element, Stream, Tensor};

impl Peaks {
    /// The spectrum of [`signal`](Self::signal): the peaks and their mirrors among zeros.
    pub fn spectrum<T>(&self, stream: &Stream, shape: impl AsRef<[usize]>) -> Result<Tensor<T>>
    where
        T: Element + Sample<Complex = T>,
    {
        self.scatter(stream, T::DTYPE, shape.as_ref()).map(Tensor::cast)
    }

    /// The signal that the peaks alone make. With a `shape` larger than [the original](Self::shape), it
    /// is sampled more finely over the same span. `T` may be real only if the original was.
    ///
    /// ```
    /// # use warpline::*;
    /// # let stream = Engine::builder().build()?.stream()?;
    /// let cosine = stream.upload(&[1.0_f32, 0.0, -1.0, 0.0], [4])?;
    /// let peaks = fft::peaks(&stream, &cosine, fft::Sparse::new(fft::Keep::Count(1))).wait()?.remove(0);
    /// let finer = stream.download(&peaks.signal::<f32>(&stream, [8])?).wait()?;
    /// assert!((finer[1] - 0.70711).abs() < 1e-4);
    /// # Ok::<(), warpline::Error>(())
    /// ```
    ///
    /// # Errors
    /// [`Error::InvalidInput`](crate::Error::InvalidInput) if `shape` has another number of axes than the original, is
    /// shorter along one, or has over 2³⁰ points; or if `T` is real and the original was not.
    pub fn signal<T: Element + Sample>(&self, stream: &Stream, shape: impl AsRef<[usize]>) -> Result<Tensor<T>> {
        require!(self.grid.is_real || T::DTYPE.is_complex(), "a complex signal cannot be rebuilt as {}", T::DTYPE);
        let signal = ifft(stream, &self.scatter(stream, T::DTYPE.complex(), shape.as_ref())?, Axes::all())?;
        if T::DTYPE.is_complex() { Ok(signal.cast()) } else { ops::map(stream, &signal, |z| z.cast_to(T::DTYPE)) }
    }

    fn scatter(&self, stream: &Stream, dtype: DType, shape: &[usize]) -> Result<Tensor> {
        let is_finer = shape.len() == self.shape().len() && shape.iter().zip(self.shape()).all(|(new, old)| new >= old);
        require!(is_finer, "peaks of shape {:?} cannot be rebuilt in shape {shape:?}", self.shape());
        require!(element_count(shape)? <= MAX_LEN, "shape {shape:?} has more than 2^30 points");
        let (indices, values): (Vec<u32>, Vec<_>) =
            self.placed(&Grid { shape: Dims::from_slice(shape), is_real: self.grid.is_real }).into_iter().unzip();
        let count = [indices.len()];
        let narrow = |z: &Complex<f64>| Complex::new(z.re as f32, z.im as f32);
        let values = match dtype {
            DType::C32 => stream.upload(&values.iter().map(narrow).collect::<Vec<_>>(), count)?.into_untyped(),
            _ => stream.upload(&values, count)?.into_untyped(),
        };
        let mut spectrum = stream.output(dtype, shape)?;
        stream.fill(&mut spectrum, &[0])?;
        indexing::put(stream, &mut spectrum, &stream.upload(&indices, count)?, &values).map(|()| spectrum)
    }

    /// Each coefficient at its own frequency in a finer grid.
    fn placed(&self, finer: &Grid) -> BTreeMap<u32, Complex<f64>> {
        let (scale, mut placed) = (finer.len() as f64 / self.grid.len() as f64, BTreeMap::new());
        for (&index, &value) in self.indices.iter().zip(&self.values) {
            let mirrored = self.grid.mirror(index).map(|mirror| (mirror, value.conj()));
            for (index, value) in [(index, value)].into_iter().chain(mirrored) {
                let mut places = vec![self.grid.cycles(index)];
                // The Nyquist frequency has no sign, so the positive and the negative frequency each take half its
                // value.
                for (axis, &len) in self.shape().iter().enumerate() {
                    if 2 * places[0][axis].unsigned_abs() == len {
                        let mut flipped = places.clone();
                        flipped.iter_mut().for_each(|cycles| cycles[axis] *= -1);
                        places.extend(flipped);
                    }
                }
                let share = value * scale / places.len() as f64;
                places.into_iter().for_each(|cycles| *placed.entry(finer.index(cycles) as u32).or_default() += share);
            }
        }
        placed
    }
}
