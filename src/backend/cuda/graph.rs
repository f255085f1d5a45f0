//! A list of launches as a CUDA graph.

use std::ptr;
use std::sync::Arc;

use super::Launch;
use super::context::{Context, Handle, call};
use super::overlap::EARLY_EDGE;
use super::sys::types::{CUDA_KERNEL_NODE_PARAMS, CUgraph, CUgraphExec};
use crate::error::Result;

pub struct Replay {
    context: Arc<Context>,
    executable: Handle<CUgraphExec>,
}

impl Replay {
    pub(super) fn build(context: &Arc<Context>, launches: impl Iterator<Item = Launch>) -> Result<Self> {
        let (mut graph, mut executable) = (ptr::null_mut(), ptr::null_mut());
        // SAFETY: the graph is live from the first call to the last, and the executable is a copy.
        unsafe {
            call!(context, cuGraphCreate(&mut graph, 0))?;
            let built = chain(context, graph, launches)
                .and_then(|()| call!(context, cuGraphInstantiateWithFlags(&mut executable, graph, 0)));
            let _ = call!(context, cuGraphDestroy(graph));
            built?;
        }
        Ok(Self { context: context.clone(), executable: Handle(executable) })
    }

    pub(super) fn raw(&self) -> CUgraphExec {
        self.executable.0
    }
}

/// Adds each launch after the one before it.
///
/// # Safety
/// `graph` is live.
unsafe fn chain(context: &Context, graph: CUgraph, launches: impl Iterator<Item = Launch>) -> Result<()> {
    let mut previous = None;
    for mut launch in launches {
        let mut parameters = launch.parameters();
        let node_parameters = CUDA_KERNEL_NODE_PARAMS {
            func: launch.function(),
            gridDimX: launch.blocks,
            gridDimY: 1,
            gridDimZ: 1,
            blockDimX: launch.threads(),
            blockDimY: 1,
            blockDimZ: 1,
            sharedMemBytes: launch.shared_bytes,
            kernelParams: parameters.as_mut_ptr(),
            ..Default::default()
        };
        let mut node = ptr::null_mut();
        let early = launch.overlap().and_then(|calls| calls.add_edges).zip(previous);
        let (after, count) =
            previous.as_ref().filter(|_| early.is_none()).map_or((ptr::null(), 0), |node| (ptr::from_ref(node), 1));
        // SAFETY: the caller's condition; the driver copies the parameters.
        unsafe { call!(context, cuGraphAddKernelNode_v2(&mut node, graph, after, count, &node_parameters)) }?;
        if let Some((add_edges, previous)) = early {
            // SAFETY: both nodes are this graph's kernels, and the second waits for the first itself.
            let code = context.enter(|_| unsafe { add_edges(graph, &previous, &node, &EARLY_EDGE, 1) });
            context.check("cuGraphAddDependencies_v2", code)?;
        }
        previous = Some(node);
    }
    Ok(())
}

impl Drop for Replay {
    fn drop(&mut self) {
        // SAFETY: the executable is ours; the driver defers this until its launches have run.
        let _ = unsafe { call!(self.context, cuGraphExecDestroy(self.raw())) };
    }
}
