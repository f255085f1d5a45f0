//! Whole numbers in a program, and comparisons of them.

use std::ops::{Add, BitAnd, Div, Mul, Rem, Sub};

use super::real::Real;
use super::{Binary, Class, Id, Op, Program};

const UNKNOWN: usize = u32::MAX as usize;

/// A computed base of at most `most`, plus a constant. Keeping the two apart lets a thread's many
/// accesses share one division and one address, and settles most bounds checks ahead.
#[derive(Clone, Copy)]
pub struct Index<'p> {
    pub(super) program: &'p Program,
    base: Id,
    most: usize,
    offset: usize,
}

/// A condition. With no step, it always holds.
#[derive(Clone, Copy)]
pub struct Test<'p> {
    program: &'p Program,
    pub(super) id: Option<Id>,
}

impl Program {
    pub fn index(&self, value: usize) -> Index<'_> {
        Index::new(self, self.word(0), 0) + value
    }

    fn word(&self, value: usize) -> Id {
        self.step(Class::Word, Op::Literal(u64::from(value as u32)))
    }

    fn combine(&self, binary: Binary, a: Id, b: Id) -> Id {
        match (binary, self.literal(a), self.literal(b)) {
            (Binary::Add, Some(0), _) => b,
            (Binary::Add | Binary::Subtract, _, Some(0))
            | (Binary::Multiply | Binary::Divide, _, Some(1))
            | (Binary::Multiply, Some(0), _) => a,
            _ => self.step(Class::Word, Op::Binary(binary, a, b)),
        }
    }
}

impl<'p> Index<'p> {
    pub(super) fn new(program: &'p Program, base: Id, most: usize) -> Self {
        Self { program, base: if most == 0 { program.word(0) } else { base }, most: most.min(UNKNOWN), offset: 0 }
    }

    pub(super) fn unbounded(program: &'p Program, base: Id) -> Self {
        Self::new(program, base, UNKNOWN)
    }

    pub fn least(self) -> usize {
        self.offset
    }

    pub(super) fn greatest(self) -> usize {
        (self.most + self.offset).min(UNKNOWN)
    }

    pub(super) fn without_offset(self) -> Self {
        Self { offset: 0, ..self }
    }

    pub(super) fn parts(self) -> (Id, u32) {
        (self.base, self.offset as u32)
    }

    pub(super) fn id(self) -> Id {
        self.program.combine(Binary::Add, self.base, self.program.word(self.offset))
    }

    fn apply(self, binary: Binary, other: Self, most: usize) -> Self {
        Self::new(self.program, self.program.combine(binary, self.id(), other.id()), most)
    }

    pub fn min(self, other: Self) -> Self {
        if self.greatest() <= other.least() {
            return self;
        }
        self.apply(Binary::Min, other, self.greatest().min(other.greatest()))
    }

    pub fn below(self, other: Self) -> Test<'p> {
        let compare = || self.program.step(Class::Test, Op::Binary(Binary::Less, self.id(), other.id()));
        Test { program: self.program, id: (self.greatest() >= other.least()).then(compare) }
    }

    /// Whether the bit of this value is clear.
    pub fn lacks(self, bit: usize) -> Test<'p> {
        self.apply(Binary::And, self.program.index(bit), bit).below(self.program.index(1))
    }

    /// Read as signed.
    pub fn real(self) -> Real<'p> {
        Real::new(self.program, Op::ToReal(self.id()))
    }
}

impl<'p> Test<'p> {
    pub fn choose(self, yes: Real<'p>, no: Real<'p>) -> Real<'p> {
        self.id.map_or(yes, |test| Real::new(self.program, Op::Select { test, yes: yes.id, no: no.id }))
    }
}

impl BitAnd for Test<'_> {
    type Output = Self;

    fn bitand(self, other: Self) -> Self {
        let both = |(a, b)| self.program.step(Class::Test, Op::Binary(Binary::And, a, b));
        Self { id: self.id.zip(other.id).map(both).or(self.id).or(other.id), ..self }
    }
}

impl Add<usize> for Index<'_> {
    type Output = Self;

    fn add(self, constant: usize) -> Self {
        Self { offset: self.offset + constant, ..self }
    }
}

impl Add for Index<'_> {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        let bases = self.without_offset().apply(Binary::Add, other.without_offset(), self.most + other.most);
        bases + (self.offset + other.offset)
    }
}

impl Sub for Index<'_> {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        let most = if self.least() >= other.greatest() { self.greatest() - other.least() } else { UNKNOWN };
        self.apply(Binary::Subtract, other, most)
    }
}

impl Mul<usize> for Index<'_> {
    type Output = Self;

    fn mul(self, factor: usize) -> Self {
        let base = self.without_offset().apply(Binary::Multiply, self.program.index(factor), self.most * factor);
        base + self.offset * factor
    }
}

impl Mul for Index<'_> {
    type Output = Self;

    fn mul(self, other: Self) -> Self {
        self.apply(Binary::Multiply, other, self.greatest().saturating_mul(other.greatest()))
    }
}

impl Div<usize> for Index<'_> {
    type Output = Self;

    fn div(self, divisor: usize) -> Self {
        let rest = self.without_offset() + self.offset % divisor;
        rest.apply(Binary::Divide, self.program.index(divisor), rest.greatest() / divisor) + self.offset / divisor
    }
}

impl Div for Index<'_> {
    type Output = Self;

    fn div(self, divisor: Self) -> Self {
        self.apply(Binary::Divide, divisor, self.greatest())
    }
}

impl Rem<usize> for Index<'_> {
    type Output = Self;

    fn rem(self, divisor: usize) -> Self {
        let rest = self.without_offset() + self.offset % divisor;
        if rest.greatest() < divisor {
            rest
        } else {
            rest.apply(Binary::Subtract, rest / divisor * divisor, divisor - 1)
        }
    }
}
