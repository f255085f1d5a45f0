//! What a stream writes to while it records a graph.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::accesses::{Mode, Tracked};
use super::allocation::{Allocation, Arena, Home};
use super::engine::Engine;
use super::pool::Block;
use super::tensor::Core;
use crate::backend::{Launch, Memory, Program};
use crate::error::{Error, Result, require};

/// The launches of a graph, and all that they use besides its arena.
#[derive(Default)]
pub struct Tape {
    pub launches: Vec<Launch>,
    pub programs: Vec<Arc<Tracked<Program>>>,
    /// Holding these handles keeps anyone from writing to them.
    pub captured: Vec<Arc<Allocation>>,
    /// Tensors that stay their owner's to write, and that each replay borrows.
    pub state: Vec<Weak<Allocation>>,
}

impl Tape {
    pub fn is_state(&self, core: &Core) -> bool {
        self.state.iter().any(|state| std::ptr::eq(state.as_ptr(), Arc::as_ptr(&core.allocation)))
    }
}

pub struct Recorder {
    pub arena: Arc<Arena>,
    /// `None` once the recording has ended.
    tape: Mutex<Option<Tape>>,
}

impl Recorder {
    pub fn new() -> Self {
        Self { arena: Arc::default(), tape: Mutex::new(Some(Tape::default())) }
    }

    pub fn owns(&self, arena: &Arc<Arena>) -> bool {
        Arc::ptr_eq(&self.arena, arena)
    }

    /// Memory that earlier launches may have used.
    pub fn scratch(&self, engine: &Engine, bytes: usize) -> Result<Allocation> {
        let mut free = self.arena.free.lock();
        let fitting =
            (0..free.len()).filter(|&index| free[index].class.1 >= bytes).min_by_key(|&index| free[index].class.1);
        let block = fitting.map(|index| free.swap_remove(index));
        drop(free);
        block.map_or_else(|| self.fresh(engine, bytes), |block| Ok(self.lend(engine, block)))
    }

    /// Memory that no earlier launch uses.
    pub fn fresh(&self, engine: &Engine, bytes: usize) -> Result<Allocation> {
        let lease = Allocation::new(engine, Memory::Device, bytes, None)?;
        let block = lease.block.clone();
        self.arena.leases.lock().push(lease);
        Ok(self.lend(engine, block))
    }

    fn lend(&self, engine: &Engine, block: Block) -> Allocation {
        Allocation { block, home: Home::Recording(self.arena.clone()), engine: engine.clone() }
    }

    pub fn record<'a>(
        &self,
        launch: Launch,
        program: Arc<Tracked<Program>>,
        tensors: impl Iterator<Item = (&'a Core, Mode)>,
    ) -> Result<()> {
        let mut tape = self.tape.lock();
        let tape = tape.as_mut().ok_or_else(ended)?;
        for (core, mode) in tensors.filter(|(core, _)| !matches!(core.allocation.home, Home::Recording(_))) {
            if !tape.is_state(core) {
                require!(
                    mode == Mode::Read,
                    "a graph cannot write to a tensor that was made outside it, unless `Recording::state` declares it"
                );
                push_once(&mut tape.captured, &core.allocation);
            }
        }
        push_once(&mut tape.programs, &program);
        tape.launches.push(launch);
        Ok(())
    }

    pub fn declare_state(&self, core: &Core) -> Result<()> {
        let mut tape = self.tape.lock();
        let tape = tape.as_mut().ok_or_else(ended)?;
        if !tape.is_state(core) {
            tape.state.push(Arc::downgrade(&core.allocation));
        }
        Ok(())
    }

    pub fn is_state(&self, core: &Core) -> bool {
        self.tape.lock().as_ref().is_some_and(|tape| tape.is_state(core))
    }

    pub fn finish(&self) -> Result<Tape> {
        self.tape.lock().take().ok_or_else(ended)
    }
}

fn ended() -> Error {
    Error::InvalidInput("this stream's recording has ended".into())
}

fn push_once<T>(list: &mut Vec<Arc<T>>, item: &Arc<T>) {
    if !list.iter().any(|known| Arc::ptr_eq(known, item)) {
        list.push(item.clone());
    }
}
