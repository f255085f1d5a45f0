//! Streams and events.

use std::ptr;
use std::sync::Arc;
use std::time::Duration;

use super::context::{Context, Handle, call};
use super::sys::types::{CUevent, CUevent_flags, CUresult, CUstream, CUstream_flags};
use super::{Buffer, Launch, Replay, overlap};
use crate::backend::nvtx;
use crate::error::Result;

pub struct Queue {
    context: Arc<Context>,
    stream: Handle<CUstream>,
    owned: bool,
}

pub struct Event {
    context: Arc<Context>,
    event: Handle<CUevent>,
}

pub struct Timestamp {
    context: Arc<Context>,
    event: Handle<CUevent>,
}

/// Each `unsafe` method has the condition of [`crate::backend::Queue`].
#[allow(clippy::missing_safety_doc)]
impl Queue {
    pub(super) fn create(context: &Arc<Context>) -> Result<Self> {
        let mut stream = ptr::null_mut();
        // It is non-blocking, so that other libraries' work on the default stream does not hold up ours.
        // SAFETY: writes one handle.
        unsafe { call!(context, cuStreamCreate(&mut stream, CUstream_flags::CU_STREAM_NON_BLOCKING.0)) }?;
        Ok(Self { context: context.clone(), stream: Handle(stream), owned: true })
    }

    pub(super) fn borrowed(context: &Arc<Context>, stream: CUstream) -> Self {
        Self { context: context.clone(), stream: Handle(stream), owned: false }
    }

    pub fn raw(&self) -> CUstream {
        self.stream.0
    }

    pub unsafe fn launch(&self, mut launch: Launch) -> Result<()> {
        let mut parameters = launch.parameters();
        let (function, blocks, threads, shared) =
            (launch.function(), launch.blocks, launch.threads(), launch.shared_bytes);
        if let Some(launch_early) = launch.overlap().and_then(|calls| calls.launch) {
            let config = overlap::Config::early(blocks, threads, shared, self.raw());
            // SAFETY: as below, and the kernel waits for earlier ones itself.
            let code = self.context.enter_to_launch(|_| unsafe {
                launch_early(&config, function, parameters.as_mut_ptr(), ptr::null_mut())
            });
            return self.context.check("cuLaunchKernelEx", code);
        }
        // SAFETY: the parameters were checked against the PTX, and the driver copies them.
        let code = self.context.enter_to_launch(|api| unsafe {
            let (stream, parameters) = (self.raw(), parameters.as_mut_ptr());
            api.cuLaunchKernel(function, blocks, 1, 1, threads, 1, 1, shared, stream, parameters, ptr::null_mut())
        });
        self.context.check("cuLaunchKernel", code)
    }

    pub unsafe fn replay(&self, replay: &Replay) -> Result<()> {
        // SAFETY: the caller's condition.
        unsafe { call!(self.context, cuGraphLaunch(replay.raw(), self.raw())) }
    }

    pub unsafe fn upload(&self, host: &Buffer, device: &Buffer, offset: usize, len: usize) -> Result<()> {
        let (from, to) = (host.host_address().as_ptr().cast(), device.address + offset as u64);
        // SAFETY: the caller's condition.
        unsafe { call!(self.context, cuMemcpyHtoDAsync_v2(to, from, len, self.raw())) }
    }

    pub unsafe fn download(&self, host: &Buffer, device: &Buffer, offset: usize, len: usize) -> Result<()> {
        let (from, to) = (device.address + offset as u64, host.host_address().as_ptr().cast());
        // SAFETY: the caller's condition.
        unsafe { call!(self.context, cuMemcpyDtoHAsync_v2(to, from, len, self.raw())) }
    }

    pub fn event(&self) -> Result<Event> {
        let spare = self.context.spare_events.lock().pop();
        let event = spare.map_or_else(|| self.create_event(CUevent_flags::CU_EVENT_DISABLE_TIMING), Ok)?;
        let recorded = Event { context: self.context.clone(), event };
        self.record(event).map(|()| recorded)
    }

    pub fn timestamp(&self) -> Result<Timestamp> {
        let event = self.create_event(CUevent_flags::CU_EVENT_DEFAULT)?;
        let recorded = Timestamp { context: self.context.clone(), event };
        self.record(event).map(|()| recorded)
    }

    fn create_event(&self, flags: CUevent_flags) -> Result<Handle<CUevent>> {
        let mut event = ptr::null_mut();
        // SAFETY: writes one handle.
        unsafe { call!(self.context, cuEventCreate(&mut event, flags.0)) }?;
        Ok(Handle(event))
    }

    fn record(&self, event: Handle<CUevent>) -> Result<()> {
        // SAFETY: both handles are live.
        unsafe { call!(self.context, cuEventRecord(event.0, self.raw())) }
    }

    pub fn wait_for(&self, event: &Event) -> Result<()> {
        // SAFETY: both handles are live. The wait is for this recording, even if the event is reused.
        unsafe { call!(self.context, cuStreamWaitEvent(self.raw(), event.event.0, 0)) }
    }

    pub fn set_name(&self, name: &str) {
        // SAFETY: the stream is live.
        unsafe { nvtx::name_stream(self.raw().cast(), name) };
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        if self.owned {
            // SAFETY: the stream is ours; the driver lets its remaining work finish.
            let _ = unsafe { call!(self.context, cuStreamDestroy_v2(self.raw())) };
        }
    }
}

impl Event {
    pub fn has_passed(&self) -> Result<bool> {
        // SAFETY: the event is live.
        match self.context.enter(|api| unsafe { api.cuEventQuery(self.event.0) }) {
            CUresult::CUDA_ERROR_NOT_READY => Ok(false),
            code => self.context.check("cuEventQuery", code).map(|()| true),
        }
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        self.context.spare_events.lock().push(self.event);
    }
}

impl Timestamp {
    pub fn since(&self, earlier: &Self) -> Result<Duration> {
        let mut milliseconds = 0.0;
        // SAFETY: both events are live.
        unsafe { call!(self.context, cuEventElapsedTime(&mut milliseconds, earlier.event.0, self.event.0)) }?;
        Ok(Duration::try_from_secs_f64(f64::from(milliseconds) / 1e3).unwrap_or_default())
    }
}

impl Drop for Timestamp {
    fn drop(&mut self) {
        // SAFETY: the event is ours; the driver defers this if it has not passed.
        let _ = unsafe { call!(self.context, cuEventDestroy_v2(self.event.0)) };
    }
}
