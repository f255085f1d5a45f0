//! Each operation against NumPy's or SciPy's own values, which `scripts/array_reference.py` wrote, on strided views.

use fastrand::Rng;
use serde_json::Value;
use warpline::fft::{self, Axes, Norm, Overlap};
use warpline::ops::{self, Over, PadMode, Side};
use warpline::{Complex, DType, Result, Stream, Tensor};

use crate::support::array::{Array, read};
use crate::support::{Outcome, Target, cases};

cases![shapes_match, reductions_match, data_operations_match, signals_match];

fn shapes_match(target: &Target) -> Outcome {
    check(target, shape, 80)
}

fn reductions_match(target: &Target) -> Outcome {
    check(target, reduction, 60)
}

fn data_operations_match(target: &Target) -> Outcome {
    check(target, data, 80)
}

fn signals_match(target: &Target) -> Outcome {
    check(target, signal, 50)
}

struct Call<'a> {
    stream: &'a Stream,
    name: &'a str,
    x: Vec<Tensor>,
    options: &'a Value,
}

impl Call<'_> {
    fn axis(&self) -> Option<isize> {
        self.options["axis"].as_i64().map(|axis| axis as isize)
    }

    fn size(&self, key: &str) -> usize {
        self.options[key].as_u64().unwrap_or(0) as usize
    }

    fn text(&self, key: &str) -> &str {
        self.options[key].as_str().unwrap()
    }

    fn list(&self, key: &str) -> Vec<f64> {
        serde_json::from_value(self.options[key].clone()).unwrap()
    }

    fn indices(&self, input: usize) -> Tensor<u32> {
        self.x[input].typed().unwrap()
    }
}

fn untyped<T>(result: Result<Tensor<T>>) -> Result<Tensor> {
    result.map(Tensor::into_untyped)
}

fn shape(call @ &Call { stream, ref x, .. }: &Call<'_>) -> Option<Result<Tensor>> {
    Some(match call.name {
        "arange" => {
            untyped(ops::arange::<f32>(stream, call.list("range")[0], call.list("range")[1], call.list("range")[2]))
        }
        "flip" => ops::flip(stream, &x[0], call.axis()),
        "roll" => ops::roll(stream, &x[0], call.options["shift"].as_i64()? as isize, call.axis()),
        "stack" => ops::stack(stream, &[&x[0], &x[1]], call.axis()?),
        "step_by" => x[0].step_by(-1, call.size("step")),
        "fftshift" => fft::fftshift(stream, &x[0], Axes::all()),
        "ifftshift" => fft::ifftshift(stream, &x[0], Axes::all()),
        "take_along_axis" => ops::take_along_axis(stream, &x[0], call.axis()?, &call.indices(1)).wait(),
        "pad" => {
            let widths: Vec<[usize; 2]> = serde_json::from_value(call.options["widths"].clone()).unwrap();
            let modes = [PadMode::Edge, PadMode::Reflect, PadMode::Symmetric, PadMode::Wrap];
            match modes.into_iter().find(|mode| format!("{mode:?}").to_lowercase() == call.text("mode")) {
                Some(mode) => ops::pad(stream, &x[0], &widths, mode),
                None => untyped(ops::pad_with(stream, &x[0].typed().unwrap(), &widths, 1.5_f32)),
            }
        }
        _ => return None,
    })
}

fn reduction(call @ &Call { stream, ref x, .. }: &Call<'_>) -> Option<Result<Tensor>> {
    let over = || {
        let over = Over::axes(Vec::from_iter(call.list("axes").into_iter().map(|axis| axis as isize)));
        if call.options["keep"] == true { over.keep() } else { over }
    };
    Some(match call.name {
        "sum" => ops::sum(stream, &x[0], over()),
        "mean" => ops::mean(stream, &x[0], over()),
        "max" => ops::max(stream, &x[0], over()),
        "var" => ops::var(stream, &x[0], over(), call.size("ddof")),
        "median" => ops::median(stream, &x[0], call.axis()),
        "quantiles" => ops::quantiles(stream, &x[0], &call.list("q"), call.axis()),
        _ => return None,
    })
}

fn data(call @ &Call { stream, ref x, .. }: &Call<'_>) -> Option<Result<Tensor>> {
    Some(match call.name {
        "masked_select" => ops::masked_select(stream, &x[0], &ops::map(stream, &x[1], |x| x.cast()).unwrap()).wait(),
        "flatnonzero" => untyped(ops::flatnonzero(stream, &x[0]).wait()),
        "nonzero" => untyped(ops::nonzero(stream, &x[0]).wait()),
        "unique" => ops::unique(stream, &x[0]).wait(),
        "searchsorted" => untyped(ops::searchsorted(
            stream,
            &x[0],
            &x[1],
            if call.text("side") == "left" { Side::Left } else { Side::Right },
        )),
        "histogram" => {
            untyped(ops::histogram(stream, &x[0], call.size("bins"), call.list("range")[0]..=call.list("range")[1]))
        }
        "histogram_by_edges" => untyped(ops::histogram_by_edges(stream, &x[0], &x[1])),
        "bincount" => untyped(ops::bincount(stream, &x[0], call.size("min_len")).wait()),
        "segment_sum" => ops::segment_sum(stream, &x[0], &call.indices(1)),
        "scatter_add" => {
            // A transposed target, which is the only handle on its memory.
            let mut sums = stream.copy(&x[0].t()).unwrap().t();
            ops::scatter_add(stream, &mut sums, call.axis()?, &call.indices(1), &x[2]).wait().map(|()| sums)
        }
        _ => return None,
    })
}

fn signal(call @ &Call { stream, ref x, .. }: &Call<'_>) -> Option<Result<Tensor>> {
    let hop = call.size("hop");
    Some(match call.name {
        "correlate" => {
            let modes = [Overlap::Full, Overlap::Same, Overlap::Valid].into_iter();
            fft::correlate(
                stream,
                &x[0],
                &x[1],
                modes.clone().find(|it| format!("{it:?}").to_lowercase() == call.text("mode"))?,
            )
        }
        "dct" => {
            let mut norms = [Norm::Backward, Norm::Ortho, Norm::Forward].into_iter();
            let norm = norms.find(|it| format!("{it:?}").to_lowercase() == call.text("norm"))?;
            fft::dct(stream, &x[0], Axes::from(call.axis()?).norm(norm))
        }
        "resample" => fft::resample(stream, &x[0], call.size("len")),
        "resample_poly" => fft::resample_poly(stream, &x[0], call.size("up"), call.size("down")),
        "stft_centered" => fft::stft_centered(stream, &x[0], &x[1], hop, PadMode::Zero),
        "istft_centered" => fft::istft_centered(stream, &x[0], &x[1], hop, call.size("len")),
        "welch" => fft::welch(stream, &x[0], &x[1], hop, 50.0),
        _ => return None,
    })
}

fn decode(array: &Value) -> Array<Complex<f64>> {
    let numbers =
        Vec::from_iter(array["values"].as_str().unwrap().split_whitespace().map(|word| word.parse::<f64>().unwrap()));
    let values = match array["kind"] == "c" {
        true => numbers.chunks(2).map(|pair| Complex::new(pair[0], pair[1])).collect(),
        false => numbers.into_iter().map(Complex::from).collect(),
    };
    Array { values, shape: serde_json::from_value(array["shape"].clone()).unwrap() }
}

fn upload(stream: &Stream, rng: &mut Rng, array: &Value) -> Outcome<Tensor> {
    let Array { values, shape } = decode(array);
    let each = values.into_iter();
    Ok(match array["kind"].as_str() {
        Some("i") => {
            Array { values: each.map(|z| z.re as u32).collect(), shape }.upload_strided(rng, stream)?.into_untyped()
        }
        Some("f") => {
            Array { values: each.map(|z| z.re as f32).collect(), shape }.upload_strided(rng, stream)?.into_untyped()
        }
        _ => {
            let values = each.map(|z| Complex::new(z.re as f32, z.im as f32)).collect();
            Array { values, shape }.upload_strided(rng, stream)?.into_untyped()
        }
    })
}

/// Runs the cases that `run` knows, of which there must be at least `least`.
fn check(target: &Target, run: fn(&Call<'_>) -> Option<Result<Tensor>>, least: usize) -> Outcome {
    let (stream, rng, mut checked) = (&target.stream()?, &mut Rng::with_seed(200), 0);
    let reference: Value = serde_json::from_str(include_str!("reference.json"))?;
    for case in reference["cases"].as_array().unwrap() {
        let x = case["inputs"]
            .as_array()
            .unwrap()
            .iter()
            .map(|array| upload(stream, rng, array))
            .collect::<Outcome<_>>()?;
        let Some(got) = run(&Call { stream, name: case["name"].as_str().unwrap(), x, options: &case["options"] })
        else {
            continue;
        };
        let (got, wanted) = (got.unwrap_or_else(|error| panic!("{error}: {case}")), decode(&case["wanted"]));
        assert_eq!(got.shape(), wanted.shape, "{case}");
        let values = read(stream, &ops::cast(stream, &got, DType::C32)?.typed::<Complex<f32>>()?)?;
        let size = wanted.values.iter().map(|z| z.norm()).filter(|size| size.is_finite()).fold(0.0, f64::max);
        for (got, wanted) in values.iter().map(|z| Complex::<f64>::new(z.re.into(), z.im.into())).zip(wanted.values) {
            let is_near = got == wanted || (got.is_nan() && wanted.is_nan()) || (got - wanted).norm() <= 2e-6 * size;
            assert!(is_near, "{got} is not {wanted}, among {values:?}: {case}");
        }
        checked += 1;
    }
    assert!(checked >= least, "only {checked} cases");
    Ok(())
}
