//! A pass's loads and stores, and all that is folded into them.

use super::pass::Pass;
use crate::fft::program::{Complex, Index, Memory, Program, Test};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Source {
    #[default]
    Complex,
    Real,
    /// The first half of the spectrum of a real signal of this length.
    Hermitian(usize),
    /// The same, made into the spectrum of half the length whose signal is the samples in pairs.
    Tangled,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Sink {
    #[default]
    Complex,
    Real,
    /// From the spectrum of samples in pairs, the first half of that of the samples.
    Untangled,
}

/// The steps of Bluestein's convolution. Its second transform is an inverse, by conjugation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Factor {
    Filter,
    Chirp,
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
    pub factor: Option<Factor>,
    pub conjugated: bool,
    pub scaled: bool,
    /// Points from argument `kept` on are dropped.
    pub cut: bool,
    pub sink: Sink,
}

/// One column of a pass: its rank among those of its line, and the way to that line.
#[derive(Clone, Copy)]
pub struct Column<'p> {
    program: &'p Program,
    pass: &'p Pass,
    outer: Index<'p>,
    inner: Index<'p>,
    pub rank: Index<'p>,
    exists: Test<'p>,
}

impl<'p> Column<'p> {
    /// A column past the last reads the last, so that no branch holds the loads apart.
    pub fn new(program: &'p Program, pass: &'p Pass, number: Index<'p>) -> Self {
        let (count, per_line) = (program.index_argument("columns"), pass.total / pass.len);
        let (exists, number) = (number.below(count), number.min(count - program.index(1)));
        let divide = |number: Index<'p>| {
            let inner = program.index_argument("inner");
            (number / inner, number - number / inner * inner)
        };
        let (outer, inner, rank) = if pass.interleaved {
            let (rest, inner) = divide(number);
            (rest / per_line, inner, rest % per_line)
        } else {
            let (outer, inner) =
                if pass.nested { divide(number / per_line) } else { (number / per_line, program.index(0)) };
            (outer, inner, number % per_line)
        };
        Self { program, pass, outer, inner, rank, exists }
    }

    /// `second` names the stride that is not one: that of the points, or else of the inner lines.
    fn address(self, [outer, second]: [&'static str; 2], position: Index<'p>) -> Index<'p> {
        let (start, second) = (self.outer * self.program.index_argument(outer), self.program.index_argument(second));
        if self.pass.interleaved {
            start + self.inner + position * second
        } else {
            start + self.inner * second + position
        }
    }

    fn fetch(self, position: Index<'p>) -> Complex<'p> {
        let (program, entry) = (self.program, self.pass.entry);
        let present = entry.padded.then(|| program.index_argument("present"));
        let read = present.map_or(position, |present| position.min(present - program.index(1)));
        let at = self.address(["x_outer", "x_second"], read);
        let value = match (entry.source, entry.windowed) {
            (Source::Real, false) => program.load_real(Memory::Buffer("x"), at).into(),
            (Source::Real, true) => {
                (program.load_real(Memory::Buffer("x"), at) * program.load_real(Memory::Buffer("window"), read)).into()
            }
            (_, false) => program.load(Memory::Buffer("x"), at),
            (_, true) if self.pass.exit.sink == Sink::Untangled => {
                let (pair, weights) =
                    (program.load(Memory::Buffer("x"), at), program.load(Memory::Buffer("window"), read));
                Complex { re: pair.re * weights.re, im: pair.im * weights.im }
            }
            (_, true) => program.load(Memory::Buffer("x"), at).scale(program.load_real(Memory::Buffer("window"), read)),
        };
        present.map_or(value, |present| value.or(position.below(present), program.real(0.0).into()))
    }

    /// The point at `position` of the line.
    pub fn load(self, position: Index<'p>) -> Complex<'p> {
        let (program, Pass { entry, total, .. }) = (self.program, *self.pass);
        if entry.chirped && position.least() >= total / 2 {
            return program.real(0.0).into();
        }
        let value = match entry.source {
            Source::Complex | Source::Real => self.fetch(position),
            Source::Hermitian(len) => {
                let value = self.fetch(position.min(program.index(len) - position));
                // NumPy ignores the imaginary parts of the two points that are their own mirrors.
                let is_unpaired = (position * 2 % len).below(program.index(1));
                let value = Complex::from(value.re).or(is_unpaired, value);
                value.or(position.below(program.index(len / 2 + 1)), value.conj())
            }
            Source::Tangled => {
                let [near, far] = [position, program.index(total) - position].map(|at| {
                    let value = self.fetch(at);
                    Complex::from(value.re).or(position.below(program.index(1)), value)
                });
                near + far.conj() + ((near - far.conj()) * Complex::root(position, 2 * total).conj()).rotate(3, 4)
            }
        };
        let value = if entry.conjugated { value.conj() } else { value };
        if entry.chirped { value * self.chirp(position) } else { value }
    }

    fn chirp(self, position: Index<'p>) -> Complex<'p> {
        self.program.load(Memory::Buffer("chirp"), position).conj()
    }

    pub fn filter(self, position: Index<'p>, value: Complex<'p>) -> Complex<'p> {
        (value * self.program.load(Memory::Buffer("response"), position)).conj()
    }

    pub fn store(self, position: Index<'p>, value: Complex<'p>, guard: Test<'p>) {
        let (program, exit) = (self.program, self.pass.exit);
        let value = match exit.factor {
            None => value,
            Some(Factor::Filter) => self.filter(position, value),
            Some(Factor::Chirp) if position.least() >= self.pass.total / 2 => return,
            Some(Factor::Chirp) => value.conj() * self.chirp(position),
        };
        let value = if exit.conjugated { value.conj() } else { value };
        let value = if exit.scaled { value.scale(program.real_argument("scale")) } else { value };
        let guard = guard & self.exists;
        let guard = if exit.cut { guard & position.below(program.index_argument("kept")) } else { guard };
        let at = self.address(["y_outer", "y_second"], position);
        match exit.sink {
            Sink::Real => program.store_real(Memory::Buffer("y"), at, value.re, guard),
            _ => program.store(Memory::Buffer("y"), at, value, guard),
        }
    }

    /// Stores point `k` of a real signal's spectrum, from points `k` and `-k` of that of its pairs.
    pub fn untangle(self, k: Index<'p>, [near, far]: [Complex<'p>; 2], guard: Test<'p>) {
        let (program, len) = (self.program, self.pass.len);
        let odd = ((near - far.conj()) * Complex::root(k, 2 * len)).rotate(1, 4);
        self.store(k, (near + far.conj() + odd).scale_by(0.5), guard);
        if k.least() == 0 {
            self.store(program.index(len), (near.re - near.im).into(), guard & k.below(program.index(1)));
        }
    }
}
