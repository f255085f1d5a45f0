//! The passes over memory that make up a Stockham autosort FFT.
//!
//! A line of `total` points is transformed by Stockham's method, at two levels. A pass is one stage of radix `len`,
//! whose butterflies are called columns. A block transforms whole columns, by the same method.

use super::ends::{Entry, Exit, Sink};
use super::tile::{Demand, Limits, Tile};
use crate::fft::lengths;

/// The radix wanted for a pass that untangles. Short columns let a block take many, which lengthens its runs of stores.
const BEST_UNTANGLED: usize = 128;
/// The largest radix in a transform that ends by untangling. Past this, one more pass is cheaper.
const LONGEST_UNTANGLED: usize = 1024;

/// What a block does with a column.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Method {
    Direct,
    /// The middle of a line's convolution. The last pass of the transform leaves a block the points that the first pass
    /// of the inverse needs, so one kernel does both, and filters between them.
    ForwardAndInverse,
    /// The column has a large prime factor, and takes a Bluestein convolution of its own. Only a first pass does this.
    Bluestein,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Pass {
    pub limits: Limits,
    pub total: usize,
    pub len: usize,
    /// The product of the earlier passes' radices.
    pub done: usize,
    /// Whether neighbours in memory are in different lines.
    pub interleaved: bool,
    /// Whether lines are counted along two axes.
    pub nested: bool,
    pub method: Method,
    pub entry: Entry,
    pub exit: Exit,
}

impl Pass {
    /// A whole transform of a smooth length, in as many passes as that needs.
    pub fn split(self) -> Vec<Self> {
        self.in_radices(&self.radices())
    }

    /// A whole transform whose large prime factors are all in the radix `first`.
    pub fn split_with_rough_radix(self, first: usize) -> Vec<Self> {
        let later = self.strided_radices(self.total / first);
        let mut passes = self.in_radices(&[vec![first], later].concat());
        passes[0].method = Method::Bluestein;
        passes
    }

    /// A whole transform as Bluestein's convolution, of `total` points.
    pub fn by_convolution(self, total: usize) -> Vec<Self> {
        let entry = Entry { padded: true, chirped: true, ..self.entry };
        let exit = Exit { chirped: true, cut: true, ..self.exit };
        let whole = Self { total, len: total, entry, exit, ..self };
        let mut radices = whole.radices();
        let mut forward = Self { exit: Exit::default(), ..whole }.in_radices(&radices);
        radices.reverse();
        let mut inverse = Self { entry: Entry::default(), ..whole }.in_radices(&radices);
        let last = forward.pop().expect("a transform has a pass");
        inverse[0] = Self { method: Method::ForwardAndInverse, exit: inverse[0].exit, ..last };
        [forward, inverse].concat()
    }

    fn radices(&self) -> Vec<usize> {
        let strided = self.limits.longest_strided();
        match self.total <= if self.interleaved { strided } else { self.limits.points() } {
            true => vec![self.total],
            false => self.strided_radices(self.total),
        }
    }

    fn strided_radices(&self, n: usize) -> Vec<usize> {
        let longest = self.limits.longest_strided();
        match self.exit.sink {
            Sink::Untangled => lengths::split_ending_short(n, longest.min(LONGEST_UNTANGLED), BEST_UNTANGLED),
            _ => lengths::split(n, longest),
        }
    }

    fn in_radices(self, radices: &[usize]) -> Vec<Self> {
        let pass = |done: &mut usize, &len: &usize| {
            let entry = if *done == 1 { self.entry } else { Entry::default() };
            let exit = if *done * len == self.total { self.exit } else { Exit::default() };
            Some(Self { len, done: std::mem::replace(done, *done * len), entry, exit, ..self })
        };
        radices.iter().scan(1, pass).collect()
    }

    /// Whether neighbouring columns are each other's mirrors, so that a block has both ends of the spectrum.
    pub fn pairs_columns(&self) -> bool {
        self.exit.sink == Sink::Untangled && self.done > 1
    }

    /// The number of columns in a line. A pass that pairs them rounds it up to even.
    pub fn columns(&self) -> usize {
        if self.pairs_columns() { self.done.next_multiple_of(2) } else { self.total / self.len }
    }

    /// How far apart a column's results are stored.
    pub fn store_stride(&self) -> usize {
        if self.method == Method::ForwardAndInverse { 1 } else { self.done }
    }

    pub fn tile(&self) -> Tile {
        let demand = Demand {
            len: if self.method == Method::Bluestein { lengths::padded(2 * self.len) } else { self.len },
            loads_across: self.interleaved || self.len < self.total,
            stores_across: self.interleaved || self.store_stride() > 1,
            untangles: self.exit.sink == Sink::Untangled,
            convolves: self.method != Method::Direct,
        };
        Tile::plan(self.limits, demand)
    }
}
