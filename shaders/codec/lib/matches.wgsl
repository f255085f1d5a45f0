// A tile to compress, and its list of matches. The twin of cuda/codec/include/matches.cuh.

#include "warp.wgsl"

const TILE_BYTES = 65536u;
const SLOT_BYTES = 66048u;
const LIST_WORDS = 32768u;
const MIN_MATCH = 4u;

struct Match { start: u32, len: u32, distance: u32, token: u32 }
struct Tile { index: u32, bytes: u32, len: u32, list: u32 }

var<private> tile: Tile;

// Whether the workgroup has a tile.
fn open_tile(at: Position, warp: Warp) -> bool {
    join(at, warp);
    let index = block_index(at);
    tile = Tile(index, index * TILE_BYTES, min(args.total - index * TILE_BYTES, TILE_BYTES), index * LIST_WORDS);
    return index <= (args.total - 1u) / TILE_BYTES;
}

fn match_count() -> u32 { return lists_load(tile.list); }
fn token_count() -> u32 { return lists_load(tile.list + 1u); }

fn get_match(index: u32) -> Match {
    if index >= match_count() { return Match(tile.len, 0u, 0u, token_count()); }
    let low = lists_load(tile.list + 2u * index + 2u);
    let high = lists_load(tile.list + 2u * index + 3u);
    return Match(low & 0xffffu, low >> 16u, high & 0xffffu, high >> 16u);
}
