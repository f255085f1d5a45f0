// Shuffles among 32 neighbouring threads: by the device's own subgroups where they are full and at least that wide,
// and else through shared memory.

var<workgroup> shuffled: array<u32, THREADS>;

#if SUBGROUPS
struct Subgroup {
    @builtin(subgroup_size) size: u32,
    @builtin(num_subgroups) count: u32,
    @builtin(subgroup_id) number: u32,
    @builtin(subgroup_invocation_id) member: u32,
}

var<private> is_native: bool;
var<private> first_member: u32;

// The thread's number in its block. No API ties a subgroup to its own numbering, so this one follows the subgroups.
fn join(at: Position, subgroup: Subgroup) -> u32 {
    is_native = subgroup.size >= 32u && subgroup.size * subgroup.count == THREADS;
    first_member = subgroup.member & ~31u;
    return select(at.thread, subgroup.number * subgroup.size + subgroup.member, is_native);
}
#else
struct Subgroup { @builtin(local_invocation_id) unused: vec3<u32> }

fn join(at: Position, subgroup: Subgroup) -> u32 { return at.thread; }
#endif

fn shuffle(value: u32, lane: u32, thread: u32) -> u32 {
#if SUBGROUPS
    if is_native { return subgroupShuffle(value, first_member + lane); }
#endif
    workgroupBarrier();
    shuffled[thread] = value;
    workgroupBarrier();
    return shuffled[(thread & ~31u) + lane];
}
