//! Turns a WGSL kernel into a whole module for one device: resolves its `#if` lines, then appends
//! its arguments, bindings and accessors. Appending keeps the compiler's line numbers true.

mod conditions;

use super::{DType, Language, ParamKind, Signature};

const PRELUDE: &str = include_str!("../../../../shaders/lib/prelude.wgsl");

/// What the device offers a shader.
#[derive(Clone, Copy)]
pub struct Target {
    pub subgroups: bool,
    /// Arguments that do not fit travel in a storage buffer, bound after the others.
    pub immediate_bytes: usize,
    pub threads: u32,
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
    defined.push(("SUBGROUPS", if target.subgroups { "1" } else { "0" }));

    // This must come first, so it shares the source's first line.
    let enable = if signature.uses(DType::F64) || signature.uses(DType::C64) { "enable wgpu_f64; " } else { "" };
    let mut lines = vec![enable.to_owned() + &conditions::resolve(source, &defined)?, PRELUDE.to_owned()];
    lines.push(format!("const THREADS = {}u;", target.threads));
    lines.extend(constants.iter().map(|(name, value)| match DType::parse(value) {
        Some(dtype) => format!("alias {name} = {};", value_type(dtype)),
        None => format!("const {name} = {value}u;"),
    }));
    lines.extend(arguments(signature, target)?);
    lines.extend(
        signature
            .buffers()
            .enumerate()
            .map(|(binding, (name, element, writes))| buffer(binding, name, element, writes)),
    );
    Ok(lines.join("\n"))
}

/// The type in which a shader computes with elements of `dtype`.
fn value_type(dtype: DType) -> &'static str {
    match dtype {
        DType::U8 | DType::U32 => "u32",
        DType::I32 => "i32",
        DType::I64 => "i64",
        DType::F16 | DType::BF16 | DType::F32 => "f32",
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

/// A buffer's binding, and `name_load` and `name_store` when it has an element type.
fn buffer(binding: usize, name: &str, element: Option<DType>, writes: bool) -> String {
    let access = if writes { "read_write" } else { "read" };
    let declare = |item: &str| format!("@group(0) @binding({binding}) var<storage, {access}> {name}: array<{item}>;\n");
    let at = format!("(args.{name}_offset + i)");

    let (mut text, load, store);
    if let Some(dtype) = element.filter(|dtype| dtype.size() >= 4) {
        text = declare(value_type(dtype));
        load = format!("{name}[{at}]");
        store = format!("{name}[{at}] = value;");
    } else {
        // Narrow elements share a word with their neighbours, which other threads may be writing.
        text = declare(if writes { "atomic<u32>" } else { "u32" });
        let word =
            if writes { format!("atomicLoad(&{name}[at / per_word])") } else { format!("{name}[at / per_word]") };
        text += &format!(
            "fn {name}_load_bits(at: u32, per_word: u32) -> u32 {{ let bits = 32u / per_word; return ({word} >> (at % per_word * bits)) & (0xffffffffu >> (32u - bits)); }}\n"
        );
        if writes {
            text += &format!(
                "fn {name}_store_bits(at: u32, per_word: u32, value: u32) {{ let bits = 32u / per_word; let shift = at % per_word * bits; \
                 atomicAnd(&{name}[at / per_word], ~((0xffffffffu >> (32u - bits)) << shift)); atomicOr(&{name}[at / per_word], value << shift); }}\n"
            );
        }
        let Some(dtype) = element else { return text };
        let per_word = 4 / dtype.size();
        load = format!("{dtype}_from_bits({name}_load_bits({at}, {per_word}u))");
        store = format!("{name}_store_bits({at}, {per_word}u, {dtype}_to_bits(value));");
    }
    let value = element.map_or("u32", value_type);
    text += &format!("fn {name}_load(i: u32) -> {value} {{ return {load}; }}\n");
    if writes {
        text += &format!("fn {name}_store(i: u32, value: {value}) {{ {store} }}\n");
    }
    text
}
