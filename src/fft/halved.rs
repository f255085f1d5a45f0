//! A real FFT as a complex FFT of half the length: the samples are taken in pairs, as `x[2j] + i x[2j + 1]`, and a
//! second kernel *untangles* the spectra of the even and the odd samples. This file serves the lengths that take
//! Bluestein's convolution as a whole. For the others, the last pass untangles.

use super::kernel::roots::{root, rotate};
use super::line::{Line, in_pairs};
use crate::backend::Grid;
use crate::error::Result;
use crate::kernel::{AnyIn, AnyOut, BuiltIn, MAX_LEN};
use crate::ops::{self, PadMode, rows};
use crate::runtime::layout::Dims;
use crate::runtime::{Stream, Tensor, Untyped};

/// `half` is a complex transform of half of `len`, and `x` is cut or padded to `len` along its last axis.
pub fn run(stream: &Stream, half: &Line, len: usize, x: &Tensor) -> Result<Tensor> {
    let (last, mut shape) = (x.shape().len() - 1, Dims::from_slice(x.shape()));
    let x = x.slice(-1, ..len.min(shape[last]))?;
    let pairs = match in_pairs(&x).filter(|_| x.shape()[last] == len) {
        Some(pairs) => pairs,
        None => {
            let widths =
                Vec::from_iter((0..=last).map(|axis| [0, if axis == last { len - x.shape()[last] } else { 0 }]));
            in_pairs(&ops::pad(stream, &x, &widths, PadMode::Zero)?).expect("a new tensor is aligned")
        }
    };
    let count = shape[..last].iter().product();
    let tangled = half.run(stream, &pairs, last, None)?.reshape([count, len / 2])?;
    let mut y = stream.output(tangled.dtype(), &[count, len / 2 + 1])?;
    for batch in rows::batches_within(stream, [&y], MAX_LEN) {
        let grid = Grid::threads(batch.len() * (len / 4 + 1));
        rows::write(&mut y, &batch, |y| UNTANGLE.launch(stream, len / 2, grid, (&rows::take(&tangled, &batch), y)))?;
    }
    shape[last] = len / 2 + 1;
    y.reshape(shape)
}

/// A thread takes a point and its mirror: `X[k] = E + O` and `X[half - k] = conj(E - O)`. `E` is the spectrum of the
/// even samples, and `O` is that of the odd ones times the twiddle `exp(-i pi k / half)`.
const UNTANGLE: BuiltIn<usize, (AnyIn, AnyOut)> = BuiltIn {
    name: "untangle",
    threads: 256,
    body: |k, half, (tangled, y)| {
        let (row, point) = (k.thread_index() / (half / 2 + 1), k.thread_index() % (half / 2 + 1));
        let mirror = half as u32 - point;
        let [near, far] = [point, mirror % half].map(|at| tangled.load::<Untyped>(row * half + at));
        let even = (near + far.conjugate()).times(near.re.literal(0.5));
        let odd = rotate((near - far.conjugate()) * root(y.dtype, point, 2 * half), 1, 4).times(near.re.literal(0.5));
        y.store(row * (half + 1) + mirror, (even - odd).conjugate());
        y.store(row * (half + 1) + point, even + odd);
    },
};
