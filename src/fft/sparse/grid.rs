//! The places of a spectrum's coefficients.

use crate::runtime::layout::Dims;

/// A coefficient's index is its place in the row-major spectrum of this shape.
#[derive(Clone, Debug, PartialEq)]
pub struct Grid {
    pub shape: Dims,
    /// Whether the signal is real, so that each coefficient is the conjugate of its mirror.
    pub is_real: bool,
}

impl Grid {
    pub fn len(&self) -> usize {
        self.shape.iter().product()
    }

    /// Cycles over the whole of each axis, signed as by `numpy.fft.fftfreq`. A real signal's highest is positive.
    pub fn cycles(&self, mut index: usize) -> Vec<isize> {
        let along = |&len: &usize| {
            let place = index % len;
            index /= len;
            place as isize - if 2 * place < len + usize::from(self.is_real) { 0 } else { len as isize }
        };
        let mut cycles: Vec<isize> = self.shape.iter().rev().map(along).collect();
        cycles.reverse();
        cycles
    }

    pub fn index(&self, cycles: impl IntoIterator<Item = isize>) -> usize {
        self.shape
            .iter()
            .zip(cycles)
            .fold(0, |index, (&len, cycles)| index * len + cycles.rem_euclid(len as isize) as usize)
    }

    /// How many coefficients this one stands for.
    pub fn copies(&self, index: usize) -> f64 {
        if self.mirror(index).is_some() { 2.0 } else { 1.0 }
    }

    /// The other coefficient that this one stands for.
    pub fn mirror(&self, index: usize) -> Option<usize> {
        let mirror = self.is_real.then(|| self.index(self.cycles(index).into_iter().map(|cycles| -cycles)));
        mirror.filter(|&mirror| mirror != index)
    }
}
