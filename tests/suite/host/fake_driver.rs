//! Start-up, JIT targets and launch limits, against a fake CUDA driver. It computes nothing, so no
//! result is checked here.

use std::collections::BTreeSet;
use std::fs;
use std::process::Command;
use std::time::{Duration, Instant};

use serde_json::Value;
use tempfile::TempDir;
use warpline::{Backend, BufferLocation, Complex, Element, Engine, Graph, Result, bf16, f16, ops};

use crate::runtime::warpline;
use crate::support::{Outcome, TARGETS, Target, assert_fails, cases, finish, skip_unless, succeed};

cases![
    each_capability_gets_its_tier_and_target,
    a_tier_cap_keeps_the_devices_own_target,
    a_cache_hit_needs_no_jit,
    each_start_up_failure_falls_back_with_its_reason,
    no_driver_at_all_names_what_to_install,
    a_sticky_fault_reaches_waiters_and_health,
    no_call_spoils_another_threads_capture,
    a_refused_wait_loses_no_device_and_frees_no_memory,
    unsound_borrowings_are_refused,
];

pub struct Driver(TempDir);

impl Driver {
    pub fn build(flags: &[&str]) -> Outcome<Self> {
        skip_unless(cfg!(target_os = "linux"), "the fake driver is for Linux")?;
        let (folder, triple) = (tempfile::tempdir()?, super::triple());
        fs::write(folder.path().join("fake.c"), include_str!("fake_driver.c"))?;
        let mut build = cc::Build::new();
        let compiler = build.host(&triple).target(&triple).opt_level(0).cargo_metadata(false).try_get_compiler()?;
        let mut command = compiler.to_command();
        succeed(command.current_dir(&folder).args(flags).args(["-shared", "fake.c", "-o", "libcuda.so.1"]))?;
        Ok(Self(folder))
    }

    /// Puts this driver first, with `settings` such as `FAKE_INIT=34`.
    pub fn under(&self, mut command: Command, settings: &str) -> Command {
        let others = std::env::var("LD_LIBRARY_PATH").unwrap_or_default();
        command.env("LD_LIBRARY_PATH", format!("{}:{others}", self.0.path().display()));
        command.env_remove("CUDA_VISIBLE_DEVICES").envs(settings.split(' ').filter_map(|pair| pair.split_once('=')));
        command
    }

    /// The driver's log of a run that must succeed.
    fn work(&self, target: &Target, settings: &str) -> Outcome<String> {
        let log = succeed(&mut self.under(target.child("fake-work"), settings))?;
        assert!(log.contains("release 0 0\n"), "{settings}: an object or a context was left behind");
        Ok(log)
    }
}

/// One column of the log's `jit TIER TARGET` lines.
fn jit_column(log: &str, column: usize) -> BTreeSet<&str> {
    log.lines().filter(|line| line.starts_with("jit ")).filter_map(|line| line.split(' ').nth(column)).collect()
}

pub fn work() {
    fn each_family<T: Element>(engine: &Engine) -> Result<()> {
        let stream = &engine.stream()?;
        for [m, n, k] in [[0, 4, 4], [4, 4, 0], [33, 65, 129], [4096, 4096, 4096]] {
            let product = ops::matmul(stream, &stream.zeros::<T>([m, k])?, &stream.zeros([n, k])?.t())?;
            let (mut graph, ()) = Graph::record(engine, |graph| ops::sum(graph.stream(), &product, 0).map(drop))?;
            graph.replay(stream)?;
            ops::softmax(stream, &ops::sort(stream, &ops::cumsum(stream, &product, 0)?, None)?, 0)?;
            ops::top_k(stream, &ops::activate(stream, ops::Activation::Gelu, &product)?, 2)?;
            stream.download(&product.slice(1, ..1)?).wait()?;
        }
        Ok(())
    }
    let builder = std::env::var_os("CACHE").into_iter().fold(Engine::builder(), |b, folder| b.cache_folder(folder));
    let engine = builder.build().unwrap();
    assert_eq!(engine.info().device, "Fake GPU");
    let families = [each_family::<f16>, each_family::<bf16>, each_family::<f32>, each_family::<f64>];
    families.iter().for_each(|run| run(&engine).unwrap());

    // The driver has less than it reported: the cache must make way, and a refusal do no harm.
    let stream = engine.stream().unwrap();
    drop(stream.empty::<u8>([3 << 30]).unwrap());
    drop(stream.empty::<u8>([2 << 30]).unwrap());
    assert_fails!(stream.empty::<u8>([5 << 30]), OutOfMemory, "driver");
    assert_eq!(engine.memory(BufferLocation::Device).cached, 0);
    stream.zeros::<u8>([1]).unwrap();
}

fn each_capability_gets_its_tier_and_target(target: &Target) -> Outcome {
    let driver = Driver::build(&[])?;
    // Capability, KiB of shared memory, tier, and the JIT target that the driver should be given.
    let devices = [
        (50, 48, "50", "50"),
        (61, 48, "50", "61"),
        (70, 96, "50", "70"),
        (75, 64, "75", "75"),
        (86, 99, "80", "86"),
        (87, 163, "80", "87"),
        (89, 99, "80", "89"),
        (90, 227, "90a", "65626"),
        (100, 227, "80", "100"),
        (120, 99, "80", "120"),
        (150, 99, "80", "0"),
    ];
    for (capability, shared, tier, jit_target) in devices {
        let settings = format!("FAKE_CAPABILITY={capability} FAKE_SHARED={}", shared << 10);
        let log = driver.work(target, &settings)?;
        assert_eq!(jit_column(&log, 2), [jit_target].into(), "{settings}");
        assert_eq!(log.contains("_wgmma_"), tier == "90a", "{settings}");
        assert_eq!(log.contains("launch matmul_mma_f16"), tier == "75" || tier == "80", "{settings}");
        assert_eq!(log.contains("launch matmul_mma_bf16"), tier == "80", "{settings}");
        let report = succeed(driver.under(warpline(), &settings).args(["info", "--json"]))?;
        let report = serde_json::Deserializer::from_str(&report).into_iter::<Value>().next().unwrap()?;
        assert!(report["tier"] == tier && report["limits"]["shared_bytes"] == shared << 10, "{report}");
    }
    Ok(())
}

fn a_tier_cap_keeps_the_devices_own_target(target: &Target) -> Outcome {
    let log = Driver::build(&[])?.work(target, "FAKE_SHARED=232448 WARPLINE_MAX_TIER=50")?;
    assert_eq!([jit_column(&log, 1), jit_column(&log, 2)], [["50"].into(), ["90"].into()]);
    Ok(())
}

fn a_cache_hit_needs_no_jit(target: &Target) -> Outcome {
    let (driver, cache) = (Driver::build(&[])?, tempfile::tempdir()?);
    let compiles = |device: &str| {
        driver.work(target, &format!("CACHE={} {device}", cache.path().display())).map(|log| log.contains("jit "))
    };
    assert_eq!([compiles("")?, compiles("")?], [true, false]);
    assert!(compiles("FAKE_CAPABILITY=86")? && compiles("FAKE_VERSION=12080")?, "another device's code was used");
    Ok(())
}

fn falls_back(command: impl Fn() -> Command, reason: &str) -> Outcome {
    let forced = finish(command().args(["info", "--backend", "cuda"]))?;
    let message = String::from_utf8(forced.stderr)?;
    assert!(forced.status.code() == Some(1) && message.lines().count() == 1 && message.contains(reason), "{message}");

    // Where the only adapter is an NVIDIA GPU that the operator hid, nothing is left.
    let auto = finish(command().args(["info", "--json", "--backend", "auto"]))?;
    if auto.status.success() {
        let report: Value = serde_json::from_slice(&auto.stdout)?;
        assert!(report["backend"] == "wgpu" && report["skipped"][0]["backend"] == "cuda", "{report}");
        assert!(report["skipped"][0]["reason"].as_str().unwrap().contains(reason), "{report}");
        assert!(!(reason.contains("VISIBLE") && report["device"].as_str().unwrap().contains("NVIDIA")), "{report}");
    } else {
        assert!(String::from_utf8(auto.stderr)?.contains("hides the only adapters"));
    }
    Ok(())
}

fn each_start_up_failure_falls_back_with_its_reason(_: &Target) -> Outcome {
    TARGETS[4].open()?;
    let (driver, incomplete) = (Driver::build(&[])?, Driver::build(&["-DLACKS_A_SYMBOL"])?);
    falls_back(|| incomplete.under(warpline(), ""), "cuTensorMapEncodeTiled")?;
    let failures = [
        ("FAKE_INIT=34", "stub"),
        ("FAKE_INIT=803", "did not start"),
        ("FAKE_VERSION=12010", "535 or later"),
        ("FAKE_CAPABILITY=35", "3.5 is too old"),
        ("FAKE_RETAIN=46", "cannot open a context"),
        ("CUDA_VISIBLE_DEVICES=", "CUDA_VISIBLE_DEVICES"),
        ("CUDA_VISIBLE_DEVICES=-1", "CUDA_VISIBLE_DEVICES"),
        ("CUDA_VISIBLE_DEVICES=99", "CUDA_VISIBLE_DEVICES"),
        ("CUDA_VISIBLE_DEVICES=GPU-00000000", "CUDA_VISIBLE_DEVICES"),
    ];
    failures.iter().try_for_each(|(settings, reason)| falls_back(|| driver.under(warpline(), settings), reason))?;
    let by_uuid = succeed(driver.under(warpline(), "CUDA_VISIBLE_DEVICES=GPU-fafafafa").arg("info"))?;
    assert!(by_uuid.contains("Fake GPU"));
    Ok(())
}

fn no_driver_at_all_names_what_to_install(target: &Target) -> Outcome {
    let info = target.open()?.info();
    skip_unless(info.backend == Backend::Wgpu && info.skipped[0].reason.contains("cannot load"), "CUDA is here")?;
    falls_back(warpline, "driver 535 or later")?;
    let mut command = warpline();
    let output = finish(command.arg("info").env("WGPU_BACKEND", "vulkan").env("VK_DRIVER_FILES", "/no-driver.json"))?;
    assert!(String::from_utf8(output.stderr)?.contains("mesa-vulkan-drivers"));
    if info.software {
        assert_fails!(target.builder().allow_software(false).build(), Unavailable, "software");
    }
    Ok(())
}

pub fn fault() {
    let engine = Engine::builder().build().unwrap();
    let stream = engine.stream().unwrap();
    let x = stream.zeros::<f32>([1]).unwrap();
    if std::env::var_os("UNWATCHED").is_some() {
        let start = Instant::now();
        while engine.health().is_ok() {
            assert!(start.elapsed() < Duration::from_secs(20));
        }
    } else {
        let executor = tokio::runtime::Runtime::new().unwrap();
        let tasks: Vec<_> = (0..50).map(|_| executor.spawn(stream.download(&x))).collect();
        tasks.into_iter().for_each(|task| assert_fails!(executor.block_on(task).unwrap(), DeviceLost, "LAUNCH_FAILED"));
    }
    assert_fails!(engine.health(), DeviceLost);
    assert_fails!(stream.fence().wait(), DeviceLost);
    assert_fails!(ops::sum(&stream, &x, None), DeviceLost);
}

fn a_sticky_fault_reaches_waiters_and_health(target: &Target) -> Outcome {
    let driver = Driver::build(&[])?;
    succeed(&mut driver.under(target.child("fake-fault"), "FAKE_FAULT=500"))?;
    succeed(&mut driver.under(target.child("fake-fault"), "FAKE_FAULT=0 UNWATCHED=1")).map(drop)
}

fn no_call_spoils_another_threads_capture(target: &Target) -> Outcome {
    assert!(!Driver::build(&[])?.work(target, "FAKE_SHARED=232448 FAKE_CAPTURE=1")?.contains("capture spoiled"));
    Ok(())
}

pub fn refused() {
    let engine = Engine::builder().build().unwrap();
    let stream = engine.stream().unwrap();
    let x = stream.zeros::<f32>([1]).unwrap();
    assert_fails!(stream.fence().wait(), Driver, "cuEventQuery");
    engine.health().unwrap();
    let executor = tokio::runtime::Builder::new_current_thread().build().unwrap();
    let outcome = executor.block_on(stream.download(&x));
    println!("{}", if outcome.is_ok() { "recovered" } else { "refused" });
    drop(stream.zeros::<f32>([1]).unwrap());
}

fn a_refused_wait_loses_no_device_and_frees_no_memory(target: &Target) -> Outcome {
    let driver = Driver::build(&[])?;
    let run = |refusals| succeed(&mut driver.under(target.child("fake-refused"), &format!("FAKE_REFUSALS={refusals}")));
    let (once, always) = (run(1)?, run(u32::MAX)?);
    assert!(once.contains("recovered") && once.contains("free") && once.contains("release 0 0"), "{once}");
    assert!(always.contains("refused") && !always.contains("free"), "{always}");
    Ok(())
}

pub fn borrow() {
    let engine = Engine::builder().build().unwrap();
    let borrow_stream = |handle| {
        // SAFETY: the special handles are always live.
        unsafe { engine.borrow_cuda_stream(std::ptr::without_provenance_mut(handle)) }
    };
    assert_fails!(borrow_stream(2), InvalidInput, "CU_STREAM_PER_THREAD");
    let stream = borrow_stream(1).unwrap();
    for past_alignment in 0..16 {
        // SAFETY: the fake driver touches no memory.
        let bytes = unsafe { stream.borrow_cuda_memory::<u8>(0x1000 + past_alignment, [64]) }.unwrap();
        assert_eq!(bytes.reinterpret::<f16>().is_ok(), past_alignment % 2 == 0);
        assert_eq!(bytes.reinterpret::<f32>().is_ok(), past_alignment % 4 == 0);
        assert_eq!(bytes.reinterpret::<Complex<f64>>().is_ok(), past_alignment == 0);
    }
}

fn unsound_borrowings_are_refused(target: &Target) -> Outcome {
    succeed(&mut Driver::build(&[])?.under(target.child("fake-borrow"), "")).map(drop)
}
