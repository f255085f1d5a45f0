// Writes a tile's matches as GDeflate. A block takes a tile, with a thread for each of its 32 bit streams. Bound by
// latency.
//
// The twin of cuda/codec/gdeflate_encode.cu, which has the details. It gives the same result.

#include "lib/huffman.wgsl"
#include "lib/matches.wgsl"

const SENT = LONG_LENGTH + 1u + 32u;

// This lane's stream. Its words count from the start of `output`.
var<private> next_word: u32;
var<private> filling: u32;
var<private> reserved: u32;
var<private> held: u32;
var<private> unsent: u32;

fn put(bits: u32, count: u32) {
    let reserves = count != 0u && (held == 0u || held + count > 32u);
    unsent |= bits << held;
    if held + count >= 32u {
        output_store(filling, unsent);
        filling = reserved;
        unsent = bits >> (32u - held);
    }
    held = (held + count) % 32u;
    let reserving = lanes_where(reserves);
    if reserves { reserved = next_word + countOneBits(earlier(reserving)); }
    next_word += countOneBits(reserving);
}

fn put_if(condition: bool, bits: u32, count: u32) { put(select(0u, bits, condition), select(0u, count, condition)); }

struct Item { symbol: u32, extra: u32, extra_bits: u32 }

fn scaled(group: u32, first_symbol: u32, value: u32) -> Item {
    let code = code_of(group, value);
    return Item(first_symbol + code, value - base(group, code), extra_bits(group, code));
}

fn write_item(item: Item, exists: bool) {
    put_if(exists, codewords[item.symbol] | (item.extra << lengths[item.symbol]),
        lengths[item.symbol] + item.extra_bits);
}

// Writes the items, or else counts them. Gives this lane's extra bits.
fn play_rounds(writes: bool) -> u32 {
    let tokens = token_count();
    var distance = 0u;
    var extra = 0u;
    var next_match = 0u;
    var free = ALL;
    for (var next_token = 0u; next_token <= tokens || free != ALL;) {
        let token = next_token + countOneBits(earlier(free));
        let listed = get_match(next_match + lane);
        publish(listed.token + 1u, vec4(listed.start, listed.len, listed.distance, listed.token));
        let next = records[owner_of(token)];

        var item = Item(SYMBOLS, 0u, 0u);
        if distance != 0u {
            item = scaled(DISTANCES, FIRST_DISTANCE, distance - 1u);
            distance = 0u;
        } else if token < tokens && token == next.w {
            item = Item(LONG_LENGTH, next.y - 3u, 16u);
            if item.extra < 256u { item = scaled(LENGTHS, FIRST_LENGTH, item.extra); }
            distance = next.z;
        } else if token < tokens {
            item.symbol = input_load(tile.bytes + next.x - (next.w - token));
        } else if token == tokens {
            item.symbol = END_OF_BLOCK;
        }
        if writes {
            write_item(item, item.symbol < SYMBOLS);
        } else if item.symbol < SYMBOLS {
            atomicAdd(&weights[item.symbol], 1u);
        }
        extra += item.extra_bits;
        next_token += countOneBits(free);
        free = lanes_where(distance == 0u);
        next_match += countOneBits(~free);
    }
    return extra;
}

fn sent_length(i: u32) -> u32 { return lengths[select(i + FIRST_DISTANCE - LONG_LENGTH - 1u, i, i <= LONG_LENGTH)]; }

fn plan() -> u32 {
    for (var i = lane; i < SYMBOLS + 32u; i += 32u) {
        atomicStore(&weights[i], u32(i == 0u || (i >= FIRST_DISTANCE && lane < 2u)));
    }
    var bits = vec2(play_rounds(false));
    choose_lengths(0u, FIRST_DISTANCE, 15u);
    choose_lengths(FIRST_DISTANCE, 32u, 15u);
    for (var i = lane; i < SENT; i += 32u) { atomicAdd(&weights[SYMBOLS + sent_length(i)], 1u); }
    choose_lengths(SYMBOLS, 32u, 7u);

    for (var i = lane; i < SYMBOLS + 32u; i += 32u) {
        bits += weight_of(i) * vec2(lengths[i], select(0u, fixed_length(i), i < SYMBOLS));
    }
    let with_own = sums(bits.x).y + 14u + 3u * LENGTH_SYMBOLS;
    let with_fixed = sums(bits.y).y;
    return select(select(FIXED, DYNAMIC, with_own < with_fixed), STORED,
        min(with_own, with_fixed) >= 8u * tile.len + 16u);
}

fn write_stored() {
    for (var start = 0u; start < tile.len; start += TILE_BYTES / 2u) {
        let end = min(start + TILE_BYTES / 2u, tile.len);
        put_if(lane == 0u, u32(end == tile.len) | (STORED << 1u) | ((end - start) << 3u), 19u);
        for (var first = start; first < end; first += 32u) {
            put_if(first + lane < end, input_load(tile.bytes + min(first + lane, end - 1u)), 8u);
        }
    }
}

fn write_coded(kind: u32) {
    put_if(lane == 0u, 1u | (kind << 1u), 3u);
    if kind == DYNAMIC {
        put_if(lane == 0u, (LONG_LENGTH + 1u - FIRST_LENGTH) | (31u << 5u) | ((LENGTH_SYMBOLS - 4u) << 10u), 14u);
        put_if(lane < LENGTH_SYMBOLS, lengths[SYMBOLS + length_symbol_at(min(lane, LENGTH_SYMBOLS - 1u))], 3u);
        assign_codewords(SYMBOLS, LENGTH_SYMBOLS);
        for (var first = 0u; first < SENT; first += 32u) {
            write_item(Item(SYMBOLS + sent_length(min(first + lane, SENT - 1u)), 0u, 0u), first + lane < SENT);
        }
    } else {
        for (var i = lane; i < SYMBOLS; i += 32u) { lengths[i] = fixed_length(i); }
    }
    assign_codewords(0u, FIRST_DISTANCE);
    assign_codewords(FIRST_DISTANCE, 32u);
    play_rounds(true);
}

@compute @workgroup_size(THREADS)
fn main(at: Position, warp: Warp) {
    if !open_tile(at, warp) { return; }
    let slot = tile.index * (SLOT_BYTES / 4u);
    filling = slot + lane;
    next_word = slot + 32u;
    let kind = plan();
    if kind == STORED { write_stored(); } else { write_coded(kind); }
    output_store(filling, unsent);
    if held != 0u { output_store(reserved, 0u); }
    if lane == 0u { sizes_store(tile.index, 4u * (next_word - slot)); }
}
