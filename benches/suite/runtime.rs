//! The runtime's own costs, by the host's clock.

use std::process::Command;
use std::time::{Duration, Instant};

use warpline::{Engine, Result, Stream, f16, ops};

use crate::harness::{Amount, Suite, random};

/// Makes this binary do nothing but `first_product`.
pub const FIRST_PRODUCT: &str = "WARPLINE_BENCH_FIRST_PRODUCT";
const TRANSFER_BYTES: usize = 256 << 20;
/// Launches between waits, so that the queue never fills.
const BURST: u64 = 256;

pub fn first_product() -> Result<()> {
    let stream = Engine::builder().build()?.stream()?;
    let ones = stream.upload(&vec![f16::ONE; 256 * 256], [256, 256])?;
    let product = stream.download(&ops::matmul(&stream, &ones, &ones.t())?).wait()?;
    assert!(product.iter().all(|x| x.to_f32() == 256.0));
    Ok(())
}

fn clock(count: u64, mut step: impl FnMut() -> Result<()>) -> Result<Duration> {
    let start = Instant::now();
    (0..count).try_for_each(|_| step()).map(|()| start.elapsed())
}

fn small_sum(stream: &Stream) -> Result<impl Fn(&Stream) -> Result<()> + use<>> {
    let x = stream.upload(&[1_u32; 256], [256])?;
    assert_eq!(stream.download(&ops::sum(stream, &x, None)?).wait()?, [256]);
    Ok(move |stream: &Stream| ops::sum(stream, &x, None).map(drop))
}

pub fn run(suite: &mut Suite) -> Result<()> {
    suite.timed("enqueue", Amount::Latency, |stream| {
        let step = small_sum(stream)?;
        Ok(move |stream: &Stream, count: u64| {
            let burst = |done: u64| {
                let elapsed = clock(BURST.min(count - done), || step(stream))?;
                stream.fence().wait().map(|()| elapsed)
            };
            (0..count).step_by(BURST as usize).map(burst).sum()
        })
    })?;
    suite.timed("launch and wait", Amount::Latency, |stream| {
        let step = small_sum(stream)?;
        Ok(move |stream: &Stream, count| clock(count, || step(stream).and_then(|()| stream.fence().wait())))
    })?;
    transfers(suite)?;
    suite.timed("start to first product", Amount::Latency, |_| {
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.env(FIRST_PRODUCT, "1").env("CUDA_CACHE_DISABLE", "1").env("__GL_SHADER_DISK_CACHE", "0");
        let mut run = move || {
            assert!(command.status().unwrap().success());
            Ok(())
        };
        Ok(move |_: &Stream, count| clock(count, &mut run))
    })
}

fn transfers(suite: &mut Suite) -> Result<()> {
    let bytes = TRANSFER_BYTES >> suite.shrink;
    let (amount, len) = (Amount::Bytes(bytes), bytes / 4);
    suite.timed("upload from a slice", amount, |stream| {
        let values = stream.download(&random::<f32>(stream, &[len])?).wait()?;
        let x = stream.upload(&values, [len])?;
        assert!(stream.download(&x).wait()? == values);
        Ok(move |stream: &Stream, count| clock(count, || stream.upload(&values, [len]).and(stream.fence().wait())))
    })?;
    for (name, uploads) in [("upload from a host buffer", true), ("download to a host buffer", false)] {
        suite.timed(name, amount, |stream| {
            let values = stream.download(&random::<f32>(stream, &[len])?).wait()?;
            let x = stream.upload(&values, [len])?;
            let (x, returned) =
                stream.upload_buffer(stream.download_into(&x, stream.engine().host_buffer(len)?).wait()?);
            let (x, mut held) = (x?, Some(returned.wait()?));
            assert!(stream.download(&x).wait()? == values);
            let mut step = move |stream: &Stream| {
                let buffer = held.take().unwrap();
                let pending = if uploads {
                    let (tensor, pending) = stream.upload_buffer(buffer);
                    tensor.map(|_| pending)?
                } else {
                    stream.download_into(&x, buffer)
                };
                held = Some(pending.wait()?);
                stream.fence().wait()
            };
            Ok(move |stream: &Stream, count| clock(count, || step(stream)))
        })?;
    }
    Ok(())
}
