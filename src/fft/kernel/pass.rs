//! The passes over memory that make up a Stockham autosort FFT.
//!
//! A line of `total` points is transformed by Stockham's method, at two levels. A pass is one stage of radix `len`,
//! whose butterflies are called columns. A block transforms whole columns, by the same method.

use super::ends::{Entry, Exit, Sink};
use super::tile::{Demand, Limits, Tile};
use crate::fft::lengths;

/// What a block does with a column.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Method {
    Direct,
    /// The middle of a line's convolution. The last pass of the transform leaves a block the points that the first pass
    /// of the inverse needs, so one kernel does both, and filters between them.
    ThereAndBack,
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

    /// A whole transform as Bluestein's convolution, of `total` points.
    pub fn by_convolution(self, total: usize) -> Vec<Self> {
        let entry = Entry { padded: true, chirped: true, ..self.entry };
        let exit = Exit { chirped: true, cut: true, ..self.exit };
        let whole = Self { total, len: total, entry, exit, ..self };
        let mut radices = whole.radices();
        let mut there = Self { exit: Exit::default(), ..whole }.in_radices(&radices);
        radices.reverse();
        let mut back = Self { entry: Entry::default(), ..whole }.in_radices(&radices);
        let last = there.pop().expect("a transform has a pass");
        back[0] = Self { method: Method::ThereAndBack, exit: back[0].exit, ..last };
        [there, back].concat()
    }

    fn radices(&self) -> Vec<usize> {
        let strided = self.limits.longest_strided();
        match self.total <= if self.interleaved { strided } else { self.limits.points() } {
            true => vec![self.total],
            false => lengths::split(self.total, strided),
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

    /// How far apart a column's results are stored.
    pub fn store_stride(&self) -> usize {
        if self.method == Method::ThereAndBack { 1 } else { self.done }
    }

    pub fn tile(&self) -> Tile {
        let demand = Demand {
            len: self.len,
            loads_across: self.interleaved || self.len < self.total,
            stores_across: self.interleaved || self.store_stride() > 1,
            untangles: self.exit.sink == Sink::Untangled,
            convolves: self.method != Method::Direct,
        };
        Tile::plan(self.limits, demand)
    }
}
