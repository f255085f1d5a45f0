//! A map's closure as data: the key to its kernel, and the steps that this kernel repeats for each element.

use smallvec::SmallVec;

use super::element;
use super::ir::trace::{self, FormulaArguments, Trace};
use super::ir::{Id, Kind, Op, Real, Step};
use super::value::Expr;
use crate::build::abi::DType;
use crate::error::{Error, Result};
use crate::runtime::{Untyped, check_arithmetic};

const MAX_INDICES: usize = 8;

/// An output's type, and the steps that give its real and imaginary part.
pub type Outputs = SmallVec<[(DType, [Id; 2]); 1]>;

/// All that determines a map's code.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Formula {
    pub inputs: SmallVec<[DType; 8]>,
    pub outputs: Outputs,
    pub steps: Vec<Step>,
    /// How many indices of the element it uses.
    pub indices: usize,
}

/// A formula with what its launch needs.
#[derive(Clone, Debug)]
pub struct Traced {
    pub formula: Formula,
    pub scalars: Vec<(Kind, u64)>,
    /// The axis of each index, or `None` for the row-major one.
    pub axes: Vec<Option<isize>>,
}

impl Traced {
    pub fn record(inputs: &[DType], body: impl FnOnce() -> Outputs) -> Result<Self> {
        let (trace, outputs) = trace::record(Trace::for_formula(inputs), body)?;
        let (FormulaArguments { inputs, scalars, axes }, steps) = (trace.formula, trace.steps);
        let formula = Formula { inputs, outputs, steps, indices: axes.len() };
        formula.dtypes().try_for_each(check_arithmetic)?;
        Ok(Self { formula, scalars, axes })
    }
}

/// An element of an operand, in a map's closure. Operand 0 is the target of a map in place.
pub fn operand<T>(operand: usize, dtype: DType) -> Expr<T> {
    Expr::from_parts(dtype, |part| {
        Real::record(Op::Operand { operand: operand as u8, part: part as u8 }, element::kind(dtype), &[])
    })
}

/// The low or the high word of the element's index, in a map's closure.
pub fn position(axis: Option<isize>, high: bool) -> Real {
    let slot = |trace: &mut Trace| {
        let axes = &mut trace.formula.axes;
        let slot = axes.iter().position(|known| *known == axis).unwrap_or(axes.len());
        axes.extend((slot == axes.len()).then_some(axis));
        if slot >= MAX_INDICES {
            trace.fail(Error::InvalidInput(format!("a map uses at most {MAX_INDICES} indices")));
        }
        slot as u8
    };
    Real::record(Op::Position { slot: trace::with(slot).unwrap_or(0), high }, Kind::U32, &[])
}

impl Formula {
    /// The outputs' types, and then the inputs'.
    pub fn dtypes(&self) -> impl Iterator<Item = DType> + Clone {
        self.outputs.iter().map(|(dtype, _)| *dtype).chain(self.inputs.iter().copied())
    }

    pub fn uses(&self, is_wanted: impl Fn(Op) -> bool) -> bool {
        self.steps.iter().any(|step| is_wanted(step.op))
    }

    /// Repeats the steps in the kernel that is being written. `given` supplies operands, scalars and indices.
    pub fn apply(&self, given: impl Fn(Op) -> Option<Real>) -> Vec<Expr<Untyped>> {
        let mut values: Vec<Real> = Vec::with_capacity(self.steps.len());
        for step in &self.steps {
            let inputs: SmallVec<[Real; 4]> = step.inputs().map(|input| values[input]).collect();
            values.push(given(step.op).unwrap_or_else(|| match step.op {
                Op::Round(dtype) => element::round(dtype, inputs[0]),
                op => Real::record(op, step.kind, &inputs),
            }));
        }
        self.outputs.iter().map(|&(dtype, ids)| Expr::from_parts(dtype, |part| values[ids[part] as usize])).collect()
    }
}
