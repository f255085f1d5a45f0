//! Pools, caps and transfers.

use std::time::Duration;

use fastrand::Rng;
use warpline::BufferLocation::{Device, Host};
use warpline::ops;

use crate::support::array::{Array, read};
use crate::support::slow::Slow;
use crate::support::{Outcome, Target, assert_fails, cases};

cases![
    an_impossible_allocation_is_followed_by_a_working_operation,
    a_steady_load_stops_allocating,
    trim_gives_a_burst_back,
    the_cap_holds_and_waits_for_pending_frees,
    transfers_cross_the_staging_ring_under_a_small_cap,
    host_buffers_come_back_from_transfers,
];

const MIB: usize = 1 << 20;

fn an_impossible_allocation_is_followed_by_a_working_operation(target: &Target) -> Outcome {
    let stream = target.builder().memory_cap(Device, usize::MAX).build()?.stream()?;
    assert_fails!(stream.zeros::<u8>([1 << 46]), OutOfMemory);
    assert_fails!(stream.engine().host_buffer::<u8>(1 << 46), OutOfMemory);
    let limits = &stream.engine().info().capabilities;
    if limits.tier.is_some() {
        // Within our limits, so that the refusal is the driver's own.
        assert_fails!(stream.zeros::<u8>([limits.max_buffer_bytes - 4096]), OutOfMemory, "driver");
    }
    let wide = stream.zeros::<u8>([1])?.broadcast([1 << 46])?;
    assert_fails!(stream.download(&wide).wait(), OutOfMemory);
    assert_eq!(read(&stream, &ops::sum(&stream, &stream.upload(&[1, 2], [2])?, None)?)?, [3]);
    Ok(stream.engine().health()?)
}

fn a_steady_load_stops_allocating(target: &Target) -> Outcome {
    let engine = target.builder().build()?;
    let request = || {
        let stream = engine.stream()?;
        stream.download(&ops::sum(&stream, &stream.upload(&[1_u32; 50_000], [50_000])?, None)?).wait()
    };
    request()?;
    let before = [engine.memory(Device), engine.memory(Host)];
    (0..50).try_for_each(|_| request().map(|sum| assert_eq!(sum, [50_000])))?;
    assert_eq!([engine.memory(Device), engine.memory(Host)], before);
    Ok(())
}

fn trim_gives_a_burst_back(target: &Target) -> Outcome {
    let engine = target.builder().build()?;
    let stream = engine.stream()?;
    let kept = stream.upload(&[5_u8; 256], [256])?;
    let burst: Vec<_> = (1..=8).map(|size| stream.zeros::<u8>([size * MIB])).collect::<Result<_, _>>()?;
    assert_eq!(engine.memory(Device).in_use, 36 * MIB + 256);
    drop(burst);
    assert_eq!(engine.memory(Device).cached, 36 * MIB);
    engine.trim(Device).and(engine.trim(Host))?;
    let (device, host) = (engine.memory(Device), engine.memory(Host));
    assert_eq!((device.in_use, device.cached, device.peak, host.in_use + host.cached), (256, 0, 36 * MIB + 256, 0));
    assert_eq!(read(&stream, &kept)?, [5; 256]);
    Ok(())
}

fn the_cap_holds_and_waits_for_pending_frees(target: &Target) -> Outcome {
    let engine = target.builder().memory_cap(Device, 4 * MIB).build()?;
    let (first, second, slow) = (engine.stream()?, engine.stream()?, Slow::new(&engine)?);
    let large = first.upload(&vec![9_u32; 3 * MIB / 4], [3 * MIB / 4])?;
    assert_fails!(second.zeros::<u8>([2 * MIB]), OutOfMemory, "cap");
    let late = slow.copy(&first, &large.slice(0, ..10)?, Duration::from_millis(100))?;
    drop(large);
    assert!(read(&second, &second.zeros::<u8>([2 * MIB])?)?.iter().all(|&x| x == 0));
    assert_eq!(read(&second, &late)?, [9; 10]);
    assert!(engine.memory(Device).peak <= 4 * MIB);
    Ok(())
}

fn transfers_cross_the_staging_ring_under_a_small_cap(target: &Target) -> Outcome {
    let mut rng = Rng::with_seed(13);
    for (cap, len) in [(1 << 32, 2 * MIB - 1), (1 << 32, 2 * MIB + 1), (1 << 32, 70 * MIB + 3), (MIB, 3 * MIB + 1)] {
        let stream = target.builder().memory_cap(Host, cap).build()?.stream()?;
        let host = Array::<u8>::random(&mut rng, &[len]);
        assert!(read(&stream, &host.upload(&stream)?.slice(0, 3..)?)? == host.values[3..], "{len} bytes");
        assert!(stream.engine().memory(Host).peak <= cap.min(64 * MIB));
    }
    Ok(())
}

fn host_buffers_come_back_from_transfers(target: &Target) -> Outcome {
    let (engine, stream) = (target.open()?, target.stream()?);
    for len in [0, 3, MIB + 1] {
        let values = Array::<f32>::random(&mut Rng::with_seed(14), &[len]).values;
        let mut buffer = engine.host_buffer(len)?;
        assert!(buffer.iter().all(|&x| x == 0.0));
        buffer.copy_from_slice(&values);
        let (tensor, returned) = stream.upload_buffer(buffer);
        let mut buffer = returned.wait()?;
        buffer.fill(f32::NAN);
        assert!(stream.download_into(&tensor?, buffer).wait()?[..] == values);
    }
    let short = engine.host_buffer::<f32>(2)?;
    assert_fails!(stream.download_into(&stream.zeros([3])?, short).wait(), InvalidInput, "2 elements");
    Ok(())
}
