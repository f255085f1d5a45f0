//! A program as WGSL. Step `n` is the value `vn`.

use std::collections::BTreeMap;

use super::{Binary, Class, Id, Memory, Op, Place};
use crate::build::abi::DType;

pub fn module(real: DType, steps: &[(Class, Op)], shared: usize) -> String {
    let mut body = String::new();
    // Results are stored last, under one branch for each guard: drivers do not merge the branches themselves.
    let mut results: BTreeMap<Id, String> = BTreeMap::new();
    for (id, &(class, op)) in steps.iter().enumerate() {
        match op {
            Op::Store { place: place @ Place { memory: Memory::Buffer(_), .. }, re, im, guard: Some(test) } => {
                *results.entry(test).or_default() += &format!("        {}\n", store(place, re, im));
            }
            _ => body += &format!("    {}\n", line(real, id, (class, op))),
        }
    }
    body.extend(results.iter().map(|(test, stores)| format!("    if v{test} {{\n{stores}    }}\n")));
    format!(
        "var<workgroup> exchange: array<{real}, {}>;\n\
         @compute @workgroup_size(THREADS)\nfn main(at: Position) {{\n{body}}}\n",
        shared.max(1)
    )
}

fn element(Place { memory, base, offset }: Place) -> String {
    match memory {
        Memory::Shared => format!("exchange[v{base} + {offset}u]"),
        Memory::Buffer(name) => format!("{name}[args.{name}_offset + v{base} + {offset}u]"),
    }
}

fn store(place: Place, re: Id, im: Option<Id>) -> String {
    let value = im.map_or(format!("v{re}"), |im| format!("vec2(v{re}, v{im})"));
    format!("{} = {value};", element(place))
}

fn line(real: DType, id: Id, (class, op): (Class, Op)) -> String {
    let value = match op {
        Op::Thread => "at.thread".into(),
        Op::Block => "block_index(at)".into(),
        Op::Argument(name) => format!("args.{name}"),
        Op::Literal(word) if class == Class::Word => format!("{word}u"),
        Op::Literal(bits) if real == DType::F64 => format!("{:e}lf", f64::from_bits(bits)),
        Op::Literal(bits) => format!("{:e}f", f64::from_bits(bits) as f32),
        Op::Binary(binary, a, b) => match binary {
            Binary::Add => format!("v{a} + v{b}"),
            Binary::Subtract => format!("v{a} - v{b}"),
            Binary::Multiply => format!("v{a} * v{b}"),
            Binary::Divide => format!("v{a} / v{b}"),
            Binary::Min => format!("min(v{a}, v{b})"),
            Binary::And => format!("v{a} & v{b}"),
            Binary::Less => format!("v{a} < v{b}"),
        },
        Op::Negate(a) => format!("-v{a}"),
        Op::Select { test, yes, no } => format!("select(v{no}, v{yes}, v{test})"),
        Op::ToReal(a) => format!("{real}(bitcast<i32>(v{a}))"),
        Op::Truncate(a) => format!("bitcast<u32>(i32(v{a}))"),
        Op::Load(place) => element(place),
        Op::Part(pair, part) => format!("v{pair}[{part}]"),
        Op::Store { place, re, im, guard: None } => return store(place, re, im),
        Op::Store { place, re, im, guard: Some(test) } => return format!("if v{test} {{ {} }}", store(place, re, im)),
        Op::Barrier => return "workgroupBarrier();".into(),
    };
    format!("let v{id} = {value};")
}
