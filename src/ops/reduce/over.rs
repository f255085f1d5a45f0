//! The axes that a reduction runs over.

use smallvec::SmallVec;

use crate::error::{Result, require};
use crate::runtime::layout::{Dims, Layout};

/// Several axes for a reduction, or axes that stay in its result with length one.
///
/// ```
/// # use warpline::{Engine, ops::{self, Over}};
/// # let stream = Engine::builder().build()?.stream()?;
/// let images = stream.zeros::<f32>([8, 3, 32, 32])?;
/// assert_eq!(ops::mean(&stream, &images, Over::axes([0, 2, 3]))?.shape(), [3]);
/// assert_eq!(ops::max(&stream, &images, Over::axes([-1]).keep())?.shape(), [8, 3, 32, 1]);
/// # Ok::<(), warpline::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Over {
    axes: Option<SmallVec<[isize; 4]>>,
    keep: bool,
}

impl Over {
    /// These axes. A negative one counts from the end.
    pub fn axes(axes: impl AsRef<[isize]>) -> Self {
        Self { axes: Some(axes.as_ref().into()), keep: false }
    }

    /// Every axis.
    pub fn all() -> Self {
        Self { axes: None, keep: false }
    }

    /// Leaves each reduced axis in the result, so that it broadcasts against the input.
    #[doc(alias = "keepdims", alias = "keepdim")]
    pub fn keep(self) -> Self {
        Self { keep: true, ..self }
    }

    /// The axes, in ascending order.
    pub(super) fn resolve(&self, x: &Layout) -> Result<Dims> {
        let Some(given) = &self.axes else { return Ok((0..x.rank()).collect()) };
        let mut axes: Dims = given.iter().map(|&axis| x.axis(axis)).collect::<Result<_>>()?;
        axes.sort_unstable();
        require!(axes.windows(2).all(|pair| pair[0] != pair[1]), "axes {given:?} repeat");
        Ok(axes)
    }

    pub(super) fn keeps(&self) -> bool {
        self.keep
    }
}

/// What names a reduction's axes: one axis, `None` for all, or an [`Over`]. Sealed.
pub trait ReducedAxes: sealed::IntoOver {}
impl<A: sealed::IntoOver> ReducedAxes for A {}

mod sealed {
    use super::Over;

    pub trait IntoOver {
        fn into_over(self) -> Over;
    }

    impl<A: Into<Option<isize>>> IntoOver for A {
        fn into_over(self) -> Over {
            self.into().map_or_else(Over::all, |axis| Over::axes([axis]))
        }
    }

    impl IntoOver for Over {
        fn into_over(self) -> Over {
            self
        }
    }
}
