//! What the random programs leave out: element types, packets, the other atomics, and the launch.

use fastrand::Rng;
use warpline::kernel::{self, Context, Expr, In, Out, Scalar};
use warpline::{AutoRepresentation, Complex, DType, Element, Grid, Stream, bf16, e4m3, f16};

use crate::support::array::{Array, assert_same_bits, read};
use crate::support::number::{Number, for_types};
use crate::support::{Outcome, Target, cases};

cases![
    every_type_passes_through_every_place,
    eight_bit_types_round_as_on_the_host,
    packets_move_whole_and_are_checked,
    each_atomic_gives_its_total,
    a_barrier_orders_a_buffer_too,
    literals_of_any_value_are_exact,
    a_constant_index_may_be_out_of_range,
    a_folded_grid_runs_each_block_once,
    one_program_serves_threads_engines_and_graphs,
];

/// A buffer, shared memory, a variable, a shuffle and a scalar.
fn every_type_passes_through_every_place(target: &Target) -> Outcome {
    fn run<T: Number>(stream: &Stream, rng: &mut Rng) -> Outcome {
        let program =
            kernel::builder("places").threads(64).define(|k: Context, x: In<T>, y: Out<T>, last: Scalar<T>| {
                let shared = k.shared::<T>(64);
                shared.store(63 - k.thread(), x.load(k.thread()));
                k.barrier();
                let held = k.var(k.shuffle(shared.load(63 - k.thread()), k.lane() ^ 1));
                k.when(k.thread().eq(y.len() - 1), || held.set(last));
                y.store(k.thread(), held.get());
            })?;
        let (x, last, mut y) = (Array::<T>::random(rng, &[37]), T::random(rng), stream.zeros::<T>([43])?);
        program.launch(
            stream,
            Grid::blocks(1),
            (&x.upload_strided(rng, stream)?, &mut *y.slice_mut(0, 1..42)?, last),
        )?;
        let swapped = (0..40).map(|at| x.values.get(at ^ 1).copied().unwrap_or(T::zeroed()));
        let wanted = Vec::from_iter([T::zeroed()].into_iter().chain(swapped).chain([last, T::zeroed()]));
        assert_same_bits(&read(stream, &y)?, &wanted, "moved");
        Ok(())
    }
    let (stream, rng) = (&target.stream()?, &mut Rng::with_seed(220));
    for_types!(stream, run(stream, rng));
    run::<i16>(stream, rng)
}

fn eight_bit_types_round_as_on_the_host(target: &Target) -> Outcome {
    let (stream, rng) = (&target.stream()?, &mut Rng::with_seed(221));
    let program =
        kernel::define("bytes", |k: Context, x: In<f32>, floats: Out<e4m3>, integers: Out<i8>, back: Out<f32>| {
            let (i, x) = (k.thread_index(), x.load(k.thread_index()));
            floats.store(i, x.cast::<e4m3>());
            integers.store(i, x.cast::<i8>() + 100);
            back.store(i, floats.load(i).cast::<f32>());
        })?;
    let all = (0..=255).map(|bits| e4m3::from_bits(bits).to_f32());
    let ties = all.clone().zip(all.clone().skip(1)).map(|(a, b)| (a + b) / 2.0);
    let x = Vec::from_iter(all.chain(ties).chain((0..500).map(|_| (rng.f32() - 0.5) * 2_f32.powi(rng.i32(-12..12)))));
    let (mut floats, mut integers, mut back) =
        (stream.empty([x.len()])?, stream.empty([x.len()])?, stream.empty([x.len()])?);
    program.launch(
        stream,
        Grid::threads(x.len()),
        (&stream.upload(&x, [x.len()])?, &mut floats, &mut integers, &mut back),
    )?;
    let (floats, integers) = (stream.download(&floats).wait()?, stream.download(&integers).wait()?);
    for (i, back) in read(stream, &back)?.into_iter().enumerate() {
        let wanted = e4m3::from_f32(x[i]);
        assert_eq!((floats[i].to_bits(), integers[i]), (wanted.to_bits(), (x[i] as i8).wrapping_add(100)), "{}", x[i]);
        assert!(back == wanted.to_f32() || back.is_nan() && x[i].is_nan(), "{}", x[i]);
    }
    Ok(())
}

fn packets_move_whole_and_are_checked(target: &Target) -> Outcome {
    fn run<T: Number, const N: usize>(stream: &Stream, rng: &mut Rng) -> Outcome {
        let reverse = kernel::define("reverse", |k: Context, x: In<[T; N]>, y: Out<[T; N]>| {
            let mut packet = x.load(k.thread_index());
            packet.reverse();
            y.store(k.thread_index(), packet);
        })?;
        let (x, mut y) = (Array::<T>::random(rng, &[5 * N + 1]), stream.empty::<T>([6 * N])?);
        // The view is not aligned, so it is copied.
        reverse.launch(stream, Grid::threads(100), (&x.upload(stream)?.slice(0, 1..)?, &mut y))?;
        let wanted = x.values[1..].chunks(N).flat_map(|packet| packet.iter().rev().copied()).chain([T::zeroed(); N]);
        assert_same_bits(&read(stream, &y)?, &Vec::from_iter(wanted), "packets");
        Ok(())
    }
    let (stream, rng) = (&target.stream()?, &mut Rng::with_seed(222));
    let runs = [run::<u8, 16>, run::<u8, 4>, run::<bf16, 8>, run::<f16, 4>, run::<f32, 4>, run::<Complex<f32>, 2>];
    runs.iter().try_for_each(|run| run(stream, rng))?;
    if stream.engine().info().capabilities.supports(DType::F64) { run::<f64, 2>(stream, rng) } else { Ok(()) }
}

fn each_atomic_gives_its_total(target: &Target) -> Outcome {
    let (stream, x) = (&target.stream()?, Array::<i32>::random(&mut Rng::with_seed(223), &[512]));
    let program = kernel::define("atomics", |k: Context, x: In<i32>, totals: Out<i32>, tickets: Out<u32>| {
        let (value, least) = (x.load(k.thread_index()), k.shared::<i32>(1));
        k.when(k.thread().eq(0), || least.store(0, i32::MAX));
        k.barrier();
        least.atomic_min(0, value);
        k.barrier();
        totals.atomic_min(0, least.load(0));
        totals.atomic_max(1, value);
        totals.atomic_or(2, value & 0x0f0f);
        totals.atomic_and(3, value | 0x0ff0);
        totals.atomic_xor(4, value);
        tickets.atomic_add(totals.fetch_add(5, 1).cast::<u32>(), 1);
        totals.atomic_add(6, totals.compare_exchange(7, 0, 9).eq(0).cast::<i32>());
        totals.atomic_add(8, totals.swap(9, 2) + totals.swap(10, 5));
    })?;
    let (mut totals, mut tickets) = (stream.upload(&[0, 0, 0, -1, 0, 0, 0, 0, 0, 0], [10])?, stream.zeros([512])?);
    program.launch(stream, Grid::threads(512), (&x.upload(stream)?, &mut totals, &mut tickets))?;
    let fold = |combine: fn(i32, i32) -> i32| x.values.iter().copied().reduce(combine).unwrap();
    let wanted = [fold(i32::min), fold(i32::max), 0x0f0f, 0x0ff0, fold(|a, b| a ^ b), 512, 1, 9, 2 * 511, 2];
    assert_eq!((read(stream, &totals)?, read(stream, &tickets)?), (wanted.into(), vec![1; 512]));
    Ok(())
}

fn a_barrier_orders_a_buffer_too(target: &Target) -> Outcome {
    let stream = &target.stream()?;
    let rotate = kernel::define("rotate", |k: Context, y: Out<u32>| {
        k.for_range(0..5, 1, |_| {
            let next = y.load((k.thread() + 40) % k.threads());
            k.barrier();
            y.store(k.thread(), next);
            k.barrier();
        });
    })?;
    let mut y = warpline::ops::arange(stream, 0, 256, 1)?;
    rotate.launch(stream, Grid::blocks(1), (&mut y,))?;
    assert!(read(stream, &y)?.into_iter().eq((200..256).chain(0..200)));

    // Two stores need their order too, and a software adapter would keep it by luck.
    let overwrite = kernel::define("overwrite", |k: Context, y: Out<u32>| {
        k.barrier();
        k.for_range(0..256, 100, |turn| {
            k.barrier();
            y.store((k.thread() + turn) % k.threads(), k.thread());
        });
    })?;
    overwrite.launch(stream, Grid::blocks(1), (&mut y,))?;
    assert!(read(stream, &y)?.into_iter().eq((56..256).chain(0..56)));
    if let warpline::AutoRepresentation::Wgsl(text) = overwrite.representation(stream.engine())? {
        assert_eq!(text.matches("storageBarrier").count(), 1, "{text}");
    }
    Ok(())
}

fn literals_of_any_value_are_exact(target: &Target) -> Outcome {
    fn run<T: Number + kernel::Operand<T>>(stream: &Stream) -> Outcome {
        let values = [f64::INFINITY, f64::NEG_INFINITY, -0.0, 0.1, f64::MAX, f64::MIN, -1.0].map(T::nearest_to);
        let program = kernel::define("literals", |_: Context, y: Out<T>, flags: Out<u32>| {
            values.into_iter().enumerate().for_each(|(at, value)| y.store(at, value));
            // A shader's compiler must not refuse these as constant expressions.
            let (zero, large) = (Expr::constant(T::zeroed()), Expr::constant(T::nearest_to(f64::MAX)));
            flags.store(1, (large * large + large / zero).eq(zero).cast::<u32>());
            flags.store(0, Expr::constant(T::nearest_to(f64::NAN)).is_nan().cast::<u32>());
        })?;
        let (mut y, mut flags) = (stream.empty([values.len()])?, stream.empty([1])?);
        program.launch(stream, Grid::threads(1), (&mut y, &mut flags))?;
        assert_same_bits(&read(stream, &y)?, &values, "literals");
        assert_eq!(read(stream, &flags)?, [u32::from(<T as Element>::DTYPE.is_float())]);
        Ok(())
    }
    let stream = &target.stream()?;
    for_types!(stream, run(stream), f32, f64, i32, i64);
    Ok(())
}

/// wgpu folds it into two rows, and so adds a block.
fn a_folded_grid_runs_each_block_once(target: &Target) -> Outcome {
    let stream = &target.stream()?;
    let program = kernel::builder("blocks").threads(1).define(|k: Context, y: Out<u32>| {
        y.atomic_add(0, 1);
        y.atomic_max(1, k.block());
        y.atomic_max(2, k.blocks());
    })?;
    let mut y = stream.zeros([3])?;
    program.launch(stream, Grid::blocks(0), (&mut y,))?;
    program.launch(stream, Grid::blocks(65_537), (&mut y,))?;
    assert_eq!(read(stream, &y)?, [65_537, 65_536, 65_537]);
    Ok(())
}

fn one_program_serves_threads_engines_and_graphs(target: &Target) -> Outcome {
    let body = |k: Context, x: In<f32>, y: Out<f32>| {
        k.when(k.thread().eq(0), || y.store(0, x.load(0).ln_1p().mul_add(2, x.load(1))));
    };
    // SAFETY: each launch below gives it two inputs and one output.
    let unchecked = unsafe { kernel::builder("unchecked").unchecked() }.define(body)?;
    let (checked, engine, stream) = (kernel::define("checked", body)?, target.open()?, &target.stream()?);
    let [with, without] = [&checked, &unchecked].map(|program| program.representation(engine).unwrap());
    assert!(with.to_string().lines().count() > without.to_string().lines().count());
    assert_eq!(matches!(with, AutoRepresentation::Ptx(_)), engine.info().capabilities.tier.is_some());
    assert!(!matches!(with, AutoRepresentation::Ptx(text) if text.contains("math_sin")), "it takes only what it calls");

    let other = target.builder().build()?;
    let elsewhere = std::thread::spawn(move || {
        let stream = other.stream()?;
        let (x, mut y) = (stream.upload(&[0.0, 3.0], [2])?, stream.empty([1])?);
        unchecked.prepare(&other)?;
        unchecked.launch(&stream, Grid::blocks(1), (&x, &mut y))?;
        stream.download(&y).wait()
    });
    assert_eq!(elsewhere.join().unwrap()?, [3.0]);

    let (mut graph, (input, output)) = warpline::Graph::record(engine, |recording| {
        let ((input, x), mut y) = (recording.input::<f32>([2])?, recording.stream().empty([1])?);
        checked.launch(recording.stream(), Grid::blocks(1), (&x, &mut y))?;
        Ok((input, recording.output(&y)?))
    })?;
    drop(checked);
    graph.write(stream, input, &[0.0, 5.0])?;
    graph.replay(stream)?;
    assert_eq!(read(stream, &graph.output(stream, output)?)?, [5.0]);
    Ok(())
}

fn a_constant_index_may_be_out_of_range(target: &Target) -> Outcome {
    let stream = &target.stream()?;
    let program = kernel::builder("beyond").threads(32).define(|k: Context, y: Out<u32>| {
        let (shared, total) = (k.shared::<u32>(32), k.var(1_u32));
        for index in [32, 3_000_000_000].map(Expr::<u32>::constant) {
            let touch = || {
                shared.store(index, 5);
                shared.atomic_add(index, 5);
                total.set(total.get() + shared.load(index));
            };
            touch();
            k.when(index.lt(32), touch);
        }
        y.store(k.thread(), total.get());
    })?;
    let mut y = stream.empty([32])?;
    program.launch(stream, Grid::blocks(1), (&mut y,))?;
    assert_eq!(read(stream, &y)?, [1; 32]);
    Ok(())
}
