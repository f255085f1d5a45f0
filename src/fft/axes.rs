//! The axes, lengths and normalisation of a transform.

use crate::error::{Result, require};
use crate::runtime::layout::{Dims, Layout};

/// Which direction divides by the number of points, as NumPy's `norm` has it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Norm {
    /// The inverse transform divides by `n`.
    #[default]
    Backward,
    /// Both directions divide by `sqrt(n)`, and so keep the energy.
    Ortho,
    /// The forward transform divides by `n`.
    Forward,
}

/// The axes of a transform, with their lengths and its normalisation.
///
/// An axis such as `-1`, or a list such as `[-2, -1]`, converts to it. A real transform halves the last of the list.
///
/// ```
/// # use warpline::*;
/// # let stream = Engine::builder().build()?.stream()?;
/// let image = stream.zeros::<f32>([4, 6])?;
/// let axes = fft::Axes::new([-2, -1]).lengths([4, 8]).norm(fft::Norm::Ortho);
/// assert_eq!(fft::rfft(&stream, &image, axes)?.shape(), [4, 5]); // 8 / 2 + 1 bins
/// # Ok::<(), warpline::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Axes {
    axes: Option<Vec<isize>>,
    pub(super) lengths: Option<Dims>,
    pub(super) norm: Norm,
}

impl Axes {
    /// These axes. A negative one counts from the end.
    pub fn new(axes: impl AsRef<[isize]>) -> Self {
        Self { axes: Some(axes.as_ref().to_vec()), ..Self::all() }
    }

    /// Every axis, as `numpy.fft.fftn` takes by default.
    pub fn all() -> Self {
        Self { axes: None, lengths: None, norm: Norm::Backward }
    }

    /// The signal's length along each axis: NumPy's `n` or `s`. The input is cut or padded with zeros to suit.
    pub fn lengths(self, lengths: impl AsRef<[usize]>) -> Self {
        Self { lengths: Some(Dims::from_slice(lengths.as_ref())), ..self }
    }

    /// The normalisation.
    pub fn norm(self, norm: Norm) -> Self {
        Self { norm, ..self }
    }

    pub(super) fn resolve(&self, x: &Layout) -> Result<Dims> {
        let axes: Dims = match &self.axes {
            Some(axes) => axes.iter().map(|&axis| x.axis(axis)).collect::<Result<_>>()?,
            None => (0..x.rank()).collect(),
        };
        require!(!axes.is_empty(), "a transform needs at least one axis, and has none of shape {:?}", x.shape);
        require!((1..axes.len()).all(|i| !axes[..i].contains(&axes[i])), "axes {axes:?} repeat");
        let count = self.lengths.as_ref().map_or(axes.len(), Dims::len);
        require!(count == axes.len(), "{count} lengths cannot go with {} axes", axes.len());
        Ok(axes)
    }
}

impl From<isize> for Axes {
    fn from(axis: isize) -> Self {
        Self::new([axis])
    }
}

impl<const N: usize> From<[isize; N]> for Axes {
    fn from(axes: [isize; N]) -> Self {
        Self::new(axes)
    }
}
