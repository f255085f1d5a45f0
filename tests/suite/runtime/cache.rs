//! `warm_up`, and the folder of compiled kernels.

use std::fs;
use std::path::Path;

use warpline::{DType, Engine, f16, ops};

use crate::support::{Outcome, Target, cases, skip_unless, succeed};

cases![a_damaged_or_unusable_cache_is_only_a_miss, warm_up_loads_what_the_device_can_run];

pub fn child() {
    let engine = Engine::builder().cache_folder(std::env::var_os("CACHE").unwrap()).build().unwrap();
    let stream = engine.stream().unwrap();
    let ones = stream.upload(&[f16::ONE; 64 * 64], [64, 64]).unwrap();
    let product = ops::matmul(&stream, &ones, &ones).unwrap();
    assert_eq!(stream.download(&ops::max(&stream, &product, None).unwrap()).wait().unwrap(), [f16::from_f32(64.0)]);
}

fn a_damaged_or_unusable_cache_is_only_a_miss(target: &Target) -> Outcome {
    let driver = &target.open()?.info().driver;
    skip_unless(driver.starts_with("CUDA") || driver.starts_with("Vulkan"), "this API has no cache")?;
    let run = |folder: &Path| succeed(target.child("cached").env("CACHE", folder)).map(drop);
    let home = tempfile::tempdir()?;
    let folder = &home.path().join("new/cache");
    std::thread::scope(|scope| {
        [0; 2].map(|_| scope.spawn(|| run(folder))).into_iter().try_for_each(|t| t.join().unwrap())
    })?;
    let entries: Vec<_> = fs::read_dir(folder)?.map(|entry| entry.unwrap().path()).collect();
    assert!(!entries.is_empty());
    run(folder)?;

    let damages: [fn(&mut Vec<u8>); 2] = [|bytes| *bytes.last_mut().unwrap() ^= 1, |bytes| bytes.truncate(9)];
    for damage in damages {
        let mut damaged = Vec::new();
        for entry in &entries {
            let mut bytes = fs::read(entry)?;
            damage(&mut bytes);
            fs::write(entry, &bytes)?;
            damaged.push(bytes);
        }
        run(folder)?;
        assert!(entries.iter().zip(damaged).all(|(entry, bytes)| fs::read(entry).unwrap() != bytes), "not repaired");
    }
    // A file where the folder should be refuses writes even to root.
    run(&entries[0].join("cache"))
}

fn warm_up_loads_what_the_device_can_run(target: &Target) -> Outcome {
    let folder = tempfile::tempdir()?;
    let engine = target.builder().cache_folder(folder.path()).build()?;
    engine.warm_up(&[DType::U32, DType::C64])?;
    // It must fit under a small memory cap.
    let (peak, workers) = (engine.memory(warpline::BufferLocation::Device).peak, std::thread::available_parallelism()?);
    assert!(peak <= workers.get() * (384 << 10), "{peak} bytes");
    let snapshot = || -> Vec<_> {
        fs::read_dir(&folder).unwrap().flatten().map(|file| file.metadata().unwrap().modified().unwrap()).collect()
    };
    let (before, stream) = (snapshot(), engine.stream()?);
    let x = stream.upload(&[1_u32, 2, 3, 4], [2, 2])?;
    assert_eq!(stream.download(&ops::sum(&stream, &ops::matmul(&stream, &x, &x)?, None)?).wait()?, [54]);
    let rows = stream.zeros::<u32>([300, 300])?;
    ops::argsort(&stream, &ops::sort(&stream, &rows, 1)?, 1)?;
    [Some(0), Some(1), None].into_iter().try_for_each(|axis| ops::argmin(&stream, &rows, axis).map(drop))?;
    assert_eq!(snapshot(), before, "a kernel was compiled after warm_up");
    Ok(())
}
