// Copies between two strided views of one shape. A thread moves ITEMS elements. Bound by memory.
//
// The twin of cuda/runtime/strided_copy.cu, which has the details. Here a thread takes narrow elements a word's worth
// at a time, so that a contiguous destination is written in whole words.

#include "../lib/element.wgsl"

const ITEMS = 8u;

// Where element `i` lies in the source and in the destination.
fn locate(i: u32) -> vec2<u32> {
    let shape = args_shape();
    let source_strides = args_source_strides();
    let destination_strides = args_destination_strides();
    var place = vec2(args.source_offset, args.destination_offset);
    var rest = i;
    for (var axis = 0u; axis < 6u; axis++) {
        let strides = vec2(source_strides[axis], destination_strides[axis]);
        if axis + 1u == args.rank {
            place += rest * strides;
        } else if axis < args.rank {
            place += rest % shape[axis] * strides;
            rest /= shape[axis];
        }
    }
    return place;
}

#if WIDTH in 1 2
const GROUP = 4u / WIDTH;

fn copy_group(first: u32) {
    var word = 0u;
    var places: array<u32, GROUP>;
    var whole = true;
    for (var j = 0u; j < GROUP; j++) {
        let place = locate(min(first + j, args.count - 1u));
        word |= load_element(place.x) << (j * 8u * WIDTH);
        places[j] = place.y;
        whole &= place.y == places[0] / GROUP * GROUP + j;
    }
    if whole {
        atomicStore(&destination[places[0] / GROUP], word);
        return;
    }
    for (var j = 0u; j < GROUP; j++) {
        if first + j < args.count {
            store_element(places[j], extractBits(word, j * 8u * WIDTH, 8u * WIDTH));
        }
    }
}
#else
const GROUP = 1u;

fn copy_group(i: u32) {
    let place = locate(i);
    store_element(place.y, load_element(place.x));
}
#endif

@compute @workgroup_size(THREADS)
fn main(at: Position) {
    for (var j = 0u; j < ITEMS / GROUP; j++) {
        let first = block_index(at) * THREADS * ITEMS + (j * THREADS + at.thread) * GROUP;
        if first < args.count {
            copy_group(first);
        }
    }
}
