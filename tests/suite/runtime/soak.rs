//! Many tasks on one engine, under a memory cap, passing tensors around and cancelling at random.
//!
//! `WARPLINE_SOAK=500,60` sets the tasks and the seconds.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use fastrand::Rng;
use warpline::BufferLocation::{Device, Host};
use warpline::{Engine, Error, Result, Tensor, ops};

use crate::support::{Outcome, Target, cases};

cases![every_result_is_right_and_memory_ends_where_it_began];

/// Tensors that other tasks left, each with what its elements add up to.
type Shelf = Mutex<Vec<(Tensor<u32>, u32)>>;

fn total(values: &[u32]) -> u32 {
    values.iter().fold(0, |sum, x| sum.wrapping_add(*x))
}

async fn request(engine: &Engine, shelf: &Shelf, rng: &mut Rng, most_bits: u32) -> Result<()> {
    let stream = engine.stream()?;
    let (rows, bits) = (rng.usize(1..40), rng.u32(..most_bits));
    let columns = rng.usize(1..=1 << bits);
    let values: Vec<u32> = (0..rows * columns).map(|_| rng.u32(..)).collect();
    let x = if rng.u8(..4) == 0 {
        let mut buffer = engine.host_buffer(values.len())?;
        buffer.copy_from_slice(&values);
        stream.upload_buffer(buffer).0?.reshape([rows, columns])?
    } else {
        stream.upload(&values, [rows, columns])?
    };

    // Left while the copy that makes it may still be running.
    let left = (stream.copy(&x.t())?, total(&values));
    let taken = {
        let mut shelf = shelf.lock().unwrap();
        let at = rng.usize(..16);
        if at < shelf.len() {
            Some(std::mem::replace(&mut shelf[at], left))
        } else {
            shelf.push(left);
            None
        }
    };
    if let Some((tensor, wanted)) = taken {
        let sum = stream.download(&ops::sum(&stream, &tensor, None)?);
        drop(tensor);
        assert_eq!(sum.await?, [wanted]);
    }

    if rng.bool() {
        let got = stream.download(&ops::matmul(&stream, &x.t(), &x.slice(1, ..1)?)?).await?;
        let term = |row: &[u32], column: usize| row[column].wrapping_mul(row[0]);
        let wanted = |column| values.chunks(columns).fold(0_u32, |sum, row| sum.wrapping_add(term(row, column)));
        assert!(got.into_iter().eq((0..columns).map(wanted)));
    } else {
        assert!(stream.download(&x).await? == values);
    }
    Ok(())
}

fn every_result_is_right_and_memory_ends_where_it_began(target: &Target) -> Outcome {
    let setting = std::env::var("WARPLINE_SOAK").unwrap_or("100,3".into());
    let (tasks, seconds) = setting.split_once(',').unwrap();
    let (tasks, seconds): (u64, u64) = (tasks.parse()?, seconds.parse()?);
    let most_bits = if target.open()?.info().software { 11 } else { 16 };
    // Near what the tasks and the shelf hold, so that the pool must evict, wait and sometimes refuse.
    let cap = (tasks as usize * 2 + 400) << most_bits;
    let engine = target.builder().memory_cap(Device, cap).memory_cap(Host, cap).build()?;
    engine.warm_up(&[warpline::DType::U32])?;

    let (shelf, end) = (Arc::new(Shelf::default()), Instant::now() + Duration::from_secs(seconds));
    let executor = tokio::runtime::Runtime::new()?;
    let spawn = |seed| {
        let (engine, shelf, mut rng) = (engine.clone(), shelf.clone(), Rng::with_seed(seed));
        executor.spawn(async move {
            let mut counts = [0_u64; 3];
            while Instant::now() < end {
                let patience = Duration::from_micros(if rng.u8(..4) == 0 { rng.u64(..3000) } else { 100_000_000 });
                match tokio::time::timeout(patience, request(&engine, &shelf, &mut rng, most_bits)).await {
                    Ok(Ok(())) => counts[0] += 1,
                    Err(_) => counts[1] += 1,
                    Ok(Err(Error::OutOfMemory(_))) => counts[2] += 1,
                    Ok(Err(error)) => panic!("{error}"),
                }
                tokio::task::yield_now().await;
            }
            counts
        })
    };
    let mut counts = [0; 3];
    for task in (0..tasks).map(spawn).collect::<Vec<_>>() {
        counts.iter_mut().zip(executor.block_on(task)?).for_each(|(count, more)| *count += more);
    }
    let [checked, cancelled, refused] = counts;
    let peak = engine.memory(Device).peak * 100 / cap;
    eprintln!("{}: {checked} checked, {cancelled} cancelled, {refused} refused, peak {peak}% of the cap", target.name);
    assert!(checked > refused && cancelled > 0);

    drop(shelf);
    for location in [Device, Host] {
        engine.trim(location)?;
        let memory = engine.memory(location);
        assert!(memory.in_use == 0 && memory.cached == 0 && memory.peak <= cap, "{location}: {memory:?}");
    }
    Ok(engine.health()?)
}
