//! Inputs that are on their way through a model.

use pyo3::prelude::*;
use pyo3::types::PyBytes;
use warpline::Pending;

use crate::errors::exception;
use crate::interrupt;

/// A call's parts, each with the number of its first input. Dropping the call drops what has not reached the device.
#[pyclass]
#[derive(Default)]
pub struct Call(Vec<(usize, Pending<Vec<f32>>)>);

impl Call {
    pub fn push(&mut self, first: usize, values: Pending<Vec<f32>>) {
        self.0.push((first, values));
    }
}

#[pymethods]
impl Call {
    /// The results, as the bytes of `float32` values.
    fn wait<'py>(&mut self, py: Python<'py>) -> PyResult<Bound<'py, PyBytes>> {
        let parts = std::mem::take(&mut self.0);
        let values = interrupt::block_on(py, async {
            let mut values = Vec::new();
            for (first, part) in parts {
                values.push(part.await.map_err(|error| exception(error, first))?);
            }
            PyResult::Ok(values.concat())
        })??;
        Ok(PyBytes::new(py, bytemuck::cast_slice(&values)))
    }
}
