//! Validates shaders, so that a shader error is a build error.

use std::fs;
use std::path::{Path, PathBuf};

use naga::valid::{Capabilities, ValidationFlags, Validator};

use super::declaration::{Declaration, Variant};
use super::source::{Source, included};
use super::{Result, absolute, at};
use crate::build::abi::{Signature, block, spirv, wgsl};

/// Validates every variant, for a device with each optional feature and for one with none, and
/// returns the text to embed.
pub fn check_wgsl(source: &Source, declaration: &Declaration) -> Result<String> {
    let lines = source.files.iter().flat_map(|(_, text)| text.lines());
    let joined: String = lines.flat_map(|line| [if included(line).is_some() { "" } else { line }, "\n"]).collect();
    let path = source.path().display().to_string();

    for variant in &declaration.variants {
        for (subgroups, immediate_bytes) in [(true, 128), (false, 0)] {
            let target = wgsl::Target {
                has_bindings: false,
                subgroups,
                rounds_halves: subgroups,
                fast_math: !subgroups,
                small_shared_memory: !subgroups,
                immediate_bytes,
                threads: 64,
            };
            check_module(&joined, &path, variant, target)
                .map_err(|message| format!("{path}, in variant `{}`:\n{message}", variant.name))?;
        }
    }
    Ok(joined)
}

fn check_module(source: &str, path: &str, variant: &Variant, target: wgsl::Target) -> Result<()> {
    let expand =
        |threads| wgsl::expand(source, &variant.signature, &variant.constants(), wgsl::Target { threads, ..target });
    let parse =
        |text: &str| naga::front::wgsl::parse_str(text).map_err(|error| error.emit_to_string_with_path(text, path));
    let (text, _) =
        wgsl::fit_workgroup(variant.threads, target.threads, expand, |text| threads_of_main(&parse(text)?))?;

    let (module, mut allowed) = (parse(&text)?, Capabilities::all());
    allowed.set(Capabilities::SUBGROUP, target.subgroups);
    let validation = Validator::new(ValidationFlags::all(), allowed).validate(&module);
    validation.map_err(|error| error.emit_to_string_with_path(&text, path))?;
    threads_of_main(&module)?;
    check_bindings(&module, &variant.signature, target)
}

fn threads_of_main(module: &naga::Module) -> Result<u32> {
    let main = module.entry_points.iter().find(|entry| entry.name == "main").ok_or(wgsl::NEEDS_MAIN)?;
    wgsl::workgroup_threads(main.workgroup_size, main.workgroup_size_overrides.is_some())
}

fn check_bindings(module: &naga::Module, signature: &Signature, target: wgsl::Target) -> Result<()> {
    let bound = module.global_variables.iter().filter(|(_, variable)| variable.binding.is_some()).count();
    if bound != signature.buffers().count() + usize::from(!target.uses_immediates(signature)) {
        return Err("it declares a binding of its own; declare buffers in `//@ args`".into());
    }
    Ok(())
}

/// Checks a module's interface, and returns its full path.
pub fn check_spirv(path: &Path, variant: &Variant) -> Result<PathBuf> {
    let words = spirv::words(&fs::read(path).map_err(at(path))?).map_err(at(path))?;
    let threads = spirv::check(&words, &variant.signature).map_err(at(path))?;
    block::agree(threads, variant.threads).map_err(at(path))?;
    absolute(path)
}
