## Philox4x32-10, from Salmon, Moraes, Dror and Shaw, "Parallel Random Numbers: As Easy as 1, 2, 3" (2011).
## It is integer arithmetic alone, so every device gives the same bits.

<%def name="uniform(v)">
// A float in [0, 1): the top 24 bits of Philox's first word, with `seed` as its key and `place` as its counter.
INLINE ${v.of(f32)} uniform_${v.tag}(${v} seed, ${v} place) {
    // Each word stands in the low half of a lane, so a product needs no shuffle. The high half is never used.
    ${v} a = place, b = place >> 32, c = 0, d = 0, low_key = seed, high_key = seed >> 32;
    #pragma unroll
    for (int i = 0; i < 10; i++, low_key += 0x9e3779b9UL, high_key += 0xbb67ae85UL) {
        const ${v} first = (a & 0xffffffffUL) * 0xd2511f53UL, second = (c & 0xffffffffUL) * 0xcd9e8d57UL;
        a = second >> 32 ^ b ^ low_key, b = second;
        c = first >> 32 ^ d ^ high_key, d = first;
    }
    return convert_${v.of(f32)}(as_${v.of(i32)}(convert_${v.of(u32)}(a) >> 8)) * 0x1p-24f;
}
</%def>
