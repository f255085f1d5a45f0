//! The register-tiled product, which serves every type on every device.

use super::{Plan, Sizes};
use crate::backend::{Capabilities, Grid};
use crate::build::abi::DType;
use crate::error::Result;
use crate::ops::{accumulator, map_in_place};
use crate::runtime::kernels::MatmulTiled;
use crate::runtime::layout::{Layout, span};
use crate::runtime::split::{self, Piece};
use crate::runtime::{Stream, Tensor};

/// The side of the tile that suits anything.
const USUAL_TILE: usize = 64;
/// The fewest threads in a block.
const MIN_THREADS: usize = 64;

/// The side of each thread's square of results.
fn side(tile: usize) -> usize {
    if tile > USUAL_TILE { 8 } else { 4 }
}

/// An upper bound on the shader's loop iterations for each element of k, exits included.
fn iterations_per_k(tile: usize) -> usize {
    (side(tile) + 2).pow(2)
}

pub fn suits(device: &Capabilities, dtype: DType, tile: usize, Sizes { m, n, k, .. }: Sizes) -> bool {
    let has_room = device.shared_bytes >= 2 * 8 * (tile + 4) * accumulator(dtype).size();
    match tile {
        ..USUAL_TILE => m.min(n) <= USUAL_TILE,
        USUAL_TILE => true,
        _ => has_room && k <= max_k(device, dtype, tile),
    }
}

/// Ranges of batch, m, n and k, one for each launch.
fn pieces(device: &Capabilities, dtype: DType, tile: usize, a: &Layout, b: &Layout) -> Result<Vec<Piece>> {
    let Sizes { batches, m, n, k } = Sizes::of(a, b);
    let spans = |extents: &[usize]| {
        let [batches, rows, columns, k] = [0, 1, 2, 3].map(|axis| extents[axis]);
        let written = span(&[batches, rows, columns], &[m * n, n, 1]) * accumulator(dtype).size();
        [
            span(&[batches, rows, k], &a.strides) * dtype.size(),
            span(&[batches, columns, k], &b.strides) * dtype.size(),
            written,
        ]
    };
    let bound = split::to_fit(&[batches, m, n, k], device.max_binding_bytes, spans);
    let depth = max_k(device, dtype, tile).min(k).max(1);
    let most_tiles = (steps_in_a_launch(device, dtype, tile) / depth).clamp(1, 1 << 30);
    let [down, across] = [m, n].map(|len| len.div_ceil(tile).max(1));
    let [rows, columns] = [(most_tiles / across).clamp(1, down), most_tiles.min(across)].map(|tiles| tiles * tile);
    split::in_steps(&bound, [(most_tiles / (down * across)).max(1), rows, columns, depth])
}

/// The longest k for one launch: a shader counts it in 32 bits, and a block must end within the
/// device's loop budget and within one multiprocessor's share of the launch's work.
fn max_k(device: &Capabilities, dtype: DType, tile: usize) -> usize {
    let by_loops = device.loop_budget.map_or(usize::MAX, |budget| budget / iterations_per_k(tile));
    let by_work = steps_in_a_launch(device, dtype, tile) / device.multiprocessors;
    by_loops.min(by_work).clamp(1, 1 << 31)
}

/// How many elements of k all the tiles of one launch may take together.
fn steps_in_a_launch(device: &Capabilities, dtype: DType, tile: usize) -> usize {
    let steps = device.max_launch_flops.map(|flops| flops / flops_per_k(dtype, tile));
    steps.and_then(|steps| steps.try_into().ok()).unwrap_or(usize::MAX)
}

/// What one tile costs for each element of k. Its threads all work even where it is mostly empty. A small tile waits
/// for its loads, and so counts as one of the usual size.
fn flops_per_k(dtype: DType, tile: usize) -> u64 {
    tile.max(USUAL_TILE).pow(2) as u64 * Capabilities::flops_per_multiplication(dtype)
}

fn tiles(batches: usize, m: usize, n: usize, tile: usize) -> usize {
    batches * m.div_ceil(tile) * n.div_ceil(tile)
}

/// Fills `c`, which has a matrix for each part of k.
pub fn run(stream: &Stream, plan: &Plan, [a, b]: [&Tensor; 2], c: &mut Tensor) -> Result<()> {
    let (tile, depth, k) = (plan.method.rows, plan.part_k, a.shape()[2]);
    if plan.parts == 1 {
        return multiply(stream, tile, a, b, c);
    }
    // The full-length parts of k run as one batched product, and the short last part as another.
    let (whole, rest) = (k / depth, k % depth);
    for (first, parts, len) in [(0, whole, depth), (whole, 1, rest)].into_iter().filter(|part| part.1 * part.2 > 0) {
        let cut = |x: &Tensor| {
            let columns = x.slice(2, first * depth..first * depth + parts * len)?;
            columns.reshape([x.shape()[1], parts, len])?.permute([1, 0, 2])
        };
        let (a, b) = (cut(a)?, cut(b)?);
        c.with_layout(c.layout().window([&(first..first + parts)]), |c| multiply(stream, tile, &a, &b, c))?;
    }
    Ok(())
}

fn multiply(stream: &Stream, tile: usize, a: &Tensor, b: &Tensor, c: &mut Tensor) -> Result<()> {
    let (pieces, wide) =
        (pieces(stream.capabilities(), a.dtype(), tile, a.layout(), b.layout())?, accumulator(a.dtype()));
    // Where k is cut, launches add to what earlier ones wrote.
    let accumulates = pieces.iter().any(|piece| piece[3].start > 0);
    if c.dtype() == wide || (c.dtype() == a.dtype() && !accumulates) {
        return launch(stream, tile, &pieces, a, b, c);
    }
    let mut sums = stream.output(wide, c.shape())?;
    launch(stream, tile, &pieces, a, b, &mut sums)?;
    map_in_place(stream, c, &sums, |c, sum| sum.cast_to(c.dtype))
}

fn launch(stream: &Stream, tile: usize, pieces: &[Piece], a: &Tensor, b: &Tensor, c: &mut Tensor) -> Result<()> {
    let (side, across) = (side(tile), tile / side(tile));
    for piece in pieces {
        let [batch, rows, columns, depth] = [0, 1, 2, 3].map(|axis| &piece[axis]);
        let (a, b) =
            (&a.view(a.layout().window([batch, rows, depth])), &b.view(b.layout().window([batch, columns, depth])));
        let Sizes { batches, m, n, k } = Sizes::of(a.layout(), b.layout());
        let [a_strides, b_strides] = &[a, b].map(|operand| [0, 1, 2].map(|axis| operand.strides()[axis]));
        let (c_strides, accumulate) = (&[c.strides()[0], c.strides()[1]], (depth.start > 0).into());
        let tiles = tiles(batches, m, n, tile);
        let grid = Grid::blocks(tiles.div_ceil(MIN_THREADS.div_ceil(across * across)));
        let grid = grid.flops(flops_per_k(a.dtype(), tile).saturating_mul(tiles as u64 * k as u64));
        c.with_layout(c.layout().window([batch, rows, columns]), |c| {
            let kernel =
                MatmulTiled { a, b, c, batches, m, n, k, accumulate, a_strides, b_strides, c_strides, side, across };
            // SAFETY: the kernel checks every row, column and k against these sizes, and each result
            // belongs to one thread.
            unsafe { kernel.launch(stream, grid) }
        })?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cut(device: &Capabilities, m: usize, n: usize, k: usize) -> Vec<Piece> {
        let [a, b] = [m, n].map(|rows| Layout::contiguous(&[1, rows, k]));
        pieces(device, DType::F32, USUAL_TILE, &a, &b).unwrap()
    }

    #[test]
    fn a_real_gpu_takes_one_launch_however_long_k_is() {
        assert_eq!(cut(&Capabilities::h100(), 4096, 4096, 1 << 20).len(), 1);
    }

    #[test]
    fn a_watchdog_gets_pieces_within_its_bound_that_fill_the_device() {
        let device = Capabilities { multiprocessors: 20, max_launch_flops: Some(20 << 30), ..Capabilities::h100() };
        for (m, n, k) in [(16_384, 16_384, 16_384), (1, 3_000_001, 999), (3001, 65, 1_000_003), (5, 5, 1 << 28)] {
            let pieces = cut(&device, m, n, k);
            let blocks = |piece: &Piece| tiles(1, piece[1].len(), piece[2].len(), USUAL_TILE);
            for piece in &pieces {
                let each = piece[3].len() as u64 * flops_per_k(DType::F32, USUAL_TILE);
                assert!(each <= 1 << 30 && each * blocks(piece) as u64 <= 20 << 30, "{piece:?}");
            }
            assert!(pieces.len() > 1 && (blocks(&pieces[0]) >= 20 || m * n == 25));
            let volume = |piece: &Piece| piece.iter().map(|range| range.len()).product::<usize>();
            assert_eq!(pieces.iter().map(volume).sum::<usize>(), m * n * k);
        }
    }

    #[test]
    fn lavapipe_gets_pieces_within_its_binding_and_loop_budget() {
        let device = Capabilities::lavapipe();
        for (m, n, k) in [(4096, 30_522, 384), (2, 3, 100_000), (9000, 9000, 0), (40_000, 8, 4000)] {
            let pieces = cut(&device, m, n, k);
            assert!(pieces.iter().all(|piece| piece[3].len() * iterations_per_k(USUAL_TILE) <= 32_768));
            assert!(
                pieces
                    .iter()
                    .all(|piece| span(&[piece[1].len(), piece[2].len()], &[n, 1]) * 4 <= device.max_binding_bytes)
            );
            let volume = |piece: &Piece| piece[1].len() * piece[2].len() * piece[3].len().max(1);
            assert_eq!(pieces.iter().map(volume).sum::<usize>(), m * n * k.max(1));
        }
    }
}
