//! Windows, and the short-time transform.

use std::f64::consts::{PI, TAU};

use fastrand::Rng;
use warpline::Stream;
use warpline::fft::{self, Sample, Window};

use super::{C32, C64, Float, assert_matches, for_each_case, forward, map_lines, widen};
use crate::support::array::{Array, assert_same_bits, read};
use crate::support::number::for_types;
use crate::support::{Outcome, Target, assert_fails, cases};

cases![windows_follow_their_formulas, frames_match_the_host, a_nan_stays_in_its_frames];

/// At a `share` of the way along.
fn formula(window: Window, share: f64) -> f64 {
    let cos = |multiple: f64| (TAU * multiple * share).cos();
    // The Bessel function as an integral, for which the midpoint rule converges very fast.
    let i0 = |x: f64| (0..200).map(|i| (x * (PI * (f64::from(i) + 0.5) / 200.0).cos()).exp()).sum::<f64>();
    match window {
        Window::Hann => (PI * share).sin().powi(2),
        Window::Hamming => 0.54 - 0.46 * cos(1.0),
        Window::Blackman => 0.42 - 0.5 * cos(1.0) + 0.08 * cos(2.0),
        Window::Kaiser(beta) => i0(2.0 * beta * (share * (1.0 - share)).sqrt()) / i0(beta),
        _ => {
            0.21557895 - 0.41663158 * cos(1.0) + 0.277263158 * cos(2.0) - 0.083578947 * cos(3.0)
                + 0.006947368 * cos(4.0)
        }
    }
}

fn windows_follow_their_formulas(target: &Target) -> Outcome {
    fn run<T: Float + Sample<Real = T>>(stream: &Stream) -> Outcome {
        for window in [Window::Hann, Window::Hamming, Window::Blackman, Window::FlatTop, Window::Kaiser(8.6)] {
            for (got, period) in [(window.periodic::<T>(stream, 300)?, 300), (window.symmetric::<T>(stream, 301)?, 300)]
            {
                let values = (0..got.len()).map(|i| formula(window, i as f64 / f64::from(period)).into()).collect();
                assert_matches(stream, &got, &Array { values, shape: vec![got.len()] }, &format!("{window:?}"))?;
            }
        }
        Ok(())
    }
    let stream = &target.stream()?;
    for_types!(stream, run(stream), f32, f64);
    assert_eq!(read(stream, &Window::Hann.symmetric::<f32>(stream, 1)?)?, [1.0]);
    assert!(Window::Hann.periodic::<f32>(stream, 0)?.is_empty());
    assert_fails!(Window::Kaiser(f64::NAN).periodic::<f32>(stream, 8), InvalidInput, "beta");
    Ok(())
}

fn frames_match_the_host(target: &Target) -> Outcome {
    fn run<T: Float + Sample<Real = f32, Complex = C32>>(target: &Target) -> Outcome {
        // The long frames take two passes.
        let frames = [(400, 160), (64, 7), (37, 50), (40_000, 600), (37 * 512, 600)];
        for_each_case(target, 57, frames, |stream, rng, (len, hop)| {
            let samples = (len + 1100).max(1500);
            let (x, window) = (Array::<T>::random(rng, &[2, 3, samples]), Array::<f32>::random(rng, &[len]));
            let frame = |samples: &[C64]| {
                samples.iter().zip(&window.values).map(|(x, &w)| x * f64::from(w)).collect::<Vec<_>>()
            };
            let values = widen(&x)
                .values
                .chunks(samples)
                .flat_map(|row| row.windows(len).step_by(hop).flat_map(frame))
                .collect();
            let spectra = forward(&Array { values, shape: vec![2, 3, (samples - len) / hop + 1, len] }, 3);
            let wanted = map_lines(&spectra, 3, if T::DTYPE.is_complex() { len } else { len / 2 + 1 }, |_| {});
            let x = if len >= 400 { x.upload(stream)? } else { x.upload_strided(rng, stream)? };
            assert_matches(stream, &fft::stft(stream, &x, &window.upload(stream)?, hop)?, &wanted, &format!("{len}"))
        })
    }
    run::<f32>(target).and(run::<C32>(target))?;
    let stream = &target.stream()?;
    let (short, long) = (stream.zeros::<f32>([8])?, stream.zeros::<f32>([9])?);
    assert_fails!(fft::stft(stream, &short, &long, 1), InvalidInput);
    assert_fails!(fft::stft(stream, &long, &short, 0), InvalidInput);
    Ok(())
}

fn a_nan_stays_in_its_frames(target: &Target) -> Outcome {
    let (stream, rng) = (&target.stream()?, &mut Rng::with_seed(58));
    for (len, hop) in [(400, 160), (37, 50)] {
        let (mut x, window) = (Array::<f32>::random(rng, &[2, 3, 1500]), Window::Hann.periodic(stream, len)?);
        let clean = read(stream, &fft::stft(stream, &x.upload(stream)?, &window, hop)?)?;
        // Just past the first frame, within a later one, and after the row's last.
        let spoiled = [len, 820, 1499];
        spoiled.into_iter().for_each(|at| x.values[at] = f32::NAN);
        let got = read(stream, &fft::stft(stream, &x.upload(stream)?, &window, hop)?)?;
        let (frames, bins) = ((1500 - len) / hop + 1, len / 2 + 1);
        for (frame, (got, clean)) in got.chunks(bins).zip(clean.chunks(bins)).enumerate() {
            if frame < frames && spoiled.iter().any(|at| (frame * hop..frame * hop + len).contains(at)) {
                assert!(got.iter().all(|z| z.is_nan()), "frame {frame} of {len}");
            } else {
                assert_same_bits(got, clean, &format!("frame {frame} of {len}"));
            }
        }
    }
    Ok(())
}
