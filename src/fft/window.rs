//! Window functions, which lower spectral leakage.

use super::kernel::{self, tables};
use super::line::MAX_LEN;
use super::sample::Sample;
use crate::build::abi::DType;
use crate::error::{Result, require};
use crate::ops;
use crate::runtime::{Element, Stream, Tensor, Work};

/// The series for Kaiser's window grows with beta, and at this beta the sidelobes are already below `f64`'s precision.
const MAX_BETA: f64 = 100.0;

/// A window function, as SciPy defines it.
///
/// ```
/// # use warpline::*;
/// # let stream = Engine::builder().build()?.stream()?;
/// let weights = stream.download(&fft::Window::Hann.periodic::<f32>(&stream, 4)?).wait()?;
/// assert!(weights.iter().zip([0.0_f32, 0.5, 1.0, 0.5]).all(|(got, wanted)| (got - wanted).abs() < 1e-6));
/// # Ok::<(), warpline::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Window {
    /// A raised cosine, and the usual choice.
    #[doc(alias = "hanning", alias = "hann_window")]
    Hann,
    /// Lower first sidelobes than Hann's, which fall off more slowly.
    Hamming,
    /// Lower sidelobes, and a wider peak.
    Blackman,
    /// A peak so flat that its height gives a tone's amplitude wherever the tone lies.
    FlatTop,
    /// With the parameter beta, from 0 to 100, which trades the peak's width for lower sidelobes.
    Kaiser(f64),
}

impl Window {
    /// The form for spectral analysis, as from `scipy.signal.get_window`.
    #[doc(alias = "get_window")]
    pub fn periodic<T: Element + Sample<Real = T>>(self, stream: &Stream, len: usize) -> Result<Tensor<T>> {
        self.table(stream, T::DTYPE, len, len).map(Tensor::cast)
    }

    /// The form for designing filters, whose two ends are equal, as from `numpy.hanning`.
    pub fn symmetric<T: Element + Sample<Real = T>>(self, stream: &Stream, len: usize) -> Result<Tensor<T>> {
        self.table(stream, T::DTYPE, len, len.saturating_sub(1)).map(Tensor::cast)
    }

    pub(super) fn table(self, stream: &Stream, real: DType, len: usize, period: usize) -> Result<Tensor> {
        stream.engine().check_supports(real)?;
        require!(len <= MAX_LEN, "a window has at most 2^30 points, not {len}");
        let (name, weights, beta): (_, &[f64], _) = match self {
            Self::Hann => ("hann", &[0.5, -0.5], 0.0),
            Self::Hamming => ("hamming", &[0.54, -0.46], 0.0),
            Self::Blackman => ("blackman", &[0.42, -0.5, 0.08], 0.0),
            Self::FlatTop => {
                ("flat_top", &[0.215_578_95, -0.416_631_58, 0.277_263_158, -0.083_578_947, 0.006_947_368], 0.0)
            }
            Self::Kaiser(beta) => ("kaiser", &[], beta),
        };
        require!((0.0..=MAX_BETA).contains(&beta), "Kaiser's beta must be from 0 to {MAX_BETA}, not {beta}");
        if len <= 1 {
            return ops::map(stream, &ops::full(stream, [len], 1.0_f32)?, |one| one.cast_to(real));
        }
        let _operation = stream.operation("window", Work::bytes(len * real.size()));
        kernel::table(stream, (name, [period as u64, beta.to_bits()]), real, len, |place| match weights {
            [] => tables::polynomial_arch(place, &bessel_series(beta), period),
            _ => tables::cosine_sum(place, weights, period),
        })
    }
}

/// The coefficients of `I0(beta sqrt(u)) / I0(beta)` as a power series in `u`.
pub(super) fn bessel_series(beta: f64) -> Vec<f64> {
    let (mut terms, mut term, mut sum) = (Vec::new(), 1.0, 0.0);
    while term > sum * 1e-18 {
        terms.push(term);
        sum += term;
        term *= (beta / 2.0 / terms.len() as f64).powi(2);
    }
    terms.into_iter().map(|term| term / sum).collect()
}
