//! NumPy's `.npy` files.

use std::io::{self, BufReader, ErrorKind, Read, Write};

use anyhow::{Context, Result, anyhow, bail, ensure};
use npyz::{AutoSerialize, Deserialize, NpyFile, Order, TypeChar, WriterBuilder};
use warpline::{Complex, f16};

use crate::array::{Array, Number, with_type};

const MAGIC: &[u8] = b"\x93NUMPY";
/// The most that version 1 of the format can hold. An array of plain numbers needs under 2,000.
const MAX_HEADER_BYTES: u64 = 65_535;
/// A plain array's header opens two brackets: the dictionary's, and the shape's.
const MAX_BRACKETS: usize = 4;

/// Types that the engine lacks are widened to one that it has, with a note.
pub fn read(input: impl Read, note: &mut dyn FnMut(String)) -> Result<Array> {
    let mut reader = BufReader::with_capacity(1 << 16, input);
    let header = header(&mut reader)?;
    let file =
        NpyFile::new(header.as_slice().chain(reader)).map_err(|error| anyhow!("its header is damaged: {error}"))?;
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
        note(format!("read {stored} as {}", array.dtype));
    }
    Ok(array)
}

/// All the bytes before the data. Their size and nesting are bounded here, because the parser of Python literals
/// takes time exponential in the depth of brackets.
fn header(reader: &mut impl Read) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    reader.take(8).read_to_end(&mut bytes)?;
    ensure!(!bytes.is_empty(), "the file is empty");
    ensure!(!bytes.starts_with(b"PK"), "it is an .npz archive; save one array with numpy.save");
    ensure!(bytes.starts_with(MAGIC), "not an .npy file; save the array with numpy.save");
    let length_bytes = if bytes.get(MAGIC.len()) == Some(&1) { 2 } else { 4 };
    let mut read_on = |bytes: &mut Vec<u8>, len: u64| {
        ensure!(reader.take(len).read_to_end(bytes)? as u64 == len, "the file is cut off in its header");
        Ok(())
    };
    read_on(&mut bytes, length_bytes)?;
    let (start, len) = (bytes.len(), bytes[8..].iter().rev().fold(0, |len, &byte| len << 8 | u64::from(byte)));
    ensure!(len <= MAX_HEADER_BYTES, "its header takes {len} bytes, and the limit is {MAX_HEADER_BYTES}");
    read_on(&mut bytes, len)?;

    let brackets = bytes[start..].iter().filter(|byte| b"([{".contains(byte)).count();
    ensure!(brackets <= MAX_BRACKETS, "its header describes records or nested lists, not plain numbers");
    // The parser multiplies the lengths with no check.
    let text = String::from_utf8_lossy(&bytes[start..]);
    let mut numbers = text.split(|c: char| !c.is_ascii_digit()).filter_map(|digits| digits.parse::<usize>().ok());
    let product = numbers.try_fold(1_usize, |product, number| product.checked_mul(number.max(1)));
    ensure!(product.is_some(), "its shape has too many elements");
    // Python 2 wrote a shape as `(2L, 3L)`.
    for at in start + 1..bytes.len() {
        if bytes[at] == b'L' && bytes[at - 1].is_ascii_digit() {
            bytes[at] = b' ';
        }
    }
    Ok(bytes)
}

fn values<S: Deserialize, T: Number + TryFrom<S>>(file: NpyFile<impl io::Read>) -> Result<Array> {
    let shape = file.shape().iter().map(|&len| usize::try_from(len)).collect::<Result<Vec<_>, _>>()?;
    let count = file.len();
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

pub fn write(file: impl Write, array: &Array) -> io::Result<()> {
    with_type!(array.dtype, T => write_values(file, &array.shape, array.values::<T>()))
}

/// For `i64` values that stand for `uint64`, which the engine lacks.
pub fn write_unsigned(file: impl Write, array: &Array) -> io::Result<()> {
    write_values::<u64>(file, &array.shape, bytemuck::cast_slice(array.values::<i64>()))
}

fn write_values<T: AutoSerialize + Copy>(file: impl Write, shape: &[usize], values: &[T]) -> io::Result<()> {
    let shape: Vec<u64> = shape.iter().map(|&len| len as u64).collect();
    let mut writer = npyz::WriteOptions::<T>::new().default_dtype().shape(&shape).writer(file).begin_nd()?;
    writer.extend(values.iter().copied())?;
    writer.finish()
}
