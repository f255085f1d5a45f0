//! `warpline op`: one operation, from files to a file.

use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::error::ErrorKind;
use clap::{Args, ValueEnum};
use warpline::{DType, Engine, Tensor, ops};

use crate::array::{self, Array};
use crate::{npy, output};

#[derive(Args)]
pub struct Arguments {
    /// The operation, with NumPy's name and defaults
    name: Name,
    /// Its one or two inputs
    #[arg(required = true, value_name = "INPUT.npy")]
    inputs: Vec<PathBuf>,
    /// Where the result goes
    #[arg(short, long, value_name = "OUT.npy")]
    output: PathBuf,
    /// The axis to work along; a negative one counts from the end
    #[arg(long, allow_negative_numbers = true, value_name = "N")]
    axis: Option<isize>,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
enum Name {
    Matmul,
    Sum,
    Mean,
    Min,
    Max,
}

impl Arguments {
    pub fn check_usage(&self) -> Result<(), clap::Error> {
        let name = format!("{:?}", self.name).to_lowercase();
        let inputs = if self.name == Name::Matmul { 2 } else { 1 };
        let problem = if self.inputs.len() != inputs {
            format!("{name} takes {}, not {}", ["one input", "two inputs"][inputs - 1], self.inputs.len())
        } else if self.axis.is_some() && self.name == Name::Matmul {
            format!("{name} takes no --axis")
        } else {
            return Ok(());
        };
        Err(clap::Error::raw(ErrorKind::InvalidValue, problem + "\n"))
    }
}

pub fn run(engine: &Engine, arguments: &Arguments, notes: &mut Vec<String>) -> Result<()> {
    let Arguments { name, inputs, output, axis } = arguments;
    output::check_writable(output)?;
    let arrays = inputs.iter().map(|path| npy::read(path, notes)).collect::<Result<Vec<_>>>()?;

    let mut dtype = arrays.iter().map(|array| array.dtype).fold(arrays[0].dtype, array::promote);
    if *name == Name::Mean && dtype.is_integer() {
        dtype = DType::F64;
    }
    if !engine.info().capabilities.supports(dtype) {
        let narrow = array::narrower(dtype);
        notes.push(format!("this device has no {dtype}, so the work and the result are in {narrow}"));
        dtype = narrow;
    }

    let stream = &engine.stream()?.named("op");
    let upload = |(array, path): (Array, &PathBuf)| {
        array.convert(dtype).with_context(|| path.display().to_string())?.upload(stream)
    };
    let x = arrays.into_iter().zip(inputs).map(upload).collect::<Result<Vec<Tensor>>>()?;
    let result = match name {
        Name::Matmul => ops::matmul(stream, &x[0], &x[1]),
        Name::Sum => ops::sum(stream, &x[0], *axis),
        Name::Mean => ops::mean(stream, &x[0], *axis),
        Name::Min => ops::min(stream, &x[0], *axis),
        Name::Max => ops::max(stream, &x[0], *axis),
    }?;
    npy::write(output, &Array::download(stream, &result)?)
}
