// The alphabets of Deflate64, which GDeflate uses. The twin of cuda/codec/include/deflate.cuh.

const END_OF_BLOCK = 256u;
const FIRST_LENGTH = 257u;
const LONG_LENGTH = 285u;
const FIRST_DISTANCE = 288u;
const SYMBOLS = 320u;
const LENGTH_SYMBOLS = 19u;
const STORED = 0u;
const FIXED = 1u;
const DYNAMIC = 2u;
// The `group` argument below: each 2^group codes take one more extra bit.
const LENGTHS = 2u;
const DISTANCES = 1u;

fn fixed_length(symbol: u32) -> u32 {
    if symbol >= FIRST_DISTANCE { return 5u; }
    return select(8u, select(7u, 9u, symbol < 256u), symbol >= 144u && symbol < 280u);
}

fn length_symbol_at(place: u32) -> u32 {
    if place <= 3u { return (16u + place) % 19u; }
    return select(6u + place / 2u, 9u - (place - 1u) / 2u, place % 2u == 1u);
}

fn extra_bits(group: u32, code: u32) -> u32 { return max(code >> group, 1u) - 1u; }
fn base(group: u32, code: u32) -> u32 { return (code - (extra_bits(group, code) << group)) << extra_bits(group, code); }

fn code_of(group: u32, value: u32) -> u32 {
    let extra = firstLeadingBit((value >> group) | 1u);
    return (extra << group) + (value >> extra);
}
