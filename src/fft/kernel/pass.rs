//! The kernel of one pass over memory, in a Stockham autosort FFT.
//!
//! A line of `total` points is transformed by Stockham's method, at two levels. A pass is one stage of
//! radix `len`, whose butterflies are called columns. A block takes a tile of columns, and transforms
//! each in stages of small radices, with the points in registers and an exchange through shared
//! memory between stages. Each point is read once and written once, so memory bounds the speed.

use super::butterfly;
use super::ends::{Column, Entry, Exit, Factor, Parameters, Sink};
use super::exchange::{Exchange, locate};
use super::roots::{Index, Point, from_real, index};
use super::tile::{Demand, Limits, Stage, Tile};
use crate::error::Result;
use crate::fft::lengths;
use crate::kernel::ir::{Code, Real, Settings, trace};
use crate::kernel::{Array, Context, Expr, Mask};
use crate::runtime::Untyped;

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
    slot: Index,
    rank: Index,
    exists: Mask,
    column: Column<'p>,
    points: Vec<Point>,
}

/// A block's work on a pass.
struct Block<'p> {
    k: Context,
    pass: &'p Pass,
    tile: &'p Tile,
    given: Parameters,
    /// Of complex numbers in PTX, and of reals in WGSL.
    shared: Array,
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

    pub fn code(&self, tile: &Tile) -> Result<Code> {
        // The last radix of one transform leaves a thread the points that the next transform needs first.
        let stays = |before: Stage, stage: Stage| before.done * before.radix == self.len && stage.radix > 1;
        let plan =
            |pair: &[Stage]| (!stays(pair[0], pair[1])).then(|| Exchange::plan(self.limits, tile, pair[0], pair[1]));
        let exchanges = Vec::from_iter(tile.stages.windows(2).map(plan));
        let places = exchanges.iter().flatten().map(|exchange| exchange.pitch * tile.columns).max().unwrap_or(0);

        let (real, complex) = (self.limits.real, self.limits.real.complex());
        let named = Settings::new(format!("fft_{complex}_{}_of_{}", self.len, self.total), tile.threads);
        let (resident, starts_early) = (Some(tile.resident(self.limits)), self.limits.starts_early);
        let settings = Settings { checked: false, relaxed: true, resident, starts_early, ..named };
        trace::kernel(settings, || {
            let (k, given) = (Context::unchecked(tile.threads), Parameters::declare(self));
            let shared = Array::shared(if self.limits.is_ptx { complex } else { real }, places);
            Block { k, pass: self, tile, given, shared }.write(&exchanges);
        })
    }
}

impl Block<'_> {
    /// `exchanges[i]` lies between stages `i` and `i + 1`.
    fn write(&self, exchanges: &[Option<Exchange>]) {
        let (stages, mut held, mut has_exchanged) = (&self.tile.stages, Vec::new(), false);
        for (number, &stage) in stages.iter().enumerate() {
            match number.checked_sub(1).map(|before| (stages[before], exchanges[before])) {
                None => held = self.load(stage),
                Some((_, None)) => held.iter_mut().for_each(|butterfly| self.filter(butterfly, stage)),
                Some((before, Some(exchange))) => {
                    // Every thread must have read the last exchange before this one overwrites it.
                    if std::mem::replace(&mut has_exchanged, true) {
                        self.k.barrier();
                    }
                    held = self.exchange(exchange, &held, [before, stage]);
                }
            }
            for Butterfly { rank, points, .. } in held.iter_mut().filter(|_| stage.radix > 1) {
                butterfly::twiddle(points, index(0), *rank % stage.done, stage.done * stage.radix);
                *points = butterfly::transform(points);
            }
        }
        held.iter().for_each(|butterfly| self.store(butterfly));
    }

    /// A thread with no butterfly left repeats the last, and stores nothing.
    fn butterflies(&self, stage: Stage) -> Vec<Butterfly<'_>> {
        let (tile, count) = (self.tile, self.tile.columns * self.pass.len / stage.radix);
        let butterfly = |round: usize| {
            let number = self.k.thread() + round * tile.threads;
            let (slot, rank) = locate(tile, stage, number.min(count - 1));
            let column = Column::new(&self.given, self.pass, self.k.block() * tile.columns + slot);
            Butterfly { slot, rank, exists: number.lt(count), column, points: Vec::new() }
        };
        (0..tile.rounds(stage)).map(butterfly).collect()
    }

    fn load(&self, stage: Stage) -> Vec<Butterfly<'_>> {
        let Pass { total, len, done, .. } = *self.pass;
        let (mut held, apart) = (self.butterflies(stage), len / stage.radix);
        for Butterfly { rank, column, points, .. } in &mut held {
            let load = |t: usize| column.load(column.rank + (*rank + t * apart) * (total / len));
            *points = (0..stage.radix).map(load).collect();
        }
        for Butterfly { rank, column, points, .. } in &mut held {
            let turns = column.rank % done;
            butterfly::twiddle(points, turns * *rank, turns * apart, done * len);
        }
        held
    }

    fn exchange(&self, exchange: Exchange, held: &[Butterfly<'_>], stages: [Stage; 2]) -> Vec<Butterfly<'_>> {
        let hand_over = |part| self.hand_over(exchange, held, stages, part);
        if self.pass.limits.is_ptx {
            return hand_over(None);
        }
        let mut next = hand_over(Some(|point| point.re));
        self.k.barrier();
        for (butterfly, imaginary) in next.iter_mut().zip(hand_over(Some(|point| point.im))) {
            butterfly.points.iter_mut().zip(imaginary.points).for_each(|(point, part)| point.im = part.re);
        }
        next
    }

    /// One trip through shared memory: of whole points, or of one `part` of each, which arrives as a real point.
    fn hand_over(
        &self,
        exchange: Exchange,
        held: &[Butterfly<'_>],
        [writer, reader]: [Stage; 2],
        part: Option<fn(Point) -> Real>,
    ) -> Vec<Butterfly<'_>> {
        for Butterfly { slot, rank, exists, points, .. } in held {
            for (t, &point) in points.iter().enumerate() {
                let value = part.map_or(point, |part| Expr::from_parts(self.shared.dtype, |_| part(point)));
                self.shared.store_packet(exchange.written(writer, *slot, *rank) + t * writer.done, &[value], *exists);
            }
        }
        self.k.barrier();
        let (len, mut next) = (self.pass.len, self.butterflies(reader));
        for Butterfly { slot, rank, points, .. } in &mut next {
            let read = |position| {
                let value = self.shared.load::<Untyped>(exchange.read(*slot, position));
                if part.is_some() { from_real(value.re) } else { value }
            };
            *points = (0..reader.radix).map(|t| read(*rank + t * (len / reader.radix))).collect();
            if reader.radix == 1 && self.pass.exit.sink == Sink::Untangled {
                let mirror = index(len) - *rank;
                points.push(read(mirror.min(mirror - len)));
            }
        }
        next
    }

    fn filter(&self, butterfly: &mut Butterfly<'_>, stage: Stage) {
        for (t, point) in butterfly.points.iter_mut().enumerate() {
            *point = butterfly.column.filter(butterfly.rank + t * (self.pass.len / stage.radix), *point);
        }
    }

    fn store(&self, &Butterfly { rank, exists, column, ref points, .. }: &Butterfly<'_>) {
        let Pass { len, done, exit, .. } = *self.pass;
        if exit.sink == Sink::Untangled {
            return column.untangle(rank, [points[0], points[1]], exists);
        }
        let first = column.rank / done * (done * len) + column.rank % done;
        for (t, point) in points.iter().enumerate() {
            column.store(first + (rank + t * (len / points.len())) * done, *point, exists);
        }
    }
}
