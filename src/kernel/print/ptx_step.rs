//! One step of arithmetic as PTX.

use super::maths;
use crate::kernel::ir::{Code, Kind, Op, Step};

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

pub fn compute(code: &Code, id: usize, step: &Step, [a, b, c, _]: &[String; 4]) -> String {
    let (kind, from) = (step.kind, code.source_kind(step));
    let (name, source) = (type_name(kind), type_name(from));
    let raw = if kind == Kind::Bool { "pred".into() } else { format!("b{}", 8 * kind.size()) };
    let rounding = if kind.is_float() { ".rn" } else { "" };
    // A product and a sum that name their rounding are never fused.
    let unfused = if code.settings.relaxed { "" } else { rounding };
    let (instruction, sources) = match step.op {
        Op::Add => (format!("add{unfused}.{name}"), vec![a, b]),
        Op::Subtract => (format!("sub{unfused}.{name}"), vec![a, b]),
        Op::Multiply => (format!("mul{}.{name}", if kind.is_float() { unfused } else { ".lo" }), vec![a, b]),
        Op::Divide => (format!("div{rounding}.{name}"), vec![a, b]),
        Op::MultiplyAdd => (format!("fma.rn.{name}"), vec![a, b, c]),
        Op::Min => (format!("min.{name}"), vec![a, b]),
        Op::Max => (format!("max.{name}"), vec![a, b]),
        Op::Negate => (format!("neg.{name}"), vec![a]),
        Op::Abs => (format!("abs.{name}"), vec![a]),
        Op::Sqrt => (format!("sqrt.rn.{name}"), vec![a]),
        Op::Exp2 => ("ex2.approx.ftz.f32".into(), vec![a]),
        Op::Floor => (format!("cvt.rmi.{name}.{name}"), vec![a]),
        Op::Nearest => (format!("cvt.rni.{name}.{name}"), vec![a]),
        Op::Less => (format!("setp.lt.{source}"), vec![a, b]),
        Op::LessOrEqual => (format!("setp.le.{source}"), vec![a, b]),
        Op::Equal => (format!("setp.eq.{source}"), vec![a, b]),
        Op::IsNan => (format!("setp.nan.{source}"), vec![a, a]),
        Op::And => (format!("and.{raw}"), vec![a, b]),
        Op::Or => (format!("or.{raw}"), vec![a, b]),
        Op::Xor => (format!("xor.{raw}"), vec![a, b]),
        Op::Not => (format!("not.{raw}"), vec![a]),
        Op::ShiftLeft => (format!("shl.{raw}"), vec![a, b]),
        Op::ShiftRight => (format!("shr.{name}"), vec![a, b]),
        Op::CountOnes => ("popc.b32".into(), vec![a]),
        Op::Select => (format!("selp.{name}"), vec![b, c, a]),
        Op::Convert => {
            let rounding = match (from, kind) {
                (Kind::F32, Kind::F64) => "",
                _ if from.is_float() && !kind.is_float() => ".rzi",
                _ => rounding,
            };
            (format!("cvt{rounding}.{name}.{source}"), vec![a])
        }
        Op::Bitcast => (format!("mov.{raw}"), vec![a]),
        _ => return format!(".reg .{name} %v{id}; {}", compound(id, step, a, b)),
    };
    format!(".reg .{name} %v{id}; {instruction} %v{id}, {};", Vec::from_iter(sources.into_iter().cloned()).join(", "))
}

/// The steps that are not one instruction on their inputs.
fn compound(id: usize, step: &Step, a: &str, b: &str) -> String {
    match step.op {
        Op::RotateLeft(bits) => format!("shf.l.wrap.b32 %v{id}, {a}, {a}, {bits};"),
        Op::FromHalf => format!(".reg .b16 %h{id}; cvt.u16.u32 %h{id}, {a}; cvt.f32.f16 %v{id}, %h{id};"),
        Op::ToHalf => format!(".reg .b16 %h{id}; cvt.rn.f16.f32 %h{id}, {a}; cvt.u32.u16 %v{id}, %h{id};"),
        Op::Call(function) => {
            maths::ptx_call(function, type_name(step.kind), &[a, b][..step.inputs().count()], &format!("%v{id}"))
        }
        op => unreachable!("{op:?} is no arithmetic"),
    }
}
