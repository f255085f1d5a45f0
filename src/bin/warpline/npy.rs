//! NumPy's `.npy` files.

use std::fs::File;
use std::io::{self, BufRead, BufReader, ErrorKind};
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use npyz::{Deserialize, NpyFile, Order, TypeChar, WriterBuilder};
use warpline::{Complex, f16};

use crate::array::{Array, Number, with_type};
use crate::output;

/// Types that the engine lacks are widened to one that it has, with a note.
pub fn read(path: &Path, notes: &mut Vec<String>) -> Result<Array> {
    let mut attempt = || {
        let mut reader = BufReader::with_capacity(1 << 16, File::open(path)?);
        ensure!(!reader.fill_buf()?.starts_with(b"PK"), "it is an .npz archive; save one array with numpy.save");
        let file = NpyFile::new(reader).map_err(|error| match error.kind() {
            ErrorKind::UnexpectedEof => anyhow!("the file is cut off in its header"),
            _ => anyhow!("not an .npy file: {error}"),
        })?;
        let npyz::DType::Plain(stored) = file.dtype() else { bail!("it holds records, not plain numbers") };
        let array = match (stored.type_char(), stored.size_field()) {
            (TypeChar::Bool, _) => values::<bool, i32>(file),
            (TypeChar::Int, 1) => values::<i8, i32>(file),
            (TypeChar::Int, 2) => values::<i16, i32>(file),
            (TypeChar::Int, 4) => values::<i32, i32>(file),
            (TypeChar::Int, 8) => values::<i64, i64>(file),
            (TypeChar::Uint, 1) => values::<u8, u8>(file),
            (TypeChar::Uint, 2) => values::<u16, u32>(file),
            (TypeChar::Uint, 4) => values::<u32, u32>(file),
            (TypeChar::Uint, 8) => values::<u64, i64>(file),
            (TypeChar::Float, 2) => values::<f16, f16>(file),
            (TypeChar::Float, 4) => values::<f32, f32>(file),
            (TypeChar::Float, 8) => values::<f64, f64>(file),
            (TypeChar::Complex, 8) => values::<Complex<f32>, Complex<f32>>(file),
            (TypeChar::Complex, 16) => values::<Complex<f64>, Complex<f64>>(file),
            _ => bail!("its element type {stored} is not supported; save it as float32, float64 or an integer type"),
        }?;
        if stored.size_field() != array.dtype.size() as u64
            || (stored.type_char(), stored.size_field()) == (TypeChar::Uint, 8)
        {
            notes.push(format!("{}: read {stored} as {}", path.display(), array.dtype));
        }
        Ok(array)
    };
    attempt().with_context(|| path.display().to_string())
}

fn values<S: Deserialize, T: Number + TryFrom<S>>(file: NpyFile<impl io::Read>) -> Result<Array> {
    let shape = file.shape().iter().map(|&len| usize::try_from(len)).collect::<Result<Vec<_>, _>>()?;
    let count = shape.iter().try_fold(1_usize, |count, &len| count.checked_mul(len));
    let count = count.with_context(|| format!("shape {shape:?} has too many elements"))?;
    let fortran = file.order() == Order::Fortran;
    // It grows with what is really there, whatever the header claims.
    let mut values = Vec::new();
    for stored in file.data::<S>()? {
        let stored = stored.map_err(|error| match error.kind() {
            ErrorKind::UnexpectedEof => anyhow!("the file is cut off after {} of its {count} elements", values.len()),
            _ => error.into(),
        })?;
        values.push(T::try_from(stored).ok().with_context(|| format!("a value does not fit {}", T::DTYPE))?);
    }
    Ok(Array::new(values, shape, fortran))
}

pub fn write(path: &Path, array: &Array) -> Result<()> {
    let shape: Vec<u64> = array.shape.iter().map(|&len| len as u64).collect();
    output::write(path, |file| {
        with_type!(array.dtype, T => {
            let mut writer = npyz::WriteOptions::<T>::new().default_dtype().shape(&shape).writer(file).begin_nd()?;
            writer.extend(array.values::<T>().iter().copied())?;
            writer.finish()
        })
    })
}
