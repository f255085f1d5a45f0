//! The kernel of one pass over memory.
//!
//! A line of `total` points is transformed by Stockham's method, at two levels. A pass is one stage of
//! radix `len`, whose butterflies are called columns. A block takes a tile of columns, and transforms
//! each in stages of small radices, with the points in registers and an exchange through shared
//! memory between stages. Each point is read once and written once, so memory bounds the speed.

use super::butterfly;
use super::ends::{Column, Entry, Exit, Factor, Sink};
use super::exchange::{Exchange, locate};
use super::tile::{Demand, Limits, Stage, Tile};
use crate::fft::lengths;
use crate::fft::program::{Complex, Footprint, Index, Memory, Program, Real, Test};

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
    /// Whether the block goes on to filter its spectrum and transform it back.
    pub convolves: bool,
    pub entry: Entry,
    pub exit: Exit,
}

/// One of a thread's butterflies in a stage.
struct Butterfly<'p> {
    /// Its column in the tile, and its rank in that column.
    slot: Index<'p>,
    rank: Index<'p>,
    exists: Test<'p>,
    column: Column<'p>,
    points: Vec<Complex<'p>>,
}

impl Pass {
    /// A whole transform, in as many passes as its length needs.
    pub fn split(self) -> Vec<Self> {
        let strided = self.limits.longest_strided();
        if self.total <= if self.interleaved { strided } else { self.limits.points() } {
            return vec![self];
        }
        let pass = |done: &mut usize, len: usize| {
            let entry = if *done == 1 { self.entry } else { Entry::default() };
            let exit = if *done * len == self.total { self.exit } else { Exit::default() };
            Some(Self { len, done: std::mem::replace(done, *done * len), entry, exit, ..self })
        };
        lengths::split(self.total, strided).into_iter().scan(1, pass).collect()
    }

    /// A whole transform as Bluestein's convolution, of `total` points.
    pub fn by_convolution(self, total: usize) -> Vec<Self> {
        let entry = Entry { padded: true, chirped: true, ..self.entry };
        let exit = Exit { factor: Some(Factor::Chirp), cut: true, ..self.exit };
        let whole = Self { total, len: total, entry, exit, ..self };
        let there = Self { exit: Exit { factor: Some(Factor::Filter), ..Exit::default() }, ..whole }.split();
        match there.len() {
            1 => vec![Self { convolves: true, ..whole }],
            _ => [there, Self { entry: Entry::default(), ..whole }.split()].concat(),
        }
    }

    pub fn tile(&self) -> Tile {
        let demand = Demand {
            len: self.len,
            loads_across: self.interleaved || self.len < self.total,
            stores_across: self.interleaved || self.done > 1,
            untangles: self.exit.sink == Sink::Untangled,
            convolves: self.convolves,
        };
        Tile::plan(self.limits, demand)
    }

    pub fn write(&self, program: &Program, tile: &Tile) -> Footprint {
        let (mut shared, mut held, mut before): (_, Vec<Butterfly<'_>>, Option<Stage>) = (0, Vec::new(), None);
        for &stage in &tile.stages {
            held = match before {
                None => self.load(program, tile, stage),
                Some(before) if before.done * before.radix == self.len && stage.radix > 1 => {
                    held.iter_mut().for_each(|butterfly| self.filter(butterfly, stage));
                    held
                }
                Some(before) => {
                    let exchange = Exchange::plan(self.limits, tile, before, stage);
                    // Every thread must have read the last exchange.
                    if shared > 0 {
                        program.barrier();
                    }
                    shared = shared.max(exchange.pitch * tile.columns);
                    self.exchange(program, tile, exchange, &held, [before, stage])
                }
            };
            for Butterfly { rank, points, .. } in held.iter_mut().filter(|_| stage.radix > 1) {
                butterfly::twiddle(points, program.index(0), *rank % stage.done, stage.done * stage.radix);
                *points = butterfly::transform(points);
            }
            before = Some(stage);
        }
        held.iter().for_each(|butterfly| self.store(butterfly));
        Footprint { shared, resident: tile.resident(self.limits) }
    }

    /// A thread with no butterfly left repeats the last, and stores nothing.
    fn butterflies<'p>(&'p self, program: &'p Program, tile: &Tile, stage: Stage) -> Vec<Butterfly<'p>> {
        let count = tile.columns * self.len / stage.radix;
        let butterfly = |round: usize| {
            let number = program.thread() + round * tile.threads;
            let (slot, rank) = locate(tile, stage, number.min(program.index(count - 1)));
            let column = Column::new(program, self, program.block() * tile.columns + slot);
            Butterfly { slot, rank, exists: number.below(program.index(count)), column, points: Vec::new() }
        };
        (0..tile.rounds(stage)).map(butterfly).collect()
    }

    fn load<'p>(&'p self, program: &'p Program, tile: &Tile, stage: Stage) -> Vec<Butterfly<'p>> {
        let (mut held, apart) = (self.butterflies(program, tile, stage), self.len / stage.radix);
        for Butterfly { rank, column, points, .. } in &mut held {
            let load = |t: usize| column.load(column.rank + (*rank + t * apart) * (self.total / self.len));
            *points = (0..stage.radix).map(load).collect();
        }
        for Butterfly { rank, column, points, .. } in &mut held {
            let turns = column.rank % self.done;
            butterfly::twiddle(points, turns * *rank, turns * apart, self.done * self.len);
        }
        held
    }

    fn exchange<'p>(
        &'p self,
        program: &'p Program,
        tile: &Tile,
        exchange: Exchange,
        held: &[Butterfly<'p>],
        stages: [Stage; 2],
    ) -> Vec<Butterfly<'p>> {
        let hand_over = |part| self.hand_over(program, tile, exchange, held, stages, part);
        if self.limits.is_ptx {
            return hand_over(None);
        }
        let mut next = hand_over(Some(|point| point.re));
        program.barrier();
        for (butterfly, imaginary) in next.iter_mut().zip(hand_over(Some(|point| point.im))) {
            butterfly.points.iter_mut().zip(imaginary.points).for_each(|(point, part)| point.im = part.re);
        }
        next
    }

    /// One trip through shared memory: of whole points, or of one `part` of each, which arrives as a real point.
    fn hand_over<'p>(
        &'p self,
        program: &'p Program,
        tile: &Tile,
        exchange: Exchange,
        held: &[Butterfly<'p>],
        [writer, reader]: [Stage; 2],
        part: Option<fn(Complex<'p>) -> Real<'p>>,
    ) -> Vec<Butterfly<'p>> {
        for Butterfly { slot, rank, exists, points, .. } in held {
            for (t, &point) in points.iter().enumerate() {
                let at = exchange.written(writer, *slot, *rank) + t * writer.done;
                match part {
                    None => program.store(Memory::Shared, at, point, *exists),
                    Some(part) => program.store_real(Memory::Shared, at, part(point), *exists),
                }
            }
        }
        program.barrier();
        let mut next = self.butterflies(program, tile, reader);
        for Butterfly { slot, rank, points, .. } in &mut next {
            let read = |position| match part {
                None => program.load(Memory::Shared, exchange.read(*slot, position)),
                Some(_) => program.load_real(Memory::Shared, exchange.read(*slot, position)).into(),
            };
            *points = (0..reader.radix).map(|t| read(*rank + t * (self.len / reader.radix))).collect();
            if reader.radix == 1 && self.exit.sink == Sink::Untangled {
                let mirror = program.index(self.len) - *rank;
                points.push(read(mirror.min(mirror - program.index(self.len))));
            }
        }
        next
    }

    fn filter(&self, butterfly: &mut Butterfly<'_>, stage: Stage) {
        for (t, point) in butterfly.points.iter_mut().enumerate() {
            *point = butterfly.column.filter(butterfly.rank + t * (self.len / stage.radix), *point);
        }
    }

    fn store(&self, &Butterfly { rank, exists, column, ref points, .. }: &Butterfly<'_>) {
        if self.exit.sink == Sink::Untangled {
            return column.untangle(rank, [points[0], points[1]], exists);
        }
        let first = column.rank / self.done * (self.done * self.len) + column.rank % self.done;
        for (t, point) in points.iter().enumerate() {
            column.store(first + (rank + t * (self.len / points.len())) * self.done, *point, exists);
        }
    }
}
