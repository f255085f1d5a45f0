// Appended to every WGSL kernel.

// The entry point's parameter. Long grids are folded into two dimensions, which can add blocks at
// the end, so a kernel checks its own bounds.
struct Position {
    @builtin(workgroup_id) group: vec3<u32>,
    @builtin(num_workgroups) groups: vec3<u32>,
    @builtin(local_invocation_index) thread: u32,
}

fn block_index(at: Position) -> u32 { return at.group.y * at.groups.x + at.group.x; }
fn thread_index(at: Position) -> u32 { return block_index(at) * THREADS + at.thread; }

// By its bits, because compilers may fold `x != x` to false.
fn is_nan(x: f32) -> bool { return (bitcast<u32>(x) & 0x7fffffffu) > 0x7f800000u; }

fn u8_from_bits(bits: u32) -> u32 { return bits; }
fn u8_to_bits(x: u32) -> u32 { return x & 0xffu; }

fn i8_from_bits(bits: u32) -> i32 { return bitcast<i32>(bits << 24u) >> 24u; }
fn i8_to_bits(x: i32) -> u32 { return bitcast<u32>(x) & 0xffu; }

fn i16_from_bits(bits: u32) -> i32 { return bitcast<i32>(bits << 16u) >> 16u; }
fn i16_to_bits(x: i32) -> u32 { return bitcast<u32>(x) & 0xffffu; }

// The steps of src/runtime/float8.rs.
fn e4m3_from_bits(bits: u32) -> f32 {
    let size = bits & 0x7fu;
    let magnitude = select((size << 20u) + 0x3c000000u, bitcast<u32>(f32(size) / 512.0), size < 8u);
    return bitcast<f32>(select(magnitude, 0x7fc00000u, size == 0x7fu) | ((bits & 0x80u) << 24u));
}
fn e4m3_to_bits(x: f32) -> u32 {
    let bits = bitcast<u32>(x) & 0x7fffffffu;
    let normal = (bits - 0x3c000000u + 0x7ffffu + ((bits >> 20u) & 1u)) >> 20u;
    let subnormal = bitcast<u32>(bitcast<f32>(bits) + 16384.0) - 0x46800000u;
    let magnitude = select(min(normal, 0x7eu), subnormal, bits < 0x3c800000u);
    return select(magnitude | ((bitcast<u32>(x) >> 24u) & 0x80u), 0x7fu, is_nan(x));
}

fn bf16_from_bits(bits: u32) -> f32 { return bitcast<f32>(bits << 16u); }
fn bf16_to_bits(x: f32) -> u32 {
    let bits = bitcast<u32>(x);
    return select((bits + 0x7fffu + ((bits >> 16u) & 1u)) >> 16u, 0x7fffu, is_nan(x));
}

fn f16_from_bits(bits: u32) -> f32 { return unpack2x16float(bits).x; }
#if ROUNDS_HALVES
fn f16_to_bits(x: f32) -> u32 { return pack2x16float(vec2(x, 0.0)); }
#else
// pack2x16float leaves the rounding and the result of an overflow to the driver.
fn f16_to_bits(x: f32) -> u32 {
    let bits = bitcast<u32>(x) & 0x7fffffffu;
    let normal = (bits - 0x38000000u + 0xfffu + ((bits >> 13u) & 1u)) >> 13u;
    // Adding a half lines the last subnormal bit up with the last bit of an f32.
    let subnormal = bitcast<u32>(bitcast<f32>(bits) + 0.5) - 0x3f000000u;
    let magnitude = select(min(normal, 0x7c00u), subnormal, bits < 0x38800000u);
    return select(magnitude | ((bitcast<u32>(x) >> 16u) & 0x8000u), 0x7fffu, is_nan(x));
}
#endif
