//! The kernel of one pass.
//!
//! A block takes a tile of columns, and transforms each in stages of small radices, with the points in registers and an
//! exchange through shared memory between stages. Each point is read once and written once, so memory bounds the speed
//! of a pass that does not convolve.

use super::butterfly;
use super::ends::{Column, Parameters, Sink};
use super::exchange::{Exchange, locate};
use super::pass::{Method, Pass};
use super::roots::{Index, Point, from_real, index, least};
use super::tile::{Stage, Tile};
use crate::error::Result;
use crate::kernel::ir::{Code, Real, Settings, trace};
use crate::kernel::{Array, Context, Expr, Mask};
use crate::runtime::Untyped;

/// One of a thread's butterflies in a stage.
struct Butterfly<'p> {
    /// Its column in the tile, and its rank in that column.
    slot: Index,
    rank: Index,
    exists: Mask,
    column: Column<'p>,
    points: Vec<Point>,
}

/// A finished point, and its position in its column's line.
struct Output<'p> {
    column: Column<'p>,
    position: Index,
    value: Point,
    guard: Mask,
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
    pub fn code(&self, tile: &Tile) -> Result<Code> {
        // The last radix of one transform leaves a thread the points that the next transform needs first.
        let stays = |before: Stage, stage: Stage| before.done * before.radix == tile.len && stage.radix > 1;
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
        // The chirp is loaded for every point before the first is stored, so that those loads are in flight together.
        let results = Vec::from_iter(held.iter().flat_map(|butterfly| self.results(butterfly)));
        results.iter().for_each(|output| output.column.store(output.position, output.value, output.guard));
    }

    /// A thread with no butterfly left repeats the last, and stores nothing.
    fn butterflies(&self, stage: Stage) -> Vec<Butterfly<'_>> {
        let (tile, count) = (self.tile, self.tile.columns * self.tile.len / stage.radix);
        let butterfly = |round: usize| {
            let number = self.k.thread() + round * tile.threads;
            let (slot, rank) = locate(tile, stage, number.min(count - 1));
            let column = Column::new(&self.given, self.pass, self.k.block() * tile.columns + slot);
            Butterfly { slot, rank, exists: number.lt(count), column, points: Vec::new() }
        };
        (0..tile.rounds(stage)).map(butterfly).collect()
    }

    fn load(&self, stage: Stage) -> Vec<Butterfly<'_>> {
        let Pass { total, len, done, method, .. } = *self.pass;
        let (mut held, apart) = (self.butterflies(stage), self.tile.len / stage.radix);
        for Butterfly { rank, column, points, .. } in &mut held {
            let load = |row: Index| {
                let point = column.load(column.rank + row.min(len - 1) * (total / len));
                if method == Method::Bluestein { row.lt(len).select(point * column.chirp(row), 0) } else { point }
            };
            *points = (0..stage.radix).map(|t| load(*rank + t * apart)).collect();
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
        let (len, mut next) = (self.tile.len, self.butterflies(reader));
        for Butterfly { slot, rank, column, points, .. } in &mut next {
            let read = |slot, position| {
                let value = self.shared.load::<Untyped>(exchange.read(slot, position));
                if part.is_some() { from_real(value.re) } else { value }
            };
            *points = (0..reader.radix).map(|t| read(*slot, *rank + t * (len / reader.radix))).collect();
            if reader.radix == 1 && self.pass.exit.sink == Sink::Untangled {
                let (slot, row) = column.mirror(*slot, *rank);
                points.push(read(slot, row));
            }
        }
        next
    }

    fn filter(&self, Butterfly { rank, column, points, .. }: &mut Butterfly<'_>, stage: Stage) {
        let Pass { total, len, method, .. } = *self.pass;
        for (t, point) in points.iter_mut().enumerate() {
            let row = *rank + t * (self.tile.len / stage.radix);
            let position = if method == Method::Bluestein { row } else { column.rank + row * (total / len) };
            *point = column.filter(position, *point);
        }
    }

    /// What a butterfly of the last stage stores.
    fn results<'p>(&self, butterfly: &Butterfly<'p>) -> Vec<Output<'p>> {
        let &Butterfly { rank, exists, column, ref points, .. } = butterfly;
        let (Pass { total, len, exit, method, .. }, stride) = (*self.pass, self.pass.store_stride());
        if exit.sink == Sink::Untangled {
            let (k, near) = (column.rank + rank * stride, points[0]);
            let own = Output { column, position: k, value: column.untangle(k, [near, points[1]]), guard: exists };
            let nyquist = || Output {
                column,
                position: index(total),
                value: from_real(near.re - near.im),
                guard: exists & k.lt(1),
            };
            return [own].into_iter().chain((least(k) == 0).then(nyquist)).collect();
        }
        let first = column.rank / stride * (stride * len) + column.rank % stride;
        let result = |(t, &value): (usize, &Point)| {
            let row = rank + t * (self.tile.len / points.len());
            let output = Output { column, position: first + row * stride, value, guard: exists };
            // Only the start of a convolution is wanted.
            let (at, end) = match method {
                Method::Bluestein => (row, len),
                _ if exit.chirped => (output.position, total / 2),
                _ => return Some(output),
            };
            let dechirped =
                || Output { value: value.conjugate() * column.chirp(at), guard: exists & at.lt(end), ..output };
            (least(at) < end).then(dechirped)
        };
        points.iter().enumerate().filter_map(result).collect()
    }
}
