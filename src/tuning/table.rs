//! The tuning table: the measured rates by which planners choose among kernels.

use std::cell::RefCell;
use std::sync::atomic::{AtomicU64, Ordering};

use super::file::Tuning;
use crate::backend::Capabilities;
use crate::build::abi::{DType, Tier};

/// The operation, type and class of the row that has a plain copy's rate. Its one method has the operation's name.
pub const COPY: (&str, DType, &str) = ("copy", DType::U8, "any");
/// The rate of a method that gave a wrong result.
const REJECTED: f64 = 0.0;

#[derive(Clone, Debug, Default)]
pub struct Table {
    /// Tells one engine's table from another's in the planner's cache.
    pub id: u64,
    pub(super) rows: Vec<Row>,
}

/// The methods that were timed for one operation, type and class of shape.
#[derive(Clone, Debug)]
pub struct Row {
    pub operation: String,
    pub dtype: DType,
    pub class: String,
    /// Each method's rate on one multiprocessor: GFLOP/s of whole tiles for a product, and otherwise GB/s.
    pub rates: Vec<(String, f64)>,
}

impl Row {
    pub fn reject(&mut self, method: &str) {
        self.rates.retain(|(name, _)| name != method);
        self.rates.push((method.into(), REJECTED));
    }
}

#[derive(Clone, Copy)]
pub struct Rates<'a>(&'a [(String, f64)]);

impl Rates<'_> {
    pub fn of(self, method: &str) -> Option<f64> {
        self.0.iter().find(|(name, _)| name == method).map(|(_, rate)| *rate)
    }

    pub fn rejects(self, method: &str) -> bool {
        self.of(method) == Some(REJECTED)
    }

    pub(super) fn to_vec(self) -> Vec<(String, f64)> {
        self.0.to_vec()
    }
}

impl Table {
    /// The table for a device. Each file is named for the compute capability that it stands for.
    pub fn built_in(device: &Capabilities) -> Self {
        let text = match device.tier {
            Some(Tier::Sm90a) if device.shared_bytes >= 227 << 10 => include_str!("built_in/9.0.json"),
            Some(Tier::Sm90a | Tier::Sm80) if device.shared_bytes >= 163 << 10 => include_str!("built_in/8.0.json"),
            Some(Tier::Sm90a | Tier::Sm80) => include_str!("built_in/8.6.json"),
            Some(Tier::Sm75 | Tier::Sm50) => include_str!("built_in/7.5.json"),
            None => include_str!("built_in/shaders.json"),
        };
        static MADE: AtomicU64 = AtomicU64::new(0);
        let tuning = Tuning::parse(text).ok().flatten().expect("the tests read each built-in table");
        Self { id: MADE.fetch_add(1, Ordering::Relaxed), ..tuning.table }
    }

    /// A type with no row of its own takes that of `f32`.
    pub fn rates(&self, operation: &str, dtype: DType, class: &str) -> Rates<'_> {
        let find =
            |dtype| self.rows.iter().find(|row| row.dtype == dtype && row.class == class && row.operation == operation);
        Rates(find(dtype).or_else(|| find(DType::F32)).map_or(&[], |row| &row.rates))
    }

    pub fn copy_rate(&self) -> f64 {
        self.rates(COPY.0, COPY.1, COPY.2).of(COPY.0).filter(|&rate| rate != REJECTED).unwrap_or(10.0)
    }

    pub(crate) fn set(&mut self, row: Row) {
        self.rows.retain(|old| (&old.operation, old.dtype, &old.class) != (&row.operation, row.dtype, &row.class));
        self.rows.push(row);
    }
}

thread_local! {
    /// The candidate that this thread's planners must take if they can, and whether one has.
    static FORCED: RefCell<Option<(String, bool)>> = const { RefCell::new(None) };
}

/// Runs `body` with one of the [`candidates`](super::candidates) in place of the table's choice, wherever it can serve,
/// and tells whether it did. For this crate's own tests, and not part of the stable interface.
pub fn force<R>(candidate: &str, body: impl FnOnce() -> R) -> (R, bool) {
    /// Ends the forcing after a panic too.
    struct Reset;
    impl Drop for Reset {
        fn drop(&mut self) {
            FORCED.set(None);
        }
    }
    FORCED.set(Some((candidate.into(), false)));
    let (_reset, result) = (Reset, body());
    (result, FORCED.take().is_some_and(|(_, has_served)| has_served))
}

/// What `find` gives for the forced candidate's name, if there is one.
pub fn take_forced<T>(find: impl FnOnce(&str) -> Option<T>) -> Option<T> {
    FORCED.with_borrow_mut(|forced| {
        let (name, has_served) = forced.as_mut()?;
        find(name).inspect(|_| *has_served = true)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_built_in_tables_name_only_candidates_that_ship() {
        let known = crate::tuning::candidates();
        let devices = [
            (Some(Tier::Sm90a), 227),
            (Some(Tier::Sm80), 163),
            (Some(Tier::Sm80), 99),
            (Some(Tier::Sm75), 64),
            (None, 48),
        ];
        for (tier, kibibytes) in devices {
            let table = Table::built_in(&Capabilities { tier, shared_bytes: kibibytes << 10, ..Capabilities::h100() });
            assert!(table.rows.len() > 40, "{tier:?}");
            for (name, _) in table.rows.iter().flat_map(|row| &row.rates) {
                assert!(name == COPY.0 || known.contains(&name.as_str()), "{name} at {tier:?}");
            }
        }
    }
}
