//! A bounded cache of what was used last. An engine unloads a kernel once it is dropped from one.

use std::hash::Hash;

use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use crate::error::Result;

pub struct Recent<K, V> {
    capacity: usize,
    state: Mutex<State<K, V>>,
}

struct State<K, V> {
    /// Each value with the time of its last use.
    entries: FxHashMap<K, (V, u64)>,
    clock: u64,
}

impl<K: Clone + Eq + Hash, V: Clone> Recent<K, V> {
    pub fn new(capacity: usize) -> Self {
        Self { capacity, state: Mutex::new(State { entries: FxHashMap::default(), clock: 0 }) }
    }

    /// `make` runs with no lock held, so threads that race may each run it; all get the first result.
    pub fn get(&self, key: &K, make: impl FnOnce() -> Result<V>) -> Result<V> {
        if let Some(value) = self.state.lock().find(key) {
            return Ok(value);
        }
        let (value, state) = (make()?, &mut *self.state.lock());
        if let Some(first) = state.find(key) {
            return Ok(first);
        }
        if state.entries.len() == self.capacity {
            let oldest = state.entries.values().map(|&(_, last_use)| last_use).min();
            state.entries.retain(|_, (_, last_use)| Some(*last_use) != oldest);
        }
        state.entries.insert(key.clone(), (value.clone(), state.clock));
        Ok(value)
    }
}

impl<K: Eq + Hash, V: Clone> State<K, V> {
    fn find(&mut self, key: &K) -> Option<V> {
        self.clock += 1;
        let (value, last_use) = self.entries.get_mut(key)?;
        *last_use = self.clock;
        Some(value.clone())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_least_recently_used_goes_first() {
        let cache = Recent::new(3);
        for key in [0, 1, 2, 0, 3] {
            cache.get(&key, || Ok("kept")).unwrap();
        }
        assert_eq!([0, 2, 3, 1].map(|key| cache.get(&key, || Ok("new")).unwrap()), ["kept", "kept", "kept", "new"]);
    }
}
