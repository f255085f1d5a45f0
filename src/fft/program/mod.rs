//! Straight-line kernels, written once and printed as PTX or WGSL.
//!
//! A transform is fast only when its length, radices and strides are constants, and no shipped set of
//! kernels could cover every length. Equal steps are shared here, and the driver's compiler drops
//! unused ones and fuses multiplications with additions.

mod complex;
mod index;
mod ptx;
mod real;
mod wgsl;

use std::cell::RefCell;

use rustc_hash::FxHashMap;

pub use complex::Complex;
pub use index::{Index, Test};
pub use real::Real;

use crate::build::abi::{DType, Signature};
use crate::error::{Error, Result};
use crate::runtime::Kernel;

/// A step's place in its program.
type Id = usize;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Class {
    /// 32 bits, which wrap.
    Word,
    Real,
    Pair,
    Test,
    Effect,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Binary {
    Add,
    Subtract,
    Multiply,
    Divide,
    Min,
    And,
    Less,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Memory {
    Buffer(&'static str),
    /// The block's own array: of complex numbers in PTX, and of reals in WGSL.
    Shared,
}

/// Element `base + offset`. The offset rides in the instruction, so neighbours share one address.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Place {
    memory: Memory,
    base: Id,
    offset: u32,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Op {
    Thread,
    Block,
    Argument(&'static str),
    /// A word, or the bits of an `f64`.
    Literal(u64),
    Binary(Binary, Id, Id),
    Negate(Id),
    Select {
        test: Id,
        yes: Id,
        no: Id,
    },
    /// Of a word, read as signed.
    ToReal(Id),
    Truncate(Id),
    Load(Place),
    Part(Id, usize),
    Store {
        place: Place,
        re: Id,
        im: Option<Id>,
        guard: Option<Id>,
    },
    Barrier,
}

#[derive(Default)]
struct Body {
    steps: Vec<(Class, Op)>,
    known: FxHashMap<(Class, Op), Id>,
    /// Each argument's name and type, in the order of first use.
    arguments: Vec<(&'static str, String)>,
}

pub struct Program {
    real: DType,
    threads: usize,
    body: RefCell<Body>,
}

/// What a program needs of a multiprocessor.
#[derive(Clone, Copy)]
pub struct Footprint {
    /// Elements of shared memory.
    pub shared: usize,
    /// Blocks that must fit at once, which bounds the compiler's use of registers.
    pub resident: usize,
}

/// A finished program.
pub struct Written {
    pub kernel: Kernel,
    pub arguments: Vec<&'static str>,
}

impl Program {
    pub fn new(real: DType, threads: usize) -> Self {
        Self { real, threads, body: RefCell::default() }
    }

    pub fn thread(&self) -> Index<'_> {
        Index::new(self, self.step(Class::Word, Op::Thread), self.threads - 1)
    }

    pub fn block(&self) -> Index<'_> {
        Index::unbounded(self, self.step(Class::Word, Op::Block))
    }

    pub fn index_argument(&self, name: &'static str) -> Index<'_> {
        self.declare(name, "usize".into());
        Index::unbounded(self, self.step(Class::Word, Op::Argument(name)))
    }

    pub fn real_argument(&self, name: &'static str) -> Real<'_> {
        self.declare(name, self.real.to_string());
        Real::new(self, Op::Argument(name))
    }

    pub fn real(&self, value: f64) -> Real<'_> {
        Real::new(self, Op::Literal(value.to_bits()))
    }

    pub fn load_real(&self, memory: Memory, at: Index<'_>) -> Real<'_> {
        Real::new(self, Op::Load(self.place(memory, "&", self.real, at)))
    }

    pub fn load(&self, memory: Memory, at: Index<'_>) -> Complex<'_> {
        let pair = self.step(Class::Pair, Op::Load(self.place(memory, "&", self.real.complex(), at)));
        Complex { re: Real::new(self, Op::Part(pair, 0)), im: Real::new(self, Op::Part(pair, 1)) }
    }

    pub fn store_real(&self, memory: Memory, at: Index<'_>, value: Real<'_>, guard: Test<'_>) {
        let place = self.place(memory, "&mut ", self.real, at);
        self.step(Class::Effect, Op::Store { place, re: value.id, im: None, guard: guard.id });
    }

    pub fn store(&self, memory: Memory, at: Index<'_>, value: Complex<'_>, guard: Test<'_>) {
        let place = self.place(memory, "&mut ", self.real.complex(), at);
        self.step(Class::Effect, Op::Store { place, re: value.re.id, im: Some(value.im.id), guard: guard.id });
    }

    pub fn barrier(&self) {
        self.step(Class::Effect, Op::Barrier);
    }

    /// The kernel, as PTX or as WGSL.
    pub fn finish(&self, name: &str, footprint: Footprint, as_ptx: bool) -> Result<Written> {
        let Body { steps, arguments, .. } = self.body.take();
        let list = arguments.iter().map(|(name, kind)| format!("{name}: {kind}")).collect::<Vec<_>>().join(", ");
        let builder = Kernel::builder(name, &list).threads(self.threads as u32);
        let builder = if as_ptx {
            let signature = Signature::parse(&list, &[]).map_err(Error::Compile)?;
            builder.ptx(ptx::module(self, name, &signature, &steps, footprint))
        } else {
            builder.wgsl(wgsl::module(self.real, &steps, footprint.shared))
        };
        Ok(Written { kernel: builder.build()?, arguments: arguments.into_iter().map(|(name, _)| name).collect() })
    }

    fn declare(&self, name: &'static str, kind: String) {
        let arguments = &mut self.body.borrow_mut().arguments;
        if arguments.iter().all(|(known, _)| *known != name) {
            arguments.push((name, kind));
        }
    }

    fn place(&self, memory: Memory, borrow: &str, element: DType, at: Index<'_>) -> Place {
        if let Memory::Buffer(name) = memory {
            self.declare(name, format!("{borrow}[{element}]"));
        }
        // In bytes, PTX has a signed 32 bits for the offset.
        let (base, offset) = if at.least() < 1 << 27 { at.parts() } else { (at.id(), 0) };
        Place { memory, base, offset }
    }

    fn step(&self, class: Class, op: Op) -> Id {
        let Body { steps, known, .. } = &mut *self.body.borrow_mut();
        let is_pure = class != Class::Effect && !matches!(op, Op::Load(Place { memory: Memory::Shared, .. }));
        let mut push = || {
            steps.push((class, op));
            steps.len() - 1
        };
        if is_pure { *known.entry((class, op)).or_insert_with(push) } else { push() }
    }

    /// The bits of a step that is a literal.
    fn literal(&self, id: Id) -> Option<u64> {
        if let (_, Op::Literal(bits)) = self.body.borrow().steps[id] { Some(bits) } else { None }
    }
}
