//! The header that precedes a `.cu` file: the kernel's name, constants and `Args`.

use super::declaration::Variant;
use crate::build::abi::{DType, ParamKind};

pub fn generate(variant: &Variant) -> String {
    let constants = variant.constants();
    let mut lines = vec!["#include <stdint.h>".to_owned()];
    // Each of these headers doubles the compile time, so a kernel gets only those that it needs.
    for (dtype, header) in [(DType::F16, "cuda_fp16.h"), (DType::BF16, "cuda_bf16.h")] {
        if variant.signature.uses(dtype) {
            lines.push(format!("#include <{header}>"));
        }
    }
    lines.push(format!("#define KERNEL {}", variant.name));
    if variant.signature.uses(DType::E4M3) {
        lines.push("struct e4m3 { uint8_t bits; };".into());
    }
    lines.extend(variant.threads.map(|threads| format!("constexpr int THREADS = {threads};")));
    lines.extend(variant.shared_bytes.map(|bytes| format!("constexpr int SHARED_BYTES = {bytes};")));
    lines.extend(constants.iter().map(|(name, value)| match DType::parse(value) {
        Some(dtype) => format!("using {name} = {};", type_name(dtype)),
        None => format!("constexpr int {name} = {value};"),
    }));
    lines.push("struct alignas(64) Tiles { uint64_t opaque[16]; };\nstruct Args {".into());
    lines.extend(variant.signature.params.iter().map(|param| {
        let name = &param.name;
        match param.kind {
            ParamKind::Buffer { element, writes, .. } => {
                format!("  {}{}* {name};", if writes { "" } else { "const " }, element.map_or("void", type_name))
            }
            ParamKind::Tiles { .. } => format!("  Tiles {name};"),
            ParamKind::Scalar(dtype) => format!("  {} {name};", type_name(dtype)),
            ParamKind::Index => format!("  uint64_t {name};"),
            ParamKind::Indices(count) => format!("  uint64_t {name}[{count}];"),
        }
    }));
    lines.join("\n") + "\n};\n"
}

fn type_name(dtype: DType) -> &'static str {
    match dtype {
        DType::U8 => "uint8_t",
        DType::I8 => "int8_t",
        DType::I16 => "int16_t",
        DType::E4M3 => "e4m3",
        DType::I32 => "int32_t",
        DType::U32 => "uint32_t",
        DType::I64 => "int64_t",
        DType::F16 => "__half",
        DType::BF16 => "__nv_bfloat16",
        DType::F32 => "float",
        DType::F64 => "double",
        DType::C32 => "float2",
        DType::C64 => "double2",
    }
}
