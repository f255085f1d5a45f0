//! The PTX that maps and transforms write at run time must assemble. The fake driver stands in for a device.

use std::path::Path;
use std::process::Command;

use warpline::expr::Expr;
use warpline::{Complex, Element, Engine, bf16, f16, fft, ops};

use super::fake_driver::Driver;
use crate::support::{Outcome, Target, cases, skip_unless, succeed};

cases![every_step_and_type_assembles, every_kind_of_transform_assembles];

pub fn maps() {
    fn run<T: Element>(engine: &Engine) {
        let (stream, dtype) = (&engine.stream().unwrap(), T::DTYPE);
        let body = |(x, y): (Expr<T>, Expr<T>)| {
            let mut z =
                (x.eq(y) | !x.is_nan() & x.ne(1)).select(-x * y / (x - 2), x.cast::<f16>().cast::<i64>().cast::<T>());
            z = if dtype.is_complex() {
                z.exp()
            } else {
                z.abs().max(y) + x.le(y).cast::<T>() + x.cast::<bf16>().cast::<u8>().cast::<T>()
            };
            if dtype.is_float() { z.ln().sin().cos().tanh().erf().sqrt().powf(y).gelu() } else { z }
        };
        for len in [64, 3] {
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
        let mut ptxas = Command::new(Path::new(&nvcc).with_file_name("ptxas"));
        succeed(ptxas.current_dir(&folder).arg(arch).arg(module.path()))?;
    }
    Ok(())
}
