//! The engine's pool of lanes, which makes a stream cheap.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::lane::{Backpressure, Lane};
use crate::backend::Device;
use crate::error::Result;

pub struct Lanes {
    device: Arc<Device>,
    pub backpressure: Backpressure,
    /// Each lane, with a token that its leases share so that they can be counted.
    pooled: Mutex<Vec<(Arc<Lane>, Arc<()>)>>,
    borrowed: Mutex<Vec<Weak<Lane>>>,
}

/// One stream's use of a lane.
pub struct Lease {
    pub lane: Arc<Lane>,
    /// `None` on a lane whose queue belongs to another library.
    token: Option<Arc<()>>,
}

impl Lanes {
    pub fn new(device: &Arc<Device>, backpressure: Backpressure) -> Self {
        Self { device: device.clone(), backpressure, pooled: Mutex::default(), borrowed: Mutex::default() }
    }

    /// An idle lane if there is or can be one, else the one with the fewest users.
    pub fn lease(&self) -> Result<Lease> {
        let mut pooled = self.pooled.lock();
        let unused = || pooled.iter().filter(|(_, token)| Arc::strong_count(token) == 1);
        // A dropped stream may have left slow work behind, which a new one must not inherit.
        let idle = unused()
            .find(|(lane, _)| lane.latest().has_passed())
            .or_else(|| unused().find(|(lane, _)| lane.latest().poll() == Ok(true)));
        let full = pooled.len() >= self.device.max_queues();
        let shared = || {
            pooled
                .iter()
                .min_by_key(|(lane, token)| (Arc::strong_count(token), !lane.latest().has_passed()))
                .filter(|_| full)
        };
        let (lane, token) = match idle.or_else(shared) {
            Some(entry) => entry.clone(),
            None => {
                let entry = (Lane::new(&self.device, self.device.queue()?, self.backpressure), Arc::new(()));
                entry.0.queue().set_name(&format!("warpline {}", pooled.len()));
                pooled.push(entry.clone());
                entry
            }
        };
        Ok(Lease { lane, token: Some(token) })
    }

    #[cfg(feature = "cuda")]
    pub fn adopt(&self, queue: crate::backend::Queue) -> Lease {
        let lane = Lane::new(&self.device, queue, self.backpressure);
        let mut borrowed = self.borrowed.lock();
        borrowed.retain(|lane| lane.strong_count() > 0);
        borrowed.push(Arc::downgrade(&lane));
        Lease { lane, token: None }
    }

    pub fn all(&self) -> Vec<Arc<Lane>> {
        let mut lanes: Vec<_> = self.pooled.lock().iter().map(|(lane, _)| lane.clone()).collect();
        lanes.extend(self.borrowed.lock().iter().filter_map(Weak::upgrade));
        lanes
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        // The owner may now destroy its queue, so this is the last chance to record an event on it.
        if self.token.is_none() {
            let _ = self.lane.latest().fence();
        }
    }
}
