//! Encodes a run of commands as one submission.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

use wgpu::{BufferUsages as Usages, MapMode};

use super::gpu::Gpu;
use super::memory::GpuBuffer;
use super::{Buffer, Launch, Replay};

pub enum Command {
    Launch(Launch),
    Replay(Replay),
    Transfer(Transfer),
    Timestamp(Arc<OnceLock<u64>>),
    /// Set once all earlier commands have run. It ends a batch, so it never waits for later ones.
    Event(Arc<AtomicBool>),
}

pub struct Transfer {
    /// `Write` for an upload, `Read` for a download.
    mode: MapMode,
    staging: Arc<GpuBuffer>,
    device: Arc<GpuBuffer>,
    offset: u64,
    len: u64,
}

impl Transfer {
    pub fn new(mode: MapMode, staging: &Buffer, device: &Buffer, offset: usize, len: usize) -> Self {
        Self {
            mode,
            staging: staging.on_gpu().clone(),
            device: device.on_gpu().clone(),
            offset: offset as u64,
            len: len as u64,
        }
    }
}

/// A submitted batch.
pub struct Batch {
    /// wgpu callbacks yet to fire: one for the submission, and one for each mapping.
    outstanding: Arc<AtomicUsize>,
    events: Vec<Arc<AtomicBool>>,
    timestamps: Option<(wgpu::Buffer, Vec<Arc<OnceLock<u64>>>)>,
}

impl Batch {
    pub fn submit(gpu: &Arc<Gpu>, commands: Vec<Command>) -> Self {
        let count = commands.iter().filter(|command| matches!(command, Command::Timestamp(_))).count() as u32;
        let queries = (count > 0).then(|| {
            gpu.device.create_query_set(&wgpu::QuerySetDescriptor {
                label: None,
                ty: wgpu::QueryType::Timestamp,
                count,
            })
        });
        let new_encoder = || gpu.device.create_command_encoder(&Default::default());
        let (mut encoder, mut pass, mut encoded, mut replays) = (new_encoder(), None, Vec::new(), Vec::new());
        let (mut events, mut stamps, mut transfers) = (Vec::new(), Vec::new(), Vec::new());

        for command in commands {
            let begin = || encoder.begin_compute_pass(&Default::default()).forget_lifetime();
            match command {
                Command::Launch(launch) => launch.bind().encode(pass.get_or_insert_with(begin)),
                Command::Replay(replay) => {
                    pass = None;
                    encoded.extend([std::mem::replace(&mut encoder, new_encoder()).finish(), replay.take_commands()]);
                    replays.push(replay);
                }
                Command::Transfer(transfer) => {
                    pass = None;
                    let Transfer { mode, staging, device, offset, len } = &transfer;
                    staging.unmap();
                    match mode {
                        MapMode::Write => encoder.copy_buffer_to_buffer(&staging.raw, 0, &device.raw, *offset, *len),
                        MapMode::Read => encoder.copy_buffer_to_buffer(&device.raw, *offset, &staging.raw, 0, *len),
                    }
                    transfers.push(transfer);
                }
                Command::Timestamp(ticks) => {
                    pass = None;
                    let timestamp_writes = queries.as_ref().map(|query_set| wgpu::ComputePassTimestampWrites {
                        query_set,
                        beginning_of_pass_write_index: None,
                        end_of_pass_write_index: Some(stamps.len() as u32),
                    });
                    encoder.begin_compute_pass(&wgpu::ComputePassDescriptor { label: None, timestamp_writes });
                    stamps.push(ticks);
                }
                Command::Event(passed) => events.push(passed),
            }
        }
        drop(pass);
        let readback = queries.map(|queries| resolve(gpu, &mut encoder, &queries, count));
        gpu.queue.submit(encoded.into_iter().chain([encoder.finish()]));

        let outstanding = Arc::new(AtomicUsize::new(1 + transfers.len() + readback.iter().len()));
        let map = |buffer: &wgpu::Buffer, mode| {
            let (outstanding, gpu) = (outstanding.clone(), Arc::downgrade(gpu));
            buffer.map_async(mode, .., move |result| {
                if let (Err(error), Some(gpu)) = (result, gpu.upgrade()) {
                    gpu.lose(error.to_string());
                }
                outstanding.fetch_sub(1, Ordering::AcqRel);
            });
        };
        for Transfer { mode, staging, .. } in &transfers {
            staging.mapped.store(true, Ordering::Relaxed);
            map(&staging.raw, *mode);
        }
        readback.iter().for_each(|buffer| map(buffer, MapMode::Read));
        let submission = outstanding.clone();
        gpu.queue.on_submitted_work_done(move || _ = submission.fetch_sub(1, Ordering::AcqRel));
        replays.iter().for_each(Replay::encode_ahead);
        Self { outstanding, events, timestamps: readback.map(|buffer| (buffer, stamps)) }
    }

    pub fn has_run(&self) -> bool {
        self.outstanding.load(Ordering::Acquire) == 0
    }

    /// Publishes the timestamps, then the events, of a batch that has run.
    pub fn finish(self) {
        if let Some((buffer, stamps)) = &self.timestamps
            && let Ok(view) = buffer.get_mapped_range(..)
        {
            for (stamp, bytes) in stamps.iter().zip(view.as_chunks().0) {
                stamp.get_or_init(|| u64::from_ne_bytes(*bytes));
            }
        }
        self.events.iter().for_each(|passed| passed.store(true, Ordering::Release));
    }
}

/// Copies the queries' results to a buffer that the host can map.
fn resolve(gpu: &Gpu, encoder: &mut wgpu::CommandEncoder, queries: &wgpu::QuerySet, count: u32) -> wgpu::Buffer {
    let size = u64::from(count * wgpu::QUERY_SIZE);
    let buffer = |usage| {
        gpu.device.create_buffer(&wgpu::BufferDescriptor { label: None, size, usage, mapped_at_creation: false })
    };
    let (resolved, readback) =
        (buffer(Usages::QUERY_RESOLVE | Usages::COPY_SRC), buffer(Usages::MAP_READ | Usages::COPY_DST));
    encoder.resolve_query_set(queries, 0..count, &resolved, 0);
    encoder.copy_buffer_to_buffer(&resolved, 0, &readback, 0, size);
    readback
}
