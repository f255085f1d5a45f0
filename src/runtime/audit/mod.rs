//! What the tests ask of every launch. None of it is part of the stable interface.

mod coverage;
mod guards;
mod watch;

use std::collections::BTreeSet;

use coverage::Coverage;
use parking_lot::Mutex;

use super::pool::Block;

/// How closely an engine watches its launches.
#[doc(hidden)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Audit {
    /// Notes which kernels are launched.
    Coverage,
    /// Also pads each allocation, and checks the bytes on either side of each view that is written outside a graph.
    Guards,
}

impl Audit {
    /// Each form of each built-in kernel, such as `fill ptx50` and `fill wgsl`.
    pub fn shipped() -> BTreeSet<String> {
        coverage::shipped()
    }

    /// Those that this process's audited engines have launched.
    pub fn launched() -> BTreeSet<String> {
        coverage::launched()
    }
}

pub(super) struct Auditor {
    coverage: Coverage,
    guards: Option<Guards>,
}

#[derive(Default)]
struct Guards(Mutex<GuardState>);

#[derive(Default)]
struct GuardState {
    /// Not a tensor, which would keep its own engine alive.
    scratch: Option<Block>,
    /// The kernels launched since the scratch was cleared. The device names a culprit by its place here, from 1.
    suspects: Vec<String>,
}

impl Auditor {
    pub fn new(audit: Audit) -> Self {
        Self { coverage: Default::default(), guards: (audit == Audit::Guards).then(Default::default) }
    }
}
