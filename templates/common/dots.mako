## The devices' own integer dot products. A kernel calls one only after the probe has seen it give exact sums.
## `codes` holds unsigned bytes and `values` signed ones. Each `*_dot` adds four products to each lane of `sum`.

<%def name="vnni_dot(v)">
INLINE ${v} vnni_dot_${v.tag}(${v} sum, ${v.unsigned} codes, ${v.unsigned} values) {
    __asm__("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(codes), "v"(values));
    return sum;
}
</%def>

<%def name="avxvnni_dot(v)">
INLINE ${v} avxvnni_dot_${v.tag}(${v} sum, ${v.unsigned} codes, ${v.unsigned} values) {
    __asm__("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sum) : "x"(codes), "x"(values));
    return sum;
}
</%def>

## Arm's two take `codes` as signed bytes too. PoCL compiles for any Arm processor, so each names its extension.
<%def name="sdot_dot(v)">
INLINE ${v} sdot_dot_${v.tag}(${v} sum, ${v.unsigned} codes, ${v.unsigned} values) {
    __asm__(".arch_extension dotprod\nsdot %0.4s, %1.16b, %2.16b" : "+w"(sum) : "w"(values), "w"(codes));
    return sum;
}
</%def>

<%def name="i8mm_dot(v)">
// Adds eight products to each lane: to lane 2i + j, those of half i of `values` and half j of `codes`.
INLINE ${v} i8mm_dot_${v.tag}(${v} sum, ${v.unsigned} codes, ${v.unsigned} values) {
    __asm__(".arch_extension i8mm\nsmmla %0.4s, %1.16b, %2.16b" : "+w"(sum) : "w"(values), "w"(codes));
    return sum;
}
</%def>

<%def name="khr_dot(v)">
INLINE ${v} khr_dot_${v.tag}(${v} sum, ${v.unsigned} codes, ${v.unsigned} values) {
% for lane in range(v.width):
    ${v.lane("sum", lane)} += dot_4x8packed_us_int(${v.lane("codes", lane)}, ${v.lane("values", lane)});
% endfor
    return sum;
}
</%def>

## Intel's compiler makes one instruction of this form and two of the one above. No sum comes near saturating.
<%def name="khr_sat_dot(v)">${_each_lane(v, "khr_sat", "dot_acc_sat_4x8packed_us_int(codes, values, sum)")}</%def>
<%def name="sudot4_dot(v)">\
${_each_lane(v, "sudot4", "__builtin_amdgcn_sudot4(false, as_int(codes), true, as_int(values), sum, false)")}\
</%def>

## These two take `codes` as signed bytes too. Mali and AMD before RDNA3 have no instruction for mixed signs.
<%def name="khr_signed_dot(v)">${_each_lane(v, "khr_signed", "sum + dot_4x8packed_ss_int(codes, values)")}</%def>
<%def name="sdot4_dot(v)">\
${_each_lane(v, "sdot4", "__builtin_amdgcn_sdot4(as_int(codes), as_int(values), sum, false)")}\
</%def>

<%def name="_each_lane(v, name, expression)">
INLINE ${v} ${name}_dot_${v.tag}(${v} sum, ${v.unsigned} codes, ${v.unsigned} values) {
% if v.width == 1:
    return ${expression};
% else:
    sum.lo = ${name}_dot_${v.half.tag}(sum.lo, codes.lo, values.lo);
    sum.hi = ${name}_dot_${v.half.tag}(sum.hi, codes.hi, values.hi);
    return sum;
% endif
}
</%def>

<%def name="dp4a_dot(v)">
INLINE ${v} dp4a_dot_${v.tag}(${v} sum, ${v.unsigned} codes, ${v.unsigned} values) {
% if v.width == 1:
    __asm__("dp4a.u32.s32 %0, %1, %2, %0;" : "+r"(sum) : "r"(codes), "r"(values));
% else:
    sum.lo = dp4a_dot_${v.half.tag}(sum.lo, codes.lo, values.lo);
    sum.hi = dp4a_dot_${v.half.tag}(sum.hi, codes.hi, values.hi);
% endif
    return sum;
}
</%def>

<%def name="add_byte_pairs(v)">
// Adds two products to each 16-bit half of `sum`. Codes of eight bits would saturate it.
INLINE ${v} add_byte_pairs_${v.tag}(${v} sum, ${v.unsigned} codes, ${v.unsigned} values) {
    ${v} pairs;
    __asm__("vpmaddubsw %3, %2, %1; vpaddw %1, %0, %0" : "+v"(sum), "=&v"(pairs) : "v"(codes), "v"(values));
    return sum;
}
</%def>

<%def name="short_pairs(v)">
// The sum of the products of the two 16-bit halves of each lane.
INLINE ${v} short_pairs_${v.tag}(${v.unsigned} a, ${v.unsigned} b) {
    ${v} pairs;
    __asm__("vpmaddwd %2, %1, %0" : "=v"(pairs) : "v"(a), "v"(b));
    return pairs;
}
</%def>

<%def name="add_short_pairs(v)">
// As one statement, so that the compiler cannot regroup the additions and run out of registers.
INLINE ${v} add_short_pairs_${v.tag}(${v} sum, ${v.unsigned} a, ${v.unsigned} b) {
    ${v} pairs;
    __asm__("vpmaddwd %3, %2, %1; vpaddd %1, %0, %0" : "+v"(sum), "=&v"(pairs) : "v"(a), "v"(b));
    return sum;
}
</%def>
