//! Shares device memory and streams with cudarc, in both directions, with no copy and no wait
//! between the two libraries. Both use the device's primary context.

use cudarc::driver::{CudaContext, DevicePtr, result};
use warpline::{BackendPreference, Engine, ops};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// Sums the rows of cudarc's memory, on cudarc's stream.
pub fn borrow_from_cudarc(engine: &Engine) -> Result<Vec<f32>> {
    let theirs = CudaContext::new(0)?.new_stream()?;
    let memory = theirs.clone_htod(&[1.0_f32, 2.0, 3.0, 4.0])?;
    let (pointer, _in_use) = memory.device_ptr(&theirs);

    // SAFETY: their stream and memory were declared first, so they outlive ours, and their upload
    // is on this same stream.
    let (stream, x) = unsafe {
        let stream = engine.borrow_cuda_stream(theirs.cu_stream().cast())?;
        let x = stream.borrow_cuda_memory::<f32>(pointer, [2, 2])?;
        (stream, x)
    };
    Ok(stream.download(&ops::sum(&stream, &x, 1)?).wait()?)
}

/// Has cudarc fill our tensor, on our stream, and then sums it.
pub fn lend_to_cudarc(engine: &Engine) -> Result<Vec<f32>> {
    let (context, stream) = (CudaContext::new(0)?, engine.stream()?);
    let (values, mut x) = ([1.0_f32, 2.0, 3.0, 4.0], stream.zeros::<f32>([4])?);

    let loan = stream.lend_cuda_mut(&mut x)?;
    context.bind_to_thread()?;
    // SAFETY: the loan covers four elements, and `values` outlives the wait below.
    unsafe { result::memcpy_htod_async(loan.pointer(), &values, loan.stream().cast()) }?;
    drop(loan);

    Ok(stream.download(&ops::sum(&stream, &x, None)?).wait()?)
}

fn main() -> Result<()> {
    let engine = Engine::builder().backend(BackendPreference::Cuda).device(0).build()?;
    println!("row sums of cudarc's memory: {:?}", borrow_from_cudarc(&engine)?);
    println!("the sum of what cudarc wrote: {:?}", lend_to_cudarc(&engine)?);
    Ok(())
}
