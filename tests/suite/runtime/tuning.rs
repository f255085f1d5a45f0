//! The tuner, and the files that it writes.

use std::fs;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use warpline::tuning::{Tuner, candidates};
use warpline::{Engine, ops};

use super::warpline;
use crate::support::{Outcome, Target, assert_fails, cases, finish, succeed, tuning_file};

cases![
    the_tuner_stops_on_time_and_its_file_loads,
    a_file_decides_which_kernel_runs,
    a_file_of_the_first_format_opens,
    a_file_for_another_device_or_a_later_format_is_passed_over,
    a_damaged_file_is_an_error_that_names_the_cause,
    the_command_writes_a_file_that_the_variable_loads,
];

const SAMPLE: &str = include_str!("tuning-v1.json");

/// The names of the kernels that a small product launches.
fn kernels_of_a_product(engine: &Engine) -> Outcome<String> {
    let stream = &engine.stream()?;
    let x = ops::full(stream, [48, 48], 0.5_f32)?;
    engine.start_profile()?;
    assert_eq!(stream.download(&ops::matmul(stream, &x, &x)?).wait()?, [12.0; 48 * 48]);
    Ok(engine.finish_profile().wait()?.rows().into_iter().map(|row| row.name).collect())
}

fn the_tuner_stops_on_time_and_its_file_loads(target: &Target) -> Outcome {
    let (engine, start, mut reports) =
        (target.builder().poison_allocations(false).build()?, Instant::now(), Vec::new());
    let tuner = Tuner::new().time_limit(Duration::from_secs(4));
    let tuning = tuner.progress(|class, done, total| reports.push((class.to_owned(), done, total))).run(&engine)?;
    assert!(start.elapsed() < Duration::from_secs(30) && tuning.rejected().is_empty());
    let (file, rates) =
        (tempfile::NamedTempFile::new()?, &serde_json::from_str::<Value>(&tuning.to_string())?["rates"]);
    assert!(!reports.is_empty() && rates.as_object().is_some_and(|rows| rows.len() == reports.len()));
    for (index, (class, done, total)) in reports.iter().enumerate() {
        assert!(*done == index + 1 && done <= total && rates[class].as_object().is_some_and(|row| !row.is_empty()));
    }
    fs::write(&file, tuning.to_string())?;
    let tuned = target.builder().tuning(file.path()).build()?;
    assert_eq!(tuned.info().tuning.as_deref(), Some(file.path()));
    kernels_of_a_product(&tuned).map(drop)
}

fn a_file_decides_which_kernel_runs(target: &Target) -> Outcome {
    assert!(candidates().contains(&"tiled 16"));
    for (rates, kernel) in [([1e6, 1.0], "side4_across4"), ([0.0, 1e-6], "side8_across16")] {
        // A method that this version lacks is passed over.
        let row = json!({"tiled 16": rates[0], "tiled 128": rates[1], "abacus": 1e9});
        let file = tuning_file(target.open()?, json!({"product f32 small": row}))?;
        let kernels = kernels_of_a_product(&target.builder().tuning(file.path()).build()?)?;
        assert!(kernels.contains(kernel), "{kernels}");
    }
    Ok(())
}

fn a_file_of_the_first_format_opens(target: &Target) -> Outcome {
    let in_manual = include_str!("../../../docs/tuning.md").split("```").find_map(|block| block.strip_prefix("json"));
    for sample in [SAMPLE, in_manual.unwrap()] {
        let (file, mut sample) = (tuning_file(target.open()?, json!({}))?, serde_json::from_str::<Value>(sample)?);
        sample["device"] = serde_json::from_slice::<Value>(&fs::read(&file)?)?["device"].take();
        // As an editor on Windows saves it.
        fs::write(&file, format!("\u{feff}{sample:#}").replace('\n', "\r\n"))?;
        let engine = target.builder().tuning(file.path()).build()?;
        assert!(engine.info().tuning.is_some());
        kernels_of_a_product(&engine)?;
    }
    Ok(())
}

fn a_file_for_another_device_or_a_later_format_is_passed_over(target: &Target) -> Outcome {
    let file = tuning_file(target.open()?, json!({}))?;
    let own = fs::read_to_string(&file)?;
    for (old, new) in
        [("\"name\": \"", "\"name\": \"Another "), ("_bytes\": ", "_bytes\": 1"), ("tuning\": 1", "tuning\": 2")]
    {
        fs::write(&file, own.replace(old, new))?;
        assert_eq!(target.builder().tuning(file.path()).build()?.info().tuning, None, "{new}");
    }
    Ok(())
}

fn a_damaged_file_is_an_error_that_names_the_cause(target: &Target) -> Outcome {
    let file = tempfile::NamedTempFile::new()?;
    let damaged: [(Vec<u8>, &str); 8] = [
        (Vec::new(), "not JSON"),
        (SAMPLE[..SAMPLE.len() / 2].into(), "not JSON"),
        ("{\"hidden_size\": 384}".into(), "no version"),
        (SAMPLE.replace("\"name\"", "\"nome\"").into(), "\"name\""),
        (SAMPLE.replace("\"copy\":", "\"copy\":-").into(), "not a positive number"),
        (SAMPLE.replace("product f32", "product f33").into(), "product f33"),
        ("\u{feff}{}".encode_utf16().flat_map(u16::to_le_bytes).collect(), "UTF-8"),
        (vec![b' '; 2 << 20], "1 MiB"),
    ];
    for (bytes, cause) in damaged {
        fs::write(&file, bytes)?;
        assert_fails!(target.builder().tuning(file.path()).build(), Corrupt, cause, file.path().to_str().unwrap());
    }
    assert_fails!(target.builder().tuning(file.path().with_extension("missing")).build(), Io, "missing");
    Ok(())
}

fn the_command_writes_a_file_that_the_variable_loads(target: &Target) -> Outcome {
    let (folder, backend) = (tempfile::tempdir()?, ["--backend", &target.backend_name()]);
    let file = folder.path().join("tuning.json");
    succeed(warpline().args(backend).args(["tune", "--seconds", "1", "-o"]).arg(&file))?;
    let info = || finish(warpline().args(backend).args(["info", "--json"]).env("WARPLINE_TUNING", &file));
    assert_eq!(serde_json::from_slice::<Value>(&info()?.stdout)?["tuning"], file.to_str().unwrap());
    fs::write(&file, SAMPLE.replace("\"name\":\"", "\"name\":\"Another "))?;
    let passed_over = info()?;
    assert!(passed_over.status.success() && String::from_utf8(passed_over.stderr)?.contains("another device"));
    Ok(())
}
