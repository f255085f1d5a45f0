//! Compiles each variant of a GLSL kernel to SPIR-V, unless the cache has it.

use std::env;
use std::path::PathBuf;
use std::process::Command;

use super::declaration::{Declaration, Variant};
use super::outputs::{Outputs, publish};
use super::source::Source;
use super::{Result, shaders};

const FLAGS: [&str; 3] = ["-fshader-stage=compute", "--target-env=vulkan1.2", "-O"];

/// Each variant's module.
pub fn compile(outputs: &mut Outputs, source: &Source, declaration: &Declaration) -> Result<Vec<PathBuf>> {
    let entry = outputs.entry(&declaration.name, &FLAGS, source, &[]);
    let build = |variant: &Variant| {
        let (output, is_missing) = outputs.place(&entry.join(format!("{}.spv", variant.name)))?;
        if is_missing {
            println!("cargo:rerun-if-env-changed=GLSLC");
            let mut command = Command::new(env::var_os("GLSLC").unwrap_or("glslc".into()));
            command.args(FLAGS).arg(source.path()).args(["-o", "-"]);
            command.args(variant.constants().iter().map(|(name, value)| format!("-D{name}={value}")));
            command.args(declaration.threads.map(|threads| format!("-DTHREADS={threads}")));
            let run = command.output().map_err(|error| outputs.needs(source.path(), "glslc", &error.to_string()))?;
            if !run.status.success() {
                return Err(format!("glslc failed on `{}`:\n{}", variant.name, String::from_utf8_lossy(&run.stderr)));
            }
            publish(&output, &run.stdout)?;
        }
        shaders::check_spirv(&output, variant, declaration.threads)
    };
    declaration.variants.iter().map(build).collect()
}
