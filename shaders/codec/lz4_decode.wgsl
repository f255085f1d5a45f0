// Decodes LZ4 blocks. A block of 32 threads takes one, and parses it speculatively at 32 bytes at once. Bound by
// integer instructions.
//
// The twin of cuda/codec/lz4_decode.cu, which has the details. To stay within a software adapter's loop budget, a
// launch may make only the bytes from `first_byte` to `end_byte`. It then leaves in `results` the round from which the
// next launch resumes.

#include "lib/expand.wgsl"

var<private> round: u32;
var<private> cursor: u32;
var<private> is_put_off: bool;

fn literal(at: u32) -> u32 { return input_load(chunk.input + at); }

fn publish_sequence(own: Sequence, match_start: u32) {
    publish(match_start + own.len, vec4(match_start, own.source - (match_start - own.literals), own.distance, 0u));
}

fn origin_of(place: u32) -> Origin {
    let record = records[owner_of(place)];
    return Origin(record.x, place + record.y, record.z);
}

fn next_byte() -> u32 {
    cursor += 1u;
    if cursor > chunk.input_len { return 0u; }
    return literal(cursor - 1u);
}

fn read_length(short: u32) -> u32 {
    if short < 15u { return short; }
    var more = next_byte();
    var len = short + more;
    while more == 255u && lane == 0u && len <= chunk.room {
        more = next_byte();
        len += more;
    }
    is_put_off |= more == 255u && lane != 0u;
    return len;
}

// One round of pointer jumping. `link` is the mask of the lanes on the chain from this one so far, and the furthest of
// them.
fn doubled(link: vec2<u32>) -> vec2<u32> {
    let further = from_lane(link.x, link.y);
    return vec2(link.x | further, firstLeadingBit(further));
}

fn decode() -> u32 {
    var fault = UNFINISHED;
    loop {
        cursor = round + lane;
        is_put_off = false;
        let token = next_byte();
        var own = Sequence(read_length(token >> 4u), 0u, 0u, 0u);
        own.source = cursor;
        cursor += own.literals;
        let is_last = cursor == chunk.input_len && !is_put_off;
        if !is_last {
            own.distance = next_byte();
            own.distance |= next_byte() << 8u;
            own.len = 4u + read_length(token & 15u);
        }
        let next = select(cursor, round + lane, is_put_off);

        let jump = select(lane, next - round, next - round < 32u && !is_last && next <= chunk.input_len);
        let chain = from_lane(doubled(doubled(doubled(doubled(vec2((1u << lane) | (1u << jump), jump))))).x, 0u);
        let ending = from_lane(2u * next + u32(is_last), firstLeadingBit(chain));
        if ending / 2u > chunk.input_len { return TRUNCATED; }

        if ((chain >> lane) & 1u) == 0u || is_put_off { own = Sequence(); }
        let outcome = expand(own, args.first_byte, args.end_byte);
        if outcome != NONE || ending % 2u == 1u {
            fault = outcome;
            break;
        }
        round = ending / 2u;
    }
    return fault;
}

@compute @workgroup_size(THREADS)
fn main(at: Position, warp: Warp) {
    if !open_chunk(at, warp) { return; }
    if args.first_byte > 0u {
        let fault = results_load(4u * chunk.index);
        produced = results_load(4u * chunk.index + 1u);
        round = results_load(4u * chunk.index + 2u);
        storageBarrier();
        if fault != UNFINISHED { return; }
    }
    start_output(chunk.output + args.first_byte);
    let fault = decode();
    report(fault, round);
}
