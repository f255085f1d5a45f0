//! Constant folding and value-range analysis, for what a driver's compiler cannot or does not do.
//!
//! A `u32` is kept as a base plus a constant, with a bound on the base. So a thread's many accesses share one division
//! and one address, and most bounds checks on shared memory are settled here. Safe kernels rely on these bounds.

use super::trace::Trace;
use super::{Id, Kind, NONE, Op, Step};

impl Trace {
    pub fn literal_of(&self, id: Id) -> Option<u64> {
        if let Op::Literal(bits) = self.steps.get(id as usize)?.op { Some(bits) } else { None }
    }

    pub fn most(&self, id: Id) -> u32 {
        self.facts.get(id as usize).map_or(u32::MAX, |facts| facts.most)
    }

    pub fn least(&self, id: Id) -> u32 {
        self.without_wrapping(id).1
    }

    /// Tightens a bound by a fact that the steps do not show.
    pub fn promise_at_most(&mut self, id: Id, most: u32) {
        self.facts.get_mut(id as usize).into_iter().for_each(|facts| facts.most = facts.most.min(most));
    }

    /// The value as `base + constant`, where the sum does not wrap. A base of `NONE` is zero.
    pub fn without_wrapping(&self, id: Id) -> (Id, u32) {
        let (base, offset) = self.split(id);
        let fits = base == NONE || self.is_relaxed() || self.most(base).checked_add(offset).is_some();
        if fits { (base, offset) } else { (id, 0) }
    }

    /// The value as `base + constant`, where the sum may wrap.
    fn split(&self, id: Id) -> (Id, u32) {
        match self.steps.get(id as usize) {
            Some(&Step { op: Op::Literal(word), .. }) => (NONE, word as u32),
            Some(&Step { op: Op::Add, inputs: [base, other, ..], .. }) => {
                self.literal_of(other).map_or((id, 0), |offset| (base, offset as u32))
            }
            _ => (id, 0),
        }
    }

    fn is_relaxed(&self) -> bool {
        self.settings.as_ref().is_some_and(|settings| settings.relaxed)
    }

    /// A bound on a new step's value.
    pub(super) fn bound(&self, step: Step) -> u32 {
        let [a, b, c, _] = step.inputs;
        let filled = |most: u32| u32::MAX.checked_shr(most.leading_zeros()).unwrap_or(0);
        let threads = self.settings.as_ref().map_or(1, |settings| settings.threads);
        let bound = match step.op {
            _ if step.kind != Kind::U32 => None,
            Op::Literal(word) => Some(word as u32),
            Op::Thread => Some(threads - 1),
            Op::Add => self.most(a).checked_add(self.most(b)),
            Op::Subtract => (self.least(a) >= self.most(b)).then(|| self.most(a).saturating_sub(self.least(b))),
            Op::Multiply => self.most(a).checked_mul(self.most(b)),
            Op::Divide => Some(self.most(a) / self.least(b).max(1)),
            Op::Min | Op::And => Some(self.most(a).min(self.most(b))),
            Op::Max => Some(self.most(a).max(self.most(b))),
            Op::Or | Op::Xor => Some(filled(self.most(a) | self.most(b))),
            Op::ShiftRight => self.most(a).checked_shr(self.least(b)),
            Op::Select => Some(self.most(b).max(self.most(c))),
            Op::CountOnes => Some(32),
            Op::Load(access) if access.bytes < 4 => Some((1 << (8 * access.bytes)) - 1),
            _ => None,
        };
        bound.unwrap_or(u32::MAX)
    }

    /// A simpler step with the same value, if there is one.
    pub(super) fn simplify(&mut self, step: Step) -> Option<Id> {
        let [a, b, c, _] = step.inputs;
        match step.kind {
            _ if step.op == Op::Select => self.literal_of(a).map(|holds| if holds == 0 { c } else { b }),
            Kind::Bool => self.simplify_condition(step.op, a, b),
            Kind::U32 => self.simplify_word(step),
            Kind::F32 | Kind::F64 if self.is_relaxed() => self.simplify_float(step),
            _ => None,
        }
    }

    fn literal(&mut self, kind: Kind, bits: impl Into<u64>) -> Id {
        self.share(Step::new(Op::Literal(bits.into()), kind, &[]))
    }

    fn simplify_condition(&mut self, op: Op, a: Id, b: Id) -> Option<Id> {
        let (known_a, known_b) = (self.literal_of(a), self.literal_of(b));
        let compares_words = self.steps.get(a as usize)?.kind == Kind::U32;
        let answer = match (op, known_a, known_b) {
            (Op::And, Some(0), _) | (Op::And, _, Some(1)) | (Op::Or, Some(1), _) | (Op::Or, _, Some(0)) => {
                return Some(a);
            }
            (Op::And | Op::Or, Some(_), _) | (Op::And | Op::Or, _, Some(_)) => return Some(b),
            (Op::Not, Some(holds), _) => holds == 0,
            _ if !compares_words => return None,
            (Op::Equal, Some(a), Some(b)) => a == b,
            (Op::Less | Op::LessOrEqual, ..) if self.most(a) < self.least(b) => true,
            (Op::LessOrEqual, ..) if self.most(a) <= self.least(b) => true,
            (Op::Less, ..) if self.least(a) >= self.most(b) => false,
            (Op::LessOrEqual, ..) if self.least(a) > self.most(b) => false,
            _ => return None,
        };
        Some(self.literal(Kind::Bool, answer))
    }

    fn simplify_word(&mut self, step: Step) -> Option<Id> {
        let [a, b, ..] = step.inputs;
        let [known_a, known_b] = [a, b].map(|id| self.literal_of(id).map(|word| word as u32));
        if let Some(word) = known_a.zip(known_b).and_then(|(a, b)| evaluate(step.op, a, b)) {
            return Some(self.literal(Kind::U32, word));
        }
        if self.bound(step) == 0 {
            return Some(self.literal(Kind::U32, 0_u32));
        }
        Some(match (step.op, known_a, known_b) {
            (Op::Multiply | Op::And | Op::Or, Some(_), _) => self.word(step.op, b, a),
            (Op::Subtract | Op::Or | Op::ShiftLeft | Op::ShiftRight, _, Some(0)) => a,
            (Op::Multiply | Op::Divide, _, Some(1)) => a,
            (Op::And, _, Some(mask)) if mask & mask.wrapping_add(1) == 0 && self.most(a) <= mask => a,
            (Op::Min, ..) if self.most(a) <= self.least(b) => a,
            (Op::Max, ..) if self.least(a) >= self.most(b) => a,
            (Op::Add, ..) => {
                let [(a, first), (b, second)] = [a, b].map(|id| self.split(id));
                let base = if a == NONE || b == NONE { a.min(b) } else { self.plain(Op::Add, a, b) };
                self.plus(base, first.wrapping_add(second))
            }
            (Op::Multiply, _, Some(factor)) => {
                let (base, offset) = self.split(a);
                let product = self.plain(Op::Multiply, base, b);
                self.plus(product, offset.wrapping_mul(factor))
            }
            (Op::Divide, _, Some(divisor @ 1..)) => {
                let (base, offset) = Some(self.without_wrapping(a)).filter(|(_, offset)| *offset >= divisor)?;
                let rest = self.plus(base, offset % divisor);
                let quotient = self.word(Op::Divide, rest, b);
                let whole = self.literal(Kind::U32, offset / divisor);
                self.word(Op::Add, quotient, whole)
            }
            _ => return None,
        })
    }

    fn word(&mut self, op: Op, a: Id, b: Id) -> Id {
        self.push(Step::new(op, Kind::U32, &[a, b]))
    }

    fn plain(&mut self, op: Op, a: Id, b: Id) -> Id {
        self.share(Step::new(op, Kind::U32, &[a, b]))
    }

    fn plus(&mut self, base: Id, offset: u32) -> Id {
        let constant = self.literal(Kind::U32, offset);
        match (base, offset) {
            (NONE, _) => constant,
            (_, 0) => base,
            _ => self.plain(Op::Add, base, constant),
        }
    }

    /// Zeros from padding and from real input fold away, which no compiler may do for IEEE floats.
    fn simplify_float(&mut self, Step { op, kind, inputs: [a, b, ..] }: Step) -> Option<Id> {
        let value =
            |bits: u64| if kind == Kind::F32 { f32::from_bits(bits as u32).into() } else { f64::from_bits(bits) };
        let known = match (op, self.literal_of(a).map(value), self.literal_of(b).map(value)) {
            (Op::Negate, Some(a), _) => -a,
            (Op::Add, Some(a), Some(b)) => a + b,
            (Op::Subtract, Some(a), Some(b)) => a - b,
            (Op::Multiply, Some(a), Some(b)) => a * b,
            (Op::Subtract, Some(0.0), _) => return Some(self.push(Step::new(Op::Negate, kind, &[b]))),
            (Op::Add | Op::Subtract, _, Some(0.0)) | (Op::Multiply, _, Some(1.0)) | (Op::Multiply, Some(0.0), _) => {
                return Some(a);
            }
            (Op::Add, Some(0.0), _) | (Op::Multiply, Some(1.0), _) | (Op::Multiply, _, Some(0.0)) => return Some(b),
            _ => return None,
        };
        Some(self.literal(kind, kind.bits(known)))
    }
}

fn evaluate(op: Op, a: u32, b: u32) -> Option<u32> {
    Some(match op {
        Op::Add => a.wrapping_add(b),
        Op::Subtract => a.wrapping_sub(b),
        Op::Multiply => a.wrapping_mul(b),
        Op::Divide => a.checked_div(b)?,
        Op::Min => a.min(b),
        Op::Max => a.max(b),
        Op::And => a & b,
        Op::Or => a | b,
        Op::Xor => a ^ b,
        Op::ShiftLeft => a.checked_shl(b)?,
        Op::ShiftRight => a.checked_shr(b)?,
        _ => return None,
    })
}
