//! A copy that takes a chosen time, to hold a stream busy.

use std::time::{Duration, Instant};

use warpline::{Arg, Engine, Grid, Kernel, Result, Stream, Tensor};

// Each thread runs a xorshift, which never reaches zero. The load's index depends on it, so the
// input is read only at the end.
const PTX: &str = ".version 7.0\n.target sm_50\n.address_size 64
.visible .entry slow_copy(.param .u64 x, .param .u64 y, .param .u32 n, .param .u32 rounds) {
  .reg .b32 i, s, t, left, count; .reg .b64 from, to; .reg .pred p;
  mov.u32 s, %ctaid.x; mov.u32 t, %tid.x; mad.lo.u32 i, s, 64, t; add.u32 s, i, 1;
  ld.param.u32 left, [rounds]; ld.param.u32 count, [n];
AGAIN:
  shl.b32 t, s, 13; xor.b32 s, s, t; shr.u32 t, s, 17; xor.b32 s, s, t; shl.b32 t, s, 5; xor.b32 s, s, t;
  sub.u32 left, left, 1; setp.ne.u32 p, left, 0; @p bra AGAIN;
  setp.eq.u32 p, s, 0; selp.u32 i, 0, i, p; setp.ge.u32 p, i, count; @p ret;
  ld.param.u64 from, [x]; ld.param.u64 to, [y]; mad.wide.u32 from, i, 4, from; mad.wide.u32 to, i, 4, to;
  ld.u32 t, [from]; st.u32 [to], t; ret;
}";
const WGSL: &str = "@compute @workgroup_size(THREADS) fn main(at: Position) {
    var s = thread_index(at) + 1u;
    for (var left = args.rounds; left > 0u; left--) { s ^= s << 13u; s ^= s >> 17u; s ^= s << 5u; }
    let i = select(thread_index(at), 0u, s == 0u);
    if i < args.n { y_store(i, x_load(i)); }
}";

pub struct Slow {
    kernel: Kernel,
    /// Rounds, or blocks where the device bounds a loop.
    effort_per_second: f64,
}

impl Slow {
    pub fn new(engine: &Engine) -> Result<Self> {
        let kernel = Kernel::builder("slow_copy", "x: &[u32], y: &mut [u32], n: u32, rounds: u32");
        let mut slow = Self { kernel: kernel.threads(64).ptx(PTX).wgsl(WGSL).build()?, effort_per_second: 1.0 };
        let stream = engine.stream()?;
        let x = stream.zeros([1])?;
        let time = |effort| {
            let start = Instant::now();
            slow.launch(&stream, &x, effort)?;
            stream.fence().wait().map(|()| start.elapsed().as_secs_f64())
        };
        time(1)?;
        let mut effort = 8;
        // The faster of two, so that a hiccup does not make later copies too short.
        slow.effort_per_second = loop {
            match time(effort)?.min(time(effort)?) {
                seconds if seconds > 0.01 => break effort as f64 / seconds,
                _ => effort *= 4,
            }
        };
        Ok(slow)
    }

    /// A copy of a small contiguous tensor, read from it after about `time`.
    pub fn copy(&self, stream: &Stream, x: &Tensor<u32>, time: Duration) -> Result<Tensor<u32>> {
        self.launch(stream, x, (self.effort_per_second * time.as_secs_f64()) as usize + 1)
    }

    fn launch(&self, stream: &Stream, x: &Tensor<u32>, effort: usize) -> Result<Tensor<u32>> {
        let (rounds, blocks) =
            stream.engine().info().capabilities.loop_budget.map_or((effort, 0), |most| (most, effort));
        let mut y = stream.empty(x.shape())?;
        let args = [Arg::read(x), Arg::write(&mut y), Arg::scalar(x.len() as u32), Arg::scalar(rounds as u32)];
        // SAFETY: the loop ends, and a thread touches its own element if it is below `n`.
        unsafe { stream.launch(&self.kernel, Grid::blocks(blocks.max(x.len().div_ceil(64))), &args) }?;
        Ok(y)
    }
}
