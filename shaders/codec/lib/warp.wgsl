// Shuffles, ballots and scans for a block of 32 threads. The twin of cuda/codec/include/warp.cuh. They use subgroup
// operations where the block is one subgroup, and otherwise shared memory. Nothing here loops, to spare a software
// adapter's loop budget.
//
// Shared memory limits how many blocks run at once: on an H100, another KiB costs a decoder a quarter of its speed or
// more.

const ALL = 0xffffffffu;

var<private> lane: u32;
var<workgroup> exchanged: array<u32, 32>;

#if SUBGROUPS
struct Warp {
    @builtin(subgroup_size) size: u32,
    @builtin(num_subgroups) count: u32,
    @builtin(subgroup_invocation_id) member: u32,
}

var<private> is_one_subgroup: bool;

fn join(at: Position, warp: Warp) {
    is_one_subgroup = warp.size == 32u && warp.count == 1u;
    lane = select(at.thread, warp.member, is_one_subgroup);
}
#else
struct Warp { @builtin(local_invocation_id) member: vec3<u32> }

fn join(at: Position, warp: Warp) { lane = at.thread; }
#endif

fn from_lane(value: u32, other: u32) -> u32 {
#if SUBGROUPS
    if is_one_subgroup { return subgroupShuffle(value, other); }
#endif
    workgroupBarrier();
    exchanged[lane] = value;
    workgroupBarrier();
    return exchanged[other];
}

// The inclusive prefix sum over the lanes, and their total.
fn sums(value: u32) -> vec2<u32> {
#if SUBGROUPS
    if is_one_subgroup {
        let running = subgroupInclusiveAdd(value);
        return vec2(running, subgroupBroadcast(running, 31u));
    }
#endif
    workgroupBarrier();
    exchanged[lane] = value;
    workgroupBarrier();
    let first = lane & 28u;
    let quad = vec4(exchanged[first], exchanged[first + 1u], exchanged[first + 2u], exchanged[first + 3u]);
    let own = sum_below(quad, lane % 4u + 1u);
    workgroupBarrier();
    if lane % 4u == 3u { exchanged[lane / 4u] = own; }
    workgroupBarrier();
    let low = vec4(exchanged[0], exchanged[1], exchanged[2], exchanged[3]);
    let high = vec4(exchanged[4], exchanged[5], exchanged[6], exchanged[7]);
    return vec2(own + sum_below(low, lane / 4u) + sum_below(high, max(lane / 4u, 4u) - 4u), sum_below(low + high, 4u));
}

fn sum_below(values: vec4<u32>, count: u32) -> u32 {
    let kept = select(vec4(0u), values, vec4(0u, 1u, 2u, 3u) < vec4(count));
    return kept.x + kept.y + kept.z + kept.w;
}

fn lanes_where(condition: bool) -> u32 {
#if SUBGROUPS
    if is_one_subgroup { return subgroupBallot(condition).x; }
#endif
    return sums(u32(condition) << lane).y;
}

fn earlier(lanes: u32) -> u32 { return lanes & ((1u << lane) - 1u); }

// A record for each lane, which others look up by a place. The ends do not decrease.
var<workgroup> ends: array<u32, 32>;
var<workgroup> records: array<vec4<u32>, 32>;

fn publish(end: u32, record: vec4<u32>) {
    workgroupBarrier();
    ends[lane] = end;
    records[lane] = record;
    workgroupBarrier();
}

// The first lane whose end is past `place`, else the last.
fn owner_of(place: u32) -> u32 {
    var owner = select(0u, 16u, ends[15] <= place);
    owner += select(0u, 8u, ends[owner + 7u] <= place);
    owner += select(0u, 4u, ends[owner + 3u] <= place);
    owner += select(0u, 2u, ends[owner + 1u] <= place);
    return owner + u32(ends[owner] <= place);
}
