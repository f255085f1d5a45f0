//! The wgpu back end.
//!
//! wgpu has one queue, and submitting to it can block behind running work. So callers only send
//! commands to a worker thread, which encodes, submits and polls.

mod adapters;
mod batch;
mod device;
mod gpu;
mod memory;
mod program;
mod queue;
mod visibility;
mod vulkan;
mod worker;

pub use adapters::candidates;
pub use device::Device;
pub use memory::Buffer;
pub use program::{Launch, Program, Replay};
pub use queue::{Event, Queue, Timestamp};
