// Direct convolution at any point, for a row's ends and for short rows. A thread makes one point. Bound by loads from
// the cache.
//
// The twin of cuda/fft/convolve_points.cu, which has the details.

#include "../lib/numbers.wgsl"

@compute @workgroup_size(THREADS)
fn main(at: Position) {
    let row = thread_index(at) / args.points;
    if row >= args.rows { return; }
    let outer = row / args.inner;
    let within = row % args.inner;
    let x_start = outer * args.x_strides_0 + within * args.x_strides_1;
    let h_start = outer * args.h_strides_0 + within * args.h_strides_1;
    let y_start = outer * args.y_strides_0 + within * args.y_strides_1;
    let nth = thread_index(at) % args.points;
    let point = select(nth + args.gap, nth, nth < args.gap_start);

    let lag = args.first + point;
    let end = min(lag + 1u, args.len);
    var sum = I();
    for (var s = lag - min(lag, args.taps - 1u); s < end; s++) {
        sum = multiply_add(h_load(h_start + lag - s), x_load(x_start + s), sum);
    }
    if args.adds != 0u { sum += y_load(y_start + point); }
    y_store(y_start + point, sum);
}
