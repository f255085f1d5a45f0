//! Code generation: prints a kernel's steps as PTX or as WGSL.

mod maths;
mod ptx;
mod ptx_step;
mod wgsl;
mod wgsl_memory;
mod wgsl_step;

use super::ir::{Code, Kind, Memory, Op, Parameter};
use crate::backend::Capabilities;
use crate::build::abi::Signature;
use crate::error::{Error, Result};
use crate::runtime::{Engine, Kernel};

/// The kernel in the language that a device of this kind runs.
pub fn kernel(code: &Code, device: &Capabilities) -> Result<Kernel> {
    let declare = |(number, parameter): (usize, &Parameter)| match parameter {
        Parameter::Buffer { dtype, writes } => format!("p{number}: &{}[{dtype}]", if *writes { "mut " } else { "" }),
        Parameter::Scalar(kind) => format!("p{number}: {}", kind.dtype()),
        Parameter::Indices(count) => format!("p{number}: [usize; {count}]"),
    };
    let list = code.parameters.iter().enumerate().map(declare).collect::<Vec<_>>().join(", ");
    let builder = Kernel::builder(&code.settings.name, &list).threads(code.settings.threads);
    if device.tier.is_none() {
        return builder.wgsl_with_bindings(wgsl::module(code)?).build();
    }
    let text = ptx::module(code, &Signature::parse(&list, &[]).map_err(Error::Compile)?);
    builder.ptx(text).shared_bytes(code.memories.iter().map(Memory::shared_bytes).sum()).build()
}

/// Checks that the device has the kernel's types and its shared memory.
pub fn check_fits(code: &Code, engine: &Engine) -> Result<()> {
    let device = engine.capabilities();
    for kind in [Kind::I64, Kind::F64].into_iter().filter(|kind| !device.supports(kind.dtype())) {
        if code.steps.iter().any(|step| step.kind == kind) || code.memories.iter().any(|memory| memory.cell == kind) {
            return engine.check_supports(kind.dtype());
        }
    }
    let mut bytes: usize = code.memories.iter().map(Memory::shared_bytes).sum();
    let for_shuffles = if device.tier.is_none() { 4 * code.settings.threads as usize } else { 0 };
    if bytes + for_shuffles > device.shared_bytes && code.steps.iter().any(|step| step.op == Op::Shuffle) {
        bytes += for_shuffles;
    }
    match code.memories.iter().max_by_key(|memory| memory.shared_bytes()).filter(|_| bytes > device.shared_bytes) {
        None => Ok(()),
        Some(largest) => Err(Error::Unsupported(format!(
            "kernel `{}` needs {bytes} bytes of shared memory, and the device has {}; its largest array is at {}",
            code.settings.name, device.shared_bytes, largest.site
        ))),
    }
}
