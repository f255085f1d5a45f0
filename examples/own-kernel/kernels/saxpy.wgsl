// The twin of saxpy.cu, which declares the arguments for both.

@compute @workgroup_size(THREADS)
fn main(at: Position) {
    let i = thread_index(at);
    if i < args.n {
        y_store(i, y_load(i) + args.a * x_load(i));
    }
}
