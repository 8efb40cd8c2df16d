## Moves between global memory and registers. Pointers need only their element's alignment.
## Types narrower than float are stored as bits, and are floats in registers.

## On x86, PoCL's vload_half and vstore_half assume a whole vector's alignment and crash without it,
## and its vstore writes narrow lanes one by one. A typedef with the element's alignment cures both.
<%def name="_unaligned(v)">\
    typedef ${v.scalar.stored}${v.suffix} __attribute__((aligned(${v.scalar.size}), may_alias)) unaligned;\
</%def>

<%def name="load(v)">
INLINE ${v} load_${v.tag}(global const ${v.scalar.stored} *p) {
% if v.scalar.tag == "f16" and v.width >= 4:
#if defined(${"__AVX512F__" if v.width == 16 else "__AVX2__"})
    ${_unaligned(v)}
    const ushort${v.width} bits = *(global const unaligned *)p;
    ${v} value = vload_half${v.width}(0, (const half *)&bits);
    __asm__("" : "+v"(value));  // else LLVM compares the halves themselves, lane by lane
    return value;
#elif defined(__x86_64__)
    return decode_${v.tag}(convert_${v.unsigned}(${v.vload("p")}));
#else
    return vload_half${v.width}(0, (global const half *)p);
#endif
% elif v.scalar.tag == "f16":
    return vload_half${v.suffix}(0, (global const half *)p);
% elif v.scalar.stored != v.scalar.c:
    return decode_${v.tag}(convert_${v.unsigned}(${v.vload("p")}));
% else:
    return ${v.vload("p")};
% endif
}
</%def>

<%def name="store(v)">
INLINE void store_${v.tag}(${v} value, global ${v.scalar.stored} *p) {
% if v.scalar.size < 4 and v.width > 1:
#if defined(__x86_64__)
    ${_unaligned(v)}
    *(global unaligned *)p = ${_bits(v)};
#else
    ${_portable_store(v)};
#endif
% else:
    ${_portable_store(v)};
% endif
}
</%def>

<%def name="_portable_store(v)" filter="trim" buffered="True">
${f"vstore_half{v.suffix}_rte(value, 0, (global half *)p)" if v.scalar.tag == "f16" else v.vstore(_bits(v), "p")}
</%def>

<%def name="_bits(v)" filter="trim" buffered="True">
${"value" if v.scalar.stored == v.scalar.c else f"convert_{v.scalar.stored}{v.suffix}(encode_{v.tag}(value))"}
</%def>

<%def name="gather(v)">
// Reads up to `count` elements that lie `stride` apart. The other lanes are zero.
INLINE ${v} gather_${v.tag}(global const ${v.scalar.stored} *p, long stride, long count) {
% if v.width == 1:
    return count > 0 ? load_${v.tag}(p) : 0;
% else:
    ${v.scalar.stored}${v.suffix} lanes = 0;
    % for lane in range(v.width):
    if (count > ${lane}) ${v.lane("lanes", lane)} = p[${lane} * stride];
    % endfor
    % if v.scalar.stored != v.scalar.c:
    return decode_${v.tag}(convert_${v.unsigned}(lanes));
    % else:
    return lanes;
    % endif
% endif
}
</%def>

<%def name="scatter(v)">
// Writes up to `count` elements that lie `stride` apart.
INLINE void scatter_${v.tag}(${v} value, global ${v.scalar.stored} *p, long stride, long count) {
% if v.scalar.stored != v.scalar.c:
    const ${v.unsigned} lanes = encode_${v.tag}(value);
% else:
    const ${v} lanes = value;
% endif
% for lane in range(v.width):
    if (count > ${lane}) p[${lane} * stride] = ${v.lane("lanes", lane)};
% endfor
}
</%def>

<%def name="read(v)">
// Reads up to `count` adjacent elements. The other lanes are zero.
INLINE ${v} read_${v.tag}(global const ${v.scalar.stored} *p, long count) {
    return count >= ${v.width} ? load_${v.tag}(p) : gather_${v.tag}(p, 1, count);
}
</%def>

<%def name="write(v)">
// Writes up to `count` adjacent elements.
INLINE void write_${v.tag}(${v} value, global ${v.scalar.stored} *p, long count) {
    if (count >= ${v.width}) store_${v.tag}(value, p);
    else scatter_${v.tag}(value, p, 1, count);
}
</%def>
