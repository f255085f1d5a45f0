// Functions of f32 with C's special cases. WGSL's own are loose near zero and for large arguments,
// and undefined outside their domains. A denormal argument counts as zero.

fn from_bits(bits: u32) -> f32 { return bitcast<f32>(bits); }
fn magnitude_bits(x: f32) -> u32 { return bitcast<u32>(x) & 0x7fffffffu; }
fn is_tiny(x: f32) -> bool { return magnitude_bits(x) < 0x00800000u; }
fn is_infinite(x: f32) -> bool { return magnitude_bits(x) == 0x7f800000u; }
fn has_sign(x: f32) -> bool { return bitcast<i32>(x) < 0; }
fn with_sign(x: f32, negative: bool) -> f32 { return from_bits(magnitude_bits(x) | (u32(negative) << 31u)); }
// The leading 12 bits, whose product with another such number is exact.
fn leading(x: f32) -> f32 { return from_bits(bitcast<u32>(x) & 0xfffff000u); }
fn power_of_two(n: i32) -> f32 { return from_bits(u32(n + 127) << 23u); }

// x, rounded as it stands. Fast maths would regroup a sum with those around it, and undo an exact
// cancellation. It cannot see through an integer operation with a zero that is known only at run time.
var<private> hidden_zero: u32;
fn hidden(x: f32) -> f32 { return from_bits(bitcast<u32>(x) ^ hidden_zero); }
#if FAST_MATH
fn rounded(x: f32) -> f32 { return hidden(x); }
#else
fn rounded(x: f32) -> f32 { return x; }
#endif

// x * 2^n, for a positive x and any n.
fn scale(x: f32, n: i32) -> f32 {
    let exponent = i32(bitcast<u32>(x) >> 23u) + n;
    return from_bits(
        select(select(bitcast<u32>(x) + (u32(n) << 23u), 0x7f800000u, exponent >= 255), 0u, exponent <= 0));
}

// e^r - 1, for |r| up to ln(2) / 2.
fn small_expm1(r: f32) -> f32 {
    return r + r * r * (0.5 + r * (1.0 / 6.0
        + r * (1.0 / 24.0 + r * (1.0 / 120.0 + r * (1.0 / 720.0 + r * (1.0 / 5040.0))))));
}

// n and e^r - 1, where x = n ln(2) + r (Cody-Waite reduction). The first part of ln(2) is short, so its product is
// exact.
fn split_exp(x: f32) -> vec2<f32> {
    let n = round(x * 1.442695041);
    return vec2(n, small_expm1(rounded(x - n * 0.693359375) + n * 2.121944400e-4));
}

fn math_exp(x: f32) -> f32 {
    let parts = split_exp(clamp(x, -104.0, 89.0));
    return select(scale(1.0 + parts.y, i32(parts.x)), x, is_nan(x));
}

// e and ln(m), where |x| = m 2^e and m is within a factor of sqrt(2) of 1.
fn split_ln(x: f32) -> vec2<f32> {
    let e = i32(magnitude_bits(x) - 0x3f3504f3u) >> 23u;
    let m = from_bits(magnitude_bits(x) - (u32(e) << 23u));
    let s = rounded(m - 1.0) / (m + 1.0);
    let t = s * s;
    return vec2(f32(e), 2.0 * s + s * t * (2.0 / 3.0 + t * (2.0 / 5.0 + t * (2.0 / 7.0 + t * (2.0 / 9.0)))));
}

fn math_ln(x: f32) -> f32 {
    if is_tiny(x) { return from_bits(0xff800000u); }
    if has_sign(x) || is_nan(x) { return from_bits(0x7fc00000u); }
    let parts = split_ln(x);
    return select(parts.x * 0.693147181 + parts.y, x, is_infinite(x));
}

fn math_log10(x: f32) -> f32 {
    if is_tiny(x) || has_sign(x) || magnitude_bits(x) >= 0x7f800000u { return math_ln(x); }
    // The first part of log10(2) is short, so its product is exact.
    let parts = split_ln(x);
    return parts.x * 0.30078125 + rounded(parts.x * 2.48745664e-4 + parts.y * 0.434294482);
}

fn math_ln_1p(x: f32) -> f32 {
    if abs(x) < 5e-8 { return x; }
    // NVIDIA's compiler would also take (1 + x) - 1 for x.
    let sum = hidden(1.0 + x);
    if is_tiny(sum) || has_sign(sum) || is_nan(x) || x > 16777216.0 { return math_ln(sum); }
    // The correction is the rounding error of 1 + x, times the logarithm's slope.
    return math_ln(sum) + rounded(x - hidden(sum - 1.0)) / sum;
}

// atan(t) for |t| up to tan(pi / 8), by its series.
fn small_atan(t: f32) -> f32 {
    let s = t * t;
    return t - t * s * (1.0 / 3.0 - s * (1.0 / 5.0 - s * (1.0 / 7.0 - s * (1.0 / 9.0 - s * (1.0 / 11.0 - s * (1.0 / 13.0
        - s * (1.0 / 15.0 - s * (1.0 / 17.0))))))));
}

fn math_atan2(y: f32, x: f32) -> f32 {
    if is_nan(x) || is_nan(y) { return from_bits(0x7fc00000u); }
    let large = from_bits(max(magnitude_bits(x), magnitude_bits(y)));
    let small = from_bits(min(magnitude_bits(x), magnitude_bits(y)));
    // A device's division may give zero for a divisor past 2^126.
    let shrink = select(1.0, 0.125, large > 1e37);
    var t = rounded(small * shrink) / rounded(large * shrink);
    if is_tiny(large) || is_infinite(large) { t = f32(is_infinite(small)); }
    var angle = select(small_atan(t), 0.785398163 + small_atan(rounded(t - 1.0) / (t + 1.0)), t > 0.414213562);
    if magnitude_bits(y) > magnitude_bits(x) { angle = 1.570796327 - angle; }
    return with_sign(select(angle, 3.141592654 - angle, has_sign(x)), has_sign(y));
}

// By long division of the mantissas, which is exact.
fn math_fmod(x: f32, y: f32) -> f32 {
    if magnitude_bits(x) >= 0x7f800000u || is_nan(y) || is_tiny(y) { return from_bits(0x7fc00000u); }
    if magnitude_bits(x) < magnitude_bits(y) { return x; }
    let exponent = i32(magnitude_bits(y) >> 23u);
    let divisor = (magnitude_bits(y) & 0x7fffffu) | 0x800000u;
    var rest = ((magnitude_bits(x) & 0x7fffffu) | 0x800000u) % divisor;
    for (var left = i32(magnitude_bits(x) >> 23u) - exponent; left > 0; left -= 8) {
        rest = (rest << u32(min(left, 8))) % divisor;
    }
    return with_sign(select(scale(f32(rest), exponent - 150), 0.0, rest == 0u), has_sign(x));
}

fn math_pow(x: f32, y: f32) -> f32 {
    if is_tiny(y) || bitcast<u32>(x) == 0x3f800000u { return 1.0; }
    let is_whole = is_infinite(y) || floor(y) == y;
    let is_edge = is_tiny(x) || is_infinite(x);
    if is_nan(x) || is_nan(y) || (has_sign(x) && !is_whole && !is_edge) { return from_bits(0x7fc00000u); }
    let negative = has_sign(x) && is_whole && abs(y) < 16777216.0 && (i32(y) & 1) == 1;
    if abs(x) == 1.0 { return with_sign(1.0, negative); }

    let parts = split_ln(x);
    let fraction = y * parts.y * 1.442695041;
    let n = round(y * parts.x + fraction);
    if is_edge || abs(y) > 1e10 || abs(n) > 200.0 {
        return with_sign(select(0.0, from_bits(0x7f800000u), (abs(x) > 1.0) != has_sign(y)), negative);
    }
    // The large part of y e cancels exactly against n.
    let r = rounded(leading(y) * parts.x - n) + rounded(rounded(y - leading(y)) * parts.x + fraction);
    return with_sign(scale(1.0 + small_expm1(r * 0.693147181), i32(n)), negative);
}

fn math_tanh(x: f32) -> f32 {
    let parts = split_exp(2.0 * min(abs(x), 10.0));
    let power = power_of_two(i32(parts.x));
    let grown = select(power * parts.y + rounded(power - 1.0), parts.y, parts.x == 0.0);
    return select(with_sign(select(grown / (grown + 2.0), 1.0, abs(x) > 9.1), has_sign(x)), x, is_nan(x));
}

fn math_erfc(x: f32) -> f32 {
    let a = min(abs(x), 10.1);
    let t = 1.0 / (1.0 + 0.5 * a);
    let u = t - 0.5;
    // A least-squares fit of erfc(a) e^(a^2) / t, within 4e-9.
    let fit = 0.510791354 + u * (0.687160695 + u * (0.558943521 + u * (0.145767385 + u * (-0.172044989
        + u * (-0.103621273 + u * (0.0979965358 + u * (0.0533327862 + u * (-0.0758733938 + u * (-0.0123273435
        + u * 0.0359158375)))))))));
    let high = leading(a);
    let tail = t * fit * (1.0 + small_expm1(rounded(high - a) * (high + a))) * math_exp(-high * high);
    return select(select(tail, 2.0 - tail, has_sign(x)), x, is_nan(x));
}

fn math_erf(x: f32) -> f32 {
    if is_nan(x) { return x; }
    if abs(x) >= 1.0 { return with_sign(1.0 - math_erfc(abs(x)), has_sign(x)); }
    let t = x * x;
    let series = 1.0 - t * (1.0 / 3.0 - t * (1.0 / 10.0
        - t * (1.0 / 42.0 - t * (1.0 / 216.0 - t * (1.0 / 1320.0 - t * (1.0 / 9360.0
        - t * (1.0 / 75600.0 - t * (1.0 / 685440.0 - t * (1.0 / 6894720.0 - t * (1.0 / 76204800.0))))))))));
    return 1.128379167 * x * series;
}

// The 32 bits of 1 / (2 pi) that start `at` bits in, counting from 32 bits before the point.
fn turn_bits(at: u32) -> u32 {
    let words = array(0u, 0x28be60dbu, 0x9391054au, 0x7f09d5f4u, 0x7d4d3770u, 0x36d8a566u, 0x4f10e410u, 0x7f9458eau,
        0xf7aef158u);
    return (words[at / 32u] << (at % 32u)) | ((words[at / 32u + 1u] >> 1u) >> (31u - at % 32u));
}

// The high word of a * b, for a below 2^24.
fn multiply_high(a: u32, b: u32) -> u32 {
    let middle = (a >> 16u) * (b & 0xffffu) + (((a & 0xffffu) * (b & 0xffffu)) >> 16u);
    return (a >> 16u) * (b >> 16u) + (((a & 0xffffu) * (b >> 16u) + (middle & 0xffffu)) >> 16u) + (middle >> 16u);
}

// sin(|x| + quarters * pi / 2). The argument is reduced in integers (Payne-Hanek), which is exact at any size.
fn shifted_sine(x: f32, quarters: u32) -> f32 {
    if magnitude_bits(x) >= 0x7f800000u { return from_bits(0x7fc00000u); }
    var r = abs(x);
    var quadrant = quarters;
    if r > 0.785 {
        let mantissa = (magnitude_bits(x) & 0x7fffffu) | 0x800000u;
        let at = (magnitude_bits(x) >> 23u) - 118u;
        let middle = turn_bits(at + 32u);
        let carry = multiply_high(mantissa, turn_bits(at + 64u));
        let low = mantissa * middle + carry;
        let turn = mantissa * turn_bits(at) + multiply_high(mantissa, middle) + u32(low < carry);
        let nearest = (turn + 0x20000000u) >> 30u;
        let high = turn - (nearest << 30u);
        let flip = u32(i32(high) >> 31u);
        r = with_sign((f32(high ^ flip) + f32(low ^ flip) * 2.3283064365e-10) * 1.4629180793e-9, flip != 0u);
        quadrant += nearest;
    }
    let t = r * r;
    let sine = r - r * t * (1.0 / 6.0 - t * (1.0 / 120.0 - t * (1.0 / 5040.0 - t * (1.0 / 362880.0))));
    let cosine = 1.0 - t * (0.5 - t * (1.0 / 24.0 - t * (1.0 / 720.0 - t * (1.0 / 40320.0 - t * (1.0 / 3628800.0)))));
    return from_bits(bitcast<u32>(select(sine, cosine, (quadrant & 1u) == 1u)) ^ ((quadrant & 2u) << 30u));
}

fn math_sin(x: f32) -> f32 { return from_bits(bitcast<u32>(shifted_sine(x, 0u)) ^ (bitcast<u32>(x) & 0x80000000u)); }
fn math_cos(x: f32) -> f32 { return shifted_sine(x, 1u); }
