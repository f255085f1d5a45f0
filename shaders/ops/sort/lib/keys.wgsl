// Turns an element's bits into an unsigned key with the wanted order. The twin of cuda/ops/sort/include/keys.cuh. A key
// is its low word, then its high word.

#include "../../../lib/element.wgsl"

#if WIDTH in 8
fn key_of(bits: vec2<u32>) -> vec2<u32> {
    let flip = vec2(args.order_2, args.order_1);
    if args.order_0 == 0u { return bits ^ flip; }
    let high = bits.y & 0x7fffffffu;
    if high > args.order_0 || (high == args.order_0 && bits.x > 0u) { return vec2(args.order_3); }
    let below = vec2(0u - bits.x, 0x80000000u - high - u32(bits.x > 0u));
    return select(vec2(bits.x, 0x80000000u + high), below, bits.y != high) ^ flip;
}
#else
fn key_of(bits: u32) -> vec2<u32> {
    let sign = 1u << (8u * WIDTH - 1u);
    let magnitude = bits & (sign - 1u);
    let ordered = select(sign + magnitude, sign - magnitude, bits != magnitude) ^ args.order_1;
    return vec2(
        select(select(ordered, args.order_3, magnitude > args.order_0), bits ^ args.order_1, args.order_0 == 0u), 0u);
}
#endif

fn digit_of(bits: Element, shift: u32) -> u32 {
    let key = key_of(bits);
    return (select(key.x, key.y, shift >= 32u) >> (shift % 32u)) & 255u;
}
