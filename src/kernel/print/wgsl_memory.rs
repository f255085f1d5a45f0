//! A buffer or shared memory as a WGSL array, which has one type for all its accesses.

use super::wgsl_step::type_name;
use crate::kernel::ir::{Access, Atomic, Code, Memory, NONE, Op, Space, Step};

pub struct Binding<'a> {
    pub memory: &'a Memory,
    number: usize,
    /// The cells in each of the array's items.
    cells: usize,
    /// A narrow element shares a word with its neighbours, which other threads may be writing, so it needs atomics too.
    is_atomic: bool,
}

impl<'a> Binding<'a> {
    pub fn new(code: &'a Code, number: usize) -> Self {
        let (memory, accesses) = (&code.memories[number], Vec::from_iter(code.accesses(number)));
        let needs_atomics = |&(access, op): &(Access, Op)| match op {
            Op::Store(_) => access.bytes < 4,
            _ => matches!(op, Op::Atomic(..)),
        };
        let is_atomic = accesses.iter().any(needs_atomics);
        let widths = || accesses.iter().map(|(access, _)| memory.cells(*access));
        let widest = widths().max().unwrap_or(1);
        // A store to part of a vector may rewrite all of it.
        let cells =
            if memory.is_read_only() || widths().all(|cells| cells == widest) && !is_atomic { widest } else { 1 };
        Self { memory, number, cells, is_atomic }
    }

    fn type_of(&self, cells: usize) -> String {
        let cell = type_name(self.memory.cell);
        if cells == 1 { cell } else { format!("vec{cells}<{cell}>") }
    }

    pub fn declare(&self) -> String {
        let number = self.number;
        let item = if self.is_atomic { format!("atomic<{}>", self.type_of(1)) } else { self.type_of(self.cells) };
        match self.memory.space {
            // Buffers are declared before any shared memory, so their numbers are their bindings.
            Space::Global { writes, .. } => {
                let mode = if writes { "read_write" } else { "read" };
                format!("@group(0) @binding({number}) var<storage, {mode}> m{number}: array<{item}>;\n")
            }
            Space::Shared { len } => {
                let items = len.max(1) * self.memory.element_bytes / (self.cells * self.memory.cell.size());
                format!("var<workgroup> m{number}: array<{item}, {items}>;\n")
            }
        }
    }

    /// Reads a buffer's offset, once and before any branch. Where arguments are in a buffer, Mesa's software driver
    /// would reuse a read from within a divergent loop after it, and give zero to the threads that left early.
    pub fn read_offset(&self) -> Option<String> {
        let Space::Global { parameter, .. } = self.memory.space else { return None };
        Some(format!("let m{}_offset = args.p{parameter}_offset;", self.number))
    }

    /// The number of an access's first element. Where `clamp` names a guard that fails, it is the array's first.
    fn element(&self, step: &Step, access: Access, clamp: Option<u32>) -> String {
        // Even a sum with zero hides a constant index from naga, which refuses one that a guard keeps out of range.
        let index = format!("v{} + {}u", step.inputs[0], access.offset);
        let index = clamp.map_or(index.clone(), |guard| format!("select(0u, {index}, v{guard})"));
        match self.memory.space {
            Space::Global { .. } => format!("(m{}_offset + {index})", self.number),
            Space::Shared { .. } => format!("({index})"),
        }
    }

    /// As `element`, for an access that the caller puts in a branch on its guard. GLSL refuses a constant index that is
    /// out of range even where it is never reached, and only an index into shared memory can be constant.
    fn written_element(&self, step: &Step, access: Access) -> String {
        let is_shared = matches!(self.memory.space, Space::Shared { .. });
        self.element(step, access, Some(step.inputs[1]).filter(|&guard| is_shared && guard != NONE))
    }

    /// The number of the unit of `cells` cells in which an element lies.
    fn unit(&self, element: &str, cells: usize) -> String {
        match (self.memory.element_bytes, cells * self.memory.cell.size()) {
            (size, unit) if size == unit => element.into(),
            (size, unit) if size > unit => format!("{element} * {}u", size / unit),
            (size, unit) => format!("{element} / {}u", unit / size),
        }
    }

    /// The place of the cell that lies `later` cells after an element's first.
    fn cell(&self, element: &str, later: usize) -> String {
        let (number, cells, at) = (self.number, self.cells, format!("{} + {later}u", self.unit(element, 1)));
        if cells == 1 { format!("m{number}[{at}]") } else { format!("m{number}[({at}) / {cells}u][({at}) % {cells}u]") }
    }

    /// Where a narrow element lies in its word, and a mask of its width.
    fn field(access: Access, element: &str) -> (String, String) {
        let bits = 8 * access.bytes;
        (format!("({element} % {}u * {bits}u)", 32 / bits), format!("{:#x}u", (1_u32 << bits) - 1))
    }

    /// It takes no branch, so that a thread's loads are all in flight together.
    pub fn load(&self, step: &Step, access: Access) -> String {
        let guard = Some(step.inputs[1]).filter(|&guard| guard != NONE);
        let (element, cells) = (self.element(step, access, guard), self.memory.cells(access));
        let read = |later| match self.is_atomic {
            true => format!("atomicLoad(&{})", self.cell(&element, later)),
            false => self.cell(&element, later),
        };
        let value = if access.bytes < 4 {
            let (shift, mask) = Self::field(access, &element);
            format!("({} >> {shift}) & {mask}", read(0))
        } else if cells == self.cells && !self.is_atomic {
            format!("m{}[{}]", self.number, self.unit(&element, cells))
        } else {
            format!("{}({})", self.type_of(cells), Vec::from_iter((0..cells).map(read)).join(", "))
        };
        guard.map_or(value.clone(), |guard| format!("select({}(), {value}, v{guard})", self.type_of(cells)))
    }

    /// The caller tests the guard.
    pub fn store(&self, step: &Step, access: Access) -> String {
        let (element, cells, value) = (self.written_element(step, access), self.memory.cells(access), step.inputs[2]);
        if access.bytes < 4 {
            let ((shift, mask), word) = (Self::field(access, &element), self.cell(&element, 0));
            return format!("atomicAnd(&{word}, ~({mask} << {shift})); atomicOr(&{word}, v{value} << {shift});");
        }
        if cells == self.cells && !self.is_atomic {
            return format!("m{}[{}] = v{value};", self.number, self.unit(&element, cells));
        }
        let write = |later: usize| {
            let place = self.cell(&element, later);
            let value = if cells == 1 { format!("v{value}") } else { format!("v{value}[{later}]") };
            if self.is_atomic { format!("atomicStore(&{place}, {value});") } else { format!("{place} = {value};") }
        };
        Vec::from_iter((0..cells).map(write)).join(" ")
    }

    pub fn atomic(&self, id: usize, step: &Step, access: Access, atomic: Atomic) -> String {
        let ([_, guard, value, expected], place) = (step.inputs, self.cell(&self.written_element(step, access), 0));
        let change = match atomic {
            // WGSL has only a weak compare-and-exchange, which may fail spuriously.
            Atomic::CompareExchange => format!(
                "loop {{ let tried = atomicCompareExchangeWeak(&{place}, v{expected}, v{value}); \
                 v{id} = tried.old_value; if tried.exchanged || v{id} != v{expected} {{ break; }} }}"
            ),
            _ => format!("v{id} = atomic{atomic:?}(&{place}, v{value});"),
        };
        let change = if guard == NONE { change } else { format!("if v{guard} {{ {change} }}") };
        format!("var v{id} = {}(); {change}", self.type_of(1))
    }
}
