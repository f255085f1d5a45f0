// Copies [batch, row, column] to [batch, column, row]. A block transposes one tile in shared memory. Bound by memory.
//
// The twin of cuda/runtime/transpose.cu, which has the details. Here a thread writes a word's worth of narrow elements.

#include "../lib/element.wgsl"

const STEP = THREADS / TILE;
const GROUP = max(4u / WIDTH, 1u);

// A swizzle or padding spreads a column over the banks. The swizzle takes no extra memory.
#if SMALL_SHARED_MEMORY
var<workgroup> tile: array<Element, TILE * TILE>;
fn cell(row: u32, column: u32) -> u32 { return row * TILE + (column ^ row); }
#else
var<workgroup> tile: array<Element, TILE * (TILE + 1u)>;
fn cell(row: u32, column: u32) -> u32 { return row * (TILE + 1u) + column; }
#endif

// Writes `count` elements of a column of the tile, from `row` down.
fn store_group(to: u32, row: u32, column: u32, count: u32) {
#if WIDTH in 1 2
    if count == GROUP && to % GROUP == 0u {
        var word = 0u;
        for (var j = 0u; j < GROUP; j++) { word |= tile[cell(row + j, column)] << (8u * WIDTH * j); }
        atomicStore(&destination[to / GROUP], word);
        return;
    }
    for (var j = 1u; j < count; j++) { store_element(to + j, tile[cell(row + j, column)]); }
#endif
    store_element(to, tile[cell(row, column)]);
}

@compute @workgroup_size(THREADS)
fn main(at: Position) {
    let down = (args.rows + TILE - 1u) / TILE;
    let across = (args.columns + TILE - 1u) / TILE;
    let batch = block_index(at) / down / across;
    if batch >= args.batches { return; }
    let column = block_index(at) / down % across * TILE;
    let row = block_index(at) % down * TILE;

    // Indices are clamped and not tested, so that no branch keeps the loads from overlapping.
    let start = args.source_offset + batch * args.source_strides_0 + min(column + at.thread % TILE, args.columns - 1u);
    var held: array<Element, TILE / STEP>;
    for (var i = 0u; i < TILE / STEP; i++) {
        held[i] = load_element(start + min(row + at.thread / TILE + i * STEP, args.rows - 1u) * args.source_strides_1);
    }
    for (var i = 0u; i < TILE / STEP; i++) { tile[cell(at.thread / TILE + i * STEP, at.thread % TILE)] = held[i]; }
    workgroupBarrier();

    let x = at.thread * GROUP % TILE;
    let to = args.destination_offset + batch * args.destination_strides_0 + row + x;
    for (var i = 0u; i < TILE / STEP / GROUP; i++) {
        let y = at.thread * GROUP / TILE + i * STEP * GROUP;
        if column + y < args.columns && row + x < args.rows {
            store_group(to + (column + y) * args.destination_strides_1, x, y, min(GROUP, args.rows - row - x));
        }
    }
}
