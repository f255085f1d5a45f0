//! The result of a sparse transform.

use num_complex::Complex;

use super::grid::Grid;
use super::options::Method;

/// One signal's strongest coefficients, strongest first.
///
/// A real signal's coefficients come in conjugate pairs, and only the earlier of each is listed: along
/// one axis, those up to half the length, as in `numpy.fft.rfft`.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Peaks {
    /// Each one's place in the spectrum, in row-major order where it has several axes.
    pub indices: Vec<usize>,
    /// Each one's value, on the scale of `numpy.fft.fft`.
    pub values: Vec<Complex<f64>>,
    /// The method that found them: never [`Method::Auto`].
    pub method: Method,
    /// False if [`Method::Sublinear`] was forced, and left enough unexplained to hide a coefficient that belongs here.
    pub complete: bool,
    pub(super) grid: Grid,
}

impl Peaks {
    /// The number of coefficients found.
    pub fn sparsity(&self) -> usize {
        self.indices.len()
    }

    /// The signal's shape.
    pub fn shape(&self) -> &[usize] {
        &self.grid.shape
    }

    /// The frequency of one of the [`indices`](Self::indices) along each axis, in cycles per sample, from -0.5 to 0.5.
    #[doc(alias = "fftfreq")]
    pub fn frequency(&self, index: usize) -> Vec<f64> {
        self.grid.cycles(index).into_iter().zip(self.shape()).map(|(cycles, &len)| cycles as f64 / len as f64).collect()
    }

    /// Multiplies each value by the `gain` at its [`frequency`](Self::frequency), and drops those that become zero.
    #[must_use]
    pub fn filtered(&self, mut gain: impl FnMut(&[f64]) -> f64) -> Self {
        let scale = |(&index, value): (&usize, &Complex<f64>)| (index, value * gain(&self.frequency(index)));
        let mut kept: Vec<_> = self.indices.iter().zip(&self.values).map(scale).collect();
        kept.retain(|(_, value)| *value != Complex::ZERO);
        super::selection::strongest_first(&mut kept);
        let (indices, values) = kept.into_iter().unzip();
        Self { indices, values, grid: self.grid.clone(), ..*self }
    }
}
