//! Kernels as a user writes them in the language, with their bounds checks, beside our hand-written ones.

use std::time::Instant;

use warpline::kernel::{self, Context, Expr, In, Out, Program, SUBGROUP, Scalar};
use warpline::{Grid, Result, Stream, Tensor, ops};

use crate::arrays::assert_none;
use crate::harness::{Amount, Suite, assert_close, random, row, sample};

const WIDTH: usize = 1 << 13;

type Step = Box<dyn Fn(&Stream, &Tensor<f32>) -> Result<Tensor<f32>>>;

pub fn run(suite: &mut Suite) -> Result<()> {
    let shape = [WIDTH >> suite.shrink, WIDTH];
    let bytes = Amount::Bytes(8 * shape[0] * WIDTH);
    let transposes: [(_, Step); 4] = [
        (", by hand", Box::new(ops::transpose)),
        ("", transpose::<32>()?),
        (" of 64, by hand", Box::new(ops::transpose)),
        (" of 64", transpose::<64>()?),
    ];
    for (ending, step) in transposes {
        suite.on_device(&format!("tiled transpose{ending}"), bytes, |stream| {
            let x = random::<f32>(stream, &shape)?;
            assert_none(stream, &ops::map(stream, (&step(stream, &x)?, &x.t()), |(a, b)| a.ne(b).cast())?)?;
            Ok(move |stream: &Stream| step(stream, &x))
        })?;
    }
    let softmaxes: [(_, Step); 2] =
        [(", by hand", Box::new(|stream, x| ops::softmax(stream, x, -1))), ("", softmax(1.0)?)];
    for (author, step) in softmaxes {
        suite.on_device(&format!("row softmax{author}"), bytes, |stream| {
            let x = random::<f32>(stream, &shape)?;
            check_softmax(stream, &x, &step(stream, &x)?, 1.0)?;
            Ok(move |stream: &Stream| step(stream, &x))
        })?;
    }
    suite.timed("define a kernel, to its first result", Amount::Latency, |stream| {
        let x = random::<f32>(stream, &[1, WIDTH])?;
        let once = move |stream: &Stream| {
            // A constant of its own keeps it out of every cache.
            let (sharpness, start) = (0.5 + fastrand::f32(), Instant::now());
            let y = softmax(sharpness)?(stream, &x)?;
            let elapsed = stream.fence().wait().map(|()| start.elapsed())?;
            check_softmax(stream, &x, &y, sharpness.into()).map(|()| elapsed)
        };
        Ok(move |stream: &Stream, count| (0..count).map(|_| once(stream)).sum())
    })
}

fn transpose<const TILE: u32>() -> Result<Step> {
    let body = |k: Context, x: In<f32>, y: Out<f32>, rows: Scalar<u32>, columns: Scalar<u32>| {
        let (tile, across) = (k.shared::<f32>((TILE * (TILE + 1)) as usize), (columns + (TILE - 1)) / TILE);
        let (top, left) = (k.block() / across * TILE, k.block() % across * TILE);
        let places =
            || (0..TILE).step_by((k.threads() / TILE) as usize).map(|i| (k.thread() / TILE + i, k.thread() % TILE));
        places().for_each(|(i, j)| tile.store(i * (TILE + 1) + j, x.load((top + i) * columns + left + j)));
        k.barrier();
        for (i, j) in places() {
            let is_inside = (left + i).lt(columns) & (top + j).lt(rows);
            k.when(is_inside, || y.store((left + i) * rows + top + j, tile.load(j * (TILE + 1) + i)));
        }
    };
    let program = kernel::define("transpose", body)?;
    Ok(Box::new(move |stream, x| {
        let [rows, columns] = [0, 1].map(|axis| x.shape()[axis]);
        let (mut y, tiles) =
            (stream.empty([columns, rows])?, rows.div_ceil(TILE as usize) * columns.div_ceil(TILE as usize));
        program.launch(stream, Grid::blocks(tiles), (x, &mut y, rows as u32, columns as u32)).map(|()| y)
    }))
}

type Packets = (In<[f32; 4]>, Out<[f32; 4]>);

/// A block holds a row of `WIDTH` in registers.
fn softmax(sharpness: f32) -> Result<Step> {
    let program: Program<Packets> = kernel::define("softmax", |k: Context, x: In<[f32; 4]>, y: Out<[f32; 4]>| {
        let places = (0..WIDTH / 4).step_by(k.threads() as usize).map(|i| k.block() * (WIDTH / 4) + k.thread() + i);
        let held = Vec::from_iter(places.clone().flat_map(|at| x.load(at)));
        let top = across_block(k, &held, Expr::max);
        let powers = Vec::from_iter(held.iter().map(|&x| ((x - top) * sharpness).exp()));
        let scale = 1.0 / across_block(k, &powers, |a, b| a + b);
        places.zip(powers.as_chunks().0).for_each(|(at, packet)| y.store(at, packet.map(|power| power * scale)));
    })?;
    Ok(Box::new(move |stream, x| {
        let mut y = stream.empty(x.shape())?;
        program.launch(stream, Grid::blocks(x.shape()[0]), (x, &mut y)).map(|()| y)
    }))
}

fn across_block(k: Context, values: &[Expr<f32>], combine: fn(Expr<f32>, Expr<f32>) -> Expr<f32>) -> Expr<f32> {
    let (subgroups, own) = (k.threads() / SUBGROUP, values.iter().copied().reduce(combine).expect("a value"));
    let (partials, partial) = (k.shared(subgroups as usize), k.subgroup_reduce(own, combine));
    k.when(k.lane().eq(0), || partials.store(k.thread() / SUBGROUP, partial));
    k.barrier();
    (0..subgroups).map(|subgroup| partials.load(subgroup)).reduce(combine).expect("a subgroup")
}

fn check_softmax(stream: &Stream, x: &Tensor<f32>, y: &Tensor<f32>, sharpness: f64) -> Result<()> {
    for i in sample(x.shape()[0]) {
        let powers = Vec::from_iter(row(stream, x, i)?.into_iter().map(|x| (x * sharpness).exp()));
        let total: f64 = powers.iter().sum();
        assert_close(&row(stream, y, i)?, powers.iter().map(|power| power / total), 1e-9);
    }
    Ok(())
}
