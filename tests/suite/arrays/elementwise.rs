//! What maps have beyond plain arithmetic: indices, remainders, bits, rounding, and several results.

use fastrand::Rng;
use warpline::expr::{self, Expr};
use warpline::{Complex, Stream, f16, ops};

use crate::support::array::{Array, assert_same_bits, awkward_shape, positions, read};
use crate::support::number::{Number, for_types};
use crate::support::{Outcome, Target, assert_fails, cases};

cases![
    integers_divide_and_shift_as_in_numpy,
    floats_round_and_leave_exact_remainders,
    an_index_follows_any_layout,
    several_results_come_from_one_kernel,
];

fn integers_divide_and_shift_as_in_numpy(target: &Target) -> Outcome {
    fn run<T: Number + Into<i64>>(stream: &Stream, rng: &mut Rng) -> Outcome {
        let edges = [0.0, 1.0, -1.0, 7.0, 8.0, -7.0, 15.0, 16.0, 31.0, 32.0, 63.0, 64.0, f64::MIN, f64::MAX];
        let values = Vec::from_iter(edges.map(T::nearest_to).into_iter().chain((0..18).map(|_| T::random(rng))));
        let (x, y) = (stream.upload(&values, [32, 1])?, stream.upload(&values, [32])?);
        let got = ops::map_many(stream, (&x, &y), |(x, y)| (x % y, x << y, x >> y, !(x & y) ^ (x | 5)))?;
        let shift = |count: i128| if (0..64).contains(&count) { count } else { 64 };
        let references: [&dyn Fn(i128, i128) -> i128; 4] = [
            &|x, y| if y == 0 { 0 } else { (x % y + y) % y },
            &|x, y| x << shift(y),
            &|x, y| x >> shift(y),
            &|x, y| !(x & y) ^ (x | 5),
        ];
        for (number, (got, reference)) in [got.0, got.1, got.2, got.3].iter().zip(references).enumerate() {
            let pairs =
                values.iter().flat_map(|&x| values.iter().map(move |&y| [x, y].map(|it| i128::from(it.into()))));
            let wrapped =
                |[x, y]: [i128; 2]| bytemuck::pod_read_unaligned(&reference(x, y).to_le_bytes()[..size_of::<T>()]);
            assert_same_bits(&read(stream, got)?, &Vec::from_iter(pairs.map(wrapped)), &format!("operation {number}"));
        }
        Ok(())
    }
    let (stream, rng) = (&target.stream()?, &mut Rng::with_seed(201));
    for_types!(stream, run(stream, rng), u8, i16, i32, u32, i64);
    assert_fails!(ops::map(stream, &stream.zeros::<f32>([1])?, |x| x << 1), Unsupported, "bit operation of f32");
    assert_fails!(ops::map(stream, &stream.zeros::<Complex<f32>>([1])?, |x| x % 2), Unsupported, "remainder");
    Ok(())
}

fn floats_round_and_leave_exact_remainders(target: &Target) -> Outcome {
    let (stream, rng) = (&target.stream()?, &mut Rng::with_seed(202));
    let edges = [0.0, 0.5, 1.5, 2.5, 0.3, 3.0, 8_388_607.5, 1e30, f32::MAX, f32::INFINITY, f32::NAN];
    let random = (0..40).map(|_| (1.0 + rng.f32()) * 2_f32.powi(rng.i32(-40..60)));
    let values = Vec::from_iter(edges.into_iter().chain(random).flat_map(|x| [x, -x]));
    let (x, y) = (stream.upload(&values, [values.len(), 1])?, stream.upload(&values, [values.len()])?);
    let got = ops::map_many(stream, (&x, &y), |(x, y)| (x % y, x.floor(), x.ceil(), x.round()))?;
    let modulo = |x: f32, y: f32| if x % y != 0.0 && (x % y < 0.0) != (y < 0.0) { x % y + y } else { x % y };
    let references: [fn(f32, f32) -> f32; 4] = [modulo, |x, _| x.floor(), |x, _| x.ceil(), |x, _| x.round_ties_even()];
    for (number, (got, reference)) in [got.0, got.1, got.2, got.3].iter().zip(references).enumerate() {
        let pairs = values.iter().flat_map(|&x| values.iter().map(move |&y| (x, y)));
        for (got, (x, y)) in read(stream, got)?.into_iter().zip(pairs) {
            let wanted = reference(x, y);
            assert!(got == wanted || got.is_nan() && wanted.is_nan(), "operation {number} of {x:e}, {y:e} is {got:e}");
        }
    }
    Ok(())
}

fn an_index_follows_any_layout(target: &Target) -> Outcome {
    let (stream, rng) = (&target.stream()?, &mut Rng::with_seed(203));
    let long = [vec![(1 << 18) + 3], vec![2, 3, 2, 3, 2, 4]];
    for shape in Vec::from_iter((0..30).map(|_| awkward_shape(rng, 5, 3000)).chain(long)) {
        let axis = rng.usize(..shape.len());
        let along = positions(&shape, &Vec::from_iter((0..shape.len()).map(|other| usize::from(other == axis))), 0);
        let x = Array::<u32>::random(rng, &shape);
        let terms = x.values.iter().zip(along).zip(0..);
        let wanted = Vec::from_iter(terms.map(|((x, along), flat)| x ^ (flat * 1000 + along as u32)));
        let body = |x: Expr<u32>| x ^ (expr::index(None) * 1000 + expr::index(axis as isize));
        let mut view = x.upload_strided(rng, stream)?;
        assert_same_bits(&read(stream, &ops::map(stream, &view, body)?)?, &wanted, &format!("{shape:?}"));
        ops::map_in_place(stream, &mut view, (), |x, ()| body(x))?;
        assert_same_bits(&read(stream, &view)?, &wanted, &format!("{shape:?} in place"));
    }
    assert_fails!(ops::map(stream, &stream.zeros::<u32>([2])?, |_| expr::index(1)), InvalidInput, "axis 1");
    Ok(())
}

fn several_results_come_from_one_kernel(target: &Target) -> Outcome {
    let (stream, rng) = (&target.stream()?, &mut Rng::with_seed(204));
    for len in [0, 5, 64] {
        let (z, by) = (Array::<Complex<f32>>::random(rng, &[len]), Array::<f32>::random(rng, &[len]));
        let inputs = (&z.upload(stream)?, &by.upload_strided(rng, stream)?);
        let (scaled, half, sign) =
            ops::map_many(stream, inputs, |(z, by)| (z.scale(by), by.cast::<f16>(), by.lt(0).cast::<u8>()))?;
        assert_eq!(read(stream, &scaled)?, Vec::from_iter(z.values.iter().zip(&by.values).map(|(z, by)| z * by)));
        assert_eq!(read(stream, &half)?, Vec::from_iter(by.values.iter().map(|&by| f16::from_f32(by))));
        assert_eq!(read(stream, &sign)?, Vec::from_iter(by.values.iter().map(|&by| u8::from(by < 0.0))));
    }
    let x = &stream.zeros::<u32>([1])?;
    assert_fails!(ops::map_many(stream, (x, x, x, x, x, x), |all| (all.0, all.5)), InvalidInput, "at most 7");
    Ok(())
}
