//! An index as one safetensors file, whose format `docs/index.md` gives.

mod load;
mod parse;
mod write;

use safetensors::Dtype;

pub use load::load;
#[cfg(fuzzing)]
pub use parse::fuzz;
pub use write::{save, write};

use super::Kind;
use crate::build::abi::DType;
use crate::ops::Metric;

const VERSION_KEY: &str = "warpline_index";
const VERSION: &str = "1";
/// The last tensor.
const CHECKSUM: &str = "checksum";

const METRICS: [(Metric, &str); 3] = [(Metric::Dot, "dot"), (Metric::Cosine, "cosine"), (Metric::L2, "l2")];
const KINDS: [(Kind, &str); 3] =
    [(Kind::Exact, "exact"), (Kind::Quantized, "quantized"), (Kind::Clustered, "clustered")];
const FLOATS: [(DType, &str); 3] = [(DType::F16, "f16"), (DType::BF16, "bf16"), (DType::F32, "f32")];

/// The safetensors type of vectors and centroids.
fn stored_type(dtype: DType) -> Dtype {
    match dtype {
        DType::F16 => Dtype::F16,
        DType::BF16 => Dtype::BF16,
        DType::I8 => Dtype::I8,
        _ => Dtype::F32,
    }
}
