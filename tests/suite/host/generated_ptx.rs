//! The PTX that is written at run time must assemble. The fake driver stands in for a device.

use std::path::Path;
use std::process::Command;

use warpline::expr::Expr;
use warpline::{Complex, Element, Engine, bf16, f16, fft, ops};

use super::fake_driver::Driver;
use crate::support::{Outcome, Target, cases, skip_unless, succeed};

cases![every_step_and_type_assembles, every_kind_of_transform_assembles, programs_assemble];

pub fn maps() {
    fn run<T: Element>(engine: &Engine) {
        let (stream, dtype) = (&engine.stream().unwrap(), T::DTYPE);
        let body = |(x, y): (Expr<T>, Expr<T>)| {
            let mut z =
                (x.eq(y) | !x.is_nan() & x.ne(1)).select(-x * y / (x - 2), x.cast::<f16>().cast::<i64>().cast::<T>());
            z = if dtype.is_complex() {
                z.exp()
            } else {
                z.abs().max(y) % y + x.le(y).cast::<T>() + x.cast::<bf16>().cast::<i16>().cast::<T>()
            };
            z = if dtype.is_integer() { !(z << x) >> y } else { z };
            z = if dtype.is_float() { z.ln_1p().log10().atan2(y).floor().round().mul_add(x, 1) } else { z };
            if dtype.is_float() { z.ln().sin().cos().tanh().erf().sqrt().powf(y).gelu() } else { z }
        };
        for len in [64, 1] {
            let x = stream.zeros::<T>([len]).unwrap();
            ops::map(stream, (&x, &x), body).unwrap();
        }
        assert_eq!(ops::uniform::<T>(stream, [64], 1).is_err(), dtype.is_complex());
    }
    let types = [run::<u8>, run::<i32>, run::<u32>, run::<i64>, run::<f16>, run::<bf16>, run::<f32>, run::<f64>];
    let engine = Engine::builder().build().unwrap();
    types.iter().chain(&[run::<Complex<f32>>, run::<Complex<f64>>]).for_each(|run| run(&engine));
}

pub fn transforms() {
    let stream = &Engine::builder().build().unwrap().stream().unwrap();
    for len in [1, 30, 37, 4096, 1 << 20] {
        let (single, double) = (stream.zeros::<f32>([2, len]).unwrap(), stream.zeros::<f64>([len, 2]).unwrap());
        fft::irfft(stream, &fft::rfft(stream, &single, 1).unwrap(), fft::Axes::from(1).lengths([len])).unwrap();
        fft::ifft(stream, &double, 0).unwrap();
    }
    let window = fft::Window::Kaiser(5.0).periodic::<f32>(stream, 64).unwrap();
    fft::stft(stream, &stream.zeros::<f32>([2, 300]).unwrap(), &window, 16).unwrap();
}

pub fn programs() {
    use crate::language::random_programs::{define, phases};
    let stream = &Engine::builder().build().unwrap().stream().unwrap();
    for seed in 0..10 {
        define(&phases(&mut fastrand::Rng::with_seed(seed), 2)).unwrap().prepare(stream.engine()).unwrap();
    }
    let (x, keys) = (&stream.zeros::<f16>([1 << 16]).unwrap(), &stream.zeros::<u32>([1 << 16]).unwrap());
    ops::median(stream, x, 0).unwrap();
    ops::histogram(stream, x, 10, 0.0..=1.0).unwrap();
    ops::argmax(stream, &x.reshape([1 << 14, 4]).unwrap(), 0).unwrap();
    ops::argmax(stream, &x.slice(0, ..2026).unwrap(), 0).unwrap();
    ops::sum(stream, &stream.zeros::<f16>([16, 1 << 14]).unwrap(), 0).unwrap();
    ops::scatter_add_or_skip(stream, &mut stream.zeros([9]).unwrap(), 0, keys, x).unwrap();
    let bytes = ops::Quantized::new(stream.zeros::<warpline::e4m3>([2, 8]).unwrap(), stream.zeros([2]).unwrap());
    ops::dequantize(stream, &bytes.unwrap()).unwrap();
    fft::resample_poly(stream, &stream.zeros::<Complex<f64>>([9]).unwrap(), 2, 3).unwrap();
    ops::argsort(stream, &x.reshape([64, 1024]).unwrap(), 1).unwrap();
    ops::softmax(stream, &x.slice(0, ..197).unwrap(), 0).unwrap();
    drop(ops::unique(stream, x));
}

fn programs_assemble(target: &Target) -> Outcome {
    assemble(target, "programs", 25)
}

fn every_step_and_type_assembles(target: &Target) -> Outcome {
    assemble(target, "maps", 28)
}

fn every_kind_of_transform_assembles(target: &Target) -> Outcome {
    assemble(target, "transforms", 20)
}

fn assemble(target: &Target, child: &str, least: usize) -> Outcome {
    let nvcc = std::env::var("NVCC").unwrap_or_default();
    skip_unless(!nvcc.is_empty(), "NVCC is not set")?;
    let (driver, folder) = (Driver::build(&[])?, tempfile::tempdir()?);
    succeed(driver.under(target.child(child), "FAKE_KEEP_PTX=1").current_dir(&folder))?;
    let modules: Vec<_> = std::fs::read_dir(&folder)?.collect::<Result<_, _>>()?;
    assert!(modules.len() >= least);
    for (module, arch) in modules.iter().zip(["-arch=sm_50", "-arch=sm_90"].into_iter().cycle()) {
        // Some operations also launch shipped kernels, which are for the fake device's own tier.
        if !std::fs::read_to_string(module.path())?.contains(".target sm_50") {
            continue;
        }
        let mut ptxas = Command::new(Path::new(&nvcc).with_file_name("ptxas"));
        succeed(ptxas.current_dir(&folder).arg(arch).arg(module.path()))?;
    }
    Ok(())
}
