//! Every GPU of the host, for the commands that share their work out.

use warpline::{DeviceInfo, Engine, Result};

/// The devices that are named, or else all the GPUs of the best back end.
pub fn named_or_all(mut devices: Vec<usize>, open: impl Fn(Option<usize>) -> Result<Engine>) -> Result<Vec<Engine>> {
    if devices.is_empty() {
        let best = open(None)?;
        let alike = |device: &DeviceInfo| !device.software && device.backends.contains(&best.info().backend);
        devices
            .extend(Engine::devices().iter().enumerate().filter(|(_, device)| alike(device)).map(|(index, _)| index));
        if devices.len() < 2 {
            return Ok(vec![best]);
        }
    }
    devices.into_iter().map(|index| open(Some(index))).collect()
}
