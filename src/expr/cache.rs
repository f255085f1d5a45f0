//! The kernels of recent maps, shared by the process. An engine unloads one once it is dropped here.

use std::sync::{Arc, LazyLock};

use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use super::emit;
use super::trace::Formula;
use crate::error::Result;
use crate::runtime::{Engine, Kernel};

const CAPACITY: usize = 512;

#[derive(Default)]
struct Cache {
    entries: FxHashMap<Formula, Entry>,
    clock: u64,
}

#[derive(Default)]
struct Entry {
    last_use: u64,
    /// By language, and by whether they move packets.
    kernels: [[Option<Arc<Kernel>>; 2]; 2],
}

/// The kernel in which a thread takes `width` neighbouring elements at once.
pub fn kernel(engine: &Engine, formula: &Formula, width: usize) -> Result<Arc<Kernel>> {
    static CACHE: LazyLock<Mutex<Cache>> = LazyLock::new(Mutex::default);
    let (language, packed) = (usize::from(engine.capabilities().tier.is_some()), usize::from(width > 1));
    if let Some(kernel) = CACHE.lock().find(formula).and_then(|entry| entry.kernels[language][packed].clone()) {
        return Ok(kernel);
    }
    let kernel = Arc::new(emit::kernel(engine, formula, width)?);
    Ok(CACHE.lock().find_or_add(formula).kernels[language][packed].get_or_insert(kernel).clone())
}

impl Cache {
    fn find(&mut self, formula: &Formula) -> Option<&mut Entry> {
        self.clock += 1;
        let entry = self.entries.get_mut(formula)?;
        entry.last_use = self.clock;
        Some(entry)
    }

    fn find_or_add(&mut self, formula: &Formula) -> &mut Entry {
        if self.find(formula).is_none() && self.entries.len() == CAPACITY {
            let oldest = self.entries.values().map(|entry| entry.last_use).min();
            self.entries.retain(|_, entry| Some(entry.last_use) != oldest);
        }
        self.entries.entry(formula.clone()).or_insert(Entry { last_use: self.clock, ..Entry::default() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_least_recently_used_formula_goes_first() {
        let formula = |id: usize| Formula { operands: Vec::new(), steps: Vec::new(), result: [id as u16; 2] };
        let mut cache = Cache::default();
        for id in (0..CAPACITY).chain([0, CAPACITY]) {
            cache.find_or_add(&formula(id));
        }
        assert_eq!([0, 1, 2].map(|id| cache.entries.contains_key(&formula(id))), [true, false, true]);
        assert_eq!(cache.entries.len(), CAPACITY);
    }
}
