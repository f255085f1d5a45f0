//! Tables of chunks, as the kernels take them.

use std::ops::Range;

use super::Chunk;
use crate::error::Result;
use crate::runtime::kernels::CopyChunks;
use crate::runtime::layout::Layout;
use crate::{DType, Grid, Stream, Tensor};

/// Its table and its results fit any device's binding.
const MAX_GROUP: usize = 1 << 20;

/// Chunks that one launch takes, and the bytes that they span on each side.
struct Group {
    members: Range<usize>,
    span: Chunk,
}

fn groups(chunks: &[Chunk], max_span: usize) -> Vec<Group> {
    let cover = |a: &Range<usize>, b: &Range<usize>| a.start.min(b.start)..a.end.max(b.end);
    let mut groups: Vec<Group> = Vec::new();
    for (index, chunk) in chunks.iter().enumerate() {
        if let Some(Group { members, span }) = groups.last_mut() {
            let (stored, plain) = (cover(&span.stored, &chunk.stored), cover(&span.plain, &chunk.plain));
            if stored.len().max(plain.len()) <= max_span && members.len() < MAX_GROUP {
                (members.end, *span) = (index + 1, Chunk { stored, plain });
                continue;
            }
        }
        groups.push(Group { members: index..index + 1, span: chunk.clone() });
    }
    groups
}

/// The most bytes that a kernel reaches in one argument.
pub fn max_span(stream: &Stream) -> usize {
    stream.capabilities().max_binding_bytes.min(1 << 31)
}

/// Calls `launch` with views of `input` and `output`, a table within them, and the chunks that it lists.
/// The chunks lie within the bytes of the two tensors.
pub fn for_each_group(
    stream: &Stream,
    input: &Tensor<u8>,
    output: &mut Tensor,
    chunks: &[Chunk],
    mut launch: impl FnMut(&Tensor<u8>, &mut Tensor<u8>, &Tensor<u32>, Range<usize>) -> Result<()>,
) -> Result<()> {
    for Group { members, span } in groups(chunks, max_span(stream)) {
        let entry = |Chunk { stored, plain }: &Chunk| {
            [stored.start - span.stored.start, stored.len(), plain.start - span.plain.start, plain.len()]
        };
        let table: Vec<u32> = chunks[members.clone()].iter().flat_map(entry).map(|word| word as u32).collect();
        let (input, table) = (input.slice(0, span.stored)?, stream.upload(&table, [table.len()])?);
        with_bytes(output, span.plain, |output| launch(&input, output.cast_mut(), &table, members))?;
    }
    Ok(())
}

/// Copies each chunk's `stored` range of `input` to its `plain` range of `output`. The two are as
/// long, and no `plain` ranges overlap.
pub fn copy(stream: &Stream, input: &Tensor<u8>, output: &mut Tensor, chunks: &[Chunk]) -> Result<()> {
    for_each_group(stream, input, output, chunks, |input, output, chunks, members| {
        let kernel = CopyChunks { input, output, chunks, count: members.len() as u32 };
        // SAFETY: each chunk lies within both views, and has its part of the output to itself.
        unsafe { kernel.launch(stream, Grid::blocks(members.len())) }
    })
}

/// The bytes of any view, in row-major order.
pub fn bytes_of<T>(stream: &Stream, tensor: &Tensor<T>) -> Result<Tensor<u8>> {
    let tensor = stream.contiguous(tensor.as_untyped())?;
    Ok(tensor.view_as(DType::U8, byte_layout(&tensor, 0..tensor.bytes())).cast())
}

/// Lends some bytes of a contiguous tensor, for writing.
pub fn with_bytes<R>(tensor: &mut Tensor, bytes: Range<usize>, body: impl FnOnce(&mut Tensor) -> R) -> R {
    tensor.with_view_as(DType::U8, byte_layout(tensor, bytes), body)
}

fn byte_layout(tensor: &Tensor, bytes: Range<usize>) -> Layout {
    let start = tensor.layout().offset * tensor.dtype().size() + bytes.start;
    Layout::new(&[bytes.len()], &[1], if bytes.is_empty() { 0 } else { start })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn groups_cover_their_chunks_within_the_span() {
        let mut rng = fastrand::Rng::with_seed(5);
        let mut range = || {
            let start = rng.usize(..1000);
            start..start + rng.usize(..100)
        };
        let chunks: Vec<Chunk> = (0..500).map(|_| Chunk { stored: range(), plain: range() }).collect();
        let groups = groups(&chunks, 600);
        assert!(groups.iter().flat_map(|group| group.members.clone()).eq(0..chunks.len()));
        for Group { members, span } in groups {
            let holds = |outer: &Range<usize>, inner: &Range<usize>| {
                outer.len() <= 600 && outer.start <= inner.start && inner.end <= outer.end
            };
            assert!(chunks[members].iter().all(|c| holds(&span.stored, &c.stored) && holds(&span.plain, &c.plain)));
        }
    }
}
