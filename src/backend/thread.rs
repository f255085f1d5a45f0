//! Starts the engine's long-lived threads.

use std::thread::{Builder, JoinHandle};

use crate::error::{Error, Result};

pub fn start_thread(name: &str, life: impl FnOnce() + Send + 'static) -> Result<JoinHandle<()>> {
    Builder::new().name(name.into()).spawn(life).map_err(|error| Error::Io(format!("cannot start a thread: {error}")))
}
