//! What the sublinear method found in one signal, and how far that can be trusted.

use num_complex::Complex;
use rustc_hash::FxHashMap;

use super::grid::Grid;
use super::hashing::HASHINGS;
use super::selection::Candidates;

/// The residual is in fixed point, where the largest measurement has this value. It leaves room for estimates that
/// overshoot.
pub const FULL_SCALE: f32 = (1 << 26) as f32;
/// The levels of one signal: its largest measurement, each hashing's mean energy left in a bin, and each hashing's
/// largest such energy.
pub const LEVELS: usize = 1 + 2 * HASHINGS;
/// In the residual's integers, what rounding in single precision can leave of a strong tone.
const ROUNDING: f64 = FULL_SCALE as f64 * 1e-5;
/// The share of a tone's power that its nearest bin gets, at the least.
const LEAST_GAIN: f64 = 0.367;
/// The share of white noise's power that a bin gets, times the number of bins.
const NOISE_BANDWIDTH: f64 = 0.886;
/// Under white noise, the most energy in any bin, over the mean.
const NOISE_CREST: f64 = 4.0;

/// The parts of a signal's mean power, as the samples that were read show them.
#[derive(Clone, Copy)]
pub struct Powers {
    tones: f64,
    noise: f64,
    /// The noise in one bin, which sets the error in `tones`.
    in_bin: f64,
}

impl Powers {
    /// Whether the tones and the noise add up to `whole`, the true mean power. They do not if the samples that were
    /// read are unlike the rest, as with a burst or a click.
    pub fn account_for(self, whole: f64) -> bool {
        let allowed = 0.25 * self.noise + 1e-4 * whole + 3.0 * (whole * self.in_bin).sqrt();
        whole.is_finite() && (whole - self.tones - self.noise).abs() <= allowed
    }
}

/// The tones that were found. A tone's Fourier coefficient is its amplitude times the signal's length.
pub struct Findings {
    tones: Vec<(usize, Complex<f64>)>,
    pub powers: Powers,
    /// The most that the amplitude of a tone outside the list can be.
    unlisted: f64,
    /// The most that `unlisted` would be if only white noise and rounding were left.
    floor: f64,
}

impl Findings {
    /// From a list as the sublinear method collects it. `None` if a sample was not finite.
    pub fn new(list: &[u32], levels: &[f32], bins: usize) -> Option<Self> {
        let (unit, (means, maxima)) = (f64::from(levels[0]) / f64::from(FULL_SCALE), levels[1..].split_at(HASHINGS));
        let left = f64::from(means.iter().sum::<f32>()) / HASHINGS as f64;
        let least = (2.0 * left).sqrt().max(ROUNDING);
        // A tone that was missed is in every hashing, so the quietest bounds it.
        let loudest = f64::from(maxima.iter().copied().fold(f32::INFINITY, f32::min));
        let hidden_by = |energy: f64| 2.0 * (energy / LEAST_GAIN).sqrt() + least;
        let floor = hidden_by((NOISE_CREST * left).max(ROUNDING * ROUNDING)) * unit;
        let part = |bits: u32| f64::from(f32::from_bits(bits));
        let (count, unlisted) = (list[0] as usize, hidden_by(loudest));
        let listed =
            list[1..].chunks(3).take(count).map(|tone| (tone[0] as usize, Complex::new(part(tone[1]), part(tone[2]))));
        let tones =
            listed.filter(|(_, value)| value.norm_sqr() > least * least).map(|(index, value)| (index, value * unit));
        let mut tones: Vec<_> = tones.collect();
        // The device lists the tones in any order, and sums over them must repeat bit for bit.
        tones.sort_unstable_by_key(|&(index, _)| index);
        let (in_tones, in_bin) = (tones.iter().map(|(_, value)| value.norm_sqr()).sum(), left * unit * unit);
        let powers = Powers { tones: in_tones, noise: in_bin * bins as f64 / NOISE_BANDWIDTH, in_bin };
        unit.is_finite().then_some(Self { tones, powers, unlisted: unlisted * unit, floor })
    }

    pub fn candidates(&self, grid: &Grid, local_maxima: bool) -> Candidates {
        let (len, Powers { tones, noise, .. }) = (grid.len() as f64, self.powers);
        let earlier = |index: usize| if grid.is_real { index.min(grid.len() - index) } else { index };
        let mut list: Vec<_> = self.tones.iter().map(|&(index, value)| (index, value * len)).collect();
        // Either of a mirrored pair stands for both, so a real signal has two chances at each tone.
        list.iter_mut()
            .filter(|(index, _)| earlier(*index) != *index)
            .for_each(|tone| *tone = (earlier(tone.0), tone.1.conj()));
        list.sort_by_key(|&(index, _)| index);
        list.dedup_by(|later, first| (later.0 == first.0).then(|| first.1 = (first.1 + later.1) / 2.0).is_some());

        let mut norm = (tones + noise).sqrt() * len;
        if local_maxima {
            let powers: FxHashMap<usize, f64> = list.iter().map(|(index, value)| (*index, value.norm_sqr())).collect();
            list.retain(|&(index, value)| {
                let neighbours = [index + 1, index + grid.len() - 1].map(|other| earlier(other % grid.len()));
                let beats =
                    |other: &usize| powers.get(other).is_some_and(|&rival| (rival, index) > (value.norm_sqr(), *other));
                !neighbours.iter().any(beats)
            });
            let energy = |(index, value): &(usize, Complex<f64>)| value.norm_sqr() * grid.copies(*index);
            norm = list.iter().map(energy).sum::<f64>().sqrt();
        }
        Candidates { list, unlisted: Some(self.unlisted * len), floor: self.floor * len, norm }
    }
}
