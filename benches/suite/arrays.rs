//! Operations that memory bounds.

use warpline::{Result, Stream, ops};

use crate::harness::{Amount, Suite, random};

const LEN: usize = 1 << 28;

pub fn run(suite: &mut Suite) -> Result<()> {
    suite.on_device("sum f32", Amount::Bytes(4 * LEN), |stream| {
        let (values, x) = random(stream, &[LEN], |x| x)?;
        let step = move |stream: &Stream| ops::sum(stream, &x, None);
        let got = stream.download(&step(stream)?).wait()?[0];
        assert!((f64::from(got) - values.into_iter().map(f64::from).sum::<f64>()).abs() < 0.1);
        Ok(step)
    })
}
