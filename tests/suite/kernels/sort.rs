//! Sorts, top-k, argmin and argmax.

use std::cmp::Ordering;

use fastrand::Rng;
use warpline::{Complex, Stream, Tensor, bf16, f16, ops};

use crate::support::array::{Array, assert_same_bits, awkward_len, awkward_shape, read};
use crate::support::number::{Number, for_types};
use crate::support::{Outcome, Target, assert_fails, cases};

cases![
    sorts_are_stable_for_every_type_and_axis,
    selections_take_the_first_of_equals,
    the_best_is_found_at_every_place_of_a_ragged_row,
    each_key_width_takes_each_path,
    short_rows_of_every_padding_are_stable,
    a_large_sort_of_pairs_matches,
    selections_cross_a_binding,
    edge_shapes_follow_numpy,
];

/// Full of ties, and for floats of both zeros, infinities and NaNs of either sign.
fn keys<T: Number>(rng: &mut Rng, shape: &[usize]) -> Array<T> {
    let (mut host, spice) = (Array::<T>::random(rng, shape), [0, 3, 200][rng.usize(..3)]);
    let mut negative_zero = T::zeroed();
    *bytemuck::bytes_of_mut(&mut negative_zero).last_mut().unwrap() = 0x80;
    let mut odd = vec![T::zeroed(), negative_zero, T::poison(), host.values[0]];
    odd.extend([f64::INFINITY, f64::NEG_INFINITY, f64::NAN].map(T::nearest_to));
    host.values.iter_mut().for_each(|x| {
        if rng.u8(..) < spice {
            *x = odd[rng.usize(..odd.len())]
        }
    });
    host
}

fn ascending<T: Number>(a: &T, b: &T) -> Ordering {
    let (a, b) = (a.real(), b.real());
    a.partial_cmp(&b).unwrap_or(a.is_nan().cmp(&b.is_nan()))
}

fn ranking<T: Number>(line: &[T], order: impl Fn(&T, &T) -> Ordering) -> Vec<u32> {
    let mut positions: Vec<u32> = (0..line.len() as u32).collect();
    positions.sort_by(|&a, &b| order(&line[a as usize], &line[b as usize]));
    positions
}

fn picked<T: Copy>(line: &[T], positions: &[u32]) -> Vec<T> {
    positions.iter().map(|&at| line[at as usize]).collect()
}

fn lines<T: Number>(stream: &Stream, tensor: &Tensor<T>, axis: Option<usize>) -> Outcome<Vec<Vec<T>>> {
    Ok(Array { values: read(stream, tensor)?, shape: tensor.shape().to_vec() }.lines(axis).1)
}

fn check_sorts<K: Number, V: Number>(stream: &Stream, rng: &mut Rng, shape: &[usize], axis: Option<usize>) -> Outcome {
    let (keys, values, along) = (keys::<K>(rng, shape), Array::<V>::random(rng, shape), axis.map(|axis| axis as isize));
    let x = keys.upload_strided(rng, stream)?;
    let (paired, moved) = ops::sort_pairs(stream, &x, &values.upload_strided(rng, stream)?, along)?;
    let (sorted, paired) = (lines(stream, &ops::sort(stream, &x, along)?, axis)?, lines(stream, &paired, axis)?);
    let (positions, moved) = (lines(stream, &ops::argsort(stream, &x, along)?, axis)?, lines(stream, &moved, axis)?);
    for (i, (keys, values)) in keys.lines(axis).1.iter().zip(values.lines(axis).1).enumerate() {
        let (wanted, case) = (ranking(keys, ascending), format!("{} keys {shape:?} along {axis:?}", K::DTYPE));
        assert_same_bits(&positions[i], &wanted, &case);
        assert_same_bits(&sorted[i], &picked(keys, &wanted), &case);
        assert_same_bits(&paired[i], &sorted[i], &case);
        assert_same_bits(&moved[i], &picked(&values, &wanted), &case);
    }
    Ok(())
}

fn short_rows_of_every_padding_are_stable(target: &Target) -> Outcome {
    let (stream, rng) = (&target.stream()?, &mut Rng::with_seed(208));
    for len in [9, 16, 17, 64, 100, 255, 257, 1000, 1216, 4096] {
        let shape = [9000 / len, len];
        [check_sorts::<f16, u32>, check_sorts::<f32, u32>, check_sorts::<i32, u32>]
            .iter()
            .try_for_each(|check| check(stream, rng, &shape, Some(1)))?;
    }
    Ok(())
}

fn sorts_are_stable_for_every_type_and_axis(target: &Target) -> Outcome {
    fn run<T: Number>(stream: &Stream, rng: &mut Rng) -> Outcome {
        for _ in 0..8 {
            let shape = awkward_shape(rng, 3, 5000);
            let axis = rng.usize(..=shape.len()).checked_sub(1);
            check_sorts::<T, f32>(stream, rng, &shape, axis)?;
        }
        check_sorts::<T, f32>(stream, rng, &[2, 4097], Some(1))?;
        check_sorts::<T, u8>(stream, rng, &[8192, 2], Some(0))?;
        check_sorts::<T, u32>(stream, rng, &[3, 4001], None)
    }
    // Sorting needs no arithmetic, so every device has every type.
    let (stream, rng) = (&target.stream()?, &mut Rng::with_seed(33));
    let types = [run::<u8>, run::<i32>, run::<u32>, run::<i64>, run::<f16>, run::<bf16>, run::<f32>, run::<f64>];
    types.iter().try_for_each(|run| run(stream, rng))
}

fn check_top_k<T: Number>(stream: &Stream, host: &Array<T>, x: &Tensor<T>, k: usize) -> Outcome {
    let (best, last) = (ops::top_k(stream, x, k)?, Some(host.shape.len() - 1));
    let got = lines(stream, &best.values, last)?.into_iter().zip(lines(stream, &best.indices, last)?);
    for ((values, indices), line) in got.zip(host.lines(last).1) {
        let (wanted, case) = (&ranking(&line, |a, b| ascending(b, a))[..k], format!("top {k} of {x:?}"));
        assert_same_bits(&indices, wanted, &case);
        assert_same_bits(&values, &picked(&line, wanted), &case);
    }
    Ok(())
}

fn selections_take_the_first_of_equals(target: &Target) -> Outcome {
    fn run<T: Number>(stream: &Stream, rng: &mut Rng) -> Outcome {
        for round in 0..10 {
            let shape = awkward_shape(rng, 3, if round % 3 == 0 { 100_000 } else { 5000 });
            let (host, axis) = (keys::<T>(rng, &shape), rng.usize(..=shape.len()).checked_sub(1));
            let (x, (kept, lines)) = (host.upload_strided(rng, stream)?, host.lines(axis));
            let first = |order: &dyn Fn(&T, &T) -> Ordering| {
                lines.iter().map(|line| ranking(line, order)[0]).collect::<Vec<_>>()
            };
            let (along, case) = (axis.map(|axis| axis as isize), format!("{x:?} along {axis:?}"));
            let (largest, nan_first) =
                (ops::argmax(stream, &x, along)?, |a: &T, b: &T| b.real().is_nan().cmp(&a.real().is_nan()));
            assert_eq!(largest.shape(), kept);
            assert_same_bits(&read(stream, &largest)?, &first(&|a, b| ascending(b, a)), &case);
            assert_same_bits(
                &read(stream, &ops::argmin(stream, &x, along)?)?,
                &first(&|a, b| nan_first(a, b).then(ascending(a, b))),
                &case,
            );
            check_top_k(stream, &host, &x, awkward_len(rng, *shape.last().unwrap()))?;
        }
        let host = keys::<T>(rng, &[2, 70_001]);
        [1, 100, 1024, 2048, 2049].into_iter().try_for_each(|k| check_top_k(stream, &host, &host.upload(stream)?, k))
    }
    let (stream, rng) = (&target.stream()?, &mut Rng::with_seed(34));
    for_types!(stream, run(stream, rng), u8, i32, u32, i64, f16, bf16, f32, f64);
    Ok(())
}

/// Such rows start anywhere in a packet, and each row's neighbours hold something better.
fn the_best_is_found_at_every_place_of_a_ragged_row(target: &Target) -> Outcome {
    fn run<T: Number>(stream: &Stream) -> Outcome {
        for len in [17, 33, 65, 67, 71, 2026, 9001] {
            let places = Vec::from_iter((0..9).chain([len / 2]).chain(len - 9..len).flat_map(|place| [place; 9]));
            let row = |(row, &place): (usize, &usize)| {
                let best = (1 + row % 5 * 20) as f64;
                (0..len).map(move |at| T::nearest_to(if at == place || at == place + 5 { best } else { 0.0 }))
            };
            let x = stream.upload(&Vec::from_iter(places.iter().enumerate().flat_map(row)), [places.len(), len])?;
            let wanted = Vec::from_iter(places.iter().map(|&place| place as u32));
            assert_same_bits(&read(stream, &ops::argmax(stream, &x, 1)?)?, &wanted, &format!("{x:?}"));
            let first_zeros = Vec::from_iter(places.iter().map(|&place| u32::from(place == 0)));
            assert_same_bits(&read(stream, &ops::argmin(stream, &x, 1)?)?, &first_zeros, &format!("{x:?}"));
        }
        Ok(())
    }
    let stream = &target.stream()?;
    for_types!(stream, run(stream), u8, f16, f32, f64);
    Ok(())
}

/// Small enough for racecheck, which takes many minutes over the tests of every type.
fn each_key_width_takes_each_path(target: &Target) -> Outcome {
    let (stream, rng) = (&target.stream()?, &mut Rng::with_seed(36));
    for_types!(stream, check_rows_of(stream, rng, &[100, 1500, 9001]), u8, f16, f32, f64);
    Ok(())
}

pub fn check_rows_of<T: Number>(stream: &Stream, rng: &mut Rng, lens: &[usize]) -> Outcome {
    for &len in lens {
        check_sorts::<T, f32>(stream, rng, &[2, len], Some(1))?;
        let host = keys::<T>(rng, &[2, len]);
        [1, 70].into_iter().try_for_each(|k| check_top_k(stream, &host, &host.upload(stream)?, k))?;
    }
    Ok(())
}

fn a_large_sort_of_pairs_matches(target: &Target) -> Outcome {
    let (stream, rng) = (&target.stream()?, &mut Rng::with_seed(35));
    let len = if stream.engine().info().software { 200_001 } else { 4_500_001 };
    check_sorts::<u32, f32>(stream, rng, &[len], None)?;
    check_sorts::<f32, u32>(stream, rng, &[3, len / 3], Some(1))?;

    // The low digit is spread evenly, and each of the others is the same in every key.
    let small: Vec<u32> = (0..len).map(|_| rng.u32(..256)).collect();
    let got = ops::argsort(stream, &stream.upload(&small, [len])?, 0)?;
    assert_same_bits(&read(stream, &got)?, &ranking(&small, u32::cmp), "small keys");
    Ok(())
}

fn selections_cross_a_binding(target: &Target) -> Outcome {
    let (stream, len) = (&target.stream()?, 34_000_000);
    let mut values = vec![0.0_f32; len];
    (values[len - 1], values[7], values[len - 9], values[len - 5]) = (3.0, 2.0, 2.0, -1.0);
    let x = stream.upload(&values, [len])?;
    assert_eq!(read(stream, &ops::top_k(stream, &x, 4)?.indices)?, [len - 1, 7, len - 9, 0].map(|at| at as u32));
    assert_eq!(read(stream, &ops::argmin(stream, &x, None)?)?, [len as u32 - 5]);
    assert_eq!(read(stream, &ops::argmax(stream, &x.reshape([2, len / 2])?, 1)?)?, [7, len as u32 / 2 - 1]);
    if stream.engine().info().capabilities.max_binding_bytes < 4 * len {
        assert_fails!(ops::sort(stream, &x, None), Unsupported, "one binding");
    }
    Ok(())
}

fn edge_shapes_follow_numpy(target: &Target) -> Outcome {
    let stream = &target.stream()?;
    let (empty, x) = (stream.zeros::<f32>([0, 9000])?, stream.zeros::<f32>([2, 3])?);
    assert_eq!(ops::sort(stream, &empty, -1)?.shape(), [0, 9000]);
    assert_eq!(ops::argsort(stream, &empty, 0)?.shape(), [0, 9000]);
    assert_eq!(ops::argmax(stream, &empty, 1)?.shape(), [0]);
    assert_eq!(ops::top_k(stream, &x, 0)?.values.shape(), [2, 0]);
    assert_fails!(ops::argmax(stream, &empty, 0), InvalidInput, "at least one");
    assert_fails!(ops::top_k(stream, &x, 4), InvalidInput, "top 4");
    assert_fails!(ops::sort(stream, &x, 2), InvalidInput, "axis 2");
    assert_fails!(ops::sort_pairs(stream, &x, &x.t(), 0), InvalidInput);
    assert_fails!(ops::sort(stream, &stream.zeros::<Complex<f32>>([2])?, 0), Unsupported);
    assert_fails!(ops::argmax(stream, &x.broadcast([1 << 31, 2, 3])?, None), Unsupported, "32 bits");
    Ok(())
}
