//! Matrix products, m by n by k, with B stored n by k.

use warpline::{Element, Result, Stream, bf16, f16, ops};

use crate::harness::{Amount, Suite, random};

pub fn run(suite: &mut Suite) -> Result<()> {
    product(suite, [4096; 3], f16::from_f32)?;
    product(suite, [8192; 3], f16::from_f32)?;
    product(suite, [4096; 3], bf16::from_f32)?;
    product(suite, [4096; 3], |x| x)
}

fn product<T: Element + Into<f64>>(suite: &mut Suite, [m, n, k]: [usize; 3], narrow: fn(f32) -> T) -> Result<()> {
    suite.on_device(&format!("matmul {} {m}x{n}x{k}", T::DTYPE), Amount::Flops(2 * m * n * k), |stream| {
        let ((a_values, a), (b_values, b)) = (random(stream, &[m, k], narrow)?, random(stream, &[n, k], narrow)?);
        let step = move |stream: &Stream| ops::matmul(stream, &a, &b.t());
        let got = stream.download(&step(stream)?).wait()?;
        for at in std::iter::repeat_with(|| fastrand::usize(..m * n)).take(1000) {
            let terms = a_values[at / n * k..][..k].iter().zip(&b_values[at % n * k..]);
            let wanted: f64 = terms.map(|(&a, &b)| a.into() * b.into()).sum();
            assert!((got[at].into() - wanted).abs() < 0.01 * (1.0 + wanted.abs()), "element {at}");
        }
        Ok(step)
    })
}
