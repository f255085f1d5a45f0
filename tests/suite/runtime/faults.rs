//! Faults and exits, each in a process of its own.

use std::io::{self, Read, Write};
use std::pin::Pin;
use std::sync::mpsc::{self, Sender};
use std::sync::{Arc, LazyLock, Mutex};
use std::task::{Context, Wake};
use std::time::{Duration, Instant};

use warpline::codec::Decoder;
use warpline::{Backend, BufferLocation, Engine, Grid, Kernel, Pending, ops};

use crate::support::slow::Slow;
use crate::support::{Outcome, Target, assert_fails, cases, skip_unless, succeed};

cases![
    a_trap_fails_every_waiter_and_health,
    a_static_engine_exits_with_work_in_flight,
    an_engine_that_a_waker_drops_does_not_race_the_exit,
    an_exit_handler_is_not_held_up_by_a_stream,
    a_forked_child_gets_an_error_and_its_parent_goes_on,
];

pub fn trap() {
    const PTX: &str = ".version 7.0\n.target sm_50\n.address_size 64\n.visible .entry fault() { trap; }";
    let engine = Engine::builder().build().unwrap();
    let kernel = Kernel::builder("fault", "").threads(1).ptx(PTX).build().unwrap();
    engine.load(&kernel).unwrap();
    let (stream, other, slow) = (engine.stream().unwrap(), engine.stream().unwrap(), Slow::new(&engine).unwrap());
    let x = stream.zeros([1]).unwrap();
    let late = slow.copy(&stream, &x, Duration::from_millis(500)).unwrap();
    // SAFETY: the kernel touches no memory.
    unsafe { stream.launch(&kernel, Grid::blocks(1), &[]) }.unwrap();
    let after = slow.copy(&stream, &late, Duration::ZERO).unwrap();

    let executor = tokio::runtime::Runtime::new().unwrap();
    let tasks: Vec<_> = (0..20).map(|i| executor.spawn([&stream, &other][i % 2].download(&after))).collect();
    let blocked = other.fence();
    assert_fails!(blocked.wait(), DeviceLost);
    tasks.into_iter().for_each(|task| assert_fails!(executor.block_on(task).unwrap(), DeviceLost));
    assert_fails!(engine.health(), DeviceLost);
    assert_fails!(engine.stream(), DeviceLost);
    assert_fails!(ops::sum(&stream, &x, None), DeviceLost);
}

fn a_trap_fails_every_waiter_and_health(target: &Target) -> Outcome {
    skip_unless(target.open()?.info().backend == Backend::Cuda, "WGSL has no trap; a unit test loses the device")?;
    succeed(&mut target.child("trap")).map(drop)
}

pub fn exit() {
    static ENGINE: LazyLock<Engine> = LazyLock::new(|| Engine::builder().build().unwrap());
    static EXECUTOR: LazyLock<tokio::runtime::Runtime> = LazyLock::new(|| tokio::runtime::Runtime::new().unwrap());
    let (stream, slow) = (ENGINE.stream().unwrap(), Slow::new(&ENGINE).unwrap());
    let mut x = stream.zeros([1]).unwrap();
    for _ in 0..20 {
        x = slow.copy(&stream, &x, Duration::from_millis(5)).unwrap();
        EXECUTOR.spawn(stream.download(&x));
    }
    std::thread::sleep(Duration::from_millis(std::env::var("LINGER").unwrap().parse().unwrap()));
    std::process::exit(0);
}

fn a_static_engine_exits_with_work_in_flight(target: &Target) -> Outcome {
    for linger in ["0", "1", "7", "30"] {
        let start = Instant::now();
        succeed(target.child("exit").env("LINGER", linger))?;
        assert!(start.elapsed() < Duration::from_secs(9));
    }
    Ok(())
}

/// A task that its waker owns holds the last handle, so the engine's own thread takes the device down.
pub fn exit_while_dropping() {
    struct Task(Mutex<Option<Pending<Vec<u32>>>>, Sender<()>);
    impl Wake for Task {
        fn wake(self: Arc<Self>) {
            self.1.send(()).unwrap();
            // The exit has begun by now.
            std::thread::sleep(Duration::from_millis(100));
            drop(self.0.lock().unwrap().take());
            println!("dropped");
        }
    }
    let (engine, (sender, woken)) = (Engine::builder().build().unwrap(), mpsc::channel());
    let (stream, slow) = (engine.stream().unwrap(), Slow::new(&engine).unwrap());
    let x = slow.copy(&stream, &stream.zeros([1]).unwrap(), Duration::from_millis(300)).unwrap();
    let task = Arc::new(Task(Mutex::new(Some(stream.download(&x))), sender));
    let poll = |pending: &mut Pending<_>| Pin::new(pending).poll(&mut Context::from_waker(&task.clone().into()));
    assert!(task.0.lock().unwrap().as_mut().map(poll).unwrap().is_pending());
    drop((task, x, slow, stream, engine));
    woken.recv().unwrap();
    std::process::exit(0);
}

fn an_engine_that_a_waker_drops_does_not_race_the_exit(target: &Target) -> Outcome {
    assert_eq!(succeed(&mut target.child("exit while dropping"))?, "dropped\n");
    Ok(())
}

/// A handler that is registered before the engine is built runs after the engine's own.
pub fn exit_with_a_stream() {
    static DECODER: Mutex<Option<Decoder<io::Cursor<Vec<u8>>>>> = Mutex::new(None);
    extern "C" fn read() {
        println!("{}", DECODER.lock().unwrap().as_mut().unwrap().read(&mut [0]).unwrap_err());
    }
    // SAFETY: a panic in `read` aborts, and the static has no destructor.
    unsafe { libc::atexit(read) };
    // So short a block is stored raw, and needs only the helper threads.
    let mut frame = lz4::EncoderBuilder::new().build(Vec::new()).unwrap();
    frame.write_all(b"raw").unwrap();
    let decoder = Decoder::new(&Engine::builder().build().unwrap(), io::Cursor::new(frame.finish().0), 3);
    *DECODER.lock().unwrap() = Some(decoder.unwrap());
    std::process::exit(0);
}

fn an_exit_handler_is_not_held_up_by_a_stream(target: &Target) -> Outcome {
    assert!(succeed(&mut target.child("exit with a stream"))?.contains("exiting"));
    Ok(())
}

#[cfg(unix)]
pub fn fork() {
    let engine = Engine::builder().build().unwrap();
    let stream = engine.stream().unwrap();
    let x = stream.upload(&[20, 22], [2]).unwrap();
    let pending = stream.download(&ops::sum(&stream, &x, None).unwrap());
    // SAFETY: the child uses only the engine and the allocator, which the C library keeps usable after a fork.
    let child = unsafe { libc::fork() };
    if child == 0 {
        let checks = std::panic::AssertUnwindSafe(move || {
            assert_fails!(pending.wait(), DeviceLost, "fork");
            assert_fails!(stream.download(&x).wait(), DeviceLost, "fork");
            assert_fails!(ops::sum(&stream, &x, None), DeviceLost, "fork");
            assert_fails!(stream.fence().wait(), DeviceLost, "fork");
            assert_fails!(engine.drain().wait(), DeviceLost, "fork");
            assert_fails!(engine.trim(BufferLocation::Device), DeviceLost, "fork");
            assert_fails!(engine.health(), DeviceLost, "fork");
            if engine.info().backend == Backend::Cuda {
                assert_fails!(Engine::builder().build(), Unavailable, "fork");
            }
        });
        // SAFETY: neither call takes a pointer. The alarm ends a child that hangs.
        unsafe {
            libc::alarm(20);
            libc::_exit(std::panic::catch_unwind(checks).is_err().into());
        }
    }
    let mut status = -1;
    // SAFETY: writes one integer.
    unsafe { libc::waitpid(child, &mut status, 0) };
    assert_eq!(status, 0);
    assert_eq!(pending.wait().unwrap(), [42]);
}

#[cfg(not(unix))]
pub fn fork() {
    unreachable!("only Unix forks");
}

fn a_forked_child_gets_an_error_and_its_parent_goes_on(target: &Target) -> Outcome {
    skip_unless(cfg!(unix), "only Unix forks")?;
    succeed(&mut target.child("fork")).map(drop)
}
