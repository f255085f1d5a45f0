//! A thread's position, its variables and its control flow.

use std::marker::PhantomData;
use std::ops::Range;
use std::panic::Location;

use super::array::Array;
use super::ir::{Kind, Op, Real, Site, trace};
use super::memory::Shared;
use super::value::{Expr, Mask, Operand};
use crate::build::abi::DType;
use crate::runtime::Element;

/// The first parameter of a kernel's closure. It gives a thread's position, and has the device's control flow.
///
/// Rust's own `if`, `for` and `let mut` run once, while the kernel is defined, and so unroll and specialise it. The
/// methods here run on the device.
///
/// ```
/// # use warpline::*;
/// # let stream = Engine::builder().build()?.stream()?;
/// use warpline::kernel::{Context, In, Out};
///
/// let sum = kernel::define("sum", |k: Context, x: In<u32>, total: Out<u32>| {
///     let own = k.var(0_u32);
///     k.for_range(k.thread()..x.len(), k.threads(), |i| own.set(own.get() + x.load(i)));
///     let of_subgroup = k.subgroup_sum(own.get());
///     k.when(k.lane().eq(0), || total.atomic_add(0_u32, of_subgroup));
/// })?;
///
/// let (x, mut total) = (stream.upload(&[3_u32; 1000], [1000])?, stream.zeros::<u32>([1])?);
/// sum.launch(&stream, Grid::blocks(1), (&x, &mut total))?;
/// assert_eq!(stream.download(&total).wait()?, [3000]);
/// # Ok::<(), warpline::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Context {
    threads: u32,
    blocks: Expr<u32>,
}

/// A thread's own variable, from [`Context::var`]. It carries a value out of a branch, or round a loop.
#[derive(Debug)]
pub struct Var<T>(Expr<T>);

impl Context {
    /// `blocks` is the grid's length.
    pub(crate) fn new(threads: usize, blocks: Expr<u32>) -> Self {
        Self { threads: threads as u32, blocks }
    }

    /// For a kernel that bounds its own grid, and so is not told its length.
    pub(crate) fn unchecked(threads: usize) -> Self {
        Self::new(threads, Expr::word(Real::word(u32::MAX)))
    }

    /// The thread's number in its block.
    #[doc(alias = "threadIdx", alias = "local_invocation_index")]
    pub fn thread(self) -> Expr<u32> {
        Expr::word(Real::record(Op::Thread, Kind::U32, &[]))
    }

    /// The threads in a block, which the definition fixes.
    #[doc(alias = "blockDim")]
    pub fn threads(self) -> u32 {
        self.threads
    }

    /// The block's number in the grid.
    #[doc(alias = "blockIdx", alias = "workgroup_id")]
    pub fn block(self) -> Expr<u32> {
        Expr::word(Real::record(Op::Block, Kind::U32, &[]))
    }

    /// The blocks in the grid.
    #[doc(alias = "gridDim")]
    pub fn blocks(self) -> Expr<u32> {
        self.blocks
    }

    /// The thread's number in the grid. A grid is made of whole blocks, so it may have more threads than were asked
    /// for.
    #[doc(alias = "global_invocation_id")]
    pub fn thread_index(self) -> Expr<u32> {
        self.block() * self.threads + self.thread()
    }

    /// A new variable.
    pub fn var<T>(self, initial: impl Into<Expr<T>>) -> Var<T> {
        Var(initial.into().each_part(Real::variable))
    }

    /// An array of `len` elements for each block, which holds arbitrary values until they are stored. An element of
    /// under four bytes takes four.
    #[track_caller]
    pub fn shared<T: Element>(self, len: usize) -> Shared<T> {
        Shared(Array::shared(T::DTYPE, len), PhantomData)
    }

    /// Waits for all the block's threads, after which each sees what the others stored before, in shared memory and in
    /// buffers. Every thread of the block must reach it.
    #[track_caller]
    #[doc(alias = "__syncthreads", alias = "workgroupBarrier")]
    pub fn barrier(self) {
        Real::record_at(Location::caller(), Op::Barrier, Kind::Bool, &[]);
    }

    /// Runs `body` in the threads where `condition` holds.
    #[track_caller]
    #[doc(alias = "if")]
    pub fn when(self, condition: Mask, body: impl FnOnce()) {
        scope(Location::caller(), Op::If, Some(condition), body);
        end();
    }

    /// Runs `yes` in the threads where `condition` holds, and `no` in the others.
    #[track_caller]
    pub fn when_else(self, condition: Mask, yes: impl FnOnce(), no: impl FnOnce()) {
        scope(Location::caller(), Op::If, Some(condition), yes);
        scope(Location::caller(), Op::Else, None, no);
        end();
    }

    /// Runs `body` for `range.start`, and then every `step` while below `range.end`. A step of 0 counts as 1.
    #[track_caller]
    #[doc(alias = "for")]
    pub fn for_range(self, range: Range<impl Operand<u32>>, step: impl Operand<u32>, body: impl FnOnce(Expr<u32>)) {
        let (start, end): (Expr<u32>, Expr<u32>) = (range.start.into_expr(DType::U32), range.end.into_expr(DType::U32));
        let step: Expr<u32> = step.into_expr(DType::U32).max(1);
        // Turns are counted, since the index itself could wrap and never reach the end.
        let turns = start.lt(end).select((end - start - 1) / step + 1, 0);
        let turn = self.var(0_u32);
        let one_turn = || {
            let now = turn.get();
            let index = Expr::word((start + now * step).re.at_most(end.re.bounds().1.saturating_sub(1)));
            assume(index.lt(end));
            body(index);
            turn.set(now + 1);
        };
        repeat(Location::caller(), || turn.get().lt(turns), one_turn);
    }

    /// Runs `body` while `condition` holds, and in a checked kernel, at most `u32::MAX` times.
    #[track_caller]
    #[doc(alias = "while", alias = "loop")]
    pub fn repeat_while(self, condition: impl FnOnce() -> Mask, body: impl FnOnce()) {
        let is_checked = trace::with(|trace| trace.settings.as_ref().is_some_and(|settings| settings.checked));
        if is_checked != Some(true) {
            return repeat(Location::caller(), condition, body);
        }
        // A shader compiler may assume that every loop ends, and drop the bounds checks after one that cannot.
        let turn = self.var(0_u32);
        let one_turn = || {
            turn.set(turn.get() + 1);
            body();
        };
        repeat(Location::caller(), || condition() & turn.get().lt(u32::MAX), one_turn);
    }
}

fn scope(site: Site, op: Op, condition: Option<Mask>, body: impl FnOnce()) {
    Real::record_at(site, op, Kind::Bool, condition.map(|condition| condition.0).as_slice());
    trace::with(|trace| trace.open_scope(site));
    condition.into_iter().for_each(assume);
    body();
    trace::with(|trace| trace.close_scope());
}

fn repeat(site: Site, condition: impl FnOnce() -> Mask, body: impl FnOnce()) {
    scope(site, Op::Loop, None, || {
        let condition = condition();
        Real::record(Op::While, Kind::Bool, &[condition.0]);
        assume(condition);
        body();
    });
    end();
}

fn end() {
    Real::record(Op::End, Kind::Bool, &[]);
}

/// Spares a bounds check that repeats the condition.
fn assume(condition: Mask) {
    trace::with(|trace| {
        let condition = condition.0.id_in(trace);
        trace.assume(condition);
    });
}

impl<T> Var<T> {
    /// Its value now.
    pub fn get(self) -> Expr<T> {
        self.0.each_part(Real::read)
    }

    /// Gives it a new value.
    #[track_caller]
    pub fn set(self, value: impl Operand<T>) {
        let value = value.into_expr(self.0.dtype);
        self.0.parts().zip(value.parts()).for_each(|(variable, value)| variable.assign(value));
    }
}

impl<T> Clone for Var<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Var<T> {}
