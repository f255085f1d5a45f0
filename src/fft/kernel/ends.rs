//! A pass's loads and stores, and what is fused into them: padding, windows, scaling, Bluestein's chirp, and the
//! packing of real signals.

use super::pass::{Method, Pass};
use super::roots::{Index, Point, from_real, index, least, point, root, rotate};
use crate::kernel::ir::Real;
use crate::kernel::{Array, Expr, Mask, element};
use crate::runtime::Untyped;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Source {
    #[default]
    Complex,
    Real,
    /// A real signal, as `x[2j] + i x[2j + 1]`.
    Pairs,
    /// The first half of the spectrum of a real signal of this length.
    Hermitian(usize),
    /// The first half of a real signal's spectrum, combined on loading into the spectrum of `x[2j] + i x[2j + 1]`,
    /// which has half the length.
    Tangled,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Sink {
    #[default]
    Complex,
    Real,
    /// The pass has transformed `x[2j] + i x[2j + 1]`, and stores the first half of the spectrum of the real `x`.
    Untangled,
}

/// What happens to a point as it is loaded, in this order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Entry {
    pub source: Source,
    /// Points from argument `present` on are zero.
    pub padded: bool,
    pub windowed: bool,
    pub conjugated: bool,
    pub chirped: bool,
}

/// What happens to a point as it is stored, in this order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Exit {
    /// Whether the point is multiplied by the chirp, which ends a Bluestein convolution of the line.
    pub chirped: bool,
    pub conjugated: bool,
    pub scaled: bool,
    /// Points from argument `kept` on are dropped.
    pub cut: bool,
    pub sink: Sink,
}

/// A pass's parameters, in their order. It has the optional ones only if it uses them.
pub struct Parameters {
    x: Array,
    y: Array,
    window: Option<Array>,
    chirp: Option<Array>,
    response: Option<Array>,
    scale: Real,
    columns: Index,
    /// The inner lines.
    inner: Index,
    /// The points of a line that `x` has, and that `y` takes.
    present: Index,
    kept: Index,
    /// The stride of the outer lines, and then that of the points if the pass is interleaved, or else of the inner
    /// lines. The remaining stride is 1.
    x_strides: [Index; 2],
    y_strides: [Index; 2],
}

impl Parameters {
    pub fn declare(pass: &Pass) -> Self {
        let (real, complex, [has_window, has_chirp, has_response]) =
            (pass.limits.real, pass.limits.real.complex(), pass.tables());
        let x = Array::buffer(if pass.entry.source == Source::Real { real } else { complex }, false);
        let y = Array::buffer(if pass.exit.sink == Sink::Real { real } else { complex }, true);
        let weights = if pass.entry.source == Source::Pairs { complex } else { real };
        let [window, chirp, response] = [(has_window, weights), (has_chirp, complex), (has_response, complex)]
            .map(|(is_used, dtype)| is_used.then(|| Array::buffer(dtype, false)));
        let scale = Real::parameter(element::kind(real));
        let ([columns, inner, present, kept], x_strides, y_strides) =
            (Expr::indices(), Expr::indices(), Expr::indices());
        Self { x, y, window, chirp, response, scale, columns, inner, present, kept, x_strides, y_strides }
    }
}

impl Pass {
    /// Whether it reads a window, Bluestein's chirp, and that chirp's spectrum.
    pub fn tables(&self) -> [bool; 3] {
        let has_chirp = self.entry.chirped || self.exit.chirped || self.method == Method::Bluestein;
        [self.entry.windowed, has_chirp, self.method != Method::Direct]
    }
}

/// One column of a pass: its number within its line, and that line's place in the batch.
#[derive(Clone, Copy)]
pub struct Column<'p> {
    given: &'p Parameters,
    pass: &'p Pass,
    outer: Index,
    inner: Index,
    /// The column's place in the order in which blocks take a line's columns.
    number: Index,
    /// The position of the column's first point. This is `number`, unless the pass pairs its columns.
    pub rank: Index,
    exists: Mask,
}

impl<'p> Column<'p> {
    /// A column past the last reads the last, so that the loads need no branch and can all be in flight together.
    pub fn new(given: &'p Parameters, pass: &'p Pass, number: Index) -> Self {
        let per_line = pass.columns();
        let (exists, number) = (number.lt(given.columns), number.min(given.columns - 1));
        let divide = |number: Index| {
            let quotient = Expr::word(number.re / given.inner.re);
            (quotient, number - quotient * given.inner)
        };
        let (outer, inner, number) = if pass.interleaved {
            let (rest, inner) = divide(number);
            (rest / per_line, inner, rest % per_line)
        } else {
            let (outer, inner) = if pass.nested { divide(number / per_line) } else { (number / per_line, index(0)) };
            (outer, inner, number % per_line)
        };
        let column = Self { given, pass, outer, inner, number, rank: number, exists };
        if pass.pairs_columns() { column.paired() } else { column }
    }

    /// Ranks `r` and `done - r` are neighbours. The first pair has the ranks that are their own mirrors: 0, and
    /// `done / 2` if that is whole.
    fn paired(self) -> Self {
        let (number, done) = (self.number, self.pass.done);
        let far = number.eq(1).select(index(done / 2), index(done) - number / 2);
        let rank = Expr::word((number & 1).lt(1).select(number / 2, far).re.at_most(done as u32 - 1));
        Self { rank, exists: if done % 2 == 0 { self.exists } else { self.exists & number.ne(1) }, ..self }
    }

    fn address(self, [outer, second]: [Index; 2], position: Index) -> Index {
        if self.pass.interleaved {
            self.outer * outer + self.inner + position * second
        } else {
            self.outer * outer + self.inner * second + position
        }
    }

    fn fetch(self, position: Index) -> Point {
        let (given, entry) = (self.given, self.pass.entry);
        let read = if entry.padded { position.min(given.present - 1) } else { position };
        let value: Point = given.x.load(self.address(given.x_strides, read));
        let value = if entry.source == Source::Real { from_real(value.re) } else { value };
        // A window on samples in pairs has a weight for each part.
        let weights = given.window.map(|window| window.load::<Untyped>(read));
        let value = weights.map_or(value, |weights| point(value.re * weights.re, value.im * weights.im));
        if entry.padded { position.lt(given.present).select(value, 0) } else { value }
    }

    /// The point at `position` of the line.
    pub fn load(self, position: Index) -> Point {
        let Pass { entry, total, limits, .. } = *self.pass;
        if entry.chirped && least(position) >= total / 2 {
            return from_real(self.given.scale.literal(0.0));
        }
        let value = match entry.source {
            Source::Complex | Source::Real | Source::Pairs => self.fetch(position),
            Source::Hermitian(len) => {
                let value = self.fetch(position.min(index(len) - position));
                // NumPy ignores the imaginary parts of the two points that are their own mirrors.
                let value = (position * 2 % len).lt(1).select(from_real(value.re), value);
                position.lt(len / 2 + 1).select(value, value.conjugate())
            }
            Source::Tangled => {
                let [near, far] = [position, index(total) - position].map(|at| {
                    let value = self.fetch(at);
                    position.lt(1).select(from_real(value.re), value)
                });
                let odd = (near - far.conjugate()) * root(limits.real, position, 2 * total).conjugate();
                near + far.conjugate() + rotate(odd, 3, 4)
            }
        };
        let value = if entry.conjugated { value.conjugate() } else { value };
        if entry.chirped { value * self.chirp(position) } else { value }
    }

    pub fn chirp(self, position: Index) -> Point {
        self.given.chirp.expect("`tables` lists it").load(position).conjugate()
    }

    /// The result is conjugated, so that a forward transform inverts it.
    pub fn filter(self, position: Index, value: Point) -> Point {
        (value * self.given.response.expect("`tables` lists it").load::<Untyped>(position)).conjugate()
    }

    pub fn store(self, position: Index, value: Point, guard: Mask) {
        let (given, exit) = (self.given, self.pass.exit);
        let value = if exit.conjugated { value.conjugate() } else { value };
        let value = if exit.scaled { value.times(given.scale) } else { value };
        let guard = if exit.cut { guard & self.exists & position.lt(given.kept) } else { guard & self.exists };
        let value = value.cast_to::<Untyped>(given.y.dtype);
        given.y.store_packet(self.address(given.y_strides, position), &[value], guard);
    }

    /// The slot and the row at which a block has point `-k`, if point `k` is at these.
    pub fn mirror(self, slot: Index, row: Index) -> (Index, Index) {
        let far = index(self.pass.len) - row - self.number.min(1);
        (self.number.lt(2).select(slot, slot ^ 1), far.min(far - self.pass.len))
    }

    /// Point `k` of the spectrum of a real `x`, from points `k` and `-k` of the spectrum of `x[2j] + i x[2j + 1]`.
    pub fn untangle(self, k: Index, [near, far]: [Point; 2]) -> Point {
        let odd = rotate((near - far.conjugate()) * root(near.dtype, k, 2 * self.pass.total), 1, 4);
        (near + far.conjugate() + odd) * 0.5
    }
}
