//! Uniformity analysis: every thread of a block must reach each barrier and each shuffle.

use super::{Code, Id, Op, Site};
use crate::error::{Error, Result};

pub fn check(code: &Code, sites: &[(Id, Site)]) -> Result<()> {
    if !code.steps.iter().any(|step| matches!(step.op, Op::Barrier | Op::Shuffle)) {
        return Ok(());
    }
    let site = |id: usize| sites.iter().find(|(known, _)| *known as usize == id).map(|(_, site)| site.to_string());
    // A loop carries a variable's value back to its start, so the walk repeats until it learns nothing.
    let (mut varies, mut known) = (vec![false; code.steps.len()], 0);
    loop {
        if let Some((step, branch)) = walk(code, &mut varies) {
            let what = if code.steps[step].op == Op::Barrier { "barrier" } else { "subgroup operation" };
            let [step, branch] = [step, branch].map(|id| site(id).unwrap_or_default());
            return Err(Error::InvalidInput(format!(
                "every thread of a block must reach the {what} at {step}, but they may part at the branch or loop at \
                 {branch}"
            )));
        }
        if std::mem::replace(&mut known, varies.iter().filter(|&&varies| varies).count()) == known {
            return Ok(());
        }
    }
}

/// Marks the steps that may differ between a block's threads. It stops at a barrier or a shuffle under a divergent
/// branch or loop, and returns that step and that branch.
fn walk(code: &Code, varies: &mut [bool]) -> Option<(usize, usize)> {
    let mut open: Vec<usize> = Vec::new();
    for (id, step) in code.steps.iter().enumerate() {
        let divergent = open.iter().copied().find(|&scope| varies[scope]);
        varies[id] |= step.inputs().any(|input| varies[input]);
        match step.op {
            Op::Barrier | Op::Shuffle if divergent.is_some() => return divergent.map(|branch| (id, branch)),
            Op::Thread | Op::Shuffle | Op::Atomic(..) => varies[id] = true,
            // Another thread may write between two threads' reads.
            Op::Load(access) => varies[id] |= !code.memories[usize::from(access.memory)].is_read_only(),
            Op::Assign => varies[step.inputs[0] as usize] |= varies[id] || divergent.is_some(),
            Op::If | Op::Loop => open.push(id),
            Op::While => varies[*open.last()?] |= varies[id],
            Op::End => drop(open.pop()),
            _ => {}
        }
    }
    None
}
