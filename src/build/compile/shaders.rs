//! Validates shaders, so that a shader error is a build error.

use std::fs;
use std::path::{Path, PathBuf};

use naga::valid::{Capabilities, ValidationFlags, Validator};

use super::declaration::{Declaration, Variant};
use super::source::{Source, included};
use super::{Result, absolute, at};
use crate::build::abi::{Signature, spirv, wgsl};

/// Validates every variant, for a device with each optional feature and for one with none, and
/// returns the text to embed.
pub fn check_wgsl(source: &Source, declaration: &Declaration) -> Result<String> {
    let lines = source.files.iter().flat_map(|(_, text)| text.lines());
    let joined: String = lines.flat_map(|line| [if included(line).is_some() { "" } else { line }, "\n"]).collect();
    let path = source.path().display().to_string();
    let threads = declaration.threads.unwrap_or(64);

    for variant in &declaration.variants {
        for (subgroups, immediate_bytes) in [(true, 128), (false, 0)] {
            let target = wgsl::Target { subgroups, rounds_halves: subgroups, immediate_bytes, threads };
            let text =
                wgsl::expand(&joined, &variant.signature, &variant.constants(), target).map_err(at(source.path()))?;
            let mut allowed = Capabilities::all();
            allowed.set(Capabilities::SUBGROUP, subgroups);
            let failed = |message| format!("in variant `{}`:\n{message}", variant.name);
            let module = naga::front::wgsl::parse_str(&text)
                .map_err(|error| failed(error.emit_to_string_with_path(&text, &path)))?;
            let validation = Validator::new(ValidationFlags::all(), allowed).validate(&module);
            validation.map_err(|error| failed(error.emit_to_string_with_path(&text, &path)))?;
            check_interface(&module, &variant.signature, target).map_err(at(source.path()))?;
        }
    }
    Ok(joined)
}

fn check_interface(module: &naga::Module, signature: &Signature, target: wgsl::Target) -> Result<()> {
    if !module.entry_points.iter().any(|entry| entry.name == "main" && entry.workgroup_size == [target.threads, 1, 1]) {
        return Err("it needs `@compute @workgroup_size(THREADS) fn main`".into());
    }
    let bound = module.global_variables.iter().filter(|(_, variable)| variable.binding.is_some()).count();
    if bound != signature.buffers().count() + usize::from(!target.uses_immediates(signature)) {
        return Err("it declares a binding of its own; declare buffers in `//@ args`".into());
    }
    Ok(())
}

/// Checks a module's interface, and returns its full path.
pub fn check_spirv(path: &Path, variant: &Variant, declared: Option<u32>) -> Result<PathBuf> {
    let words = spirv::words(&fs::read(path).map_err(at(path))?).map_err(at(path))?;
    let threads = spirv::check(&words, &variant.signature).map_err(at(path))?;
    if let Some(declared) = declared.filter(|&declared| declared != threads) {
        return Err(format!("{} has {threads} threads a block, but {declared} are declared", path.display()));
    }
    absolute(path)
}
