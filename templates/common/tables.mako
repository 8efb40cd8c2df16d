## Tables of sixteen values, and scales that are powers of two.
<%page args="is_mesa_gpu"/>

<%def name="pick_bytes(v)">
// Each byte of `picks`, which is below 8, picks a byte of `low` or, from 4 on, of `high`. Two vendors have this.
#if defined(__AMDGCN__) || defined(__NV_CL_C_VERSION) || defined(__NVPTX__)
#define CAN_PICK_BYTES
INLINE ${v} pick_bytes_${v.tag}(${v} low, ${v} high, ${v} picks) {
% if v.width > 1:
    return (${v})(
        pick_bytes_${v.half.tag}(low.lo, high.lo, picks.lo), pick_bytes_${v.half.tag}(low.hi, high.hi, picks.hi));
% else:
#if defined(__AMDGCN__)
    return __builtin_amdgcn_perm(high, low, picks);
#else
    uint nibbles, picked;  // NVIDIA takes the picks as the four lowest nibbles
    __asm__("prmt.b32 %0, %1, 0, 0x20;" : "=r"(nibbles) : "r"(picks | picks >> 4));
    __asm__("prmt.b32 %0, %1, %2, %3;" : "=r"(picked) : "r"(low), "r"(high), "r"(nibbles));
    return picked;
#endif
% endif
}
#endif
</%def>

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
#if defined(CAN_PICK_BYTES)
    const ${v} low = pick_bytes_${v.tag}((${v})table.s0, (${v})table.s1, codes & 0x07070707);
    const ${v} high = pick_bytes_${v.tag}((${v})table.s2, (${v})table.s3, codes & 0x07070707);
    return pick_bytes_${v.tag}(low, high, (codes >> 1 & 0x04040404) | 0x03020100);
#endif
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
% if is_mesa_gpu:
    // Mesa would copy the table to scratch memory to index it.
    return ${_chosen(v, 0, 8)};
% else:
    return ${v.join(f"table[{v.lane('codes', lane)} & 15]" for lane in range(v.width))};
% endif
}
</%def>

## Among the entries from `first` on, the one that `bit` of the codes and those below it choose.
<%def name="_chosen(v, first, bit)" filter="trim" buffered="True">
% if bit:
((codes & ${bit}) != 0 ? ${_chosen(v, first + bit, bit // 2)} : ${_chosen(v, first, bit // 2)})
% else:
(${v})table[${first}]
% endif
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
