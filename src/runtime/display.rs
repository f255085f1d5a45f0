//! Printing a tensor's values.

use std::fmt;

use super::element::show;
use super::layout::{Dims, Layout};
use super::tensor::Tensor;
use crate::error::Result;

/// As in NumPy, a tensor with more elements shows only this many at each end of a long axis.
const MOST_IN_FULL: usize = 1000;
const EDGE: usize = 3;

/// The values, laid out as NumPy prints them. A precision, as in `{:.3}`, applies to each. It downloads only those that
/// it shows, and **blocks** until they are computed. If that fails, it shows the error in their place.
///
/// ```
/// # let stream = warpline::Engine::builder().build()?.stream()?;
/// let x = stream.upload(&[1.0_f32, -2.5, 30.0, 4.0], [2, 2])?;
/// assert_eq!(format!("{x:.1}"), "[[ 1.0 -2.5]\n [30.0  4.0]]");
/// # Ok::<(), warpline::Error>(())
/// ```
impl<T> fmt::Display for Tensor<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_empty() {
            return f.write_str("[]");
        }
        let is_cut = Vec::from_iter(self.shape().iter().map(|&len| self.len() > MOST_IN_FULL && len > 2 * EDGE));
        let bytes = match shown_bytes(self.as_untyped(), &is_cut) {
            Ok(bytes) => bytes,
            Err(error) => return write!(f, "{self:?} ({error})"),
        };
        let elements = bytes.chunks(self.dtype().size());
        let cells = Vec::from_iter(elements.map(|element| show(self.dtype(), element, f.precision())));
        let width = cells.iter().map(String::len).max().unwrap_or(0);
        let axes = Vec::from_iter(self.shape().iter().zip(is_cut).map(|(&len, is_cut)| (!is_cut).then_some(len)));
        write_axes(f, &cells, width, &axes, 0)
    }
}

fn shown_bytes(x: &Tensor, is_cut: &[bool]) -> Result<Vec<u8>> {
    let (mut shape, mut strides) = (Dims::new(), Dims::new());
    for ((&len, &stride), &is_cut) in x.shape().iter().zip(x.strides()).zip(is_cut) {
        shape.extend(if is_cut { [2, EDGE] } else { [1, len] });
        strides.extend([if is_cut { (len - EDGE) * stride } else { 0 }, stride]);
    }
    let stream = x.core.allocation.engine.stream()?;
    let ends = stream.copy(&x.view(Layout::new(&shape, &strides, x.layout().offset)))?;
    stream.download(&ends.reshape([ends.len()])?.reinterpret::<u8>()?).wait()
}

/// Each of `axes` is a length, or `None` where only the ends are among the cells.
fn write_axes(
    f: &mut fmt::Formatter<'_>,
    cells: &[String],
    width: usize,
    axes: &[Option<usize>],
    depth: usize,
) -> fmt::Result {
    let Some((len, inner)) = axes.split_first() else { return write!(f, "{:>width$}", cells[0]) };
    let separator = if inner.is_empty() { " ".into() } else { "\n".repeat(inner.len()) + &" ".repeat(depth + 1) };
    f.write_str("[")?;
    for (number, part) in cells.chunks(cells.len() / len.unwrap_or(2 * EDGE)).enumerate() {
        if number > 0 {
            f.write_str(&separator)?;
        }
        if number == EDGE && len.is_none() {
            write!(f, "...{separator}")?;
        }
        write_axes(f, part, width, inner, depth + 1)?;
    }
    f.write_str("]")
}
