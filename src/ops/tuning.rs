//! The planners' choices that differ by architecture. Every figure was found on an H100: the older
//! tiers' under a cap, and Vulkan's through its driver.

use crate::backend::Capabilities;
use crate::build::abi::Tier;

pub struct Tuning {
    /// For `wgmma`: a tile's columns, the blocks in its cluster, and its time against the others'.
    /// Narrow tiles load more for each product, so they take more than their share.
    pub warpgroup_tiles: &'static [(usize, usize, usize)],
    /// For tensor cores that a warp drives: rows, columns and k of a block's slice, largest first.
    pub warp_tiles: &'static [[usize; 3]],
    /// How a product on tensor cores splits k. The tiled kernel always follows [`TILED_SPLIT`].
    pub split: Split,
    /// The most threads in a block that sorts pairs.
    pub pair_sort_threads: usize,
}

pub struct Split {
    /// The further launches cost about as much as this length of k.
    pub least_k: usize,
    /// For each multiprocessor. A kernel that fetches little ahead hides its waits behind more blocks.
    pub blocks_each: usize,
    /// From this k on, a result is split even if it has a tile for most multiprocessors.
    pub eager_k: usize,
}

pub const TILED_SPLIT: Split = Split { least_k: 512, blocks_each: 4, eager_k: 2048 };

const NO_TENSOR_CORES: Tuning =
    Tuning { warpgroup_tiles: &[], warp_tiles: &[], split: TILED_SPLIT, pair_sort_threads: 256 };

const COOPERATIVE: Tuning = Tuning {
    warp_tiles: &[[128, 128, 32], [64, 64, 32]],
    split: Split { least_k: 4096, ..TILED_SPLIT },
    ..NO_TENSOR_CORES
};

const TURING: Tuning = Tuning {
    warp_tiles: &[[128, 128, 32], [64, 64, 64]],
    split: Split { least_k: 4096, blocks_each: 2, eager_k: usize::MAX },
    ..NO_TENSOR_CORES
};

const AMPERE: Tuning =
    Tuning { warp_tiles: &[[128, 256, 64], [128, 128, 32], [64, 64, 64]], pair_sort_threads: 512, ..TURING };

const HOPPER: Tuning = Tuning { warpgroup_tiles: &[(256, 2, 100), (128, 1, 58), (64, 1, 40)], ..AMPERE };

impl Tuning {
    pub fn of(device: &Capabilities) -> &'static Self {
        match device.tier {
            Some(Tier::Sm90a) => &HOPPER,
            Some(Tier::Sm80) => &AMPERE,
            Some(Tier::Sm75) => &TURING,
            None if device.cooperative_matrices => &COOPERATIVE,
            Some(Tier::Sm50) | None => &NO_TENSOR_CORES,
        }
    }
}
