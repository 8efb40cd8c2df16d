## Tables of sixteen values, and scales that are powers of two.

<%def name="look_up_bytes(v)">
// Each byte of `codes`, which is below 16, picks that byte of `table`.
INLINE ${v} look_up_bytes_${v.tag}(uint4 table, ${v} codes) {
% if v.width >= 4:
#if defined(${{4: "__SSSE3__", 8: "__AVX2__", 16: "__AVX512BW__"}[v.width]})
    typedef char Bytes __attribute__((vector_size(${v.nbytes})));
    const Bytes tables = __builtin_astype(${v.join(["table"] * (v.width // 4))}, Bytes);
    return as_${v}(__builtin_ia32_pshufb${8 * v.nbytes}(tables, __builtin_astype(codes, Bytes)));
#endif
% endif
    // Each bit of a code, spread over its byte, chooses between the candidates that the bits below it have left.
% for i in range(16):
    const ${v} left0_${i} = (table.s${i // 4} >> ${i % 4 * 8} & 255) * 0x01010101;
% endfor
% for bit in range(4):
    const ${v} mask${bit} = (codes >> ${bit} & 0x01010101) * 255;
    % for i in range(8 >> bit):
    const ${v} left${bit + 1}_${i} = (left${bit}_${2 * i} & ~mask${bit}) | (left${bit}_${2 * i + 1} & mask${bit});
    % endfor
% endfor
    return left4_0;
}
</%def>

<%def name="look_up(v)">
// The low four bits of each code pick one of the sixteen floats of `table`.
INLINE ${v} look_up_${v.tag}(const float *table, ${v.unsigned} codes) {
% if v.width == 16:
#if defined(__AVX512F__)
    return permute_f32x16(${v.vload("table")}, as_int16(codes));
#endif
% elif v.width == 8:
#if defined(__AVX2__)
    const ${v} low = permute_f32x8(${v.vload("table")}, as_int8(codes));
    return as_int8(codes << 28) < 0 ? permute_f32x8(${v.vload("table + 8")}, as_int8(codes)) : low;
#endif
% endif
    return ${v.join(f"table[{v.lane('codes', lane)} & 15]" for lane in range(v.width))};
}
</%def>

<%def name="from_exponent(v)">
// 2 ** (exponent - 128). The first two are subnormal.
INLINE ${v} from_exponent_${v.tag}(${v.mask} exponent) {
    return as_${v}(max((exponent - 1) * (1 << 23), (exponent + 1) << 21));
}
</%def>

<%def name="to_exponent(v)">
// For `from_exponent`: rounds a magnitude down to a power of two. Infinity and NaN give the largest.
INLINE ${v.mask} to_exponent_${v.tag}(${v} value) {
    const ${v.mask} bits = magnitude_bits_${v.tag}(value);
    return bits < 1 << 23 ? bits >> 22 : min((bits >> 23) + 1, 255);
}
</%def>
