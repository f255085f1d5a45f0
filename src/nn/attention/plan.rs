//! Chooses an attention kernel: FlashAttention-3 on `wgmma`, FlashAttention-2 on `mma.sync` or cooperative matrices, or
//! a plain one.

use crate::backend::Capabilities;
use crate::build::abi::DType;
use crate::nn::packed::QUERIES;
use crate::runtime::Kernel;
use crate::runtime::kernels::{AttentionMma, AttentionWgmma};

/// A sequence that is longer than this takes most of its batch's time, however short the others are.
pub const LONG_SEQUENCE: usize = 1024;

#[derive(Clone, Copy, Debug)]
pub struct Problem {
    pub dtype: DType,
    /// The elements in a head.
    pub size: usize,
    /// The tiles of queries, times the heads.
    pub tasks: usize,
    /// The sequences' mean length, and a bound on the longest.
    pub mean: usize,
    pub longest: usize,
    /// The most keys that a query sees.
    pub window: usize,
    pub has_bias: bool,
}

/// `consumers` and `strips` are the tiles of queries that a block takes together.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Method {
    Wgmma { consumers: usize },
    Mma { keys: usize, strips: usize },
    Cooperative,
    Plain,
}

impl Problem {
    /// The largest grid for the kernel on `mma.sync`. Where sequences are tiny, or a graph's table of tiles is mostly
    /// empty, each block takes several tasks.
    pub fn most_blocks(self, device: &Capabilities) -> usize {
        let at_once = if self.size == 32 { 6 } else { 4 };
        if self.mean <= 16 && self.longest <= LONG_SEQUENCE { at_once * device.multiprocessors } else { usize::MAX }
    }
}

pub fn plan(device: &Capabilities, problem: Problem) -> Method {
    let Problem { dtype, size, tasks, mean, longest, window, has_bias } = problem;
    let cooperative_bytes = if size <= 64 { 18 << 10 } else { 26 << 10 };
    if device.has_cooperative(dtype) && size <= 128 && device.shared_bytes >= cooperative_bytes {
        return Method::Cooperative;
    }
    let number = |kernel: &Kernel, name| kernel.number(name).unwrap_or(0);
    let runs = |kernel: &&Kernel| {
        let has_code = device.tier.is_some_and(|tier| kernel.built_for(tier).is_some());
        let suits = kernel.constant("T").and_then(DType::parse) == Some(dtype) && number(kernel, "SIZE") == size;
        has_code && suits && kernel.shared_bytes <= device.shared_bytes
    };
    let typical = if longest > LONG_SEQUENCE { longest } else { mean };
    // Tiles share their keys only within a sequence, and only the kernel for single tiles has a bias.
    let shares_past = |length: usize| typical > length && !has_bias;
    // Three tiles to a block are quickest, unless they leave multiprocessors idle.
    let most_consumers = if tasks > 2 * device.multiprocessors { 3 } else { 2 };
    let consumers = AttentionWgmma::variants().iter().filter(runs).map(|kernel| number(kernel, "CONSUMERS"));
    if let Some(consumers) = consumers.filter(|&count| count <= most_consumers).max()
        && shares_past(if size == 32 { 255 } else { QUERIES })
    {
        return Method::Wgmma { consumers };
    }
    let most_strips = if shares_past(384) && window > 384 && tasks >= 4 * device.multiprocessors { 2 } else { 1 };
    let shapes = AttentionMma::variants().iter().filter(runs).map(|it| (number(it, "STRIPS"), number(it, "KEYS")));
    let widest = shapes.filter(|&(strips, _)| strips <= most_strips).max();
    widest.map_or(Method::Plain, |(strips, keys)| Method::Mma { keys, strips })
}

#[cfg(all(test, feature = "cuda"))]
mod tests {
    use super::*;
    use crate::build::abi::Tier;

    const LARGE: Problem =
        Problem { dtype: DType::F16, size: 64, tasks: 8192, mean: 512, longest: 512, window: 512, has_bias: false };

    fn capped(tier: Tier, kibibytes: usize) -> Capabilities {
        Capabilities { tier: Some(tier), shared_bytes: kibibytes << 10, ..Capabilities::h100() }
    }

    /// The first letter of the method on tiers 50, 75, 80 and 90a, and on Vulkan.
    fn initials(problem: Problem) -> String {
        let vulkan = Capabilities { tier: None, cooperative_matrices: true, ..capped(Tier::Sm50, 48) };
        let devices =
            [capped(Tier::Sm50, 48), capped(Tier::Sm75, 64), capped(Tier::Sm80, 99), Capabilities::h100(), vulkan];
        devices.iter().map(|device| format!("{:?}", plan(device, problem)).remove(0)).collect()
    }

    #[test]
    fn each_device_attends_on_the_tensor_cores_that_it_has() {
        let types = [DType::F16, DType::BF16, DType::F32];
        assert_eq!(types.map(|dtype| initials(Problem { dtype, ..LARGE })), ["PMMWC", "PPMWP", "PPPPP"]);
        assert_eq!([128, 256].map(|size| initials(Problem { size, ..LARGE })), ["PMMWC", "PPMWP"]);
        assert_eq!(plan(&capped(Tier::Sm80, 48), Problem { size: 128, ..LARGE }), Method::Plain);
    }

    #[test]
    fn short_sequences_and_a_bias_take_single_tiles() {
        for problem in [Problem { mean: 64, ..LARGE }, Problem { has_bias: true, ..LARGE }] {
            assert_eq!(plan(&Capabilities::h100(), problem), Method::Mma { keys: 64, strips: 1 });
        }
        let one_long = Problem { mean: 20, longest: 8192, ..LARGE };
        assert_eq!(plan(&Capabilities::h100(), one_long), Method::Wgmma { consumers: 3 });
    }
}
