//! Fourier transforms of any length, dense and sparse, with NumPy's conventions.
//!
//! ```
//! # use warpline::{Complex, Engine, fft};
//! # let stream = Engine::builder().build()?.stream()?;
//! let x = stream.upload(&[1.0_f32, 0.0, -1.0, 0.0], [4])?;
//! let spectrum = fft::rfft(&stream, &x, -1)?;
//! assert_eq!(stream.download(&spectrum).wait()?, [0.0, 2.0, 0.0].map(Complex::from));
//! assert_eq!(stream.download(&fft::irfft(&stream, &spectrum, -1)?).wait()?, [1.0, 0.0, -1.0, 0.0]);
//! # Ok::<(), warpline::Error>(())
//! ```
//!
//! The first transform of a length writes and compiles its kernels, which blocks. A [`Plan`] does that ahead.

mod axes;
mod convolve;
mod dct;
mod halved;
mod istft;
mod kernel;
mod lengths;
mod line;
mod plan;
mod resample;
mod sample;
mod shift;
mod sparse;
mod stft;
mod welch;
mod window;

pub use axes::{Axes, Norm};
pub use convolve::{ConvolveMethod, Overlap, convolve, convolve_with, correlate};
pub use dct::dct;
pub use istft::{istft, istft_centered};
pub use plan::{Plan, fft, ifft, irfft, rfft};
pub use resample::{resample, resample_poly};
pub use sample::Sample;
pub use shift::{fftshift, ifftshift};
pub use sparse::{Keep, Method, Peaks, Sparse, peaks};
pub use stft::{stft, stft_centered};
pub use welch::welch;
pub use window::Window;
