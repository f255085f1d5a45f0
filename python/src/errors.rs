//! Python's own exceptions, which name the input at fault.

use pyo3::exceptions::{PyMemoryError, PyOSError, PyRuntimeError, PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::PyString;
use warpline::Error;

/// A model numbers the inputs of each call from 0, and that call's first is the user's `first`.
pub fn exception(error: Error, first: usize) -> PyErr {
    let message = error.to_string();
    let message = renumbered(&message, first).unwrap_or(message);
    match error {
        Error::InvalidInput(_) | Error::Unsupported(_) | Error::Corrupt(_) => PyValueError::new_err(message),
        Error::Io(_) => PyOSError::new_err(message),
        Error::OutOfMemory(_) => PyMemoryError::new_err(message),
        _ => PyRuntimeError::new_err(message),
    }
}

fn renumbered(message: &str, first: usize) -> Option<String> {
    let (before, rest) = message.split_once("input ")?;
    let (number, after) = rest.split_at(rest.find(|letter: char| !letter.is_ascii_digit())?);
    Some(format!("{before}input {}{after}", first + number.parse::<usize>().ok()?))
}

pub fn text(object: &Bound<'_, PyAny>, row: usize) -> PyResult<String> {
    let Ok(text) = object.cast::<PyString>() else {
        return Err(PyTypeError::new_err(format!("input {row} has a {}, not a str", object.get_type().name()?)));
    };
    Ok(text.to_str().map_err(|error| PyValueError::new_err(format!("input {row}: {error}")))?.into())
}

pub fn pair(object: &Bound<'_, PyAny>, row: usize) -> PyResult<[String; 2]> {
    match object.extract::<Vec<Bound<'_, PyAny>>>().as_deref() {
        Ok([query, passage]) => Ok([text(query, row)?, text(passage, row)?]),
        _ => Err(PyTypeError::new_err(format!("input {row} is not a pair of a query and a passage"))),
    }
}
