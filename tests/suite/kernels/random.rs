//! Seeded random numbers.

use warpline::{Stream, bf16, f16, ops};

use crate::support::array::read;
use crate::support::number::{Number, for_types};
use crate::support::{Outcome, Target, assert_fails, cases};

cases![bits_are_threefry_on_every_device, distributions_have_their_moments];

/// Threefry-2x32 with 20 rounds.
pub fn threefry(seed: u64, index: u64) -> [u32; 2] {
    let keys = [seed as u32, (seed >> 32) as u32, (seed ^ (seed >> 32)) as u32 ^ 0x1bd1_1bda];
    let mut x = [(index as u32).wrapping_add(keys[0]), ((index >> 32) as u32).wrapping_add(keys[1])];
    for round in 0..20 {
        x[0] = x[0].wrapping_add(x[1]);
        x[1] = x[1].rotate_left([13, 15, 26, 6, 17, 29, 16, 24][round % 8]) ^ x[0];
        if round % 4 == 3 {
            let count = round / 4 + 1;
            x = [
                x[0].wrapping_add(keys[count % 3]),
                x[1].wrapping_add(keys[(count + 1) % 3]).wrapping_add(count as u32),
            ];
        }
    }
    x
}

fn bits_are_threefry_on_every_device(target: &Target) -> Outcome {
    assert_eq!(threefry(0, 0), [0x6b20_0159, 0x99ba_4efe], "the published answer");
    let (stream, seed, len) = (&target.stream()?, 0x1234_5678_9abc_def0, 300_003);
    let words = || (0..len as u64).map(|index| threefry(seed, index));
    assert!(read(stream, &ops::uniform::<u32>(stream, [len], seed)?)?.into_iter().eq(words().map(|[a, _]| a)));
    let fractions = words().map(|[a, _]| (a >> 8) as f32 / 16_777_216.0);
    assert!(read(stream, &ops::uniform::<f32>(stream, [3, len / 3], seed)?)?.into_iter().eq(fractions));
    for (got, [a, b]) in read(stream, &ops::normal::<f32>(stream, [len], seed)?)?.into_iter().zip(words()) {
        let radius = (-2.0 * (f64::from((a | 1) as f32) / 2_f64.powi(32)).ln()).sqrt();
        let wanted = radius * (f64::from(b >> 8) / 2_f64.powi(24) * std::f64::consts::TAU).cos();
        assert!((f64::from(got) - wanted).abs() < 5e-6, "{got} is not {wanted}");
    }
    assert_fails!(ops::normal::<i32>(stream, [1], 0), Unsupported);
    Ok(())
}

fn distributions_have_their_moments(target: &Target) -> Outcome {
    fn run<T: Number>(stream: &Stream) -> Outcome {
        let moment =
            |values: &[T], power| values.iter().map(|x| x.real().powi(power)).sum::<f64>() / values.len() as f64;
        let uniform = read(stream, &ops::uniform::<T>(stream, [200_000], 1)?)?;
        assert!(uniform.iter().all(|x| (0.0..1.0).contains(&x.real())));
        assert!((moment(&uniform, 1) - 0.5).abs() < 0.006 && (moment(&uniform, 2) - 1.0 / 3.0).abs() < 0.006);
        let normal = read(stream, &ops::normal::<T>(stream, [200_000], 2)?)?;
        let [mean, variance, fourth] = [1, 2, 4].map(|power| moment(&normal, power));
        assert!(mean.abs() < 0.01 && (variance - 1.0).abs() < 0.02 && (fourth - 3.0).abs() < 0.1);
        Ok(())
    }
    let stream = &target.stream()?;
    for_types!(stream, run(stream), f16, bf16, f32, f64);
    Ok(())
}
