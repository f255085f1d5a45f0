//! Plans a block's work: how many columns it takes, with how many threads, in which radices.

use crate::backend::Capabilities;
use crate::build::abi::{DType, Tier};
use crate::fft::lengths::prime_factors;

const REGISTERS: usize = 64 << 10;
/// What a thread needs beside its data, for twiddles and addresses.
const SPARE_REGISTERS: usize = 32;
const LARGEST_RADIX: usize = 32;
/// Enough for any length that a block holds.
const MOST_STAGES: usize = 5;
/// Beyond this many points a thread, too few threads fit to hide latency.
const EASY_POINTS: usize = 16;
/// The block size that breaks ties.
const BEST_THREADS: f64 = 128.0;
/// Instructions a point for a stage's twiddles and its trip through shared memory.
const STAGE_COST: f64 = 14.0;
/// Fewer neighbouring elements than this waste most of each memory transaction.
const SHORTEST_RUN: usize = 8;

/// All that a transform's kernels depend on in a device and a precision.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Limits {
    pub real: DType,
    pub is_ptx: bool,
    pub starts_early: bool,
    threads: usize,
    shared_bytes: usize,
}

impl Limits {
    pub fn new(device: &Capabilities, real: DType) -> Self {
        let (threads, shared_bytes) = (device.max_threads.min(1024), device.shared_bytes);
        let (is_ptx, starts_early) = (device.tier.is_some(), device.tier == Some(Tier::Sm90a));
        Self { real, is_ptx, starts_early, threads, shared_bytes }
    }

    /// The bytes of shared memory that a point takes. A shader exchanges real and imaginary parts in turn,
    /// because shared memory is what limits its resident blocks.
    pub fn place_bytes(self) -> usize {
        if self.is_ptx { self.real.complex().size() } else { self.real.size() }
    }

    /// The points that fit in shared memory.
    pub fn shared(self) -> usize {
        self.shared_bytes / self.place_bytes()
    }

    fn point_registers(self) -> usize {
        self.real.complex().size() / 4
    }

    /// The most points that a block holds: in shared memory, and in half of the registers.
    pub fn points(self) -> usize {
        self.shared().min(REGISTERS / 2 / self.point_registers()).min(self.threads * LARGEST_RADIX)
    }

    /// The longest column that a block takes with enough neighbours to fill a 32-byte sector.
    pub fn longest_strided(self) -> usize {
        self.points() / (8 / self.point_registers())
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Stage {
    /// A radix of one only moves the points between global and shared memory.
    pub radix: usize,
    /// The product of the radices before it.
    pub done: usize,
    /// Whether neighbouring threads take neighbouring columns, and not neighbouring points.
    pub across: bool,
}

/// What a pass asks of a block.
#[derive(Clone, Copy, Debug)]
pub struct Demand {
    pub len: usize,
    pub loads_across: bool,
    pub stores_across: bool,
    /// Whether the last step pairs points from both ends of a column.
    pub untangles: bool,
    /// Whether a second transform follows the first, in the same block.
    pub convolves: bool,
}

#[derive(Debug)]
pub struct Tile {
    pub len: usize,
    pub columns: usize,
    pub threads: usize,
    pub stages: Vec<Stage>,
}

impl Tile {
    /// The tile that takes the fewest instructions for each point, where idle threads count too.
    pub fn plan(limits: Limits, demand: Demand) -> Self {
        let mut best = (f64::INFINITY, Self { len: demand.len, columns: 0, threads: 0, stages: Vec::new() });
        for radices in factorisations(demand.len, LARGEST_RADIX, MOST_STAGES) {
            let mut tile = Self { stages: stages(demand, &radices), ..best.1 };
            let costs: Vec<f64> = tile.stages.iter().map(|stage| stage_cost(stage.radix)).collect();
            for columns in column_choices(limits, demand) {
                for threads in (32..=limits.threads).step_by(32) {
                    (tile.columns, tile.threads) = (columns, threads);
                    let cost = tile.cost(limits, &costs);
                    if cost < best.0 {
                        best = (cost, Self { stages: tile.stages.clone(), ..tile });
                    }
                }
            }
        }
        best.1
    }

    /// The butterflies that each thread takes in a stage.
    pub fn rounds(&self, stage: Stage) -> usize {
        (self.columns * self.len / stage.radix).div_ceil(self.threads)
    }

    /// The blocks for which a multiprocessor's registers must suffice.
    pub fn resident(&self, limits: Limits) -> usize {
        (REGISTERS / (self.threads * self.registers(limits))).clamp(1, (1024 / self.threads).min(16))
    }

    fn held(&self) -> usize {
        self.stages.iter().map(|&stage| self.rounds(stage) * stage.radix).max().unwrap_or(0)
    }

    fn registers(&self, limits: Limits) -> usize {
        (self.held() * limits.point_registers() + SPARE_REGISTERS).next_multiple_of(8)
    }

    fn cost(&self, limits: Limits, stage_costs: &[f64]) -> f64 {
        let work = |(&stage, cost): (&Stage, &f64)| (self.rounds(stage) * stage.radix * self.threads) as f64 * cost;
        let per_point = self.stages.iter().zip(stage_costs).map(work).sum::<f64>() / (self.columns * self.len) as f64;
        let crowding = 0.03 * self.held().saturating_sub(EASY_POINTS) as f64;
        let spills = self.registers(limits).saturating_sub((REGISTERS / self.threads.next_multiple_of(128)).min(255));
        let odd_size = 0.01 * (self.threads as f64 / BEST_THREADS).log2().abs();
        per_point * (1.0 + crowding + 0.1 * spills as f64 + odd_size)
    }
}

fn stage_cost(radix: usize) -> f64 {
    let per_point = |prime: usize| if prime == 2 { 2.6 } else { prime as f64 + 2.0 };
    STAGE_COST + prime_factors(radix).into_iter().map(per_point).sum::<f64>()
}

/// Every way to write `n` as descending radices, at most `count` of them.
fn factorisations(n: usize, largest: usize, count: usize) -> Vec<Vec<usize>> {
    if n == 1 {
        return vec![Vec::new()];
    }
    let radices = (2..=largest.min(n)).filter(|&radix| count > 0 && n.is_multiple_of(radix));
    let lead =
        |radix| factorisations(n / radix, radix, count - 1).into_iter().map(move |rest| [vec![radix], rest].concat());
    radices.flat_map(lead).collect()
}

fn column_choices(limits: Limits, demand: Demand) -> Vec<usize> {
    let fitting = |points: usize| (points.min(limits.points()) / demand.len).max(1);
    if demand.loads_across {
        // The bytes of each row to take if the tile stays within `cheap` points, and the bytes to take if they fit at all.
        let (run, cheap, least_run) = match demand {
            // A convolution is compute-bound, and small blocks wait less at its many barriers.
            Demand { convolves: true, .. } => (128, 4096, 32),
            // Paired columns store each row as two unaligned runs, and a partly written sector is slow.
            Demand { untangles: true, .. } => (512, 8192, 256),
            _ => (128, 8192, 64),
        };
        let [run, least_run] = [run, least_run].map(|bytes| bytes / limits.real.complex().size());
        let wanted = fitting(2048).max(run.min(fitting(cheap))).max(least_run.min(fitting(usize::MAX)));
        let columns = 1 << wanted.ilog2();
        // With no room for padding, all of a tile's columns can start in one bank.
        let fills_shared = columns >= 8 && columns * (demand.len + 1) > limits.shared();
        return vec![if fills_shared { columns / 2 } else { columns }];
    }
    // A shader cannot ask for several resident blocks, as PTX can, so its blocks must be small by themselves.
    let most_halves = if limits.is_ptx { 8 } else { 3 };
    let mut choices: Vec<usize> = (2..=most_halves).map(|halves| fitting(512 * halves)).collect();
    choices.dedup();
    choices
}

fn stages(demand: Demand, radices: &[usize]) -> Vec<Stage> {
    let Demand { len, loads_across, stores_across, untangles, convolves } = demand;
    let ascending = |radices: &mut dyn Iterator<Item = &usize>| {
        let stage = |done: &mut usize, &radix: &usize| {
            Some(Stage { radix, done: std::mem::replace(done, *done * radix), across: loads_across })
        };
        radices.scan(1, stage).collect::<Vec<_>>()
    };
    let mut stages = ascending(&mut radices.iter());
    if convolves {
        // The last radix of one transform leaves a thread the points that the same radix needs first.
        stages.extend(ascending(&mut radices.iter().rev()));
    }
    let is_scattered =
        |stage: Option<&Stage>, across: bool| stage.is_none_or(|stage| !across && len / stage.radix < SHORTEST_RUN);
    if untangles || is_scattered(stages.last(), stores_across) {
        stages.push(Stage { radix: 1, done: len, across: stores_across });
    }
    if len > 1 && is_scattered(stages.first(), loads_across) || untangles && len == 1 {
        stages.insert(0, Stage { radix: 1, done: 1, across: loads_across });
    }
    stages.last_mut().expect("there is one at least").across = stores_across;
    stages
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fft::lengths::is_smooth;

    #[test]
    fn every_length_that_fits_gets_a_tile_within_the_limits() {
        let small = Capabilities { max_threads: 256, shared_bytes: 16 << 10, ..Capabilities::lavapipe() };
        for device in [Capabilities::h100(), Capabilities::lavapipe(), small] {
            for limits in [DType::F32, DType::F64].map(|real| Limits::new(&device, real)) {
                for len in (1..=limits.points()).filter(|&len| is_smooth(len)) {
                    let across = len % 2 == 0 && len <= limits.longest_strided();
                    let demand =
                        Demand { len, loads_across: across, stores_across: across, untangles: false, convolves: false };
                    let tile = Tile::plan(limits, demand);
                    assert_eq!(tile.stages.iter().map(|stage| stage.radix).product::<usize>(), len);
                    assert!(
                        (1..=limits.shared()).contains(&(tile.columns * len)) && tile.threads <= device.max_threads
                    );
                }
            }
        }
    }
}
