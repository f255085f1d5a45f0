//! The position of the best element along an axis of a contiguous tensor: `argmax` and `argmin`.
//!
//! Several threads stride over a line's elements, so a warp reads neighbours along whichever axis is contiguous. The
//! threads of a contiguous line combine their winners by shuffles, and further passes of the same kernel reduce those
//! that are left. Bound by memory.

use super::Order;
use crate::backend::{Capabilities, Grid};
use crate::error::Result;
use crate::kernel::{AnyIn, AnyOut, BuiltIn, Context, Expr, In, MAX_LEN, Mask, Out, SUBGROUP, Word};
use crate::runtime::layout::Dims;
use crate::runtime::{Stream, Tensor, Untyped};

/// The fewest loads for each thread of a line that several teams share, and the most for any thread.
const LOADS: [usize; 2] = [16, 4096];
/// A ragged line's two ends are read by elements, which only a line of this many packets repays.
const MIN_RAGGED_PACKETS: usize = 8;

#[derive(Clone, Copy, Hash)]
struct Pass {
    wants_largest: bool,
    /// After the first pass, each value comes with its position.
    has_positions: bool,
    /// The elements in a load, and the loads that a thread has in flight.
    width: usize,
    unroll: usize,
    /// Whether a line may start or end inside a packet.
    is_ragged: bool,
}

impl Pass {
    /// Also returns `[team, teams]`: the neighbouring threads that combine by shuffles, and the number of such teams
    /// for each line.
    fn plan(
        device: &Capabilities,
        order: Order,
        x: &Tensor,
        [len, inner]: [usize; 2],
        is_first: bool,
    ) -> (Self, [usize; 2]) {
        let packet = (16 / x.dtype().size()).min(8);
        let is_aligned = x.offset_from_alignment().is_multiple_of(packet);
        let has_packets = len.is_multiple_of(packet) || len >= MIN_RAGGED_PACKETS * packet;
        let width = if inner == 1 && is_first && is_aligned && has_packets { packet } else { 1 };
        let (loads, unroll) = (len / width, if inner == 1 { 4 } else { 8 });
        let team = if inner == 1 { loads.div_ceil(unroll).next_power_of_two().min(SUBGROUP as usize) } else { 1 };
        let to_fill = (2048 * device.multiprocessors).div_ceil(x.len() / len * team);
        let teams = to_fill.min(loads / (team * LOADS[0])).max(loads.div_ceil(team * LOADS[1]));
        let (wants_largest, is_ragged) = (order == Order::Largest, !len.is_multiple_of(width));
        (Self { wants_largest, has_positions: !is_first, width, unroll, is_ragged }, [team, teams])
    }
}

/// `None` unless `x` is contiguous and fits a launch. With no `axis`, it is flattened.
pub fn position_of_first(stream: &Stream, x: &Tensor, axis: Option<usize>, order: Order) -> Result<Option<Tensor>> {
    let fits = x.len() <= MAX_LEN / 2 && x.len() * x.dtype().size().max(4) <= stream.capabilities().max_binding_bytes;
    if x.is_empty() || !x.is_contiguous() || !fits {
        return Ok(None);
    }
    let [before, after] = axis.map_or([&[][..]; 2], |axis| [&x.shape()[..axis], &x.shape()[axis + 1..]]);
    let (kept, inner): (Dims, usize) = (before.iter().chain(after).copied().collect(), after.iter().product());
    let (lines, mut values, mut positions) = (kept.iter().product::<usize>(), x.clone(), None::<Tensor<u32>>);
    loop {
        let len = values.len() / lines;
        let (pass, [team, teams]) =
            Pass::plan(stream.capabilities(), order, &values, [len, inner], positions.is_none());
        let (mut best, mut at) = (stream.output(x.dtype(), &[lines * teams])?, stream.empty([lines * teams])?);
        let (known, lanes) = (&positions.map_or_else(|| stream.empty([0]), Ok)?, teams * team);
        let arguments = (&values, known, &mut best, &mut at, len as u32, inner as u32, lanes as u32, team.ilog2());
        BEST.launch(stream, pass, Grid::threads(lines * lanes), arguments)?;
        if teams == 1 {
            return at.into_untyped().reshape(kept).map(Some);
        }
        (values, positions) = (best, Some(at));
    }
}

type Candidate = (Expr<Untyped>, Expr<u32>);

/// The first NaN wins, and else the first best. Positions are compared only if `new` may come before `old`.
fn better(pass: Pass, old: Candidate, new: Candidate, may_be_earlier: bool) -> Candidate {
    let beats = |a: Expr<Untyped>, b: Expr<Untyped>| -> Mask {
        !(if pass.wants_largest { a.le(b) } else { a.ge(b) } | b.is_nan())
    };
    let wins = if may_be_earlier {
        beats(new.0, old.0) | (!beats(old.0, new.0) & new.1.lt(old.1))
    } else {
        beats(new.0, old.0)
    };
    (wins.select(new.0, old.0), wins.select(new.1, old.1))
}

type Best = (AnyIn, In<u32>, AnyOut, Out<u32>, Word, Word, Word, Word);

/// From `[outer, len, inner]` elements to `[outer, lanes / 2^team_bits, inner]` winners.
const BEST: BuiltIn<Pass, Best> = BuiltIn {
    name: "best",
    threads: 256,
    body: |k: Context, pass, (values, positions, best, best_at, len, inner, lanes, team_bits)| {
        let (own, width) = (k.thread_index(), pass.width);
        let (lane, start) = (own / inner % lanes, own / inner / lanes * len * inner + own % inner);
        // The elements that come before the line's first whole packet.
        let head = if pass.is_ragged { (start + (width - 1)) / width * width - start } else { 0.into() };
        let (top, loads) = ((start + head) / width, (len - head) / width);
        // A load past the end repeats the last, which changes no winner.
        let load = |step: Expr<u32>| {
            let step = step.min(loads - 1);
            let at = if pass.has_positions { positions.load(top + step * inner) } else { head + step * width };
            values.packets(width).load_packet(top + step * inner).into_iter().zip((0..width).map(move |i| at + i))
        };
        let (first, first_at) = load(lane).next().expect("a load has an element");
        let (leader, leader_at) = (k.var(first), k.var(first_at));
        let challenge = |others: Vec<Candidate>, may_be_earlier| {
            let so_far = (leader.get(), leader_at.get());
            let (value, at) = others.into_iter().fold(so_far, |old, new| better(pass, old, new, may_be_earlier));
            leader.set(value);
            leader_at.set(at);
        };
        k.for_range(lane..loads, lanes * pass.unroll, |step| {
            challenge((0..pass.unroll).flat_map(|item| load(step + lanes * item)).collect(), pass.has_positions);
        });
        if pass.is_ragged {
            k.for_range(lane..Expr::constant(width as u32 - 1), lanes, |depth| {
                challenge([depth, len - 1 - depth].map(|at| (values.load(start + at), at)).into(), true);
            });
        }
        k.for_range(0.into()..team_bits, 1, |bit| {
            let partner = k.lane() ^ (1 << bit);
            challenge(vec![(k.shuffle(leader.get(), partner), k.shuffle(leader_at.get(), partner))], true);
        });
        k.when((own >> team_bits << team_bits).eq(own), || {
            best.store(own >> team_bits, leader.get());
            best_at.store(own >> team_bits, leader_at.get());
        });
    },
};
