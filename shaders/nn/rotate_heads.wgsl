// Rotary position embedding (RoPE) in place, after an optional RMS norm. Eight threads take a head. Bound by memory.
//
// The twin of cuda/nn/rotate_heads.cu, which has the details.

#include "../lib/lanes.wgsl"

const LANES = 8u;
alias Partial = f32;

fn combine(a: f32, b: f32, stage: u32) -> f32 { return a + b; }

fn quad(items: array<f32, 4>) -> vec4<f32> { return vec4(items[0], items[1], items[2], items[3]); }

fn store_quad(at: u32, items: vec4<f32>) { qkv_store_packet(at, array(items.x, items.y, items.z, items.w)); }

@compute @workgroup_size(THREADS)
fn main(at: Position) {
    let item = block_index(at) * (THREADS / LANES) + at.thread / LANES;
    let turned = args.heads + args.kv_heads;
    let token = min(item / turned, args.count - 1u);
    let head = item % turned;
    let pairs = select(0u, args.half_len, item / turned < args.count);
    let own = at.thread % LANES * 4u;
    let row = (token * (turned + args.kv_heads) + head) * args.size;

    var scale = 1.0;
    if args.has_norm != 0u {
        var total = 0.0;
        for (var i = own; i < pairs; i += 4u * LANES) {
            let low = quad(qkv_load_packet(row + i));
            let high = quad(qkv_load_packet(row + pairs + i));
            total += dot(low, low) + dot(high, high);
        }
        scale = inverseSqrt(across_lanes(total, at.thread, LANES, 0u) / f32(2u * args.half_len) + args.epsilon);
    }

    let angles = positions_load(token) * 2u * args.half_len;
    let scales = select(2u * args.half_len, 0u, head < args.heads);
    for (var i = own; i < pairs; i += 4u * LANES) {
        let cosines = quad(table_load_packet(angles + i));
        let sines = quad(table_load_packet(angles + pairs + i));
        let x = quad(qkv_load_packet(row + i)) * scale * quad(weights_load_packet(scales + i));
        let y = quad(qkv_load_packet(row + pairs + i)) * scale * quad(weights_load_packet(scales + pairs + i));
        store_quad(row + i, x * cosines - y * sines);
        store_quad(row + pairs + i, y * cosines + x * sines);
    }
}
