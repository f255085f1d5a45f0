//! Fused maps.

use fastrand::Rng;
use warpline::expr::{Arguments, Expr, Operand};
use warpline::ops::{self, Map};
use warpline::{AutoRepresentation, Complex, DType, Graph, Stream, bf16, f16};

use crate::support::array::{Array, assert_near, assert_same_bits, awkward_shape, positions, read, row_major_strides};
use crate::support::number::{Number, for_types};
use crate::support::{Outcome, Target, assert_fails, cases};

cases![
    every_type_layout_and_broadcast_matches_the_host,
    six_inputs_of_mixed_types_and_many_axes,
    in_place_writes_through_any_view,
    casts_follow_rust,
    integers_wrap_and_divide_as_numpy_does,
    comparisons_and_extremes_follow_numpy_on_nan,
    complex_functions_match_the_host,
    scalars_and_shapes_are_not_part_of_the_code,
    mistakes_are_typed_errors,
    a_result_cannot_hold_another_type_than_it_names,
    a_map_crosses_a_binding_with_a_ragged_end,
];

fn every_type_layout_and_broadcast_matches_the_host(target: &Target) -> Outcome {
    fn run<T: Number>(stream: &Stream, rng: &mut Rng) -> Outcome {
        for round in 0..40 {
            let mut shape = awkward_shape(rng, 5, 6000);
            if round % 2 == 0 {
                *shape.last_mut().unwrap() = 16 * rng.usize(1..4);
            }
            let narrowed: Vec<usize> = shape.iter().map(|&len| if rng.u8(..3) == 0 { 1 } else { len }).collect();
            let (a, b) = (Array::<T>::random(rng, &shape), Array::<T>::random(rng, &narrowed));
            let (x, y) = (a.upload_strided(rng, stream)?, b.upload_strided(rng, stream)?);
            let got = ops::map(stream, (&y, &x), |(y, x)| x * y + x * 3)?;
            assert_eq!(got.shape(), shape);

            let steps =
                row_major_strides(&narrowed).into_iter().zip(&narrowed).map(|(step, &len)| step * (len.min(2) - 1));
            let others = positions(&shape, &steps.collect::<Vec<_>>(), 0).into_iter().map(|at| b.values[at].wide());
            let wanted: Vec<_> =
                a.values.iter().map(|x| x.wide()).zip(others).map(|(x, y)| x * y + x + x + x).collect();
            let case = format!("{x:?} by {:?}, {y:?} by {:?}", x.strides(), y.strides());
            assert_near(&read(stream, &got)?, &wanted, 8.0, &case);
        }
        Ok(())
    }
    let (stream, rng) = (&target.stream()?, &mut Rng::with_seed(20));
    for_types!(stream, run(stream, rng));
    Ok(())
}

fn six_inputs_of_mixed_types_and_many_axes(target: &Target) -> Outcome {
    let stream = &target.stream()?;
    // Each input counts 0 and 1 along an axis of its own, so the result counts in binary.
    fn bit<T: Number>(stream: &Stream, values: [T; 2], rank: usize) -> Outcome<warpline::Tensor<T>> {
        Ok(stream.upload(&values, [vec![2], vec![1; rank]].concat())?)
    }
    let (a, b, c) = (bit(stream, [0_u8, 1], 0)?, bit(stream, [f16::ZERO, f16::ONE], 1)?, bit(stream, [0_i32, 1], 2)?);
    let (d, e, f) =
        (bit(stream, [bf16::ZERO, bf16::ONE], 3)?, bit(stream, [0_u32, 1], 4)?, bit(stream, [0_f32, 1.0], 5)?);
    let got = ops::map(stream, (&a, &b, &c, &d, &e, &f), |(a, b, c, d, e, f)| {
        [e.cast(), d.cast(), c.cast(), b.cast(), a.cast()]
            .into_iter()
            .fold(f, |sum, bit: Expr<f32>| 2.0 * sum + bit)
            .cast::<u8>()
    })?;
    assert!(read(stream, &got)?.into_iter().eq(0..64));
    assert_eq!(read(stream, &ops::map(stream, (), |()| Expr::constant(7_i32))?)?, [7]);
    assert_eq!(ops::map(stream, (&a, &stream.zeros::<u8>([0, 1])?), |(a, b)| a + b)?.shape(), [0, 2]);
    Ok(())
}

fn in_place_writes_through_any_view(target: &Target) -> Outcome {
    fn run<T: Number>(stream: &Stream, rng: &mut Rng) -> Outcome {
        for _ in 0..15 {
            let shape = awkward_shape(rng, 3, 3000);
            let (a, b) = (Array::<T>::random(rng, &shape), Array::<T>::random(rng, &shape));
            let mut x = a.upload_strided(rng, stream)?;
            ops::map_in_place(stream, &mut x, &b.upload(stream)?, |x, y| x + y)?;
            let wanted: Vec<_> = a.values.iter().zip(&b.values).map(|(a, b)| a.wide() + b.wide()).collect();
            assert_near(&read(stream, &x)?, &wanted, 0.0, &format!("{x:?} by {:?}", x.strides()));
        }
        Ok(())
    }
    let (stream, rng) = (&target.stream()?, &mut Rng::with_seed(21));
    for_types!(stream, run(stream, rng), u8, f16, f32, Complex<f64>);

    let mut odd = stream.upload(&[1_u8, 2, 3, 4, 5, 6, 7, 8], [4, 2])?;
    ops::map_in_place(stream, &mut odd, (), |x, ()| x.gt(4).select(Expr::constant(0), x))?;
    assert_eq!(read(stream, &odd)?, [1, 2, 3, 4, 0, 0, 0, 0]);
    let view = odd.t();
    assert_fails!(ops::map_in_place(stream, &mut odd, (), |x, ()| x), InvalidInput, "shares");
    drop(view);
    assert_fails!(ops::map_in_place(stream, &mut odd, &stream.zeros::<u8>([3, 4, 2])?, |x, y| x + y), InvalidInput);
    Ok(())
}

fn casts_follow_rust(target: &Target) -> Outcome {
    fn check<A: Number, B: Number>(stream: &Stream, values: &[A], cast: fn(A) -> B) -> Outcome {
        if [A::DTYPE, B::DTYPE].iter().all(|&dtype| stream.engine().info().capabilities.supports(dtype)) {
            let got = read(stream, &ops::map(stream, &stream.upload(values, [values.len()])?, |x| x.cast::<B>())?)?;
            for ((got, &value), wanted) in got.iter().zip(values).zip(values.iter().map(|&value| cast(value))) {
                assert!(
                    *got == wanted || (got.real().is_nan() && wanted.real().is_nan()),
                    "{value:?} became {got:?}, not {wanted:?}"
                );
            }
        }
        Ok(())
    }
    macro_rules! each_cast {
        ($stream:expr, $values:expr, $($to:ty),*) => {$( check($stream, $values, |x| x as $to)?; )*};
    }
    let (stream, mut rng) = (&target.stream()?, Rng::with_seed(22));
    let edges = [
        f32::NAN,
        f32::INFINITY,
        0.0,
        0.99,
        255.5,
        256.0,
        65_519.0,
        65_520.0,
        2_147_483_520.0,
        2_147_483_648.0,
        4_294_967_296.0,
        1e19,
        6e-8,
    ];
    let spread = (0..2022).map(|_| rng.f32() * 2_f32.powi(rng.i32(-26..40)));
    let floats: Vec<f32> = spread.chain(edges).flat_map(|x| [x, -x]).collect();
    each_cast!(stream, &floats, u8, i32, u32, i64, f64);
    check(stream, &floats, f16::from_f32)?;
    check(stream, &floats, bf16::from_f32)?;
    let doubles: Vec<f64> = floats.iter().map(|&x| f64::from(x) * 1.000_000_01).collect();
    each_cast!(stream, &doubles, u8, i32, u32, i64, f32);
    check(stream, &(0..=u16::MAX).map(f16::from_bits).collect::<Vec<_>>(), f16::to_f32)?;
    let integers: Vec<i32> = (0..1000).map(|_| rng.i32(..) >> rng.u32(..32)).collect();
    each_cast!(stream, &integers, u8, u32, i64, f32, f64);
    each_cast!(stream, &integers.iter().map(|&x| x as u32).collect::<Vec<_>>(), i32, i64, f32);
    each_cast!(stream, &integers.iter().map(|&x| i64::from(x) << 7).collect::<Vec<_>>(), u8, i32, u32, f64);
    check(stream, &[1.5_f32, -2.0], |x| Complex::new(x, 0.0))
}

fn integers_wrap_and_divide_as_numpy_does(target: &Target) -> Outcome {
    let stream = &target.stream()?;
    let a = stream.upload(&[7, -7, 7, -7, 6, 5, i32::MIN, i32::MIN], [8])?;
    let b = stream.upload(&[2, 2, -2, -2, -3, 0, -1, 1], [8])?;
    assert_eq!(read(stream, &ops::map(stream, (&a, &b), |(a, b)| a / b)?)?, [3, -4, -4, 3, -2, 0, i32::MIN, i32::MIN]);
    assert_eq!(
        read(stream, &ops::map(stream, &b, |b| (1 - b).abs().powi(3).clip(2, 30))?)?,
        [2, 2, 27, 27, 30, 2, 8, 2]
    );
    let bytes = stream.upload(&[200_u8, 100, 0], [3])?;
    assert_eq!(read(stream, &ops::map(stream, &bytes, |x| (x + x) / 2 + (-x).min(1) + x / 0)?)?, [73, 101, 0]);
    Ok(())
}

fn comparisons_and_extremes_follow_numpy_on_nan(target: &Target) -> Outcome {
    let (stream, values) = (&target.stream()?, [f32::NAN, f32::NEG_INFINITY, -1.0, 0.0, 2.0, f32::INFINITY]);
    let (rows, columns) = (stream.upload(&values, [6, 1])?, stream.upload(&values, [6])?);
    let pairs = || values.into_iter().flat_map(|a| values.map(|b| (a, b)));
    let got = ops::map(stream, (&rows, &columns), |(a, b)| {
        let masks = [a.lt(b), a.le(b), a.gt(b), a.ge(b), a.eq(b), a.ne(b), a.ne(a), !a.lt(b) & (b.is_nan() | a.gt(0))];
        masks.into_iter().fold(Expr::constant(0_u8), |bits, mask| bits * 2 + mask.cast())
    })?;
    let bits = |(a, b): (f32, f32)| {
        let masks = [a < b, a <= b, a > b, a >= b, a == b, a != b, a.is_nan(), !a.lt(&b) && (b.is_nan() || a > 0.0)];
        masks.into_iter().fold(0, |bits, mask| bits * 2 + u8::from(mask))
    };
    assert_eq!(read(stream, &got)?, pairs().map(bits).collect::<Vec<_>>());

    let either = |pick: fn(f32, f32) -> f32| {
        pairs().map(|(a, b)| if a.is_nan() || b.is_nan() { f32::NAN } else { pick(a, b) }.wide()).collect::<Vec<_>>()
    };
    assert_near(
        &read(stream, &ops::map(stream, (&rows, &columns), |(a, b)| a.max(b))?)?,
        &either(f32::max),
        0.0,
        "max",
    );
    assert_near(
        &read(stream, &ops::map(stream, (&rows, &columns), |(a, b)| a.min(b))?)?,
        &either(f32::min),
        0.0,
        "min",
    );
    assert!(read(stream, &ops::map(stream, &columns, |x| x.relu())?)?[0].is_nan());
    Ok(())
}

fn complex_functions_match_the_host(target: &Target) -> Outcome {
    let (stream, rng) = (&target.stream()?, &mut Rng::with_seed(23));
    let [a, b] = [0; 2].map(|_| Array::<Complex<f32>>::random(rng, &[1000]));
    let (x, y) = (a.upload(stream)?, b.upload(stream)?);
    let shift = Complex::new(3.0, -1.0);
    let got = ops::map(stream, (&x, &y), |(x, y)| (x.conj() / (y + shift)).exp() * Expr::complex(x.norm(), y.im()))?;
    let wanted = |(x, y): (Complex<f64>, Complex<f64>)| (x.conj() / (y + shift)).exp() * Complex::new(x.norm(), y.im);
    let wanted: Vec<_> = a.values.iter().zip(&b.values).map(|(x, y)| wanted((x.wide(), y.wide()))).collect();
    assert_near(&read(stream, &got)?, &wanted, 20.0, "");

    let edges = [(3e30, 4e30), (0.0, 0.0), (f32::INFINITY, f32::INFINITY)].map(|(re, im)| Complex::new(re, im));
    let edges = stream.upload(&edges, [3])?;
    assert_near(
        &read(stream, &ops::map(stream, &edges, |z| z.norm())?)?,
        &[5e30, 0.0, f64::INFINITY].map(Complex::from),
        1e31,
        "",
    );
    assert_near(&read(stream, &ops::map(stream, &edges, |z| z / (z + 0))?)?[..1], &[1.0.into()], 4.0, "no overflow");
    let (inf, zero) = (f32::INFINITY, Complex::new(0.0, 0.0));
    let large = [(inf, 0.0), (-inf, 2.0), (3.0, -inf), (1000.0, 0.0)].map(|(re, im)| Complex::new(re, im));
    let large = stream.upload(&large, [4])?;
    assert_eq!(read(stream, &ops::map(stream, (&x.slice(0, ..4)?, &large), |(x, z)| x / z)?)?[..3], [zero; 3]);
    assert_eq!(read(stream, &ops::map(stream, &large, |z| z.exp())?)?[3], Complex::new(inf, 0.0));
    Ok(())
}

fn scalars_and_shapes_are_not_part_of_the_code(target: &Target) -> Outcome {
    let (engine, stream) = (target.open()?, &target.stream()?);
    let scaled = |by: f32| Map::prepare(engine, |(x, y): (Expr<f16>, Expr<f32>)| x.cast::<f32>() * by + y);
    let (double, triple) = (scaled(2.0)?, scaled(3.0)?);
    assert_eq!(double.representation()?, triple.representation()?);
    assert_eq!(
        matches!(double.representation()?, AutoRepresentation::Ptx(_)),
        engine.info().capabilities.tier.is_some()
    );

    let (x, y) = (ops::full(stream, [2, 8], f16::ONE)?, stream.upload(&[1.0, 2.0], [2, 1])?);
    assert_eq!(read(stream, &double.run(stream, (&x, &y))?)?, [[3.0; 8], [4.0; 8]].concat());
    let (mut graph, output) = Graph::record(engine, |recording| {
        let result = triple.run(recording.stream(), (&x.slice(1, ..1)?, &y))?;
        recording.output(&result)
    })?;
    graph.replay(stream)?;
    assert_eq!(read(stream, &graph.output(stream, output)?)?, [4.0, 5.0]);
    Ok(())
}

fn mistakes_are_typed_errors(target: &Target) -> Outcome {
    let stream = &target.stream()?;
    let (floats, integers) = (stream.zeros::<f32>([2, 3])?, stream.zeros::<u32>([2])?);
    assert_fails!(ops::map(stream, (&floats, &integers), |(x, _)| x), InvalidInput, "[2, 3]", "broadcast");
    assert_fails!(ops::map(stream, &integers, |x| x.exp()), Unsupported, "exp of u32");
    assert_fails!(ops::map(stream, &integers, |x| x * 0.5), InvalidInput, "0.5");
    assert_fails!(ops::map(stream, &integers, |x| x + -1), InvalidInput, "-1");
    let untyped = (floats.as_untyped(), integers.reshape([2, 1])?.into_untyped());
    assert_fails!(ops::map(stream, (untyped.0, &untyped.1), |(x, y)| x + y), InvalidInput, "cast");
    assert_fails!(ops::map(stream, &floats, |x| (0..5000).fold(x, |sum, _| sum + x)), InvalidInput, "steps");
    let mut escaped = None;
    ops::map(stream, &floats, |x| *escaped.insert(x))?;
    assert_fails!(ops::map(stream, &floats, |x| x + escaped.unwrap()), InvalidInput, "outside");
    Ok(())
}

fn a_result_cannot_hold_another_type_than_it_names(target: &Target) -> Outcome {
    let stream = &target.stream()?;
    let (floats, mut bytes) = (stream.zeros::<f32>([64])?, stream.zeros::<u8>([64])?);
    let forged = |dtype| Operand::<u8>::into_expr(1.0, dtype);
    for dtype in [DType::F64, DType::F32, DType::C32] {
        assert_fails!(ops::map(stream, &floats, |_| forged(dtype)), InvalidInput, "of u8 holds");
        assert_fails!(Map::prepare(stream.engine(), |_: Expr<f32>| forged(dtype) + 1), InvalidInput, "of u8 holds");
        assert_fails!(ops::map_in_place(stream, &mut bytes, (), |_, ()| forged(dtype)), InvalidInput);
    }
    assert_fails!(ops::map(stream, &floats, |_| Operand::<f16>::into_expr(1, DType::BF16)), InvalidInput, "holds bf16");
    assert_eq!(read(stream, &ops::map(stream, &floats, |_| forged(DType::U8))?)?, [1; 64]);

    assert_fails!(ops::map(stream, &floats, |_| <Expr<u8> as Arguments>::load(&[DType::F32])), InvalidInput, "holds");
    for dtypes in [&[][..], &[DType::F32], &[DType::F32, DType::F32]] {
        let second = || <(Expr<f32>, Expr<f32>) as Arguments>::load(dtypes).1;
        assert_fails!(ops::map(stream, &floats, |_| second()), InvalidInput, "inputs");
        assert_fails!(ops::map(stream, (&floats, &bytes), |_| second()), InvalidInput, "inputs");
    }
    Ok(())
}

fn a_map_crosses_a_binding_with_a_ragged_end(target: &Target) -> Outcome {
    let stream = &target.stream()?;
    let host = Array::<u8>::random(&mut Rng::with_seed(24), &[36_000_003]);
    let got = read(stream, &ops::map(stream, &host.upload(stream)?, |x| x.cast::<u32>() * 3)?)?;
    assert_same_bits(&got, &host.values.iter().map(|&x| u32::from(x) * 3).collect::<Vec<_>>(), "");
    Ok(())
}
