//! The data operations at the sizes where each of their methods takes over, against plain loops on the host.

use fastrand::Rng;
use warpline::ops::{self, Side};
use warpline::{Complex, Stream, bf16, f16};

use crate::support::array::{Array, assert_near, assert_same_bits, read};
use crate::support::number::{Number, for_types};
use crate::support::{Outcome, Target, assert_fails, cases, skip_unless};

cases![
    masks_of_any_density_select_any_type,
    few_and_many_distinct_values_are_found,
    bins_of_any_number_are_counted,
    searches_use_the_held_tree_or_none,
    long_rows_select_their_quantiles,
    a_median_across_zero_keeps_its_digits,
    skewed_segments_and_scatters_sum_and_repeat,
    data_operations_cross_a_binding,
    a_graph_holds_those_that_only_enqueue,
    mistakes_are_named,
];

fn masks_of_any_density_select_any_type(target: &Target) -> Outcome {
    fn run<T: Number>(stream: &Stream, rng: &mut Rng) -> Outcome {
        for (len, one_in) in [(31, 1), (32, 2), (2049, 2), (100_001, 500), (100, 1000)] {
            let mask = Vec::from_iter((0..=len).map(|_| if rng.u32(..one_in) == 0 { rng.u8(1..) } else { 0 }));
            let x = Array::<T>::random(rng, &[len + 1]);
            // Neither is aligned.
            let (all, kept) = (x.upload(stream)?.slice(0, 1..)?, stream.upload(&mask, [len + 1])?.slice(0, 1..)?);
            let wanted = Vec::from_iter((1..=len).filter(|&at| mask[at] != 0).map(|at| x.values[at]));
            assert_same_bits(&read(stream, &ops::masked_select(stream, &all, &kept).wait()?)?, &wanted, "kept");
        }
        Ok(())
    }
    let (stream, rng) = (&target.stream()?, &mut Rng::with_seed(210));
    [run::<u8>, run::<f16>, run::<f32>, run::<i64>, run::<Complex<f64>>].iter().try_for_each(|run| run(stream, rng))
}

fn few_and_many_distinct_values_are_found(target: &Target) -> Outcome {
    fn run<T: Number>(stream: &Stream, rng: &mut Rng) -> Outcome {
        for distinct in [1, 700, 70_000] {
            let specials = [0.0, -0.0, f64::NAN, -f64::NAN, f64::INFINITY, -1.0].map(T::nearest_to);
            let pool =
                Vec::from_iter((0..distinct).map(|_| T::random(rng)).chain(specials).take(distinct + distinct / 100));
            let values = Vec::from_iter((0..70_001).map(|_| pool[rng.usize(..pool.len())]));
            let mut wanted =
                Vec::from_iter(values.iter().map(|x| if x.real().is_nan() { f64::NAN } else { x.real() + 0.0 }));
            wanted.sort_by(f64::total_cmp);
            wanted.dedup_by(|a, b| a.to_bits() == b.to_bits());
            let got = read(stream, &ops::unique(stream, &stream.upload(&values, [values.len()])?).wait()?)?;
            let agrees = |(got, wanted): (&T, &f64)| got.real() == *wanted || got.real().is_nan() && wanted.is_nan();
            assert!(got.len() == wanted.len() && got.iter().zip(&wanted).all(agrees), "{distinct} of {}", T::DTYPE);
        }
        Ok(())
    }
    let (stream, rng) = (&target.stream()?, &mut Rng::with_seed(211));
    for_types!(stream, run(stream, rng), u8, i32, bf16, f32, i64);
    Ok(())
}

fn bins_of_any_number_are_counted(target: &Target) -> Outcome {
    fn run<T: Number>(stream: &Stream, rng: &mut Rng, bins: u32) -> Outcome {
        let values = Vec::from_iter((0..300_001).map(|i| if i % 3 == 0 { bins - 1 } else { rng.u32(..bins) }));
        let x = stream.upload(&Vec::from_iter(values.iter().map(|&bin| T::nearest_to(bin.into()))), [values.len()])?;
        let mut wanted = vec![0; bins as usize];
        values.iter().for_each(|&bin| wanted[bin as usize] += 1);
        assert!(read(stream, &ops::bincount(stream, &x, 0).wait()?)? == wanted, "{bins} bins of {}", T::DTYPE);
        Ok(())
    }
    let (stream, rng) = (&target.stream()?, &mut Rng::with_seed(212));
    [1, 40_000, 290_000, 2_000_000].into_iter().try_for_each(|bins| run::<i32>(stream, rng, bins))?;
    for_types!(stream, run(stream, rng, 256), u8, i16, i64);

    // Every edge is among the values, and no edge is a round number.
    let edges = Vec::from_iter((0..1000).map(|edge| (0.1 + f64::from(edge) * (0.7 / 1000.0)) as f32).chain([0.8]));
    let values = Vec::from_iter((0..50_000).map(|_| rng.f32()).chain(edges.iter().flat_map(|x| [*x, x.next_down()])));
    let mut wanted = vec![0; 1000];
    for value in values.iter().filter(|value| (0.1..=0.8).contains(*value)) {
        wanted[(edges.partition_point(|edge| edge <= value) - 1).min(999)] += 1;
    }
    assert!(
        read(stream, &ops::histogram(stream, &stream.upload(&values, [values.len()])?, 1000, 0.1..=0.8)?)? == wanted
    );
    Ok(())
}

fn searches_use_the_held_tree_or_none(target: &Target) -> Outcome {
    fn run<T: Number + PartialOrd>(stream: &Stream, rng: &mut Rng) -> Outcome {
        let to_fill = stream.engine().info().capabilities.multiprocessors << 16;
        for (len, count, side) in
            [(1, 100, Side::Left), (1024, to_fill + 5, Side::Right), (100_001, to_fill, Side::Left)]
        {
            let mut sorted = Array::<T>::random(rng, &[len]).values;
            sorted.sort_by(|a, b| a.partial_cmp(b).unwrap());
            let values =
                Vec::from_iter((0..5000).map(|_| if rng.bool() { T::random(rng) } else { sorted[rng.usize(..len)] }));
            let place =
                |value: &T| sorted.partition_point(|it| it < value || side == Side::Right && it == value) as u32;
            let wanted = Vec::from_iter(values.iter().map(place));
            let many = stream.upload(&Vec::from_iter(values.into_iter().cycle().take(count)), [count])?;
            let got = read(stream, &ops::searchsorted(stream, &stream.upload(&sorted, [len])?, &many, side)?)?;
            assert!(got.iter().eq(wanted.iter().cycle().take(count)), "{len} of {}", T::DTYPE);
        }
        Ok(())
    }
    let (stream, rng) = (&target.stream()?, &mut Rng::with_seed(213));
    for_types!(stream, run(stream, rng), f16, u32, f64);
    Ok(())
}

fn a_median_across_zero_keeps_its_digits(target: &Target) -> Outcome {
    let (stream, above) = (&target.stream()?, 1.0 + f32::EPSILON);
    let medians = ops::median(stream, &stream.upload(&[above, -1.0, f32::MAX, f32::MAX / 2.0], [2, 2])?, 1)?;
    assert_eq!(read(stream, &medians)?, [f32::EPSILON / 2.0, f32::MAX * 0.75]);
    Ok(())
}

fn long_rows_select_their_quantiles(target: &Target) -> Outcome {
    fn run<T: Number<Wide = Complex<f64>>>(stream: &Stream, rng: &mut Rng) -> Outcome {
        let (len, fractions) = (40_002, [0.0, 0.5, 0.777, 1.0]);
        let rows: [&mut dyn FnMut(usize) -> f64; 5] = [
            &mut |_| rng.f64() * 2.0 - 1.0,
            &mut |i| if i % 2 == 0 { -3.0 } else { 5.0 },
            &mut |i| 1000.0 + (i * 7 % 64) as f64 / 1024.0,
            &mut |i| if i == 9 { 6e4 } else { (i % 5) as f64 * 1e-4 },
            &mut |i| if i == 39_999 { f64::NAN } else { 1.0 },
        ];
        let values = rows.into_iter().flat_map(|row| (0..len).map(row).map(T::nearest_to)).collect();
        let x = Array { values, shape: vec![5, len] };
        let quantile = |line: &[T], fraction: f64| {
            let (mut sorted, place) = (Vec::from_iter(line.iter().map(|x| x.real())), fraction * (len - 1) as f64);
            sorted.sort_by(f64::total_cmp);
            let (low, high) = (sorted[place.floor() as usize], sorted[place.ceil() as usize]);
            Complex::from(if sorted.iter().any(|x| x.is_nan()) { f64::NAN } else { low + (high - low) * place.fract() })
        };
        let wanted =
            fractions.map(|fraction| Vec::from_iter(x.values.chunks(len).map(|line| quantile(line, fraction))));
        let got = ops::quantiles(stream, &x.upload_strided(rng, stream)?, &fractions, 1)?;
        assert_near(&read(stream, &got)?, &wanted.concat(), 0.0, "quantiles");
        Ok(())
    }
    let (stream, rng) = (&target.stream()?, &mut Rng::with_seed(214));
    for_types!(stream, run(stream, rng), f16, f32);
    Ok(())
}

fn skewed_segments_and_scatters_sum_and_repeat(target: &Target) -> Outcome {
    fn run<T: Number>(stream: &Stream, rng: &mut Rng, [count, width, places]: [usize; 3]) -> Outcome {
        // Half of the rows go to one place, and some to none.
        let mut place = |i| [places as u32 / 2, rng.u32(..places as u32 + 2)][i % 2];
        let (indices, x) = (Vec::from_iter((0..count).map(&mut place)), Array::<T>::random(rng, &[count, width]));
        let mut wanted = vec![T::Wide::default(); places * width];
        for (at, value) in x.values.iter().enumerate().filter(|(at, _)| (indices[at / width] as usize) < places) {
            let sum = &mut wanted[indices[at / width] as usize * width + at % width];
            *sum = *sum + value.wide();
        }
        let (keys, values) = (stream.upload(&indices, [count])?, x.upload(stream)?);
        let scatter = || -> Outcome<Vec<T>> {
            let mut sums = stream.zeros::<T>([places, width])?;
            ops::scatter_add_or_skip(stream, &mut sums, 0, &keys, &values)?;
            read(stream, &sums)
        };
        let (got, slack) = (scatter()?, 8.0 * (count as f64).sqrt());
        assert_near(&got, &wanted, slack, "scattered");
        assert_same_bits(&scatter()?, &got, "again");

        let order = ops::argsort(stream, &keys, 0)?;
        let all = ops::arange::<u32>(stream, 0, places as u32 + 1, 1)?;
        let offsets = ops::searchsorted(stream, &ops::sort(stream, &keys, 0)?, &all, Side::Left)?;
        let sums = ops::segment_sum(stream, &ops::gather_or_zero(stream, &values, 0, &order)?, &offsets)?;
        assert_near(&read(stream, &sums)?, &wanted, slack, "by segment");
        Ok(())
    }
    let (stream, rng) = (&target.stream()?, &mut Rng::with_seed(215));
    [[100_001, 1, 256], [5000, 1, 70_000]].into_iter().try_for_each(|shape| run::<f32>(stream, rng, shape))?;
    for_types!(stream, run(stream, rng, [3000, 5, 40]), f16, i16, Complex<f32>);

    let (x, odd) = (stream.upload(&[1, 2, 4], [3])?, stream.upload(&[2, 1, u32::MAX, 0], [4])?);
    assert_eq!(read(stream, &ops::segment_sum(stream, &x, &odd)?)?, [0, 6, 0]);
    Ok(())
}

/// The input is `i % 1000`, so that the answers are known without a pass on the host.
fn data_operations_cross_a_binding(target: &Target) -> Outcome {
    let stream = &target.stream()?;
    let most = (stream.engine().info().capabilities.max_binding_bytes / 4).min(1 << 28);
    skip_unless(
        stream.engine().info().capabilities.memory_bytes.is_none_or(|bytes| bytes > 32 * most),
        "it needs more memory",
    )?;
    let (rounds, len) = (most as u32 / 1000 + 7, (most as u32 / 1000 + 7) * 1000);
    let x = ops::map(stream, &ops::arange::<u32>(stream, 0, len, 1)?, |i| i % 1000)?;
    assert!(read(stream, &ops::bincount(stream, &x, 0).wait()?)? == [rounds; 1000]);
    assert!(read(stream, &ops::unique(stream, &x).wait()?)?.into_iter().eq(0..1000));
    let sevens = ops::flatnonzero(stream, &ops::map(stream, &x, |x| x.eq(7).cast::<u8>())?).wait()?;
    assert!(read(stream, &sevens)?.into_iter().eq((7..len).step_by(1000)));
    let places = ops::searchsorted(stream, &stream.upload(&[990], [1])?, &x, Side::Right)?;
    let sums = ops::segment_sum(stream, &places, &stream.upload(&[5, len - 1001, len - 1], [3])?)?;
    assert_eq!(read(stream, &sums)?, [10 * rounds - 11, 10]);
    drop(places);
    assert_eq!(read(stream, &ops::median(stream, &ops::map(stream, &x, |x| x.cast::<f32>())?, 0)?)?, [499.5]);
    Ok(())
}

fn a_graph_holds_those_that_only_enqueue(target: &Target) -> Outcome {
    let (engine, stream) = (target.open()?, &target.stream()?);
    let edges = stream.upload(&[0.0_f32, 2.0, 4.0], [3])?;
    let (mut graph, (input, output)) = warpline::Graph::record(engine, |recording| {
        let ((input, x), on) = (recording.input::<f32>([4])?, &recording.stream().clone());
        let mut sums = on.zeros::<f32>([4])?;
        ops::scatter_add_or_skip(on, &mut sums, 0, &ops::searchsorted(on, &edges, &x, Side::Right)?, &x)?;
        assert_fails!(ops::unique(on, &x).wait(), InvalidInput, "graph");
        Ok((input, recording.output(&ops::concatenate(on, &[&sums, &ops::median(on, &x, None)?.unsqueeze(0)?], 0)?)?))
    })?;
    graph.write(stream, input, &[1.0, 3.0, 0.5, 9.0])?;
    graph.replay(stream)?;
    assert_eq!(read(stream, &graph.output(stream, output)?)?, [0.0, 1.5, 3.0, 9.0, 2.0]);
    Ok(())
}

fn mistakes_are_named(target: &Target) -> Outcome {
    let stream = &target.stream()?;
    let (x, mut sums) = (&stream.upload(&[1.0_f32, 2.0, 3.0], [3])?, stream.zeros::<f32>([2])?);
    for indices in [[0, 2, 1], [0, 256, 1]] {
        let added = ops::scatter_add(stream, &mut sums, 0, &stream.upload(&indices, [3])?, x);
        assert_fails!(added.wait(), InvalidInput, "out of range");
        assert_eq!(read(stream, &sums)?, [0.0; 2]);
    }
    assert_fails!(ops::bincount(stream, &stream.upload(&[1, -1], [2])?, 0).wait(), InvalidInput, "negative");
    assert_fails!(ops::bincount(stream, &stream.upload(&[1_i16, -1], [2])?, 0).wait(), InvalidInput, "negative");
    if stream.engine().info().capabilities.supports(warpline::DType::I64) {
        assert_fails!(ops::bincount(stream, &stream.upload(&[1_i64 << 32], [1])?, 0).wait(), InvalidInput, "2^31");
    }
    assert_fails!(ops::bincount(stream, x, 0).wait(), Unsupported, "histogram");
    assert_fails!(ops::histogram(stream, x, 0, 0.0..=1.0), InvalidInput, "not 0");
    assert_fails!(ops::histogram(stream, x, 2, 0.0..=f64::NAN), InvalidInput, "finite range");
    assert_fails!(ops::masked_select(stream, x, &stream.zeros([2])?).wait(), InvalidInput, "cannot be a mask");
    assert_fails!(ops::quantiles(stream, x, &[50.0], 0), InvalidInput, "from 0 to 1");
    assert_fails!(ops::median(stream, &stream.zeros::<i32>([1])?, 0), Unsupported, "i32");
    assert_fails!(ops::unique(stream, &stream.zeros::<Complex<f32>>([1])?).wait(), Unsupported, "c32");
    assert_fails!(ops::segment_sum(stream, x, &stream.zeros([0])?), InvalidInput, "offsets");
    let vast = stream.zeros::<u8>([1])?.broadcast([1 << 40])?;
    assert_fails!(ops::flatnonzero(stream, &vast).wait(), Unsupported, "32 bits");
    assert_fails!(ops::bincount(stream, &vast, 0).wait(), Unsupported, "32 bits");
    Ok(())
}
