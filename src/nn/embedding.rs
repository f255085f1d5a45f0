//! An embedding table: vectors that are looked up by id.

use super::{Weights, check_dtype};
use crate::build::abi::DType;
use crate::error::{Error, Result};
use crate::ops;
use crate::runtime::{Stream, Tensor};

/// An embedding table, with a row for each id. It may be larger than one of the device's buffers. Clones share it.
/// [`Weights`] has an example.
#[derive(Clone, Debug)]
pub struct Embedding {
    /// Runs of rows that each fit a binding. There is at least one.
    pub(crate) parts: Vec<Tensor>,
}

impl Embedding {
    /// Loads the matrix of that name, as `dtype`.
    ///
    /// # Errors
    /// As for [`Weights::tensor`], and [`Error::InvalidInput`] if the tensor is not a matrix, or is empty.
    pub fn load(stream: &Stream, weights: &Weights, name: &str, dtype: DType) -> Result<Self> {
        check_dtype("an embedding", dtype)?;
        let &[rows @ (1..), width @ (1..)] = weights.stored(name)?.shape() else {
            return Err(Error::InvalidInput(format!("{name} is no table of vectors")));
        };
        let device = stream.capabilities();
        // A part may pass through `f32` on its way.
        let most = (device.max_binding_bytes.min(device.max_buffer_bytes) / (width * size_of::<f32>())).max(1);
        let part = |first: usize| weights.rows(stream, name, first..rows.min(first + most), dtype);
        Ok(Self { parts: (0..rows).step_by(most).map(part).collect::<Result<_>>()? })
    }

    /// The row of each id, along a new last axis. An id past the table gives zeros.
    pub fn run(&self, stream: &Stream, ids: &Tensor<u32>) -> Result<Tensor> {
        let (mut found, mut first) = (ops::gather_or_zero(stream, &self.parts[0], 0, ids)?, 0);
        for pair in self.parts.windows(2) {
            first += pair[0].shape()[0] as u32;
            // An id of an earlier part wraps around, and so finds zeros.
            let more = ops::gather_or_zero(stream, &pair[1], 0, &ops::map(stream, ids, |id| id - first)?)?;
            ops::map_in_place(stream, &mut found, &more, |found, more| found + more)?;
        }
        Ok(found)
    }
}
