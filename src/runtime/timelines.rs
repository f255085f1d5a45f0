//! The engine's pool of timelines, which makes a stream cheap.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::timeline::{Backpressure, Timeline};
use crate::backend::Device;
use crate::error::Result;

pub struct Timelines {
    device: Arc<Device>,
    pub backpressure: Backpressure,
    /// Each timeline, with a token that its leases share so that they can be counted.
    pooled: Mutex<Vec<(Arc<Timeline>, Arc<()>)>>,
    borrowed: Mutex<Vec<Weak<Timeline>>>,
}

/// One stream's use of a timeline.
pub struct Lease {
    pub timeline: Arc<Timeline>,
    /// `None` on a timeline whose queue belongs to another library.
    token: Option<Arc<()>>,
}

impl Timelines {
    pub fn new(device: &Arc<Device>, backpressure: Backpressure) -> Self {
        Self { device: device.clone(), backpressure, pooled: Mutex::default(), borrowed: Mutex::default() }
    }

    /// An idle timeline if there is or can be one, else the one with the fewest users.
    pub fn lease(&self) -> Result<Lease> {
        let mut pooled = self.pooled.lock();
        let unused = || pooled.iter().filter(|(_, token)| Arc::strong_count(token) == 1);
        // A dropped stream may have left slow work behind, which a new one must not inherit.
        let idle = unused()
            .find(|(timeline, _)| timeline.latest().has_passed())
            .or_else(|| unused().find(|(timeline, _)| timeline.latest().poll() == Ok(true)));
        let full = pooled.len() >= self.device.max_queues();
        let shared = || {
            pooled
                .iter()
                .min_by_key(|(timeline, token)| (Arc::strong_count(token), !timeline.latest().has_passed()))
                .filter(|_| full)
        };
        let (timeline, token) = match idle.or_else(shared) {
            Some(entry) => entry.clone(),
            None => {
                let entry = (Timeline::new(&self.device, self.device.queue()?, self.backpressure), Arc::new(()));
                entry.0.queue().set_name(&format!("warpline {}", pooled.len()));
                pooled.push(entry.clone());
                entry
            }
        };
        Ok(Lease { timeline, token: Some(token) })
    }

    #[cfg(feature = "cuda")]
    pub fn adopt(&self, queue: crate::backend::Queue) -> Lease {
        let timeline = Timeline::new(&self.device, queue, self.backpressure);
        let mut borrowed = self.borrowed.lock();
        borrowed.retain(|timeline| timeline.strong_count() > 0);
        borrowed.push(Arc::downgrade(&timeline));
        Lease { timeline, token: None }
    }

    pub fn all(&self) -> Vec<Arc<Timeline>> {
        let mut timelines: Vec<_> = self.pooled.lock().iter().map(|(timeline, _)| timeline.clone()).collect();
        timelines.extend(self.borrowed.lock().iter().filter_map(Weak::upgrade));
        timelines
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        // The owner may now destroy its queue, so this is the last chance to record an event on it.
        if self.token.is_none() {
            let _ = self.timeline.latest().fence();
        }
    }
}
