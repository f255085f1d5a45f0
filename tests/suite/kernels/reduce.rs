//! Sum, mean, minimum and maximum.

use fastrand::Rng;
use warpline::{Complex, DType, Stream, bf16, f16, ops};

use crate::support::array::{Array, assert_near, assert_same_bits, awkward_shape, read};
use crate::support::number::{Number, for_types};
use crate::support::{Outcome, Target, assert_fails, cases, skip_unless};

cases![
    every_type_and_axis_matches_the_host,
    widening_sums_match_the_host,
    means_match_the_host,
    columns_of_halves_match_the_host,
    nan_infinity_and_signed_zero_follow_numpy,
    empty_arrays_follow_numpy,
    bad_arguments_are_refused,
    long_sums_are_accurate_and_repeat,
    a_sum_crosses_a_binding,
    outputs_cross_the_grid_limit,
    a_sum_crosses_two_to_the_32_elements,
];

/// By halves, so that the reference is good enough to judge `f64` too.
fn total<T: Number>(line: &[T]) -> T::Wide {
    match line.len() {
        ..16 => line.iter().fold(T::Wide::default(), |sum, x| sum + x.wide()),
        len => total(&line[..len / 2]) + total(&line[len / 2..]),
    }
}

fn every_type_and_axis_matches_the_host(target: &Target) -> Outcome {
    fn run<T: Number>(stream: &Stream, rng: &mut Rng) -> Outcome {
        for round in 0..30 {
            let shape = awkward_shape(rng, 4, if round % 5 == 0 { 300_000 } else { 5000 });
            let (host, axis) = (Array::<T>::random(rng, &shape), rng.usize(..=shape.len()).checked_sub(1));
            let (x, (kept, lines)) = (host.upload_strided(rng, stream)?, host.lines(axis));
            let (case, axis) = (format!("{shape:?} by {:?} along {axis:?}", x.strides()), axis.map(|a| a as isize));

            let sum = ops::sum(stream, &x, axis)?;
            assert_eq!(sum.shape(), kept);
            let wanted: Vec<_> = lines.iter().map(|line| total(line)).collect();
            assert_near(&read(stream, &sum)?, &wanted, 16.0 * (lines[0].len() as f64).sqrt(), &case);
            if !T::DTYPE.is_complex() {
                let order = |a: &T, b: &T| a.real().total_cmp(&b.real());
                let least: Vec<T> = lines.iter().flat_map(|line| line.iter().copied().min_by(order)).collect();
                let most: Vec<T> = lines.iter().flat_map(|line| line.iter().copied().max_by(order)).collect();
                assert_same_bits(&read(stream, &ops::min(stream, &x, axis)?)?, &least, &case);
                assert_same_bits(&read(stream, &ops::max(stream, &x, axis)?)?, &most, &case);
            }
        }
        Ok(())
    }
    let (stream, rng) = (&target.stream()?, &mut Rng::with_seed(4));
    for_types!(stream, run(stream, rng));
    Ok(())
}

fn widening_sums_match_the_host(target: &Target) -> Outcome {
    fn run<T: Number, U: Number<Wide = T::Wide>>(stream: &Stream, rng: &mut Rng) -> Outcome {
        for round in 0..8 {
            let shape = awkward_shape(rng, 3, if round % 4 == 0 { 200_000 } else { 3000 });
            let (host, axis) = (Array::<T>::random(rng, &shape), rng.usize(..=shape.len()).checked_sub(1));
            let (x, (kept, lines)) = (host.upload_strided(rng, stream)?, host.lines(axis));
            let case = format!("{x:?} along {axis:?} as {}", U::DTYPE);
            let sum = ops::sum_as(stream, &x, axis.map(|axis| axis as isize), U::DTYPE)?.typed::<U>()?;
            assert_eq!(sum.shape(), kept);
            let wanted: Vec<_> = lines.iter().map(|line| total(line)).collect();
            assert_near(&read(stream, &sum)?, &wanted, 16.0 * (lines[0].len() as f64).sqrt(), &case);
        }
        Ok(())
    }
    let (stream, rng) = (&target.stream()?, &mut Rng::with_seed(41));
    run::<u8, u32>(stream, rng)?;
    run::<f16, f32>(stream, rng)?;
    run::<bf16, f32>(stream, rng)?;
    // This pair has no kernel of its own.
    run::<u8, i32>(stream, rng)?;
    let none = ops::sum_as(stream, &stream.upload::<u8>(&[], [2, 0])?, 1, DType::U32)?;
    assert_eq!(read(stream, &none.typed::<u32>()?)?, [0, 0]);
    if !target.open()?.info().capabilities.supports(DType::I64) {
        assert_fails!(ops::sum_as(stream, &none, None, DType::I64), Unsupported, "i64");
        return Ok(());
    }
    run::<u8, i64>(stream, rng)?;
    run::<i32, i64>(stream, rng)?;
    run::<u32, i64>(stream, rng)
}

fn means_match_the_host(target: &Target) -> Outcome {
    fn run<T: Number<Wide = Complex<f64>>>(stream: &Stream, rng: &mut Rng) -> Outcome {
        let host = Array::<T>::random(rng, &[3, 70_001]);
        for axis in [None, Some(0), Some(1)] {
            let mean = ops::mean(stream, &host.upload(stream)?, axis.map(|axis| axis as isize - 2))?;
            let wanted: Vec<_> = host.lines(axis).1.iter().map(|line| total(line) / line.len() as f64).collect();
            assert_near(&read(stream, &mean)?, &wanted, 4.0, &format!("along {axis:?}"));
        }
        Ok(())
    }
    let (stream, rng) = (&target.stream()?, &mut Rng::with_seed(5));
    for_types!(stream, run(stream, rng), f16, bf16, f32, f64, Complex<f32>, Complex<f64>);
    // The sum is past f16's range, and the mean is not.
    let large = stream.upload(&[f16::from_f32(60_000.0)], [1])?.broadcast([100_000])?;
    assert_eq!(read(stream, &ops::mean(stream, &large, None)?)?, [f16::from_f32(60_000.0)]);
    assert_eq!(read(stream, &ops::sum(stream, &large, None)?)?, [f16::INFINITY]);
    Ok(())
}

/// Large enough to be summed in packets, in one pass, two or three.
fn columns_of_halves_match_the_host(target: &Target) -> Outcome {
    fn run<T: Number<Wide = Complex<f64>>>(stream: &Stream, rng: &mut Rng) -> Outcome {
        for shape @ [_, len, _] in [[1, 2, 140_008], [5, 61, 1000], [3, 129, 808], [2, 1793, 104], [1, 300_001, 8]] {
            let host = Array::<T>::random(rng, &shape);
            let (x, (kept, lines), case) = (host.upload(stream)?, host.lines(Some(1)), format!("{shape:?}"));
            let (wanted, slack) = (Vec::from_iter(lines.iter().map(|line| total(line))), 16.0 * (len as f64).sqrt());
            let (sum, wide) = (ops::sum(stream, &x, 1)?, ops::sum_as(stream, &x, 1, DType::F32)?.typed::<f32>()?);
            assert_eq!([sum.shape(), wide.shape()], [&kept[..]; 2]);
            assert_near(&read(stream, &sum)?, &wanted, slack, &case);
            assert_near(&read(stream, &wide)?, &wanted, slack, &case);
            let means = Vec::from_iter(wanted.iter().map(|sum| sum / len as f64));
            assert_near(&read(stream, &ops::mean(stream, &x.permute([0, 2, 1])?, -1)?)?, &means, 4.0, &case);
        }
        Ok(())
    }
    let (stream, rng) = (&target.stream()?, &mut Rng::with_seed(51));
    run::<f16>(stream, rng)?;
    run::<bf16>(stream, rng)
}

fn nan_infinity_and_signed_zero_follow_numpy(target: &Target) -> Outcome {
    fn run<T: Number>(stream: &Stream, narrow: fn(f32) -> T) -> Outcome {
        let (nan, inf) = (f32::NAN, f32::INFINITY);
        // Each case is a background, one odd element, and the sum, minimum and maximum.
        let cases = [(0.0, nan, [nan; 3]), (inf, -inf, [nan, -inf, inf]), (-1.0, inf, [inf, -1.0, inf])];
        for (background, odd, wanted) in cases.into_iter().chain([(0.0, -0.0, [0.0, -0.0, 0.0])]) {
            for (len, at) in [(2, 0), (2, 1), (40_000, 0), (40_000, 39_999), (40_000, 12_345)] {
                let values: Vec<T> = (0..len).map(|i| narrow(if i == at { odd } else { background })).collect();
                let x = stream.upload(&values, [len])?;
                for (op, wanted) in [ops::sum, ops::min, ops::max].into_iter().zip(wanted) {
                    let got = read(stream, &op(stream, &x, None)?)?[0].real() as f32;
                    let same = got.to_bits() == wanted.to_bits() || (got.is_nan() && wanted.is_nan());
                    assert!(same, "{}: {odd} among {len} of {background} gave {got}, not {wanted}", T::DTYPE);
                }
            }
        }
        Ok(())
    }
    let stream = &target.stream()?;
    run(stream, f16::from_f32)?;
    run(stream, bf16::from_f32)?;
    for_types!(stream, run(stream, From::from), f32, f64);
    Ok(())
}

fn empty_arrays_follow_numpy(target: &Target) -> Outcome {
    let stream = &target.stream()?;
    let x = stream.zeros::<f32>([0, 3])?;
    assert_eq!(read(stream, &ops::sum(stream, &x, None)?)?, [0.0]);
    assert_eq!(read(stream, &ops::sum(stream, &x, 0)?)?, [0.0; 3]);
    assert_eq!(ops::max(stream, &x, 1)?.shape(), [0]);
    assert!(read(stream, &ops::mean(stream, &x, 0)?)?.iter().all(|mean| mean.is_nan()));
    assert_fails!(ops::min(stream, &x, 0), InvalidInput, "at least one");
    assert_eq!(read(stream, &ops::max(stream, &stream.upload(&[5], [])?, None)?)?, [5]);
    Ok(())
}

fn bad_arguments_are_refused(target: &Target) -> Outcome {
    let stream = &target.stream()?;
    assert_fails!(ops::sum(stream, &stream.zeros::<f32>([2, 3])?, -3), InvalidInput, "axis -3");
    assert_fails!(ops::mean(stream, &stream.zeros::<i32>([2])?, None), Unsupported);
    assert_fails!(ops::max(stream, &stream.zeros::<Complex<f32>>([2])?, None), Unsupported);
    if !stream.engine().info().capabilities.supports(warpline::DType::F64) {
        assert_fails!(ops::sum(stream, &stream.zeros::<f64>([2])?, None), Unsupported, "f64");
    }
    Ok(())
}

fn long_sums_are_accurate_and_repeat(target: &Target) -> Outcome {
    let (stream, mut rng) = (&target.stream()?, Rng::with_seed(6));
    // Added one by one in f32, these would be off by several per cent.
    let values: Vec<f32> = (0..20_000_000).map(|_| 0.5 + rng.f32()).collect();
    let x = stream.upload(&values, [values.len()])?;
    let first = read(stream, &ops::sum(stream, &x, None)?)?;
    assert_near(&first, &[total(&values)], 4.0 * values.len() as f64, "a long sum");
    assert_same_bits(&read(stream, &ops::sum(stream, &x, None)?)?, &first, "again");
    Ok(())
}

fn a_sum_crosses_a_binding(target: &Target) -> Outcome {
    let stream = &target.stream()?;
    let host = Array::<u32>::random(&mut Rng::with_seed(7), &[3, 12_000_001]);
    let x = host.upload(stream)?;
    assert_near(&read(stream, &ops::sum(stream, &x, None)?)?, &[total(&host.values)], 0.0, "whole");
    let columns = |column: usize| (0..3).map(|row| host.values[row * 12_000_001 + column].wide()).sum();
    let wanted: Vec<_> = (0..12_000_001).map(columns).collect();
    assert_near(&read(stream, &ops::sum(stream, &x, 0)?)?, &wanted, 0.0, "by column");
    Ok(())
}

fn outputs_cross_the_grid_limit(target: &Target) -> Outcome {
    let stream = &target.stream()?;
    let host = Array::<u8>::random(&mut Rng::with_seed(8), &[256 * 65_536 + 1000]);
    let got = read(stream, &ops::max(stream, &host.upload(stream)?.windows(0, 2, 1)?, 1)?)?;
    assert!(got.into_iter().eq(host.values.windows(2).map(|pair| pair[0].max(pair[1]))));
    Ok(())
}

fn a_sum_crosses_two_to_the_32_elements(target: &Target) -> Outcome {
    let stream = &target.stream()?;
    let (info, rows) = (stream.engine().info(), 4300);
    skip_unless(!info.software && info.capabilities.memory_bytes > Some(16 << 30), "needs a GPU with 16 GiB")?;
    let row = Array::<u8>::random(&mut Rng::with_seed(9), &[1_000_003]);
    let mut x = row.upload(stream)?.broadcast([rows, 1_000_003])?;
    if x.len() <= info.capabilities.max_buffer_bytes {
        x = stream.copy(&x)?;
        assert_eq!(read(stream, &x.slice(0, rows - 1..)?)?, row.values);
    }
    let each = total(&row.values);
    assert_near(&read(stream, &ops::sum(stream, &x, None)?)?, &[each * (rows as i64).wide()], 0.0, "whole");
    assert_near(&read(stream, &ops::sum(stream, &x, 1)?)?, &vec![each; rows], 0.0, "by row");
    Ok(())
}
