//! `warpline serve`: models behind the routes and flags of text-embeddings-inference (TEI).
//!
//! `connections` holds the sockets, `request` takes a request from its head to its log line, and the handlers in `api`
//! do their work through a `job`. The models' queues know nothing of HTTP.

mod admission;
mod api;
mod app;
mod arguments;
mod connections;
mod failure;
mod job;
mod logging;
mod metrics;
mod model;
mod openapi;
mod request;
mod routes;

use std::sync::Arc;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
pub use arguments::Arguments;
use tokio::sync::watch;
use tracing_appender::non_blocking::WorkerGuard;
use warpline::Engine;

use crate::output;
use app::App;
use model::Model;

/// Kubernetes kills a container 30 s after it asks it to stop.
const EXIT_DEADLINE: Duration = Duration::from_secs(28);

/// Checks the flags, gives the hub's flags to its client, and starts the log, which lasts as long as the guard.
///
/// # Safety
/// No other thread is running, since this sets environment variables.
pub unsafe fn prepare(arguments: &Arguments) -> Result<WorkerGuard> {
    arguments.check()?;
    for (name, value) in arguments.hub_variables() {
        // SAFETY: the caller's condition.
        unsafe { std::env::set_var(name, value) };
    }
    let log = logging::start(arguments.json_output)?;
    for flag in arguments.unused_flags() {
        tracing::warn!("{flag} has no meaning here, and is ignored");
    }
    Ok(log)
}

/// An engine for each GPU that the flags name, or else for each GPU of the back end that `open` chooses.
pub fn engines(
    arguments: &Arguments,
    device: Option<usize>,
    open: impl Fn(Option<usize>) -> warpline::Result<Engine>,
) -> Result<Vec<Engine>> {
    ensure!(device.is_none() || arguments.device_id.is_empty(), "give --device or --device-id, not both");
    Ok(crate::engines::named_or_all(arguments.device_id.iter().copied().chain(device).collect(), open)?)
}

pub fn run(engines: &[Engine], arguments: &Arguments, notes: &mut Vec<String>) -> Result<()> {
    // The notes are about the engine, which has logged the same warnings.
    notes.clear();
    // A port that is taken shows before a long download. Nothing listens on it until the models are warm.
    let address = arguments.address()?;
    let socket = connections::bind(address).with_context(|| format!("cannot use {address}"))?;
    let models = arguments.models().map(|flags| {
        let model = Model::load(engines, &flags, &arguments.limits);
        model.map(Arc::new).with_context(|| format!("cannot load {}", flags.id))
    });
    let models = models.collect::<Result<_>>()?;

    let (stop, is_stopping) = watch::channel(false);
    output::on_interrupt(move || {
        stop.send_replace(true);
        // A batch or a driver that hangs must not keep the process. Without this thread, the supervisor ends it.
        let _ = thread::Builder::new().spawn(|| {
            thread::sleep(EXIT_DEADLINE);
            output::abandon(0)
        });
    });
    let app = Arc::new(App::new(engines, models, arguments, is_stopping));
    let runtime = tokio::runtime::Runtime::new()?;
    runtime.block_on(connections::serve(socket, routes::router(&app, arguments), app)).context("cannot listen")?;
    tracing::info!("Stopped");
    Ok(())
}
