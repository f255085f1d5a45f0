//! Programmatic dependent launch: a kernel starts while the one before it is ending, and waits for that one itself.
//!
//! The two calls are bound here, apart from `sys`, because a driver may lack them. Such a kernel then
//! runs in plain order, where its wait does nothing.

use std::ffi::{c_uint, c_void};

use libloading::Library;

use super::sys::types::{CUfunction, CUgraph, CUgraphNode, CUresult, CUstream};

/// A kernel that has this instruction is launched early.
pub const WAIT: &str = "griddepcontrol.wait";

pub struct Overlap {
    pub launch: Option<Launch>,
    pub add_edges: Option<AddEdges>,
}

type Launch = unsafe extern "C" fn(*const Config, CUfunction, *mut *mut c_void, *mut *mut c_void) -> CUresult;
type AddEdges = unsafe extern "C" fn(CUgraph, *const CUgraphNode, *const CUgraphNode, *const Edge, usize) -> CUresult;

/// `CUlaunchConfig`.
#[repr(C)]
pub struct Config {
    grid: [c_uint; 3],
    block: [c_uint; 3],
    shared_bytes: c_uint,
    stream: CUstream,
    attributes: &'static Attribute,
    count: c_uint,
}

/// `CUlaunchAttribute`.
#[repr(C, align(8))]
struct Attribute {
    id: c_uint,
    padding: c_uint,
    value: [c_uint; 16],
}

/// `CUgraphEdgeData`.
#[repr(C)]
pub struct Edge {
    from_port: u8,
    to_port: u8,
    kind: u8,
    reserved: [u8; 5],
}

/// `CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION`, allowed.
static EARLY: Attribute = {
    let mut value = [0; 16];
    value[0] = 1;
    Attribute { id: 6, padding: 0, value }
};

/// `CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC`, from `CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC`.
pub static EARLY_EDGE: Edge = Edge { from_port: 1, to_port: 0, kind: 1, reserved: [0; 5] };

impl Overlap {
    /// # Safety
    /// `driver` is NVIDIA's, and is never unloaded while the result is in use.
    pub unsafe fn find(driver: &Library) -> Self {
        // SAFETY: the types are those of `cuda.h`.
        unsafe {
            Self {
                launch: driver.get(b"cuLaunchKernelEx\0").ok().map(|symbol| *symbol),
                add_edges: driver.get(b"cuGraphAddDependencies_v2\0").ok().map(|symbol| *symbol),
            }
        }
    }
}

impl Config {
    pub fn early(blocks: u32, threads: u32, shared_bytes: u32, stream: CUstream) -> Self {
        Self { grid: [blocks, 1, 1], block: [threads, 1, 1], shared_bytes, stream, attributes: &EARLY, count: 1 }
    }
}
