//! A kernel as PTX: its frame, control flow and memory. Step `n` sets register `%vn`.

use super::maths;
use super::ptx_step::{self, type_name};
use crate::build::abi::{Field, Language, Signature};
use crate::kernel::ir::{Access, Atomic, Code, Id, Kind, Memory, NONE, Op, Space, Step};

struct Printer<'a> {
    code: &'a Code,
    fields: Vec<Field>,
    /// The open branches and loops: each one's step, and what it is by now.
    open: Vec<(usize, Op)>,
}

pub fn module(code: &Code, signature: &Signature) -> String {
    let (fields, size) = signature.layout(Language::Cuda);
    let mut printer = Printer { code, fields, open: Vec::new() };
    let mut lines: Vec<String> = (0..code.memories.len()).map(|memory| printer.base(memory)).collect();
    // The next kernel is not admitted early: its blocks would crowd the multiprocessors that have room first.
    lines.extend(code.settings.starts_early.then(|| "griddepcontrol.wait;".into()));
    lines.extend(code.live_steps().iter().map(|(id, step)| printer.step(*id, step)).filter(|line| !line.is_empty()));
    let (body, name, threads) = (lines.join("\n  "), &code.settings.name, code.settings.threads);
    let resident = code.settings.resident.map_or(String::new(), |blocks| format!(" .minnctapersm {blocks}"));
    let has_calls = code.steps.iter().any(|step| matches!(step.op, Op::Call(_)));
    let target = if code.settings.starts_early { 90 } else { 50 };
    format!(
        ".version 8.2\n.target sm_{target}\n.address_size 64\n{}.extern .shared .align 16 .b8 __shared[];\n\
         .visible .entry {name}(.param .align 8 .b8 __args[{size}]) .maxntid {threads}, 1, 1{resident} {{\n  \
         {body}\n  ret;\n}}\n",
        if has_calls { maths::ptx_needed_by(&body) } else { String::new() }
    )
}

impl Printer<'_> {
    /// Sets `%mn` to the address of memory `n`.
    fn base(&self, number: usize) -> String {
        match self.code.memories[number].space {
            Space::Global { parameter, .. } => {
                format!(".reg .u64 %m{number}; ld.param.u64 %m{number}, [__args+{}];", self.fields[parameter].offset)
            }
            Space::Shared { .. } => {
                let start: usize = self.code.memories[..number].iter().map(Memory::shared_bytes).sum();
                format!(".reg .u32 %m{number}; mov.u32 %m{number}, __shared+{start};")
            }
        }
    }

    /// Literals go in place, so that the assembler sees a division by a constant.
    fn operand(&self, id: Id) -> String {
        let Some(step) = self.code.steps.get(id as usize) else { return String::new() };
        match (step.op, step.kind) {
            (Op::Literal(bits), Kind::F32) => format!("0f{bits:08X}"),
            (Op::Literal(bits), Kind::F64) => format!("0d{bits:016X}"),
            (Op::Literal(bits), Kind::I32) => (bits as i32).to_string(),
            (Op::Literal(bits), Kind::U32 | Kind::I64) => format!("{bits:#x}"),
            (Op::Part(cell), _) => format!("%v{}_{cell}", step.inputs[0]),
            (Op::Group, _) => {
                format!("{{{}}}", Vec::from_iter(step.inputs().map(|id| self.operand(id as Id))).join(", "))
            }
            _ => format!("%v{id}"),
        }
    }

    fn step(&mut self, id: usize, step: &Step) -> String {
        let (inputs, kind) = (step.inputs.map(|input| self.operand(input)), type_name(step.kind));
        let [a, b, ..] = &inputs;
        let set = |instruction: &str, sources: &str| format!(".reg .{kind} %v{id}; {instruction} %v{id}, {sources};");
        match step.op {
            Op::Literal(holds) if step.kind == Kind::Bool => set("setp.ne.u32", &format!("{holds}, 0")),
            Op::Literal(_) | Op::Part(_) | Op::Group => String::new(),
            // An index fits the low word of its `usize`.
            Op::Argument { parameter, item } => {
                let offset = self.fields[usize::from(parameter)].offset + 8 * usize::from(item);
                set(&format!("ld.param.{kind}"), &format!("[__args+{offset}]"))
            }
            Op::Thread => set("mov.u32", "%tid.x"),
            Op::Block => set("mov.u32", "%ctaid.x"),
            Op::Variable | Op::Read => set(&format!("mov.{kind}"), a),
            Op::Assign => format!("mov.{kind} {a}, {b};"),
            Op::Barrier => "bar.sync 0;".into(),
            Op::Shuffle => set("shfl.sync.idx.b32", &format!("{a}, {b}, 31, 0xffffffff")),
            Op::If | Op::Else | Op::Loop | Op::While | Op::End => self.control(id, step.op, a),
            Op::Load(access) | Op::Store(access) | Op::Atomic(access, _) => self.access(id, step, access, &inputs),
            _ => ptx_step::compute(self.code, id, step, &inputs),
        }
    }

    fn control(&mut self, id: usize, op: Op, condition: &str) -> String {
        if matches!(op, Op::If | Op::Loop) {
            self.open.push((id, op));
            return if op == Op::If { format!("@!{condition} bra $else{id};") } else { format!("$loop{id}:") };
        }
        let (start, opened) = self.open.pop().expect("the trace nests its scopes");
        self.open.extend((op != Op::End).then_some((start, if op == Op::Else { op } else { opened })));
        match (op, opened) {
            (Op::Else, _) => format!("bra $end{start}; $else{start}:"),
            (Op::While, _) => format!("@!{condition} bra $end{start};"),
            (_, Op::If) => format!("$else{start}:"),
            (_, Op::Loop) => format!("bra $loop{start}; $end{start}:"),
            _ => format!("$end{start}:"),
        }
    }

    fn access(&self, id: usize, step: &Step, access: Access, [index, guard, value, expected]: &[String; 4]) -> String {
        let (number, kind) = (access.memory, type_name(step.kind));
        let memory = &self.code.memories[usize::from(number)];
        let (space, bits, multiply) =
            if let Space::Shared { .. } = memory.space { ("shared", 32, "lo") } else { ("global", 64, "wide") };
        let size = memory.element_bytes;
        let mut text = format!(".reg .u{bits} %a{id}; mad.{multiply}.u32 %a{id}, {index}, {size}, %m{number}; ");
        let place = format!("[%a{id}+{}]", access.offset as usize * size);
        let guard = if step.inputs[1] == NONE { String::new() } else { format!("@{guard} ") };

        let (shape, results) = match (memory.cells(access), access.bytes) {
            (1, bytes @ ..4) => (format!("u{}", 8 * bytes), vec![format!("%v{id}")]),
            (1, _) => (kind.to_owned(), vec![format!("%v{id}")]),
            (cells, _) => (format!("v{cells}.{kind}"), (0..cells).map(|cell| format!("%v{id}_{cell}")).collect()),
        };
        if let Op::Store(_) = step.op {
            return text + &format!("{guard}st.{space}.{shape} {place}, {value};");
        }
        let list = results.join(", ");
        text += &format!(".reg .{kind} {list}; ");
        if !guard.is_empty() {
            text.extend(results.iter().map(|result| format!("mov.b{} {result}, 0; ", 8 * step.kind.size())));
        }
        text + &guard
            + &match step.op {
                Op::Atomic(_, Atomic::CompareExchange) => {
                    format!("atom.{space}.cas.b32 {list}, {place}, {expected}, {value};")
                }
                Op::Atomic(_, atomic) => {
                    format!("atom.{space}.{} {list}, {place}, {value};", atomic_name(atomic, kind))
                }
                _ => {
                    // The assembler may move a non-coherent load above the wait for earlier kernels.
                    let cache = if memory.is_read_only() && !self.code.settings.starts_early { ".nc" } else { "" };
                    let list = if results.len() > 1 { format!("{{{list}}}") } else { list };
                    format!("ld.{space}{cache}.{shape} {list}, {place};")
                }
            }
    }
}

fn atomic_name(atomic: Atomic, kind: &str) -> String {
    let name = format!("{atomic:?}").to_lowercase();
    match atomic {
        Atomic::Add | Atomic::Min | Atomic::Max => format!("{name}.{kind}"),
        Atomic::Exchange => "exch.b32".into(),
        _ => format!("{name}.b32"),
    }
}
