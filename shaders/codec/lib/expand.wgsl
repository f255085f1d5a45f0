// Turns LZ77 sequences into bytes, for the LZ4 and GDeflate decoders. The twin of cuda/codec/include/expand.cuh. The
// kernel defines `publish_sequence`, `origin_of` and `literal`.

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
// What makes a byte: before `match_start` the literal at `source`, and from there on a match.
struct Origin { match_start: u32, source: u32, distance: u32 }
struct Chunk { index: u32, input: u32, input_len: u32, output: u32, room: u32 }

var<private> chunk: Chunk;
var<private> produced: u32;

// Whether the workgroup has a chunk.
fn open_chunk(at: Position, warp: Warp) -> bool {
    let index = block_index(at);
    if index >= args.count { return false; }
    join(at, warp);
    chunk = Chunk(index, chunks_load(4u * index), chunks_load(4u * index + 1u), chunks_load(4u * index + 2u),
        chunks_load(4u * index + 3u));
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
    publish_sequence(own, match_start);

    const LINK = 256u;
    let last = min(stop, end_byte);
    for (var step = max(produced, first_byte); step < last; step += 32u) {
        let place = step + lane;
        var byte = 0u;
        if place < last {
            let origin = origin_of(place);
            if place < origin.match_start {
                byte = literal(origin.source);
            } else {
                // A match that overlaps itself is read from before this step's part of it,
                // so links only join sequences.
                var distance = origin.distance;
                let within = place - max(origin.match_start, step);
                if distance <= within { distance *= within / distance + 1u; }
                if distance > lane { byte = byte_behind(distance - lane); } else { byte = LINK + lane - distance; }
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
