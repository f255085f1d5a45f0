//! Tracing: records the steps of a closure while it runs.
//!
//! A kernel's steps are simplified as they come, with common subexpression elimination. A map's closure is recorded at
//! every call, only to find its kernel, so its steps are kept as they are, and its scalars are listed separately.

use std::cell::RefCell;
use std::panic::Location;
use std::sync::atomic::{AtomicU32, Ordering};

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::{Code, Id, Kind, Memory, Op, Parameter, Settings, Site, Step, uniformity};
use crate::build::abi::DType;
use crate::error::{Error, Result};

const MAX_FORMULA_STEPS: usize = 4096;
const MAX_KERNEL_STEPS: usize = 1 << 17;
/// Shader compilers recurse once for each level.
const MAX_DEPTH: usize = 32;

#[derive(Default)]
pub struct Trace {
    pub serial: u32,
    /// `None` in a formula.
    pub settings: Option<Settings>,
    pub steps: Vec<Step>,
    pub parameters: Vec<Parameter>,
    pub memories: Vec<Memory>,
    pub formula: FormulaArguments,
    pub(super) facts: Vec<Facts>,
    known: FxHashMap<Step, Id>,
    /// Every scope so far. The kernel's own is the first, and never closes.
    scopes: Vec<Scope>,
    open: Vec<usize>,
    /// The line of each branch, loop, barrier and shuffle.
    sites: Vec<(Id, Site)>,
    error: Option<Error>,
}

/// What a formula takes from its launch.
#[derive(Clone, Debug, Default)]
pub struct FormulaArguments {
    pub inputs: SmallVec<[DType; 8]>,
    pub scalars: Vec<(Kind, u64)>,
    /// The axis of each index that it uses, or `None` for the row-major one.
    pub axes: Vec<Option<isize>>,
}

/// What is known of a kernel's step.
pub(super) struct Facts {
    scope: usize,
    /// A bound on its value, if it is a `u32`.
    pub most: u32,
}

struct Scope {
    site: Site,
    is_open: bool,
    /// The conditions that hold throughout it.
    truths: Vec<Id>,
}

thread_local! {
    /// The trace is thread-local so that a value can be `Copy`, and a helper function needs no context.
    static CURRENT: RefCell<Option<Trace>> = const { RefCell::new(None) };
}

/// Runs `body` with `fresh` as the current trace.
pub fn record<R>(fresh: Trace, body: impl FnOnce() -> R) -> Result<(Trace, R)> {
    /// Puts back the trace of an enclosing closure, after a panic too.
    struct Outer(Option<Trace>);
    impl Drop for Outer {
        fn drop(&mut self) {
            CURRENT.set(self.0.take());
        }
    }

    static STARTED: AtomicU32 = AtomicU32::new(0);
    let _outer = Outer(CURRENT.replace(Some(Trace { serial: STARTED.fetch_add(1, Ordering::Relaxed), ..fresh })));
    let result = body();
    let mut trace = CURRENT.take().expect("each inner closure puts this trace back");
    trace.error.take().map_or(Ok((trace, result)), Err)
}

/// Records a whole kernel.
pub fn kernel(settings: Settings, body: impl FnOnce()) -> Result<Code> {
    let whole = Scope { site: Location::caller(), is_open: true, truths: Vec::new() };
    let fresh = Trace { settings: Some(settings.clone()), scopes: vec![whole], open: vec![0], ..Trace::default() };
    let (Trace { steps, parameters, memories, sites, open, .. }, ()) = record(fresh, body)?;
    if open.len() > 1 {
        return Err(Error::InvalidInput(format!("a panic left a branch of kernel `{}` unfinished", settings.name)));
    }
    let code = Code { settings, parameters, memories, steps };
    uniformity::check(&code, &sites).map(|()| code)
}

/// Runs `change` on the current trace. It gives `None` outside a kernel's or a map's closure.
pub fn with<R>(change: impl FnOnce(&mut Trace) -> R) -> Option<R> {
    CURRENT.with_borrow_mut(|trace| trace.as_mut().map(change))
}

/// Makes the definition fail. Operators cannot return errors, so the closure runs on to its end.
#[track_caller]
pub fn fail(error: Error) {
    let site = Location::caller();
    with(|trace| trace.fail_at(site, error));
}

impl Trace {
    pub fn for_formula(inputs: &[DType]) -> Self {
        let formula = FormulaArguments { inputs: inputs.into(), ..FormulaArguments::default() };
        Self { formula, steps: Vec::with_capacity(16), ..Self::default() }
    }

    pub fn is_formula(&self) -> bool {
        self.settings.is_none()
    }

    pub fn has_failed(&self) -> bool {
        self.error.is_some()
    }

    pub fn fail(&mut self, error: Error) {
        self.error.get_or_insert(error);
    }

    /// A map's errors name no line, since most maps are the library's own.
    pub fn fail_at(&mut self, site: Site, error: Error) {
        self.fail(match error {
            error if self.is_formula() => error,
            Error::Unsupported(message) => Error::Unsupported(format!("{message}, at {site}")),
            error => Error::InvalidInput(format!("{error}, at {site}")),
        });
    }

    /// The step's value. Once the trace has failed, it is meaningless.
    pub fn push(&mut self, step: Step) -> Id {
        let only_in_formulas = matches!(step.op, Op::Operand { .. } | Op::Position { .. } | Op::Round(_));
        if self.is_formula() {
            if step.op.has_effect() || matches!(step.op, Op::Thread | Op::Block | Op::Variable | Op::Shuffle) {
                self.fail(Error::InvalidInput("a map has no threads, variables or branches; define a kernel".into()));
            }
            return self.append(step);
        }
        if only_in_formulas {
            self.fail(Error::InvalidInput("only a map has an element and its index; use `thread_index`".into()));
        }
        if self.has_failed() { 0 } else { self.simplify(step).unwrap_or_else(|| self.share(step)) }
    }

    /// As `push`, for a step whose line a later error may name.
    pub fn push_at(&mut self, site: Site, step: Step) -> Id {
        let id = self.push(step);
        self.sites.push((id, site));
        id
    }

    /// An earlier step that is the same and still in scope, or else this one.
    pub(super) fn share(&mut self, step: Step) -> Id {
        let is_pure = match step.op {
            Op::Load(access) => self.memories[usize::from(access.memory)].is_read_only(),
            Op::Variable | Op::Read | Op::Shuffle => false,
            op => !op.has_effect(),
        };
        if let Some(&id) = self.known.get(&step).filter(|&&id| self.scope_of(id).is_open) {
            return id;
        }
        let scope = if step.op.is_constant() { 0 } else { self.innermost() };
        let (most, id) = (self.bound(step), self.append(step));
        if !self.has_failed() {
            self.facts.push(Facts { scope, most });
            self.known.extend(is_pure.then_some((step, id)));
        }
        id
    }

    fn append(&mut self, step: Step) -> Id {
        let (what, most) = if self.is_formula() { ("map", MAX_FORMULA_STEPS) } else { ("kernel", MAX_KERNEL_STEPS) };
        if self.steps.len() == most {
            self.fail(Error::InvalidInput(format!("a {what} has at most {most} steps")));
            return 0;
        }
        self.steps.push(step);
        self.steps.len() as Id - 1
    }

    fn scope_of(&self, id: Id) -> &Scope {
        &self.scopes[self.facts[id as usize].scope]
    }

    fn innermost(&self) -> usize {
        self.open.last().copied().unwrap_or(0)
    }

    /// Fails if the scope in which a step was made has ended.
    pub(super) fn check_in_scope(&mut self, id: Id) {
        if !self.is_formula() && !self.has_failed() && !self.scope_of(id).is_open {
            let site = self.scope_of(id).site;
            let message =
                format!("a value from the branch or loop at {site} is used after it; carry it out in a `var`");
            self.fail(Error::InvalidInput(message));
        }
    }

    pub fn open_scope(&mut self, site: Site) {
        // The whole kernel and the guard of a folded grid are scopes too, and not the author's.
        if self.open.len() > MAX_DEPTH + 1 {
            self.fail_at(site, Error::InvalidInput(format!("branches and loops nest at most {MAX_DEPTH} deep")));
        }
        self.open.push(self.scopes.len());
        self.scopes.push(Scope { site, is_open: true, truths: Vec::new() });
    }

    pub fn close_scope(&mut self) {
        self.open.pop().into_iter().for_each(|scope| self.scopes[scope].is_open = false);
    }

    /// Notes that a condition holds until the innermost scope ends.
    pub fn assume(&mut self, condition: Id) {
        let (scope, mut pending) = (self.innermost(), vec![condition]);
        while let Some(truth) = pending.pop().filter(|_| !self.has_failed()) {
            if !self.holds(truth) {
                self.scopes[scope].truths.push(truth);
                let step = self.steps[truth as usize];
                pending.extend(step.inputs[..2].iter().filter(|_| step.op == Op::And));
            }
        }
    }

    pub fn holds(&self, condition: Id) -> bool {
        self.open.iter().any(|&scope| self.scopes[scope].truths.contains(&condition))
    }
}
