//! Programs as trees, and what they mean, by plain Rust on the host.

pub const THREADS: usize = 64;
pub const VARIABLES: usize = 4;
/// Not the number of threads, so that some stores miss it.
pub const SHARED_LEN: usize = 50;
pub const COUNTERS: usize = 16;

#[derive(Clone, Copy, Debug)]
pub enum Binary {
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
    Min,
    Max,
    And,
    Or,
    Xor,
    ShiftLeft,
    ShiftRight,
}

/// The type that an operation's words are cast to, and its result back from.
#[derive(Clone, Copy, Debug)]
pub enum Type {
    U32,
    I32,
    U8,
    I16,
}

#[derive(Debug)]
pub enum Term {
    Constant(u32),
    Thread,
    Block,
    Scalar,
    Variable(usize),
    /// That of the innermost counted loop, or zero.
    LoopIndex,
    Input(Box<Term>),
    Shared(Box<Term>),
    Binary(Type, Binary, Box<[Term; 2]>),
    /// `floor((a - b) * a / 4)`, of the low bytes as floats, in which every step is exact.
    Float(Box<[Term; 2]>),
    Select(Box<Condition>, Box<[Term; 2]>),
}

#[derive(Debug)]
pub enum Condition {
    Less(Term, Term),
    AtMost(Term, Term),
    Equal(Term, Term),
    Not(Box<Condition>),
    Both(Box<[Condition; 2]>),
    Either(Box<[Condition; 2]>),
}

#[derive(Debug)]
pub enum Statement {
    Set(usize, Term),
    AtomicAdd(Term, Term),
    Branch(Condition, Vec<Statement>, Vec<Statement>),
    /// A start, a length that may wrap the end, and a step.
    For([Term; 3], Vec<Statement>),
    /// At most three turns.
    While(Condition, Vec<Statement>),
}

/// What the threads of a block do together.
#[derive(Debug)]
pub enum Phase {
    Apart(Vec<Statement>),
    /// Each stores a term in shared memory, at its own number with these bits flipped.
    Share(u32, Term),
    Shuffle(usize, Term),
    Sum(usize),
    /// As many times as the block's number.
    Repeat(Vec<Phase>),
}

pub struct Machine<'a> {
    pub input: &'a [u32],
    pub scalar: u32,
    pub block: u32,
    pub counters: &'a mut [u32; COUNTERS],
    pub variables: [[u32; VARIABLES]; THREADS],
    pub shared: [u32; SHARED_LEN],
}

impl Type {
    fn wrap(self, value: i128) -> i128 {
        match self {
            Self::U32 => (value as u32).into(),
            Self::I32 => (value as i32).into(),
            Self::U8 => (value as u8).into(),
            Self::I16 => (value as i16).into(),
        }
    }
}

impl Binary {
    fn of(self, a: i128, b: i128) -> i128 {
        let shift = if (0..32).contains(&b) { b } else { 64 };
        match self {
            Self::Divide | Self::Remainder if b == 0 => 0,
            Self::Add => a + b,
            Self::Subtract => a - b,
            Self::Multiply => a * b,
            Self::Divide => (a - Self::Remainder.of(a, b)) / b,
            Self::Remainder => (a % b + b) % b,
            Self::Min => a.min(b),
            Self::Max => a.max(b),
            Self::And => a & b,
            Self::Or => a | b,
            Self::Xor => a ^ b,
            Self::ShiftLeft => a << shift,
            Self::ShiftRight => a >> shift,
        }
    }
}

/// A thread, and its loop's index.
type Place = (usize, u32);

impl Machine<'_> {
    pub fn run(&mut self, phases: &[Phase]) {
        for phase in phases {
            match phase {
                Phase::Apart(statements) => (0..THREADS).for_each(|thread| self.execute(statements, (thread, 0))),
                Phase::Share(flipped, term) => {
                    let values: [u32; THREADS] = std::array::from_fn(|thread| self.value(term, (thread, 0)));
                    self.shared = std::array::from_fn(|place| values[place ^ *flipped as usize]);
                }
                Phase::Shuffle(variable, lane) => self.set_all(*variable, |machine, thread| {
                    machine.variables[thread / 32 * 32 + machine.value(lane, (thread, 0)) as usize % 32][*variable]
                }),
                Phase::Sum(variable) => self.set_all(*variable, |machine, thread| {
                    machine.variables[thread / 32 * 32..][..32]
                        .iter()
                        .fold(0, |sum, own| own[*variable].wrapping_add(sum))
                }),
                Phase::Repeat(phases) => (0..self.block).for_each(|_| self.run(phases)),
            }
        }
    }

    fn set_all(&mut self, variable: usize, value: impl Fn(&Self, usize) -> u32) {
        let values: [u32; THREADS] = std::array::from_fn(|thread| value(self, thread));
        self.variables.iter_mut().zip(values).for_each(|(own, value)| own[variable] = value);
    }

    fn execute(&mut self, statements: &[Statement], at: Place) {
        for statement in statements {
            match statement {
                Statement::Set(variable, term) => self.variables[at.0][*variable] = self.value(term, at),
                Statement::AtomicAdd(index, term) => {
                    let (index, value) = (self.value(index, at) as usize, self.value(term, at));
                    self.counters.get_mut(index).into_iter().for_each(|counter| *counter = counter.wrapping_add(value));
                }
                Statement::Branch(condition, yes, no) => {
                    self.execute(if self.holds(condition, at) { yes } else { no }, at)
                }
                Statement::For(terms, body) => {
                    let [start, len, step] = terms.each_ref().map(|term| self.value(term, at));
                    let indices = (start..start.wrapping_add(len % 6)).step_by(step.max(1) as usize);
                    indices.for_each(|index| self.execute(body, (at.0, index)));
                }
                Statement::While(condition, body) => {
                    for _ in 0..3 {
                        if !self.holds(condition, at) {
                            break;
                        }
                        self.execute(body, at);
                    }
                }
            }
        }
    }

    fn holds(&self, condition: &Condition, at: Place) -> bool {
        match condition {
            Condition::Less(a, b) => self.value(a, at) < self.value(b, at),
            Condition::AtMost(a, b) => self.value(a, at) <= self.value(b, at),
            Condition::Equal(a, b) => self.value(a, at) == self.value(b, at),
            Condition::Not(inner) => !self.holds(inner, at),
            Condition::Both(pair) => pair.iter().all(|inner| self.holds(inner, at)),
            Condition::Either(pair) => pair.iter().any(|inner| self.holds(inner, at)),
        }
    }

    fn value(&self, term: &Term, at: Place) -> u32 {
        let both = |pair: &[Term; 2]| pair.each_ref().map(|term| self.value(term, at));
        let load = |array: &[u32], index| array.get(self.value(index, at) as usize).copied().unwrap_or(0);
        match term {
            Term::Constant(value) => *value,
            Term::Thread => at.0 as u32,
            Term::Block => self.block,
            Term::Scalar => self.scalar,
            Term::Variable(variable) => self.variables[at.0][*variable],
            Term::LoopIndex => at.1,
            Term::Input(index) => load(self.input, index),
            Term::Shared(index) => load(&self.shared, index),
            Term::Binary(within, binary, pair) => {
                let [a, b] = both(pair).map(|word| within.wrap(word.into()));
                within.wrap(binary.of(a, b)) as u32
            }
            Term::Float(pair) => {
                let [a, b] = both(pair).map(|word| f32::from(word as u8));
                ((a - b) * a * 0.25).floor() as i32 as u32
            }
            Term::Select(condition, pair) => both(pair)[usize::from(!self.holds(condition, at))],
        }
    }
}
