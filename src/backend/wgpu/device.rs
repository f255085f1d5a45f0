//! Opens an adapter with its own limits and every optional feature that we use.

use std::sync::Arc;

use wgpu::Features;

use super::adapters::is_software;
use super::bfloat16;
use super::budget::memory_budget;
use super::gpu::Gpu;
use super::program::PipelineCache;
use super::{Buffer, Launch, Program, Queue, Replay, vulkan};
use crate::backend::select::Options;
use crate::backend::{Backend, Capabilities, EngineInfo, Memory, Module};
use crate::error::{Error, Result};

/// llvmpipe silently ends a thread's loops after 65,535 iterations in all. Half is our margin.
const LLVMPIPE_LOOP_BUDGET: usize = 32_768;
/// For a GPU whose API does not tell. It only steers the sizes of tiles and launches.
const TYPICAL_COMPUTE_UNITS: usize = 32;

const FXC_ADVICE: &str = "FXC, the shader compiler that comes with Windows, refuses some valid kernels. Put \
    dxcompiler.dll beside the program, or install the GPU's Vulkan driver.";

pub struct Device {
    gpu: Arc<Gpu>,
    cache: Option<PipelineCache>,
}

impl Device {
    pub(super) fn open(
        adapter: &wgpu::Adapter,
        may_have_watchdog: bool,
        options: &Options,
    ) -> Result<(Self, EngineInfo), String> {
        let about = adapter.get_info();
        let mut wanted = Features::SUBGROUP
            | Features::SHADER_F16
            | Features::SHADER_F64
            | Features::SHADER_INT64
            | Features::TIMESTAMP_QUERY
            | Features::PIPELINE_CACHE;
        // OpenGL only imitates immediates, with uniforms, and not for every type.
        wanted.set(Features::IMMEDIATES, about.backend != wgpu::Backend::Gl);
        wanted.set(Features::PASSTHROUGH_SHADERS, about.backend == wgpu::Backend::Vulkan);
        wanted.set(Features::EXPERIMENTAL_COOPERATIVE_MATRIX, has_cooperative_matrices(adapter));
        let (features, mut limits) = (adapter.features() & wanted, adapter.limits());
        limits.max_compute_workgroup_storage_size =
            limits.max_compute_workgroup_storage_size.min(options.max_shared_bytes.try_into().unwrap_or(u32::MAX));
        let descriptor = wgpu::DeviceDescriptor {
            label: Some("warpline"),
            required_features: features,
            required_limits: limits.clone(),
            // This hint gives smaller heaps, so that `trim` can really hand memory back.
            memory_hints: wgpu::MemoryHints::MemoryUsage,
            // SAFETY: the one such feature only enables a Vulkan extension, for SPIR-V that bypasses wgpu.
            experimental_features: unsafe { wgpu::ExperimentalFeatures::enabled() },
            ..Default::default()
        };
        let with_bfloat16 = bfloat16::open(adapter, &descriptor);
        let bfloat16_matrices = with_bfloat16.is_some();
        let plain = || pollster::block_on(adapter.request_device(&descriptor)).map_err(|error| error.to_string());
        let (device, queue) = with_bfloat16.map_or_else(plain, Ok)?;

        let software = is_software(adapter);
        let bytes = |bytes: u64| usize::try_from(bytes).unwrap_or(usize::MAX);
        let estimate =
            if software { std::thread::available_parallelism().map_or(1, usize::from) } else { TYPICAL_COMPUTE_UNITS };
        let multiprocessors = vulkan::compute_units(adapter).map_or(estimate, |units| units as usize);
        let max_launch_flops = options.launch_bound(may_have_watchdog, multiprocessors);
        let needs_witness = matches!(about.backend, wgpu::Backend::Metal | wgpu::Backend::Gl);
        let gpu = Arc::new(Gpu::new(device, queue, needs_witness, max_launch_flops));
        gpu.fault().map_or(Ok(()), |fault| Err(fault.to_string()))?;

        // Shaders index in 32 bits, and a binding is widened to aligned ends.
        let binding = limits.max_storage_buffer_binding_size.min(1 << 31)
            - u64::from(limits.min_storage_buffer_offset_alignment)
            - 16;
        let is_nvidia_vulkan = about.backend == wgpu::Backend::Vulkan && about.driver == "NVIDIA";
        let capabilities = Capabilities {
            tier: None,
            multiprocessors,
            max_threads: limits.max_compute_invocations_per_workgroup.min(limits.max_compute_workgroup_size_x) as usize,
            shared_bytes: limits.max_compute_workgroup_storage_size as usize,
            memory_bytes: memory_budget(adapter).map(bytes),
            max_buffer_bytes: bytes(limits.max_buffer_size) / 16 * 16,
            max_binding_bytes: bytes(binding),
            loop_budget: about.name.contains("llvmpipe").then_some(LLVMPIPE_LOOP_BUDGET),
            max_launch_flops,
            subgroups: features.contains(Features::SUBGROUP),
            spirv: features.contains(Features::PASSTHROUGH_SHADERS),
            cooperative_matrices: features.contains(Features::EXPERIMENTAL_COOPERATIVE_MATRIX | Features::SHADER_F16),
            bfloat16_matrices,
            forward_progress: false,
            rounds_halves: is_nvidia_vulkan,
            fast_math: !is_nvidia_vulkan,
            timestamps: features.contains(Features::TIMESTAMP_QUERY),
            f64: features.contains(Features::SHADER_F64),
            i64: features.contains(Features::SHADER_INT64),
            immediate_bytes: immediate_bytes(&gpu),
            copy_alignment: wgpu::COPY_BUFFER_ALIGNMENT as usize,
            pinned_memory: false,
        };
        let driver = format!("{:?} {} {}", about.backend, about.driver, about.driver_info)
            .split_whitespace()
            .collect::<Vec<_>>()
            .join(" ");
        let cache = options.cache_folder.as_deref().and_then(|folder| PipelineCache::open(&gpu, folder));
        let info = EngineInfo {
            backend: Backend::Wgpu,
            device: about.name,
            driver,
            software,
            jit_target: None,
            skipped: Vec::new(),
            tuning: None,
            capabilities,
        };
        Ok((Self { gpu, cache }, info))
    }

    pub fn fault(&self) -> Option<&Error> {
        self.gpu.fault()
    }

    #[cfg(test)]
    pub fn destroy(&self) {
        self.gpu.device.destroy();
    }

    pub fn allocate(&self, memory: Memory, bytes: usize) -> Result<Buffer> {
        Buffer::allocate(&self.gpu, memory, bytes)
    }

    pub fn max_queues(&self) -> usize {
        1
    }

    pub fn queue(&self) -> Result<Queue> {
        Queue::start(&self.gpu)
    }

    pub fn load(&self, module: Module<'_>) -> Result<Program> {
        Program::load(&self.gpu, self.cache.as_ref(), module).map_err(|error| match error {
            Error::Compile(log) if log.contains("FXC") => Error::Compile(format!("{log}\n{FXC_ADVICE}")),
            other => other,
        })
    }

    pub fn replay(&self, launches: impl Iterator<Item = Launch>) -> Result<Replay> {
        Replay::build(&self.gpu, launches)
    }
}

fn has_cooperative_matrices(adapter: &wgpu::Adapter) -> bool {
    use wgpu::CooperativeScalarType::{F16, F32};
    let about = adapter.get_info();
    let is_wanted = |shape: &wgpu::CooperativeMatrixProperties| {
        ([shape.m_size, shape.n_size, shape.k_size], shape.ab_type, shape.cr_type) == ([16; 3], F16, F32)
    };
    // Their kernels are SPIR-V 1.6, which gives them full subgroups.
    vulkan::takes_spirv_1_6(adapter)
        && [about.subgroup_min_size, about.subgroup_max_size] == [32; 2]
        && adapter.cooperative_matrix_properties().iter().any(is_wanted)
}

pub(super) fn immediate_bytes(gpu: &Gpu) -> usize {
    if gpu.device.features().contains(Features::IMMEDIATES) { gpu.limits.max_immediate_size as usize } else { 0 }
}
