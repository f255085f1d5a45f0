//! `warpline op`: one operation, from files to a file.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::Args;
use clap::error::ErrorKind;
use warpline::{Capabilities, DType, Engine};

use crate::array::{self, Array};
use crate::files::{Files, Output};
use crate::operations::{Name, Options};
use crate::output::Outputs;
use crate::report::about;
use crate::{input, npy};

#[derive(Args)]
pub struct Arguments {
    /// The operation, with NumPy's name and defaults
    name: Name,
    /// Its one or two inputs; - for standard input
    #[arg(required = true, value_name = "INPUT.npy")]
    inputs: Vec<PathBuf>,
    /// Where the result goes; - for standard output
    #[arg(short, long, value_name = "OUT.npy")]
    output: PathBuf,
    #[command(flatten)]
    options: Options,
    /// Where the positions go, for topk and nearest
    #[arg(long, value_name = "I.npy")]
    indices: Option<PathBuf>,
}

impl Arguments {
    /// The inputs are read whole before anything is written, so a result may replace one.
    pub fn files(&self) -> Files {
        let output = |flag, path: &Path| Output::new(flag, path, Some("npy")).may_be_input();
        let indices = self.indices.iter().map(|path| output("--indices", path));
        Files {
            inputs: self.inputs.clone(),
            outputs: [output("-o", &self.output)].into_iter().chain(indices).collect(),
        }
    }

    pub fn check_usage(&self) -> Result<(), clap::Error> {
        let (name, inputs) = (format!("{:?}", self.name).to_lowercase(), self.name.inputs());
        let problem = if !inputs.contains(&self.inputs.len()) {
            let wanted = ["one input", "one or two inputs", "two inputs"][inputs.start() + inputs.end() - 2];
            format!("{name} takes {wanted}, not {}", self.inputs.len())
        } else if let Some(flag) = self.name.refused(&self.options) {
            format!("{name} takes no {flag}")
        } else if (self.options.k.is_some() || self.indices.is_some())
            && !matches!(self.name, Name::Topk | Name::Nearest)
        {
            format!("{name} takes no -k or --indices")
        } else if self.indices.as_ref() == Some(&self.output) {
            "--indices and -o name the same file".into()
        } else {
            return Ok(());
        };
        Err(clap::Error::raw(ErrorKind::InvalidValue, problem + "\n"))
    }
}

pub fn run(engine: &Engine, arguments: &Arguments, outputs: &mut Outputs, notes: &mut Vec<String>) -> Result<()> {
    let Arguments { name, inputs, output, options, indices } = arguments;
    let device = &engine.info().capabilities;
    let read = |path| about(path, notes, |note| npy::read(input::open(path)?.0, note));
    let arrays = inputs.iter().map(PathBuf::as_path).map(read).collect::<Result<Vec<_>>>()?;
    // The library pads such a search with an index that names no row, which a file would pass off as one.
    if let (Name::Nearest, Some(&[rows, _])) = (name, arrays.last().map(|data| &data.shape[..])) {
        let k = options.k.unwrap_or(0);
        ensure!(k <= rows, "cannot find the nearest {k} of {rows} rows");
    }

    let is_weighted = *name == Name::Bincount && arrays.len() == 2;
    ensure!(!is_weighted || arrays[0].shape == arrays[1].shape, "the weights must have the shape of the first input");
    ensure!(!is_weighted || !arrays[1].dtype.is_complex(), "the weights must be real, not {}", arrays[1].dtype);
    let given = arrays.iter().map(|array| array.dtype).fold(arrays[0].dtype, array::promote);
    let mut dtype = if is_weighted { DType::F64 } else { given };
    if name.needs_floats() && dtype.is_integer() {
        dtype = DType::F64;
    } else if name.is_transform() && dtype == DType::F16 {
        dtype = DType::F32;
    }
    let wide = dtype;
    if let Some(reason) = name.cannot_use(dtype, device) {
        dtype = array::narrower(dtype);
        notes.push(format!("{reason}, so the work is in {dtype}"));
    }
    let totals = (matches!(name, Name::Sum | Name::Cumsum) && dtype.is_integer())
        .then(|| integer_totals(&arrays[0], device, notes));
    let convolves_integers = *name == Name::Convolve && given.is_integer();
    if convolves_integers {
        notes.extend(inexact_sums(&arrays, dtype));
    }
    let was_finite = dtype != wide && arrays.iter().all(|array| count_non_finite(array) == 0);

    let stream = &engine.stream()?.named("op");
    let mut tensors = Vec::new();
    for (array, path) in arrays.into_iter().zip(inputs) {
        // The bins stay integers beside their weights.
        let (dtype, wide) = match array.dtype {
            _ if !is_weighted || !tensors.is_empty() => (dtype, wide),
            DType::I64 => (DType::I32, DType::I64),
            own => (own, own),
        };
        let fit =
            |note: &mut dyn FnMut(String)| if dtype == wide { array.convert(dtype) } else { array.narrow(dtype, note) };
        tensors.push(about(path, notes, fit)?.upload(stream)?);
    }
    let (values, positions) = name.run(stream, &tensors, options, totals.unwrap_or(dtype))?;

    // NumPy's positions and integer totals have 64 bits.
    let positions =
        positions.map(|tensor| Array::download(stream, tensor.as_untyped())?.convert(DType::I64)).transpose()?;
    let mut values = values.map(|tensor| Array::download(stream, &tensor)).transpose()?;
    if totals.is_some() {
        values = values.map(|values| values.convert(DType::I64)).transpose()?;
    }
    if convolves_integers {
        values = values.as_ref().map(whole_sums).transpose()?;
    }
    if let Some(count @ 1..) = values.iter().filter(|_| was_finite).map(count_non_finite).next() {
        notes.push(format!("{count} of the results are infinite or NaN in {dtype}, and may not be in {wide}"));
    }
    let is_unsigned = totals.is_some() && matches!(dtype, DType::U8 | DType::U32);
    for (path, array) in [output].into_iter().chain(indices).zip(values.iter().chain(&positions)) {
        let written = outputs
            .write(path, |file| if is_unsigned { npy::write_unsigned(file, array) } else { npy::write(file, array) });
        written.with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(())
}

/// The widest type in which the device can add the array's integers, with a note if that may be too narrow.
fn integer_totals(array: &Array, device: &Capabilities, notes: &mut Vec<String>) -> DType {
    let (dtype, most) = match array.dtype {
        _ if device.supports(DType::I64) => return DType::I64,
        DType::U8 | DType::U32 => (DType::U32, f64::from(u32::MAX)),
        _ => (DType::I32, f64::from(i32::MAX)),
    };
    if array.scalars().map(|value| value.to_complex().re.abs()).sum::<f64>() > most {
        notes.push(format!("this device has no i64, so any total that does not fit {dtype} has wrapped around"));
    }
    dtype
}

/// A convolution of integers is made in floats, and given as `i64`, like their other sums.
fn whole_sums(sums: &Array) -> Result<Array> {
    let values = Vec::from_iter(sums.scalars().map(|sum| sum.to_complex().re));
    ensure!(values.iter().all(|sum| sum.abs() < i64::MAX as f64), "a sum does not fit i64");
    Ok(Array::new(values.into_iter().map(|sum| sum as i64).collect(), sums.shape.clone(), false))
}

/// A note if a convolution's partial sums may pass the integers that `dtype` holds. Its results need not show that,
/// since large terms can cancel.
fn inexact_sums(operands: &[Array], dtype: DType) -> Option<String> {
    let exact = 2.0_f64.powi(if dtype == DType::F64 { 53 } else { 24 });
    let [(a_top, a_sum), (b_top, b_sum)] = [&operands[0], &operands[1]].map(|array| {
        let sizes = array.scalars().map(|value| value.to_complex().re.abs());
        sizes.fold((0.0, 0.0), |(top, sum), size| (size.max(top), sum + size))
    });
    ((a_top * b_sum).min(b_top * a_sum) > exact)
        .then(|| format!("sums past {exact} are rounded, because the work is in {dtype}"))
}

fn count_non_finite(array: &Array) -> usize {
    array.scalars().filter(|value| !value.to_complex().is_finite()).count()
}
