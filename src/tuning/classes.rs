//! The benchmark shapes that stand for each class of shape. A class is relative to the device's number of
//! multiprocessors, so its shapes scale with that.

use crate::backend::Capabilities;
use crate::build::abi::DType;
use crate::ops::matmul::{Problem, Purpose, Sizes};

/// Each class's problems, the commonest first.
pub fn all(device: &Capabilities) -> Vec<Vec<Problem>> {
    use DType::*;
    let units = device.multiprocessors;
    // A matrix of `n` columns with this many results for each multiprocessor.
    let tall = |share: usize, n: usize, k| [1, (share * units).div_ceil(n).next_multiple_of(128), n, k];
    let square = |share: usize, k| tall(share, (share * units).isqrt().next_multiple_of(256), k);
    let few = |m| {
        [
            vec![[1, m, 32 * units, 4096], [1, m, 48 * units, 1536]],
            vec![[1, m, 256 * units, 1024], [1, m, 96 * units, 4096]],
        ]
    };
    let narrow = |n| vec![[1, 2048 * units, n, 256], [1, 128 * units, n, 2048]];
    let by_size = [
        // The last has the longest k that every kernel for e4m3 takes.
        vec![square(120_000, 2048), tall(120_000, 768, 3072), tall(240_000, 3072, 1024)],
        vec![tall(240_000, 1536, 384), tall(120_000, 384, 384)],
        vec![square(7500, 1024), tall(15_000, 768, 3072)],
        vec![square(7500, 256), tall(15_000, 1152, 384)],
        vec![tall(1000, 384, 384), tall(2000, 768, 1536)],
    ];
    // With a short k, a small product's time is all latency, and says nothing of an encoder's rates.
    let mut layers = by_size.clone();
    layers[4][0] = tall(1000, 384, 1536);
    let deep = vec![[1, 128, 24, 256 * units], tall(1900, 512, 16_384)];
    let batches = [16, 32].map(|side| vec![[4096 * units / side, side, side, side]]);
    let others =
        [1, 16, 4].into_iter().flat_map(few).chain([few(64)[1].clone(), deep, narrow(64), narrow(16)]).chain(batches);
    let products: Vec<_> = by_size.iter().cloned().chain(others).collect();
    let searches = [256, 16, 64, 128].map(|queries| vec![[1, queries, 2048 * units, 384]]);

    let mut classes = Vec::new();
    for dtype in [F16, F32, BF16, I8, E4M3, F64].into_iter().filter(|&dtype| dtype != F64 || device.supports(F64)) {
        let is_half = dtype.size() == 2;
        let purposes = [
            (if dtype.is_quantized() { Purpose::Results } else { Purpose::Sums }, &products[..]),
            (Purpose::Deferred, if is_half { &layers } else { &[] }),
            (
                Purpose::Maxima { needs_norms: false },
                if is_half || matches!(dtype, F32 | I8) { &searches } else { &[] },
            ),
        ];
        for (purpose, shapes) in purposes {
            let problem = |&[batches, m, n, k]: &[usize; 4]| Problem::dense(dtype, Sizes { batches, m, n, k }, purpose);
            classes.extend(shapes.iter().map(|shapes| {
                let mut problems: Vec<_> = shapes.iter().map(problem).collect();
                // A class's second product has B as NumPy's `a @ b` has it.
                if let (Purpose::Sums, [_, second, ..]) = (purpose, &mut problems[..]) {
                    second.storage[1].is_transposed = true;
                }
                // Rounding can move a shape out of its class on a very small device.
                let class = problems[0].class(units);
                problems.retain(|problem| problem.class(units) == class);
                problems
            }));
        }
    }
    classes
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn every_class_has_shapes_on_a_gpu_of_any_size() {
        let mut rng = fastrand::Rng::with_seed(3);
        for multiprocessors in [20, 40, 58, 108, 132, 170] {
            let key = |problem: &Problem| (problem.operation(), problem.class(multiprocessors));
            let classes = all(&Capabilities { multiprocessors, ..Capabilities::h100() });
            let covered: BTreeSet<_> = classes.iter().map(|problems| key(&problems[0])).collect();
            for _ in 0..2000 {
                let [batches, m, n, k] = [12, 15, 15, 16].map(|bits| 1 << rng.u32(..bits));
                for purpose in [Purpose::Sums, Purpose::Deferred, Purpose::Maxima { needs_norms: true }] {
                    let wanted = key(&Problem::dense(DType::F16, Sizes { batches, m, n, k }, purpose));
                    assert!(covered.contains(&wanted), "{wanted:?} with {multiprocessors} multiprocessors");
                }
            }
        }
    }
}
