//! What the reference values leave out: other types, refusals, printing, and positions of the best.

use fastrand::Rng;
use warpline::ops::{self, Over, PadMode};
use warpline::{Complex, Stream, bf16, f16, fft};

use crate::support::array::{Array, assert_near, assert_same_bits, read};
use crate::support::number::{Number, for_types};
use crate::support::{Outcome, Target, assert_fails, cases};

cases![
    any_type_is_rearranged,
    sixteen_bit_integers_work_throughout,
    several_axes_round_once,
    lines_give_their_first_best,
    values_print_as_in_numpy,
    mistakes_are_named,
];

fn any_type_is_rearranged(target: &Target) -> Outcome {
    fn run<T: Number>(stream: &Stream, rng: &mut Rng) -> Outcome {
        let x = Array::<T>::random(rng, &[37]);
        let (tensor, mut wanted) = (x.upload_strided(rng, stream)?, x.values.clone());
        let moved = ops::roll(stream, &ops::flip(stream, &tensor, 0)?, 5, 0)?;
        let padded = ops::pad(stream, &ops::pad(stream, &moved, &[[1, 0]], PadMode::Wrap)?, &[[0, 1]], PadMode::Zero)?;
        wanted.reverse();
        wanted.rotate_right(5);
        assert_same_bits(&read(stream, &padded)?, &[&wanted[36..], &wanted, &[T::zeroed()]].concat(), "rearranged");
        Ok(())
    }
    let (stream, rng) = (&target.stream()?, &mut Rng::with_seed(205));
    [run::<u8>, run::<i16>, run::<bf16>, run::<i64>, run::<Complex<f64>>]
        .iter()
        .try_for_each(|run| run(stream, rng))?;
    assert_eq!(read(stream, &ops::arange::<i16>(stream, 30_000, -30_001, -40_000)?)?, [30_000, -10_000]);
    assert_eq!(read(stream, &ops::arange::<u32>(stream, u32::MAX, 4_294_967_293_u32, -1)?)?, [u32::MAX, u32::MAX - 1]);
    Ok(())
}

fn sixteen_bit_integers_work_throughout(target: &Target) -> Outcome {
    let (stream, rng) = (&target.stream()?, &mut Rng::with_seed(206));
    for len in [7, 5000] {
        let Array { mut values, .. } = Array::<i16>::random(rng, &[len]);
        let x = &stream.upload(&values, [len])?;
        let mut running = values.clone();
        (1..len).for_each(|at| running[at] = running[at].wrapping_add(running[at - 1]));
        assert_eq!(read(stream, &ops::cumsum(stream, x, 0)?)?, running);
        assert_eq!(read(stream, &ops::sum(stream, x, 0)?)?, running[len - 1..]);
        assert_eq!(read(stream, &ops::map(stream, x, |x| x.cast::<f32>())?)?[0], f32::from(values[0]));
        let first_least = (0..len).min_by_key(|&at| values[at]).unwrap();
        assert_eq!(read(stream, &ops::argmin(stream, x, 0)?)?, [first_least as u32]);
        values.sort_unstable();
        assert_eq!(read(stream, &ops::sort(stream, x, 0)?)?, values);
        assert_eq!(read(stream, &ops::min(stream, x, 0)?)?, values[..1]);
        assert_eq!(read(stream, &ops::top_k(stream, x, 2)?.values)?, [values[len - 1], values[len - 2]]);
        assert_fails!(ops::matmul(stream, x, x), Unsupported, "cast it to i32");
        assert_fails!(ops::softmax(stream, x, 0), Unsupported, "i16");
    }
    Ok(())
}

/// Each partial sum passes `f16`'s range.
fn several_axes_round_once(target: &Target) -> Outcome {
    let stream = &target.stream()?;
    let signs = stream.upload(&[60_000.0, -59_968.0].map(f16::from_f32), [2, 1, 1])?.broadcast([2, 3, 100])?;
    assert_near(&read(stream, &ops::sum(stream, &signs, Over::axes([0, 2]))?)?, &[3200.0.into(); 3], 0.0, "sum");
    let bytes = ops::full(stream, [20, 2, 30], 200_u8)?;
    let totals = ops::sum_as(stream, &bytes, Over::axes([0, -1]).keep(), warpline::DType::U32)?.typed::<u32>()?;
    assert_eq!((totals.shape(), read(stream, &totals)?), (&[1, 2, 1][..], vec![120_000; 2]));
    Ok(())
}

fn lines_give_their_first_best(target: &Target) -> Outcome {
    fn run<T: Number>(stream: &Stream, rng: &mut Rng) -> Outcome {
        for shape in [[1, 1, 2], [3, 70, 5], [1, 9000, 3], [2, 33, 300], [70, 21, 1], [9, 800, 1], [2, 40_001, 1]] {
            let mut draw = || T::nearest_to(if rng.u16(..3000) == 0 { f64::NAN } else { rng.u8(..100).into() });
            let x = Array { values: (0..shape.iter().product()).map(|_| draw()).collect(), shape: shape.to_vec() };
            for sign in [1.0, -1.0] {
                let find = if sign > 0.0 { ops::argmin } else { ops::argmax };
                let rank = |value: T| if value.real().is_nan() { f64::MIN } else { sign * value.real() + 0.0 };
                let first = |line: Vec<T>| (0..line.len()).min_by(|&a, &b| rank(line[a]).total_cmp(&rank(line[b])));
                let wanted = Vec::from_iter(x.lines(Some(1)).1.into_iter().map(|line| first(line).unwrap() as u32));
                assert_eq!(read(stream, &find(stream, &x.upload(stream)?, 1)?)?, wanted, "{} {shape:?}", T::DTYPE);
            }
        }
        Ok(())
    }
    let (stream, rng) = (&target.stream()?, &mut Rng::with_seed(207));
    for_types!(stream, run(stream, rng), u8, f16, f32, i64);
    Ok(())
}

fn values_print_as_in_numpy(target: &Target) -> Outcome {
    let stream = &target.stream()?;
    let long = ops::arange::<i32>(stream, 0, 2000, 1)?;
    assert_eq!(long.to_string(), "[   0    1    2 ... 1997 1998 1999]");
    let cube = long.slice(0, ..8)?.reshape([2, 2, 2])?.t();
    assert_eq!(cube.to_string(), "[[[0 2]\n  [1 3]]\n\n [[4 6]\n  [5 7]]]");
    let tall = long.reshape([1000, 2])?.to_string();
    assert_eq!(tall.lines().skip(2).take(3).collect::<Vec<_>>(), [" [   4    5]", " ...", " [1994 1995]"]);
    assert_eq!(format!("{:.2}", stream.upload(&[Complex::new(1.0_f64, -0.5)], [])?), "1.00-0.50i");
    assert_eq!(stream.upload(&[f16::NAN, f16::ONE], [2])?.into_untyped().to_string(), "[NaN   1]");
    assert_eq!(stream.zeros::<u8>([3, 0])?.to_string(), "[]");
    Ok(())
}

fn mistakes_are_named(target: &Target) -> Outcome {
    let stream = &target.stream()?;
    let (x, empty) = (&stream.zeros::<f32>([2, 3])?, &stream.zeros::<f32>([0])?);
    assert_fails!(ops::arange::<u8>(stream, 0, 300, 1), InvalidInput, "u8 cannot hold");
    assert_fails!(ops::arange::<i32>(stream, 0, 3, 0.5), InvalidInput, "0.5");
    assert_eq!(stream.download(&ops::arange::<i32>(stream, -1_i64, 2_usize, 1)?).wait()?, [-1, 0, 1]);
    assert_fails!(ops::arange::<i64>(stream, i64::MAX - 2, i64::MAX, 1), InvalidInput, "2^53");
    let padded = fft::Axes::all().lengths([8]);
    assert_fails!(fft::fftshift(stream, &stream.zeros::<f32>([4])?, padded), InvalidInput, "no lengths");
    assert_fails!(ops::arange::<f32>(stream, 0, 1, 0), InvalidInput, "by 0");
    assert_fails!(ops::arange::<f32>(stream, 0, 1e30, 1), InvalidInput, "cannot count");
    assert_fails!(ops::pad(stream, x, &[[1, 1]; 3], PadMode::Zero), InvalidInput, "1 or 2 pairs");
    assert_fails!(ops::pad(stream, x, &[[usize::MAX, 1]], PadMode::Zero), InvalidInput, "too many");
    assert_fails!(ops::pad(stream, x, &[[usize::MAX, 1]], PadMode::Wrap), Unsupported, "32 bits");
    assert_fails!(ops::pad(stream, empty, &[[1, 1]], PadMode::Edge), InvalidInput, "empty axis");
    assert_fails!(ops::stack(stream, &[x, &x.t()], 0), InvalidInput, "cannot concatenate");
    assert_fails!(x.unsqueeze(3), InvalidInput, "axis 3");
    assert_fails!(x.step_by(0, 0), InvalidInput, "flip");
    assert_eq!(x.step_by(1, usize::MAX)?.shape(), [2, 1]);
    assert_fails!(ops::sum(stream, x, Over::axes([1, -1])), InvalidInput, "repeat");
    assert_fails!(ops::var(stream, &stream.zeros::<i32>([2])?, None, 0), Unsupported, "i32");
    assert_fails!(ops::take_along_axis(stream, x, 1, &stream.upload(&[0, 3], [2, 1])?).wait(), InvalidInput, "index 3");
    assert_fails!(ops::take_along_axis(stream, x, 1, &stream.upload(&[0], [1])?).wait(), InvalidInput, "cannot take");
    assert_fails!(ops::take_along_axis(stream, empty, 0, &stream.upload(&[0], [1])?).wait(), InvalidInput, "index 0");
    Ok(())
}
