//! Which kernel attends.

use crate::backend::Capabilities;
use crate::build::abi::DType;
use crate::nn::packed::QUERIES;
use crate::runtime::Kernel;
use crate::runtime::kernels::{AttentionMma, AttentionWgmma};

#[derive(Clone, Copy, Debug)]
pub struct Problem {
    pub dtype: DType,
    /// Of a head.
    pub size: usize,
    /// The tiles of queries, times the heads.
    pub tasks: usize,
    /// No sequence is longer.
    pub longest: usize,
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

pub fn plan(device: &Capabilities, Problem { dtype, size, tasks, longest, has_bias }: Problem) -> Method {
    let cooperative_bytes = if size <= 64 { 18 << 10 } else { 26 << 10 };
    if device.has_cooperative(dtype) && size <= 128 && device.shared_bytes >= cooperative_bytes {
        return Method::Cooperative;
    }
    let number = |kernel: &Kernel, name| kernel.constant(name).map_or(0, |value| value.parse().expect("a number"));
    let runs = |kernel: &&Kernel| {
        let has_code = device.tier.is_some_and(|tier| kernel.built_for(tier).is_some());
        let suits = kernel.constant("T").and_then(DType::parse) == Some(dtype) && number(kernel, "SIZE") == size;
        has_code && suits && kernel.shared_bytes <= device.shared_bytes
    };
    // Tiles share their keys only within a sequence, and only the kernel for single tiles has a bias.
    let shares = longest > QUERIES && !has_bias;
    if shares && AttentionWgmma::variants().iter().any(|kernel| runs(&kernel)) {
        return Method::Wgmma { consumers: 2 };
    }
    let most_strips = if shares && tasks >= 8 * device.multiprocessors { 2 } else { 1 };
    let shapes = AttentionMma::variants().iter().filter(runs).map(|it| (number(it, "STRIPS"), number(it, "KEYS")));
    let widest = shapes.filter(|&(strips, _)| strips <= most_strips).max();
    widest.map_or(Method::Plain, |(strips, keys)| Method::Mma { keys, strips })
}

#[cfg(all(test, feature = "cuda"))]
mod tests {
    use super::*;
    use crate::build::abi::Tier;

    const LARGE: Problem = Problem { dtype: DType::F16, size: 64, tasks: 8192, longest: 512, has_bias: false };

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
        for problem in [Problem { longest: 64, ..LARGE }, Problem { has_bias: true, ..LARGE }] {
            assert_eq!(plan(&Capabilities::h100(), problem), Method::Mma { keys: 64, strips: 1 });
        }
    }
}
