//! One step of a formula as PTX. Floats round at every step, so no product fuses with a sum.

use super::ptx::Code;
use crate::build::abi::DType;
use crate::expr::trace::{Kind, Op, Step};

pub fn type_name(kind: Kind) -> &'static str {
    match kind {
        Kind::Bool => "pred",
        Kind::I32 => "s32",
        Kind::U32 => "u32",
        Kind::I64 => "s64",
        Kind::F32 => "f32",
        Kind::F64 => "f64",
    }
}

/// `from` is the kind of the step's first input.
pub fn write(code: &mut Code, step: &Step, from: Kind, [a, b, c]: [&str; 3]) -> String {
    let (kind, name, source) = (step.kind, type_name(step.kind), type_name(from));
    let raw = if kind == Kind::Bool { "pred".into() } else { format!("b{}", 8 * kind.dtype().size()) };
    let rounding = if kind.is_float() { ".rn" } else { "" };
    let mut set = |instruction: String, sources: &[&str]| code.set(name, &instruction, sources);
    match step.op {
        Op::Literal(bits) => {
            let bits = if kind.dtype().size() == 8 { bits } else { bits & 0xffff_ffff };
            set(format!("mov.{raw}"), &[&format!("{bits:#x}")])
        }
        Op::Add => set(format!("add{rounding}.{name}"), &[a, b]),
        Op::Subtract => set(format!("sub{rounding}.{name}"), &[a, b]),
        Op::Multiply => set(format!("mul{}.{name}", if kind.is_float() { ".rn" } else { ".lo" }), &[a, b]),
        Op::Divide => set(format!("div{rounding}.{name}"), &[a, b]),
        Op::Negate => set(format!("neg.{name}"), &[a]),
        Op::Abs => set(format!("abs.{name}"), &[a]),
        Op::Sqrt => set(format!("sqrt.rn.{name}"), &[a]),
        Op::Less => set(format!("setp.lt.{source}"), &[a, b]),
        Op::LessOrEqual => set(format!("setp.le.{source}"), &[a, b]),
        Op::Equal => set(format!("setp.eq.{source}"), &[a, b]),
        Op::IsNan => set(format!("setp.nan.{source}"), &[a, a]),
        Op::And => set(format!("and.{raw}"), &[a, b]),
        Op::Or => set(format!("or.{raw}"), &[a, b]),
        Op::Xor => set(format!("xor.{raw}"), &[a, b]),
        Op::Not => set(format!("not.{raw}"), &[a]),
        Op::ShiftRight(bits) => set("shr.u32".into(), &[a, &bits.to_string()]),
        Op::RotateLeft(bits) => set("shf.l.wrap.b32".into(), &[a, a, &bits.to_string()]),
        Op::Select => set(format!("selp.{name}"), &[b, c, a]),
        Op::Convert => {
            let rounding = match (from, kind) {
                (Kind::F32, Kind::F64) => "",
                _ if from.is_float() && !kind.is_float() => ".rzi",
                _ => rounding,
            };
            set(format!("cvt{rounding}.{name}.{source}"), &[a])
        }
        Op::Round(dtype) => {
            let bits = narrow(code, dtype, a);
            widen(code, dtype, bits)
        }
        Op::Call(function) => {
            let result = code.declare(name);
            code.line(format!("{{ .param .{raw} x; .param .{raw} y; .param .{raw} z;"));
            code.line(format!("st.param.{name} [x], {a}; st.param.{name} [y], {b};"));
            let list = if function == "pow" { "x, y" } else { "x" };
            code.line(format!("call.uni (z), math_{function}_{name}, ({list}); ld.param.{name} {result}, [z]; }}"));
            result
        }
        Op::Load { .. } | Op::Offset | Op::Scalar(_) => unreachable!("the kernel's frame supplies these"),
    }
}

/// The value of a narrow element, from the low bits of a word.
pub fn widen(code: &mut Code, dtype: DType, bits: String) -> String {
    match dtype {
        DType::F16 => {
            let half = code.set("b16", "cvt.u16.u32", &[&bits]);
            code.set("f32", "cvt.f32.f16", &[&half])
        }
        DType::BF16 => code.set("f32", "shl.b32", &[&bits, "16"]),
        _ => bits,
    }
}

/// A word that holds just the bits of a narrow element.
pub fn narrow(code: &mut Code, dtype: DType, value: &str) -> String {
    match dtype {
        DType::F16 => {
            let half = code.set("b16", "cvt.rn.f16.f32", &[value]);
            code.set("b32", "cvt.u32.u16", &[&half])
        }
        // The instruction for this needs tier 80.
        DType::BF16 => {
            let bits = code.set("b32", "mov.b32", &[value]);
            let odd = code.set("b32", "bfe.u32", &[&bits, "16", "1"]);
            let half = code.set("b32", "add.u32", &[&odd, "0x7fff"]);
            let rounded = code.set("b32", "add.u32", &[&bits, &half]);
            let high = code.set("b32", "shr.u32", &[&rounded, "16"]);
            let is_nan = code.set("pred", "setp.nan.f32", &[value, value]);
            code.set("b32", "selp.b32", &["0x7fff", &high, &is_nan])
        }
        _ => code.set("b32", "and.b32", &[value, "0xff"]),
    }
}
