// Builds length-limited Huffman codes. The twin of cuda/codec/include/huffman.cuh. A code's symbols start at `first` in
// `weights`, `lengths` and `codewords`.

#include "deflate.wgsl"
#include "warp.wgsl"

var<workgroup> weights: array<atomic<u32>, SYMBOLS + 32u>;
var<workgroup> lengths: array<u32, SYMBOLS + 32u>;
var<workgroup> codewords: array<u32, SYMBOLS + 32u>;

var<workgroup> sorted: array<u32, FIRST_DISTANCE>;
var<workgroup> leaf_parents: array<u32, FIRST_DISTANCE>;
var<workgroup> nodes: array<u32, FIRST_DISTANCE>;
var<private> next_leaf: u32;
var<private> next_node: u32;

fn weight_of(symbol: u32) -> u32 { return atomicLoad(&weights[symbol]); }

fn lightest(parent: u32, leaves: u32, least: u32) -> u32 {
    let of_leaf = select(ALL, max(weight_of(sorted[min(next_leaf, leaves - 1u)]), least), next_leaf < leaves);
    let of_node = select(ALL, nodes[next_node], next_node < parent);
    if of_leaf <= of_node {
        leaf_parents[next_leaf] = parent;
        next_leaf += 1u;
    } else {
        nodes[next_node] = parent;
        next_node += 1u;
    }
    return min(of_leaf, of_node);
}

fn choose_lengths(first: u32, symbols: u32, longest: u32) {
    workgroupBarrier();
    var own_leaves = 0u;
    for (var symbol = first + lane; symbol < first + symbols; symbol += 32u) {
        lengths[symbol] = 0u;
        let weight = weight_of(symbol);
        if weight == 0u { continue; }
        var rank = 0u;
        for (var other = first; other < first + symbols; other++) {
            rank += u32(weight_of(other) - 1u < weight - u32(other >= symbol));
        }
        sorted[rank] = symbol;
        own_leaves += 1u;
    }
    workgroupBarrier();
    let leaves = sums(own_leaves).y;

    var deepest = ALL;
    for (var least = 1u; lane == 0u && deepest > longest; least *= 2u) {
        next_leaf = 0u;
        next_node = 0u;
        for (var parent = 0u; parent < leaves - 1u; parent++) {
            let weight = lightest(parent, leaves, least) + lightest(parent, leaves, least);
            nodes[parent] = weight;
        }
        nodes[leaves - 2u] = 0u;
        for (var i = leaves - 2u; i > 0u; i--) { nodes[i - 1u] = nodes[nodes[i - 1u]] + 1u; }
        deepest = nodes[0] + 1u;
    }
    workgroupBarrier();
    for (var leaf = lane; leaf < leaves; leaf += 32u) { lengths[sorted[leaf]] = nodes[leaf_parents[leaf]] + 1u; }
    workgroupBarrier();
}

fn assign_codewords(first: u32, symbols: u32) {
    let share = select(0u, 0x80000000u >> ((lane - 1u) % 32u), lane > 0u && lane < 16u);
    workgroupBarrier();
    var space = 0u;
    for (var i = first; i < first + symbols; i++) { space += select(0u, share, lengths[i] == lane); }
    var next = sums(space).x - space;
    for (var i = first; i < first + symbols; i++) {
        if lengths[i] == lane {
            codewords[i] = reverseBits(next);
            next += share;
        }
    }
    workgroupBarrier();
}
