//! One step's value as a WGSL expression.

use crate::error::{Error, Result};
use crate::kernel::ir::{Code, Kind, Op, Step};

pub fn type_name(kind: Kind) -> String {
    format!("{kind:?}").to_lowercase()
}

pub fn expression(code: &Code, step: &Step) -> Result<String> {
    let [a, b, c, _] = step.inputs.map(|id| format!("v{id}"));
    let (kind, name, from) = (step.kind, type_name(step.kind), code.source_kind(step));
    let infix = |symbol| format!("{a} {symbol} {b}");
    let call = |function: &str| {
        format!("{function}({})", Vec::from_iter(step.inputs().map(|input| format!("v{input}"))).join(", "))
    };
    // A compiler that assumes no NaN may turn a comparison around.
    let compare = |symbol| match from.is_float() {
        true => format!("({a} {symbol} {b}) & !is_nan(f32({a})) & !is_nan(f32({b}))"),
        false => infix(symbol),
    };
    Ok(match step.op {
        Op::Literal(bits) => literal(kind, bits),
        Op::Thread => "thread".into(),
        Op::Block => "block_index(at)".into(),
        Op::Read => a,
        Op::Part(cell) => format!("{a}[{cell}]"),
        Op::Group => call(&format!("vec{}", step.inputs().count())),
        Op::Shuffle => format!("shuffle({a}, {b}, thread)"),
        Op::Add => infix("+"),
        Op::Subtract => infix("-"),
        Op::Multiply => infix("*"),
        Op::Divide => infix("/"),
        Op::And => infix("&"),
        Op::Or => infix("|"),
        Op::Xor if kind == Kind::Bool => infix("!="),
        Op::Xor => infix("^"),
        Op::ShiftLeft => infix("<<"),
        Op::ShiftRight => infix(">>"),
        Op::RotateLeft(bits) => format!("({a} << {bits}u) | ({a} >> {}u)", 32 - bits),
        Op::Less => compare("<"),
        Op::LessOrEqual => compare("<="),
        Op::Equal => compare("=="),
        Op::IsNan => format!("is_nan(f32({a}))"),
        Op::Negate => format!("-{a}"),
        Op::Not if kind == Kind::Bool => format!("!{a}"),
        Op::Not => format!("~{a}"),
        Op::MultiplyAdd => call("fma"),
        Op::Min => call("min"),
        Op::Max => call("max"),
        Op::Abs => call("abs"),
        Op::Sqrt => call("sqrt"),
        Op::Exp2 => call("exp2"),
        Op::Floor => call("floor"),
        Op::Nearest => call("round"),
        Op::CountOnes => call("countOneBits"),
        Op::FromHalf => call("f16_from_bits"),
        Op::ToHalf => call("f16_to_bits"),
        Op::Select => format!("select({c}, {b}, {a})"),
        // naga extends the sign, even of an unsigned number.
        Op::Convert if (from, kind) == (Kind::U32, Kind::I64) => format!("i64({a}) & 0xffffffffli"),
        Op::Convert => call(&name),
        Op::Bitcast => call(&format!("bitcast<{name}>")),
        Op::Call(function) if kind == Kind::F64 => {
            return Err(Error::Unsupported(format!("{function} of f64: shaders have no f64 maths functions")));
        }
        Op::Call(function) => call(&format!("math_{function}")),
        op => unreachable!("{op:?} is a statement"),
    })
}

fn literal(kind: Kind, bits: u64) -> String {
    let (single, double) = (f32::from_bits(bits as u32), f64::from_bits(bits));
    match kind {
        Kind::Bool => (bits != 0).to_string(),
        Kind::U32 => format!("{bits}u"),
        Kind::I32 => format!("bitcast<i32>({bits}u)"),
        Kind::I64 => format!("bitcast<i64>({bits}lu)"),
        Kind::F32 if single.is_normal() || bits == 0 => format!("{single:e}f"),
        Kind::F32 => format!("bitcast<f32>({bits:#x}u)"),
        Kind::F64 if double.is_finite() => format!("{double:e}lf"),
        Kind::F64 => format!("f64(bitcast<f32>({:#x}u))", (double as f32).to_bits()),
    }
}
