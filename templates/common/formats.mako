## The floats narrower than 32 bits. Their bits stand in the low end of each uint lane.
## None of this needs a device extension, and none of it relies on subnormal float32.
## A lone float16 passes through a vector of two: PoCL 3.0 loses a `half` that is stored over a scalar ushort.
## Mesa would keep any such vector in scratch memory, so there each lane passes through a scalar.
<%page args="is_mesa_gpu"/>

<%def name="decode(v)">
INLINE ${v} decode_${v.tag}(${v.unsigned} bits) {
% if v.scalar.tag == "bf16":
    return as_${v}(bits << 16);
% elif is_mesa_gpu and v.tag == "f16x1":
    const ushort lone = bits;
    return vload_half(0, (const half *)&lone);
% elif is_mesa_gpu and v.scalar.tag == "f16":
    return ${v.join([f"decode_{v.half.tag}(bits.lo)", f"decode_{v.half.tag}(bits.hi)"])};
% elif v.tag == "f16x1":
    const ushort2 halves = (ushort)bits;
    return vload_half(0, (const half *)&halves);
% elif v.scalar.tag == "f16":
    const ushort${v.suffix} halves = convert_ushort${v.suffix}(bits);
    return vload_half${v.suffix}(0, (const half *)&halves);
% elif v.scalar.tag == "e5m2":
    return decode_f16x${v.width}(bits << 8);
% else:
    const ${v.mask} code = as_${v.mask}(bits & 0x7f);
    const ${v} normal = code == 0x7f ? ${v.constant(float("nan"))} : as_${v}((code << 20) + (120 << 23));
    const ${v} magnitude = code < 8 ? convert_${v}(code) * 0x1p-9f : normal;
    return as_${v}(as_${v.unsigned}(magnitude) | (bits & 0x80) << 24);
% endif
}
</%def>

<%def name="encode(v)">
// Rounds to nearest, ties to even.
INLINE ${v.unsigned} encode_${v.tag}(${v} value) {
% if v.scalar.tag == "bf16":
    const ${v.unsigned} bits = as_${v.unsigned}(value);
    return value != value ? bits >> 16 | 0x40 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
% elif is_mesa_gpu and v.tag == "f16x1":
    ushort lone;
    vstore_half_rte(value, 0, (half *)&lone);
    return lone;
% elif is_mesa_gpu and v.scalar.tag == "f16":
    return (${v.unsigned})(encode_${v.half.tag}(value.lo), encode_${v.half.tag}(value.hi));
% elif v.tag == "f16x1":
    ushort2 halves;
    vstore_half_rte(value, 0, (half *)&halves);
    return halves.s0;
% elif v.scalar.tag == "f16":
    ushort${v.suffix} halves;
    vstore_half${v.suffix}_rte(value, 0, (half *)&halves);
    return convert_${v.unsigned}(halves);
% elif v.scalar.tag == "e4m3":
    ${_encode_fp8(v, mantissa=3, bias=7, nan="0x7f")}
% else:
    ${_encode_fp8(v, mantissa=2, bias=15, nan="0x7e")}
% endif
}
</%def>

<%def name="_encode_fp8(v, mantissa, bias, nan)">\
    const ${v} magnitude = fmin(fabs(value), ${v.constant(v.scalar.limits[1])});  // saturates
    const ${v.unsigned} bits = as_${v.unsigned}(magnitude);
    const ${v.unsigned} rounded = bits + ${hex((1 << 22 - mantissa) - 1)} + (bits >> ${23 - mantissa} & 1);
    const ${v.unsigned} normal = (rounded >> ${23 - mantissa}) - ${(127 - bias) << mantissa};
    // The last bit of this sum is worth one subnormal step, so the addition does the rounding.
    const ${v.unsigned} subnormal = as_${v.unsigned}(magnitude + 0x1p${24 - bias - mantissa}f) & 0xff;
    const ${v.unsigned} code = magnitude < 0x1p${1 - bias}f ? subnormal : normal;
    return (value != value ? (${v.unsigned})${nan} : code) | (as_${v.unsigned}(value) >> 24 & 0x80);\
</%def>

<%def name="code_value(v)">
// The codes of 4 to 6 `bits` that start at bit `first`, less their middle code. Both are constants.
INLINE ${v} code_value_${v.tag}(${v.of(u32)} words, int first, int bits) {
% if v.tag == "f32x16":
#if defined(__AVX512F__)
    // The permutation looks only at the low four bits of each index.
    const ${v} values = ${v.join(map(str, range(-8, 8)))};
    if (bits == 4) return __builtin_ia32_permvarsf512(values, as_int16(words >> first));
#endif
% endif
    // Flipping a code's top bit takes away the middle one, in two's complement.
    const uint tops = (bits == 4 ? 0x11111111U : 0x01010101U) << (bits - 1);
    return convert_${v}(as_${v.of(i32)}((words ^ tops) << (32 - bits - first)) >> (32 - bits));
}
</%def>

<%def name="code_in_mantissa(v)">
// As code_value, with no conversion: a code becomes the part of a float's mantissa that counts whole numbers.
// `zero` is one that the compiler cannot see. NVIDIA masks and merges in one instruction only given a register.
INLINE ${v} code_in_mantissa_${v.tag}(${v.of(u32)} words, int first, int bits, uint zero) {
    const int shift = first > 16 ? 12 : 0, place = first - shift;
    const uint power = (150 - place) << 23;
    const ${v.of(u32)} code = words >> shift & ((1U << bits) - 1) << place;
    return as_${v}(code | (power + zero)) - as_float(power | 1U << (place + bits - 1));
}
</%def>

<%def name="code_in_byte(v)">
// As code_value. The four codes of a word become signed bytes together.
INLINE ${v} code_in_byte_${v.tag}(${v.of(u32)} words, int first, int bits) {
    const ${v.of(u32)} codes = words >> first % 8 & 0x01010101U * ((1 << bits) - 1);
    const ${v.of(u32)} bytes = (codes + 0x01010101U * (128 - (1 << (bits - 1)))) ^ 0x80808080U;
    return ${v.join(f"as_char4({v.lane('bytes', lane)})[first / 8]" for lane in range(v.width))};
}
</%def>

<%def name="nearest(v)">
// The closest value that ${v.scalar.name} holds.
INLINE ${v} nearest_${v.tag}(${v} value) {
    return decode_${v.tag}(encode_${v.tag}(value));
}
</%def>

<%def name="narrow(v)">
// To float by rounding to odd, so that a later rounding to 16 bits is the only one that shows.
INLINE ${v.of(f32)} narrow_${v.tag}(${v} value) {
    const ${v.of(f32)} closest = convert_${v.of(f32)}(value);
    const ${v} back = convert_${v}(closest);
    const ${v.of(i32)} overshot = convert_${v.of(i32)}(fabs(back) > fabs(value)) & 1;
    const ${v.of(i32)} inexact = convert_${v.of(i32)}(back != value) & 1;
    return as_${v.of(f32)}((as_${v.of(i32)}(closest) - overshot) | inexact);
}
</%def>
