//! Finds the adapters that the operator lets us use.

use wgpu::{Adapter, Backends, DeviceType, DownlevelFlags};

use super::{Device, visibility, vulkan};
use crate::backend::select::{Candidate, Uuid};

const NVIDIA: u32 = 0x10de;

/// The usable adapters, best first. `cuda_uuids` are the GPUs that the CUDA driver shows, if it ran.
pub fn candidates(cuda_uuids: Option<Vec<Uuid>>) -> Result<Vec<Candidate>, String> {
    let allowed = Backends::from_env().unwrap_or(Backends::all());
    let mut adapters = Vec::new();
    // One API serves for all hardware, or one GPU would be listed under each.
    for api in [Backends::VULKAN, Backends::METAL, Backends::DX12, Backends::GL] {
        if adapters.iter().all(is_software) {
            let had_software = !adapters.is_empty();
            adapters
                .extend(enumerate(api & allowed).into_iter().filter(|adapter| !(had_software && is_software(adapter))));
        }
    }

    let is_nvidia = |adapter: &Adapter| adapter.get_info().vendor == NVIDIA;
    let (mut nvidia, mut adapters): (Vec<_>, Vec<_>) = adapters.into_iter().partition(is_nvidia);
    let list = std::env::var_os("CUDA_VISIBLE_DEVICES").filter(|_| !nvidia.is_empty());
    if let Some(list) = &list {
        nvidia.sort_by_key(|adapter| adapter.get_info().device_pci_bus_id);
        let uuids: Vec<_> = nvidia.iter().map(vulkan::uuid).collect();
        let visible = visibility::visible(&list.to_string_lossy(), cuda_uuids.as_deref(), &uuids);
        nvidia = visible.into_iter().map(|index| nvidia[index].clone()).collect();
    }
    adapters.splice(0..0, nvidia);
    adapters.sort_by_key(|adapter| (is_software(adapter), adapter.get_info().device_type != DeviceType::DiscreteGpu));

    if adapters.is_empty() {
        return Err(match list {
            Some(list) => format!("CUDA_VISIBLE_DEVICES={list:?} hides the only adapters"),
            None => "no adapter was found; install the GPU's Vulkan driver, or mesa-vulkan-drivers for a software one"
                .into(),
        });
    }
    let describe = |adapter: Adapter| Candidate {
        name: adapter.get_info().name,
        uuid: vulkan::uuid(&adapter),
        software: is_software(&adapter),
        open: Box::new(move |options| Device::open(&adapter, options).map(|(device, info)| (device.into(), info))),
    };
    Ok(adapters.into_iter().map(describe).collect())
}

fn enumerate(backends: Backends) -> Vec<Adapter> {
    if !wgpu::Instance::enabled_backend_features().intersects(backends) {
        return Vec::new();
    }
    let flags = wgpu::InstanceFlags::empty().with_env();
    let descriptor =
        wgpu::InstanceDescriptor { backends, flags, ..wgpu::InstanceDescriptor::new_without_display_handle() };
    let mut adapters = pollster::block_on(wgpu::Instance::new(descriptor).enumerate_adapters(backends));
    adapters.retain(|adapter| adapter.get_downlevel_capabilities().flags.contains(DownlevelFlags::COMPUTE_SHADERS));
    // A driver that is installed twice shows its GPU twice.
    let mut seen = Vec::new();
    adapters.retain(|adapter| {
        let identity = vulkan::uuid(adapter);
        let is_new = identity.is_none() || !seen.contains(&identity);
        seen.push(identity);
        is_new
    });
    adapters
}

pub fn is_software(adapter: &Adapter) -> bool {
    adapter.get_info().device_type == DeviceType::Cpu
}
