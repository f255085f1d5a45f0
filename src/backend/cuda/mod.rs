//! The CUDA back end, on the driver API alone.

mod context;
mod device;
mod driver;
mod graph;
mod jit;
mod memory;
mod overlap;
mod program;
mod queue;
pub mod sys;
mod tensor_map;

pub use device::{Device, candidates};
pub use graph::Replay;
pub use memory::Buffer;
pub use program::{Launch, Program};
pub use queue::{Event, Queue, Timestamp};
