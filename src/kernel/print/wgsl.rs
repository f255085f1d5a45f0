//! A kernel as WGSL: its frame and control flow. Step `n` is the value `vn`.

use super::wgsl_memory::Binding;
use super::{maths, wgsl_step};
use crate::error::Result;
use crate::kernel::ir::{Code, Id, Kind, NONE, Op, Parameter, Space, Step};

const SHUFFLE: &str = include_str!("../../../shaders/lib/shuffle.wgsl");

/// A store that is held back keeps its value in registers, so only this many are.
const MAX_HELD_STORES: usize = 32;

struct Printer<'a> {
    code: &'a Code,
    bindings: Vec<Binding<'a>>,
    text: String,
    depth: usize,
    /// Stores with their guards, held back while only arithmetic and loads of inputs follow. Drivers neither move such
    /// a load above a store, nor merge branches on one guard.
    held: Vec<(Id, String)>,
    /// From this step on, a barrier must order the accesses to buffers too, which costs more.
    orders_buffers_from: usize,
}

pub fn module(code: &Code) -> Result<String> {
    let steps = code.live_steps();
    let has = |is_wanted: fn(&Step) -> bool| steps.iter().any(|(_, step)| is_wanted(step));
    let (shuffles, calls) = (has(|step| step.op == Op::Shuffle), has(|step| matches!(step.op, Op::Call(_))));
    let has_f64 = has(|step| step.kind == Kind::F64) || code.memories.iter().any(|memory| memory.cell == Kind::F64);

    let bindings = Vec::from_iter((0..code.memories.len()).map(|memory| Binding::new(code, memory)));
    let orders_buffers_from = first_hazard(&steps, &bindings);
    let text = if has_f64 { "enable wgpu_f64;\n" } else { "" }.into();
    let mut printer = Printer { code, bindings, text, depth: 1, held: Vec::new(), orders_buffers_from };
    printer.text.extend(printer.bindings.iter().map(Binding::declare));
    printer.text += "\n@compute @workgroup_size(THREADS)\n";
    printer.text +=
        if shuffles { "fn main(at: Position, subgroup: Subgroup) {\n" } else { "fn main(at: Position) {\n" };
    printer.line(if shuffles { "let thread = join(at, subgroup);" } else { "let thread = at.thread;" });
    let offsets = Vec::from_iter(printer.bindings.iter().filter_map(Binding::read_offset));
    offsets.iter().for_each(|line| printer.line(line));
    if calls {
        printer.line("hidden_zero = at.groups.z - 1u;");
    }
    steps.iter().try_for_each(|(id, step)| printer.step(*id, step))?;
    printer.release();
    Ok([printer.text.as_str(), "}\n", if shuffles { SHUFFLE } else { "" }, if calls { maths::WGSL } else { "" }]
        .concat())
}

impl Printer<'_> {
    fn line(&mut self, line: &str) {
        self.text.extend(std::iter::repeat_n("    ", self.depth).chain([line, "\n"]));
    }

    fn release(&mut self) {
        for run in std::mem::take(&mut self.held).chunk_by(|a, b| a.0 == b.0) {
            let (guard, stores) = (run[0].0, run.iter().map(|(_, store)| store));
            if guard == NONE {
                stores.for_each(|store| self.line(store));
            } else {
                self.line(&format!("if v{guard} {{"));
                stores.for_each(|store| self.line(&format!("    {store}")));
                self.line("}");
            }
        }
    }

    fn step(&mut self, id: usize, step: &Step) -> Result<()> {
        let (code, [a, b, ..]) = (self.code, step.inputs);
        let must_follow_stores = match step.op {
            Op::Store(_) => self.held.len() == MAX_HELD_STORES,
            Op::Load(access) => !code.memories[usize::from(access.memory)].is_read_only(),
            op => op.has_effect(),
        };
        if must_follow_stores {
            self.release();
        }
        self.depth -= usize::from(matches!(step.op, Op::Else | Op::End));
        let line = match step.op {
            Op::Store(access) => {
                self.held.push((b, self.bindings[usize::from(access.memory)].store(step, access)));
                return Ok(());
            }
            Op::Load(access) => {
                format!("let v{id} = {};", self.bindings[usize::from(access.memory)].load(step, access))
            }
            Op::Atomic(access, atomic) => self.bindings[usize::from(access.memory)].atomic(id, step, access, atomic),
            Op::Argument { parameter, item } => match code.parameters[usize::from(parameter)] {
                Parameter::Indices(_) => format!("let v{id} = args.p{parameter}_{item};"),
                _ => format!("let v{id} = args.p{parameter};"),
            },
            Op::Variable => format!("var v{id} = v{a};"),
            Op::Assign => format!("v{a} = v{b};"),
            Op::If => format!("if v{a} {{"),
            Op::Else => "} else {".into(),
            Op::Loop => "loop {".into(),
            Op::While => format!("if !v{a} {{ break; }}"),
            Op::End => "}".into(),
            Op::Barrier if id >= self.orders_buffers_from => "storageBarrier(); workgroupBarrier();".into(),
            Op::Barrier => "workgroupBarrier();".into(),
            _ => format!("let v{id} = {};", wgsl_step::expression(code, step)?),
        };
        self.line(&line);
        self.depth += usize::from(matches!(step.op, Op::If | Op::Else | Op::Loop));
        Ok(())
    }
}

/// The first step that can run after an access to an output.
fn first_hazard(steps: &[(usize, Step)], bindings: &[Binding<'_>]) -> usize {
    let is_output = |binding: &Binding<'_>| matches!(binding.memory.space, Space::Global { writes: true, .. });
    let mut open = Vec::new();
    for (id, step) in steps {
        match step.op {
            Op::If | Op::Loop => open.push((step.op == Op::Loop).then_some(*id)),
            Op::End => drop(open.pop()),
            Op::Load(access) | Op::Store(access) | Op::Atomic(access, _)
                if is_output(&bindings[usize::from(access.memory)]) =>
            {
                // The outermost loop comes round to its own start.
                return open.into_iter().flatten().next().unwrap_or(*id);
            }
            _ => {}
        }
    }
    usize::MAX
}
