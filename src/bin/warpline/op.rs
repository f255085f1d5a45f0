//! `warpline op`: one operation, from files to a file.

use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::Args;
use clap::error::ErrorKind;
use warpline::{DType, Engine, Tensor};

use crate::array::{self, Array};
use crate::operations::{Name, Options};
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
    /// How many to keep, for topk and nearest [default: 10, or all if there are fewer]
    #[arg(short, value_name = "K")]
    k: Option<usize>,
    /// The signal's length, for fft, ifft, rfft and irfft; the input is cut or padded to suit
    #[arg(short = 'n', value_name = "N")]
    len: Option<usize>,
    /// Where the positions go, for topk and nearest
    #[arg(long, value_name = "I.npy")]
    indices: Option<PathBuf>,
}

impl Arguments {
    pub fn check_usage(&self) -> Result<(), clap::Error> {
        let (name, inputs) = (format!("{:?}", self.name).to_lowercase(), self.name.inputs());
        let problem = if self.inputs.len() != inputs {
            format!("{name} takes {}, not {}", ["one input", "two inputs"][inputs - 1], self.inputs.len())
        } else if self.axis.is_some() && !self.name.takes_axis() {
            format!("{name} takes no --axis")
        } else if self.len.is_some() && !self.name.takes_len() {
            format!("{name} takes no -n")
        } else if (self.k.is_some() || self.indices.is_some()) && !matches!(self.name, Name::Topk | Name::Nearest) {
            format!("{name} takes no -k or --indices")
        } else if self.indices.as_ref() == Some(&self.output) {
            "--indices and -o name the same file".into()
        } else {
            return Ok(());
        };
        Err(clap::Error::raw(ErrorKind::InvalidValue, problem + "\n"))
    }
}

pub fn run(engine: &Engine, arguments: &Arguments, notes: &mut Vec<String>) -> Result<()> {
    let Arguments { name, inputs, output, axis, k, len, indices } = arguments;
    indices.iter().chain([output]).try_for_each(|path| output::check_writable(path))?;
    let arrays = inputs.iter().map(|path| npy::read(path, notes)).collect::<Result<Vec<_>>>()?;

    let mut dtype = arrays.iter().map(|array| array.dtype).fold(arrays[0].dtype, array::promote);
    if name.needs_floats() && dtype.is_integer() {
        dtype = DType::F64;
    } else if name.is_transform() && dtype == DType::F16 {
        dtype = DType::F32;
    }
    if let Some(reason) = name.cannot_use(dtype, &engine.info().capabilities) {
        dtype = array::narrower(dtype);
        notes.push(format!("{reason}, so the work and the result are in {dtype}"));
    }

    let stream = &engine.stream()?.named("op");
    let upload = |(array, path): (Array, &PathBuf)| {
        array.convert(dtype).with_context(|| path.display().to_string())?.upload(stream)
    };
    let x = arrays.into_iter().zip(inputs).map(upload).collect::<Result<Vec<Tensor>>>()?;
    let (values, positions) = name.run(stream, &x, Options { axis: *axis, k: *k, len: *len })?;

    // NumPy's positions are int64.
    let positions =
        positions.map(|tensor| Array::download(stream, tensor.as_untyped())?.convert(DType::I64)).transpose()?;
    let values = values.map(|tensor| Array::download(stream, &tensor)).transpose()?;
    let results = values.iter().chain(&positions);
    [output].into_iter().chain(indices).zip(results).try_for_each(|(path, array)| npy::write(path, array))
}
