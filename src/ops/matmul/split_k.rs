//! A small result with a long k, as a batch of shorter products that are then added.

use super::{Epilogue, Sizes, multiply_into};
use crate::backend::Capabilities;
use crate::build::abi::DType;
use crate::error::Result;
use crate::ops::tuning::{TILED_SPLIT, Tuning};
use crate::ops::{accumulator, sum};
use crate::runtime::{Stream, Tensor};

/// The k that each part takes, if the result alone would leave most of the device idle.
pub fn plan(device: &Capabilities, dtype: DType, Sizes { batches, m, n, k }: Sizes) -> Option<usize> {
    let tiles = m.div_ceil(64) * n.div_ceil(64);
    let split = if super::mma::can_run(device, dtype) { &Tuning::of(device).split } else { &TILED_SPLIT };
    let parts = (split.blocks_each * device.multiprocessors).div_ceil(tiles);
    let most_tiles = device.multiprocessors / if k < split.eager_k { 4 } else { 1 };
    let depth = k.div_ceil(parts).max(split.least_k / 8).next_multiple_of(64);
    (batches == 1 && k >= split.least_k && tiles <= most_tiles).then_some(depth)
}

pub fn run(
    stream: &Stream,
    depth: usize,
    a: &Tensor,
    b: &Tensor,
    epilogue: &Epilogue<'_>,
    c: &mut Tensor,
) -> Result<()> {
    let Sizes { m, n, k, .. } = Sizes::of(a.layout(), b.layout());
    let (whole, rest) = (k / depth, k % depth);
    let mut partials = stream.output(accumulator(a.dtype()), &[k.div_ceil(depth), m, n])?;
    for (first, parts, len) in [(0, whole, depth), (whole, 1, rest)].into_iter().filter(|part| part.1 * part.2 > 0) {
        let cut = |x: &Tensor| {
            let columns = x.slice(2, first * depth..first * depth + parts * len)?;
            columns.reshape([x.shape()[1], parts, len])?.permute([1, 0, 2])
        };
        let (a, b, window) = (cut(a)?, cut(b)?, partials.layout().window([&(first..first + parts)]));
        partials.with_layout(window, |partials| multiply_into(stream, &a, &b, &Epilogue::new(), partials))?;
    }
    epilogue.apply(stream, &sum(stream, &partials, 0)?, c)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_small_result_with_a_long_k_is_split() {
        let depth = |[m, n, k]: [usize; 3]| plan(&Capabilities::h100(), DType::F16, Sizes { batches: 1, m, n, k });
        assert_eq!([[64, 64, 1 << 20], [64, 64, 2048], [16, 4096, 4096]].map(depth), [Some(4032), None, None]);
    }
}
