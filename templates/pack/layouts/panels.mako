## The library's own layout `p`. Every layout has those of these defs that it needs:
##
##     functions()                   comes before the kernel
##     words(name, n, k)             declares `name`: the words of row n from k on, with zero codes as padding
##     write_strip(words, count)     writes the strip at `first_n` and `first_k`, which it gets from `words`
##     find_scale(n, group)          declares `scale`
##     write_scale(value, n, group)
##     entry(plane, n, group)        for a format with several planes, in place of those two: the bits of one number
##     write_entries(entry)          writes the numbers of the group at `n` and `group`, which it gets from `entry`
##     transpose_strip()             comes before `words` where a source is transposed
##     find_extremes()               likewise before `find_scale`
##
## `n` and `k` are names in C. `count` is None for a whole vector, else the C text for the values of k that are left.
<%page args="p, depth, v, strip, transposes, unrolls, zero_word"/>
<%namespace name="panels" file="/pack/panels.mako"/>

<%def name="functions()">${panels.row_readers(p)}</%def>

<%def name="words(name, n, k)">\
% if p.moves_elements:
    uchar4 ${name}_bytes;
    % for lane in range(4):
    {
        const int position = max(0, ${panels.position(p, plus(k, lane))});
        ${name}_bytes.s${lane} = lane_at_u32x4(weight_codes(w, w_quads, ${n}, position & ~3), position & 3);
    }
    % endfor
    const uint ${name} = as_uint(${name}_bytes);\
% else:
    const uint ${name} = ${n} < N ? as_uint(convert_uchar4(weight_codes(w, w_quads, ${n}, ${k}))) : ${zero_word};\
% endif
</%def>

<%def name="write_strip(words, count)">\
% if p.format.low_bits == 2:
    global uint *quads = ${_quads("first_n", "")};
    ${_write_shared_words(words, 8, "word & 0x03030303", panels.low_shift, 0)}\
% else:
    ${_write_own_words(words, count)}\
% endif
% if p.format.high_bits:

    ${_write_shared_words(
        words, p.bundle, f"word >> {p.format.low_bits} & {panels.high_mask(p)}", panels.high_shift,
        p.bundle_step - p.quad_step,
    )}\
% endif
</%def>

<%def name="_write_own_words(words, count)">\
% if transposes:
    ${_prefetch_later_strip()}
% endif
    uint strip[${v.width // 4}][${p.lanes}];
    #pragma ${"unroll" if unrolls else "nounroll"}
    for (int lane = 0; lane < ${p.lanes}; lane++) {
% if p.strip > p.lanes:
        const int low_n = first_n + lane, high_n = low_n + ${p.lanes};
        ${words("low", "low_n", "first_k")}
        ${words("high", "high_n", "first_k")}
    % if p.format.high_bits:
        const uint words = (low & 0x0f0f0f0f) | (high & 0x0f0f0f0f) << 4;
    % else:
        const ${u32.vector(v.width // 4)} words = low | high << 4;
    % endif
% else:
        const int n = first_n + lane;
        ${words("words", "n", "first_k")}
% endif
% for quad in range(v.width // 4):
        strip[${quad}][lane] = ${u32.vector(v.width // 4).lane("words", quad)};
% endfor
    }
    global uint *quads = ${_quads("first_n", "")};
    for (int quad = 0; quad < ${v.width // 4}${f" && 4 * quad < {count}" if count else ""}; quad++) {
        ${u32.vector(p.lanes).vstore(u32.vector(p.lanes).vload("strip[quad]"), f"quads + quad * {p.quad_step}")};
    }\
</%def>

## The first quad of `span` values of k writes the words that hold these `bits` of all their codes.
<%def name="_write_shared_words(words, span, bits, shift, place)">\
    for (int lane = 0; lane < ${p.lanes} && first_k % ${span} == 0; lane++) {
        uint bits = 0;
        for (int k = first_k; k < first_k + ${span}; k += 4) {
            for (int nibble = 0, n = first_n + lane; nibble < 2; nibble++, n += ${p.lanes}) {
                ${words("word", "n", "k")}
                bits |= (${bits}) << ${shift(p, "k", "nibble")};
            }
        }
        quads[${plus("lane", place)}] = bits;
    }\
</%def>

<%def name="_prefetch_later_strip()">\
    // Each step lands in another panel, so it prefetches a later step's scales and words.
    const int later = first_n + ${4 * strip};
    for (int n = later; n < later + ${strip}; n += 16) {
        prefetch_${p.type_of(*p.format.scales).tag}x1(\
${panels.entry(p, *p.format.scales, "n", depth.group_of("(uint)first_k"))});
    }
    global const uint *later_quads = ${_quads("later", "const ")};
    for (int quad = 0; quad < ${v.width // 4}; quad++) prefetch_u32x1(later_quads + quad * ${p.quad_step});\
</%def>

<%def name="_quads(n, qualifier)" filter="trim" buffered="True">
${panels.column(p, n, qualifier)} + ${panels.quad(p, "first_k")}
</%def>

<%def name="find_scale(n, group)">\
    const float scale = ${panels.scales(p, 1, f"(uint){n}", group)};\
</%def>

<%def name="write_scale(value, n, group)">\
% if p.format.has_exponents:
    if (to_exponent_f32x1(${value}) == 255) *no_exponent = 1;
    *(${panels.entry(p, *p.format.scales, n, group, "")}) = to_exponent_f32x1(${value});\
% else:
    ${p.scale_type.vector(1).store(value, panels.entry(p, *p.format.scales, n, group, ""))};\
% endif
</%def>

<%def name="entry(plane, n, group)" buffered="True">*(${_bits(plane, n, group, "const ")})</%def>

<%def name="write_entries(entry)">\
% for plane in p.format.planes:
    ${f"if (group % {plane.groups} == 0) " if plane.groups > 1 else ""}\
*(${_bits(plane, "n", "group", "")}) = n < N ? ${entry(plane, "n", "group")} : 0;
% endfor
</%def>

<%def name="_bits(plane, n, group, qualifier)" filter="trim" buffered="True">
${panels.entry(p, plane, grouped(n), group, qualifier, {1: "uchar", 2: "ushort", 4: "uint"}[p.type_of(plane).size])}
</%def>
