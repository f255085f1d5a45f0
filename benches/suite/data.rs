//! Operations whose accesses depend on the data. Those that must be awaited are timed with their waits.

use warpline::fft::{self, Overlap};
use warpline::ops::{self, Side};
use warpline::{Element, Result, Stream, Tensor};

use crate::harness::{Amount, Suite, assert_close, random, sample};

const PLACES: usize = 1 << 16;
const TAPS: usize = 31;

fn host<T: Element>(stream: &Stream, x: &Tensor<T>) -> Result<Vec<T>> {
    stream.download(x).wait()
}

fn places(stream: &Stream, len: usize) -> Result<Tensor<u32>> {
    ops::map(stream, &ops::uniform::<u32>(stream, [len], fastrand::u64(..))?, |word| word % PLACES)
}

pub fn run(suite: &mut Suite) -> Result<()> {
    let len = 1 << 26 >> suite.shrink;
    suite.on_device("select by a mask", Amount::Keys(len), |stream| {
        let x = random::<f32>(stream, &[len])?;
        let mask = ops::map(stream, &x, |x| x.gt(0).cast())?;
        let wanted = Vec::from_iter(host(stream, &x)?.into_iter().filter(|&x| x > 0.0));
        let step = move |stream: &Stream| ops::masked_select(stream, &x, &mask).wait();
        assert!(host(stream, &step(stream)?)? == wanted);
        Ok(step)
    })?;
    suite.on_device("unique", Amount::Keys(len), |stream| {
        // The keys are spread over all 32 bits.
        let (pool, picks) = (ops::uniform::<i32>(stream, [PLACES], 1)?, places(stream, len)?);
        let (x, mut is_picked) = (ops::gather_or_zero(stream, &pool, 0, &picks)?, vec![false; PLACES]);
        host(stream, &picks)?.into_iter().for_each(|pick| is_picked[pick as usize] = true);
        let picked = host(stream, &pool)?.into_iter().zip(is_picked).filter_map(|(key, is)| is.then_some(key));
        let step = move |stream: &Stream| ops::unique(stream, &x).wait();
        assert!(host(stream, &step(stream)?)?.into_iter().eq(std::collections::BTreeSet::from_iter(picked)));
        Ok(step)
    })?;
    suite.on_device("bincount", Amount::Keys(len), |stream| {
        let (x, mut wanted) = (places(stream, len)?.reinterpret::<i32>()?, vec![0; PLACES]);
        host(stream, &x)?.into_iter().for_each(|bin| wanted[bin as usize] += 1);
        let step = move |stream: &Stream| ops::bincount(stream, &x, PLACES).wait();
        assert!(host(stream, &step(stream)?)? == wanted);
        Ok(step)
    })?;
    suite.on_device("searchsorted", Amount::Keys(len), |stream| {
        let (sorted, values) = (ops::sort(stream, &random::<f32>(stream, &[1 << 20])?, 0)?, random(stream, &[len])?);
        let (row, sought) = (host(stream, &sorted)?, host(stream, &values)?);
        let step = move |stream: &Stream| ops::searchsorted(stream, &sorted, &values, Side::Left);
        let got = host(stream, &step(stream)?)?;
        assert!(sample(len).all(|i| got[i] as usize == row.partition_point(|&x| x < sought[i])));
        Ok(step)
    })?;
    suite.on_device("scatter-add", Amount::Keys(len), |stream| {
        let (indices, values, mut wanted) = (places(stream, len)?, random::<f32>(stream, &[len])?, vec![0.0; PLACES]);
        let pairs = host(stream, &indices)?.into_iter().zip(host(stream, &values)?);
        pairs.for_each(|(index, value)| wanted[index as usize] += f64::from(value));
        let step = move |stream: &Stream| {
            let mut sums = stream.zeros([PLACES])?;
            ops::scatter_add(stream, &mut sums, 0, &indices, &values).wait().map(|()| sums)
        };
        assert_close(&Vec::from_iter(host(stream, &step(stream)?)?.into_iter().map(f64::from)), wanted, 1e-4);
        Ok(step)
    })?;
    suite.on_device("median", Amount::Keys(len), |stream| {
        let x = random::<f32>(stream, &[len])?;
        let mut values = host(stream, &x)?;
        let (below, high, _) = values.select_nth_unstable_by(len / 2, f32::total_cmp);
        let wanted = (f64::from(below.iter().copied().fold(f32::MIN, f32::max)) + f64::from(*high)) / 2.0;
        let step = move |stream: &Stream| ops::median(stream, &x, None);
        assert_close(&[host(stream, &step(stream)?)?[0].into()], [wanted], 1e-9);
        Ok(step)
    })?;
    suite.on_device("convolve 31 taps", Amount::Keys(len), |stream| {
        let (x, taps) = (random::<f32>(stream, &[len])?, random::<f32>(stream, &[TAPS])?);
        let (signal, filter) = (host(stream, &x)?, host(stream, &taps)?);
        let step = move |stream: &Stream| fft::convolve(stream, &x, &taps, Overlap::Valid);
        let got = host(stream, &step(stream)?)?;
        for i in sample(got.len()) {
            let terms = signal[i..].iter().zip(filter.iter().rev()).map(|(&x, &tap)| f64::from(x) * f64::from(tap));
            assert_close(&[got[i].into()], [terms.sum()], 1e-5);
        }
        Ok(step)
    })
}
