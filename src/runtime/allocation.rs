//! The memory behind a tensor or host buffer, and where it goes when the last handle drops.

use std::sync::Arc;

use parking_lot::Mutex;

use super::accesses::Accesses;
use super::engine::Engine;
use super::pool::{Block, BufferLocation};
use super::timeline::Timeline;
use crate::backend::{Buffer, Memory};
use crate::error::Result;

pub struct Allocation {
    pub block: Block,
    pub home: Home,
    pub engine: Engine,
}

pub enum Home {
    Pool,
    /// Made while recording a graph, and of no use outside it.
    Recording(Arc<Arena>),
    /// Someone else accounts for it: a graph, or another library.
    Elsewhere,
}

/// A graph's own memory. Its launches run in order, so a dropped tensor's block can serve again.
#[derive(Default)]
pub struct Arena {
    pub free: Mutex<Vec<Block>>,
    /// Last, so that a block returns to the pool with no other handle on it.
    pub leases: Mutex<Vec<Allocation>>,
}

impl Arena {
    pub fn give_back(&self, block: Block) {
        self.free.lock().push(block);
    }
}

fn location(memory: Memory) -> BufferLocation {
    if memory == Memory::Device { BufferLocation::Device } else { BufferLocation::Host }
}

impl Allocation {
    /// From the engine's pool; see `Pool::take` for `timeline`.
    pub fn new(engine: &Engine, memory: Memory, bytes: usize, timeline: Option<&Arc<Timeline>>) -> Result<Self> {
        engine.check()?;
        let block = engine.pool(location(memory)).take(memory, bytes, timeline)?;
        Ok(Self { block, home: Home::Pool, engine: engine.clone() })
    }

    pub fn buffer(&self) -> &Buffer {
        &self.block.buffer.raw
    }

    pub fn accesses(&self) -> &Accesses {
        &self.block.buffer.accesses
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        match &self.home {
            // In a forked child the memory is the parent's, and the pool's lock may be held for good.
            _ if !self.engine.0.process.is_current() => std::mem::forget(self.block.clone()),
            Home::Pool => self.engine.pool(location(self.block.class.0)).give_back(self.block.clone()),
            Home::Recording(arena) => arena.give_back(self.block.clone()),
            Home::Elsewhere => {}
        }
    }
}
