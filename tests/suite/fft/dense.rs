//! Dense transforms.

use fastrand::Rng;
use rustfft::FftDirection::{Forward, Inverse};
use warpline::fft::{self, Axes, Norm, Plan, Sample};
use warpline::{DType, Graph, Stream, f16};

use super::{C32, C64, Float, assert_matches, for_each_case, forward, map_lines, transform, widen};
use crate::support::array::{Array, assert_same_bits, read};
use crate::support::{Outcome, Target, assert_fails, cases, skip_unless};

cases![
    short_lengths_match,
    mixed_and_prime_lengths_match,
    long_lengths_match,
    long_lengths_with_a_large_prime_match,
    real_lengths_match_both_ways,
    random_lengths_match_in_little_shared_memory,
    double_precision_matches,
    random_axes_lengths_and_views_follow_numpy,
    batches_cross_a_binding,
    a_plan_serves_other_batches_and_a_graph,
    a_nan_stays_in_its_line,
    misuse_is_refused,
];

fn complex<T: Float + Sample<Complex = T>>(stream: &Stream, rng: &mut Rng, lines: usize, len: usize) -> Outcome {
    let x = Array::<T>::random(rng, &[lines, len]);
    assert_matches(stream, &fft::fft(stream, &x.upload(stream)?, -1)?, &forward(&widen(&x), 1), &format!("{len}"))
}

fn sweep(target: &Target, lengths: impl IntoIterator<Item = usize>) -> Outcome {
    for_each_case(target, 50, lengths, |stream, rng, len| {
        complex::<C32>(stream, rng, 20_011_usize.div_ceil(len) | 1, len)
    })
}

fn short_lengths_match(target: &Target) -> Outcome {
    sweep(target, (1..=20).chain([23, 27, 29, 31, 32, 37, 49, 64, 100, 127, 128]))
}

fn mixed_and_prime_lengths_match(target: &Target) -> Outcome {
    sweep(
        target,
        [256, 360, 512, 961, 1000, 1009, 1024, 2048, 2187, 2310, 3125, 4096, 4099, 8192, 8191, 12_288, 16_384],
    )
}

fn long_lengths_match(target: &Target) -> Outcome {
    // The shortest of these that takes three passes is 17^5. The software adapter is spared the longest.
    let longest = (!target.open()?.info().software).then_some(3 << 22);
    sweep(target, [32_768, 44_100, 65_537, 1 << 20, 17_usize.pow(5), 1_000_003].into_iter().chain(longest))
}

fn long_lengths_with_a_large_prime_match(target: &Target) -> Outcome {
    // A first pass takes the prime alone, with small factors, or with another prime. Two passes follow the last of these.
    sweep(target, [373 * 384, 1021 * 15, 37 * 1024, 37 * 41 * 9, 997 * 17 * 17 * 17])
}

/// The signal of `len` points whose spectrum starts with the lines of `x`, with no normalisation.
fn real_inverse(x: &Array<C64>, axis: usize, len: usize) -> Array<C64> {
    let mirrored = map_lines(x, axis, len, |line| {
        line.resize(len / 2 + 1, C64::ZERO);
        *line = (0..len).map(|k| if k <= len / 2 { line[k] } else { line[len - k].conj() }).collect();
    });
    map_lines(&transform(&mirrored, axis, len, Inverse), axis, len, |line| line.iter_mut().for_each(|z| z.im = 0.0))
}

fn scaled(x: Array<C64>, factor: f64) -> Array<C64> {
    Array { values: x.values.iter().map(|z| z * factor).collect(), ..x }
}

fn real<R, C>(stream: &Stream, rng: &mut Rng, len: usize) -> Outcome
where
    R: Float + Sample<Real = R, Complex = C>,
    C: Float + Sample<Real = R>,
{
    let (lines, half) = (9001_usize.div_ceil(len) | 1, len / 2 + 1);
    let (x, spectra) = (Array::<R>::random(rng, &[lines, len]), Array::<C>::random(rng, &[lines, half]));
    let wanted = map_lines(&forward(&widen(&x), 1), 1, half, |_| {});
    assert_matches(stream, &fft::rfft(stream, &x.upload(stream)?, -1)?, &wanted, &format!("rfft {len}"))?;
    let got = fft::irfft(stream, &spectra.upload(stream)?, Axes::from(-1).lengths([len]))?;
    assert_matches(
        stream,
        &got,
        &scaled(real_inverse(&widen(&spectra), 1, len), 1.0 / len as f64),
        &format!("irfft {len}"),
    )
}

fn real_lengths_match_both_ways(target: &Target) -> Outcome {
    let short = [1, 2, 3, 4, 6, 15, 16, 74, 148, 400, 1001, 4096, 32_768];
    // The last pass of a long line has an even or an odd number of columns, after one pass or two, or after a prime.
    let long = [96_000, 2 * 19_683, 2 * 17_usize.pow(5), 2 * 373 * 48, 373 * 45, 2 * 10_007];
    for_each_case(target, 51, short.into_iter().chain(long), real::<f32, C32>)
}

fn random_lengths_match_in_little_shared_memory(target: &Target) -> Outcome {
    // A block holds few points here, so that short lines take every method of a long one.
    let stream = &target.open_with(|builder| builder.max_shared_memory(16 << 10))?.stream()?;
    let (rng, has_f64) = (&mut Rng::with_seed(59), stream.engine().info().capabilities.supports(DType::F64));
    for round in 0..9 {
        let mut len = [1, 1, 37, 101, 509, 37 * 41][rng.usize(..6)];
        let least = rng.usize(2000..12_000);
        while len < least {
            len *= [2, 2, 3, 5, 7, 13][rng.usize(..6)];
        }
        match round % 3 {
            0 => complex::<C32>(stream, rng, 3, len),
            1 if has_f64 => real::<f64, C64>(stream, rng, 2 * len),
            _ => real::<f32, C32>(stream, rng, 2 * len),
        }?;
    }
    Ok(())
}

fn double_precision_matches(target: &Target) -> Outcome {
    skip_unless(target.open()?.info().capabilities.supports(DType::F64), "the device has no f64")?;
    for_each_case(target, 52, [7, 256, 1000, 1009, 8192, 60_000, 67 * 160], |stream, rng, len| {
        complex::<C64>(stream, rng, 3, len)
    })?;
    for_each_case(target, 52, [9, 512, 40_000], real::<f64, C64>)
}

fn random_axes_lengths_and_views_follow_numpy(target: &Target) -> Outcome {
    for_each_case(target, 53, 0..32, |stream, rng, round| {
        let mut shape: Vec<usize> = (0..rng.usize(1..=4)).map(|_| [1, 2, 5, 8, 12, 37][rng.usize(..6)]).collect();
        if round >= 24 {
            shape = vec![2, [6000, 4099, 8192, 640, 37 * 256, 67 * 135, 37 * 512, 41 * 240][round - 24], 3];
        }
        let mut axes: Vec<usize> = (0..shape.len()).collect();
        rng.shuffle(&mut axes);
        axes = if round >= 24 { vec![1] } else { axes[..rng.usize(1..=shape.len())].to_vec() };
        let lengths: Vec<usize> = axes.iter().map(|&axis| if rng.u8(..4) == 0 { 10 } else { shape[axis] }).collect();
        let (norm, power) = [(Norm::Backward, 0.0), (Norm::Ortho, 0.5), (Norm::Forward, 1.0)][rng.usize(..3)];
        let signed: Vec<isize> =
            axes.iter().map(|&axis| axis as isize - (shape.len() * rng.usize(..2)) as isize).collect();
        let (options, case) =
            (Axes::new(signed).lengths(&lengths).norm(norm), format!("round {round}: {shape:?} along {axes:?}"));

        let (points, last) = (lengths.iter().product::<usize>() as f64, axes.len() - 1);
        let along = |x: Array<C64>, count: usize, direction| {
            let all = (0..count).fold(x, |x, i| transform(&x, axes[i], lengths[i], direction));
            scaled(all, points.powf(if direction == Forward { -power } else { power - 1.0 }))
        };
        let (reals, numbers) = (Array::<f32>::random(rng, &shape), Array::<C32>::random(rng, &shape));
        let (x, z) = (reals.upload_strided(rng, stream)?, numbers.upload_strided(rng, stream)?);
        match round % 4 {
            0 if round % 8 == 0 => assert_matches(
                stream,
                &fft::fft(stream, &z, options)?,
                &along(widen(&numbers), last + 1, Forward),
                &case,
            ),
            0 => {
                assert_matches(stream, &fft::fft(stream, &x, options)?, &along(widen(&reals), last + 1, Forward), &case)
            }
            1 => assert_matches(
                stream,
                &fft::ifft(stream, &z, options)?,
                &along(widen(&numbers), last + 1, Inverse),
                &case,
            ),
            2 => {
                let wanted =
                    map_lines(&along(widen(&reals), last + 1, Forward), axes[last], lengths[last] / 2 + 1, |_| {});
                assert_matches(stream, &fft::rfft(stream, &x, options)?, &wanted, &case)
            }
            _ => {
                let wanted = real_inverse(&along(widen(&numbers), last, Inverse), axes[last], lengths[last]);
                assert_matches(stream, &fft::irfft(stream, &z, options)?, &wanted, &case)
            }
        }
    })
}

fn batches_cross_a_binding(target: &Target) -> Outcome {
    // The lines repeat with a prime period, so the host transforms few, and a line out of place still shows.
    const PERIOD: usize = 263;
    const REPEATS: usize = 1001;
    let (stream, rng) = (&target.stream()?, &mut Rng::with_seed(54));
    for (axis, shape, repeated) in [(1, [PERIOD, 64], [REPEATS, PERIOD, 64]), (0, [64, PERIOD], [64, REPEATS, PERIOD])]
    {
        let (x, mut whole) = (Array::<C32>::random(rng, &shape), [PERIOD * REPEATS; 2]);
        whole[axis] = 64;
        let period = x.upload(stream)?.reshape(repeated.map(|len| if len == REPEATS { 1 } else { len }))?;
        let lines = stream.copy(&period.broadcast(repeated)?)?.reshape(whole)?;
        let (got, along) = (fft::fft(stream, &lines, axis as isize)?.reshape(repeated)?, 1 - axis as isize);
        let first = got.slice(along, ..1)?;
        assert_matches(stream, &stream.copy(&first)?.reshape(shape)?, &forward(&widen(&x), axis), &format!("{axis}"))?;
        let (first, got) = (read(stream, &first)?, read(stream, &got)?);
        let run = first.len() / [64, 1][axis];
        for (wanted, repeats) in first.chunks(run).zip(got.chunks(run * REPEATS)) {
            let wanted: &[u8] = bytemuck::cast_slice(wanted);
            assert!(repeats.chunks(run).all(|repeat| bytemuck::cast_slice::<_, u8>(repeat) == wanted), "axis {axis}");
        }
    }
    Ok(())
}

fn a_plan_serves_other_batches_and_a_graph(target: &Target) -> Outcome {
    let (stream, rng) = (&target.stream()?, &mut Rng::with_seed(55));
    let plan = Plan::fft(stream, &stream.zeros::<C32>([2, 37])?, -1)?;
    let (mut graph, (input, output)) = Graph::record(stream.engine(), |recording| {
        let (input, x) = recording.input::<C32>([50, 37])?;
        let twice = fft::fft(recording.stream(), &plan.run(recording.stream(), &x)?, -1)?;
        Ok((input, recording.output(&twice)?))
    })?;
    assert_fails!(plan.run(stream, &stream.zeros([2, 36])?), InvalidInput, "36");
    for _ in 0..2 {
        let x = Array::<C32>::random(rng, &[50, 37]);
        assert_matches(stream, &plan.run(&target.stream()?, &x.upload(stream)?)?, &forward(&widen(&x), 1), "plan")?;
        graph.write(stream, input, &x.values)?;
        graph.replay(stream)?;
        assert_matches(stream, &graph.output(stream, output)?, &forward(&forward(&widen(&x), 1), 1), "graph")?;
    }
    Ok(())
}

fn a_nan_stays_in_its_line(target: &Target) -> Outcome {
    let (stream, rng) = (&target.stream()?, &mut Rng::with_seed(56));
    for len in [16, 37] {
        let mut x = Array::<C32>::random(rng, &[3, len]);
        let clean = read(stream, &fft::fft(stream, &x.upload(stream)?, -1)?)?;
        x.values[2 * len - 1].re = f32::NAN;
        let got = read(stream, &fft::fft(stream, &x.upload(stream)?, -1)?)?;
        assert!(got[len..2 * len].iter().all(|z| z.is_nan()));
        [0, 2 * len]
            .into_iter()
            .for_each(|at| assert_same_bits(&got[at..][..len], &clean[at..][..len], "beside a NaN"));
    }
    Ok(())
}

fn misuse_is_refused(target: &Target) -> Outcome {
    let stream = &target.stream()?;
    let (x, empty) = (stream.zeros::<f32>([4, 1])?, stream.zeros::<f32>([0, 8])?);
    assert_eq!(fft::rfft(stream, &empty, 1)?.shape(), [0, 5]);
    assert_eq!(read(stream, &fft::fft(stream, &empty, Axes::from(0).lengths([1]))?)?, [C32::ZERO; 8]);
    assert_fails!(fft::fft(stream, &empty, 0), InvalidInput, "at least one point");
    assert_fails!(fft::irfft(stream, &x, 1), InvalidInput, "at least one point");
    assert_fails!(fft::fft(stream, &x, 2), InvalidInput, "axis 2");
    assert_fails!(fft::fft(stream, &x, [0, -2]), InvalidInput, "repeat");
    assert_fails!(fft::fft(stream, &stream.zeros::<f32>([])?, Axes::all()), InvalidInput, "one axis");
    assert_fails!(fft::fft(stream, &x, Axes::all().lengths([4])), InvalidInput, "lengths");
    assert_fails!(fft::fft(stream, &x, Axes::from(0).lengths([usize::MAX])), Unsupported, "2^30");
    assert_fails!(fft::fft(stream, stream.zeros::<f16>([4])?.as_untyped(), 0), Unsupported, "f16");
    assert_fails!(fft::rfft(stream, stream.zeros::<C32>([4])?.as_untyped(), 0), InvalidInput, "real");
    Ok(())
}
