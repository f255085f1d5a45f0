// Reads `input` four bytes at a time, at any alignment. What lies past its end has no meaning.

fn input_word(at: u32) -> u32 {
    let place = args.input_offset + at;
    let last = arrayLength(&input) - 1u;
    let shift = place % 4u * 8u;
    return (input[min(place / 4u, last)] >> shift) | (input[min(place / 4u + 1u, last)] << 1u << (31u - shift));
}
