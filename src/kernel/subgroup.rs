//! Subgroup (warp) operations: shuffles and reductions among 32 neighbouring threads.

use std::panic::Location;

use super::context::Context;
use super::ir::{Kind, Op, Real, Site, trace};
use super::value::{Expr, Operand};
use crate::build::abi::DType;
use crate::error::Error;

/// The threads in a subgroup, on every device. It is a warp on CUDA. Where a device's own subgroups are narrower, or it
/// has none, shared memory stands in, so results are the same everywhere.
#[doc(alias = "warpSize")]
pub const SUBGROUP: u32 = 32;

/// Every thread of the block must reach each of these operations, and the block must be a whole number of subgroups.
impl Context {
    /// The thread's number in its subgroup.
    pub fn lane(self) -> Expr<u32> {
        self.thread() % SUBGROUP
    }

    /// The `value` of the subgroup's thread number `lane`, which is taken modulo [`SUBGROUP`].
    #[track_caller]
    #[doc(alias = "__shfl_sync", alias = "subgroupShuffle")]
    pub fn shuffle<T>(self, value: Expr<T>, lane: impl Operand<u32>) -> Expr<T> {
        if !self.threads().is_multiple_of(SUBGROUP) {
            trace::fail(Error::InvalidInput(format!("subgroups need a block of a multiple of {SUBGROUP} threads")));
        }
        let (site, lane): (_, Expr<u32>) = (Location::caller(), lane.into_expr(DType::U32) % SUBGROUP);
        value.each_part(|part| shuffle(site, part, lane.re))
    }

    /// The sum of the subgroup's values, in every one of its threads. They are added in a fixed tree.
    #[track_caller]
    #[doc(alias = "subgroupAdd")]
    pub fn subgroup_sum<T>(self, value: Expr<T>) -> Expr<T> {
        self.subgroup_reduce(value, |a, b| a + b)
    }

    /// As [`subgroup_sum`](Self::subgroup_sum), for any operation that is associative and commutative, such as `max`.
    #[track_caller]
    pub fn subgroup_reduce<T>(self, mut value: Expr<T>, combine: impl Fn(Expr<T>, Expr<T>) -> Expr<T>) -> Expr<T> {
        for distance in [16, 8, 4, 2, 1] {
            value = combine(value, self.shuffle(value, self.lane() ^ distance));
        }
        value
    }
}

fn shuffle(site: Site, value: Real, lane: Real) -> Real {
    let word = |word: Real| Real::record_at(site, Op::Shuffle, Kind::U32, &[word, lane]);
    if value.kind.size() == 4 {
        return word(value.bitcast(Kind::U32)).bitcast(value.kind);
    }
    let bits = value.bitcast(Kind::I64);
    let [low, high] = [bits, bits >> 32].map(|half| word(half.convert(Kind::U32)).convert(Kind::I64));
    (low | (high << 32)).bitcast(value.kind)
}
