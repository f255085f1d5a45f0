//! Who last wrote and read each resource, and the order that follows from it.

use std::mem::ManuallyDrop;
use std::sync::Arc;

use parking_lot::Mutex;
use smallvec::SmallVec;

use super::timeline::{Mark, Timeline};
use crate::backend::Queue;
use crate::error::{Error, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Read,
    Write,
}

pub type Marks = SmallVec<[Mark; 2]>;

/// A resource's last write, and each timeline's last read since.
#[derive(Default)]
pub struct Accesses(Mutex<(Option<Mark>, Marks)>);

impl Accesses {
    /// The unfinished work that an access from `timeline`, or from the host, must come after.
    #[inline]
    pub fn conflicts(&self, mode: Mode, timeline: Option<&Arc<Timeline>>) -> Marks {
        let (write, reads) = &*self.0.lock();
        let reads = if mode == Mode::Write { &reads[..] } else { &[] };
        let is_ordered = |mark: &Mark| timeline.is_some_and(|timeline| mark.is_on(timeline)) || mark.has_passed();
        if write.as_ref().is_none_or(is_ordered) && reads.iter().all(is_ordered) {
            return Marks::new();
        }
        write.iter().chain(reads).filter(|mark| !is_ordered(mark)).cloned().collect()
    }

    /// All the unfinished work that uses the resource.
    pub fn unfinished(&self) -> Marks {
        self.conflicts(Mode::Write, None)
    }

    /// Notes an access that has come after its conflicts.
    pub fn record(&self, mode: Mode, mark: &Mark) {
        let (write, reads) = &mut *self.0.lock();
        // Threads that share a timeline can arrive here out of order.
        let extend = |last: &mut Mark| last.number = last.number.max(mark.number);
        if mode == Mode::Write {
            reads.clear();
            match write {
                Some(last) if last.is_on(&mark.timeline) => extend(last),
                _ => *write = Some(mark.clone()),
            }
        } else if let Some(last) = reads.iter_mut().find(|last| last.is_on(&mark.timeline)) {
            extend(last);
        } else {
            reads.retain(|last| !last.has_passed());
            reads.push(mark.clone());
        }
    }
}

/// A buffer or program that is not released while work uses it: its drop waits for that work.
pub struct Tracked<T> {
    pub raw: ManuallyDrop<T>,
    pub accesses: Accesses,
}

impl<T> Tracked<T> {
    pub fn new(raw: T) -> Arc<Self> {
        Arc::new(Self { raw: ManuallyDrop::new(raw), accesses: Accesses::default() })
    }
}

impl<T> Drop for Tracked<T> {
    fn drop(&mut self) {
        // Nothing runs on a lost device. After any other failure the work may still be running, so this leaks.
        let has_ended = |mark: &Mark| matches!(mark.wait(None), Ok(()) | Err(Error::DeviceLost(_)));
        if self.accesses.unfinished().iter().all(has_ended) {
            // SAFETY: the value is not used again.
            unsafe { ManuallyDrop::drop(&mut self.raw) };
        }
    }
}

/// Submits `work` to `timeline`, after whatever its `uses` conflict with on other timelines.
pub fn enqueue(
    timeline: &Arc<Timeline>,
    uses: &[(&Accesses, Mode)],
    work: impl FnOnce(&Queue) -> Result<()>,
) -> Result<Mark> {
    for (accesses, mode) in uses {
        accesses.conflicts(*mode, Some(timeline)).iter().try_for_each(|mark| timeline.follow(mark))?;
    }
    let (mark, ()) = timeline.submit(work)?;
    uses.iter().for_each(|(accesses, mode)| accesses.record(*mode, &mark));
    Ok(mark)
}
