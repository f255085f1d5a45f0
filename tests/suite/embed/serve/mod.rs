//! `warpline serve`, as a process on loopback. `scripts/check_server.py` has the real clients.

mod flags;
mod limits;
pub mod process;
mod routes;

use std::path::Path;
use std::process::Command;

use serde_json::Value;

use crate::runtime::warpline;
use crate::support::{Case, Target};
use process::{Server, eventually};

pub fn cases() -> Vec<Case> {
    [routes::cases(), flags::cases(), limits::cases()].concat()
}

pub fn host_cases() -> Vec<Case> {
    vec![("suite::embed::serve::a_lost_device_fails_health", limits::a_lost_device_fails_health)]
}

/// `flags` is split at spaces.
fn serve(target: &Target, models: &[&Path], flags: &str) -> Command {
    let mut command = warpline();
    command.args(["--backend", &target.backend_name(), "serve"]).args(flags.split_whitespace());
    for model in models {
        command.arg("--model-id").arg(model);
    }
    command
}

/// Every number, in order. A list of objects gives their `field`.
fn numbers(value: &Value, field: &str) -> Vec<f32> {
    match value {
        Value::Array(items) => items.iter().flat_map(|item| numbers(item, field)).collect(),
        Value::Object(object) => numbers(&object[field], field),
        number => vec![number.as_f64().unwrap() as f32],
    }
}

fn unit(row: &[f64]) -> Vec<f64> {
    let length = row.iter().map(|x| x * x).sum::<f64>().sqrt();
    row.iter().map(|x| x / length).collect()
}

#[track_caller]
fn assert_near(got: &[f32], wanted: &[f64], tolerance: f64) {
    assert!(got.len() == wanted.len() && super::relative_error(got, wanted) < tolerance, "{got:?} is not {wanted:?}");
}
