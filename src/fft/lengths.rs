//! Which lengths the kernels take, and how a long one splits into passes.

/// A larger prime does not fit a thread's registers, and goes by Bluestein's convolution.
const LARGEST_RADIX: usize = 31;

/// The prime factors of `n`, in ascending order.
pub fn prime_factors(mut n: usize) -> Vec<usize> {
    let (mut factors, mut candidate) = (Vec::new(), 2);
    while candidate * candidate <= n {
        if n.is_multiple_of(candidate) {
            factors.push(candidate);
            n /= candidate;
        } else {
            candidate += 1;
        }
    }
    factors.extend((n > 1).then_some(n));
    factors
}

/// Whether every prime factor is a radix, so that this length needs no Bluestein convolution.
pub fn is_smooth(n: usize) -> bool {
    prime_factors(n).iter().all(|&factor| factor <= LARGEST_RADIX)
}

/// An even length with small prime factors, from `least` to about a fifth more, like SciPy's `next_fast_len`. Few
/// lengths qualify, so that many signals share their kernels.
pub fn padded(least: usize) -> usize {
    let unit = (least.next_power_of_two() / 16).max(2);
    [1, 2, 4, 8, 9, 10, 12, 14].into_iter().map(|units| units * unit).find(|&n| n >= least).unwrap_or(16 * unit)
}

/// A factor of `n` that has all its large primes, and whose Bluestein convolution has at most `longest` points. Of
/// those, it is the one that shares the points most evenly with the other factor.
pub fn rough_factor(n: usize, longest: usize) -> Option<usize> {
    let rough: usize = prime_factors(n).into_iter().filter(|&factor| factor > LARGEST_RADIX).product();
    let multiples = (rough..n).step_by(rough).take_while(|&factor| padded(2 * factor) <= longest);
    multiples.filter(|&factor| n.is_multiple_of(factor)).min_by_key(|&factor| padded(2 * factor).max(n / factor))
}

/// The fewest factors of at most `longest` that make a smooth `n`, as even as they can be.
pub fn split(n: usize, longest: usize) -> Vec<usize> {
    (1..).find_map(|count| split_into(n, count, longest.max(LARGEST_RADIX))).expect("its primes are such factors")
}

/// As many factors as [`split`] gives, of which the last is the smallest from `least` on, if there is such a split.
pub fn split_ending_short(n: usize, longest: usize, least: usize) -> Vec<usize> {
    let even = split(n, longest);
    let ending_in = |last| Some([split_into(n / last, even.len() as u32 - 1, longest)?, vec![last]].concat());
    (least..=longest).filter(|&last| even.len() > 1 && n.is_multiple_of(last)).find_map(ending_in).unwrap_or(even)
}

fn split_into(n: usize, count: u32, longest: usize) -> Option<Vec<usize>> {
    if count == 1 {
        return (n <= longest).then(|| vec![n]);
    }
    let even_share = (n as f64).powf(1.0 / f64::from(count)) as usize;
    (even_share..=longest)
        .filter(|&largest| n.is_multiple_of(largest))
        .find_map(|largest| split_into(n / largest, count - 1, largest).map(|rest| [vec![largest], rest].concat()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn padded_lengths_are_even_smooth_and_close() {
        for least in (1..5000).chain([(1 << 29) + 1, 1 << 30]) {
            let n = padded(least);
            assert!(n >= least && n.is_multiple_of(2) && is_smooth(n) && (least < 32 || 5 * n <= 6 * least), "{least}");
        }
    }

    #[test]
    fn splits_are_few_and_even() {
        assert_eq!(split(1 << 20, 4096), [1024, 1024]);
        assert_eq!(split(1 << 25, 4096), [512, 256, 256]);
        for n in (2..40_000).filter(|&n| is_smooth(n)) {
            let factors = split(n, 100);
            assert!(factors.iter().product::<usize>() == n && factors.iter().all(|&factor| factor <= 100), "{n}");
        }
    }

    #[test]
    fn a_short_ending_costs_no_factor() {
        assert_eq!(split_ending_short(1 << 16, 1024, 128), [512, 128]);
        assert_eq!(split_ending_short(1 << 19, 1024, 128), [1024, 512]);
        for n in (2..40_000).filter(|&n| is_smooth(n)) {
            let factors = split_ending_short(n, 100, 16);
            assert!(factors.iter().product::<usize>() == n && factors.iter().all(|&factor| factor <= 100), "{n}");
            assert_eq!(factors.len(), split(n, 100).len(), "{n}");
        }
    }

    #[test]
    fn a_rough_factor_leaves_a_smooth_one() {
        assert_eq!(
            [373 * 384, 67 * 4096, 4099 * 8, 37].map(|n| rough_factor(n, 4096)),
            [Some(373), Some(268), None, None]
        );
        for n in (2..40_000).filter(|&n| !is_smooth(n)) {
            let is_sound =
                |factor| n % factor == 0 && factor < n && is_smooth(n / factor) && padded(2 * factor) <= 1024;
            assert!(rough_factor(n, 1024).is_none_or(is_sound), "{n}");
        }
    }
}
