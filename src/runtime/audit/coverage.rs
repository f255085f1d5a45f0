//! Which of the shipped kernel variants have been launched, and in which form.

use std::collections::BTreeSet;

use parking_lot::Mutex;
use rustc_hash::FxHashSet;

use crate::backend::Capabilities;
use crate::runtime::kernel::Kernel;
use crate::runtime::kernels;

static LAUNCHED: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());

/// The names that one engine has noted, since finding a kernel's form takes a while.
#[derive(Default)]
pub struct Coverage(Mutex<FxHashSet<String>>);

impl Coverage {
    pub fn note(&self, kernel: &Kernel, device: &Capabilities) {
        if self.0.lock().insert(kernel.name().into())
            && let Some(form) = kernel.form_on(device)
        {
            LAUNCHED.lock().insert(format!("{} {form}", kernel.name()));
        }
    }
}

pub fn shipped() -> BTreeSet<String> {
    let forms = |kernel: &'static Kernel| kernel.forms().map(|form| format!("{} {form}", kernel.name()));
    kernels::launchable().into_iter().flat_map(forms).collect()
}

pub fn launched() -> BTreeSet<String> {
    LAUNCHED.lock().clone()
}
