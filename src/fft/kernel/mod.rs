//! The FFT kernels, each generated in the kernel language when it is first needed.

mod block;
mod butterfly;
mod ends;
mod exchange;
mod pass;
pub mod roots;
pub mod tables;
mod tile;

use std::sync::{Arc, LazyLock};

use smallvec::SmallVec;

pub use ends::{Entry, Exit, Sink, Source};
pub use pass::{Method, Pass};
pub use tile::Limits;

use crate::backend::Grid;
use crate::build::abi::DType;
use crate::error::Result;
use crate::kernel::ir::{Settings, trace};
use crate::kernel::{Array, Context, Expr, element, print};
use crate::runtime::recent::Recent;
use crate::runtime::{Arg, Kernel, Stream, Tensor, Untyped};

#[derive(Clone, PartialEq, Eq, Hash)]
enum Key {
    Pass(Pass),
    /// A table's name, and the bits of the numbers that its code depends on.
    Table(Limits, &'static str, [u64; 2]),
}

struct Loaded {
    kernel: Kernel,
    /// The columns, or the table's entries, that a block takes.
    per_block: usize,
}

const TABLE_THREADS: usize = 256;

static KERNELS: LazyLock<Recent<Key, Arc<Loaded>>> = LazyLock::new(|| Recent::new(512));

/// What a pass may read beside its source.
#[derive(Clone, Copy, Default)]
pub struct Operands<'a> {
    pub window: Option<&'a Tensor>,
    /// Bluestein's chirp, and its spectrum.
    pub convolution: Option<&'a [Tensor; 2]>,
    pub scale: f64,
}

impl Pass {
    /// `x` and `y` have axes of outer lines, inner lines and points, and fit a binding and 2^31 elements.
    /// The inner lines of an interleaved pass are contiguous, and otherwise the points are.
    pub fn launch(&self, stream: &Stream, x: &Tensor, y: &mut Tensor, operands: Operands<'_>) -> Result<()> {
        let loaded = KERNELS.get(&Key::Pass(*self), || {
            let tile = self.tile();
            let kernel = print::kernel(&self.code(&tile)?, stream.capabilities())?;
            Ok(Arc::new(Loaded { kernel, per_block: tile.columns }))
        })?;
        let columns = x.shape()[0] * x.shape()[1] * self.columns();
        let extents = [columns, x.shape()[1], x.shape()[2], y.shape()[2]];
        let strides = [x, &*y].map(|view| [view.strides()[0], view.strides()[1 + usize::from(self.interleaved)]]);
        let [chirp, response] = [0, 1].map(|table| operands.convolution.map(|tables| &tables[table]));
        let tables = [operands.window, chirp, response].into_iter().zip(self.tables());
        let kind = element::kind(self.limits.real);

        let mut arguments: SmallVec<[_; 9]> = [Arg::read(x), Arg::write(y)].into_iter().collect();
        arguments.extend(tables.filter_map(|(table, is_used)| table.filter(|_| is_used).map(Arg::read)));
        arguments.push(kind.argument(kind.bits(operands.scale)));
        arguments.extend([&extents[..], &strides[0], &strides[1]].map(Arg::indices));
        // SAFETY: the kernel follows the views' strides, clamps its loads and guards its stores by
        // their shapes, and gives each point of `y` one writer.
        unsafe { stream.launch(&loaded.kernel, loaded.grid(columns), &arguments) }
    }
}

impl Loaded {
    fn grid(&self, count: usize) -> Grid {
        Grid::blocks(count.div_ceil(self.per_block))
    }
}

/// A new table of `count` entries, filled by one of `tables`, whose code `name` and `key` determine.
pub fn table(
    stream: &Stream,
    (name, key): (&'static str, [u64; 2]),
    dtype: DType,
    count: usize,
    entry: impl FnOnce(tables::Place) -> Expr<Untyped>,
) -> Result<Tensor> {
    let limits = Limits::new(stream.capabilities(), dtype.real());
    let loaded = KERNELS.get(&Key::Table(limits, name, key), || {
        let settings =
            Settings { checked: false, relaxed: true, ..Settings::new(format!("{name}_{dtype}"), TABLE_THREADS) };
        let code = trace::kernel(settings, || {
            let (table, [count]) = (Array::buffer(dtype, true), Expr::indices());
            let at = Context::unchecked(TABLE_THREADS).thread_index();
            table.store_packet(at, &[entry(tables::Place { dtype, at, count })], at.lt(count));
        })?;
        Ok(Arc::new(Loaded { kernel: print::kernel(&code, stream.capabilities())?, per_block: TABLE_THREADS }))
    })?;
    let (mut table, counts) = (stream.output(dtype, &[count])?, [count]);
    let arguments = [Arg::write(&mut table), Arg::indices(&counts)];
    // SAFETY: each thread below `count` writes its own entry.
    unsafe { stream.launch(&loaded.kernel, loaded.grid(count), &arguments) }?;
    Ok(table)
}

#[cfg(all(test, feature = "wgpu"))]
mod tests {
    use super::*;
    use crate::runtime::translation::{modern_device, translates};

    #[test]
    fn transforms_translate_for_metal_and_dx12() {
        let whole = |len, interleaved| Pass {
            limits: Limits::new(&modern_device(), DType::F32),
            total: len,
            len,
            done: 1,
            interleaved,
            nested: false,
            method: Method::Direct,
            entry: Entry::default(),
            exit: Exit::default(),
        };
        let tangled = Pass { entry: Entry { source: Source::Tangled, ..Entry::default() }, ..whole(60, false) };
        let untangled = Pass { exit: Exit { sink: Sink::Untangled, ..Exit::default() }, ..whole(64, false) };
        let (long, prime) = (whole(1 << 14, true).split(), whole(37, false).by_convolution(80));
        let rough = Pass { total: 37 * 512, ..untangled }.split_with_rough_radix(74);
        for pass in [vec![tangled, untangled], long, prime, rough].concat() {
            assert!(translates(&print::kernel(&pass.code(&pass.tile()).unwrap(), &modern_device()).unwrap()));
        }
    }
}
