// The twin of cuda/codec/include/expand.cuh. The kernel defines `literal`.

#include "append.wgsl"

const NONE = 0u;
const TRUNCATED = 1u;
const TOO_LONG = 2u;
const BAD_DISTANCE = 3u;
const BAD_CODE = 4u;
const BAD_BLOCK = 5u;
const TOO_MANY_BLOCKS = 6u;
const UNFINISHED = 7u;

struct Sequence { literals: u32, source: u32, len: u32, distance: u32 }
struct Chunk { index: u32, input: u32, input_len: u32, output: u32, room: u32 }

var<private> chunk: Chunk;
var<private> produced: u32;
// The distance of each match; or for a run of literals, BIAS plus the way to their source.
var<workgroup> runs: array<u32, 64>;
const BIAS = 1u << 30u;

// Whether the workgroup has a chunk.
fn open_chunk(at: Position, warp: Warp) -> bool {
    let index = block_index(at);
    if index >= args.count { return false; }
    join(at, warp);
    chunk = Chunk(index, chunks_load(4u * index), chunks_load(4u * index + 1u), chunks_load(4u * index + 2u), chunks_load(4u * index + 3u));
    return true;
}

fn report(fault: u32, resume_at: u32) {
    flush(appended);
    if lane < 4u { results_store(4u * chunk.index + lane, vec4(fault, produced, resume_at, 0u)[lane]); }
}

// Makes only the bytes from `first_byte` to `end_byte`, and leaves `produced` as it was if there are more.
fn expand(own: Sequence, first_byte: u32, end_byte: u32) -> u32 {
    let sum = produced + sums(own.literals + own.len);
    let stop = sum.y;
    let match_start = sum.x - own.len;
    if stop > chunk.room { return TOO_LONG; }
    if lanes_where(own.len != 0u && own.distance - 1u >= match_start) != 0u { return BAD_DISTANCE; }
    let start = match_start - own.literals;
    let literal_runs = lanes_where(own.literals != 0u);
    let match_runs = lanes_where(own.len != 0u);
    let before = countOneBits(earlier(literal_runs)) + countOneBits(earlier(match_runs));
    if own.literals != 0u { runs[before] = own.source - start + BIAS; }
    if own.len != 0u { runs[before + u32(own.literals != 0u)] = own.distance; }
    workgroupBarrier();

    let starts = select(vec2(ALL), vec2(start, match_start), vec2(own.literals, own.len) != vec2(0u));
    var passed = 0u;
    if first_byte > produced { passed = sums(u32(starts.x < first_byte) + u32(starts.y < first_byte)).y; }
    const LINK = 256u;
    let last = min(stop, end_byte);
    for (var step = max(produced, first_byte); step < last; step += 32u) {
        let bits = select(vec2(0u), vec2(1u) << ((starts - step) % 32u), starts - step < vec2(32u));
        let marks = union_of(bits.x | bits.y);
        let own_marks = marks & (ALL >> (31u - lane));
        var run = runs[passed + countOneBits(own_marks) - 1u];
        passed += countOneBits(marks);
        var byte = 0u;
        if step + lane < last {
            if run >= BIAS / 2u {
                byte = literal(step + lane + run - BIAS);
            } else {
                // A match that overlaps itself is read from before this step's part of it, so links only join sequences.
                let within = lane - firstLeadingBit(own_marks | 1u);
                if run <= within { run *= within / run + 1u; }
                if run > lane { byte = byte_behind(run - lane); } else { byte = LINK + lane - run; }
            }
        }
        exchanged[lane] = byte;
        workgroupBarrier();
        while byte >= LINK { byte = exchanged[byte % 32u]; }
        append(byte, min(last - step, 32u));
    }
    if stop > end_byte { return UNFINISHED; }
    produced = stop;
    return NONE;
}
