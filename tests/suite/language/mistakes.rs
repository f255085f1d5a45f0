//! A mistake is an error, which names the line that made it.

use warpline::kernel::{self, Context, Expr, In, Out};
use warpline::{Grid, expr, ops};

use crate::support::{Outcome, Target, assert_fails, cases};

cases![divergent_barriers_are_refused, other_mistakes_name_their_line, a_launch_checks_its_arguments];

fn define(body: impl FnOnce(Context, In<u32>, Out<u32>)) -> warpline::Result<()> {
    kernel::define("mistake", body).map(drop)
}

/// The line that is so many above the caller's.
#[track_caller]
fn above(lines: u32) -> String {
    format!("{}:{}:", file!(), std::panic::Location::caller().line() - lines)
}

fn divergent_barriers_are_refused(_: &Target) -> Outcome {
    let in_a_branch = define(|k, _, _| {
        k.when(k.thread().lt(5), || {
            k.barrier();
        });
    });
    assert_fails!(in_a_branch, InvalidInput, &format!("barrier at {}", above(3)), &format!("loop at {}", above(4)));
    let in_a_loop = define(|k, x, _| k.for_range(k.thread()..x.len(), 256, |i| _ = k.subgroup_sum(i)));
    assert_fails!(in_a_loop, InvalidInput, &format!("subgroup operation at {}", above(1)));

    let carried_round = define(|k, _, _| {
        let (count, next) = (k.var(0_u32), k.var(0_u32));
        let turn = || {
            k.barrier();
            count.set(next.get());
            k.when(k.thread().eq(0), || next.set(5));
        };
        k.repeat_while(|| count.get().lt(3), turn);
    });
    assert_fails!(carried_round, InvalidInput, "barrier");
    assert_fails!(define(|k, _, y| k.when_else(y.load(0).eq(0), || (), || k.barrier())), InvalidInput, "barrier");
    // What depends only on the block, the scalars and the inputs is the same in all its threads.
    Ok(define(|k, x, _| k.for_range(k.block()..x.load(k.block()), 1, |i| k.when(i.gt(x.len()), || k.barrier())))?)
}

fn other_mistakes_name_their_line(target: &Target) -> Outcome {
    let of_an_integer = define(|_, x, y| y.store(0, x.load(0).ln()));
    assert_fails!(of_an_integer, Unsupported, "ln of u32", &above(1));
    let negative = define(|_, x, y| y.store(0, x.load(0) + -1));
    assert_fails!(negative, InvalidInput, "-1 does not fit u32", &above(1));
    let negative_index = define(|_, _, y| y.store(-1, 0));
    assert_fails!(negative_index, InvalidInput, &above(1));
    let escaped = define(|k, x, y| {
        let mut inner = Expr::constant(0);
        k.when(k.thread().eq(0), || inner = x.load(1));
        y.store(0, inner);
    });
    assert_fails!(escaped, InvalidInput, "`var`", &above(3));
    let odd_block = kernel::builder("odd").threads(48).define(|k: Context, _: In<u32>| _ = k.shuffle(k.thread(), 0));
    assert_fails!(odd_block, InvalidInput, "multiple of 32", &above(1));
    let greedy = kernel::define("greedy", |k: Context, _: In<u32>| k.shared::<f32>(1 << 20).store(0, 1))?;
    assert_fails!(greedy.prepare(target.open()?), Unsupported, "4194304 bytes of shared memory", &above(1));
    assert_fails!(define(|k, _, _| _ = k.shared::<u8>(usize::MAX)), InvalidInput, &above(0));

    let mut leaked = None;
    define(|k, x, _| leaked = Some((k, x)))?;
    let (k, x) = leaked.unwrap();
    assert_fails!(define(|_, _, y| y.store(0, x.load(0))), InvalidInput, "outside");
    assert_fails!(define(|_, _, y| y.store(0, expr::index(0))), InvalidInput, "thread_index");
    let (stream, _) = (&target.stream()?, x.load(k.thread()));
    assert_fails!(ops::map(stream, &stream.zeros::<u32>([1])?, |_| k.thread()), InvalidInput, "define a kernel");
    assert_fails!(define(|_, x, y| (0..1 << 17).for_each(|at| y.store(at, x.load(at)))), InvalidInput, "steps");
    fn nest(k: Context, depth: u32) {
        if depth > 0 {
            k.when(k.thread().lt(depth), || nest(k, depth - 1));
        }
    }
    define(|k, _, _| nest(k, 32))?;
    assert_fails!(define(|k, _, _| nest(k, 33)), InvalidInput, "32 deep");
    assert_fails!(kernel::define("two words", |_: Context, _: In<u32>| ()), InvalidInput, "name");
    assert_fails!(kernel::builder("none").threads(0).define(|_: Context, _: In<u32>| ()), InvalidInput, "not 0");
    Ok(())
}

fn a_launch_checks_its_arguments(target: &Target) -> Outcome {
    let (stream, grid) = (&target.stream()?, Grid::blocks(1));
    let copy = kernel::define("copy", |k: Context, x: In<[u32; 4]>, y: Out<[u32; 4]>| {
        y.store(k.thread(), x.load(k.thread()))
    })?;
    let (x, mut y) = (stream.zeros([8])?, stream.zeros([4, 4])?);
    assert_fails!(copy.launch(stream, grid, (&x.slice(0, ..7)?, &mut y)), InvalidInput, "argument 1", "packets of 4");
    assert_fails!(copy.launch(stream, grid, (&y.clone(), &mut y)), InvalidInput, "shares its memory");
    assert_fails!(
        copy.launch(stream, grid, (&x, &mut *y.slice_mut(1, ..2)?)),
        InvalidInput,
        "argument 2",
        "contiguous"
    );
    assert_fails!(copy.launch(stream, grid, (&x, &mut stream.zeros([9])?.slice(0, 1..)?)), InvalidInput, "aligned");
    assert_fails!(copy.launch(stream, grid, (&x.broadcast([1 << 30, 8])?, &mut y)), Unsupported, "2^31");
    assert_fails!(copy.launch(stream, Grid::threads(1 << 33), (&x, &mut y)), Unsupported, "2^32 threads");
    let foreign = target.builder().build()?.stream()?.zeros([4])?;
    assert_fails!(copy.launch(stream, grid, (&foreign, &mut y)), InvalidInput, "another engine");
    Ok(())
}
