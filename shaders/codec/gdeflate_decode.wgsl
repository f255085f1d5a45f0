// Decodes GDeflate tiles. A block takes a tile, with a thread for each of its 32 bit streams. Bound by integer
// instructions.
//
// The twin of cuda/codec/gdeflate_decode.cu, which has the details.

#include "lib/deflate.wgsl"
#include "lib/expand.wgsl"
#include "lib/words.wgsl"

fn literal(value: u32) -> u32 { return value; }

// An entry is a literal byte, or start << 16 | distance - 1 for a match. A match never starts at 0, so the two kinds
// cannot be confused, and a tile's size keeps both fields in 16 bits.
var<workgroup> sequences: array<u32, 32>;

fn publish_sequence(own: Sequence, match_start: u32) {
    workgroupBarrier();
    ends[lane] = match_start + own.len;
    sequences[lane] = select(own.source, (match_start << 16u) | (own.distance - 1u), own.len != 0u);
    workgroupBarrier();
}

fn origin_of(place: u32) -> Origin {
    let word = sequences[owner_of(place)];
    return Origin(select(word >> 16u, ALL, word < 256u), word, (word & 0xffffu) + 1u);
}

// This lane's stream: the next 32 bits, and those behind them.
var<private> front: u32;
var<private> back: u32;
var<private> held: u32;
var<private> missing: u32;
var<private> next_word: u32;

fn take(count: u32) -> u32 {
    let bits = front & ((1u << count) - 1u);
    front = (front >> count) | (back << 1u << (31u - count));
    back >>= count;
    held -= count;
    return bits;
}

fn refill() {
    let hungry = lanes_where(held < 32u);
    let index = next_word + countOneBits(earlier(hungry));
    if held < 32u {
        var word = 0u;
        if index < chunk.input_len / 4u { word = input_word(chunk.input + 4u * index); } else { missing += 32u; }
        front |= word << held;
        back = word >> 1u >> (31u - held);
        held += 32u;
    }
    next_word += countOneBits(hungry);
}

fn header(count: u32) -> u32 {
    let field = from_lane(take(select(0u, count, lane == 0u)), 0u);
    refill();
    return field;
}

// Code 0 is of literals and lengths. Code 1 is of distances, and while a header is read, of code lengths. Each has 16
// `levels`, one for each length of codeword: limit << 16 | place in `sorted`. `lengths` packs eight entries in a word,
// and `sorted` three.
var<workgroup> lengths: array<atomic<u32>, (SYMBOLS + 32u) / 8u>;
var<workgroup> sorted: array<atomic<u32>, SYMBOLS / 3u + 1u>;
var<workgroup> levels: array<u32, 32>;
var<workgroup> counts: array<atomic<u32>, 16>;

// This length, and those after it in its word.
fn lengths_from(i: u32) -> u32 { return atomicLoad(&lengths[i / 8u]) >> (i % 8u * 4u); }
fn set_length(i: u32, len: u32) { atomicOr(&lengths[i / 8u], len << (i % 8u * 4u)); }

fn place_symbol(place: u32, symbol: u32, len: u32) -> u32 {
    if len % 16u != lane { return place; }
    atomicOr(&sorted[place / 3u], symbol << (place % 3u * 10u));
    return place + 1u;
}

// Builds a canonical Huffman code from the entries of `lengths` from `first` on. It fails if they claim more codewords
// than there are.
fn build(code: u32, first: u32, symbols: u32) -> bool {
    atomicStore(&counts[lane % 16u], 0u);
    workgroupBarrier();
    for (var i = lane; i < symbols; i += 32u) {
        atomicAdd(&counts[lengths_from(first + i) % 16u], 1u);
        atomicStore(&sorted[(code * FIRST_DISTANCE + i) / 3u], 0u);
    }
    workgroupBarrier();
    let own = select(0u, atomicLoad(&counts[lane % 16u]), lane > 0u && lane < 16u);
    let end = code * FIRST_DISTANCE + sums(own).x;
    let space = sums(own << (15u - lane % 16u));
    if lane < 16u { levels[16u * code + lane] = (space.x << 16u) | end; }
    var place = end - own;
    for (var i = 0u; place < end; i += 4u) {
        let four = lengths_from(first + i);
        place = place_symbol(place_symbol(place, i, four), i + 1u, four >> 4u);
        place = place_symbol(place_symbol(place, i + 2u, four >> 8u), i + 3u, four >> 12u);
    }
    workgroupBarrier();
    return space.y <= 32768u;
}

// The symbol at the front, and its length: 16 if there is none.
fn find(code: u32) -> vec2<u32> {
    let key = (reverseBits(front) >> 1u) | 0xffffu;
    var level = 16u * code;
    level += select(0u, 8u, levels[level + 8u] <= key);
    level += select(0u, 4u, levels[level + 4u] <= key);
    level += select(0u, 2u, levels[level + 2u] <= key);
    level += u32(levels[level + 1u] <= key);
    let len = level % 16u + 1u;
    if len == 16u { return vec2(0u, len); }
    let place = (levels[level] & 0xffffu) + ((key - levels[level]) >> (31u - len));
    return vec2((atomicLoad(&sorted[place / 3u]) >> (place % 3u * 10u)) & 1023u, len);
}

fn copy_stored() -> u32 {
    let len = header(16u);
    if len > chunk.room - produced { return TOO_LONG; }
    for (var done = 0u; done < len; done += 32u) {
        append(take(select(0u, 8u, done + lane < len)), min(len - done, 32u));
        refill();
    }
    produced += len;
    return NONE;
}

fn read_lengths() -> u32 {
    let fields = header(14u);
    let first_part = FIRST_LENGTH + fields % 32u;
    let total = first_part + 1u + fields / 32u % 32u;
    if lane < 4u + (fields >> 10u) { set_length(SYMBOLS + length_symbol_at(lane), take(3u)); }
    refill();
    if !build(1u, SYMBOLS, 32u) { return BAD_CODE; }

    var previous = 0u;
    for (var done = 0u; done < total;) {
        let found = find(1u);
        let symbol = found.x;
        let extra = select(select(symbol - 14u, 7u, symbol == 18u), 0u, symbol < 16u);
        let repeats =
            select(select(3u, 11u, symbol == 18u), 1u, symbol < 16u) + ((front >> found.y) & ((1u << extra) - 1u));
        let sum = done + sums(repeats);
        let start = sum.x - repeats;
        if lanes_where(start < total && (found.y == 16u || (symbol == 16u && start == 0u))) != 0u { return BAD_CODE; }
        take(select(0u, found.y + extra, start < total));
        refill();

        let givers = lanes_where(symbol != 16u) & (ALL >> (31u - lane));
        let len =
            select(previous, from_lane(select(0u, symbol, symbol < 16u), firstLeadingBit(givers | 1u)), givers != 0u);
        for (var i = start; len != 0u && i < min(sum.x, total); i++) {
            set_length(select(i - first_part + FIRST_DISTANCE, i, i < first_part), len);
        }
        done = sum.y;
        previous = from_lane(len, 31u);
    }
    return NONE;
}

fn read_symbols() -> u32 {
    var waiting = Sequence();
    var has_ended = false;
    var fault = UNFINISHED;
    loop {
        let wants_distance = waiting.len != 0u;
        let found = find(u32(wants_distance));
        let symbol = found.x;
        let enders = lanes_where(!wants_distance && symbol == END_OF_BLOCK);
        let reads = wants_distance || !(has_ended || earlier(enders) != 0u);
        if lanes_where(reads && found.y == 16u) != 0u { return BAD_CODE; }

        // Every kind of symbol takes one path. A literal counts as code 0, which has no extra bits.
        let is_length = reads && symbol > END_OF_BLOCK;
        let group = select(LENGTHS, DISTANCES, wants_distance);
        let code = select(select(0u, symbol, wants_distance), symbol - FIRST_LENGTH, is_length && symbol < LONG_LENGTH);
        let extra = select(extra_bits(group, code), 16u, is_length && symbol >= LONG_LENGTH);
        let value = base(group, code) + (take(select(0u, found.y + extra, reads)) >> found.y);
        let own = Sequence(u32(reads && !wants_distance && symbol < END_OF_BLOCK), symbol,
            select(0u, 3u + value, is_length), 0u);
        waiting.distance = 1u + value;
        refill();
        let outcome = expand(waiting, 0u, ALL);
        if outcome != NONE || has_ended {
            fault = outcome;
            break;
        }
        waiting = own;
        has_ended = enders != 0u;
    }
    return fault;
}

fn read_block(kind: u32) -> u32 {
    if kind == STORED { return copy_stored(); }
    if kind > DYNAMIC { return BAD_BLOCK; }
    // The fixed code's lengths change only at multiples of eight symbols, so each word repeats one length.
    for (var i = lane; i < (SYMBOLS + 32u) / 8u; i += 32u) {
        atomicStore(&lengths[i], select(0u, fixed_length(8u * i) * 0x11111111u, kind == FIXED));
    }
    workgroupBarrier();
    if kind == DYNAMIC {
        let fault = read_lengths();
        if fault != NONE { return fault; }
    }
    let has_literals = build(0u, 0u, FIRST_DISTANCE);
    let has_distances = build(1u, FIRST_DISTANCE, 32u);
    if !(has_literals && has_distances) { return BAD_CODE; }
    return read_symbols();
}

fn decode() -> u32 {
    refill();
    for (var block = 0u; block < args.max_blocks; block++) {
        let fields = header(3u);
        let fault = read_block(fields >> 1u);
        if lanes_where(held < missing) != 0u { return TRUNCATED; }
        if fault != NONE || fields % 2u == 1u { return fault; }
    }
    return TOO_MANY_BLOCKS;
}

@compute @workgroup_size(THREADS)
fn main(at: Position, warp: Warp) {
    if !open_chunk(at, warp) { return; }
    start_output(chunk.output);
    report(decode(), 0u);
}
