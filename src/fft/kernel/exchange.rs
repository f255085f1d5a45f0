//! Where the points lie in shared memory between two stages, with padding against bank conflicts.

use std::ops::{Add, Div, Mul, Rem};

use super::tile::{Limits, Stage, Tile};

/// A number on the host or in a kernel, so that one formula serves the search and the kernel.
pub trait Number:
    Copy + Add<Output = Self> + Mul<usize, Output = Self> + Div<usize, Output = Self> + Rem<usize, Output = Self>
{
}

impl<N> Number for N where
    N: Copy + Add<Output = N> + Mul<usize, Output = N> + Div<usize, Output = N> + Rem<usize, Output = N>
{
}

/// A butterfly's column in the block, and its rank in that column.
pub fn locate<N: Number>(tile: &Tile, stage: Stage, butterfly: N) -> (N, N) {
    let count = tile.len / stage.radix;
    match stage.across {
        true => (butterfly % tile.columns, butterfly / tile.columns),
        false => (butterfly / count, butterfly % count),
    }
}

/// Columns lie `pitch` apart, with `gap` unused places after each `group` of points.
#[derive(Clone, Copy)]
pub struct Exchange {
    group: usize,
    gap: usize,
    pub pitch: usize,
}

impl Exchange {
    /// The padding that fits and has the fewest bank conflicts, found by trying them all.
    pub fn plan(limits: Limits, tile: &Tile, writer: Stage, reader: Stage) -> Self {
        let banks = 128 / limits.place_bytes();
        let group = if writer.radix == 1 { tile.len } else { writer.done * writer.radix };
        let candidates = (0..if group < tile.len { banks } else { 1 }).flat_map(|gap| {
            (0..banks).map(move |extra| Self { group, gap, pitch: tile.len + tile.len / group * gap + extra })
        });
        let conflicts = |stage: Stage, place: &dyn Fn((usize, usize)) -> usize| {
            let worst = |first: usize| {
                let mut hits = [0; 32];
                (first..first + banks).for_each(|thread| hits[place(locate(tile, stage, thread)) % banks] += 1);
                hits.into_iter().max().unwrap_or(0)
            };
            (0..tile.threads.min(128)).step_by(banks).map(worst).sum::<usize>()
        };
        let cost = |layout: &Self| {
            let written = conflicts(writer, &|(column, rank)| layout.written(writer, column, rank));
            (written + conflicts(reader, &|(column, rank)| layout.read(column, rank)), layout.pitch)
        };
        let fitting = candidates.filter(|layout| layout.pitch * tile.columns <= limits.shared());
        fitting.min_by_key(cost).expect("a tile fits with no padding")
    }

    /// The place of a butterfly's first output. The others follow every `stage.done`.
    pub fn written<N: Number>(self, stage: Stage, column: N, rank: N) -> N {
        column * self.pitch + rank / stage.done * (stage.done * stage.radix + self.gap) + rank % stage.done
    }

    pub fn read<N: Number>(self, column: N, position: N) -> N {
        column * self.pitch + position + position / self.group * self.gap
    }
}
