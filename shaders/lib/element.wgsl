// Elements of WIDTH bytes in the bindings `source` and `destination`, whatever their type. Places
// count from the start of a binding.

#if WIDTH in 1 2
alias Element = u32;
fn load_element(at: u32) -> Element { return source_load_bits(at, 4u / WIDTH); }
fn store_element(at: u32, value: Element) { destination_store_bits(at, 4u / WIDTH, value); }
#elif WIDTH in 4
alias Element = u32;
fn load_element(at: u32) -> Element { return source[at]; }
fn store_element(at: u32, value: Element) { atomicStore(&destination[at], value); }
#else
#if WIDTH in 8
alias Element = vec2<u32>;
fn load_element(at: u32) -> Element { return vec2(source[2u * at], source[2u * at + 1u]); }
#else
alias Element = vec4<u32>;
fn load_element(at: u32) -> Element {
    return vec4(source[4u * at], source[4u * at + 1u], source[4u * at + 2u], source[4u * at + 3u]);
}
#endif
fn store_element(at: u32, value: Element) {
    for (var j = 0u; j < WIDTH / 4u; j++) { atomicStore(&destination[WIDTH / 4u * at + j], value[j]); }
}
#endif
