//! Cuts a list of the strongest coefficients down to those that the caller asked for.

use num_complex::Complex;

use super::grid::Grid;
use super::options::{Keep, Method};
use super::peaks::Peaks;

/// A sum of squares in single precision is good to about this share.
const ENERGY_SLACK: f64 = 1e-6;

/// What a method has learnt of one spectrum.
pub struct Candidates {
    pub list: Vec<(usize, Complex<f64>)>,
    /// The most that the magnitude of a peak outside the list can be. `None` if there is no such peak.
    pub unlisted: Option<f64>,
    /// The magnitude that stands over the noise.
    pub floor: f64,
    /// The square root of the energy of all that can be peaks.
    pub norm: f64,
}

pub fn strongest_first(list: &mut [(usize, Complex<f64>)]) {
    // The bits of a float that is not negative sort as it does.
    list.sort_by_cached_key(|(index, value)| (std::cmp::Reverse(value.norm().to_bits()), *index));
}

impl Candidates {
    pub fn select(mut self, keep: Keep, grid: &Grid, method: Method) -> Peaks {
        strongest_first(&mut self.list);
        let magnitudes = || self.list.iter().map(|(_, value)| value.norm());
        // The least magnitude that belongs, if the list reaches it.
        let (count, least) = match keep {
            Keep::Count(k) => (k, k.checked_sub(1).map_or(Some(f64::INFINITY), |last| magnitudes().nth(last))),
            Keep::Threshold(least) => (magnitudes().take_while(|&size| size >= least).count(), Some(least)),
            Keep::AboveNoise => (magnitudes().take_while(|&size| size > self.floor).count(), Some(self.floor)),
            Keep::Energy(share) if share == 0.0 || self.norm == 0.0 => (0, Some(f64::INFINITY)),
            Keep::Energy(share) => {
                let mut held = 0.0;
                let suffices = |&(index, value): &(usize, Complex<f64>)| {
                    held += (value.norm() / self.norm).powi(2) * grid.copies(index);
                    held >= share - ENERGY_SLACK * share
                };
                let last = self.list.iter().position(suffices);
                (last.map_or(usize::MAX, |last| last + 1), last.and_then(|last| magnitudes().nth(last)))
            }
        };
        let is_inclusive = matches!(keep, Keep::Threshold(_));
        let complete =
            self.unlisted.is_none_or(|most| least.is_some_and(|least| least > most || least == most && !is_inclusive));
        let (indices, values) = self.list.into_iter().take(count).unzip();
        Peaks { indices, values, method, complete, grid: grid.clone() }
    }
}
