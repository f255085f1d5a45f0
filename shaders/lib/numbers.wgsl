// Arithmetic on the kernel's input type I, as NumPy has it. WGSL's own min and max drop a NaN.

#if I in c32 c64
fn multiply_add(a: I, b: I, c: I) -> I { return c + I(a.x * b.x - a.y * b.y, a.x * b.y + a.y * b.x); }
#else
fn multiply_add(a: I, b: I, c: I) -> I { return a * b + c; }
#endif

#if I in u8 i32 u32 i64
fn minimum(a: I, b: I) -> I { return min(a, b); }
fn maximum(a: I, b: I) -> I { return max(a, b); }
#elif I in f16 bf16 f32 f64
// Narrowing to f32 keeps a NaN and the sign of a zero.
fn is_negative(x: I) -> bool { return bitcast<i32>(f32(x)) < 0; }
fn either(a: I, b: I, take_a: bool) -> I { return select(b, a, is_nan(f32(a)) || (take_a && !is_nan(f32(b)))); }
fn minimum(a: I, b: I) -> I { return either(a, b, a < b || (a == b && is_negative(a))); }
fn maximum(a: I, b: I) -> I { return either(a, b, a > b || (a == b && is_negative(b))); }
#endif
