// Stores those bytes of the word at `place` that lie from `start` to `end`, all counted from the start of
// the binding. Another workgroup may own the rest of the word.
fn store_within(place: u32, word: u32, start: u32, end: u32) {
    if place >= end || place + 4u <= start { return; }
    let mask = (0xffffffffu << (8u * (max(start, place) - place)))
        & (0xffffffffu >> (8u * (place + 4u - min(end, place + 4u))));
    if mask == 0xffffffffu {
        atomicStore(&output[place / 4u], word);
    } else {
        atomicAnd(&output[place / 4u], ~mask);
        atomicOr(&output[place / 4u], word & mask);
    }
}
