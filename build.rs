//! Compiles the built-in kernels with the same code that users get from `warpline::build`.

#[allow(dead_code, unused_imports, reason = "the library uses the rest")]
#[path = "src/build"]
mod build {
    pub mod abi;
    pub mod compile;
}

use std::path::Path;

fn main() {
    let enabled = |feature| std::env::var_os(format!("CARGO_FEATURE_{feature}")).is_some();
    let mut modules = Vec::new();
    if enabled("CUDA") || enabled("WGPU") {
        modules.extend(["runtime", "kernel", "ops", "ops/matmul", "ops/nearest", "ops/quantize", "ops/sort", "fft"]);
        modules.extend(enabled("CODEC").then_some("codec"));
        modules.extend(enabled("INDEX").then_some("index"));
        modules.extend(enabled("NN").then_some("nn"));
        modules.extend(enabled("EMBED").then_some("embed"));
    }
    let folders = ["cuda", "shaders", "spirv"]
        .iter()
        .flat_map(|language| modules.iter().map(move |module| Path::new(language).join(module)))
        .filter(|folder| folder.exists());
    let kernels = build::compile::Kernels::new().ptx_cache("cuda/ptx").spirv_cache("spirv/spv").cuda(enabled("CUDA"));
    folders.fold(kernels, build::compile::Kernels::folder).compile();
}
