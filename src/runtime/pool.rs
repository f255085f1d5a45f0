//! Recycles whole buffers by size class, under a cap.

use std::collections::{BTreeMap, VecDeque};
use std::fmt;
use std::ops::RangeBounds;
use std::sync::Arc;

use parking_lot::Mutex;

use super::accesses::{Mode, Tracked};
use super::timeline::{Backpressure, Timeline};
use crate::backend::{Buffer, Device, Memory};
use crate::error::{Error, Result};

/// One of an engine's two memory pools.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum BufferLocation {
    /// Tensors, scratch and graphs.
    Device,
    /// Host buffers and staging.
    Host,
}

impl fmt::Display for BufferLocation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(if *self == Self::Device { "device" } else { "host" })
    }
}

/// A pool's size in bytes. `in_use + cached` is what it holds, which never passes `cap`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct MemoryStats {
    /// Held by live handles.
    pub in_use: usize,
    /// Dropped and kept for reuse, including what queued work still uses.
    pub cached: usize,
    /// The most that the pool has held.
    pub peak: usize,
    /// The most that it may hold.
    pub cap: usize,
    /// How many buffers it has asked of the driver.
    pub allocations: u64,
}

/// A kind of memory and a size in bytes.
pub type Class = (Memory, usize);

#[derive(Clone)]
pub struct Block {
    pub buffer: Arc<Tracked<Buffer>>,
    pub class: Class,
}

pub struct Pool {
    state: Mutex<State>,
    location: BufferLocation,
    max_buffer_bytes: usize,
    backpressure: Backpressure,
    device: Arc<Device>,
}

struct State {
    /// Oldest first. An emptied list stays until the next eviction, since it usually refills at once.
    free: BTreeMap<Class, VecDeque<Block>>,
    stats: MemoryStats,
}

impl State {
    /// Removes the newest block that is `wanted`, from the smallest of `classes` that has one.
    fn remove(&mut self, classes: impl RangeBounds<Class>, wanted: impl Fn(&Block) -> bool) -> Option<Block> {
        self.free.range_mut(classes).find_map(|(_, list)| list.remove(list.iter().rposition(&wanted)?))
    }

    fn reuse(&mut self, classes: impl RangeBounds<Class>, wanted: impl Fn(&Block) -> bool) -> Option<Block> {
        let block = self.remove(classes, wanted)?;
        self.stats.cached -= block.class.1;
        self.stats.in_use += block.class.1;
        Some(block)
    }
}

/// Eight classes to each doubling, so at most an eighth is wasted.
fn size_class(bytes: usize) -> usize {
    bytes.next_multiple_of((bytes.next_power_of_two() / 16).max(256))
}

impl Pool {
    pub fn new(
        device: &Arc<Device>,
        location: BufferLocation,
        cap: usize,
        max_buffer_bytes: usize,
        backpressure: Backpressure,
    ) -> Self {
        let state = Mutex::new(State { free: BTreeMap::new(), stats: MemoryStats { cap, ..Default::default() } });
        Self { state, location, max_buffer_bytes, backpressure, device: device.clone() }
    }

    pub fn stats(&self) -> MemoryStats {
        self.state.lock().stats
    }

    /// A block of at least `bytes`. With no `timeline`, the device has finished with it. With one,
    /// earlier work may still use it, which the first write is ordered after like any other.
    pub fn take(&self, memory: Memory, bytes: usize, timeline: Option<&Arc<Timeline>>) -> Result<Block> {
        let exact = bytes.max(1).next_multiple_of(16);
        let classes = (memory, exact)..=(memory, size_class(exact));
        let is_ready = |block: &Block| block.buffer.accesses.conflicts(Mode::Write, timeline).is_empty();
        let (mut polled, mut driver_is_full) = (false, false);
        loop {
            let mut state = self.state.lock();
            if let Some(block) = state.reuse(classes.clone(), is_ready) {
                return Ok(block);
            }
            if !polled && let Some(oldest) = state.free.range(classes.clone()).find_map(|(_, list)| list.front()) {
                // The oldest may well have finished without anyone having looked.
                let marks = oldest.buffer.accesses.conflicts(Mode::Write, timeline);
                drop(state);
                // A block whose poll fails is only passed over.
                marks.iter().for_each(|mark| drop(mark.poll()));
                polled = true;
                continue;
            }

            let MemoryStats { in_use, cached, cap, .. } = state.stats;
            let room = (cap - in_use).min(self.max_buffer_bytes);
            let size = if size_class(exact) <= room { size_class(exact) } else { exact };
            if size > room {
                return Err(self.refuse(
                    bytes,
                    state.stats,
                    if size > self.max_buffer_bytes { "one buffer's limit" } else { "the cap" },
                ));
            }
            if !driver_is_full && cached <= cap - in_use - size {
                state.stats.in_use += size;
                drop(state);
                match self.allocate((memory, size)) {
                    Err(Error::OutOfMemory(_)) => driver_is_full = true,
                    result => return result,
                }
            } else if let Some(block) = state.reuse(classes.clone(), |_| true) {
                drop(state);
                return match if timeline.is_some() { Ok(()) } else { self.await_idle(&block) } {
                    Ok(()) => Ok(block),
                    Err(error) => {
                        self.give_back(block);
                        Err(error)
                    }
                };
            } else if cached == 0 {
                return Err(self.refuse(bytes, state.stats, "what the driver has left"));
            } else {
                drop(state);
                if !self.evict_one()? {
                    // Another thread is releasing the rest.
                    std::thread::sleep(std::time::Duration::from_micros(100));
                }
                driver_is_full = false;
            }
        }
    }

    fn refuse(&self, bytes: usize, MemoryStats { in_use, cap, .. }: MemoryStats, limit: &str) -> Error {
        let (location, largest) = (self.location, self.max_buffer_bytes.min(cap));
        Error::OutOfMemory(format!(
            "{bytes} bytes of {location} memory exceed {limit} ({in_use} in use, cap {cap}, largest buffer {largest})"
        ))
    }

    /// Allocates a block whose size has been added to `in_use`.
    fn allocate(&self, class: Class) -> Result<Block> {
        let buffer = self.device.allocate(class.0, class.1);
        let stats = &mut self.state.lock().stats;
        let buffer = buffer.inspect_err(|_| stats.in_use -= class.1)?;
        stats.allocations += 1;
        stats.peak = stats.peak.max(stats.in_use + stats.cached);
        Ok(Block { buffer: Tracked::new(buffer), class })
    }

    pub fn give_back(&self, block: Block) {
        let mut state = self.state.lock();
        state.stats.in_use -= block.class.1;
        state.stats.cached += block.class.1;
        state.free.entry(block.class).or_default().push_back(block);
    }

    fn await_idle(&self, block: &Block) -> Result<()> {
        block.buffer.accesses.unfinished().iter().try_for_each(|mark| self.backpressure.stall_for(mark, "memory"))
    }

    /// Frees one cached block, a large and idle one if it can. False if there is none.
    fn evict_one(&self) -> Result<bool> {
        let mut state = self.state.lock();
        state.free.retain(|_, list| !list.is_empty());
        let is_idle = |block: &Block| block.buffer.accesses.unfinished().is_empty();
        let largest =
            state.free.iter().max_by_key(|(class, list)| (list.iter().any(is_idle), class.1)).map(|(class, _)| *class);
        let Some(block) = largest
            .and_then(|class| state.remove(class..=class, is_idle).or_else(|| state.remove(class..=class, |_| true)))
        else {
            return Ok(false);
        };
        drop(state);
        if let Err(error) = self.await_idle(&block) {
            self.state.lock().free.entry(block.class).or_default().push_front(block);
            return Err(error);
        }
        // Counted until it is really gone, so that the cap holds throughout.
        let bytes = block.class.1;
        drop(block);
        self.state.lock().stats.cached -= bytes;
        Ok(true)
    }

    /// Frees as many blocks as are cached now.
    pub fn trim(&self) -> Result<()> {
        let blocks: usize = self.state.lock().free.values().map(VecDeque::len).sum();
        (0..blocks).try_for_each(|_| self.evict_one().map(drop))
    }
}

#[cfg(test)]
mod tests {
    use super::size_class;

    #[test]
    fn a_size_class_wastes_at_most_an_eighth() {
        for bytes in (0..40).flat_map(|shift| [16 << shift, (16 << shift) + 16, 48 << shift]) {
            let class = size_class(bytes);
            assert!(class >= bytes && class - bytes <= (bytes / 8).max(256) && size_class(class) == class, "{bytes}");
        }
    }
}
