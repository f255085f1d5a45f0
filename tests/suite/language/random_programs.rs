//! Seeded random programs give the same on the device as in the interpreter.

use fastrand::Rng;
use warpline::kernel::{self, Context, Expr, In, Mask, Out, Program, Scalar, Shared, Var};
use warpline::{Element, Grid};

use super::interpreter::*;
use crate::support::array::read;
use crate::support::{Outcome, Target, cases};

cases![the_device_agrees_with_the_interpreter];

const BLOCKS: usize = 3;

fn the_device_agrees_with_the_interpreter(target: &Target) -> Outcome {
    let stream = &target.stream()?;
    for seed in 0..if stream.engine().info().software { 60 } else { 150 } {
        let rng = &mut Rng::with_seed(seed);
        let (phases, scalar) = (phases(rng, 2), constant(rng));
        let input = Vec::from_iter((0..rng.usize(..100)).map(|_| constant(rng)));
        // The input lies within a larger buffer, where a missed check would read ones.
        let padded = stream.upload(&[&[1; 5][..], &input, &[1; 300]].concat(), [input.len() + 305])?;
        let (mut results, mut sums) = (stream.empty([BLOCKS * THREADS * VARIABLES])?, stream.zeros([COUNTERS])?);
        let arguments = (&padded.slice(0, 5..5 + input.len())?, scalar, &mut results, &mut sums);
        define(&phases)?.launch(stream, Grid::blocks(BLOCKS), arguments)?;

        let (mut wanted, counters) = (Vec::<u32>::new(), &mut [0; COUNTERS]);
        for block in 0..BLOCKS as u32 {
            let variables = std::array::from_fn(|thread| std::array::from_fn(|number| (thread * number) as u32));
            let mut machine = Machine { input: &input, scalar, block, counters, variables, shared: [7; SHARED_LEN] };
            machine.run(&phases);
            wanted.extend(machine.variables.as_flattened());
        }
        assert!(read(stream, &results)? == wanted && read(stream, &sums)? == *counters, "seed {seed}: {phases:?}");
    }
    Ok(())
}

/// Mostly small, so that indices are often in range, and often at the edges where arithmetic wraps.
fn constant(rng: &mut Rng) -> u32 {
    let power = 1_u32 << rng.u32(..32);
    [rng.u32(..4), rng.u32(..9), rng.u32(..70), rng.u32(..70), power, power - 1, !rng.u32(..70), rng.u32(..)]
        [rng.usize(..8)]
}

fn term(rng: &mut Rng, depth: u32) -> Term {
    use Binary::*;
    let pair = |rng: &mut Rng| {
        Box::new([term(rng, depth - 1), if rng.bool() { term(rng, depth - 1) } else { Term::Constant(constant(rng)) }])
    };
    match if depth == 0 { rng.u8(..8) } else { rng.u8(..32) } {
        0 => Term::Constant(constant(rng)),
        1 | 2 => Term::Thread,
        3 => Term::Block,
        4 => Term::Scalar,
        5 => Term::LoopIndex,
        6 | 7 => Term::Variable(rng.usize(..VARIABLES)),
        8 | 9 => Term::Input(Box::new(term(rng, depth - 1))),
        10..13 => Term::Shared(Box::new(term(rng, depth - 1))),
        13 => Term::Float(pair(rng)),
        14 | 15 => Term::Select(Box::new(condition(rng, depth - 1)), pair(rng)),
        choice => {
            let all =
                [Add, Add, Add, Subtract, Multiply, Divide, Remainder, Min, Max, And, Or, Xor, ShiftLeft, ShiftRight];
            let within = [Type::I32, Type::U8, Type::I16].get(usize::from(choice) - 16).copied().unwrap_or(Type::U32);
            Term::Binary(within, all[rng.usize(..all.len())], pair(rng))
        }
    }
}

fn condition(rng: &mut Rng, depth: u32) -> Condition {
    match if depth == 0 { rng.u8(..4) } else { rng.u8(..7) } {
        0 | 1 => Condition::Less(term(rng, depth), term(rng, depth)),
        2 => Condition::AtMost(term(rng, depth), Term::Constant(constant(rng))),
        3 => Condition::Equal(term(rng, depth), term(rng, 0)),
        4 => Condition::Not(Box::new(condition(rng, depth - 1))),
        5 => Condition::Both(Box::new([condition(rng, depth - 1), condition(rng, depth - 1)])),
        _ => Condition::Either(Box::new([condition(rng, depth - 1), condition(rng, depth - 1)])),
    }
}

fn statements(rng: &mut Rng, depth: u32) -> Vec<Statement> {
    let one = |rng: &mut Rng| match if depth == 0 { rng.u8(..4) } else { rng.u8(..8) } {
        0..3 => Statement::Set(rng.usize(..VARIABLES), term(rng, 4)),
        3 => Statement::AtomicAdd(term(rng, 2), term(rng, 3)),
        4 | 5 => Statement::Branch(condition(rng, 2), statements(rng, depth - 1), statements(rng, depth - 1)),
        6 => Statement::For([term(rng, 1), term(rng, 1), term(rng, 0)], statements(rng, depth - 1)),
        _ => Statement::While(condition(rng, 2), statements(rng, depth - 1)),
    };
    (0..rng.usize(1..4)).map(|_| one(rng)).collect()
}

pub fn phases(rng: &mut Rng, depth: u32) -> Vec<Phase> {
    let one = |rng: &mut Rng| match rng.u8(..if depth > 1 { 8 } else { 7 }) {
        0..4 => Phase::Apart(statements(rng, depth)),
        4 => Phase::Share(rng.u32(..THREADS as u32), term(rng, 3)),
        5 => Phase::Shuffle(rng.usize(..VARIABLES), term(rng, 2)),
        6 => Phase::Sum(rng.usize(..VARIABLES)),
        _ => Phase::Repeat(phases(rng, depth - 1)),
    };
    (0..rng.usize(3..7)).map(|_| one(rng)).collect()
}

type Parameters = (In<u32>, Scalar<u32>, Out<u32>, Out<u32>);

pub fn define(phases: &[Phase]) -> warpline::Result<Program<Parameters>> {
    let body = |k: Context, input: In<u32>, scalar: Scalar<u32>, results: Out<u32>, counters: Out<u32>| {
        // A missed check on the first array would read this second one.
        let (shared, beyond) = (k.shared(SHARED_LEN), k.shared::<u32>(THREADS));
        shared.store(k.thread(), 7);
        beyond.store(k.thread(), 1);
        k.barrier();
        let variables = std::array::from_fn(|number| k.var(k.thread() * number));
        Writer { k, input, scalar, counters, shared, variables, index: 0.into() }.run(phases);
        for (number, variable) in variables.into_iter().enumerate() {
            results.store(k.thread_index() * VARIABLES + number, variable.get() * beyond.load(k.thread()));
        }
    };
    kernel::builder("random").threads(THREADS as u32).define(body)
}

#[derive(Clone, Copy)]
struct Writer {
    k: Context,
    input: In<u32>,
    scalar: Expr<u32>,
    counters: Out<u32>,
    shared: Shared<u32>,
    variables: [Var<u32>; VARIABLES],
    index: Expr<u32>,
}

fn apply<T: Element>(binary: Binary, pair: [Expr<u32>; 2]) -> Expr<u32> {
    let [a, b] = pair.map(Expr::cast::<T>);
    let result = match binary {
        Binary::Add => a + b,
        Binary::Subtract => a - b,
        Binary::Multiply => a * b,
        Binary::Divide => a / b,
        Binary::Remainder => a % b,
        Binary::Min => a.min(b),
        Binary::Max => a.max(b),
        Binary::And => a & b,
        Binary::Or => a | b,
        Binary::Xor => a ^ b,
        Binary::ShiftLeft => a << b,
        Binary::ShiftRight => a >> b,
    };
    result.cast()
}

impl Writer {
    fn at(self, index: Expr<u32>) -> Self {
        Self { index, ..self }
    }

    fn run(self, phases: &[Phase]) {
        let Self { k, variables, .. } = self;
        for phase in phases {
            match *phase {
                Phase::Apart(ref statements) => self.execute(statements),
                Phase::Share(flipped, ref term) => {
                    let value = self.value(term);
                    k.barrier();
                    self.shared.store(k.thread() ^ flipped, value);
                    k.barrier();
                }
                Phase::Shuffle(number, ref lane) => {
                    variables[number].set(k.shuffle(variables[number].get(), self.value(lane)))
                }
                Phase::Sum(number) => variables[number].set(k.subgroup_sum(variables[number].get())),
                Phase::Repeat(ref phases) => k.for_range(0.into()..k.block(), 1, |_| self.run(phases)),
            }
        }
    }

    fn execute(self, statements: &[Statement]) {
        for statement in statements {
            match statement {
                Statement::Set(number, term) => self.variables[*number].set(self.value(term)),
                Statement::AtomicAdd(index, term) => self.counters.atomic_add(self.value(index), self.value(term)),
                Statement::Branch(condition, yes, no) => {
                    self.k.when_else(self.holds(condition), || self.execute(yes), || self.execute(no));
                }
                Statement::For(terms, body) => {
                    let [start, len, step] = terms.each_ref().map(|term| self.value(term));
                    self.k.for_range(start..start + len % 6, step, |index| self.at(index).execute(body));
                }
                Statement::While(condition, body) => {
                    let turns = self.k.var(0_u32);
                    let turn = || {
                        self.execute(body);
                        turns.set(turns.get() + 1);
                    };
                    self.k.repeat_while(|| self.holds(condition) & turns.get().lt(3), turn);
                }
            }
        }
    }

    fn holds(self, condition: &Condition) -> Mask {
        match condition {
            Condition::Less(a, b) => self.value(a).lt(self.value(b)),
            Condition::AtMost(a, b) => self.value(a).le(self.value(b)),
            Condition::Equal(a, b) => self.value(a).eq(self.value(b)),
            Condition::Not(inner) => !self.holds(inner),
            Condition::Both(pair) => self.holds(&pair[0]) & self.holds(&pair[1]),
            Condition::Either(pair) => self.holds(&pair[0]) | self.holds(&pair[1]),
        }
    }

    fn value(self, term: &Term) -> Expr<u32> {
        let both = |pair: &[Term; 2]| pair.each_ref().map(|term| self.value(term));
        match term {
            Term::Constant(value) => Expr::constant(*value),
            Term::Thread => self.k.thread(),
            Term::Block => self.k.block(),
            Term::Scalar => self.scalar,
            Term::Variable(number) => self.variables[*number].get(),
            Term::LoopIndex => self.index,
            Term::Input(index) => self.input.load(self.value(index)),
            Term::Shared(index) => self.shared.load(self.value(index)),
            Term::Binary(within, binary, pair) => {
                [apply::<u32>, apply::<i32>, apply::<u8>, apply::<i16>][*within as usize](*binary, both(pair))
            }
            Term::Float(pair) => {
                let [a, b] = both(pair).map(|word| word.cast::<u8>().cast::<f32>());
                ((a - b) * a * 0.25).floor().cast::<i32>().cast()
            }
            Term::Select(condition, pair) => {
                let [yes, no] = both(pair);
                self.holds(condition).select(yes, no)
            }
        }
    }
}
