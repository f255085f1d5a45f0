//! How much work a product may ask for: in all, and in one launch where a watchdog limits its time.

use super::Sizes;
use crate::backend::Capabilities;
use crate::error::{Error, Result};
use crate::runtime::Tensor;

/// More than any matrices that fit a device need.
const MAX_MULTIPLICATIONS: u128 = 1 << 54;
/// A launch takes a multiple of this many rows.
const STRIP: usize = 128;

/// Refuses a product so large that only broadcast views can describe it, since it would run almost for ever.
pub fn check(device: &Capabilities, a: &Tensor, b: &Tensor, results: usize, k: usize) -> Result<()> {
    let stored = a.layout().span().max(b.layout().span());
    let why = if k > stored.max(device.default_memory_cap() / a.dtype().size()) {
        "the inner length is more than the device could hold"
    } else if results as u128 * k as u128 > MAX_MULTIPLICATIONS {
        "that is over 2^54 multiplications"
    } else {
        return Ok(());
    };
    Err(Error::Unsupported(format!("the product of shapes {:?} and {:?}: {why}", a.shape(), b.shape())))
}

/// What a product on tensor cores counts against `max_launch_flops`.
pub fn tensor_core_flops(Sizes { batches, m, n, k }: Sizes) -> u64 {
    let flops = [batches, m, n, k].iter().fold(2, |flops: u64, &len| flops.saturating_mul(len as u64));
    flops / Capabilities::TENSOR_CORE_SPEEDUP
}

/// The batches and the rows that one launch on tensor cores may take. `None` if a single strip of rows
/// or a single tile is too much; then the tiled kernel serves, which can cut n and k too.
pub fn tensor_core_steps(device: &Capabilities, max_flops: u64, sizes: Sizes, parts: usize) -> Option<[usize; 2]> {
    let Sizes { m, n, k, .. } = sizes;
    let flops = |m, n: usize| tensor_core_flops(Sizes { batches: 1, m, n: n.next_multiple_of(64), k }).max(1);
    // Even the skinny kernel's tile has 16 rows.
    let rows = m.next_multiple_of(16).min(STRIP);
    let strips = usize::try_from(max_flops / flops(rows, n)).unwrap_or(usize::MAX);
    // A tile has one multiprocessor to itself.
    let fits = strips > 0 && flops(rows, n.min(STRIP)) / parts as u64 <= max_flops / device.multiprocessors as u64;
    let down = m.div_ceil(STRIP).max(1);
    fits.then(|| [(strips / down).max(1), strips.min(down) * STRIP])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn launches_on_tensor_cores_stay_within_the_bound() {
        let (device, mut rng, mut cut) = (Capabilities::h100(), fastrand::Rng::with_seed(6), 0);
        for _ in 0..5000 {
            let [batches, m, n, k] = [4, 16, 16, 16].map(|most| 1 << rng.u32(..most)).map(|most| rng.usize(1..=most));
            let max_flops = 1 << rng.u32(24..38);
            if let Some([most_batches, most_rows]) =
                tensor_core_steps(&device, max_flops, Sizes { batches, m, n, k }, 1)
            {
                let launch = Sizes { batches: batches.min(most_batches), m: m.min(most_rows), n, k };
                assert!(tensor_core_flops(launch) <= max_flops, "{launch:?} in {max_flops}");
                cut += usize::from(launch.m < m);
            }
        }
        assert!(cut > 20);
    }
}
