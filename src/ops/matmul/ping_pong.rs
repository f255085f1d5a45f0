//! The tiles of the ping-pong kernel, `cuda/ops/matmul/linear_wgmma.cu`, in which two warpgroups take turns at the
//! tensor cores.

use super::problem::Problem;
use super::terms::Kind;
use crate::backend::Capabilities;

/// The width of the kernel's tile.
pub const COLUMNS: usize = 192;
/// The longest k of halves for which a block can hold its weights.
const RESIDENT_DEPTH: usize = 384;

/// Whether a block keeps its weights in shared memory throughout. The grid is then whole rows of tiles.
pub fn holds_weights(device: &Capabilities, &Problem { dtype, sizes, kind, .. }: &Problem) -> bool {
    let n_tiles = sizes.n.div_ceil(COLUMNS);
    let has_variant = dtype.size() == 2 && kind != Some(Kind::Gate);
    has_variant && sizes.k <= RESIDENT_DEPTH && n_tiles.is_multiple_of(2) && n_tiles <= device.multiprocessors
}
