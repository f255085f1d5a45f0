//! A program as PTX. Step `n` sets register `%vn`.

use super::{Binary, Class, Footprint, Id, Memory, Op, Place, Program};
use crate::build::abi::{DType, Language, Signature};

struct Printer<'a> {
    real: DType,
    steps: &'a [(Class, Op)],
    /// Where each argument lies in the parameter block.
    offsets: Vec<(&'a str, usize)>,
}

pub fn module(program: &Program, name: &str, signature: &Signature, steps: &[(Class, Op)], room: Footprint) -> String {
    let (fields, size) = signature.layout(Language::Cuda);
    let offsets = signature.params.iter().zip(fields).map(|(param, field)| (param.name.as_str(), field.offset));
    let printer = Printer { real: program.real, steps, offsets: offsets.collect() };
    let body: String = (0..steps.len()).map(|id| format!("  {}\n", printer.step(id))).collect();
    format!(
        ".version 8.2\n.target sm_50\n.address_size 64\n.extern .shared .align 16 .b8 exchange[];\n\
         .visible .entry {name}(.param .align 8 .b8 args[{size}]) .maxntid {}, 1, 1 .minnctapersm {} {{\n{body}}}\n",
        program.threads, room.resident
    )
}

impl Printer<'_> {
    fn type_name(&self, class: Class) -> String {
        match class {
            Class::Word => "u32".into(),
            Class::Test => "pred".into(),
            _ => self.real.to_string(),
        }
    }

    fn argument(&self, name: &str) -> String {
        let (_, offset) = self.offsets.iter().find(|(known, _)| *known == name).expect("its use declared it");
        format!("[args+{offset}]")
    }

    /// Literals go in place, so that the assembler sees a division by a constant.
    fn operand(&self, id: Id) -> String {
        match self.steps[id] {
            (Class::Word, Op::Literal(word)) => word.to_string(),
            (_, Op::Literal(bits)) if self.real == DType::F64 => format!("0d{bits:016X}"),
            (_, Op::Literal(bits)) => format!("0f{:08X}", (f64::from_bits(bits) as f32).to_bits()),
            (_, Op::Part(pair, part)) => format!("%v{pair}_{part}"),
            _ => format!("%v{id}"),
        }
    }

    /// The code that finds a place, its state space, and its operand.
    fn address(&self, id: Id, place: Place, parts: usize) -> (String, &'static str, String) {
        let (size, base) = (parts * self.real.size(), self.operand(place.base));
        let (code, space) = match place.memory {
            Memory::Shared => (
                format!(".reg .u32 %a{id}; mov.u32 %a{id}, exchange; mad.lo.u32 %a{id}, {base}, {size}, %a{id};"),
                "shared",
            ),
            Memory::Buffer(name) => (
                format!(
                    ".reg .u64 %a{id}; ld.param.u64 %a{id}, {}; mad.wide.u32 %a{id}, {base}, {size}, %a{id};",
                    self.argument(name)
                ),
                "global",
            ),
        };
        (code, space, format!("[%a{id}+{}]", place.offset as usize * size))
    }

    fn step(&self, id: Id) -> String {
        let ((class, op), real) = (self.steps[id], self.real);
        let kind = self.type_name(class);
        let set = |instruction: &str, sources: &str| format!(".reg .{kind} %v{id}; {instruction} %v{id}, {sources};");
        let list = |ids: &[Id]| ids.iter().map(|&id| self.operand(id)).collect::<Vec<_>>().join(", ");
        match op {
            Op::Literal(_) | Op::Part(..) => String::new(),
            Op::Thread => set("mov.u32", "%tid.x"),
            Op::Block => set("mov.u32", "%ctaid.x"),
            Op::Argument(name) => set(&format!("ld.param.{kind}"), &self.argument(name)),
            Op::Binary(binary, a, b) => {
                let (name, kind) = match (binary, class) {
                    (Binary::Add, _) => ("add", &*kind),
                    (Binary::Subtract, _) => ("sub", &*kind),
                    (Binary::Multiply, Class::Word) => ("mul.lo", "u32"),
                    (Binary::Multiply, _) => ("mul", &*kind),
                    (Binary::Divide, _) => ("div", "u32"),
                    (Binary::Min, _) => ("min", "u32"),
                    (Binary::And, Class::Word) => ("and", "b32"),
                    (Binary::And, _) => ("and", "pred"),
                    (Binary::Less, _) => ("setp.lt", "u32"),
                };
                set(&format!("{name}.{kind}"), &list(&[a, b]))
            }
            Op::Negate(a) => set(&format!("neg.{real}"), &list(&[a])),
            Op::Select { test, yes, no } => set(&format!("selp.{real}"), &list(&[yes, no, test])),
            Op::ToReal(a) => set(&format!("cvt.rn.{real}.s32"), &list(&[a])),
            Op::Truncate(a) => set(&format!("cvt.rzi.s32.{real}"), &list(&[a])),
            Op::Load(place) => {
                let (code, space, address) = self.address(id, place, 1 + usize::from(class == Class::Pair));
                let load = if place.memory == Memory::Shared { "ld.shared".into() } else { format!("ld.{space}.nc") };
                code + &match class {
                    Class::Pair => {
                        format!(".reg .{real} %v{id}_0, %v{id}_1; {load}.v2.{real} {{%v{id}_0, %v{id}_1}}, {address};")
                    }
                    _ => set(&format!("{load}.{real}"), &address),
                }
            }
            Op::Store { place, re, im, guard } => {
                let (code, space, address) = self.address(id, place, 1 + usize::from(im.is_some()));
                let guard = guard.map_or(String::new(), |test| format!("@%v{test} "));
                match im {
                    Some(im) => format!("{code} {guard}st.{space}.v2.{real} {address}, {{{}}};", list(&[re, im])),
                    None => format!("{code} {guard}st.{space}.{real} {address}, {};", list(&[re])),
                }
            }
            Op::Barrier => "bar.sync 0;".into(),
        }
    }
}
