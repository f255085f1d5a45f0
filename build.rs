//! Compiles the built-in kernels with the same code that users get from `warpline::build`.

#[allow(dead_code, unused_imports, reason = "the library uses the rest")]
#[path = "src/build"]
mod build {
    pub mod abi;
    pub mod compile;
}

fn main() {
    let enabled = |feature| std::env::var_os(format!("CARGO_FEATURE_{feature}")).is_some();
    let mut kernels =
        build::compile::Kernels::new().ptx_cache("cuda/ptx").spirv_cache("spirv/spv").cuda(enabled("CUDA"));
    if enabled("CUDA") || enabled("WGPU") {
        kernels = kernels.folder("cuda").folder("shaders").folder("spirv");
        if enabled("CODEC") {
            kernels = kernels.folder("cuda/codec").folder("shaders/codec");
        }
        if enabled("EMBED") {
            kernels = kernels.folder("cuda/embed").folder("shaders/embed").folder("spirv/embed");
        }
    }
    kernels.compile();
}
