//! Sharing memory and streams with cudarc.

#[allow(dead_code, reason = "its `main` serves the example")]
#[path = "../../../examples/cudarc_interop.rs"]
mod example;

use std::time::Duration;

use warpline::Backend;

use crate::support::slow::Slow;
use crate::support::{Outcome, Stop, Target, assert_fails, cases, skip_unless};

cases![the_example_shares_in_both_directions, a_loan_waits_for_another_streams_write];

fn the_example_shares_in_both_directions(target: &Target) -> Outcome {
    let (engine, stream) = (target.open()?, target.stream()?);
    if engine.info().backend == Backend::Wgpu {
        assert_fails!(stream.lend_cuda(&stream.zeros::<f32>([1])?), Unsupported, "CUDA");
        return Ok(());
    }
    let fail = |error: Box<dyn std::error::Error>| Stop::Failed(error.to_string());
    assert_eq!(example::borrow_from_cudarc(engine).map_err(fail)?, [3.0, 7.0]);
    assert_eq!(example::lend_to_cudarc(engine).map_err(fail)?, [10.0]);
    Ok(())
}

fn a_loan_waits_for_another_streams_write(target: &Target) -> Outcome {
    skip_unless(target.open()?.info().backend == Backend::Cuda, "interop is for CUDA")?;
    let (writer, lender, slow) = (target.stream()?, target.stream()?, Slow::new(target.open()?)?);
    let context = cudarc::driver::CudaContext::new(0)?;
    let late = slow.copy(&writer, &writer.upload(&[7], [1])?, Duration::from_millis(100))?;
    let (loan, mut seen) = (lender.lend_cuda(&late)?, [0_u32]);
    context.bind_to_thread()?;
    // SAFETY: the loan keeps the element, and `seen` outlives the copy.
    unsafe {
        cudarc::driver::result::memcpy_dtoh_async(&mut seen, loan.pointer(), loan.stream().cast())?;
        cudarc::driver::result::stream::synchronize(loan.stream().cast())?;
    }
    assert_eq!(seen, [7]);
    Ok(())
}
