//! Where the audit joins an engine's launches and allocations.

use super::guards::GUARD_BYTES;
use super::{Auditor, Guards};
use crate::error::Result;
use crate::runtime::arg::Arg;
use crate::runtime::engine::Engine;
use crate::runtime::kernel::Kernel;
use crate::runtime::stream::Stream;

impl Auditor {
    /// Runs `launch`, which launches `kernel` with `args`.
    pub fn watch(
        &self,
        stream: &Stream,
        kernel: &Kernel,
        args: &[Arg<'_>],
        launch: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        match &self.guards {
            Some(guards) if stream.recorder().is_none() => guards.around(stream, kernel, args, launch),
            _ => launch(),
        }?;
        self.coverage.note(kernel, stream.capabilities());
        Ok(())
    }
}

impl Engine {
    /// The bytes to allocate past the end of each tensor.
    pub(in crate::runtime) fn guard_bytes(&self) -> usize {
        self.guards().map_or(0, |_| GUARD_BYTES)
    }

    fn guards(&self) -> Option<&Guards> {
        self.0.auditor.as_ref()?.guards.as_ref()
    }

    /// A kernel that has written outside a view since the last call. Waits for the device.
    #[doc(hidden)]
    pub fn overrunning_kernel(&self) -> Result<Option<String>> {
        self.guards().map_or(Ok(None), |guards| guards.take_culprit(&self.stream()?))
    }
}
