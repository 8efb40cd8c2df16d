## Shuffles of lanes that are known only at run time.

<%def name="permute(v)">
// Lane i is lane picks[i] of `a`. Only the low bits of a pick count. PoCL's own shuffle goes lane by lane.
INLINE ${v} permute_${v.tag}(${v} a, ${v.of(i32)} picks) {
% if v.nbytes == 64 and v.scalar.size == 4:
#if defined(__AVX512F__)
    return as_${v}(__builtin_ia32_permvarsf512(as_float16(a), picks));
#endif
% elif v.nbytes == 64:
#if defined(__AVX512F__)
    return as_${v}(__builtin_ia32_permvardf512(as_double8(a), convert_long8(picks)));
#endif
% elif v.nbytes == 32 and v.scalar.size == 4:
#if defined(__AVX2__)
    return as_${v}(__builtin_ia32_permvarsf256(as_float8(a), picks));
#endif
% elif v.nbytes == 16 and v.scalar.size == 4:
#if defined(__AVX__)
    return as_${v}(__builtin_ia32_vpermilvarps(as_float4(a), picks));
#endif
% endif
    return shuffle(a, convert_${v.unsigned}(picks));
}
</%def>
