//! Copies between strided views, and fills.

use super::kernels::{Fill, StridedCopy};
use super::layout::{Layout, collapse, span};
use super::stream::Stream;
use super::tensor::Tensor;
use super::{Work, split};
use crate::backend::Grid;
use crate::error::Result;

/// The axes that one launch of `strided_copy` walks.
const MAX_RANK: usize = 6;
const COPY_ELEMENTS_PER_BLOCK: usize = 256 * 8;
const FILL_WORDS_PER_BLOCK: usize = 256 * 4;

impl Stream {
    /// A new contiguous tensor with the elements of any view.
    pub fn copy<T>(&self, source: &Tensor<T>) -> Result<Tensor<T>> {
        self.check_usable(&source.core)?;
        let _operation = self.operation("copy", Work::bytes(2 * source.bytes()));
        let mut target = self.output(source.dtype(), source.shape())?;
        self.copy_into(source.as_untyped(), &mut target)?;
        Ok(target.cast())
    }

    /// The tensor itself if it is contiguous, else a copy.
    pub(crate) fn contiguous(&self, tensor: &Tensor) -> Result<Tensor> {
        self.check_usable(&tensor.core)?;
        if tensor.is_contiguous() { Ok(tensor.clone()) } else { self.copy(tensor) }
    }

    /// Copies between views of one shape and type.
    pub(crate) fn copy_into(&self, source: &Tensor, target: &mut Tensor) -> Result<()> {
        if source.is_empty() {
            return Ok(());
        }
        let width = source.dtype().size();
        let [from, to] = collapse([source.layout(), target.layout()]);
        let limit = self.capabilities().max_binding_bytes;
        let spans = |extents: &[usize]| {
            // Too many axes count as too many bytes, so that the shortest are cut down to one.
            let mut lens: Vec<usize> = if extents.len() > MAX_RANK { extents.to_vec() } else { Vec::new() };
            lens.sort_unstable_by(|a, b| b.cmp(a));
            let beyond: usize = lens.iter().skip(MAX_RANK).map(|len| len - 1).sum();
            [
                span(extents, &from.strides) * width,
                span(extents, &to.strides) * width,
                if beyond > 0 { limit + beyond } else { 0 },
            ]
        };
        split::to_fit(&from.shape, limit, spans).iter().try_for_each(|piece| {
            let [from, to] = collapse([&from.window(piece), &to.window(piece)]);
            let padded =
                |values: &[usize]| std::array::from_fn(|axis| values.iter().rev().nth(axis).copied().unwrap_or(1));
            let (shape, source_strides, destination_strides) =
                (&padded(&from.shape), &padded(&from.strides), &padded(&to.strides));
            let (rank, count) = (from.rank().max(1), from.len());
            let source = &source.view(from);
            target.with_layout(to, |target| {
                let kernel = StridedCopy {
                    source,
                    destination: target,
                    count,
                    rank,
                    shape,
                    source_strides,
                    destination_strides,
                    width,
                };
                // SAFETY: the kernel touches the `count` elements that each view's strides name.
                unsafe { kernel.launch(self, Grid::blocks(count.div_ceil(COPY_ELEMENTS_PER_BLOCK))) }
            })
        })
    }

    /// Sets every word of a new tensor.
    pub(super) fn fill_words(&self, tensor: &mut Tensor, value: u32) -> Result<()> {
        let width = tensor.dtype().size();
        // The pool pads each allocation to 16 bytes.
        let (bytes, most) = (tensor.bytes().next_multiple_of(16), self.capabilities().max_binding_bytes / 16 * 16);
        (0..bytes).step_by(most).try_for_each(|start| {
            let len = most.min(bytes - start);
            tensor.with_layout(Layout::new(&[len / width], &[1], start / width), |target| {
                let kernel = Fill { destination: target, words: len / 4, width, value };
                // SAFETY: the view starts on 16 bytes, and holds `words` words.
                unsafe { kernel.launch(self, Grid::blocks((len / 4).div_ceil(FILL_WORDS_PER_BLOCK))) }
            })
        })
    }
}
