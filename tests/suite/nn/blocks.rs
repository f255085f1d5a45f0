//! Norms, linear layers, pooling and MaxSim.

use fastrand::Rng;
use warpline::nn::{self, Linear, Norm, Packed, Pooling};
use warpline::ops::Activation;
use warpline::{DType, Stream, bf16, f16, tuning};

use super::{assert_close, reals};
use crate::kernels::activation_of;
use crate::support::array::{Array, read};
use crate::support::number::{Number, for_types};
use crate::support::{Outcome, Target, assert_fails, cases, is_sanitized};

cases![
    norms_match_the_host,
    linear_layers_match_the_host,
    quantized_layers_stay_near_the_host,
    each_candidate_gates_after_a_norm,
    each_pooling_matches_the_host,
    max_sim_matches_the_host,
];

fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

fn relative_error(got: &[f64], wanted: &[f64]) -> f64 {
    let errors = Vec::from_iter(got.iter().zip(wanted).map(|(got, wanted)| got - wanted));
    (dot(&errors, &errors) / dot(wanted, wanted)).sqrt()
}

fn norms_match_the_host(target: &Target) -> Outcome {
    fn check<T: Number, O: Number>(stream: &Stream, rng: &mut Rng, lens: &[usize]) -> Outcome {
        for &len in lens {
            let [mut x, weight, bias] = [&[2, len][..], &[len], &[len]].map(|shape| Array::<T>::random(rng, shape));
            // The square of this outlier is past the range of f16.
            x.values[1] = T::nearest_to(3000.0);
            let (on_device, scales, shifts) = (x.upload(stream)?, weight.upload(stream)?, bias.upload(stream)?);
            for (norm, is_layer) in [(Norm::rms(&scales, 0.01), false), (Norm::layer(&scales, &shifts, 0.01), true)] {
                let row = |row: &[f64]| {
                    let centre = f64::from(is_layer) * row.iter().sum::<f64>() / len as f64;
                    let root = (row.iter().map(|x| (x - centre).powi(2)).sum::<f64>() / len as f64 + 0.01).sqrt();
                    let shift = |i: usize| f64::from(is_layer) * bias.values[i].real();
                    Vec::from_iter((0..len).map(|i| (row[i] - centre) / root * weight.values[i].real() + shift(i)))
                };
                let wanted = Vec::from_iter(reals(&x.values).chunks(len).flat_map(row));
                let got = read(stream, &norm.run_as(stream, &on_device, O::DTYPE)?.typed::<O>()?)?;
                assert_close(&got, &wanted, 1.0, &format!("{norm:?}"));
            }
        }
        Ok(())
    }
    let (stream, rng) = (&target.stream()?, &mut Rng::with_seed(187));
    check::<f16, f16>(stream, rng, &[7, 768])?;
    check::<bf16, bf16>(stream, rng, &[7, 768])?;
    check::<f32, f32>(stream, rng, &[7, 9000, (1 << 22) + 4][..if stream.engine().info().software { 2 } else { 3 }])?;
    check::<f32, f16>(stream, rng, &[7, 768])?;
    check::<f32, bf16>(stream, rng, &[9000])?;
    // A row too long for one block is summed by reductions.
    check::<f16, f16>(stream, rng, &[600_000][..usize::from(stream.engine().info().software)])
}

/// `x Wᵀ + bias`.
fn affine<T: Number>(x: &Array<T>, weight: &Array<T>, bias: &Array<T>) -> Vec<f64> {
    let (x, weights, inputs) = (reals(&x.values), reals(&weight.values), weight.shape[1]);
    let outputs = |row| Vec::from_iter(weights.chunks(inputs).zip(&bias.values).map(|(w, b)| dot(row, w) + b.real()));
    x.chunks(inputs).flat_map(outputs).collect()
}

fn linear_layers_match_the_host(target: &Target) -> Outcome {
    fn check<T: Number>(stream: &Stream, rng: &mut Rng) -> Outcome {
        let [x, weight, bias] = [&[3, 7, 40][..], &[48, 40], &[48]].map(|shape| Array::<T>::random(rng, shape));
        let (sums, input) = (affine(&x, &weight, &bias), &x.upload(stream)?);
        let layer = Linear::new(stream, &weight.upload_strided(rng, stream)?, Some(&bias.upload(stream)?))?;
        assert_close(&read(stream, &layer.run(stream, input)?)?, &sums, 2.0, "plain");

        // This residual is past the range of f16, and too coarse in any half to hold the sums.
        let residual = stream.upload(&[1e5_f32], [1])?;
        let got = Vec::from_iter(read(stream, &layer.add_to(stream, input, &residual)?)?.iter().map(|y| y - 1e5));
        assert_close(&got, &sums, 5e3, "added");
        for activation in [Activation::Silu, Activation::GeluTanh] {
            let wanted = Vec::from_iter(sums.iter().map(|&sum| activation_of(activation, sum)));
            assert_close(
                &read(stream, &layer.clone().activation(activation).run(stream, input)?)?,
                &wanted,
                2.0,
                "act",
            );
            let gated = |row: &[f64]| Vec::from_iter((0..24).map(|i| activation_of(activation, row[i]) * row[24 + i]));
            let (wanted, layer) =
                (Vec::from_iter(sums.chunks(48).flat_map(gated)), layer.clone().gated(stream, activation)?);
            assert_close(&read(stream, &layer.run(stream, input)?)?, &wanted, 4.0, "gated");
            let got = read(stream, &layer.add_to(stream, input, &stream.upload(&[2.0_f32], [1])?)?)?;
            assert_close(&got, &Vec::from_iter(wanted.iter().map(|y| y + 2.0)), 8.0, "gated and added");
        }
        Ok(())
    }
    let (stream, rng) = (&target.stream()?, &mut Rng::with_seed(188));
    for_types!(stream, check(stream, rng), f16, f32);

    let (weight, x) = (&stream.zeros::<f16>([3, 8])?, &stream.zeros::<f16>([1, 8])?);
    let layer = Linear::new(stream, weight, None)?;
    assert_fails!(Linear::new(stream, weight, Some(x)), InvalidInput, "bias");
    assert_fails!(layer.run(stream, &stream.zeros::<f32>([1, 8])?), InvalidInput, "f32");
    assert_fails!(layer.run(stream, &weight.t()), InvalidInput, "inner lengths");
    assert_fails!(layer.run_as(stream, x, DType::BF16), Unsupported, "bf16");
    assert_fails!(layer.gated(stream, Activation::Relu), InvalidInput, "3 outputs");
    Ok(())
}

fn quantized_layers_stay_near_the_host(target: &Target) -> Outcome {
    let (stream, rng) = (&target.stream()?, &mut Rng::with_seed(189));
    let [x, weight, bias] = [&[21, 256][..], &[48, 256], &[48]].map(|shape| Array::<f16>::random(rng, shape));
    let wanted = affine(&x, &weight, &bias);
    for (bytes, tolerance) in [(DType::I8, 0.008), (DType::E4M3, 0.05)] {
        let layer =
            Linear::new(stream, &weight.upload(stream)?, Some(&bias.upload(stream)?))?.quantize(stream, bytes)?;
        let error = relative_error(&reals(&read(stream, &layer.run(stream, &x.upload(stream)?)?)?), &wanted);
        assert!((1e-3..tolerance).contains(&error), "{bytes} is off by {error}");
    }
    Ok(())
}

/// No size is a whole number of tiles, and the rows are off-centre.
fn each_candidate_gates_after_a_norm(target: &Target) -> Outcome {
    fn check<T: Number>(stream: &Stream, rng: &mut Rng, bytes: Option<DType>, tolerance: f64) -> Outcome {
        let [m, gates, k] = if stream.engine().info().software {
            [5, 64, 48]
        } else if is_sanitized() {
            [70, 96, 144]
        } else {
            [300, 224, 272]
        };
        let [mut x, scales, shifts, mut weight, bias] =
            [&[m, k][..], &[k], &[k], &[2 * gates, k], &[2 * gates]].map(|shape| Array::<T>::random(rng, shape));
        x.values.iter_mut().for_each(|x| *x = T::nearest_to(5.0 * x.real() + 3.0));
        weight.values.iter_mut().for_each(|x| *x = T::nearest_to(x.real() / 4.0));
        let (input, scales, shifts) = (&x.upload(stream)?, &scales.upload(stream)?, &shifts.upload(stream)?);
        let (layer_norm, rms_norm) = (Norm::layer(scales, shifts, 0.01), Norm::rms(scales, 0.01));
        let forms = [(&layer_norm, Activation::Gelu), (&rms_norm, Activation::Silu), (&rms_norm, Activation::Sigmoid)];
        for (norm, activation) in forms.into_iter().take(if is_sanitized() { 1 } else { 3 }) {
            x.values = read(stream, &norm.run(stream, input)?)?;
            let sums = affine(&x, &weight, &bias);
            let gate =
                |row: &[f64]| Vec::from_iter((0..gates).map(|i| activation_of(activation, row[i]) * row[gates + i]));
            let gated = Vec::from_iter(sums.chunks(2 * gates).flat_map(gate));
            let layer = Linear::new(stream, &weight.upload(stream)?, Some(&bias.upload(stream)?))?;
            let layer =
                bytes.into_iter().try_fold(layer, |it, bytes| it.quantize(stream, bytes))?.normalizing(norm.clone());
            let residual = Array::<T>::random(rng, &[m, 2 * gates]);
            let added = Vec::from_iter(sums.iter().zip(&residual.values).map(|(sum, it)| sum + it.real()));
            let (with_gate, residual) = (layer.clone().gated(stream, activation)?, residual.upload(stream)?);
            for (layer, residual, wanted) in
                [(&with_gate, None, gated), (&layer, None, sums), (&layer, Some(&residual), added)]
            {
                let run = || residual.map_or_else(|| layer.run(stream, input), |it| layer.add_to(stream, input, it));
                let mut served = 0;
                for name in tuning::candidates() {
                    let (got, true) = tuning::force(name, run) else { continue };
                    let got = reals(&read(stream, &got?)?);
                    assert_eq!(got.len(), wanted.len());
                    for (got, wanted) in got.chunks(gates).zip(wanted.chunks(gates)) {
                        let error = relative_error(got, wanted);
                        assert!(
                            error < tolerance,
                            "{name} is off by {error} in {}, {bytes:?}, {activation:?}",
                            T::DTYPE
                        );
                    }
                    served += 1;
                }
                assert!(served > 0);
            }
        }
        Ok(())
    }
    let (stream, rng) = (&target.stream()?, &mut Rng::with_seed(194));
    for (bytes, tolerance) in [(None, 0.002), (Some(DType::I8), 0.04), (Some(DType::E4M3), 0.15)] {
        check::<f16>(stream, rng, bytes, tolerance)?;
        if !stream.engine().info().software {
            check::<bf16>(stream, rng, bytes, tolerance + 0.014)?;
        }
    }
    Ok(())
}

fn each_pooling_matches_the_host(target: &Target) -> Outcome {
    fn check<T: Number>(stream: &Stream, rng: &mut Rng) -> Outcome {
        use Pooling::*;
        let lengths = [3, 0, 1, 50];
        let packed = &Packed::new(stream, &lengths)?;
        for (width, pooling) in
            [(19, First), (19, Max), (136, Mean), (19, MeanSqrtLen), (19, WeightedMean), (8, Last), (19, Sum)]
        {
            let (x, mut wanted, mut start) = (Array::<T>::random(rng, &[54, width]), Vec::new(), 0);
            for len in lengths {
                wanted.extend((0..width).map(|column| {
                    let values = Vec::from_iter((start..start + len).map(|row| x.values[row * width + column].real()));
                    let (sum, count) = (values.iter().sum::<f64>(), len as f64);
                    match pooling {
                        _ if len == 0 => 0.0,
                        First => values[0],
                        Max => values.iter().copied().fold(f64::MIN, f64::max),
                        Mean => sum / count,
                        MeanSqrtLen => sum / count.sqrt(),
                        WeightedMean => {
                            dot(&values, &Vec::from_iter((1..99).map(f64::from))) * 2.0 / count / (count + 1.0)
                        }
                        Last => values[len - 1],
                        _ => sum,
                    }
                }));
                start += len;
            }
            let pooled = nn::pool(stream, packed, &x.upload_strided(rng, stream)?, pooling)?;
            assert_close(&read(stream, &pooled)?, &wanted, 2.0, &format!("{pooling:?}"));
            let unit = |row: &[f64]| Vec::from_iter(row.iter().map(|x| x / dot(row, row).sqrt().max(1e-12)));
            let wanted = Vec::from_iter(wanted.chunks(width).flat_map(unit));
            assert_close(&read(stream, &nn::normalize(stream, &pooled)?)?, &wanted, 2.0, "normalized");
        }
        Ok(())
    }
    let (stream, rng) = (&target.stream()?, &mut Rng::with_seed(190));
    for_types!(stream, check(stream, rng), f16, bf16, f32);
    let nothing = stream.zeros::<f32>([0, 4])?;
    assert_eq!(read(stream, &nn::pool(stream, &Packed::new(stream, &[0])?, &nothing, Pooling::Max)?)?, [0.0; 4]);
    assert_fails!(nn::pool(stream, &Packed::new(stream, &[1])?, &nothing, Pooling::Max), InvalidInput, "1 tokens");
    Ok(())
}

fn max_sim_matches_the_host(target: &Target) -> Outcome {
    let (stream, rng) = (&target.stream()?, &mut Rng::with_seed(191));
    let (query_rows, document_rows) = ([0..5, 5..37], [0..1, 1..1, 1..90]);
    let [queries, documents] = [37, 90].map(|tokens| Array::<f16>::random(rng, &[tokens, 24]));
    let scores = nn::max_sim(
        stream,
        (&Packed::new(stream, &[5, 32])?, &queries.upload(stream)?),
        (&Packed::new(stream, &[1, 0, 89])?, &documents.upload(stream)?),
    )?;
    let row = |vectors: &Array<f16>, token: usize| reals(&vectors.values[token * 24..][..24]);
    let score = |query: std::ops::Range<usize>, document: &std::ops::Range<usize>| -> f64 {
        let best = |token| document.clone().map(|it| dot(&row(&queries, token), &row(&documents, it))).reduce(f64::max);
        query.filter_map(best).sum()
    };
    let wanted = query_rows.iter().flat_map(|query| document_rows.iter().map(|it| score(query.clone(), it)));
    assert_eq!(scores.shape(), [2, 3]);
    assert_close(&read(stream, &scores)?, &Vec::from_iter(wanted), 8.0, "MaxSim");
    Ok(())
}
