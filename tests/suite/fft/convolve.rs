//! Convolution, against its defining sums.

use std::ops::Range;

use fastrand::Rng;
use warpline::Stream;
use warpline::fft::{self, ConvolveMethod, Overlap};

use super::{C32, C64, Float, assert_matches, for_each_case, widen};
use crate::support::array::{Array, positions, read, row_major_strides};
use crate::support::number::for_types;
use crate::support::{Outcome, Target, assert_fails, cases};

cases![
    direct_sums_match_for_every_type_and_length,
    transforms_match_the_sums,
    a_correlation_may_fill_its_transform,
    leading_axes_broadcast_from_any_view,
    a_bad_sample_spoils_only_its_own_sums,
    a_bad_tap_spares_the_ends,
    a_transform_keeps_a_nan_in_its_row,
    a_filter_outlasts_the_loop_budget,
    rows_are_cut_for_a_watchdog_and_a_binding,
    misuse_is_refused,
];

const OVERLAPS: [Overlap; 3] = [Overlap::Full, Overlap::Same, Overlap::Valid];

fn kept(m: usize, n: usize, overlap: Overlap) -> Range<usize> {
    let (short, long) = (m.min(n), m.max(n));
    match overlap {
        Overlap::Full => 0..m + n - 1,
        Overlap::Same => (short - 1) / 2..(short - 1) / 2 + long,
        _ => short - 1..long,
    }
}

fn sum_at(a: &[C64], b: &[C64], lag: usize) -> C64 {
    ((lag + 1).saturating_sub(b.len())..a.len().min(lag + 1)).map(|i| a[i] * b[lag - i]).sum()
}

/// Both have as many axes.
fn sums<T: Float>(a: &Array<T>, b: &Array<T>, overlap: Overlap) -> Array<C64> {
    let (a, b, last) = (widen(a), widen(b), a.shape.len() - 1);
    let (m, n) = (a.shape[last], b.shape[last]);
    let batch: Vec<usize> = (0..last).map(|axis| a.shape[axis].max(b.shape[axis])).collect();
    let starts = |x: &Array<C64>| {
        let strides = row_major_strides(&x.shape).into_iter().zip(&x.shape[..last]);
        positions(&batch, &strides.map(|(stride, &len)| if len == 1 { 0 } else { stride }).collect::<Vec<_>>(), 0)
    };
    let mut values = Vec::new();
    for (i, j) in starts(&a).into_iter().zip(starts(&b)) {
        values.extend(kept(m, n, overlap).map(|lag| sum_at(&a.values[i..][..m], &b.values[j..][..n], lag)));
    }
    Array { values, shape: [&batch[..], &[kept(m, n, overlap).len()]].concat() }
}

fn check<T: Float>(stream: &Stream, rng: &mut Rng, method: ConvolveMethod, lengths: &[(usize, usize)]) -> Outcome {
    for &(m, n) in lengths {
        let (a, b) = (Array::<T>::random(rng, &[3, m]), Array::<T>::random(rng, &[1, n]));
        for overlap in OVERLAPS {
            let got =
                fft::convolve_with(stream, &a.upload(stream)?, &b.upload(stream)?.reshape([n])?, overlap, method)?;
            assert_matches(stream, &got, &sums(&a, &b, overlap), &format!("{m} with {n}, {overlap:?}"))?;
        }
    }
    Ok(())
}

fn direct_sums_match_for_every_type_and_length(target: &Target) -> Outcome {
    let (stream, rng, direct) = (&target.stream()?, &mut Rng::with_seed(40), ConvolveMethod::Direct);
    for_types!(stream, check(stream, rng, direct, &[(1, 1), (4, 61), (2000, 10), (70, 1000)]), f32, C32, f64, C64);
    // A tile has 896 points, 63 taps are staged at once, and a launch takes 1,024.
    let edges = [(896, 1), (903, 7), (903, 8), (958, 63), (1000, 64), (300, 300), (1300, 1024), (1400, 1025)];
    let random: Vec<_> = (0..10).map(|_| (rng.usize(1..2000), rng.usize(1..130))).collect();
    check::<f32>(stream, rng, direct, &[&edges[..], &random].concat())
}

fn transforms_match_the_sums(target: &Target) -> Outcome {
    for_each_case(target, 41, [(1, 1), (4, 61), (500, 10)], |stream, rng, lengths| {
        check::<f32>(stream, rng, ConvolveMethod::Fft, &[lengths])?;
        check::<C32>(stream, rng, ConvolveMethod::Fft, &[lengths])
    })
}

/// With the shorter operand first, the middle of an even overlap lies one point later, just past 512.
fn a_correlation_may_fill_its_transform(target: &Target) -> Outcome {
    let (stream, rng) = (&target.stream()?, &mut Rng::with_seed(48));
    let (a, mut b) = (Array::<f32>::random(rng, &[258]), Array::<f32>::random(rng, &[384]));
    let got = fft::correlate(stream, &a.upload(stream)?, &b.upload(stream)?, Overlap::Same)?;
    b.values.reverse();
    let wanted = Array { values: sums(&a, &b, Overlap::Full).values[129..513].into(), shape: vec![384] };
    assert_matches(stream, &got, &wanted, "258 with 384")
}

fn leading_axes_broadcast_from_any_view(target: &Target) -> Outcome {
    let (stream, rng) = (&target.stream()?, &mut Rng::with_seed(42));
    for round in 0..40 {
        let batch: Vec<usize> = (0..rng.usize(..=4)).map(|_| rng.usize(2..4)).collect();
        let mut operand = |longest| {
            let mut shape: Vec<usize> = batch.iter().map(|&len| if rng.bool() { len } else { 1 }).collect();
            shape.push(rng.usize(1..longest));
            Array::<f32>::random(rng, &shape)
        };
        let (a, b, overlap) = (operand(12), operand(500), OVERLAPS[round % 3]);
        let got = match round % 2 {
            0 => fft::convolve(stream, &a.upload(stream)?, &b.upload(stream)?, overlap)?,
            _ => fft::convolve(stream, &a.upload_strided(rng, stream)?, &b.upload_strided(rng, stream)?, overlap)?,
        };
        assert_matches(stream, &got, &sums(&a, &b, overlap), &format!("{:?} with {:?}", a.shape, b.shape))?;
    }
    Ok(())
}

/// Each point is as finite as its own sum, and near it. Gives the number that are not ordinary.
fn count_spoiled(stream: &Stream, a: &Array<f32>, b: &Array<f32>, method: ConvolveMethod) -> Outcome<usize> {
    let got =
        read(stream, &fft::convolve_with(stream, &a.upload(stream)?, &b.upload(stream)?, Overlap::Full, method)?)?;
    for (lag, (&got, wanted)) in got.iter().zip(sums(a, b, Overlap::Full).values).enumerate() {
        let is_near = (f64::from(got) - wanted.re).abs() <= 1e-4 * wanted.re.abs().max(1.0);
        assert!(if wanted.is_finite() { is_near } else { !got.is_finite() }, "point {lag}: {got} for {wanted}");
    }
    Ok(got.iter().filter(|point| !(-1e3..1e3).contains(*point)).count())
}

fn a_bad_sample_spoils_only_its_own_sums(target: &Target) -> Outcome {
    let (stream, rng) = (&target.stream()?, &mut Rng::with_seed(43));
    let cases =
        [(48_000, 3, ConvolveMethod::Auto), (2000, 256, ConvolveMethod::Auto), (2000, 257, ConvolveMethod::Direct)];
    for (len, taps, method) in cases {
        let filter = Array { values: (0..taps).map(|_| 0.5 + rng.f32()).collect(), shape: vec![taps] };
        for (bad, at) in [(f32::NAN, len / 2), (1e9, 896), (f32::INFINITY, 0), (f32::NAN, len - 1)] {
            let mut signal = Array::<f32>::random(rng, &[len]);
            signal.values[at] = bad;
            assert_eq!(count_spoiled(stream, &signal, &filter, method)?, taps, "{bad} at {at}");
        }
    }
    Ok(())
}

fn a_bad_tap_spares_the_ends(target: &Target) -> Outcome {
    let (stream, rng) = (&target.stream()?, &mut Rng::with_seed(44));
    let (signal, mut filter) = (Array::<f32>::random(rng, &[1000]), Array::<f32>::random(rng, &[20]));
    filter.values[8] = f32::NAN;
    assert_eq!(count_spoiled(stream, &filter, &signal, ConvolveMethod::Auto)?, 1000);
    Ok(())
}

fn a_transform_keeps_a_nan_in_its_row(target: &Target) -> Outcome {
    let (stream, rng) = (&target.stream()?, &mut Rng::with_seed(45));
    let (mut signals, filter) = (Array::<f32>::random(rng, &[2, 258]), Array::<f32>::random(rng, &[1, 257]));
    let clean = Array { values: sums(&signals, &filter, Overlap::Same).values.split_off(258), shape: vec![1, 258] };
    signals.values[257] = f32::NAN;
    let got = fft::convolve(stream, &signals.upload(stream)?, &filter.upload(stream)?, Overlap::Same)?;
    assert!(read(stream, &got.slice(0, ..1)?)?.iter().all(|point| point.is_nan()));
    assert_matches(stream, &got.slice(0, 1..)?, &clean, "beside a NaN")
}

fn a_filter_outlasts_the_loop_budget(target: &Target) -> Outcome {
    let (stream, rng) = (&target.stream()?, &mut Rng::with_seed(46));
    let filter = Array::<f32>::random(rng, &[70_000]);
    // Too few points for a tile, and then enough.
    for len in [70_050, 70_250] {
        let signal = Array::<f32>::random(rng, &[len]);
        let (x, h) = (signal.upload(stream)?, filter.upload(stream)?);
        let got = fft::convolve_with(stream, &x, &h, Overlap::Valid, ConvolveMethod::Direct)?;
        assert_matches(stream, &got, &sums(&signal, &filter, Overlap::Valid), &format!("{len}"))?;
    }
    Ok(())
}

fn rows_are_cut_for_a_watchdog_and_a_binding(target: &Target) -> Outcome {
    let (stream, rng) = (&target.builder().max_launch_flops(1).build()?.stream()?, &mut Rng::with_seed(47));
    // A launch then takes 4,096 points.
    check::<f32>(stream, rng, ConvolveMethod::Direct, &[(10_000, 3), (4500, 1030)])?;

    let (stream, far) = (&target.stream()?, target.open()?.info().capabilities.max_binding_bytes.min(1 << 31) / 4);
    let (signals, filter) = (Array::<f32>::random(rng, &[2, 300]), Array::<f32>::random(rng, &[1, 5]));
    let mut apart = stream.empty::<f32>([far + 300])?.windows(0, 300, far)?;
    stream.copy_into(&signals.upload(stream)?, &mut apart)?;
    let got = fft::convolve(stream, &apart, &filter.upload(stream)?, Overlap::Full)?;
    assert_matches(stream, &got, &sums(&signals, &filter, Overlap::Full), "rows far apart")
}

fn misuse_is_refused(target: &Target) -> Outcome {
    let stream = &target.stream()?;
    let zeros = |shape: &[usize]| stream.zeros::<f32>(shape);
    for method in [ConvolveMethod::Direct, ConvolveMethod::Fft] {
        let run = |a, b| fft::convolve_with(stream, &a, &b, Overlap::Full, method);
        assert_fails!(run(zeros(&[0])?, zeros(&[3])?), InvalidInput, "cannot convolve");
        assert_fails!(run(zeros(&[])?, zeros(&[3])?), InvalidInput, "cannot convolve");
        assert_fails!(run(zeros(&[2, 5])?, zeros(&[3, 5])?), InvalidInput, "broadcast");
        assert_eq!(run(zeros(&[0, 5])?, zeros(&[3])?)?.shape(), [0, 7]);
        assert!(run(zeros(&[1])?.broadcast([1 << 50])?, zeros(&[3])?).is_err());
    }
    Ok(())
}
