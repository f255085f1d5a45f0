//! Every candidate of the planners, forced in turn, whatever the tuning table would choose.

use fastrand::Rng;
use warpline::ops::{self, Metric, Search};
use warpline::tuning::{candidates, force};
use warpline::{Stream, Tier, bf16, f16};

use super::matmul::{check_orientations, dense_case};
use super::nearest;
use crate::support::array::read;
use crate::support::number::{Number, for_types};
use crate::support::{Outcome, Target, cases, is_sanitized, skip_unless};

cases![each_multiplies_in_each_orientation, large_products_match_on_each, each_searches, each_block_sorts_pairs];

fn serving<T: Number>(stream: &Stream, [batches, m, n, k]: [usize; 4]) -> Outcome<Vec<&'static str>> {
    let (a, b) = (stream.zeros::<T>([batches, m, k])?, stream.zeros::<T>([batches, n, k])?);
    let mut names = candidates();
    names.retain(|name| force(name, || ops::matmul(stream, &a, &b.t())).1);
    Ok(names)
}

fn each_multiplies_in_each_orientation(target: &Target) -> Outcome {
    fn run<T: Number>(stream: &Stream, rng: &mut Rng) -> Outcome {
        // Ragged tiles, with rows that are whole chunks and rows that are not, and with a k that is split.
        let on_gpu = [[2, 264, 328, 200], [3, 8, 136, 72], [1, 16, 72, 1096], [2, 37, 11, 555], [1, 136, 200, 600]];
        let shapes = if stream.engine().info().software { &[[3, 5, 37, 19], [1, 9, 3, 150]][..] } else { &on_gpu };
        let (shapes, mut checked) = (if is_sanitized() { &[[1, 136, 72, 200], [1, 8, 72, 136]] } else { shapes }, 0);
        for &shape in shapes {
            for name in serving::<T>(stream, shape)? {
                println!("{name} in {} at {shape:?}", T::DTYPE);
                force(name, || check_orientations::<T>(stream, rng, shape)).0?;
                checked += 1;
            }
        }
        assert!(checked >= 12);
        Ok(())
    }
    let (stream, rng) = (&target.stream()?, &mut Rng::with_seed(171));
    for_types!(stream, run(stream, rng), f16, f32);
    if !stream.engine().info().software {
        for_types!(stream, run(stream, rng), bf16, f64);
    }
    Ok(())
}

/// Blocks take several tiles each.
fn large_products_match_on_each(target: &Target) -> Outcome {
    let stream = &target.stream()?;
    skip_unless(!stream.engine().info().software, "it is too large for a software adapter")?;
    let shape @ [m, n, k] = [4200, 2104, 136];
    serving::<f16>(stream, [1, m, n, k])?
        .into_iter()
        .try_for_each(|name| force(name, || dense_case::<f16>(stream, shape)).0)
}

fn each_searches(target: &Target) -> Outcome {
    fn run<T: Number>(stream: &Stream, rng: &mut Rng, checked: &mut usize) -> Outcome {
        let (queries, data) = (stream.zeros::<T>([2, 8])?, stream.zeros::<T>([4000, 8])?);
        let is_fused =
            |name: &&str| !name.starts_with("tiled") && !name.starts_with("thin") && !name.starts_with("skinny");
        let serves = |name: &&str| force(name, || ops::nearest(stream, &queries, &[&data], Search::new(1))).1;
        for name in candidates().into_iter().filter(is_fused).filter(serves) {
            // Groups of 64 rows and of 8, in rows of whole chunks, of half chunks, and of neither.
            for shape in [[20, 40, 1], [141, 36, 1], [141, 72, 5], [20, 100, 5], [7, 33, 3]] {
                for metric in [Metric::Dot, Metric::Cosine, Metric::L2] {
                    println!("{name} at {shape:?}");
                    force(name, || nearest::check::<T>(stream, rng, metric, shape, &[12_001, 70])).0?;
                    *checked += 1;
                }
            }
        }
        Ok(())
    }
    let (stream, rng, mut checked) = (&target.stream()?, &mut Rng::with_seed(172), 0);
    for_types!(stream, run(stream, rng, &mut checked), f16, bf16, f32);
    skip_unless(checked > 0, "this device has no fused search")
}

fn each_block_sorts_pairs(target: &Target) -> Outcome {
    skip_unless(target.open()?.info().capabilities.tier >= Some(Tier::Sm80), "the choice starts with Ampere")?;
    // The wider block needs all the shared memory that the device has.
    let stream = &target.open_with(|builder| builder.max_shared_memory(usize::MAX))?.stream()?;
    let keys = ops::uniform::<u32>(stream, [(stream.engine().info().capabilities.multiprocessors << 15) + 77], 3)?;
    let (values, mut wanted) = (ops::map(stream, &keys, |key| key * 7)?, read(stream, &keys)?);
    wanted.sort_unstable();
    for name in ["256 threads", "512 threads"] {
        let (result, has_served) = force(name, || ops::sort_pairs(stream, &keys, &values, 0));
        let (sorted, moved) = result?;
        assert!(has_served && read(stream, &sorted)? == wanted);
        assert!(read(stream, &moved)?.into_iter().eq(wanted.iter().map(|key| key.wrapping_mul(7))));
    }
    Ok(())
}
