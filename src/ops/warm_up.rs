//! Warm-up: compiling kernels before the first request needs them.

use parking_lot::Mutex;

use super::reduce::columns;
use super::{argmax, argmin, argsort, short_softmax, softmax, sort};
use crate::build::abi::DType;
use crate::error::{Error, Result};
use crate::runtime::{Engine, Stream, Tensor, kernels, parallel};

type Job<'a> = Box<dyn FnOnce() -> Result<()> + Send + 'a>;
type Operation = fn(&Stream, &Tensor) -> Result<()>;

impl Engine {
    /// Compiles the kernels of products, reductions, sorts and the like for these element types now, so that no request
    /// pays for it. Blocks, using every CPU that the process is granted.
    ///
    /// Maps, transforms and the data operations write their kernels when they are called. To compile those, run them
    /// once.
    pub fn warm_up(&self, dtypes: &[DType]) -> Result<()> {
        let (stream, mut jobs) = (&self.stream()?, Vec::<Job<'_>>::new());
        for kernel in kernels::launchable().into_iter().filter(|kernel| kernel.serves(dtypes)) {
            jobs.push(Box::new(move || self.load(kernel)));
        }
        for (&dtype, (operation, shape)) in dtypes.iter().flat_map(|dtype| rehearsals().map(move |it| (dtype, it))) {
            jobs.push(Box::new(move || operation(stream, &stream.zeros_of(dtype, shape)?)));
        }
        let workers = std::thread::available_parallelism().map_or(1, usize::from).min(jobs.len());
        let queue = Mutex::new(jobs.into_iter());
        parallel::run(workers, || {
            std::iter::from_fn(|| queue.lock().next()).try_for_each(|job| match job() {
                // No planner picks a kernel that this device cannot run.
                Err(Error::Unsupported(_)) => Ok(()),
                result => result,
            })
        })?;
        // The first launch and the first transfer also set things up in the driver.
        stream.download(&stream.copy(&stream.upload(&[0_u32], [1])?)?).wait().map(drop)
    }
}

/// Small calls that reach each generated kernel of the sorts, `argmax`, `argmin`, the softmax and the sums.
fn rehearsals() -> impl Iterator<Item = (Operation, [usize; 3])> {
    let sorts: [Operation; 2] = [|on, x| sort(on, x, 1).map(drop), |on, x| argsort(on, x, 1).map(drop)];
    let searches: [Operation; 2] = [|on, x| argmax(on, x, 1).map(drop), |on, x| argmin(on, x, 1).map(drop)];
    let lines = [[1, 1 << 13, 1], [1, 2047, 1], [1, 3, 1], [1, 64, 2]];
    let normalise: Operation = |on, x| softmax(on, x, 1).map(drop);
    (sorts.into_iter().map(|sort| (sort, [1, 16, 1])))
        .chain(searches.into_iter().flat_map(move |search| lines.map(|shape| (search, shape))))
        .chain(short_softmax::one_row_of_each_kind().into_iter().map(move |len| (normalise, [1, len, 1])))
        .chain([(columns::rehearse as Operation, [1, 2, columns::WIDTH])])
}
