//! Measures each function's error against the bound in `docs/operations.md`.

use std::f64::consts::SQRT_2;

use fastrand::Rng;
use warpline::expr::Expr;
use warpline::{Stream, ops};

use crate::support::array::read;
use crate::support::{Outcome, Target, assert_fails, cases, skip_unless};

cases![
    functions_of_f32_keep_their_bounds,
    gelu_of_every_half_is_within_its_rounding,
    powers_and_quotients_keep_their_bounds,
    functions_of_f64_keep_their_bounds
];

const EDGES: [f32; 9] = [0.0, 1.0, 0.5, 2.0, 3.0, 88.7, 1e30, f32::INFINITY, f32::NAN];

/// The error in units of the last place. A result that may flush to zero has none.
fn ulps(got: f32, wanted: f64) -> f64 {
    let is_special = !(wanted as f32).is_finite() || !got.is_finite();
    match () {
        () if is_special => {
            if got == wanted as f32 || (got.is_nan() && wanted.is_nan()) {
                0.0
            } else {
                f64::INFINITY
            }
        }
        () if wanted.abs().max(got.abs().into()) < 1e-36 => 0.0,
        () => (f64::from(got) - wanted).abs() / 2_f64.powf(wanted.abs().log2().floor() - 23.0),
    }
}

/// Both signs of the edges, of moderate numbers, and of numbers of every size.
fn arguments(rng: &mut Rng, count: usize) -> Vec<f32> {
    let mut random = |i| if i % 2 == 0 { rng.f32() * 12.0 } else { (1.0 + rng.f32()) * 2_f32.powi(rng.i32(-100..120)) };
    EDGES.into_iter().chain((0..count).map(&mut random)).flat_map(|x| [x, -x]).collect()
}

type Function<T> = (&'static str, fn(Expr<T>) -> Expr<T>, fn(f64) -> f64, fn(f64) -> f64);

fn functions<T>() -> [Function<T>; 13] {
    [
        ("sqrt", Expr::sqrt, f64::sqrt, |_| 3.0),
        ("exp", Expr::exp, f64::exp, |_| 3.0),
        ("ln", Expr::ln, f64::ln, |_| 4.0),
        ("ln_1p", Expr::ln_1p, f64::ln_1p, |_| 4.0),
        ("log10", Expr::log10, f64::log10, |_| 4.0),
        ("rsqrt", Expr::rsqrt, |x| 1.0 / x.sqrt(), |_| 4.0),
        ("silu", Expr::silu, |x| x / (1.0 + (-x).exp()), |x| if x < -87.0 { f64::INFINITY } else { 6.0 }),
        ("sin", Expr::sin, f64::sin, |_| 4.0),
        ("cos", Expr::cos, f64::cos, |_| 4.0),
        ("tanh", Expr::tanh, f64::tanh, |_| 5.0),
        ("erf", Expr::erf, libm::erf, |_| 4.0),
        ("sigmoid", Expr::sigmoid, |x| 1.0 / (1.0 + (-x).exp()), |_| 5.0),
        ("gelu", Expr::gelu, |x| x * (libm::erfc(-x / SQRT_2) / 2.0), |x| 10.0 + 2.0 * x.min(0.0).powi(2)),
    ]
}

fn functions_of_f32_keep_their_bounds(target: &Target) -> Outcome {
    let (stream, values) = (&target.stream()?, arguments(&mut Rng::with_seed(25), 100_000));
    let x = stream.upload(&values, [values.len()])?;
    for (name, function, reference, bound) in functions() {
        for (got, &x) in read(stream, &ops::map(stream, &x, function)?)?.into_iter().zip(&values) {
            let error = ulps(got, reference(x.into()));
            assert!(
                error <= bound(x.into()),
                "{name}({x:e}) is {got:e}, {error:.1} ulps from {:e}",
                reference(x.into())
            );
        }
    }
    Ok(())
}

fn gelu_of_every_half_is_within_its_rounding(target: &Target) -> Outcome {
    fn run<T: warpline::Element + Into<f64>>(stream: &Stream) -> Outcome {
        let values: Vec<T> = bytemuck::cast_slice(&Vec::from_iter(0..=u16::MAX)).to_vec();
        let unrounded = ops::map(stream, &stream.upload(&values, [values.len()])?, |x| x.gelu().cast::<f32>())?;
        for (got, x) in read(stream, &unrounded)?.into_iter().map(f64::from).zip(values.into_iter().map(Into::into)) {
            let (wanted, share) = (x * (libm::erfc(-x / SQRT_2) / 2.0), if x > -6.0 { 2e-5 } else { 2e-4 });
            let is_near = got == wanted || (got - wanted).abs() <= share * wanted.abs() + 1e-36;
            assert!(is_near || got.is_nan() && wanted.is_nan(), "gelu({x:e}) is {got:e}, not {wanted:e}");
        }
        Ok(())
    }
    run::<warpline::f16>(&target.stream()?).and(run::<warpline::bf16>(&target.stream()?))
}

fn powers_and_quotients_keep_their_bounds(target: &Target) -> Outcome {
    let (stream, rng) = (&target.stream()?, &mut Rng::with_seed(26));
    let (bases, exponents) = (arguments(rng, 300), arguments(rng, 100));
    let (x, y) = (stream.upload(&bases, [bases.len(), 1])?, stream.upload(&exponents, [exponents.len()])?);
    let check = |name: &str, got, reference: fn(f64, f64) -> f64, bound: fn(f64) -> f64| -> Outcome {
        let pairs = bases.iter().flat_map(|&x| exponents.iter().map(move |&y| (f64::from(x), f64::from(y))));
        for (got, (x, y)) in read(stream, &got)?.into_iter().zip(pairs) {
            let error = ulps(got, reference(x, y));
            assert!(
                error <= bound(y).min(1e6),
                "{name}({x:e}, {y:e}) is {got:e}, {error:.1} ulps from {:e}",
                reference(x, y)
            );
        }
        Ok(())
    };
    check("powf", ops::map(stream, (&x, &y), |(x, y)| x.powf(y))?, f64::powf, |y| 4.0 + 2.0 * y.abs())?;
    check("atan2", ops::map(stream, (&x, &y), |(x, y)| x.atan2(y))?, f64::atan2, |_| 4.0)?;
    check("divide", ops::map(stream, (&x, &y), |(x, y)| x / y)?, |x, y| x / y, |_| 2.5)?;
    check("powi", ops::map(stream, (&x, &y), |(x, _)| x.powi(7))?, |x, _| x.powi(7), |_| 7.0)
}

fn functions_of_f64_keep_their_bounds(target: &Target) -> Outcome {
    let stream: &Stream = &target.stream()?;
    let values: Vec<f64> =
        arguments(&mut Rng::with_seed(27), 5000).into_iter().map(|x| f64::from(x) * 1.000_000_01).collect();
    let x = stream.upload(&values, [values.len()])?;
    if stream.engine().info().capabilities.tier.is_none() {
        assert_fails!(ops::map(stream, &x, Expr::exp), Unsupported, "f64");
        return skip_unless(false, "shaders have no f64 maths functions");
    }
    for (name, function, reference, bound) in functions() {
        for (got, &x) in read(stream, &ops::map(stream, &x, function)?)?.into_iter().zip(&values) {
            let wanted = reference(x);
            let is_near = got == wanted || (got - wanted).abs() <= bound(x) * f64::EPSILON * wanted.abs() + 1e-300;
            assert!(is_near || (got.is_nan() && wanted.is_nan()), "{name}({x:e}) is {got:e}, not {wanted:e}");
        }
    }
    Ok(())
}
