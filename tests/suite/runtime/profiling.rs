//! Timers, the profile's table and its trace.

use std::time::{Duration, Instant};

use serde_json::Value;
use warpline::{SpanKind, ops};

use crate::support::slow::Slow;
use crate::support::{Outcome, Target, assert_fails, cases, skip_unless};

cases![a_timer_agrees_with_the_hosts_clock, a_profile_counts_work_and_keeps_names_as_text];

fn a_timer_agrees_with_the_hosts_clock(target: &Target) -> Outcome {
    skip_unless(target.open()?.info().capabilities.timestamps, "this device has no timestamps")?;
    let (stream, slow) = (target.stream()?, Slow::new(target.open()?)?);
    let (x, start, timer) = (stream.zeros([1])?, Instant::now(), stream.timer()?);
    slow.copy(&stream, &x, Duration::from_millis(200))?;
    let share = timer.stop().wait()?.div_duration_f64(start.elapsed());
    assert!((0.5..1.01).contains(&share), "{share}");
    Ok(())
}

fn a_profile_counts_work_and_keeps_names_as_text(target: &Target) -> Outcome {
    const NAME: &str = "a \"request\"\\\n\u{1b}[2J\0é";
    skip_unless(target.open()?.info().capabilities.timestamps, "this device has no timestamps")?;
    let engine = target.builder().build()?;
    let stream = engine.stream()?.named(NAME);
    let x = stream.zeros::<f32>([100, 100])?;
    assert_fails!(engine.finish_profile().wait(), InvalidInput);
    engine.start_profile()?;
    let span = stream.span(NAME).with_work(1000, 0);
    (0..3).try_for_each(|_| ops::matmul(&stream, &x, &x).map(drop))?;
    std::thread::spawn(|| drop(span)).join().unwrap();
    let profile = engine.finish_profile().wait()?;

    let rows = profile.rows();
    let row = |kind, name| rows.iter().find(|row| row.kind == kind && row.name.starts_with(name)).unwrap();
    let (user, operation) = (row(SpanKind::User, NAME), row(SpanKind::Operation, "matmul"));
    assert_eq!((user.calls, user.bytes, operation.calls, operation.flops), (1, 1000, 3, 6_000_000));
    let kernel = row(SpanKind::Kernel, "matmul_");
    assert!(!kernel.time.is_zero() && kernel.time <= operation.time && operation.time <= user.time, "{profile}");
    let table = profile.to_string();
    assert!(table.lines().count() == rows.len() + 1 && table.contains("TFLOP/s") && !table.contains('\u{1b}'));

    let mut trace = Vec::new();
    profile.write_trace(&mut trace)?;
    let trace: Value = serde_json::from_slice(&trace)?;
    let events = trace["traceEvents"].as_array().unwrap();
    assert!(events.iter().any(|event| event["ph"] == "X" && event["name"] == NAME));
    assert!(events.iter().any(|event| event["ph"] == "M" && event["args"]["name"] == NAME));
    Ok(())
}
