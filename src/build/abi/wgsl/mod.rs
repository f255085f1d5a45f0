//! Turns a WGSL kernel into a whole module for one device: resolves its `#if` lines, then appends
//! its arguments, bindings and accessors. Appending keeps the compiler's line numbers true.

mod buffers;
mod conditions;
mod workgroup;

pub use workgroup::{NEEDS_MAIN, fit_workgroup, workgroup_threads};

use super::{DType, Language, ParamKind, Signature};

const PRELUDE: &str = include_str!("../../../../shaders/lib/prelude.wgsl");

/// What the device offers a shader.
#[derive(Clone, Copy)]
pub struct Target {
    pub subgroups: bool,
    /// Whether `pack2x16float` is known to round as IEEE 754 does.
    pub rounds_halves: bool,
    /// Whether the compiler may reorder sums.
    pub fast_math: bool,
    /// Whether there are under 32 KiB of shared memory.
    pub small_shared_memory: bool,
    /// Arguments that do not fit travel in a storage buffer, bound after the others.
    pub immediate_bytes: usize,
    pub threads: u32,
    /// Whether the source declares its buffers itself.
    pub has_bindings: bool,
}

impl Target {
    pub fn uses_immediates(&self, signature: &Signature) -> bool {
        signature.layout(Language::Shader).1 <= self.immediate_bytes
    }
}

/// The module for `source`, with the variant's `constants`.
pub fn expand(
    source: &str,
    signature: &Signature,
    constants: &[(&str, &str)],
    target: Target,
) -> Result<String, String> {
    let mut defined = constants.to_vec();
    let flag = |is_set| if is_set { "1" } else { "0" };
    defined.extend([
        ("SUBGROUPS", flag(target.subgroups)),
        ("FAST_MATH", flag(target.fast_math)),
        ("SMALL_SHARED_MEMORY", flag(target.small_shared_memory)),
    ]);

    let prelude = conditions::resolve(PRELUDE, &[("ROUNDS_HALVES", flag(target.rounds_halves))])?;
    // This must come first, so it shares the source's first line.
    let enable = if signature.uses(DType::F64) || signature.uses(DType::C64) { "enable wgpu_f64; " } else { "" };
    let mut lines = vec![enable.to_owned() + &conditions::resolve(source, &defined)?, prelude];
    lines.push(format!("const THREADS = {}u;", target.threads));
    lines.extend(constants.iter().map(|(name, value)| match DType::parse(value) {
        Some(dtype) => format!("alias {name} = {};", value_type(dtype)),
        None => format!("const {name} = {value}u;"),
    }));
    lines.extend(arguments(signature, target)?);
    let bound = signature.params.iter().filter(|param| matches!(param.kind, ParamKind::Buffer { .. }));
    let bound = bound.filter(|_| !target.has_bindings);
    lines.extend(bound.enumerate().map(|(binding, param)| buffers::declare(binding, param)));
    Ok(lines.join("\n"))
}

/// The type in which a shader computes with elements of `dtype`.
fn value_type(dtype: DType) -> &'static str {
    match dtype {
        DType::U8 | DType::U32 => "u32",
        DType::I8 | DType::I16 | DType::I32 => "i32",
        DType::I64 => "i64",
        DType::E4M3 | DType::F16 | DType::BF16 | DType::F32 => "f32",
        DType::F64 => "f64",
        DType::C32 => "vec2<f32>",
        DType::C64 => "vec2<f64>",
    }
}

fn arguments(signature: &Signature, target: Target) -> Result<Vec<String>, String> {
    if signature.params.is_empty() {
        return Ok(Vec::new());
    }
    let (mut members, mut lines) = (Vec::new(), Vec::new());
    for param in &signature.params {
        let name = &param.name;
        match param.kind {
            ParamKind::Buffer { .. } => members.push(format!("{name}_offset: u32")),
            ParamKind::Scalar(dtype) => members.push(format!("{name}: {}", value_type(dtype))),
            ParamKind::Index => members.push(format!("{name}: u32")),
            // Immediates cannot hold arrays.
            ParamKind::Indices(count) => {
                members.extend((0..count).map(|i| format!("{name}_{i}: u32")));
                let items: Vec<String> = (0..count).map(|i| format!("args.{name}_{i}")).collect();
                lines
                    .push(format!("fn args_{name}() -> array<u32, {count}> {{ return array({}); }}", items.join(", ")));
            }
            ParamKind::Tiles { .. } => return Err(format!("argument `{name}`: tiles exist in CUDA alone")),
        }
    }
    lines.push(format!("struct Args {{ {} }}", members.join(", ")));
    lines.push(if target.uses_immediates(signature) {
        "var<immediate> args: Args;".into()
    } else {
        format!("@group(0) @binding({}) var<storage, read> args: Args;", signature.buffers().count())
    });
    Ok(lines)
}
