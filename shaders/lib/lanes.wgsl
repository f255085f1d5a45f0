// An all-reduce over `lanes` neighbouring threads, in two levels of shared memory, for any subgroup size. The twin of
// cuda/include/lanes.cuh. The kernel defines the type `Partial`, and `combine(a, b, stage)`.

var<workgroup> from_lanes: array<Partial, THREADS>;
var<workgroup> from_teams: array<Partial, THREADS>;

fn across_lanes(value: Partial, thread: u32, lanes: u32, stage: u32) -> Partial {
    // There are about sqrt(lanes) teams. A team's members lie `teams` apart, clear of bank conflicts.
    let teams = 1u << (firstLeadingBit(lanes) / 2u);
    let first = thread & ~(lanes - 1u);
    from_lanes[thread] = value;
    workgroupBarrier();
    if thread - first < teams {
        var total = value;
        for (var i = teams; i < lanes; i += teams) { total = combine(total, from_lanes[thread + i], stage); }
        from_teams[thread] = total;
    }
    workgroupBarrier();
    var total = from_teams[first];
    for (var i = 1u; i < teams; i++) { total = combine(total, from_teams[first + i], stage); }
    return total;
}
