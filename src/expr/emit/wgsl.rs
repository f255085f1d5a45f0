//! A formula as WGSL.

use super::{MAX_RANK, packets_per_thread};
use crate::error::{Error, Result};
use crate::expr::trace::{Formula, Kind, Op, Step};

const MATH: &str = include_str!("../../../shaders/lib/math.wgsl");

fn type_name(kind: Kind) -> String {
    format!("{kind:?}").to_lowercase()
}

pub fn module(formula: &Formula, width: usize) -> Result<String> {
    let Formula { operands, steps, result: [re, im] } = formula;
    let value_type = |index: usize| {
        let part = type_name(Kind::of(operands[index]));
        if operands[index].is_complex() { format!("vec2<{part}>") } else { part }
    };
    let read: Vec<usize> = (0..operands.len()).filter(|&index| formula.reads(index)).collect();
    let each_read = |text: &dyn Fn(usize) -> String| read.iter().map(|&index| text(index)).collect::<String>();

    let mut text = String::new();
    if steps.iter().any(|step| step.kind == Kind::F64) {
        text += "enable wgpu_f64;\n";
    }
    let parameters = each_read(&|i| format!(", in{i}: {}", value_type(i)));
    text += &format!("fn formula(offset: u32{parameters}) -> {} {{\n", value_type(0));
    for (id, step) in steps.iter().enumerate() {
        text += &format!("    let v{id}: {} = {};\n", type_name(step.kind), expression(formula, step)?);
    }
    text += &if operands[0].is_complex() {
        format!("    return vec2(v{re}, v{im});\n}}\n")
    } else {
        format!("    return v{re};\n}}\n")
    };

    text += &format!(
        "
// A packet's index along each axis, innermost first.
fn locate(packet: u32) -> vec4<u32> {{
    let i = min(packet, args.packets - 1u);
    if args.rank <= 1u {{ return vec4(i * {width}u, 0u, 0u, 0u); }}
    let j = i / args.shape_0;
    if args.rank == 2u {{ return vec4(i % args.shape_0 * {width}u, j, 0u, 0u); }}
    let k = j / args.shape_1;
    return vec4(i % args.shape_0 * {width}u, j % args.shape_1, k % args.shape_2, k / args.shape_2);
}}
"
    );
    let offset = |i: usize, at: &str| {
        let terms: Vec<String> = (0..MAX_RANK).map(|axis| format!("{at}[{axis}] * args.strides{i}_{axis}")).collect();
        terms.join(" + ")
    };
    text += &each_read(&|i| {
        let (value, repeated) = (value_type(i), vec!["one"; width].join(", "));
        format!(
            "
fn fetch{i}(at: vec4<u32>) -> array<{value}, {width}> {{
    let i = {};
    if args.strides{i}_0 == 0u {{ let one = x{i}_load(i); return array({repeated}); }}
    return x{i}_load_packet(i);
}}
",
            offset(i, "at")
        )
    });

    let turns = packets_per_thread(width);
    text += "\n@compute @workgroup_size(THREADS)\nfn main(at: Position) {\n";
    for turn in 0..turns {
        text += &format!("    let packet{turn} = (block_index(at) * {turns}u + {turn}u) * THREADS + at.thread;\n");
        text += &format!("    let at{turn} = locate(packet{turn});\n");
        text += &each_read(&|i| format!("    let in{i}_{turn} = fetch{i}(at{turn});\n"));
    }
    for turn in 0..turns {
        let call = |lane| format!("formula(to + {lane}u{})", each_read(&|i| format!(", in{i}_{turn}[{lane}]")));
        let (to, results) = (offset(0, &format!("at{turn}")), (0..width).map(call).collect::<Vec<_>>().join(", "));
        text += &format!(
            "    if packet{turn} < args.packets {{\n        let to = {to};\n        x0_store_packet(to, array({results}));\n    }}\n"
        );
    }
    let needs_math = steps.iter().any(|step| matches!(step.op, Op::Call(_)));
    Ok(text + "}\n" + if needs_math { MATH } else { "" })
}

fn expression(formula: &Formula, step: &Step) -> Result<String> {
    let [a, b, c] = step.inputs.map(|id| format!("v{id}"));
    let (kind, from) = (step.kind, formula.steps[usize::from(step.inputs[0])].kind);
    let infix = |symbol| format!("{a} {symbol} {b}");
    // A compiler that assumes no NaN may turn a comparison around.
    let compare = |symbol| match from.is_float() {
        true => format!("({a} {symbol} {b}) & !is_nan(f32({a})) & !is_nan(f32({b}))"),
        false => infix(symbol),
    };
    Ok(match step.op {
        Op::Load { operand, part } if formula.operands[usize::from(operand)].is_complex() => {
            format!("in{operand}[{part}]")
        }
        Op::Load { operand, .. } => format!("in{operand}"),
        Op::Offset => "offset".into(),
        Op::Scalar(index) => format!("args.scalar{index}"),
        Op::Literal(bits) => match kind {
            Kind::F32 => format!("bitcast<f32>({}u)", bits as u32),
            Kind::F64 => format!("{:e}lf", f64::from_bits(bits)),
            Kind::I64 => format!("bitcast<i64>({bits}lu)"),
            Kind::I32 => format!("bitcast<i32>({}u)", bits as u32),
            Kind::U32 | Kind::Bool => format!("{}u", bits as u32),
        },
        Op::Add => infix("+"),
        Op::Subtract => infix("-"),
        Op::Multiply => infix("*"),
        Op::Divide => infix("/"),
        Op::And => infix("&"),
        Op::Or => infix("|"),
        Op::Xor => infix("^"),
        Op::Less => compare("<"),
        Op::LessOrEqual => compare("<="),
        Op::Equal => compare("=="),
        Op::IsNan => format!("is_nan(f32({a}))"),
        Op::Negate => format!("-{a}"),
        Op::Not => format!("!{a}"),
        Op::Abs => format!("abs({a})"),
        Op::Sqrt => format!("sqrt({a})"),
        Op::ShiftRight(bits) => format!("{a} >> {bits}u"),
        Op::RotateLeft(bits) => format!("({a} << {bits}u) | ({a} >> {}u)", 32 - bits),
        Op::Select => format!("select({c}, {b}, {a})"),
        // naga extends the sign, even of an unsigned number.
        Op::Convert if (from, kind) == (Kind::U32, Kind::I64) => format!("i64({a}) & 0xffffffffli"),
        Op::Convert => format!("{}({a})", type_name(kind)),
        Op::Round(dtype) => format!("{dtype}_from_bits({dtype}_to_bits({a}))"),
        Op::Call(name) if kind == Kind::F64 => {
            return Err(Error::Unsupported(format!("{name} of f64: shaders have no f64 maths functions")));
        }
        Op::Call("pow") => format!("math_pow({a}, {b})"),
        Op::Call(name) => format!("math_{name}({a})"),
    })
}
